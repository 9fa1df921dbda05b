//! How each control record changes the registry.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dunlin_protocol::{FeedId, Schema, TableDefinition, UnitId};

use super::removed::Tombstone;
use super::{AppState, Registry, Start, Unit};
use crate::log::{AppChange, Body, Control, Record};

/// It looks up no unit, and so takes little longer for a long list than for a short one.
fn remove_sorted(units: &mut Vec<UnitId>, removed: &[UnitId]) {
    let mut places: Vec<_> = removed.iter().filter_map(|id| units.binary_search(id).ok()).collect();
    places.sort_unstable();
    places.dedup();
    let length = units.len();
    for (gone, &place) in places.iter().enumerate() {
        units.copy_within(place + 1..places.get(gone + 1).map_or(length, |&next| next), place - gone);
    }
    units.truncate(length - places.len());
}

/// An app's cluster-wide streams after a change that lists only some.
fn shared_streams(
    before: Vec<Arc<Schema>>,
    listed: &[Arc<Schema>],
    released: &[Arc<str>],
) -> Vec<Arc<Schema>> {
    let shared =
        before.into_iter().chain(listed.iter().cloned()).filter(|it| TableDefinition::is_cluster_wide(it));
    let mut by_name: BTreeMap<_, _> = shared.map(|schema| (schema.stream.name.clone(), schema)).collect();
    released.iter().for_each(|name| _ = by_name.remove(name));
    by_name.into_values().collect()
}

