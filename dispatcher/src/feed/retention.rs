//! Trims the log to what is retained or needed, by the rules of [`Space`]. Each keeper does so for itself.

use std::io;

use dunlin_cluster::wire::Pin;
use dunlin_protocol::Offset;

use super::FeedConfig;
use super::context::Context;
use super::replica::Replica;
use super::space::Space;
use crate::ledger::Ledger;

const INTERVAL_MS: u64 = 250;

/// What keeps the log from being trimmed.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Pins {
    /// The oldest offset that a unit or another feed needs.
    pub oldest: Offset,
    pub holder: Option<Pin>,
}

pub(super) struct Retention {
    pins: Pins,
    /// Where the ledger and the writer's tip ended when the pins were found.
    pins_found_at: Option<(Offset, Offset)>,
    measured: Space,
    /// The replica's count of appended bytes at that measurement.
    measured_at_bytes: u64,
    due_at_ms: u64,
}

impl Retention {
    pub fn new(config: FeedConfig, replica: &Replica) -> Self {
        let measured =
            Space { config, log_bytes: 0, history_bytes: 0, free_bytes: 0, largest_state_bytes: 0 };
        let mut retention =
            Self { pins: Pins::default(), pins_found_at: None, measured, measured_at_bytes: 0, due_at_ms: 0 };
        retention.measure(replica);
        retention
    }

    pub fn pins(&self) -> Pins {
        self.pins
    }

    /// The space as it was after the last trim.
    pub fn measured(&self) -> Space {
        self.measured
    }

    /// The space as it is now, unless something else has written to the disk.
    pub fn space(&self, replica: &Replica) -> Space {
        self.measured.after_appending(replica.appended_bytes() - self.measured_at_bytes)
    }

    /// Whether the room has run out since the last trim, so that another one may bring it back.
    pub fn has_just_run_out(&self, replica: &Replica) -> bool {
        self.measured.has_room() && !self.space(replica).has_room()
    }

    /// `tip` is the writer's ledger of all that is appended, if this peer is the writer.
    pub fn tick(&mut self, cx: &mut Context, tip: Option<&Ledger>) -> io::Result<()> {
        if cx.now.ms < self.due_at_ms && !self.has_just_run_out(&cx.replica) {
            return Ok(());
        }
        self.due_at_ms = cx.now.ms + INTERVAL_MS;
        self.trim(cx, tip)?;
        cx.replica.keep_ballast()?;
        cx.replica.save_ledger_if_due()
    }

    pub fn trim(&mut self, cx: &mut Context, tip: Option<&Ledger>) -> io::Result<()> {
        let replica = &mut cx.replica;
        self.find_pins(replica.ledger(), tip);
        self.measure(replica);
        replica.log.set_file_bytes(self.measured.file_bytes());
        let retention_bytes = self.measured.retention_bytes();
        let slack_bytes = if self.measured.has_room() { retention_bytes / 2 } else { 0 };
        self.trim_to(replica, retention_bytes, slack_bytes)?;
        if !self.measured.has_room() {
            // Files from before the disk grew short can be larger than all the room that is left.
            self.trim_to(replica, 0, 0)?;
            replica.log.close_file_if_full()?;
            self.trim_to(replica, 0, 0)?;
        }
        Ok(())
    }

    fn trim_to(&mut self, replica: &mut Replica, retained_bytes: u64, slack_bytes: u64) -> io::Result<()> {
        let start = replica.log.start();
        let offset = replica.log.horizon(retained_bytes).min(self.pins.oldest);
        let trim = if self.measured.is_ample() { Replica::trim_gradually } else { Replica::trim };
        let outcome = trim(replica, offset, slack_bytes);
        if replica.log.start() != start {
            self.measure(replica);
        }
        outcome
    }

    fn measure(&mut self, replica: &Replica) {
        self.measured.log_bytes = replica.log.size_bytes();
        self.measured.history_bytes = replica.log.bytes_before(self.pins.oldest);
        self.measured.free_bytes = replica.free_bytes();
        self.measured_at_bytes = replica.appended_bytes();
    }

    fn find_pins(&mut self, ledger: &Ledger, tip: Option<&Ledger>) {
        let ends = (ledger.end(), tip.map_or(0, Ledger::end));
        if self.pins_found_at.replace(ends) == Some(ends) {
            return;
        }
        // A unit that is to read from the start pins the log before its start record commits.
        let starting = tip.filter(|tip| tip.registry().revision() > ledger.registry().revision());
        let checkpoints = [Some(ledger), starting].into_iter().flatten().filter_map(Ledger::pin);
        let relays = ledger.relays.pending().iter().map(|(&feed, pending)| (Pin::Relay(feed), pending.start));
        let pins = checkpoints.map(|(unit, pin)| (Pin::Checkpoint(unit), pin)).chain(relays);
        let oldest = pins.min_by_key(|&(_, pin)| pin);
        self.pins = Pins {
            oldest: oldest.map_or(ledger.end(), |(_, pin)| pin.min(ledger.end())),
            holder: oldest.map(|(holder, _)| holder),
        };
        self.measured.largest_state_bytes = ledger.summary().map_or(0, |all| all.largest_state_bytes);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use dunlin_protocol::UnitId;

    use super::*;
    use crate::MemoryDisk;
    use crate::feed::testing::{append, commit_all, context_on, fill, start_of_a_unit};

    const CONFIG: FeedConfig =
        FeedConfig { retain_bytes: 1 << 30, max_bytes: 1 << 34, reserve_bytes: 100_000 };

    fn grow(retention: &mut Retention, cx: &mut Context, records: u64) {
        fill(cx, records);
        commit_all(cx);
        cx.now.ms += INTERVAL_MS;
        retention.tick(cx, None).unwrap();
    }

    #[test]
    fn history_yields_to_a_disk_that_is_smaller_than_the_retention() {
        let disk = Arc::new(MemoryDisk::default());
        disk.leave_free(Some(1_100_000));
        let mut cx = context_on(2, &disk);
        let mut retention = Retention::new(CONFIG, &cx.replica);
        for _ in 0..100 {
            grow(&mut retention, &mut cx, 50);
            assert!(retention.measured().has_room());
        }
        assert!((490_000..700_000).contains(&cx.replica.log.size_bytes()));
    }

    #[test]
    fn a_file_that_is_larger_than_the_room_left_is_closed_and_trimmed() {
        let disk = Arc::new(MemoryDisk::default());
        let mut cx = context_on(2, &disk);
        let mut retention = Retention::new(CONFIG, &cx.replica);
        grow(&mut retention, &mut cx, 1);
        grow(&mut retention, &mut cx, 500);
        disk.leave_free(Some(50_000));
        grow(&mut retention, &mut cx, 0);
        assert_eq!((retention.measured().has_room(), cx.replica.readable()), (true, 501..501));
    }

    #[test]
    fn what_a_unit_needs_is_kept_however_short_the_disk() {
        let disk = Arc::new(MemoryDisk::default());
        let mut cx = context_on(2, &disk);
        let mut retention = Retention::new(CONFIG, &cx.replica);
        fill(&mut cx, 100);
        let start = start_of_a_unit(cx.replica.ledger());
        append(&mut cx, start);
        fill(&mut cx, 100);
        disk.leave_free(Some(5_000));
        grow(&mut retention, &mut cx, 0);
        assert!((80..=101).contains(&cx.replica.start()));
        assert_eq!(retention.pins().holder, Some(Pin::Checkpoint(UnitId(0))));
    }
}
