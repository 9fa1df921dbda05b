//! The registry's bytes, those that format 1 stored, and its pages. In all of them a removed app is one like any other.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dunlin_protocol::{FeedId, Offset, PeerId, Schema, StreamName, UnitId, UnitSpec};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Additions, AppState, Index, Opening, Registry, Start, Unit};
use crate::collections::{SharedMap, specs};
use crate::pages::{Paged, Window};
use crate::stored::{self, Stored};

impl Serialize for Registry {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Fields<'a>(#[serde(with = "Registry")] &'a Registry);
        let mut unpacked = self.clone();
        for (app, tombstone) in self.removed.iter() {
            unpacked.add_streams(&tombstone.streams(&app));
            unpacked.apps.insert(app, tombstone.state);
        }
        stored::serialize(Fields(&unpacked), Some(&self.additions).filter(|it| !it.is_empty()), serializer)
    }
}

impl<'de> Deserialize<'de> for Registry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Fields(#[serde(with = "Registry")] Registry);
        let mut registry = match Stored::<Registry1, Fields, Additions>::deserialize(deserializer)? {
            Stored::Current(Fields(registry), additions) => Self { additions, ..registry },
            Stored::Format1(revision, old) => Self {
                revision,
                next_unit: old.next_unit,
                apps: old.apps,
                units: old.units.into_iter().map(|(id, unit)| (id, unit.into())).collect(),
                starts: old.starts,
                streams: old.streams,
                units_needing_ticks: old.units_needing_ticks,
                forgotten: old.forgotten,
                feeds: old.feeds,
                ..Self::default()
            },
        };
        registry.units.iter().for_each(|(&id, unit)| registry.index.count_unit(id, unit, 1));
        for (app, state) in std::mem::take(&mut registry.apps).iter() {
            registry.put_app(app, state.clone());
        }
        Ok(registry)
    }
}

impl Paged for Registry {
    fn version(&self) -> u64 {
        self.revision
    }

    fn page(&self, window: &mut Window) -> Self {
        Self {
            apps: window.take(&self.apps),
            units: window.take(&self.units),
            starts: window.take(&self.starts),
            streams: window.take(&self.streams),
            removed: self.removed.page(window),
            additions: self.additions.page(window),
            index: Index::default(),
            ..self.clone()
        }
    }

    fn absorb(&mut self, page: Self) {
        page.apps.iter().for_each(|(app, state)| self.put_app(app, state.clone()));
        page.units.iter().for_each(|(&id, unit)| self.put_unit(id, unit.clone()));
        self.starts.extend(page.starts.iter());
        self.streams.extend(page.streams.iter());
        self.removed.absorb(&page.removed);
        self.additions.absorb(page.additions);
        self.index.named_feeds.extend(page.index.named_feeds);
    }
}

#[derive(Deserialize)]
struct Registry1 {
    next_unit: u64,
    apps: SharedMap<Arc<str>, AppState>,
    units: BTreeMap<UnitId, Unit1>,
    starts: SharedMap<Offset, (Arc<Start>, usize)>,
    streams: SharedMap<StreamName, Arc<Schema>>,
    units_needing_ticks: usize,
    forgotten: BTreeSet<PeerId>,
    feeds: BTreeMap<FeedId, Opening>,
}

#[derive(Deserialize)]
struct Unit1 {
    #[serde(deserialize_with = "specs::one")]
    spec: Arc<UnitSpec>,
    first_offset: Offset,
    stopped: bool,
    paused: bool,
    pause_revision: u64,
    failure: Option<Box<str>>,
}

impl From<Unit1> for Unit {
    fn from(Unit1 { spec, first_offset, stopped, paused, pause_revision, failure }: Unit1) -> Self {
        let is_given_up = failure.is_some();
        let paused = paused || is_given_up;
        Self {
            spec,
            first_offset,
            stopped,
            paused,
            pause_revision,
            resumptions: 0,
            failure,
            is_given_up,
            limits: None,
        }
    }
}
