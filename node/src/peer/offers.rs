//! Handing units to another node, and taking them from one.
//!
//! An offer needs no acceptance: the target's claims show in the placement table. The target declines by its
//! true load, offers in flight included, which keeps several nodes from stampeding onto one.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use dunlin_cluster::crdt::Claim;
use dunlin_cluster::wire::{Handover, Message, MoveNote, Offer, Reason};
use dunlin_protocol::{PeerId, UnitId};

use super::Peer;

const RESEND_MS: u64 = 700;
/// A target that has not caught up in this time will not.
const LAPSE_MS: u64 = 60_000;
const MAX_EARLY: usize = 64;
const MAX_MOVES: usize = 32;
/// A node that has declined is not asked again for this long.
const DECLINED_MS: u64 = 2_000;

pub(super) struct Offers {
    open: BTreeMap<u64, Open>,
    next_id: u64,
    /// Offers of units that this peer's registry does not have yet.
    early: VecDeque<(PeerId, Offer)>,
    declined_until_ms: BTreeMap<PeerId, u64>,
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
            declined_until_ms: BTreeMap::new(),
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

    pub fn has_declined(&self, node: PeerId, now_ms: u64) -> bool {
        self.declined_until_ms.get(&node).is_some_and(|&until_ms| now_ms < until_ms)
    }
}

impl Peer {
    /// `cores` is what the units are thought to use together.
    pub(super) fn offer(&mut self, to: PeerId, units: Vec<UnitId>, reason: Reason, cores: f32) {
        let units: Vec<_> = units.into_iter().map(|unit| (unit, self.claim_of(unit))).collect();
        if to == self.me {
            return self.stand_for(units, reason, 0.0);
        }
        let (id, now_ms) = (self.offers.next_id, self.now.ms);
        self.offers.next_id += 1;
        let feeds: BTreeSet<_> = units.iter().map(|(unit, _)| unit.feed()).collect();
        let revisions = feeds.into_iter().map(|feed| (feed, self.registries.revision(feed))).collect();
        let offer = Offer { id, units, revisions, reason, cores };
        self.send(to, Message::Handover(Handover::Offer(offer.clone())));
        self.offers
            .open
            .insert(id, Open { to, offer, resend_at_ms: now_ms + RESEND_MS, lapse_at_ms: now_ms + LAPSE_MS });
    }

    pub(super) fn follow_offers(&mut self) {
        let now_ms = self.now.ms;
        for (id, mut open) in std::mem::take(&mut self.offers.open) {
            let is_unmoved = |&(unit, claim): &(UnitId, Option<Claim>)| {
                self.registries.active_unit(unit).is_some()
                    && self.claim_of(unit) == claim
                    && claim.is_none_or(|claim| claim.owner != open.to)
            };
            let is_due = now_ms >= open.resend_at_ms;
            if is_due {
                open.offer.units.retain(is_unmoved);
            }
            let is_done = !open.offer.units.iter().any(is_unmoved);
            if is_done
                || now_ms >= open.lapse_at_ms
                || self.membership.working().all(|node| node.id != open.to)
            {
                continue;
            }
            if is_due {
                open.resend_at_ms = now_ms + RESEND_MS;
                self.send(open.to, Message::Handover(Handover::Offer(open.offer.clone())));
            }
            self.offers.open.insert(id, open);
        }
        if now_ms >= self.offers.lapse_check_at_ms {
            self.offers.lapse_check_at_ms = now_ms + RESEND_MS;
            self.offers.declined_until_ms.retain(|_, until_ms| now_ms < *until_ms);
            self.withdraw(|_, _, candidacy| {
                let has_owner = candidacy.outranks.is_some() && candidacy.reason != Reason::Adoption;
                has_owner && now_ms >= candidacy.since_ms + LAPSE_MS
            });
        }
    }

    pub(super) fn on_handover(&mut self, from: PeerId, handover: Handover) {
        match handover {
            Handover::Offer(offer) => self.on_offer(from, offer),
            Handover::Decline { offer } => {
                let Some(open) = self.offers.open.remove(&offer) else { return };
                self.offers.declined_until_ms.insert(from, self.now.ms + DECLINED_MS);
                let unowned = open.offer.units.into_iter().filter(|(_, claim)| claim.is_none());
                self.keep_new(unowned.map(|(unit, _)| unit).collect());
            }
            Handover::Moved(note) => self.note_move(note),
            Handover::Move { unit, to } => {
                let is_offered = self.offers.in_flight().any(|(offered, _)| offered == unit);
                if self.ownership.owned.contains_key(&unit) && to != self.me && !is_offered {
                    self.offer(to, vec![unit], Reason::Operator, 0.0);
                }
            }
            Handover::Drain => {
                self.record.draining = true;
                self.refresh_record();
            }
        }
    }

    fn on_offer(&mut self, from: PeerId, mut offer: Offer) {
        if offer.revisions.iter().any(|&(feed, revision)| revision > self.registries.revision(feed)) {
            self.offers.early.truncate(MAX_EARLY - 1);
            self.offers.early.push_front((from, offer));
            return;
        }
        offer.units.retain(|&(unit, claim)| !self.ownership.holds(unit) && self.claim_of(unit) <= claim);
        if offer.units.is_empty() {
            return;
        }
        if self.is_welcome(&offer) {
            let cores_each = offer.cores / offer.units.len() as f32;
            self.stand_for(offer.units, offer.reason, cores_each);
        } else {
            self.send(from, Message::Handover(Handover::Decline { offer: offer.id }));
        }
    }

    fn is_welcome(&self, offer: &Offer) -> bool {
        let (load, coming) =
            (self.record.load, self.ownership.candidates.values().map(|candidacy| candidacy.cores));
        let cores =
            crate::balance::demand(load, self.ownership.activity.pace) + offer.cores + coming.sum::<f32>();
        self.is_willing()
            && crate::balance::welcomes(
                &self.config.balance,
                offer.reason,
                cores / load.cores.max(f32::EPSILON),
                load.memory,
            )
    }

    pub(super) fn take_early_offers(&mut self) {
        for (from, offer) in std::mem::take(&mut self.offers.early).into_iter().rev() {
            self.on_offer(from, offer);
        }
    }

    /// The units that this node owns and has not offered.
    pub(super) fn movable_units(&self) -> Vec<UnitId> {
        let offered: BTreeSet<_> = self.offers.in_flight().map(|(unit, _)| unit).collect();
        self.ownership.owned.keys().copied().filter(|unit| !offered.contains(unit)).collect()
    }

    pub(super) fn announce_move(&mut self, from: Option<PeerId>, reason: Reason, queries: u32) {
        let note = MoveNote { ts: self.now.wall, from, to: self.me, queries, reason };
        let source = from.map_or_else(String::new, |from| format!(" from {}", self.membership.name_of(from)));
        tracing::info!("took {queries} queries{} ({reason})", source.escape_debug());
        self.broadcast(&Message::Handover(Handover::Moved(note.clone())));
        self.note_move(note);
    }

    fn note_move(&mut self, note: MoveNote) {
        if self.offers.moves.len() == MAX_MOVES {
            self.offers.moves.pop_front();
        }
        self.offers.moves.push_back(note);
    }
}
