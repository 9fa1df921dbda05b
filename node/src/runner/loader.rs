//! Fetches units' checkpoints and compiles their texts. A start, a restart, a move and an adoption all come
//! this way. What this node cannot load, it declines.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::Arc;

use dunlin_cluster::log::ResultMark;
use dunlin_cluster::wire::{Answer, Call, Denial, Report, Saved};
use dunlin_engine::Engine;
use dunlin_protocol::{Offset, TableRows, UnitId};
use dunlin_query::UnitPlan;
use hashbrown::{HashMap, HashSet};

use super::channel::{Channel, Token};
use super::fetcher::{Fetched, Fetcher};
use super::heirs::Heirs;
use super::semantics::Logged;
use super::{Assignment, Compiler, Event, RunContext};

const UNITS_PER_CALL: usize = 4_096;
/// Compiling this many holds the running units up for some tens of milliseconds.
const UNITS_PER_STEP: usize = 1_024;

pub(super) const LATER_RELEASE: &str = "a later release has run the query";

/// A unit that is ready to run from `through`.
pub(super) struct Joiner {
    pub assignment: Assignment,
    pub plan: Arc<UnitPlan>,
    pub through: Offset,
    pub mark: ResultMark,
    /// Units that were saved together hold the same allocation.
    pub state: Option<Arc<Vec<u8>>>,
    /// If this lies after `through`, the log has results of earlier semantics between the two.
    pub switched_at: Offset,
    /// Those results, once they are known.
    pub logged: Option<Vec<Logged>>,
    /// The rows of its shared tables at `through`.
    pub tables: Vec<TableRows>,
}

/// Sorts items into groups that have one snapshot and one `place`, in the order of their first members.
pub(super) fn by_snapshot<T>(
    items: impl IntoIterator<Item = T>,
    mut key: impl FnMut(&T) -> (Option<&Arc<Vec<u8>>>, usize),
) -> Vec<(usize, Vec<T>)> {
    let (mut groups, mut positions) = (Vec::<(usize, Vec<T>)>::new(), HashMap::new());
    for item in items {
        let (state, place) = key(&item);
        let position = *positions.entry((state.map(Arc::as_ptr), place)).or_insert(groups.len());
        groups.resize_with(groups.len().max(position + 1), || (place, Vec::new()));
        groups[position].1.push(item);
    }
    groups
}

/// Adds units that have one snapshot, or none, to an engine.
pub(super) fn enter(joiners: &[Joiner], engine: &mut Engine) -> Vec<Result<(), String>> {
    let Some(state) = joiners.first().and_then(|first| first.state.as_ref()) else {
        for Joiner { assignment, plan, .. } in joiners {
            engine.add_unit(assignment.id, plan.clone(), Some(assignment.start.stamp));
        }
        return vec![Ok(()); joiners.len()];
    };
    let units: Vec<_> = joiners.iter().map(|joiner| (joiner.assignment.id, joiner.plan.clone())).collect();
    let outcomes = engine.restore_together(state, &units).into_iter();
    outcomes.map(|outcome| outcome.map_err(|e| format!("it cannot read the checkpoint: {e}"))).collect()
}

/// A unit, and from where it goes on. The state is taken out of its checkpoint.
type Found = (Assignment, Saved);

#[derive(Default)]
pub(super) struct Loader {
    wanted: BTreeMap<UnitId, Assignment>,
    states_call: Option<Token>,
    fetcher: Fetcher<Found>,
    heirs: Heirs,
    compiler: Compiler,
}

impl Loader {
    pub fn want(&mut self, assignments: Vec<Assignment>) {
        self.wanted.extend(assignments.into_iter().map(|assignment| (assignment.id, assignment)));
    }

    pub fn forget(&mut self, units: &[UnitId]) {
        units.iter().for_each(|unit| _ = self.wanted.remove(unit));
        self.heirs.forget(units);
        let units: HashSet<_> = units.iter().collect();
        self.fetcher.retain(|(assignment, _)| !units.contains(&assignment.id));
    }

    pub fn awaits(&self, token: Token) -> bool {
        self.states_call == Some(token) || self.fetcher.awaits(token) || self.heirs.awaits(token)
    }

