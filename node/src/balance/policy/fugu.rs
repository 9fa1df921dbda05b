//! FUGU: bin packing by CPU, within memory and network limits, onto as few nodes as suffice.
//!
//! A node past a threshold evicts the units that cost least latency to move for the load that they take, and
//! the idlest node empties itself if all its units fit elsewhere. Each goes to the fullest node that it fits.

use dunlin_cluster::wire::Reason;

use super::{Parcel, Policy, Scene, Signs};

/// Nodes are packed to this share of the CPU threshold, so that the least rise does not evict again.
const FILL: f32 = 0.9;
const UNDERLOADED: f32 = 0.3;
const MAX_EVENTS_PER_SECOND: f32 = 5e6;
/// What a move costs in latency beyond its state, in bytes of state.
const MOVE_BYTES: f32 = 16_384.0;

pub(super) struct Fugu;

impl Policy for Fugu {
    fn place(&self, scene: &mut Scene<'_>, unit: &Parcel, among: Vec<usize>) -> Option<usize> {
        fullest_fit(scene, unit, &among).or_else(|| super::with_fewest_queries(scene, among))
    }

    fn trigger(&mut self, signs: &Signs<'_>) -> Option<Reason> {
        let used = signs.nodes.iter().filter(|node| node.queries > 0);
        let idlest = used.min_by(|a, b| a.load().total_cmp(&b.load()))?;
        let may_empty = signs.is_new_period && idlest.id == signs.me.id && idlest.load() < UNDERLOADED;
        signs.overload.or(may_empty.then_some(Reason::Packing))
    }

    fn hand_over(&self, scene: &mut Scene<'_>, mut own: Vec<Parcel>, reason: Reason) {
        let Some(me) = scene.me.map(|me| &scene.nodes[me]) else { return };
        let mut among = scene.others();
        if reason == Reason::Packing {
            among.retain(|&node| scene.nodes[node].queries > 0);
        } else {
            let worth = |unit: &Parcel| unit.cores / (unit.state_bytes as f32 + MOVE_BYTES);
            own.sort_by(|a, b| worth(b).total_cmp(&worth(a)));
            let mut surplus = (me.demand - me.cores * FILL * scene.config.cpu_threshold).max(f32::EPSILON);
            own.retain(|unit| {
                let is_needed = surplus > 0.0;
                surplus -= unit.cores;
                is_needed
            });
        }
        own.sort_by(|a, b| b.cores.total_cmp(&a.cores));
        for unit in &own {
            match fullest_fit(scene, unit, &among) {
                Some(node) => scene.give(unit, node),
                None if reason == Reason::Packing => return scene.handouts.clear(),
                None => {}
            }
        }
    }
}

fn fullest_fit(scene: &Scene<'_>, unit: &Parcel, among: &[usize]) -> Option<usize> {
    let fits = |&node: &usize| {
        let node = &scene.nodes[node];
        let more_events =
            if node.shared_streams(&unit.spec) == unit.spec.reads.len() { 0.0 } else { unit.rate as f32 };
        node.load_with(unit.cores) <= FILL * scene.config.cpu_threshold
            && node.events_per_second + more_events <= MAX_EVENTS_PER_SECOND
    };
    let fullness = |node: usize| (scene.nodes[node].load(), scene.nodes[node].queries);
    among
        .iter()
        .copied()
        .filter(fits)
        .max_by(|&a, &b| fullness(a).partial_cmp(&fullness(b)).unwrap_or(a.cmp(&b)))
}
