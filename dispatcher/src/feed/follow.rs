//! Copying the log from others, and mending it.

use std::collections::BTreeMap;
use std::io;

use dunlin_cluster::wire::{Fetched, Keeper};
use dunlin_protocol::{Offset, PeerId};

use super::{Feed, View};
use crate::ledger::Ledger;

const FETCH_BYTES: usize = 4 << 20;
/// The writer answers sooner than this, with or without records.
const WRITER_PATIENCE_MS: u64 = 700;
const HELPER_PATIENCE_MS: u64 = 300;
const REPAIR_INTERVAL_MS: u64 = 200;
/// A learner follows for this long after it last heard the writer's invitation.
const INVITATION_MS: u64 = 3_000;

pub(super) struct Follower {
    /// The offset last asked for, and when to ask again without an answer.
    asked: Option<(Offset, u64)>,
    /// Counts fetches that brought nothing, to take turns among the peers that might help.
    turn: usize,
    writer_heard_at_ms: u64,
    has_heard_writer: bool,
    invited_until_ms: u64,
    /// The end of the log that a proposer wants accepted.
    pub proposed_end: Offset,
    repair_at_ms: u64,
    /// Where the logs of others start, as far as they have said so.
    starts: BTreeMap<PeerId, Offset>,
}

impl Follower {
    pub fn new(now_ms: u64) -> Self {
        Self {
            asked: None,
            turn: 0,
            writer_heard_at_ms: now_ms,
            has_heard_writer: false,
            invited_until_ms: 0,
            proposed_end: 0,
            repair_at_ms: 0,
            starts: BTreeMap::new(),
        }
    }

    pub fn silence_ms(&self, now_ms: u64) -> u64 {
        now_ms.saturating_sub(self.writer_heard_at_ms)
    }

    pub fn excuse_silence(&mut self, now_ms: u64) {
        self.writer_heard_at_ms = now_ms;
    }

    pub fn is_invited(&self, now_ms: u64) -> bool {
        now_ms < self.invited_until_ms
    }

    fn start_at(&self, peer: PeerId) -> Offset {
        self.starts.get(&peer).copied().unwrap_or(0)
    }

    /// Gives up waiting for an answer that a silent writer will not send.
    pub fn ask_afresh(&mut self) {
        self.asked = None;
    }
}

impl Feed {
    /// Asks for the next records, unless an answer is still due. The log must be synced.
    pub(super) fn fetch(&mut self, view: View<'_>) -> io::Result<()> {
        let Some(writer) = self.segments().last().map(|segment| segment.writer) else { return Ok(()) };
        if self.is_writer() || !(self.is_keeper() || self.follower.is_invited(self.now.ms)) {
            return Ok(());
        }
        match self.follower.asked {
            Some((_, again_at_ms)) if self.now.ms < again_at_ms => return Ok(()),
            Some(_) => self.follower.turn += 1,
            None => {}
        }
        let from = self.replica.durable_end();
        let goal = self.replica.least_end().max(self.replica.commit).max(self.follower.proposed_end);
        let may_acknowledge = writer != self.me && !self.replica.is_fenced();
        let acknowledge = may_acknowledge && (from >= goal || self.follower.turn.is_multiple_of(2));
        let (source, patience_ms) =
            match self.helper(view, self.follower.turn / (1 + usize::from(may_acknowledge))) {
                _ if acknowledge => (writer, WRITER_PATIENCE_MS),
                Some(helper) if from < goal => (helper, HELPER_PATIENCE_MS),
                _ => {
                    self.follower.asked = may_acknowledge.then_some((from, 0));
                    return Ok(());
                }
            };
        self.follower.asked = Some((from, self.now.ms + patience_ms));
        self.tell(source, Keeper::Fetch { from, acknowledge })
    }

    /// A living keeper of this segment or of those just before it, who delete nothing until these have filled.
    fn helper(&self, view: View<'_>, turn: usize) -> Option<PeerId> {
        let mut helpers = Vec::new();
        for &keeper in self.segments().iter().rev().take(8).flat_map(|segment| &segment.keepers) {
            if keeper != self.me && view.is_alive(keeper) && !helpers.contains(&keeper) {
                helpers.push(keeper);
            }
        }
        helpers.get(turn.checked_rem(helpers.len())?).copied()
    }

