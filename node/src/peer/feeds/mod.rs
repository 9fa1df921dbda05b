//! This peer's replica of each feed: its part in the log, if only as one who knows where to ask, and its copy of the
//! registry of what runs.

mod opening;
mod recent;
mod registry;
mod relays;
mod tables;

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use dunlin_cluster::gossip::{Members, ReplicaStatus};
use dunlin_cluster::log::{Registry, Segment, Unit};
use dunlin_cluster::wire::SnapshotPage;
use dunlin_dispatcher::{Disk, Feed, FeedConfig, Now, PrefixedDisk, Router};
use dunlin_protocol::{FeedId, PeerId, UnitId, UnitSpec};
pub(super) use opening::request_openings;
use registry::RegistryCopy;
pub(super) use relays::Relays;

use super::config::PeerConfig;
use super::membership::PeerStanding;
use crate::runner::Assignment;

pub(super) struct Feeds {
    me: PeerId,
    /// No feed is ever taken away, so indexing by one of [`Feeds::ids`] cannot fail.
    logs: BTreeMap<FeedId, Feed>,
    registries: BTreeMap<FeedId, RegistryCopy>,
    pub names: BTreeMap<FeedId, Arc<str>>,
    changes: VecDeque<Change>,
    /// The revision of `main` whose feeds have all been added.
    added_at: Option<u64>,
    disk: Arc<dyn Disk>,
    config: FeedConfig,
    page_bytes: usize,
    now: Now,
    rng: fastrand::Rng,
}

/// What the other parts must take note of.
#[derive(Debug)]
pub(super) enum Change {
    /// The feed is new to this process, or a recovery has made void what was known of it.
    Era(FeedId),
    /// The feed has another writer or other keepers.
    Segment(FeedId),
    /// These units have started, paused, resumed or ended.
    Units(Vec<UnitId>),
    /// An edit has been applied or refused. `receiver` finds the first owners of `units`.
    App { app: Arc<str>, receiver: PeerId, units: Vec<UnitId> },
    /// Anything in this feed's registry may have changed.
    Replaced(FeedId),
    /// It follows the changes that a registry's new revision has brought.
    Revised,
}

impl Index<FeedId> for Feeds {
    type Output = Feed;

    fn index(&self, feed: FeedId) -> &Feed {
        &self.logs[&feed]
    }
}

impl IndexMut<FeedId> for Feeds {
    fn index_mut(&mut self, feed: FeedId) -> &mut Feed {
        self.logs.get_mut(&feed).expect("no feed is ever taken away")
    }
}

impl Feeds {
    /// Opens `main`, and all other feeds that are on the disk.
    pub fn open(
        me: PeerId,
        disk: Arc<dyn Disk>,
        config: &PeerConfig,
        now: Now,
        rng: fastrand::Rng,
    ) -> io::Result<Self> {
        let page_bytes = config.page_bytes;
        let config = FeedConfig {
            retain_bytes: config.retain_bytes,
            max_bytes: config.max_log_bytes,
            reserve_bytes: config.reserve_bytes,
        };
        let (logs, registries, names, changes) = Default::default();
        let mut feeds =
            Self { me, logs, registries, names, changes, added_at: None, disk, config, page_bytes, now, rng };
        for name in [FeedId::MAIN_NAME.into()].into_iter().chain(PrefixedDisk::feeds(&*feeds.disk)?) {
            feeds.add(&name)?;
        }
        Ok(feeds)
    }

    /// Opens a feed's files, unless they are open.
    pub fn add(&mut self, name: &Arc<str>) -> io::Result<FeedId> {
        let id = FeedId::of(name);
        if !self.logs.contains_key(&id) {
            let disk = PrefixedDisk::of(&self.disk, name);
            let log = Feed::open(id, self.me, disk, self.config, self.now, self.rng.u64(..))?;
            self.registries.insert(id, RegistryCopy::of(&log));
            self.logs.insert(id, log);
            self.names.insert(id, name.clone());
            self.changes.extend([Change::Era(id), Change::Replaced(id)]);
        }
        Ok(id)
    }

    pub fn take_change(&mut self) -> Option<Change> {
        self.changes.pop_front()
    }

    pub fn set_time(&mut self, now: Now) {
        self.now = now;
        self.logs.values_mut().for_each(|log| log.set_time(now));
    }

    /// `main` comes first.
    pub fn ids(&self) -> Vec<FeedId> {
        self.logs.keys().copied().collect()
    }

