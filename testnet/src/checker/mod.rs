//! Judges a run from outside the nodes, by the logs that they committed and by what they told their clients.
//!
//! It reads the logs as they grow, and keeps only hashes, so a run may outlast their retention.

mod feed;

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, ensure};
use dunlin_cluster::log::{Producer, Record};
use dunlin_protocol::{Events, FeedId, Offset};
use feed::FeedChecker;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Committed,
    Spooled,
    /// It got no answer, or the one disk that spooled it is gone. It may be in the log once, or not at all.
    MayBeLost,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    pub events: u64,
    pub spooled_batches: u64,
    pub results: u64,
    /// Of all events and results, with their offsets and stamps.
    pub digest: u64,
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { events, spooled_batches, results, digest } = self;
        write!(
            f,
            "{events} events ({spooled_batches} batches by way of a spool) and {results} results, each once; log {digest:016x}"
        )
    }
}

#[derive(Default)]
pub struct Checker {
    feeds: BTreeMap<FeedId, FeedChecker>,
    keeps_history: bool,
    /// Set it before the first record, if the nodes have so low a limit on state that a sound query may fail.
    pub allows_failures: bool,
}

impl Checker {
    pub fn new() -> Self {
        Self::default()
    }

    /// One that keeps every record, as it must to check an app that is submitted from the start.
    pub fn with_history() -> Self {
        Self { keeps_history: true, ..Self::default() }
    }

    fn of(&mut self, feed: FeedId) -> &mut FeedChecker {
        self.feeds
            .entry(feed)
            .or_insert_with(|| FeedChecker::new(feed, self.keeps_history, self.allows_failures))
    }

    /// The offset of the record that it wants next.
    pub fn end(&self, feed: FeedId) -> Offset {
        self.feeds.get(&feed).map_or(0, |checker| checker.end)
    }

    pub fn has_failed(&self) -> bool {
        self.feeds.values().any(|checker| checker.violation.is_some())
    }

    pub fn offset_of(&self, feed: FeedId, producer: &Producer) -> Option<Offset> {
        self.feeds.get(&feed)?.offset_of(producer)
    }

    /// The events must have their own times. A later word on a batch replaces an earlier, unless that was a commit.
    pub fn acknowledged(&mut self, producer: Producer, events: &Events, fate: Fate) {
        for (feed, share) in events.clone().by_feed() {
            self.of(FeedId::of(&feed)).acknowledged(producer.clone(), &share, fate);
        }
    }

    /// Takes every record of each feed, in order.
    pub fn record(&mut self, feed: FeedId, record: &Record) {
        self.of(feed).record(record);
    }

    /// Ask once the spools have drained, the cluster has settled, and the logs have been read up to there.
    pub fn verdict(&self) -> anyhow::Result<Summary> {
        let mut all = Summary::default();
        // What is broken outright comes before what is only missing.
        for (feed, checker) in self.feeds.iter().filter(|(_, it)| it.violation.is_some()).chain(&self.feeds) {
            let summary = checker.verdict().with_context(|| format!("on {feed:?}"))?;
            all.events += summary.events;
            all.spooled_batches += summary.spooled_batches;
            all.results += summary.results;
            all.digest ^= summary.digest;
        }
        for (from, to) in
            self.feeds.iter().flat_map(|(&from, it)| it.exports.keys().map(move |&to| (from, to)))
        {
            let sent = &self.feeds[&from].exports[&to];
            let taken =
                self.feeds.get(&to).and_then(|it| it.imports.get(&from)).map_or(&[][..], Vec::as_slice);
            // Timers go on firing, so either log may have been read further than the other.
            let wrong = sent.iter().zip(taken).position(|((sent, _), taken)| sent != taken);
            ensure!(wrong.is_none(), "result {wrong:?} from {from:?} is not what {to:?} has in its place");
            let missing = sent.get(taken.len()).filter(|(_, offset)| self.feeds[&from].is_due(*offset));
            ensure!(missing.is_none(), "{to:?} lacks {} results from {from:?}", sent.len() - taken.len());
        }
        Ok(all)
    }
}
