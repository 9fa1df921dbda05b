//! Shows the [balancer](crate::balance) this node's view, and turns its decisions into offers.
//!
//! New queries are damped here, alike for all policies: too few of them, or too soon after the last
//! distribution, and the node that received them runs them itself until there are enough.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dunlin_cluster::gossip::PeerRecord;
use dunlin_cluster::wire::Reason;
use dunlin_protocol::{FeedId, PeerId, UnitId};

use super::Placement;
use crate::balance::{Balancer, Handout, NEWCOMER_MS, Node, Parcel};
use crate::peer::effects::Effects;
use crate::peer::submission::Hints;
use crate::peer::view::ClusterView;
use crate::runner::Lane;
use crate::sharing::Sharing;

const DRAIN_INTERVAL_MS: u64 = 400;
/// The units of a submitted app are placed within this time, or else by adoption.
const HINTS_MS: u64 = 60_000;
const MAX_HINTS: usize = 100_000;
/// A round weighs all that the node owns. After one that finds no move, the next waits a millisecond for so many units.
const UNITS_PER_MS_OF_PAUSE: u64 = 10;

pub(super) struct Balancing {
    pub balancer: Balancer,
    /// New units that this node runs until there are enough to distribute.
    kept: BTreeSet<UnitId>,
    /// The nodes that have joined, and are still busy with fetching the tables.
    fetching: BTreeSet<PeerId>,
    distribute_at_ms: u64,
    drain_at_ms: u64,
    round_at_ms: u64,
    newcomers_until_ms: BTreeMap<UnitId, u64>,
    /// By fingerprint, of the units that have lately been submitted here. No engine has seen them yet.
    sharing: BTreeMap<u128, Arc<Sharing>>,
    sharing_until_ms: u64,
}

impl Balancing {
    pub fn new(view: &ClusterView, seed: u64) -> Self {
        let (kept, newcomers_until_ms, sharing) = Default::default();
        let balancer = Balancer::new(view.me, view.config.balance.clone(), seed);
        Self {
            balancer,
            kept,
            fetching: BTreeSet::new(),
            distribute_at_ms: 0,
            drain_at_ms: 0,
            round_at_ms: 0,
            newcomers_until_ms,
            sharing,
            sharing_until_ms: 0,
        }
    }

    /// Fetching large tables can outlast the rounds that follow a join, so a node joins once more when it is done.
    pub fn note_nodes(&mut self, view: &ClusterView) {
        let is_fetching = |node: &&PeerRecord| {
            let is_busy = node.load.cpu > view.config.balance.cpu_threshold;
            node.inventory.queries() == 0 && (is_busy || node.replica_status(FeedId::MAIN).revision == 0)
        };
        let nodes: BTreeSet<_> = view.membership.willing().map(|node| node.id).collect();
        let fetching: BTreeSet<_> =
            view.membership.willing().filter(is_fetching).map(|node| node.id).collect();
        if !self.fetching.is_subset(&fetching) {
            self.balancer.note_nodes(&nodes - &self.fetching, view.now.ms);
        }
        self.fetching = fetching;
        self.balancer.note_nodes(nodes, view.now.ms);
    }

    pub fn note_arrival(&mut self, unit: UnitId, reason: Reason, now_ms: u64) {
        if matches!(reason, Reason::Cpu(_) | Reason::Memory(_) | Reason::Imbalance(_) | Reason::Operator) {
            self.newcomers_until_ms.insert(unit, now_ms + NEWCOMER_MS);
        }
    }

    fn is_distribution_due(&self, units: &[UnitId], view: &ClusterView) -> bool {
        let mut specs = units.iter().filter_map(|&unit| view.feeds.active_spec(unit));
        let (config, queries) =
            (&view.config.balance, specs.clone().map(|spec| spec.queries.len()).sum::<usize>());
        let is_enough = queries >= config.min_new_queries as usize && view.now.ms >= self.distribute_at_ms;
        config.on_new_queries && (is_enough || specs.any(|spec| spec.is_piece()))
    }
}

