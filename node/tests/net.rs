//! Gossip and links between networks in this process, over loopback.

use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use dunlin::net::{ClusterKey, NetConfig, NetEvent, Network, Ports};
use dunlin::supervise::{free_address, wait_until};
use dunlin_cluster::gossip::{Member, PeerRecord, ReplicaStatus};
use dunlin_protocol::{FeedId, PeerId};
use tokio::sync::mpsc::Receiver;
use tokio::time::timeout;

use crate::peer::Peer as RealPeer;

const PATIENCE: Duration = Duration::from_secs(60);

struct Peer {
    record: PeerRecord,
    network: Network,
    events: Receiver<NetEvent>,
    members: Vec<Member>,
}

fn any_ports() -> Ports {
    Ports::bind(SocketAddr::from(([127, 0, 0, 1], 0))).unwrap()
}

fn config(id: u64, key: &ClusterKey, seeds: &[SocketAddr]) -> NetConfig {
    let ports = any_ports();
    NetConfig {
        socket: ports.gossip,
        transport_port: 0,
        seeds: seeds.iter().map(SocketAddr::to_string).collect(),
        advertise: None,
        known: Vec::new(),
        key: Some(key.clone()),
        link_faults: Default::default(),
        record: PeerRecord::new(PeerId(id), format!("peer-{id}"), ports.address),
    }
}

impl Peer {
    async fn start(config: NetConfig) -> Self {
        let record = config.record.clone();
        let (network, events) = Network::start(config).await.unwrap();
        Self { record, network, events, members: Vec::new() }
    }

    async fn next_event(&mut self) -> Option<(PeerId, Vec<u8>)> {
        match timeout(PATIENCE, self.events.recv()).await.unwrap().unwrap() {
            NetEvent::Frame { from, frame } => return Some((from, frame)),
            NetEvent::Members(members) => self.members = members,
            NetEvent::Address(address) => {
                self.record.address = address;
                self.network.publish(self.record.clone());
            }
        }
        None
    }

    async fn next_frame(&mut self) -> (PeerId, Vec<u8>) {
        loop {
            if let Some(frame) = self.next_event().await {
                return frame;
            }
        }
    }

    async fn sees(&mut self, id: u64, wanted: impl Fn(&Member) -> bool) {
        while !self.members.iter().any(|member| member.record.id == PeerId(id) && wanted(member)) {
            self.next_event().await;
        }
    }
}

async fn pair(key: &ClusterKey) -> (Peer, Peer) {
    let mut one = Peer::start(config(1, key, &[])).await;
    let mut two = Peer::start(config(2, key, &[one.record.address])).await;
    one.sees(2, |member| member.alive).await;
    two.sees(1, |member| member.alive).await;
    (one, two)
}

#[tokio::test]
async fn records_spread_through_the_seed_and_deaths_are_seen() {
    let key = ClusterKey::generate().unwrap();
    let (one, mut two) = pair(&key).await;
    let three = Peer::start(config(3, &key, &[one.record.address])).await;
    three.network.publish(PeerRecord { lag: 7, ..three.record.clone() });
    two.sees(3, |member| member.alive && member.record.lag == 7).await;
    drop(three);
    two.sees(3, |member| !member.alive).await;
}

#[tokio::test]
async fn a_keeper_knows_whether_its_link_to_a_fellow_carries_heartbeats() {
    let (mut one, two) = pair(&ClusterKey::generate().unwrap()).await;
    for peer in [&one, &two] {
        let replicas = [(FeedId::MAIN, ReplicaStatus { keeps: true, ..Default::default() })].into();
        peer.network.publish(PeerRecord { cluster_protocol: 3, replicas, ..peer.record.clone() });
    }
    one.sees(2, |member| member.alive && member.is_link_silent).await;
    one.network.send(PeerId(2), b"opens the link".to_vec());
    one.sees(2, |member| member.alive && !member.is_link_silent).await;
    drop(two);
    one.sees(2, |member| member.is_link_silent).await;
}

#[tokio::test]
async fn frames_of_any_size_arrive_in_order_from_the_first_on() {
    let (one, mut two) = pair(&ClusterKey::generate().unwrap()).await;
    let sizes = [0, 1, 20 << 20].into_iter().chain(0..2_000);
    let frames: Vec<Vec<u8>> = sizes.map(|size| (0..size).map(|i| (i % 251) as u8).collect()).collect();
    std::thread::scope(|scope| {
        scope.spawn(|| frames.iter().for_each(|frame| one.network.send(PeerId(2), frame.clone())));
    });
    for frame in frames {
        assert!(two.next_frame().await == (PeerId(1), frame));
    }
}

#[tokio::test]
async fn a_full_queue_drops_all_but_the_smallest_frames_and_recovers() {
    let (one, mut two) = pair(&ClusterKey::generate().unwrap()).await;
    // This runtime has one thread, so nothing leaves the queue until the test waits.
    one.network.send(PeerId(2), vec![1; 65 << 20]);
    one.network.send(PeerId(2), vec![2; 1_000]);
    one.network.send(PeerId(2), b"vote".to_vec());
    assert_eq!(two.next_frame().await.1.len(), 65 << 20);
    assert_eq!(two.next_frame().await.1, b"vote");
    one.network.send(PeerId(2), vec![3; 1_000]);
    assert_eq!(two.next_frame().await.1, [3; 1_000]);
}

