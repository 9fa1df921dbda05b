//! Runs a graph of queries on one event or timer at a time.
//!
//! Results reach the queries that read them depth first, as in Siddhi, but by a stack of our own, so that
//! a long chain of queries cannot overflow the thread's.

mod flow;
mod instances;
mod partition;
mod piecemeal;
mod query;
mod routing;
mod saving;
mod stores;
mod timers;

use dunlin_plan::{Datum, Lookup, RelationKind, Source, TimeRange};
use dunlin_protocol::{NO_TIME, Timestamp, UnitId};
use dunlin_query::UnitPlan;

pub(crate) use self::flow::{Export, Stack};
use self::instances::Instances;
use self::routing::Router;
use self::timers::{Due, Timers};
use crate::eval::{Env, Lookups, Meter, Scope};
use crate::operator::nested::NestedState;
use crate::operator::{Delivery, QueryState, SourceState, Workspace};
use crate::output::Cause;
use crate::physical::Physical;
use crate::physical::strategy::Strategy;
use crate::physical::wiring::Step;
use crate::rows::{NEVER, OrderedMap, Row, size_of_cells, time_of};
use crate::shared::buffer::{AsOf, Buffer};
use crate::shared::mailbox::{Destinations, Firing};
use crate::shared::readers::Readers;
use crate::state::Tally;
use crate::store::Store;
use crate::timeline::Timeline;

pub(crate) struct Graph {
    queries: Box<[Instances]>,
    /// By partition: the keys that it has seen, if that matters, each with the time of its last event.
    keys: Box<[OrderedMap<Datum, Timestamp>]>,
    /// By channel.
    pub stores: Box<[Store]>,
    routers: Box<[Option<Box<Router>>]>,
    timers: Timers,
    has_started: bool,
    /// What the meter holds for this graph while it runs.
    pub draws: u64,
    pub credit_bytes: i64,
}

impl Graph {
    /// Unless it `starts` now, it does as soon as its clock shows a time.
    pub fn new(plan: &Physical, env: &Env<'_>, starts: bool) -> Self {
        let unit = &*plan.unit;
        let mut graph = Self {
            queries: unit.queries.iter().map(Instances::new).collect(),
            keys: unit.partitions.iter().map(|_| OrderedMap::default()).collect(),
            stores: unit.channels.iter().map(Store::new).collect(),
            routers: Router::all(plan, env.constants),
            timers: Timers::default(),
            has_started: false,
            draws: 0,
            credit_bytes: 0,
        };
        if starts {
            graph.start(plan, env)
        } else {
            graph.timers.set(NO_TIME + 1, Due::Start)
        }
        graph
    }

    fn start(&mut self, plan: &Physical, env: &Env<'_>) {
        for (index, query) in (0..).zip(&plan.unit.queries).filter(|(_, query)| query.partition.is_none()) {
            let state = self.queries[index as usize]
                .open(&Datum::Null, (query, &plan.queries[index as usize]), env)
                .1;
            self.timers.arm(state, query, index, &Datum::Null);
        }
        self.timers.start_periodic(&plan.unit, env.now);
        let runs_here = |partition: u32| {
            let first = plan.unit.partitions[partition as usize].queries.start;
            matches!(plan.queries[first as usize].strategy, Strategy::InGraph)
        };
        self.timers.retain(|due| !matches!(*due, Due::Purge(partition) if !runs_here(partition)));
        self.has_started = true;
    }

    #[inline]
    pub fn deadline(&self) -> Timestamp {
        self.timers.deadline()
    }

    #[inline]
    pub fn prefetch(&self) {
        crate::index::kernel::prefetch(&*self.queries);
    }

    /// Its nested pattern, if it has nothing else, and events reach that just as they come.
    fn lone_nested(&mut self, plan: &Physical) -> Option<&mut NestedState> {
        let ([instances], true) = (&mut *self.queries, plan.routes.0.iter().all(Option::is_some)) else {
            return None;
        };
        if let SourceState::Nested(state) = &mut instances.only()?.source { Some(state) } else { None }
    }

    /// What it has seen so far need not be what the graphs beside it have seen, or at the same times.
    pub fn doubt_the_past(&mut self, plan: &Physical) {
        self.lone_nested(plan).into_iter().for_each(|state| state.timed_since = None);
    }

