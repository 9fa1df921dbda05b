//! What one peer holds of a feed: the chain of segments, the log, and the ledger of what is committed.
//!
//! This is where the order of writes among those files is kept, so that a crash between any two leaves a state that
//! [`Replica::open`] can go on from.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use dunlin_cluster::log::{Body, Record, Segment};
use dunlin_cluster::pages::{Download, Snapshots};
use dunlin_cluster::wire::{Fetched, Keeper, Seal};
use dunlin_protocol::{Offset, PeerId};
use serde_bytes::ByteBuf;

use super::chain::Chain;
use super::ledger_file::{LEDGER_FILE, LedgerFile};
use super::space::MAX_FILE_BYTES;
use crate::disk::Chore;
use crate::invariant::invariant;
use crate::ledger::Ledger;
use crate::store::Log;
use crate::{Disk, DiskJob, Safeguard, unless_full};

const APPLY_BYTES: usize = 4 << 20;
const FETCH_BYTES: usize = 4 << 20;
/// The log grows by this many times the ledger's size between two saves of the ledger.
const LOG_BYTES_PER_LEDGER_BYTE: u64 = 8;

pub(super) struct Replica {
    disk: Arc<dyn Disk>,
    chain: Chain,
    pub log: Log,
    /// It is ahead of the log while a new keeper fills that.
    ledger: Ledger,
    /// Ledgers on their way to and from other peers, within the present segment.
    pub snapshots: Snapshots<Ledger>,
    pub download: Download<Ledger>,
    /// All before this is known to be committed, here or elsewhere.
    commit: Offset,
    controls: Vec<(u64, Arc<Record>)>,
    file: LedgerFile,
    /// Removes trimmed files.
    removal: Chore<()>,
    /// The driver takes these after every step.
    pub jobs: Vec<DiskJob>,
    /// Since this replica was opened.
    appended_bytes: u64,
    /// The log that a restart would have to replay.
    unsaved_bytes: u64,
    /// Where the logs of other peers start, as far as they have said so in this segment.
    other_starts: BTreeMap<PeerId, Offset>,
    /// No other keeper holds the records before this.
    trimmed_by_all: Offset,
}

impl Replica {
    pub fn open(disk: Arc<dyn Disk>, file_bytes: u64) -> io::Result<Self> {
        let chain = Chain::open(disk.clone())?;
        let (file, ledger) = LedgerFile::open(disk.clone())?;
        let log = Log::open(disk.clone(), "log", file_bytes)?;
        let mut replica = Self {
            commit: ledger.end().max(chain.segments().last().map_or(0, |segment| segment.start)),
            file,
            removal: Chore::default(),
            jobs: Vec::new(),
            appended_bytes: 0,
            unsaved_bytes: log.size_bytes(),
            controls: Vec::new(),
            snapshots: Snapshots::default(),
            download: Download::default(),
            other_starts: BTreeMap::new(),
            trimmed_by_all: 0,
            disk,
            chain,
            log,
            ledger,
        };
        if replica.log.start() > replica.ledger.end() {
            if replica.file.saved.size_bytes == 0 {
                return Err(io::Error::other(format!(
                    "file '{LEDGER_FILE}' is missing, and the log needs it"
                )));
            }
            // A crash came in the middle of `discard`.
            replica.discard()?;
        }
        replica.apply_committed()?;
        Ok(replica)
    }

