//! ARD: in each period with too much imbalance, one random unit goes from the most to the least loaded node.
//!
//! Every node works out the same imbalance from gossip, and the one that finds itself the most loaded acts.

use dunlin_cluster::wire::Reason;

use super::{Node, Parcel, Policy, Scene, Signs};

pub(super) struct Ard;

impl Policy for Ard {
    fn place(&self, scene: &mut Scene<'_>, _: &Parcel, among: Vec<usize>) -> Option<usize> {
        super::with_fewest_queries(scene, among)
    }

    fn trigger(&mut self, signs: &Signs<'_>) -> Option<Reason> {
        let busiest = signs.nodes.iter().max_by(|a, b| load(a).total_cmp(&load(b)))?;
        let imbalance =
            (deviation(signs.nodes, |node| node.cpu) + deviation(signs.nodes, |node| node.memory)) / 2.0;
        let is_due =
            signs.is_new_period && busiest.id == signs.me.id && imbalance > signs.config.imbalance_threshold;
        is_due.then_some(Reason::Imbalance(signs.me.load()))
    }

    fn hand_over(&self, scene: &mut Scene<'_>, own: Vec<Parcel>, _: Reason) {
        let idlest = scene
            .others()
            .into_iter()
            .min_by(|&a, &b| load(&scene.nodes[a]).total_cmp(&load(&scene.nodes[b])));
        if let (Some(node), Some(unit)) = (idlest, scene.rng.choice(own)) {
            scene.give(&unit, node);
        }
    }
}

/// Both figures are exponential moving averages as they are gossiped.
fn load(node: &Node) -> f32 {
    (node.cpu + node.memory) / 2.0
}

fn deviation(nodes: &[Node], resource: impl Fn(&Node) -> f32) -> f32 {
    let mean = nodes.iter().map(&resource).sum::<f32>() / nodes.len() as f32;
    (nodes.iter().map(|node| (resource(node) - mean).powi(2)).sum::<f32>() / nodes.len() as f32).sqrt()
}
