//! A file of deltas, for a table that other peers can repair: a damaged entry is passed over.

use std::io;
use std::marker::PhantomData;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::block::{self, Block};
use crate::{Disk, DiskJob};

const LEAST_BYTES_TO_COMPACT: u64 = 1 << 20;

pub struct Journal<T> {
    disk: Arc<dyn Disk>,
    name: &'static str,
    size_bytes: u64,
    /// The size after the last compaction by this process.
    compact_bytes: u64,
    entries: PhantomData<T>,
}

impl<T: Serialize + DeserializeOwned> Journal<T> {
    /// Passes each stored entry to `replay`, oldest first.
    pub fn open(disk: Arc<dyn Disk>, name: &'static str, mut replay: impl FnMut(T)) -> io::Result<Self> {
        let file = match disk.read_all(name)? {
            Some(file) => file,
            None => disk.replace(name, &block::file_header()).map(|()| Vec::new())?,
        };
        block::check_version(name, &file)?;
        let mut size_bytes = block::FILE_HEADER_BYTES as u64;
        for (position, block) in block::scan(&file) {
            replay(super::decode(name, block.payload)?);
            size_bytes = position + block.size_bytes() as u64;
        }
        // What was read may not have reached the disk yet, and is about to be told to others.
        disk.truncate(name, size_bytes)?;
        disk.sync(name)?;
        Ok(Self { disk, name, size_bytes, compact_bytes: 0, entries: PhantomData })
    }

    pub fn append(&mut self, entry: &T) -> io::Result<()> {
        let payload = super::encode(entry)?;
        let block = Block::entry(&payload);
        block.write(&*self.disk, self.name, self.size_bytes)?;
        self.size_bytes += block.size_bytes() as u64;
        Ok(())
    }

    pub fn begin_sync(&self) -> io::Result<DiskJob> {
        self.disk.begin_sync(self.name)
    }

    pub fn sync(&self) -> io::Result<()> {
        self.disk.sync(self.name)
    }

    /// Once most of the file is outdated, replaces all entries by the one that `whole` gives, of about `whole_bytes`.
    /// A table that only grows is never written again.
    pub fn compact(&mut self, whole_bytes: u64, whole: impl FnOnce() -> T) -> io::Result<()> {
        if self.size_bytes >= LEAST_BYTES_TO_COMPACT.max(2 * self.compact_bytes).max(3 * whole_bytes) {
            self.size_bytes = super::value::save(&*self.disk, self.name, &whole())?;
            self.compact_bytes = self.size_bytes;
        }
        Ok(())
    }
}
