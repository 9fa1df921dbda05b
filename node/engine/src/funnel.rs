//! How far a query's rows have got, since it started and wherever it has run.

use dunlin_plan::Source;
use dunlin_plan::pattern::Pattern;
use dunlin_protocol::{Timestamp, UnitId};

use crate::engine::Engine;
use crate::graph::Graph;
use crate::operator::SourceState;
use crate::physical::needs::Need;
use crate::physical::strategy::{Strategy, Work};
use crate::runtime::Runtime;
use crate::runtime::task::Job;

/// It follows from the query's plan and its events alone, as its results do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Funnel {
    /// The rows that the index has let through to it. `None` if its state asks for rows by key: it is then also woken in
    /// vain, more or less often as it has moved.
    pub received: Option<u64>,
    /// By step of a pattern: how many matches have got past it, and how many wait there now.
    pub steps: Vec<(u64, u64)>,
    /// The rows, pairs or matches that have reached `select`.
    pub selected: u64,
    /// What `having`, `limit` and its output rate have left of those.
    pub results: u64,
}

impl Engine {
    /// Of the query at this place in the unit's plan. `None` if it does not run here, or only as part of its readers.
    #[doc(hidden)]
    pub fn funnel(&self, id: UnitId, query: u32) -> Option<Funnel> {
        let (runtime, part) = (&self.runtime, self.parts.all.get(&id));
        let (plan, physical) = self.plans_of(id)?;
        let planned = physical.queries.get(query as usize).filter(|_| plan.runs(query))?;
        let waits = |needs: &[Need]| needs.iter().any(|need| need.wait.is_some());
        let is_woken = match &planned.strategy {
            Strategy::Folded => return None,
            Strategy::Shared(work, _) => match &**work {
                Work::Keyed(_) => true,
                Work::Graph(shared) => waits(&shared.queries[0].needs),
                Work::Sliding(_) | Work::Tumbling(_) => false,
            },
            _ => waits(&planned.needs),
        };
        let tally = part.map_or_else(
            || runtime.tally(&runtime.units[&id], query),
            |it| it.tallies[query as usize].clone(),
        );
        let mut steps = Vec::new();
        if let Source::Pattern(pattern) = &plan.queries[query as usize].source {
            let waiting = match part {
                Some(part) => waiting_in((&part.graph, query), pattern, part.earliest_time()),
                None => waiting(runtime, (id, query), pattern).unwrap_or_default(),
            };
            let count = |step: usize| waiting.iter().filter(|&&at| usize::from(at) == step).count() as u64;
            steps.extend(
                (0..pattern.steps.len()).map(|step| (tally.past(decisive(pattern, step)), count(step))),
            );
        }
        Some(Funnel {
            received: (!is_woken).then_some(tally.received),
            steps,
            selected: tally.selected,
            results: tally.results,
        })
    }
}

/// No match stops at an optional step, so it is passed together with the nearest that is not.
fn decisive(pattern: &Pattern, step: usize) -> usize {
    let mut nearest = (0..=step).rev().chain(step..pattern.steps.len());
    nearest.find(|&at| !pattern.steps[at].is_optional()).unwrap_or(step)
}

/// The step that each of a query's matches waits at.
fn waiting(runtime: &Runtime, (id, query): (UnitId, u32), pattern: &Pattern) -> Option<Vec<u8>> {
    let tasks = runtime.tasks_of(id)?;
    let (task, query) =
        tasks.share_of(query).map(|share| (share.task, 0)).or(tasks.graph.zip(Some(query)))?;
    let now = runtime.now_of(task);
    match &runtime.tasks[task as usize].job {
        Job::Pattern(job) => Some(runtime.matcher.patterns[job.pattern as usize].steps(now).collect()),
        Job::Graph(pipeline) => Some(waiting_in((&pipeline.graph, query), pattern, now)),
        Job::Buffer(_) | Job::Sliding(..) | Job::Tumbling(_) => None,
    }
}

/// Those that have expired do not count, whether or not they have been swept away.
fn waiting_in((graph, query): (&Graph, u32), pattern: &Pattern, now: Timestamp) -> Vec<u8> {
    let patterns = graph.states(query).filter_map(|state| match &state.source {
        SourceState::Pattern(state) => Some(state),
        _ => None,
    });
    patterns
        .flat_map(|state| state.partials())
        .filter(|it| now < it.expiry(pattern))
        .map(|partial| partial.step)
        .collect()
}
