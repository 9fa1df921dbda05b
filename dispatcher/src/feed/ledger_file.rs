//! The ledger on disk. A large one is encoded and written in the background, from a snapshot.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, TryRecvError};

use dunlin_protocol::Offset;

use crate::Disk;
use crate::ledger::Ledger;
use crate::store::value;

pub(super) const LEDGER_FILE: &str = "ledger";
/// A ledger below both of these takes a few milliseconds to save.
const LARGE_BYTES: u64 = 1 << 20;
const LARGE_UNITS: usize = 4_096;

pub(super) struct LedgerFile {
    disk: Arc<dyn Disk>,
    pub saved: SavedLedger,
    saving: Option<Receiver<io::Result<SavedLedger>>>,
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
        Ok((Self { disk, saved, saving: None }, ledger))
    }

    pub fn is_large(&self, ledger: &Ledger) -> bool {
        self.saved.size_bytes > LARGE_BYTES || ledger.unit_count() > LARGE_UNITS
    }

    pub fn save(&mut self, ledger: &Ledger) -> io::Result<()> {
        self.finish(true)?;
        self.saved = SavedLedger::write(&*self.disk, ledger)?;
        Ok(())
    }

    /// Does nothing while an earlier save is running.
    pub fn begin_saving(&mut self, ledger: &Ledger) {
        if self.saving.is_none() {
            let (disk, snapshot, (sender, receiver)) =
                (self.disk.clone(), ledger.clone(), mpsc::sync_channel(1));
            self.disk.in_background(Box::new(move || _ = sender.send(SavedLedger::write(&*disk, &snapshot))));
            self.saving = Some(receiver);
        }
    }

    /// Takes note of a save that has ended.
    pub fn finish(&mut self, must_wait: bool) -> io::Result<()> {
        let Some(saving) = self.saving.take() else { return Ok(()) };
        match if must_wait { saving.recv().map_err(TryRecvError::from) } else { saving.try_recv() } {
            Ok(outcome) => self.saved = outcome?,
            Err(TryRecvError::Empty) => self.saving = Some(saving),
            Err(TryRecvError::Disconnected) => return Err(io::Error::other("the ledger could not be saved")),
        }
        Ok(())
    }
}

/// The next owner of the directory must find nobody writing to it.
impl Drop for LedgerFile {
    fn drop(&mut self) {
        _ = self.finish(true);
    }
}

#[cfg(test)]
mod tests {
    use dunlin_cluster::log::{Body, InputBatch, Producer};

    use super::*;
    use crate::FileDisk;
    use crate::feed::replica::Replica;
    use crate::feed::testing::{FILE_BYTES, append, apply, commit_all, context_on, fill, input};

    #[test]
    fn a_save_in_the_background_stores_the_ledger_as_it_was_and_never_overtakes_a_later_one() {
        let folder = tempfile::tempdir().unwrap();
        let disk: Arc<dyn Disk> = Arc::new(FileDisk::new(folder.path().into()));
        let (mut file, mut ledger) = LedgerFile::open(disk.clone()).unwrap();
        let stored_end = || LedgerFile::open(disk.clone()).unwrap().1.end();
        for round in 0..10 {
            apply(&mut ledger, Body::Tick);
            file.begin_saving(&ledger);
            apply(&mut ledger, Body::Tick);
            disk.replace("other", b"beside it").unwrap();
            if round % 2 == 0 { file.finish(true) } else { file.save(&ledger) }.unwrap();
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
        let starts = [(); 3].map(|()| cx.replica.trim(400, 1).map(|()| cx.replica.start()).unwrap());
        assert!(starts[0] <= 300 && starts[0] >= start && starts[2] > 380, "{starts:?}");
        assert_eq!(Replica::open(disk, FILE_BYTES).unwrap().ledger().end(), 400);
    }
}
