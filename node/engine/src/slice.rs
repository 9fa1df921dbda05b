//! Cuts what is pushed into slices that fit the cache. The engine takes one slice at a time.

use std::borrow::Cow;
use std::cell::RefCell;
use std::ops::Range;

use dunlin_plan::Datum;
use dunlin_protocol::{Batch, Column, Dictionary, Events, NO_TIME, Timestamp, UnitId, Value, Values};
use hashbrown::HashMap;

use crate::packed::Packed;
use crate::rows::set;

/// Positions and rows within a slice must fit 16 bits.
pub(crate) const MAX_EVENTS: usize = 4096;

/// When pushed events arrived, which is the clock of apps that are not in playback.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    /// All of them at this time.
    At(Timestamp),
    /// Each at its own `ts`.
    AtTs,
}

/// Consecutive events. Each definition of a stream has at most one part in it, and those of one stream have the same events.
#[derive(Default)]
pub(crate) struct Slice<'a> {
    pub parts: Vec<StreamRows<'a>>,
    pub len: usize,
    /// By position, or empty.
    pub origins: &'a [UnitId],
}

/// The rows of one stream in a slice. They are counted from 0, wherever they lie in their batch.
pub(crate) struct StreamRows<'a> {
    pub batch: &'a Batch,
    pub first: usize,
    pub ts: &'a [Timestamp],
    /// Whether those never decrease.
    is_in_order: bool,
    /// Where each row stands in the slice. Empty if the slice has no other part.
    positions: Vec<u16>,
    /// By the address of a dictionary and a code, so that rows with one long string share one allocation.
    long_texts: RefCell<HashMap<(usize, u32), Datum>>,
    /// By the address of its value, so that all rules share the reading of a list or a map.
    collections: RefCell<HashMap<usize, Datum>>,
}

