//! One peer's part in a feed: as its writer, as a keeper, or only as one who knows where to ask.
//!
//! Replication is pulled. A keeper [fetches](follow) from the writer, and each fetch acknowledges for all that the
//! keeper has synced; the [writer](write) commits what a majority has acknowledged for. When the writer falls
//! silent or the keepers should change, a [vote](vote) ends the segment. Two peers exchange records only
//! while they know the same segments, so of any two such logs one is a prefix of the other.

mod append;
mod follow;
mod relay;
mod replica;
mod restore;
mod serve;
mod settle;
mod staffing;
mod stamps;
mod upkeep;
mod vote;
mod write;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use dunlin_cluster::crdt::Placement;
use dunlin_cluster::gossip::Members;
use dunlin_cluster::log::{Control, Record, Registry, Segment};
use dunlin_cluster::wire::{Answer, Call, Denial, Keeper, Message};
use dunlin_protocol::{FeedId, Offset, PeerId};
use replica::Replica;
pub use restore::Restore;

use crate::router::Router;
use crate::{Disk, Now, unless_full};

/// A longer wait between two steps means that this peer stalled, and not that the others fell silent.
const STALL_MS: u64 = 700;

#[derive(Clone, Copy, Debug)]
pub struct FeedConfig {
    /// How much of the log is kept beyond what running units need.
    pub retain_bytes: u64,
    /// At this size the log refuses inputs. A quarter more is left for results and control records.
    pub max_bytes: u64,
    /// With less free space on the disk, inputs are refused too.
    pub reserve_bytes: u64,
}

/// What the rest of the peer knows.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub members: &'a Members,
    pub placement: &'a Placement,
    /// The registry of `main`, which has the peers that operators have given up.
    pub main: &'a Registry,
}

impl View<'_> {
    fn is_alive(&self, peer: PeerId) -> bool {
        self.members.get(&peer).is_some_and(|member| member.alive)
    }
}

/// Names a call, and so where its answer goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Caller {
    peer: PeerId,
    id: u64,
}

pub struct Feed {
    id: FeedId,
    me: PeerId,
    config: FeedConfig,
    now: Now,
    rng: fastrand::Rng,
    replica: Replica,
    era: u64,
    follower: follow::Follower,
    election: vote::Election,
    unrest: vote::Unrest,
    /// The present segment began during this process's life, so no earlier one has written in it.
    segment_is_new: bool,
    writer: Option<write::Writer>,
    /// Answers that wait for a commit, in the order of the log.
    held: VecDeque<append::Held>,
    parked: serve::Parked,
    router: Router,
    upkeep: upkeep::Upkeep,
    outbox: Vec<(PeerId, Message)>,
}

impl Feed {
    pub fn open(
        id: FeedId,
        me: PeerId,
        disk: Arc<dyn Disk>,
        config: FeedConfig,
        now: Now,
        seed: u64,
    ) -> io::Result<Self> {
        let config = FeedConfig { retain_bytes: config.retain_bytes.min(config.max_bytes / 2), ..config };
        let replica = Replica::open(disk, &config)?;
        Ok(Self {
            id,
            me,
            config,
            now,
            rng: fastrand::Rng::with_seed(seed),
            upkeep: upkeep::Upkeep::new(&replica),
            era: replica.era(),
            replica,
            follower: follow::Follower::new(now.ms),
            election: vote::Election::default(),
            unrest: vote::Unrest::default(),
            segment_is_new: false,
            writer: None,
            held: VecDeque::new(),
            parked: serve::Parked::default(),
            router: Router::default(),
            outbox: Vec::new(),
        })
    }

    /// Begins the chain of segments, with this peer as writer and only keeper.
    pub fn found(&mut self) -> io::Result<()> {
        self.learn(vec![Segment::new(self.replica.log.end(), self.me, vec![self.me])])
    }

    /// Takes the first segment of a further feed from the record that opened it.
    pub fn begin_with(&mut self, first: &Segment) -> io::Result<()> {
        if self.segments().is_empty() { self.learn(vec![first.clone()]) } else { Ok(()) }
    }

    /// Oldest first. The last is the present one.
    pub fn segments(&self) -> &[Segment] {
        self.replica.segments()
    }

    /// What runs, as far as this peer's own log has it.
    pub fn registry(&self) -> &Registry {
        self.replica.ledger.registry()
    }

    /// What this peer can read from its own log.
    pub fn readable(&self) -> std::ops::Range<Offset> {
        self.start()..self.replica.readable().end
    }

    pub fn is_keeper(&self) -> bool {
        self.segments().last().is_some_and(|segment| segment.keepers.contains(&self.me))
    }

    pub fn is_writer(&self) -> bool {
        self.writer.is_some()
    }

    /// Whether this peer is a keeper that holds all that is needed of the feed, and has room for more.
    pub fn is_filled(&self) -> bool {
        self.is_keeper() && self.replica.is_whole(self.upkeep.pin) && self.has_room()
    }

    /// Whether an operator has given this peer up, after which nothing that it says may be believed.
    pub fn has_lost(&self, peer: PeerId) -> bool {
        self.replica.has_lost(peer)
    }

    /// How often an operator has given up keepers. What a peer learnt of the log in an earlier era is void.
    pub fn era(&self) -> u64 {
        self.era
    }

    /// Call this before any other step, whenever time has passed.
    pub fn set_time(&mut self, now: Now) {
        if now.ms > self.now.ms + STALL_MS {
            self.follower.excuse_silence(now.ms);
        }
        self.now = now;
    }

