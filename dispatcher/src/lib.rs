//! Dunlin's feeds: storing, replicating, sealing, spooling, and routing by the placement table.
//!
//! A [`Feed`] is a state machine. It reaches its files through a [`Disk`], is told the time, and returns
//! the messages that it wants sent, so the same code runs in production and in the simulator.
//!
//! Only the `client` module, behind the feature of that name, is for users. All else is for
//! Dunlin's own crates, and is not a stable API.

mod disk;
mod feed;
mod invariant;
mod ledger;
mod route;
mod router;
mod safeguard;
mod seal;
mod spool;
#[doc(hidden)]
pub mod store;

#[doc(hidden)]
pub use disk::{Disk, DiskJob, FileDisk, MemoryDisk, PrefixedDisk, unless_full};
#[cfg(feature = "client")]
pub use dunlin_client as client;
#[doc(hidden)]
pub use feed::{Feed, FeedConfig, Restore, View, join_ledger};
#[doc(hidden)]
pub use route::slices;
#[doc(hidden)]
pub use router::Router;
#[doc(hidden)]
pub use safeguard::Safeguard;
#[doc(hidden)]
pub use spool::Spool;

/// The time, as a state machine is told it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[doc(hidden)]
pub struct Now {
    /// Never jumps or runs backwards. Timeouts go by it.
    pub ms: u64,
    /// May do both.
    pub wall: dunlin_protocol::Timestamp,
}

/// How long so many bytes may take over a slow link, before it is worth sending them again.
#[doc(hidden)]
pub fn transit_ms(bytes: usize) -> u64 {
    const BYTES_PER_MS: usize = 10_000;
    (bytes / BYTES_PER_MS) as u64
}
