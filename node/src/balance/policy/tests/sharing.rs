//! The default policy, with units that share work.

use std::ops::Range;

use super::*;
use crate::sharing::Sharing;

/// Thresholds on one aggregate, which are charged `shared` cores in equal parts, and `own` more for their results.
fn sharers(ids: Range<u64>, shared: f32, own: f32) -> Vec<Parcel> {
    let (count, work) = (ids.clone().count() as f32, ids.start);
    let sharing = Arc::new(Sharing { work: [work].into(), aggregates: work, is_selective: true });
    let sharer = |id| Parcel {
        result_cores: own / count,
        sharing: Some(sharing.clone()),
        ..unit(id, (shared + own) / count, "S")
    };
    ids.map(sharer).collect()
}

/// The same, but each with an aggregate of its own over the shared window.
fn on_one_window(ids: Range<u64>, cores: f32) -> Vec<Parcel> {
    let mut units = sharers(ids, cores, 0.0);
    for unit in &mut units {
        unit.sharing.iter_mut().for_each(|sharing| Arc::make_mut(sharing).aggregates = unit.id.0);
    }
    units
}

fn shed(load: f32, own: Vec<Parcel>, reason: Reason) -> Vec<Handout> {
    let all = nodes(&[(load, own.len() as u32), (0.0, 0)]);
    balancer(PolicyName::Dunlin, 0).hand_over(all, own, reason, 0)
}

#[test]
fn an_overload_is_ended_by_a_whole_group_and_not_by_some_units_of_each() {
    let mut own = [sharers(0..10, 0.7, 0.0), sharers(10..110, 0.2, 0.0)].concat();
    own.sort_by_key(|unit| unit.id.0 % 10);
    let [(1, moved)] = &mut listed(shed(0.9, own, Reason::Cpu(0.9)))[..] else { panic!("not one handout") };
    moved.sort_unstable();
    assert_eq!(*moved, Vec::from_iter(10..110));
}

#[test]
fn sharers_whose_leaving_would_free_nothing_stay() {
    let mut balancer = balancer(PolicyName::Dunlin, 0);
    assert_eq!(round(&mut balancer, &nodes(&[(0.9, 100), (0.0, 0)]), sharers(0..100, 0.9, 0.0)), []);
    assert_eq!(balancer.no_move_reason(), Some(NoMoveReason::Indivisible));
}

#[test]
fn a_part_of_a_group_frees_its_own_work_and_costs_the_target_the_shared_work_too() {
    let [handout] = &shed(0.9, sharers(0..100, 0.4, 0.5), Reason::Cpu(0.9))[..] else { panic!("not one") };
    // 0.2 cores must go, and each unit frees 0.005.
    assert!((40..=41).contains(&handout.units.len()) && (0.59..0.61).contains(&handout.cores), "{handout:?}");
}

#[test]
fn imbalance_splits_a_group_only_if_that_frees_more_than_it_repeats() {
    let moved = |own| sizes(&listed(shed(0.6, own, Reason::Imbalance(0.6))));
    assert_eq!(moved(sharers(0..100, 0.4, 0.2)), []);
    assert_eq!(moved(sharers(0..100, 0.1, 0.5)), [(1, 61)]);
    assert_eq!(moved(on_one_window(0..100, 0.6)), [(1, 51)]);
}

#[test]
fn a_node_that_joins_gets_whole_groups_and_pieces_of_a_very_large_one() {
    let groups = (0..4).flat_map(|group| sharers(group * 10..group * 10 + 10, 0.1, 0.0)).collect();
    let moved = listed(shed(0.4, groups, Reason::Join));
    assert_eq!(moved, [(1, (10..20).chain(30..40).collect())]);
    assert_eq!(sizes(&listed(shed(0.4, on_one_window(0..1_024, 0.4), Reason::Join))), [(1, 512)]);
}

#[test]
fn short_of_memory_a_node_moves_all_who_share_the_largest_state() {
    let mut own = [sharers(0..5, 0.1, 0.0), vec![unit(5, 0.1, "S")]].concat();
    own.iter_mut().for_each(|unit| unit.state_bytes = 1_000 - unit.id.0);
    let mut all = nodes(&[(0.2, 6), (0.0, 0)]);
    all[0].memory = 0.9;
    let moved = balancer(PolicyName::Dunlin, 0).hand_over(all, own, Reason::Memory(0.9), 0);
    assert_eq!(sizes(&listed(moved)), [(1, 5)]);
}

#[test]
fn new_sharers_go_to_one_node_and_the_other_units_even_out_the_counts() {
    let counts = |policy, units: Vec<Parcel>| {
        let handouts = balancer(policy, 9).place(nodes(&[(0.0, 0); 3]), units).0;
        let count = |it: &Handout| (it.units.iter().filter(|id| id.0 >= 1_000).count(), it.units.len());
        let mut counts: Vec<_> = handouts.iter().map(count).collect();
        counts.sort_unstable();
        counts
    };
    let mixed = [units(600, 0.0), sharers(1_000..1_300, 0.0, 0.0)].concat();
    assert_eq!(counts(PolicyName::Dunlin, mixed.clone()), [(0, 300), (0, 300), (300, 300)]);
    assert_eq!(counts(PolicyName::Ard, mixed), [(100, 300); 3]);
    assert_eq!(
        counts(PolicyName::Dunlin, on_one_window(1_000..1_600, 0.0)),
        [(88, 88), (256, 256), (256, 256)]
    );
}
