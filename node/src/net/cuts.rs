//! The testnet's switch for cutting links. The `dunlin` binary keeps no handle to it, so no flag, variable
//! or route can cut one.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::{Arc, PoisonError, RwLock};

/// The peers, by their addresses, that nothing from this peer reaches. A cut is one-way.
#[derive(Clone, Default)]
pub struct Cuts(Arc<RwLock<HashSet<SocketAddr>>>);

impl Cuts {
    pub fn replace(&self, unreachable: HashSet<SocketAddr>) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = unreachable;
    }

    pub(super) fn has(&self, peer: SocketAddr) -> bool {
        self.0.read().unwrap_or_else(PoisonError::into_inner).contains(&peer)
    }

    pub(super) fn snapshot(&self) -> HashSet<SocketAddr> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
