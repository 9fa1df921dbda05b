//! What one peer holds of a feed: the segments and its vote, the log, and the ledger of what is committed.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use dunlin_cluster::log::{Body, Record, Segment};
use dunlin_cluster::wire::Seal;
use dunlin_protocol::{Offset, PeerId};
use serde::{Deserialize, Serialize};

use super::FeedConfig;
use crate::ledger::Ledger;
use crate::seal::Acceptor;
use crate::store::{Log, value};
use crate::{Disk, Safeguard};

const CHAIN_FILE: &str = "segments";
const LEDGER_FILE: &str = "ledger";
const MAX_FILE_BYTES: u64 = 16 << 20;
const APPLY_BYTES: usize = 4 << 20;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Chain {
    segments: Vec<Segment>,
    /// On the segment that follows the last.
    acceptor: Acceptor,
}

pub(super) struct Replica {
    pub disk: Arc<dyn Disk>,
    chain: Chain,
    lost: BTreeSet<PeerId>,
    pub log: Log,
    /// It is ahead of the log while a new keeper fills that.
    pub ledger: Ledger,
    /// All before this is known to be committed, here or elsewhere.
    pub commit: Offset,
    pub controls: Vec<(u64, Arc<Record>)>,
    saved_ledger_end: Offset,
    saved_ledger_bytes: u64,
    /// What a restart would have to replay.
    unsaved_bytes: u64,
}

impl Replica {
    pub fn open(disk: Arc<dyn Disk>, config: &FeedConfig) -> io::Result<Self> {
        let chain: Chain = value::load(&*disk, CHAIN_FILE)?.unwrap_or_default();
        let ledger: Ledger = value::load(&*disk, LEDGER_FILE)?.unwrap_or_default();
        let log = Log::open(disk.clone(), "log", MAX_FILE_BYTES.min(config.retain_bytes / 4))?;
        let mut replica = Self {
            commit: ledger.end().max(chain.segments.last().map_or(0, |segment| segment.start)),
            lost: chain.segments.iter().flat_map(|segment| segment.lost.iter().flatten()).copied().collect(),
            saved_ledger_end: ledger.end(),
            saved_ledger_bytes: disk.size(LEDGER_FILE)?.unwrap_or(0),
            unsaved_bytes: log.size_bytes(),
            controls: Vec::new(),
            disk,
            chain,
            log,
            ledger,
        };
        if replica.log.start() > replica.ledger.end() {
            if replica.saved_ledger_bytes == 0 {
                return Err(io::Error::other(format!(
                    "file '{LEDGER_FILE}' is missing, and the log needs it"
                )));
            }
            // A crash came in the middle of discarding them.
            replica.discard()?;
        }
        replica.apply_committed()?;
        Ok(replica)
    }

    pub fn segments(&self) -> &[Segment] {
        &self.chain.segments
    }

    pub fn acceptor(&self) -> &Acceptor {
        &self.chain.acceptor
    }

    pub fn is_fenced(&self) -> bool {
        self.chain.acceptor.is_fenced() && Safeguard::Fencing.is_on()
    }

    pub fn has_lost(&self, peer: PeerId) -> bool {
        self.lost.contains(&peer)
    }

    pub fn era(&self) -> u64 {
        self.segments().iter().filter(|segment| segment.lost.is_some()).count() as u64
    }

    pub fn readable(&self) -> Range<Offset> {
        self.log.start()..self.log.end().min(self.ledger.end())
    }

    /// What this keeper may acknowledge for.
    pub fn durable_end(&self) -> Offset {
        if Safeguard::Syncing.is_on() { self.log.synced_end() } else { self.log.end() }
    }

    /// How far the log must reach to hold all earlier segments, and all that the ledger refers to.
    pub fn least_end(&self) -> Offset {
        self.ledger.end().max(self.segments().last().map_or(0, |segment| segment.start))
    }

    /// Whether no record from `from` on is known to be missing.
    pub fn is_whole(&self, from: Offset) -> bool {
        self.log.end() >= self.least_end() && self.log.gaps().all(|gap| gap.end <= from)
    }

    /// Damage to records that may or may not be committed leaves this keeper unable to say what it holds.
    pub fn can_vote(&self) -> bool {
        self.log.gaps().all(|gap| gap.end <= self.ledger.end())
    }

