//! As a feed's writer, offers other feeds the results that are for their streams, one call at a time.

use std::collections::BTreeMap;
use std::io;

use dunlin_cluster::wire::{Answer, Call, Denial};
use dunlin_protocol::{FeedId, Offset};

use super::Feeds;
use crate::peer::calls::Purpose;
use crate::peer::effects::Effects;

/// By source and destination: the source's era, and the offset that the open call goes up to.
#[derive(Default)]
pub(in crate::peer) struct Relays(BTreeMap<(FeedId, FeedId), (u64, Offset)>);

impl Relays {
    /// A feed `is_reconciled` once it has followed all edits, so that an app's sinks start before its results arrive.
    pub fn send(
        &mut self,
        from: FeedId,
        feeds: &mut Feeds,
        is_reconciled: impl Fn(FeedId) -> bool,
        effects: &mut Effects,
    ) -> io::Result<()> {
        for to in feeds[from].relay_targets() {
            if feeds.get(to).is_some()
                && (to == FeedId::MAIN || is_reconciled(to))
                && !self.0.contains_key(&(from, to))
                && let Some((records, through)) = feeds[from].pending_for(to)?
            {
                self.0.insert((from, to), (feeds[from].era(), through));
                effects.call(to, Purpose::Relay(from), Call::Relay(records));
            }
        }
        Ok(())
    }

    pub fn on_answer(
        &mut self,
        (from, to): (FeedId, FeedId),
        answer: &Result<Answer, Denial>,
        feeds: &mut Feeds,
    ) -> io::Result<()> {
        match (self.0.remove(&(from, to)), answer) {
            (Some((era, through)), Ok(Answer::Done)) if feeds.is_in_era(from, era) => {
                feeds[from].note_delivered(to, through)
            }
            _ => Ok(()),
        }
    }
}
