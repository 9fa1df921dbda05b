//! One query, or in a partition its copy for one key: a source, a selector and an output rate.

use std::mem::take;

use dunlin_plan::{Datum, Items, Query, QueryInput, Side, Source, Windowed};
use dunlin_protocol::Timestamp;

use super::expr::World;
use super::nested::NestedMatcher;
use super::pattern::Matcher;
use super::rate::Throttle;
use super::select::{Kind, Selector};
use super::window::{self, Contents};
use super::{Row, Signal, stamped, time_of};

#[derive(Default)]
pub struct Running {
    /// By slot.
    windows: [Option<Box<dyn Contents>>; 2],
    pattern: Option<Matcher>,
    nested: Option<NestedMatcher>,
    selector: Selector,
    throttle: Throttle,
}

impl Running {
    pub fn new(query: &Query, now: Timestamp) -> Self {
        let mut running = Self { throttle: Throttle::new(now), ..Self::default() };
        match &query.source {
            Source::Plain => {}
            Source::Windowed(plan) => running.windows[0] = window::open(plan),
            Source::Join(sides) => {
                running.windows = sides.each_ref().map(|side| window::open(&side.windowed))
            }
            Source::Pattern(plan) => running.pattern = Some(Matcher::new(plan, now)),
            Source::Nested(plan) => running.nested = Some(NestedMatcher::new(plan)),
        }
        running
    }

    /// Takes a chunk, and returns the chunks of results.
    pub fn receive(&mut self, query: &Query, slot: u16, chunk: &[Signal], world: World<'_>) -> Vec<Vec<Row>> {
        let (input, side) = (&query.inputs[usize::from(slot)], usize::from(slot));
        let signals = match &query.source {
            Source::Plain => self.enter(side, (input, &Windowed::default()), false, chunk, world),
            Source::Windowed(plan) => self.enter(side, (input, plan), false, chunk, world),
            Source::Join(sides) => {
                self.enter(side, (input, &sides[side].windowed), !sides[side].is_stored, chunk, world)
            }
            Source::Pattern(_) | Source::Nested(_) => {
                for signal in chunk {
                    let row = &match signal {
                        Signal::Current(row) => row.clone(),
                        Signal::Delayed(row, ts) => stamped(row, *ts),
                        Signal::Expired(..) | Signal::Reset | Signal::End => continue,
                    };
                    if world.passes(&input.filter, row) {
                        self.pattern.iter_mut().for_each(|pattern| pattern.receive(slot, row, world));
                        let nested = self.nested.as_mut().map(|nested| nested.receive(slot, row, world));
                        self.select_matches(query, nested.unwrap_or_default(), time_of(row), world);
                    }
                }
                Vec::new()
            }
        };
        self.select_rows(query, side, signals, world);
        self.results(query, world, false)
    }

    pub fn deadline(&self) -> Option<Timestamp> {
        let windows = self.windows.iter().flatten().map(|window| window.deadline());
        let patterns =
            self.pattern.iter().map(Matcher::deadline).chain(self.nested.iter().map(NestedMatcher::deadline));
        windows.chain(patterns).chain([self.throttle.deadline]).flatten().min()
    }

    /// Does what is due now, and returns the chunks of results.
    pub fn fire(&mut self, query: &Query, world: World<'_>) -> Vec<Vec<Row>> {
        for side in 0..2 {
            let signals = window::fire(&mut self.windows[side], world.now);
            self.select_rows(query, side, signals, world);
        }
        self.pattern.iter_mut().for_each(|pattern| pattern.fire(world));
        let nested = self.nested.as_mut().map(|nested| nested.fire(world));
        self.select_matches(query, nested.unwrap_or_default(), world.now, world);
        self.results(query, world, true)
    }

    /// Takes a chunk through the filters and the window of one input. With `forgets`, a row expires at once if
    /// there is no window.
    fn enter(
        &mut self,
        side: usize,
        (input, plan): (&QueryInput, &Windowed),
        forgets: bool,
        chunk: &[Signal],
        world: World<'_>,
    ) -> Vec<Signal> {
        if input.items.is_empty() {
            return self.enter_rows(side, (input, plan), forgets, chunk, world);
        }
        let whole = |signal: &Signal| match signal {
            Signal::Current(row) => Some(row.clone()),
            Signal::Delayed(row, ts) => Some(stamped(row, *ts)),
            Signal::Expired(..) | Signal::Reset | Signal::End => None,
        };
        let mut rows: Vec<_> =
            chunk.iter().filter_map(whole).filter(|row| world.passes(&input.filter, row)).collect();
        for Items { cells, width } in &input.items {
            let repeat = |row: Row| {
                let cells = Vec::from(world.value(cells, &row).as_list().cloned().unwrap_or_default());
                let (attributes, time) = row.split_at(row.len() - 1);
                cells
                    .chunks(usize::from(*width))
                    .map(|added| [attributes, added, time].concat())
                    .collect::<Vec<_>>()
            };
            rows = rows.into_iter().flat_map(repeat).collect();
        }
        let chunks = rows.into_iter().map(|row| [Signal::Current(row)]);
        chunks.flat_map(|chunk| self.enter_rows(side, (input, plan), forgets, &chunk, world)).collect()
    }

