//! What an operator decides about a peer.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;

use dunlin_cluster::gossip::Role;
use dunlin_cluster::release::Release;
use dunlin_engine::Limits;

use crate::balance::BalanceConfig;
use crate::runner::{InTurn, Isolation, Lane, LargestStates, RunnerConfig, recorded_limits};

#[derive(Clone, Debug)]
pub struct PeerConfig {
    /// None keeps the name of the last start, or else takes the address.
    pub name: Option<String>,
    pub role: Role,
    pub address: SocketAddr,
    /// In the order given, with this peer's own address if that was among them.
    pub seeds: Vec<SocketAddr>,
    /// How much of the log is kept beyond what running queries need.
    pub retain_bytes: u64,
    /// At this size the log refuses new events.
    pub max_log_bytes: u64,
    /// With less free space on its disk, a peer refuses new events.
    pub reserve_bytes: u64,
    pub checkpoint_interval_ms: u64,
    /// The engine's threads. None is one for each core that it may use, up to eight.
    pub threads: Option<NonZeroUsize>,
    pub slow_lanes: NonZeroUsize,
    /// A query is held to the highest limits of any node. This node declines one whose state passes its own.
    pub limits: Limits,
    pub balance: BalanceConfig,
    /// About the most of a table, a registry or a ledger that goes into one message. Only the simulator changes it.
    pub page_bytes: usize,
    /// Only the simulator has another than [`Release::THIS`].
    pub release: Release,
}

impl PeerConfig {
    pub fn new(address: SocketAddr) -> Self {
        Self {
            name: None,
            role: Role::Node,
            address,
            seeds: Vec::new(),
            retain_bytes: 1 << 30,
            max_log_bytes: 16 << 30,
            reserve_bytes: 128 << 20,
            checkpoint_interval_ms: 2_000,
            threads: None,
            slow_lanes: NonZeroUsize::MIN,
            limits: Limits::default(),
            balance: BalanceConfig::default(),
            page_bytes: 1 << 20,
            release: Release::THIS,
        }
    }

    /// For engines that take turns on one thread.
    pub fn runner(&self) -> RunnerConfig {
        RunnerConfig {
            thread_pool: Arc::new(InTurn(1)),
            checkpoint_interval_ms: self.checkpoint_interval_ms,
            limits: recorded_limits(&self.limits),
            semantics: self.release.semantics,
            part_bytes: 1 << 20,
            isolation: Isolation::default(),
            largest_states: LargestStates::default(),
        }
    }

    /// The main one comes first.
    pub fn lanes(&self) -> impl Iterator<Item = Lane> + use<> {
        (0..=self.slow_lanes.get()).map(Lane)
    }
}
