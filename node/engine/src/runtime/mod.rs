//! Runs units as *tasks*, and lets them share those.
//!
//! A unit that only filters and selects is a listener in its stream's index, and no task. Any other has a reader in a shared
//! task for each query whose stateful work can be shared, and a task of its own for the rest, if there is any.
//!
//! - [`task`] says what tasks there are, and connects them to indexes and clocks.
//! - [`step`] runs a slice of events through those that it concerns, and [`agenda`] takes one graph through it.
//! - [`watches`] finds the graphs whose state waits for an event's key, and [`matching`] connects keyed patterns.
//! - [`sharing`] finds or makes the task for a piece of work, and [`merging`] joins tasks whose states have come to agree.
//! - [`saving`] and [`loading`] go between tasks and logical state, and [`counting`] keeps each query's counts true.

mod absorb;
mod accounts;
mod agenda;
mod counting;
mod loading;
mod matching;
mod merging;
mod saving;
mod sharing;
mod step;
pub(crate) mod task;
mod watches;

use std::sync::Arc;

use dunlin_plan::{Clock, Fingerprint, Operator};
use dunlin_protocol::{NO_TIME, Schema, Timestamp, UnitId};
use dunlin_query::UnitPlan;
use hashbrown::HashMap;
use slab::Slab;

pub(crate) use self::accounts::cost;
pub(crate) use self::loading::Digests;
use self::merging::MergeCandidates;
use self::step::Scratch;
use self::task::{Job, Owner, Pipeline, SharedBuffer, Target, Task};
use self::watches::Watches;
use crate::clock::Clocks;
use crate::config::{Config, Failure, Limits};
use crate::eval::{Env, Meter};
use crate::graph::Graph;
use crate::index::Index;
use crate::interner::{Interner, Pool};
use crate::output::{Origin, OutputBuffer};
use crate::physical::Physical;
use crate::physical::keyed::Program;
use crate::physical::strategy::{Selector, Strategy};
use crate::shared::matcher::Matcher;
use crate::shared::projection::Templates;
use crate::shared::reader::{Address, Reader};
use crate::state::{Reading, State, StateMismatch, Tally, UnitState};
use crate::views::Views;

pub(crate) struct Runtime {
    pub units: HashMap<UnitId, Unit>,
    /// By the address of their shape.
    pub plans: Interner<usize, Arc<Physical>>,
    pub views: Views,
    pub tasks: Slab<Task>,
    pub buffers: Slab<SharedBuffer>,
    pub streams: Interner<Arc<Schema>, Index<Target>>,
    /// The tasks that do the same work, by its fingerprint.
    merge_candidates: Interner<Fingerprint, MergeCandidates>,
    watches: Watches,
    templates: Templates,
    selectors: Pool<Selector>,
    programs: Pool<Program>,
    pub matcher: Matcher,
    pub clocks: Clocks,
    pub output_buffer: OutputBuffer,
    pub limits: Limits,
    scratch: Scratch,
    /// Events and ticks so far.
    pub steps: u64,
    /// All work so far, roughly in nanoseconds.
    pub effort: u64,
    pub failures: Vec<Failure>,
}

pub(crate) struct Unit {
    pub plan: Arc<UnitPlan>,
    /// Its place among [`Runtime::plans`].
    pub physical: u32,
    pub body: Body,
    /// By query, what it has counted beyond its present tasks. It is empty if that is nothing.
    carried: Box<[Tally]>,
}

pub(crate) enum Body {
    Projection { stream: u32, listener: u32, outlet: u32, rows_before: u64, reported_work: u64 },
    Tasks(Box<Tasks>),
}

/// The tasks that run one unit.
#[derive(Default)]
pub(crate) struct Tasks {
    /// The task with the unit's own graph. `None` if its one query writes its results straight from a shared task.
    pub graph: Option<u32>,
    /// In the order of their queries.
    pub shares: Vec<Share>,
    /// By query.
    outlets: Box<[Option<u32>]>,
    /// Whether it is new, or had changed before it came here.
    has_changed: bool,
}

/// One query's place among the readers of a shared task.
#[derive(Clone, Copy)]
pub(crate) struct Share {
    pub query: u32,
    pub task: u32,
    pub reader: u32,
}

/// What a unit begins with.
#[derive(Clone, Copy)]
pub(crate) enum Beginning<'a> {
    /// The time on its clock, if that shows one yet.
    Fresh(Option<Timestamp>),
    Saved(&'a UnitState),
}

