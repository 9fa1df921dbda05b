//! Which units a node hands over, and to whom. It looks at gossip and at its own units, and decides only for
//! itself. A [policy](policy) makes the choices, and the [`Balancer`] gives every policy the same signs.

mod config;
mod group;
mod policy;
mod scene;
mod steady;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

pub use config::BalanceConfig;
use dunlin_cluster::gossip::{Load, NoMoveReason};
use dunlin_cluster::wire::Reason;
use dunlin_protocol::{PeerId, UnitId};
use group::{Group, READERS_PER_NODE};
pub use policy::PolicyName;
use policy::{Policy, Signs};
use scene::Scene;
pub use scene::{Handout, Node, Parcel};

use crate::net::Pace;
use crate::sharing::Sharers;

/// A round waits this long after the last move, so that gossip shows it.
const ROUND_PAUSE_MS: u64 = 400;
/// Rounds after a join end when none has moved anything for this long.
const JOIN_PATIENCE_MS: u64 = 10_000;
/// A shorter peak is no overload.
const OVERLOAD_MS: u64 = 750;
/// A dip this far below the threshold does not start that time anew.
const DIP: f32 = 0.05;
/// A smoothed load that rises this much during that time is on its way to 90% or more.
const CLIMB: f32 = 0.05;
/// One reading of a load may be off by this much.
const LOAD_NOISE: f32 = 0.03;
/// So many events arrive for each that is run, on a node that clearly does not keep up.
const FALLING_BEHIND: f32 = 1.15;
const SAMPLES: usize = 20;
/// A unit that has come from another node is not passed on for this long.
pub const NEWCOMER_MS: u64 = 30_000;

/// Events a second, by stream.
pub type Rates = BTreeMap<Arc<str>, f64>;

/// One period's loads and rates.
struct Sample {
    loads: BTreeMap<PeerId, f32>,
    rates: Rates,
}

pub struct Balancer {
    me: PeerId,
    config: BalanceConfig,
    policy: Box<dyn Policy>,
    rng: fastrand::Rng,
    nodes: BTreeSet<PeerId>,
    /// When a node last appeared, or was last given its share. None if that is of no concern.
    joined_at_ms: Option<u64>,
    /// With the load at that time.
    overloaded_since: Option<(u64, f32)>,
    /// The last time that units were on their way to or from this node.
    busy_at_ms: u64,
    round_at_ms: u64,
    period_at_ms: u64,
    history: VecDeque<Sample>,
    no_move_reason: Option<NoMoveReason>,
}

/// The cores that a node would use if it kept up. `pace` is how many events arrive for each that it runs.
pub fn demand(load: Load, pace: f32) -> f32 {
    const BUSY: f32 = 0.5;
    match load.cpu {
        // The smoothed figure is still on its way up.
        cpu if cpu > BUSY && pace > FALLING_BEHIND => load.cores * pace,
        cpu if cpu > BUSY => load.cores * cpu * pace.min(1.0),
        cpu => load.cores * cpu,
    }
}

/// Whether a node takes an offer, given its load with all that is offered to it, and its memory.
pub fn welcomes(config: &BalanceConfig, reason: Reason, load: f32, memory: f32) -> bool {
    let has_memory = memory <= config.memory_threshold;
    match reason {
        Reason::Operator | Reason::Drain => true,
        // Evening out the counts helps even when every node is busy.
        Reason::NewQueries | Reason::Join => has_memory,
        Reason::Imbalance(source_load) => has_memory && load < source_load + LOAD_NOISE,
        Reason::Cpu(_) | Reason::Memory(_) | Reason::Packing | Reason::Adoption => {
            has_memory && load <= config.cpu_threshold
        }
    }
}

/// The units that share nothing come last, and even out what the groups have left. The first of a group bears the
/// cost of its shared work.
fn largest_groups_first(units: Vec<Parcel>) -> Vec<Parcel> {
    let mut groups = Group::all(units);
    groups.sort_by_key(|group| std::cmp::Reverse(group.units.len()));
    groups.iter_mut().for_each(|group| group.units[0].cores += group.shared_cores);
    groups.into_iter().flat_map(|group| group.units).collect()
}

impl Balancer {
    pub fn new(me: PeerId, config: BalanceConfig, seed: u64) -> Self {
        Self {
            me,
            policy: config.policy.build(),
            config,
            rng: fastrand::Rng::with_seed(seed),
            nodes: BTreeSet::new(),
            joined_at_ms: None,
            overloaded_since: None,
            busy_at_ms: 0,
            round_at_ms: 0,
            period_at_ms: 0,
            history: VecDeque::new(),
            no_move_reason: None,
        }
    }

    /// Why this node is overloaded and does nothing about it.
    pub fn no_move_reason(&self) -> Option<NoMoveReason> {
        self.no_move_reason
    }

    /// Takes the nodes that may be given units.
    pub fn note_nodes(&mut self, nodes: BTreeSet<PeerId>, now_ms: u64) {
        if !nodes.is_subset(&self.nodes) && self.config.on_join {
            self.joined_at_ms = Some(now_ms);
        }
        self.nodes = nodes;
    }

    /// Call this as long as units are on their way to or from this node.
    pub fn note_moving(&mut self, now_ms: u64) {
        self.busy_at_ms = now_ms;
    }

    pub fn is_due(&self, now_ms: u64) -> bool {
        now_ms >= self.round_at_ms.max(self.busy_at_ms + ROUND_PAUSE_MS)
    }

