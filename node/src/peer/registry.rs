//! This peer's copies of what runs, one for each feed. A writer pushes each committed control record to all,
//! and a peer that has missed one asks any peer that gossip shows to be ahead.

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::sync::Arc;

use dunlin_cluster::log::{Body, Control, Record, Registry, Start, Unit};
use dunlin_cluster::wire::{Message, RegistrySync};
use dunlin_dispatcher::unless_full;
use dunlin_protocol::{FeedId, PeerId, UnitId};

use super::Peer;
use super::feeds::ByFeed;
use crate::runner::Command;

const RECENT_RECORDS: usize = 64;
const REPAIR_INTERVAL_MS: u64 = 200;
/// The answer may be the whole registry, which takes a while.
const ANSWER_PATIENCE_MS: u64 = 500;

pub(super) struct Replica {
    pub state: Registry,
    /// The last records that were applied.
    recent: VecDeque<Arc<Record>>,
    /// Apps of which this feed's log may be behind: the catalog for `main`, and `main` for the others.
    pub unreconciled: BTreeSet<Arc<str>>,
    era: u64,
    segments: usize,
    repair_at_ms: u64,
    asked_until_ms: u64,
}

impl Replica {
    pub fn new(era: u64) -> Self {
        Self {
            state: Registry::default(),
            recent: VecDeque::new(),
            unreconciled: BTreeSet::new(),
            era,
            segments: 0,
            repair_at_ms: 0,
            asked_until_ms: 0,
        }
    }
}

/// Each unit is in the registry of its own feed.
impl ByFeed<Replica> {
    pub fn main(&self) -> &Registry {
        &self[FeedId::MAIN].state
    }

    pub fn all(&self) -> impl Iterator<Item = &Registry> {
        self.0.values().map(|replica| &replica.state)
    }

    pub fn revision(&self, feed: FeedId) -> u64 {
        self.0.get(&feed).map_or(0, |replica| replica.state.revision())
    }

    fn of(&self, id: UnitId) -> Option<&Registry> {
        self.0.get(&id.feed()).map(|replica| &replica.state)
    }

    pub fn unit(&self, id: UnitId) -> Option<&Unit> {
        self.of(id)?.unit(id)
    }

    pub fn active_unit(&self, id: UnitId) -> Option<&Unit> {
        self.of(id)?.active_unit(id)
    }

    pub fn has_ended(&self, id: UnitId) -> bool {
        self.of(id).is_some_and(|registry| registry.has_ended(id))
    }

    pub fn start_of(&self, id: UnitId) -> Option<&Arc<Start>> {
        self.of(id)?.start_of(self.unit(id)?)
    }

    pub fn live_units(&self) -> impl Iterator<Item = (UnitId, &Unit)> {
        self.all().flat_map(Registry::live_units)
    }

    /// Those that have not been stopped.
    pub fn units_of(&self, app: &str) -> impl Iterator<Item = (UnitId, &Unit)> {
        let ids = self.all().filter_map(move |registry| registry.app(app)).flat_map(|state| &state.units);
        ids.filter_map(|&id| Some((id, self.unit(id)?)))
    }
}

impl Peer {
    /// Takes note of what has changed in a feed.
    pub(super) fn follow_feed(&mut self, feed: FeedId) -> io::Result<()> {
        let (era, segments) = (self.feeds[feed].era(), self.feeds[feed].segments().len());
        if std::mem::replace(&mut self.registries[feed].era, era) != era {
            self.command(Command::Reset(feed, era));
            self.calls.begin_era(feed);
            self.ownership.give_up(feed);
            self.replace_registry(feed, self.feeds[feed].registry().clone());
            unless_full(self.update_members())?;
        }
        if std::mem::replace(&mut self.registries[feed].segments, segments) != segments {
            self.redirect_calls(feed);
            self.on_view_changed();
        }
        for (after_revision, record) in self.feeds[feed].take_controls() {
            if self.feeds[feed].is_writer() {
                let sync = RegistrySync::Records { after_revision, records: vec![record.clone()] };
                self.broadcast(&Message::Registry { feed, era, sync });
            }
            self.apply_controls(feed, after_revision, vec![record])?;
        }
        Ok(())
    }

