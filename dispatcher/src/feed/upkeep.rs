//! Keeping the log within its bounds, and looking it over for damage.

use std::io;
use std::sync::Arc;

use dunlin_cluster::log::{Body, Control, Segment};
use dunlin_cluster::wire::Pin;
use dunlin_protocol::Offset;

use super::replica::Replica;
use super::{Feed, View};
use crate::ledger::Ledger;

const INTERVAL_MS: u64 = 250;
/// One file is checked in each such time, and the whole log again after the pause.
const SCRUB_FILE_MS: u64 = 5_000;
const SCRUB_PAUSE_MS: u64 = 3_600_000;
/// A peer that the writer has stopped inviting keeps its copy for this long, in case it is asked again.
const DISCARD_AFTER_MS: u64 = 30_000;

pub(super) struct Upkeep {
    /// The oldest offset that a unit or another feed needs.
    pub pin: Offset,
    pub pinned_by: Option<Pin>,
    /// How far the ledger and the tip were when the pin was last looked for.
    pinned_at: Option<(Offset, Offset)>,
    /// As gossip has it. A keeper that is silent is not held to be full.
    pub majority_has_room: bool,
    free_bytes: u64,
    log_bytes: u64,
    due_at_ms: u64,
    scrub_from: Offset,
    scrub_at_ms: Option<u64>,
    needed_at_ms: Option<u64>,
}

impl Upkeep {
    pub fn new(replica: &Replica) -> Self {
        Self {
            pin: 0,
            pinned_by: None,
            pinned_at: None,
            majority_has_room: true,
            free_bytes: replica.disk.free_bytes(),
            log_bytes: replica.log.size_bytes(),
            due_at_ms: 0,
            scrub_from: 0,
            scrub_at_ms: None,
            needed_at_ms: None,
        }
    }
}

impl Feed {
    /// Whether inputs are welcome. What is left beyond that is for results and control records.
    pub fn has_room(&self) -> bool {
        self.upkeep.log_bytes < self.config.max_bytes && self.upkeep.free_bytes >= self.config.reserve_bytes
    }

    /// They may use the disk's reserve, since the feed that owes them can free its share of the disk only then.
    pub(super) fn has_room_for_relayed(&self) -> bool {
        self.upkeep.log_bytes < self.config.max_bytes
            && self.upkeep.free_bytes >= self.config.reserve_bytes / 4
    }

    pub(super) fn keep_up(&mut self, view: View<'_>) -> io::Result<()> {
        if self.now.ms < self.upkeep.due_at_ms {
            return Ok(());
        }
        self.upkeep.due_at_ms = self.now.ms + INTERVAL_MS;
        let (ledger, tip) = (&self.replica.ledger, self.writer.as_ref().map(|writer| &writer.tip));
        let ends = (ledger.end(), tip.map_or(0, Ledger::end));
        if self.upkeep.pinned_at.replace(ends) != Some(ends) {
            // A unit that is to read from the start pins the log before its start record commits.
            let starting = tip.filter(|tip| tip.registry().revision() > ledger.registry().revision());
            let checkpoints = [Some(ledger), starting].into_iter().flatten().filter_map(Ledger::pin);
            let pending =
                ledger.relays.pending().iter().map(|(&feed, pending)| (Pin::Relay(feed), pending.start));
            let pins = checkpoints.map(|(unit, pin)| (Pin::Checkpoint(unit), pin)).chain(pending);
            let pin = pins.min_by_key(|&(_, pin)| pin);
            self.upkeep.pinned_by = pin.map(|(holder, _)| holder);
            self.upkeep.pin = pin.map_or(ledger.end(), |(_, pin)| pin.min(ledger.end()));
        }
        let slack_bytes = if self.has_room() { self.config.retain_bytes / 2 } else { 0 };
        let trimmed = self
            .replica
            .trim(self.replica.log.horizon(self.config.retain_bytes).min(self.upkeep.pin), slack_bytes);
        (self.upkeep.free_bytes, self.upkeep.log_bytes) =
            (self.replica.disk.free_bytes(), self.replica.log.size_bytes());
        let is_full = |keeper: &&_| {
            view.members
                .get(keeper)
                .is_some_and(|peer| peer.alive && peer.record.replica_status(self.id).full)
        };
        let has_room = |segment: &Segment| {
            segment.keepers.iter().filter(|keeper| !is_full(keeper)).count() >= segment.majority()
        };
        self.upkeep.majority_has_room = self.segments().last().is_none_or(has_room);
        trimmed?;
        self.enforce_hard_limit()?;
        self.replica.save_ledger_if_due()?;
        self.scrub()?;
        self.discard_if_replaced(view)
    }

