//! Runs the matcher, a tumbling aggregate or a graph through a step.

use super::{Inbox, Inboxes, Room, Scratch, Step, timeline};

use slab::Slab;

use crate::graph::{Exit, Moment, Run};
use crate::index::kernel;
use crate::physical::Physical;
use crate::runtime::agenda::{Agenda, Hit, Inputs};
use crate::runtime::cost;
use crate::runtime::matching::MatcherHost;
use crate::runtime::task::{Inlet, Job, Owner, Pipeline, Task};
use crate::shared::mail::{Parcel, Post};
use crate::shared::matcher::Reached;
use crate::shared::passing::Passing;
use crate::shared::tumbling::TumblingAggregate;
use crate::shared::{self};

impl<'v> Step<'_, 'v> {
    pub(super) fn run_matcher(&mut self, tasks: &mut Slab<Task>) {
        if self.matcher.visits.is_empty() {
            return;
        }
        let Scratch { mail, room, .. } = &mut *self.scratch;
        let (post, first_event) = (Post { outbox: self.outbox, mail }, self.first_event);
        let mut host = MatcherHost { inputs: self.inputs, clocks: self.clocks, tasks, post, first_event };
        for Reached { task: id, offers, deadline } in
            self.matcher.run(first_event, &room.meter.limits, &mut host)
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
        let Scratch { inboxes, mail, room: Room { meter, mask, row, values, .. } } = &mut *self.scratch;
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
            &mut shared::Room { timeline, post: &mut Post { outbox: self.outbox, mail }, meter, row, values },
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
        parcels: &mut [Parcel],
    ) -> (u64, bool) {
        let Pipeline { physical, plan, graph, owner, claim, tallies, streams, scanned, routes_hash } =
            pipeline;
        let Scratch { inboxes, mail, room: Room { meter, bench, stack, desk, mask, .. } } =
            &mut *self.scratch;
        let (Inbox { hits, found, .. }, mut work) = (&mut inboxes.by_task[id as usize], 0);
        for inlet in scanned.iter().map(|&inlet| &inlets[inlet as usize]) {
            let Some(input) = self.inputs.get(inlet.stream) else { continue };
            work += Self::scan(input, inlet, mask).unwrap_or(0);
            kernel::for_each_row(mask, |row| {
                hits.push(Hit::new(input.view.part.position(row), inlet.target, row))
            });
        }
        hits.sort_unstable();
        parcels.sort_by_key(|parcel @ Parcel { query, firing, .. }| {
            let place = if parcel.is_of_timer() {
                *query
            } else {
                physical.queries[*query as usize].targets[usize::from(firing.slot)]
            };
            (!parcel.is_of_timer(), firing.position, firing.deadline, place)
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
            bench,
            stack,
            post: Post { outbox: self.outbox, mail },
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
            desk,
            hits,
            handed: 0,
        };
        agenda.work_through(found, parcels);
        let handed = agenda.handed;
        (graph.draws, graph.credit_bytes) = (meter.draws.get(), meter.credit_bytes.get());
        (work + cost::PER_ROW * handed + cost::PER_STEP * meter.take_steps(), handed > 0)
    }
}

/// Thousands of tasks do not fit the processor's caches, and each reaches its state by several pointers. So each level
/// of those is asked for some tasks earlier than the level that it leads to. `due` begins with the one that runs now.
#[inline]
pub(super) fn fetch_ahead(due: &[u32], tasks: &Slab<Task>, inboxes: &Inboxes, inputs: &Inputs<'_, '_>) {
    let scanned = |distance: usize| {
        let inlet = tasks[*due.get(distance)? as usize].inlets.first().filter(|inlet| !inlet.takes_all)?;
        Some((inputs.get(inlet.stream)?.index, inlet.tap))
    };
    scanned(3).into_iter().for_each(|(index, tap)| index.prefetch(tap));
    scanned(1)
        .into_iter()
        .for_each(|(index, tap)| kernel::prefetch(index.taps[tap as usize].test.conjuncts()));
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
