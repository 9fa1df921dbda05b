//! A disk in memory that fails as real ones do.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::{Disk, DiskJob};

#[derive(Default)]
pub struct MemoryDisk(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    files: BTreeMap<String, MemoryFile>,
    capacity_bytes: Option<u64>,
    changes_until_failure: Option<u32>,
    changes: u64,
}

#[derive(Default)]
struct MemoryFile {
    present: Vec<u8>,
    durable: Vec<u8>,
    /// Each with the disk's count of changes.
    unsynced: Vec<(u64, Change)>,
}

enum Change {
    Write(usize, Vec<u8>),
    Truncate(usize),
}

impl Change {
    fn apply(&self, file: &mut Vec<u8>) {
        match *self {
            Change::Write(at, ref bytes) => {
                file.resize(file.len().max(at + bytes.len()), 0);
                file[at..at + bytes.len()].copy_from_slice(bytes);
            }
            Change::Truncate(length) => file.resize(length, 0),
        }
    }
}

impl State {
    fn file(&mut self, name: &str) -> io::Result<&mut MemoryFile> {
        self.files.get_mut(name).ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, name))
    }

    fn used_bytes(&self) -> u64 {
        self.files.values().map(|file| file.present.len() as u64).sum()
    }

    fn free_bytes(&self) -> u64 {
        self.capacity_bytes.map_or(u64::MAX, |capacity| capacity.saturating_sub(self.used_bytes()))
    }

    fn count_change(&mut self) -> io::Result<()> {
        if let Some(left) = &mut self.changes_until_failure {
            *left = left.checked_sub(1).ok_or_else(|| io::Error::other(MemoryDisk::POWER_CUT))?;
        }
        Ok(())
    }

    fn change(&mut self, name: &str, change: Change) -> io::Result<()> {
        self.count_change()?;
        self.changes += 1;
        let (number, file) = (self.changes, self.file(name)?);
        change.apply(&mut file.present);
        file.unsynced.push((number, change));
        Ok(())
    }
}

impl MemoryDisk {
    pub const POWER_CUT: &str = "the power is cut";

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Cuts the power: each write since its file's last sync is kept, torn or lost.
    pub fn crash(&self, rng: &mut fastrand::Rng) {
        self.fail_after(None);
        for file in self.state().files.values_mut() {
            for (_, mut change) in file.unsynced.drain(..) {
                match (rng.u8(..3), &mut change) {
                    (0, _) => continue,
                    (1, Change::Write(_, bytes)) => bytes.truncate(rng.usize(..=bytes.len())),
                    _ => {}
                }
                change.apply(&mut file.durable);
            }
            file.present.clone_from(&file.durable);
        }
    }

    /// After so many more changes every further one fails, which stops a process in the middle of a step.
    pub fn fail_after(&self, changes: Option<u32>) {
        self.state().changes_until_failure = changes;
    }

    /// Inverts one byte, if the file has it.
    pub fn damage(&self, name: &str, at: usize) {
        if let Ok(file) = self.state().file(name) {
            let copies = [file.present.get_mut(at), file.durable.get_mut(at)];
            copies.into_iter().flatten().for_each(|byte| *byte = !*byte);
        }
    }

    /// Leaves so many bytes free, or no limit.
    pub fn leave_free(&self, bytes: Option<u64>) {
        let mut state = self.state();
        state.capacity_bytes = bytes.map(|bytes| state.used_bytes() + bytes);
    }

    pub fn used_bytes(&self) -> u64 {
        self.state().used_bytes()
    }
}

impl Disk for MemoryDisk {
    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.state().files.keys().cloned().collect())
    }

    fn size(&self, name: &str) -> io::Result<Option<u64>> {
        Ok(self.state().files.get(name).map(|file| file.present.len() as u64))
    }

    fn read(&self, name: &str, at: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut state = self.state();
        let rest = state.file(name)?.present.get(at as usize..).unwrap_or_default();
        Ok(rest[..length.min(rest.len())].to_vec())
    }

    fn write(&self, name: &str, at: u64, bytes: &[u8]) -> io::Result<()> {
        let mut state = self.state();
        let overwritten = (state.file(name)?.present.len() as u64).saturating_sub(at);
        let fitting = bytes.len().min(state.free_bytes().saturating_add(overwritten) as usize);
        state.change(name, Change::Write(at as usize, bytes[..fitting].to_vec()))?;
        if fitting < bytes.len() { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn truncate(&self, name: &str, length: u64) -> io::Result<()> {
        self.state().change(name, Change::Truncate(length as usize))
    }

    fn begin_sync(&self, name: &str) -> io::Result<DiskJob> {
        self.state().file(name)?;
        let (disk, name, last) = (Self(self.0.clone()), name.to_owned(), self.state().changes);
        Ok(DiskJob(Box::new(move || {
            let mut state = disk.state();
            state.count_change()?;
            if let Some(MemoryFile { unsynced, durable, .. }) = state.files.get_mut(&name) {
                let count = unsynced.partition_point(|&(number, _)| number <= last);
                unsynced.drain(..count).for_each(|(_, change)| change.apply(durable));
            }
            Ok(())
        })))
    }

    fn replace(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let mut state = self.state();
        state.count_change()?;
        if state.free_bytes() < bytes.len() as u64 {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let file = MemoryFile { present: bytes.to_vec(), durable: bytes.to_vec(), unsynced: Vec::new() };
        state.files.insert(name.to_owned(), file);
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut state = self.state();
        state.count_change()?;
        state.file(name)?;
        state.files.remove(name);
        Ok(())
    }

    fn free_bytes(&self) -> u64 {
        self.state().free_bytes()
    }
}
