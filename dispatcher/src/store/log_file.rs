//! One file of a log: its sparse index, and the gaps that damage has left in it.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use dunlin_protocol::Offset;

use super::block::{self, Block, FILE_HEADER_BYTES, HEADER_BYTES};
use crate::{Disk, DiskJob, unless_full};

const INDEX_STRIDE_BYTES: u64 = 64 << 10;
/// A sync of less than this spends most of its time on the file's new length, which preallocation saves.
const SMALL_SYNC_BYTES: u64 = 64 << 10;
const PREALLOCATED_BYTES: u64 = 1 << 20;
/// So many small syncs come first, so that a log that is seldom written stays small.
const SYNCS_BEFORE_PREALLOCATING: u32 = 256;

#[derive(Clone, Debug)]
pub struct Gap {
    pub offsets: Range<Offset>,
    positions: Range<u64>,
}

pub struct LogFile {
    pub name: String,
    pub offsets: Range<Offset>,
    pub size_bytes: u64,
    pub gaps: Vec<Gap>,
    /// Where some blocks start, the first after each gap among them. Empty until the file is scanned.
    index: Vec<(Offset, u64)>,
    preallocation: Preallocation,
}

/// Zeros ahead of the last block, so that a sync need not write a new length. Recovery cuts them, as it does a torn write.
#[derive(Default)]
struct Preallocation {
    end: u64,
    synced_bytes: u64,
    small_syncs: u32,
}

/// What a scan found: the last whole block's end, and how far the sync markers say that the file was synced.
struct Extent {
    offset: Offset,
    position: u64,
    synced_end: Offset,
}

impl LogFile {
    pub fn create(disk: &dyn Disk, name: String, start: Offset) -> io::Result<Self> {
        disk.replace(&name, &block::file_header())?;
        let size_bytes = FILE_HEADER_BYTES as u64;
        Ok(Self {
            name,
            offsets: start..start,
            size_bytes,
            gaps: Vec::new(),
            index: vec![(start, size_bytes)],
            preallocation: Preallocation::default(),
        })
    }

    /// A file that was synced before its successor was made. It is not read until it is needed.
    pub fn open_closed(disk: &dyn Disk, name: String, offsets: Range<Offset>) -> io::Result<Self> {
        let size_bytes = disk.size(&name)?.unwrap_or(0);
        Ok(Self {
            name,
            offsets,
            size_bytes,
            gaps: Vec::new(),
            index: Vec::new(),
            preallocation: Preallocation::default(),
        })
    }

    /// The newest file. Damage to what was synced is a gap, but after that it is a torn write, and cut.
    pub fn open_last(disk: &dyn Disk, name: String, start: Offset) -> io::Result<Self> {
        let mut file = Self::open_closed(disk, name, start..start)?;
        let extent = file.scan(disk)?;
        let torn = file.gaps.iter().find(|gap| gap.offsets.start >= extent.synced_end);
        let (end, position) =
            torn.map_or((extent.offset, extent.position), |gap| (gap.offsets.start, gap.positions.start));
        file.cut(disk, end, position)?;
        Ok(file)
    }

    fn scan(&mut self, disk: &dyn Disk) -> io::Result<Extent> {
        let bytes = disk.read(&self.name, 0, self.size_bytes as usize)?;
        block::check_version(&self.name, &bytes)?;
        let mut at = Extent { offset: self.offsets.start, position: FILE_HEADER_BYTES as u64, synced_end: 0 };
        self.gaps.clear();
        self.index = vec![(at.offset, at.position)];
        for (position, block) in block::scan(&bytes) {
            if block.offset < at.offset {
                continue;
            }
            if block.offset > at.offset {
                self.gaps.push(Gap { offsets: at.offset..block.offset, positions: at.position..position });
            }
            if position > at.position || block.offset > at.offset {
                self.index.push((block.offset, position));
            }
            self.note(block.offset, position);
            let synced_end = at.synced_end.max(block.synced_end().unwrap_or(0));
            at = Extent { offset: block.end(), position: position + block.size_bytes() as u64, synced_end };
        }
        Ok(at)
    }

    /// Reads the whole file, to learn where its blocks and gaps are.
    pub fn verify(&mut self, disk: &dyn Disk) -> io::Result<()> {
        let extent = self.scan(disk)?;
        if extent.offset < self.offsets.end {
            let positions = extent.position..self.size_bytes;
            self.gaps.push(Gap { offsets: extent.offset..self.offsets.end, positions });
            self.index.push((self.offsets.end, self.size_bytes));
        }
        for gap in &self.gaps {
            tracing::error!("file '{}' is damaged at offsets {:?}", self.name, gap.offsets);
        }
        Ok(())
    }

