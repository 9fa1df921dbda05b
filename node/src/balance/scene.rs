//! What a policy decides on, and the moves that it has decided so far.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use dunlin_cluster::gossip::{Inventory, PeerRecord};
use dunlin_protocol::{PeerId, UnitId, UnitSpec};

use super::Sample;
use super::group::Group;
use crate::balance::BalanceConfig;
use crate::sharing::Sharing;

/// A node as gossip has it, with what has since been meant for it.
#[derive(Clone, Debug)]
pub struct Node {
    pub id: PeerId,
    pub queries: u32,
    /// By GATHIKA's model, from the queries' texts.
    pub cost: f64,
    pub inventory: Inventory,
    /// The share in use of its `cores`.
    pub cpu: f32,
    pub cores: f32,
    /// The cores that it would use if it kept up.
    pub demand: f32,
    pub memory: f32,
    pub events_per_second: f32,
    /// How many of its units read each stream.
    pub streams: BTreeMap<Arc<str>, u32>,
    /// False for a while after it has refused an offer.
    pub is_open: bool,
}

impl Node {
    pub fn new(node: &PeerRecord) -> Self {
        Self {
            id: node.id,
            queries: node.inventory.queries(),
            cost: node.inventory.cost(),
            inventory: node.inventory.clone(),
            cpu: node.load.cpu,
            cores: node.load.cores.max(f32::EPSILON),
            demand: node.demand,
            memory: node.load.memory,
            events_per_second: node.events_per_second,
            streams: BTreeMap::new(),
            is_open: true,
        }
    }

    /// Above 1 it falls behind.
    pub fn load(&self) -> f32 {
        self.load_with(0.0)
    }

    pub fn load_with(&self, cores: f32) -> f32 {
        (self.demand + cores) / self.cores
    }

    /// How many of the unit's streams it is sent anyway.
    pub fn shared_streams(&self, unit: &UnitSpec) -> usize {
        unit.reads.iter().filter(|read| self.streams.contains_key(&read.stream)).count()
    }

    /// How many of its units would rise and fall with this one.
    pub fn fellow_readers(&self, unit: &UnitSpec) -> u32 {
        unit.reads
            .iter()
            .filter(|read| !read.clock_only)
            .filter_map(|read| self.streams.get(&read.stream))
            .sum()
    }

    pub fn note_reader(&mut self, unit: &UnitSpec) {
        for read in &unit.reads {
            *self.streams.entry(read.stream.clone()).or_default() += u32::from(!read.clock_only);
        }
    }

    pub fn take(&mut self, unit: &UnitSpec, cores: f32) {
        let queries = unit.queries.len() as u32;
        (self.queries, self.cost) = (self.queries.saturating_add(queries), self.cost + unit.cost);
        (self.demand, self.cpu) = (self.demand + cores, self.cpu + cores / self.cores);
        self.inventory.add(unit.query_type, queries, unit.cost);
        self.note_reader(unit);
    }
}

#[derive(Clone, Debug)]
pub struct Parcel {
    pub id: UnitId,
    pub spec: Arc<UnitSpec>,
    /// Events a second on the streams that it reads.
    pub rate: f64,
    /// Its share of the node's demand, by the work that the engine has done for it.
    pub cores: f32,
    /// The part of that which goes into its results.
    pub result_cores: f32,
    pub sharing: Option<Arc<Sharing>>,
    pub state_bytes: u64,
    /// It came from another node a moment ago.
    pub is_newcomer: bool,
    /// It is costly, and runs in a slow lane.
    pub is_slow: bool,
    pub declined_by: Vec<PeerId>,
}

impl Parcel {
    pub fn queries(&self) -> u32 {
        self.spec.queries.len() as u32
    }
}

/// Units for one node, and the cores that they are thought to use.
#[derive(Clone, Debug)]
pub struct Handout {
    pub to: PeerId,
    pub units: Vec<UnitId>,
    pub cores: f32,
}

/// Nodes are named by their positions in `nodes`.
pub(super) struct Scene<'a> {
    pub nodes: Vec<Node>,
    /// None for a peer that takes no units.
    pub me: Option<usize>,
    pub config: &'a BalanceConfig,
    /// The newest first.
    pub history: &'a VecDeque<Sample>,
    pub rng: &'a mut fastrand::Rng,
    pub handouts: BTreeMap<usize, Handout>,
}

impl<'a> Scene<'a> {
    pub fn new(
        me: PeerId,
        nodes: Vec<Node>,
        config: &'a BalanceConfig,
        history: &'a VecDeque<Sample>,
        rng: &'a mut fastrand::Rng,
    ) -> Self {
        Self {
            me: nodes.iter().position(|node| node.id == me),
            nodes,
            config,
            history,
            rng,
            handouts: BTreeMap::new(),
        }
    }

    /// The other nodes that can be offered something.
    pub fn others(&self) -> Vec<usize> {
        let is_open = |node: &Node| node.is_open && node.memory <= self.config.memory_threshold;
        (0..self.nodes.len()).filter(|&node| Some(node) != self.me && is_open(&self.nodes[node])).collect()
    }

    /// Keeps the nodes that pass the test, if there are any.
    pub fn prefer(&self, among: &mut Vec<usize>, test: impl Fn(&Node) -> bool) {
        if among.iter().any(|&node| test(&self.nodes[node])) {
            among.retain(|&node| test(&self.nodes[node]));
        }
    }

    /// Keeps the nodes whose figure is within `slack` of the lowest among them.
    pub fn keep_lowest(&self, among: &mut Vec<usize>, slack: f64, figure: impl Fn(&Node) -> f64) {
        let lowest = among.iter().map(|&node| figure(&self.nodes[node])).fold(f64::INFINITY, f64::min);
        among.retain(|&node| figure(&self.nodes[node]) <= lowest + slack);
    }

    pub fn give(&mut self, unit: &Parcel, node: usize) {
        self.nodes[node].take(&unit.spec, unit.cores);
        let to = self.nodes[node].id;
        let handout = self.handouts.entry(node).or_insert(Handout { to, units: Vec::new(), cores: 0.0 });
        handout.units.push(unit.id);
        handout.cores += unit.cores;
    }

    pub fn give_group(&mut self, group: Group, node: usize) {
        let mut shared_cores = group.shared_cores;
        for unit in group.units {
            self.give(&Parcel { cores: unit.cores + std::mem::take(&mut shared_cores), ..unit }, node);
        }
    }

    pub fn finish(self) -> Vec<Handout> {
        self.handouts.into_values().collect()
    }
}

/// The load that every node would have if the work were spread by capacity.
pub(super) fn mean_load(nodes: &[Node]) -> f32 {
    nodes.iter().map(|node| node.demand).sum::<f32>() / nodes.iter().map(|node| node.cores).sum::<f32>()
}
