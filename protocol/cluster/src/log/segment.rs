//! A feed is a chain of segments.

use serde::{Deserialize, Serialize};

use dunlin_protocol::{Offset, PeerId};

/// A stretch of a feed with one writer and fixed keepers. It ends where the next one starts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Segment {
    pub start: Offset,
    pub writer: PeerId,
    /// The writer is among them.
    pub keepers: Vec<PeerId>,
    /// Present if an operator began this segment without a vote, giving these keepers up for good.
    pub lost: Option<Vec<PeerId>>,
}

impl Segment {
    pub fn new(start: Offset, writer: PeerId, keepers: Vec<PeerId>) -> Self {
        Self { start, writer, keepers, lost: None }
    }

    pub fn majority(&self) -> usize {
        self.keepers.len() / 2 + 1
    }
}
