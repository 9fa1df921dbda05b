//! Taking over the units that nobody runs.
//!
//! Every survivor ranks all survivors for each orphan by rendezvous hashing, so they share the work without
//! a word. The first in rank starts at once, and each later one only when nothing has been claimed for a while.

use std::collections::{BTreeMap, BTreeSet};

use dunlin_cluster::wire::Reason;
use dunlin_protocol::{FeedId, PeerId, UnitId, hash};

use super::Peer;

const INTERVAL_MS: u64 = 100;
const RANK_MS: u64 = 2_000;
/// Others' progress postpones a later rank for no longer than this.
const LONGEST_POSTPONEMENT_MS: u64 = 20_000;
/// The time that a new unit's receiver has to find it an owner.
const PLACING_MS: u64 = 3_000;
/// After a start, a stall or a partition, gossip needs this long to show who really lives.
const DOUBT_MS: u64 = 2_000;

pub(super) struct Adoption {
    orphans: BTreeMap<UnitId, Orphan>,
    workers: BTreeSet<PeerId>,
    heirs: Vec<PeerId>,
    /// When each living peer came back, or was first seen.
    alive_since_ms: BTreeMap<PeerId, u64>,
    doubt_until_ms: u64,
    cut_off_at_ms: BTreeMap<FeedId, u64>,
    last_claimed_at_ms: BTreeMap<FeedId, u64>,
    due_at_ms: u64,
}

struct Orphan {
    since_ms: u64,
    /// What the owner, or the peer that places it, is given before anyone steps in.
    grace_ms: u64,
    /// None if this node is no heir.
    rank: Option<u64>,
}

impl Adoption {
    pub fn new(now_ms: u64) -> Self {
        Self {
            orphans: BTreeMap::new(),
            workers: BTreeSet::new(),
            heirs: Vec::new(),
            alive_since_ms: BTreeMap::new(),
            doubt_until_ms: now_ms + DOUBT_MS,
            cut_off_at_ms: BTreeMap::new(),
            last_claimed_at_ms: BTreeMap::new(),
            due_at_ms: 0,
        }
    }

    pub fn units(&self) -> impl Iterator<Item = UnitId> {
        self.orphans.keys().copied()
    }

    pub fn doubt_gossip(&mut self, now_ms: u64) {
        self.doubt_until_ms = now_ms + DOUBT_MS;
    }
}

impl Peer {
    /// Looks at every unit again if those who can run or take units have changed.
    pub(super) fn note_workers(&mut self) {
        let (now_ms, adoption) = (self.now.ms, &mut self.adoption);
        adoption.alive_since_ms.retain(|&peer, _| self.membership.alive(peer).is_some());
        self.membership
            .living()
            .for_each(|peer| _ = adoption.alive_since_ms.entry(peer.id).or_insert(now_ms));

        let workers: BTreeSet<_> = self.membership.working().map(|node| node.id).collect();
        let mut heirs: Vec<_> = self.membership.willing().map(|node| node.id).collect();
        if heirs.is_empty() {
            heirs.extend(self.membership.working().filter(|node| !node.stopping).map(|node| node.id));
        }
        if (&workers, &heirs) != (&adoption.workers, &adoption.heirs) {
            (adoption.workers, adoption.heirs) = (workers, heirs);
            let units: Vec<_> = self.registries.live_units().map(|(id, _)| id).collect();
            units.into_iter().for_each(|id| self.review_orphan(id));
            self.withdraw_from_adoptions();
        }
    }

