//! How peers find and reach each other.
//!
//! Two channels serve two needs. Gossip ([`gossip`], chitchat over UDP on the port that users know) spreads
//! each peer's small record, and tells who is alive. Links ([`outbound`] and [`inbound`], libp2p over TCP on
//! a port that gossip announces) carry frames of any size. Nothing here looks inside a frame, and nothing
//! here is reliable: a frame may be lost, and the protocols above retry.

mod advertise;
mod card;
mod gossip;
mod inbound;
mod keepers;
mod key;
mod link_faults;
mod outbound;
mod pace;
mod ports;
mod reachability;
mod rejoin;
mod roster;
mod socket;
mod wire;

use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;

use dunlin_cluster::gossip::{Member, PeerRecord};
use dunlin_protocol::PeerId;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

pub use card::sample_card;
pub use gossip::chitchat_config;
pub use keepers::{LINK_SILENCE_MS, are_fellow_keepers};
pub use key::ClusterKey;
pub use link_faults::{LinkFaults, LinkQuality};
pub use pace::{Pace, Pacer, TICK_MS as GOSSIP_TICK_MS};
pub use ports::Ports;
pub use wire::MAX_FRAME_BYTES;

const QUEUED_EVENTS: usize = 256;

pub struct NetConfig {
    /// The gossip socket of [`Ports`]. Links listen on the same interface.
    pub socket: UdpSocket,
    /// The port for links, or 0 for any.
    pub transport_port: u16,
    /// `host:port` as the user typed them. Names are looked up again and again.
    pub seeds: Vec<String>,
    /// The `host:port` that the address in `record` was looked up from. See [`NetEvent::Address`].
    pub advertise: Option<String>,
    /// Addresses of peers that earlier runs met.
    pub known: Vec<SocketAddr>,
    /// What is published until the first [`Network::publish`].
    pub record: PeerRecord,
    /// With a key, only its holders are heard.
    pub key: Option<ClusterKey>,
    pub link_faults: LinkFaults,
}

#[derive(Debug)]
pub enum NetEvent {
    /// All other peers, of any cluster or none, each in its highest generation, whenever that changes.
    ///
    /// A peer is listed once it has been seen alive, or has been silent for long enough to count as dead. One that
    /// nobody can open a link to counts as dead too, and so do all others while that is true of this peer.
    Members(Vec<Member>),
    /// The advertised name now leads to this address, which belongs in the next record that is published.
    Address(SocketAddr),
    Frame {
        from: PeerId,
        frame: Vec<u8>,
    },
}

/// No method blocks, and any thread may call them. The network stops when the last clone is dropped.
#[derive(Clone)]
pub struct Network(Arc<Shared>);

struct Shared {
    record: watch::Sender<PeerRecord>,
    queues: outbound::SendQueues,
    health: reachability::LinkHealth,
    _tasks: JoinSet<()>,
}

impl Network {
    /// The receiver is closed only if the network has stopped.
    pub async fn start(config: NetConfig) -> anyhow::Result<(Self, mpsc::Receiver<NetEvent>)> {
        let (events, receiver) = mpsc::channel(QUEUED_EVENTS);
        let (record, records) = watch::channel(config.record.clone());
        let (routes, routes_receiver) = watch::channel(roster::Routes::new());
        let endpoint = Arc::new(wire::Endpoint::new(config.record.id, config.key.as_ref())?);

        let link_address = SocketAddr::new(config.socket.local_addr()?.ip(), config.transport_port);
        let listener = inbound::Listener::bind(&endpoint, link_address).await?;
        let link = card::LinkAddress { port: listener.port(), identity: endpoint.identity() };
        let (link_faults, health) = (config.link_faults.clone(), reachability::LinkHealth::default());
        let addresses = advertise::follow(config.advertise.clone(), config.record.address, events.clone());
        let links = listener.run(events.clone(), health.clone());
        let gossip = gossip::Gossip::start(config, link, health.clone()).await?;

        let mut tasks = JoinSet::new();
        tasks.spawn(async move {
            // A peer with only one of its channels would mislead the others, so both end together.
            tokio::select! {
                () = links => {}
                () = addresses => {}
                () = gossip.run(records, routes, events) => {}
            }
        });
        let queues = outbound::SendQueues::new(endpoint, routes_receiver, link_faults, health.clone());
        Ok((Self(Arc::new(Shared { record, queues, health, _tasks: tasks })), receiver))
    }

    /// Replaces what gossip says about this peer.
    pub fn publish(&self, record: PeerRecord) {
        self.0.record.send_replace(record);
    }

    /// Whether other peers have tried to open links to this one, and none has succeeded.
    pub fn is_unreachable(&self) -> bool {
        self.0.health.is_unreachable()
    }

    /// Queues a frame, or drops it if too much is waiting for that peer. Frames to one peer arrive in order
    /// for as long as the link lasts.
    pub fn send(&self, to: PeerId, frame: Vec<u8>) {
        self.0.queues.send(to, frame);
    }
}