    /// Why [`Balancer::hand_over`] should be called, if it should. `rates` are those of this node's streams.
    pub fn trigger(&mut self, nodes: &[Node], rates: &Rates, now_ms: u64) -> Option<Reason> {
        self.round_at_ms = now_ms + ROUND_PAUSE_MS / 2;
        let (me, config) = (nodes.iter().find(|node| node.id == self.me)?, &self.config);
        let cpu = (me.cpu > config.cpu_threshold).then_some(Reason::Cpu(me.cpu));
        let overload = cpu.or((me.memory > config.memory_threshold).then_some(Reason::Memory(me.memory)));
        let (since_ms, first_cpu) = self.overloaded_since.unwrap_or((now_ms, me.cpu));
        let is_dip = self.overloaded_since.is_some() && me.cpu > config.cpu_threshold - DIP;
        self.overloaded_since = (overload.is_some() || is_dip).then_some((since_ms, first_cpu));
        self.no_move_reason.take_if(|_| overload.is_none() && me.load() <= FALLING_BEHIND);

        let is_new_period = now_ms >= self.period_at_ms;
        if is_new_period {
            self.period_at_ms = now_ms + config.min_interval_ms;
            self.history.truncate(SAMPLES - 1);
            let loads = nodes.iter().map(|node| (node.id, node.demand)).collect();
            self.history.push_front(Sample { loads, rates: rates.clone() });
        }
        let quiet_ms = now_ms - self.busy_at_ms;
        let is_lasting =
            config.on_overload && now_ms >= since_ms + OVERLOAD_MS && quiet_ms >= config.min_interval_ms;
        let mean = nodes.iter().map(|node| f64::from(node.queries)).sum::<f64>() / nodes.len() as f64;
        let is_uneven = |node: &Node| (f64::from(node.queries) - mean).abs() > mean * config.join_tolerance;
        // A card may wait for its turn about as long as it then takes to spread.
        let gossip_ms = 2 * Pace::among(nodes.len()).spread_ms();
        // All should know of the same nodes, and of the last round, before they plan the next.
        let is_round_due = |at_ms| (gossip_ms..gossip_ms + JOIN_PATIENCE_MS).contains(&(now_ms - at_ms));
        let is_joining = self.joined_at_ms.is_some_and(is_round_due)
            && f64::from(me.queries) > mean
            && nodes.iter().any(is_uneven);
        let overload = overload.filter(|_| is_lasting);
        self.policy.trigger(&Signs {
            me,
            nodes,
            config,
            now_ms,
            quiet_ms,
            gossip_ms,
            overload,
            is_climbing: me.cpu > first_cpu + CLIMB,
            is_joining,
            is_new_period,
        })
    }

    pub fn hand_over(
        &mut self,
        nodes: Vec<Node>,
        own: Vec<Parcel>,
        reason: Reason,
        now_ms: u64,
    ) -> Vec<Handout> {
        let mut scene = Scene::new(self.me, nodes, &self.config, &self.history, &mut self.rng);
        self.policy.hand_over(&mut scene, own, reason);
        if matches!(reason, Reason::Cpu(_) | Reason::Memory(_)) {
            let has_room =
                scene.others().into_iter().any(|node| scene.nodes[node].load() < self.config.cpu_threshold);
            let cause = if has_room { NoMoveReason::Indivisible } else { NoMoveReason::AllBusy };
            self.no_move_reason = scene.handouts.is_empty().then_some(cause);
        }
        let handouts = scene.finish();
        if handouts.is_empty() {
            self.round_at_ms = now_ms + self.config.min_interval_ms;
            return handouts;
        }
        // A move can be over before anyone has seen it under way.
        self.note_moving(now_ms);
        if reason == Reason::Join {
            self.joined_at_ms = Some(now_ms);
        }
        handouts
    }

    /// Finds a node for each of these units, which are new or must leave. Returns those that have none, too.
    pub fn place(&mut self, nodes: Vec<Node>, units: Vec<Parcel>) -> (Vec<Handout>, Vec<UnitId>) {
        let mut scene = Scene::new(self.me, nodes, &self.config, &self.history, &mut self.rng);
        let (mut unplaced, mut pieces) = (Vec::new(), vec![0_u32; scene.nodes.len()]);
        let (mut sharers, keeps_together) = (Sharers::default(), self.config.policy == PolicyName::Dunlin);
        for unit in if keeps_together { largest_groups_first(units) } else { units } {
            let mut among: Vec<_> =
                (0..scene.nodes.len()).filter(|&node| scene.nodes[node].is_open).collect();
            among.retain(|&node| !unit.declined_by.contains(&scene.nodes[node].id));
            // The thresholds give way when no node is within them.
            scene.prefer(&mut among, |node| node.memory <= self.config.memory_threshold);
            scene.prefer(&mut among, |node| node.cpu <= self.config.cpu_threshold);
            if unit.spec.is_piece() {
                let crowding = |&node: &usize| (pieces[node] as f32 / scene.nodes[node].cores).to_bits();
                let least = among.iter().map(crowding).min();
                among.retain(|node| Some(crowding(node)) == least);
            }
            let sharing = unit.sharing.as_ref().filter(|_| keeps_together && !unit.spec.is_piece());
            let beside = sharing.and_then(|it| sharers.beside(it, among.iter().copied(), READERS_PER_NODE));
            match beside.or_else(|| self.policy.place(&mut scene, &unit, among)) {
                Some(node) => {
                    sharing.into_iter().for_each(|sharing| sharers.add(sharing, node));
                    pieces[node] += u32::from(unit.spec.is_piece());
                    scene.give(&unit, node)
                }
                None => unplaced.push(unit.id),
            }
        }
        (scene.finish(), unplaced)
    }

    /// Whether the policy looks at which streams each node reads, which takes a pass over all units to know.
    pub fn weighs_streams(&self) -> bool {
        !matches!(self.config.policy, PolicyName::Gathika | PolicyName::Ard | PolicyName::Borealis)
    }
}
