//! Shows the [balancer](crate::balance) this node's view, and turns its decisions into offers.
//!
//! New queries are damped here, alike for all policies: too few of them, or too soon after the last
//! distribution, and the node that received them runs them itself until there are enough.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dunlin_cluster::wire::Reason;
use dunlin_protocol::{FeedId, UnitId, UnitSpec};

use super::Peer;
use super::submission::Hints;
use crate::balance::{Handout, Node, Parcel};
use crate::sharing::Sharing;

const DRAIN_INTERVAL_MS: u64 = 400;
/// The units of a submitted app are placed within this time, or else by adoption.
const HINTS_MS: u64 = 60_000;
const MAX_HINTS: usize = 100_000;

#[derive(Default)]
pub(super) struct Placing {
    kept: BTreeSet<UnitId>,
    next_at_ms: u64,
    drain_at_ms: u64,
    pub newcomers_until_ms: BTreeMap<UnitId, u64>,
    /// By fingerprint, of the units that have lately been submitted here. No engine has seen them yet.
    sharing: BTreeMap<u128, Arc<Sharing>>,
    sharing_until_ms: u64,
}

impl Placing {
    pub fn expect(&mut self, hints: Hints, now_ms: u64) {
        if self.sharing.len() > MAX_HINTS {
            self.sharing.clear();
        }
        self.sharing.extend(hints.sharing);
        self.sharing_until_ms = now_ms + HINTS_MS;
    }
}

impl Peer {
    pub(super) fn note_joins(&mut self) {
        self.balancer.note_nodes(self.membership.willing().map(|node| node.id).collect(), self.now.ms);
    }

    pub(super) fn is_willing(&self) -> bool {
        self.is_node() && !self.record.stuck && !self.record.is_leaving()
    }

    /// Finds first owners for the units of an app that this peer received.
    pub(super) fn place_new(&mut self, mut units: Vec<UnitId>) {
        // After a restart it meets old start records again.
        units.retain(|&unit| self.claim_of(unit).is_none());
        if !self.is_willing() || self.is_placing_due(&units) {
            units = self.distribute_new(&units);
        }
        self.keep_new(units);
    }

    /// If this peer cannot run them, they are left to adoption.
    pub(super) fn keep_new(&mut self, units: Vec<UnitId>) {
        if self.is_willing() {
            self.placing.kept.extend(units.iter().filter(|_| self.config.balance.on_new_queries));
            self.offer(self.me, units, Reason::NewQueries, 0.0);
        }
    }

    fn is_placing_due(&self, units: &[UnitId]) -> bool {
        let queries: usize =
            units.iter().filter_map(|&unit| self.spec_of(unit)).map(|spec| spec.queries.len()).sum();
        let config = &self.config.balance;
        let is_enough = queries >= config.min_new_queries as usize && self.now.ms >= self.placing.next_at_ms;
        let is_piece = |&unit: &UnitId| self.spec_of(unit).is_some_and(|it| it.is_piece());
        config.on_new_queries && (is_enough || units.iter().any(is_piece))
    }

    /// Returns the units for which there is no node.
    fn distribute_new(&mut self, units: &[UnitId]) -> Vec<UnitId> {
        self.placing.next_at_ms = self.now.ms + self.config.balance.min_interval_ms;
        let mut nodes = self.nodes_with_streams();
        let own: usize = units
            .iter()
            .filter_map(|unit| self.ownership.owned.get(unit))
            .map(|spec| spec.queries.len())
            .sum();
        nodes
            .iter_mut()
            .filter(|node| node.id == self.me)
            .for_each(|me| me.queries = me.queries.saturating_sub(own as u32));
        let parcels = self.parcels(units).into_iter().map(|parcel| Parcel { cores: 0.0, ..parcel }).collect();
        let (handouts, unplaced) = self.balancer.place(nodes, parcels);
        self.offer_all(handouts, Reason::NewQueries);
        unplaced
    }

    fn offer_all(&mut self, handouts: Vec<Handout>, reason: Reason) {
        handouts.into_iter().for_each(|Handout { to, units, cores }| self.offer(to, units, reason, cores));
    }

