//! What runs in a step, and how it is connected to the indexes and clocks that wake it.

use std::sync::Arc;

use dunlin_plan::{Clock, Expr, Fingerprint, Query, Source};
use dunlin_protocol::{Schema, Timestamp, UnitId};
use dunlin_query::UnitPlan;
use smallvec::SmallVec;

use super::Runtime;
use crate::eval::{Env, Meter};
use crate::graph::Graph;
use crate::index::Index;
use crate::physical::Physical;
use crate::physical::keyed::KeyedInput;
use crate::physical::strategy::Selection;
use crate::rows::NEVER;
use crate::shared::buffer::Buffer;
use crate::shared::keyed::KeyedPattern;
use crate::shared::matcher::Matcher;
use crate::shared::projection::Projection;
use crate::shared::reader::Reader;
use crate::shared::readers::Readers;
use crate::shared::sliding::SlidingAggregate;
use crate::shared::tumbling::TumblingAggregate;
use crate::state::{Reading, Tally};

pub(crate) struct Task {
    pub job: Job,
    /// In the order of their subscriptions.
    pub inlets: SmallVec<[Inlet; 1]>,
    /// `None` if it needs no clock, or goes by that of its buffer.
    pub domain: Option<u32>,
    /// Its place in the queue of its domain.
    pub(super) queued: Timestamp,
    pub(super) has_changed: bool,
    /// What it has cost since that was last reported.
    pub(super) work: u64,
    /// Its place among [`Runtime::merge_candidates`], unless it is a unit's own.
    pub(super) merge_candidates: Option<u32>,
    /// A hash of its logical state, while that is known.
    pub(super) digest: Option<Fingerprint>,
}

pub(crate) enum Job {
    /// By its place among [`Runtime::buffers`], where the tasks that read it can reach it.
    Buffer(u32),
    /// It runs whenever this buffer has.
    Sliding(u32, Box<SlidingAggregate>),
    Tumbling(Box<TumblingAggregate>),
    Pattern(Box<PatternJob>),
    Graph(Box<Pipeline>),
}

/// The matcher runs its pattern. The task itself runs only to sweep.
pub(crate) struct PatternJob {
    /// Its place in the matcher, while it is there.
    pub pattern: u32,
    pub(super) detached: Option<Box<KeyedPattern>>,
    /// The keyed input of its first step, and then those of its waits. They have no parameters.
    pub keyed_inputs: Box<[KeyedInput]>,
    pub readers: Readers,
}

/// The tasks of one phase run before any of the next, which may read what they have done.
#[derive(Clone, Copy)]
pub(super) enum Phase {
    Buffers,
    Shared,
    Units,
}

pub(crate) struct SharedBuffer {
    pub buffer: Buffer,
    pub task: u32,
    /// By claim, the task that has it.
    pub(super) users: Vec<u32>,
    /// The bytes that may enter before the windows of joins are measured again.
    pub(super) credit_bytes: i64,
}

/// A graph, with all that it needs in order to run.
pub(crate) struct Pipeline {
    pub physical: Arc<Physical>,
    /// For its constants. Of a shared graph, it is the plan of the first unit that had it.
    pub plan: Arc<UnitPlan>,
    pub graph: Graph,
    pub owner: Owner,
    /// The buffer with one side of its join, and its claim there.
    pub(super) claim: Option<(u32, u32)>,
    pub tallies: Box<[Tally]>,
    /// By channel, the stream that its events come from.
    pub(super) streams: SmallVec<[u32; 4]>,
    /// The inlets whose filters it scans itself.
    pub(super) scanned: SmallVec<[u32; 4]>,
    /// If it may share the joins of a nested pattern: tells apart streams of one name that are derived in other ways.
    pub(super) routes_hash: Option<u64>,
}

pub(crate) enum Owner {
    /// With its outlets by query.
    Unit(UnitId, Box<[Option<u32>]>),
    Readers(Box<Readers>),
}

/// A task's listener on a stream.
#[derive(Clone, Copy)]
pub(crate) struct Inlet {
    pub stream: u32,
    pub listener: u32,
    /// For a graph: the subscription that this serves, and the target that gets its rows.
    pub subscription: u32,
    pub(super) target: u32,
    /// If its rows are wanted only under certain keys, the group that knows those.
    pub watch: Option<u32>,
    pub(super) takes_all: bool,
    /// How many rows the stream had had when this was connected.
    pub rows_before: u64,
}

