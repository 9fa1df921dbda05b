//! A peer's decisions, as state machines without I/O.
//!
//! A driver tells the [`Peer`] the time and hands it [`Input`]s, then calls [`Peer::flush`] and
//! carries out the [`Output`]s, which include the syncs of its logs. Files are reached through a
//! [`Disk`], and chance comes from one seed, so the simulator and the [shell](crate::shell) run the same code.
//!
//! The peer is made of parts that own their state. A part takes what it reads as arguments, and leaves what it wants
//! done as [effects]. [`wiring`] passes each input to its part, and [`output`] carries the effects out.
//!
//! | part | owns | reads |
//! |---|---|---|
//! | [`membership`] | this peer's identity and record, and the members | |
//! | [`feeds`] | a log and a registry for each feed | the members |
//! | [`calls`] | the open calls to the feeds' writers | both of those |
//! | [`catalog`] | the apps that should run | the [`view`], which is the three above |
//! | [`placement`] | who runs each unit, and what this node runs | the view |
//! | [`intake`] | events on their way to a writer, and the spools | the view, the catalog |
//! | [`tentative`] | the results of a node that is cut off | all of the above |
//! | [`connector_reports`] | how the connectors are doing | the view, the placement |
//! | [`requests`] | the requests that wait | all of the above |

mod calls;
mod catalog;
pub mod config;
mod connector_reports;
mod effects;
mod feeds;
#[cfg(test)]
mod fixture;
mod intake;
mod membership;
mod output;
mod placement;
pub mod request;
mod requests;
pub mod source;
pub mod status;
pub mod streams;
pub mod submission;
mod table;
mod tentative;
mod view;
mod wiring;

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

pub use catalog::store_catalog;
use config::PeerConfig;
use dunlin_cluster::crdt::{Catalog, Placement};
use dunlin_cluster::gossip::{Load, Member, PeerRecord};
use dunlin_cluster::log::Registry;
use dunlin_dispatcher::{Disk, DiskJob, Feed, Now};
use dunlin_protocol::{FeedId, PeerId, UnitId};
use request::{Refusal, Reply, Request};
use view::ClusterView;

use crate::runner::{Command, Event, Lane};

/// How often a driver must send [`Input::Tick`].
pub const TICK_MS: u64 = 50;
/// A longer wait between two steps means that this peer stalled, and not that the others died.
const STALL_MS: u64 = 1_000;

/// Names a request until it is answered.
pub type Ticket = u64;

#[derive(Debug)]
pub enum Input {
    Tick,
    /// All other peers that gossip knows of, of any cluster or none.
    Members(Vec<Member>),
    /// Where the advertised name now leads.
    Address(std::net::SocketAddr),
    Frame {
        from: PeerId,
        frame: Vec<u8>,
    },
    Request(Ticket, Request),
    /// The client of this request has gone.
    Cancel(Ticket),
    Runner(Lane, Event),
    Load(Load),
    Synced(LogId),
    /// Hand over what others can take, until [`Peer::has_left`].
    Stop,
}

#[derive(Debug)]
pub enum Output {
    Send {
        to: PeerId,
        frame: Vec<u8>,
    },
    Reply(Ticket, Result<Reply, Refusal>),
    Runner(Lane, Command),
    Publish(PeerRecord),
    /// Run it off the peer's thread, and then send [`Input::Synced`]. If it fails, the peer must stop.
    Sync(LogId, DiskJob),
    /// Run it where it holds up neither the peer nor a sync. A feed has at most a few of these under way.
    Chore(DiskJob),
}

/// A log has at most one sync under way.
#[derive(Clone, Copy, Debug)]
pub enum LogId {
    Feed(FeedId),
    Spool(FeedId),
}

pub struct Peer {
    view: ClusterView,
    catalog: catalog::Catalog,
    placement: placement::Placement,
    intake: intake::Intake,
    relays: feeds::Relays,
    tentative: tentative::Tentative,
    connectors: connector_reports::ConnectorReports,
    requests: requests::Requests,
    /// Those that the end of the step stores. There is one for each of the step's requests at most.
    edits: Vec<(Ticket, requests::NewEdit)>,
    effects: effects::Effects,
    outputs: output::Outputs,
    publish_at_ms: u64,
    /// The runners have been told so.
    is_pipelined: bool,
}

