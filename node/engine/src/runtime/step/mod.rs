//! One step: a slice of events, or a tick.
//!
//! The clocks go first. Then each stream's index finds the rows that pass each filter, and projections are written at
//! once. Last, each task that has rows or a timer due runs through the whole slice by itself, while its state is in the
//! cache: buffers with their sliding aggregates, then the other shared tasks, and then the units' own graphs.

mod buffers;
mod tasks;
mod waking;

use self::tasks::fetch_ahead;
use std::panic::{AssertUnwindSafe, catch_unwind};

use dunlin_plan::Datum;
use slab::Slab;

use crate::clock::{Clocks, Motion};
use crate::config::{Failure, Limits, reason_of};
use crate::eval::{Env, Meter};
use crate::graph::Stack;
use crate::index::kernel;
use crate::operator::Bench;
use crate::output::Outbox;
use crate::rows::NEVER;
use crate::runtime::agenda::{Desk, Hit, Input, Inputs};
use crate::runtime::task::{Inlet, Job, Owner, Phase, SharedBuffer, Target, Task};
use crate::runtime::watches::Watches;
use crate::runtime::{Runtime, cost};
use crate::shared::fanout::RowRoom;
use crate::shared::mail::{Mail, Parcel, Post};
use crate::shared::matcher::Matcher;
use crate::slice::Slice;
use crate::timeline::Timeline;

/// Buffers that are kept from step to step.
#[derive(Default)]
pub(super) struct Scratch {
    inboxes: Inboxes,
    mail: Mail,
    room: Room,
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
struct Room {
    meter: Meter,
    bench: Bench,
    stack: Stack,
    desk: Desk,
    mask: Vec<u64>,
    rows: Vec<u16>,
    row: RowRoom,
    values: Vec<Datum>,
}

impl Scratch {
    pub fn new(limits: &Limits) -> Self {
        Self { room: Room::new(limits), ..Self::default() }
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

impl Room {
    fn new(limits: &Limits) -> Self {
        Self { meter: Meter::new(limits.clone()), ..Self::default() }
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
    inputs: &'a Inputs<'a, 'v>,
    first_event: u64,
    is_flush: bool,
    buffers: &'a mut Slab<SharedBuffer>,
    watches: &'a mut Watches,
    matcher: &'a mut Matcher,
    clocks: &'a mut Clocks,
    outbox: &'a mut Outbox,
    scratch: &'a mut Scratch,
    /// The rivals that have run, each with what that has cost.
    spent: Vec<(u32, u64)>,
}

impl Runtime {
    pub fn step(&mut self, slice: &Slice<'_>, motion: Motion) {
        self.clocks.step(slice, motion);
        let spent = self.run_tasks(slice, motion == Motion::Flush);
        self.steps += slice.len.max(1) as u64;
        self.sweep_watches();
        let due = self.charge_rivals(spent);
        for failure in std::mem::take(&mut self.scratch.mail.failures) {
            if self.remove(failure.unit) {
                self.failures.push(failure);
            }
        }
        self.clocks.merge(|task, domain| self.tasks[task as usize].set_domain(domain, &mut self.matcher));
        due.iter().for_each(|fingerprint| self.merge_rivals(fingerprint));
    }

    fn run_tasks(&mut self, slice: &Slice<'_>, is_flush: bool) -> Vec<(u32, u64)> {
        let Self {
            tasks, buffers, streams, watches, matcher, templates, clocks, outbox, scratch, steps, ..
        } = self;
        let known = slice.parts.iter().filter_map(|part| Some((streams.find(part.batch.schema())?, part)));
        let known: Vec<_> = known.collect();
        let mut inputs = Inputs { slice, by_stream: Vec::new() };
        inputs
            .by_stream
            .resize_with(known.iter().map(|&(stream, _)| stream as usize + 1).max().unwrap_or(0), || None);
        for &(stream, part) in &known {
            streams[stream].settle();
            streams[stream].rows += part.len() as u64;
        }
        for (stream, part) in known {
            inputs.by_stream[stream as usize] =
                Some(Input { index: &streams[stream], view: streams[stream].view(part) });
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
            outbox,
            scratch,
            spent,
        };
        (0..)
            .zip(&inputs.by_stream)
            .filter_map(|(stream, input)| Some((stream, input.as_ref()?)))
            .for_each(|input| step.sift(input, templates));
        step.wake_watchers();
        step.wake_by_clock();

        let filled = step.scratch.inboxes.take_due(Phase::Buffers);
        filled.iter().for_each(|&task| step.fill_buffer(task, tasks));
        step.run_matcher(tasks);
        step.run_phase(Phase::Shared, tasks, &mut []);
        let mut parcels = std::mem::take(&mut step.scratch.mail.parcels);
        parcels.iter().for_each(|parcel| _ = step.scratch.inboxes.wake(parcel.task));
        parcels.sort_by_key(|parcel| parcel.task);
        step.run_phase(Phase::Units, tasks, &mut parcels);
        filled.iter().for_each(|&task| step.trim_buffer(task, tasks));
        step.scratch.mail.recycle(parcels);
        step.spent
    }

    /// Ends the step for the groups of watches, and drops old entries from the tables that have doubled.
    fn sweep_watches(&mut self) {
        while let Some(id) = self.watches.active.pop() {
            let group = &mut self.watches[id];
            group.end_step();
            let (index, meter) = (&self.streams[group.stream], Meter::unlimited());
            group.table.sweep_if_due(|key, tap| {
                let Some(&Target::Watch { task, subscription, group }) =
                    index.taps.get(tap as usize).map(|tap| &tap.target)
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
        self.scratch.room = Room::new(&self.scratch.room.meter.limits);
        Some(reason_of(payload))
    }

    /// Fails every unit that has a part in the task.
    fn fail(&mut self, task: &mut Task, reason: String) {
        if let Job::Graph(pipeline) = &task.job
            && let Owner::Unit(unit, _) = pipeline.owner
        {
            self.scratch.mail.failures.push(Failure { unit, reason });
        } else if let Some(readers) = task.job.readers_mut() {
            readers.fail(&reason, &mut Post { outbox: self.outbox, mail: &mut self.scratch.mail });
        }
    }

    #[inline]
    fn account(&mut self, task: &mut Task, work: u64, has_changed: bool) {
        task.work += work;
        self.spent.extend(task.rivals.map(|rivals| (rivals, work)));
        if has_changed {
            (task.has_changed, task.digest) = (true, None);
        }
    }

    /// Makes the room's mask name the rows that pass an inlet, if the task scans it. Returns what that has cost.
    #[inline]
    fn scan(Input { index, view }: &Input<'_>, inlet: &Inlet, mask: &mut Vec<u64>) -> Option<u64> {
        let weight = || index.taps[inlet.tap as usize].test.weight();
        index
            .scan(inlet.tap, view, mask)
            .then(|| view.part.len() as u64 * weight() / cost::ROWS_SCANNED_PER_UNIT)
    }

    /// `parcels` are in the order of their tasks.
    fn run_phase(&mut self, phase: Phase, tasks: &mut Slab<Task>, mut parcels: &mut [Parcel]) {
        let due = self.scratch.inboxes.take_due(phase);
        for (at, &id) in due.iter().enumerate() {
            fetch_ahead(&due[at..], tasks, &self.scratch.inboxes, self.inputs);
            let (task, own);
            (task, (own, parcels)) =
                (&mut tasks[id as usize], parcels.split_at_mut(parcels.partition_point(|it| it.task == id)));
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
