//! The last resort of a full log: it gives up the units that keep its oldest file from being trimmed.
//!
//! That drops their state, so it is done only to units that are behind and are not catching up. Inputs are refused
//! long before, so a unit that moves on at all will reach the end. A unit that has failed does not move on, and is
//! given up as soon as inputs are refused on its account.

use dunlin_protocol::{Offset, UnitId};

use crate::feed::context::Context;
use crate::feed::retention::Pins;
use crate::feed::space::Space;
use crate::ledger::Ledger;

/// How long the oldest checkpoint may stand still at the hard limit.
const PATIENCE_MS: u64 = 30_000;
/// Large states are saved less often, so the patience is longer by a millisecond for so many bytes of state.
const STATE_BYTES_PER_MS: u64 = 2 << 10;
/// The checkpoints of very many idle units take turns, so it is also longer by a millisecond for so many units.
const UNITS_PER_MS: u64 = 4;

const FILLED_THE_DISK: &str = "it was so far behind that the log it still needed filled the disk";
const FAILED_TOO_LONG: &str = "the log filled up before it was resumed, and its state was dropped";
const TRIMMED: &str = "the log was trimmed while it was being started from there; submit it again";

#[derive(Default)]
pub(super) struct HardLimit {
    /// While the log is at the limit: the oldest offset that is needed, and since when it has been that.
    stalled: Option<(Offset, u64)>,
}

impl HardLimit {
    /// Each with the reason that its user is shown.
    pub fn units_to_give_up(
        &mut self,
        cx: &Context,
        tip: &Ledger,
        space: Space,
        pins: Pins,
    ) -> Vec<(UnitId, &'static str)> {
        let pinning = |offset| tip.pinning(offset);
        let (log, start) = (&cx.replica.log, cx.replica.start());
        if pins.oldest < start {
            return pinning(start).map(|(unit, _)| (unit, TRIMMED)).collect();
        }
        if !space.has_room()
            && let Some(end) = log.first_file_end().filter(|&end| end <= log.horizon(space.retention_bytes()))
        {
            let has_failed =
                |(unit, _): (UnitId, _)| tip.registry().unit(unit).is_some_and(|it| it.failure.is_some());
            if pins.oldest < end && pinning(end).all(has_failed) && pinning(end).next().is_some() {
                return pinning(end).map(|(unit, _)| (unit, FAILED_TOO_LONG)).collect();
            }
        }
        self.stalled.take_if(|(pin, _)| *pin != pins.oldest || !space.is_at_hard_limit());
        if !space.is_at_hard_limit() {
            return Vec::new();
        }
        let (_, since_ms) = *self.stalled.get_or_insert((pins.oldest, cx.now.ms));
        let longer_ms =
            space.largest_state_bytes / STATE_BYTES_PER_MS + tip.unit_count() as u64 / UNITS_PER_MS;
        let is_overdue = cx.now.ms >= since_ms + PATIENCE_MS + longer_ms;
        let horizon = log.horizon(space.retention_bytes());
        let Some(end) = log.first_file_end().filter(|&end| is_overdue && end <= horizon) else {
            return Vec::new();
        };
        // The file may also hold the state of a unit that keeps up, or results for another feed. Then it has to
        // stay, and failing the others would free nothing.
        let would_help = pinning(end).all(|(_, standing)| standing.through < horizon)
            && tip.relays.pin().is_none_or(|pin| pin >= end);
        pinning(end).filter(|_| would_help).map(|(unit, _)| (unit, FILLED_THE_DISK)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::feed::FeedConfig;
    use crate::feed::testing::{append, commit_all, context, fill, start_of_a_unit};

    fn behind_by(records: u64) -> (Context, Space) {
        let mut cx = context(1);
        let start = start_of_a_unit(cx.replica.ledger());
        append(&mut cx, start);
        fill(&mut cx, records);
        commit_all(&mut cx);
        let config = FeedConfig { retain_bytes: 20_000, max_bytes: 80_000, reserve_bytes: 0 };
        let log_bytes = cx.replica.log.size_bytes();
        (cx, Space { config, log_bytes, history_bytes: 0, free_bytes: u64::MAX, largest_state_bytes: 0 })
    }

    /// How many units fail at each look, where the looks are half the patience apart.
    fn failures(records: u64, pins: [Offset; 4]) -> [usize; 4] {
        let ((mut cx, space), mut limit) = (behind_by(records), HardLimit::default());
        pins.map(|oldest| {
            cx.now.ms += PATIENCE_MS / 2;
            limit.units_to_give_up(&cx, cx.replica.ledger(), space, Pins { oldest, holder: None }).len()
        })
    }

    #[test]
    fn a_unit_fails_only_if_it_stands_still_at_the_hard_limit() {
        assert_eq!(failures(120, [1, 1, 1, 1]), [0, 0, 1, 1]);
        assert_eq!(failures(120, [1, 1, 2, 2]), [0; 4]);
        assert_eq!(failures(90, [1, 1, 1, 1]), [0; 4]);
    }
}
