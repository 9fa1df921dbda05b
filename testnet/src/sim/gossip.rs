//! A model of chitchat: records spread second-hand, and a peer whose heartbeat stalls is taken for dead.

use std::collections::BTreeMap;
use std::rc::Rc;

use dunlin_cluster::gossip::{Member, PeerRecord};
use dunlin_protocol::PeerId;

pub(super) const INTERVAL_MS: u64 = 100;
pub(super) const FAN_OUT: usize = 3;

#[derive(Clone)]
pub(super) struct Rumour {
    record: Rc<PeerRecord>,
    heartbeat: u64,
}

pub(super) struct Hearsay {
    own: Rc<PeerRecord>,
    /// With the time at which each last advanced here, and whether it was last listed as alive.
    others: BTreeMap<PeerId, (Rumour, u64, bool)>,
    dead_after_ms: u64,
    has_news: bool,
}

impl Hearsay {
    pub fn new(own: PeerRecord, rng: &mut fastrand::Rng) -> Self {
        Self {
            own: Rc::new(own),
            others: BTreeMap::new(),
            dead_after_ms: rng.u64(600..=1_100),
            has_news: false,
        }
    }

    pub fn publish(&mut self, record: PeerRecord) {
        self.own = Rc::new(record);
    }

    pub fn rumours(&self, now_ms: u64) -> Vec<Rumour> {
        let living = self.others.values().filter(|(_, _, alive)| *alive).map(|(rumour, ..)| rumour.clone());
        living.chain([Rumour { record: self.own.clone(), heartbeat: now_ms }]).collect()
    }

    pub fn hear(&mut self, rumours: &[Rumour], now_ms: u64) {
        for rumour in rumours.iter().filter(|rumour| rumour.record.id != self.own.id) {
            let known = self.others.get(&rumour.record.id);
            if known.is_none_or(|(known, ..)| known.heartbeat < rumour.heartbeat) {
                self.has_news |= known
                    .is_none_or(|(known, _, alive)| !alive || !Rc::ptr_eq(&known.record, &rumour.record));
                self.others.insert(rumour.record.id, (rumour.clone(), now_ms, true));
            }
        }
    }

    /// All other peers, if anything about them has changed.
    pub fn members(&mut self, now_ms: u64) -> Option<Vec<Member>> {
        for (_, heard_at_ms, alive) in self.others.values_mut() {
            if *alive && now_ms > *heard_at_ms + self.dead_after_ms {
                (*alive, self.has_news) = (false, true);
            }
        }
        let member = |(rumour, _, alive): &(Rumour, u64, bool)| Member {
            record: (*rumour.record).clone(),
            alive: *alive,
        };
        std::mem::take(&mut self.has_news).then(|| self.others.values().map(member).collect())
    }
}