    pub(super) fn review_orphan(&mut self, id: UnitId) {
        let (claim, unit) = (self.claim_of(id), self.registries.active_unit(id));
        let (now_ms, adoption) = (self.now.ms, &mut self.adoption);
        let is_run = |owner| adoption.workers.contains(&owner) || self.ownership.owned.contains_key(&id);
        if unit.is_none() || claim.is_some_and(|claim| is_run(claim.owner)) {
            if adoption.orphans.remove(&id).is_some() {
                adoption.last_claimed_at_ms.insert(id.feed(), now_ms);
            }
            return;
        }
        let receiver = self.registries.start_of(id).map(|start| start.receiver);
        let is_being_placed =
            claim.is_none() && receiver.is_some_and(|peer| self.membership.alive(peer).is_some());
        let score = |node: PeerId| hash::mix(node.0, id.0);
        let ahead = adoption.heirs.iter().filter(|&&heir| score(heir) > score(self.me)).count() as u64;
        let orphan = Orphan {
            since_ms: adoption.orphans.get(&id).map_or(now_ms, |orphan| orphan.since_ms),
            grace_ms: if is_being_placed { PLACING_MS } else { 0 },
            rank: adoption.heirs.contains(&self.me).then_some(ahead),
        };
        adoption.orphans.insert(id, orphan);
    }

    /// A node that is cut off sees everyone else dead. It must not act on that, least of all just after the
    /// heal, when it reaches the writer before gossip has caught up.
    fn trusts_gossip(&self, feed: FeedId) -> bool {
        let is_past = |at_ms: &u64| self.now.ms >= at_ms + DOUBT_MS;
        let writer_alive_since_ms = self.writer(feed).and_then(|it| self.adoption.alive_since_ms.get(&it));
        self.now.ms >= self.adoption.doubt_until_ms
            && self.adoption.cut_off_at_ms.get(&feed).is_none_or(is_past)
            && writer_alive_since_ms.is_some_and(is_past)
            && (!self.feeds[feed].is_writer() || self.feeds[feed].is_fresh())
    }

    fn doubted_feeds(&self) -> Vec<FeedId> {
        self.feed_ids().into_iter().filter(|&feed| !self.trusts_gossip(feed)).collect()
    }

    fn withdraw_from_adoptions(&mut self) {
        let doubted = self.doubted_feeds();
        self.withdraw(|peer, id, candidacy| {
            candidacy.reason == Reason::Adoption
                && (doubted.contains(&id.feed()) || !peer.adoption.orphans.contains_key(&id))
        });
    }

    pub(super) fn adopt(&mut self) {
        let now_ms = self.now.ms;
        let cut_off = self.feeds.0.keys().filter(|&&feed| self.calls.is_cut_off(feed));
        self.adoption.cut_off_at_ms.extend(cut_off.map(|&feed| (feed, now_ms)));
        if now_ms < self.adoption.due_at_ms || self.adoption.orphans.is_empty() {
            return;
        }
        self.adoption.due_at_ms = now_ms + INTERVAL_MS;
        let doubted = self.doubted_feeds();
        if !doubted.is_empty() {
            // The ranks take their turns from when adoption can begin.
            self.adoption.last_claimed_at_ms.extend(doubted.iter().map(|&feed| (feed, now_ms)));
            self.withdraw_from_adoptions();
        }
        let is_due = |id: &UnitId, orphan: &Orphan| {
            let wait_ms = orphan.rank.map(|rank| orphan.grace_ms + rank * RANK_MS);
            let claimed_at_ms = self.adoption.last_claimed_at_ms.get(&id.feed()).copied().unwrap_or(0);
            let quiet_since_ms =
                claimed_at_ms.clamp(orphan.since_ms, orphan.since_ms + LONGEST_POSTPONEMENT_MS);
            wait_ms.is_some_and(|wait_ms| now_ms >= quiet_since_ms + wait_ms) && !doubted.contains(&id.feed())
        };
        let due = self
            .adoption
            .orphans
            .iter()
            .filter(|(id, orphan)| is_due(id, orphan) && !self.ownership.holds(**id));
        let due: Vec<_> = due.map(|(&id, _)| (id, self.claim_of(id))).collect();
        self.stand_for(due, Reason::Adoption, 0.0);
    }
}
