//! Fetches units' checkpoints and compiles their texts. A start, a restart, a move and an adoption all come
//! this way. What this node cannot load, it declines.

use std::cmp::Ordering;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use dunlin_cluster::log::{ResultMark, Start, State};
use dunlin_cluster::wire::{Answer, Call, Denial, Report, Saved};
use dunlin_engine::Engine;
use dunlin_protocol::{Offset, TableRows, UnitId};
use dunlin_query::{Prelude, UnitPlan};
use hashbrown::{HashMap, HashSet};

use super::channel::{Channel, Token};
use super::semantics::Logged;
use super::{Assignment, Event, RunContext};

const UNITS_PER_CALL: usize = 4_096;
/// Compiling this many holds the running units up for some tens of milliseconds.
const UNITS_PER_STEP: usize = 1_024;
/// So many snapshots are fetched side by side.
const PART_CALLS: usize = 8;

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

/// Units come in the order of their apps, so remembering one prelude is enough.
#[derive(Default)]
pub(crate) struct Compiler(Option<(Arc<Start>, Prelude)>);

impl Compiler {
    pub fn compile(&mut self, Assignment { spec, start, .. }: &Assignment) -> Result<Arc<UnitPlan>, String> {
        let refusal = |problem| format!("it cannot compile the query: {problem}");
        let known = self
            .0
            .take()
            .filter(|(known, _)| Arc::ptr_eq(&known.prelude, &start.prelude) && known.app == start.app);
        let prelude =
            known.map_or_else(|| Prelude::parse(&start.app, &start.prelude), |(_, prelude)| Ok(prelude));
        self.0.insert((start.clone(), prelude.map_err(refusal)?)).1.compile_unit(spec).map_err(refusal)
    }
}

/// A unit, and from where it goes on. The state is taken out of its checkpoint.
type Found = (Assignment, Saved);

/// A snapshot, and the wanted units that it holds.
#[derive(Default)]
struct Fetched {
    units: Vec<Found>,
    /// About how much memory it will take.
    memory_bytes: u64,
    state: Option<Vec<u8>>,
    missing_parts: VecDeque<Offset>,
}

#[derive(Default)]
pub(super) struct Loader {
    wanted: BTreeMap<UnitId, Assignment>,
    /// By the offset of the first part.
    incomplete: BTreeMap<Offset, Fetched>,
    complete: VecDeque<Fetched>,
    states_call: Option<Token>,
    /// Each with the offsets of the first part and of the part that it asks for.
    part_calls: BTreeMap<Token, (Offset, Offset)>,
    compiler: Compiler,
}

impl Loader {
    pub fn want(&mut self, assignments: Vec<Assignment>) {
        self.wanted.extend(assignments.into_iter().map(|assignment| (assignment.id, assignment)));
    }

    pub fn forget(&mut self, units: &[UnitId]) {
        units.iter().for_each(|unit| _ = self.wanted.remove(unit));
        let units: HashSet<_> = units.iter().collect();
        let is_needed = |fetched: &mut Fetched| {
            fetched.units.retain(|(assignment, ..)| !units.contains(&assignment.id));
            !fetched.units.is_empty()
        };
        self.incomplete.retain(|_, fetched| is_needed(fetched));
        self.complete.retain_mut(is_needed);
    }

    pub fn awaits(&self, token: Token) -> bool {
        self.states_call == Some(token) || self.part_calls.contains_key(&token)
    }

    pub fn ask(&mut self, channel: &mut Channel) {
        if self.states_call.is_some() || self.complete.len() >= UNITS_PER_CALL {
            return;
        }
        // Parts come last, when all units that refer to them are known.
        if !self.wanted.is_empty() {
            let units = self.wanted.keys().copied().take(UNITS_PER_CALL).collect();
            self.states_call = Some(channel.call(Call::States(units), false));
            return;
        }
        for (&first, fetched) in self.incomplete.iter().take(PART_CALLS) {
            if self.part_calls.len() < PART_CALLS
                && self.part_calls.values().all(|&(other, _)| other != first)
                && let Some(&part) = fetched.missing_parts.front()
            {
                self.part_calls.insert(channel.call(Call::StatePart(part), true), (first, part));
            }
        }
    }

