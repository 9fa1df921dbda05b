//! Runs a node's units over the feeds. It is a state machine too, on a thread of its own, so that a busy node
//! still gossips and keeps the feed.
//!
//! Each feed has a [track] of its own. A unit is [loaded](loader) from its checkpoint, and joins a [scan group](scan group): units that stand at one
//! offset, and share an engine and a scan. A scan group that catches up with another merges with it, so there is
//! mostly one. Results and [checkpoints](checkpoint) go back to the writer through the [outbox](outbox).

mod activity;
mod checkpoint;
mod engine_set;
mod inquiry;
mod line;
mod loader;
mod outbox;
mod quarantine;
pub(crate) mod results;
mod scan_group;
mod shadow;
mod track;
mod upgrade;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use activity::{Activity, Usage};
use dunlin_cluster::log::Start;
use dunlin_cluster::wire::{Answer, Call, Denial, Finding, Topic};
use dunlin_engine::Limits;
use dunlin_protocol::{FeedId, PeerId, UnitId, UnitSpec};
pub use engine_set::{EngineSet, InTurn, Job, ThreadPool};
pub use line::Token;
pub(crate) use loader::Compiler;
pub use quarantine::{CrashMarker, Trail};
pub use shadow::{ShadowCommand, ShadowEvent, Understudy};
use track::{FeedRunner, Shared};

use crate::peer::config::PeerConfig;
use crate::sharing::Sharing;

const STATUS_INTERVAL_MS: u64 = 500;
/// How long a driver may leave an idle runner without a step.
pub const IDLE_MS: u64 = 250;

#[derive(Clone, Debug)]
pub struct Assignment {
    pub id: UnitId,
    pub spec: Arc<UnitSpec>,
    pub start: Arc<Start>,
}

#[derive(Debug)]
pub enum Command {
    /// Drops all units and calls of a feed, and begins the given era of it. Every feed begins so.
    Reset(FeedId, u64),
    Start(Vec<Assignment>),
    Release(Vec<UnitId>),
    Answer(Token, Result<Answer, Denial>),
    Shadow(FeedId, ShadowCommand),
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
    },
    Cancel(Token),
    /// These units have entered an engine, and can share work.
    Sharing(Vec<(UnitId, Arc<Sharing>)>),
    /// These units have come up to a commit that the writer stood behind a moment ago.
    CaughtUp(Vec<UnitId>),
    Status(Activity),
    Shadow(FeedId, ShadowEvent),
    Found {
        asker: PeerId,
        id: u64,
        finding: Finding,
    },
}

#[derive(Clone)]
pub struct RunnerConfig {
    pub thread_pool: Arc<dyn ThreadPool>,
    pub checkpoint_interval_ms: u64,
    pub limits: Limits,
    /// The most state in one record.
    pub part_bytes: usize,
}

impl RunnerConfig {
    pub fn new(peer: &PeerConfig) -> Self {
        Self {
            thread_pool: Arc::new(InTurn(1)),
            checkpoint_interval_ms: peer.checkpoint_interval_ms,
            limits: peer.limits.clone(),
            part_bytes: 1 << 20,
        }
    }
}

pub struct Runner {
    config: RunnerConfig,
    quarantine: quarantine::Quarantine,
    tracks: BTreeMap<FeedId, FeedRunner>,
    events: Vec<Event>,
    status_at_ms: u64,
}

impl Runner {
    /// `last_crash_marker` is what the previous process left on its `trail`.
    pub fn new(config: RunnerConfig, last_crash_marker: Option<CrashMarker>, trail: Trail) -> Self {
        let quarantine = quarantine::Quarantine::new(last_crash_marker, trail);
        Self { config, quarantine, tracks: BTreeMap::new(), events: Vec::new(), status_at_ms: 0 }
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        let mut events = std::mem::take(&mut self.events);
        events.extend(self.tracks.values_mut().flat_map(|track| track.shared.line.take_events()));
        events
    }

    fn track(&mut self, feed: FeedId, now_ms: u64) -> &mut FeedRunner {
        let new = || FeedRunner::new(feed, self.config.clone(), self.quarantine.clone());
        let track = self.tracks.entry(feed).or_insert_with(new);
        track.shared.now_ms = now_ms;
        track
    }

    pub fn handle(&mut self, command: Command, now_ms: u64) {
        match command {
            Command::Reset(feed, era) => self.track(feed, now_ms).reset(era),
            Command::Start(mut assignments) => {
                while let Some(feed) = assignments.first().map(|first| first.id.feed()) {
                    let own = assignments.extract_if(.., |assignment| assignment.id.feed() == feed).collect();
                    self.track(feed, now_ms).start(own);
                }
            }
            Command::Release(units) => self.tracks.values_mut().for_each(|track| track.release(&units)),
            Command::Answer(token, answer) => self.track(token.feed, now_ms).on_answer(token, answer),
            Command::Inquire { asker, id, unit, topic } => {
                let finding = self.track(unit.feed(), now_ms).find_out(unit, &topic);
                self.events.extend(finding.map(|finding| Event::Found { asker, id, finding }));
            }
            Command::Shadow(feed, command) => self.track(feed, now_ms).on_shadow(command),
        }
    }

    /// Does a bounded piece of work on each feed. Returns whether there may be more to do at once.
    pub fn step(&mut self, now_ms: u64) -> bool {
        let is_busy = self.tracks.values_mut().fold(false, |is_busy, track| track.step(now_ms) | is_busy);
        if now_ms >= self.status_at_ms {
            self.status_at_ms = now_ms + STATUS_INTERVAL_MS;
            let samples =
                self.tracks.values_mut().map(|it| it.shared.meter.sample(&mut it.scan_groups, now_ms));
            self.events.push(Event::Status(samples.reduce(Activity::and).unwrap_or_default()));
        }
        is_busy
    }
}
