//! GATHIKA: hands over the middle band by cost times event rate, to nodes with few, cheap and like queries.

use dunlin_cluster::wire::Reason;

use super::{Parcel, Policy, Scene, Signs};

pub(super) struct Gathika;

impl Policy for Gathika {
    /// Initial distribution goes by count and type alone.
    fn place(&self, scene: &mut Scene<'_>, unit: &Parcel, among: Vec<usize>) -> Option<usize> {
        choose(scene, unit, among, f64::INFINITY)
    }

    fn trigger(&mut self, signs: &Signs<'_>) -> Option<Reason> {
        signs.is_joining.then_some(Reason::Join).or(signs.overload)
    }

    fn hand_over(&self, scene: &mut Scene<'_>, own: Vec<Parcel>, reason: Reason) {
        let Some(me) = scene.me.map(|me| scene.nodes[me].clone()) else { return };
        let mean =
            scene.nodes.iter().map(|node| node.queries).sum::<u32>().div_ceil(scene.nodes.len() as u32);
        let (limit, mut left) = (scene.config.cpu_threshold, me.queries);
        for unit in transferable(own, scene.config.band, scene.config.band_centre) {
            let mut among = scene.others();
            among.retain(|&node| {
                let (node, queries) = (&scene.nodes[node], unit.queries());
                match reason {
                    Reason::Join => node.queries + queries <= mean && node.queries + queries < left,
                    _ => node.load_with(unit.cores) <= limit,
                }
            });
            if let Some(node) = choose(scene, &unit, among, scene.config.cost_slack) {
                scene.give(&unit, node);
                left = left.saturating_sub(unit.queries());
            }
        }
    }
}

/// Heavy units would overload their receiver, and light ones would not help. There is at least one.
fn transferable(mut own: Vec<Parcel>, band: f64, centre: f64) -> Vec<Parcel> {
    // On a silent stream the cost alone orders them.
    let weight = |unit: &Parcel| unit.spec.cost * unit.rate.max(1e-3);
    own.sort_by(|a, b| weight(a).total_cmp(&weight(b)));
    let count = ((own.len() as f64 * band).round() as usize).max(1).min(own.len());
    let first = ((own.len() as f64 * centre - count as f64 / 2.0) as usize).min(own.len() - count);
    own.drain(first..first + count).collect()
}

fn choose(scene: &mut Scene<'_>, unit: &Parcel, mut among: Vec<usize>, cost_slack: f64) -> Option<usize> {
    scene.keep_lowest(&mut among, scene.config.count_slack.into(), |node| node.queries.into());
    scene.keep_lowest(&mut among, cost_slack, |node| node.cost);
    scene.keep_lowest(&mut among, 0.0, |node| -f64::from(node.inventory.queries_of(unit.spec.query_type)));
    scene.rng.choice(among)
}