    pub(super) fn balance(&mut self) {
        let now_ms = self.now.ms;
        if now_ms >= self.placing.sharing_until_ms {
            self.placing.sharing.clear();
        }
        if !self.offers.is_quiet()
            || !self.ownership.candidates.is_empty()
            || self.calls.is_cut_off(FeedId::MAIN)
        {
            self.balancer.note_moving(now_ms);
        }
        if self.record.is_leaving() {
            if now_ms >= self.placing.drain_at_ms
                && !self.ownership.owned.is_empty()
                && !self.calls.is_cut_off(FeedId::MAIN)
            {
                self.placing.drain_at_ms = now_ms + DRAIN_INTERVAL_MS;
                let (nodes, parcels) = (self.nodes_with_streams(), self.parcels(&self.movable_units()));
                let (handouts, _) = self.balancer.place(nodes, parcels);
                self.offer_all(handouts, Reason::Drain);
            }
        } else if self.is_willing() && self.balancer.is_due(now_ms) && !self.spread_kept() {
            self.placing.newcomers_until_ms.retain(|_, until_ms| now_ms < *until_ms);
            if let Some(reason) = self.balancer.trigger(&self.nodes(), &self.ownership.activity.rates, now_ms)
            {
                let (nodes, own) = (self.nodes_with_streams(), self.parcels(&self.movable_units()));
                let handouts = self.balancer.hand_over(nodes, own, reason, now_ms);
                self.offer_all(handouts, reason);
            }
        }
    }

    /// Returns whether it was time to.
    fn spread_kept(&mut self) -> bool {
        self.placing.kept.retain(|unit| self.ownership.owned.contains_key(unit));
        let kept: Vec<_> = self.placing.kept.iter().copied().collect();
        let is_due = !kept.is_empty() && self.is_placing_due(&kept);
        if is_due {
            self.placing.kept.clear();
            self.distribute_new(&kept);
        }
        is_due
    }

    fn spec_of(&self, unit: UnitId) -> Option<&Arc<UnitSpec>> {
        self.registries.active_unit(unit).map(|unit| &unit.spec)
    }

    fn parcels(&self, units: &[UnitId]) -> Vec<Parcel> {
        let activity = &self.ownership.activity;
        let total_work: f32 = activity.units.values().map(|usage| usage.work).sum();
        let cores = |work: f32| self.record.demand * work / total_work.max(f32::MIN_POSITIVE);
        let parcel = |&id: &UnitId| {
            let (spec, usage) =
                (self.spec_of(id)?.clone(), activity.units.get(&id).copied().unwrap_or_default());
            Some(Parcel {
                id,
                rate: spec
                    .reads
                    .iter()
                    .filter(|read| !read.clock_only)
                    .filter_map(|read| activity.rates.get(&read.stream))
                    .sum(),
                cores: cores(usage.work),
                result_cores: cores(usage.result_work),
                sharing: self
                    .ownership
                    .sharing
                    .get(&id)
                    .or(self.placing.sharing.get(&spec.fingerprint))
                    .cloned(),
                state_bytes: usage.state_bytes,
                is_newcomer: self.placing.newcomers_until_ms.contains_key(&id),
                spec,
            })
        };
        units.iter().filter_map(parcel).collect()
    }

    /// The willing nodes, this one included, counting what is on its way to them from here.
    fn nodes(&self) -> Vec<Node> {
        let mut nodes: Vec<_> = self.membership.willing().map(Node::new).collect();
        nodes.iter_mut().for_each(|node| node.is_open &= !self.offers.has_declined(node.id, self.now.ms));
        let coming = self.ownership.candidates.keys().map(|&unit| (unit, self.me));
        for (unit, to) in self.offers.in_flight().chain(coming) {
            if let (Some(spec), Some(node)) =
                (self.spec_of(unit), nodes.iter_mut().find(|node| node.id == to))
            {
                node.take(spec, 0.0);
            }
        }
        nodes
    }

    fn nodes_with_streams(&self) -> Vec<Node> {
        let mut nodes = self.nodes();
        for (&unit, claim) in
            self.tables.placement.table.iter().take_while(|_| self.balancer.weighs_streams())
        {
            if let (Some(spec), Ok(owner)) =
                (self.spec_of(unit), nodes.binary_search_by_key(&claim.owner, |node| node.id))
            {
                nodes[owner].note_reader(spec);
            }
        }
        nodes
    }
}
