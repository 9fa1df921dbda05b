//! Who runs each unit.

use serde::{Deserialize, Serialize};

use super::{Key, Merge, Table};
use dunlin_protocol::{PeerId, UnitId, hash};

pub type Placement = Table<UnitId, Claim>;

/// The highest epoch wins, and among equal epochs the highest owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Claim {
    pub epoch: u64,
    pub owner: PeerId,
}

impl Claim {
    /// The claim by which `owner` takes over from `previous`.
    pub fn after(previous: Option<&Claim>, owner: PeerId) -> Self {
        Self { epoch: previous.map_or(1, |claim| claim.epoch.saturating_add(1)), owner }
    }
}

impl Merge for Claim {
    fn merge(&mut self, other: &Self) -> bool {
        let wins = other > self;
        if wins {
            *self = *other;
        }
        wins
    }

    fn stable_hash(&self) -> u64 {
        hash::mix(self.epoch, self.owner.0)
    }

    fn size_bytes(&self) -> usize {
        16
    }
}

impl Key for UnitId {
    fn stable_hash(&self) -> u64 {
        hash::mix(0, self.0)
    }
}