    /// The state of a query, or one for each key of its partition.
    pub fn states(&self, query: u32) -> impl Iterator<Item = &QueryState> {
        self.queries[query as usize].iter().map(|(_, state)| state)
    }

    pub fn size_bytes(&self, plan: &Physical, now: Timestamp) -> usize {
        let queries = self.queries.iter().zip(&plan.unit.queries);
        queries.map(|(instances, query)| instances.size_bytes(query, now)).sum::<usize>()
            + self.keys.iter().flat_map(OrderedMap::keys).map(|key| 32 + key.size_bytes()).sum::<usize>()
            + self.stores.iter().map(Store::size_bytes).sum::<usize>()
            + self.timers.size_bytes()
    }
}

/// Where the results of a graph go.
pub(crate) enum Exit<'a> {
    /// With its outlets by query.
    Unit(UnitId, &'a [Option<u32>]),
    /// The graph is the stateful work of one query, which these queries share.
    Readers(&'a mut Readers),
}

/// One graph during one step.
pub(crate) struct Run<'a> {
    pub plan: &'a Physical,
    pub labels: &'a UnitPlan,
    pub constants: &'a [Datum],
    pub graph: &'a mut Graph,
    pub exit: Exit<'a>,
    /// The buffer with the rows of one side of its join, and its claim on those.
    pub buffered: Option<(&'a Buffer, u32)>,
    pub tallies: &'a mut [Tally],
    pub timeline: Timeline<'a>,
    pub meter: &'a Meter,
    pub workspace: &'a mut Workspace,
    pub stack: &'a mut Stack,
    pub destinations: Destinations<'a>,
    pub moment: Moment,
}

/// Where a run has got to.
#[derive(Default)]
pub(crate) struct Moment {
    now: Timestamp,
    cause: Cause,
    /// The position of the present event, and the last target that it was handed to. A timer comes before all targets.
    pub position: usize,
    pub target: Option<u32>,
    /// While a timer fires, the first query whose own timers of this millisecond are not over.
    ringing: Option<u32>,
    /// Whether a fault takes the present event to a fault stream, and cancels the results that it has spoilt.
    catches_faults: bool,
    /// The position after the last event that the graph has seen.
    pub seen: usize,
    /// How many timers have fired before the event of `cause`.
    timers_fired: u64,
}

impl Moment {
    #[inline]
    fn env<'a>(
        &self,
        (meter, constants): (&'a Meter, &'a [Datum]),
        lookups: Option<&'a dyn Lookups>,
        timeline: &Timeline<'_>,
    ) -> Env<'a> {
        Env { now: self.now, meter, constants, lookups, is_before_timers: false, is_flush: timeline.is_flush }
    }
}

/// The rows that a query may look up.
struct Sources<'a> {
    stores: &'a [Store],
    buffered: Option<(&'a Buffer, u32, AsOf)>,
}

impl Lookups for Sources<'_> {
    fn contains(&self, lookup: &Lookup, scope: &Scope<'_>) -> bool {
        self.stores[lookup.store as usize].contains(lookup, scope)
    }

    fn candidates(
        &self,
        kind: &RelationKind,
        wanted @ (lookup, _): (&Lookup, Option<&TimeRange>),
        scope: &Scope<'_>,
        visit: &mut dyn FnMut(&Row),
    ) {
        match self.buffered {
            Some((buffer, claim, as_of)) => {
                buffer.candidates(claim, as_of, lookup.keys().first().map(|key| scope.value(key)), visit)
            }
            None => self.stores[lookup.store as usize].candidates(kind, wanted, scope, visit),
        }
    }
}

