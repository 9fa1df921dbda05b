//! An append-only log of records, in files named after their first offset.
//!
//! Each sync is followed by a *sync marker*, which says how far it reached, and is not synced itself. Damage before that
//! has hit records that may have been acknowledged, so it is a gap, to be repaired. Later damage is a torn write, and is cut.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use dunlin_cluster::log::Record;
use dunlin_protocol::Offset;
use serde_bytes::ByteBuf;

use super::block::{self, Block};
use super::log_file::LogFile;
use super::recent::{Encoded, RECORD_OVERHEAD_BYTES, Recent};
use crate::disk::{Disk, DiskJob, unless_full};

/// Enough for the followers that keep up.
const ENCODED_BYTES: u64 = 2 << 20;

pub struct Log {
    disk: Arc<dyn Disk>,
    prefix: &'static str,
    file_bytes: u64,
    closed: VecDeque<LogFile>,
    last: LogFile,
    synced_end: Offset,
    /// How far the log will be synced once the job that is under way is done.
    syncing_end: Option<Offset>,
    /// Appended since the last sync began.
    unsynced_bytes: usize,
    decoded: Recent<Arc<Record>>,
    encoded: Recent<Arc<ByteBuf>>,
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
        Ok(Self {
            synced_end: last.offsets.end,
            syncing_end: None,
            unsynced_bytes: 0,
            decoded: Recent::new(2 * file_bytes as usize),
            encoded: Recent::new(file_bytes.min(ENCODED_BYTES) as usize),
            disk,
            prefix,
            file_bytes,
            closed,
            last,
        })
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

    /// How much no sync has begun to cover.
    pub(crate) fn unsynced_bytes(&self) -> usize {
        self.unsynced_bytes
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
        let payload = match record.events() {
            Some(events) => postcard::to_extend(&record, Vec::with_capacity(events.size_bytes()))
                .map_err(io::Error::other)?,
            None => super::encode(&record)?,
        };
        self.append_encoded(record, Arc::new(payload.into()))
    }