impl Beginning<'_> {
    pub fn reading(self) -> Reading {
        match self {
            Beginning::Fresh(now) => now.map(Reading::at),
            Beginning::Saved(state) => state.head.clock,
        }
        .unwrap_or(Reading::at(NO_TIME))
    }

    pub fn tally(self, query: usize) -> Tally {
        match self {
            Beginning::Fresh(_) => Tally::default(),
            Beginning::Saved(state) => state.tallies.get(query).cloned().unwrap_or_default(),
        }
    }

    pub fn graph(self, physical: &Physical, plan: &UnitPlan) -> Result<Graph, StateMismatch> {
        let (meter, has_clock) = (Meter::unlimited(), physical.unit.clock != Clock::Unused);
        let now = if has_clock { self.reading().now } else { 0 };
        let env = Env::bare(now, &meter).with_constants(&plan.constants);
        match self {
            Beginning::Fresh(_) => Ok(Graph::new(physical, &env, now != NO_TIME)),
            Beginning::Saved(state) => StateMismatch::on_panic(|| Graph::load(physical, state, &env)),
        }
    }
}

impl Tasks {
    pub fn all(&self) -> impl Iterator<Item = u32> {
        self.graph.into_iter().chain(self.shares.iter().map(|share| share.task))
    }

    pub fn share_of(&self, query: u32) -> Option<Share> {
        self.shares.binary_search_by_key(&query, |share| share.query).ok().map(|at| self.shares[at])
    }

    fn address(&self, query: u32) -> Address {
        match (self.graph, self.outlets[query as usize]) {
            (None, Some(outlet)) => Address::Outlet(outlet),
            (graph, _) => Address::Task(graph.unwrap_or_default()),
        }
    }
}

impl Runtime {
    pub fn new(Config { ordered, limits }: Config) -> Self {
        let (units, plans, tasks, buffers, streams, merge_candidates, watches) = Default::default();
        let (templates, selectors, programs, matcher, clocks, steps, failures) = Default::default();
        let (output_buffer, scratch) = (OutputBuffer::new(ordered), Scratch::new(&limits));
        Self {
            units,
            plans,
            views: Views::default(),
            tasks,
            buffers,
            streams,
            merge_candidates,
            watches,
            templates,
            selectors,
            programs,
            matcher,
            clocks,
            output_buffer,
            limits,
            scratch,
            steps,
            effort: 0,
            failures,
        }
    }

    pub fn budget(&self) -> Option<u64> {
        self.scratch.budget()
    }

    pub fn set_bounds(&mut self, limits: Limits, budget: Option<u64>) {
        self.scratch.set_bounds(&limits, budget);
        self.limits = limits;
    }

    fn acquire_plan(&mut self, plan: &UnitPlan) -> u32 {
        self.plans.acquire(&Arc::as_ptr(&plan.shape).addr(), || {
            self.views.add(plan);
            Arc::new(Physical::new(plan.shape.clone()))
        })
    }

    /// Takes the place of any unit with this id. If its state does not fit, nothing changes.
    pub fn add(
        &mut self,
        id: UnitId,
        plan: Arc<UnitPlan>,
        from: Beginning<'_>,
        digests: &mut Digests,
    ) -> Result<(), StateMismatch> {
        let physical = self.acquire_plan(&plan);
        let mut unit =
            Unit { body: self.begin(id, &plan, physical), plan, physical, carried: Box::default() };
        if let Body::Tasks(tasks) = &mut unit.body {
            tasks.has_changed = matches!(from, Beginning::Fresh(_)) && !unit.plan.is_stateless();
            if let Err(misfit) = self.add_tasks((id, &unit.plan, physical), tasks, from, digests) {
                self.dismantle(unit);
                return Err(misfit);
            }
        }
        let queries = 0..unit.plan.queries.len();
        self.units.insert(id, unit).into_iter().for_each(|former| self.dismantle(former));
        queries.for_each(|query| self.count_on_from(id, query as u32, &from.tally(query)));
        Ok(())
    }

    /// A projection that is ready to run, or else a body without tasks yet.
    fn begin(&mut self, id: UnitId, plan: &UnitPlan, physical: u32) -> Body {
        let physical = &self.plans[physical];
        if let Some(query) = physical.direct.map(|query| query as usize)
            && let Strategy::Projection(projection) = &physical.queries[query].strategy
            && let Some(schema) = plan.queries[query].output()
        {
            let ((rows, selector), outlet) = (&**projection, self.output_buffer.acquire(schema));
            let columns = (&*selector.select.columns, &*plan.constants);
            let target = Target::Projection(self.templates.acquire(
                (id, plan.labels[query].position),
                columns,
                outlet,
            ));
            let stream = self.streams.acquire(&rows.stream, Index::default);
            let filter = rows.filter.as_ref().map(|filter| filter.bound(&plan.constants));
            let listener = self.streams[stream].insert(filter.as_ref(), (target, None), false);
            return Body::Projection {
                stream,
                listener,
                outlet,
                rows_before: self.streams[stream].rows,
                reported_work: 0,
            };
        }
        Body::Tasks(Box::new(Tasks { outlets: self.output_buffer.acquire_for(plan), ..Tasks::default() }))
    }

