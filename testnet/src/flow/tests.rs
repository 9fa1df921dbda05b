//! The default policy's promises, on costs that are drawn and not timed.

use std::sync::Arc;

use dunlin::balance::BalanceConfig;
use dunlin_protocol::{ColumnSet, QueryType, StreamUse, UnitSpec};

use super::calibration::{Costs, Phase};
use super::model::Model;
use super::*;

fn costs() -> Costs {
    let (mut rng, stream) =
        (fastrand::Rng::with_seed(1), |number: usize| Arc::<str>::from(format!("S{}", number % 32)));
    let unit = |number| UnitSpec {
        queries: vec!["q".into()],
        body: String::new(),
        fingerprint: 0,
        reads: vec![StreamUse { stream: stream(number), columns: ColumnSet::ALL, ..Default::default() }],
        writes: Vec::new(),
        needs_ticks: false,
        cost: 3.0,
        query_type: QueryType { complexity: 0, width: 0 },
        ..Default::default()
    };
    let weights: Vec<_> = (0..640).map(|_| 0.2 + rng.f64()).collect();
    let work = weights.iter().map(|weight| weight / weights.iter().sum::<f64>()).collect();
    let phase = Phase { rates: (0..32).map(|number| (stream(number), 1.0 / 32.0)).collect(), work };
    Costs { units: (0..640).map(unit).map(Arc::new).collect(), phases: vec![phase] }
}

#[test]
fn a_tenfold_burst_ends_within_five_seconds_and_no_unit_moves_twice() {
    for seed in 1..=10 {
        let [seconds, moved, twice] = upheavals::burst(&costs(), BalanceConfig::default(), 8, seed);
        assert!(
            seconds > 0.0 && seconds <= 5.0 && moved > 0.0 && twice == 0.0,
            "{seconds} s, {moved}, {twice}"
        );
    }
}

#[test]
fn under_steady_load_nothing_moves() {
    let Costs { units, mut phases } = costs();
    let mut model = Model::new(BalanceConfig::default(), 8, units, phases.remove(0), 5.0, 1);
    (0..240).for_each(|_| model.step());
    let settled = model.moves.clone();
    (0..14_400).for_each(|_| model.step());
    assert_eq!(model.moves, settled);
}

#[test]
fn a_cluster_whose_gossip_is_slow_settles_after_a_join_and_after_a_burst() {
    let table = upheavals::at_scale(&costs(), &[(200, 20_000)]);
    let [joined, moved, relieved, _, later] = table.rows[0].1[..] else { panic!("{table:?}") };
    assert!(joined < 15.0 && moved < 11_000.0 && relieved < 10.0 && later == 0.0, "{}", table.text());
}

#[test]
fn nodes_that_join_get_their_share_of_the_load_at_once() {
    let [seconds, moved, twice] = upheavals::join(&costs(), PolicyName::Dunlin, 1);
    assert!(
        seconds <= 2.0 && (310.0..=330.0).contains(&moved) && twice == 0.0,
        "{seconds} s, {moved}, {twice}"
    );
}
