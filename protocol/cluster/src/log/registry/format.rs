//! The registry's bytes, and those that format 1 stored.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dunlin_protocol::{FeedId, Offset, PeerId, Schema, StreamName, UnitId, UnitSpec};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{AppState, Opening, Registry, Start, Unit};
use crate::stored::{self, Stored};

impl Serialize for Registry {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Fields<'a>(#[serde(with = "Registry")] &'a Registry);
        stored::serialize(Fields(self), serializer)
    }
}

impl<'de> Deserialize<'de> for Registry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Fields(#[serde(with = "Registry")] Registry);
        Ok(match Stored::<Registry1, Fields>::deserialize(deserializer)? {
            Stored::Current(Fields(registry)) => registry,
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
                terms: None,
                protocol: 0,
            },
        })
    }
}

#[derive(Deserialize)]
struct Registry1 {
    next_unit: u64,
    apps: BTreeMap<Arc<str>, AppState>,
    units: BTreeMap<UnitId, Unit1>,
    starts: BTreeMap<Offset, (Arc<Start>, usize)>,
    streams: BTreeMap<StreamName, Arc<Schema>>,
    units_needing_ticks: usize,
    forgotten: BTreeSet<PeerId>,
    feeds: BTreeMap<FeedId, Opening>,
}

#[derive(Deserialize)]
struct Unit1 {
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