    pub fn get(&self, feed: FeedId) -> Option<&Feed> {
        self.logs.get(&feed)
    }

    pub fn logs(&self) -> impl Iterator<Item = &Feed> {
        self.logs.values()
    }

    pub fn logs_mut(&mut self) -> impl Iterator<Item = &mut Feed> {
        self.logs.values_mut()
    }

    /// A log, and what it must be shown of the rest of the peer.
    pub fn viewed<'a>(
        &'a mut self,
        feed: FeedId,
        members: &'a Members,
        router: &'a Router,
    ) -> (&'a mut Feed, dunlin_dispatcher::View<'a>) {
        let (main, page_bytes) = (&self.registries[&FeedId::MAIN].state, self.snapshot_page_bytes());
        let log = self.logs.get_mut(&feed).expect("no feed is ever taken away");
        (log, dunlin_dispatcher::View { members, router, page_bytes, main })
    }

    /// None while the cluster's protocol has no pages of snapshots.
    fn snapshot_page_bytes(&self) -> Option<usize> {
        (self.main().protocol() >= SnapshotPage::<Registry>::PROTOCOL).then_some(self.page_bytes)
    }

    pub fn segment(&self, feed: FeedId) -> Option<&Segment> {
        self.get(feed)?.segments().last()
    }

    pub fn writer(&self, feed: FeedId) -> Option<PeerId> {
        self.segment(feed).map(|segment| segment.writer)
    }

    pub fn is_in_era(&self, feed: FeedId, era: u64) -> bool {
        self.get(feed).is_some_and(|log| log.era() == era)
    }

    pub fn standing(&self, peer: PeerId) -> PeerStanding {
        if self.logs().any(|log| log.has_lost(peer)) {
            PeerStanding::Lost
        } else if self.main().has_forgotten(peer) {
            PeerStanding::Forgotten
        } else {
            PeerStanding::Member
        }
    }

    pub fn statuses(&self) -> BTreeMap<FeedId, ReplicaStatus> {
        let status = |(&id, log): (&FeedId, &Feed)| {
            let status = ReplicaStatus {
                segments: log.segments().len() as u64,
                revision: self.revision(id),
                writes: self.writer(id) == Some(self.me),
                keeps: log.is_keeper(),
                filled: log.is_filled(),
                full: !log.has_room(),
            };
            (id, status)
        };
        self.logs.iter().map(status).collect()
    }
}

/// Each unit is in the registry of its own feed.
impl Feeds {
    pub fn registry(&self, feed: FeedId) -> Option<&Registry> {
        self.registries.get(&feed).map(|copy| &copy.state)
    }

    pub fn main(&self) -> &Registry {
        &self.registries[&FeedId::MAIN].state
    }

    /// In the order of [`Feeds::ids`].
    pub fn registries(&self) -> impl Iterator<Item = &Registry> {
        self.registries.values().map(|copy| &copy.state)
    }

    pub fn revision(&self, feed: FeedId) -> u64 {
        self.registry(feed).map_or(0, Registry::revision)
    }

    pub fn unit(&self, id: UnitId) -> Option<&Unit> {
        self.registry(id.feed())?.unit(id)
    }

    /// That of a unit that some node should be running.
    pub fn active_spec(&self, id: UnitId) -> Option<&Arc<UnitSpec>> {
        self.registry(id.feed())?.active_unit(id).map(|unit| &unit.spec)
    }

    /// None unless some node should be running the unit.
    pub fn assignment(&self, id: UnitId) -> Option<Assignment> {
        let registry = self.registry(id.feed())?;
        registry.active_unit(id).and_then(|_| Assignment::of(id, registry))
    }

    pub fn has_ended(&self, id: UnitId) -> bool {
        self.registry(id.feed()).is_some_and(|registry| registry.has_ended(id))
    }

    pub fn live_units(&self) -> impl Iterator<Item = UnitId> {
        self.registries().flat_map(Registry::live_units).map(|(id, _)| id)
    }

    /// Those that have not been stopped.
    pub fn units_of(&self, app: &str) -> impl Iterator<Item = (UnitId, &Unit)> {
        let ids =
            self.registries().filter_map(move |registry| registry.app(app)).flat_map(|state| &state.units);
        ids.filter_map(|&id| Some((id, self.unit(id)?)))
    }

    pub fn unit_name(&self, id: UnitId) -> Option<String> {
        self.registry(id.feed())?.unit_name(id)
    }
}
