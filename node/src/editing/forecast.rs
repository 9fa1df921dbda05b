//! Works out what an edit does to each query's state, by comparing the units that it stops with those that it starts.
//!
//! The edit carries the result to the writer. A dry run and the edit itself are both answered from it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dunlin_cluster::log::{PlannedHeir, QueryKey, Start, SuccessionPlan};
use dunlin_cluster::release::EDITING;
use dunlin_engine::succession::{Fate, Inheritance, Party, foresee};
use dunlin_protocol::{FeedId, PeerId, Timestamp, UnitId, UnitSpec};

use crate::peer::request::{Refusal, RefusalKind, Request};
use crate::peer::source::Basis;
use crate::runner::{Assignment, Compiler};

/// How much of each feed the log still holds.
#[derive(Clone, Debug, Default)]
pub struct Retained {
    /// For each feed that has been trimmed, the time of arrival of its oldest record. One that is not known has the present.
    pub since: BTreeMap<FeedId, Timestamp>,
    pub now: Timestamp,
}

/// The queries of an edit, by their labels.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fates {
    /// They begin without state, or with only some of it.
    pub started: Vec<Arc<str>>,
    pub kept: Vec<Arc<str>>,
    pub stopped: Vec<Arc<str>>,
    /// Those of `started` that had state before.
    pub reset: Vec<Arc<str>>,
    /// Those of `kept` that the edit has changed or moved to a new unit, and those of them that are [`Fate::Adjusted`].
    pub carried: Vec<Arc<str>>,
    pub adjusted: Vec<Arc<str>>,
    /// Those that are warmed, and for which the log may not go back far enough.
    pub short: Vec<Arc<str>>,
}

#[derive(Debug, Default)]
pub struct Forecast {
    /// The labels of the units that start, are left alone, and stop.
    units: [Vec<Arc<str>>; 3],
    /// By the label of each query that starts.
    fates: BTreeMap<Arc<str>, Outlook>,
}

/// A query's fate, the label of the query that it follows, and whether the log may be too short to warm it.
type Outlook = (Fate, Option<Arc<str>>, bool);

fn label(spec: &UnitSpec, name: &Arc<str>) -> Arc<str> {
    spec.copy.map_or(name.clone(), |copy| format!("{name}#{copy}").into())
}

/// A unit with its plan.
type Compiled = (Arc<UnitSpec>, Party);

fn compile(units: impl Iterator<Item = (Assignment, bool)>) -> Vec<Compiled> {
    let mut compiler = Compiler::default();
    let compiled = units.filter(|(unit, _)| !unit.spec.is_connector()).filter_map(|(unit, has_failed)| {
        let party = Party {
            plan: compiler.compile(&unit).ok()?,
            scope: (unit.spec.feed, unit.spec.shard),
            has_failed,
        };
        Some((unit.spec, party))
    });
    compiled.collect()
}

impl Forecast {
    /// Also tells the request which units inherit from which. With `warming`, the log fills the state that is left.
    pub fn of(request: &mut Request, basis: &Basis, warming: Option<&Retained>) -> Result<Self, Refusal> {
        let Request::Edit { app, definition, options, hints } = request else { return Ok(Self::default()) };
        let can_inherit = basis.main.protocol() >= EDITING && !options.from_start;
        if warming.is_some() && !can_inherit {
            let remedy = "upgrade all peers, and `dunlin forget` those that will not be back";
            return Err(RefusalKind::Conflict
                .because("warming needs protocol 3, which not every peer speaks", remedy));
        }
        let scope = options.scope();
        definition
            .iter_mut()
            .filter(|_| scope.is_none())
            .for_each(|it| hints.keep_whole(it, app, &basis.main));
        let registries = [&basis.main].into_iter().chain(basis.further.iter().filter(|_| scope.is_none()));
        let running = registries.flat_map(|registry| {
            let unit = move |&id: &UnitId| Some((id, registry.unit(id)?, registry));
            registry.replaced(app, scope).iter().filter_map(unit)
        });
        let mut running: BTreeMap<_, _> = running
            .map(|it @ (_, unit, _)| {
                ((unit.spec.feed, unit.spec.fingerprint, &unit.spec.queries, unit.failure.is_some()), it)
            })
            .collect();
        let wanted = definition.iter().flat_map(|definition| &definition.units);
        let (kept, started): (Vec<_>, Vec<_>) = wanted
            .partition(|spec| running.remove(&(spec.feed, spec.fingerprint, &spec.queries, false)).is_some());
        let mut stopped: Vec<_> = running.into_values().collect();
        stopped.sort_unstable_by_key(|&(id, ..)| id);
        let labels = |specs: &[&Arc<UnitSpec>]| specs.iter().flat_map(|spec| spec.labels()).collect();
        let units = [
            labels(&started),
            labels(&kept),
            stopped.iter().flat_map(|(_, unit, _)| unit.spec.labels()).collect(),
        ];
        // A connector goes on from the position of the one that it replaces.
        let connectors = started.iter().filter(|spec| spec.is_connector()).flat_map(|spec| spec.labels());
        let mut forecast =
            Self { units, fates: connectors.map(|it| (it, (Fate::Fresh, None, false))).collect() };
        let Some(definition) = definition.as_ref().filter(|_| !stopped.is_empty() || warming.is_some())
        else {
            return Ok(forecast);
        };

        let stopped = stopped.iter().filter(|_| !started.is_empty()).filter_map(|&(id, unit, registry)| {
            Some((
                Assignment::new(id, unit.spec.clone(), registry.start_of(unit)?.clone()),
                !can_inherit || unit.failure.is_some(),
            ))
        });
        let mut old = compile(stopped);
        // Only a rule with state, or one that takes the name of such a rule, is worth comparing.
        let stateless: Vec<_> =
            old.extract_if(.., |(_, it)| it.plan.is_stateless()).map(|(spec, _)| spec).collect();
        forecast.fates.extend(
            stateless.iter().flat_map(|spec| spec.labels()).map(|it| (it, (Fate::Fresh, None, false))),
        );
        let start = Arc::new(Start {
            app: app.clone(),
            prelude: definition.prelude.clone(),
            receiver: PeerId(0),
            from: 0,
            stamp: 0,
        });
        let started = started.into_iter().filter(|_| !old.is_empty() || warming.is_some());
        let mut new =
            compile(started.map(|spec| (Assignment::new(UnitId(0), spec.clone(), start.clone()), false)));
        let names: BTreeSet<_> = old.iter().flat_map(|(spec, _)| &spec.queries).collect();
        new.retain(|(spec, it)| {
            !it.plan.is_stateless() || spec.queries.iter().any(|name| names.contains(name))
        });

        let ((old_specs, old), (new_specs, new)): ((Vec<_>, Vec<_>), (Vec<_>, Vec<_>)) =
            (old.into_iter().unzip(), new.into_iter().unzip());
        let is_rebuilt =
            warming.is_some_and(|it| new_specs.iter().all(|spec| !it.since.contains_key(&spec.feed)));
        let mut plan = SuccessionPlan { is_rebuilt, ..SuccessionPlan::default() };
        for (spec, inheritance) in new_specs.iter().zip(foresee(&old, &new, is_rebuilt)) {
            forecast.note(spec, &inheritance, &old_specs, warming);
            add_heir(&mut plan, spec, inheritance, &old_specs, warming.is_some());
        }
        plan.heirs.sort_unstable_by(|one, other| one.key.cmp(&other.key));
        options.succession = can_inherit.then(|| Arc::new(plan));
        Ok(forecast)
    }

