//! What nodes say to each other when units move.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::crdt::Claim;
use dunlin_protocol::{FeedId, PeerId, Timestamp, UnitId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Handover {
    /// Repeated until the target declines, or its claim shows in the placement table.
    Offer(Offer),
    Decline {
        offer: u64,
    },
    /// Tells everyone of a move that is done, for `status`.
    Moved(MoveNote),
    /// An operator asks the owner to hand a unit over.
    Move {
        unit: UnitId,
        to: PeerId,
    },
    /// An operator asks the receiver to hand over all that it has.
    Drain,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub id: u64,
    /// With the claim that the target's must outrank.
    pub units: Vec<(UnitId, Option<Claim>)>,
    /// The registries must have come this far to know the units.
    pub revisions: Vec<(FeedId, u64)>,
    pub reason: Reason,
    /// What the units are thought to use.
    pub cores: f32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reason {
    NewQueries,
    Join,
    Cpu(f32),
    Memory(f32),
    Operator,
    Drain,
    Adoption,
    /// With the source's load.
    Imbalance(f32),
    Packing,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Reason::NewQueries => f.write_str("new queries"),
            Reason::Join => f.write_str("a node joined"),
            Reason::Cpu(load) => write!(f, "overload: CPU at {:.0}%", load * 100.0),
            Reason::Memory(load) => write!(f, "overload: memory at {:.0}%", load * 100.0),
            Reason::Imbalance(load) => write!(f, "imbalance: load at {:.0}%", load * 100.0),
            Reason::Packing => f.write_str("packed onto fewer nodes"),
            Reason::Operator => f.write_str("moved by an operator"),
            Reason::Drain => f.write_str("drain"),
            Reason::Adoption => f.write_str("adopted: no owner was running them"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MoveNote {
    pub ts: Timestamp,
    pub from: Option<PeerId>,
    pub to: PeerId,
    pub queries: u32,
    pub reason: Reason,
}