    pub(super) fn on_registry(&mut self, from: PeerId, feed: FeedId, sync: RegistrySync) -> io::Result<()> {
        let Replica { state, recent, era, .. } = &self.registries[feed];
        let revision = state.revision();
        match sync {
            RegistrySync::Want { after_revision } if after_revision < revision => {
                let sync = match recent.len().checked_sub((revision - after_revision) as usize) {
                    Some(first) => RegistrySync::Records {
                        after_revision,
                        records: recent.range(first..).cloned().collect(),
                    },
                    None => RegistrySync::Whole(Box::new(state.clone())),
                };
                self.send(from, Message::Registry { feed, era: *era, sync });
            }
            RegistrySync::Records { after_revision, .. } if after_revision > revision => {
                self.want_registry(from, feed)
            }
            RegistrySync::Records { after_revision, records } => {
                self.apply_controls(feed, after_revision, records)?
            }
            RegistrySync::Whole(whole) if whole.revision() > revision => {
                self.replace_registry(feed, *whole);
                self.on_registry_changed(feed)?;
            }
            RegistrySync::Want { .. } | RegistrySync::Whole(_) => {}
        }
        Ok(())
    }

    pub(super) fn want_registry(&mut self, from: PeerId, feed: FeedId) {
        let replica = &mut self.registries[feed];
        if self.now.ms >= replica.asked_until_ms {
            replica.asked_until_ms = self.now.ms + ANSWER_PATIENCE_MS;
            let sync = RegistrySync::Want { after_revision: replica.state.revision() };
            self.send(from, Message::Registry { feed, era: self.feeds[feed].era(), sync });
        }
    }

    pub(super) fn repair_registry(&mut self, feed: FeedId) -> io::Result<()> {
        if self.now.ms < self.registries[feed].repair_at_ms {
            return Ok(());
        }
        self.registries[feed].repair_at_ms = self.now.ms + REPAIR_INTERVAL_MS;
        let (segments, revision) = (self.feeds[feed].segments().len() as u64, self.registries.revision(feed));
        if let Some(ahead) = self.any_peer(|peer| peer.replica_status(feed).segments > segments) {
            self.feeds[feed].ask_for_segments(ahead)?;
        }
        if self.feeds[feed].registry().revision() > revision {
            self.replace_registry(feed, self.feeds[feed].registry().clone());
            self.on_registry_changed(feed)?;
        } else if let Some(ahead) = self.any_peer(|peer| {
            peer.replica_status(feed).segments == segments && peer.replica_status(feed).revision > revision
        }) {
            self.want_registry(ahead, feed);
        }
        Ok(())
    }

    fn apply_controls(
        &mut self,
        feed: FeedId,
        after_revision: u64,
        records: Vec<Arc<Record>>,
    ) -> io::Result<()> {
        let Some(known) = self.registries.revision(feed).checked_sub(after_revision) else { return Ok(()) };
        if known as usize >= records.len() {
            return Ok(());
        }
        for record in records.into_iter().skip(known as usize) {
            let units = self.registries[feed].state.apply(&record);
            self.review(units.iter().copied());
            if let Body::Control(control) = &record.body
                && let Control::Change(change) = &**control
            {
                self.note_change_on_other_feeds(&change.app, change.other_feeds.as_deref());
                if change.receiver == self.me {
                    self.place_new(units);
                }
            }
            let recent = &mut self.registries[feed].recent;
            recent.push_back(record);
            recent.drain(..recent.len().saturating_sub(RECENT_RECORDS));
        }
        self.on_registry_changed(feed)
    }

    pub(super) fn replace_registry(&mut self, feed: FeedId, registry: Registry) {
        self.registries[feed].state = registry;
        self.registries[feed].recent.clear();
        self.doubt_all_apps();
        let placed = self.tables.placement.table.iter().map(|(&unit, _)| unit);
        let live = self.registries[feed].state.live_units().map(|(unit, _)| unit);
        let units = placed.chain(live).chain(self.ownership.units()).chain(self.adoption.units());
        self.review(units.filter(|unit| unit.feed() == feed).collect::<BTreeSet<_>>());
    }

    fn on_registry_changed(&mut self, feed: FeedId) -> io::Result<()> {
        self.registries[feed].asked_until_ms = 0;
        let main = self.registries.main();
        if self.membership.members.iter().any(|(&id, member)| !member.alive && main.has_forgotten(id)) {
            unless_full(self.update_members())?;
        }
        self.open_feeds()?;
        self.take_early_offers();
        self.reconcile()?;
        self.advance_waits()
    }
}
