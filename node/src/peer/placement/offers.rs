//! Handing units to another node, and taking them from one.
//!
//! An offer needs no acceptance: the target's claims show in the placement table. The target refuses by its
//! true load, offers in flight included, which keeps several nodes from stampeding onto one.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use dunlin_cluster::crdt::Claim;
use dunlin_cluster::wire::{Handover, Message, MoveNote, Offer, Reason};
use dunlin_protocol::{PeerId, UnitId};

use super::Placement;
use super::ownership::Candidacy;
use crate::balance;
use crate::peer::effects::{Effect, Effects};
use crate::peer::view::ClusterView;

const RESEND_MS: u64 = 700;
/// A target that has not caught up in this time will not.
const LAPSE_MS: u64 = 60_000;
const MAX_EARLY: usize = 64;
const MAX_MOVES: usize = 32;
/// A node that has refused an offer is not asked again for this long.
const REFUSED_MS: u64 = 2_000;

pub(super) struct Offers {
    open: BTreeMap<u64, Open>,
    next_id: u64,
    /// Offers of units that this peer's registry does not have yet.
    early: VecDeque<(PeerId, Offer)>,
    refused_until_ms: BTreeMap<PeerId, u64>,
    lapse_check_at_ms: u64,
    /// The latest of the whole cluster, oldest first.
    pub moves: VecDeque<MoveNote>,
}

struct Open {
    to: PeerId,
    offer: Offer,
    resend_at_ms: u64,
    lapse_at_ms: u64,
}

impl Offers {
    pub fn new(generation: u64) -> Self {
        Self {
            open: BTreeMap::new(),
            next_id: generation << 40,
            early: VecDeque::new(),
            refused_until_ms: BTreeMap::new(),
            lapse_check_at_ms: 0,
            moves: VecDeque::new(),
        }
    }

    pub fn is_quiet(&self) -> bool {
        self.open.is_empty()
    }

    /// Each unit on offer, with its target.
    pub fn in_flight(&self) -> impl Iterator<Item = (UnitId, PeerId)> {
        self.open.values().flat_map(|open| open.offer.units.iter().map(|&(unit, _)| (unit, open.to)))
    }

    pub fn has_refused(&self, node: PeerId, now_ms: u64) -> bool {
        self.refused_until_ms.get(&node).is_some_and(|&until_ms| now_ms < until_ms)
    }

    /// Tells everyone of a move to this node.
    pub fn announce(&mut self, note: MoveNote, view: &ClusterView, effects: &mut Effects) {
        let source =
            note.from.map_or_else(String::new, |from| format!(" from {}", view.membership.name_of(from)));
        tracing::info!("took {} queries{} ({})", note.queries, source.escape_debug(), note.reason);
        effects.push(Effect::Broadcast(Message::Handover(Handover::Moved(note.clone()))));
        self.note_move(note);
    }

    fn note_move(&mut self, note: MoveNote) {
        if self.moves.len() == MAX_MOVES {
            self.moves.pop_front();
        }
        self.moves.push_back(note);
    }
}

impl Placement {
    /// `cores` is what the units are thought to use together.
    pub(super) fn offer(
        &mut self,
        to: PeerId,
        units: Vec<UnitId>,
        reason: Reason,
        cores: f32,
        view: &ClusterView,
        effects: &mut Effects,
    ) {
        let mut units: Vec<_> = units.into_iter().map(|unit| (unit, self.claim_of(unit))).collect();
        if to == view.me {
            return self.stand_for(units, reason, 0.0, view, effects);
        }
        units.retain(|&(unit, _)| {
            view.membership.alive(to).is_some_and(|node| node.decline_of(unit).is_none())
        });
        if units.is_empty() {
            return;
        }
        let (id, now_ms) = (self.offers.next_id, view.now.ms);
        self.offers.next_id += 1;
        let feeds: BTreeSet<_> = units.iter().map(|(unit, _)| unit.feed()).collect();
        let revisions = feeds.into_iter().map(|feed| (feed, view.feeds.revision(feed))).collect();
        let offer = Offer { id, units, revisions, reason, cores };
        effects.send(to, Message::Handover(Handover::Offer(offer.clone())));
        self.offers
            .open
            .insert(id, Open { to, offer, resend_at_ms: now_ms + RESEND_MS, lapse_at_ms: now_ms + LAPSE_MS });
    }