impl Registry {
    /// Applies the next control record, and returns the units that it started, paused, resumed or ended.
    pub fn apply(&mut self, record: &Record) -> Vec<UnitId> {
        let Body::Control(control) = &record.body else { return Vec::new() };
        self.revision += 1;
        match &**control {
            Control::Change(change)
                if change.is_proposed() || self.is_pending(&change.app, change.version) =>
            {
                self.change(record, change)
            }
            Control::Refused { app, version, reason } if self.is_pending(app, *version) => {
                let before = self.take_app(app).unwrap_or_else(|| AppState::blank(*version));
                self.put_app(app, AppState { version: *version, refusal: Some(reason.clone()), ..before });
                Vec::new()
            }
            Control::Change(_) | Control::Refused { .. } => Vec::new(),
            Control::Failed { unit, cause } => self.fail(*unit, cause, false),
            Control::GaveUp { unit, reason } => self.fail(*unit, reason, true),
            Control::Finished(units) => {
                let mut changed = Vec::new();
                units.iter().for_each(|&id| self.finish(id, &mut changed));
                changed
            }
            Control::Inherited(heirs) => {
                let (done, mut changed): (Vec<_>, _) =
                    (heirs.iter().flat_map(|&id| self.release_donors(id)).collect(), Vec::new());
                done.into_iter().for_each(|id| self.remove(id, &mut changed));
                changed
            }
            Control::Pause { units, paused } => {
                let (mut changed, mut next) = (units.clone(), 0);
                while let Some(&id) = changed.get(next) {
                    self.set_paused(id, *paused);
                    // An heir cannot go on before the predecessors that have failed do.
                    let has_failed =
                        |id: &UnitId| self.live_unit(*id).is_some_and(|unit| unit.failure.is_some());
                    let failed: Vec<_> =
                        self.donors_of(id).into_iter().filter(|it| !paused && has_failed(it)).collect();
                    changed.extend(failed);
                    next += 1;
                }
                changed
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
                    self.units.for_each_mut(UnitId(0)..=UnitId(u64::MAX), |_, unit| {
                        unit.limits = Some(terms.limits)
                    });
                }
                Vec::new()
            }
            Control::Load(load) => {
                self.apply_load(record, load);
                Vec::new()
            }
            Control::Protocol(version) => {
                self.protocol = self.protocol.max(*version);
                Vec::new()
            }
        }
    }

    /// The parts of a unit that is cut fail together, and so do the heirs that wait for it. A unit that an edit has stopped,
    /// and that nobody waits for, just ends.
    fn fail(&mut self, id: UnitId, cause: &str, is_given_up: bool) -> Vec<UnitId> {
        let (mut changed, mut seen) = (Vec::new(), BTreeSet::new());
        let mut failing: Vec<_> = self.kin(id).into_iter().rev().map(|id| (id, false)).collect();
        while let Some((id, is_heir)) = failing.pop() {
            if !seen.insert(id) || !is_given_up && self.estate(id).is_some_and(|estate| estate.is_final) {
                continue;
            }
            let Some(mut unit) =
                self.unit(id).filter(|unit| !unit.stopped || self.estate(id).is_some()).cloned()
            else {
                self.remove(id, &mut changed);
                continue;
            };
            let cause = if is_heir {
                format!("the state that it is to take over never came: {cause}")
            } else {
                cause.into()
            };
            // A unit that is given up after a failure still shows that failure.
            let earlier = unit.failure.take().filter(|_| is_given_up && !unit.is_given_up);
            let cause = earlier
                .map_or_else(|| cause.as_str().into(), |first| format!("{first}; then {cause}").into());
            (unit.failure, unit.paused, unit.pause_revision) = (Some(cause), true, self.revision);
            unit.is_given_up |= is_given_up;
            self.put_unit(id, unit);
            changed.push(id);
            failing.extend(
                self.heirs_of(id).into_iter().flat_map(|heir| self.kin(heir)).map(|heir| (heir, true)),
            );
        }
        let lost: Vec<_> =
            seen.into_iter().filter(|_| is_given_up).flat_map(|id| self.release_donors(id)).collect();
        lost.into_iter().for_each(|id| self.remove(id, &mut changed));
        changed
    }

    fn set_paused(&mut self, id: UnitId, paused: bool) {
        let is_final = self.estate(id).is_some_and(|estate| estate.is_final);
        let Some(mut unit) = self.live_unit(id).filter(|_| !is_final).cloned() else { return };
        if unit.paused && !paused {
            (unit.failure, unit.resumptions) = (None, unit.resumptions.wrapping_add(1));
            unit.limits = unit.limits.zip(self.terms).map(|(own, terms)| own.union(terms.limits));
        }
        (unit.paused, unit.pause_revision) = (paused && (!unit.stopped || unit.paused), self.revision);
        self.put_unit(id, unit);
    }

    pub(super) fn put_unit(&mut self, id: UnitId, unit: Unit) {
        self.index.count_unit(id, &unit, 1);
        if let Some(before) = self.units.insert(id, unit) {
            self.index.count_unit(id, &before, -1);
        }
    }

    /// Takes an app out in order to change it. A removed one gets its streams back.
    fn take_app(&mut self, app: &Arc<str>) -> Option<AppState> {
        if let Some(state) = self.apps.remove(app) {
            self.index.count_app(app, &state, -1);
            return Some(state);
        }
        let tombstone = self.removed.get(app)?;
        self.removed.set(app, None);
        self.add_streams(&tombstone.streams(app));
        Some(tombstone.state)
    }

    pub(super) fn put_app(&mut self, app: &Arc<str>, state: AppState) {
        self.index.count_app(app, &state, 1);
        if !state.streams.is_empty() || !state.units.is_empty() || state.refusal.is_some() {
            self.apps.insert(app.clone(), state);
            return;
        }
        let own = self.streams.iter_from(|stream| stream.app.as_ref() < Some(app)).map(|(_, schema)| schema);
        let own: Vec<_> = own.take_while(|schema| schema.stream.app.as_ref() == Some(app)).cloned().collect();
        own.iter().for_each(|schema| _ = self.streams.remove(&schema.stream));
        self.removed.set(app, Some(&Tombstone::new(state, &own)));
    }

    pub(super) fn add_streams(&mut self, schemas: &[Arc<Schema>]) {
        self.streams.extend(schemas.iter().map(|schema| (schema.stream.clone(), schema.clone())));
    }

    fn change(&mut self, record: &Record, change: &AppChange) -> Vec<UnitId> {
        let (mut stopped_queries, mut changed, mut failed) = (0, Vec::new(), Vec::new());
        let succession = change.additions.succession.as_ref();
        for id in &change.stops {
            let Some(unit) = self.unit(*id).cloned() else { continue };
            stopped_queries += unit.spec.queries.len();
            let is_donor = succession.is_some_and(|it| it.donors.binary_search(id).is_ok());
            if unit.paused && !is_donor {
                self.remove(*id, &mut changed);
                continue;
            }
            failed.extend(unit.failure.clone().map(|cause| (*id, cause, unit.is_given_up)));
            // A paused unit has to reach the edit before it can hand over.
            let goes_on = unit.paused && unit.failure.is_none();
            self.put_unit(*id, Unit { stopped: true, ..unit });
            if goes_on {
                self.set_paused(*id, false);
                changed.push(*id);
            }
        }
        let first_offset = record.end();
        let mut started = Vec::with_capacity(change.starts.len());
        self.next_unit = self.next_unit.max(change.first_unit.0);
        let mut warmers = Vec::new();
        for (_, spec, is_warmer) in change.started() {
            let id = UnitId(self.next_unit);
            self.next_unit = self.next_unit.saturating_add(1);
            self.units_needing_ticks += usize::from(spec.needs_ticks);
            self.put_unit(
                id,
                Unit {
                    spec: spec.clone(),
                    first_offset,
                    stopped: is_warmer,
                    paused: false,
                    pause_revision: 0,
                    resumptions: 0,
                    failure: None,
                    is_given_up: false,
                    limits: self.terms.map(|terms| terms.limits),
                },
            );
            if is_warmer { &mut warmers } else { &mut started }.push(id);
        }
        if !started.is_empty() {
            let start = Arc::new(Start::of(record, change));
            succession.into_iter().for_each(|succession| self.open_estates(change, succession, &start));
            self.starts.insert(first_offset, (start, change.starts.len()));
        }
        let in_force = change.streams.iter().filter(|it| !self.is_narrower_table(&change.app, it));
        let streams: Vec<_> = in_force.map(|schema| self.definition_with(&change.app, schema)).collect();

        let before = self.take_app(&change.app).unwrap_or_else(|| AppState::blank(change.version));
        self.add_streams(&streams);
        let (AppState { mut units, streams, .. }, new) = (before, change.additions.version.as_ref());
        let streams = match new.and_then(|new| new.released.as_deref()) {
            Some(released) => {
                remove_sorted(&mut units, &change.stops);
                shared_streams(streams, &change.streams, released)
            }
            None => {
                units.retain(|&id| self.unit(id).is_some_and(|unit| !unit.stopped));
                change.streams.clone()
            }
        };
        units.extend(&started);
        if let Some(new) = new {
            self.additions.history.add(&change.app, new, change.version.counter, record.stamp);
        }
        let state = AppState {
            version: change.version,
            refusal: None,
            streams,
            units,
            started: change.starts[..started.len()].iter().map(|spec| spec.queries.len()).sum(),
            stopped: stopped_queries,
            other_feeds: change.other_feeds.clone(),
        };
        self.put_app(&change.app, state);
        for (id, cause, is_given_up) in failed {
            changed.extend(self.fail(id, &cause, is_given_up));
        }
        [started, warmers, changed].concat()
    }

    /// Adds it to `changed`, with the predecessors that stayed only for its sake.
    pub(super) fn remove(&mut self, id: UnitId, changed: &mut Vec<UnitId>) {
        let mut leaving = vec![id];
        while let Some(id) = leaving.pop() {
            changed.push(id);
            let Some(unit) = self.units.remove(&id) else { continue };
            self.index.count_unit(id, &unit, -1);
            self.units_needing_ticks = self.units_needing_ticks.saturating_sub(unit.spec.needs_ticks.into());
            match self.starts.get_mut(&unit.first_offset) {
                Some((_, left)) if *left > 1 => *left -= 1,
                _ => _ = self.starts.remove(&unit.first_offset),
            }
            leaving.extend(self.release_donors(id));
        }
    }
}
