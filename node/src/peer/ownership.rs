//! The units that this node runs, and its claims to them.
//!
//! A node runs a unit as a candidate first, beside whoever owns it. Once it has caught up it claims the next
//! epoch, and the old owner stops on seeing that. Both copies report results, and the writer keeps one.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use dunlin_cluster::crdt::{Claim, Sync};
use dunlin_cluster::gossip::Inventory;
use dunlin_cluster::wire::{Inquiry, Message, Reason};
use dunlin_protocol::{FeedId, PeerId, UnitId, UnitSpec};

use super::Peer;
use super::calls::Purpose;
use crate::runner::{Activity, Assignment, Command, Event};
use crate::sharing::Sharing;

/// The runner reports twice a second, unless it is caught in one step.
const STUCK_MS: u64 = 10_000;

pub(super) struct Ownership {
    pub owned: BTreeMap<UnitId, Arc<UnitSpec>>,
    pub candidates: BTreeMap<UnitId, Candidacy>,
    /// Of those among them that can share work, once the runner has loaded them.
    pub sharing: BTreeMap<UnitId, Arc<Sharing>>,
    is_inventory_stale: bool,
    pub activity: Activity,
    runner_heard_at_ms: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Candidacy {
    /// The claim to take over from. A higher one ends the candidacy.
    pub outranks: Option<Claim>,
    pub reason: Reason,
    /// What the unit is thought to use.
    pub cores: f32,
    pub since_ms: u64,
}

impl Ownership {
    pub fn new(now_ms: u64) -> Self {
        Self {
            owned: BTreeMap::new(),
            candidates: BTreeMap::new(),
            sharing: BTreeMap::new(),
            is_inventory_stale: false,
            activity: Activity::default(),
            runner_heard_at_ms: now_ms,
        }
    }

    pub fn units(&self) -> impl Iterator<Item = UnitId> {
        self.owned.keys().chain(self.candidates.keys()).copied()
    }

    pub fn holds(&self, unit: UnitId) -> bool {
        self.owned.contains_key(&unit) || self.candidates.contains_key(&unit)
    }

    /// The runner has dropped all units of this feed.
    pub fn give_up(&mut self, feed: FeedId) {
        self.owned.retain(|unit, _| unit.feed() != feed);
        self.candidates.retain(|unit, _| unit.feed() != feed);
        self.sharing.retain(|unit, _| unit.feed() != feed);
        self.is_inventory_stale = true;
    }

    pub fn excuse_runner(&mut self, now_ms: u64) {
        self.runner_heard_at_ms = now_ms;
    }

    pub fn changed_inventory(&mut self) -> Option<Inventory> {
        std::mem::take(&mut self.is_inventory_stale).then(|| {
            let mut inventory = Inventory::default();
            self.owned
                .values()
                .for_each(|spec| inventory.add(spec.query_type, spec.queries.len() as u32, spec.cost));
            inventory
        })
    }
}

impl Peer {
    pub(super) fn claim_of(&self, unit: UnitId) -> Option<Claim> {
        self.tables.placement.table.get(&unit).copied()
    }

    pub(super) fn assignment(&self, id: UnitId) -> Option<Assignment> {
        let spec = self.registries.active_unit(id)?.spec.clone();
        Some(Assignment { id, spec, start: self.registries.start_of(id)?.clone() })
    }

    /// Brings what this node runs in line with the registry and the placement table, for these units.
    pub(super) fn review(&mut self, units: impl IntoIterator<Item = UnitId>) {
        let (mut starts, mut releases) = (Vec::new(), Vec::new());
        for id in units {
            if self.registries.has_ended(id) {
                self.tables.placement.table.forget(&id);
            }
            let (claim, assignment, was_held) =
                (self.claim_of(id), self.assignment(id), self.ownership.holds(id));
            let is_mine = self.is_node() && claim.is_some_and(|claim| claim.owner == self.me);
            let ownership = &mut self.ownership;
            let is_outbid = ownership.candidates.get(&id).is_some_and(|candidacy| claim > candidacy.outranks);
            match assignment {
                Some(assignment) if is_mine && (is_outbid || !ownership.candidates.contains_key(&id)) => {
                    ownership.candidates.remove(&id);
                    ownership.is_inventory_stale |=
                        ownership.owned.insert(id, assignment.spec.clone()).is_none();
                    starts.extend((!was_held).then_some(assignment));
                }
                assignment => {
                    ownership.is_inventory_stale |= ownership.owned.remove(&id).is_some();
                    if is_outbid || assignment.is_none() {
                        ownership.candidates.remove(&id);
                    }
                    releases.extend((was_held && !ownership.holds(id)).then_some(id));
                }
            }
            self.review_orphan(id);
        }
        self.release(releases);
        if !starts.is_empty() {
            self.command(Command::Start(starts));
        }
    }

