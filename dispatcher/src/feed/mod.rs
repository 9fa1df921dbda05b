//! One peer's share in a feed: a replicated log with one writer at a time.
//!
//! # How it works
//!
//! A feed is a chain of *segments*. A segment names up to three *keepers*, who store the log, and among them the
//! *writer*, who orders the records. Nothing about a segment ever changes: to replace the writer or a keeper, the
//! keepers [vote](crate::seal) on the offset at which it ends, and on the segment that follows.
//!
//! Every peer has a [`Feed`], if only to know who the writer is. It is in one of two roles:
//!
//! - A [`Writer`] checks each call against the ledger, stamps it, and appends it. A record is *committed* once a
//!   majority of the keepers have synced it, and the answer to the call is [held](held) until then.
//! - A [`Follower`] that is a keeper, or is invited to become one, copies the log. The writer pushes records to it
//!   without waiting, and it acknowledges them as it syncs them. A keeper that keeps up serves its own peer's readers.
//!
//! These parts work in both roles. Each owns its state, and is lent the [`Context`] for one step:
//!
//! | part | job |
//! |---|---|
//! | [`Replica`] | what is on disk: the segments, this keeper's vote, the log, and the ledger of committed records |
//! | [`Election`] | notices that the writer is gone, and runs the vote |
//! | [`Readers`] | serves committed records to nodes and subscribers |
//! | [`Retention`] | measures the room on the disk, and trims the log |
//! | [`Repair`] | finds damage, and mends it from other keepers |
//!
//! A driver calls [`Feed::set_time`], passes on what has arrived, and then calls [`Feed::advance`] and [`Feed::flush`].
//! The latter may return a sync, which the driver runs on another thread, and reports with [`Feed::on_synced`].
//!
//! # Why it is safe
//!
//! 1. **A segment has one history.** Only its writer appends, and only in the process that saw the segment begin. A
//!    writer that restarts may have lost records that it had already sent, so it calls a vote instead of going on.
//! 2. **Of two logs that meet, one is a prefix of the other.** Each message says how many segments its sender knows,
//!    and records pass only between peers that know the same. A peer that learns of a further segment first cuts its
//!    log to where that begins, and only then stores the segment.
//! 3. **A committed record is in every later segment.** A keeper that takes part in a vote is *fenced*: it never
//!    acknowledges again in that segment. The vote ends the segment at the longest log of a fenced majority, and that
//!    majority shares a keeper with each one that has committed anything, or still could. The writer and any other keeper
//!    are such a majority, so that keeper may take for committed what both have synced, as long as it is not fenced.
//! 4. **Nobody sees a record that may yet be cut.** The ledger applies only committed records, and readers and
//!    answers go by the ledger. The writer's own view of uncommitted records ends with its role.
//! 5. **A new writer knows all that the old one did.** The ledger follows from the records alone, and a peer starts
//!    to write only when its log and its ledger have reached the start of its segment.
//! 6. **Trimming loses nothing that is needed.** It stops at the oldest record that the ledger *on disk* refers to.
//!
//! None of this rests on clocks or on gossip, which only decide when a vote is called. The exception to it all is
//! [`Feed::recover`], by which an operator gives up a lost majority. [`invariant!`](crate::invariant::invariant) checks
//! these rules where they hold.

mod acknowledger;
mod chain;
mod context;
mod election;
mod follower;
mod held;
mod ledger_file;
mod ledger_pages;
mod readers;
mod repair;
mod replica;
mod restore;
mod retention;
mod space;
mod states;
mod steps;
mod subscribers;
mod tables;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
mod writer;

use std::io;
use std::ops::Range;
use std::sync::Arc;

use context::Context;
use dunlin_cluster::crdt::Edit;
use dunlin_cluster::gossip::{Members, PeerRecord};
use dunlin_cluster::log::{Body, Control, Record, Registry, Relayed, Segment};
use dunlin_cluster::release::PIPELINED;
use dunlin_cluster::wire::{Keeper, Message};
use dunlin_protocol::{FeedId, Offset, PeerId, Timestamp};
use election::{Contact, Election};
use follower::Follower;
use held::HeldAnswers;
pub use ledger_pages::join_ledger;
use readers::{Authority, Readers};
use repair::Repair;
use replica::Replica;
pub use restore::Restore;
use retention::Retention;
use writer::Writer;