impl<'a> StreamRows<'a> {
    fn new(batch: &'a Batch, rows: Range<usize>, times: &'a Times<'a>, positions: Vec<u16>) -> Self {
        let (first, ts, is_in_order) = (rows.start, &times.ts[rows], times.is_in_order);
        Self {
            batch,
            first,
            ts,
            is_in_order,
            positions,
            long_texts: RefCell::default(),
            collections: RefCell::default(),
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.ts.len()
    }

    #[inline]
    pub fn position(&self, row: usize) -> usize {
        self.positions.get(row).map_or(row, |&position| position.into())
    }

    pub fn latest(&self) -> Option<Timestamp> {
        if self.is_in_order { self.ts.last().copied() } else { self.ts.iter().copied().max() }
    }

    /// Whether it is a whole slice, in the order of time.
    pub fn is_a_timeline(&self) -> bool {
        self.is_in_order && self.positions.is_empty()
    }

    /// The number of rows that stand before `position`.
    pub fn rows_before(&self, position: usize) -> usize {
        match self.positions.is_empty() {
            true => position.min(self.len()),
            false => self.positions.partition_point(|&other| usize::from(other) < position),
        }
    }

    #[inline]
    pub fn column(&self, column: u16) -> &Column {
        &self.batch.columns()[usize::from(column)]
    }

    #[inline(always)]
    pub fn datum(&self, column: u16, row: usize) -> Datum {
        let (column, row) = (self.column(column), self.first + row);
        if column.is_null(row) {
            return Datum::Null;
        }
        match &column.values {
            Values::Absent => Datum::Null,
            Values::Bool(values) => Datum::bool(values[row]),
            Values::Int(values) => Datum::int(values[row]),
            Values::Long(values) => Datum::Long(values[row]),
            Values::Float(values) => Datum::float(values[row]),
            Values::Double(values) => Datum::double(values[row]),
            Values::String { codes, dictionary } => Datum::short(dictionary.get(codes[row]))
                .unwrap_or_else(|| self.long_text(dictionary, codes[row])),
            Values::Object(values) => self.object(&values[row]),
        }
    }

    /// Whether a cell that is not null has this value. A long string is compared where it lies.
    #[inline]
    pub fn has(&self, column: u16, row: usize, value: &Datum) -> bool {
        match &self.column(column).values {
            Values::String { codes, dictionary } => {
                value.as_bytes() == Some(dictionary.get(codes[self.first + row]).as_bytes())
            }
            _ => self.datum(column, row) == *value,
        }
    }

    /// Appends a column's values in some rows.
    pub fn gather(&self, column: u16, rows: &[u16], to: &mut Vec<Datum>) {
        let (cells, rows) = (self.column(column), rows.iter().map(|&row| usize::from(row)));
        match &cells.values {
            Values::Int(values) if cells.nulls.is_empty() => {
                to.extend(rows.map(|row| Datum::int(values[self.first + row])))
            }
            Values::Long(values) if cells.nulls.is_empty() => {
                to.extend(rows.map(|row| Datum::Long(values[self.first + row])))
            }
            Values::Double(values) if cells.nulls.is_empty() => {
                to.extend(rows.map(|row| Datum::double(values[self.first + row])));
            }
            _ => to.extend(rows.map(|row| self.datum(column, row))),
        }
    }

    #[inline]
    pub fn packed_at(&self, column: u16, row: usize) -> Packed {
        match &self.column(column).values {
            Values::String { codes, dictionary } if !self.column(column).is_null(self.first + row) => {
                Packed::of_text(dictionary.get(codes[self.first + row]))
            }
            _ => Packed::of(&self.datum(column, row)),
        }
    }

    pub fn pack(&self, column: u16) -> Vec<Packed> {
        let (cells, rows) = (self.column(column), self.first..self.first + self.len());
        let mut packed: Vec<_> = match &cells.values {
            Values::Int(values) => {
                values[rows.clone()].iter().map(|&value| Packed::of(&Datum::int(value))).collect()
            }
            Values::Long(values) => {
                values[rows.clone()].iter().map(|&value| Packed::of(&Datum::Long(value))).collect()
            }
            Values::Double(values) => {
                values[rows.clone()].iter().map(|&value| Packed::of(&Datum::double(value))).collect()
            }
            Values::String { codes, dictionary } if dictionary.len() <= 2 * self.len() => {
                let by_code: Vec<_> =
                    (0..dictionary.len() as u32).map(|code| Packed::of_text(dictionary.get(code))).collect();
                codes[rows.clone()].iter().map(|&code| by_code[code as usize]).collect()
            }
            Values::String { codes, dictionary } => {
                codes[rows.clone()].iter().map(|&code| Packed::of_text(dictionary.get(code))).collect()
            }
            _ => (0..self.len()).map(|row| Packed::of(&self.datum(column, row))).collect(),
        };
        for (value, _) in
            packed.iter_mut().zip(cells.nulls.get(rows).unwrap_or_default()).filter(|(_, is_null)| **is_null)
        {
            *value = Packed::default();
        }
        packed
    }

    fn object(&self, value: &Value) -> Datum {
        if !matches!(value, Value::Set(_)) {
            return value.clone().into();
        }
        let mut known = self.collections.borrow_mut();
        known.entry(std::ptr::from_ref(value).addr()).or_insert_with(|| value.clone().into()).clone()
    }

    fn long_text(&self, dictionary: &Dictionary, code: u32) -> Datum {
        let mut known = self.long_texts.borrow_mut();
        known
            .entry((std::ptr::from_ref(dictionary).addr(), code))
            .or_insert_with(|| dictionary.get(code).into())
            .clone()
    }

    /// Makes `cells` as wide as the stream's rows, and sets these columns and the time.
    #[inline]
    pub fn load(&self, row: usize, columns: &[u16], cells: &mut Vec<Datum>) {
        let width = self.batch.columns().len();
        if cells.len() != width + 1 {
            cells.resize(width + 1, Datum::Null);
        }
        for &column in columns {
            set(&mut cells[usize::from(column)], self.datum(column, row));
        }
        set(&mut cells[width], Datum::Long(self.ts[row]));
    }
}

/// The times of a batch's rows.
pub(crate) struct Times<'a> {
    ts: Cow<'a, [Timestamp]>,
    /// Whether they are known never to decrease.
    is_in_order: bool,
}

