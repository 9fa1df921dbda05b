//! Work that waits for the disk, and that a driver therefore runs on another thread.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

type Work<T> = Box<dyn FnOnce() -> io::Result<T> + Send>;

pub struct DiskJob(pub(super) Work<()>);

impl DiskJob {
    pub fn run(self) -> io::Result<()> {
        self.0()
    }
}

impl std::fmt::Debug for DiskJob {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("DiskJob")
    }
}

/// A place for one job that no commit waits for. Its owner looks for the outcome now and then, and can do the work itself
/// if that has become urgent.
pub(crate) struct Chore<T>(Option<Arc<Mutex<Progress<T>>>>);

struct Progress<T> {
    work: Option<Work<T>>,
    outcome: Option<io::Result<T>>,
}

impl<T> Progress<T> {
    fn run(progress: &Mutex<Self>) -> MutexGuard<'_, Self> {
        let mut progress = progress.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(work) = progress.work.take() {
            progress.outcome = Some(work());
        }
        progress
    }
}

impl<T> Default for Chore<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: Send + 'static> Chore<T> {
    /// From [`Chore::begin`] until the outcome is taken.
    pub fn is_under_way(&self) -> bool {
        self.0.is_some()
    }

    pub fn begin(&mut self, work: impl FnOnce() -> io::Result<T> + Send + 'static) -> DiskJob {
        let progress = Progress { work: Some(Box::new(work) as Work<T>), outcome: None };
        let progress = self.0.insert(Arc::new(Mutex::new(progress))).clone();
        DiskJob(Box::new(move || {
            drop(Progress::run(&progress));
            Ok(())
        }))
    }

    /// Takes the outcome, if the work is done.
    pub fn try_finish(&mut self) -> io::Result<Option<T>> {
        let outcome = self.0.as_ref().and_then(|progress| progress.try_lock().ok()?.outcome.take());
        outcome.inspect(|_| self.0 = None).transpose()
    }

    /// Waits for the work, or does it.
    pub fn finish(&mut self) -> io::Result<Option<T>> {
        self.0.take().and_then(|progress| Progress::run(&progress).outcome.take()).transpose()
    }
}
