//! A peer's decisions, as state machines without I/O.
//!
//! A driver tells the [`Peer`] the time and hands it [`Input`]s, then calls [`Peer::flush`] and
//! [`Peer::sync`], and after each of the two carries out the [`Output`]s. Files are reached through a
//! [`Disk`], and chance comes from one seed, so the simulator and the [shell](crate::shell) run the same code.

mod adoption;
mod balancing;
mod calls;
pub mod config;
mod connector_reports;
mod feeds;
mod identity;
mod intake;
mod intent;
mod membership;
mod offers;
mod ownership;
mod registry;
pub mod request;
mod requests;
mod sends;
pub mod status;
pub mod submission;
mod tables;
mod tentative;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use config::PeerConfig;
use dunlin_cluster::crdt::{Catalog, Placement};
use dunlin_cluster::gossip::{Digests, Load, Member, PeerRecord, Role};
use dunlin_cluster::log::Registry;
use dunlin_cluster::wire::{Denial, Message};
use dunlin_dispatcher::{Disk, Feed, Now, PrefixedDisk, unless_full};
use dunlin_protocol::{FeedId, PeerId, UnitId};
use feeds::ByFeed;
use request::{Refusal, Reply, Request};
pub use tables::store_catalog;

use crate::balance::{self, Balancer};
use crate::runner::{Command, Event};

/// How often a driver must send [`Input::Tick`].
pub const TICK_MS: u64 = 50;
const PUBLISH_INTERVAL_MS: u64 = 100;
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
    Runner(Event),
    Load(Load),
    /// Hand over what others can take, until [`Peer::has_left`].
    Stop,
}

#[derive(Debug)]
pub enum Output {
    Send { to: PeerId, frame: Vec<u8> },
    Reply(Ticket, Result<Reply, Refusal>),
    Runner(Command),
    Publish(PeerRecord),
}

pub struct Peer {
    me: PeerId,
    config: PeerConfig,
    disk: Arc<dyn Disk>,
    now: Now,
    rng: fastrand::Rng,
    /// What this peer says of itself.
    record: PeerRecord,
    published: Option<PeerRecord>,
    publish_at_ms: u64,
    membership: membership::Membership,
    feeds: ByFeed<Feed>,
    feed_names: ByFeed<Arc<str>>,
    /// The revision of `main` whose feeds have all been added.
    feeds_known_at: Option<u64>,
    relaying: feeds::Relaying,
    tables: tables::Tables,
    registries: ByFeed<registry::Replica>,
    calls: calls::Calls,
    intakes: ByFeed<intake::Intake>,
    sends: sends::Sends,
    ownership: ownership::Ownership,
    adoption: adoption::Adoption,
    offers: offers::Offers,
    balancer: Balancer,
    placing: balancing::Placing,
    tentative: tentative::Tentative,
    connector_reports: connector_reports::ConnectorReports,
    waits: requests::Waits,
    /// Messages from this peer to itself, which are never encoded.
    loopback: VecDeque<Message>,
    outputs: Vec<Output>,
}

impl Peer {
    /// `seed` must differ from start to start, and from peer to peer.
    pub fn open(config: PeerConfig, disk: Arc<dyn Disk>, now: Now, seed: u64) -> io::Result<Self> {
        let mut rng = fastrand::Rng::with_seed(seed);
        let identity = identity::Identity::next_start(&*disk, &config, &mut rng)?;
        let record = identity.record(&config);
        let mut peer = Self {
            me: record.id,
            now,
            published: None,
            publish_at_ms: 0,
            membership: membership::Membership::new(identity, &record),
            tables: tables::Tables::open(&disk)?,
            feeds: ByFeed::default(),
            feed_names: ByFeed::default(),
            feeds_known_at: None,
            relaying: feeds::Relaying::new(),
            registries: ByFeed::default(),
            calls: calls::Calls::new(record.generation),
            intakes: ByFeed::default(),
            sends: sends::Sends::new(),
            ownership: ownership::Ownership::new(now.ms),
            adoption: adoption::Adoption::new(now.ms),
            offers: offers::Offers::new(record.generation),
            balancer: Balancer::new(record.id, config.balance.clone(), rng.u64(..)),
            placing: balancing::Placing::default(),
            tentative: tentative::Tentative::default(),
            connector_reports: connector_reports::ConnectorReports::default(),
            waits: requests::Waits::default(),
            loopback: VecDeque::new(),
            outputs: Vec::new(),
            config,
            disk,
            rng,
            record,
        };
        for name in [FeedId::MAIN_NAME.into()].into_iter().chain(PrefixedDisk::feeds(&*peer.disk)?) {
            peer.add_feed(&name)?;
        }
        peer.join_or_found()?;
        peer.refresh_record();
        Ok(peer)
    }

