//! One machine: a disk, a clock, and perhaps a process.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use dunlin::peer::config::PeerConfig;
use dunlin::peer::{Input, Peer};
use dunlin::runner::{Command, InTurn, Runner, RunnerConfig};
use dunlin_dispatcher::{MemoryDisk, Now};
use dunlin_protocol::Timestamp;

use super::gossip::Hearsay;

const EPOCH: Timestamp = 1_700_000_000_000;

pub(super) struct Host {
    pub config: PeerConfig,
    pub disk: Arc<MemoryDisk>,
    pub clock_error_ms: i64,
    pub process: Option<Process>,
    /// Counts its processes, so that none is woken for an earlier one.
    pub life: u32,
}

pub(super) struct Process {
    pub peer: Peer,
    pub runner: Runner,
    pub hearsay: Hearsay,
    pub inputs: Vec<Input>,
    pub commands: Vec<Command>,
    /// A step or a sync is already due.
    pub is_peer_due: bool,
    pub runner_due_at_ms: Option<u64>,
    pub is_frozen: bool,
    pub runner_hangs_until_ms: u64,
    started_at_ms: u64,
}

pub(super) fn address(host: usize) -> SocketAddr {
    ([127, 0, 0, 1], 7_700 + host as u16).into()
}

pub(super) fn name(host: usize) -> String {
    format!("n{}", host + 1)
}

impl Host {
    pub fn new(config: PeerConfig) -> Self {
        Self { config, disk: Arc::default(), clock_error_ms: 0, process: None, life: 0 }
    }

    pub fn now(&self, world_ms: u64) -> Now {
        let started_at_ms = self.process.as_ref().map_or(world_ms, |process| process.started_at_ms);
        Now { ms: world_ms - started_at_ms, wall: EPOCH + world_ms as i64 + self.clock_error_ms }
    }

    pub fn boot(&mut self, world_ms: u64, part_bytes: usize, rng: &mut fastrand::Rng) -> io::Result<()> {
        let peer = Peer::open(self.config.clone(), self.disk.clone(), self.now(world_ms), rng.u64(..))?;
        let runner_config = RunnerConfig {
            part_bytes,
            thread_pool: Arc::new(InTurn(rng.usize(1..=3))),
            ..RunnerConfig::new(&self.config)
        };
        self.life += 1;
        self.process = Some(Process {
            hearsay: Hearsay::new(peer.record().clone(), rng),
            peer,
            runner: Runner::new(runner_config, None, Box::new(drop)),
            inputs: Vec::new(),
            commands: Vec::new(),
            is_peer_due: false,
            runner_due_at_ms: None,
            is_frozen: false,
            runner_hangs_until_ms: 0,
            started_at_ms: world_ms,
        });
        Ok(())
    }

    /// Its process, unless that is frozen.
    pub fn active(&self) -> Option<&Process> {
        self.process.as_ref().filter(|process| !process.is_frozen)
    }
}
