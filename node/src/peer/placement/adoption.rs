//! Taking over the units that nobody runs.
//!
//! Every survivor ranks all survivors for each orphan by rendezvous hashing, so they share the work without
//! a word. The first in rank starts at once, and each later one only when nothing has been claimed for a while.
//! The first claims before that while is over, even if it is still loading, so only one loads a large state.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use dunlin_cluster::crdt::Claim;
use dunlin_cluster::gossip::Declined;
use dunlin_cluster::wire::Reason;
use dunlin_protocol::{FeedId, PeerId, UnitId, hash};

use super::Placement;
use crate::peer::effects::Effects;
use crate::peer::view::ClusterView;

const INTERVAL_MS: u64 = 100;
const RANK_MS: u64 = 2_000;
const CLAIM_MS: u64 = RANK_MS / 2;
/// Others' progress postpones a later rank for no longer than this.
const LONGEST_POSTPONEMENT_MS: u64 = 20_000;
/// The time that a new unit's receiver has to find it an owner.
const PLACING_MS: u64 = 3_000;
/// After a start, a stall or a partition, gossip needs this long to show who really lives, or longer if it is slow.
const DOUBT_MS: u64 = 2_000;

#[derive(Default)]
pub(super) struct Adoption {
    orphans: BTreeMap<UnitId, Orphan>,
    workers: BTreeSet<PeerId>,
    /// The nodes that would adopt, each with what it has declined.
    adopters: BTreeMap<PeerId, Vec<Declined>>,
    /// When each living peer came back, or was first seen.
    alive_since_ms: BTreeMap<PeerId, u64>,
    doubted_at_ms: u64,
    cut_off_at_ms: BTreeMap<FeedId, u64>,
    last_claimed_at_ms: BTreeMap<FeedId, u64>,
    due_at_ms: u64,
    /// The turn of no orphan comes before this.
    earliest_turn_ms: u64,
}

struct Orphan {
    since_ms: u64,
    /// How long this node leaves the unit to others. None if it would not adopt it at all.
    wait_ms: Option<u64>,
}

impl Adoption {
    pub fn new(now_ms: u64) -> Self {
        Self { doubted_at_ms: now_ms, ..Self::default() }
    }

    pub fn orphans(&self) -> impl Iterator<Item = UnitId> {
        self.orphans.keys().copied()
    }

    pub fn is_orphan(&self, unit: UnitId) -> bool {
        self.orphans.contains_key(&unit)
    }

    pub fn is_worker(&self, node: PeerId) -> bool {
        self.workers.contains(&node)
    }

    pub fn doubt_gossip(&mut self, now_ms: u64) {
        self.doubted_at_ms = now_ms;
    }

    /// If those who can run or take units have changed, returns the nodes that no longer run any.
    pub fn note_members(&mut self, ClusterView { membership, now, .. }: &ClusterView) -> Option<Vec<PeerId>> {
        self.alive_since_ms.retain(|&peer, _| membership.alive(peer).is_some());
        membership.living().for_each(|peer| _ = self.alive_since_ms.entry(peer.id).or_insert(now.ms));

        let workers: BTreeSet<_> = membership.working().map(|node| node.id).collect();
        // A node that is being drained steps in if no other can.
        let has_willing = membership.willing().next().is_some();
        let adopters = membership.working().filter(|node| !(node.stopping || node.draining && has_willing));
        let adopters: BTreeMap<_, _> = adopters.map(|node| (node.id, node.declined.clone())).collect();
        let has_changed = (&workers, &adopters) != (&self.workers, &self.adopters);
        let gone = has_changed.then(|| self.workers.difference(&workers).copied().collect());
        (self.workers, self.adopters) = (workers, adopters);
        gone
    }

    pub fn review(&mut self, id: UnitId, is_orphan: bool, claim: Option<Claim>, view: &ClusterView) {
        if !is_orphan {
            if self.orphans.remove(&id).is_some() {
                self.last_claimed_at_ms.insert(id.feed(), view.now.ms);
            }
            return;
        }
        let receiver = || Some(view.feeds.assignment(id)?.start.receiver);
        let is_being_placed =
            claim.is_none() && receiver().is_some_and(|it| view.membership.alive(it).is_some());
        let score = |node: PeerId| hash::mix(node.0, id.0);
        let is_ahead = |(node, declined): &(&PeerId, &Vec<Declined>)| {
            score(**node) > score(view.me) && !declined.iter().any(|declined| declined.units.contains(id.0))
        };
        let rank = self.adopters.iter().filter(is_ahead).count() as u64;
        let wait_ms = rank * RANK_MS + if is_being_placed { PLACING_MS } else { 0 };
        let since_ms = self.orphans.get(&id).map_or(view.now.ms, |orphan| orphan.since_ms);
        self.earliest_turn_ms = self.earliest_turn_ms.min(since_ms + wait_ms);
        self.orphans.insert(
            id,
            Orphan { since_ms, wait_ms: self.adopters.contains_key(&view.me).then_some(wait_ms) },
        );
    }

