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
use super::reachability::LinkReport;

pub(super) const CARD_KEY: &str = "card";
/// Its value is a [`LinkReport`] in JSON. A peer that has none has nothing to report.
pub(super) const LINKS_KEY: &str = "links";

/// How long a death is held back: long enough for two heartbeats of a peer that lives.
const GRACE: Duration = Duration::from_secs(1);
const STALL: Duration = Duration::from_millis(400);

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
    first_heard: Instant,
    /// None while its death is held back and it has never been seen alive.
    alive: Option<bool>,
}

pub(super) struct Roster {
    own: PeerId,
    entries: HashMap<ChitchatId, Entry>,
    last_update: Instant,
    grace_until: Instant,
}

impl Roster {
    pub fn new(own: PeerId) -> Self {
        Self { own, entries: HashMap::new(), last_update: Instant::now(), grace_until: Instant::now() }
    }

    /// Returns whether anything changed.
    pub fn update(&mut self, chitchat: &Chitchat) -> bool {
        let now = Instant::now();
        if now - std::mem::replace(&mut self.last_update, now) > STALL {
            self.grace_until = now + GRACE;
        }
        let live: HashSet<_> = chitchat.live_nodes().collect();
        let count_before = self.entries.len();
        self.entries.retain(|id, _| chitchat.node_state(id).is_some());
        let mut changed = self.entries.len() != count_before;

        for (id, state) in chitchat.node_states() {
            let Some(text) = state.get(CARD_KEY) else { continue };
            let blank = || Entry {
                version: 0,
                card: None,
                links: LinkReport::default(),
                first_heard: now,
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
                changed |= id != chitchat.self_chitchat_id();
            }
            let alive = live.contains(id);
            if alive || now >= self.grace_until.max(entry.first_heard + GRACE) {
                changed |= entry.alive.replace(alive) != Some(alive);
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

    /// `is_reachable` is about this peer.
    pub fn members(&self, is_reachable: bool) -> Vec<Member> {
        let member = |(card, entry): (&Card, &Entry)| Member {
            record: card.record.clone(),
            alive: entry.alive == Some(true) && is_reachable && !entry.links.is_unreachable,
        };
        self.newest(|entry| entry.alive.is_some()).into_values().map(member).collect()
    }

    fn living(&self) -> impl Iterator<Item = (&ChitchatId, &Card, &Entry)> {
        let entries = self.entries.iter().filter(|(_, entry)| entry.alive == Some(true));
        let cards = entries.filter_map(|(id, entry)| Some((id, entry.card.as_ref()?, entry)));
        cards.filter(|(_, card, _)| card.record.id != self.own)
    }

    /// Whether its gossip arrives, be it reachable or not.
    pub fn is_heard(&self, peer: PeerId) -> bool {
        self.living().any(|(_, card, _)| card.record.id == peer)
    }

    /// Whether a living peer reports that it has failed to dial this one.
    pub fn is_undialable(&self) -> bool {
        self.living().any(|(.., entry)| entry.links.failed_dials.contains(&self.own))
    }

    /// The new addresses of the living peers that have changed theirs. chitchat knows only the one that each began with.
    pub fn moved(&self) -> Vec<SocketAddr> {
        let moved = self.living().filter(|(id, card, _)| id.gossip_advertise_addr != card.record.address);
        moved.map(|(_, card, _)| card.record.address).collect()
    }

    pub fn routes(&self, cut_off: &HashSet<SocketAddr>) -> Routes {
        let route = |card: &Card| Route {
            peer: card.record.address,
            address: SocketAddr::new(card.record.address.ip(), card.link.port),
            identity: card.link.identity.clone(),
        };
        let cards = self.newest(|_| true).into_iter();
        let has_route =
            |card: &Card| !card.link.identity.is_empty() && !cut_off.contains(&card.record.address);
        let reachable = cards.filter(|(_, (card, _))| has_route(card));
        reachable.map(|(id, (card, _))| (id, route(card))).collect()
    }
}
