//! Runs the matcher, a tumbling aggregate or a graph through a step.

use super::{Inbox, Inboxes, Scratch, Step, TaskScratch, timeline};

use slab::Slab;

use crate::graph::{Exit, Moment, Run};
use crate::index::kernel;
use crate::physical::Physical;
use crate::runtime::agenda::{Agenda, Hit, StepInputs};
use crate::runtime::cost;
use crate::runtime::matching::MatcherHost;
use crate::runtime::task::{Inlet, Job, Owner, Pipeline, Task};
use crate::shared::mailbox::{Destinations, Message};
use crate::shared::matcher::Reached;
use crate::shared::passing::Passing;
use crate::shared::tumbling::TumblingAggregate;
use crate::shared::{self};

impl<'v> Step<'_, 'v> {
    pub(super) fn run_matcher(&mut self, tasks: &mut Slab<Task>) {
        if self.matcher.visits.is_empty() {
            return;
        }
        let Scratch { mailbox, for_task, .. } = &mut *self.scratch;
        let (destinations, first_event) =
            (Destinations { output_buffer: self.output_buffer, mailbox }, self.first_event);
        let mut host =
            MatcherHost { inputs: self.inputs, clocks: self.clocks, tasks, destinations, first_event };
        for Reached { task: id, offers, deadline } in
            self.matcher.run(first_event, &for_task.meter, &mut host)
        {
            let task = &mut tasks[id as usize];
            self.account(task, cost::PER_OFFER * offers, true);
            task.domain
                .into_iter()
                .for_each(|domain| self.clocks.requeue((id, domain), &mut task.queued, deadline));
        }
    }

    /// Returns what it has cost, and whether it has had rows.
    pub(super) fn run_tumbling(
        &mut self,
        (id, domain, inlet): (u32, Option<u32>, &Inlet),
        job: &mut TumblingAggregate,
    ) -> (u64, bool) {
        let Scratch { inboxes, mailbox, for_task: TaskScratch { meter, mask, row, values, .. } } =
            &mut *self.scratch;
        let (mut scanned, rows_before) = (0, job.rows);
        let input = self.inputs.get(inlet.stream).map(|input| {
            if inlet.takes_all {
                return (&input.view, Passing(None));
            }
            scanned = Self::scan(input, inlet, mask).unwrap_or_else(|| {
                mask.clear();
                mask.resize(input.view.part.len().div_ceil(64), 0);
                inboxes.by_task[id as usize]
                    .hits
                    .iter()
                    .for_each(|hit| mask[hit.row() / 64] |= 1 << (hit.row() % 64));
                0
            });
            (&input.view, Passing(Some(&mask[..])))
        });
        let timeline = timeline(self.clocks, domain, self.first_event, self.is_flush);
        job.run(
            input,
            &mut shared::AggregateContext {
                timeline,
                destinations: &mut Destinations { output_buffer: self.output_buffer, mailbox },
                meter,
                row,
                values,
            },
        );
        meter.take_steps();
        let rows = job.rows - rows_before;
        (
            scanned
                + if job.takes_masks() {
                    rows / cost::ROWS_FOLDED_PER_UNIT
                } else {
                    cost::PER_SLIDING_ROW * rows
                },
            rows > 0,
        )
    }

    pub(super) fn run_graph(
        &mut self,
        (id, domain, inlets): (u32, Option<u32>, &[Inlet]),
        pipeline: &mut Pipeline,
        messages: &mut [Message],
    ) -> (u64, bool) {
        let Pipeline { physical, plan, graph, owner, claim, tallies, streams, scanned, routes_hash } =
            pipeline;
        let Scratch {
            inboxes,
            mailbox,
            for_task: TaskScratch { meter, workspace, stack, agenda_scratch, mask, .. },
        } = &mut *self.scratch;
        let (Inbox { hits, found, .. }, mut work) = (&mut inboxes.by_task[id as usize], 0);
        for inlet in scanned.iter().map(|&inlet| &inlets[inlet as usize]) {
            let Some(input) = self.inputs.get(inlet.stream) else { continue };
            work += Self::scan(input, inlet, mask).unwrap_or(0);
            kernel::for_each_row(mask, |row| {
                hits.push(Hit::new(input.view.part.position(row), inlet.target, row))
            });
        }
        hits.sort_unstable();
        messages.sort_by_key(|message @ Message { query, firing, .. }| {
            let place = if message.is_of_timer() {
                *query
            } else {
                physical.queries[*query as usize].targets[usize::from(firing.slot)]
            };
            (!message.is_of_timer(), firing.position, firing.deadline, place)
        });
        let exit = match owner {
            Owner::Unit(unit, outlets) => {
                meter.seed = unit.0;
                Exit::Unit(*unit, outlets)
            }
            Owner::Readers(readers) => Exit::Readers(readers),
        };
        meter.draws.set(graph.draws);
        meter.credit_bytes.set(graph.credit_bytes);
        let mut run = Run {
            plan: physical,
            labels: plan,
            constants: &plan.constants,
            graph,
            exit,
            buffered: claim.map(|(buffer, claim)| (&self.buffers[buffer as usize].buffer, claim)),
            tallies,
            timeline: timeline(self.clocks, domain, self.first_event, self.is_flush),
            meter,
            workspace,
            stack,
            destinations: Destinations { output_buffer: self.output_buffer, mailbox },
            moment: Moment::default(),
        };
        if let Some((domain, hash)) =
            domain.zip(*routes_hash).filter(|_| !hits.is_empty() || !found.is_empty())
        {
            run.share(u64::from(domain) ^ hash);
        }
        let mut agenda = Agenda {
            run,
            inputs: self.inputs,
            inlets,
            streams,
            watches: self.watches,
            agenda_scratch,
            hits,
            handed: 0,
        };
        agenda.work_through(found, messages);
        let handed = agenda.handed;
        (graph.draws, graph.credit_bytes) = (meter.draws.get(), meter.credit_bytes.get());
        (work + cost::PER_ROW * handed + cost::PER_STEP * meter.take_steps(), handed > 0)
    }
}

