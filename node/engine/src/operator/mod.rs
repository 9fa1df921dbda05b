//! What a query does with its rows: a source, such as a window, a join or a pattern, feeds a selector, and
//! an output rate may follow.

pub(crate) mod aggregate;
mod gathered;
mod join;
pub(crate) mod nested;
pub(crate) mod pattern;
mod ranked;
mod rate;
mod saving;
pub(crate) mod select;
pub(crate) mod window;

use dunlin_plan::{Datum, Expr, Items, Query, QueryInput, Rate, Source, Windowed};
use dunlin_protocol::Timestamp;

use self::join::JoinState;
use self::nested::NestedState;
use self::nested::exchange::Exchange;
use self::pattern::{Moved, PatternState};
use self::rate::RateState;
use self::select::{Groups, Readers, Results, Selector, Waits};
use self::window::WindowState;
use crate::eval::Env;
use crate::physical::QueryPlan;
use crate::physical::needs::Waiter;
use crate::physical::strategy::Strategy;
use crate::rows::NEVER;
use crate::rows::{Chunks, Kind, Row, Sink, time_of};

/// A query, and how it runs.
pub(crate) type Planned<'a> = (&'a Query, &'a QueryPlan);

/// One chunk on its way to a query, with the rows as wide as their relation.
#[derive(Clone, Copy)]
pub(crate) struct Delivery<'a> {
    pub kinds: &'a [Kind],
    pub cells: &'a [Datum],
    pub width: usize,
    /// Whether the index has already applied the query's filter.
    pub is_filtered: bool,
}

impl<'a> Delivery<'a> {
    #[inline]
    pub fn of(row: &'a Row, is_filtered: bool) -> Self {
        Self { kinds: &[Kind::Current], cells: row, width: row.len(), is_filtered }
    }

    #[inline]
    pub fn rows(self) -> impl Iterator<Item = (Kind, &'a Row)> {
        self.kinds
            .iter()
            .enumerate()
            .map(move |(at, &kind)| (kind, &self.cells[at * self.width..][..self.width]))
    }

    #[inline]
    fn passing(self, input: &'a QueryInput, env: &'a Env<'a>) -> impl Iterator<Item = (Kind, &'a Row)> {
        let filter = input.filter.as_ref().filter(|_| !self.is_filtered);
        self.rows().filter(move |&(kind, row)| kind == Kind::Reset || env.passes(filter, row))
    }
}

/// Memory that the running query works in. All of an engine's units reuse it.
#[derive(Default)]
pub(crate) struct Workspace {
    pub results: Results,
    pub exchange: Exchange,
    narrowed: Vec<Datum>,
    moved: Moved,
    throttled: Chunks,
}

#[derive(Debug)]
pub(crate) enum SourceState {
    Window(WindowState),
    Join(Box<JoinState>),
    Pattern(PatternState),
    Nested(Box<NestedState>),
}

#[derive(Debug)]
pub(crate) struct QueryState {
    pub source: SourceState,
    groups: Groups,
    rate: Option<Box<RateState>>,
    /// The deadline of its timer in the unit's queue. Any other timer of its there is stale.
    pub armed: Timestamp,
}

/// Takes the rows of a query with one input to its selector.
struct Single<'a> {
    after: Option<&'a Expr>,
    selector: Selector<'a>,
}

impl Sink for Single<'_> {
    #[inline]
    fn row(&mut self, kind: Kind, row: &Row, ts: Timestamp) {
        let passes = |after| kind == Kind::Reset || self.selector.env.scope(&[row], ts).holds(after);
        if self.after.is_none_or(passes) {
            self.selector.select(kind, &[row], ts);
        }
    }

    #[inline]
    fn end(&mut self) {
        self.selector.end();
    }
}

const NO_WINDOW: &Windowed =
    &Windowed { before: None, window: None, after: None, expires: false, is_joined: false, index: None };

