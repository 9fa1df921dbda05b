//! Finds the units whose filter or projection made the waking of a step panic, or pass its budget.
//!
//! The index works for all units at once, so it cannot say who it was. But it has no state: fresh copies of some of the
//! units do the same again, and halving those finds the culprits.

use std::sync::Arc;

use dunlin_protocol::UnitId;
use dunlin_query::UnitPlan;

use crate::clock::ClockMove;
use crate::config::{Config, Failure, OVERRAN};
use crate::runtime::{Beginning, Digests, Runtime};
use crate::slice::Slice;

type Suspect = (UnitId, Arc<UnitPlan>);

impl Runtime {
    /// Returns the budget with which to wake the others.
    #[cold]
    pub(super) fn remove_culprits(
        &mut self,
        slice: &Slice<'_>,
        clock_move: ClockMove,
        budget: Option<u64>,
        reason: &str,
    ) -> Option<u64> {
        let mut suspects: Vec<_> = self.units.iter().map(|(&id, unit)| (id, unit.plan.clone())).collect();
        suspects.sort_unstable_by_key(|&(id, _)| id);
        let mut culprits = Vec::new();
        self.try_alone(&suspects, (slice, clock_move, budget), &mut culprits);
        if culprits.is_empty() && reason == OVERRAN {
            // It takes many of them together, which is plain load.
            return None;
        }
        if culprits.is_empty() {
            culprits.extend(suspects.iter().map(|&(unit, _)| Failure { unit, reason: reason.into() }));
        }
        culprits.iter().for_each(|culprit| _ = self.remove(culprit.unit));
        self.failures.extend(culprits);
        budget
    }

    fn try_alone(
        &self,
        suspects: &[Suspect],
        step @ (slice, clock_move, budget): (&Slice<'_>, ClockMove, Option<u64>),
        culprits: &mut Vec<Failure>,
    ) {
        let mut alone = Runtime::new(Config { ordered: false, limits: self.limits.clone() });
        for (id, plan) in suspects {
            _ = alone.add(*id, plan.clone(), Beginning::Fresh(None), &mut Digests::default());
        }
        alone.clocks.step(slice, clock_move);
        let Err(reason) = alone.run_tasks(slice, false, budget, false) else { return };
        drop(alone);
        match suspects {
            [] => {}
            &[(unit, _)] => culprits.push(Failure { unit, reason }),
            _ => suspects
                .chunks(suspects.len().div_ceil(2))
                .for_each(|half| self.try_alone(half, step, culprits)),
        }
    }
}