    fn release(&mut self, units: Vec<UnitId>) {
        units.iter().for_each(|unit| _ = self.ownership.sharing.remove(unit));
        if !units.is_empty() {
            self.command(Command::Release(units));
        }
    }

    /// Begins to run units beside their owners, in order to claim them.
    pub(super) fn stand_for(
        &mut self,
        units: impl IntoIterator<Item = (UnitId, Option<Claim>)>,
        reason: Reason,
        cores: f32,
    ) {
        let mut starts = Vec::new();
        for (id, outranks) in units {
            if !self.ownership.holds(id)
                && self.claim_of(id) <= outranks
                && let Some(assignment) = self.assignment(id)
            {
                self.ownership
                    .candidates
                    .insert(id, Candidacy { outranks, reason, cores, since_ms: self.now.ms });
                starts.push(assignment);
            }
        }
        if !starts.is_empty() {
            self.command(Command::Start(starts));
        }
    }

    /// Ends the candidacies that pass the test.
    pub(super) fn withdraw(&mut self, test: impl Fn(&Self, UnitId, &Candidacy) -> bool) {
        let ended = self.ownership.candidates.iter().filter(|(id, candidacy)| test(self, **id, candidacy));
        let ended: Vec<_> = ended.map(|(&id, _)| id).collect();
        ended.iter().for_each(|id| _ = self.ownership.candidates.remove(id));
        self.release(ended.clone());
        // One of them may have stood in the way of an older claim of this node's own.
        self.review(ended);
    }

    pub(super) fn on_runner(&mut self, event: Event) -> io::Result<()> {
        self.ownership.runner_heard_at_ms = self.now.ms;
        match event {
            Event::Call { token, call, is_behind } if self.is_in_era(token.feed, token.era) => {
                self.call(token.feed, Purpose::Runner(token), call, is_behind);
            }
            Event::Call { .. } => {}
            Event::Cancel(token) => self.calls.cancel(token.feed, Purpose::Runner(token)),
            Event::Sharing(mut units) => {
                units.retain(|&(unit, _)| self.ownership.holds(unit));
                self.ownership.sharing.extend(units);
            }
            Event::CaughtUp(units) => self.claim(units)?,
            Event::Status(activity) => self.ownership.activity = activity,
            Event::Found { asker, id, finding } => {
                self.send(asker, Message::Inquiry(Inquiry::Answer { id, finding }))
            }
            Event::Shadow(feed, event) => self.on_shadow(feed, event)?,
        }
        Ok(())
    }

    pub(super) fn watch_runner(&mut self) {
        let is_stuck = self.is_node() && self.now.ms > self.ownership.runner_heard_at_ms + STUCK_MS;
        if is_stuck && !self.record.stuck {
            tracing::error!(
                "the engine has made no progress for {} s; other nodes will adopt its queries",
                STUCK_MS / 1000
            );
        }
        self.record.stuck = is_stuck;
    }

    fn claim(&mut self, units: Vec<UnitId>) -> io::Result<()> {
        let mut claims = Vec::new();
        let mut moves: Vec<(Option<PeerId>, Reason, u32)> = Vec::new();
        for id in units {
            let (Some(candidacy), Some(unit)) =
                (self.ownership.candidates.get(&id), self.registries.unit(id))
            else {
                continue;
            };
            if matches!(
                candidacy.reason,
                Reason::Cpu(_) | Reason::Memory(_) | Reason::Imbalance(_) | Reason::Operator
            ) {
                self.placing.newcomers_until_ms.insert(id, self.now.ms + crate::balance::NEWCOMER_MS);
            }
            claims.push((id, Claim::after(candidacy.outranks.as_ref(), self.me)));
            let (from, queries) =
                (candidacy.outranks.map(|claim| claim.owner), unit.spec.queries.len() as u32);
            match moves.iter_mut().find(|(source, reason, _)| (*source, *reason) == (from, candidacy.reason))
            {
                Some((_, _, total)) => *total += queries,
                None => moves.push((from, candidacy.reason, queries)),
            }
        }
        if !claims.is_empty() {
            self.broadcast(&Message::Placement(Sync::Delta(claims.clone())));
            self.merge_claims(claims)?;
            self.refresh_record();
        }
        moves.into_iter().for_each(|(from, reason, queries)| self.announce_move(from, reason, queries));
        Ok(())
    }
}
