//! Takes results to the feed that their stream lives on.
//!
//! Results commit on their unit's feed first, so that they are numbered and checked in one place. That feed's
//! writer then offers them to the other in order, which drops what it has, and notes in its own log how far it
//! has got. Until then they pin the log, as a checkpoint does.

use std::io;
use std::sync::Arc;

use dunlin_cluster::log::{Body, Record, Relayed};
use dunlin_cluster::wire::{Answer, Denial};
use dunlin_protocol::{FeedId, Offset};

use super::{Caller, Feed, Halt};
use crate::{Safeguard, unless_full};

impl Feed {
    /// The feeds that this peer, as the writer, has committed results for.
    pub fn relay_targets(&self) -> Vec<FeedId> {
        let pending = self.writer.iter().flat_map(|writer| writer.tip.relays.pending());
        pending.filter(|(_, pending)| pending.start < self.replica.ledger.end()).map(|(&to, _)| to).collect()
    }

    /// The next results that are pending to a feed, and the offset that they go up to.
    pub fn pending_for(&mut self, to: FeedId) -> io::Result<Option<(Vec<Arc<Relayed>>, Offset)>> {
        let pending = self.writer.as_ref().and_then(|writer| writer.tip.relays.pending().get(&to));
        let records = match pending.map(|pending| pending.start).map(|from| self.scan(from)) {
            Some(Ok(records)) => records,
            Some(Err(Halt::Disk(error))) => return Err(error),
            Some(Err(Halt::Denied(_))) | None => return Ok(None),
        };
        let relayed = |record: &Arc<Record>| {
            let Body::Results(results) = &record.body else { return None };
            let results = Some(results.for_feed(to)).filter(|results| !results.events.is_empty())?;
            Some(Arc::new(Relayed { from: self.id, place: (record.stamp, record.offset), results }))
        };
        Ok(records.last().map(|last| (records.iter().filter_map(relayed).collect(), last.end())))
    }

    /// If this is lost, the results are offered once more.
    pub fn note_delivered(&mut self, to: FeedId, through: Offset) -> io::Result<()> {
        unless_full(self.append(Body::Delivered { to, through })).map(drop)
    }

    pub(super) fn append_relayed(&mut self, caller: Caller, records: Vec<Arc<Relayed>>) -> Result<(), Halt> {
        let (_, bytes_before) = self.tip()?;
        if !records.iter().all(|relayed| relayed.results.is_sound()) {
            return Err(Denial::Malformed.into());
        }
        // The other feed keeps them meanwhile, and in the end refuses the inputs that cause more.
        if !self.has_room_for_relayed() {
            return Err(Denial::Full.into());
        }
        for relayed in records {
            let tip = &self.writer.as_ref().ok_or(Denial::Retry)?.tip;
            if !tip.relays.has_taken(&relayed) || !Safeguard::Deduplication.is_on() {
                self.append(Body::Relayed(relayed))?;
            }
        }
        self.hold(caller, bytes_before, Answer::Done);
        Ok(())
    }
}
