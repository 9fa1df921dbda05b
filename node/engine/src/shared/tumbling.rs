//! Aggregates over `lengthBatch` or `timeBatch`, which keep totals and no rows.
//!
//! A query gives each group's last result that passes `having`. So a reader with `having` is offered every row as it
//! comes, and keeps those results. One without needs only each group's last row, which is kept here for all of them.

use std::ops::Range;

use dunlin_plan::{Aggregator, Datum, Expr, Retraction, Window};
use dunlin_protocol::{Timestamp, Type};
use smallvec::SmallVec;

use super::AggregateContext;
use super::fanout::RowScratch;
use super::groups::Groups;
use super::lanes::Lanes;
use super::mailbox::Firing;
use super::passing::{Passing, add_extreme};
use super::reader::Reader;
use super::readers::Readers;
use super::term::Term;
use crate::eval::{Env, Meter, Scope};
use crate::index::View;
use crate::index::kernel::for_each_bit;
use crate::operator::aggregate::{Accumulator, Totals};
use crate::operator::select::Readers as _;
use crate::operator::window::Progress;
use crate::physical::strategy::{Selection, Tumbling};
use crate::rows::{Key, NEVER, Row, set, set_time, size_of_cells};
use crate::state::{StateMismatch, Total};

/// What a group takes besides its key and its totals. The cells of its last row depend on who reads it, so they count
/// as a few.
const GROUP_BYTES: usize = 128;

pub(crate) struct TumblingAggregate {
    pub progress: Progress,
    window: Window,
    batch: Batch,
    pub readers: Readers,
    /// The rows that it has taken in.
    pub rows: u64,
    /// What the meter holds for it while it runs.
    pub credit_bytes: i64,
    pub selection: Selection,
    by_row: Box<ByRow>,
}

/// The groups of the present batch. Thousands of tasks go by, so what most need lies inline.
struct Batch {
    /// The aggregators, each with its column if it has no other argument.
    aggregators: SmallVec<[(Aggregator, u16); 4]>,
    /// Whether it has no keys, and only aggregates that can take rows by a mask.
    is_plain: bool,
    has_keys: bool,
    /// The columns that the readers without `having` read, and then the number of all columns.
    columns: SmallVec<[u16; 8]>,
    width: u16,
    groups: SmallVec<[Group; 1]>,
}

/// What it needs in order to take rows one by one.
struct ByRow {
    keys: Box<[Expr]>,
    numbering: Groups,
    arguments: Box<[Term]>,
    blank: Totals,
}

struct Group {
    totals: Totals,
    /// The time and the `columns` of its last row, unless the readers have made their results of that.
    last: Option<Timestamp>,
    cells: SmallVec<[Datum; 2]>,
}

impl Batch {
    fn make_room(&mut self, groups: usize, blank: &Totals) {
        while self.groups.len() < groups {
            self.groups.push(Group { totals: blank.clone(), last: None, cells: SmallVec::new() });
        }
    }

    #[inline]
    fn keep_last(&mut self, group: usize, view: &View<'_>, row: usize) {
        let group = &mut self.groups[group];
        group.cells.clear();
        self.columns.iter().for_each(|&column| group.cells.push(view.part.datum(column, row)));
        group.last = Some(view.part.ts[row]);
    }

