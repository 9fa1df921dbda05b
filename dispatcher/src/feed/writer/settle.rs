//! Waiting until units have read what the feed holds.
//!
//! The writer appends a barrier, and each node reports when its units have passed it. Their results may be
//! other units' inputs, so it takes as many barriers as the longest chain of units has links. Each caller waits for
//! its own barriers and its own units, so a unit that is far behind holds up only those who need it.

use std::collections::{BTreeMap, VecDeque};

use dunlin_protocol::{Offset, RangeSet};

use crate::feed::context::Caller;
use crate::ledger::{Ledger, Standing};

const MAX_WAITING: usize = 1_024;
/// A caller repeats its call well within this time, for as long as it still waits.
const ABANDONED_MS: u64 = 30_000;

#[derive(Default)]
pub(super) struct Settling {
    waiting: BTreeMap<Caller, Wait>,
    /// The latest answers. A repeat that crosses its answer must not start further barriers.
    answered: VecDeque<(Caller, Offset)>,
    /// Where the ledger ended at the last look, since a look may visit many units.
    checked_through: Offset,
}

struct Wait {
    /// None stands for all.
    units: Option<RangeSet>,
    /// The one that the units have yet to pass, and how many are to follow it.
    barrier: Option<Offset>,
    barriers_left: usize,
    /// The end of the log when they had passed it. Results for other feeds up to there must arrive too.
    results_end: Option<Offset>,
    heard_at_ms: u64,
}

impl Wait {
    fn is_past(&mut self, barrier: Offset, ledger: &Ledger) -> bool {
        let is_behind =
            |(id, it): (_, &Standing)| it.settled <= barrier && ledger.registry().active_unit(id).is_some();
        let has_laggard = match &self.units {
            Some(units) => ledger.among(units).map(|(&id, standing)| (id, standing)).any(is_behind),
            None => ledger.summary().is_some_and(|all| all.all_settled <= barrier),
        };
        if ledger.end() <= barrier || has_laggard {
            return false;
        }
        let results_end = *self.results_end.get_or_insert(ledger.end());
        ledger.relays.pin().is_none_or(|pending| pending >= results_end)
    }

    fn wants_barrier(&self) -> bool {
        self.barrier.is_none() && self.barriers_left > 0
    }
}

impl Settling {
    pub fn callers(&self) -> impl Iterator<Item = Caller> {
        self.waiting.keys().copied()
    }

    pub fn answer_for(&self, caller: Caller) -> Option<Offset> {
        self.answered.iter().find(|(answered, _)| *answered == caller).map(|&(_, end)| end)
    }

    /// `depth` gives the length of the longest chain of units. Returns false if too many wait.
    pub fn wait(
        &mut self,
        caller: Caller,
        units: Option<RangeSet>,
        now_ms: u64,
        depth: impl FnOnce() -> usize,
    ) -> bool {
        let has_room = self.waiting.len() < MAX_WAITING;
        if has_room {
            let new = || Wait {
                units,
                barrier: None,
                barriers_left: depth().max(1),
                results_end: None,
                heard_at_ms: now_ms,
            };
            self.waiting.entry(caller).or_insert_with(new).heard_at_ms = now_ms;
        }
        has_room
    }

    /// Returns the callers for whom the feed has settled, at the end of the committed ledger.
    pub fn advance(&mut self, ledger: &Ledger, now_ms: u64) -> Vec<Caller> {
        self.waiting.retain(|_, wait| now_ms < wait.heard_at_ms + ABANDONED_MS);
        if std::mem::replace(&mut self.checked_through, ledger.end()) < ledger.end() {
            for wait in self.waiting.values_mut() {
                if wait.barrier.is_some_and(|barrier| wait.is_past(barrier, ledger)) {
                    (wait.barrier, wait.results_end) = (None, None);
                }
            }
        }
        let done = self.waiting.extract_if(.., |_, wait| wait.barrier.is_none() && wait.barriers_left == 0);
        let done: Vec<_> = done.map(|(caller, _)| caller).collect();
        done.iter().for_each(|&caller| self.answered.push_front((caller, ledger.end())));
        self.answered.truncate(MAX_WAITING);
        done
    }

    pub fn wants_barrier(&self) -> bool {
        self.waiting.values().any(Wait::wants_barrier)
    }

    pub fn note_barrier(&mut self, offset: Offset) {
        for wait in self.waiting.values_mut().filter(|wait| wait.wants_barrier()) {
            (wait.barrier, wait.barriers_left) = (Some(offset), wait.barriers_left - 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use dunlin_cluster::log::Body;

    use super::*;
    use crate::feed::testing::{apply, caller, ledger_with_a_unit, progress};

    #[test]
    fn a_caller_waits_for_one_barrier_after_its_call_for_each_link_of_the_chain() {
        let (mut ledger, mut settling) = (ledger_with_a_unit(), Settling::default());
        assert!(settling.wait(caller(1), None, 0, || 2));
        for (expected, late_caller) in [(vec![], Some(caller(2))), (vec![caller(1), caller(2)], None)] {
            assert!(settling.wants_barrier());
            let barrier = apply(&mut ledger, Body::Barrier);
            settling.note_barrier(barrier);
            assert!(settling.advance(&ledger, 0).is_empty() && !settling.wants_barrier());
            late_caller.into_iter().for_each(|caller| assert!(settling.wait(caller, None, 0, || 1)));
            apply(&mut ledger, progress(barrier + 1));
            assert_eq!(settling.advance(&ledger, 0), expected);
        }
        assert_eq!((settling.answer_for(caller(1)), settling.wants_barrier()), (Some(ledger.end()), false));
    }

    #[test]
    fn a_unit_that_is_behind_holds_up_only_those_who_wait_for_it() {
        let (mut ledger, mut settling) = (ledger_with_a_unit(), Settling::default());
        for (number, unit) in [(1, 0), (2, 7)] {
            settling.wait(caller(number), Some([unit].into_iter().collect()), 0, || 1);
            settling.note_barrier(apply(&mut ledger, Body::Barrier));
        }
        assert_eq!(settling.advance(&ledger, 0), [caller(2)]);
    }

    #[test]
    fn no_barrier_is_appended_for_a_caller_that_has_gone() {
        let mut settling = Settling::default();
        settling.wait(caller(1), None, 0, || 1);
        assert!(settling.advance(&Ledger::default(), ABANDONED_MS).is_empty() && !settling.wants_barrier());
    }
}
