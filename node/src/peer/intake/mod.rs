//! Takes clients' events to the feeds.
//!
//! A request's events are shared out over their feeds, and it is answered once every feed has. Each feed takes its share
//! whole or not at all, under the request's producer and number, so a retry completes what a failed request left half done.

mod queue;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use dunlin_cluster::wire::{Answer, Denial};
use dunlin_dispatcher::{Disk, DiskJob, PrefixedDisk, Spool, unless_full};
use dunlin_protocol::{Events, FeedId, Offset};
use queue::SendQueue;

use super::Ticket;
use super::catalog::Catalog;
use super::effects::Effects;
use super::request::{Refusal, RefusalKind, Reply, Sent};
use super::view::ClusterView;

type Outcome = Result<Sent, Refusal>;

pub(super) struct Intake {
    queues: BTreeMap<FeedId, SendQueue>,
    /// For each request: how many feeds have yet to answer, and what the others have said together.
    requests: BTreeMap<Ticket, (usize, Option<Outcome>)>,
    disk: Arc<dyn Disk>,
    rng: fastrand::Rng,
}

/// What a client sends.
pub(super) struct Sending {
    /// By the name of their feed.
    pub shares: Vec<(Arc<str>, Events)>,
    pub producer: Option<(Arc<str>, u64)>,
    pub may_spool: bool,
}

impl Intake {
    pub fn new(disk: Arc<dyn Disk>, rng: fastrand::Rng) -> Self {
        Self { queues: BTreeMap::new(), requests: BTreeMap::new(), disk, rng }
    }

    /// Opens the spools of the feeds that have none yet, as far as the disk has room.
    pub fn open_spools(&mut self, view: &ClusterView) -> io::Result<()> {
        for (&feed, name) in &view.feeds.names {
            if !self.queues.contains_key(&feed) {
                let queue =
                    unless_full(SendQueue::open(feed, PrefixedDisk::of(&self.disk, name), self.rng.u64(..)))?;
                self.queues.extend(queue.map(|queue| (feed, queue)));
            }
        }
        Ok(())
    }

    /// None if it is empty.
    pub fn spool(&mut self, feed: FeedId) -> Option<&mut Spool> {
        self.queues.get_mut(&feed).map(|queue| &mut queue.spool).filter(|spool| !spool.is_empty())
    }

    pub fn spooled_events(&self, feed: FeedId) -> u64 {
        self.queues.get(&feed).map_or(0, |queue| queue.spool.waiting().end - queue.spool.waiting().start)
    }

    /// Spooled events that are in the log, and that no query reads because their stream had been defined anew.
    pub fn outdated_events(&self) -> usize {
        self.queues.values().map(|queue| queue.outdated_events).sum()
    }

    /// Whether no client waits for this feed.
    pub fn is_idle(&self, feed: FeedId) -> bool {
        self.queues.get(&feed).is_none_or(SendQueue::is_idle)
    }

    pub fn take(
        &mut self,
        ticket: Ticket,
        sending: Sending,
        view: &ClusterView,
        catalog: &Catalog,
        effects: &mut Effects,
    ) -> io::Result<()> {
        self.open_spools(view)?;
        self.requests.insert(ticket, (sending.shares.len(), None));
        for (name, events) in sending.shares {
            let (feed, full) = (FeedId::of(&name), || {
                RefusalKind::Full.because("this peer's disk is full", "send them to another")
            });
            let queue = self.queues.get_mut(&feed).ok_or_else(full);
            match queue.and_then(|queue| {
                queue.push(ticket, events, sending.producer.clone(), sending.may_spool, view.now)
            }) {
                Ok(()) => self.advance(feed, view, catalog, effects)?,
                Err(refusal) => self.conclude(ticket, Err(refusal), effects),
            }
        }
        Ok(())
    }

    /// Sends what may be sent now, and spools or refuses what has waited long enough.
    pub fn advance(
        &mut self,
        feed: FeedId,
        view: &ClusterView,
        catalog: &Catalog,
        effects: &mut Effects,
    ) -> io::Result<()> {
        let Some(queue) = self.queues.get_mut(&feed) else { return Ok(()) };
        for (ticket, refusal) in queue.advance(view, catalog, effects)? {
            self.conclude(ticket, Err(refusal), effects);
        }
        Ok(())
    }

    pub fn begin_sync(&mut self, feed: FeedId) -> io::Result<Option<DiskJob>> {
        self.queues.get_mut(&feed).map_or(Ok(None), |queue| queue.spool.begin_sync())
    }

    pub fn on_synced(&mut self, feed: FeedId, effects: &mut Effects) -> io::Result<()> {
        for ticket in self.queues.get_mut(&feed).map_or(Ok(Vec::new()), SendQueue::on_synced)? {
            self.conclude(ticket, Ok(Sent::Spooled), effects);
        }
        Ok(())
    }

    pub fn on_send_answered(
        &mut self,
        feed: FeedId,
        ticket: Ticket,
        answer: Result<Answer, Denial>,
        effects: &mut Effects,
    ) {
        self.queues.entry(feed).and_modify(|queue| _ = queue.remove(ticket));
        let outcome = match answer {
            Ok(Answer::Appended(offset)) => Ok(Sent::Committed { offset }),
            other => Err(Refusal::of(other.err())),
        };
        self.conclude(ticket, outcome, effects);
    }

    pub fn on_drain_answered(
        &mut self,
        feed: FeedId,
        end: Offset,
        answer: &Result<Answer, Denial>,
    ) -> io::Result<()> {
        self.queues.get_mut(&feed).map_or(Ok(()), |queue| queue.on_drain_answered(end, answer))
    }

    fn conclude(&mut self, ticket: Ticket, outcome: Outcome, effects: &mut Effects) {
        let Some((shares, earlier)) = self.requests.remove(&ticket) else { return };
        let outcome = earlier.into_iter().fold(outcome, |outcome, earlier| together(earlier, outcome));
        match shares {
            ..=1 => effects.reply(ticket, outcome.map(Reply::Sent)),
            _ => _ = self.requests.insert(ticket, (shares - 1, Some(outcome))),
        }
    }
}

fn together(one: Outcome, other: Outcome) -> Outcome {
    match (one, other) {
        (Ok(Sent::Committed { offset }), Ok(Sent::Committed { offset: other })) => {
            Ok(Sent::Committed { offset: offset.or(other) })
        }
        (Ok(_), Ok(_)) => Ok(Sent::Spooled),
        (Err(one), Err(other)) => Err(if other.kind == RefusalKind::Unavailable { other } else { one }),
        // Only "unavailable" tells the client that some of the batch may be in the log.
        (Err(refusal), Ok(_)) | (Ok(_), Err(refusal)) => Err(RefusalKind::Unavailable.because(
            format!("one feed has taken its share of the events, and another has not: {}", refusal.cause),
            "send them again with the same producer and sequence number",
        )),
    }
}
