//! ARD's experiment: the streams' rates are redrawn every ten minutes, for an hour.

use dunlin::balance::BalanceConfig;
use dunlin::balance::PolicyName;

use super::calibration::Costs;
use super::model::{Model, STEP_MS};
use super::{Table, over_seeds, policies};

const NODES: usize = 8;
const MEAN_LOAD: f64 = 0.7;
const PHASES: usize = 6;
const PHASE_MS: u64 = 600_000;
const PERIOD_MS: u64 = 5_000;
/// Each policy takes the setting that leaves it the least imbalance on this many seeds.
const TUNING_SEEDS: u64 = 3;

fn settings(policy: PolicyName) -> Vec<BalanceConfig> {
    let base = BalanceConfig { policy, min_interval_ms: PERIOD_MS, ..BalanceConfig::default() };
    let thresholds = [0.002, 0.005, 0.01, 0.02, 0.03, 0.05]
        .map(|imbalance_threshold| BalanceConfig { imbalance_threshold, ..base.clone() });
    let limits = |band| {
        [0.72, 0.75, 0.8, 0.9].map(|cpu_threshold| BalanceConfig { cpu_threshold, band, ..base.clone() })
    };
    match policy {
        PolicyName::Dunlin | PolicyName::Ard | PolicyName::Borealis => thresholds.into(),
        PolicyName::Gathika => [0.02, 0.1].into_iter().flat_map(limits).collect(),
        PolicyName::Fugu => limits(base.band).into(),
        PolicyName::Visiri | PolicyName::Sctxpf => vec![base],
    }
}

/// The busiest node's load when each unit, the heaviest first, goes to the idlest node.
fn centrally_packed(model: &Model) -> f64 {
    let (mut units, mut nodes): (Vec<_>, _) = (model.unit_cores().collect(), [0.0_f64; NODES]);
    units.sort_by(|a, b| b.total_cmp(a));
    for unit in units {
        nodes.sort_by(f64::total_cmp);
        nodes[0] += unit;
    }
    nodes.into_iter().fold(0.0, f64::max)
}

pub(super) fn hour(costs: &Costs, config: &BalanceConfig, seed: u64) -> [f64; 4] {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut draw = || costs.phases[rng.usize(..costs.phases.len())].clone();
    let mut model =
        Model::new(config.clone(), NODES, costs.units.clone(), draw(), MEAN_LOAD * NODES as f64, seed);
    let (mut imbalance, mut throughput, mut excess) = (0.0, 0.0, 0.0);
    for _ in 0..PHASES {
        model.set_phase(draw());
        let best = centrally_packed(&model);
        for _ in 0..PHASE_MS / STEP_MS {
            model.step();
            let busiest = model.loads().fold(0.0, f64::max);
            imbalance +=
                (model.loads().map(|load| (load - MEAN_LOAD).powi(2)).sum::<f64>() / NODES as f64).sqrt();
            (throughput, excess) = (throughput + MEAN_LOAD / busiest, excess + busiest / best);
        }
    }
    let steps = (PHASES as u64 * PHASE_MS / STEP_MS) as f64;
    [
        100.0 * imbalance / steps,
        100.0 * throughput / steps,
        model.moves.iter().sum::<u32>().into(),
        excess / steps,
    ]
}

pub(super) fn compare(costs: &Costs, seeds: u64) -> Table {
    let method = format!(
        "{} rules on {NODES} nodes at a mean load of {MEAN_LOAD}, for an hour, over {seeds} seeds. All policies have a period of {} s, \
         and each is tuned for least imbalance on other seeds. Imbalance is the standard deviation of the nodes' loads. Throughput is what the busiest \
         node would let through, as a share of what equal loads would.",
        costs.units.len(),
        PERIOD_MS / 1000,
    );
    let columns =
        ["imbalance, % of a core", "throughput, %", "units moved", "busiest node ÷ central packing"];
    let mut table = Table::new("Rates that shift", method, &columns);
    for (name, policy) in policies() {
        let trial = |config: BalanceConfig| {
            (over_seeds(TUNING_SEEDS.min(seeds), |seed| hour(costs, &config, 1_000 + seed))[0], config)
        };
        let tuned = settings(policy).into_iter().map(trial).min_by(|(a, _), (b, _)| a.total_cmp(b));
        table.rows.extend(
            tuned.map(|(_, config)| (name, over_seeds(seeds, |seed| hour(costs, &config, seed)).into())),
        );
    }
    table
}
