//! Turns what chitchat holds into the list of members, and into the routes that links follow.
//!
//! A peer lives for as long as its heartbeat advances. One that has only just been heard of may have died long ago, so it
//! is not listed until its heartbeat has advanced, or has stood still for too long.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::SocketAddr;

use chitchat::{Chitchat, ChitchatId, Heartbeat};
use dunlin_cluster::gossip::Member;
use dunlin_protocol::PeerId;

use super::card::Card;
use super::pace::{Pace, TICK_MS};
use super::reachability::LinkReport;

pub(super) const CARD_KEY: &str = "card";
/// Its value is a [`LinkReport`] in JSON. A peer that has none has nothing to report.
pub(super) const LINKS_KEY: &str = "links";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Route {
    /// The address that users know the peer by.
    pub peer: SocketAddr,
    /// Where it listens for links.
    pub address: SocketAddr,
    pub identity: Vec<u8>,
}

pub(super) type Routes = HashMap<PeerId, Route>;

/// One generation of one peer.
struct Entry {
    version: u64,
    card: Option<Card>,
    links: LinkReport,
    heartbeat: Heartbeat,
    silent_ms: u64,
    /// None while it has been seen neither alive nor dead.
    alive: Option<bool>,
}

pub(super) struct Roster {
    own: PeerId,
    entries: HashMap<ChitchatId, Entry>,
}

impl Roster {
    pub fn new(own: PeerId) -> Self {
        Self { own, entries: HashMap::new() }
    }

    /// Counts only the peers that have been judged, so one that joins learns the rest quickly.
    pub fn pace(&self) -> Pace {
        Pace::among(1 + self.entries.values().filter(|entry| entry.alive.is_some()).count())
    }

    /// Call this once a tick. Returns whether anything changed.
    pub fn tick(&mut self, chitchat: &Chitchat) -> bool {
        let silence_ms = Pace::among(chitchat.node_states().len()).silence_ms();
        let count_before = self.entries.len();
        self.entries.retain(|id, _| chitchat.node_state(id).is_some());
        let mut changed = self.entries.len() != count_before;

        for (id, state) in chitchat.node_states().iter().filter(|(id, _)| *id != chitchat.self_chitchat_id())
        {
            let Some(text) = state.get(CARD_KEY) else { continue };
            let blank = || Entry {
                version: 0,
                card: None,
                links: LinkReport::default(),
                heartbeat: state.heartbeat(),
                silent_ms: 0,
                alive: None,
            };
            let entry = self.entries.entry(id.clone()).or_insert_with(blank);
            if entry.version != state.max_version() {
                match Card::decode(text) {
                    Ok(card) => entry.card = Some(card),
                    Err(error) if entry.version == 0 => {
                        tracing::warn!("cannot read the record of {}: {error}", id.gossip_advertise_addr);
                    }
                    Err(_) => {}
                }
                entry.links =
                    state.get(LINKS_KEY).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
                entry.version = state.max_version();
                changed = true;
            }
            let has_advanced =
                std::mem::replace(&mut entry.heartbeat, state.heartbeat()) != state.heartbeat();
            entry.silent_ms = if has_advanced { 0 } else { entry.silent_ms + TICK_MS };
            if has_advanced || entry.silent_ms > silence_ms {
                changed |= entry.alive.replace(has_advanced) != Some(has_advanced);
            }
        }
        changed
    }

    /// The highest generation of each other peer, among the entries that pass `eligible`.
    fn newest(&self, eligible: impl Fn(&Entry) -> bool) -> BTreeMap<PeerId, (&Card, &Entry)> {
        let mut newest = BTreeMap::new();
        for entry in self.entries.values().filter(|entry| eligible(entry)) {
            let Some(card) = entry.card.as_ref().filter(|card| card.record.id != self.own) else { continue };
            let candidate = (card, entry);
            let best = newest.entry(card.record.id).or_insert(candidate);
            if card.record.generation > best.0.record.generation {
                *best = candidate;
            }
        }
        newest
    }

    /// The latest of each other peer, dead or alive.
    pub fn cards(&self) -> impl Iterator<Item = &Card> {
        self.newest(|_| true).into_values().map(|(card, _)| card)
    }

    /// `is_reachable` is about this peer.
    pub fn members(&self, is_reachable: bool, silent_links: &[PeerId]) -> Vec<Member> {
        let member = |(card, entry): (&Card, &Entry)| Member {
            record: card.record.clone(),
            alive: entry.alive == Some(true) && is_reachable && !entry.links.is_unreachable,
            is_link_silent: silent_links.contains(&card.record.id),
            out_of_reach: entry.links.out_of_reach.iter().copied().collect(),
        };
        self.newest(|entry| entry.alive.is_some()).into_values().map(member).collect()
    }

    /// The other peers' generations that pass the test.
    fn those(&self, test: fn(&Entry) -> bool) -> impl Iterator<Item = (&Card, &Entry)> {
        let entries = self.entries.values().filter(move |entry| test(entry));
        let cards = entries.filter_map(|entry| Some((entry.card.as_ref()?, entry)));
        cards.filter(|(card, _)| card.record.id != self.own)
    }

    fn living(&self) -> impl Iterator<Item = (&Card, &Entry)> {
        self.those(|entry| entry.alive == Some(true))
    }

    /// Those whose gossip has ceased.
    pub fn unheard(&self) -> impl Iterator<Item = PeerId> {
        let judged = self.newest(|entry| entry.alive.is_some());
        judged.into_iter().filter(|(_, (_, entry))| entry.alive == Some(false)).map(|(peer, _)| peer)
    }

    /// Whether its gossip arrives, be it reachable or not.
    pub fn is_heard(&self, peer: PeerId) -> bool {
        self.living().any(|(card, _)| card.record.id == peer)
    }

    /// Whether a living peer reports that it has failed to dial this one.
    pub fn is_undialable(&self) -> bool {
        self.living().any(|(_, entry)| entry.links.failed_dials.contains(&self.own))
    }

    /// Up to so many peers to gossip with. The cards have their present addresses, and chitchat only their first.
    pub fn partners(&self, count: usize, rng: &mut fastrand::Rng) -> Vec<SocketAddr> {
        let addresses = self.those(|entry| entry.alive != Some(false)).map(|(card, _)| card.record.address);
        let mut partners = rng.choose_multiple(addresses, count);
        rng.shuffle(&mut partners);
        partners
    }

    pub fn routes(&self, cut_off: &HashSet<SocketAddr>) -> Routes {
        let route = |card: &Card| Route {
            peer: card.record.address,
            address: SocketAddr::new(card.record.address.ip(), card.link.port),
            identity: card.link.identity.clone(),
        };
        let has_route =
            |card: &Card| !card.link.identity.is_empty() && !cut_off.contains(&card.record.address);
        self.cards().filter(|card| has_route(card)).map(|card| (card.record.id, route(card))).collect()
    }
}
