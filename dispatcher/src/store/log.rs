//! An append-only log of records, in files named after their first offset.
//!
//! Each sync is followed by a *sync marker*, which is not synced itself. Damage before a marker has hit records that
//! may have been acknowledged, so it is a gap, to be repaired. Damage after the last marker is a torn write, and is cut.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use dunlin_cluster::log::Record;
use dunlin_protocol::Offset;

use super::block::Block;
use super::log_file::LogFile;
use crate::disk::{Disk, unless_full};

/// What a cached record takes besides its bytes.
const RECORD_OVERHEAD_BYTES: usize = 256;

pub struct Log {
    disk: Arc<dyn Disk>,
    prefix: &'static str,
    file_bytes: u64,
    cache_bytes: u64,
    closed: VecDeque<LogFile>,
    last: LogFile,
    synced_end: Offset,
    /// The newest records with their sizes, so that readers who keep up never touch the disk.
    tail: VecDeque<(Arc<Record>, usize)>,
    tail_bytes: usize,
}

fn file_name(prefix: &str, start: Offset) -> String {
    format!("{prefix}-{start:020}")
}

fn block_of<'a>(record: &Record, payload: &'a [u8]) -> io::Result<Block<'a>> {
    let span = u32::try_from(record.end() - record.offset).map_err(io::Error::other)?;
    Ok(Block { offset: record.offset, span, payload })
}

impl Log {
    /// A file is closed at `file_bytes`, and twice that much is cached.
    pub fn open(disk: Arc<dyn Disk>, prefix: &'static str, file_bytes: u64) -> io::Result<Self> {
        let start_of = |name: &String| name.strip_prefix(prefix)?.strip_prefix('-')?.parse().ok();
        let starts: Vec<Offset> = disk.list()?.iter().filter_map(start_of).collect();
        let closed = starts
            .array_windows()
            .map(|&[start, end]| LogFile::open_closed(&*disk, file_name(prefix, start), start..end))
            .collect::<io::Result<_>>()?;
        let last = match starts.last() {
            Some(&start) => LogFile::open_last(&*disk, file_name(prefix, start), start)?,
            None => LogFile::create(&*disk, file_name(prefix, 0), 0)?,
        };
        let synced_end = last.offsets.end;
        let (cache_bytes, tail) = (2 * file_bytes, VecDeque::new());
        Ok(Self { disk, prefix, file_bytes, cache_bytes, closed, last, synced_end, tail, tail_bytes: 0 })
    }

    /// Changes the size at which a file is closed.
    pub(crate) fn set_file_bytes(&mut self, file_bytes: u64) {
        self.file_bytes = file_bytes;
    }

    fn files(&self) -> impl DoubleEndedIterator<Item = &LogFile> {
        self.closed.iter().chain([&self.last])
    }

    fn file_holding(&mut self, offset: Offset) -> &mut LogFile {
        let position = self.closed.partition_point(|file| file.offsets.end <= offset);
        self.closed.get_mut(position).unwrap_or(&mut self.last)
    }

    pub fn start(&self) -> Offset {
        self.closed.front().unwrap_or(&self.last).offsets.start
    }

    pub fn end(&self) -> Offset {
        self.last.offsets.end
    }

    pub fn synced_end(&self) -> Offset {
        self.synced_end
    }

    pub fn size_bytes(&self) -> u64 {
        self.files().map(|file| file.size_bytes).sum()
    }

    /// The latest start of a file that leaves at least `bytes` after it, or else the start of the log.
    pub fn horizon(&self, bytes: u64) -> Offset {
        let mut after = 0;
        let file = self.files().rev().find(|file| {
            after += file.size_bytes;
            after >= bytes
        });
        file.map_or(self.start(), |file| file.offsets.start)
    }

    /// What trimming at `offset` would free.
    pub fn bytes_before(&self, offset: Offset) -> u64 {
        self.closed.iter().take_while(|file| file.offsets.end <= offset).map(|file| file.size_bytes).sum()
    }

    /// The size of the files that hold nothing before `offset`.
    pub(crate) fn bytes_after(&self, offset: Offset) -> u64 {
        self.files().rev().take_while(|file| file.offsets.start >= offset).map(|file| file.size_bytes).sum()
    }

    /// The end of the file that would be trimmed next.
    pub fn first_file_end(&self) -> Option<Offset> {
        self.closed.front().map(|file| file.offsets.end)
    }

    /// The record must start at [`Log::end`]. Returns its size on disk.
    pub fn append(&mut self, record: Arc<Record>) -> io::Result<usize> {
        if record.offset != self.end() {
            return Err(io::Error::other(format!("record {} does not follow {}", record.offset, self.end())));
        }
        self.close_file_if_full()?;
        let payload = super::encode(&record)?;
        let block = block_of(&record, &payload)?;
        self.last.append(&*self.disk, &block)?;
        self.tail_bytes += block.size_bytes() + RECORD_OVERHEAD_BYTES;
        self.tail.push_back((record, block.size_bytes()));
        while self.tail.len() > 1 && self.tail_bytes as u64 > self.cache_bytes {
            self.tail_bytes -= self.tail.pop_front().map_or(0, |(_, bytes)| bytes + RECORD_OVERHEAD_BYTES);
        }
        Ok(block.size_bytes())
    }

