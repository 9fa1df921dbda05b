//! One step: a slice of events, or a tick.
//!
//! The clocks go first. Then each stream's index finds the rows that pass each filter, and projections are written at
//! once. Last, each task that has rows or a timer due runs through the whole slice by itself, while its state is in the
//! cache: buffers with their sliding aggregates, then the other shared tasks, and then the units' own graphs.

mod buffers;
mod culprits;
mod tasks;
mod waking;

use self::tasks::fetch_ahead;
use std::panic::{AssertUnwindSafe, catch_unwind};

use dunlin_plan::Datum;
use slab::Slab;

use crate::clock::{ClockMove, Clocks};
use crate::config::{Failure, Limits, reason_of};
use crate::eval::{Env, Meter};
use crate::graph::Stack;
use crate::index::kernel;
use crate::operator::Workspace;
use crate::output::OutputBuffer;
use crate::rows::NEVER;
use crate::runtime::agenda::{AgendaScratch, Hit, IndexedRows, StepInputs};
use crate::runtime::task::{Inlet, Job, Owner, Phase, SharedBuffer, Target, Task};
use crate::runtime::watches::Watches;
use crate::runtime::{Runtime, cost};
use crate::shared::fanout::RowScratch;
use crate::shared::mailbox::{Destinations, Mailbox, Message};
use crate::shared::matcher::Matcher;
use crate::slice::Slice;
use crate::timeline::Timeline;

/// Buffers that are kept from step to step.
#[derive(Default)]
pub(super) struct Scratch {
    inboxes: Inboxes,
    mailbox: Mailbox,
    for_task: TaskScratch,
}

/// What the tasks have been woken for.
#[derive(Default)]
struct Inboxes {
    /// By phase, a mask of the tasks that must run.
    due: [Vec<u64>; 3],
    by_task: Vec<Inbox>,
}

struct Inbox {
    phase: Phase,
    hits: Vec<Hit>,
    /// Subscriptions, each with a key that it waits for and that may have come.
    found: Vec<(u32, Datum)>,
}

/// What one task needs while it runs.
#[derive(Default)]
struct TaskScratch {
    meter: Meter,
    workspace: Workspace,
    stack: Stack,
    agenda_scratch: AgendaScratch,
    mask: Vec<u64>,
    rows: Vec<u16>,
    row: RowScratch,
    values: Vec<Datum>,
}

impl Scratch {
    pub fn new(limits: &Limits) -> Self {
        Self { for_task: TaskScratch::new(limits, None), ..Self::default() }
    }

    pub fn budget(&self) -> Option<u64> {
        self.for_task.meter.budget
    }

    pub fn set_bounds(&mut self, limits: &Limits, budget: Option<u64>) {
        self.for_task = TaskScratch::new(limits, budget);
    }

    pub fn wake(&mut self, task: u32) {
        self.inboxes.wake(task);
    }

    pub fn note_phase(&mut self, task: u32, phase: Phase) {
        let Inboxes { due, by_task } = &mut self.inboxes;
        by_task.resize_with(by_task.len().max(task as usize + 1), || Inbox {
            phase,
            hits: Vec::new(),
            found: Vec::new(),
        });
        by_task[task as usize].phase = phase;
        due.iter_mut().for_each(|mask| mask.resize(by_task.len().div_ceil(64), 0));
    }
}

impl TaskScratch {
    fn new(limits: &Limits, budget: Option<u64>) -> Self {
        Self { meter: Meter::new(limits.clone()).with_budget(budget), ..Self::default() }
    }
}

impl Inboxes {
    #[inline]
    fn wake(&mut self, task: u32) -> &mut Inbox {
        let inbox = &mut self.by_task[task as usize];
        self.due[inbox.phase as usize][task as usize / 64] |= 1 << (task % 64);
        inbox
    }

    fn take_due(&mut self, phase: Phase) -> Vec<u32> {
        let mut tasks = Vec::new();
        kernel::for_each_row(&self.due[phase as usize], |task| tasks.push(task as u32));
        self.due[phase as usize].fill(0);
        tasks
    }
}

/// The runtime during a step, apart from the task that runs.
struct Step<'a, 'v> {
    inputs: &'a StepInputs<'a, 'v>,
    first_event: u64,
    is_flush: bool,
    buffers: &'a mut Slab<SharedBuffer>,
    watches: &'a mut Watches,
    matcher: &'a mut Matcher,
    clocks: &'a mut Clocks,
    output_buffer: &'a mut OutputBuffer,
    scratch: &'a mut Scratch,
    /// The merge candidates that have run, each with what that has cost.
    spent: Vec<(u32, u64)>,
    effort: u64,
}

