//! What of one query's state another can take, worked out from their plans alone.

use dunlin_plan::{Expr, Query, Rate, RelationKind, Source};

use super::outline::{Outline, QueryOutline, holds_results};
use super::patterns::PatternFit;
use super::term::Term;
use super::totals::{SelectionFit, TotalsFit};
use super::windows::{Form, WindowFit, windowed_of};

/// A query or a channel, by its place in a unit.
pub(super) type Place<'a> = (&'a Outline, u32);

/// How the state up to and with the aggregates is carried over.
#[derive(Default)]
pub(super) struct SourceFit {
    pub windows: [Option<WindowFit>; 2],
    pub pattern: Option<PatternFit>,
    pub totals: Option<TotalsFit>,
    pub selection: Option<SelectionFit>,
}

impl SourceFit {
    pub fn of(old: Place<'_>, new: Place<'_>) -> Self {
        let query = new.0.query(new.1).0;
        let windows = [0, 1].map(|slot| WindowFit::of_query(old, new, slot));
        if (0..2).any(|slot| windowed_of(query, slot).is_some() && windows[slot].is_none()) {
            // One side of a join can be kept alone, unless empty aggregates would have its rows taken out of them.
            return if query.select.aggregates.is_empty() {
                Self { windows, ..Self::default() }
            } else {
                Self::default()
            };
        }
        let whole = || {
            let pattern = if query.has_steps() { Some(PatternFit::of(old, new)?) } else { None };
            let is_tumbling = old.0.forms[old.1 as usize][0] == Form::Progress && windows[0].is_some();
            let totals = Some(TotalsFit::of(old, new)?);
            let selection = if is_tumbling { Some(SelectionFit::of(old, new)?) } else { None };
            Some(Self { windows, pattern, totals, selection })
        };
        whole().unwrap_or_default()
    }

    /// Whether the new query gets all the state that it has there.
    pub fn is_whole(&self) -> bool {
        self.totals.is_some()
    }

    pub fn is_exact(&self) -> bool {
        self.selection.as_ref().is_none_or(|it| it.is_exact)
    }
}

/// Whether anything before its output rate outlasts an event.
pub(super) fn has_source_state(query: &Query) -> bool {
    query.has_steps() || query.windows().next().is_some() || !query.select.aggregates.is_empty()
}

pub(super) fn has_state(query: &Query) -> bool {
    has_source_state(query) || query.rate.is_some()
}

/// What becomes of the state of an output rate.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RateFit {
    /// It is what the new query would have, or neither has a rate.
    Exact,
    /// It goes on, though the results that it has counted or holds were those of the old query.
    Carried,
    /// The old query gives the results that it holds. The new one keeps its place in the period, if the rate is the same.
    Released { keeps_period: bool },
    /// A snapshot, which would lack the rows that are in the window already.
    Lost,
}

impl RateFit {
    pub fn of(old: Place<'_>, new: Place<'_>) -> Self {
        let ((old_query, old_own), (query, own)) = (old.0.query(old.1), new.0.query(new.1));
        let is_timed = !matches!(query.rate, Some(Rate::Events(..)));
        let has_keys = (&old_own.groups, old_own.partition) == (&own.groups, own.partition);
        let keeps_period =
            old_query.rate == query.rate && has_keys && (!is_timed || old.0.clock == new.0.clock);
        let has_columns = old_own.columns == own.columns;
        let has_rows = has_columns && old_own.selected == own.selected && old.0.clock == new.0.clock;
        match (old_query.rate, query.rate) {
            (None, None) => Self::Exact,
            _ if keeps_period && old_own.results == own.results => Self::Exact,
            (Some(Rate::Snapshot(_)), Some(Rate::Snapshot(_))) if has_rows => Self::Carried,
            (_, Some(Rate::Snapshot(_))) => Self::Lost,
            _ if keeps_period && (has_columns || !holds_results(query)) => Self::Carried,
            // A part has promised the next ones that it will give nothing before its next timer.
            _ if releases(old_query) && old.0.plan.cut.is_some() => Self::Lost,
            _ => Self::Released { keeps_period },
        }
    }
}

/// Whether it may hold results that it has yet to give.
pub(super) fn releases(query: &Query) -> bool {
    holds_results(query) && !matches!(query.rate, Some(Rate::Snapshot(_)))
}

pub(super) enum StoreFit {
    Same,
    Window(WindowFit),
}

