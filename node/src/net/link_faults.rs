//! The testnet's switch for cutting and degrading links. The `dunlin` binary keeps no handle to it, so no flag,
//! variable or route can touch one.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};
use std::time::Duration;

/// What befalls all that this peer sends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LinkQuality {
    /// It holds for frames, and not for gossip.
    pub delay: Duration,
    pub loss_percent: u8,
}

/// The peers, by their addresses, that nothing from this peer reaches, and the quality of its other links. A cut is
/// one-way.
#[derive(Clone, Default)]
pub struct LinkFaults(Arc<RwLock<(HashSet<SocketAddr>, LinkQuality)>>);

impl LinkFaults {
    pub fn replace(&self, unreachable: HashSet<SocketAddr>) {
        self.0.write().unwrap_or_else(PoisonError::into_inner).0 = unreachable;
    }

    pub fn set_quality(&self, quality: LinkQuality) {
        self.0.write().unwrap_or_else(PoisonError::into_inner).1 = quality;
    }

    fn read(&self) -> RwLockReadGuard<'_, (HashSet<SocketAddr>, LinkQuality)> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// How long one message to the peer is held back. None if it is lost.
    pub(super) fn delay_to(&self, peer: SocketAddr) -> Option<Duration> {
        let (unreachable, LinkQuality { delay, loss_percent }) = &*self.read();
        let is_lost =
            *loss_percent > 0 && getrandom::u32().is_ok_and(|draw| draw % 100 < u32::from(*loss_percent));
        (!is_lost && !unreachable.contains(&peer)).then_some(*delay)
    }

    pub(super) fn snapshot(&self) -> HashSet<SocketAddr> {
        self.read().0.clone()
    }
}
