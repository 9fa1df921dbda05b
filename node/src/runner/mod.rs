//! Runs a node's units over the feeds. It is a state machine too, on a thread of its own, so that a busy node
//! still gossips and keeps the feed.
//!
//! A node has one [`Runner`] for each [`Lane`]. Every unit starts in the main lane, and one that would hold up the
//! others there is [moved](isolation) to a slow lane.
//!
//! A runner has a [part for each feed](feed_runner). A unit is [loaded](loader) from its checkpoint, or [inherits](heirs) its state, and joins a
//! [scan group](scan_group): units that stand at one offset, and share an engine and a scan. A scan group that catches up
//! with another [merges](scan_queue) with it, so there is mostly one. Results and [checkpoints](checkpoint) go back to
//! the writer as [reports]. A unit that the node has no [memory] for, or cannot load, is declined.

mod activity;
mod assignment;
mod backlog;
mod channel;
mod checkpoint;
mod engine_set;
mod feed_runner;
mod fetcher;
mod heirs;
mod inquiry;
mod isolation;
mod loader;
mod memory;
mod quarantine;
mod reports;
pub(crate) mod results;
mod scan_group;
mod scan_queue;
mod semantics;
mod shadow;
mod tables;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use activity::{Activity, Usage};
pub(crate) use assignment::Compiler;
pub use assignment::{Assignment, Descent};
pub use channel::Token;
use dunlin_cluster::log::QueryLimits;
use dunlin_cluster::wire::{Answer, Call, Denial, Finding, Topic};
use dunlin_engine::Limits;
use dunlin_protocol::{FeedId, PeerId, UnitId};
pub use engine_set::{EngineSet, InTurn, Job, ThreadPool};
use feed_runner::{FeedRunner, RunContext};
pub(crate) use heirs::first_state;
pub use isolation::{Isolation, Lane};
pub use memory::{LargestStates, MEMORY_CEILING, Memory};
pub use quarantine::{CrashMarker, MarkerWriter};
pub use shadow::{ShadowCommand, ShadowEvent, ShadowUnit};

use crate::sharing::Sharing;

const STATUS_INTERVAL_MS: u64 = 500;
/// How long a driver may leave an idle runner without a step.
pub const IDLE_MS: u64 = 250;

pub fn recorded_limits(&Limits { state_bytes, work_per_event, results_per_event }: &Limits) -> QueryLimits {
    QueryLimits { state_bytes: state_bytes as u64, work_per_event, results_per_event }
}

pub fn engine_limits(QueryLimits { state_bytes, work_per_event, results_per_event }: QueryLimits) -> Limits {
    Limits { state_bytes: state_bytes.try_into().unwrap_or(usize::MAX), work_per_event, results_per_event }
}

#[derive(Debug)]
pub enum Command {
    /// Drops all units and calls of a feed, and begins the given era of it. Every feed begins so.
    Reset(FeedId, u64),
    Start(Vec<Assignment>),
    Release(Vec<UnitId>),
    Answer(Token, Result<Answer, Denial>),
    Shadow(FeedId, ShadowCommand),
    /// From now on, the cluster keeps several calls with reports in order.
    Pipeline,
    Inquire {
        asker: PeerId,
        id: u64,
        unit: UnitId,
        topic: Topic,
    },
}

#[derive(Debug)]
pub enum Event {
    /// The peer repeats it until there is an answer other than "try again".
    Call {
        token: Token,
        call: Call,
        is_behind: bool,
        /// The writer must take that call's reports before this one's.
        after: Option<Token>,
    },
    Cancel(Token),
    /// These units have entered an engine, and can share work.
    Sharing(Vec<(UnitId, Arc<Sharing>)>),
    /// These units should be claimed: they have caught up with the feed, or their owner is about to be unable to go on.
    Ready(Vec<UnitId>),
    /// These units belong in a slow lane if they are in the main one, and the other way round.
    WrongLane(Vec<UnitId>),
    Declined(Decline),
    Status(Activity),
    Shadow(FeedId, ShadowEvent),
    Found {
        asker: PeerId,
        id: u64,
        finding: Finding,
    },
}

/// This node cannot run these units, but another may.
#[derive(Clone, Debug)]
pub struct Decline {
    pub units: Vec<UnitId>,
    pub cause: String,
    /// The share of the node's memory that must be free before it is worth trying again.
    pub memory: f32,
}

/// The lanes of a node are made from clones of one.
#[derive(Clone)]
pub struct RunnerConfig {
    /// Only the main lane uses it.
    pub thread_pool: Arc<dyn ThreadPool>,
    pub checkpoint_interval_ms: u64,
    /// What this node's operator allows one unit.
    pub limits: QueryLimits,
    pub semantics: u32,
    /// The most state in one record.
    pub part_bytes: usize,
    pub isolation: Isolation,
    pub largest_states: LargestStates,
}

