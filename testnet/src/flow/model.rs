//! Nodes of one core each, whose loads follow from the units that they hold.

use std::sync::Arc;

use dunlin::balance::BalanceConfig;
use dunlin::balance::{self, Balancer, Handout, NEWCOMER_MS, Node, Parcel};
use dunlin::load::TIME_CONSTANT;
use dunlin_cluster::gossip::{Load, PeerRecord};
use dunlin_cluster::release::Release;
use dunlin_cluster::wire::Reason;
use dunlin_protocol::{PeerId, UnitId, UnitSpec};
use fastrand::Rng;

use super::calibration::Phase;
use super::gossip::{Gossip, figures};

pub(super) const STEP_MS: u64 = 250;
/// Both nodes run a unit for this long, while the target catches up.
const MOVE_MS: u64 = 500;
/// A node's load and a unit's share of it are measured wrongly by up to these shares.
const LOAD_NOISE: f64 = 0.05;
const COST_NOISE: f64 = 0.2;

struct Host {
    balancer: Balancer,
    /// What its units would use.
    demand: f64,
    backlog_seconds: f64,
    smoothed: f64,
    /// Its pace in the last two steps, which is how long a real node takes to report one.
    paces: [f32; 2],
    /// Its inventory and streams.
    holdings: Node,
    record: PeerRecord,
    /// How many nodes it has heard of.
    known: usize,
}

struct Move {
    done_at_ms: u64,
    from: usize,
    handout: Handout,
}

pub(super) struct Model {
    pub now_ms: u64,
    pub owners: Vec<usize>,
    /// How often each unit has moved.
    pub moves: Vec<u32>,
    config: BalanceConfig,
    rng: Rng,
    units: Vec<Arc<UnitSpec>>,
    arrived_at_ms: Vec<Option<u64>>,
    hosts: Vec<Host>,
    phase: Phase,
    /// The cores that a share of 1 of the work takes.
    cores: f64,
    underway: Vec<Move>,
    gossip: Gossip,
}

fn blank_record(host: usize) -> PeerRecord {
    let mut record = PeerRecord::new(PeerId(host as u64), String::new(), ([127, 0, 0, 1], 0).into());
    (record.load.cores, record.cluster_protocol) = (1.0, Release::THIS.newest);
    record
}

fn blank_node(host: usize) -> Node {
    Node::new(&blank_record(host))
}

impl Model {
    /// The first node receives all units, and places them. Together they take `cores`.
    pub fn new(
        config: BalanceConfig,
        nodes: usize,
        units: Vec<Arc<UnitSpec>>,
        phase: Phase,
        cores: f64,
        seed: u64,
    ) -> Self {
        let count = units.len();
        let mut model = Self {
            now_ms: 0,
            owners: vec![0; count],
            moves: vec![0; count],
            config,
            rng: Rng::with_seed(seed),
            units,
            arrived_at_ms: vec![None; count],
            hosts: Vec::new(),
            phase,
            cores,
            underway: Vec::new(),
            gossip: Gossip::default(),
        };
        model.join(nodes);
        let mut parcels: Vec<_> = (0..count).map(|unit| model.parcel(unit, 0.0)).collect();
        model.rng.shuffle(&mut parcels);
        for handout in model.hosts[0].balancer.place((0..nodes).map(blank_node).collect(), parcels).0 {
            handout.units.iter().for_each(|unit| model.owners[unit.0 as usize] = handout.to.0 as usize);
        }
        model.recount();
        model.hosts.iter_mut().for_each(|host| host.smoothed = host.demand.min(1.0));
        model
    }

    pub fn join(&mut self, nodes: usize) {
        let known = self.hosts.len() + nodes;
        for host in self.hosts.len()..known {
            let balancer = Balancer::new(PeerId(host as u64), self.config.clone(), self.rng.u64(..));
            self.hosts.push(Host {
                balancer,
                demand: 0.0,
                backlog_seconds: 0.0,
                smoothed: 0.0,
                paces: [1.0; 2],
                holdings: blank_node(host),
                record: blank_record(host),
                known,
            });
        }
    }

    pub fn set_phase(&mut self, phase: Phase) {
        self.phase = phase;
        self.recount();
    }

    /// What each node would use if it kept up.
    pub fn loads(&self) -> impl Iterator<Item = f64> + Clone {
        self.hosts.iter().map(|host| host.demand)
    }

    pub fn unit_cores(&self) -> impl Iterator<Item = f64> {
        self.phase.work.iter().map(|share| share * self.cores)
    }

    fn recount(&mut self) {
        (0..)
            .zip(&mut self.hosts)
            .for_each(|(number, host)| (host.demand, host.holdings) = (0.0, blank_node(number)));
        for (unit, &owner) in self.owners.iter().enumerate() {
            self.hosts[owner].demand += self.phase.work[unit] * self.cores;
            self.hosts[owner].holdings.take(&self.units[unit], 0.0);
        }
        self.hosts.iter_mut().for_each(|host| host.record.inventory = host.holdings.inventory.clone());
    }

