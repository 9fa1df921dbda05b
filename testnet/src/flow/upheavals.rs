//! Bursts, joins and the first placement, with every policy as it is configured by default.

use dunlin::balance::BalanceConfig;
use dunlin::balance::PolicyName;

use super::calibration::{Costs, Phase};
use super::model::{Model, STEP_MS};
use super::{Table, over_seeds, policies};

const HORIZON_MS: u64 = 60_000;
/// Where gossip is slow, a cluster is watched for as long as news takes to spread this many times.
const SPREADS: u64 = 20;
const BURST: f64 = 10.0;

fn config(policy: PolicyName) -> BalanceConfig {
    BalanceConfig { policy, ..BalanceConfig::default() }
}

/// Runs for at least a minute. Returns the seconds after which the condition held for good, and the units moved.
fn watch(model: &mut Model, is_well: impl Fn(&Model) -> bool) -> [f64; 3] {
    model.moves.fill(0);
    let (began_ms, mut unwell_ms) = (model.now_ms, 0);
    let horizon_ms = HORIZON_MS.max(SPREADS * dunlin::net::Pace::among(model.loads().count()).spread_ms());
    while model.now_ms < began_ms + horizon_ms {
        unwell_ms = if is_well(model) { unwell_ms } else { model.now_ms + STEP_MS - began_ms };
        model.step();
    }
    let twice = model.moves.iter().filter(|&&moves| moves > 1).count();
    [unwell_ms as f64 / 1000.0, model.moves.iter().sum::<u32>().into(), twice as f64]
}

/// The readers of one stream have been put on one node, as a placement by streams would, and the stream bursts.
pub(super) fn burst(costs: &Costs, config: BalanceConfig, nodes: usize, seed: u64) -> [f64; 3] {
    let phase = &costs.phases[seed as usize % costs.phases.len()];
    let Some(stream) = phase.rates.keys().nth(seed as usize % phase.rates.len()) else { return [0.0; 3] };
    let burst = costs.with_burst(phase, stream, BURST);
    // After the burst the cluster as a whole is at 60%.
    let (limit, cores) =
        (f64::from(config.cpu_threshold), 0.6 * nodes as f64 / burst.work.iter().sum::<f64>());
    let mut model = Model::new(config, nodes, costs.units.clone(), phase.clone(), cores, seed);
    let readers = (0..costs.units.len())
        .filter(|&unit| costs.units[unit].reads.iter().any(|read| read.stream == *stream));
    for reader in readers {
        // It changes places with a unit of the first node, so the counts stay as they were.
        let is_other = |unit: usize| model.owners[unit] == 0 && burst.work[unit] == phase.work[unit];
        if let Some(other) = (0..costs.units.len()).find(|&unit| is_other(unit)) {
            model.owners.swap(reader, other);
        }
    }
    model.set_phase(phase.clone());
    (0..20).for_each(|_| model.step());
    model.set_phase(burst);
    watch(&mut model, |model| model.loads().all(|load| load <= limit))
}

pub(super) fn bursts(costs: &Costs, seeds: u64) -> Table {
    let method = format!(
        "One stream's rate grows {BURST}-fold, with its readers gathered on one node, and leaves the cluster at 60% in all. \
         Seconds until no node is above 80% (60 is never), as a mean of {seeds} seeds."
    );
    let columns = ["4 nodes, s", "units moved", "moved twice", "8 nodes, s", "units moved", "moved twice"];
    let mut table = Table::new("A burst", method, &columns);
    for (name, policy) in policies() {
        table.rows.push((
            name,
            [4, 8].map(|nodes| over_seeds(seeds, |seed| burst(costs, config(policy), nodes, seed))).concat(),
        ));
    }
    table
}

pub(super) fn bands(costs: &Costs, seeds: u64) -> Table {
    let method = format!(
        "The burst on 8 nodes under gathika, by the band that it hands over, as a mean of {seeds} seeds."
    );
    let mut table =
        Table::new("GATHIKA's selection band", method, &["seconds", "units moved", "moved twice"]);
    for (band, band_centre) in
        [0.05, 0.1, 0.2, 0.4].into_iter().flat_map(|band| [0.1, 0.5, 0.9].map(|centre| (band, centre)))
    {
        let config = BalanceConfig { band, band_centre, ..config(PolicyName::Gathika) };
        let name = format!("{}% around quantile {band_centre}", 100.0 * band);
        table.rows.push((name, over_seeds(seeds, |seed| burst(costs, config.clone(), 8, seed)).into()));
    }
    table
}

