//! Runs chitchat: publishes this peer's card, and reports the others'.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use chitchat::{ChitchatConfig, ChitchatHandle, ChitchatId, FailureDetectorConfig};
use dunlin_cluster::gossip::{Member, PeerRecord};
use dunlin_protocol::PeerId;
use tokio::sync::{mpsc, watch};
use tokio::time::MissedTickBehavior;

use super::card::{Card, LinkAddress};
use super::reachability::{Detector, LinkHealth, LinkReport};
use super::rejoin::Rejoin;
use super::roster::{CARD_KEY, LINKS_KEY, Roster, Routes};
use super::socket::{BoundTransport, Heard};
use super::{Cuts, NetConfig, NetEvent};

pub const GOSSIP_INTERVAL: Duration = Duration::from_millis(100);
const REPORT_INTERVAL: Duration = Duration::from_millis(100);
/// A peer is dead after this many of its usual gaps between heartbeats, which comes to about a second.
const PHI_THRESHOLD: f64 = 20.0;
const FORGET_DEAD_AFTER: Duration = Duration::from_secs(60 * 60);
/// As many as chitchat itself gossips with in a round.
const MOVED_PEERS_PER_ROUND: usize = 3;

pub(super) struct Gossip {
    chitchat: ChitchatHandle,
    own: PeerId,
    link: LinkAddress,
    heard: Heard,
    health: LinkHealth,
    cuts: Cuts,
    seeds: Vec<String>,
    known: Vec<SocketAddr>,
}

impl Gossip {
    pub async fn start(config: NetConfig, link: LinkAddress, health: LinkHealth) -> anyhow::Result<Self> {
        let NetConfig { socket, seeds, known, record, key, cuts, .. } = config;
        let own = record.id;
        let chitchat_config = ChitchatConfig {
            chitchat_id: ChitchatId::new(format!("{own:?}"), record.generation, record.address),
            // A blank peer has no cluster yet, so clusters are told apart by the records.
            cluster_id: "dunlin".into(),
            gossip_interval: GOSSIP_INTERVAL,
            listen_addr: socket.local_addr()?,
            seed_nodes: Vec::new(),
            failure_detector_config: FailureDetectorConfig {
                phi_threshold: PHI_THRESHOLD,
                sampling_window_size: 1_000,
                max_interval: Duration::from_secs(2),
                initial_interval: GOSSIP_INTERVAL,
                dead_node_grace_period: FORGET_DEAD_AFTER,
            },
            marked_for_deletion_grace_period: FORGET_DEAD_AFTER,
            catchup_callback: None,
            extra_liveness_predicate: None,
        };
        let values = vec![(CARD_KEY.into(), Card { record, link: link.clone() }.encode()?)];
        let heard = Heard::default();
        let transport = BoundTransport { socket, key, heard: heard.clone(), cuts: cuts.clone() };
        let chitchat = chitchat::spawn_chitchat(chitchat_config, values, &transport).await?;
        Ok(Self { chitchat, own, link, heard, health, cuts, seeds, known })
    }

    pub async fn run(
        self,
        records: watch::Receiver<PeerRecord>,
        routes: watch::Sender<Routes>,
        events: mpsc::Sender<NetEvent>,
    ) {
        let (members, latest_members) = watch::channel(Vec::new());
        let rejoin = Rejoin {
            chitchat: &self.chitchat,
            heard: self.heard.clone(),
            own: records.clone(),
            members: latest_members.clone(),
        };
        tokio::select! {
            () = self.exchange(records, routes, members) => {}
            () = report(latest_members, events) => {}
            () = rejoin.run(&self.seeds, &self.known) => {}
            outcome = self.chitchat.termination_watcher() => tracing::error!("gossip has ended: {outcome:?}"),
        }
    }

    /// Gives chitchat this peer's latest record, and takes the others' from it.
    async fn exchange(
        &self,
        mut records: watch::Receiver<PeerRecord>,
        routes: watch::Sender<Routes>,
        members: watch::Sender<Vec<Member>>,
    ) {
        let shared = self.chitchat.chitchat();
        let mut roster = Roster::new(self.own);
        let (mut detector, mut links, mut cut_off) =
            (Detector::default(), LinkReport::default(), self.cuts.snapshot());
        let mut rng = fastrand::Rng::with_seed(self.own.0);
        let mut ticks = tokio::time::interval(REPORT_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            ticks.tick().await;
            let mut chitchat = shared.lock().await;
            if records.has_changed().unwrap_or(false) {
                let card = Card { record: records.borrow_and_update().clone(), link: self.link.clone() };
                match card.encode() {
                    Ok(text) => chitchat.self_node_state().set(CARD_KEY, text),
                    Err(error) => tracing::error!("{error}"),
                }
            }
            let mut has_changed = roster.update(&chitchat);
            has_changed |= std::mem::replace(&mut cut_off, self.cuts.snapshot()) != cut_off;
            let report = LinkReport {
                failed_dials: self.health.failed_dials(|peer| roster.is_heard(peer)),
                is_unreachable: detector.update(&self.health, roster.is_undialable(), Instant::now()),
            };
            if report != links {
                chitchat.self_node_state().set(LINKS_KEY, serde_json::to_string(&report).unwrap_or_default());
                (links, has_changed) = (report, true);
            }
            if has_changed {
                replace_if_new(&routes, roster.routes(&cut_off));
                replace_if_new(&members, roster.members(!links.is_unreachable));
            }
            for address in rng.choose_multiple(roster.moved(), MOVED_PEERS_PER_ROUND) {
                // This fails only once gossip has ended, which `run` reports.
                self.chitchat.gossip(address).ok();
            }
        }
    }
}

impl Drop for Gossip {
    fn drop(&mut self) {
        self.chitchat.abort();
    }
}

/// Apart from [`Gossip::exchange`], so that a slow consumer holds up neither gossip nor routes.
async fn report(mut members: watch::Receiver<Vec<Member>>, events: mpsc::Sender<NetEvent>) {
    while members.changed().await.is_ok() {
        let Ok(slot) = events.reserve().await else { return };
        slot.send(NetEvent::Members(members.borrow_and_update().clone()));
    }
}

fn replace_if_new<T: PartialEq>(sender: &watch::Sender<T>, value: T) {
    if *sender.borrow() != value {
        sender.send_replace(value);
    }
}
