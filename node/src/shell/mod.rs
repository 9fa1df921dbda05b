//! The threads, sockets and clocks that drive a peer in production.
//!
//! One thread runs the [`Peer`] and its [links](reactor). Two wait for the disk, and each lane of the engine has one.
//! Tokio's threads carry the HTTP API. They all reach the peer through bounded queues.

mod clock;
mod data;
mod disk_thread;
mod engine_thread;
pub mod handle;
mod inbox;
mod peer_thread;
mod reactor;
mod restore;
mod runner_queue;
mod stages;
mod thread_pool;

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use clock::Clock;
pub use clock::wall_time;
use data::DataDirectory;
use disk_thread::DiskThread;
use dunlin_cluster::gossip::PeerRecord;
use engine_thread::{EngineThread, EngineTime};
use handle::{PeerHandle, Summary};
use inbox::{Arrival, Inbox};
use peer_thread::PeerThread;
use reactor::Reactor;
pub use restore::restore;
use runner_queue::RunnerQueue;
pub use stages::{Stage, Stages};
pub use thread_pool::Threads;
use tokio::sync::{mpsc, watch};

use crate::load::LoadMeter;
use crate::net::{NetConfig, Network};
use crate::peer::config::PeerConfig;
use crate::peer::{Input, Peer};
use crate::runner::{Lane, Runner, RunnerConfig};

const QUEUED_ARRIVALS: usize = 1_024;
const QUEUED_ASKS: usize = 256;
const QUEUED_COMMANDS: usize = 256;
/// Each thread looks at every event, so more of them gain less and less.
const DEFAULT_MAX_THREADS: usize = 8;
/// How long a stopping peer waits for others to take over.
const HANDOVER_PATIENCE: Duration = Duration::from_secs(10);

/// A peer whose data directory is open, and that has yet to meet the network.
pub struct Driver {
    peer: Peer,
    /// By lane.
    runners: Vec<Runner>,
    data: DataDirectory,
    clock: Clock,
    threads: Arc<Threads>,
    cpu_limit: Option<f32>,
}

impl Driver {
    /// `cpu_limit` is the number of cores that the engine is throttled to.
    pub fn open(mut config: PeerConfig, data: &Path, cpu_limit: Option<f32>) -> anyhow::Result<Self> {
        let (clock, directory) = (Clock::start(), DataDirectory::open(data)?);
        dunlin_engine::time_calls_by(clock::steady_ns);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let usable =
            cpu_limit.map_or(cores, |limit| cores.min(limit.ceil() as usize)).min(DEFAULT_MAX_THREADS);
        config.slow_lanes = config.threads.or(NonZeroUsize::new(usable)).unwrap_or(NonZeroUsize::MIN);
        let threads = Arc::new(Threads::new(config.slow_lanes.get())?);
        let runner_config = RunnerConfig { thread_pool: threads.clone(), ..config.runner() };
        let runner = |lane| {
            let (last_marker, writer) = directory.crash_marker(lane)?;
            Ok(Runner::new(runner_config.clone(), lane, last_marker, writer))
        };
        let runners: std::io::Result<_> = config.lanes().map(runner).collect();
        let unusable = || format!("cannot use the data directory {}", data.display());
        let peer =
            Peer::open(config, directory.disk(), clock.now(), getrandom::u64()?).with_context(unusable)?;
        Ok(Self {
            peer,
            runners: runners.with_context(unusable)?,
            data: directory,
            clock,
            threads,
            cpu_limit,
        })
    }

    pub fn record(&self) -> PeerRecord {
        self.peer.record().clone()
    }

    pub fn known_addresses(&self) -> Vec<SocketAddr> {
        self.peer.known_addresses()
    }

    /// Must be called outside of any tokio runtime.
    pub fn start(self, network: NetConfig) -> anyhow::Result<(PeerHandle, Running)> {
        let Self { peer, runners, data, clock, threads, cpu_limit } = self;
        let ((sender, arrivals), (asks, asked)) =
            (mpsc::channel(QUEUED_ARRIVALS), mpsc::channel(QUEUED_ASKS));
        let reactor = Reactor::start()?;
        let (network, inbox) = reactor.wait_for(async {
            let (network, events) = Network::start(network).await?;
            anyhow::Ok((network, Inbox::new(arrivals, events, asked)))
        })?;
        let ((shown, summary), (ended, end)) = (watch::channel(Summary::default()), watch::channel(None));
        let (time, stages) = (Arc::new(EngineTime::new(runners.len())), Stages::default());

        let engine = EngineThread {
            events: sender.clone(),
            clock,
            threads,
            cpu_limit,
            time: time.clone(),
            stages: stages.clone(),
        };
        let mut queues = Vec::new();
        for (lane, runner) in (0..).map(Lane).zip(runners) {
            let (engine, (sender, receiver)) =
                (engine.clone(), std::sync::mpsc::sync_channel(QUEUED_COMMANDS));
            let name = if lane == Lane::MAIN { "engine".into() } else { format!("slow-lane-{}", lane.0) };
            std::thread::Builder::new().name(name).spawn(move || engine.run(lane, runner, &receiver))?;
            queues.push(RunnerQueue::new(sender));
        }
        let thread = PeerThread {
            peer,
            network,
            runners: queues,
            syncs: DiskThread::spawn("sync", sender.clone())?,
            chores: DiskThread::spawn("chores", sender.clone())?,
            askers: Default::default(),
            summary: shown,
            meter: LoadMeter::new(cpu_limit),
            engine_time: time,
        };
        std::thread::Builder::new().name("peer".into()).spawn(move || {
            let outcome = thread.run(&reactor, inbox, clock);
            drop(data);
            ended.send_replace(Some(outcome.map_err(|error| format!("{error:#}"))));
        })?;
        Ok((PeerHandle::new(asks, summary, stages), Running { inbox: sender, end }))
    }
}

pub struct Running {
    inbox: mpsc::Sender<Arrival>,
    end: watch::Receiver<Option<Result<(), String>>>,
}

impl Running {
    /// Returns only if the peer cannot go on.
    pub async fn failed(&self) -> anyhow::Error {
        match self.end.clone().wait_for(|end| matches!(end, Some(Err(_)))).await.as_deref() {
            Ok(Some(Err(cause))) => anyhow::anyhow!("{cause}"),
            _ => anyhow::anyhow!("the peer's thread has ended"),
        }
    }

    /// Hands the queries and the writing of the feed to others, as far as that is quickly done, and stops.
    pub async fn stop(mut self) {
        _ = self.inbox.send(Arrival::Input(Input::Stop)).await;
        if tokio::time::timeout(HANDOVER_PATIENCE, self.end.wait_for(Option::is_some)).await.is_err() {
            tracing::warn!("stopping before all is handed over; the others will adopt the rest");
            _ = self.inbox.send(Arrival::Halt).await;
            _ = self.end.wait_for(Option::is_some).await;
        }
    }
}