/// Who gets the rows that pass a listener.
pub(crate) enum Target {
    Projection(Projection),
    Task {
        task: u32,
        target: u32,
    },
    /// A pattern of the matcher, or one of its keyed inputs.
    Start(u32),
    KeyedInput(u32),
    /// A group of watches, which looks their keys up.
    Group(u32),
    /// One watch of a group. Its listener is tested only for the rows that have one of its keys.
    Watch {
        task: u32,
        subscription: u32,
        group: u32,
    },
}

impl Task {
    pub(super) fn set_domain(&mut self, domain: u32, matcher: &mut Matcher) {
        self.domain = Some(domain);
        match &mut self.job {
            Job::Pattern(job) => matcher.patterns[job.pattern as usize].domain = Some(domain),
            Job::Graph(pipeline) => pipeline.graph.doubt_the_past(&pipeline.physical),
            Job::Buffer(_) | Job::Sliding(..) | Job::Tumbling(_) => {}
        }
    }
}

impl Inlet {
    pub fn of_listener((stream, listener): (u32, u32), takes_all: bool, rows_before: u64) -> Self {
        Self { stream, listener, subscription: 0, target: 0, watch: None, takes_all, rows_before }
    }
}

impl Pipeline {
    pub(super) fn new(physical: Arc<Physical>, plan: Arc<UnitPlan>, graph: Graph, owner: Owner) -> Self {
        let derived = physical.routes.0.iter().flatten().filter(|route| route.row.is_some());
        let derived: Vec<_> = derived.map(|route| route.bound(&plan.constants)).collect();
        let routes_hash = matches!(physical.unit.queries[..], [Query { source: Source::Nested(_), .. }])
            .then(|| Fingerprint::of(&derived).short());
        let (tallies, (claim, streams, scanned)) =
            (vec![Tally::default(); physical.queries.len()].into(), Default::default());
        Self { physical, plan, graph, owner, claim, tallies, streams, scanned, routes_hash }
    }
}

impl Job {
    pub(super) fn phase(&self) -> Phase {
        match self {
            Job::Buffer(_) | Job::Sliding(..) => Phase::Buffers,
            Job::Graph(pipeline) if matches!(pipeline.owner, Owner::Unit(..)) => Phase::Units,
            Job::Tumbling(_) | Job::Pattern(_) | Job::Graph(_) => Phase::Shared,
        }
    }

    pub fn readers(&self) -> Option<&Readers> {
        match self {
            Job::Buffer(_) => None,
            Job::Sliding(_, sliding) => Some(&sliding.readers),
            Job::Tumbling(tumbling) => Some(&tumbling.readers),
            Job::Pattern(job) => Some(&job.readers),
            Job::Graph(pipeline) => {
                if let Owner::Readers(readers) = &pipeline.owner {
                    Some(readers)
                } else {
                    None
                }
            }
        }
    }

    pub(super) fn readers_mut(&mut self) -> Option<&mut Readers> {
        match self {
            Job::Buffer(_) => None,
            Job::Sliding(_, sliding) => Some(&mut sliding.readers),
            Job::Tumbling(tumbling) => Some(&mut tumbling.readers),
            Job::Pattern(job) => Some(&mut job.readers),
            Job::Graph(pipeline) => {
                if let Owner::Readers(readers) = &mut pipeline.owner {
                    Some(readers)
                } else {
                    None
                }
            }
        }
    }

    pub(super) fn add_reader(&mut self, reader: Reader) -> u32 {
        match self {
            Job::Tumbling(tumbling) => tumbling.add_reader(reader),
            _ => self.readers_mut().map_or(0, |readers| readers.insert(reader)),
        }
    }

    /// The buffer that its rows lie in, and its claim there.
    pub fn claim(&self) -> Option<(u32, u32)> {
        match self {
            Job::Sliding(buffer, sliding) => Some((*buffer, sliding.claim)),
            Job::Graph(pipeline) => pipeline.claim,
            Job::Buffer(_) | Job::Tumbling(_) | Job::Pattern(_) => None,
        }
    }

