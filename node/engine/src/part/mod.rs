//! Runs one part of a unit that is cut into stages, so that all parts together give what the whole would.
//!
//! Chunks for another stage leave as results, and come back through the log, later than the events that caused
//! them. So a part does nothing at once. It files events and chunks under their [`OrderingKey`], which is their place in
//! the order of the uncut unit, and works through them and its timers as far as the [`Watermark`]s of the parts before
//! it allow. Watermarks are results too, and so must follow from the log alone: there is one at the end of each record
//! that concerns the part, and one after each millisecond of timers that the mere passing of time has fired.

mod intake;
mod order;
mod work;

use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use dunlin_plan::{Clock, Cut, Datum};
use dunlin_protocol::{NO_TIME, Timestamp, UnitId};
use dunlin_query::UnitPlan;

use self::work::Worker;
use crate::clock::{ClockMove, Clocks};
use crate::config::{Failure, Limits, reason_of};
use crate::eval::Meter;
use crate::graph::{Graph, Stack};
use crate::operator::Workspace;
use crate::output::OutputBuffer;
use crate::physical::Physical;
use crate::rows::size_of_cells;
use crate::runtime::{Beginning, Runtime, cost};
use crate::slice::Slice;
use crate::state::{Backlog, Chunk, OrderingKey, Reading, StateMismatch, Tally, UnitState, Watermark};

impl Backlog {
    fn new(cut: &Cut, start: Option<Timestamp>) -> Self {
        Self {
            due: BTreeMap::new(),
            due_bytes: 0,
            last: OrderingKey::FIRST,
            events: 0,
            firsts: VecDeque::new(),
            watermarks: vec![Watermark::NONE; cut.upstream.len()],
            start: Some(start.unwrap_or(NO_TIME)),
            is_stopped: false,
        }
    }

    fn bytes_of(cells: &[Datum]) -> usize {
        128 + size_of_cells(cells)
    }

    fn size_bytes(&self) -> usize {
        self.due_bytes + 16 * self.firsts.len()
    }

    /// The lowest watermark of the parts before this one.
    fn watermark(&self) -> Watermark {
        self.watermarks.iter().fold(Watermark::LAST, |all, &one| all.and(one))
    }
}

/// Runs one part of a cut unit. It has no listeners in the indexes, and shares no work with other units.
pub(crate) struct PartRunner {
    pub id: UnitId,
    pub plan: Arc<UnitPlan>,
    pub physical: Physical,
    pub graph: Graph,
    pub tallies: Box<[Tally]>,
    backlog: Backlog,
    /// The part's own clock, in domain 0. It is not shared, because it stops with the part.
    clocks: Clocks,
    /// A record that concerns it has begun.
    is_in_record: bool,
    pub has_changed: bool,
    /// What it has cost since that was last reported.
    pub work: u64,
    /// By query.
    outlets: Box<[Option<u32>]>,
    /// By [`Cut::links`], and then for its watermarks.
    links: Vec<u32>,
    meter: Meter,
    workspace: Workspace,
    stack: Stack,
}

impl PartRunner {
    pub fn new(
        id: UnitId,
        plan: Arc<UnitPlan>,
        from: Beginning<'_>,
        limits: &Limits,
    ) -> Result<Self, StateMismatch> {
        let cut = plan.cut.as_deref().ok_or(StateMismatch)?;
        let backlog = match from {
            Beginning::Fresh(now) => Backlog::new(cut, now),
            Beginning::Saved(state) => state
                .head
                .backlog
                .clone()
                .filter(|backlog| backlog.watermarks.len() == cut.upstream.len())
                .ok_or(StateMismatch)?,
        };
        let (physical, mut clocks) = (Physical::new(plan.shape.clone()), Clocks::default());
        clocks.join(0, &plan.clock, from.reading());
        Ok(Self {
            id,
            graph: from.graph(&physical, &plan)?,
            tallies: (0..plan.queries.len()).map(|query| from.tally(query)).collect(),
            plan,
            physical,
            backlog,
            clocks,
            is_in_record: false,
            has_changed: matches!(from, Beginning::Fresh(_)),
            work: 0,
            outlets: Box::default(),
            links: Vec::new(),
            meter: Meter::new(limits.clone()),
            workspace: Workspace::default(),
            stack: Stack::default(),
        })
    }

    pub fn reading(&self) -> Reading {
        self.clocks.domains[0].reading
    }

