//! What units have changed, what they have cost, and how much they hold.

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

    pub fn take_changed(&mut self) -> Vec<UnitId> {
        let has_changed =
            |unit: &super::Unit| matches!(&unit.body, Body::Tasks(tasks) if self.has_changed(tasks));
        let changed = self.units.iter().filter(|(_, unit)| has_changed(unit) && !unit.plan.is_stateless());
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
                Body::Projection { stream, tap, rows_before, reported_work, .. } => {
                    let index = &self.streams[*stream];
                    let tap = &index.taps[*tap as usize];
                    let results = if let Target::Projection(it) = &tap.target { it.results.get() } else { 0 };
                    let scanned =
                        tap.scanned_at.map_or(0, |_| (index.rows - *rows_before) * tap.test.weight());
                    let total = cost::PER_RESULT * results + scanned / cost::ROWS_SCANNED_PER_UNIT;
                    // A tap that comes to be filed takes its scans out of the total.
                    total.saturating_sub(replace(reported_work, total))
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
            Job::Sliding(own, sliding) => sliding.size_bytes(buffer(*own)),
            Job::Tumbling(tumbling) => tumbling.size_bytes(),
            Job::Pattern(job) => self.matcher.patterns[job.pattern as usize].size_bytes(self.now_of(task)),
            Job::Graph(pipeline) => {
                pipeline.graph.size_bytes(&pipeline.physical, self.now_of(task))
                    + pipeline.claim.map_or(0, |(own, claim)| buffer(own).claim_bytes(claim))
            }
        }
    }

    /// What a unit would take if it shared nothing, and so what it takes along when it moves.
    pub fn state_bytes(&self, tasks: &Tasks) -> usize {
        let of_reader = |share: &Share| {
            self.tasks[share.task as usize]
                .job
                .readers()
                .map_or(0, |readers| readers.all[share.reader as usize].size_bytes())
        };
        tasks.all().map(|task| self.task_bytes(task)).chain(tasks.shares.iter().map(of_reader)).sum()
    }
}