    fn parcel(&self, unit: usize, cores: f64) -> Parcel {
        let spec = self.units[unit].clone();
        Parcel {
            id: UnitId(unit as u64),
            rate: spec.reads.iter().filter_map(|read| self.phase.rates.get(&read.stream)).sum(),
            cores: cores as f32,
            result_cores: 0.0,
            sharing: None,
            state_bytes: 0,
            is_newcomer: self.arrived_at_ms[unit].is_some_and(|at_ms| self.now_ms < at_ms + NEWCOMER_MS),
            is_slow: false,
            declined_by: Vec::new(),
            spec,
        }
    }

    pub fn step(&mut self) {
        self.now_ms += STEP_MS;
        let (now_ms, underway) = (self.now_ms, self.underway.len());
        for Move { handout, .. } in self.underway.extract_if(.., |it| it.done_at_ms <= now_ms) {
            for unit in handout.units.iter().map(|unit| unit.0 as usize) {
                (self.owners[unit], self.arrived_at_ms[unit]) = (handout.to.0 as usize, Some(now_ms));
                self.moves[unit] += 1;
            }
        }
        if self.underway.len() < underway {
            self.recount();
        }
        let present: Vec<_> = (0..self.hosts.len()).map(|host| self.work(host)).collect();
        let mut views = self.gossip.step(self.hosts.iter().map(|host| &host.record), now_ms);
        for (host, audience) in (0..self.hosts.len()).zip((0..views.len()).cycle()) {
            let view = &mut views[audience];
            let Ok(own) = view.binary_search_by_key(&present[host].id, |node| node.id) else { continue };
            if view.len() > self.hosts[host].known {
                self.hosts[host].known = view.len();
                self.hosts[host].balancer.note_nodes(view.iter().map(|node| node.id).collect(), now_ms);
            }
            let heard = std::mem::replace(&mut view[own], present[host].clone());
            self.decide(host, view, &present);
            view[own] = heard;
        }
    }

    /// Lets a node work for a step, and returns what it then says of itself.
    fn work(&mut self, number: usize) -> Node {
        let coming = self
            .underway
            .iter()
            .filter(|it| it.handout.to.0 == number as u64)
            .flat_map(|it| &it.handout.units);
        let coming: f64 = coming.map(|unit| self.phase.work[unit.0 as usize] * self.cores).sum();
        let (host, seconds) = (&mut self.hosts[number], STEP_MS as f64 / 1000.0);
        let demand = (host.demand + coming) * (1.0 + LOAD_NOISE * (2.0 * self.rng.f64() - 1.0));
        let used = (demand + host.backlog_seconds / seconds).min(1.0);
        host.backlog_seconds += (demand - used) * seconds;
        host.smoothed +=
            (used - host.smoothed) * (1.0 - (-(STEP_MS as f64) / TIME_CONSTANT.as_millis() as f64).exp());
        let load = Load { cpu: host.smoothed as f32, memory: 0.0, cores: 1.0 };
        let pace = (demand / used.max(f64::EPSILON)) as f32;
        host.record.demand = balance::demand(load, host.paces.into_iter().fold(pace, f32::min));
        host.paces = [pace, host.paces[0]];
        host.record.load = load;
        figures(&host.record)
    }

    fn decide(&mut self, host: usize, view: &[Node], present: &[Node]) {
        let (now_ms, balancer) = (self.now_ms, &mut self.hosts[host].balancer);
        if self.underway.iter().any(|it| it.from == host || it.handout.to.0 == host as u64) {
            balancer.note_moving(now_ms);
        }
        let Some(reason) =
            balancer.is_due(now_ms).then(|| balancer.trigger(view, &self.phase.rates, now_ms)).flatten()
        else {
            return;
        };
        let own: Vec<_> = (0..self.units.len()).filter(|&unit| self.owners[unit] == host).collect();
        let measured: Vec<_> = own
            .iter()
            .map(|&unit| self.phase.work[unit] * (1.0 + COST_NOISE * (2.0 * self.rng.f64() - 1.0)))
            .collect();
        let scale = f64::from(present[host].demand) / measured.iter().sum::<f64>();
        let parcels =
            own.iter().zip(&measured).map(|(&unit, work)| self.parcel(unit, work * scale)).collect();
        let detailed = |node: &Node| {
            let Node { inventory, streams, .. } = self.hosts[node.id.0 as usize].holdings.clone();
            Node { inventory, streams, ..node.clone() }
        };
        let nodes = view.iter().map(detailed).collect();
        for handout in self.hosts[host].balancer.hand_over(nodes, parcels, reason, now_ms) {
            self.offer(host, handout, reason, present);
        }
    }

    fn offer(&mut self, from: usize, handout: Handout, reason: Reason, present: &[Node]) {
        let coming = self.underway.iter().filter(|it| it.handout.to == handout.to).map(|it| it.handout.cores);
        let load = present[handout.to.0 as usize].load_with(handout.cores + coming.sum::<f32>());
        if balance::welcomes(&self.config, reason, load, 0.0) {
            self.underway.push(Move { done_at_ms: self.now_ms + MOVE_MS, from, handout });
        }
    }
}
