//! Each query's [`Tally`], which goes with it through snapshots and from one task to another.
//!
//! A shared task counts once for all its readers, who joined it at different times. So a unit keeps, for each query,
//! the difference between the query's tally and what its present tasks have counted.

use dunlin_protocol::UnitId;

use super::task::{Job, Target};
use super::{Body, Runtime, Tasks, Unit};
use crate::state::Tally;

impl Runtime {
    pub fn tally(&self, unit: &Unit, query: u32) -> Tally {
        let carried = unit.carried.get(query as usize);
        self.counted(unit, query).plus(carried.unwrap_or(&Tally::default()))
    }

    pub fn tallies(&self, unit: &Unit) -> Vec<Tally> {
        (0..unit.plan.queries.len() as u32).map(|query| self.tally(unit, query)).collect()
    }

    /// Call this whenever a query has come to other tasks.
    pub(super) fn count_on_from(&mut self, id: UnitId, query: u32, tally: &Tally) {
        let difference = tally.minus(&self.counted(&self.units[&id], query));
        let Some(Unit { plan, carried, .. }) = self.units.get_mut(&id) else { return };
        if carried.is_empty() && difference != Tally::default() {
            *carried = vec![Tally::default(); plan.queries.len()].into();
        }
        if let Some(carried) = carried.get_mut(query as usize) {
            *carried = difference;
        }
    }

    fn counted(&self, unit: &Unit, query: u32) -> Tally {
        match unit.body {
            Body::Tasks(ref tasks) => self.counted_by_tasks(tasks, query),
            Body::Projection { stream, listener, .. } => {
                match &self.streams[stream].listeners[listener as usize].target {
                    Target::Projection(projection) if self.plans[unit.physical].direct == Some(query) => {
                        Tally { results: projection.results.get(), ..of_rows(projection.results.get()) }
                    }
                    _ => Tally::default(),
                }
            }
        }
    }

    fn counted_by_tasks(&self, tasks: &Tasks, query: u32) -> Tally {
        let own = tasks.graph.and_then(|task| match &self.tasks[task as usize].job {
            Job::Graph(pipeline) => Some(&pipeline.tallies[query as usize]),
            _ => None,
        });
        let Some(share) = tasks.share_of(query) else { return own.cloned().unwrap_or_default() };
        let job = &self.tasks[share.task as usize].job;
        let shared = match job {
            Job::Buffer(_) => Tally::default(),
            Job::Sliding(_, sliding) => of_rows(sliding.rows),
            Job::Tumbling(tumbling) => of_rows(tumbling.rows),
            Job::Pattern(job) => {
                let pattern = &self.matcher.patterns[job.pattern as usize];
                let advanced = pattern.advanced.iter().copied().collect();
                Tally { selected: pattern.completed, advanced, ..Tally::default() }
            }
            Job::Graph(pipeline) => pipeline.tallies[0].clone(),
        };
        // In the unit's own graph, an output rate may yet hold results back.
        let given = || job.readers().map_or(0, |readers| readers.all[share.reader as usize].given());
        Tally { results: own.map_or_else(given, |own| own.results), ..shared }
    }
}

fn of_rows(rows: u64) -> Tally {
    Tally { received: rows, selected: rows, ..Tally::default() }
}
