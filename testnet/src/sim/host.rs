//! One machine: a disk, a clock, and perhaps a process.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use dunlin::peer::config::PeerConfig;
use dunlin::peer::{Input, Peer};
use dunlin::runner::{InTurn, Isolation, Runner, RunnerConfig};
use dunlin_dispatcher::{MemoryDisk, Now};
use dunlin_protocol::Timestamp;

use super::gossip::Hearsay;
use super::lanes::SimulatedLane;

pub(super) const EPOCH: Timestamp = 1_700_000_000_000;

pub(super) struct Host {
    pub config: PeerConfig,
    pub disk: Arc<MemoryDisk>,
    pub clock_error_ms: i64,
    /// Only states count against it.
    pub memory_bytes: Option<u64>,
    pub process: Option<Process>,
    /// Counts its processes, so that none is woken for an earlier one.
    pub life: u32,
}

pub(super) struct Process {
    pub peer: Peer,
    pub lanes: Vec<SimulatedLane>,
    pub hearsay: Hearsay,
    pub inputs: Vec<Input>,
    /// A step is already due.
    pub is_peer_due: bool,
    pub is_frozen: bool,
    pub runner_hangs_until_ms: u64,
    /// When its engines last could not run, and when its states last fitted its memory.
    pub hindered_at_ms: Option<u64>,
    pub fitted_at_ms: u64,
    started_at_ms: u64,
}

/// What a real node has no flags for.
#[derive(Clone, Copy)]
pub(super) struct Tuning {
    pub part_bytes: usize,
    pub isolation: Isolation,
}

pub(super) fn address(host: usize) -> SocketAddr {
    ([127, 0, 0, 1], 7_700 + host as u16).into()
}

pub(super) fn name(host: usize) -> String {
    format!("n{}", host + 1)
}

impl Host {
    pub fn new(config: PeerConfig) -> Self {
        Self { config, disk: Arc::default(), clock_error_ms: 0, memory_bytes: None, process: None, life: 0 }
    }

    pub fn now(&self, world_ms: u64) -> Now {
        let started_at_ms = self.process.as_ref().map_or(world_ms, |process| process.started_at_ms);
        Now { ms: world_ms - started_at_ms, wall: EPOCH + world_ms as i64 + self.clock_error_ms }
    }

    pub fn boot(&mut self, world_ms: u64, tuning: Tuning, rng: &mut fastrand::Rng) -> io::Result<()> {
        let peer = Peer::open(self.config.clone(), self.disk.clone(), self.now(world_ms), rng.u64(..))?;
        let runner_config = RunnerConfig {
            part_bytes: tuning.part_bytes,
            isolation: tuning.isolation,
            thread_pool: Arc::new(InTurn(rng.usize(1..=3))),
            ..self.config.runner()
        };
        let runner =
            |lane| SimulatedLane::new(Runner::new(runner_config.clone(), lane, None, Box::new(drop)));
        self.life += 1;
        self.process = Some(Process {
            hearsay: Hearsay::new(peer.record().clone(), rng),
            peer,
            lanes: self.config.lanes().map(runner).collect(),
            inputs: Vec::new(),
            is_peer_due: false,
            is_frozen: false,
            runner_hangs_until_ms: 0,
            hindered_at_ms: None,
            fitted_at_ms: world_ms,
            started_at_ms: world_ms,
        });
        Ok(())
    }

    /// Its process, unless that is frozen.
    pub fn active(&self) -> Option<&Process> {
        self.process.as_ref().filter(|process| !process.is_frozen)
    }
}