    pub fn append(&mut self, record: Arc<Record>) -> io::Result<usize> {
        let bytes = self.log.append(record)?;
        self.unsaved_bytes += bytes as u64;
        Ok(bytes)
    }

    pub fn apply_committed(&mut self) -> io::Result<()> {
        loop {
            let records = self.log.read(self.ledger.end()..self.commit, APPLY_BYTES)?;
            if records.is_empty() {
                return Ok(());
            }
            for record in records {
                let revision = self.ledger.registry().revision();
                self.ledger.apply(&record);
                if matches!(record.body, Body::Control(_)) {
                    self.controls.push((revision, record));
                }
            }
        }
    }

    /// The acceptor's answer, once the log that it speaks of and the vote itself are durable.
    pub fn vote(&mut self, request: &Seal) -> io::Result<Option<Seal>> {
        self.log.sync()?;
        let mut chain = self.chain.clone();
        let answer = chain.acceptor.answer(request, self.log.end());
        if chain.acceptor != self.chain.acceptor {
            value::save(&*self.disk, CHAIN_FILE, &chain)?;
            self.chain = chain;
        }
        Ok(answer)
    }

    /// Cuts off what the vote left out, and only then notes the outcome, so that a crash between the two
    /// leaves no record under a segment that it does not belong to.
    pub fn extend_chain(&mut self, me: PeerId, segments: Vec<Segment>) -> io::Result<()> {
        let (Some(next), Some(last)) = (segments.first(), segments.last()) else { return Ok(()) };
        if segments.iter().any(|segment| segment.lost.is_some() && segment.writer != me) {
            // What this peer took for committed may have been given up.
            self.discard()?;
        }
        self.log.truncate(next.start)?;
        let commit = self.commit.max(last.start);
        let chain = Chain { segments: [self.segments(), &segments].concat(), acceptor: Acceptor::default() };
        value::save(&*self.disk, CHAIN_FILE, &chain)?;
        self.lost.extend(segments.iter().flat_map(|segment| segment.lost.iter().flatten()));
        (self.chain, self.commit) = (chain, commit);
        Ok(())
    }

    /// Takes another keeper's ledger in place of the records before `start`, which it has trimmed.
    pub fn skip_to(&mut self, start: Offset, ledger: Ledger) -> io::Result<()> {
        if ledger.end() > self.ledger.end() {
            self.commit = self.commit.max(ledger.end());
            self.ledger = ledger;
        }
        self.save_ledger()?;
        if start > self.log.end() { self.log.reset(start) } else { self.log.trim(start) }
    }

    /// Drops the log and the ledger, which others hold.
    pub fn discard(&mut self) -> io::Result<()> {
        value::save(&*self.disk, LEDGER_FILE, &Ledger::default())?;
        (self.ledger, self.commit, self.saved_ledger_end) = (Ledger::default(), 0, 0);
        self.controls.clear();
        self.log.reset(0)
    }

    pub fn save_ledger(&mut self) -> io::Result<()> {
        self.saved_ledger_bytes = value::save(&*self.disk, LEDGER_FILE, &self.ledger)?;
        (self.saved_ledger_end, self.unsaved_bytes) = (self.ledger.end(), 0);
        Ok(())
    }

    /// Keeps a restart short, at a cost that stays a fraction of what the log itself writes.
    pub fn save_ledger_if_due(&mut self) -> io::Result<()> {
        let is_due = self.unsaved_bytes > (2 * MAX_FILE_BYTES).max(8 * self.saved_ledger_bytes);
        if is_due && self.ledger.end() > self.saved_ledger_end { self.save_ledger() } else { Ok(()) }
    }

    /// Removes whole files before `offset`, which the ledger must have passed. A large ledger is not saved for
    /// every file: up to `slack_bytes` may gather first.
    pub fn trim(&mut self, offset: Offset, slack_bytes: u64) -> io::Result<()> {
        if self.log.bytes_before(offset) > slack_bytes.min(8 * self.saved_ledger_bytes) {
            // The saved ledger also holds the checkpoints that make the trim safe.
            self.save_ledger()?;
            self.log.trim(offset)?;
        }
        Ok(())
    }
}
