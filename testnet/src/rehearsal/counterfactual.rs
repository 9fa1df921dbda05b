//! What the results would have been, had no event waited in a spool.
//!
//! Both orders of the log are worked out in the same way, each result being read at once by the queries that follow.
//! So they differ only where a spooled batch has another place and time.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use anyhow::ensure;
use dunlin::replay::Replay;
use dunlin_cluster::log::{Body, InputBatch, Producer, Record};
use dunlin_protocol::{FeedId, Offset, Timestamp};

use super::{Rehearsal, ResultRow, SentBatch};

/// Apps that feed each other in a circle may never come to rest.
const MAX_RESULTS: usize = 10_000_000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Order {
    AsLogged,
    AsSent,
}

/// Each result with the time of its cause, which for an event is when it was sent.
pub(super) fn results(rehearsal: &Rehearsal, order: Order) -> anyhow::Result<Vec<(Timestamp, ResultRow)>> {
    let (mut feeds, mut rows) = (BTreeMap::<FeedId, (Replay, Offset)>::new(), Vec::new());
    for (stamp, feed, body) in causes(rehearsal, order) {
        let sent_at = sent_as(rehearsal, body).map_or(stamp, |batch| batch.at);
        let mut open = VecDeque::from([(feed, body.clone())]);
        while let Some((feed, body)) = open.pop_front() {
            let (replay, offset) = feeds.entry(feed).or_default();
            let record = Record { offset: *offset, stamp, body };
            *offset = record.end();
            for results in replay.push(&record).map_err(anyhow::Error::msg)? {
                rows.extend(ResultRow::all_of(&results.events)?.into_iter().map(|row| (sent_at, row)));
                for (name, events) in results.events.clone().by_feed() {
                    let (home, producer) = (FeedId::of(&name), Producer { name, sequence: 0 });
                    open.extend(
                        (home != feed).then_some((home, Body::Input(InputBatch { producer, events }))),
                    );
                }
                open.push_back((feed, Body::Results(Arc::new(results))));
            }
            ensure!(rows.len() <= MAX_RESULTS, "there are more than {MAX_RESULTS} results to compare");
        }
    }
    Ok(rows)
}

/// The records of all feeds but their results, by time.
fn causes(rehearsal: &Rehearsal, order: Order) -> Vec<(Timestamp, FeedId, &Body)> {
    // Within one millisecond, a record stays behind the last batch that came before it in its feed.
    let mut last_numbers = BTreeMap::<FeedId, usize>::new();
    let mut placed = Vec::new();
    for (feed, record) in rehearsal.log.iter().filter(|(_, record)| record.results().is_none()) {
        let last = last_numbers.entry(*feed).or_default();
        let sent = sent_as(rehearsal, &record.body);
        let place = match sent {
            Some(sent) if sent.is_spooled && order == Order::AsSent => (sent.at, sent.number),
            _ => {
                *last = sent.map_or(*last, |sent| sent.number.max(*last));
                (record.stamp, *last)
            }
        };
        placed.push((place, *feed, &record.body));
    }
    placed.sort_by_key(|&(place, ..)| place);
    placed.into_iter().map(|((stamp, _), feed, body)| (stamp, feed, body)).collect()
}

fn sent_as<'a>(rehearsal: &'a Rehearsal, body: &Body) -> Option<&'a SentBatch> {
    if let Body::Input(input) = body { rehearsal.batches.get(&input.producer) } else { None }
}