    pub fn chain(&self) -> &Chain {
        &self.chain
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub fn commit(&self) -> Offset {
        self.commit
    }

    pub fn appended_bytes(&self) -> u64 {
        self.appended_bytes
    }

    pub fn free_bytes(&self) -> u64 {
        self.disk.free_bytes()
    }

    pub fn take_controls(&mut self) -> Vec<(u64, Arc<Record>)> {
        std::mem::take(&mut self.controls)
    }

    /// The oldest offset of use. Damage where all other keepers have trimmed is beyond repair, and counts as
    /// trimmed here too, or else a reader would wait at it for ever.
    pub fn start(&self) -> Offset {
        if self.trimmed_by_all == 0 {
            return self.log.start();
        }
        let lost = self.log.gaps().filter(|gap| gap.start < self.trimmed_by_all);
        lost.last().map_or(self.log.start(), |gap| gap.end.min(self.trimmed_by_all))
    }

    /// The committed records that this peer holds.
    pub fn readable(&self) -> Range<Offset> {
        self.start()..self.readable_end()
    }

    pub fn readable_end(&self) -> Offset {
        self.log.end().min(self.ledger.end())
    }

    /// How far this keeper may acknowledge.
    pub fn durable_end(&self) -> Offset {
        if Safeguard::Syncing.is_on() { self.log.synced_end() } else { self.log.end() }
    }

    /// How far the log must reach to hold all earlier segments, and all that the ledger refers to.
    pub fn least_end(&self) -> Offset {
        self.ledger.end().max(self.chain.segments().last().map_or(0, |segment| segment.start))
    }

    /// Whether no record from `from` on is known to be missing.
    pub fn is_whole(&self, from: Offset) -> bool {
        self.log.end() >= self.least_end() && self.log.gaps().all(|gap| gap.end <= from)
    }

    /// Damage to records that may or may not be committed leaves this keeper unable to say what it holds.
    pub fn can_vote(&self) -> bool {
        self.log.gaps().all(|gap| gap.end <= self.ledger.end())
    }

    pub fn note_trimmed_by(&mut self, peer: PeerId, start: Offset, me: PeerId) {
        self.other_starts.insert(peer, start);
        let keepers = self.chain.segments().last().into_iter().flat_map(|segment| &segment.keepers);
        let starts = keepers.filter(|&&keeper| keeper != me).map(|&keeper| self.start_at(keeper));
        self.trimmed_by_all = starts.min().unwrap_or(0);
    }

    /// Where another peer's log starts at the earliest.
    pub fn start_at(&self, peer: PeerId) -> Offset {
        self.other_starts.get(&peer).copied().unwrap_or(0)
    }

    /// Returns the record's size on disk.
    pub fn append(&mut self, record: Arc<Record>) -> io::Result<u64> {
        self.log.append(record).map(|bytes| self.count_appended(bytes as u64))
    }

    /// For a record that has come with its bytes.
    pub fn append_encoded(&mut self, record: Arc<Record>, payload: Arc<ByteBuf>) -> io::Result<u64> {
        self.log.append_encoded(record, payload).map(|bytes| self.count_appended(bytes as u64))
    }

    fn count_appended(&mut self, bytes: u64) -> u64 {
        self.appended_bytes += bytes;
        self.unsaved_bytes += bytes;
        bytes
    }

    pub fn advance_commit(&mut self, commit: Offset) {
        self.commit = self.commit.max(commit);
    }

    pub fn apply_committed(&mut self) -> io::Result<()> {
        loop {
            let records = self.log.read(self.ledger.end()..self.commit, APPLY_BYTES)?;
            if records.is_empty() {
                return Ok(());
            }
            for record in records {
                let (offset, end, commit) = (record.offset, self.ledger.end(), self.commit);
                invariant!(offset == end, "the record at {offset} is applied to a ledger that ends at {end}");
                invariant!(record.end() <= commit, "the commit at {commit} splits the record at {offset}");
                invariant!(
                    end == 0 || record.stamp >= self.ledger.stamp(),
                    "time runs backwards at {offset}"
                );
                let revision = self.ledger.registry().revision();
                self.ledger.apply(&record);
                if matches!(record.body, Body::Control(_)) {
                    self.controls.push((revision, super::tables::for_registries(record)));
                }
            }
        }
    }

    /// The answer to another peer's fetch and about its size, if this peer has anything for it.
    pub fn answer_fetch(&mut self, from: Offset) -> io::Result<Option<(Keeper, usize)>> {
        if from < self.start() {
            return super::ledger_pages::reset(self).map(Some);
        }
        let (records, bytes) = self.log.read_sized(from..Offset::MAX, FETCH_BYTES)?;
        Ok((!records.is_empty())
            .then_some((Keeper::Fetched(Fetched { from, records, commit: self.commit }), bytes)))
    }

    /// The acceptor's answer, once the log that it speaks of and the vote itself are durable.
    pub fn vote(&mut self, request: &Seal) -> io::Result<Option<Seal>> {
        self.log.sync()?;
        self.chain.vote(request, self.log.synced_end())
    }

    /// Cuts off what the vote left out, and only then notes the outcome, so that a crash between the two
    /// leaves no record under a segment that it does not belong to.
    pub fn extend_chain(&mut self, me: PeerId, segments: Vec<Segment>) -> io::Result<()> {
        let (Some(next), Some(last)) = (segments.first(), segments.last()) else { return Ok(()) };
        self.chain.check(&segments)?;
        let recoveries = || segments.iter().filter(|segment| segment.lost.is_some());
        let (end, commit, is_recovery) = (next.start, self.commit, recoveries().next().is_some());
        invariant!(
            end >= commit || is_recovery,
            "a vote ends the log at {end}, before the commit at {commit}"
        );
        if recoveries().any(|segment| segment.writer != me) {
            // What this peer took for committed may have been given up.
            self.discard()?;
        }
        if end < self.log.start() {
            self.removal.finish()?;
        }
        self.log.truncate(end)?;
        self.chain.extend(&segments)?;
        self.commit = last.start;
        self.other_starts.clear();
        self.snapshots.clear();
        self.download = Download::default();
        self.trimmed_by_all = 0;
        Ok(())
    }

    pub fn keep_ballast(&mut self) -> io::Result<()> {
        self.chain.keep_ballast()
    }

    /// Takes another keeper's ledger in place of the records before `start`, which it has trimmed.
    pub fn skip_to(&mut self, start: Offset, ledger: Ledger) -> io::Result<()> {
        if ledger.end() > self.ledger.end() {
            self.advance_commit(ledger.end());
            self.ledger = ledger;
        }
        self.save_ledger()?;
        self.removal.finish()?;
        if start > self.log.end() { self.log.reset(start) } else { self.log.trim(start) }
    }

    /// Drops the log and the ledger, which others hold.
    pub fn discard(&mut self) -> io::Result<()> {
        self.removal.finish()?;
        let empty = Ledger::default();
        self.file.save(&empty)?;
        (self.ledger, self.commit) = (empty, 0);
        self.controls.clear();
        self.log.reset(0)
    }

    fn save_ledger(&mut self) -> io::Result<()> {
        self.log.sync()?;
        self.file.save(&self.ledger)?;
        self.unsaved_bytes = 0;
        Ok(())
    }

    fn begin_saving_ledger(&mut self) -> io::Result<()> {
        if !self.file.is_saving()? {
            self.jobs.push(self.file.begin_saving(&self.ledger, self.log.barrier()?));
            self.unsaved_bytes = 0;
        }
        Ok(())
    }

    /// Keeps a restart short, at a cost that stays a fraction of what the log itself writes.
    pub fn save_ledger_if_due(&mut self) -> io::Result<()> {
        self.file.is_saving()?;
        let due_bytes = (2 * MAX_FILE_BYTES).max(LOG_BYTES_PER_LEDGER_BYTE * self.file.saved.size_bytes);
        let is_due = self.unsaved_bytes > due_bytes && self.ledger.end() > self.file.saved.end;
        if is_due { self.begin_saving_ledger() } else { Ok(()) }
    }

    /// A large ledger is not saved for every file: up to `slack_bytes` may gather first.
    fn is_worth_trimming(&self, offset: Offset, slack_bytes: u64) -> bool {
        self.log.bytes_before(offset)
            > slack_bytes.min(LOG_BYTES_PER_LEDGER_BYTE * self.file.saved.size_bytes)
    }

    /// Takes the next step of [`Replica::trim`], as a chore.
    pub fn trim_gradually(&mut self, offset: Offset, slack_bytes: u64) -> io::Result<()> {
        self.removal.try_finish()?;
        if self.file.is_saving()? || self.removal.is_under_way() {
            return Ok(());
        }
        let unneeded = offset.min(self.file.saved.pin);
        if self.log.bytes_before(unneeded) > 0 {
            self.jobs.push(self.removal.begin(self.log.detach(unneeded)));
        } else if self.is_worth_trimming(offset, slack_bytes) {
            self.begin_saving_ledger()?;
        }
        Ok(())
    }

    /// Removes whole files before `offset`, which the ledger must not refer to.
    pub fn trim(&mut self, offset: Offset, slack_bytes: u64) -> io::Result<()> {
        self.removal.finish()?;
        if !self.is_worth_trimming(offset, slack_bytes) {
            return Ok(());
        }
        if unless_full(self.save_ledger())?.is_none() {
            // Even the older ledger on disk may have no use for some files, and their room takes the new one.
            self.log.trim(offset.min(self.file.saved.pin))?;
            self.save_ledger()?;
        }
        let pin = self.file.saved.pin;
        invariant!(offset <= pin, "the log is trimmed to {offset}, and the ledger needs it from {pin}");
        self.log.trim(offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::MemoryDisk;
    use crate::feed::testing::{FILE_BYTES, commit_all, context_on, fill, run_jobs, segment};

    #[test]
    fn a_new_segment_cuts_what_the_vote_left_out_and_never_a_committed_record() {
        let disk = Arc::new(MemoryDisk::default());
        let mut cx = context_on(2, &disk);
        fill(&mut cx, 8);
        cx.replica.advance_commit(5);
        let error = cx.replica.extend_chain(cx.me, vec![segment(4, 3)]).unwrap_err();
        assert!(error.to_string().contains("before the commit at 5"), "{error}");
        assert_eq!(cx.replica.log.end(), 8);

        cx.replica.extend_chain(cx.me, vec![segment(6, 3)]).unwrap();
        assert_eq!(Replica::open(disk, FILE_BYTES).unwrap().readable(), 0..6);
    }

    #[test]
    fn only_committed_records_can_be_read() {
        let mut cx = context_on(2, &Arc::default());
        fill(&mut cx, 8);
        cx.replica.advance_commit(5);
        cx.replica.apply_committed().unwrap();
        assert_eq!(cx.replica.readable(), 0..5);
    }

    #[test]
    fn files_go_only_after_a_ledger_without_them_is_saved_and_the_peer_waits_for_neither() {
        let disk = Arc::new(MemoryDisk::default());
        let mut cx = context_on(2, &disk);
        fill(&mut cx, 50);
        commit_all(&mut cx);
        for is_trimmed in [false, true] {
            let used_bytes = disk.used_bytes();
            (0..3).for_each(|_| cx.replica.trim_gradually(40, 0).unwrap());
            assert_eq!((cx.replica.start() > 0, disk.used_bytes()), (is_trimmed, used_bytes));
            run_jobs(&mut cx);
        }
        assert_eq!(Replica::open(disk, FILE_BYTES).unwrap().readable(), cx.replica.readable());
    }

    #[test]
    fn records_that_are_not_applied_cannot_be_trimmed() {
        let mut cx = context_on(2, &Arc::default());
        fill(&mut cx, 50);
        assert!(cx.replica.trim(40, 0).is_err());
        assert_eq!(cx.replica.log.start(), 0);
    }

    #[test]
    fn a_disk_without_a_free_byte_is_trimmed_as_far_as_the_saved_ledger_allows() {
        let disk = Arc::new(MemoryDisk::default());
        let mut cx = context_on(2, &disk);
        fill(&mut cx, 30);
        commit_all(&mut cx);
        cx.replica.save_ledger().unwrap();
        fill(&mut cx, 30);
        commit_all(&mut cx);
        disk.leave_free(Some(0));
        cx.replica.trim(60, 0).unwrap();
        assert!(Replica::open(disk, FILE_BYTES).unwrap().readable().start > 40);
    }
}
