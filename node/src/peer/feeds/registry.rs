//! Keeps the copies of the registries current. A writer pushes each committed control record to all, and a peer that
//! has missed one asks any peer that gossip shows to be ahead. That sends a page of records, or if it no longer has
//! them, the [pages](dunlin_cluster::pages) of a snapshot.

use std::io;
use std::sync::Arc;

use dunlin_cluster::crdt::Version;
use dunlin_cluster::log::{AppChange, Body, Control, Record, Registry};
use dunlin_cluster::pages::{Download, Snapshots};
use dunlin_cluster::wire::{Message, RegistrySync, SnapshotPage};
use dunlin_dispatcher::Feed;
use dunlin_protocol::{FeedId, PeerId};

use super::recent::RecentRecords;
use super::{Change, Feeds};
use crate::peer::effects::{Effect, Effects};
use crate::peer::membership::Membership;

const REPAIR_INTERVAL_MS: u64 = 200;
const ANSWER_PATIENCE_MS: u64 = 500;

pub(super) struct RegistryCopy {
    pub state: Registry,
    recent: RecentRecords,
    snapshots: Snapshots<Registry>,
    download: Download<Registry>,
    /// Those of the log, when it was last looked at.
    era: u64,
    segments: usize,
    repair_at_ms: u64,
    asked_until_ms: u64,
}

impl RegistryCopy {
    pub fn of(log: &Feed) -> Self {
        let (state, era) = (log.registry().clone(), log.era());
        let (recent, snapshots, download) = Default::default();
        Self { state, recent, snapshots, download, era, segments: 0, repair_at_ms: 0, asked_until_ms: 0 }
    }

    /// The first page of what a peer lacks that has come as far as `after_revision`.
    fn since(&mut self, after_revision: u64, page_bytes: usize, now_ms: u64) -> Option<RegistrySync> {
        let missing = self.state.revision().checked_sub(after_revision).filter(|&missing| missing > 0)?;
        if let Some(records) = self.recent.page(missing, page_bytes, now_ms) {
            return (!records.is_empty()).then_some(RegistrySync::Records { after_revision, records });
        }
        let page = self.snapshots.first(&self.state, self.state.revision() - self.recent.len());
        Some(if page.is_only() {
            RegistrySync::Whole(page.content.into())
        } else {
            RegistrySync::Page(page.into())
        })
    }

    /// Applies those of the records that are news. It leaves them all if they would leave a gap.
    fn apply(
        &mut self,
        after_revision: u64,
        records: Vec<Arc<Record>>,
        page_bytes: usize,
        now_ms: u64,
    ) -> Vec<Change> {
        let (known, mut changes) = (self.state.revision().checked_sub(after_revision), Vec::new());
        for record in records.into_iter().skip(known.map_or(usize::MAX, |known| known as usize)) {
            let Body::Control(control) = &record.body else { break };
            let units = self.state.apply(&record);
            changes.push(Change::Units(units.clone()));
            match &**control {
                Control::Change(AppChange { app, receiver, .. })
                | Control::Refused { app, version: Version { peer: receiver, .. }, .. } => {
                    changes.push(Change::App { app: app.clone(), receiver: *receiver, units });
                }
                _ => {}
            }
            let needed = self.snapshots.oldest_version().map_or(0, |oldest| self.state.revision() - oldest);
            self.recent.push(record, needed, page_bytes, now_ms);
        }
        if !changes.is_empty() {
            self.asked_until_ms = 0;
            changes.push(Change::Revised);
        }
        changes
    }

    fn replace(&mut self, feed: FeedId, state: Registry) -> [Change; 2] {
        (self.state, self.asked_until_ms) = (state, 0);
        (self.recent, self.download) = Default::default();
        self.snapshots.clear();
        [Change::Replaced(feed), Change::Revised]
    }

