//! Runs chitchat: publishes this peer's card, and reports the others'.
//!
//! chitchat's own interval and failure detector are fixed when it starts, and cannot follow the cluster's size. So the
//! exchanges are begun from here, at the right [pace](super::pace), and the [roster](super::roster) judges who lives.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use chitchat::{ChitchatConfig, ChitchatHandle, ChitchatId, FailureDetectorConfig};
use dunlin_cluster::gossip::{Member, PeerRecord};
use tokio::sync::{mpsc, watch};
use tokio::time::MissedTickBehavior;

use super::card::{Card, LinkAddress};
use super::keepers::are_fellow_keepers;
use super::pace::{Pacer, TICK_MS};
use super::reachability::{Detector, LinkHealth, LinkReport};
use super::rejoin::Rejoin;
use super::roster::{CARD_KEY, LINKS_KEY, Roster, Routes};
use super::socket::{BoundTransport, Heard};
use super::{LinkFaults, NetConfig, NetEvent};

/// chitchat's own rounds are left only the job of forgetting the dead.
const CHORE_INTERVAL: Duration = Duration::from_secs(5 * 60);
const FORGET_DEAD_AFTER: Duration = Duration::from_secs(60 * 60);
/// Of so many exchanges, one may go to a seed or to a peer that is thought dead.
const EXCHANGES_PER_REJOIN: usize = 4;
/// Every peer gossips its own list, and all lists change when one peer dies.
const MAX_OUT_OF_REACH: usize = 8;

pub fn chitchat_config(record: &PeerRecord, listen_addr: SocketAddr) -> ChitchatConfig {
    // Every digest lists every name. Beside the address and the generation, it only tells a wiped peer from its past.
    let name = BASE64_STANDARD_NO_PAD.encode(&record.id.0.to_le_bytes()[..4]);
    ChitchatConfig {
        chitchat_id: ChitchatId::new(name, record.generation, record.address),
        // A blank peer has no cluster yet, so clusters are told apart by the records.
        cluster_id: "dunlin".into(),
        gossip_interval: CHORE_INTERVAL,
        listen_addr,
        seed_nodes: Vec::new(),
        // So lenient that it never forgets a peer that lives.
        failure_detector_config: FailureDetectorConfig {
            phi_threshold: 100.0,
            sampling_window_size: 4,
            max_interval: CHORE_INTERVAL,
            initial_interval: Duration::from_secs(1),
            dead_node_grace_period: FORGET_DEAD_AFTER,
        },
        marked_for_deletion_grace_period: FORGET_DEAD_AFTER,
        catchup_callback: None,
        extra_liveness_predicate: None,
    }
}

pub(super) struct Gossip {
    chitchat: ChitchatHandle,
    first_record: PeerRecord,
    link: LinkAddress,
    heard: Heard,
    health: LinkHealth,
    link_faults: LinkFaults,
    seeds: Vec<String>,
    known: Vec<SocketAddr>,
}

impl Gossip {
    pub async fn start(config: NetConfig, link: LinkAddress, health: LinkHealth) -> anyhow::Result<Self> {
        let NetConfig { socket, seeds, known, record, key, link_faults, .. } = config;
        let chitchat_config = chitchat_config(&record, socket.local_addr()?);
        let values = vec![(CARD_KEY.into(), Card { record: record.clone(), link: link.clone() }.encode()?)];
        let heard = Heard::default();
        let transport =
            BoundTransport { socket, key, heard: heard.clone(), link_faults: link_faults.clone() };
        let chitchat = chitchat::spawn_chitchat(chitchat_config, values, &transport).await?;
        Ok(Self { chitchat, first_record: record, link, heard, health, link_faults, seeds, known })
    }

    pub async fn run(
        self,
        records: watch::Receiver<PeerRecord>,
        routes: watch::Sender<Routes>,
        events: mpsc::Sender<NetEvent>,
    ) {
        let (members, latest_members) = watch::channel(Vec::new());
        let (contacts, to_contact) = mpsc::channel(1);
        let rejoin = Rejoin {
            contacts,
            heard: self.heard.clone(),
            own: records.clone(),
            members: latest_members.clone(),
        };
        tokio::select! {
            () = self.exchange(records, to_contact, routes, members) => {}
            () = report(latest_members, events) => {}
            () = rejoin.run(&self.seeds, &self.known) => {}
            outcome = self.chitchat.termination_watcher() => tracing::error!("gossip has ended: {outcome:?}"),
        }
    }

    /// Gives chitchat this peer's latest record, and takes the others' from it.
    async fn exchange(
        &self,
        records: watch::Receiver<PeerRecord>,
        mut to_contact: mpsc::Receiver<SocketAddr>,
        routes: watch::Sender<Routes>,
        members: watch::Sender<Vec<Member>>,
    ) {
        let (shared, own) = (self.chitchat.chitchat(), self.first_record.id);
        let (mut roster, mut pacer) = (Roster::new(own), Pacer::new(self.first_record.clone()));
        let (mut detector, mut links, mut cut_off) =
            (Detector::default(), LinkReport::default(), self.link_faults.snapshot());
        let (mut rng, mut since_rejoin, mut silent_links) = (fastrand::Rng::with_seed(own.0), 0, Vec::new());
        let mut unheard = Vec::new();
        let mut ticks = tokio::time::interval(Duration::from_millis(TICK_MS));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let mut chitchat = shared.lock().await;
            let mut has_changed = roster.tick(&chitchat);
            let is_renewed = pacer.renew(&records.borrow(), roster.pace());
            if is_renewed {
                match (Card { record: pacer.published().clone(), link: self.link.clone() }).encode() {
                    Ok(text) => chitchat.self_node_state().set(CARD_KEY, text),
                    Err(error) => tracing::error!("{error}"),
                }
            }
            if has_changed || is_renewed {
                unheard = roster.unheard().collect();
                let fellows =
                    roster.cards().filter(|card| are_fellow_keepers(&records.borrow(), &card.record));
                self.health.keepers().watch(fellows.map(|card| (card.record.id, card.link.identity.clone())));
            }
            has_changed |= std::mem::replace(&mut silent_links, self.health.keepers().tick()) != silent_links;
            has_changed |= std::mem::replace(&mut cut_off, self.link_faults.snapshot()) != cut_off;
            let failed_dials = self.health.failed_dials(|peer| roster.is_heard(peer));
            let out_of_reach =
                silent_links.iter().chain(&failed_dials).copied().chain(unheard.iter().copied());
            let report = LinkReport {
                out_of_reach: out_of_reach.take(MAX_OUT_OF_REACH).collect(),
                failed_dials,
                is_unreachable: detector.update(&self.health, roster.is_undialable(), Instant::now()),
            };
            if report != links {
                chitchat.self_node_state().set(LINKS_KEY, serde_json::to_string(&report).unwrap_or_default());
                (links, has_changed) = (report, true);
            }
            if has_changed {
                replace_if_new(&routes, roster.routes(&cut_off));
                replace_if_new(&members, roster.members(!links.is_unreachable, &silent_links));
            }

            let exchanges = pacer.exchanges(roster.pace());
            let mut partners = roster.partners(exchanges, &mut rng);
            for _ in 0..exchanges {
                since_rejoin += 1;
                let may_rejoin = partners.is_empty() || since_rejoin >= EXCHANGES_PER_REJOIN;
                let contact = may_rejoin.then(|| to_contact.try_recv().ok()).flatten();
                if let Some(address) = contact.inspect(|_| since_rejoin = 0).or_else(|| partners.pop()) {
                    // This fails only once gossip has ended, which `run` reports.
                    self.chitchat.gossip(address).ok();
                }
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