impl Runtime {
    pub fn step(&mut self, slice: &Slice<'_>, clock_move: ClockMove) {
        self.clocks.step(slice, clock_move);
        let mut budget = self.scratch.budget();
        let spent = loop {
            match self.run_tasks(slice, clock_move == ClockMove::Flush, budget, true) {
                Ok(spent) => break spent,
                Err(reason) => budget = self.remove_culprits(slice, clock_move, budget, &reason),
            }
        };
        self.steps += slice.len.max(1) as u64;
        self.sweep_watches();
        let due = self.charge_merge_candidates(spent);
        for failure in std::mem::take(&mut self.scratch.mailbox.failures) {
            if self.remove(failure.unit) {
                self.failures.push(failure);
            }
        }
        self.clocks.merge(|task, domain| self.tasks[task as usize].set_domain(domain, &mut self.matcher));
        due.iter().for_each(|fingerprint| self.merge_merge_candidates(fingerprint));
    }

    /// An error is why the waking was abandoned, which then has changed nothing. `budget` is that of the waking, and
    /// without `goes_on` the step ends after it.
    fn run_tasks(
        &mut self,
        slice: &Slice<'_>,
        is_flush: bool,
        budget: Option<u64>,
        goes_on: bool,
    ) -> Result<Vec<(u32, u64)>, String> {
        let Self {
            tasks,
            buffers,
            streams,
            watches,
            matcher,
            templates,
            clocks,
            output_buffer,
            scratch,
            steps,
            effort,
            ..
        } = self;
        let meter = Meter::unlimited().with_budget(budget);
        let known = slice.parts.iter().filter_map(|part| Some((streams.find(part.batch.schema())?, part)));
        let known: Vec<_> = known.collect();
        let mut inputs = StepInputs { slice, by_stream: Vec::new(), meter: &meter };
        inputs
            .by_stream
            .resize_with(known.iter().map(|&(stream, _)| stream as usize + 1).max().unwrap_or(0), || None);
        for &(stream, part) in &known {
            streams[stream].settle();
            streams[stream].rows += part.len() as u64;
        }
        for (stream, part) in known {
            inputs.by_stream[stream as usize] =
                Some(IndexedRows { index: &streams[stream], view: streams[stream].view(part, &meter) });
        }
        let (first_event, spent) = (*steps, Vec::new());
        let mut step = Step {
            inputs: &inputs,
            first_event,
            is_flush,
            buffers,
            watches,
            matcher,
            clocks,
            output_buffer,
            scratch,
            spent,
            effort: 0,
        };
        let rows_before = step.output_buffer.origins.len();
        if let Some(reason) = step.guarded(|step| step.wake(templates)) {
            step.forget_waking(rows_before);
            return Err(reason);
        }
        if !goes_on {
            return Ok(Vec::new());
        }
        step.effort += cost::PER_STEP * meter.take_steps();

        let mut filled = step.scratch.inboxes.take_due(Phase::Buffers);
        filled.retain(|&task| step.fill_buffer(task, tasks));
        step.run_matcher(tasks);
        step.run_phase(Phase::Shared, tasks, &mut []);
        let mut messages = std::mem::take(&mut step.scratch.mailbox.messages);
        messages.iter().for_each(|message| _ = step.scratch.inboxes.wake(message.task));
        messages.sort_by_key(|message| message.task);
        step.run_phase(Phase::Units, tasks, &mut messages);
        filled.iter().for_each(|&task| step.trim_buffer(task, tasks));
        step.scratch.mailbox.recycle(messages);
        *effort += step.effort + cost::PER_RESULT * (step.output_buffer.origins.len() - rows_before) as u64;
        Ok(step.spent)
    }

    /// Ends the step for the groups of watches, and drops old entries from the tables that have doubled.
    fn sweep_watches(&mut self) {
        while let Some(id) = self.watches.active.pop() {
            let group = &mut self.watches[id];
            group.end_step();
            let (index, meter) = (&self.streams[group.stream], Meter::unlimited());
            group.table.sweep_if_due(|key, listener| {
                let Some(&Target::Watch { task, subscription, group }) =
                    index.listeners.get(listener as usize).map(|listener| &listener.target)
                else {
                    return false;
                };
                let Task { job: Job::Graph(pipeline), domain, .. } = &self.tasks[task as usize] else {
                    return false;
                };
                let now = domain.map_or(0, |domain| self.clocks.domains[domain as usize].reading.now);
                let env = Env::bare(now, &meter).with_constants(&pipeline.plan.constants);
                group == id && pipeline.graph.waits_for(&pipeline.physical, subscription, key, &env)
            });
        }
    }
}