/// Thousands of tasks do not fit the processor's caches, and each reaches its state by several pointers. So each level
/// of those is asked for some tasks earlier than the level that it leads to. `due` begins with the one that runs now.
#[inline]
pub(super) fn fetch_ahead(due: &[u32], tasks: &Slab<Task>, inboxes: &Inboxes, inputs: &StepInputs<'_, '_>) {
    let scanned = |distance: usize| {
        let inlet = tasks[*due.get(distance)? as usize].inlets.first().filter(|inlet| !inlet.takes_all)?;
        Some((inputs.get(inlet.stream)?.index, inlet.listener))
    };
    scanned(3).into_iter().for_each(|(index, listener)| index.prefetch(listener));
    scanned(1)
        .into_iter()
        .for_each(|(index, listener)| kernel::prefetch(index.listeners[listener as usize].test.conjuncts()));
    if let Some(&later) = due.get(8) {
        kernel::prefetch_entry((due[0], &tasks[due[0] as usize]), later);
    }
    if let Some(&later) = due.get(4) {
        kernel::prefetch(&inboxes.by_task[later as usize].hits[..]);
        match &tasks[later as usize].job {
            Job::Tumbling(tumbling) => kernel::prefetch(&**tumbling),
            Job::Graph(pipeline) => kernel::prefetch(&**pipeline),
            Job::Buffer(_) | Job::Sliding(..) | Job::Pattern(_) => {}
        }
    }
    if let Some(Task { job, inlets, .. }) = due.get(2).map(|&later| &tasks[later as usize]) {
        kernel::prefetch(&inlets[..]);
        job.readers().and_then(|readers| readers.all.get(0)).into_iter().for_each(kernel::prefetch);
        if let Job::Graph(pipeline) = job {
            kernel::prefetch(&*pipeline.physical);
            kernel::prefetch(&*pipeline.tallies);
            pipeline.graph.prefetch();
        }
    }
    if let Some(Job::Graph(pipeline)) = due.get(1).map(|&later| &tasks[later as usize].job) {
        let Physical { unit, queries, targets, subscriptions, channels, .. } = &*pipeline.physical;
        kernel::prefetch(&**unit);
        kernel::prefetch(&**queries);
        kernel::prefetch(&**targets);
        kernel::prefetch(&**subscriptions);
        kernel::prefetch(&**channels);
    }
}
