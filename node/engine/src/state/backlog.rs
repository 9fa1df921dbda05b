//! What one part of a cut unit remembers, besides the states of its queries.

use std::collections::{BTreeMap, VecDeque};

use dunlin_plan::Datum;
use dunlin_protocol::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Backlog {
    pub due: BTreeMap<OrderingKey, Chunk>,
    pub due_bytes: usize,
    /// The key of the chunk or timer that it has worked on last.
    pub last: OrderingKey,
    /// How many events from outside it has seen, of those that any part reads.
    pub events: u64,
    /// The number and time of each event that a watermark may stop before.
    pub firsts: VecDeque<(u64, Timestamp)>,
    /// The latest of each part that writes to this one.
    pub watermarks: Vec<Watermark>,
    /// The time at which it starts, until it has.
    pub start: Option<Timestamp>,
    /// It takes no more events, and its clock stands still.
    pub is_stopped: bool,
}

/// Rows for one reader.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Chunk {
    pub channel: u32,
    pub reader: u32,
    pub now: Timestamp,
    /// If a timer caused it, the first query whose own timers of that millisecond were not over.
    pub ringing: Option<u32>,
    pub cells: Vec<Datum>,
}

/// When something is due: by time, by event, and then by its path through the queries, depth first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct OrderingKey {
    pub time: Timestamp,
    /// Counted from 1. A timer has that of the event that it precedes, or 0 if it precedes all of its time.
    pub event: u64,
    /// Numbers, written so that they sort as text.
    pub path: String,
}

/// All that a part has yet to send follows from an event after `events`, or from a timer at `deadline` or later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Watermark {
    pub events: u64,
    pub deadline: Timestamp,
}
