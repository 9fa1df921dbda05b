//! Takes one feed's events from clients to its writer, or to its spool when the writer cannot be reached.
//!
//! The spool joins the log before any newer event from this peer, and after the apps that it has accepted.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use dunlin_cluster::crdt::Version;
use dunlin_cluster::log::{Body, InputBatch, Producer, Record};
use dunlin_cluster::release::PIPELINED;
use dunlin_cluster::wire::{Answer, Call, Denial};
use dunlin_dispatcher::{Disk, Now, Spool, unless_full};
use dunlin_protocol::{Events, FeedId, Offset, Timestamp};

use crate::peer::Ticket;
use crate::peer::calls::{CUT_OFF_MS, Purpose};
use crate::peer::catalog::Catalog;
use crate::peer::effects::{Effect, Effects};
use crate::peer::request::{Refusal, RefusalKind};
use crate::peer::view::ClusterView;

const MAX_WAITING: usize = 4_096;
const MAX_WAITING_BYTES: usize = 256 << 20;
/// More would only queue on the link to the writer, ahead of what the writer needs in order to commit.
const MAX_BYTES_ON_THEIR_WAY: usize = 16 << 20;
/// How long a send waits for a writer that can be reached but is slow, or for one that it insists on.
const PATIENCE_MS: u64 = 10_000;

pub(super) struct SendQueue {
    feed: FeedId,
    disk: Arc<dyn Disk>,
    pub spool: Spool,
    /// Names the batches that come without a producer.
    own_name: Arc<str>,
    last_sequence: u64,
    /// In the order of their arrival.
    waiting: BTreeMap<Ticket, Waiting>,
    waiting_bytes: usize,
    /// Spooled, and answered once the spool is synced up to the position.
    unsynced: Vec<(Offset, Ticket)>,
    /// While batches of the spool are on their way: how many, and how many of their events are of streams that have changed.
    draining: Option<(usize, usize)>,
    /// Such events are in the log, but no query reads them.
    pub outdated_events: usize,
    /// The edits that were pending when the spool could first drain. None until then.
    earlier_edits: Option<BTreeMap<Arc<str>, Version>>,
}

pub(super) struct Waiting {
    input: InputBatch,
    bytes: usize,
    may_spool: bool,
    arrival: Timestamp,
    since_ms: u64,
    /// It waits for the edits with lower numbers.
    next_edit: Option<u64>,
    is_on_its_way: bool,
}

impl SendQueue {
    pub fn open(feed: FeedId, disk: Arc<dyn Disk>, random: u64) -> io::Result<Self> {
        Ok(Self {
            feed,
            spool: Spool::open(disk.clone())?,
            disk,
            // The space keeps it apart from every name that a header can carry.
            own_name: format!(" {random:x}").into(),
            last_sequence: 0,
            waiting: BTreeMap::new(),
            waiting_bytes: 0,
            unsynced: Vec::new(),
            draining: None,
            earlier_edits: None,
            outdated_events: 0,
        })
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.unsynced.is_empty()
    }

    pub fn remove(&mut self, ticket: Ticket) -> Option<Waiting> {
        self.waiting.remove(&ticket).inspect(|waiting| self.waiting_bytes -= waiting.bytes)
    }

    pub fn push(
        &mut self,
        ticket: Ticket,
        events: Events,
        producer: Option<(Arc<str>, u64)>,
        may_spool: bool,
        now: Now,
    ) -> Result<(), Refusal> {
        if self.waiting.len() >= MAX_WAITING || self.waiting_bytes >= MAX_WAITING_BYTES {
            return Err(RefusalKind::Unavailable
                .because("too many events are waiting at this peer", "send them again"));
        }
        let (name, sequence) = producer.unwrap_or_else(|| {
            self.last_sequence += 1;
            (self.own_name.clone(), self.last_sequence)
        });
        let bytes = events.size_bytes();
        self.waiting_bytes += bytes;
        let (input, arrival, since_ms) =
            (InputBatch { producer: Producer { name, sequence }, events }, now.wall, now.ms);
        self.waiting.insert(
            ticket,
            Waiting { input, bytes, may_spool, arrival, since_ms, next_edit: None, is_on_its_way: false },
        );
        Ok(())
    }

    /// Returns the requests that it refuses.
    pub fn advance(
        &mut self,
        view: &ClusterView,
        catalog: &Catalog,
        effects: &mut Effects,
    ) -> io::Result<Vec<(Ticket, Refusal)>> {
        if self.waiting.is_empty() && self.spool.is_empty() {
            return Ok(Vec::new());
        }
        // Later events must find in the log an edit that this peer has accepted.
        let oldest_own_edit = catalog.oldest_own_edit(self.feed, view).unwrap_or(u64::MAX);
        if self.draining.is_none() && !self.spool.is_empty() && !self.awaits_edits(view, catalog) {
            self.drain_oldest(view, effects)?;
        }
        let (is_cut_off, mut is_way_free) = (view.calls.is_cut_off(self.feed), self.spool.is_empty());
        let on_their_way = self.waiting.values().filter(|waiting| waiting.is_on_its_way);
        let (mut bytes_on_their_way, mut given_up) =
            (on_their_way.map(|it| it.bytes).sum::<usize>(), Vec::new());
        for (&ticket, waiting) in &mut self.waiting {
            let awaits_own_edit =
                oldest_own_edit < *waiting.next_edit.get_or_insert(catalog.next_edit_number());
            let patience_ms = match (is_cut_off, waiting.may_spool) {
                (true, true) => 0,
                (true, false) => CUT_OFF_MS,
                (false, _) => PATIENCE_MS,
            };
            if view.now.ms >= waiting.since_ms + patience_ms {
                is_way_free &= !waiting.may_spool;
                given_up.push(ticket);
            } else if !waiting.is_on_its_way && is_way_free && !awaits_own_edit {
                is_way_free = bytes_on_their_way < MAX_BYTES_ON_THEIR_WAY;
                bytes_on_their_way += waiting.bytes;
                if is_way_free {
                    waiting.is_on_its_way = true;
                    let call = Call::Append { input: waiting.input.clone(), spooled: false };
                    effects.call(self.feed, Purpose::Send(ticket), call);
                }
            }
        }
        let mut refused = Vec::new();
        for ticket in given_up {
            effects.push(Effect::Cancel(self.feed, Purpose::Send(ticket)));
            refused.extend(self.spool_instead(ticket, view, catalog)?.map(|refusal| (ticket, refusal)));
        }
        Ok(refused)
    }