    fn note(
        &mut self,
        spec: &UnitSpec,
        inheritance: &Inheritance,
        old: &[Arc<UnitSpec>],
        warming: Option<&Retained>,
    ) {
        let retained_ms = warming.and_then(|it| Some(it.now.saturating_sub(*it.since.get(&spec.feed)?)));
        for query in &inheritance.queries {
            let former = query.former.as_ref().map(|(unit, name)| label(&old[*unit], name));
            let is_short = query.fate >= Fate::Fresh
                && retained_ms.is_some_and(|most| query.reach.is_none_or(|it| it > most));
            self.fates.insert(label(spec, &query.name), (query.fate, former, is_short));
        }
    }

    pub fn fates(&self) -> Fates {
        self.fates_of(self.units.clone(), true)
    }

    /// For the units that the edit has really started, left alone and stopped.
    ///
    /// Unless the app was still as `is_foreseen`, no changed query is sure to have kept its state.
    pub fn fates_of(&self, [started, kept, mut stopped]: [Vec<Arc<str>>; 3], is_foreseen: bool) -> Fates {
        let (mut fates, mut followed) = (Fates { kept, ..Fates::default() }, BTreeSet::new());
        let replaced: BTreeSet<_> = stopped.iter().cloned().collect();
        for label in started {
            let unknown = (if replaced.contains(&label) { Fate::Reset } else { Fate::Fresh }, None, false);
            let (fate, former, is_short) = self.fates.get(&label).filter(|_| is_foreseen).unwrap_or(&unknown);
            fates.short.extend(is_short.then(|| label.clone()));
            fates.reset.extend((*fate == Fate::Reset).then(|| label.clone()));
            fates.adjusted.extend((*fate == Fate::Adjusted).then(|| label.clone()));
            if *fate <= Fate::Adjusted {
                followed.insert(former.clone().unwrap_or_else(|| label.clone()));
                fates.carried.push(label.clone());
                fates.kept.push(label);
            } else {
                fates.started.push(label);
            }
        }
        stopped.retain(|label| !followed.contains(label));
        Fates { stopped, ..fates }
    }
}

fn add_heir(
    plan: &mut SuccessionPlan,
    spec: &UnitSpec,
    inheritance: Inheritance,
    old: &[Arc<UnitSpec>],
    warms: bool,
) {
    let Inheritance { predecessors, queries, has_gaps } = inheritance;
    let released = queries.iter().filter(|query| query.releases).filter_map(|query| query.former.as_ref());
    plan.released.extend(released.map(|(unit, name)| QueryKey {
        feed: spec.feed,
        copy: old[*unit].copy,
        name: name.clone(),
    }));
    let predecessors: Vec<_> =
        predecessors.into_iter().filter_map(|unit| QueryKey::all_of(&old[unit]).next()).collect();
    let is_warmed = warms && has_gaps;
    if let Some(key) = QueryKey::all_of(spec).next().filter(|_| is_warmed || !predecessors.is_empty()) {
        let formers = queries.into_iter().filter_map(|query| Some((query.name, query.former?.1))).collect();
        plan.heirs.push(PlannedHeir { key, predecessors, formers, is_warmed });
    }
}