    /// Lends the scope of each group's last row, where the readers have yet to make their results of it.
    #[inline]
    fn for_each_last(
        &self,
        meter: &Meter,
        RowScratch { cells, aggregates }: &mut RowScratch,
        mut read: impl FnMut(&Scope<'_>),
    ) {
        for Group { totals, last, cells: kept } in &self.groups {
            let Some(ts) = *last else { continue };
            if cells.len() != usize::from(self.width) + 1 {
                cells.resize(usize::from(self.width) + 1, Datum::Null);
            }
            self.columns
                .iter()
                .zip(kept)
                .for_each(|(&column, value)| set(&mut cells[usize::from(column)], value.clone()));
            set_time(cells, ts);
            aggregates.clear();
            totals
                .0
                .iter()
                .zip(&self.aggregators)
                .for_each(|(total, &(aggregator, _))| aggregates.push(total.value(aggregator)));
            read(&Scope { aggregates, ..Env::bare(0, meter).scope(&[cells], ts) });
        }
    }
}

impl TumblingAggregate {
    /// `spec` has no parameters.
    pub fn new(
        spec: Tumbling,
        progress: Progress,
        totals: &[(Key, Vec<Total>)],
    ) -> Result<Self, StateMismatch> {
        use Aggregator::{Avg, Count, Max, Min, StdDev, Sum};
        let Tumbling { rows: selection, window, grouping } = spec;
        let arguments: Box<[_]> =
            grouping.aggregates.iter().map(|it| Term::new(it.argument.clone())).collect();
        let pairs =
            || grouping.aggregates.iter().zip(&arguments).map(|(of, term)| (of.aggregator, term.column()));
        let has_keys = !grouping.keys.is_empty();
        let mut batch = Batch {
            aggregators: pairs().map(|(aggregator, column)| (aggregator, column.unwrap_or(0))).collect(),
            is_plain: !has_keys
                && grouping.aggregates.iter().all(|it| it.result_type() != Type::String)
                && pairs().all(|pair| matches!(pair, (Count, _) | (Sum | Avg | StdDev | Min | Max, Some(_)))),
            has_keys,
            columns: SmallVec::new(),
            width: selection.stream.attributes.len() as u16,
            groups: SmallVec::new(),
        };
        let (mut numbering, blank) =
            (Groups::new(&grouping.keys, false, 0), Totals::new(&grouping.aggregates, Retraction::Never));
        for (key, saved) in totals.iter().filter(|_| progress.count > 0) {
            let group = numbering.acquire(key.clone()) as usize;
            batch.make_room(group + 1, &blank);
            batch.groups[group].totals.load(saved)?;
        }
        if !has_keys {
            numbering.acquire(Key::NONE);
            batch.make_room(1, &blank);
        }
        let by_row = Box::new(ByRow { keys: grouping.keys, numbering, arguments, blank });
        Ok(Self {
            progress,
            window,
            batch,
            readers: Readers::default(),
            rows: 0,
            credit_bytes: 0,
            selection,
            by_row,
        })
    }

    pub fn add_reader(&mut self, reader: Reader) -> u32 {
        self.hand_over();
        if reader.select().having.is_none() {
            let columns = &mut self.batch.columns;
            columns.extend_from_slice(reader.columns());
            columns.sort_unstable();
            columns.dedup();
        }
        self.readers.insert(reader)
    }

    /// Has the readers make their results so far, so that they can come, go or move.
    pub fn hand_over(&mut self) {
        self.batch.for_each_last(&Meter::unlimited(), &mut RowScratch::default(), |scope| {
            self.readers.add_for_unconditional(scope)
        });
        self.batch.groups.iter_mut().for_each(|group| group.last = None);
    }

    pub fn save(&self) -> Vec<(Key, Vec<Total>)> {
        let groups =
            self.by_row.numbering.groups.iter().zip(&self.batch.groups).filter(|_| self.progress.count > 0);
        let mut saved: Vec<_> =
            groups.map(|(numbered, group)| (numbered.key.clone(), group.totals.save())).collect();
        saved.sort_unstable_by(|one, other| one.0.cmp(&other.0));
        saved
    }

    /// What a reader has selected from this batch so far.
    pub fn selection(&self, reader: &Reader) -> Vec<(Key, Box<Row>)> {
        let mut selection = reader.selection();
        if reader.select().having.is_none() {
            self.batch.for_each_last(&Meter::unlimited(), &mut RowScratch::default(), |scope| {
                selection.insert(scope.key(&self.by_row.keys), reader.result(scope));
            });
        }
        selection.into_iter().collect()
    }

    #[inline]
    pub fn takes_masks(&self) -> bool {
        self.batch.is_plain && !self.readers.has_conditions()
    }