    pub fn record(&self) -> &PeerRecord {
        &self.record
    }

    /// The registries are in the order of [`Peer::feed_ids`].
    pub fn tables(&self) -> (&Catalog, &Placement, Vec<&Registry>) {
        (&self.tables.catalog.table, &self.tables.placement.table, self.registries.all().collect())
    }

    /// The units that its runner has been given, as their owner or in order to become that.
    pub fn running_units(&self) -> impl Iterator<Item = UnitId> {
        self.ownership.units()
    }

    pub fn runs(&self, unit: UnitId) -> bool {
        self.ownership.holds(unit)
    }

    /// Whether it has joined a cluster, and knows whether it can reach the writer.
    pub fn is_ready(&self) -> bool {
        self.writer(FeedId::MAIN).is_some()
            && self.calls.has_tried_writer(FeedId::MAIN)
            && !self.record.stopping
    }

    /// Changes whenever the streams that this peer knows may have.
    pub fn streams_digest(&self) -> u64 {
        let era = self.feed(FeedId::MAIN).map_or(0, Feed::era);
        [era, self.registries.revision(FeedId::MAIN)]
            .into_iter()
            .fold(self.tables.catalog.table.digest(), dunlin_protocol::hash::mix)
    }

    /// Call this before the inputs of each step.
    pub fn set_time(&mut self, now: Now) {
        if now.ms > self.now.ms + STALL_MS {
            self.adoption.doubt_gossip(now.ms);
            self.ownership.excuse_runner(now.ms);
            self.calls.excuse_silence(now.ms);
        }
        self.now = now;
        self.feeds.0.values_mut().for_each(|feed| feed.set_time(now));
    }

    /// An error is one of the disk, after which the peer must stop.
    pub fn handle(&mut self, input: Input) -> io::Result<()> {
        match input {
            Input::Tick => self.tick()?,
            Input::Members(others) => _ = unless_full(self.on_members(others))?,
            Input::Frame { from, frame } => {
                if let Some(message) = self.decode(from, &frame) {
                    self.on_message(from, message)?;
                }
            }
            Input::Request(ticket, request) => self.on_request(ticket, request)?,
            Input::Runner(event) => self.on_runner(event)?,
            Input::Address(address) => self.record.address = address,
            Input::Load(load) => self.record.load = load,
            Input::Stop => {
                self.record.stopping = true;
                self.refresh_record();
            }
        }
        self.pump()
    }

    /// Says all that need not wait for the disk.
    pub fn flush(&mut self) -> io::Result<()> {
        self.feeds.0.values_mut().try_for_each(Feed::flush)?;
        self.pump()
    }

    /// Makes the step's writes durable, and says the rest.
    pub fn sync(&mut self) -> io::Result<()> {
        for id in self.feed_ids() {
            self.sync_spool(id)?;
            let (feed, view) = self.viewed(id);
            feed.sync(view)?;
            self.pump()?;
            self.advance_intake(id)?;
            self.relay(id)?;
        }
        self.pump()?;
        self.flush()
    }

    /// Whether another step is due at once, with or without inputs.
    pub fn is_unsynced(&self) -> bool {
        self.feeds.0.values().any(Feed::is_unsynced)
            || self.intakes.0.values().any(intake::Intake::is_unsynced)
    }

    pub fn take_outputs(&mut self) -> Vec<Output> {
        std::mem::take(&mut self.outputs)
    }

    fn tick(&mut self) -> io::Result<()> {
        if self.record.cluster.is_none() {
            unless_full(self.join_or_found())?;
        } else {
            self.open_feeds()?;
            for id in self.feed_ids() {
                let (feed, view) = self.viewed(id);
                feed.tick(view)?;
                self.repair_registry(id)?;
                self.probe(id);
                self.advance_tentative(id)?;
            }
            self.repair_tables();
            self.reconcile()?;
            self.retry_calls();
            self.watch_runner();
            self.adopt();
            self.follow_offers();
            self.balance();
        }
        self.advance_waits()?;
        if self.now.ms >= self.publish_at_ms {
            self.refresh_record();
        }
        Ok(())
    }

