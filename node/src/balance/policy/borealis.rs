//! Borealis: pairs of nodes even out their loads, moving the units that rise and fall with the donor, and not
//! with the receiver. That lowers the variance of both.
//!
//! The busiest node pairs with the idlest, the second with the second, and so on.

use dunlin_cluster::wire::Reason;

use super::{Node, Parcel, Policy, Scene, Signs};

pub(super) struct Borealis;

impl Policy for Borealis {
    /// A new unit has no load series yet.
    fn place(&self, scene: &mut Scene<'_>, _: &Parcel, among: Vec<usize>) -> Option<usize> {
        super::with_fewest_queries(scene, among)
    }

    fn trigger(&mut self, signs: &Signs<'_>) -> Option<Reason> {
        let partner = &signs.nodes[partner_of(signs.me, signs.nodes).filter(|_| signs.is_new_period)?];
        (signs.me.load() - partner.load() > signs.config.imbalance_threshold)
            .then_some(Reason::Imbalance(signs.me.load()))
    }

    fn hand_over(&self, scene: &mut Scene<'_>, own: Vec<Parcel>, _: Reason) {
        let Some(me) = scene.me.map(|me| &scene.nodes[me]) else { return };
        let Some(partner) = partner_of(me, &scene.nodes).filter(|partner| scene.others().contains(partner))
        else {
            return;
        };
        let other = &scene.nodes[partner];
        let mut cores = (me.load() - other.load()) * me.cores * other.cores / (me.cores + other.cores);
        let series = |node: &Node| {
            Vec::from_iter(
                scene.history.iter().map(|then| then.loads.get(&node.id).map_or(0.0, |&load| load.into())),
            )
        };
        let (donor, receiver): (Vec<f64>, Vec<f64>) = (series(me), series(other));
        let score = |unit: Parcel| {
            // A unit's load follows the rates of its streams.
            let rates = scene.history.iter().map(|then| {
                unit.spec.reads.iter().filter_map(|read| then.rates.get(&read.stream)).sum::<f64>()
            });
            let own: Vec<_> =
                rates.map(|rate| rate * f64::from(unit.cores) / unit.rate.max(f64::EPSILON)).collect();
            let rest: Vec<_> = donor.iter().zip(&own).map(|(all, own)| all - own).collect();
            ((correlation(&own, &rest) - correlation(&own, &receiver)) / 2.0, unit)
        };
        let mut scored: Vec<_> = own.into_iter().filter(|unit| unit.cores > 0.0).map(score).collect();
        scored.sort_by(|(a, _), (b, _)| b.total_cmp(a));
        for (_, unit) in scored {
            if unit.cores <= cores {
                cores -= unit.cores;
                scene.give(&unit, partner);
            }
        }
    }
}

fn partner_of(me: &Node, nodes: &[Node]) -> Option<usize> {
    let mut ranking: Vec<_> = (0..nodes.len()).collect();
    ranking.sort_by(|&a, &b| nodes[a].load().total_cmp(&nodes[b].load()));
    Some(ranking[ranking.len() - 1 - ranking.iter().position(|&node| nodes[node].id == me.id)?])
}

/// Zero if either series is flat.
fn correlation(a: &[f64], b: &[f64]) -> f64 {
    let mean = |series: &[f64]| series.iter().sum::<f64>() / series.len() as f64;
    let covariance = |a: &[f64], b: &[f64]| {
        let (mean_a, mean_b) = (mean(a), mean(b));
        a.iter().zip(b).map(|(a, b)| (a - mean_a) * (b - mean_b)).sum::<f64>()
    };
    let scale = (covariance(a, a) * covariance(b, b)).sqrt();
    if scale > 1e-18 { covariance(a, b) / scale } else { 0.0 }
}
