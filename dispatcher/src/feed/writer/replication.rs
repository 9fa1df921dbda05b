//! The writer's side of copying the log: it answers the followers' fetches, and counts what they acknowledge.

use std::collections::BTreeMap;
use std::io;

use dunlin_cluster::wire::{Fetched, Keeper};
use dunlin_protocol::{Offset, PeerId};

use crate::feed::context::Context;

/// A fetch is answered after this time even if there are no records, to show that the writer lives.
pub(super) const HEARTBEAT_MS: u64 = 250;
/// A majority that has acknowledged within this time shows that the writer is not cut off.
pub(super) const CONFIRMED_MS: u64 = 1_000;
/// A commit needs only the keeper that is furthest ahead. The other is sent records no more often than this, which
/// spares it most of its syncs. If the first one stalls, the other is soon ahead itself.
const BATCHING_MS: u64 = 10;
/// A follower that was sent this much is behind, so its next fetch is answered at once.
const FULL_BATCH_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Replication {
    followers: BTreeMap<PeerId, FollowerState>,
}

/// What the writer knows of a keeper or a learner.
#[derive(Default)]
struct FollowerState {
    synced: Offset,
    heard_at_ms: u64,
    /// Its next records wait until then, unless a commit needs it.
    batch_until_ms: u64,
    /// Its last fetch has not been answered.
    is_waiting: bool,
    /// The commit that its last answer named.
    told_commit: Option<Offset>,
    /// Records from this offset are on their way, and are not sent again before this time.
    in_flight: Option<(Offset, u64)>,
    /// At its last fetch it had synced all that it had been told is committed.
    is_caught_up: bool,
}

impl Replication {
    pub fn on_acknowledgement(&mut self, cx: &Context, peer: PeerId, synced: Offset) {
        if synced <= cx.replica.log.end() {
            let follower = self.followers.entry(peer).or_default();
            follower.is_caught_up = follower.told_commit.is_some_and(|commit| synced >= commit);
            (follower.synced, follower.heard_at_ms, follower.is_waiting) = (synced, cx.now.ms, true);
        }
    }

    /// Zero if it has never been heard.
    pub fn heard_at_ms(&self, peer: PeerId) -> u64 {
        self.followers.get(&peer).map_or(0, |follower| follower.heard_at_ms)
    }

    fn lately_heard(&self, peer: PeerId, now_ms: u64) -> Option<&FollowerState> {
        self.followers.get(&peer).filter(|follower| now_ms < follower.heard_at_ms + CONFIRMED_MS)
    }

    pub fn has_majority(&self, cx: &Context) -> bool {
        cx.is_majority(|keeper| keeper == cx.me || self.lately_heard(keeper, cx.now.ms).is_some())
    }