    /// Work for any thread, which finds out whether the records that the file has now are all intact.
    pub fn check(&self, disk: Arc<dyn Disk>) -> impl FnOnce() -> bool + Send + use<> {
        let (name, size_bytes, offsets) = (self.name.clone(), self.size_bytes, self.offsets.clone());
        move || {
            let Ok(bytes) = disk.read(&name, 0, size_bytes as usize) else { return false };
            let follow = |end, (_, block): (_, Block<'_>)| (block.offset == end).then(|| block.end());
            block::scan(&bytes).try_fold(offsets.start, follow) == Some(offsets.end)
        }
    }

    fn note(&mut self, offset: Offset, position: u64) {
        if self.index.last().is_some_and(|&(_, last)| position >= last + INDEX_STRIDE_BYTES) {
            self.index.push((offset, position));
        }
    }

    pub fn append(&mut self, disk: &dyn Disk, block: &Block<'_>) -> io::Result<()> {
        if let Err(error) = block.write(disk, &self.name, self.size_bytes) {
            disk.truncate(&self.name, self.size_bytes)?;
            return Err(error);
        }
        self.note(block.offset, self.size_bytes);
        self.size_bytes += block.size_bytes() as u64;
        self.offsets.end = block.end();
        Ok(())
    }

    /// Makes the file durable, and ends it with its last block.
    pub fn close(&mut self, disk: &dyn Disk) -> io::Result<()> {
        if std::mem::take(&mut self.preallocation.end) > self.size_bytes {
            disk.truncate(&self.name, self.size_bytes)?;
        }
        disk.sync(&self.name)
    }

    /// Nothing is preallocated beyond `full_bytes`, where the file will be closed.
    pub fn begin_sync(&mut self, disk: &dyn Disk, full_bytes: u64) -> io::Result<DiskJob> {
        let (ahead, size) = (&mut self.preallocation, self.size_bytes);
        let is_small =
            size.saturating_sub(std::mem::replace(&mut ahead.synced_bytes, size)) < SMALL_SYNC_BYTES;
        ahead.small_syncs =
            if is_small { ahead.small_syncs.saturating_add(1) } else { ahead.small_syncs / 2 };
        if ahead.small_syncs >= SYNCS_BEFORE_PREALLOCATING && ahead.end < size && size < full_bytes {
            ahead.end = full_bytes.min(size + PREALLOCATED_BYTES);
            unless_full(disk.write(&self.name, size, &vec![0; (ahead.end - size) as usize]))?;
        }
        disk.begin_sync(&self.name)
    }

    /// Visits the blocks from the one that holds `from` to the next entry of the index, until `visit` returns
    /// false. It visits none if `from` lies in a gap.
    pub fn walk(
        &mut self,
        disk: &dyn Disk,
        from: Offset,
        mut visit: impl FnMut(u64, &Block<'_>) -> io::Result<bool>,
    ) -> io::Result<()> {
        for attempt in 0..2 {
            if attempt > 0 || self.index.is_empty() {
                self.verify(disk)?;
            }
            if self.gaps.iter().any(|gap| gap.offsets.contains(&from)) {
                break;
            }
            let next = self.index.partition_point(|&(offset, _)| offset <= from).max(1);
            let first = self.index[next - 1].1;
            let end = self.index.get(next).map_or(self.size_bytes, |&(_, position)| position);
            let bytes = disk.read(&self.name, first, end.saturating_sub(first) as usize)?;
            let (mut at, mut found) = (0, false);
            while let Some(block) = Block::decode(&bytes[at..], first + at as u64) {
                if block.span > 0 && block.end() > from {
                    found = true;
                    if !visit(first + at as u64, &block)? {
                        break;
                    }
                }
                at += block.size_bytes();
            }
            if found {
                break;
            }
        }
        Ok(())
    }

    /// Drops the records from `end` on, and a gap that reaches there.
    pub fn truncate(&mut self, disk: &dyn Disk, end: Offset) -> io::Result<()> {
        let mut first_dropped = None;
        self.walk(disk, end, |position, block| {
            first_dropped = Some((block.offset, position));
            Ok(false)
        })?;
        let gap = self.gaps.iter().find(|gap| gap.offsets.start <= end && end <= gap.offsets.end);
        match gap.map(|gap| (gap.offsets.start, gap.positions.start)).or(first_dropped) {
            Some((end, position)) => self.cut(disk, end, position),
            None => Ok(()),
        }
    }

    fn cut(&mut self, disk: &dyn Disk, end: Offset, position: u64) -> io::Result<()> {
        disk.truncate(&self.name, position)?;
        disk.sync(&self.name)?;
        (self.offsets.end, self.size_bytes) = (end, position);
        self.gaps.retain(|gap| gap.offsets.start < end);
        self.index.retain(|&(offset, at)| at <= position && offset <= end);
        Ok(())
    }

    /// Writes blocks over the gap that starts with them. The same records take the same room on every keeper.
    pub fn repair(&mut self, disk: &dyn Disk, blocks: &[Block<'_>]) -> io::Result<()> {
        let Some(Gap { mut offsets, mut positions }) = self
            .gaps
            .iter()
            .find(|gap| blocks.first().is_some_and(|first| first.offset == gap.offsets.start))
            .cloned()
        else {
            return Ok(());
        };
        // A file that lost its end, or its successor, grows again.
        let is_last = positions.end >= self.size_bytes;
        for block in blocks {
            let end = positions.start + block.size_bytes() as u64;
            if block.offset == offsets.start
                && block.end() <= offsets.end
                && (is_last || end <= positions.end)
            {
                disk.write(&self.name, positions.start, &block.encode(positions.start)?)?;
                (offsets.start, positions.start) = (block.end(), end);
                self.size_bytes = self.size_bytes.max(end);
            }
        }
        let left = positions.end.saturating_sub(positions.start) as usize;
        if offsets.is_empty() && left >= HEADER_BYTES {
            let padding = Block { offset: offsets.end, span: 0, payload: &vec![0; left - HEADER_BYTES] };
            disk.write(&self.name, positions.start, &padding.encode(positions.start)?)?;
        }
        disk.sync(&self.name)?;
        self.verify(disk)
    }
}
