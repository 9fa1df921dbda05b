//! The writer's side of copying the log: it decides when each follower is sent records, and counts what they acknowledge.

use std::collections::BTreeMap;
use std::io;

use dunlin_cluster::wire::Keeper;
use dunlin_protocol::{Offset, PeerId};

use super::window::{Receipt, Window};
use crate::feed::context::Context;

/// A majority that has acknowledged within this time shows that the writer is not cut off.
pub(super) const CONFIRMED_MS: u64 = 1_000;
/// Records that arrive during a sync leave with the next one, so that both cover the same. A slow disk holds them up
/// for no longer than this.
const BATCHING_MS: u64 = 3;
/// While commits take less than this, only the keeper that is furthest ahead is sent records before they commit. That
/// spares the others most of their syncs and half of their messages, and hardly delays them.
const QUICK_COMMIT_MS: f32 = 8.0;
/// The weight of the newest commit in their mean duration.
const SMOOTHING: f32 = 0.125;

#[derive(Default)]
pub(super) struct Replication {
    followers: BTreeMap<PeerId, FollowerState>,
    /// The records before this offset may be sent, since this time.
    released: (Offset, u64),
    /// The release whose commit is being timed.
    timed: Option<(Offset, u64)>,
    commit_ms: f32,
}

/// What the writer knows of a keeper or a learner.
#[derive(Default)]
struct FollowerState {
    window: Window,
    synced: Offset,
    heard_at_ms: u64,
    /// A commit that it has yet to reach, and when that was the latest.
    goal: Option<(Offset, u64)>,
    /// It reached its last goal in good time.
    is_caught_up: bool,
}

impl Replication {
    pub fn on_receipt(&mut self, cx: &Context, peer: PeerId, receipt: Receipt) {
        let (synced, now_ms) = (receipt.synced(), cx.now.ms);
        if synced > receipt.received() || receipt.received() > cx.replica.log.end() {
            return;
        }
        let follower = self.followers.entry(peer).or_default();
        (follower.synced, follower.heard_at_ms) = (synced, now_ms);
        follower.window.on_receipt(receipt);
        let commit = cx.replica.commit();
        if follower.goal.is_none_or(|(goal, _)| synced >= goal) {
            let last = follower.goal.replace((commit, now_ms));
            follower.is_caught_up =
                last.is_some_and(|(_, at_ms)| synced >= commit || now_ms < at_ms + CONFIRMED_MS);
        }
    }

    /// Zero if it has never been heard.
    pub fn heard_at_ms(&self, peer: PeerId) -> u64 {
        self.followers.get(&peer).map_or(0, |follower| follower.heard_at_ms)
    }

    pub fn has_majority(&self, cx: &Context) -> bool {
        let is_heard = |keeper| self.followers.get(&keeper).is_some_and(|it| it.is_heard(cx.now.ms));
        cx.is_majority(|keeper| keeper == cx.me || is_heard(keeper))
    }

    pub fn keeps_up(&self, cx: &Context, peer: PeerId) -> bool {
        let keeps_up = |it: &FollowerState| {
            it.is_caught_up && it.goal.is_some_and(|(_, at_ms)| cx.now.ms < at_ms + CONFIRMED_MS)
        };
        peer == cx.me || self.followers.get(&peer).is_some_and(keeps_up)
    }

    /// Learners do not count.
    pub fn synced_by_majority(&self, cx: &Context) -> Offset {
        let synced = |keeper: &PeerId| match self.followers.get(keeper) {
            _ if *keeper == cx.me => cx.replica.durable_end(),
            follower => follower.map_or(0, |follower| follower.synced),
        };
        let mut ends: Vec<_> = cx.keepers().iter().map(synced).collect();
        ends.sort_unstable_by(|a, b| b.cmp(a));
        cx.segment().and_then(|segment| ends.get(segment.majority() - 1)).copied().unwrap_or(0)
    }

    /// Prompts the keepers that have not been heard in this segment yet.
    pub fn invite_unheard(&self, cx: &mut Context) {
        let unheard: Vec<_> = cx.other_keepers().filter(|peer| !self.followers.contains_key(peer)).collect();
        unheard.into_iter().for_each(|keeper| cx.tell(keeper, Keeper::Invite));
    }

    /// A follower that the writer does not hear is sent nothing, so that it calls a vote.
    pub fn send(&mut self, cx: &mut Context) -> io::Result<()> {
        let (is_quick, is_fresh, now_ms) = (self.release(cx), self.has_majority(cx), cx.now.ms);
        let synced =
            |keeper| self.followers.get(&keeper).filter(|it| it.is_heard(now_ms)).map(|it| it.synced);
        let ahead = cx.other_keepers().max_by_key(|&keeper| (synced(keeper), keeper));
        for (&peer, follower) in self.followers.iter_mut().filter(|(_, it)| it.is_heard(now_ms)) {
            let until = if is_quick && ahead != Some(peer) { cx.replica.commit() } else { self.released.0 };
            while let Some(message) = follower.window.next(cx, until, is_fresh)? {
                cx.tell(peer, message);
            }
        }
        Ok(())
    }

