//! A real folder.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::Disk;

/// Enough for the log and the spool of every feed.
const MAX_OPEN_FILES: usize = 160;
const UNFINISHED: &str = "unfinished.tmp";
/// The name of the threads that work in the background. They take turns, and have a temporary file of their own.
const BACKGROUND: &str = "background";
const UNFINISHED_IN_BACKGROUND: &str = "unfinished-background.tmp";

pub struct FileDisk {
    folder: PathBuf,
    background_turn: Arc<Mutex<()>>,
    open: Mutex<BTreeMap<String, Arc<File>>>,
}

impl FileDisk {
    /// The folder must exist, and no other process may use it.
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, background_turn: Arc::default(), open: Mutex::default() }
    }

    fn open_files(&self) -> MutexGuard<'_, BTreeMap<String, Arc<File>>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn with<T>(&self, name: &str, action: impl FnOnce(&File) -> io::Result<T>) -> io::Result<T> {
        self.file(name).and_then(|file| action(&file)).map_err(|error| self.naming(name, &error))
    }

    fn file(&self, name: &str) -> io::Result<Arc<File>> {
        let mut open = self.open_files();
        if let Some(file) = open.get(name) {
            return Ok(file.clone());
        }
        if open.len() >= MAX_OPEN_FILES {
            // A failed write-back is reported only to handles that were open at the time.
            open.pop_first().map_or(Ok(()), |(_, file)| file.sync_data())?;
        }
        let file = Arc::new(File::options().read(true).write(true).open(self.folder.join(name))?);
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

    fn sync(&self, name: &str) -> io::Result<()> {
        // The kernel drops what it failed to write, so even a full disk is final here.
        self.with(name, |file| file.sync_data().map_err(io::Error::other))
    }

    fn replace(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        self.open_files().remove(name);
        let is_background = std::thread::current().name() == Some(BACKGROUND);
        let unfinished = self.folder.join(if is_background { UNFINISHED_IN_BACKGROUND } else { UNFINISHED });
        let write = || {
            let mut file = File::create(&unfinished)?;
            file.write_all(bytes)?;
            file.sync_all()?;
            fs::rename(&unfinished, self.folder.join(name))?;
            self.sync_folder()
        };
        write().map_err(|error| {
            _ = fs::remove_file(&unfinished);
            self.naming(name, &error)
        })
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.open_files().remove(name);
        let removed = fs::remove_file(self.folder.join(name)).and_then(|()| self.sync_folder());
        removed.map_err(|error| self.naming(name, &error))
    }

    fn in_background(&self, work: Box<dyn FnOnce() + Send>) {
        let turn = self.background_turn.clone();
        let run = move || {
            let _turn = turn.lock().unwrap_or_else(PoisonError::into_inner);
            work();
        };
        if let Err(error) = std::thread::Builder::new().name(BACKGROUND.into()).spawn(run) {
            tracing::error!("cannot start a thread: {error}");
        }
    }

    fn free_bytes(&self) -> u64 {
        rustix::fs::statvfs(&self.folder).map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
    }
}
