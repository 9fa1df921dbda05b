//! What units have changed, what they have cost, and how much they hold.

use std::collections::BTreeSet;
use std::mem::{replace, take};

use dunlin_protocol::UnitId;

use super::task::{Job, Target};
use super::{Body, Runtime, Share, Tasks};

/// What the parts of a unit's work are counted as: about what they take, in nanoseconds.
pub(crate) mod cost {
    pub const PER_RESULT: u64 = 30;
    pub const ROWS_SCANNED_PER_UNIT: u64 = 8;
    pub const PER_RUN: u64 = 150;
    pub const ROWS_FOLDED_PER_UNIT: u64 = 4;
    pub const PER_ROW: u64 = 100;
    pub const PER_OFFER: u64 = 60;
    pub const PER_STEP: u64 = 25;
    pub const PER_BUFFERED_ROW: u64 = 10;
    pub const PER_SLIDING_ROW: u64 = 20;
}

impl Runtime {
    pub(super) fn has_changed(&self, tasks: &Tasks) -> bool {
        let has_moved = |domain: u32| self.clocks.domains[domain as usize].has_moved;
        let mut all = tasks.all().flat_map(|task| self.with_buffer(task));
        tasks.has_changed || all.any(|task| task.has_changed || task.domain.is_some_and(has_moved))
    }

    /// A unit without state counts as changed once it has counted a row.
    pub fn take_changed(&mut self) -> Vec<UnitId> {
        let has_changed =
            |unit: &super::Unit| matches!(&unit.body, Body::Tasks(tasks) if self.has_changed(tasks));
        let changed = self.units.iter().filter(|(_, unit)| has_changed(unit));
        let changed: Vec<_> = changed.map(|(&id, _)| id).collect();
        for id in &changed {
            if let Some(Body::Tasks(tasks)) = self.units.get_mut(id).map(|unit| &mut unit.body) {
                tasks.has_changed = false;
            }
        }
        self.tasks.iter_mut().for_each(|(_, task)| task.has_changed = false);
        self.clocks.domains.iter_mut().for_each(|(_, domain)| domain.has_moved = false);
        changed
    }

    /// Those who share a task pay for it in equal parts.
    pub fn take_work(&mut self) -> Vec<(UnitId, u64)> {
        for (_, shared) in &self.buffers {
            let each = take(&mut self.tasks[shared.task as usize].work)
                .div_ceil(shared.buffer.claims.len().max(1) as u64);
            shared.users().for_each(|user| self.tasks[user as usize].work += each);
        }
        let mut all = Vec::new();
        for (&id, unit) in &mut self.units {
            let work = match &mut unit.body {
                Body::Projection { stream, listener, rows_before, reported_work, .. } => {
                    let index = &self.streams[*stream];
                    let listener = &index.listeners[*listener as usize];
                    let Target::Projection(projection) = &listener.target else { continue };
                    let (results, steps) = (projection.results.get(), projection.steps.take());
                    let scanned = listener
                        .scanned_at
                        .map_or(0, |_| (index.rows - *rows_before) * listener.test.weight());
                    let total = cost::PER_RESULT * results + scanned / cost::ROWS_SCANNED_PER_UNIT;
                    // A listener that comes to be filed takes its scans out of the total.
                    total.saturating_sub(replace(reported_work, total)) + cost::PER_STEP * u64::from(steps)
                }
                Body::Tasks(tasks) => {
                    let own = tasks.graph.map_or(0, |task| self.tasks[task as usize].work);
                    let of_share = |&Share { task, reader, .. }: &Share| {
                        let task = &mut self.tasks[task as usize];
                        let Some(readers) = task.job.readers_mut() else { return 0 };
                        let results = readers.all[reader as usize].take_unreported();
                        task.work.div_ceil(readers.all.len() as u64) + cost::PER_RESULT * results
                    };
                    own + tasks.shares.iter().map(of_share).sum::<u64>()
                }
            };
            all.extend((work > 0).then_some((id, work)));
        }
        self.tasks.iter_mut().for_each(|(_, task)| task.work = 0);
        all
    }

    /// What a task would take if it shared no rows.
    pub(super) fn task_bytes(&self, task: u32) -> usize {
        let buffer = |buffer: u32| &self.buffers[buffer as usize].buffer;
        match &self.tasks[task as usize].job {
            Job::Buffer(own) => {
                buffer(*own).claims.iter().map(|(claim, _)| buffer(*own).claim_bytes(claim as u32)).sum()
            }
            job => {
                self.bytes_beside_rows(task)
                    + job.claim().map_or(0, |(own, claim)| buffer(own).claim_bytes(claim))
            }
        }
    }

    /// What a task holds outside any buffer.
    fn bytes_beside_rows(&self, task: u32) -> usize {
        match &self.tasks[task as usize].job {
            Job::Buffer(_) => 0,
            Job::Sliding(_, sliding) => sliding.totals_bytes(),
            Job::Tumbling(tumbling) => tumbling.size_bytes(),
            Job::Pattern(job) => self.matcher.patterns[job.pattern as usize].size_bytes(self.now_of(task)),
            Job::Graph(pipeline) => pipeline.graph.size_bytes(&pipeline.physical, self.now_of(task)),
        }
    }

    fn reader_bytes(&self, share: &Share) -> usize {
        let readers = self.tasks[share.task as usize].job.readers();
        readers.map_or(0, |readers| readers.all[share.reader as usize].size_bytes())
    }

    /// What a unit would take if it shared nothing, and so what it takes along when it moves.
    pub fn state_bytes(&self, tasks: &Tasks) -> usize {
        let readers = tasks.shares.iter().map(|share| self.reader_bytes(share));
        tasks.all().map(|task| self.task_bytes(task)).chain(readers).sum()
    }

    /// Each task and each buffer of these units counts once.
    pub fn shared_state_bytes(&self, ids: &[UnitId]) -> usize {
        let units = || ids.iter().filter_map(|&id| self.tasks_of(id));
        let tasks: BTreeSet<_> = units().flat_map(Tasks::all).collect();
        let claims = tasks.iter().filter_map(|&task| self.tasks[task as usize].job.claim());
        let buffers: BTreeSet<_> = claims.map(|(buffer, _)| buffer).collect();
        let readers = units().flat_map(|tasks| &tasks.shares).map(|share| self.reader_bytes(share));
        let rows = buffers.iter().map(|&buffer| self.buffers[buffer as usize].buffer.all_bytes());
        tasks.iter().map(|&task| self.bytes_beside_rows(task)).chain(readers).chain(rows).sum()
    }
}