impl StoreFit {
    /// For a table, a named window, an aggregation or a trigger.
    pub fn of((old, from): Place<'_>, (new, to): Place<'_>) -> Option<Self> {
        if matches!(new.plan.channels[to as usize].relation.kind, RelationKind::Window(..)) {
            return WindowFit::of_channel((old, from), (new, to)).map(Self::Window);
        }
        let (one, other) = (&old.channels[from as usize], &new.channels[to as usize]);
        let written = |(outline, channel): Place<'_>| {
            let is_rollup =
                matches!(outline.plan.channels[channel as usize].relation.kind, RelationKind::Aggregation(_));
            let writers = outline.plan.queries.iter().zip(&outline.queries);
            let writers = writers.filter(|(it, _)| is_rollup && it.channel == Some(channel));
            writers.map(|(_, it)| it.columns.clone()).collect::<Vec<_>>()
        };
        (one.rows == other.rows && written((old, from)) == written((new, to))).then_some(Self::Same)
    }
}

/// The tables, named windows, aggregations and triggers that a query reads or writes, by their channels.
pub(super) fn stores_of((outline, index): Place<'_>) -> Vec<u32> {
    let (query, own) = outline.query(index);
    let mut channels: Vec<_> =
        own.entries.iter().flatten().map(|it| it.channel).chain(query.channel).collect();
    if let Source::Join(sides) = &query.source {
        channels.extend(sides.iter().filter(|side| side.is_stored).map(|side| side.lookup.store));
    }
    if query.inputs.iter().any(|input| input.relation.is_stored()) {
        query.clone().rewrite(&mut |expr| {
            channels.extend(if let Expr::In(it) = expr { Some(it.store) } else { None })
        });
    }
    channels.retain(|&channel| {
        let relation = &outline.plan.channels[channel as usize].relation;
        relation.is_unit_state() || matches!(relation.kind, RelationKind::Trigger(_))
    });
    channels.sort_unstable();
    channels.dedup();
    channels
}

/// How the events that wait for the clock on their way to one input become those of another query's.
pub(super) struct HeldFit {
    /// The channel and the reader.
    pub from: (u32, u32),
    pub to: (u32, u32),
    /// By attribute. One that comes from nowhere is never read.
    pub cells: Vec<Option<usize>>,
}

/// The silent copies in a unit of the queries that derive its streams. Events wait for the clock on their way to those too.
pub(super) fn silent_copies(outline: &Outline) -> impl Iterator<Item = u32> {
    let plan = &outline.plan;
    (0..plan.queries.len() as u32)
        .filter(|&it| plan.clock.lateness().is_some() && plan.queries[it as usize].is_silent)
}

/// The query of another unit that derives the same rows, or else has the same name.
pub(super) fn counterpart(old: &Outline, (new, query): Place<'_>) -> Option<u32> {
    let (own, name) = (new.query(query).1, &new.plan.labels[query as usize].name);
    let is_same = |other: &QueryOutline| (other.results, &other.columns) == (own.results, &own.columns);
    let named = || old.plan.labels.iter().position(|label| label.name == *name);
    old.queries.iter().position(is_same).or_else(named).map(|at| at as u32)
}

impl HeldFit {
    /// `None` if the old query may hold events that the new one cannot take.
    pub fn all(old: Place<'_>, new: Place<'_>) -> Option<Vec<Self>> {
        let held = |(outline, index): Place<'_>| -> Vec<_> {
            let entries = outline.queries[index as usize].entries.iter().flatten().copied();
            let waits = |channel: u32| outline.plan.channels[channel as usize].is_external();
            entries.filter(|it| outline.plan.clock.lateness().is_some() && waits(it.channel)).collect()
        };
        let loaded = |outline: &Outline, (channel, reader): (u32, u32)| -> Vec<(u16, Term)> {
            let (own, flow) = (&outline.plan.channels[channel as usize], &outline.channels[channel as usize]);
            let demand = outline.plan.demand(own, own.readers[reader as usize]);
            let columns = demand.filter.into_iter().flat_map(Expr::columns).chain(demand.columns);
            columns
                .filter(|&it| usize::from(it) < flow.columns.len())
                .map(|it| (it, flow.column(it)))
                .collect()
        };
        let name = |outline: &Outline, channel: u32| {
            outline.plan.channels[channel as usize].relation.schema.stream.clone()
        };
        let (mut wanted, mut all) = (held(new), Vec::new());
        for from in held(old) {
            let at = wanted.iter().position(|to| name(new.0, to.channel) == name(old.0, from.channel));
            let to = wanted.remove(at.filter(|_| old.0.clock == new.0.clock)?);
            let (from, to) = ((from.channel, from.reader), (to.channel, to.reader));
            let (known, mut cells) =
                (loaded(old.0, from), vec![None; new.0.channels[to.0 as usize].columns.len()]);
            for (column, term) in loaded(new.0, to) {
                cells[usize::from(column)] = Some(known.iter().find(|it| it.1 == term)?.0.into());
            }
            all.push(Self { from, to, cells });
        }
        Some(all)
    }
}