pub struct Runner {
    config: RunnerConfig,
    lane: Lane,
    quarantine: quarantine::Quarantine,
    memory: memory::MemoryGuard,
    feeds: BTreeMap<FeedId, FeedRunner>,
    events: Vec<Event>,
    status_at_ms: u64,
    /// The last status was that of an empty lane.
    was_empty: bool,
    is_pipelined: bool,
}

impl Runner {
    /// `last_marker` is what the previous process left for this lane.
    pub fn new(
        mut config: RunnerConfig,
        lane: Lane,
        last_marker: Option<CrashMarker>,
        writer: MarkerWriter,
    ) -> Self {
        if lane != Lane::MAIN {
            config.thread_pool = Arc::new(InTurn(1));
        }
        Self {
            quarantine: quarantine::Quarantine::new(last_marker, writer),
            memory: memory::MemoryGuard::new(lane, config.largest_states.clone()),
            config,
            lane,
            feeds: BTreeMap::new(),
            events: Vec::new(),
            status_at_ms: 0,
            was_empty: true,
            is_pipelined: false,
        }
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        let mut events = std::mem::take(&mut self.events);
        events.extend(self.feeds.values_mut().flat_map(|feed| feed.context.channel.take_events()));
        events
    }

    /// The work of the engines since the last call, roughly in nanoseconds.
    pub fn take_effort(&mut self) -> u64 {
        self.feeds.values_mut().map(|feed| std::mem::take(&mut feed.context.effort)).sum()
    }

    /// About how much memory all states take. Finding out takes time in proportion.
    pub fn state_bytes(&self) -> u64 {
        self.feeds.values().flat_map(FeedRunner::states).map(|state| state.bytes).sum()
    }

    /// Call this whenever the figure may have changed.
    pub fn set_memory(&mut self, memory: Memory) {
        self.memory.reading = memory;
    }

    fn feed(&mut self, feed: FeedId, now_ms: u64) -> &mut FeedRunner {
        let new = || FeedRunner::new(feed, self.lane, self.config.clone(), self.quarantine.clone());
        let feed = self.feeds.entry(feed).or_insert_with(new);
        (feed.context.now_ms, feed.context.memory) = (now_ms, self.memory.reading);
        feed.context.is_pipelined = self.is_pipelined;
        feed
    }

    pub fn handle(&mut self, command: Command, now_ms: u64) {
        self.memory.is_stale |=
            matches!(command, Command::Reset(..) | Command::Start(_) | Command::Release(_));
        match command {
            Command::Reset(feed, era) => self.feed(feed, now_ms).reset(era),
            Command::Start(mut assignments) => {
                while let Some(feed) = assignments.first().map(|first| first.id.feed()) {
                    let own = assignments.extract_if(.., |assignment| assignment.id.feed() == feed).collect();
                    self.feed(feed, now_ms).start(own);
                }
            }
            Command::Release(units) => self.feeds.values_mut().for_each(|feed| feed.release(&units)),
            Command::Answer(token, answer) => self.feed(token.feed, now_ms).on_answer(token, answer),
            Command::Inquire { asker, id, unit, topic } => {
                let finding = self.feed(unit.feed(), now_ms).find_out(unit, &topic);
                self.events.extend(finding.map(|finding| Event::Found { asker, id, finding }));
            }
            Command::Shadow(feed, command) => self.feed(feed, now_ms).on_shadow(command),
            Command::Pipeline => self.is_pipelined = true,
        }
    }

    /// Does a bounded piece of work on each feed. Returns whether there may be more to do at once.
    pub fn step(&mut self, now_ms: u64) -> bool {
        let uploading_bytes = self.feeds.values().map(|feed| feed.context.reports.upload_bytes()).sum();
        let states = || self.feeds.values().flat_map(FeedRunner::states).collect();
        for decline in self.memory.relieve(now_ms, uploading_bytes, states) {
            self.feeds.values_mut().for_each(|feed| feed.release(&decline.units));
            self.events.push(Event::Declined(decline));
        }
        let is_busy = self.feeds.values_mut().fold(false, |is_busy, feed| feed.step(now_ms) | is_busy);
        if now_ms >= self.status_at_ms {
            self.status_at_ms = now_ms + STATUS_INTERVAL_MS;
            let is_empty = self.feeds.values().all(|feed| feed.queues.is_empty());
            // The main lane's status also shows that it is alive.
            if !(std::mem::replace(&mut self.was_empty, is_empty) && is_empty && self.lane != Lane::MAIN) {
                let samples = self.feeds.values_mut().map(FeedRunner::sample);
                self.events.push(Event::Status(samples.reduce(Activity::and).unwrap_or_default()));
            }
        }
        is_busy
    }
}