    #[inline]
    pub fn deadline(&self) -> Timestamp {
        self.progress.end.filter(|_| self.progress.count > 0).unwrap_or(NEVER)
    }

    /// Takes the rows that pass, if the slice has any of its stream, and then lets the step's time pass.
    pub fn run(&mut self, input: Option<(&View<'_>, Passing<'_>)>, context: &mut AggregateContext<'_, '_>) {
        let timeline = context.timeline;
        if let Some((view, passing)) = input {
            let (part, mut from) = (view.part, 0);
            while let Some(first) = passing.first(from..part.len()) {
                let now = timeline.at(part.position(first));
                self.fire(now, context);
                let fitting = self.progress.admit(&self.window, now, false);
                let count;
                (count, from) = match self.progress.end {
                    Some(end) => {
                        let to = if timeline.end() < end {
                            part.len()
                        } else {
                            part.rows_before(timeline.position_of(end))
                        };
                        (passing.count(first..to), to)
                    }
                    None => passing.take(first..part.len(), fitting),
                };
                (self.progress.count, self.rows) = (self.progress.count + count, self.rows + count as u64);
                match self.takes_masks() {
                    true => self.add_by_mask(view, passing, first..from, count),
                    false => self.add_rows(view, passing, first..from, context),
                }
                if count == fitting {
                    self.close(part.position(from - 1), NEVER, context);
                }
            }
        }
        self.fire(timeline.end(), context);
    }

    #[inline]
    fn fire(&mut self, now: Timestamp, context: &mut AggregateContext<'_, '_>) {
        let deadline = self.deadline();
        if deadline <= now {
            self.close(context.timeline.position_of(deadline), deadline, context);
            self.progress.renew(&self.window, deadline);
        }
    }

    /// Adds the `count` rows that pass within `rows`.
    fn add_by_mask(&mut self, view: &View<'_>, passing: Passing<'_>, rows: Range<usize>, count: usize) {
        let batch = &mut self.batch;
        batch.keep_last(0, view, passing.last(rows.clone()).unwrap_or(rows.start));
        for (total, &(aggregator, column)) in batch.groups[0].totals.0.iter_mut().zip(&batch.aggregators) {
            match aggregator {
                Aggregator::Count => total.change(aggregator, &Datum::Null, count as i64),
                Aggregator::Min | Aggregator::Max => {
                    add_extreme((aggregator, total), (view, column), passing, rows.clone(), count)
                }
                _ => {
                    let mut add = |row| total.change(aggregator, &view.part.datum(column, row), 1);
                    passing.words(rows.clone()).for_each(|(base, word)| for_each_bit(word, base, &mut add));
                }
            }
        }
    }

    fn add_rows(
        &mut self,
        view: &View<'_>,
        passing: Passing<'_>,
        within: Range<usize>,
        context: &mut AggregateContext<'_, '_>,
    ) {
        let mut rows = Vec::with_capacity(passing.count(within.clone()));
        passing.words(within).for_each(|(base, word)| for_each_bit(word, base, |row| rows.push(row as u16)));
        let (mut groups, mut arguments) = (Vec::with_capacity(rows.len()), Vec::new());
        self.by_row.numbering.number(view, &rows, &mut groups);
        self.by_row.arguments.iter().for_each(|term| term.gather(view, &rows, &mut arguments));
        context.meter.credit_bytes.set(self.credit_bytes);
        let mut first = 0;
        while first < rows.len() {
            // The state must be measured after the same row, however the rows come.
            let end = self.affordable(&groups, &arguments, first, context.meter);
            self.add_totals(
                &groups[first..end],
                arguments.chunks(rows.len()).map(|all| &all[first..end]),
                context.values,
            );
            if self.readers.has_conditions() {
                let lanes = Lanes { view, rows: &rows[first..end], values: context.values };
                self.readers
                    .fanout(context.destinations, context.meter)
                    .offer_part_of_batch(&lanes, context.row);
            }
            if context.meter.is_audit_due() {
                let position = view.part.position(rows[end - 1].into());
                self.readers.begin(Firing::at(position, NEVER), context.timeline.cause(position, NEVER, 0));
                context.meter.audit(|| self.size_bytes());
            }
            first = end;
        }
        self.credit_bytes = context.meter.credit_bytes.get();
        if !self.readers.unconditional.is_empty() {
            groups.iter().for_each(|&group| self.batch.groups[group as usize].last = None);
            for (&group, &row) in groups.iter().zip(&rows).rev() {
                if self.batch.groups[group as usize].last.is_none() {
                    self.batch.keep_last(group as usize, view, row.into());
                }
            }
        }
    }

