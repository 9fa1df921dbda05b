//! The role of every peer but the writer. A keeper, or a peer that is invited to become one, copies the log.

use std::io;

use dunlin_cluster::wire::{Fetched, Keeper};
use dunlin_protocol::{Offset, PeerId};

use super::View;
use super::context::Context;
use super::election::Contact;
use crate::Safeguard;
use crate::invariant::invariant;

/// The writer answers sooner than this, with or without records.
const WRITER_TIMEOUT_MS: u64 = 700;
/// Any other peer answers at once, or has nothing.
const OTHER_TIMEOUT_MS: u64 = 300;
/// A learner, which is a peer that is to become a keeper, follows for this long after its last invitation.
const INVITATION_MS: u64 = 3_000;
/// A peer that is no longer needed keeps its copy for this long, in case it is asked again.
const DISCARD_AFTER_MS: u64 = 30_000;

#[derive(Default)]
pub(super) struct Follower {
    /// This process saw the present segment begin and has not written in it, so it may if the segment names it.
    may_write: bool,
    /// The offset last asked for, and when to ask again without an answer.
    asked: Option<(Offset, u64)>,
    /// Fetches in a row that brought nothing. Each sends the next one to another peer.
    failures: usize,
    writer_heard_at_ms: u64,
    has_heard_writer: bool,
    invited_until_ms: u64,
    /// How far the log must reach before this keeper can accept the proposal that it has been sent.
    proposed_end: Offset,
    unneeded_since_ms: Option<u64>,
}

impl Follower {
    /// For a peer that has just started, or has stopped writing.
    pub fn new(now_ms: u64) -> Self {
        Self { writer_heard_at_ms: now_ms, ..Self::default() }
    }

    pub fn at_start_of_segment(now_ms: u64) -> Self {
        Self { may_write: true, ..Self::new(now_ms) }
    }

    pub fn contact(&self, cx: &Context) -> Contact {
        if cx.writer() == Some(cx.me) && !self.may_write {
            Contact::WasWriter
        } else {
            Contact::SilentFor(cx.now.ms.saturating_sub(self.writer_heard_at_ms))
        }
    }

    pub fn restart_silence(&mut self, now_ms: u64) {
        self.writer_heard_at_ms = now_ms;
    }

    /// Whether the present segment is this peer's to write, and it has applied all that came before.
    pub fn can_start_writing(&self, cx: &Context) -> bool {
        let replica = &cx.replica;
        let holds_all_before = |start| replica.log.end() == start && replica.ledger().end() == start;
        self.may_write
            && !replica.chain().is_fenced()
            && cx.segment().is_some_and(|segment| segment.writer == cx.me && holds_all_before(segment.start))
    }

    fn copies_log(&self, cx: &Context) -> bool {
        cx.is_keeper() || cx.now.ms < self.invited_until_ms
    }

    pub fn catch_up_to(&mut self, proposed_end: Offset) {
        if std::mem::replace(&mut self.proposed_end, proposed_end) != proposed_end {
            // The open fetch is probably with a writer that will not answer.
            self.asked = None;
        }
    }

    /// Asks for the next records, unless an answer is still due.
    ///
    /// Fetches go to the writer. While records are known to be missing and the writer does not give them, every
    /// second one goes to another peer instead. A fenced keeper asks only those others, without acknowledging.
    pub fn fetch(&mut self, cx: &mut Context, view: View<'_>) -> io::Result<()> {
        let Some(writer) = cx.writer().filter(|_| self.copies_log(cx)) else { return Ok(()) };
        match self.asked {
            Some((_, again_at_ms)) if cx.now.ms < again_at_ms => return Ok(()),
            Some(_) => self.failures += 1,
            None => {}
        }
        let (from, synced) = (cx.replica.durable_end(), cx.replica.log.synced_end());
        let is_behind = from < cx.replica.least_end().max(cx.replica.commit()).max(self.proposed_end);
        let may_acknowledge = writer != cx.me && !cx.replica.chain().is_fenced();
        if may_acknowledge && (!is_behind || self.failures.is_multiple_of(2)) {
            invariant!(
                from <= synced || !Safeguard::Syncing.is_on(),
                "a keeper acknowledges {from}, and has synced only {synced}"
            );
            self.asked = Some((from, cx.now.ms + WRITER_TIMEOUT_MS));
            cx.tell(writer, Keeper::Fetch { from, acknowledge: true });
            return Ok(());
        }
        let attempt = if may_acknowledge { self.failures / 2 } else { self.failures };
        match cx.source_for(attempt, view).filter(|_| is_behind) {
            Some(source) => {
                self.asked = Some((from, cx.now.ms + OTHER_TIMEOUT_MS));
                cx.tell(source, Keeper::Fetch { from, acknowledge: false });
            }
            // With nobody else to ask, this attempt fails at once, and the next goes to the writer.
            None => self.asked = may_acknowledge.then_some((from, 0)),
        }
        Ok(())
    }