    pub(super) fn deadline(&self, buffers: &slab::Slab<SharedBuffer>, matcher: &Matcher) -> Timestamp {
        match self {
            Job::Buffer(buffer) => buffers[*buffer as usize].buffer.deadline(),
            Job::Sliding(..) => NEVER,
            Job::Tumbling(tumbling) => tumbling.deadline(),
            Job::Pattern(job) => matcher.patterns[job.pattern as usize].sweep_at,
            Job::Graph(pipeline) => pipeline.graph.deadline(),
        }
    }
}

impl SharedBuffer {
    pub(super) fn set_user(&mut self, claim: u32, task: u32) {
        self.users.resize(self.users.len().max(claim as usize + 1), 0);
        self.users[claim as usize] = task;
    }

    pub(super) fn users(&self) -> impl Iterator<Item = u32> {
        self.buffer.claims.iter().map(|(claim, _)| self.users[claim])
    }
}

impl Runtime {
    /// Makes a task of `job`, which runs from the next step on. `fingerprint` is that of its work, if it is shared.
    pub(super) fn attach(
        &mut self,
        mut job: Job,
        clock: Option<(&Clock, Reading)>,
        fingerprint: Option<Fingerprint>,
    ) -> u32 {
        let (task, now) = (self.tasks.vacant_key() as u32, clock.map_or(0, |(_, reading)| reading.now));
        let inlets = match &mut job {
            Job::Buffer(buffer) => {
                let shared = &mut self.buffers[*buffer as usize];
                shared.task = task;
                let Selection { stream, filter } = shared.buffer.spec.rows.clone();
                [self.listener(&stream, filter.as_ref(), (task, 0), false)].into()
            }
            Job::Sliding(..) => SmallVec::new(),
            Job::Tumbling(it) => {
                [self.listener(&it.selection.stream, it.selection.filter.as_ref(), (task, 0), true)].into()
            }
            Job::Pattern(job) => self.connect_pattern(task, job, now),
            Job::Graph(pipeline) => self.subscribe(task, pipeline, now),
        };
        job.claim()
            .into_iter()
            .for_each(|(buffer, claim)| self.buffers[buffer as usize].set_user(claim, task));
        let merge_candidates =
            fingerprint.map(|fingerprint| self.merge_candidates.acquire(&fingerprint, Default::default));
        merge_candidates
            .into_iter()
            .for_each(|merge_candidates| self.merge_candidates[merge_candidates].add(task));
        self.scratch.note_phase(task, job.phase());
        let domain = clock.map(|(clock, reading)| self.clocks.join(task, clock, reading));
        self.tasks.insert(Task {
            job,
            inlets,
            domain,
            queued: NEVER,
            has_changed: false,
            work: 0,
            merge_candidates,
            digest: None,
        });
        domain.into_iter().for_each(|domain| self.tasks[task as usize].set_domain(domain, &mut self.matcher));
        self.requeue(task);
        task
    }

    /// Has its clock wake a task, or the buffer that it goes by, at its present deadline.
    pub(super) fn requeue(&mut self, task: u32) {
        let Task { job, domain, queued, .. } = &mut self.tasks[task as usize];
        if let Some(domain) = *domain {
            self.clocks.requeue((task, domain), queued, job.deadline(&self.buffers, &self.matcher));
        }
        if let Some((buffer, _)) =
            job.claim().filter(|&(buffer, claim)| self.buffers[buffer as usize].buffer.holds_rows(claim))
        {
            self.requeue(self.buffers[buffer as usize].task);
        }
    }

    fn listener(
        &mut self,
        schema: &Arc<Schema>,
        filter: Option<&Expr>,
        (task, target): (u32, u32),
        wants_mask: bool,
    ) -> Inlet {
        let stream = self.streams.acquire(schema, Index::default);
        let index = &mut self.streams[stream];
        let listener = index.insert(filter, (Target::Task { task, target }, Some(task)), wants_mask);
        Inlet { target, ..Inlet::of_listener((stream, listener), filter.is_none(), index.rows) }
    }