impl Placement {
    /// Takes what the compiler knows of an app that is being submitted here.
    pub fn expect(&mut self, hints: Hints, now_ms: u64) {
        if self.balancing.sharing.len() > MAX_HINTS {
            self.balancing.sharing.clear();
        }
        self.balancing.sharing.extend(hints.sharing);
        self.balancing.sharing_until_ms = now_ms + HINTS_MS;
    }

    /// Finds first owners for the units of an app that this peer received.
    pub fn place_new(&mut self, mut units: Vec<UnitId>, view: &ClusterView, effects: &mut Effects) {
        // After a restart it meets old start records again.
        units.retain(|&unit| self.claim_of(unit).is_none());
        if !view.is_willing() || self.balancing.is_distribution_due(&units, view) {
            units = self.distribute_new(&units, view, effects);
        }
        self.keep_new(units, view, effects);
    }

    /// If this peer cannot run them, they are left to adoption.
    pub(super) fn keep_new(&mut self, units: Vec<UnitId>, view: &ClusterView, effects: &mut Effects) {
        if view.is_willing() {
            self.balancing.kept.extend(units.iter().filter(|_| view.config.balance.on_new_queries));
            self.offer(view.me, units, Reason::NewQueries, 0.0, view, effects);
        }
    }

    /// Returns the units for which there is no node.
    fn distribute_new(&mut self, units: &[UnitId], view: &ClusterView, effects: &mut Effects) -> Vec<UnitId> {
        self.balancing.distribute_at_ms = view.now.ms + view.config.balance.min_interval_ms;
        let parcels: Vec<_> =
            self.parcels(units, view).into_iter().map(|parcel| Parcel { cores: 0.0, ..parcel }).collect();
        let mut nodes = self.nodes_with_streams(&parcels, view);
        let own = units.iter().filter_map(|unit| self.ownership.owned.get(unit));
        let own: usize = own.map(|spec| spec.queries.len()).sum();
        if let Some(me) = nodes.iter_mut().find(|node| node.id == view.me) {
            me.queries = me.queries.saturating_sub(own as u32);
        }
        let (handouts, unplaced) = self.balancing.balancer.place(nodes, parcels);
        self.offer_all(handouts, Reason::NewQueries, view, effects);
        unplaced
    }

    fn offer_all(
        &mut self,
        handouts: Vec<Handout>,
        reason: Reason,
        view: &ClusterView,
        effects: &mut Effects,
    ) {
        for Handout { to, units, cores } in handouts {
            self.offer(to, units, reason, cores, view, effects);
        }
    }

    pub(super) fn balance(&mut self, view: &ClusterView, effects: &mut Effects) {
        let (now_ms, is_cut_off) = (view.now.ms, view.calls.is_cut_off(FeedId::MAIN));
        if now_ms >= self.balancing.sharing_until_ms {
            self.balancing.sharing.clear();
        }
        if !self.offers.is_quiet() || !self.ownership.candidates.is_empty() || is_cut_off {
            self.balancing.balancer.note_moving(now_ms);
        }
        if view.record().is_leaving() {
            if now_ms >= self.balancing.drain_at_ms && !self.ownership.owned.is_empty() && !is_cut_off {
                self.balancing.drain_at_ms = now_ms + DRAIN_INTERVAL_MS;
                let parcels = self.parcels(&self.movable_units(), view);
                let nodes = self.nodes_with_streams(&parcels, view);
                let (handouts, _) = self.balancing.balancer.place(nodes, parcels);
                self.offer_all(handouts, Reason::Drain, view, effects);
            }
        } else if view.is_willing()
            && self.balancing.balancer.is_due(now_ms)
            && !self.spread_kept(view, effects)
        {
            self.balancing.newcomers_until_ms.retain(|_, until_ms| now_ms < *until_ms);
            let (nodes, rates) = (self.nodes(view), self.lanes.rates());
            if let Some(reason) = self.balancing.balancer.trigger(&nodes, &rates, now_ms)
                && (now_ms >= self.balancing.round_at_ms || reason == Reason::Join)
            {
                let own =
                    if nodes.len() > 1 { self.parcels(&self.movable_units(), view) } else { Vec::new() };
                let (nodes, pause_ms) =
                    (self.nodes_with_streams(&own, view), own.len() as u64 / UNITS_PER_MS_OF_PAUSE);
                let handouts = self.balancing.balancer.hand_over(nodes, own, reason, now_ms);
                self.balancing.round_at_ms = if handouts.is_empty() { now_ms + pause_ms } else { 0 };
                self.offer_all(handouts, reason, view, effects);
            }
        }
    }

