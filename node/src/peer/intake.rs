//! Takes one feed's events from clients to its writer, or to its spool when the writer cannot be reached.
//!
//! The spool joins the log before any newer event from this peer, and after the apps that it has accepted.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use dunlin_cluster::log::{Body, Input, Producer};
use dunlin_cluster::wire::{Answer, Call, Denial};
use dunlin_dispatcher::{Disk, Spool, unless_full};
use dunlin_protocol::{Events, FeedId, Offset, Timestamp};

use super::calls::{CUT_OFF_MS, Purpose};
use super::request::{Refusal, RefusalKind, Sent};
use super::requests::refusal_for;
use super::{Peer, Ticket};

const MAX_WAITING: usize = 4_096;
const MAX_WAITING_BYTES: usize = 256 << 20;
/// More would only queue on the link to the writer, ahead of what the writer needs in order to commit.
const MAX_BYTES_ON_THEIR_WAY: usize = 16 << 20;
/// How long a send waits for a writer that can be reached but is slow, or for one that it insists on.
const PATIENCE_MS: u64 = 10_000;

pub(super) struct Intake {
    pub spool: Spool,
    /// Names the batches that come without a producer.
    own_name: Arc<str>,
    last_sequence: u64,
    /// In the order of their arrival.
    waiting: BTreeMap<Ticket, Waiting>,
    waiting_bytes: usize,
    /// Spooled, and answered after the next sync.
    unsynced: Vec<Ticket>,
    /// While a record of the spool is on its way: how many of its events are of streams that have changed.
    draining: Option<usize>,
    /// Such events are in the log, but no query reads them.
    pub outdated_events: usize,
}

struct Waiting {
    input: Input,
    bytes: usize,
    may_spool: bool,
    arrival: Timestamp,
    since_ms: u64,
    is_on_its_way: bool,
}

impl Intake {
    pub fn open(disk: Arc<dyn Disk>, random: u64) -> io::Result<Self> {
        Ok(Self {
            spool: Spool::open(disk)?,
            // The space keeps it apart from every name that a header can carry.
            own_name: format!(" {random:x}").into(),
            last_sequence: 0,
            waiting: BTreeMap::new(),
            waiting_bytes: 0,
            unsynced: Vec::new(),
            draining: None,
            outdated_events: 0,
        })
    }

    pub fn spooled_events(&self) -> u64 {
        self.spool.waiting().end - self.spool.waiting().start
    }

    pub fn is_unsynced(&self) -> bool {
        !self.unsynced.is_empty()
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.unsynced.is_empty()
    }

    fn remove(&mut self, ticket: Ticket) -> Option<Waiting> {
        self.waiting.remove(&ticket).inspect(|waiting| self.waiting_bytes -= waiting.bytes)
    }
}

impl Peer {
    pub(super) fn take_events(
        &mut self,
        feed: FeedId,
        ticket: Ticket,
        events: Events,
        producer: Option<(Arc<str>, u64)>,
        may_spool: bool,
    ) -> io::Result<()> {
        let intake = &mut self.intakes[feed];
        if intake.waiting.len() >= MAX_WAITING || intake.waiting_bytes >= MAX_WAITING_BYTES {
            let busy = RefusalKind::Unavailable
                .because("too many events are waiting at this peer", "send them again");
            self.conclude_send(ticket, Err(busy));
            return Ok(());
        }
        let (name, sequence) = producer.unwrap_or_else(|| {
            intake.last_sequence += 1;
            (intake.own_name.clone(), intake.last_sequence)
        });
        let bytes = events.size_bytes();
        intake.waiting_bytes += bytes;
        let input = Input { producer: Producer { name, sequence }, events };
        let (arrival, since_ms) = (self.now.wall, self.now.ms);
        intake
            .waiting
            .insert(ticket, Waiting { input, bytes, may_spool, arrival, since_ms, is_on_its_way: false });
        self.advance_intake(feed)
    }

