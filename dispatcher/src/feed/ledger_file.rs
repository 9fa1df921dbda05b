//! The ledger on disk. It is mostly encoded and written as a chore, from a snapshot.

use std::io;
use std::sync::Arc;

use dunlin_protocol::Offset;

use crate::disk::Chore;
use crate::ledger::Ledger;
use crate::store::value;
use crate::{Disk, DiskJob, unless_full};

pub(super) const LEDGER_FILE: &str = "ledger";

pub(super) struct LedgerFile {
    disk: Arc<dyn Disk>,
    pub saved: SavedLedger,
    /// It gives nothing if the disk is full.
    saving: Chore<Option<SavedLedger>>,
}

/// What is known of the ledger on disk.
pub(super) struct SavedLedger {
    pub end: Offset,
    /// The oldest record that a restart from it would refer to.
    pub pin: Offset,
    pub size_bytes: u64,
}

impl SavedLedger {
    fn of(ledger: &Ledger, size_bytes: u64) -> Self {
        let pins = [ledger.pin().map(|(_, pin)| pin), ledger.relays.pin()];
        Self {
            end: ledger.end(),
            pin: pins.into_iter().flatten().fold(ledger.end(), Offset::min),
            size_bytes,
        }
    }

    fn write(disk: &dyn Disk, ledger: &Ledger) -> io::Result<Self> {
        value::save(disk, LEDGER_FILE, ledger).map(|size_bytes| Self::of(ledger, size_bytes))
    }
}

impl LedgerFile {
    pub fn open(disk: Arc<dyn Disk>) -> io::Result<(Self, Ledger)> {
        let ledger = value::load(&*disk, LEDGER_FILE)?.unwrap_or_default();
        let saved = SavedLedger::of(&ledger, disk.size(LEDGER_FILE)?.unwrap_or(0));
        Ok((Self { disk, saved, saving: Chore::default() }, ledger))
    }

    pub fn save(&mut self, ledger: &Ledger) -> io::Result<()> {
        self.saving.finish()?.flatten().into_iter().for_each(|saved| self.saved = saved);
        self.saved = SavedLedger::write(&*self.disk, ledger)?;
        Ok(())
    }

    /// No other save may be under way. `barrier` makes durable the records that the ledger sums up.
    pub fn begin_saving(&mut self, ledger: &Ledger, barrier: DiskJob) -> DiskJob {
        let (disk, snapshot) = (self.disk.clone(), ledger.clone());
        self.saving
            .begin(move || barrier.run().and_then(|()| unless_full(SavedLedger::write(&*disk, &snapshot))))
    }

    /// Takes note of a save that has ended.
    pub fn is_saving(&mut self) -> io::Result<bool> {
        self.saving.try_finish()?.flatten().into_iter().for_each(|saved| self.saved = saved);
        Ok(self.saving.is_under_way())
    }
}

#[cfg(test)]
mod tests {
    use dunlin_cluster::log::{Body, InputBatch, Producer};

    use super::*;
    use crate::FileDisk;
    use crate::feed::replica::Replica;
    use crate::feed::testing::{FILE_BYTES, append, apply, commit_all, context_on, fill, input, run_jobs};

    #[test]
    fn a_save_in_the_background_stores_the_ledger_as_it_was_and_never_overtakes_a_later_one() {
        let folder = tempfile::tempdir().unwrap();
        let disk: Arc<dyn Disk> = Arc::new(FileDisk::new(folder.path().into()));
        let (mut file, mut ledger) = LedgerFile::open(disk.clone()).unwrap();
        let stored_end = || LedgerFile::open(disk.clone()).unwrap().1.end();
        for round in 0..10 {
            apply(&mut ledger, Body::Tick);
            disk.replace("other", b"before it").unwrap();
            let job = file.begin_saving(&ledger, disk.begin_sync("other").unwrap());
            let thread = std::thread::spawn(|| job.run().unwrap());
            apply(&mut ledger, Body::Tick);
            disk.replace("other", b"beside it").unwrap();
            if round % 2 == 1 {
                file.save(&ledger).unwrap();
            }
            thread.join().unwrap();
            assert!(!file.is_saving().unwrap());
            assert_eq!([file.saved.end, stored_end()], [ledger.end() - 1 + round % 2; 2]);
        }
    }

    #[test]
    fn the_log_of_a_large_ledger_is_trimmed_only_as_far_as_a_finished_save_allows() {
        let disk = Arc::default();
        let mut cx = context_on(2, &disk);
        for number in 0..300 {
            let producer = Producer { name: format!("{number:2000}").into(), sequence: 1 };
            append(&mut cx, Body::Input(InputBatch { producer, ..input(1) }));
        }
        commit_all(&mut cx);
        cx.replica.trim(300, 0).unwrap();
        let start = cx.replica.start();
        fill(&mut cx, 100);
        commit_all(&mut cx);
        let starts = [(); 3].map(|()| {
            cx.replica.trim_gradually(400, 1).unwrap();
            run_jobs(&mut cx);
            cx.replica.start()
        });
        assert!(starts[0] <= 300 && starts[0] >= start && starts[2] > 380, "{starts:?}");
        assert_eq!(Replica::open(disk, FILE_BYTES).unwrap().ledger().end(), 400);
    }
}