    /// For a record that has come with its bytes.
    pub(crate) fn append_encoded(&mut self, record: Arc<Record>, payload: Arc<ByteBuf>) -> io::Result<usize> {
        if record.offset != self.end() {
            return Err(io::Error::other(format!("record {} does not follow {}", record.offset, self.end())));
        }
        self.close_file_if_full()?;
        let block = block_of(&record, &payload)?;
        self.last.append(&*self.disk, &block)?;
        let (offsets, bytes) = (block.offset..block.end(), block.size_bytes());
        self.unsynced_bytes += bytes;
        self.decoded.push(offsets.clone(), bytes, record);
        self.encoded.push(offsets, bytes, payload);
        Ok(bytes)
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

    /// Waits for the disk.
    pub fn sync(&mut self) -> io::Result<()> {
        if self.synced_end < self.end() {
            self.disk.sync(&self.last.name)?;
            self.unsynced_bytes = 0;
            self.mark_synced(self.end())?;
        }
        Ok(())
    }

    /// None if all is synced, or a sync is under way. Call [`Log::finish_sync`] once the job has succeeded.
    pub fn begin_sync(&mut self) -> io::Result<Option<DiskJob>> {
        if self.syncing_end.is_some() || self.synced_end == self.end() {
            return Ok(None);
        }
        let job = self.last.begin_sync(&*self.disk, self.file_bytes)?;
        (self.syncing_end, self.unsynced_bytes) = (Some(self.end()), 0);
        Ok(Some(job))
    }

    pub fn finish_sync(&mut self) -> io::Result<()> {
        self.syncing_end
            .take()
            .filter(|&end| end > self.synced_end)
            .map_or(Ok(()), |end| self.mark_synced(end))
    }

    fn mark_synced(&mut self, synced_end: Offset) -> io::Result<()> {
        self.synced_end = synced_end;
        let payload = if synced_end < self.end() { block::marker_payload(synced_end) } else { Vec::new() };
        let marker = Block { offset: self.end(), span: 0, payload: &payload };
        unless_full(self.last.append(&*self.disk, &marker)).map(drop)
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
        let prefix = self.prefix;
        let decode = |payload: &[u8]| super::decode(prefix, payload);
        self.read_as(offsets, max_bytes, |log| &log.decoded, decode)
            .map(|(records, _, bytes)| (records, bytes))
    }

    /// As [`Log::read`], without decoding them.
    pub(crate) fn read_encoded(&mut self, offsets: Range<Offset>, max_bytes: usize) -> io::Result<Encoded> {
        let copy = |payload: &[u8]| Ok(Arc::new(payload.to_vec().into()));
        let (records, end, bytes) = self.read_as(offsets, max_bytes, |log| &log.encoded, copy)?;
        Ok(Encoded { records, end, bytes })
    }

    /// The records, their end and their size. Those that are not among the `recent` are made from their payloads.
    fn read_as<T: Clone>(
        &mut self,
        offsets: Range<Offset>,
        max_bytes: usize,
        recent: fn(&Self) -> &Recent<T>,
        make: impl Fn(&[u8]) -> io::Result<T>,
    ) -> io::Result<(Vec<T>, Offset, usize)> {
        let (mut next, until) = (offsets.start, offsets.end.min(self.end()));
        let (mut records, mut total_bytes, cached_from) = (Vec::new(), 0, recent(self).start());
        while self.start() <= next && next < until.min(cached_from) && total_bytes < max_bytes {
            let (disk, from) = (self.disk.clone(), next);
            self.file_holding(from).walk(&*disk, from, |_, block| {
                records.push(make(block.payload)?);
                (next, total_bytes) = (block.end(), total_bytes + block.size_bytes() + RECORD_OVERHEAD_BYTES);
                Ok(next < until)
            })?;
            if next == from {
                break;
            }
        }
        if self.start().max(cached_from) <= next && next < until {
            for (end, bytes, record) in recent(self).range(next..until) {
                if total_bytes >= max_bytes {
                    break;
                }
                (next, total_bytes) = (end, total_bytes + bytes);
                records.push(record.clone());
            }
        }
        Ok((records, next, total_bytes))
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
        self.decoded.clear();
        self.encoded.clear();
        // A sync that is under way says nothing of the records that will take the place of those that were dropped.
        self.syncing_end = self.syncing_end.map(|_| 0);
        (self.unsynced_bytes, self.synced_end) = (0, self.end());
    }

    /// Removes the closed files that end at or before `offset`.
    pub fn trim(&mut self, offset: Offset) -> io::Result<()> {
        self.detach(offset)()
    }

    /// As [`Log::trim`], but returns the removal as work for any thread. It must be done before the log is cut or reset.
    pub(crate) fn detach(&mut self, offset: Offset) -> impl FnOnce() -> io::Result<()> + Send + use<> {
        let count = self.closed.partition_point(|file| file.offsets.end <= offset);
        let (files, disk): (Vec<_>, _) = (self.closed.drain(..count).collect(), self.disk.clone());
        move || files.iter().try_for_each(|file| disk.remove(&file.name))
    }

    /// Makes durable all that has been appended, unknown to this log.
    pub(crate) fn barrier(&self) -> io::Result<DiskJob> {
        self.disk.begin_sync(&self.last.name)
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

    /// The end of the file that holds `offset`, and work for any thread that says whether [`Log::verify`] can be spared.
    pub(crate) fn check(&mut self, offset: Offset) -> (Offset, impl FnOnce() -> bool + Send + use<>) {
        let (disk, file) = (self.disk.clone(), self.file_holding(offset));
        (file.offsets.end, file.check(disk))
    }

    /// Checks the file that holds `offset` for damage, and returns where it ends.
    pub fn verify(&mut self, offset: Offset) -> io::Result<Offset> {
        let disk = self.disk.clone();
        let file = self.file_holding(offset);
        file.verify(&*disk)?;
        Ok(file.offsets.end)
    }
}