pub(super) fn join(costs: &Costs, policy: PolicyName, seed: u64) -> [f64; 3] {
    let phase = costs.phases[seed as usize % costs.phases.len()].clone();
    let mut model = Model::new(config(policy), 4, costs.units.clone(), phase, 2.8, seed);
    (0..20).for_each(|_| model.step());
    model.join(4);
    watch(&mut model, |model| model.loads().all(|load| (load - 0.35).abs() <= 0.2 * 0.35))
}

pub(super) fn joins(costs: &Costs, seeds: u64) -> Table {
    let method = format!(
        "Four nodes join four that are at 70%. Seconds until every load is within 20% of the mean (60 is never), as a mean of {seeds} seeds."
    );
    let mut table = Table::new("Nodes join", method, &["seconds", "units moved", "moved twice"]);
    table.rows.extend(
        policies().map(|(name, policy)| (name, over_seeds(seeds, |seed| join(costs, policy, seed)).into())),
    );
    table
}

pub(super) fn at_scale(costs: &Costs, sizes: &[(usize, usize)]) -> Table {
    const LOAD: f64 = 0.35;
    let method = "The default policy, on an app that repeats the calibrated rules. Half of the nodes run it at 70%, and \
                  the others join. Then the units of every tenth node become four times as costly. Seconds until every \
                  load is within 20% of the mean, and then under 80%. Each phase lasts 60 s, or 20 times as long as news \
                  takes to spread if that is more.";
    let columns =
        ["after the join, s", "units moved", "after the burst, s", "units moved", "moved afterwards"];
    let mut table = Table::new("Many nodes", method, &columns);
    for &(nodes, size) in sizes {
        let work: Vec<_> = costs.phases[0].work.iter().copied().cycle().take(size).collect();
        let cores = LOAD * nodes as f64 / work.iter().sum::<f64>();
        let (mut phase, units) =
            (Phase { work, ..costs.phases[0].clone() }, costs.units.iter().cloned().cycle().take(size));
        let mut model =
            Model::new(config(PolicyName::Dunlin), nodes / 2, units.collect(), phase.clone(), cores, 1);
        model.join(nodes - nodes / 2);
        let joined = watch(&mut model, |model| model.loads().all(|load| (load - LOAD).abs() <= 0.2 * LOAD));
        let hot = phase.work.iter_mut().zip(&model.owners).filter(|(_, owner)| owner.is_multiple_of(10));
        hot.for_each(|(work, _)| *work *= 4.0);
        model.set_phase(phase);
        let burst = watch(&mut model, |model| model.loads().all(|load| load <= 0.8));
        let figures = [&joined[..2], &burst[..2], &watch(&mut model, |_| true)[1..2]].concat();
        table.rows.push((format!("{size} on {nodes}"), figures));
    }
    table
}

pub(super) fn initial_distribution(costs: &Costs, sizes: &[usize]) -> Table {
    let method = "The busiest node's load over the mean, before anything has moved. Larger apps repeat the calibrated rules.";
    let mut table = Table::new("Initial distribution", method, &[]);
    let cases: Vec<_> = sizes.iter().flat_map(|&size| [4, 8, 12].map(|nodes| (size, nodes))).collect();
    table.columns = cases.iter().map(|(size, nodes)| format!("{size} on {nodes}")).collect();
    for (name, policy) in policies() {
        let skew = |&(size, nodes): &(usize, usize)| {
            let phase = Phase {
                work: costs.phases[0].work.iter().copied().cycle().take(size).collect(),
                ..costs.phases[0].clone()
            };
            let model = Model::new(
                config(policy),
                nodes,
                costs.units.iter().cloned().cycle().take(size).collect(),
                phase,
                1.0,
                1,
            );
            model.loads().fold(0.0, f64::max) * nodes as f64 / model.loads().sum::<f64>()
        };
        table.rows.push((name, cases.iter().map(skew).collect()));
    }
    table
}
