//! Rows, as operators pass and keep them: slices of cells that lie end to end, each with its time last.

use std::collections::VecDeque;
use std::ops::Range;

use dunlin_plan::Datum;
use dunlin_protocol::Timestamp;
use serde::{Deserialize, Serialize};

/// A hash map whose order follows from what was done to it, and not from the hashes.
pub(crate) type OrderedMap<K, V> = indexmap::IndexMap<K, V, hashbrown::DefaultHashBuilder>;

pub(crate) type Row = [Datum];

/// A deadline that never comes.
pub(crate) const NEVER: Timestamp = Timestamp::MAX;

#[inline]
pub(crate) fn time_of(row: &Row) -> Timestamp {
    if let Some(&Datum::Long(time)) = row.last() { time } else { 0 }
}

/// An assignment would park `value` in memory while the old one is dropped, and stall on reading it back.
#[inline(always)]
pub(crate) fn set(cell: &mut Datum, value: Datum) {
    drop(std::mem::replace(cell, value));
}

#[inline]
pub(crate) fn set_time(row: &mut Row, time: Timestamp) {
    if let Some(last) = row.last_mut() {
        set(last, Datum::Long(time));
    }
}

#[inline]
pub(crate) fn size_of_cells(cells: &[Datum]) -> usize {
    cells.iter().map(Datum::size_bytes).sum()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Current,
    Expired,
    /// Aggregates start afresh. The row's cells mean nothing.
    Reset,
}

/// What rows are grouped by.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum Key {
    One(Datum),
    Many(Box<[Datum]>),
}

impl Key {
    pub const NONE: Key = Key::One(Datum::Null);

    pub fn parts(&self) -> &[Datum] {
        match self {
            Key::One(only) => std::slice::from_ref(only),
            Key::Many(parts) => parts,
        }
    }

    pub fn of(mut parts: impl ExactSizeIterator<Item = Datum>) -> Self {
        if parts.len() > 1 { Key::Many(parts.collect()) } else { Key::One(parts.next().unwrap_or_default()) }
    }

    pub fn size_bytes(&self) -> usize {
        match self {
            Key::One(only) => 8 + only.size_bytes(),
            Key::Many(parts) => 24 + size_of_cells(parts),
        }
    }
}

/// Where an operator puts its rows. Those between two calls of `end` are one chunk.
pub(crate) trait Sink {
    fn row(&mut self, kind: Kind, row: &Row, ts: Timestamp);
    fn end(&mut self);

    #[inline]
    fn current(&mut self, row: &Row) {
        self.row(Kind::Current, row, time_of(row));
    }

    fn reset(&mut self) {
        self.row(Kind::Reset, &[], 0);
    }
}

/// Rows of one width, cut into chunks.
#[derive(Clone, Debug, Default)]
pub(crate) struct Chunks {
    pub width: usize,
    pub cells: Vec<Datum>,
    pub kinds: Vec<Kind>,
    /// The group of each row, where a query has `group by`.
    pub keys: Vec<Key>,
    /// The number of rows up to the end of each finished chunk.
    pub ends: Vec<usize>,
}

impl Chunks {
    #[inline]
    pub fn clear(&mut self, width: usize) {
        self.width = width;
        self.cells.clear();
        self.kinds.clear();
        self.keys.clear();
        self.ends.clear();
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.kinds.len()
    }

    #[inline]
    pub fn get(&self, row: usize) -> &Row {
        &self.cells[row * self.width..][..self.width]
    }

    /// The first row of the chunk that is not finished yet.
    #[inline]
    pub fn open_from(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    #[inline]
    pub fn chunk(&self, chunk: usize) -> Range<usize> {
        chunk.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[chunk]
    }

    /// Keeps only these rows of the open chunk, in this order.
    pub fn rearrange(&mut self, rows: &[usize]) {
        let from = self.open_from();
        let cells: Vec<_> = rows.iter().flat_map(|&row| self.get(row)).cloned().collect();
        let kinds: Vec<_> = rows.iter().map(|&row| self.kinds[row]).collect();
        let keys: Vec<_> = rows.iter().filter_map(|&row| self.keys.get(row).cloned()).collect();
        self.cells.splice(from * self.width.., cells);
        self.kinds.splice(from.., kinds);
        self.keys.splice(from.min(self.keys.len()).., keys);
    }
}

impl Sink for Chunks {
    fn row(&mut self, kind: Kind, row: &Row, ts: Timestamp) {
        self.kinds.push(kind);
        self.cells.extend_from_slice(row);
        self.cells.resize(self.kinds.len() * self.width, Datum::Null);
        set_time(&mut self.cells, ts);
    }

