//! Chooses a tree of joins, after Kolchinsky and Schuster.
//!
//! A tree costs the partial matches that its nodes are expected to hold. The planner notes the closest
//! comparisons that it won by as *invariants*, and there is no need to plan again while those hold.

use dunlin_plan::nested::Tree;
use xxhash_rust::xxh3::xxh3_64;

use crate::state::{Invariant, Statistics};

/// Up to this many leaves, every tree is considered.
const MAX_EXHAUSTIVE: usize = 8;
/// How many beaten alternatives are remembered of each choice.
const RIVALS_KEPT: usize = 3;
/// A rival must be this much cheaper to break an invariant, so that noise does not.
const MARGIN: f64 = 1.5;

impl Invariant {
    fn between(chosen: &[u32], rival: &[u32]) -> Self {
        let only =
            |own: &[u32], other: &[u32]| own.iter().copied().filter(|set| !other.contains(set)).collect();
        Self { chosen: only(chosen, rival), rival: only(rival, chosen) }
    }

    pub fn holds(&self, statistics: &Statistics) -> bool {
        // A difference of less than one partial match is not worth a change.
        cost(&self.chosen, statistics) <= MARGIN * cost(&self.rival, statistics) + 1.0
    }
}

pub(crate) fn cost(nodes: &[u32], statistics: &Statistics) -> f64 {
    nodes.iter().map(|&variables| statistics.combinations(variables)).sum()
}

pub(super) fn choose(leaves: Vec<Tree>, statistics: &Statistics) -> (Tree, Vec<Invariant>) {
    if leaves.len() <= MAX_EXHAUSTIVE { exhaustive(leaves, statistics) } else { greedy(leaves, statistics) }
}

/// Dynamic programming over the subsets of the leaves.
fn exhaustive(leaves: Vec<Tree>, statistics: &Statistics) -> (Tree, Vec<Invariant>) {
    let mut best: Vec<(f64, Tree)> = vec![Default::default(); 1 << leaves.len()];
    let ranked = |best: &[(f64, Tree)], subset: usize| {
        let halves = (1..subset).filter(|&half| half & subset == half && half < subset - half);
        let mut splits: Vec<_> = halves.map(|half| (best[half].0 + best[subset - half].0, half)).collect();
        splits.sort_by(|one, other| one.0.total_cmp(&other.0));
        let tree = |(cost, half): (f64, usize)| (cost, best[half].1.join(&best[subset - half].1));
        splits.into_iter().take(1 + RIVALS_KEPT).map(tree).collect::<Vec<_>>()
    };
    for subset in 1..best.len() {
        let leaf = || (0.0, leaves[subset.trailing_zeros() as usize].clone());
        let (below, tree) = ranked(&best, subset).into_iter().next().unwrap_or_else(leaf);
        best[subset] = (below + statistics.combinations(tree.variables()), tree);
    }
    let tree = best[best.len() - 1].1.clone();
    let mut invariants = Vec::new();
    for subset in (1..best.len()).filter(|&subset| tree.0.contains(&best[subset].1.variables())) {
        let rivals = ranked(&best, subset).into_iter().skip(1);
        invariants.extend(rivals.map(|(_, rival)| Invariant::between(&best[subset].1.0, &rival.0)));
    }
    (tree, invariants)
}

/// Joins the two trees that give the fewest combinations, until one is left.
fn greedy(mut forest: Vec<Tree>, statistics: &Statistics) -> (Tree, Vec<Invariant>) {
    let mut invariants = Vec::new();
    while forest.len() > 1 {
        let union = |(one, other): (usize, usize)| forest[one].variables() | forest[other].variables();
        let pairs = (1..forest.len()).flat_map(|other| (0..other).map(move |one| (one, other)));
        let mut pairs: Vec<_> = pairs.map(|pair| (statistics.combinations(union(pair)), pair)).collect();
        pairs.sort_by(|one, other| one.0.total_cmp(&other.0));
        let (_, chosen) = pairs[0];
        let rivals = pairs[1..].iter().take(RIVALS_KEPT);
        invariants.extend(rivals.map(|&(_, rival)| Invariant::between(&[union(chosen)], &[union(rival)])));
        let other = forest.remove(chosen.1);
        forest[chosen.0] = forest[chosen.0].join(&other);
    }
    (forest.remove(0), invariants)
}

/// Any tree at all, as `seed` picks it.
pub(super) fn arbitrary(mut forest: Vec<Tree>, mut seed: u64) -> Tree {
    let mut take = |forest: &mut Vec<Tree>| {
        seed = xxh3_64(&seed.to_le_bytes());
        forest.swap_remove((seed % forest.len() as u64) as usize)
    };
    while forest.len() > 1 {
        let joined = take(&mut forest).join(&take(&mut forest));
        forest.push(joined);
    }
    forest.remove(0)
}

#[cfg(test)]
mod tests {
    use dunlin_plan::nested::members;

    use super::*;

    fn leaves(variables: u32) -> Vec<Tree> {
        members(variables).map(Tree::leaf).collect()
    }

    #[test]
    fn costs_and_choices_are_those_of_the_published_example() {
        let left_deep = Tree::in_order(0b111);
        let right_deep = Tree::leaf(0).join(&Tree::in_order(0b110));
        let first = Statistics::of(vec![10.0; 3], vec![(0b011, 0.2), (0b110, 0.9)]);
        let second = Statistics::of(vec![10.0; 3], vec![(0b011, 0.75), (0b110, 0.25)]);
        let costs =
            |statistics| [&left_deep, &right_deep].map(|tree| (cost(&tree.0, statistics) * 10.0).round());
        assert_eq!([costs(&first), costs(&second)], [[2300.0, 3000.0], [2925.0, 2425.0]]);
        for planner in [exhaustive, greedy] {
            let (tree, invariants) = planner(leaves(0b111), &first);
            assert_eq!((&tree, &planner(leaves(0b111), &second).0), (&left_deep, &right_deep));
            assert!(invariants.iter().all(|invariant| invariant.holds(&first)));
            assert!(!invariants.iter().all(|invariant| invariant.holds(&second)));
        }
    }

    #[test]
    fn no_tree_is_cheaper_than_the_exhaustive_choice() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50 {
            let rates = (0..7).map(|_| f64::from(random.u32(1..200))).collect();
            let shares = (0..6).map(|at| (0b11 << at, random.f64() * random.f64())).collect();
            let statistics = Statistics::of(rates, shares);
            let least = cost(&exhaustive(leaves(0b1111011), &statistics).0.0, &statistics) * (1.0 - 1e-9);
            let others = (0..100).map(|seed| arbitrary(leaves(0b1111011), seed)).chain([greedy(
                leaves(0b1111011),
                &statistics,
            )
            .0]);
            assert!(
                others
                    .into_iter()
                    .all(|tree| tree.variables() == 0b1111011 && cost(&tree.0, &statistics) >= least)
            );
        }
    }
}
