//! Finds out that no other peer can open a link to this one.
//!
//! Gossip cannot tell, since its replies go to wherever a datagram came from. A peer that advertises a wrong address,
//! or whose link port is closed, therefore looks alive, though no frame ever gets to it. So each peer gossips whom it
//! has failed to dial. One that is named there, and that has no inbound link at all, declares itself unreachable.
//! It and the others then count each other as dead, as they would across a partition.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use dunlin_protocol::PeerId;

use super::keepers::KeeperLinks;

/// Long enough for the others to dial again after a restart or a stall of this peer.
const PATIENCE: Duration = Duration::from_secs(2);
/// Peers dial only when they have something to send, so a failure counts for longer than the pause between two dials.
const FAILURE_LIFETIME: Duration = Duration::from_secs(10);
/// Bounds what is gossiped.
const MAX_FAILURES: usize = 64;

/// What the links have found, shared between their tasks and gossip.
#[derive(Clone, Default)]
pub(super) struct LinkHealth(Arc<Shared>);

#[derive(Default)]
struct Shared {
    /// The peers whose last dial failed, and when.
    failures: Mutex<BTreeMap<PeerId, Instant>>,
    inbound_links: AtomicUsize,
    is_unreachable: AtomicBool,
    keepers: KeeperLinks,
}

/// Counts as an inbound link until it is dropped.
pub(super) struct InboundLink(LinkHealth);

impl Drop for InboundLink {
    fn drop(&mut self) {
        self.0.0.inbound_links.fetch_sub(1, Ordering::Relaxed);
    }
}

impl LinkHealth {
    fn failures(&self) -> MutexGuard<'_, BTreeMap<PeerId, Instant>> {
        self.0.failures.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn keepers(&self) -> &KeeperLinks {
        &self.0.keepers
    }

    pub fn note_failed_dial(&self, peer: PeerId) {
        self.failures().insert(peer, Instant::now());
    }

    pub fn forget_failed_dial(&self, peer: PeerId) {
        self.failures().remove(&peer);
    }

    /// Those of the recent failures that gossip has `alive`. The dead explain themselves.
    pub fn failed_dials(&self, is_alive: impl Fn(PeerId) -> bool) -> BTreeSet<PeerId> {
        let mut failures = self.failures();
        failures.retain(|&peer, at| at.elapsed() < FAILURE_LIFETIME && is_alive(peer));
        failures.keys().copied().take(MAX_FAILURES).collect()
    }

    pub fn count_inbound_link(&self) -> InboundLink {
        self.0.inbound_links.fetch_add(1, Ordering::Relaxed);
        InboundLink(self.clone())
    }

    pub fn is_unreachable(&self) -> bool {
        self.0.is_unreachable.load(Ordering::Relaxed)
    }
}

/// What a peer gossips about links.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(super) struct LinkReport {
    pub failed_dials: BTreeSet<PeerId>,
    pub is_unreachable: bool,
    /// Some of the peers that it does not hear, or whose links to it are silent or cannot be opened.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub out_of_reach: BTreeSet<PeerId>,
}

/// Decides whether this peer is unreachable.
#[derive(Default)]
pub(super) struct Detector {
    suspected_since: Option<Instant>,
}

impl Detector {
    /// `is_undialable` says that some living peer reports a failed dial to this one.
    pub fn update(&mut self, health: &LinkHealth, is_undialable: bool, now: Instant) -> bool {
        let is_suspect = is_undialable && health.0.inbound_links.load(Ordering::Relaxed) == 0;
        self.suspected_since = is_suspect.then(|| self.suspected_since.unwrap_or(now));
        let is_unreachable = self.suspected_since.is_some_and(|since| now >= since + PATIENCE);
        match (health.0.is_unreachable.swap(is_unreachable, Ordering::Relaxed), is_unreachable) {
            (false, true) => tracing::warn!(
                "no other peer can open a link to this one; check --advertise, and that --transport-port is open"
            ),
            (true, false) => tracing::info!("this peer is no longer known to be unreachable"),
            _ => {}
        }
        is_unreachable
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_is_unreachable_after_a_while_of_failed_dials_and_no_inbound_link() {
        let (health, mut detector, start) = (LinkHealth::default(), Detector::default(), Instant::now());
        let mut after =
            |steps, is_undialable| detector.update(&health, is_undialable, start + PATIENCE * steps);
        assert_eq!(
            [after(0, false), after(1, false), after(2, true), after(3, true)],
            [false, false, false, true]
        );
        let link = health.count_inbound_link();
        assert_eq!([after(4, true), after(5, true)], [false, false]);
        drop(link);
        assert_eq!([after(6, true), after(7, true), health.is_unreachable()], [false, true, true]);
    }
}