fn timeline(clocks: &Clocks, domain: Option<u32>, first_event: u64, is_flush: bool) -> Timeline<'_> {
    let domain = domain.map(|domain| &clocks.domains[domain as usize]);
    let (times, arrived) = domain.map_or((&[][..], NEVER), |domain| (&domain.times, domain.arrived));
    Timeline { times, arrived, first_event, is_flush }
}

impl<'v> Step<'_, 'v> {
    /// Runs `action`, and returns why it was abandoned, if it was.
    fn guarded(&mut self, action: impl FnOnce(&mut Self)) -> Option<String> {
        let payload = catch_unwind(AssertUnwindSafe(|| action(self))).err()?;
        self.scratch.for_task = TaskScratch::new(&self.scratch.for_task.meter.limits, self.scratch.budget());
        self.output_buffer.mend();
        Some(reason_of(payload))
    }

    /// Fails every unit that has a part in the task.
    fn fail(&mut self, task: &mut Task, reason: String) {
        if let Job::Graph(pipeline) = &task.job
            && let Owner::Unit(unit, _) = pipeline.owner
        {
            self.scratch.mailbox.failures.push(Failure { unit, reason });
        } else if let Some(readers) = task.job.readers_mut() {
            readers.fail(
                &reason,
                &mut Destinations { output_buffer: self.output_buffer, mailbox: &mut self.scratch.mailbox },
            );
        }
    }

    #[inline]
    fn account(&mut self, task: &mut Task, work: u64, has_changed: bool) {
        let work = work + cost::PER_STEP * self.inputs.meter.take_steps();
        task.work += work;
        self.effort += work;
        self.spent.extend(task.merge_candidates.map(|merge_candidates| (merge_candidates, work)));
        if has_changed {
            (task.has_changed, task.digest) = (true, None);
        }
    }

    /// Makes the scratch mask name the rows that pass an inlet, if the task scans it. Returns what that has cost.
    #[inline]
    fn scan(
        IndexedRows { index, view }: &IndexedRows<'_>,
        inlet: &Inlet,
        mask: &mut Vec<u64>,
    ) -> Option<u64> {
        let weight = || index.listeners[inlet.listener as usize].test.weight();
        index
            .scan(inlet.listener, view, mask)
            .then(|| view.part.len() as u64 * weight() / cost::ROWS_SCANNED_PER_UNIT)
    }

    /// `messages` are in the order of their tasks.
    fn run_phase(&mut self, phase: Phase, tasks: &mut Slab<Task>, mut messages: &mut [Message]) {
        let due = self.scratch.inboxes.take_due(phase);
        for (at, &id) in due.iter().enumerate() {
            fetch_ahead(&due[at..], tasks, &self.scratch.inboxes, self.inputs);
            let (task, own);
            (task, (own, messages)) = (
                &mut tasks[id as usize],
                messages.split_at_mut(messages.partition_point(|it| it.task == id)),
            );
            let is_due = task.queued <= timeline(self.clocks, task.domain, 0, self.is_flush).end();
            let mut done = (0, false);
            let failure = self.guarded(|step| {
                done = match &mut task.job {
                    Job::Tumbling(tumbling) => {
                        step.run_tumbling((id, task.domain, &task.inlets[0]), tumbling)
                    }
                    Job::Graph(pipeline) => step.run_graph((id, task.domain, &task.inlets), pipeline, own),
                    Job::Pattern(job) => {
                        let now = timeline(step.clocks, task.domain, 0, step.is_flush).end();
                        step.matcher.patterns[job.pattern as usize].sweep(now);
                        (0, false)
                    }
                    Job::Buffer(_) | Job::Sliding(..) => (0, false),
                }
            });
            let Inbox { hits, found, .. } = &mut self.scratch.inboxes.by_task[id as usize];
            let room = 2 * hits.len() + 64;
            hits.clear();
            hits.shrink_to(room);
            found.clear();
            self.account(task, cost::PER_RUN + done.0, is_due || done.1);
            match (failure, task.domain) {
                (Some(reason), _) => self.fail(task, reason),
                (None, Some(domain)) => self.clocks.requeue(
                    (id, domain),
                    &mut task.queued,
                    task.job.deadline(self.buffers, self.matcher),
                ),
                (None, None) => {}
            }
        }
    }
}