    pub(super) fn advance_intake(&mut self, feed: FeedId) -> io::Result<()> {
        if self.intakes[feed].waiting.is_empty() && self.intakes[feed].spool.is_empty() {
            return Ok(());
        }
        let is_reconciled = self.pending_edits(feed).next().is_none();
        // Later events must find in the log an edit that this peer has accepted.
        let awaits_own_edit = self.pending_edits(feed).any(|(_, edit)| edit.version.peer == self.me);
        if self.intakes[feed].draining.is_none()
            && is_reconciled
            && let Some(record) = self.intakes[feed].spool.oldest()?
            && let Body::Input(input) = &record.body
        {
            let streams = self.registries[feed].state.streams();
            let outdated = input
                .events
                .batches()
                .iter()
                .filter(|batch| streams.get(&batch.schema().stream) != Some(batch.schema()));
            self.intakes[feed].draining = Some(outdated.map(|batch| batch.len()).sum());
            self.call(
                feed,
                Purpose::Drain(record.end()),
                Call::Append { input: input.clone(), spooled: true },
                false,
            );
        }
        let (is_cut_off, mut is_way_free) =
            (self.calls.is_cut_off(feed), self.intakes[feed].spool.is_empty());
        let on_their_way = self.intakes[feed].waiting.values().filter(|waiting| waiting.is_on_its_way);
        let mut bytes_on_their_way: usize = on_their_way.map(|waiting| waiting.bytes).sum();
        let mut unsent = Vec::new();
        let mut given_up = Vec::new();
        for (&ticket, waiting) in &self.intakes[feed].waiting {
            let patience_ms = match (is_cut_off, waiting.may_spool) {
                (true, true) => 0,
                (true, false) => CUT_OFF_MS,
                (false, _) => PATIENCE_MS,
            };
            if self.now.ms >= waiting.since_ms + patience_ms {
                is_way_free &= !waiting.may_spool;
                given_up.push(ticket);
            } else if !waiting.is_on_its_way && is_way_free && !awaits_own_edit {
                is_way_free = bytes_on_their_way < MAX_BYTES_ON_THEIR_WAY;
                bytes_on_their_way += waiting.bytes;
                unsent.extend(is_way_free.then_some(ticket));
            }
        }
        for ticket in unsent {
            let Some(waiting) = self.intakes[feed].waiting.get_mut(&ticket) else { continue };
            waiting.is_on_its_way = true;
            let call = Call::Append { input: waiting.input.clone(), spooled: false };
            self.call(feed, Purpose::Send(ticket), call, false);
        }
        given_up.into_iter().try_for_each(|ticket| self.give_up_sending(feed, ticket))
    }

    /// The batch may still commit. If so, its producer's number keeps the spooled copy out of the log.
    fn give_up_sending(&mut self, feed: FeedId, ticket: Ticket) -> io::Result<()> {
        self.calls.cancel(feed, Purpose::Send(ticket));
        let Some(waiting) = self.intakes[feed].remove(ticket) else { return Ok(()) };
        let refusal = match self.spool_refusal(feed, &waiting) {
            None if unless_full(self.intakes[feed].spool.push(waiting.input, waiting.arrival))?.is_some() => {
                self.intakes[feed].unsynced.push(ticket);
                return Ok(());
            }
            refusal => refusal.unwrap_or_else(full_spool),
        };
        // Only "unavailable" tells the client that the batch may yet commit.
        let kind = if waiting.is_on_its_way { RefusalKind::Unavailable } else { refusal.kind };
        self.conclude_send(ticket, Err(Refusal { kind, ..refusal }));
        Ok(())
    }

    fn spool_refusal(&self, feed: FeedId, waiting: &Waiting) -> Option<Refusal> {
        let unreachable = |why: String| {
            let cause = format!("the feed's writer has not confirmed the events, and {why}");
            RefusalKind::Unavailable
                .because(cause, "send them again with the same producer and sequence number")
        };
        if !waiting.may_spool {
            return Some(unreachable("they may not be spooled".into()));
        }
        let definitions =
            self.tables.catalog.table.iter().filter_map(|(_, app)| app.winner()?.definition.as_ref());
        let is_sent = |name: &&Arc<str>| {
            waiting.input.events.batches().iter().any(|b| b.schema().stream.name == **name)
        };
        if let Some(stream) = definitions.flat_map(|definition| &definition.unspooled).find(is_sent) {
            return Some(unreachable(format!("stream {stream} is never spooled")));
        }
        let has_room = self.intakes[feed].spool.size_bytes() < self.config.max_log_bytes / 4
            && self.disk.free_bytes() >= self.config.reserve_bytes;
        (!has_room).then(full_spool)
    }

    pub(super) fn sync_spool(&mut self, feed: FeedId) -> io::Result<()> {
        self.intakes[feed].spool.sync()?;
        for ticket in std::mem::take(&mut self.intakes[feed].unsynced) {
            self.conclude_send(ticket, Ok(Sent::Spooled));
        }
        Ok(())
    }

    pub(super) fn on_send_answered(&mut self, feed: FeedId, ticket: Ticket, answer: Result<Answer, Denial>) {
        self.intakes[feed].remove(ticket);
        let reply = match answer {
            Ok(Answer::Appended(offset)) => Ok(Sent::Committed { offset }),
            other => Err(refusal_for(other.err())),
        };
        self.conclude_send(ticket, reply);
    }

    pub(super) fn on_drain_answered(
        &mut self,
        feed: FeedId,
        end: Offset,
        answer: &Result<Answer, Denial>,
    ) -> io::Result<()> {
        if let Some(outdated @ 1..) = self.intakes[feed].draining.take() {
            tracing::warn!("{outdated} spooled events no longer fit their stream, and reach no query");
            self.intakes[feed].outdated_events += outdated;
        }
        if matches!(answer, Ok(Answer::Appended(_))) { self.intakes[feed].spool.drain(end) } else { Ok(()) }
    }
}

fn full_spool() -> Refusal {
    RefusalKind::Full.because(
        "this peer cannot reach the feed's writer, and has no room to spool more events",
        "free some disk space, or send them to another peer",
    )
}
