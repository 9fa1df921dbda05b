//! How much a scan group has been sent, and how much of that it has run.

use dunlin_cluster::wire::{Entry, EntryKind};

use super::ScanGroup;
use crate::runner::backlog::Progress;

impl ScanGroup {
    pub fn is_idle(&self) -> bool {
        self.pieces.is_empty() && self.frames.iter().all(|frame| frame.entries.is_empty())
    }

    /// `taken_up` counts the events of the records that it has begun.
    pub fn progress(&self, taken_up: u64) -> Progress {
        let events = |entry: &Entry| match &entry.kind {
            EntryKind::Events { events, .. } => events.len() as u64,
            _ => 0,
        };
        Progress {
            received: taken_up + self.frames.iter().flat_map(|frame| &frame.entries).map(events).sum::<u64>(),
            run: taken_up.saturating_sub(self.pieces.iter().map(|piece| piece.events.len() as u64).sum()),
            received_end: self.received_end(),
            commit: self.commit,
            units: self.members.len(),
        }
    }
}