/// Whether times are not negative and never decrease. Subtracting, unlike comparing, has vector instructions on every
/// processor.
fn are_in_order(ts: &[Timestamp]) -> bool {
    let steps = ts.iter().zip(ts.iter().skip(1)).map(|(one, next)| next.wrapping_sub(*one) | next);
    steps.fold(ts.first().copied().unwrap_or(0), |signs, step| signs | step) >= 0
}

/// The times of each batch. A row without one gets the time of its arrival, given the clock so far.
pub(crate) fn times(events: &Events, arrival: Arrival, clock: Timestamp) -> Vec<Times<'_>> {
    let batches = events.batches().iter();
    let mut times: Vec<_> =
        batches.map(|batch| Times { ts: batch.ts().into(), is_in_order: are_in_order(batch.ts()) }).collect();
    if times.iter().any(|times| !times.is_in_order && times.ts.contains(&NO_TIME)) {
        let mut now = clock;
        for (batch, row) in events.rows() {
            let ts = &mut times[batch].ts.to_mut()[row];
            now = now.max(if let Arrival::At(stamp) = arrival { stamp } else { *ts });
            if *ts == NO_TIME {
                *ts = if now == NO_TIME { 0 } else { now };
            }
        }
    }
    times
}

/// `views` are batches under other definitions, each with the position of the original.
pub(crate) fn for_each_slice<'a>(
    (events, views): (&'a Events, &'a [(usize, Batch)]),
    times: &'a [Times<'a>],
    origins: &'a [UnitId],
    mut visit: impl FnMut(&Slice<'a>),
) {
    let batches = events.batches();
    let mut done = 0;
    let mut finish = |mut parts: Vec<StreamRows<'a>>, len| {
        for (original, batch) in views {
            let same = parts.iter().find(|part| std::ptr::eq(part.batch, &batches[*original]));
            let rows = same.map(|it| (it.first..it.first + it.len(), it.positions.clone()));
            parts.extend(
                rows.map(|(rows, positions)| StreamRows::new(batch, rows, &times[*original], positions)),
            );
        }
        visit(&Slice { parts, len, origins: origins.get(done..done + len).unwrap_or_default() });
        done += len;
    };
    if events.order().is_empty() {
        for (batch, times) in batches.iter().zip(times) {
            for first in (0..batch.len()).step_by(MAX_EVENTS) {
                let rows = first..batch.len().min(first + MAX_EVENTS);
                finish(vec![StreamRows::new(batch, rows.clone(), times, Vec::new())], rows.len());
            }
        }
        return;
    }
    let mut next_rows = vec![0; batches.len()];
    let mut parts_by_batch = vec![usize::MAX; batches.len()];
    let mut rest = events.order();
    while !rest.is_empty() {
        let mut members: Vec<(usize, Vec<u16>)> = Vec::new();
        let mut len = 0;
        for batch in rest.iter().take(MAX_EVENTS).map(|&batch| batch as usize) {
            if parts_by_batch[batch] == usize::MAX {
                let stream = &batches[batch].schema().stream;
                if members.iter().any(|&(other, _)| batches[other].schema().stream == *stream) {
                    break;
                }
                parts_by_batch[batch] = members.len();
                members.push((batch, Vec::with_capacity(64)));
            }
            members[parts_by_batch[batch]].1.push(len as u16);
            len += 1;
        }
        let part = |(batch, positions): (usize, Vec<u16>)| {
            let first = next_rows[batch];
            (parts_by_batch[batch], next_rows[batch]) = (usize::MAX, first + positions.len());
            StreamRows::new(&batches[batch], first..next_rows[batch], &times[batch], positions)
        };
        finish(members.into_iter().map(part).collect(), len);
        rest = &rest[len..];
    }
}