    /// Lets further records go, if they are due. Returns whether commits are quick.
    fn release(&mut self, cx: &Context) -> bool {
        let (log, commit, now_ms) = (&cx.replica.log, cx.replica.commit(), cx.now.ms);
        if log.end() > self.released.0
            && (log.unsynced_bytes() == 0 || now_ms >= self.released.1 + BATCHING_MS)
        {
            self.released = (log.end(), now_ms);
        }
        if let Some((_, at_ms)) = self.timed.take_if(|(end, _)| *end <= commit) {
            self.commit_ms += SMOOTHING * ((now_ms - at_ms) as f32 - self.commit_ms);
        }
        self.timed = self.timed.or((self.released.0 > commit).then_some(self.released));
        let waited_ms = self.timed.map_or(0, |(_, at_ms)| now_ms - at_ms);
        self.commit_ms.max(waited_ms as f32) < QUICK_COMMIT_MS
    }
}

impl FollowerState {
    fn is_heard(&self, now_ms: u64) -> bool {
        now_ms < self.heard_at_ms + CONFIRMED_MS
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::feed::testing::{context, fill, receipt, record, told};

    /// Who is sent how many records.
    fn sent(replication: &mut Replication, cx: &mut Context) -> Vec<(u64, usize)> {
        cx.replica.advance_commit(replication.synced_by_majority(cx));
        replication.send(cx).unwrap();
        let count = |(peer, message)| match message {
            Keeper::Pushed(pushed) => (peer, pushed.records.len()),
            other => panic!("{other:?}"),
        };
        told(cx).into_iter().map(count).filter(|&(_, count)| count > 0).collect()
    }

    fn with_two_keepers() -> (Context, Replication) {
        let (cx, mut replication) = (context(1), Replication::default());
        [2, 3].into_iter().for_each(|peer| replication.on_receipt(&cx, PeerId(peer), receipt(0)));
        (cx, replication)
    }

    #[test]
    fn a_commit_takes_a_majority_of_keepers_and_no_learner() {
        let (mut cx, mut replication) = (context(1), Replication::default());
        fill(&mut cx, 9);
        replication.on_receipt(&cx, PeerId(4), receipt(9));
        replication.on_receipt(&cx, PeerId(3), receipt(10));
        assert_eq!((replication.synced_by_majority(&cx), replication.has_majority(&cx)), (0, false));
        replication.on_receipt(&cx, PeerId(2), receipt(3));
        replication.on_receipt(&cx, PeerId(3), receipt(7));
        assert_eq!((replication.synced_by_majority(&cx), replication.has_majority(&cx)), (7, true));
        cx.now.ms += CONFIRMED_MS;
        assert!(!replication.has_majority(&cx));
    }

    #[test]
    fn the_second_keeper_gets_records_once_they_have_committed_unless_the_first_is_slow() {
        let (mut cx, mut replication) = with_two_keepers();
        fill(&mut cx, 2);
        assert_eq!(sent(&mut replication, &mut cx), [(3, 2)]);
        replication.on_receipt(&cx, PeerId(3), receipt(2));
        fill(&mut cx, 1);
        assert_eq!(sent(&mut replication, &mut cx), [(2, 2), (3, 1)]);
        cx.now.ms += QUICK_COMMIT_MS as u64;
        assert_eq!(sent(&mut replication, &mut cx), [(2, 1)]);
    }

    #[test]
    fn records_leave_with_their_sync_or_else_after_a_moment() {
        let (mut cx, mut replication) = with_two_keepers();
        cx.replica.append(record(0)).unwrap();
        let _slow = cx.replica.log.begin_sync().unwrap();
        assert_eq!(sent(&mut replication, &mut cx), [(3, 1)]);
        cx.replica.append(record(1)).unwrap();
        assert_eq!(sent(&mut replication, &mut cx), []);
        cx.now.ms += BATCHING_MS;
        assert_eq!(sent(&mut replication, &mut cx), [(3, 1)]);
    }

    #[test]
    fn a_follower_that_is_not_heard_is_sent_nothing() {
        let (mut cx, mut replication) = with_two_keepers();
        cx.now.ms += CONFIRMED_MS;
        replication.on_receipt(&cx, PeerId(2), receipt(0));
        fill(&mut cx, 1);
        replication.send(&mut cx).unwrap();
        assert!(matches!(told(&mut cx)[..], [(2, _)]));
    }
}