    pub fn keeps_up(&self, cx: &Context, peer: PeerId) -> bool {
        peer == cx.me || self.lately_heard(peer, cx.now.ms).is_some_and(|follower| follower.is_caught_up)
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

    /// Prompts the keepers that have not fetched in this segment yet.
    pub fn invite_unheard(&self, cx: &mut Context) {
        let unheard: Vec<_> = cx.other_keepers().filter(|peer| !self.followers.contains_key(peer)).collect();
        unheard.into_iter().for_each(|keeper| cx.tell(keeper, Keeper::Invite));
    }

    pub fn answer_fetches(&mut self, cx: &mut Context) -> io::Result<()> {
        let keepers = cx.keepers().iter();
        let ahead = keepers.filter_map(|&keeper| Some((self.followers.get(&keeper)?.synced, keeper))).max();
        for (&peer, follower) in &mut self.followers {
            let is_due = cx.now.ms >= follower.batch_until_ms || ahead.is_some_and(|(_, it)| it == peer);
            if follower.is_waiting
                && is_due
                && let Some(answer) = follower.answer(cx)?
            {
                cx.tell(peer, answer);
            }
        }
        Ok(())
    }
}

impl FollowerState {
    fn answer(&mut self, cx: &mut Context) -> io::Result<Option<Keeper>> {
        let (from, commit, now_ms) = (self.synced, cx.replica.commit(), cx.now.ms);
        let is_in_flight = self.in_flight.is_some_and(|(sent, until_ms)| sent == from && now_ms < until_ms);
        let records = if is_in_flight { None } else { cx.replica.answer_fetch(from)? };
        let answer = match records {
            Some((answer, bytes)) => {
                self.in_flight = Some((from, now_ms + crate::transit_ms(bytes)));
                self.batch_until_ms = if bytes < FULL_BATCH_BYTES { now_ms + BATCHING_MS } else { 0 };
                answer
            }
            None if self.told_commit.is_some() && now_ms < self.heard_at_ms + HEARTBEAT_MS => {
                return Ok(None);
            }
            None => Keeper::Fetched(Fetched { from, records: Vec::new(), commit }),
        };
        (self.is_waiting, self.told_commit) = (false, Some(commit));
        Ok(Some(answer))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::feed::testing::{context, fill, told};

    /// Who is sent how many records.
    fn sent(replication: &mut Replication, cx: &mut Context) -> Vec<(u64, usize)> {
        replication.answer_fetches(cx).unwrap();
        let count = |(peer, message)| match message {
            Keeper::Fetched(fetched) => (peer, fetched.records.len()),
            other => panic!("{other:?}"),
        };
        told(cx).into_iter().map(count).collect()
    }

    #[test]
    fn a_commit_takes_a_majority_of_keepers_and_no_learner() {
        let (mut cx, mut replication) = (context(1), Replication::default());
        fill(&mut cx, 9);
        replication.on_acknowledgement(&cx, PeerId(4), 9);
        replication.on_acknowledgement(&cx, PeerId(3), 10);
        assert_eq!((replication.synced_by_majority(&cx), replication.has_majority(&cx)), (0, false));
        replication.on_acknowledgement(&cx, PeerId(2), 3);
        replication.on_acknowledgement(&cx, PeerId(3), 7);
        assert_eq!((replication.synced_by_majority(&cx), replication.has_majority(&cx)), (7, true));
        cx.now.ms += CONFIRMED_MS;
        assert!(!replication.has_majority(&cx));
    }

    #[test]
    fn a_fetch_waits_for_records_or_for_the_heartbeat() {
        let (mut cx, mut replication) = (context(1), Replication::default());
        replication.on_acknowledgement(&cx, PeerId(2), 0);
        assert_eq!(sent(&mut replication, &mut cx), [(2, 0)]);
        replication.on_acknowledgement(&cx, PeerId(2), 0);
        assert_eq!(sent(&mut replication, &mut cx), []);
        cx.now.ms += HEARTBEAT_MS;
        assert_eq!(sent(&mut replication, &mut cx), [(2, 0)]);
        replication.on_acknowledgement(&cx, PeerId(2), 0);
        fill(&mut cx, 2);
        assert_eq!(sent(&mut replication, &mut cx), [(2, 2)]);
    }

    #[test]
    fn the_keeper_that_no_commit_waits_for_gets_its_records_in_batches() {
        let (mut cx, mut replication) = (context(1), Replication::default());
        fill(&mut cx, 1);
        [2, 3].into_iter().for_each(|peer| replication.on_acknowledgement(&cx, PeerId(peer), 0));
        assert_eq!(sent(&mut replication, &mut cx), [(2, 1), (3, 1)]);
        fill(&mut cx, 1);
        [2, 3].into_iter().for_each(|peer| replication.on_acknowledgement(&cx, PeerId(peer), 1));
        assert_eq!(sent(&mut replication, &mut cx), [(3, 1)]);
        fill(&mut cx, 1);
        cx.now.ms += BATCHING_MS;
        assert_eq!(sent(&mut replication, &mut cx), [(2, 2)]);
    }
}
