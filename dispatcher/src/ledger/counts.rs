//! How many events the feed has had of each cluster-wide stream.
//!
//! A unit notes the counts at its start, and its own are the difference. Were they part of its state, every event would
//! change the state of all the rules that it does not concern, and each would have to be saved.

use std::sync::Arc;

use dunlin_cluster::collections::SharedMap;
use dunlin_cluster::pages::Window;
use dunlin_protocol::{Events, Offset, UnitSpec};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct EventCounts {
    /// The counts begin here. That is after 0 if a release that did not count had written the ledger.
    since: Offset,
    by_stream: SharedMap<Arc<str>, u64>,
}

impl EventCounts {
    pub fn since(offset: Offset) -> Self {
        Self { since: offset, ..Self::default() }
    }

    pub fn add(&mut self, events: &Events) {
        for batch in events.batches().iter().filter(|batch| batch.schema().stream.app.is_none()) {
            let (stream, rows) = (&batch.schema().stream.name, batch.len() as u64);
            match self.by_stream.get_mut(stream) {
                Some(count) => *count += rows,
                None => _ = self.by_stream.insert(stream.clone(), rows),
            }
        }
    }

    /// In the order of [`UnitSpec::reads`].
    pub fn of(&self, spec: &UnitSpec) -> impl Iterator<Item = u64> {
        spec.reads.iter().map(|read| self.by_stream.get(&read.stream).copied().unwrap_or(0))
    }

    /// The counts at the offset `from`. They are known only for the feed's `end`, and for where they begin.
    pub fn at(&self, spec: &UnitSpec, from: Offset, end: Offset) -> Option<Arc<[u64]>> {
        match from {
            _ if from == end => Some(self.of(spec).collect()),
            _ if from == self.since => Some(spec.reads.iter().map(|_| 0).collect()),
            _ => None,
        }
    }

    pub fn page(&self, window: &mut Window) -> Self {
        Self { since: self.since, by_stream: window.take(&self.by_stream) }
    }

    pub fn absorb(&mut self, page: &Self) {
        self.by_stream.extend(page.by_stream.iter());
    }
}