    /// A node that is cut off sees everyone else dead. It must not act on that, least of all just after the
    /// heal, when it reaches the writer before gossip has caught up.
    fn doubted_feeds(&self, ClusterView { feeds, now, membership, .. }: &ClusterView) -> Vec<FeedId> {
        let is_past = |at_ms: &u64| now.ms >= at_ms + DOUBT_MS.max(membership.pace().silence_ms());
        let is_trusted = |feed: FeedId| {
            is_past(&self.doubted_at_ms)
                && self.cut_off_at_ms.get(&feed).is_none_or(is_past)
                && feeds.writer(feed).and_then(|writer| self.alive_since_ms.get(&writer)).is_some_and(is_past)
                && (!feeds[feed].is_writer() || feeds[feed].is_fresh())
        };
        feeds.ids().into_iter().filter(|&feed| !is_trusted(feed)).collect()
    }

    /// The orphans whose turn has come on this node. None unless it is time to look.
    fn due(&mut self, view: &ClusterView) -> Option<Vec<UnitId>> {
        let now_ms = view.now.ms;
        let cut_off = view.feeds.names.keys().filter(|&&feed| view.calls.is_cut_off(feed));
        self.cut_off_at_ms.extend(cut_off.map(|&feed| (feed, now_ms)));
        if now_ms < self.due_at_ms || self.orphans.is_empty() {
            return None;
        }
        self.due_at_ms = now_ms + INTERVAL_MS;
        let doubted = self.doubted_feeds(view);
        // The ranks take their turns from when adoption can begin.
        self.last_claimed_at_ms.extend(doubted.iter().map(|&feed| (feed, now_ms)));
        let mut due = Vec::new();
        if now_ms >= self.earliest_turn_ms {
            self.earliest_turn_ms = u64::MAX;
            for (&id, orphan) in &self.orphans {
                let Some(wait_ms) = orphan.wait_ms else { continue };
                let claimed_at_ms = self.last_claimed_at_ms.get(&id.feed()).copied().unwrap_or(0);
                let turn_ms =
                    claimed_at_ms.clamp(orphan.since_ms, orphan.since_ms + LONGEST_POSTPONEMENT_MS) + wait_ms;
                self.earliest_turn_ms = self.earliest_turn_ms.min(turn_ms);
                due.extend((now_ms >= turn_ms && !doubted.contains(&id.feed())).then_some(id));
            }
        }
        Some(due)
    }
}

impl Placement {
    /// The units that nobody runs, with ids from `first` to `last`.
    pub fn orphans_between(&self, first: u64, last: u64) -> impl Iterator<Item = UnitId> {
        self.adoption.orphans.range(UnitId(first)..).map(|(&id, _)| id).take_while(move |id| id.0 <= last)
    }

    pub(super) fn withdraw_from_adoptions(&mut self, view: &ClusterView, effects: &mut Effects) {
        let doubted = self.adoption.doubted_feeds(view);
        let is_void =
            |placement: &Self, id: UnitId| doubted.contains(&id.feed()) || !placement.adoption.is_orphan(id);
        self.withdraw(
            |placement, id, it| it.reason == Reason::Adoption && is_void(placement, id),
            view,
            effects,
        );
    }

    pub(super) fn adopt(&mut self, view: &ClusterView, effects: &mut Effects) -> io::Result<()> {
        let Some(mut due) = self.adoption.due(view) else { return Ok(()) };
        self.withdraw_from_adoptions(view, effects);
        due.retain(|&id| !self.ownership.holds(id) && !self.declines.has(id));
        self.stand_for(
            due.into_iter().map(|id| (id, self.claim_of(id))).collect(),
            Reason::Adoption,
            0.0,
            view,
            effects,
        );

        // A runner that has been silent since may hang, and then the next in rank should have its turn.
        let latest_ms =
            view.now.ms.saturating_sub(CLAIM_MS).min(self.lanes.main_heard_at_ms.saturating_sub(1));
        let loading =
            self.ownership.candidates.iter().filter(|(_, candidacy)| {
                candidacy.since_ms <= latest_ms && candidacy.reason == Reason::Adoption
            });
        self.claim(&loading.map(|(&id, _)| id).collect::<Vec<_>>(), view, effects).map(drop)
    }
}
