//! Chooses where and how each query's source and aggregates run.

use std::sync::Arc;

use dunlin_plan::{
    Action, Aggregate, Aggregator, Channel, Datum, Emit, Expr, Extent, Fingerprint, Partition, Pick, Query,
    QueryInput, Rate, Reader, Select, Source, Unit, Window, Windowed,
};
use dunlin_protocol::Schema;
use serde::Serialize;

use super::keyed::Keyed;
use super::needs::side_filter;
use super::routes::{Route, Routes, widened};
use super::wiring::Step;
use super::{Physical, all_of, columns_of};

#[derive(Debug)]
pub(crate) enum Strategy {
    /// Row by row, in the unit's own graph.
    InGraph,
    /// Nothing runs: its readers have taken over its work, and another unit gives its results.
    Folded,
    /// Without state, column by column.
    Projection(Box<(Selection, Selector)>),
    /// Its stateful work runs once for all queries on the node that have the same. The rest is its own.
    Shared(Box<Work>, Arc<Selector>),
}

#[derive(Debug)]
pub(crate) enum Work {
    /// Aggregates over a sliding window, whose rows lie in a buffer.
    Sliding(Sliding),
    /// Aggregates over a batch window, which keeps totals and no rows.
    Tumbling(Tumbling),
    /// A pattern whose matches are found through an index of the node, with those of all other such patterns.
    Keyed(Keyed),
    /// Anything else, row by row: a graph of the one query, up to its `select`.
    Graph(Arc<Physical>),
}

/// The events of a stream that pass a filter.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Selection {
    pub stream: Arc<Schema>,
    pub filter: Option<Expr>,
}

/// What a buffer holds. Windows that differ only in their extent have the same.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Buffered {
    pub rows: Selection,
    pub timing: Timing,
}

/// What a window wants of a buffer. Its expressions have no parameters.
#[derive(Clone)]
pub(crate) struct Wanted {
    pub extent: Extent,
    pub keys: Box<[Expr]>,
    pub values: Box<[Expr]>,
    /// Whether its rows are looked up by their key, and handed over whole.
    pub is_joined: bool,
}