#[tokio::test]
async fn a_restarted_peer_finds_those_it_knew_and_is_dialled_again() {
    let key = ClusterKey::generate().unwrap();
    let (mut one, mut two) = pair(&key).await;
    one.network.send(PeerId(2), b"before".to_vec());
    assert_eq!(two.next_frame().await.1, b"before");
    drop(two);

    let mut again = NetConfig { known: vec![one.record.address], ..config(2, &key, &[]) };
    again.record.generation = 2;
    let mut two = Peer::start(again).await;
    one.sees(2, |member| member.alive && member.record.generation == 2).await;
    assert_eq!(one.members.len(), 1);
    one.network.send(PeerId(2), b"after".to_vec());
    assert_eq!(two.next_frame().await.1, b"after");
}

#[tokio::test]
async fn a_seed_that_starts_late_is_found_and_only_key_holders_are_admitted() {
    let key = ClusterKey::generate().unwrap();
    let seed = config(1, &key, &[]);
    let seeds = [seed.record.address];
    let _wrong_key = Peer::start(config(3, &ClusterKey::generate().unwrap(), &seeds)).await;
    let _no_key = Peer::start(NetConfig { key: None, ..config(4, &key, &seeds) }).await;
    let mut two = Peer::start(config(2, &key, &seeds)).await;
    let mut one = Peer::start(seed).await;
    two.sees(1, |member| member.alive).await;
    drop(two);
    one.sees(2, |member| !member.alive).await;
    assert_eq!(one.members.len(), 1);
}

/// Sockets at another loopback address that take what is sent to a peer's ports there, and never answer.
struct OldAddress {
    gossip: Ports,
    links: TcpListener,
}

impl OldAddress {
    /// `None` if a port is taken at one of the two addresses.
    fn of(peer: SocketAddr) -> Option<Self> {
        let gossip = Ports::bind(SocketAddr::from(([127, 0, 0, 2], peer.port()))).ok()?;
        let links = TcpListener::bind(("127.0.0.2", free_address().ok()?.port())).ok()?;
        Some(Self { gossip, links })
    }

    fn link_port(&self) -> u16 {
        self.links.local_addr().unwrap().port()
    }
}

#[tokio::test]
async fn a_peer_whose_name_led_to_its_old_address_is_reached_once_the_name_has_moved() {
    let key = ClusterKey::generate().unwrap();
    let mut one = Peer::start(config(1, &key, &[])).await;
    let attempt = |_| {
        let config = config(2, &key, &[one.record.address]);
        OldAddress::of(config.record.address).map(|old| (config, old))
    };
    let (mut moved, old) = (0..20).find_map(attempt).unwrap();
    let address = std::mem::replace(&mut moved.record.address, old.gossip.address);
    (moved.advertise, moved.transport_port) =
        (Some(format!("localhost:{}", address.port())), old.link_port());
    let mut two = Peer::start(moved).await;
    while two.record.address != address {
        two.next_event().await;
    }
    one.sees(2, |member| member.alive && member.record.address == address).await;
    one.network.send(PeerId(2), b"found".to_vec());
    assert_eq!(two.next_frame().await.1, b"found");
}

#[test]
fn a_peer_that_nobody_can_reach_is_not_ready_and_protects_nothing() {
    let first = RealPeer::node("n1", "");
    let _second = RealPeer::node("n2", &first.as_seed());
    let attempt = |_| {
        let peer = RealPeer::new("node", "n3", &first.as_seed());
        OldAddress::of(peer.process.address).map(|old| (peer, old))
    };
    let (third, old) = (0..20).find_map(attempt).unwrap();
    let mut third = third.started();
    let is_protected = |peer: &RealPeer| peer.get("/v1/cluster").json(200)["feeds"][0]["protected"] == true;
    let until = |what, holds: &dyn Fn() -> bool| wait_until(what, PATIENCE, || Ok(holds())).unwrap();
    until("the feed is protected", &|| is_protected(&first));

    third.process.stop().unwrap();
    third.process.arguments.push(format!("--advertise={}", old.gossip.address));
    third.process.arguments.push(format!("--transport-port={}", old.link_port()));
    third.process.start().unwrap();
    until("n3 knows", &|| third.process.log().contains("no other peer can open a link"));
    until("n3 says so", &|| third.get("/readyz").body.contains("no other peer can reach this one"));
    assert_eq!(third.get("/readyz").status, 503);
    until("the feed is not protected", &|| !is_protected(&first) && !is_protected(&third));
    assert_eq!(first.get("/readyz").status, 200);
}

#[tokio::test]
async fn ports_in_use_are_refused_by_name() {
    let taken = any_ports();
    let error = Ports::bind(taken.address).err().unwrap().to_string();
    assert!(error.contains("in use") && error.contains("--listen"), "{error}");

    let config = NetConfig {
        transport_port: taken.address.port(),
        ..config(1, &ClusterKey::generate().unwrap(), &[])
    };
    let error = Network::start(config).await.err().unwrap().to_string();
    assert!(error.contains("in use") && error.contains("--transport-port"), "{error}");
}
