//! The quick sign of death between the keepers of a feed, which does not slow down as gossip does in a large cluster.
//!
//! A peer sends heartbeats more often on the links that its fellow keepers have opened to it. They come from the link's
//! own task, against the flow of frames, so neither a busy peer nor a long frame holds them up.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use dunlin_cluster::gossip::PeerRecord;
use dunlin_protocol::PeerId;

use super::pace::{PACED_PROTOCOL, TICK_MS};
use super::wire::HEARTBEAT_INTERVAL;

const QUICK_HEARTBEAT_INTERVAL: Duration = Duration::from_millis(200);
/// Longer than two of those.
pub const LINK_SILENCE_MS: u64 = 500;

/// Whether two peers keep a feed together, and so watch each other's links.
pub fn are_fellow_keepers(own: &PeerRecord, other: &PeerRecord) -> bool {
    own.protocol() >= PACED_PROTOCOL
        && own.cluster == other.cluster
        && own.replicas.iter().any(|(&feed, status)| status.keeps && other.replica_status(feed).keeps)
}

struct Fellow {
    /// As in its [`LinkAddress`](super::card::LinkAddress).
    identity: Vec<u8>,
    silent_ms: u64,
}

/// Shared between the links' tasks and gossip.
#[derive(Clone, Default)]
pub(super) struct KeeperLinks(Arc<Mutex<BTreeMap<PeerId, Fellow>>>);

impl KeeperLinks {
    fn fellows(&self) -> MutexGuard<'_, BTreeMap<PeerId, Fellow>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Replaces the fellow keepers, each given with its identity.
    pub fn watch(&self, keepers: impl Iterator<Item = (PeerId, Vec<u8>)>) {
        let mut fellows = self.fellows();
        let silent_ms = |peer| fellows.get(&peer).map_or(0, |known| known.silent_ms);
        *fellows =
            keepers.map(|(peer, identity)| (peer, Fellow { identity, silent_ms: silent_ms(peer) })).collect();
    }

    /// For the link that a peer of this identity has opened.
    pub fn heartbeat_interval(&self, identity: &[u8]) -> Duration {
        let is_fellow = self.fellows().values().any(|fellow| fellow.identity == identity);
        if is_fellow { QUICK_HEARTBEAT_INTERVAL } else { HEARTBEAT_INTERVAL }
    }

    pub fn note_heartbeat(&self, from: PeerId) {
        self.fellows().entry(from).and_modify(|fellow| fellow.silent_ms = 0);
    }

    /// Call this once a tick. Returns the fellows whose links are silent, or not open.
    pub fn tick(&self) -> Vec<PeerId> {
        let mut fellows = self.fellows();
        fellows.values_mut().for_each(|fellow| fellow.silent_ms += TICK_MS);
        fellows
            .iter()
            .filter(|(_, fellow)| fellow.silent_ms > LINK_SILENCE_MS)
            .map(|(&peer, _)| peer)
            .collect()
    }
}