/// Where the time at which a row enters a window comes from.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) enum Timing {
    Unused,
    Clock,
    External(Expr),
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Grouping {
    pub keys: Box<[Expr]>,
    pub aggregates: Box<[Aggregate]>,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Sliding {
    pub buffer: Buffered,
    pub extent: Extent,
    pub grouping: Grouping,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Tumbling {
    pub rows: Selection,
    /// `lengthBatch` or `timeBatch`.
    pub window: Window,
    pub grouping: Grouping,
}

/// What one query makes of the rows and aggregates that it shares.
#[derive(Debug, Serialize)]
pub(crate) struct Selector {
    /// Its `having` names no selected column, so that it can be tested first, and be indexed.
    pub select: Select,
    /// Where its rows are events: the columns that it reads for a result, and for `having`.
    pub columns: Box<[u16]>,
    pub having_columns: Box<[u16]>,
}

impl Selection {
    pub fn bound(&self, constants: &[Datum]) -> Self {
        Self {
            stream: self.stream.clone(),
            filter: self.filter.as_ref().map(|filter| filter.bound(constants)),
        }
    }
}

impl Sliding {
    /// The buffer that a rule with these constants needs, and what it wants of that.
    pub fn claim(&self, constants: &[Datum]) -> (Buffered, Wanted) {
        let Grouping { keys, aggregates } = self.grouping.bound(constants);
        let values = Grouping::arguments(&aggregates).cloned().collect();
        (self.buffer.bound(constants), Wanted { extent: self.extent, keys, values, is_joined: false })
    }
}

impl Physical {
    /// If one side of a shared join keeps its rows in a buffer: that side, the buffer, and what it wants of that.
    pub fn join_claim(&self, constants: &[Datum]) -> Option<(u16, Buffered, Wanted)> {
        let (query, slot) = (&self.unit.queries[0], self.queries[0].buffered_side?);
        let Source::Join(sides) = &query.source else { return None };
        let (side, input) = (&sides[usize::from(slot)], &query.inputs[usize::from(slot)]);
        let (route, filter) =
            (self.routes.get(self.target_of(0, slot)?.channel)?, side_filter(query, sides, slot));
        let (buffer, extent) = Buffered::of(route, input, side.windowed.window.as_ref()?, filter.as_ref())?;
        let cell = |&column: &u16| route.through(&Expr::field(0, column)).bound(constants);
        let keys = side
            .lookup
            .columns
            .iter()
            .take(1)
            .map(|&column| cell(&input.columns[usize::from(column)]))
            .collect();
        // A window that only counts rows keeps each with its own time.
        let stamp = (buffer.timing == Timing::Unused).then_some(Expr::Stamp(0, Pick::Present));
        let values = input.columns.iter().map(cell).chain(stamp).collect();
        Some((slot, buffer.bound(constants), Wanted { extent, keys, values, is_joined: true }))
    }
}

impl Buffered {
    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(&("buffer", self))
    }

    pub fn bound(&self, constants: &[Datum]) -> Self {
        let timing = match &self.timing {
            Timing::External(time) => Timing::External(time.bound(constants)),
            other => other.clone(),
        };
        Self { rows: self.rows.bound(constants), timing }
    }

    /// `None` unless rows leave the window oldest first, and pass on as they enter. `filter` is over the input's columns.
    pub fn of(
        route: &Route,
        input: &QueryInput,
        window: &Window,
        filter: Option<&Expr>,
    ) -> Option<(Self, Extent)> {
        let timing = match window {
            Window::Length(1..) => Timing::Unused,
            Window::Time(_) | Window::TimeLength { length: 1.., .. } => Timing::Clock,
            Window::ExternalTime { time, .. } => Timing::External(route.through(&widened(time, input))),
            _ => return None,
        };
        let rows = Selection { stream: route.stream.clone(), filter: route.filtered(filter) };
        Some((Self { rows, timing }, window.extent()?))
    }
}

impl Grouping {
    fn of(select: &Select) -> Self {
        Self { keys: select.group_by.clone(), aggregates: select.aggregates.clone() }
    }

    pub fn bound(&self, constants: &[Datum]) -> Self {
        let bound = |it: &Aggregate| Aggregate { argument: it.argument.bound(constants), ..*it };
        let keys = self.keys.iter().map(|key| key.bound(constants)).collect();
        Self { keys, aggregates: self.aggregates.iter().map(bound).collect() }
    }

    /// The arguments that a window must keep.
    pub fn arguments(aggregates: &[Aggregate]) -> impl Iterator<Item = &Expr> {
        aggregates.iter().filter(|it| it.aggregator != Aggregator::Count).map(|it| &it.argument)
    }
}

impl Selector {
    /// `rewrite` puts an expression of the query into the terms of the shared work.
    fn new(query: &Query, rewrite: impl Fn(&Expr) -> Expr) -> Self {
        let mut select =
            Select { having: query.select.having_in_full().map(Box::new), ..query.select.clone() };
        select.expressions_mut().for_each(|expr| *expr = rewrite(expr));
        let columns = columns_of(select.columns.iter().chain(&select.group_by));
        Self { having_columns: columns_of(select.having.as_deref()), select, columns }
    }
}

pub(crate) fn reads_stamp(expr: &Expr) -> bool {
    expr.any(&mut |expr| matches!(expr, Expr::Stamp(..)))
}

impl Strategy {
    pub(super) fn of(plan: &Physical, index: u32) -> Self {
        let (unit, query) = (&*plan.unit, &plan.unit.queries[index as usize]);
        if query.is_silent && query.channel.is_some_and(|channel| plan.routes.is_folded(channel)) {
            return Strategy::Folded;
        }
        let route = |slot: usize| plan.routes.get(plan.target_of(index, slot as u16)?.channel);
        let Some(routes) = (0..query.inputs.len()).map(route).collect::<Option<Vec<_>>>() else {
            return Strategy::InGraph;
        };
        let (input, route) = (&query.inputs[0], routes[0]);
        let of_events = |expr: &Expr| route.through(&widened(expr, input));
        if query.is_projection() {
            let mut selector = Selector::new(query, of_events);
            let having = selector.select.having.take();
            let filter = all_of([route.filtered(input.filter.as_ref()).as_ref(), having.as_deref()]);
            let rows = Selection { stream: route.stream.clone(), filter };
            return Strategy::Projection(Box::new((rows, selector)));
        }
        if !can_be_shared(unit, query) {
            return Strategy::InGraph;
        }
        if let Source::Windowed(windowed) = &query.source {
            let selector = Selector::new(query, of_events);
            if let Some(work) = aggregation(query, windowed, route, Grouping::of(&selector.select)) {
                return Strategy::Shared(Box::new(work), Arc::new(selector));
            }
        }
        let graph = graph_of(plan, index);
        let work = Keyed::of(&graph).map_or_else(|| Work::Graph(Arc::new(graph)), Work::Keyed);
        Strategy::Shared(Box::new(work), Arc::new(Selector::new(query, Expr::clone)))
    }
}

/// Whether it has state before its `select`, which follows from its events alone.
fn can_be_shared(unit: &Unit, query: &Query) -> bool {
    let Query {
        inputs,
        source,
        select,
        emit: _,
        rate,
        action: _,
        target: _,
        channel: _,
        partition,
        is_silent: _,
    } = query;
    let mut is_pure = true;
    let mut copy = Query { action: Action::Insert, ..query.clone() };
    copy.rewrite(&mut |expr| is_pure &= !matches!(expr, Expr::Call(..) | Expr::In(_)) || expr.is_pure());
    // A snapshot follows the window row by row, and a partition's keys are known to all its queries at once.
    let has_own_keys = partition.is_none_or(|partition| {
        let Partition { queries, keys, whole: _, purge: _, counts_keys } =
            &unit.partitions[partition as usize];
        // A row that has several keys meets all its readers under one before any under the next.
        let is_read_twice =
            matches!(&**inputs, [left, right] if Arc::ptr_eq(&left.relation, &right.relation));
        let interleaves = keys.iter().any(|cases| cases.len() > 1) && (queries.len() > 1 || is_read_twice);
        !interleaves && (!counts_keys || queries.len() == 1 && rate.is_none())
    });
    let has_state = !matches!(source, Source::Plain) || !select.aggregates.is_empty();
    is_pure && has_state && has_own_keys && !matches!(rate, Some(Rate::Snapshot(_)))
}

/// Picks a sliding or tumbling aggregate, which keep less than whole rows, if one fits the query.
fn aggregation(query: &Query, windowed: &Windowed, route: &Route, grouping: Grouping) -> Option<Work> {
    let Windowed { before: None, window: Some(window), after, expires: false, is_joined: false, index: None } =
        windowed
    else {
        return None;
    };
    if query.partition.is_some() || query.emit != Emit::Current || grouping.aggregates.is_empty() {
        return None;
    }
    let input = &query.inputs[0];
    let filter = match after {
        None => input.filter.clone(),
        // How long a row stays does not depend on the others, so one that fails need never enter.
        Some(after) if matches!(window, Window::Time(_)) && !reads_stamp(after) => {
            all_of([input.filter.as_ref(), Some(&widened(after, input))])
        }
        Some(_) => return None,
    };
    if let Window::LengthBatch { length: 1.., streaming: false }
    | Window::TimeBatch { streaming: false, .. } = window
    {
        let rows = Selection { stream: route.stream.clone(), filter: route.filtered(filter.as_ref()) };
        return Some(Work::Tumbling(Tumbling { rows, window: window.clone(), grouping }));
    }
    // A sliding aggregate works out its value for thousands of rows before any is selected, which lists are too large for.
    grouping.aggregates.iter().all(|it| !it.aggregator.is_collecting()).then_some(())?;
    let (buffer, extent) = Buffered::of(route, input, window, filter.as_ref())?;
    Some(Work::Sliding(Sliding { buffer, extent, grouping }))
}

/// A unit of only this query, without what comes after its aggregates.
fn graph_of(plan: &Physical, index: u32) -> Physical {
    let (unit, query) = (&*plan.unit, &plan.unit.queries[index as usize]);
    let mut targets: Vec<_> = plan.queries[index as usize].targets.iter().copied().zip(0u16..).collect();
    targets.sort_unstable();
    let (mut channels, mut routes) = (Vec::<Channel>::new(), Vec::new());
    for run in targets
        .chunk_by(|one, next| plan.targets[one.0 as usize].channel == plan.targets[next.0 as usize].channel)
    {
        let first = &plan.targets[run[0].0 as usize];
        let channel = |readers, is_inside| Channel {
            relation: unit.channels[first.channel as usize].relation.clone(),
            readers,
            is_inside,
            faults: None,
            indexes: Box::default(),
        };
        let mut readers: Box<[_]> = run.iter().map(|&(_, slot)| Reader::Query { query: 0, slot }).collect();
        if let Step::InPartition { key, .. } = first.step {
            let entrance = Reader::Partition { partition: 0, inner: channels.len() as u32, key };
            channels.push(channel(std::mem::replace(&mut readers, Box::new([entrance])), true));
            routes.push(None);
        }
        channels.push(channel(readers, false));
        routes.push(plan.routes.get(first.channel).cloned());
    }
    let Select { aggregates, retraction, group_by, .. } = query.select.clone();
    let group_by = if aggregates.is_empty() { Box::default() } else { group_by };
    let stateful = Query {
        select: Select { aggregates, retraction, group_by, ..Select::of(Box::default()) },
        rate: None,
        action: Action::Insert,
        target: query.inputs[0].relation.clone(),
        channel: None,
        partition: query.partition.map(|_| 0),
        is_silent: true,
        ..query.clone()
    };
    let partition =
        query.partition.map(|at| Partition { queries: 0..1, ..unit.partitions[at as usize].clone() });
    let (queries, partitions) = (Box::new([stateful]), partition.into_iter().collect());
    let unit = Unit {
        queries,
        channels: channels.into(),
        partitions,
        clock: unit.clock.clone(),
        cut: None,
        has_state: true,
    };
    Physical::of_shared(unit, Routes(routes.into()))
}

impl Work {
    /// Whether it would depend on its unit's clock, if that has one.
    pub fn reads_clock(&self) -> bool {
        match self {
            Work::Sliding(sliding) => sliding.buffer.timing == Timing::Clock,
            Work::Tumbling(tumbling) => tumbling.window.has_timers(),
            Work::Keyed(_) | Work::Graph(_) => true,
        }
    }

    /// Equal for pieces of work that do the same with the same events and times.
    pub fn fingerprint(&self, constants: &[Datum]) -> Fingerprint {
        match self {
            Work::Sliding(Sliding { buffer, extent, grouping }) => {
                Fingerprint::of(&("sliding", buffer.bound(constants), extent, grouping.bound(constants)))
            }
            Work::Tumbling(Tumbling { rows, window, grouping }) => {
                Fingerprint::of(&("tumbling", rows.bound(constants), window, grouping.bound(constants)))
            }
            Work::Keyed(Keyed { program, within, start, keyed_inputs }) => {
                let keyed_inputs: Vec<_> = [start]
                    .into_iter()
                    .chain(keyed_inputs)
                    .map(|keyed_input| keyed_input.bound(constants))
                    .collect();
                Fingerprint::of(&("keyed", program.bound(constants), within, keyed_inputs))
            }
            Work::Graph(plan) => {
                let routes: Vec<_> =
                    plan.routes.0.iter().flatten().map(|route| route.bound(constants)).collect();
                Fingerprint::of(&("graph", plan.unit.bound(constants), routes))
            }
        }
    }
}
