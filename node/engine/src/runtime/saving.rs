//! Gathers the logical state of units from the tasks that run them.

use std::collections::BTreeMap;
use std::sync::Arc;

use dunlin_plan::{Clock, Operator};
use dunlin_protocol::{NO_TIME, UnitId};
use hashbrown::HashMap;

use super::task::Job;
use super::{Runtime, Share, Tasks};
use crate::rows::OrderedMap;
use crate::state::{self, Columns, OperatorState, State, Suffix, UnitState};

/// By buffer and claim.
pub(super) type SavedWindows = HashMap<(u32, u32), (Arc<Columns>, Suffix)>;

const SOURCE: Operator = Operator::Source { query: 0, side: 0 };

impl Runtime {
    /// Groups units by the tasks and buffers that they have in common.
    pub fn sharing_groups(&self, ids: &[UnitId]) -> Vec<Vec<UnitId>> {
        fn root(parents: &mut [usize], mut at: usize) -> usize {
            while parents[at] != at {
                (parents[at], at) = (parents[parents[at]], parents[at]);
            }
            at
        }
        let (mut parents, mut first_users) = (Vec::from_iter(0..ids.len()), HashMap::new());
        for (at, &id) in ids.iter().enumerate() {
            for &Share { task, .. } in self.tasks_of(id).iter().flat_map(|tasks| &tasks.shares) {
                let task = self.tasks[task as usize]
                    .job
                    .claim()
                    .map_or(task, |(buffer, _)| self.buffers[buffer as usize].task);
                let (own, other) =
                    (root(&mut parents, at), root(&mut parents, *first_users.entry(task).or_insert(at)));
                parents[own] = other;
            }
        }
        let mut groups = OrderedMap::<usize, Vec<UnitId>>::default();
        (0..ids.len()).for_each(|at| groups.entry(root(&mut parents, at)).or_default().push(ids[at]));
        groups.into_values().collect()
    }

    /// What they share is one value in all their states.
    pub fn save(&self, ids: &[UnitId]) -> Vec<UnitState> {
        let shared = ids.iter().filter_map(|&id| self.tasks_of(id)).flat_map(|tasks| &tasks.shares);
        let mut claims = BTreeMap::<u32, OrderedMap<u32, ()>>::new();
        for (buffer, claim) in shared.filter_map(|share| self.tasks[share.task as usize].job.claim()) {
            claims.entry(buffer).or_default().insert(claim, ());
        }
        let (mut windows, mut of_tasks) = (SavedWindows::new(), HashMap::new());
        for (buffer, claims) in claims {
            self.save_windows(buffer, &Vec::from_iter(claims.into_keys()), &mut windows);
        }
        let save = |&id: &UnitId| {
            let tallies = self.tallies(&self.units[&id]);
            let Some(tasks) = self.tasks_of(id) else { return UnitState { tallies, ..UnitState::default() } };
            let mut state = UnitState { tallies, ..self.save_own(tasks) };
            for &share in &tasks.shares {
                let saved =
                    of_tasks.entry(share.task).or_insert_with(|| self.save_task(share.task, &mut windows));
                self.add_share(&mut state, saved, (id, share));
            }
            state
        };
        ids.iter().map(save).collect()
    }

    fn save_own(&self, tasks: &Tasks) -> UnitState {
        let clock = self.reading(tasks);
        let mut state =
            tasks.graph.map(|task| self.save_task(task, &mut SavedWindows::new())).unwrap_or_default();
        state.head.has_started |= tasks.graph.is_none() && clock.is_none_or(|reading| reading.now != NO_TIME);
        state.head.clock = clock;
        state
    }

    fn add_share(&self, state: &mut UnitState, saved: &UnitState, (id, share): (UnitId, Share)) {
        let (query, plan) = (share.query, &self.units[&id].plan);
        for (&operator, saved) in &saved.operators {
            let operator = match operator {
                Operator::Source { side, .. } => Operator::Source { query, side },
                Operator::Keys(_) => Operator::Keys(plan.queries[query as usize].partition.unwrap_or(0)),
                Operator::Totals(_) => Operator::Totals(query),
                Operator::Selection(_) | Operator::Rate(_) | Operator::Relation(_) => continue,
            };
            state.operators.insert(operator, saved.clone());
        }
        state.head.has_started |= plan.clock == Clock::Unused;
        if let Job::Tumbling(tumbling) = &self.tasks[share.task as usize].job {
            let selection = tumbling.selection(&tumbling.readers.all[share.reader as usize]);
            if !selection.is_empty() {
                state.put(Operator::Selection(query), OperatorState::of(State::Selection(selection)));
            }
        }
    }

    fn save_windows(&self, buffer: u32, claims: &[u32], windows: &mut SavedWindows) {
        let (columns, suffixes) = self.buffers[buffer as usize].buffer.save(claims);
        let columns = Arc::new(columns);
        windows.extend(
            claims.iter().zip(suffixes).map(|(&claim, suffix)| ((buffer, claim), (columns.clone(), suffix))),
        );
    }

    /// A shared task's state is that of a unit with just its one query.
    pub(super) fn save_task(&self, id: u32, windows: &mut SavedWindows) -> UnitState {
        let job = &self.tasks[id as usize].job;
        let (mut state, mut side) = (UnitState::default(), 0);
        let (totals, credit_bytes) = match job {
            Job::Buffer(_) => return state,
            Job::Sliding(buffer, sliding) => {
                (sliding.save(&self.buffers[*buffer as usize].buffer), sliding.credit_bytes)
            }
            Job::Tumbling(tumbling) => {
                let batch = state::Batch {
                    count: tumbling.progress.count,
                    end: tumbling.progress.end,
                    ..Default::default()
                };
                state.put(SOURCE, OperatorState::of(State::Window(state::Window::Batch(Box::new(batch)))));
                (tumbling.save(), tumbling.credit_bytes)
            }
            Job::Pattern(job) => {
                let pattern = &self.matcher.patterns[job.pattern as usize];
                state.put(
                    SOURCE,
                    OperatorState { instances: pattern.save(self.now_of(id)), ..OperatorState::default() },
                );
                (Vec::new(), pattern.credit_bytes)
            }
            Job::Graph(pipeline) => {
                state = pipeline.graph.save(&pipeline.physical, self.now_of(id));
                if job.readers().is_none() {
                    return state;
                }
                side = pipeline.physical.queries[0].buffered_side.unwrap_or(0);
                (Vec::new(), state.head.credit_bytes)
            }
        };
        if !totals.is_empty() {
            state.put(Operator::Totals(0), OperatorState::of(State::Totals(totals)));
        }
        if let Some((buffer, claim)) = job.claim() {
            if !windows.contains_key(&(buffer, claim)) {
                self.save_windows(buffer, &[claim], windows);
            }
            let (columns, suffix) = windows[&(buffer, claim)].clone();
            let window =
                Arc::make_mut(state.operators.entry(Operator::Source { query: 0, side }).or_default());
            (window.instances, window.columns) =
                (OperatorState::of(State::Suffix(suffix)).instances, Some(columns));
        }
        let source = Arc::make_mut(state.operators.entry(SOURCE).or_default());
        source.credit_bytes = Some(credit_bytes);
        // Only the order of the timers matters, and not how many came before them.
        source.timers.sort_by_key(|timer| timer.number);
        (0..).zip(&mut source.timers).for_each(|(number, timer)| timer.number = number);
        source.timers.sort_unstable();
        state
    }
}
