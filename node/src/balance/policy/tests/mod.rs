mod sharing;

use std::sync::Arc;

use dunlin_cluster::gossip::{NoMoveReason, PeerRecord};
use dunlin_protocol::{ColumnSet, PeerId, QueryType, StreamUse, UnitId, UnitSpec};

use super::*;
use crate::balance::{Balancer, Handout, Rates};

const FILTER: QueryType = QueryType { complexity: 0, width: 0 };
const WINDOW: QueryType = QueryType { complexity: 1, width: 0 };

/// Each with one core, and numbered from 0.
fn nodes(loads_and_queries: &[(f32, u32)]) -> Vec<Node> {
    let node = |(id, &(load, queries)): (u64, &(f32, u32))| {
        let mut record = PeerRecord::new(PeerId(id), String::new(), ([127, 0, 0, 1], 1).into());
        record.inventory.add(FILTER, queries, queries.into());
        (record.load.cpu, record.load.cores, record.demand) = (load.min(1.0), 1.0, load);
        Node::new(&record)
    };
    (0..).zip(loads_and_queries).map(node).collect()
}

fn unit(id: u64, cores: f32, stream: &str) -> Parcel {
    let spec = UnitSpec {
        queries: vec!["q".into()],
        body: String::new(),
        fingerprint: 0,
        reads: vec![StreamUse { stream: stream.into(), columns: ColumnSet::ALL, ..Default::default() }],
        writes: Vec::new(),
        needs_ticks: false,
        cost: 1.0,
        query_type: WINDOW,
        ..Default::default()
    };
    Parcel {
        id: UnitId(id),
        spec: Arc::new(spec),
        rate: id as f64 + 1.0,
        cores,
        result_cores: 0.0,
        sharing: None,
        state_bytes: 0,
        is_newcomer: false,
        is_slow: false,
        declined_by: Vec::new(),
    }
}

fn units(count: u64, load: f32) -> Vec<Parcel> {
    (0..count).map(|id| unit(id, load / count as f32, "S")).collect()
}

fn balancer(policy: PolicyName, me: u64) -> Balancer {
    Balancer::new(PeerId(me), BalanceConfig { policy, ..BalanceConfig::default() }, 1)
}

fn listed(handouts: Vec<Handout>) -> Vec<(u64, Vec<u64>)> {
    handouts
        .into_iter()
        .map(|handout| (handout.to.0, handout.units.iter().map(|unit| unit.0).collect()))
        .collect()
}

/// The first round within ten seconds of these loads.
fn round(balancer: &mut Balancer, nodes: &[Node], own: Vec<Parcel>) -> Vec<(u64, Vec<u64>)> {
    let triggered =
        (0..40).map(|step| step * 250).find_map(|ms| Some((balancer.trigger(nodes, &Rates::new(), ms)?, ms)));
    listed(
        triggered.map_or_else(Vec::new, |(reason, ms)| balancer.hand_over(nodes.to_vec(), own, reason, ms)),
    )
}

fn sizes(handouts: &[(u64, Vec<u64>)]) -> Vec<(u64, usize)> {
    handouts.iter().map(|(to, units)| (*to, units.len())).collect()
}

fn placed(policy: PolicyName, nodes: &[Node]) -> u64 {
    listed(balancer(policy, 9).place(nodes.to_vec(), vec![unit(0, 0.0, "S")]).0)[0].0
}

#[test]
fn gathika_sheds_the_middle_band() {
    let shed = round(&mut balancer(PolicyName::Gathika, 0), &nodes(&[(0.9, 40), (0.1, 0)]), units(40, 0.9));
    assert_eq!(shed, [(1, vec![18, 19, 20, 21])]);
}

#[test]
fn gathika_judges_by_the_lowest_of_the_nodes_that_are_left() {
    let mut all = nodes(&[(0.9, 99), (0.1, 0), (0.1, 10), (0.1, 0), (0.1, 6), (0.1, 8)]);
    all[1].memory = 0.9;
    // Too many queries; too costly; and just within both, with more of the type than node 2.
    for (node, windows, cost) in [(3, 16, 1.0), (4, 9, 51.5), (5, 7, 51.0), (2, 0, 50.0)] {
        all[node].inventory.add(WINDOW, windows, 0.0);
        (all[node].queries, all[node].cost) = (all[node].inventory.queries(), cost);
    }
    assert_eq!(round(&mut balancer(PolicyName::Gathika, 0), &all, units(3, 0.9)), [(5, vec![1])]);
    assert_eq!(placed(PolicyName::Gathika, &all), 4);
}

