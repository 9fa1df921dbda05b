//! The newest records of a log, kept in memory so that readers who keep up never touch the disk.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use dunlin_protocol::Offset;
use serde_bytes::ByteBuf;

/// What a record takes in memory besides its bytes.
pub const RECORD_OVERHEAD_BYTES: usize = 256;

/// Few records are kept, so that their memory is used again while it is still in the processor's cache.
const ENOUGH_RECORDS: usize = 128;
const ENOUGH_BYTES: usize = 1 << 20;

/// Consecutive records, as they lie on disk.
#[derive(Default)]
pub struct Encoded {
    pub records: Vec<Arc<ByteBuf>>,
    pub end: Offset,
    pub bytes: usize,
}

/// Holds some form of each record, and drops the oldest.
pub struct Recent<T> {
    entries: VecDeque<(Range<Offset>, usize, T)>,
    bytes: usize,
    capacity_bytes: usize,
}

impl<T> Recent<T> {
    pub fn new(capacity_bytes: usize) -> Self {
        Self { entries: VecDeque::new(), bytes: 0, capacity_bytes }
    }

    /// The newest is kept however large it is.
    pub fn push(&mut self, offsets: Range<Offset>, bytes: usize, record: T) {
        self.bytes += bytes + RECORD_OVERHEAD_BYTES;
        self.entries.push_back((offsets, bytes + RECORD_OVERHEAD_BYTES, record));
        while (self.entries.len() > 1 && self.bytes > self.capacity_bytes)
            || (self.entries.len() > ENOUGH_RECORDS && self.bytes > ENOUGH_BYTES)
        {
            self.bytes -= self.entries.pop_front().map_or(0, |(_, bytes, _)| bytes);
        }
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.capacity_bytes);
    }

    pub fn start(&self) -> Offset {
        self.entries.front().map_or(Offset::MAX, |(offsets, ..)| offsets.start)
    }

    /// The records that hold these offsets, each with its end and its size.
    pub fn range(&self, wanted: Range<Offset>) -> impl Iterator<Item = (Offset, usize, &T)> {
        let first = self.entries.partition_point(|(offsets, ..)| offsets.end <= wanted.start);
        let entries = self.entries.range(first..).take_while(move |(offsets, ..)| offsets.start < wanted.end);
        entries.map(|(offsets, bytes, record)| (offsets.end, *bytes, record))
    }
}