    /// Repeats the offers that are still open, and ends the others.
    pub(super) fn follow_offers(&mut self, view: &ClusterView, effects: &mut Effects) {
        let now_ms = view.now.ms;
        for (id, mut open) in std::mem::take(&mut self.offers.open) {
            let Some(target) = view.membership.working().find(|node| node.id == open.to) else { continue };
            let is_open = |&(unit, claim): &(UnitId, Option<Claim>)| {
                view.feeds.active_spec(unit).is_some()
                    && self.claim_of(unit) == claim
                    && claim.is_none_or(|claim| claim.owner != target.id)
                    && target.decline_of(unit).is_none()
            };
            if now_ms >= open.lapse_at_ms || !open.offer.units.iter().any(is_open) {
                continue;
            }
            if now_ms >= open.resend_at_ms {
                open.offer.units.retain(is_open);
                open.resend_at_ms = now_ms + RESEND_MS;
                effects.send(open.to, Message::Handover(Handover::Offer(open.offer.clone())));
            }
            self.offers.open.insert(id, open);
        }
        if now_ms >= self.offers.lapse_check_at_ms {
            self.offers.lapse_check_at_ms = now_ms + RESEND_MS;
            self.offers.refused_until_ms.retain(|_, until_ms| now_ms < *until_ms);
            let has_lapsed = |placement: &Self, id, candidacy: &Candidacy| {
                !placement.adoption.is_orphan(id) && now_ms >= candidacy.since_ms + LAPSE_MS
            };
            self.withdraw(has_lapsed, view, effects);
        }
    }

    /// [`Handover::Drain`] changes the peer's own record, and is not for this part.
    pub fn on_handover(
        &mut self,
        from: PeerId,
        handover: Handover,
        view: &ClusterView,
        effects: &mut Effects,
    ) {
        match handover {
            Handover::Offer(offer) => self.on_offer(from, offer, view, effects),
            Handover::Decline { offer } => {
                let Some(open) = self.offers.open.remove(&offer) else { return };
                self.offers.refused_until_ms.insert(from, view.now.ms + REFUSED_MS);
                let unowned = open.offer.units.into_iter().filter(|(_, claim)| claim.is_none());
                self.keep_new(unowned.map(|(unit, _)| unit).collect(), view, effects);
            }
            Handover::Moved(note) => self.offers.note_move(note),
            Handover::Move { unit, to } => {
                let is_offered = self.offers.in_flight().any(|(offered, _)| offered == unit);
                if self.owns(unit) && to != view.me && !is_offered {
                    self.offer(to, vec![unit], Reason::Operator, 0.0, view, effects);
                }
            }
            Handover::Drain => {}
        }
    }

    fn on_offer(&mut self, from: PeerId, mut offer: Offer, view: &ClusterView, effects: &mut Effects) {
        if offer.revisions.iter().any(|&(feed, revision)| revision > view.feeds.revision(feed)) {
            self.offers.early.truncate(MAX_EARLY - 1);
            self.offers.early.push_front((from, offer));
            return;
        }
        offer.units.retain(|&(unit, claim)| !self.ownership.holds(unit) && self.claim_of(unit) <= claim);
        if offer.units.is_empty() {
            return;
        }
        if self.is_welcome(&offer, view) && !offer.units.iter().all(|&(unit, _)| self.declines.has(unit)) {
            let cores_each = offer.cores / offer.units.len() as f32;
            self.stand_for(offer.units, offer.reason, cores_each, view, effects);
        } else {
            effects.send(from, Message::Handover(Handover::Decline { offer: offer.id }));
        }
    }

    fn is_welcome(&self, offer: &Offer, view: &ClusterView) -> bool {
        let coming: f32 = self.ownership.candidates.values().map(|candidacy| candidacy.cores).sum();
        let load = view.record().load;
        let cpu =
            (balance::demand(load, self.lanes.pace()) + offer.cores + coming) / load.cores.max(f32::EPSILON);
        view.is_willing() && balance::welcomes(&view.config.balance, offer.reason, cpu, load.memory)
    }

    pub fn take_early_offers(&mut self, view: &ClusterView, effects: &mut Effects) {
        for (from, offer) in std::mem::take(&mut self.offers.early).into_iter().rev() {
            self.on_offer(from, offer, view, effects);
        }
    }

    /// The units that this node owns and has not offered.
    pub(super) fn movable_units(&self) -> Vec<UnitId> {
        let offered: BTreeSet<_> = self.offers.in_flight().map(|(unit, _)| unit).collect();
        self.ownership.owned.keys().copied().filter(|unit| !offered.contains(unit)).collect()
    }
}