#[test]
fn sctxpf_follows_the_streams_within_its_count_and_visiri_within_its_cost_too() {
    let mut all = nodes(&[(0.1, 0), (0.1, 80), (0.1, 81)]);
    all[1..].iter_mut().for_each(|node| _ = node.streams.insert("S".into(), 1));
    assert_eq!([PolicyName::Sctxpf, PolicyName::Visiri].map(|policy| placed(policy, &all)), [1, 1]);
    all[1].cost = 401.0;
    assert_eq!([PolicyName::Sctxpf, PolicyName::Visiri].map(|policy| placed(policy, &all)), [1, 0]);
    assert_eq!(round(&mut balancer(PolicyName::Visiri, 0), &nodes(&[(2.0, 9), (0.0, 0)]), units(9, 2.0)), []);
}

#[test]
fn under_ard_only_the_busiest_moves_and_only_one_unit() {
    let all = nodes(&[(0.7, 9), (0.6, 9), (0.1, 9)]);
    assert_eq!(sizes(&round(&mut balancer(PolicyName::Ard, 0), &all, units(9, 0.7))), [(2, 1)]);
    assert_eq!(round(&mut balancer(PolicyName::Ard, 1), &all, units(9, 0.6)), []);
}

#[test]
fn borealis_parts_the_unit_that_rises_with_its_node() {
    let mut balancer = balancer(PolicyName::Borealis, 0);
    let mut all = Vec::new();
    for (step, swing) in (0..).zip([0.1, -0.1, 0.1, -0.1, 0.0]) {
        all = nodes(&[(0.6 + swing, 3), (0.3 - swing, 1)]);
        let rates = [("With", 1.0 + swing), ("Against", 1.0 - swing)]
            .map(|(stream, rate)| (stream.into(), rate.into()));
        balancer.trigger(&all, &rates.into(), step * 1_000);
    }
    let own =
        [(0, "Against"), (1, "With")].map(|(id, stream)| Parcel { rate: 1.0, ..unit(id, 0.14, stream) });
    assert_eq!(listed(balancer.hand_over(all, own.into(), Reason::Imbalance(0.6), 5_000)), [(1, vec![1])]);
}

#[test]
fn fugu_empties_an_idle_node_onto_the_fullest_that_fits_or_not_at_all() {
    let emptied = |others: &[(f32, u32)]| {
        round(&mut balancer(PolicyName::Fugu, 0), &nodes(&[&[(0.2, 2)], others].concat()), units(2, 0.2))
    };
    assert_eq!(sizes(&emptied(&[(0.4, 5), (0.6, 5), (0.0, 0)])), [(1, 1), (2, 1)]);
    assert_eq!(emptied(&[(0.7, 5), (0.6, 5), (0.0, 0)]), []);
}

#[test]
fn two_busy_nodes_fill_different_rooms_without_a_word() {
    let all = nodes(&[(0.7, 70), (0.7, 70), (0.3, 70), (0.3, 70)]);
    let shed = |me| sizes(&round(&mut balancer(PolicyName::Dunlin, me), &all, units(70, 0.7)));
    assert_eq!((shed(0), shed(1)), (vec![(2, 20)], vec![(3, 20)]));
}

#[test]
fn an_overload_is_ended_by_few_units_with_little_state_that_have_not_just_come() {
    let mut own = vec![unit(0, 0.25, "S"), unit(1, 0.25, "S"), unit(2, 0.25, "S")];
    (own[0].state_bytes, own[1].is_newcomer) = (1 << 30, true);
    own.extend((3..23).map(|id| unit(id, 0.01, "S")));
    assert_eq!(
        round(&mut balancer(PolicyName::Dunlin, 0), &nodes(&[(0.95, 23), (0.1, 23)]), own),
        [(1, vec![2])]
    );
}

#[test]
fn a_move_prefers_units_whose_streams_the_target_is_sent_anyway() {
    let mut all = nodes(&[(0.9, 2), (0.1, 2)]);
    all[1].streams.insert("Known".into(), 1);
    let own = vec![unit(0, 0.2, "New"), unit(1, 0.2, "Known")];
    assert_eq!(round(&mut balancer(PolicyName::Dunlin, 0), &all, own), [(1, vec![1])]);
}

#[test]
fn a_node_that_cannot_be_helped_stays_still_and_says_why() {
    for (other, own, why) in
        [(0.9, units(9, 1.2), NoMoveReason::AllBusy), (0.1, units(1, 1.2), NoMoveReason::Indivisible)]
    {
        let mut balancer = balancer(PolicyName::Dunlin, 0);
        assert_eq!(round(&mut balancer, &nodes(&[(1.2, 9), (other, 9)]), own), []);
        assert_eq!(balancer.no_move_reason(), Some(why));
    }
}