    #[inline]
    fn end(&mut self) {
        if self.len() > self.open_from() {
            self.ends.push(self.len());
        }
    }
}

/// Rows that leave in the order in which they came.
#[derive(Debug, Default)]
pub(crate) struct Queue {
    width: u32,
    /// The cells before this one have left. They are dropped once they are half of all.
    head: usize,
    cells: Vec<Datum>,
    index: Option<Box<QueueIndex>>,
}

/// The rows of a queue by the value of one column, for a join. Rows are numbered from the first ever.
#[derive(Debug)]
struct QueueIndex {
    column: u16,
    first: u64,
    next: u64,
    rows: OrderedMap<Datum, VecDeque<u64>>,
}

impl Queue {
    pub fn indexed_by(column: Option<u16>) -> Self {
        let index = |column| Box::new(QueueIndex { column, first: 0, next: 0, rows: OrderedMap::default() });
        Self { index: column.map(index), ..Self::default() }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.head == self.cells.len()
    }

    #[inline]
    pub fn len(&self) -> usize {
        (self.cells.len() - self.head) / self.width.max(1) as usize
    }

    #[inline]
    pub fn front(&self) -> Option<&Row> {
        (!self.is_empty()).then(|| &self.cells[self.head..][..self.width as usize])
    }

    pub fn rows(&self) -> std::slice::ChunksExact<'_, Datum> {
        self.cells[self.head..].chunks_exact(self.width.max(1) as usize)
    }

    /// The rows, or only those that have the value which `key` gives for the indexed column.
    pub fn candidates(&self, key: impl FnOnce(u16) -> Option<Datum>, visit: &mut dyn FnMut(&Row)) {
        let Some((index, key)) = self.index.as_ref().and_then(|index| Some((index, key(index.column)?)))
        else {
            return self.rows().for_each(visit);
        };
        let width = self.width as usize;
        for number in index.rows.get(&key).into_iter().flatten() {
            visit(&self.cells[self.head + (number - index.first) as usize * width..][..width]);
        }
    }

    /// Whether a row may have this value in this column.
    pub fn may_hold(&self, column: u16, value: &Datum) -> bool {
        let index = self.index.as_ref().filter(|index| index.column == column);
        index.map_or(!self.is_empty(), |index| index.rows.contains_key(value))
    }

    /// Appends `row`, with `time` in place of its own.
    #[inline]
    pub fn push(&mut self, row: &Row, time: Timestamp) {
        self.width = row.len() as u32;
        self.cells.extend_from_slice(row);
        set_time(&mut self.cells, time);
        if let Some(index) = &mut self.index {
            index.rows.entry(row[usize::from(index.column)].clone()).or_default().push_back(index.next);
            index.next += 1;
        }
    }

    #[inline]
    pub fn pop(&mut self) {
        if let Some(index) = &mut self.index {
            let key = &self.cells[self.head + usize::from(index.column)];
            if index.rows.get_mut(key).is_some_and(|rows| rows.pop_front().is_some() && rows.is_empty()) {
                index.rows.swap_remove(key);
            }
            index.first += 1;
        }
        self.head += self.width as usize;
        if 2 * self.head >= self.cells.len() {
            self.compact();
        }
    }

    /// It must have no index.
    pub fn replace(&mut self, place: usize, row: &Row) {
        self.cells[self.head + place * row.len()..][..row.len()].clone_from_slice(row);
    }

    pub fn restamp(&mut self, time: Timestamp) {
        self.cells[self.head..]
            .chunks_exact_mut(self.width.max(1) as usize)
            .for_each(|row| set_time(row, time));
    }

    fn compact(&mut self) {
        self.cells.drain(..self.head);
        self.head = 0;
        self.cells.shrink_to(4 * self.cells.len() + 64);
    }

    pub fn clear(&mut self) {
        self.head = 0;
        self.cells.clear();
        if let Some(index) = &mut self.index {
            index.rows.clear();
            index.first = index.next;
        }
    }

    pub fn size_bytes(&self) -> usize {
        let of_index = |index: &QueueIndex| 112 * index.rows.len() + 8 * self.rows().len();
        size_of_cells(&self.cells) + self.index.as_deref().map_or(0, of_index)
    }
}