    /// `segments` is how many the sender knows.
    pub fn hear(&mut self, from: PeerId, segments: u64, message: Keeper) -> io::Result<()> {
        let known = self.segments().len() as u64;
        let step = match message {
            Keeper::Segments(last) => match segments.checked_sub(last.len() as u64) {
                Some(first) if first <= known => {
                    self.learn(last.into_iter().skip((known - first) as usize).collect())
                }
                _ => return self.tell(from, Keeper::WantSegments),
            },
            _ if segments < known => {
                self.tell(from, Keeper::Segments(self.segments()[segments as usize..].to_vec()))
            }
            _ if segments > known => self.tell(from, Keeper::WantSegments),
            Keeper::WantSegments => Ok(()),
            Keeper::Fetch { from: offset, acknowledge } => self.on_fetch(from, offset, acknowledge),
            Keeper::Fetched(fetched) => self.on_fetched(from, fetched),
            Keeper::Reset { start, ledger } => self.on_reset(from, start, &ledger),
            Keeper::Invite => self.on_invite(from),
            Keeper::Poll { insists } => self.on_poll(from, insists),
            Keeper::Willing => self.on_willing(from),
            Keeper::Seal(seal) => self.on_seal(from, seal),
        };
        unless_full(step).map(drop)
    }

    /// The answer goes to the outbox, now or later. A call that is repeated is answered at least once.
    pub fn call(&mut self, peer: PeerId, id: u64, call: Call, view: View<'_>) -> io::Result<()> {
        let caller = Caller { peer, id };
        let outcome = match call {
            // A repeat would only add its checkpoints a second time.
            Call::Report(_) if self.held.iter().any(|held| held.caller == caller) => Ok(()),
            Call::Append { input, spooled } => self.append_input(caller, input, spooled),
            Call::Report(reports) => self.append_reports(caller, reports),
            Call::Forget(peer) => self.append_control(caller, Control::Forgot(peer)),
            Call::Pause { units, paused, revision } => self.append_pause(caller, units, paused, revision),
            Call::Open(opening) => self.append_opening(caller, opening),
            Call::Relay(records) => self.append_relayed(caller, records),
            Call::Settle => self.await_settling(caller),
            reading => self.serve(caller, reading, view),
        };
        match outcome {
            Ok(()) => {}
            Err(Halt::Denied(denial)) => self.answer(caller, Err(denial)),
            Err(Halt::Disk(error)) => {
                unless_full::<()>(Err(error))?;
                self.answer(caller, Err(Denial::Full));
            }
        }
        Ok(())
    }

    /// Timeouts and chores. Call it every few tens of milliseconds.
    pub fn tick(&mut self, view: View<'_>) -> io::Result<()> {
        if self.segments().is_empty() {
            return Ok(());
        }
        unless_full(self.campaign(view))?;
        unless_full(self.lead(view))?;
        unless_full(self.keep_up(view))?;
        self.fetch_repair(view)?;
        self.wake_parked()
    }

    /// Sends new records to the keepers, so that they sync while this peer does.
    pub fn flush(&mut self) -> io::Result<()> {
        self.feed_followers()
    }

    /// Makes the log durable, and says all that had to wait for that.
    pub fn sync(&mut self, view: View<'_>) -> io::Result<()> {
        if crate::Safeguard::Syncing.is_on() {
            self.replica.log.sync()?;
        }
        self.count_acknowledgements();
        let applied = self.replica.ledger.end();
        self.replica.apply_committed()?;
        self.take_office();
        if self.replica.ledger.end() > applied {
            self.wake_parked()?;
        }
        self.release_held(self.replica.ledger.end());
        unless_full(self.settle())?;
        self.fetch(view)
    }

    /// Whether another round of [`Feed::flush`] and [`Feed::sync`] has something to do at once.
    pub fn is_unsynced(&self) -> bool {
        self.replica.durable_end() < self.replica.log.end()
    }

    pub fn take_messages(&mut self) -> Vec<(PeerId, Message)> {
        std::mem::take(&mut self.outbox)
    }

    /// The control records committed since the last call, each with the revision that it follows.
    pub fn take_controls(&mut self) -> Vec<(u64, Arc<Record>)> {
        std::mem::take(&mut self.replica.controls)
    }

    /// For a peer whose gossip shows that it knows more segments.
    pub fn ask_for_segments(&mut self, peer: PeerId) -> io::Result<()> {
        self.tell(peer, Keeper::WantSegments)
    }

    /// Takes the segments that follow those known.
    fn learn(&mut self, segments: Vec<Segment>) -> io::Result<()> {
        let Some(next) = segments.first() else { return Ok(()) };
        let kept_end = if next.lost.is_none() { next.start } else { 0 };
        self.note_unrest();
        self.leave_office();
        self.replica.extend_chain(self.me, segments)?;
        self.era = self.replica.era();
        self.release_held(kept_end);
        for held in std::mem::take(&mut self.held) {
            self.answer(held.caller, Err(Denial::Retry));
        }
        self.follower = follow::Follower::new(self.now.ms);
        self.election = vote::Election::default();
        self.segment_is_new = true;
        Ok(())
    }

    /// Returns a result only so that it can end a step.
    fn tell(&mut self, to: PeerId, message: Keeper) -> io::Result<()> {
        self.outbox
            .push((to, Message::Keeper { feed: self.id, segments: self.segments().len() as u64, message }));
        Ok(())
    }

    fn answer(&mut self, caller: Caller, answer: Result<Answer, Denial>) {
        self.outbox.push((caller.peer, Message::Answer { id: caller.id, answer }));
    }
}

/// Why a call ends early.
enum Halt {
    Denied(Denial),
    Disk(io::Error),
}

impl From<Denial> for Halt {
    fn from(denial: Denial) -> Self {
        Halt::Denied(denial)
    }
}

impl From<io::Error> for Halt {
    fn from(error: io::Error) -> Self {
        Halt::Disk(error)
    }
}