    fn on_message(&mut self, from: PeerId, message: Message) -> io::Result<()> {
        match message {
            Message::Catalog(sync) => self.on_catalog(from, sync)?,
            Message::Placement(sync) => self.on_placement(from, sync)?,
            Message::Registry { feed, era, sync } if self.is_in_era(feed, era) => {
                self.on_registry(from, feed, sync)?
            }
            Message::Keeper { feed, segments, message } if self.feed(feed).is_some() => {
                self.feeds[feed].hear(from, segments, message)?
            }
            Message::Registry { .. } | Message::Keeper { .. } => {}
            Message::Call { feed, era, id, call } if self.is_in_era(feed, era) => {
                let (feed, view) = self.viewed(feed);
                feed.call(from, id, call, view)?;
            }
            Message::Call { id, .. } => self.send(from, Message::Answer { id, answer: Err(Denial::Retry) }),
            Message::Answer { id, answer } => self.on_answer(from, id, answer)?,
            Message::Inquiry(inquiry) => self.on_inquiry(from, inquiry),
            Message::ConnectorReport(connector_report) => self.on_connector_report(from, connector_report),
            Message::Handover(handover) => self.on_handover(from, handover),
        }
        Ok(())
    }

    /// Passes on what the feeds have to say, and delivers this peer's messages to itself.
    fn pump(&mut self) -> io::Result<()> {
        loop {
            for feed in self.feed_ids() {
                self.follow_feed(feed)?;
                for (to, message) in self.feeds[feed].take_messages() {
                    self.send(to, message);
                }
            }
            let Some(message) = self.loopback.pop_front() else { return Ok(()) };
            self.on_message(self.me, message)?;
        }
    }

    fn is_in_era(&self, feed: FeedId, era: u64) -> bool {
        self.feed(feed).is_some_and(|feed| feed.era() == era)
    }

    fn is_node(&self) -> bool {
        self.record.role == Role::Node
    }

    fn send(&mut self, to: PeerId, message: Message) {
        self.send_sized(to, message);
    }

    /// Returns the bytes that go over a link.
    fn send_sized(&mut self, to: PeerId, message: Message) -> usize {
        if to == self.me {
            self.loopback.push_back(message);
            return 0;
        }
        let Some(frame) = self.encode(&message) else { return 0 };
        let bytes = frame.len();
        self.outputs.push(Output::Send { to, frame });
        bytes
    }

    /// To every other peer that lives.
    fn broadcast(&mut self, message: &Message) {
        let others: Vec<_> =
            self.membership.living().map(|peer| peer.id).filter(|&id| id != self.me).collect();
        if !others.is_empty()
            && let Some(frame) = self.encode(message)
        {
            self.outputs.extend(others.into_iter().map(|to| Output::Send { to, frame: frame.clone() }));
        }
    }

    fn encode(&self, message: &Message) -> Option<Vec<u8>> {
        message
            .encode(self.record.cluster?)
            .inspect_err(|error| tracing::error!("cannot encode: {error}"))
            .ok()
    }

    fn decode(&mut self, from: PeerId, frame: &[u8]) -> Option<Message> {
        let cluster = self.record.cluster.filter(|_| !self.has_lost(from))?;
        let decoded = Message::decode(frame, cluster);
        decoded
            .inspect_err(|error| self.membership.refuse(from, &format!("{from:?}"), &error.to_string()))
            .ok()
    }

    fn reply(&mut self, ticket: Ticket, reply: Result<Reply, Refusal>) {
        self.outputs.push(Output::Reply(ticket, reply));
    }

    fn command(&mut self, command: Command) {
        self.outputs.push(Output::Runner(command));
    }

    fn refresh_record(&mut self) {
        self.publish_at_ms = self.now.ms + PUBLISH_INTERVAL_MS;
        self.record.digests = Digests {
            catalog: self.tables.catalog.table.digest(),
            placement: self.tables.placement.table.digest(),
        };
        self.record.replicas = self.feeds.0.keys().map(|&feed| (feed, self.replica_status(feed))).collect();
        let activity = &self.ownership.activity;
        self.record.demand = balance::demand(self.record.load, activity.pace);
        (self.record.lag, self.record.no_move_reason) = (activity.lag, self.balancer.no_move_reason());
        self.record.events_per_second = activity.rates.values().sum::<f64>().round() as f32;
        self.record.spooled = self.intakes.0.values().map(intake::Intake::spooled_events).sum();
        if let Some(inventory) = self.ownership.changed_inventory() {
            self.record.inventory = inventory;
        }
        if self.published.as_ref() != Some(&self.record) {
            self.published = Some(self.record.clone());
            self.membership.members.insert(self.me, Member { record: self.record.clone(), alive: true });
            self.outputs.push(Output::Publish(self.record.clone()));
            self.on_view_changed();
        }
    }
}
