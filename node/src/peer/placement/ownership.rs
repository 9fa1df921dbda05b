//! The units that this node owns, and those that it stands for.
//!
//! A node runs a unit as a candidate first, beside whoever owns it. Once it has caught up it claims the next
//! epoch, and the old owner stops on seeing that. Both copies report results, and the writer keeps one.

use std::collections::BTreeMap;
use std::sync::Arc;

use dunlin_cluster::crdt::Claim;
use dunlin_cluster::gossip::{Inventory, PeerRecord};
use dunlin_cluster::wire::Reason;
use dunlin_protocol::{FeedId, PeerId, UnitId, UnitSpec};

/// The owner in a claim by which a node gives a unit up. Any real claim of the same epoch outranks it.
pub(super) const NOBODY: PeerId = PeerId(0);

#[derive(Default)]
pub(super) struct Ownership {
    pub owned: BTreeMap<UnitId, Arc<UnitSpec>>,
    pub candidates: BTreeMap<UnitId, Candidacy>,
    is_inventory_stale: bool,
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
        self.owned.retain(|unit, _| unit.feed() != feed);
        self.candidates.retain(|unit, _| unit.feed() != feed);
        self.is_inventory_stale = true;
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
        self.is_inventory_stale |= match spec.filter(|_| is_owner) {
            Some(spec) => self.owned.insert(id, spec.clone()).is_none(),
            None => self.owned.remove(&id).is_some(),
        };
    }

    pub fn describe(&mut self, record: &mut PeerRecord) {
        if std::mem::take(&mut self.is_inventory_stale) {
            record.inventory = Inventory::default();
            for spec in self.owned.values() {
                record.inventory.add(spec.query_type, spec.queries.len() as u32, spec.cost);
            }
        }
    }
}