    /// Charges for the rows from `first` on, up to the one that uses the credit up. Returns the row after that.
    fn affordable(&mut self, groups: &[u32], arguments: &[Datum], first: usize, meter: &Meter) -> usize {
        let ByRow { numbering, blank, .. } = &*self.by_row;
        let growing = blank
            .0
            .iter()
            .zip(arguments.chunks(groups.len()))
            .filter(|(total, _)| total.growth_bytes(&Datum::Null) > 0);
        let growing: SmallVec<[(&Accumulator, &[Datum]); 2]> = growing.collect();
        if growing.is_empty() && numbering.groups.len() == self.batch.groups.len() {
            return groups.len();
        }
        let is_last = |&row: &usize| {
            if groups[row] as usize >= self.batch.groups.len() {
                self.batch.make_room(groups[row] as usize + 1, blank);
                meter.store(
                    GROUP_BYTES
                        + size_of_cells(numbering.groups[groups[row] as usize].key.parts())
                        + blank.size_bytes(),
                );
            }
            growing.iter().for_each(|(total, values)| meter.store(total.growth_bytes(&values[row])));
            meter.is_audit_due()
        };
        (first..groups.len()).find(is_last).map_or(groups.len(), |last| last + 1)
    }

    /// Leaves each aggregate's value after each row, if any reader looks at those.
    fn add_totals<'a>(
        &mut self,
        groups: &[u32],
        arguments: impl Iterator<Item = &'a [Datum]>,
        values: &mut Vec<Datum>,
    ) {
        let (Batch { aggregators, groups: all, .. }, is_read) =
            (&mut self.batch, self.readers.has_conditions());
        let all = &mut all[..];
        values.clear();
        for (place, (&(aggregator, _), arguments)) in aggregators.iter().zip(arguments).enumerate() {
            for (&group, argument) in groups.iter().zip(arguments) {
                let total = &mut all[group as usize].totals.0[place];
                total.change(aggregator, argument, 1);
                if is_read {
                    values.push(total.value(aggregator));
                }
            }
        }
    }

    fn close(&mut self, position: usize, deadline: Timestamp, context: &mut AggregateContext<'_, '_>) {
        self.readers.begin(Firing::at(position, deadline), context.timeline.cause(position, deadline, 0));
        context.meter.start_event();
        let mut fanout = self.readers.fanout(context.destinations, context.meter);
        match self.batch.has_keys {
            true => self.batch.for_each_last(context.meter, context.row, |scope| {
                fanout.readers.add_for_unconditional(scope)
            }),
            false => self.batch.for_each_last(context.meter, context.row, |scope| fanout.only_row(scope)),
        }
        fanout.end();
        self.progress.count = 0;
        if self.batch.has_keys {
            self.batch.groups = SmallVec::new();
            self.by_row.numbering = Groups::new(&self.by_row.keys, false, 0);
        } else {
            self.batch.groups[0].totals.reset();
            self.batch.groups[0].last = None;
        }
    }

    pub fn size_bytes(&self) -> usize {
        let groups = self.by_row.numbering.groups.iter().zip(&self.batch.groups);
        groups
            .map(|(numbered, group)| {
                GROUP_BYTES + size_of_cells(numbered.key.parts()) + group.totals.size_bytes()
            })
            .sum()
    }
}