    pub fn receive(&mut self, token: Token, answer: Result<Answer, Denial>, context: &mut RunContext) {
        let Some((first, offset)) = self.part_calls.remove(&token) else {
            self.states_call = None;
            if let Ok(Answer::States { saved, ended }) = answer {
                ended.iter().for_each(|unit| _ = self.wanted.remove(unit));
                self.receive_states(saved, context);
            }
            return;
        };
        let Some(mut fetched) = self.incomplete.remove(&first) else { return };
        match answer {
            Ok(Answer::StatePart(part)) if fetched.missing_parts.pop_front() == Some(offset) => {
                fetched.state.get_or_insert_default().extend_from_slice(&part);
                match fetched.missing_parts.is_empty() {
                    true => self.complete.push_back(fetched),
                    false => _ = self.incomplete.insert(first, fetched),
                }
            }
            // A newer checkpoint has let this one be trimmed.
            _ => self.want(fetched.units.into_iter().map(|(assignment, ..)| assignment).collect()),
        }
    }

    fn receive_states(&mut self, states: Vec<Saved>, context: &mut RunContext) {
        let (semantics, mut switching) = (context.config.semantics, Vec::new());
        let loading = self.incomplete.values().chain(&self.complete);
        let mut loading_bytes = loading.map(|fetched| fetched.memory_bytes).sum();
        for saved in states {
            let Some(assignment) = self.wanted.remove(&saved.unit) else { continue };
            // A connector gives no results, and so has no semantics.
            let order = if assignment.spec.is_connector() {
                Ordering::Equal
            } else {
                saved.semantics.cmp(&semantics)
            };
            let memory_bytes = self.further_bytes(&saved, context.config.part_bytes);
            if order.is_gt() {
                context.decline(saved.unit, "a later release has run the query");
            } else if context.declines_size(&assignment, saved.memory_bytes) {
                continue;
            } else if let Err(decline) = context.memory.check_room(saved.unit, memory_bytes, loading_bytes) {
                context.channel.tell(Event::Declined(decline));
            } else if order.is_lt() {
                switching.push(saved.unit);
                context.parked.insert(saved.unit, assignment);
            } else {
                loading_bytes += memory_bytes;
                self.fetch((assignment, saved), memory_bytes);
            }
        }
        if !switching.is_empty() {
            context.reports.push(Report::Switch(switching.iter().map(|unit| unit.0).collect()));
            context.channel.tell(Event::Ready(switching));
        }
    }

    /// The memory that loading this unit adds, which is none if its snapshot is being loaded for another.
    fn further_bytes(&self, saved: &Saved, part_bytes: usize) -> u64 {
        match &saved.state {
            Some(State::Parts(parts))
                if parts.first().is_some_and(|first| self.incomplete.contains_key(first)) =>
            {
                0
            }
            // A shared snapshot may be larger than any one of its units.
            Some(State::Parts(parts)) => {
                saved.memory_bytes.max((parts.len().saturating_sub(1) * part_bytes) as u64)
            }
            Some(State::Whole(_)) | None => saved.memory_bytes,
        }
    }

    fn fetch(&mut self, mut unit: Found, memory_bytes: u64) {
        let state = match unit.1.state.take() {
            None => None,
            Some(State::Whole(bytes)) => Some(bytes.into_vec()),
            Some(State::Parts(parts)) if let Some(&first) = parts.first() => {
                let new = || Fetched { missing_parts: parts.into(), memory_bytes, ..Fetched::default() };
                return self.incomplete.entry(first).or_insert_with(new).units.push(unit);
            }
            Some(State::Parts(_)) => Some(Vec::new()),
        };
        // The copies of a small shared snapshot follow each other.
        match self.complete.back_mut().filter(|last| state.is_some() && last.state == state) {
            Some(last) => last.units.push(unit),
            None => self.complete.push_back(Fetched {
                units: vec![unit],
                state,
                memory_bytes,
                ..Fetched::default()
            }),
        }
    }

    /// Units with one snapshot come in one step, so that it is decoded once.
    pub fn take_loaded(&mut self, context: &mut RunContext) -> Vec<Joiner> {
        let (mut joiners, mut compiled) = (Vec::new(), 0);
        while let Some(Fetched { units, state, .. }) =
            self.complete.pop_front_if(|_| compiled < UNITS_PER_STEP)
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
