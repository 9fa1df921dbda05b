//! What a unit is held to. The log records it, so that every node judges the unit alike.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct QueryLimits {
    pub state_bytes: u64,
    pub work_per_event: u64,
    pub results_per_event: u64,
}

impl QueryLimits {
    /// The higher of each limit.
    pub fn union(self, other: Self) -> Self {
        Self {
            state_bytes: self.state_bytes.max(other.state_bytes),
            work_per_event: self.work_per_event.max(other.work_per_event),
            results_per_event: self.results_per_event.max(other.results_per_event),
        }
    }
}

/// What the units that start or resume from now on are given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    /// The highest that any node allows.
    pub limits: QueryLimits,
    /// The lowest of any node, so that each of them can run a new unit.
    pub semantics: u32,
}
