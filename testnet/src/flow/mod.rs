//! Experiments on balancing, in a model that has flows of work in place of events.
//!
//! The policies are the production ones, each node's own, deciding from delayed and noisy gossip. What each unit
//! costs is [measured](calibration) on the real engine. The model runs an hour of eight nodes in a blink, which
//! is what tuning seven policies over twenty seeds takes.

mod calibration;
mod gossip;
mod model;
mod shifting;
#[cfg(test)]
mod tests;
mod upheavals;

use clap::ValueEnum;
use dunlin::balance::PolicyName;

use crate::report::Table;

fn policies() -> impl Iterator<Item = (String, PolicyName)> {
    PolicyName::value_variants().iter().map(|&policy| (format!("{policy:?}").to_lowercase(), policy))
}

/// The mean of each figure over the seeds.
fn over_seeds<const N: usize>(seeds: u64, run: impl Fn(u64) -> [f64; N]) -> [f64; N] {
    (1..=seeds)
        .map(run)
        .fold([0.0; N], |sums, figures| std::array::from_fn(|at| sums[at] + figures[at] / seeds as f64))
}

/// `quick` takes fewer seeds and smaller sizes.
pub fn experiments(quick: bool) -> anyhow::Result<Vec<Table>> {
    let (seeds, rules) = if quick { (2, 200) } else { (20, 1_000) };
    let costs = calibration::Costs::measure(rules, if quick { 3 } else { 12 })?;
    Ok(vec![
        shifting::compare(&costs, seeds),
        upheavals::bursts(&costs, seeds),
        upheavals::bands(&costs, seeds),
        upheavals::joins(&costs, seeds),
        upheavals::initial_distribution(&costs, if quick { &[1_000] } else { &[1_000, 10_000, 100_000] }),
    ])
}

pub fn many_nodes(quick: bool) -> anyhow::Result<Vec<Table>> {
    let costs = calibration::Costs::measure(if quick { 200 } else { 1_000 }, 1)?;
    let sizes: &[_] =
        if quick { &[(10, 10_000)] } else { &[(20, 100_000), (200, 1_000_000), (1_000, 200_000)] };
    Ok(vec![upheavals::at_scale(&costs, sizes)])
}
