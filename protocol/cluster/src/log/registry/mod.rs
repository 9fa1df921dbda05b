//! What runs, as the log's control records have it. The catalog is intent, and this is fact.
//!
//! A clone shares its memory with the original, and a record costs what it changes.

mod additions;
mod apply;
mod estates;
mod evolve;
mod format;
mod history;
mod index;
mod inherit;
mod reconcile;
mod removed;
mod tables;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use additions::Additions;
pub use estates::Estate;
pub use history::History;
use index::Index;
pub use removed::RemovedApps;
use serde::{Deserialize, Serialize};

use super::{AppChange, Opening, OtherFeeds, QueryLimits, Record, Terms};
use crate::collections::SharedMap;
use crate::crdt::Version;
use dunlin_protocol::{FeedId, Offset, PeerId, Schema, StreamName, Timestamp, UnitId, UnitSpec};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub struct Registry {
    revision: u64,
    next_unit: u64,
    apps: SharedMap<Arc<str>, AppState>,
    units: SharedMap<UnitId, Unit>,
    /// With the number of their units that are left.
    starts: SharedMap<Offset, (Arc<Start>, usize)>,
    /// A stream outlives its apps, so that it can still be written and read. Those of removed apps are in `removed`.
    streams: SharedMap<StreamName, Arc<Schema>>,
    units_needing_ticks: usize,
    forgotten: BTreeSet<PeerId>,
    feeds: BTreeMap<FeedId, Opening>,
    terms: Option<Terms>,
    /// The cluster's version of the protocol, or 0 before the first record of it.
    protocol: u8,
    #[serde(skip)]
    additions: Additions,
    #[serde(skip)]
    removed: RemovedApps,
    #[serde(skip)]
    index: Index,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AppState {
    /// The last edit of the catalog that was applied or refused.
    pub version: Version,
    pub refusal: Option<String>,
    /// After an edit of one query, only the cluster-wide ones.
    pub streams: Vec<Arc<Schema>>,
    /// Those that have not been stopped, in ascending order.
    pub units: Vec<UnitId>,
    /// The queries that the last applied version started and stopped.
    pub started: usize,
    pub stopped: usize,
    pub other_feeds: Option<Arc<OtherFeeds>>,
}

impl AppState {
    fn blank(version: Version) -> Self {
        let (streams, units) = Default::default();
        Self { version, refusal: None, streams, units, started: 0, stopped: 0, other_feeds: None }
    }
}

/// What the units of one start record share.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Start {
    pub app: Arc<str>,
    pub prelude: Arc<str>,
    pub receiver: PeerId,
    /// The first offset that the units read, and the time at which they begin.
    pub from: Offset,
    pub stamp: Timestamp,
}

