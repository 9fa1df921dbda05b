//! The policies, one to a file. `docs/balancing.md` says where each departs from its paper, and how they compare.

mod ard;
mod borealis;
mod dunlin;
mod fugu;
mod gathika;
mod sctxpf;
#[cfg(test)]
mod tests;
mod visiri;

use dunlin_cluster::wire::Reason;

use super::scene::{Node, Parcel, Scene};
use crate::balance::BalanceConfig;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum PolicyName {
    /// By measured cost, state and capacity
    Dunlin,
    /// Sheds the middle band by estimated cost
    Gathika,
    /// Places by count, estimated cost and shared streams, and moves nothing
    Visiri,
    /// Places by count and shared streams, and moves nothing
    Sctxpf,
    /// Moves one random query a period, from the busiest node to the idlest
    Ard,
    /// Pairs nodes, and parts queries whose loads rise together
    Borealis,
    /// Packs the queries onto as few nodes as suffice
    Fugu,
}

impl PolicyName {
    pub(super) fn build(self) -> Box<dyn Policy> {
        match self {
            PolicyName::Dunlin => Box::new(dunlin::Dunlin::default()),
            PolicyName::Gathika => Box::new(gathika::Gathika),
            PolicyName::Visiri => Box::new(visiri::Visiri),
            PolicyName::Sctxpf => Box::new(sctxpf::Sctxpf),
            PolicyName::Ard => Box::new(ard::Ard),
            PolicyName::Borealis => Box::new(borealis::Borealis),
            PolicyName::Fugu => Box::new(fugu::Fugu),
        }
    }
}

/// What a node knows without looking at its units.
pub(super) struct Signs<'a> {
    pub me: &'a Node,
    /// With this one.
    pub nodes: &'a [Node],
    pub config: &'a BalanceConfig,
    pub now_ms: u64,
    /// Since units last came or went.
    pub quiet_ms: u64,
    /// How old the figures of other nodes may be.
    pub gossip_ms: u64,
    /// It has been past a threshold for a while, and the least time between distributions is over.
    pub overload: Option<Reason>,
    /// A node has joined, the counts are uneven, and this node's is above the mean.
    pub is_joining: bool,
    /// The load has gone on rising since it passed the threshold.
    pub is_climbing: bool,
    pub is_new_period: bool,
}

pub(super) trait Policy: Send {
    /// The node for a unit that is new, or whose node is leaving.
    fn place(&self, scene: &mut Scene<'_>, unit: &Parcel, among: Vec<usize>) -> Option<usize>;

    /// Why this node should hand units over now. It is asked several times a second.
    fn trigger(&mut self, _signs: &Signs<'_>) -> Option<Reason> {
        None
    }

    /// Gives some of this node's `own` units to others.
    fn hand_over(&self, _scene: &mut Scene<'_>, _own: Vec<Parcel>, _reason: Reason) {}
}

/// For the policies whose papers leave the first placement open.
fn with_fewest_queries(scene: &mut Scene<'_>, mut among: Vec<usize>) -> Option<usize> {
    scene.keep_lowest(&mut among, 0.0, |node| node.queries.into());
    scene.rng.choice(among)
}
