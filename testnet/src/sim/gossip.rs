//! A model of chitchat at the production pace: records spread second-hand, and a peer whose heartbeat stalls is taken
//! for dead. Keepers also hear each other's links.

use std::collections::BTreeMap;
use std::rc::Rc;

use dunlin::net::{GOSSIP_TICK_MS, LINK_SILENCE_MS, Pace, Pacer, are_fellow_keepers};
use dunlin::peer::Input;
use dunlin_cluster::gossip::{Member, PeerRecord};
use dunlin_protocol::PeerId;

use super::world::{Event, World};

#[derive(Clone)]
struct Rumour {
    record: Rc<PeerRecord>,
    heartbeat: u64,
}

struct Known {
    rumour: Rumour,
    /// When its heartbeat last advanced here.
    heard_at_ms: u64,
    alive: bool,
    link_silent_ms: u64,
}

pub(super) struct Hearsay {
    latest: PeerRecord,
    pacer: Pacer,
    published: Rc<PeerRecord>,
    others: BTreeMap<PeerId, Known>,
    /// Some peers give up on others sooner than real ones do, and some later.
    impatience_ms: i64,
    has_news: bool,
}

impl Hearsay {
    pub fn new(own: PeerRecord, rng: &mut fastrand::Rng) -> Self {
        Self {
            pacer: Pacer::new(own.clone()),
            published: Rc::new(own.clone()),
            latest: own,
            others: BTreeMap::new(),
            impatience_ms: rng.i64(-350..=250),
            has_news: false,
        }
    }

    pub fn publish(&mut self, record: PeerRecord) {
        self.latest = record;
    }

    fn pace(&self) -> Pace {
        Pace::among(1 + self.others.len())
    }

    /// Returns how many exchanges to begin. `has_link` says whether a heartbeat comes over the link to a peer.
    fn tick(&mut self, now_ms: u64, mut has_link: impl FnMut(PeerId) -> bool) -> usize {
        let pace = self.pace();
        if self.pacer.renew(&self.latest, pace) {
            self.published = Rc::new(self.latest.clone());
        }
        let silence_ms = pace.silence_ms().saturating_add_signed(-self.impatience_ms);
        for (&id, known) in &mut self.others {
            let before = (known.alive, known.link_silent_ms > LINK_SILENCE_MS);
            let is_silent = are_fellow_keepers(&self.latest, &known.rumour.record) && !has_link(id);
            known.link_silent_ms = if is_silent { known.link_silent_ms + GOSSIP_TICK_MS } else { 0 };
            known.alive &= now_ms <= known.heard_at_ms + silence_ms;
            self.has_news |= before != (known.alive, known.link_silent_ms > LINK_SILENCE_MS);
        }
        self.pacer.exchanges(pace)
    }

    fn rumours(&self, now_ms: u64) -> Vec<Rumour> {
        let living = self.others.values().filter(|known| known.alive).map(|known| known.rumour.clone());
        living.chain([Rumour { record: self.published.clone(), heartbeat: now_ms }]).collect()
    }

    fn hear(&mut self, rumours: &[Rumour], now_ms: u64) {
        for rumour in rumours.iter().filter(|rumour| rumour.record.id != self.latest.id) {
            let known = self.others.get(&rumour.record.id);
            if known.is_none_or(|known| known.rumour.heartbeat < rumour.heartbeat) {
                self.has_news |=
                    known.is_none_or(|it| !it.alive || !Rc::ptr_eq(&it.rumour.record, &rumour.record));
                let link_silent_ms = known.map_or(0, |known| known.link_silent_ms);
                let known =
                    Known { rumour: rumour.clone(), heard_at_ms: now_ms, alive: true, link_silent_ms };
                self.others.insert(rumour.record.id, known);
            }
        }
    }

    /// All other peers, if anything about them has changed.
    fn members(&mut self) -> Option<Vec<Member>> {
        let member = |known: &Known| Member {
            record: (*known.rumour.record).clone(),
            alive: known.alive,
            is_link_silent: known.link_silent_ms > LINK_SILENCE_MS,
            out_of_reach: Vec::new(),
        };
        std::mem::take(&mut self.has_news).then(|| self.others.values().map(member).collect())
    }
}

impl World {
    pub fn gossip(&mut self, host: usize) {
        let Some(mut process) = self.hosts[host].process.take() else { return };
        let Self { now_ms, hosts, network, places, rng, .. } = self;
        let has_link = |peer| {
            let is_there =
                |&&other: &&usize| hosts[other].active().is_some_and(|it| it.hearsay.latest.id == peer);
            let other = places.get(&peer).filter(is_there);
            other.is_some_and(|&other| !network.delays_ms(other, host, rng).is_empty())
        };
        let (exchanges, members) = (process.hearsay.tick(*now_ms, has_link), process.hearsay.members());
        for other in rng.choose_multiple((0..hosts.len()).filter(|&other| other != host), exchanges) {
            if let Some(partner) = hosts[other].process.as_mut().filter(|partner| !partner.is_frozen)
                && network.passes(host, other, rng)
            {
                partner.hearsay.hear(&process.hearsay.rumours(*now_ms), *now_ms);
                if network.passes(other, host, rng) {
                    process.hearsay.hear(&partner.hearsay.rumours(*now_ms), *now_ms);
                }
            }
        }
        self.hosts[host].process = Some(process);
        members.into_iter().for_each(|members| self.give(host, Input::Members(members)));
        self.schedule(GOSSIP_TICK_MS, host, Event::Gossip);
    }
}
