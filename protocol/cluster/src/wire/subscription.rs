//! Frames or pages that the writer sends one after the other, without being asked for each.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Answer, Call, Entry, EntryKind, Interest};
use dunlin_protocol::{Offset, ReadFrom, Slice, StreamName};

/// The writer sends no more while this much has not been consumed.
pub const SUBSCRIPTION_BYTES: usize = 2 << 20;
/// Counted for each answer and each of its parts, so that empty ones are bounded too.
const OVERHEAD_BYTES: usize = 128;

/// All of these, and all their answers, bear the id of one call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Subscription {
    /// An answer comes at least every `wait_ms`, with or without events.
    Begin {
        reading: Reading,
        from: Offset,
        wait_ms: u32,
    },
    /// All before this offset has been consumed. A subscription ends by itself if these stop coming.
    Credit(Offset),
    End,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reading {
    /// Without an interest, the placement table decides what they cover.
    Frames(Option<Arc<Interest>>),
    Pages(StreamName),
}

impl Call {
    /// What it reads, from where, and how long it may wait. None unless it reads from a given offset.
    pub fn reading(&self) -> Option<(Reading, Offset, u32)> {
        match self {
            Call::Pull { from, interest, wait_ms } => {
                Some((Reading::Frames(interest.clone()), *from, *wait_ms))
            }
            Call::Read { stream, from: ReadFrom::At(from), wait_ms } => {
                Some((Reading::Pages(stream.clone()), *from, *wait_ms))
            }
            _ => None,
        }
    }
}

impl Answer {
    /// How much of [`SUBSCRIPTION_BYTES`] it takes.
    pub fn credit_bytes(&self) -> usize {
        let of_entry = |entry: &Entry| match &entry.kind {
            EntryKind::Events { events, origins } => events.size_bytes() + size_of_val(&**origins),
            EntryKind::Load(rows) => rows.batch().size_bytes(),
            EntryKind::Handover { stops, donors, released } => {
                8 * (stops.len() + donors.len()) + 32 * released.len()
            }
            EntryKind::Stop(units) => size_of_val(&**units),
            EntryKind::Tick | EntryKind::Barrier => 0,
        };
        let of_slice = |slice: &Slice| {
            slice.batch.size_bytes() + size_of_val(&*slice.offsets) + size_of_val(&*slice.sources)
        };
        OVERHEAD_BYTES
            + match self {
                Answer::Frame(frame) => frame.entries.iter().map(|it| OVERHEAD_BYTES + of_entry(it)).sum(),
                Answer::NextPage { page, .. } => {
                    page.slices.iter().map(|it| OVERHEAD_BYTES + of_slice(it)).sum()
                }
                _ => 0,
            }
    }
}