    /// Fails the units that keep the oldest file, when there is no other way to go on.
    fn enforce_hard_limit(&mut self) -> io::Result<()> {
        let (config, upkeep) = (self.config, &self.upkeep);
        let is_at_limit =
            upkeep.log_bytes / 5 > config.max_bytes / 4 || upkeep.free_bytes < config.reserve_bytes / 4;
        let horizon = self.replica.log.horizon(config.retain_bytes);
        let surplus_end = self.replica.log.first_file_end().filter(|&end| is_at_limit && end <= horizon);
        match (surplus_end, self.start()) {
            (Some(end), _) => self
                .fail_pins_before(end, "it was so far behind that the log it still needed filled the disk"),
            (None, start) if upkeep.pin < start => self.fail_pins_before(
                start,
                "the log was trimmed while it was being started from there; submit it again",
            ),
            _ => Ok(()),
        }
    }

    fn fail_pins_before(&mut self, offset: Offset, reason: &str) -> io::Result<()> {
        let Some(writer) = self.writer.as_ref().filter(|_| self.is_fresh()) else { return Ok(()) };
        let pinning = writer.tip.standings().filter(|(_, standing)| standing.pin() < offset);
        for unit in pinning.map(|(unit, _)| unit).collect::<Vec<_>>() {
            tracing::error!("unit {} has failed: {reason}", unit.0);
            self.append(Body::Control(Arc::new(Control::Failed { unit, reason: reason.into() })))?;
        }
        Ok(())
    }

    fn scrub(&mut self) -> io::Result<()> {
        if self.now.ms >= *self.upkeep.scrub_at_ms.get_or_insert(self.now.ms + SCRUB_FILE_MS) {
            let end = self.replica.log.verify(self.upkeep.scrub_from)?;
            let is_done = end >= self.replica.log.end();
            self.upkeep.scrub_from = if is_done { 0 } else { end };
            self.upkeep.scrub_at_ms =
                Some(self.now.ms + if is_done { SCRUB_PAUSE_MS } else { SCRUB_FILE_MS });
        }
        Ok(())
    }

    /// A former keeper deletes its copy once all present ones say that they have filled theirs.
    fn discard_if_replaced(&mut self, view: View<'_>) -> io::Result<()> {
        let (segments, now_ms) = (self.segments(), self.now.ms);
        let has_filled = |keeper| {
            let member = view.members.get(keeper).filter(|member| member.alive);
            let replica_status = member.map(|member| member.record.replica_status(self.id));
            replica_status.is_some_and(|replica_status| {
                replica_status.filled && replica_status.segments == segments.len() as u64
            })
        };
        let is_replaced = segments.last().is_some_and(|segment| segment.keepers.iter().all(has_filled));
        if self.is_keeper() || self.follower.is_invited(now_ms) || !is_replaced || self.replica.log.end() == 0
        {
            self.upkeep.needed_at_ms = None;
        } else if now_ms > *self.upkeep.needed_at_ms.get_or_insert(now_ms) + DISCARD_AFTER_MS {
            self.replica.discard()?;
        }
        Ok(())
    }
}