    fn enter_rows(
        &mut self,
        side: usize,
        (input, plan): (&QueryInput, &Windowed),
        forgets: bool,
        chunk: &[Signal],
        world: World<'_>,
    ) -> Vec<Signal> {
        let mut out = Vec::new();
        for signal in chunk {
            let (whole, is_current) = match signal {
                Signal::Current(row) => (row.clone(), true),
                Signal::Expired(row, ts) => (stamped(row, *ts), false),
                Signal::Delayed(row, ts) => (stamped(row, *ts), true),
                Signal::Reset | Signal::End => {
                    out.push(signal.clone());
                    continue;
                }
            };
            let (columns, ts) =
                (input.columns.iter().map(|&at| whole[usize::from(at)].clone()), time_of(&whole));
            let row: Row = columns.chain([Datum::Long(ts)]).collect();
            match &mut self.windows[side] {
                _ if !world.passes(&input.filter, &whole) || !world.passes(&plan.before, &row) => {}
                Some(window) => window.insert(row, world, &mut out),
                None if forgets => {
                    out.extend([Signal::Current(row.clone()), Signal::Expired(row, ts), Signal::Reset])
                }
                None if is_current => out.push(Signal::Current(row)),
                None => out.push(Signal::Expired(row, ts)),
            }
        }
        self.windows[side].iter_mut().for_each(|window| window.end_chunk(world.now, &mut out));
        out.push(Signal::End);
        out
    }

    /// Takes what the window of one input has given to the selector.
    fn select_rows(&mut self, query: &Query, side: usize, signals: Vec<Signal>, world: World<'_>) {
        let join = if let Source::Join(sides) = &query.source { Some(&**sides) } else { None };
        for signal in signals
            .into_iter()
            .filter(|_| join.is_none_or(|sides| sides[side].triggers && query.idle_side() != Some(side)))
        {
            let (kind, ts, row) = match signal {
                Signal::Current(row) => (Kind::Current, time_of(&row), row),
                Signal::Delayed(row, ts) => (Kind::Current, ts, row),
                Signal::Expired(row, ts) => (Kind::Expired, ts, row),
                // A named window takes its rows out of a join one by one.
                Signal::Reset if join.is_some_and(|sides| sides[side].is_stored) => continue,
                Signal::Reset => {
                    self.selector.reset(query);
                    continue;
                }
                Signal::End if join.is_some() => continue,
                Signal::End => {
                    self.selector.end_chunk(query);
                    continue;
                }
            };
            let fails = |after| !world.scope(&[&row], ts).holds(after);
            match &query.source {
                Source::Join(sides) => self.join(query, (sides, side), (kind, &row, ts), world),
                Source::Windowed(plan) if plan.after.as_ref().is_some_and(fails) => {}
                _ => self.selector.select(query, kind, &[&row], ts, world),
            }
        }
    }

    /// A row that comes or goes meets all that the other side holds. Its results are a chunk of their own.
    fn join(
        &mut self,
        query: &Query,
        (sides, side): (&[Side; 2], usize),
        (kind, row, ts): (Kind, &[Datum], Timestamp),
        world: World<'_>,
    ) {
        let (own, other) = (&sides[side], &sides[1 - side]);
        if !world.passes(&own.windowed.after, row) {
            return;
        }
        let mut partners = self.windows[1 - side].as_ref().map(|window| window.rows()).unwrap_or_default();
        if other.is_stored {
            partners.clone_from(&world.stored[other.lookup.store as usize]);
            let filters = [&query.inputs[1 - side].filter, &other.windowed.before];
            partners.retain(|partner| filters.iter().all(|filter| world.passes(filter, partner)));
        }
        let pair = |partner| if side == 0 { [row, partner] } else { [partner, row] };
        let mut pairs: Vec<_> = partners
            .iter()
            .filter(|it| world.passes(&other.windowed.after, it))
            .map(|it| pair(&it[..]))
            .collect();
        pairs.retain(|pair| world.scope(pair, ts).holds(other.lookup.condition()));
        if pairs.is_empty() && own.is_outer {
            pairs.push(pair(&[]));
        }
        pairs.iter().for_each(|pair| self.selector.select(query, kind, pair, ts, world));
        self.selector.end_chunk(query);
    }

    /// Each finished match is a chunk of its own.
    fn select_matches(&mut self, query: &Query, nested: Vec<Vec<Row>>, ts: Timestamp, world: World<'_>) {
        let plain = self.pattern.iter_mut().flat_map(|pattern| take(&mut pattern.matches));
        for slots in plain.map(|registers| vec![registers]).chain(nested) {
            let slots: Vec<_> = slots.iter().map(Vec::as_slice).collect();
            self.selector.select(query, Kind::Current, &slots, ts, world);
            self.selector.end_chunk(query);
        }
    }

    fn results(&mut self, query: &Query, world: World<'_>, is_timer: bool) -> Vec<Vec<Row>> {
        let chunks = self.selector.take_chunks();
        match query.rate {
            Some(rate) => self.throttle.pass((&query.select, rate), chunks, world, is_timer),
            None => chunks.into_iter().map(|chunk| chunk.into_iter().map(|it| it.row).collect()).collect(),
        }
    }
}