use crate::{Disk, DiskJob, Now, Router, unless_full};

#[derive(Clone, Copy, Debug)]
pub struct FeedConfig {
    /// How much of the log is kept beyond what running units need, as long as there is room for it.
    pub retain_bytes: u64,
    /// At this size the log refuses inputs. Results and control records go on.
    pub max_bytes: u64,
    /// With less free space on the disk, inputs are refused too.
    pub reserve_bytes: u64,
}

/// What the rest of the peer knows.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub members: &'a Members,
    pub router: &'a Router,
    /// The size of a ledger's pages. None while the cluster's protocol has none.
    pub page_bytes: Option<usize>,
    /// The registry of `main`, which has the peers that operators have given up.
    pub main: &'a Registry,
}

impl<'a> View<'a> {
    /// The record of a peer, if gossip has it alive.
    fn alive(&self, peer: PeerId) -> Option<&'a PeerRecord> {
        self.members.get(&peer).filter(|member| member.alive).map(|member| &member.record)
    }

    fn is_pipelined(&self, me: PeerId) -> bool {
        self.alive(me).is_some_and(|me| me.protocol() >= PIPELINED)
    }
}

enum Role {
    Follower(Follower),
    Writer(Box<Writer>),
}

impl Role {
    fn writer(&self) -> Option<&Writer> {
        if let Role::Writer(writer) = self { Some(writer) } else { None }
    }

    fn writer_mut(&mut self) -> Option<&mut Writer> {
        if let Role::Writer(writer) = self { Some(writer) } else { None }
    }

    fn authority(&self, cx: &Context) -> Authority {
        match self {
            Role::Follower(follower) if follower.is_in_step(cx) => Authority::InStep,
            Role::Follower(_) => Authority::Follower,
            Role::Writer(writer) => writer.authority(cx),
        }
    }

    fn contact(&self, cx: &Context) -> Contact {
        match self {
            Role::Follower(follower) => follower.contact(cx),
            Role::Writer(_) => Contact::IsWriter,
        }
    }
}

