//! The role of every peer but the writer. A keeper, or a peer that is invited to become one, copies the log.

use std::io;
use std::sync::Arc;

use dunlin_cluster::log::Record;
use dunlin_cluster::wire::{Fetched, Keeper, Pushed};
use dunlin_protocol::{Offset, PeerId};

use super::View;
use super::acknowledger::{Acknowledger, WRITER_TIMEOUT_MS};
use super::context::Context;
use super::election::Contact;

/// A peer other than the writer answers a fetch at once, or has nothing.
const OTHER_TIMEOUT_MS: u64 = 300;
/// A keeper serves readers at the log's end for this long after a push that left it lacking nothing.
const IN_STEP_MS: u64 = 600;
/// No commit waits for records that have committed without this peer, so they are synced this seldom, or at this size.
const LAZY_SYNC_MS: u64 = 25;
const LAZY_SYNC_BYTES: usize = 1 << 20;
/// A learner, which is a peer that is to become a keeper, follows for this long after its last invitation.
const INVITATION_MS: u64 = 3_000;
/// A peer that is no longer needed keeps its copy for this long, in case it is asked again.
const DISCARD_AFTER_MS: u64 = 30_000;

#[derive(Default)]
pub(super) struct Follower {
    /// This process saw the present segment begin and has not written in it, so it may if the segment names it.
    may_write: bool,
    acknowledger: Acknowledger,
    /// The offset that another peer was last asked for, and when to ask again without an answer.
    asked: Option<(Offset, u64)>,
    /// Fetches that went unanswered. Each sends the next one to another peer.
    failures: usize,
    /// Since when records are known to be missing, and the writer has given none.
    starved_since_ms: Option<u64>,
    /// How far the writer has synced its own log.
    writer_synced: Offset,
    in_step_until_ms: u64,
    lazy_sync_at_ms: u64,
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
        self.proposed_end = proposed_end;
    }

    /// Whether this keeper learns of each commit about as soon as a reader at the writer would.
    pub fn is_in_step(&self, cx: &Context) -> bool {
        cx.now.ms < self.in_step_until_ms && cx.is_keeper() && !cx.replica.chain().is_fenced()
    }

    /// Whether the log should be synced now.
    pub fn wants_sync(&mut self, cx: &Context, view: View<'_>) -> bool {
        let log = &cx.replica.log;
        let is_due = log.end() > cx.replica.commit()
            || !view.is_pipelined(cx.me)
            || log.unsynced_bytes() >= LAZY_SYNC_BYTES
            || cx.now.ms >= self.lazy_sync_at_ms;
        if is_due && log.unsynced_bytes() > 0 {
            self.lazy_sync_at_ms = cx.now.ms + LAZY_SYNC_MS;
        }
        is_due
    }

    /// What this keeper and the writer have both synced is committed, so neither waits a round trip to hear that.
    pub fn commit(&self, cx: &mut Context) {
        if !cx.replica.chain().is_fenced() && cx.is_majority(|it| it == cx.me || Some(it) == cx.writer()) {
            cx.replica.advance_commit(self.writer_synced.min(cx.replica.durable_end()));
        }
    }

    /// Acknowledges to the writer, unless this keeper is fenced. Records that are known to be missing, and that the
    /// writer does not give, are fetched from the other peers in turn.
    pub fn fetch(&mut self, cx: &mut Context, view: View<'_>) -> io::Result<()> {
        let Some(writer) = cx.writer().filter(|_| self.copies_log(cx)) else { return Ok(()) };
        let may_acknowledge = writer != cx.me && !cx.replica.chain().is_fenced();
        if may_acknowledge {
            self.acknowledger.send_if_due(cx, writer, view.is_pipelined(cx.me))?;
        }
        let (from, now_ms) = (cx.replica.log.end(), cx.now.ms);
        if from >= cx.replica.least_end().max(cx.replica.commit()).max(self.proposed_end) {
            (self.starved_since_ms, self.asked) = (None, None);
            return Ok(());
        }
        if may_acknowledge && now_ms < *self.starved_since_ms.get_or_insert(now_ms) + WRITER_TIMEOUT_MS {
            return Ok(());
        }
        match self.asked {
            Some((asked, again_at_ms)) if asked == from && now_ms < again_at_ms => return Ok(()),
            Some((asked, _)) => self.failures += usize::from(asked == from),
            None => {}
        }
        if let Some(source) = cx.source_for(self.failures, view) {
            self.asked = Some((from, now_ms + OTHER_TIMEOUT_MS));
            cx.tell(source, Keeper::Fetch { from, acknowledge: false });
        }
        Ok(())
    }

    pub fn on_pushed(&mut self, cx: &mut Context, peer: PeerId, pushed: Pushed) -> io::Result<()> {
        if cx.writer() != Some(peer) || !self.copies_log(cx) {
            return Ok(());
        }
        self.hear_writer(cx);
        self.writer_synced = self.writer_synced.max(pushed.synced);
        cx.replica.advance_commit(pushed.commit);
        let is_after_gap = pushed.from > cx.replica.log.end();
        self.acknowledger.note_missing(is_after_gap.then_some(pushed.round));
        for payload in pushed.records.into_iter().filter(|_| !is_after_gap) {
            let Ok(record) = postcard::from_bytes::<Arc<Record>>(&payload) else { break };
            if record.offset == cx.replica.log.end() && record.is_sound() {
                cx.replica.append_encoded(record, payload)?;
                self.starved_since_ms = None;
            }
        }
        if pushed.fresh && cx.replica.log.end() >= pushed.commit {
            self.in_step_until_ms = cx.now.ms + IN_STEP_MS;
        }
        Ok(())
    }

    pub fn on_fetched(&mut self, cx: &mut Context, peer: PeerId, fetched: Fetched) -> io::Result<()> {
        let is_writer = cx.writer() == Some(peer);
        if is_writer {
            self.hear_writer(cx);
        }
        cx.replica.advance_commit(fetched.commit);
        for record in fetched.records {
            if record.offset == cx.replica.log.end() && record.is_sound() {
                cx.replica.append(record)?;
                self.starved_since_ms.take_if(|_| is_writer);
            }
        }
        if is_writer {
            self.acknowledger.note_answer(fetched.from);
        }
        Ok(())
    }

    fn hear_writer(&mut self, cx: &Context) {
        (self.writer_heard_at_ms, self.has_heard_writer) = (cx.now.ms, true);
    }

    /// The replica has skipped the records that others have trimmed, so the open fetch is void.
    pub fn on_reset(&mut self) {
        self.asked = None;
    }

    pub fn on_invite(&mut self, cx: &Context, peer: PeerId) {
        if cx.writer() == Some(peer) {
            self.invited_until_ms = cx.now.ms + INVITATION_MS;
            if !self.has_heard_writer {
                // The last acknowledgement may have come before that peer began to write.
                self.acknowledger.repeat_now();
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
    use dunlin_cluster::wire::{Acknowledgement, Ballot, Seal};

    use super::*;
    use crate::feed::testing::{Gossip, commit_all, context, fill, record, segment, told};

    fn fetches(follower: &mut Follower, cx: &mut Context) -> Vec<(u64, Keeper)> {
        follower.fetch(cx, Gossip::of(4).view()).unwrap();
        told(cx)
    }

    fn fetch(from: Offset, acknowledge: bool) -> Keeper {
        Keeper::Fetch { from, acknowledge }
    }

    fn acknowledgement(synced: Offset, received: Offset, missed_in: Option<u32>) -> (u64, Keeper) {
        (1, Keeper::Acknowledge(Acknowledgement { synced, received, missed_in }))
    }

    fn push(follower: &mut Follower, cx: &mut Context, offsets: std::ops::Range<Offset>, commit: Offset) {
        let encode = |offset| Arc::new(postcard::to_stdvec(&record(offset)).unwrap().into());
        let (from, synced, records) = (offsets.start, offsets.end, offsets.map(encode).collect());
        follower
            .on_pushed(cx, PeerId(1), Pushed { from, records, round: 7, commit, synced, fresh: true })
            .unwrap();
    }

    #[test]
    fn a_keeper_acknowledges_only_what_it_has_synced() {
        let (mut cx, mut follower) = (context(2), Follower::new(0));
        push(&mut follower, &mut cx, 0..2, 0);
        let job = cx.replica.log.begin_sync().unwrap().unwrap();
        push(&mut follower, &mut cx, 2..3, 0);
        assert_eq!(fetches(&mut follower, &mut cx), [acknowledgement(0, 3, None)]);
        assert_eq!(fetches(&mut follower, &mut cx), []);
        job.run().and_then(|()| cx.replica.log.finish_sync()).unwrap();
        assert_eq!(fetches(&mut follower, &mut cx), [acknowledgement(2, 3, None)]);
    }

    #[test]
    fn a_keeper_of_protocol_2_fetches_again_once_it_has_synced() {
        let (mut cx, mut follower, mut gossip) = (context(2), Follower::new(0), Gossip::of(3));
        gossip.member(2).record.cluster_protocol = 2;
        let fetched = Fetched { from: 0, records: vec![record(0), record(1), record(5)], commit: 0 };
        follower.on_fetched(&mut cx, PeerId(1), fetched).unwrap();
        for expected in [vec![], vec![(1, fetch(2, true))], vec![]] {
            follower.fetch(&mut cx, gossip.view()).unwrap();
            assert_eq!(told(&mut cx), expected);
            cx.replica.log.sync().unwrap();
        }
    }

    #[test]
    fn a_lost_push_is_asked_for_again_and_at_last_from_other_peers() {
        let (mut cx, mut follower) = (context(2), Follower::new(0));
        for expected in [vec![acknowledgement(0, 0, Some(7))], vec![]] {
            push(&mut follower, &mut cx, 2..3, 1);
            assert_eq!(fetches(&mut follower, &mut cx), expected);
        }
        assert!(!follower.is_in_step(&cx));
        cx.now.ms += WRITER_TIMEOUT_MS;
        fetches(&mut follower, &mut cx);
        cx.now.ms += OTHER_TIMEOUT_MS;
        assert!(fetches(&mut follower, &mut cx).contains(&(3, fetch(0, false))));
    }

    #[test]
    fn what_the_writer_and_a_keeper_have_synced_is_committed_unless_that_keeper_is_fenced() {
        for (me, is_fenced, expected) in [(2, false, 3), (2, true, 0), (4, false, 0)] {
            let (mut cx, mut follower) = (context(me), Follower::new(0));
            follower.on_invite(&cx, PeerId(1));
            if is_fenced {
                cx.replica.vote(&Seal::Prepare(Ballot { round: 1, peer: PeerId(3) })).unwrap();
            }
            push(&mut follower, &mut cx, 0..3, 0);
            follower.commit(&mut cx);
            assert_eq!(cx.replica.commit(), 0);
            cx.replica.log.sync().unwrap();
            follower.commit(&mut cx);
            assert_eq!(cx.replica.commit(), expected);
        }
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
        assert_eq!(fetches(&mut follower, &mut cx), [acknowledgement(0, 0, None)]);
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