    pub(super) fn fetch_repair(&mut self, view: View<'_>) -> io::Result<()> {
        if self.now.ms < self.follower.repair_at_ms {
            return Ok(());
        }
        self.follower.repair_at_ms = self.now.ms + REPAIR_INTERVAL_MS;
        // At random, so that a gap that nobody can fill holds up no other.
        let Some(gap) = self.rng.choice(self.replica.log.gaps().collect::<Vec<_>>()) else { return Ok(()) };
        let turn = self.rng.usize(..);
        let helper = self.helper(view, turn).filter(|&helper| self.follower.start_at(helper) <= gap.start);
        helper
            .map_or(Ok(()), |helper| self.tell(helper, Keeper::Fetch { from: gap.start, acknowledge: false }))
    }

    /// The oldest offset of use. Damage where all other keepers have trimmed is beyond repair, and counts as
    /// trimmed here too, or else a reader would wait at it for ever.
    pub(super) fn start(&self) -> Offset {
        let keepers = self.segments().last().into_iter().flat_map(|segment| &segment.keepers);
        let starts =
            keepers.filter(|&&keeper| keeper != self.me).map(|&keeper| self.follower.start_at(keeper));
        let (log, Some(trimmed @ 1..)) = (&self.replica.log, starts.min()) else {
            return self.replica.log.start();
        };
        let lost = log.gaps().filter(|gap| gap.start < trimmed);
        lost.last().map_or(log.start(), |gap| gap.end.min(trimmed))
    }

    pub(super) fn on_fetch(&mut self, peer: PeerId, from: Offset, acknowledge: bool) -> io::Result<()> {
        if acknowledge {
            self.on_acknowledgement(peer, from);
        } else if let Some((answer, _)) = self.records_from(from)? {
            self.tell(peer, answer)?;
        }
        Ok(())
    }

    /// The answer to a fetch, and about its size, if this peer has anything for it.
    pub(super) fn records_from(&mut self, from: Offset) -> io::Result<Option<(Keeper, usize)>> {
        let start = self.start();
        if from < start {
            let ledger = postcard::to_stdvec(&self.replica.ledger).map_err(io::Error::other)?;
            let bytes = ledger.len();
            return Ok(Some((Keeper::Reset { start, ledger: ledger.into() }, bytes)));
        }
        let (records, bytes) = self.replica.log.read_sized(from..Offset::MAX, FETCH_BYTES)?;
        Ok((!records.is_empty())
            .then_some((Keeper::Fetched(Fetched { from, records, commit: self.replica.commit }), bytes)))
    }

    pub(super) fn on_fetched(&mut self, peer: PeerId, fetched: Fetched) -> io::Result<()> {
        if self.replica.log.gaps().any(|gap| gap.start == fetched.from) {
            self.follower.repair_at_ms = 0;
            return self.replica.log.repair(&fetched.records);
        }
        if self.is_writer() {
            return Ok(());
        }
        if self.segments().last().is_some_and(|segment| segment.writer == peer) {
            (self.follower.writer_heard_at_ms, self.follower.has_heard_writer) = (self.now.ms, true);
            self.follower.turn = 0;
        }
        self.replica.commit = self.replica.commit.max(fetched.commit);
        let is_awaited = self.follower.asked.is_some_and(|(from, _)| from == fetched.from);
        // The writer's own copy is damaged there.
        self.follower.turn += usize::from(fetched.records.is_empty() && fetched.from < fetched.commit);
        for record in fetched.records {
            if record.offset == self.replica.log.end() && record.is_sound() {
                self.replica.append(record)?;
            }
        }
        if is_awaited {
            self.follower.asked = None;
        }
        Ok(())
    }

    pub(super) fn on_reset(&mut self, peer: PeerId, start: Offset, ledger: &[u8]) -> io::Result<()> {
        self.follower.starts.insert(peer, start);
        let lacks_trimmed =
            start > self.replica.log.end() || self.replica.log.gaps().any(|gap| gap.start < start);
        match postcard::from_bytes::<Ledger>(ledger) {
            Ok(ledger) if lacks_trimmed && ledger.end() >= start && !self.is_writer() => {
                self.replica.skip_to(start, ledger)?;
                self.follower.asked = None;
            }
            Ok(_) => {}
            Err(error) => tracing::warn!("a keeper sent a ledger that cannot be read: {error}"),
        }
        Ok(())
    }

    pub(super) fn on_invite(&mut self, peer: PeerId) -> io::Result<()> {
        if self.segments().last().is_some_and(|segment| segment.writer == peer) {
            self.follower.invited_until_ms = self.now.ms + INVITATION_MS;
            if !self.follower.has_heard_writer {
                (self.follower.asked, self.follower.turn) = (None, 0);
            }
        }
        Ok(())
    }
}
