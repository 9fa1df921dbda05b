//! Keeps the copies of the registries current. A writer pushes each committed control record to all, and a peer that
//! has missed one asks any peer that gossip shows to be ahead.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use dunlin_cluster::log::{Body, Control, Record, Registry};
use dunlin_cluster::wire::{Message, RegistrySync};
use dunlin_dispatcher::Feed;
use dunlin_protocol::{FeedId, PeerId};

use super::{Change, Feeds};
use crate::peer::effects::{Effect, Effects};
use crate::peer::membership::Membership;

const RECENT_RECORDS: usize = 64;
const REPAIR_INTERVAL_MS: u64 = 200;
/// The answer may be the whole registry, which takes a while.
const ANSWER_PATIENCE_MS: u64 = 500;

pub(super) struct RegistryCopy {
    pub state: Registry,
    /// The last records that were applied.
    recent: VecDeque<Arc<Record>>,
    /// Those of the log, when it was last looked at.
    era: u64,
    segments: usize,
    repair_at_ms: u64,
    asked_until_ms: u64,
}

impl RegistryCopy {
    pub fn of(log: &Feed) -> Self {
        let (state, era) = (log.registry().clone(), log.era());
        Self { state, recent: VecDeque::new(), era, segments: 0, repair_at_ms: 0, asked_until_ms: 0 }
    }

    /// What a peer lacks that has come as far as `after_revision`.
    fn since(&self, after_revision: u64) -> Option<RegistrySync> {
        let missing = self.state.revision().checked_sub(after_revision).filter(|&missing| missing > 0)?;
        Some(match self.recent.len().checked_sub(missing as usize) {
            Some(first) => RegistrySync::Records {
                after_revision,
                records: self.recent.range(first..).cloned().collect(),
            },
            None => RegistrySync::Whole(Box::new(self.state.clone())),
        })
    }

    /// Applies those of the records that are news. It leaves them all if they would leave a gap.
    fn apply(&mut self, after_revision: u64, records: Vec<Arc<Record>>) -> Vec<Change> {
        let (known, mut changes) = (self.state.revision().checked_sub(after_revision), Vec::new());
        for record in records.into_iter().skip(known.map_or(usize::MAX, |known| known as usize)) {
            let units = self.state.apply(&record);
            changes.push(Change::Units(units.clone()));
            if let Body::Control(control) = &record.body
                && let Control::Change(change) = &**control
            {
                let (app, other_feeds) = (change.app.clone(), change.other_feeds.clone());
                changes.push(Change::App { app, other_feeds, receiver: change.receiver, units });
            }
            self.recent.push_back(record);
            self.recent.drain(..self.recent.len().saturating_sub(RECENT_RECORDS));
        }
        if !changes.is_empty() {
            self.asked_until_ms = 0;
            changes.push(Change::Revised);
        }
        changes
    }

    fn replace(&mut self, feed: FeedId, state: Registry) -> [Change; 2] {
        (self.state, self.recent, self.asked_until_ms) = (state, VecDeque::new(), 0);
        [Change::Replaced(feed), Change::Revised]
    }
}

impl Feeds {
    /// Takes note of what has changed in the logs, and passes on what they have to say.
    pub fn follow_logs(&mut self, effects: &mut Effects) {
        for ((&feed, log), copy) in self.logs.iter_mut().zip(self.registries.values_mut()) {
            let (era, segments) = (log.era(), log.segments().len());
            if std::mem::replace(&mut copy.era, era) != era {
                self.changes.push_back(Change::Era(feed));
                self.changes.extend(copy.replace(feed, log.registry().clone()));
            }
            if std::mem::replace(&mut copy.segments, segments) != segments {
                self.changes.push_back(Change::Segment(feed));
            }
            for (after_revision, record) in log.take_controls() {
                if log.is_writer() {
                    let sync = RegistrySync::Records { after_revision, records: vec![record.clone()] };
                    effects.push(Effect::Broadcast(Message::Registry { feed, era, sync }));
                }
                self.changes.extend(copy.apply(after_revision, vec![record]));
            }
            log.take_messages().into_iter().for_each(|(to, message)| effects.send(to, message));
        }
    }