impl Run<'_> {
    /// Lets a nested pattern share its joins during this step with others that have this `clock`.
    pub fn share(&mut self, clock: u64) {
        if let (Some(state), Some(query)) =
            (self.graph.lone_nested(self.plan), self.plan.unit.queries.first())
            && let Source::Nested(nested) = &query.source
        {
            let env = Env::bare(self.timeline.at(0), self.meter).with_constants(self.constants);
            self.workspace.exchange.begin(self.timeline.first_event);
            state.share(
                (nested, &query.inputs, &self.plan.queries[0]),
                clock,
                &env,
                &mut self.workspace.exchange,
            );
        }
    }

    /// The place in the text of a query.
    #[inline]
    fn rank_of(&self, query: u32) -> u32 {
        if let Exit::Unit(..) = self.exit { self.labels.labels[query as usize].position } else { 0 }
    }

    /// Tells the readers, if there are any, what causes the rows that they get next.
    #[inline]
    fn note_firing(&mut self, slot: u16, key: &Datum) {
        if let Exit::Readers(readers) = &mut self.exit {
            let Moment { position, target, now, cause, .. } = self.moment;
            let deadline = if target.is_some() { NEVER } else { now };
            readers.begin(Firing { position, deadline, slot, key: key.clone() }, cause);
        }
    }

    /// Turns to what the event at `position` does at one target. The timers before it must have fired.
    #[inline]
    pub fn begin_event(&mut self, position: usize, target: u32) {
        if position >= self.moment.seen {
            (self.moment.now, self.moment.seen, self.moment.ringing) =
                (self.timeline.at(position), position + 1, None);
            self.meter.start_event();
        }
        (self.moment.position, self.moment.target) = (position, Some(target));
        let rank = self.rank_of(self.plan.targets[target as usize].ranked_as);
        self.moment.cause = self.timeline.cause(position, NEVER, rank);
    }

    /// Hands the event to some targets of one reader, and follows up all that comes of it.
    #[inline]
    pub fn event(&mut self, targets: &[u32], row: &Row) {
        let first = &self.plan.targets[targets[0] as usize];
        if first.is_separate {
            self.enter(first, &Datum::Null, Delivery::of(row, true));
        } else if !self.plan.channels[first.channel as usize].is_guarded {
            self.split(targets, Delivery::of(row, false));
        } else {
            let is_timed =
                |_: &i64| !self.plan.unit.channels[first.channel as usize].relation.takes_undecodable();
            match self.plan.unit.clock.lateness().filter(is_timed) {
                None => self.admit(first.channel, first.reader, row, false),
                Some(lateness) => self.reorder(lateness, targets[0], row),
            }
        }
        self.finish();
    }

    /// Holds an event until the clock reaches it. One that is too late or too early goes to the fault stream,
    /// or else is taken as of now.
    fn reorder(&mut self, lateness: i64, target: u32, row: &Row) {
        let (target, now, ts) = (&self.plan.targets[target as usize], self.moment.now, time_of(row));
        let reason = if ts < now {
            format!("it came {} ms later than `lateness` allows", now.abs_diff(ts))
        } else if ts.saturating_sub(lateness) > now {
            "it is stamped further ahead than `max.ahead` allows".to_owned()
        } else {
            self.meter.store(64 + size_of_cells(row));
            return self.graph.timers.hold(ts, (target.channel, target.reader), row);
        };
        match self.plan.unit.channels[target.channel as usize].faults {
            Some(faults) if target.step == Step::Untimely => self.report(faults, row, &reason),
            Some(_) => {}
            None => self.admit(target.channel, target.reader, row, false),
        }
    }

    /// Takes an event that has passed the clock to one reader, and to the fault stream if anything fails on it.
    fn admit(&mut self, channel: u32, reader: u32, row: &Row, is_filtered: bool) {
        let faults = self.plan.unit.channels[channel as usize].faults;
        self.meter.take_fault();
        self.moment.catches_faults = faults.is_some();
        self.enter_reader((channel, reader), Delivery::of(row, is_filtered));
        self.moment.catches_faults = false;
        if let Some((faults, reason)) = faults.zip(self.meter.take_fault()) {
            self.report(faults, row, &reason);
        }
    }

    fn report(&mut self, faults: u32, row: &Row, reason: &str) {
        let mut cells = row.to_vec();
        let added = self.plan.unit.channels[faults as usize].relation.schema.attributes.len() + 1 - row.len();
        let nulls = std::iter::repeat_n(Datum::Null, added - 1);
        cells.splice(row.len() - 1..row.len() - 1, [reason.into()].into_iter().chain(nulls));
        self.stack.push_row(faults, &cells);
        self.finish();
    }
}