    /// Whether the log has yet to apply an edit that the spool's events may need. Later edits do not hold the spool up.
    fn awaits_edits(&mut self, view: &ClusterView, catalog: &Catalog) -> bool {
        let mut pending = catalog.pending_edits(self.feed, &view.feeds);
        if view.calls.is_cut_off(self.feed) {
            self.earlier_edits = None;
            return pending.next().is_some();
        }
        let versions =
            || catalog.pending_edits(self.feed, &view.feeds).map(|(app, it)| (app.clone(), it.version));
        let (earlier, registry) =
            (self.earlier_edits.get_or_insert_with(|| versions().collect()), view.feeds.registry(self.feed));
        pending.any(|(app, _)| {
            earlier.get(app).is_some_and(|&version| registry.is_none_or(|it| it.is_pending(app, version)))
        })
    }

    fn drain_oldest(&mut self, view: &ClusterView, effects: &mut Effects) -> io::Result<()> {
        let is_pipelined = view.record().protocol() >= PIPELINED;
        let records = self.spool.oldest(if is_pipelined { usize::MAX } else { 1 })?;
        let (Some(last), Some(registry)) = (records.last(), view.feeds.registry(self.feed)) else {
            return Ok(());
        };
        let input =
            |record: &Arc<Record>| if let Body::Input(it) = &record.body { Some(it.clone()) } else { None };
        let mut inputs: Vec<_> = records.iter().filter_map(input).collect();
        let batches = inputs.iter().flat_map(|input| input.events.batches());
        let outdated = batches.filter(|batch| {
            registry.streams().get(&batch.schema().stream).is_none_or(|it| !it.agrees_with(batch.schema()))
        });
        self.draining = Some((inputs.len(), outdated.map(|batch| batch.len()).sum()));
        let call = match inputs.pop_if(|_| !is_pipelined) {
            Some(input) => Call::Append { input, spooled: true },
            None => Call::AppendSpooled(inputs),
        };
        effects.call(self.feed, Purpose::Drain(last.end()), call);
        Ok(())
    }

    /// The batch may still commit. If so, its producer's number keeps the spooled copy out of the log.
    fn spool_instead(
        &mut self,
        ticket: Ticket,
        view: &ClusterView,
        catalog: &Catalog,
    ) -> io::Result<Option<Refusal>> {
        let Some(waiting) = self.remove(ticket) else { return Ok(None) };
        let refusal = match self.spool_refusal(&waiting, view, catalog) {
            None if unless_full(self.spool.push(waiting.input, waiting.arrival))?.is_some() => {
                self.earlier_edits = None;
                self.unsynced.push((self.spool.waiting().end, ticket));
                return Ok(None);
            }
            refusal => refusal.unwrap_or_else(full_spool),
        };
        // Only "unavailable" tells the client that the batch may yet commit.
        let kind = if waiting.is_on_its_way { RefusalKind::Unavailable } else { refusal.kind };
        Ok(Some(Refusal { kind, ..refusal }))
    }

    fn spool_refusal(&self, waiting: &Waiting, view: &ClusterView, catalog: &Catalog) -> Option<Refusal> {
        let unconfirmed = |why: String| {
            let cause = format!("the feed's writer has not confirmed the events, and {why}");
            RefusalKind::Unavailable
                .because(cause, "send them again with the same producer and sequence number")
        };
        if !waiting.may_spool {
            return Some(unconfirmed("they may not be spooled".into()));
        }
        let is_sent = |name: &&Arc<str>| {
            waiting.input.events.batches().iter().any(|b| b.schema().stream.name == **name)
        };
        if let Some(stream) = catalog.unspooled_streams().find(is_sent) {
            return Some(unconfirmed(format!("stream {stream} is never spooled")));
        }
        let has_room = self.spool.size_bytes() < view.config.max_log_bytes / 4
            && self.disk.free_bytes() >= view.config.reserve_bytes;
        (!has_room).then(full_spool)
    }

    /// Returns the requests whose events are now safe in the spool.
    pub fn on_synced(&mut self) -> io::Result<Vec<Ticket>> {
        self.spool.finish_sync()?;
        let count = self.unsynced.partition_point(|&(end, _)| end <= self.spool.synced_end());
        Ok(self.unsynced.drain(..count).map(|(_, ticket)| ticket).collect())
    }

    pub fn on_drain_answered(&mut self, end: Offset, answer: &Result<Answer, Denial>) -> io::Result<()> {
        let (batches, outdated) = self.draining.take().unwrap_or_default();
        if outdated > 0 {
            tracing::warn!("{outdated} spooled events no longer fit their stream, and reach no query");
            self.outdated_events += outdated;
        }
        if matches!(answer, Ok(Answer::Appended(_))) { self.spool.drain(end, batches) } else { Ok(()) }
    }
}

fn full_spool() -> Refusal {
    RefusalKind::Full.because(
        "this peer cannot reach the feed's writer, and has no room to spool more events",
        "free some disk space, or send them to another peer",
    )
}
