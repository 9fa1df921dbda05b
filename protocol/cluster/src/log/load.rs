//! Loads of shared tables.
//!
//! A load is one control record with all the rows, so the registry has the present rows of every table, on every peer
//! and however far the log is trimmed. `main` takes a load first, and the writer of each further feed repeats it.
//!
//! A unit that is behind needs earlier rows, whose own record may be gone. But the load that replaced them lies ahead of
//! that unit, and so is still in the log. That is why a load also holds what it replaces.

use serde::{Deserialize, Serialize};

use super::Producer;
use dunlin_protocol::{Offset, TableRows, Timestamp};

/// With so many offsets at hand, finding the rows of long ago takes one read for that many loads.
const KNOWN_LOADS: usize = 256;

/// The stamp and offset of a load in `main`. Unlike the offset alone, this grows across a recovery too.
pub type LoadId = (Timestamp, Offset);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Load {
    pub rows: TableRows,
    pub cause: LoadCause,
    /// None for a table's first load, and in the copy of the record that is pushed to all peers.
    pub replaced: Option<Loaded>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum LoadCause {
    /// In `main`. The producer makes a retry safe.
    Request(Producer),
    /// In a further feed, which repeats this load of `main`.
    Main(LoadId),
}

/// A table's rows, as one feed has them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loaded {
    pub rows: TableRows,
    pub id: LoadId,
    /// The offset of the record that loaded them.
    pub offset: Offset,
    /// Those of the last loads before it, in ascending order.
    pub earlier: Vec<Offset>,
}

impl Loaded {
    pub(super) fn after(before: Option<&Self>, load: &Load, (stamp, offset): LoadId) -> Self {
        let mut earlier: Vec<_> = before.into_iter().flat_map(Self::offsets).collect();
        earlier.drain(..earlier.len().saturating_sub(KNOWN_LOADS));
        let id = if let LoadCause::Main(id) = load.cause { id } else { (stamp, offset) };
        Self { rows: load.rows.clone(), id, offset, earlier }
    }

    /// Those of the loads that it knows of, its own included, in ascending order.
    pub fn offsets(&self) -> impl Iterator<Item = Offset> {
        self.earlier.iter().copied().chain([self.offset])
    }
}
