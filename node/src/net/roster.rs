//! Turns what chitchat holds into the list of members, and into the routes that links follow.
//!
//! chitchat calls a peer dead until it has seen two of its heartbeats, and after a stall of this process it
//! calls everyone dead. Neither is news of a death, so both are held back for a moment.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use chitchat::{Chitchat, ChitchatId};
use dunlin_cluster::gossip::Member;
use dunlin_protocol::PeerId;

use super::card::Card;

pub(super) const CARD_KEY: &str = "card";

/// Long enough for a peer that lives to show it.
const BENEFIT_OF_DOUBT: Duration = Duration::from_secs(1);
const STALL: Duration = Duration::from_millis(400);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Route {
    /// The one that users know the peer by.
    pub peer: SocketAddr,
    pub address: SocketAddr,
    pub identity: Vec<u8>,
}

pub(super) type Routes = HashMap<PeerId, Route>;

/// One generation of one peer.
struct Entry {
    version: u64,
    card: Option<Card>,
    first_heard: Instant,
    /// None until there is a verdict.
    alive: Option<bool>,
}

pub(super) struct Roster {
    own: PeerId,
    entries: HashMap<ChitchatId, Entry>,
    last_update: Instant,
    doubt_until: Instant,
}

impl Roster {
    pub fn new(own: PeerId) -> Self {
        Self { own, entries: HashMap::new(), last_update: Instant::now(), doubt_until: Instant::now() }
    }

    /// Returns whether anything changed.
    pub fn update(&mut self, chitchat: &Chitchat) -> bool {
        let now = Instant::now();
        if now - std::mem::replace(&mut self.last_update, now) > STALL {
            self.doubt_until = now + BENEFIT_OF_DOUBT;
        }
        let live: HashSet<_> = chitchat.live_nodes().collect();
        let count_before = self.entries.len();
        self.entries.retain(|id, _| chitchat.node_state(id).is_some());
        let mut changed = self.entries.len() != count_before;

        for (id, state) in chitchat.node_states() {
            let Some(text) = state.get(CARD_KEY) else { continue };
            let blank = || Entry { version: 0, card: None, first_heard: now, alive: None };
            let entry = self.entries.entry(id.clone()).or_insert_with(blank);
            if entry.version != state.max_version() {
                match Card::decode(text) {
                    Ok(card) => entry.card = Some(card),
                    Err(error) if entry.version == 0 => {
                        tracing::warn!("cannot read the record of {}: {error}", id.gossip_advertise_addr);
                    }
                    Err(_) => {}
                }
                entry.version = state.max_version();
                changed |= id != chitchat.self_chitchat_id();
            }
            let alive = live.contains(id);
            if alive || now >= self.doubt_until.max(entry.first_heard + BENEFIT_OF_DOUBT) {
                changed |= entry.alive.replace(alive) != Some(alive);
            }
        }
        changed
    }

    /// The highest generation of each other peer, among the entries that pass `eligible`.
    fn newest(&self, eligible: impl Fn(&Entry) -> bool) -> BTreeMap<PeerId, (&Card, bool)> {
        let mut newest = BTreeMap::new();
        for entry in self.entries.values().filter(|entry| eligible(entry)) {
            let Some(card) = entry.card.as_ref().filter(|card| card.record.id != self.own) else { continue };
            let candidate = (card, entry.alive == Some(true));
            let best = newest.entry(card.record.id).or_insert(candidate);
            if card.record.generation > best.0.record.generation {
                *best = candidate;
            }
        }
        newest
    }

    pub fn members(&self) -> Vec<Member> {
        let judged = self.newest(|entry| entry.alive.is_some());
        judged.into_values().map(|(card, alive)| Member { record: card.record.clone(), alive }).collect()
    }

    pub fn routes(&self, unreachable: &HashSet<SocketAddr>) -> Routes {
        let route = |card: &Card| Route {
            peer: card.record.address,
            address: SocketAddr::new(card.record.address.ip(), card.link.port),
            identity: card.link.identity.clone(),
        };
        let cards = self.newest(|_| true).into_iter();
        let reachable = cards.filter(|(_, (card, _))| !unreachable.contains(&card.record.address));
        reachable.map(|(id, (card, _))| (id, route(card))).collect()
    }
}