pub struct Feed {
    cx: Context,
    role: Role,
    /// They outlive the writer's role, since the vote that ends it decides whether their records are kept.
    held: HeldAnswers,
    election: Election,
    readers: Readers,
    retention: Retention,
    repair: Repair,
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
        let replica = Replica::open(disk, config.largest_file_bytes())?;
        Ok(Self {
            role: Role::Follower(Follower::new(now.ms)),
            held: HeldAnswers::default(),
            election: Election::default(),
            readers: Readers::default(),
            retention: Retention::new(config, &replica),
            repair: Repair::default(),
            cx: Context::new(id, me, replica, now, seed),
        })
    }

    /// Begins the chain of segments, with this peer as writer and only keeper.
    pub fn found(&mut self) -> io::Result<()> {
        self.learn(vec![Segment::new(self.cx.replica.log.end(), self.cx.me, vec![self.cx.me])])
    }

    /// Takes the first segment of a further feed from the record that opened it.
    pub fn begin_with(&mut self, first: &Segment) -> io::Result<()> {
        if self.segments().is_empty() { self.learn(vec![first.clone()]) } else { Ok(()) }
    }

    /// Oldest first. The last is the present one.
    pub fn segments(&self) -> &[Segment] {
        self.cx.replica.chain().segments()
    }

    /// What runs, as far as this peer's own log has it.
    pub fn registry(&self) -> &Registry {
        self.cx.replica.ledger().registry()
    }

    /// What this peer can read from its own log.
    pub fn readable(&self) -> Range<Offset> {
        self.cx.replica.readable()
    }

    /// The time of the last record that this peer knows to be committed.
    pub fn last_stamp(&self) -> Timestamp {
        self.cx.replica.ledger().stamp()
    }

    pub fn is_keeper(&self) -> bool {
        self.cx.is_keeper()
    }

    pub fn is_writer(&self) -> bool {
        self.role.writer().is_some()
    }

    /// Whether this peer is the writer, and has heard from a majority within the last second.
    pub fn is_fresh(&self) -> bool {
        self.role.authority(&self.cx) == Authority::Confirmed
    }

    /// Whether this peer is another keeper that learns of each commit at once, so that readers can wait for it here.
    pub fn is_in_step(&self) -> bool {
        self.role.authority(&self.cx) == Authority::InStep
    }

    /// Whether this peer is a keeper that holds all that is needed of the feed, and has room for more.
    pub fn is_filled(&self) -> bool {
        self.is_keeper() && self.cx.replica.is_whole(self.retention.pins().oldest) && self.has_room()
    }

    /// Whether this peer's log and disk had room for more inputs when they were last measured.
    pub fn has_room(&self) -> bool {
        self.retention.measured().has_room()
    }

    /// Whether an operator has given this peer up, after which nothing that it says may be believed.
    pub fn has_lost(&self, peer: PeerId) -> bool {
        self.cx.replica.chain().has_lost(peer)
    }

    /// How often an operator has given up keepers. What a peer learnt of the log in an earlier era is void.
    pub fn era(&self) -> u64 {
        self.cx.replica.chain().era()
    }

    pub fn take_messages(&mut self) -> Vec<(PeerId, Message)> {
        self.cx.take_messages()
    }

    /// Work that no commit waits for, for a thread of its own. The feed finds out by itself when one is done.
    pub fn take_chores(&mut self) -> Vec<DiskJob> {
        std::mem::take(&mut self.cx.replica.jobs)
    }

    /// The control records committed since the last call, each with the revision that it follows.
    pub fn take_controls(&mut self) -> Vec<(u64, Arc<Record>)> {
        self.cx.replica.take_controls()
    }

    /// For a peer whose gossip shows that it knows more segments.
    pub fn ask_for_segments(&mut self, peer: PeerId) -> io::Result<()> {
        self.cx.tell(peer, Keeper::WantSegments);
        Ok(())
    }

    /// Appends the record that `decide` finds missing, if this peer is the writer. Returns whether none is missing now.
    pub fn amend(&mut self, decide: impl FnOnce(&Registry) -> Option<Control>) -> io::Result<bool> {
        let Ok((writer, cx)) = self.open_writer() else { return Ok(false) };
        let Some(control) = decide(writer.tip().registry()) else { return Ok(true) };
        Ok(unless_full(writer.append_control(cx, control))?.is_some())
    }

    /// If this peer is the writer, brings the log in line with the edit of an app that should be in force.
    pub fn reconcile(&mut self, app: &Arc<str>, edit: &Edit) -> io::Result<()> {
        let Ok((writer, cx)) = self.open_writer() else { return Ok(()) };
        unless_full(writer.reconcile(cx, app, edit)).map(drop)
    }

    /// The feeds that this peer, as the writer, has committed results for.
    pub fn relay_targets(&self) -> Vec<FeedId> {
        self.role.writer().map_or_else(Vec::new, |writer| writer.relay_targets(&self.cx))
    }

    /// The next results to relay to a feed, and the offset that they go up to.
    pub fn pending_for(&mut self, to: FeedId) -> io::Result<Option<(Vec<Arc<Relayed>>, Offset)>> {
        self.role.writer().map_or(Ok(None), |writer| writer.pending_for(&mut self.cx, to))
    }

    /// Notes that a feed has taken the results before `through`. If the note is lost, they are offered once more.
    pub fn note_delivered(&mut self, to: FeedId, through: Offset) -> io::Result<()> {
        let Some(writer) = self.role.writer_mut() else { return Ok(()) };
        unless_full(writer.append(&mut self.cx, Body::Delivered { to, through })).map(drop)
    }

    /// Where [`Feed::recover`] would end the log, or why it cannot be done at this peer.
    pub fn recoverable_end(&self) -> Result<Offset, &'static str> {
        let (log, needed_from) = (&self.cx.replica.log, self.retention.pins().oldest);
        let end = log.gaps().find(|gap| gap.end > needed_from).map_or(log.end(), |gap| gap.start);
        if !self.is_keeper() {
            Err("this peer is not a keeper of the feed")
        } else if end < self.cx.replica.ledger().end() {
            Err("this keeper's own copy of the log is incomplete")
        } else {
            Ok(end)
        }
    }

    /// Goes on alone from this keeper's own log, without a vote, and gives the other keepers up for good.
    pub fn recover(&mut self) -> io::Result<()> {
        let Ok(end) = self.recoverable_end() else { return Ok(()) };
        let (me, lost) = (self.cx.me, Some(self.cx.other_keepers().collect()));
        self.cx.replica.log.sync()?;
        self.learn(vec![Segment { lost, ..Segment::new(end, me, vec![me]) }])
    }
}