impl Peer {
    /// `seed` must differ from start to start, and from peer to peer.
    pub fn open(config: PeerConfig, disk: Arc<dyn Disk>, now: Now, seed: u64) -> io::Result<Self> {
        let mut rng = fastrand::Rng::with_seed(seed);
        let view = ClusterView::open(config, &disk, now, &mut rng)?;
        let (protocol, release) = (view.feeds.main().protocol(), view.config.release);
        if protocol > release.newest {
            return Err(io::Error::other(format!(
                "its cluster has moved on to protocol {protocol}, and this release speaks {release}; use the newer release"
            )));
        }
        let mut peer = Self {
            catalog: catalog::Catalog::open(&disk, rng.fork())?,
            placement: placement::Placement::open(&disk, &view, rng.fork())?,
            intake: intake::Intake::new(disk, rng.fork()),
            relays: feeds::Relays::default(),
            tentative: tentative::Tentative::default(),
            connectors: connector_reports::ConnectorReports::default(),
            requests: requests::Requests::new(rng.fork()),
            edits: Vec::new(),
            effects: effects::Effects::default(),
            outputs: output::Outputs::default(),
            publish_at_ms: 0,
            is_pipelined: false,
            view,
        };
        peer.start()?;
        Ok(peer)
    }

    pub fn record(&self) -> &PeerRecord {
        self.view.record()
    }

    /// Where the peers were that this one has met.
    pub fn known_addresses(&self) -> Vec<SocketAddr> {
        self.view.membership.known_addresses()
    }

    /// `main` comes first.
    pub fn feed_ids(&self) -> Vec<FeedId> {
        self.view.feeds.ids()
    }

    pub fn feed_names(&self) -> BTreeMap<FeedId, Arc<str>> {
        self.view.feeds.names.clone()
    }

    pub fn feed(&self, id: FeedId) -> Option<&Feed> {
        self.view.feeds.get(id)
    }

    /// The registries are in the order of [`Peer::feed_ids`].
    pub fn tables(&self) -> (&Catalog, &Placement, Vec<&Registry>) {
        (self.catalog.table(), self.placement.table(), self.view.feeds.registries().collect())
    }

    /// The units that its runners have been given, as their owner or in order to become that.
    pub fn running_units(&self) -> impl Iterator<Item = UnitId> {
        self.placement.held()
    }

    pub fn runs(&self, unit: UnitId) -> bool {
        self.placement.lane_of(unit).is_some()
    }

    /// Panics if the parts contradict each other. It looks at every unit, so only the simulator calls it.
    pub fn assert_invariants(&self) {
        self.placement.assert_invariants(&self.view);
    }

    /// Whether it has joined a cluster, and knows whether it can reach the writer.
    pub fn is_ready(&self) -> bool {
        let ClusterView { feeds, calls, .. } = &self.view;
        feeds.writer(FeedId::MAIN).is_some()
            && calls.has_tried_writer(FeedId::MAIN)
            && !self.record().stopping
    }

    /// Whether a peer that was told to stop has handed over all that anyone can take.
    pub fn has_left(&self) -> bool {
        let ClusterView { me, membership, feeds, calls, .. } = &self.view;
        let has_work = |&feed: &FeedId| {
            let keepers = feeds.segment(feed).map_or(&[][..], |segment| &segment.keepers);
            let has_successor =
                membership.living().any(|peer| !peer.is_leaving() && keepers.contains(&peer.id));
            let is_wanted = |unit: UnitId| membership.willing().any(|node| node.decline_of(unit).is_none());
            let has_work = (feeds.writer(feed) == Some(*me) && has_successor)
                || self.placement.owned().any(|(unit, _)| unit.feed() == feed && is_wanted(unit))
                || self.intake.spooled_events(feed) > 0;
            !self.intake.is_idle(feed) || has_work && !calls.is_cut_off(feed)
        };
        self.record().stopping && !feeds.names.keys().any(has_work)
    }

    /// Changes whenever the streams that this peer knows may have.
    pub fn streams_digest(&self) -> u64 {
        let progress = [self.view.feeds[FeedId::MAIN].era(), self.view.feeds.revision(FeedId::MAIN)];
        progress.into_iter().fold(self.catalog.table().digest(), dunlin_protocol::hash::mix)
    }

    /// Call this before the inputs of each step.
    pub fn set_time(&mut self, now: Now) {
        if now.ms > self.view.now.ms + STALL_MS {
            self.placement.excuse_silence(now.ms);
            self.view.calls.excuse_silence(now.ms);
        }
        self.view.now = now;
        self.view.feeds.set_time(now);
    }

    pub fn take_outputs(&mut self) -> Vec<Output> {
        std::mem::take(&mut self.outputs.for_driver)
    }
}
