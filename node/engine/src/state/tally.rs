//! How many rows have got how far through a query.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// No result depends on it, so it does not keep two operators from becoming one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tally {
    /// Rows that it was handed, after the index.
    pub received: u64,
    /// Current rows, pairs or matches that reached `select`.
    pub selected: u64,
    pub results: u64,
    /// By step of a pattern, the matches that got past it.
    pub advanced: SmallVec<[u64; 4]>,
}

impl Tally {
    pub fn plus(&self, other: &Self) -> Self {
        self.combine(other, u64::wrapping_add)
    }

    /// The counts wrap, so that adding `other` again always gives this back.
    pub fn minus(&self, other: &Self) -> Self {
        self.combine(other, u64::wrapping_sub)
    }

    pub fn past(&self, step: usize) -> u64 {
        self.advanced.get(step).copied().unwrap_or(0)
    }

    fn combine(&self, other: &Self, by: fn(u64, u64) -> u64) -> Self {
        let steps = 0..self.advanced.len().max(other.advanced.len());
        let mut advanced: SmallVec<_> = steps.map(|step| by(self.past(step), other.past(step))).collect();
        // Equal counts are equal values, however many steps an operator has made room for.
        advanced.truncate(advanced.iter().rposition(|&count| count > 0).map_or(0, |last| last + 1));
        Self {
            received: by(self.received, other.received),
            selected: by(self.selected, other.selected),
            results: by(self.results, other.results),
            advanced,
        }
    }
}