    /// Only a closed file can be trimmed.
    pub(crate) fn close_file_if_full(&mut self) -> io::Result<()> {
        if self.last.size_bytes >= self.file_bytes && !self.last.offsets.is_empty() {
            self.last.close(&*self.disk)?;
            let next = LogFile::create(&*self.disk, file_name(self.prefix, self.end()), self.end())?;
            self.closed.push_back(std::mem::replace(&mut self.last, next));
        }
        Ok(())
    }

    pub fn sync(&mut self) -> io::Result<()> {
        if self.synced_end < self.end() {
            self.last.sync(&*self.disk, self.file_bytes)?;
            self.synced_end = self.end();
            unless_full(self.last.append(&*self.disk, &Block::sync_marker(self.synced_end)))?;
        }
        Ok(())
    }

    /// The records that hold `offsets`, until they pass `max_bytes` or meet a gap.
    pub fn read(&mut self, offsets: Range<Offset>, max_bytes: usize) -> io::Result<Vec<Arc<Record>>> {
        self.read_sized(offsets, max_bytes).map(|(records, _)| records)
    }

    /// As [`Log::read`], with about how many bytes the records take.
    pub fn read_sized(
        &mut self,
        offsets: Range<Offset>,
        max_bytes: usize,
    ) -> io::Result<(Vec<Arc<Record>>, usize)> {
        let (mut next, until) = (offsets.start, offsets.end.min(self.end()));
        let (mut records, mut total_bytes) = (Vec::new(), 0);
        let cached_from = self.tail.front().map_or(until, |(first, _)| first.offset);
        while self.start() <= next && next < until.min(cached_from) && total_bytes < max_bytes {
            let disk = self.disk.clone();
            let found = self.file_holding(next).read(&*disk, next, until)?;
            let Some((last, _)) = found.last() else { break };
            next = last.end();
            total_bytes += found.iter().map(|(_, bytes)| bytes + RECORD_OVERHEAD_BYTES).sum::<usize>();
            records.extend(found.into_iter().map(|(record, _)| Arc::new(record)));
        }
        if self.start().max(cached_from) <= next && next < until {
            let first = self.tail.partition_point(|(record, _)| record.offset <= next).saturating_sub(1);
            for (record, bytes) in self.tail.range(first..) {
                if record.offset >= until || total_bytes >= max_bytes {
                    break;
                }
                total_bytes += bytes + RECORD_OVERHEAD_BYTES;
                records.push(record.clone());
            }
        }
        Ok((records, total_bytes))
    }

    /// Durably drops everything from `end` on.
    pub fn truncate(&mut self, end: Offset) -> io::Result<()> {
        if end >= self.end() {
            return Ok(());
        }
        while self.last.offsets.start > end {
            let Some(previous) = self.closed.pop_back() else { return self.reset(end) };
            self.disk.remove(&std::mem::replace(&mut self.last, previous).name)?;
        }
        self.last.truncate(&*self.disk, end)?;
        self.forget_tail();
        Ok(())
    }

    /// Drops every record, and goes on at `start`.
    pub fn reset(&mut self, start: Offset) -> io::Result<()> {
        self.trim(Offset::MAX)?;
        // Making the file first finds out whether there is room. A crash here leaves a gap between the two.
        let next = LogFile::create(&*self.disk, file_name(self.prefix, start), start)?;
        let old = std::mem::replace(&mut self.last, next);
        self.forget_tail();
        if old.name == self.last.name { Ok(()) } else { self.disk.remove(&old.name) }
    }

    fn forget_tail(&mut self) {
        self.tail.clear();
        (self.tail_bytes, self.synced_end) = (0, self.end());
    }

    /// Removes the closed files that end at or before `offset`.
    pub fn trim(&mut self, offset: Offset) -> io::Result<()> {
        while let Some(file) = self.closed.pop_front_if(|file| file.offsets.end <= offset) {
            self.disk.remove(&file.name)?;
        }
        Ok(())
    }

    /// The damaged stretches that reading has found so far, oldest first.
    pub fn gaps(&self) -> impl Iterator<Item = Range<Offset>> {
        self.files().flat_map(|file| &file.gaps).map(|gap| gap.offsets.clone())
    }

    /// Mends the gap that starts with these records, as far as they go.
    pub fn repair(&mut self, records: &[Arc<Record>]) -> io::Result<()> {
        let Some(gap) =
            self.gaps().find(|gap| records.first().is_some_and(|first| first.offset == gap.start))
        else {
            return Ok(());
        };
        let records = records.iter().filter(|record| gap.contains(&record.offset));
        let payloads = records.clone().map(super::encode).collect::<io::Result<Vec<_>>>()?;
        let blocks = records.zip(&payloads).map(|(record, payload)| block_of(record, payload));
        let (blocks, disk) = (blocks.collect::<io::Result<Vec<_>>>()?, self.disk.clone());
        self.file_holding(gap.start).repair(&*disk, &blocks)
    }

    /// Checks the file that holds `offset` for damage, and returns where it ends.
    pub fn verify(&mut self, offset: Offset) -> io::Result<Offset> {
        let disk = self.disk.clone();
        let file = self.file_holding(offset);
        file.verify(&*disk)?;
        Ok(file.offsets.end)
    }
}