    pub fn save(&self) -> UnitState {
        let mut state = self.graph.save(&self.physical, self.earliest_time());
        (state.head.clock, state.head.backlog) = (Some(self.reading()), Some(self.backlog.clone()));
        state.tallies = self.tallies.to_vec();
        state
    }

    /// Its queries lag behind its clock, so what is too old by that may still matter to them.
    pub fn earliest_time(&self) -> Timestamp {
        self.backlog.last.time
    }

    pub fn state_bytes(&self) -> usize {
        self.graph.size_bytes(&self.physical, self.earliest_time()) + self.backlog.size_bytes()
    }

    pub fn describe(&self) -> String {
        let Backlog { due, events, .. } = &self.backlog;
        let behind = events.saturating_sub(self.backlog.watermark().events);
        format!(
            "is one part of several; {} chunks wait for those before it, which are {behind} events behind",
            due.len()
        )
    }

    /// Returns false if it had stopped already. Otherwise a record must be ended.
    pub fn stop(&mut self) -> bool {
        let is_news = !std::mem::replace(&mut self.backlog.is_stopped, true);
        self.is_in_record |= is_news;
        is_news
    }

    fn move_clock(&mut self, slice: &Slice<'_>, clock_move: ClockMove) {
        if !self.backlog.is_stopped && self.plan.clock != Clock::Unused {
            self.clocks.step(slice, clock_move);
        }
        let domain = &mut self.clocks.domains[0];
        if self.backlog.start == Some(NO_TIME) {
            self.backlog.start = domain.times.iter().copied().find(|&time| time != NO_TIME).or(Some(NO_TIME));
        }
        self.has_changed |= std::mem::take(&mut domain.has_moved);
    }
}

#[derive(Default)]
pub(crate) struct Parts {
    pub all: BTreeMap<UnitId, PartRunner>,
    /// The units that were stopped and have given their last result, until they are taken.
    pub ended: Vec<UnitId>,
    /// The parts among those, whose last states may be wanted.
    pub finished: Vec<PartRunner>,
}

impl Parts {
    pub fn insert(&mut self, mut part: PartRunner, output_buffer: &mut OutputBuffer) {
        self.remove(part.id, output_buffer);
        let streams =
            part.plan.cut.iter().flat_map(|cut| cut.links.iter().map(|it| &it.schema).chain(&cut.marks));
        part.links = streams.map(|schema| output_buffer.acquire(schema)).collect();
        part.outlets = output_buffer.acquire_for(&part.plan);
        self.all.insert(part.id, part);
    }

    /// Returns whether it was there.
    pub fn remove(&mut self, id: UnitId, output_buffer: &mut OutputBuffer) -> bool {
        self.take(id, output_buffer).is_some()
    }

    fn take(&mut self, id: UnitId, output_buffer: &mut OutputBuffer) -> Option<PartRunner> {
        let part = self.all.remove(&id)?;
        part.outlets.iter().flatten().chain(&part.links).for_each(|&outlet| output_buffer.release(outlet));
        Some(part)
    }

    pub fn end_record(&mut self, runtime: &mut Runtime) {
        self.each(runtime, |worker| worker.end_record());
    }

    pub fn step(&mut self, slice: &Slice<'_>, clock_move: ClockMove, runtime: &mut Runtime) {
        self.each(runtime, |worker| {
            if !worker.part.is_in_record {
                worker.part.move_clock(&Slice::default(), clock_move);
                worker.follow_clock();
            }
            if slice.len > 0 {
                worker.part.move_clock(slice, clock_move);
                worker.take_in(slice);
            }
        });
    }

    fn each(&mut self, runtime: &mut Runtime, action: impl Fn(&mut Worker<'_>)) {
        let (mut gone, budget) = (Vec::new(), runtime.budget());
        let Runtime { output_buffer, failures, steps, limits, effort, .. } = runtime;
        for (&id, part) in &mut self.all {
            (part.meter.limits, part.meter.budget) = (limits.clone(), budget);
            let work_before = part.work;
            let mut worker = Worker { part, output_buffer, step: *steps };
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                action(&mut worker);
                worker.part.meter.check_budget((worker.part.work - work_before) / cost::PER_STEP);
            }));
            *effort += worker.part.work - work_before;
            match outcome {
                Ok(()) if worker.has_ended() => self.ended.push(id),
                Ok(()) => continue,
                Err(payload) => failures.push(Failure { unit: id, reason: reason_of(payload) }),
            }
            gone.push(id);
        }
        for id in gone {
            let part = self.take(id, output_buffer);
            self.finished.extend(part.filter(|_| self.ended.contains(&id)));
        }
    }
}
