//! Which results this feed owes to others, and which it has taken from them.

use std::collections::BTreeMap;
use std::ops::Range;

use dunlin_cluster::log::{Record, Relayed, Results};
use dunlin_protocol::{FeedId, Offset, Timestamp};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Relays {
    /// The stretch of the log that has results which that feed may not hold yet.
    pending: BTreeMap<FeedId, Range<Offset>>,
    /// The place of the last record from each.
    taken: BTreeMap<FeedId, (Timestamp, Offset)>,
}

impl Relays {
    pub fn pending(&self) -> &BTreeMap<FeedId, Range<Offset>> {
        &self.pending
    }

    /// The oldest record that is still pending.
    pub fn pin(&self) -> Option<Offset> {
        self.pending.values().map(|pending| pending.start).min()
    }

    pub fn has_taken(&self, relayed: &Relayed) -> bool {
        self.taken.get(&relayed.from).is_some_and(|&last| relayed.place <= last)
    }

    pub(super) fn note_pending(&mut self, record: &Record, results: &Results) {
        let Some(own) = results.runs.first().map(|run| run.unit.feed()) else { return };
        let homes = results.events.batches().iter().filter(|it| !it.is_empty()).map(|it| it.schema().feed());
        for home in homes.filter(|&home| home != own) {
            self.pending.entry(home).or_insert(record.offset..0).end = record.end();
        }
    }

    pub(super) fn note_delivered(&mut self, to: FeedId, through: Offset) {
        self.pending.entry(to).and_modify(|pending| pending.start = pending.start.max(through));
        self.pending.retain(|_, pending| !pending.is_empty());
    }

    pub(super) fn note_taken(&mut self, relayed: &Relayed) {
        self.taken.insert(relayed.from, relayed.place);
    }
}
