//! The units that this node owns, and those that it stands for.
//!
//! A node runs a unit as a candidate first, beside whoever owns it. Once it has caught up it claims the next
//! epoch, and the old owner stops on seeing that. Both copies report results, and the writer keeps one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dunlin_cluster::crdt::Claim;
use dunlin_cluster::gossip::{Inventory, PeerRecord};
use dunlin_cluster::wire::Reason;
use dunlin_protocol::{FeedId, PeerId, QueryType, UnitId, UnitSpec};

/// The owner in a claim by which a node gives a unit up. Any real claim of the same epoch outranks it.
pub(super) const NOBODY: PeerId = PeerId(0);

#[derive(Default)]
pub(super) struct Ownership {
    pub owned: BTreeMap<UnitId, Arc<UnitSpec>>,
    pub candidates: BTreeMap<UnitId, Candidacy>,
    /// Of the owned units: the sources and sinks, and the queries and cost of each type.
    pub connectors: BTreeSet<UnitId>,
    tallies: BTreeMap<QueryType, (u32, f64)>,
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
    pub fn held(&self) -> impl Iterator<Item = UnitId> {
        self.owned.keys().chain(self.candidates.keys()).copied()
    }

    pub fn holds(&self, unit: UnitId) -> bool {
        self.owned.contains_key(&unit) || self.candidates.contains_key(&unit)
    }

    pub fn forget_feed(&mut self, feed: FeedId) {
        let owned: Vec<_> = self.owned.keys().copied().filter(|unit| unit.feed() == feed).collect();
        owned.into_iter().for_each(|unit| self.disown(unit));
        self.candidates.retain(|unit, _| unit.feed() != feed);
    }

    /// Follows the table's claim to a unit. `spec` is None if this node must not run the unit.
    pub fn review(&mut self, id: UnitId, spec: Option<&Arc<UnitSpec>>, claim: Option<Claim>, me: PeerId) {
        if let Some(candidacy) = self.candidates.get_mut(&id) {
            // An owner that gives up is no rival.
            if claim.is_some_and(|claim| claim.owner == NOBODY) {
                candidacy.outranks = candidacy.outranks.max(claim);
            }
            if spec.is_none() || claim > candidacy.outranks {
                self.candidates.remove(&id);
            }
        }
        // A candidate has heard of a later claim than an old one of its own.
        let is_owner = claim.is_some_and(|claim| claim.owner == me) && !self.candidates.contains_key(&id);
        match spec.filter(|_| is_owner) {
            Some(spec) if self.owned.insert(id, spec.clone()).is_none() => {
                let (queries, cost) = self.tallies.entry(spec.query_type).or_default();
                (*queries, *cost) = (queries.saturating_add(spec.queries.len() as u32), *cost + spec.cost);
                self.connectors.extend(spec.is_connector().then_some(id));
            }
            Some(_) => {}
            None => self.disown(id),
        }
    }

    fn disown(&mut self, id: UnitId) {
        let Some(spec) = self.owned.remove(&id) else { return };
        self.connectors.remove(&id);
        let (queries, cost) = self.tallies.remove(&spec.query_type).unwrap_or_default();
        if let left @ 1.. = queries.saturating_sub(spec.queries.len() as u32) {
            self.tallies.insert(spec.query_type, (left, (cost - spec.cost).max(0.0)));
        }
    }

    pub fn describe(&self, record: &mut PeerRecord) {
        record.inventory = Inventory::default();
        self.tallies.iter().for_each(|(&kind, &(queries, cost))| record.inventory.add(kind, queries, cost));
    }
}