    pub fn on_fetched(&mut self, cx: &mut Context, peer: PeerId, fetched: Fetched) -> io::Result<()> {
        if cx.writer() == Some(peer) {
            (self.writer_heard_at_ms, self.has_heard_writer, self.failures) = (cx.now.ms, true, 0);
        }
        cx.replica.advance_commit(fetched.commit);
        // Committed records that the sender does not give are damaged in its copy.
        self.failures += usize::from(fetched.records.is_empty() && fetched.from < fetched.commit);
        for record in fetched.records {
            if record.offset == cx.replica.log.end() && record.is_sound() {
                cx.replica.append(record)?;
            }
        }
        self.asked.take_if(|(from, _)| *from == fetched.from);
        Ok(())
    }

    /// The replica has skipped the records that others have trimmed, so the open fetch is void.
    pub fn on_reset(&mut self) {
        self.asked = None;
    }

    pub fn on_invite(&mut self, cx: &Context, peer: PeerId) {
        if cx.writer() == Some(peer) {
            self.invited_until_ms = cx.now.ms + INVITATION_MS;
            if !self.has_heard_writer {
                // An earlier fetch may have come before that peer began to write.
                (self.asked, self.failures) = (None, 0);
            }
        }
    }

    /// A former keeper deletes its copy once all present ones say that they have filled theirs.
    pub fn discard_if_replaced(&mut self, cx: &mut Context, view: View<'_>) -> io::Result<()> {
        let segments = cx.replica.chain().segments().len() as u64;
        let has_filled = |&keeper: &PeerId| {
            let status = view.alive(keeper).map(|record| record.replica_status(cx.feed));
            status.is_some_and(|status| status.filled && status.segments == segments)
        };
        if self.copies_log(cx) || cx.replica.log.end() == 0 || !cx.keepers().iter().all(has_filled) {
            self.unneeded_since_ms = None;
        } else if cx.now.ms > *self.unneeded_since_ms.get_or_insert(cx.now.ms) + DISCARD_AFTER_MS {
            cx.replica.discard()?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use dunlin_cluster::wire::{Ballot, Seal};

    use super::*;
    use crate::feed::testing::{Gossip, commit_all, context, fill, record, segment, told};

    fn fetches(follower: &mut Follower, cx: &mut Context) -> Vec<(u64, Keeper)> {
        follower.fetch(cx, Gossip::of(4).view()).unwrap();
        told(cx)
    }

    fn fetch(from: Offset, acknowledge: bool) -> Keeper {
        Keeper::Fetch { from, acknowledge }
    }

    #[test]
    fn a_keeper_acknowledges_only_what_it_has_synced() {
        let (mut cx, mut follower) = (context(2), Follower::new(0));
        let fetched = Fetched { from: 0, records: vec![record(0), record(1), record(5)], commit: 0 };
        follower.on_fetched(&mut cx, PeerId(1), fetched).unwrap();
        assert_eq!(fetches(&mut follower, &mut cx), [(1, fetch(0, true))]);
        cx.replica.log.sync().unwrap();
        assert_eq!(fetches(&mut follower, &mut cx), []);
        cx.now.ms += WRITER_TIMEOUT_MS;
        assert_eq!(fetches(&mut follower, &mut cx), [(1, fetch(2, true))]);
    }

    #[test]
    fn a_fenced_keeper_catches_up_from_each_peer_in_turn_and_acknowledges_nothing() {
        let (mut cx, mut follower) = (context(2), Follower::new(0));
        cx.replica.vote(&Seal::Prepare(Ballot { round: 1, peer: PeerId(3) })).unwrap();
        assert_eq!(fetches(&mut follower, &mut cx), []);
        follower.catch_up_to(4);
        assert_eq!(fetches(&mut follower, &mut cx), [(1, fetch(0, false))]);
        cx.now.ms += OTHER_TIMEOUT_MS;
        assert_eq!(fetches(&mut follower, &mut cx), [(3, fetch(0, false))]);
    }

    #[test]
    fn a_learner_follows_only_while_the_writer_invites_it() {
        let (mut cx, mut follower) = (context(4), Follower::new(0));
        follower.on_invite(&cx, PeerId(2));
        assert_eq!(fetches(&mut follower, &mut cx), []);
        follower.on_invite(&cx, PeerId(1));
        assert_eq!(fetches(&mut follower, &mut cx), [(1, fetch(0, true))]);
        cx.now.ms += INVITATION_MS;
        assert_eq!(fetches(&mut follower, &mut cx), []);
    }

    #[test]
    fn a_peer_writes_only_a_segment_that_it_saw_begin_and_only_once_it_has_caught_up() {
        let mut cx = context(2);
        cx.replica.extend_chain(cx.me, vec![segment(3, 2)]).unwrap();
        assert!(!Follower::at_start_of_segment(0).can_start_writing(&cx));
        fill(&mut cx, 3);
        commit_all(&mut cx);
        assert!(Follower::at_start_of_segment(0).can_start_writing(&cx));
        assert!(!Follower::new(0).can_start_writing(&cx));
        assert_eq!(Follower::new(0).contact(&cx), Contact::WasWriter);
    }
}
