//! Gossip and links between networks in this process, over loopback.

use std::net::SocketAddr;
use std::time::Duration;

use dunlin::net::{ClusterKey, NetConfig, NetEvent, Network, Ports};
use dunlin_cluster::gossip::{Member, PeerRecord};
use dunlin_protocol::PeerId;
use tokio::sync::mpsc::Receiver;
use tokio::time::timeout;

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
        known: Vec::new(),
        key: Some(key.clone()),
        cuts: Default::default(),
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