/// Takes a chunk through an input's filters and window. With `forgets`, a row expires at once if there is none.
#[inline]
fn feed(
    (input, plan, window): (&QueryInput, &Windowed, &mut WindowState),
    (delivery, narrowed): (Delivery<'_>, &mut Vec<Datum>),
    forgets: bool,
    env: &Env<'_>,
    out: &mut impl Sink,
) {
    if !input.items.is_empty() {
        return feed_items((input, plan, window), (delivery, narrowed), forgets, env, out);
    }
    for (kind, row) in delivery.passing(input, env) {
        feed_row((input, plan, window), (kind, row, narrowed), forgets, env, out);
    }
    plan.window.iter().for_each(|kind| window.end(kind, env, out));
    out.end();
}

#[inline(always)]
fn feed_row(
    (input, plan, window): (&QueryInput, &Windowed, &mut WindowState),
    (kind, row, narrowed): (Kind, &Row, &mut Vec<Datum>),
    forgets: bool,
    env: &Env<'_>,
    out: &mut impl Sink,
) {
    narrowed.clear();
    for &column in &input.columns {
        narrowed.push(row[usize::from(column)].clone());
    }
    narrowed.push(Datum::Long(time_of(row)));
    match &plan.window {
        _ if kind != Kind::Reset && !env.passes(plan.before.as_ref(), narrowed) => {}
        Some(kind) => window.insert(kind, narrowed, env, out),
        None => {
            out.row(kind, narrowed, time_of(row));
            if forgets {
                out.row(Kind::Expired, narrowed, time_of(row));
                out.reset();
            }
        }
    }
}

/// Each item is a chunk of its own, as an event would be.
#[inline(never)]
fn feed_items(
    (input, plan, window): (&QueryInput, &Windowed, &mut WindowState),
    (delivery, narrowed): (Delivery<'_>, &mut Vec<Datum>),
    forgets: bool,
    env: &Env<'_>,
    out: &mut impl Sink,
) {
    for (kind, row) in delivery.passing(input, env) {
        itemise(&input.items, &mut row.to_vec(), env, &mut |row| {
            feed_row((input, plan, window), (kind, row, narrowed), forgets, env, out);
            plan.window.iter().for_each(|kind| window.end(kind, env, out));
            out.end();
        });
    }
}

/// Visits the row once for each choice of items, with their cells before its time.
fn itemise(all: &[Items], row: &mut Vec<Datum>, env: &Env<'_>, visit: &mut dyn FnMut(&Row)) {
    let Some((Items { cells, width }, later)) = all.split_first() else { return visit(row) };
    let (cells, width, end) = (env.value(cells, row), usize::from(*width), row.len() - 1);
    let Some(cells) = cells.as_list() else { return };
    for first in (0..cells.len()).step_by(width) {
        env.meter.work(1);
        row.splice(end..end, cells.range(first..first + width).cloned());
        itemise(later, row, env, visit);
        row.drain(end..end + width);
    }
}

impl QueryState {
    pub fn new((query, physical): Planned<'_>, env: &Env<'_>) -> Self {
        let source = match &query.source {
            _ if !matches!(physical.strategy, Strategy::InGraph) => SourceState::Window(WindowState::None),
            Source::Plain => SourceState::Window(WindowState::None),
            Source::Windowed(plan) => SourceState::Window(WindowState::new(plan)),
            Source::Join(sides) => SourceState::Join(Box::new(JoinState([0, 1].map(|slot| {
                match physical.buffered_side == Some(slot) {
                    true => WindowState::Buffered,
                    false => WindowState::new(&sides[usize::from(slot)].windowed),
                }
            })))),
            Source::Pattern(plan) => SourceState::Pattern(PatternState::new(plan, env)),
            Source::Nested(plan) => SourceState::Nested(Box::new(NestedState::new(plan))),
        };
        let rate = query.rate.map(|_| Box::new(RateState::new(env.now)));
        Self { source, groups: Groups::None, rate, armed: NEVER }
    }

    /// Leaves the query's results in the workspace, unless it has `readers`.
    #[inline]
    pub fn receive(
        &mut self,
        planned @ (query, _): Planned<'_>,
        (slot, delivery): (u16, Delivery<'_>),
        env: &Env<'_>,
        (workspace, readers): (&mut Workspace, Option<&mut dyn Readers>),
    ) {
        let readers = readers.map(|readers| readers as &mut dyn Readers);
        let Workspace { results, narrowed, moved, exchange, .. } = workspace;
        let mut selector = Selector::new(planned, &mut self.groups, env, (results, readers));
        let input = &query.inputs[usize::from(slot)];
        let events = delivery
            .passing(input, env)
            .filter(|&(kind, _)| kind == Kind::Current)
            .map(|(_, row)| (slot, row));
        match (&mut self.source, &query.source) {
            (SourceState::Window(window), source) => {
                let plan = if let Source::Windowed(plan) = source { plan } else { NO_WINDOW };
                let mut out = Single { after: plan.after.as_ref(), selector };
                feed((input, plan, window), (delivery, narrowed), false, env, &mut out);
            }
            (SourceState::Join(state), Source::Join(sides)) => {
                let side = &sides[usize::from(slot)];
                let (window, mut out) = state.side(slot.into(), (query, sides), selector);
                feed((input, &side.windowed, window), (delivery, narrowed), !side.is_stored, env, &mut out);
            }
            (SourceState::Pattern(state), Source::Pattern(plan)) => {
                events.for_each(|event| state.receive(plan, event, moved, &mut selector));
            }
            (SourceState::Nested(state), Source::Nested(plan)) => {
                events.for_each(|event| state.receive(plan, event, exchange, &mut selector));
            }
            _ => {}
        }
        if self.rate.is_some() {
            self.throttle(query, env, workspace, false);
        }
    }

    /// Does what is due now, and leaves the results in the workspace.
    pub fn fire(
        &mut self,
        planned @ (query, _): Planned<'_>,
        env: &Env<'_>,
        (workspace, readers): (&mut Workspace, Option<&mut dyn Readers>),
    ) {
        let readers = readers.map(|readers| readers as &mut dyn Readers);
        let mut selector = Selector::new(planned, &mut self.groups, env, (&mut workspace.results, readers));
        match (&mut self.source, &query.source) {
            (SourceState::Window(window), Source::Windowed(plan)) => {
                window.fire(plan, env, &mut Single { after: plan.after.as_ref(), selector });
            }
            (SourceState::Join(state), Source::Join(sides)) => {
                for (slot, side) in sides.iter().enumerate() {
                    let (window, mut out) = state.side(slot, (query, sides), selector.reborrow());
                    window.fire(&side.windowed, env, &mut out);
                }
            }
            (SourceState::Pattern(state), Source::Pattern(plan)) => state.fire(plan, &mut selector),
            (SourceState::Nested(state), Source::Nested(plan)) => state.fire(plan, &mut selector),
            _ => {}
        }
        self.throttle(query, env, workspace, true);
    }

    /// Takes the results in the workspace through the output rate. `is_timer` says that the query's own has fired.
    pub fn throttle(
        &mut self,
        query: &Query,
        env: &Env<'_>,
        Workspace { results, throttled, .. }: &mut Workspace,
        is_timer: bool,
    ) {
        let (Some(state), Some(rate)) = (&mut self.rate, query.rate) else { return };
        throttled.clear(results.chunks.width);
        // A snapshot shows the window as it was just before its time.
        if matches!(rate, Rate::Snapshot(_)) && (is_timer || results.chunks.len() > 0) {
            state.fire((query, rate), env, throttled);
        }
        state.receive((query, rate), &results.chunks, env, throttled);
        // A period ends by its own timer, and never by a row that happens to be handed over just before that.
        if is_timer {
            state.fire((query, rate), env, throttled);
        }
        std::mem::swap(&mut results.chunks, throttled);
    }

    #[inline]
    pub fn deadline(&self, query: &Query) -> Timestamp {
        let of_source = match (&self.source, &query.source) {
            (SourceState::Window(window), Source::Windowed(plan)) => window.deadline(plan),
            (SourceState::Join(state), Source::Join(sides)) => {
                state.0[0].deadline(&sides[0].windowed).min(state.0[1].deadline(&sides[1].windowed))
            }
            (SourceState::Pattern(state), _) => state.deadline(),
            (SourceState::Nested(state), _) => state.deadline(),
            _ => NEVER,
        };
        self.rate.as_ref().map_or(of_source, |rate| rate.deadline().min(of_source))
    }

    /// Its timer at `now` releases what its output rate holds.
    pub fn hasten_rate(&mut self, now: Timestamp) {
        self.rate.iter_mut().for_each(|rate| rate.is_hastened = true);
        self.armed = now;
    }

    /// Notes all that it waits for.
    pub fn note_waits(&self, (query, physical): Planned<'_>, env: &Env<'_>, waits: &mut Waits) {
        let needs = &*physical.needs;
        match (&self.source, &query.source) {
            (SourceState::Pattern(state), Source::Pattern(plan)) => state.note_all(plan, needs, env, waits),
            (SourceState::Nested(state), _) => state.note_all(&physical.gates, needs, waits),
            (SourceState::Join(state), _) => {
                for (number, need) in (0..).zip(needs).filter(|(_, need)| need.wait.is_some()) {
                    let keys = state.0[usize::from(1 - need.slot)]
                        .rows()
                        .filter_map(|row| join::awaited_key(need, row, env));
                    waits.extend(keys.map(|key| (number, key)));
                }
            }
            _ => {}
        }
    }

    /// False if no row of this need, with this key or with any, could do anything now or later, unless the state
    /// notes that it waits again.
    pub fn waits_for(
        &self,
        (query, physical): Planned<'_>,
        need: u16,
        key: Option<&Datum>,
        env: &Env<'_>,
    ) -> bool {
        let need = &physical.needs[usize::from(need)];
        let Some(wait) = &need.wait else { return true };
        match (&self.source, &query.source, &wait.of) {
            (SourceState::Pattern(state), Source::Pattern(plan), of) => state.waits_for(plan, of, key, env),
            (SourceState::Nested(state), Source::Nested(plan), &Waiter::Variable(variable)) => {
                physical.gates[variable].is_none_or(|gate| state.waits_for(plan, gate, key, env.now))
            }
            (SourceState::Join(state), _, Waiter::Partner(value)) => {
                state.0[usize::from(1 - need.slot)].may_hold(value.as_ref().zip(key), env)
            }
            _ => true,
        }
    }

    pub fn has_matches(&self) -> bool {
        match &self.source {
            SourceState::Pattern(state) => state.partials().next().is_some(),
            SourceState::Nested(state) => !state.is_idle(),
            _ => false,
        }
    }

    /// Drops what a pattern's `within` has outlasted. Returns whether there may be more to drop later.
    pub fn sweep(&mut self, query: &Query, now: Timestamp) -> bool {
        match (&mut self.source, &query.source) {
            (SourceState::Pattern(state), Source::Pattern(plan)) => state.sweep(plan, now),
            (SourceState::Nested(state), Source::Nested(plan)) => state.sweep(plan, now),
            _ => false,
        }
    }

    /// Whether a new state would serve as well.
    #[inline]
    pub fn is_idle(&self) -> bool {
        let is_empty = match &self.source {
            SourceState::Window(window) => window.is_idle(),
            SourceState::Join(state) => state.0.iter().all(WindowState::is_idle),
            SourceState::Pattern(state) => state.is_idle(),
            SourceState::Nested(state) => state.is_idle(),
        };
        is_empty && self.groups.is_idle() && self.rate.as_ref().is_none_or(|rate| rate.is_idle())
    }

    pub fn size_bytes(&self, query: &Query, now: Timestamp) -> usize {
        let of_source = match (&self.source, &query.source) {
            (SourceState::Window(window), _) => window.size_bytes(),
            (SourceState::Join(state), _) => state.0.iter().map(|window| 56 + window.size_bytes()).sum(),
            (SourceState::Pattern(state), Source::Pattern(plan)) => state.size_bytes(plan, now),
            (SourceState::Pattern(_), _) => 0,
            (SourceState::Nested(state), _) => state.size_bytes(),
        };
        of_source + self.groups.size_bytes() + self.rate.as_ref().map_or(0, |rate| rate.size_bytes())
    }
}