    pub fn on_registry(&mut self, from: PeerId, feed: FeedId, sync: RegistrySync, effects: &mut Effects) {
        let Some(copy) = self.registries.get_mut(&feed) else { return };
        match sync {
            RegistrySync::Want { after_revision } => {
                if let Some(sync) = copy.since(after_revision) {
                    effects.send(from, Message::Registry { feed, era: copy.era, sync });
                }
            }
            RegistrySync::Records { after_revision, .. } if after_revision > copy.state.revision() => {
                self.ask_for_registry(from, feed, effects);
            }
            RegistrySync::Records { after_revision, records } => {
                self.changes.extend(copy.apply(after_revision, records))
            }
            RegistrySync::Whole(whole) if whole.revision() > copy.state.revision() => {
                self.changes.extend(copy.replace(feed, *whole));
            }
            RegistrySync::Whole(_) => {}
        }
    }

    pub fn ask_for_registry(&mut self, ahead: PeerId, feed: FeedId, effects: &mut Effects) {
        if let Some(copy) = self.registries.get_mut(&feed).filter(|copy| self.now.ms >= copy.asked_until_ms) {
            copy.asked_until_ms = self.now.ms + ANSWER_PATIENCE_MS;
            let sync = RegistrySync::Want { after_revision: copy.state.revision() };
            effects.send(ahead, Message::Registry { feed, era: copy.era, sync });
        }
    }

    /// Catches up with this peer's own log, or with a peer that gossip shows to be ahead.
    pub fn repair(&mut self, feed: FeedId, membership: &Membership, effects: &mut Effects) -> io::Result<()> {
        let due = self.registries.get_mut(&feed).filter(|copy| self.now.ms >= copy.repair_at_ms);
        let Some((copy, log)) = due.zip(self.logs.get_mut(&feed)) else { return Ok(()) };
        copy.repair_at_ms = self.now.ms + REPAIR_INTERVAL_MS;
        let (segments, revision) = (log.segments().len() as u64, copy.state.revision());
        if let Some(ahead) =
            membership.any_other(&mut self.rng, |it| it.replica_status(feed).segments > segments)
        {
            log.ask_for_segments(ahead)?;
        }
        if log.registry().revision() > revision {
            self.changes.extend(copy.replace(feed, log.registry().clone()));
        } else if let Some(ahead) = membership.any_other(&mut self.rng, |peer| {
            let status = peer.replica_status(feed);
            status.segments == segments && status.revision > revision
        }) {
            self.ask_for_registry(ahead, feed, effects);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::peer::fixture::{self, record};

    fn forgettings(count: u64) -> Vec<Arc<Record>> {
        (0..count).map(|peer| record(Control::Forgot(PeerId(peer)))).collect()
    }

    fn empty() -> RegistryCopy {
        RegistryCopy::of(&fixture::view(&[]).feeds[FeedId::MAIN])
    }

    #[test]
    fn records_count_once_and_only_in_order() {
        let mut copy = empty();
        let mut revision_after = |after_revision, count| {
            copy.apply(after_revision, forgettings(count));
            copy.state.revision()
        };
        assert_eq!(
            [(0, 2), (0, 2), (3, 1), (1, 3)].map(|(after, count)| revision_after(after, count)),
            [2, 2, 2, 4]
        );
    }

    #[test]
    fn a_peer_is_sent_the_records_that_it_lacks_or_all_if_they_are_gone() {
        let mut copy = empty();
        copy.apply(0, forgettings(100));
        assert_eq!(copy.since(100), None);
        assert!(matches!(copy.since(97), Some(RegistrySync::Records { records, .. }) if records.len() == 3));
        assert!(matches!(copy.since(1), Some(RegistrySync::Whole(whole)) if whole.revision() == 100));
    }
}