    fn subscribe(&mut self, task: u32, pipeline: &mut Pipeline, now: Timestamp) -> SmallVec<[Inlet; 1]> {
        let Pipeline { physical, plan, graph, streams, scanned, .. } = pipeline;
        let bound = |expr: &Option<Expr>| expr.as_ref().map(|expr| expr.bound(&plan.constants));
        (*streams, *scanned) = (SmallVec::from_elem(0, physical.channels.len()), SmallVec::new());
        let mut inlets = SmallVec::<[Inlet; 1]>::new();
        for (subscription, wanted) in (0..).zip(&physical.subscriptions) {
            let own = &physical.targets[wanted.target as usize];
            let channel = &physical.channels[own.channel as usize];
            let Some(schema) = &channel.stream else { continue };
            // An event passes the clock or a fault stream once for all the targets of a reader.
            let target =
                if channel.is_guarded { channel.by_reader[own.reader as usize].start } else { wanted.target };
            let inlet = match &wanted.watch {
                None => self.listener(schema, bound(&wanted.filter).as_ref(), (task, target), false),
                Some(watch) => {
                    let stream = self.streams.acquire(schema, Index::default);
                    let index = &mut self.streams[stream];
                    let group =
                        self.watches.acquire((stream, bound(&watch.filter), bound(&watch.key)), index);
                    let filter = bound(&wanted.filter).filter(|_| wanted.filter != watch.filter);
                    let listener =
                        index.insert_unlisted(filter.as_ref(), Target::Watch { task, subscription, group });
                    let (takes_all, rows_before) = (filter.is_none(), index.rows);
                    Inlet {
                        stream,
                        listener,
                        subscription,
                        target,
                        watch: Some(group),
                        takes_all,
                        rows_before,
                    }
                }
            };
            streams[own.channel as usize] = inlet.stream;
            scanned.extend(
                self.streams[inlet.stream].listeners[inlet.listener as usize]
                    .scanned_at
                    .map(|_| inlets.len() as u32),
            );
            inlets.push(Inlet { subscription, ..inlet });
        }
        let (meter, mut waits) = (Meter::unlimited(), Vec::new());
        graph.note_all(physical, &Env::bare(now, &meter).with_constants(&plan.constants), &mut waits);
        for (subscription, key) in waits {
            if let Some(&Inlet { listener, watch: Some(group), .. }) = inlet_of(&inlets, subscription) {
                self.watches[group].table.add(&key, listener);
            }
        }
        inlets
    }

    /// Disconnects a task and drops it, with the buffer that it was the last to use.
    pub(super) fn discard(&mut self, id: u32) {
        let Task { job, inlets, domain, queued, merge_candidates, .. } = self.tasks.remove(id as usize);
        for Inlet { stream, listener, watch, .. } in inlets {
            self.streams[stream].remove(listener);
            watch.into_iter().for_each(|group| self.watches.release(group, &mut self.streams[stream]));
            self.streams.release(stream);
        }
        domain.into_iter().for_each(|domain| self.clocks.leave(id, domain, queued));
        if let Some(merge_candidates) = merge_candidates {
            self.merge_candidates[merge_candidates].tasks.retain(|task| *task != id);
            self.merge_candidates.release(merge_candidates);
        }
        match (job.claim(), job) {
            (_, Job::Buffer(buffer)) => drop(self.buffers.remove(buffer as usize)),
            (_, Job::Sliding(buffer, mut sliding)) => {
                sliding.leave(&mut self.buffers[buffer as usize].buffer);
                self.discard_if_unused(buffer);
            }
            (Some((buffer, claim)), _) => {
                self.buffers[buffer as usize].buffer.release(claim);
                self.discard_if_unused(buffer);
            }
            (None, Job::Pattern(mut job)) => self.disconnect_pattern(&mut job),
            (None, _) => {}
        }
    }

    pub(super) fn discard_if_unused(&mut self, buffer: u32) {
        let shared = &self.buffers[buffer as usize];
        if shared.buffer.claims.is_empty() {
            self.discard(shared.task);
        }
    }
}

/// `None` if only rows of the unit itself reach this subscription.
#[inline]
pub(super) fn inlet_of(inlets: &[Inlet], subscription: u32) -> Option<&Inlet> {
    inlets.binary_search_by_key(&subscription, |inlet| inlet.subscription).ok().map(|at| &inlets[at])
}