    fn add_tasks(
        &mut self,
        (id, plan, physical): (UnitId, &Arc<UnitPlan>, u32),
        tasks: &mut Tasks,
        from: Beginning<'_>,
        digests: &mut Digests,
    ) -> Result<(), StateMismatch> {
        let physical = self.plans[physical].clone();
        if physical.direct.is_none() {
            let owner = Owner::Unit(id, tasks.outlets.clone());
            let pipeline = Pipeline::new(physical.clone(), plan.clone(), from.graph(&physical, plan)?, owner);
            let clock = (plan.clock != Clock::Unused).then(|| (&plan.clock, from.reading()));
            tasks.graph = Some(self.attach(Job::Graph(Box::new(pipeline)), clock, None));
        }
        for (query, planned) in (0..).zip(&physical.queries) {
            let Strategy::Shared(work, selector) = &planned.strategy else { continue };
            let local = match from {
                Beginning::Fresh(_) => None,
                Beginning::Saved(state) => {
                    Some(StateMismatch::on_panic(|| loading::of_work(state, (plan, query), work))?)
                }
            };
            let origin = Origin { unit: id, query: planned.origin };
            let mut reader =
                Reader::new((origin, query), tasks.address(query), plan, self.selectors.intern(selector));
            if let Some(State::Selection(selection)) =
                local.as_ref().and_then(|it| it.only(Operator::Selection(0)))
            {
                reader = reader.with_selection(selection)?;
            }
            let task = self.task_for((plan, work), local.as_ref().map_or(from, Beginning::Saved), digests)?;
            tasks.shares.push(Share {
                query,
                task,
                reader: self.tasks[task as usize].job.add_reader(reader),
            });
        }
        Ok(())
    }

    /// Has the output rate of a query give what it holds in the next step.
    pub fn release_held(&mut self, id: UnitId, query: u32) {
        let Some(task) = self.tasks_of(id).and_then(|tasks| tasks.graph) else { return };
        let now = self.domain_of(task).map_or(NO_TIME, |_| self.now_of(task));
        if let Job::Graph(pipeline) = &mut self.tasks[task as usize].job {
            pipeline.graph.hasten_rate(query, now);
        }
        self.scratch.wake(task);
    }

    /// Returns whether it was there.
    pub fn remove(&mut self, id: UnitId) -> bool {
        self.units.remove(&id).map(|unit| self.dismantle(unit)).is_some()
    }

    fn dismantle(&mut self, unit: Unit) {
        match unit.body {
            Body::Projection { stream, listener, outlet, .. } => {
                if let Target::Projection(projection) = self.streams[stream].remove(listener) {
                    self.templates.release(&projection);
                }
                self.streams.release(stream);
                self.output_buffer.release(outlet);
            }
            Body::Tasks(tasks) => {
                for &Share { task, reader, .. } in &tasks.shares {
                    let Some(readers) = self.tasks[task as usize].job.readers_mut() else { continue };
                    readers.remove(reader);
                    if readers.all.is_empty() {
                        self.discard(task);
                    }
                }
                tasks.graph.into_iter().for_each(|task| self.discard(task));
                tasks.outlets.iter().flatten().for_each(|&outlet| self.output_buffer.release(outlet));
            }
        }
        self.plans.release(unit.physical);
    }

    pub fn tasks_of(&self, id: UnitId) -> Option<&Tasks> {
        if let Body::Tasks(tasks) = &self.units.get(&id)?.body { Some(tasks) } else { None }
    }

    /// A task, and the buffer that its rows lie in.
    fn with_buffer(&self, task: u32) -> impl Iterator<Item = &Task> {
        let own = &self.tasks[task as usize];
        let buffer =
            own.job.claim().map(|(buffer, _)| &self.tasks[self.buffers[buffer as usize].task as usize]);
        [own].into_iter().chain(buffer)
    }

    /// A sliding window goes by the clock of its buffer.
    fn domain_of(&self, task: u32) -> Option<u32> {
        self.with_buffer(task).find_map(|task| task.domain)
    }

    /// All of a unit's tasks that have a clock show the same time.
    pub fn reading(&self, tasks: &Tasks) -> Option<Reading> {
        tasks
            .all()
            .find_map(|task| self.domain_of(task))
            .map(|domain| self.clocks.domains[domain as usize].reading)
    }

    pub fn now_of(&self, task: u32) -> Timestamp {
        self.domain_of(task).map_or(0, |domain| self.clocks.domains[domain as usize].reading.now)
    }
}