    pub fn ask(&mut self, channel: &mut Channel) {
        self.heirs.ask(channel);
        if self.states_call.is_some() || self.fetcher.complete.len() >= UNITS_PER_CALL {
            return;
        }
        // Parts come last, when all units that refer to them are known.
        if self.wanted.is_empty() {
            return self.fetcher.ask(channel);
        }
        let (heirs, others): (Vec<_>, Vec<_>) =
            self.wanted.values().take(UNITS_PER_CALL).partition(|it| !it.donors().is_empty());
        let ids = |units: Vec<&Assignment>| units.into_iter().map(|it| it.id).collect();
        let call = if heirs.is_empty() { Call::States(ids(others)) } else { Call::HeirStates(ids(heirs)) };
        self.states_call = Some(channel.call(call, false));
    }

    pub fn receive(&mut self, token: Token, answer: Result<Answer, Denial>, context: &mut RunContext) {
        if self.heirs.awaits(token) {
            let again = self.heirs.receive(token, answer, context);
            self.want(again);
        } else if self.fetcher.awaits(token) {
            let again = self.fetcher.receive(token, answer);
            self.want(again.into_iter().map(|(assignment, _)| assignment).collect());
        } else if let (Some(_), Ok(Answer::States { saved, ended })) = (self.states_call.take(), answer) {
            ended.iter().for_each(|unit| _ = self.wanted.remove(unit));
            self.receive_states(saved, context);
        }
    }

    fn receive_states(&mut self, states: Vec<Saved>, context: &mut RunContext) {
        let (semantics, mut switching) = (context.config.semantics, Vec::new());
        let (mut loading_bytes, mut waiting) = (self.fetcher.memory_bytes(), Vec::new());
        for mut saved in states {
            let Some(assignment) = self.wanted.remove(&saved.unit) else { continue };
            // A connector gives no results, and so has no semantics.
            let order = if assignment.spec.is_connector() {
                Ordering::Equal
            } else {
                saved.semantics.cmp(&semantics)
            };
            let memory_bytes = self.fetcher.further_bytes(&saved, context.config.part_bytes);
            if order.is_gt() {
                context.decline(saved.unit, LATER_RELEASE);
            } else if context.declines_size(&assignment, saved.memory_bytes) {
                continue;
            } else if let Err(decline) = context.memory.check_room(saved.unit, memory_bytes, loading_bytes) {
                context.channel.tell(Event::Declined(decline));
            } else if order.is_lt() {
                switching.push(saved.unit);
                context.parked.insert(saved.unit, assignment);
            } else if saved.state.is_none() && !assignment.donors().is_empty() {
                waiting.push(saved.unit);
                self.heirs.wait(assignment, saved);
            } else {
                loading_bytes += memory_bytes;
                let state = saved.state.take();
                self.fetcher.fetch((assignment, saved), state, memory_bytes);
            }
        }
        // Unless they are claimed, every node would come to wait for them.
        if !waiting.is_empty() {
            context.channel.tell(Event::Ready(waiting));
        }
        if !switching.is_empty() {
            context.reports.push(Report::Switch(switching.iter().map(|unit| unit.0).collect()));
            context.channel.tell(Event::Ready(switching));
        }
    }

    /// Units with one snapshot come in one step, so that it is decoded once.
    pub fn take_loaded(&mut self, context: &mut RunContext) -> Vec<Joiner> {
        let mut joiners = self.heirs.take_ready(UNITS_PER_STEP, context);
        let mut compiled = joiners.len();
        while let Some(Fetched { units, state, .. }) =
            self.fetcher.complete.pop_front_if(|_| compiled < UNITS_PER_STEP)
        {
            let state = state.map(Arc::new);
            compiled += units.len();
            for (assignment, Saved { through, mark, switched_at, .. }) in units {
                match self.compiler.compile(&assignment) {
                    Ok(plan) => {
                        let state = state.clone();
                        joiners.push(Joiner {
                            assignment,
                            plan,
                            through,
                            mark,
                            state,
                            switched_at,
                            logged: None,
                            tables: Vec::new(),
                        });
                    }
                    Err(cause) => context.decline(assignment.id, cause),
                }
            }
        }
        joiners
    }
}
