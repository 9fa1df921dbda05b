//! Fills buffers, runs the sliding aggregates over them, and lets go of their old rows.

use super::{Scratch, Step, TaskScratch, timeline};

use slab::Slab;

use crate::config::{Failure, Limits};
use crate::index::kernel;
use crate::runtime::cost;
use crate::runtime::task::{Job, SharedBuffer, Task};
use crate::shared::mailbox::Destinations;
use crate::shared::{self};

impl<'v> Step<'_, 'v> {
    /// Returns false if the buffer was abandoned, and with it all who use it.
    pub(super) fn fill_buffer(&mut self, id: u32, tasks: &mut Slab<Task>) -> bool {
        let task = &mut tasks[id as usize];
        let (&Job::Buffer(buffer), inlet, domain) = (&task.job, task.inlets[0], task.domain) else {
            return false;
        };
        let (buffer, input, mut scanned) = (buffer as usize, self.inputs.get(inlet.stream), 0);
        let failure = self.guarded(|step| {
            let Scratch { inboxes, for_task: TaskScratch { mask, rows, .. }, .. } = &mut *step.scratch;
            let Some(input) = input else { return };
            rows.clear();
            rows.extend(inboxes.by_task[id as usize].hits.drain(..).map(|hit| hit.row() as u16));
            scanned = Self::scan(input, &inlet, mask).inspect(|_| kernel::list_rows(mask, rows)).unwrap_or(0);
            let timeline = timeline(step.clocks, domain, step.first_event, step.is_flush);
            step.buffers[buffer].buffer.append(&input.view, rows, &timeline);
        });
        let rows = self.buffers[buffer].buffer.rows_entered() as u64;
        let has_changed = rows > 0 || task.queued <= timeline(self.clocks, domain, 0, self.is_flush).end();
        self.account(task, cost::PER_RUN + scanned + cost::PER_BUFFERED_ROW * rows, has_changed);
        if failure.is_none() && !has_changed {
            return true;
        }
        for claim in 0..self.buffers[buffer].users.len() {
            if !self.buffers[buffer].buffer.claims.contains(claim) {
                continue;
            }
            let user = &mut tasks[self.buffers[buffer].users[claim] as usize];
            user.digest = None;
            let mut failure = failure.clone();
            if let (Job::Sliding(_, sliding), None) = (&mut user.job, &failure) {
                failure = self.guarded(|step| {
                    let Scratch { mailbox, for_task: TaskScratch { meter, row, values, .. }, .. } =
                        &mut *step.scratch;
                    let timeline = timeline(step.clocks, domain, step.first_event, step.is_flush);
                    let context = &mut shared::AggregateContext {
                        timeline,
                        destinations: &mut Destinations { output_buffer: step.output_buffer, mailbox },
                        meter,
                        row,
                        values,
                    };
                    sliding.run(&mut step.buffers[buffer].buffer, input.map(|input| &input.view), context);
                    meter.take_steps();
                });
                self.account(user, cost::PER_RUN + cost::PER_SLIDING_ROW * rows, true);
            }
            failure.into_iter().for_each(|reason| self.fail(user, reason));
        }
        failure.is_none()
    }

    /// Lets go of the rows that no window holds any more.
    pub(super) fn trim_buffer(&mut self, id: u32, tasks: &mut Slab<Task>) {
        let Task { job: Job::Buffer(buffer), domain, .. } = tasks[id as usize] else { return };
        let shared = &mut self.buffers[buffer as usize];
        let has_joins = shared.buffer.claims.iter().any(|(_, claim)| claim.wanted.is_joined);
        if has_joins {
            shared.credit_bytes -= shared.buffer.bytes_entered() as i64;
        }
        for compacted in shared.buffer.trim(timeline(self.clocks, domain, 0, self.is_flush).end()) {
            for user in shared.users() {
                if let Job::Sliding(_, sliding) = &mut tasks[user as usize].job {
                    sliding.renumber(&shared.buffer, &compacted);
                }
            }
        }
        if has_joins && shared.credit_bytes < 0 {
            Self::audit_joins(
                shared,
                tasks,
                &self.scratch.for_task.meter.limits,
                &mut self.scratch.mailbox.failures,
            );
        }
        if let Some(domain) = domain {
            self.clocks.requeue((id, domain), &mut tasks[id as usize].queued, shared.buffer.deadline());
        }
    }

    /// A join need not run while its window fills, so the buffer measures that for it.
    #[cold]
    fn audit_joins(
        shared: &mut SharedBuffer,
        tasks: &Slab<Task>,
        limits: &Limits,
        failures: &mut Vec<Failure>,
    ) {
        let (buffer, limit, mut largest) = (&shared.buffer, limits.state_bytes, 0);
        for (id, claim) in buffer.claims.iter().filter(|(_, claim)| claim.wanted.is_joined) {
            let size = buffer.size_bytes(claim, claim.first..buffer.end());
            if size <= limit {
                largest = largest.max(size);
            } else if let Some(readers) = tasks[shared.users[id] as usize].job.readers() {
                let reason = format!("its state has grown past the limit of {limit} bytes");
                failures.extend(
                    readers
                        .all
                        .iter()
                        .map(|(_, it)| Failure { unit: it.origin.unit, reason: reason.clone() }),
                );
            }
        }
        shared.credit_bytes = (limit - largest).max(largest / 8).try_into().unwrap_or(i64::MAX);
    }
}
