//! What an operator decides about balancing.

use super::PolicyName;

/// The policy, the triggers and damping rules that all policies share, and their constants.
#[derive(Clone, Debug)]
pub struct BalanceConfig {
    pub policy: PolicyName,
    /// Trigger: hand queries to a node that joins.
    pub on_join: bool,
    /// Trigger: spread new queries over the nodes.
    pub on_new_queries: bool,
    /// Trigger: shed queries when past a threshold.
    pub on_overload: bool,
    pub cpu_threshold: f32,
    pub memory_threshold: f32,
    /// Damping: the least time between two distributions, which is also the period of periodic policies.
    pub min_interval_ms: u64,
    /// Damping: the node that receives fewer new queries than this keeps them.
    pub min_new_queries: u32,
    /// A difference in load below this is left alone.
    pub imbalance_threshold: f32,
    /// GATHIKA: the share of a node's units that one round hands over, and the quantile that they lie around.
    pub band: f64,
    pub band_centre: f64,
    /// GATHIKA: a target may hold this many queries more than the emptiest candidate.
    pub count_slack: u32,
    /// GATHIKA: a target may carry this much cost more than the cheapest candidate.
    pub cost_slack: f64,
    /// After a join, rounds repeat until every node's count is within this share of the mean.
    pub join_tolerance: f64,
}

impl Default for BalanceConfig {
    fn default() -> Self {
        Self {
            policy: PolicyName::Dunlin,
            on_join: true,
            on_new_queries: true,
            on_overload: true,
            cpu_threshold: 0.8,
            memory_threshold: 0.8,
            min_interval_ms: 1_000,
            min_new_queries: 10,
            imbalance_threshold: 0.05,
            band: 0.1,
            band_centre: 0.5,
            count_slack: 5,
            cost_slack: 1.0,
            join_tolerance: 0.2,
        }
    }
}
