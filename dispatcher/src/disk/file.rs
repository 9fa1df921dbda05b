//! A real folder.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::{Disk, DiskJob};

/// Enough for the log and the spool of every feed.
const MAX_OPEN_FILES: usize = 160;

pub struct FileDisk {
    folder: PathBuf,
    open: Mutex<BTreeMap<String, Arc<OpenFile>>>,
}

struct OpenFile {
    file: File,
    path: PathBuf,
    /// The kernel reports a failed write-back to only one of two syncs that run at once.
    has_failed: Mutex<bool>,
}

impl OpenFile {
    /// The kernel drops what it failed to write, so even a full disk is final here.
    fn sync(&self) -> io::Result<()> {
        let mut has_failed = self.has_failed.lock().unwrap_or_else(PoisonError::into_inner);
        let outcome = if *has_failed {
            Err(io::Error::other("an earlier sync has failed"))
        } else {
            self.file.sync_data()
        };
        *has_failed = outcome.is_err();
        outcome.map_err(|error| io::Error::other(format!("{}: {error}", self.path.display())))
    }
}

impl FileDisk {
    /// The folder must exist, and no other process may use it.
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, open: Mutex::default() }
    }

    fn open_files(&self) -> MutexGuard<'_, BTreeMap<String, Arc<OpenFile>>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn with<T>(&self, name: &str, action: impl FnOnce(&File) -> io::Result<T>) -> io::Result<T> {
        self.file(name).and_then(|open| action(&open.file)).map_err(|error| self.naming(name, &error))
    }

    fn file(&self, name: &str) -> io::Result<Arc<OpenFile>> {
        let mut open = self.open_files();
        if let Some(file) = open.get(name) {
            return Ok(file.clone());
        }
        if open.len() >= MAX_OPEN_FILES {
            // A failed write-back is reported only to handles that were open at the time.
            open.pop_first().map_or(Ok(()), |(_, file)| file.sync())?;
        }
        let path = self.folder.join(name);
        let file = File::options().read(true).write(true).open(&path)?;
        let file = Arc::new(OpenFile { file, path, has_failed: Mutex::default() });
        open.insert(name.to_owned(), file.clone());
        Ok(file)
    }

    fn naming(&self, name: &str, error: &io::Error) -> io::Error {
        io::Error::new(error.kind(), format!("{}: {error}", self.folder.join(name).display()))
    }

    fn sync_folder(&self) -> io::Result<()> {
        File::open(&self.folder)?.sync_all().map_err(io::Error::other)
    }
}

impl Disk for FileDisk {
    fn list(&self) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(&self.folder)? {
            names.extend(entry?.file_name().into_string());
        }
        names.sort();
        Ok(names)
    }

    fn size(&self, name: &str) -> io::Result<Option<u64>> {
        match fs::metadata(self.folder.join(name)) {
            Ok(metadata) => Ok(Some(metadata.len())),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(self.naming(name, &error)),
        }
    }

    fn read(&self, name: &str, at: u64, length: usize) -> io::Result<Vec<u8>> {
        self.with(name, |file| {
            let mut bytes = vec![0; length.min(file.metadata()?.len().saturating_sub(at) as usize)];
            file.read_exact_at(&mut bytes, at)?;
            Ok(bytes)
        })
    }

    fn write(&self, name: &str, at: u64, bytes: &[u8]) -> io::Result<()> {
        self.with(name, |file| file.write_all_at(bytes, at))
    }

    fn truncate(&self, name: &str, length: u64) -> io::Result<()> {
        self.with(name, |file| file.set_len(length))
    }

    fn begin_sync(&self, name: &str) -> io::Result<DiskJob> {
        let file = self.file(name).map_err(|error| self.naming(name, &error))?;
        Ok(DiskJob(Box::new(move || file.sync())))
    }

    fn replace(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let unfinished = self.folder.join(format!("unfinished-{name}"));
        let write = || {
            let mut file = File::create(&unfinished)?;
            file.write_all(bytes)?;
            file.sync_all()?;
            fs::rename(&unfinished, self.folder.join(name))?;
            // Not before, or another thread could open the old file again.
            self.open_files().remove(name);
            self.sync_folder()
        };
        write().map_err(|error| {
            _ = fs::remove_file(&unfinished);
            self.naming(name, &error)
        })
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let removed = fs::remove_file(self.folder.join(name));
        // Closing the last handle frees the blocks, which must not happen under the lock.
        let handle = self.open_files().remove(name);
        drop(handle);
        removed.and_then(|()| self.sync_folder()).map_err(|error| self.naming(name, &error))
    }

    fn free_bytes(&self) -> u64 {
        rustix::fs::statvfs(&self.folder).map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
    }
}