    /// Returns whether it was time to.
    fn spread_kept(&mut self, view: &ClusterView, effects: &mut Effects) -> bool {
        self.balancing.kept.retain(|unit| self.ownership.owned.contains_key(unit));
        let kept: Vec<_> = self.balancing.kept.iter().copied().collect();
        let is_due = !kept.is_empty() && self.balancing.is_distribution_due(&kept, view);
        if is_due {
            self.balancing.kept.clear();
            self.distribute_new(&kept, view, effects);
        }
        is_due
    }

    fn parcels(&self, units: &[UnitId], view: &ClusterView) -> Vec<Parcel> {
        let (total_work, rates) = (self.lanes.total_work().max(f32::MIN_POSITIVE), self.lanes.rates());
        let cores = |work: f32| view.record().demand * work / total_work;
        let decliners: Vec<_> = view.membership.willing().filter(|node| !node.declined.is_empty()).collect();
        let parcel = |&id: &UnitId| {
            let (spec, usage) = (view.feeds.active_spec(id)?.clone(), self.lanes.usage(id));
            let reads = spec.reads.iter().filter(|read| !read.clock_only);
            Some(Parcel {
                id,
                rate: reads.filter_map(|read| rates.get(&read.stream)).sum(),
                cores: cores(usage.work),
                result_cores: cores(usage.result_work),
                sharing: self.lanes.sharing(id).or(self.balancing.sharing.get(&spec.fingerprint)).cloned(),
                state_bytes: usage.state_bytes,
                is_newcomer: self.balancing.newcomers_until_ms.contains_key(&id),
                is_slow: self.lanes.of(id).is_some_and(|lane| lane != Lane::MAIN),
                declined_by: decliners
                    .iter()
                    .filter(|it| it.decline_of(id).is_some())
                    .map(|it| it.id)
                    .collect(),
                spec,
            })
        };
        units.iter().filter_map(parcel).collect()
    }

    /// The willing nodes, this one included, counting what is on its way to them from here.
    fn nodes(&self, view: &ClusterView) -> Vec<Node> {
        let mut nodes: Vec<_> = view.membership.willing().map(Node::new).collect();
        nodes.iter_mut().for_each(|node| node.is_open = !self.offers.has_refused(node.id, view.now.ms));
        let coming = self.ownership.candidates.keys().map(|&unit| (unit, view.me));
        for (unit, to) in self.offers.in_flight().chain(coming) {
            if let Some((spec, node)) =
                view.feeds.active_spec(unit).zip(nodes.iter_mut().find(|node| node.id == to))
            {
                node.take(spec, 0.0);
            }
        }
        nodes
    }

    /// Each with those of its streams that the parcels read.
    fn nodes_with_streams(&self, parcels: &[Parcel], view: &ClusterView) -> Vec<Node> {
        let (mut nodes, mut streams) = (self.nodes(view), BTreeSet::new());
        parcels.iter().for_each(|parcel| streams.extend(parcel.spec.reads.iter().map(|read| &read.stream)));
        for node in nodes.iter_mut().filter(|_| self.balancing.balancer.weighs_streams()) {
            for &stream in &streams {
                if let Some(readers) = self.router.readers(node.id, stream) {
                    *node.streams.entry(stream.clone()).or_default() += readers;
                }
            }
        }
        nodes
    }
}
