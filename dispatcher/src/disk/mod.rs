//! A flat folder of files. Everything durable goes through it, so the simulator can lose and damage writes.

mod file;
mod job;
mod memory;
mod prefixed;

use std::io;

pub use file::FileDisk;
pub(crate) use job::Chore;
pub use job::DiskJob;
pub use memory::MemoryDisk;
pub use prefixed::PrefixedDisk;

/// Creating, replacing and removing a file are durable on return. Its bytes are durable after [`Disk::sync`].
pub trait Disk: Send + Sync {
    /// In ascending order.
    fn list(&self) -> io::Result<Vec<String>>;
    /// None if there is no such file.
    fn size(&self, name: &str) -> io::Result<Option<u64>>;
    /// Fewer bytes come back only at the end of the file.
    fn read(&self, name: &str, at: u64, length: usize) -> io::Result<Vec<u8>>;
    fn write(&self, name: &str, at: u64, bytes: &[u8]) -> io::Result<()>;
    fn truncate(&self, name: &str, length: u64) -> io::Result<()>;
    /// The job makes durable what has been written so far. The file can be used while it runs.
    fn begin_sync(&self, name: &str) -> io::Result<DiskJob>;
    /// Creates or replaces a file, wholly or not at all.
    fn replace(&self, name: &str, bytes: &[u8]) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    fn free_bytes(&self) -> u64;

    fn sync(&self, name: &str) -> io::Result<()> {
        self.begin_sync(name)?.run()
    }

    fn read_all(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        self.size(name)?.map(|size| self.read(name, 0, size as usize)).transpose()
    }
}

/// Turns a full disk into `None`. A peer outlasts that, whereas after any other error nothing on disk can be trusted.
pub fn unless_full<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => {
            Ok(None)
        }
        other => other.map(Some),
    }
}
