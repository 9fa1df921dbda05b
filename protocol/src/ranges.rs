//! A set of numbers that mostly come in runs.

use serde::{Deserialize, Serialize};

/// Inclusive ranges, ascending, with a gap between any two.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RangeSet(Vec<(u64, u64)>);

impl RangeSet {
    /// Whether the number is in the set.
    pub fn contains(&self, number: u64) -> bool {
        let next = self.0.partition_point(|&(_, last)| last < number);
        self.0.get(next).is_some_and(|&(first, _)| first <= number)
    }

    /// Adds the number.
    pub fn insert(&mut self, number: u64) {
        if self.contains(number) {
            return;
        }
        let next = self.0.partition_point(|&(_, last)| last < number);
        let joins_previous = next > 0 && self.0[next - 1].1.checked_add(1) == Some(number);
        let joins_next = self.0.get(next).is_some_and(|&(first, _)| first.checked_sub(1) == Some(number));
        match (joins_previous, joins_next) {
            (true, true) => self.0[next - 1].1 = self.0.remove(next).1,
            (true, false) => self.0[next - 1].1 = number,
            (false, true) => self.0[next].0 = number,
            (false, false) => self.0.insert(next, (number, number)),
        }
    }

    /// The first and the last number of each range, ascending.
    pub fn ranges(&self) -> &[(u64, u64)] {
        &self.0
    }

    /// Removes the lowest range, and returns its last number.
    pub fn pop_lowest(&mut self) -> Option<u64> {
        (!self.0.is_empty()).then(|| self.0.remove(0).1)
    }
}

impl FromIterator<u64> for RangeSet {
    fn from_iter<I: IntoIterator<Item = u64>>(numbers: I) -> Self {
        let mut set = Self::default();
        numbers.into_iter().for_each(|number| set.insert(number));
        set
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn holds_what_a_plain_set_holds_in_the_fewest_ranges() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let numbers: Vec<u64> = (0..rng.usize(..60)).map(|_| rng.u64(..40)).collect();
            let (set, plain): (RangeSet, BTreeSet<_>) =
                (numbers.iter().copied().collect(), numbers.iter().copied().collect());
            assert!((0..41).all(|n| set.contains(n) == plain.contains(&n)), "seed {seed}");
            assert_eq!(set.ranges().len(), plain.iter().filter(|&&n| !plain.contains(&(n + 1))).count());
        }
    }
}
