//! The threads, sockets and clocks that drive a peer in production.
//!
//! One thread runs the [`Peer`], and blocks only on its disk. Each lane of the engine has another. Tokio's threads carry
//! the network and the HTTP API, and reach the peer through one bounded queue.

mod clock;
mod data;
mod engine_thread;
pub mod handle;
mod peer_thread;
mod restore;
mod thread_pool;

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use clock::Clock;
use data::DataDirectory;
use dunlin_cluster::gossip::PeerRecord;
use engine_thread::{EngineThread, EngineTime};
use handle::{PeerHandle, Summary};
use peer_thread::{Arrival, PeerThread};
pub use restore::restore;
pub use thread_pool::Threads;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use crate::load::LoadMeter;
use crate::net::{NetEvent, Network};
use crate::peer::config::PeerConfig;
use crate::peer::{Input, Peer, TICK_MS};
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

    /// Must be called within a tokio runtime.
    pub fn start(
        self,
        network: Network,
        mut net_events: mpsc::Receiver<NetEvent>,
    ) -> anyhow::Result<(PeerHandle, Running)> {
        let Self { peer, runners, data, clock, threads, cpu_limit } = self;
        let (inbox, arrivals) = mpsc::channel(QUEUED_ARRIVALS);
        let (asks, mut asked) = mpsc::channel(QUEUED_ASKS);
        let ((shown, summary), (ended, end)) = (watch::channel(Summary::default()), watch::channel(None));
        let time = Arc::new(EngineTime::new(runners.len()));

        let (engine, mut commands) = (
            EngineThread { events: inbox.clone(), clock, threads, cpu_limit, time: time.clone() },
            Vec::new(),
        );
        for (lane, runner) in (0..).map(Lane).zip(runners) {
            let (engine, (sender, receiver)) =
                (engine.clone(), std::sync::mpsc::sync_channel(QUEUED_COMMANDS));
            let name = if lane == Lane::MAIN { "engine".into() } else { format!("slow-lane-{}", lane.0) };
            std::thread::Builder::new().name(name).spawn(move || engine.run(lane, runner, &receiver))?;
            commands.push(sender);
        }
        let meter = LoadMeter::new(cpu_limit);
        let thread = PeerThread::new(peer, network, commands, shown, meter, time);
        std::thread::Builder::new().name("peer".into()).spawn(move || {
            let outcome = thread.run(arrivals, clock);
            drop(data);
            ended.send_replace(Some(outcome.map_err(|error| format!("{error:#}"))));
        })?;

        let (mut tasks, sender) = (JoinSet::new(), inbox.clone());
        tasks.spawn(async move {
            let mut ticks = tokio::time::interval(Duration::from_millis(TICK_MS));
            ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
            loop {
                let arrival = tokio::select! {
                    _ = ticks.tick() => Arrival::Input(Input::Tick),
                    Some(ask) = asked.recv() => Arrival::Ask(ask),
                    event = net_events.recv() => match event {
                        Some(NetEvent::Members(members)) => Arrival::Input(Input::Members(members)),
                        Some(NetEvent::Address(address)) => Arrival::Input(Input::Address(address)),
                        Some(NetEvent::Frame { from, frame }) => Arrival::Input(Input::Frame { from, frame }),
                        None => Arrival::Fault("the network has stopped"),
                    },
                };
                if sender.send(arrival).await.is_err() {
                    return;
                }
            }
        });
        Ok((PeerHandle::new(asks, summary), Running { inbox, end, _tasks: tasks }))
    }
}

pub struct Running {
    inbox: mpsc::Sender<Arrival>,
    end: watch::Receiver<Option<Result<(), String>>>,
    _tasks: JoinSet<()>,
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