#[test]
fn a_node_sheds_more_if_its_load_still_climbs_and_then_waits_for_the_effect() {
    for (first_load, shed) in [(0.9, 20), (0.82, 40)] {
        let (mut balancer, all) = (balancer(PolicyName::Dunlin, 0), nodes(&[(0.9, 90), (0.1, 90)]));
        assert_eq!(balancer.trigger(&nodes(&[(first_load, 90), (0.1, 90)]), &Rates::new(), 10_000), None);
        let reason = balancer.trigger(&all, &Rates::new(), 11_000).unwrap();
        assert_eq!(
            sizes(&listed(balancer.hand_over(all.clone(), units(90, 0.9), reason, 11_000))),
            [(1, shed)]
        );
        assert_eq!(balancer.trigger(&all, &Rates::new(), 11_250), None);
    }
}

#[test]
fn a_node_that_falls_behind_sheds_before_its_smoothed_load_shows_it_and_then_waits() {
    let (mut balancer, mut all) = (balancer(PolicyName::Dunlin, 0), nodes(&[(1.5, 90), (0.0, 0), (0.0, 0)]));
    all[0].cpu = 0.55;
    let reason = balancer.trigger(&all, &Rates::new(), 10_000).unwrap();
    let shed = listed(balancer.hand_over(all.clone(), units(90, 1.5), reason, 10_000));
    assert_eq!(sizes(&shed), [(1, 30), (2, 30)]);
    assert_eq!(balancer.trigger(&all, &Rates::new(), 10_750), None);
}

#[test]
fn an_overload_lasts_through_slight_dips_and_not_through_deep_ones() {
    for (dip, is_overload) in [(0.78, true), (0.6, false)] {
        let mut balancer = balancer(PolicyName::Gathika, 0);
        let mut triggers = (0..40).zip([0.9, 0.9, dip].into_iter().cycle()).filter_map(|(step, load)| {
            balancer.trigger(&nodes(&[(load, 9), (0.1, 9)]), &Rates::new(), step * 250)
        });
        assert_eq!(triggers.next().is_some(), is_overload, "{dip}");
    }
}

#[test]
fn a_node_that_joins_gets_its_share_of_count_and_load_in_one_round() {
    let mut balancer = balancer(PolicyName::Dunlin, 0);
    balancer.note_nodes([PeerId(1)].into(), 0);
    let own: Vec<_> = (0..90).map(|id| unit(id, id as f32 / 8_010.0, "S")).collect();
    let all = nodes(&[(0.5, 90), (0.0, 0), (0.0, 0)]);
    let reason = balancer.trigger(&all, &Rates::new(), 500).unwrap();
    for handout in balancer.hand_over(all, own, reason, 500) {
        assert!(
            (29..=31).contains(&handout.units.len()) && (0.15..0.18).contains(&handout.cores),
            "{handout:?}"
        );
    }
}

#[test]
fn a_node_that_has_declined_the_units_is_given_none_of_them() {
    let all = nodes(&[(0.9, 9), (0.5, 9), (0.0, 0)]);
    let declined =
        || units(9, 0.9).into_iter().map(|unit| Parcel { declined_by: vec![PeerId(2)], ..unit }).collect();
    let shed = round(&mut balancer(PolicyName::Dunlin, 0), &all, declined());
    assert!(shed.iter().all(|handout| handout.0 == 1), "{shed:?}");
    let (placed, _) = balancer(PolicyName::Dunlin, 0).place(all, declined());
    assert_eq!(placed.iter().map(|handout| handout.to).collect::<Vec<_>>(), [PeerId(0), PeerId(1)]);
}

#[test]
fn a_hog_stays_and_the_cheap_units_beside_it_leave() {
    let (all, mut own) = (nodes(&[(1.0, 5), (0.1, 9), (0.1, 9)]), units(5, 0.001));
    (own[0].cores, own[0].is_slow) = (0.999, true);
    let handouts = balancer(PolicyName::Dunlin, 0).hand_over(all, own, Reason::Cpu(1.0), 0);
    let mut moved: Vec<_> = handouts.iter().flat_map(|handout| &handout.units).map(|unit| unit.0).collect();
    moved.sort_unstable();
    assert_eq!((handouts.len(), moved), (2, vec![1, 2, 3, 4]));
}
