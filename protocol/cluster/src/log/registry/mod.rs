//! What runs, as the log's control records have it. The catalog is intent, and this is fact.

mod format;
mod reconcile;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{AppChange, Body, Control, Opening, OtherFeeds, QueryLimits, Record, Terms};
use crate::crdt::Version;
use dunlin_protocol::{FeedId, Offset, PeerId, Schema, StreamName, Timestamp, UnitId, UnitSpec};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub struct Registry {
    revision: u64,
    next_unit: u64,
    apps: BTreeMap<Arc<str>, AppState>,
    units: BTreeMap<UnitId, Unit>,
    /// With the number of their units that are left.
    starts: BTreeMap<Offset, (Arc<Start>, usize)>,
    /// A stream outlives its apps, so that it can still be written and read.
    streams: BTreeMap<StreamName, Arc<Schema>>,
    units_needing_ticks: usize,
    forgotten: BTreeSet<PeerId>,
    feeds: BTreeMap<FeedId, Opening>,
    terms: Option<Terms>,
    /// The cluster's version of the protocol, or 0 before the first record of it.
    protocol: u8,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AppState {
    /// The last one that was applied or refused.
    pub version: Version,
    pub refusal: Option<String>,
    pub streams: Vec<Arc<Schema>>,
    /// Those that have not been stopped.
    pub units: Vec<UnitId>,
    /// The queries that the last applied version started and stopped.
    pub started: usize,
    pub stopped: usize,
    pub other_feeds: Option<Arc<OtherFeeds>>,
}

/// What the units of one start record share.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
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

    pub fn app(&self, name: &str) -> Option<&AppState> {
        self.apps.get(name)
    }

    pub fn apps(&self) -> impl Iterator<Item = (&Arc<str>, &AppState)> {
        self.apps.iter()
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

    /// Whether the unit has started and will never run again.
    pub fn has_ended(&self, id: UnitId) -> bool {
        id.0 < self.next_unit && self.live_unit(id).is_none()
    }

    pub fn start_of(&self, unit: &Unit) -> Option<&Arc<Start>> {
        self.starts.get(&unit.first_offset).map(|(start, _)| start)
    }

    pub fn streams(&self) -> &BTreeMap<StreamName, Arc<Schema>> {
        &self.streams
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
        self.app(app).is_none_or(|state| state.version < version)
    }

    /// Applies the next control record, and returns the units that it started, paused, resumed or ended.
    pub fn apply(&mut self, record: &Record) -> Vec<UnitId> {
        let Body::Control(control) = &record.body else { return Vec::new() };
        self.revision += 1;
        match &**control {
            Control::Change(change) if self.is_pending(&change.app, change.version) => {
                self.change(record, change)
            }
            Control::Refused { app, version, reason } if self.is_pending(app, *version) => {
                self.app_at(app, *version).refusal = Some(reason.clone());
                Vec::new()
            }
            Control::Change(_) | Control::Refused { .. } => Vec::new(),
            Control::Failed { unit, cause } => self.fail(*unit, cause, false),
            Control::GaveUp { unit, reason } => self.fail(*unit, reason, true),
            Control::Finished(units) => {
                units.iter().for_each(|&id| self.remove(id));
                units.clone()
            }
            Control::Pause { units, paused } => {
                units.iter().for_each(|&id| self.set_paused(id, *paused));
                units.clone()
            }
            Control::Opened(opening) => {
                self.feeds.entry(FeedId::of(&opening.name)).or_insert_with(|| opening.clone());
                Vec::new()
            }
            Control::Forgot(peer) => {
                self.forgotten.insert(*peer);
                Vec::new()
            }
            Control::Terms(terms) => {
                if self.terms.replace(*terms).is_none() {
                    self.units.values_mut().for_each(|unit| unit.limits = Some(terms.limits));
                }
                Vec::new()
            }
            Control::Protocol(version) => {
                self.protocol = self.protocol.max(*version);
                Vec::new()
            }
        }
    }

    /// The parts of a unit that is cut fail together. A unit that an edit has already stopped just ends.
    fn fail(&mut self, id: UnitId, cause: &str, is_given_up: bool) -> Vec<UnitId> {
        let parts = self.unit(id).map_or(vec![id], |unit| unit.spec.kin(id).collect());
        for id in &parts {
            match self.units.get_mut(id) {
                Some(unit) if !unit.stopped => {
                    // A unit that is given up after a failure still shows that failure.
                    let earlier = unit.failure.take().filter(|_| is_given_up && !unit.is_given_up);
                    let cause =
                        earlier.map_or_else(|| cause.into(), |first| format!("{first}; then {cause}").into());
                    (unit.failure, unit.paused, unit.pause_revision) = (Some(cause), true, self.revision);
                    unit.is_given_up |= is_given_up;
                }
                _ => self.remove(*id),
            }
        }
        parts
    }

    fn set_paused(&mut self, id: UnitId, paused: bool) {
        let Some(unit) = self.units.get_mut(&id).filter(|unit| !unit.is_given_up) else { return };
        if unit.paused && !paused {
            (unit.failure, unit.resumptions) = (None, unit.resumptions.wrapping_add(1));
            unit.limits = unit.limits.zip(self.terms).map(|(own, terms)| own.union(terms.limits));
        }
        (unit.paused, unit.pause_revision) = (paused && !unit.stopped, self.revision);
    }

    fn app_at(&mut self, app: &Arc<str>, version: Version) -> &mut AppState {
        let new = || AppState {
            version,
            refusal: None,
            streams: Vec::new(),
            units: Vec::new(),
            started: 0,
            stopped: 0,
            other_feeds: None,
        };
        let state = self.apps.entry(app.clone()).or_insert_with(new);
        state.version = version;
        state
    }

    fn change(&mut self, record: &Record, change: &AppChange) -> Vec<UnitId> {
        let (mut stopped_queries, mut ended) = (0, Vec::new());
        for id in &change.stops {
            let Some(unit) = self.units.get_mut(id) else { continue };
            unit.stopped = true;
            stopped_queries += unit.spec.queries.len();
            if unit.is_given_up || unit.paused {
                ended.push(*id);
                self.remove(*id);
            }
        }
        let first_offset = record.end();
        let mut started = Vec::with_capacity(change.starts.len());
        self.next_unit = self.next_unit.max(change.first_unit.0);
        for spec in &change.starts {
            let id = UnitId(self.next_unit);
            self.next_unit = self.next_unit.saturating_add(1);
            self.units_needing_ticks += usize::from(spec.needs_ticks);
            self.units.insert(
                id,
                Unit {
                    spec: spec.clone(),
                    first_offset,
                    stopped: false,
                    paused: false,
                    pause_revision: 0,
                    resumptions: 0,
                    failure: None,
                    is_given_up: false,
                    limits: self.terms.map(|terms| terms.limits),
                },
            );
            started.push(id);
        }
        if !started.is_empty() {
            self.starts.insert(first_offset, (Arc::new(Start::of(record, change)), started.len()));
        }
        self.streams.extend(change.streams.iter().map(|schema| (schema.stream.clone(), schema.clone())));

        let mut units = std::mem::take(&mut self.app_at(&change.app, change.version).units);
        units.retain(|&id| self.unit(id).is_some_and(|unit| !unit.stopped));
        units.extend(&started);
        *self.app_at(&change.app, change.version) = AppState {
            version: change.version,
            refusal: None,
            streams: change.streams.clone(),
            units,
            started: change.starts.iter().map(|spec| spec.queries.len()).sum(),
            stopped: stopped_queries,
            other_feeds: change.other_feeds.clone(),
        };
        [started, ended].concat()
    }

    fn remove(&mut self, id: UnitId) {
        let Some(unit) = self.units.remove(&id) else { return };
        self.units_needing_ticks = self.units_needing_ticks.saturating_sub(unit.spec.needs_ticks.into());
        match self.starts.get_mut(&unit.first_offset) {
            Some((_, left)) if *left > 1 => *left -= 1,
            _ => _ = self.starts.remove(&unit.first_offset),
        }
    }
}
