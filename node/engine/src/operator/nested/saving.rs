//! A nested pattern's state in logical terms. Its joins are filled again from its events when it next runs.

use dunlin_plan::nested::Nested;

use super::joins::Joins;
use super::{NestedState, Planned};
use crate::physical::gates::Gate;
use crate::state::{Events, Planning, State, StateMismatch};

impl NestedState {
    pub fn save(&self) -> State {
        let mut ends: Vec<_> = self.ends.iter().map(|(key, end)| (key.clone(), *end)).collect();
        ends.sort_unstable();
        let events = Box::new(self.events());
        if ends.is_empty() { State::Events(events) } else { State::EventsAndEnds(events, ends) }
    }

    fn events(&self) -> Events {
        let plan = |planned: &Planned| (planned.joins.tree.clone(), planned.invariants.clone());
        Events {
            first: self.log.first,
            events: self.log.events.iter().cloned().collect(),
            forgotten: self.log.forgotten.clone(),
            waiting: self.waiting.iter().cloned().collect(),
            operands: self.operands.0.iter().map(|ordinals| ordinals.iter().copied().collect()).collect(),
            planning: Planning {
                plans: self.plans.iter().map(plan).collect(),
                statistics: self.statistics.clone(),
                planned_for: self.planned_for.clone(),
                replans: self.replans,
            },
        }
    }

    pub fn load(plan: &Nested, gates: &[Option<Gate>], saved: &State) -> Result<Self, StateMismatch> {
        let (saved, ends) = match saved {
            State::Events(saved) => (saved, Default::default()),
            State::EventsAndEnds(saved, ends) => (saved, ends.iter().cloned().collect()),
            _ => return Err(StateMismatch),
        };
        let Events { first, events, forgotten, waiting, operands, planning } = (**saved).clone();
        let Planning { plans, statistics, planned_for, replans } = planning;
        let fits = (forgotten.len(), operands.len()) == (plan.variables.len(), plan.operands.len())
            && plans.iter().map(|(tree, _)| tree.variables()).eq(plan.branches.iter().map(|it| it.variables))
            && events.iter().all(|event| event.variables >> plan.variables.len() == 0);
        fits.then_some(()).ok_or(StateMismatch)?;
        let plans =
            plans.into_iter().map(|(tree, invariants)| Planned { joins: Joins::new(plan, tree), invariants });
        let waiting = waiting.into_iter().collect();
        let mut state = Self {
            plans: plans.collect(),
            waiting,
            ends,
            statistics,
            planned_for,
            replans,
            ..Self::new(plan)
        };
        (state.log.first, state.log.forgotten) = (first, forgotten);
        state.operands.0 = operands.into_iter().map(Into::into).collect();
        for event in events {
            state.roots.add(gates, &event);
            state.log.push(event);
        }
        Ok(state)
    }
}