    fn ask_for_page(&mut self, feed: FeedId, now_ms: u64, effects: &mut Effects) {
        if let Some((source, at)) = self.download.due(now_ms) {
            effects.send(source, Message::Registry { feed, era: self.era, sync: RegistrySync::WantPage(at) });
        }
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
                self.changes.extend(copy.apply(after_revision, vec![record], self.page_bytes, self.now.ms));
            }
            log.take_messages().into_iter().for_each(|(to, message)| effects.send(to, message));
        }
    }

    pub fn on_registry(&mut self, from: PeerId, feed: FeedId, sync: RegistrySync, effects: &mut Effects) {
        let Some(copy) = self.registries.get_mut(&feed) else { return };
        let (era, page_bytes, now_ms) = (copy.era, self.page_bytes, self.now.ms);
        let mut answer = |sync: Option<_>| {
            sync.into_iter().for_each(|sync| effects.send(from, Message::Registry { feed, era, sync }))
        };
        match sync {
            RegistrySync::Want { after_revision } => answer(copy.since(after_revision, page_bytes, now_ms)),
            RegistrySync::WantPage(at) => {
                answer(copy.snapshots.page(at).map(|it| RegistrySync::Page(it.into())))
            }
            RegistrySync::Records { after_revision, .. } if after_revision > copy.state.revision() => {
                self.ask_for_registry(from, feed, effects);
            }
            RegistrySync::Records { after_revision, records } => {
                // A writer pushes one at a time, so several are a page, and more may follow.
                let is_page = records.len() > 1;
                self.changes.extend(copy.apply(after_revision, records, page_bytes, now_ms));
                if is_page {
                    self.ask_for_registry(from, feed, effects);
                }
            }
            RegistrySync::Whole(whole) => {
                self.on_page(from, feed, SnapshotPage::only(whole.revision(), *whole), effects)
            }
            RegistrySync::Page(page) => self.on_page(from, feed, *page, effects),
        }
    }

    fn on_page(&mut self, from: PeerId, feed: FeedId, page: SnapshotPage<Registry>, effects: &mut Effects) {
        let is_news = |copy: &&mut RegistryCopy| page.content.revision() > copy.state.revision();
        let Some(copy) = self.registries.get_mut(&feed).filter(is_news) else { return };
        let whole = copy.download.add(from, page, self.now.ms);
        copy.ask_for_page(feed, self.now.ms, effects);
        if let Some(whole) = whole {
            self.changes.extend(copy.replace(feed, whole));
            self.ask_for_registry(from, feed, effects);
        }
    }

    pub fn ask_for_registry(&mut self, ahead: PeerId, feed: FeedId, effects: &mut Effects) {
        let is_free =
            |copy: &&mut RegistryCopy| self.now.ms >= copy.asked_until_ms && !copy.download.is_running();
        if let Some(copy) = self.registries.get_mut(&feed).filter(is_free) {
            copy.asked_until_ms = self.now.ms + ANSWER_PATIENCE_MS;
            let sync = RegistrySync::Want { after_revision: copy.state.revision() };
            effects.send(ahead, Message::Registry { feed, era: copy.era, sync });
        }
    }

    /// Catches up with this peer's own log, or with a peer that gossip shows to be ahead.
    pub fn repair(&mut self, feed: FeedId, membership: &Membership, effects: &mut Effects) -> io::Result<()> {
        let page_bytes = self.snapshot_page_bytes();
        let due = self.registries.get_mut(&feed).filter(|copy| self.now.ms >= copy.repair_at_ms);
        let Some((copy, log)) = due.zip(self.logs.get_mut(&feed)) else { return Ok(()) };
        copy.repair_at_ms = self.now.ms + REPAIR_INTERVAL_MS;
        copy.snapshots.tick(self.now.ms, page_bytes);
        copy.ask_for_page(feed, self.now.ms, effects);
        if log.registry().revision() == copy.state.revision() && log.era() == copy.era {
            // The two are equal unless a faulty peer has sent other records, and from now on share their memory.
            if !copy.state.has_same_units(log.registry()) {
                self.changes.extend([Change::Replaced(feed), Change::Revised]);
            }
            copy.state = log.registry().clone();
        }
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
            copy.apply(after_revision, forgettings(count), 640, 0);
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
        copy.apply(0, forgettings(1_000), 640, 0);
        let mut since = |revision| copy.since(revision, 640, 0);
        assert_eq!(since(1_000), None);
        assert!(matches!(since(997), Some(RegistrySync::Records { records, .. }) if records.len() == 3));
        assert!(matches!(since(900), Some(RegistrySync::Records { records, .. }) if records.len() == 64));
        assert!(matches!(since(1), Some(RegistrySync::Whole(whole)) if whole.revision() == 1_000));
    }
}
