//! Takes results to the feed that their stream lives on.
//!
//! Results commit on their unit's feed first, so that they are numbered and checked in one place. That feed's
//! writer then offers them to the other in order, which drops what it has, and notes in its own log how far it
//! has got. Until then they pin the log, as a checkpoint does.

use std::io;
use std::sync::Arc;

use dunlin_cluster::log::{Body, Record, Relayed};
use dunlin_cluster::wire::Denial;
use dunlin_protocol::{FeedId, Offset};

use super::Writer;
use crate::Safeguard;
use crate::feed::context::{CallError, Context};
use crate::feed::readers::scan;
use crate::feed::space::Space;

impl Writer {
    pub fn relay_targets(&self, cx: &Context) -> Vec<FeedId> {
        let pending = self.tip.relays.pending().iter();
        pending.filter(|(_, pending)| pending.start < cx.replica.ledger().end()).map(|(&to, _)| to).collect()
    }

    pub fn pending_for(
        &self,
        cx: &mut Context,
        to: FeedId,
    ) -> io::Result<Option<(Vec<Arc<Relayed>>, Offset)>> {
        let Some(pending) = self.tip.relays.pending().get(&to) else { return Ok(None) };
        let authority = self.authority(cx);
        let records = match scan(&mut cx.replica, pending.start, authority) {
            Ok(records) => records,
            Err(CallError::Disk(error)) => return Err(error),
            Err(CallError::Denied(_)) => return Ok(None),
        };
        let relayed = |record: &Arc<Record>| {
            let Body::Results(results) = &record.body else { return None };
            let results = Some(results.for_feed(to)).filter(|results| !results.events.is_empty())?;
            Some(Arc::new(Relayed { from: cx.feed, place: (record.stamp, record.offset), results }))
        };
        Ok(records.last().map(|last| (records.iter().filter_map(relayed).collect(), last.end())))
    }

    pub(super) fn append_relayed(
        &mut self,
        cx: &mut Context,
        records: Vec<Arc<Relayed>>,
        space: Space,
    ) -> Result<(), CallError> {
        if !records.iter().all(|relayed| relayed.results.is_sound()) {
            return Err(Denial::Malformed.into());
        }
        // The other feed keeps them meanwhile, and in the end refuses the inputs that cause more.
        if !space.has_room_for_relayed() || !self.has_room_for_backlog(cx, space)? {
            return Err(Denial::Full.into());
        }
        for relayed in records {
            if !self.tip.relays.has_taken(&relayed) || !Safeguard::Deduplication.is_on() {
                self.append(cx, Body::Relayed(relayed))?;
            }
        }
        Ok(())
    }
}