impl Start {
    pub fn of(record: &Record, change: &AppChange) -> Self {
        let (from, stamp) = change.backdated.unwrap_or((record.end(), record.stamp));
        Self {
            app: change.app.clone(),
            prelude: change.prelude.clone(),
            receiver: change.receiver,
            from,
            stamp,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unit {
    #[serde(deserialize_with = "crate::collections::specs::one")]
    pub spec: Arc<UnitSpec>,
    /// The end of its start record.
    pub first_offset: Offset,
    /// It still has to run up to its stop record.
    pub stopped: bool,
    pub paused: bool,
    /// The revision that its last pause, failure or resumption led to.
    pub pause_revision: u64,
    /// Tells a copy that began before the last resumption from one that began after it.
    pub resumptions: u32,
    /// Why it is paused or given up, unless an operator has paused it.
    pub failure: Option<Box<str>>,
    pub is_given_up: bool,
    /// None only for a unit of format 1, until the first record of terms.
    pub limits: Option<QueryLimits>,
}

impl Registry {
    /// How many control records have been applied.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// None for one that has been removed.
    pub fn app(&self, name: &str) -> Option<&AppState> {
        self.apps.get(name)
    }

    pub fn apps(&self) -> impl Iterator<Item = (&Arc<str>, &AppState)> {
        self.apps.iter()
    }

    /// Those whose names sort at or after `name`.
    pub fn apps_from<'a>(&'a self, name: &'a str) -> impl Iterator<Item = (&'a Arc<str>, &'a AppState)> {
        self.apps.iter_from(move |app| **app < *name)
    }

    /// That of a removed app too.
    pub fn last_state(&self, app: &str) -> Option<Cow<'_, AppState>> {
        self.app(app).map(Cow::Borrowed).or_else(|| Some(Cow::Owned(self.removed.get(app)?.state)))
    }

    pub fn removed(&self) -> &RemovedApps {
        &self.removed
    }

    /// The apps that have ever used a further feed, removed ones too. It visits every app.
    pub fn apps_on_further_feeds(&self) -> impl Iterator<Item = Arc<str>> {
        let present =
            self.apps().filter(|(_, state)| state.other_feeds.is_some()).map(|(app, _)| app.clone());
        let removed = self.removed.iter().take_while(|_| !self.index.named_feeds.is_empty());
        present.chain(removed.filter_map(|(app, tombstone)| tombstone.state.other_feeds.map(|_| app)))
    }

    /// The apps whose last edit was refused, each with the reason.
    pub fn refusals(&self) -> impl Iterator<Item = (&Arc<str>, &str)> {
        self.index.refused.keys().filter_map(|app| Some((app, self.app(app)?.refusal.as_deref()?)))
    }

    /// Those that have failed or been given up, and that no edit has stopped.
    pub fn failed_units(&self) -> impl Iterator<Item = UnitId> {
        self.index.failed.keys().copied()
    }

    /// Those that have yet to reach their stop record.
    pub fn stopped_units(&self) -> impl Iterator<Item = UnitId> {
        self.index.stopped.keys().copied()
    }

    pub fn connector_count(&self) -> usize {
        self.index.connectors
    }

    /// Whether a unit that is not stopped inserts into this cluster-wide stream.
    pub fn is_written(&self, stream: &str) -> bool {
        self.index.flows.is_written(stream)
    }

    /// Those with this id or a higher one, stopped ones too.
    pub fn units_from(&self, first: UnitId) -> impl Iterator<Item = (UnitId, &Unit)> {
        self.units.iter_from(move |&id| id < first).map(|(&id, unit)| (id, unit))
    }

    pub fn unit(&self, id: UnitId) -> Option<&Unit> {
        self.units.get(&id)
    }

    /// A unit that has results yet to give.
    pub fn live_unit(&self, id: UnitId) -> Option<&Unit> {
        self.unit(id).filter(|unit| !unit.is_given_up)
    }

    /// A unit that some node should be running.
    pub fn active_unit(&self, id: UnitId) -> Option<&Unit> {
        self.live_unit(id).filter(|unit| !unit.paused)
    }

    pub fn live_units(&self) -> impl Iterator<Item = (UnitId, &Unit)> {
        self.units.iter().filter(|(_, unit)| !unit.is_given_up).map(|(&id, unit)| (id, unit))
    }

    /// Whether the same units are to run. It skips what the two share.
    pub fn has_same_units(&self, other: &Self) -> bool {
        let state = |unit: &Unit| (unit.paused, unit.is_given_up, unit.first_offset);
        let is_same = |(&id, unit): (&UnitId, &Unit)| other.unit(id).map(state) == Some(state(unit));
        self.units.len() == other.units.len() && self.units.iter_unshared(&other.units).all(is_same)
    }

    /// Whether the unit has started and will never run again.
    pub fn has_ended(&self, id: UnitId) -> bool {
        id.0 < self.next_unit && self.live_unit(id).is_none()
    }

    /// A unit goes by its app and the name of its first query.
    pub fn unit_name(&self, id: UnitId) -> Option<String> {
        let unit = self.unit(id)?;
        Some(format!("{}/{}", self.start_of(unit)?.app, unit.spec.labels().next()?))
    }

    pub fn start_of(&self, unit: &Unit) -> Option<&Arc<Start>> {
        self.starts.get(&unit.first_offset).map(|(start, _)| start)
    }

    /// But for those that belong to removed apps.
    pub fn streams(&self) -> &SharedMap<StreamName, Arc<Schema>> {
        &self.streams
    }

    pub fn stream(&self, name: &StreamName) -> Option<Arc<Schema>> {
        self.streams.get(name).cloned().or_else(|| self.removed.stream(name))
    }

    pub fn has_forgotten(&self, peer: PeerId) -> bool {
        self.forgotten.contains(&peer)
    }

    pub fn needs_ticks(&self) -> bool {
        self.units_needing_ticks > 0
    }

    pub fn feeds(&self) -> &BTreeMap<FeedId, Opening> {
        &self.feeds
    }

    pub fn terms(&self) -> Option<Terms> {
        self.terms
    }

    pub fn protocol(&self) -> u8 {
        self.protocol
    }

    /// Whether the log has yet to apply or refuse this version of the app.
    pub fn is_pending(&self, app: &str, version: Version) -> bool {
        self.last_state(app).is_none_or(|state| state.version < version)
    }
}
