//! Works a feed's results out again, in one engine, from its inputs, stamps, starts and stops.
//!
//! This is the reference that a cluster is held to. A unit that started before the first record is unknown
//! here, and gives nothing. Neither does one that inherits from it.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::sync::Arc;

use dunlin_cluster::log::{AppChange, Body, Control, Load, QueryLimits, Record, ResultMark, Results, Start};
use dunlin_engine::{Arrival, Config, Engine, LastState, Limits};
use dunlin_protocol::{Offset, TableRows, UnitId, UnitSpec};
use dunlin_query::UnitPlan;

use crate::runner::{Assignment, Compiler, Descent, engine_limits, first_state, recorded_limits, results};

pub struct Replay {
    engine: Engine,
    limits: QueryLimits,
    compiler: Compiler,
    units: BTreeMap<UnitId, (Assignment, ResultMark)>,
    /// Every load of each shared table, by the first offset at which it holds, since a unit may start in the past.
    tables: BTreeMap<Arc<str>, BTreeMap<Offset, TableRows>>,
    /// The last states that heirs wait for.
    estates: BTreeMap<UnitId, Arc<Vec<u8>>>,
    waiting: Vec<Waiting>,
    /// The units of the last record that begin in the past, until they have been run over that.
    backdated: Vec<Assignment>,
}

/// The heirs of one change whose donors have not all ended, as the parts of a unit do only some records later.
struct Waiting {
    heirs: Vec<Assignment>,
    /// Those that have followed the change.
    records: Vec<Record>,
}

impl Default for Replay {
    fn default() -> Self {
        Self::new()
    }
}

impl Replay {
    pub fn new() -> Self {
        Self::under(recorded_limits(&Limits::default()))
    }

    fn under(limits: QueryLimits) -> Self {
        let engine = Engine::new(Config { ordered: true, limits: engine_limits(limits) });
        let (compiler, units, tables, estates, waiting, backdated) = Default::default();
        Self { engine, limits, compiler, units, tables, estates, waiting, backdated }
    }

    /// One without units, for those that have to catch up.
    fn for_the_past(&self) -> Self {
        Self { tables: self.tables.clone(), ..Self::under(self.limits) }
    }

    /// Says which rows a shared table has before the first record.
    pub fn begin_with(&mut self, rows: TableRows) {
        self.tables.entry(rows.table().clone()).or_default().insert(0, rows);
    }

    /// The results that the next record causes. Those in the log are read as the inputs of further units.
    pub fn push(&mut self, record: &Record) -> Result<Vec<Results>, String> {
        let started = change_in(record).map(|change| self.assignments(record, change)).unwrap_or_default();
        let mut caused = self.run(record)?;
        self.waiting.iter_mut().for_each(|waiting| waiting.records.push(record.clone()));
        let (heirs, others): (Vec<_>, Vec<_>) = started.into_iter().partition(|it| !it.donors().is_empty());
        self.waiting.extend((!heirs.is_empty()).then(|| Waiting { heirs, records: Vec::new() }));
        let (backdated, present): (_, Vec<_>) =
            others.into_iter().partition(|it| it.start.from <= record.offset);
        self.backdated = backdated;
        present.into_iter().try_for_each(|unit| self.start(unit))?;
        if let Body::Control(control) = &record.body
            && let Control::Terms(terms) = **control
        {
            // A unit that failed under lower limits may have been resumed under these, so they never go down.
            self.limits = self.limits.union(terms.limits);
            self.engine.set_bounds(engine_limits(self.limits), None);
        }
        self.admit_heirs(&mut caused)?;
        Ok(caused)
    }

    /// The units that a change starts, but for those whose donors are unknown.
    fn assignments(&self, record: &Record, change: &AppChange) -> Vec<Assignment> {
        let (start, succession) = (Arc::new(Start::of(record, change)), change.additions.succession.as_ref());
        let warming = succession
            .map(|it| it.warmed_from)
            .map(|(from, stamp)| Arc::new(Start { from, stamp, ..(*start).clone() }));
        let new = |(id, spec, is_warmer): (_, &Arc<UnitSpec>, bool)| {
            let start = warming.as_ref().filter(|_| is_warmer).unwrap_or(&start);
            Assignment { is_warmer, ..Assignment::new(id, spec.clone(), start.clone()) }
        };
        let started: Vec<_> = change.started().map(new).collect();
        let waiting = self.waiting.iter().flat_map(|waiting| &waiting.heirs);
        let unstarted: BTreeMap<_, _> =
            waiting.chain(started.iter().filter(|it| it.is_warmer)).map(|it| (it.id, it)).collect();
        let donor = |id| {
            let known = self.units.get(&id).map(|(it, _)| it).or(unstarted.get(&id).copied())?;
            Some(Assignment { descent: None, ..known.clone() })
        };
        let with_descent = |unit: &Assignment| {
            let Some(lineage) = succession.and_then(|it| it.lineage(unit.id)) else {
                return Some(unit.clone());
            };
            let descent = Descent {
                lineage: lineage.clone(),
                donors: lineage.donors().map(donor).collect::<Option<_>>()?,
            };
            Some(Assignment { descent: Some(Arc::new(descent)), ..unit.clone() })
        };
        started.iter().filter_map(with_descent).collect()
    }

    /// Takes a record to the units that run.
    fn run(&mut self, record: &Record) -> Result<Vec<Results>, String> {
        let arrival = Arrival::At(record.stamp);
        self.engine.advance(record.stamp);
        if !record.is_sound() {
            return Err(format!("record {} is malformed", record.offset));
        }
        if let Some(events) = record.events() {
            let origins: Vec<_> = record.results().into_iter().flat_map(Results::units).collect();
            self.engine.push(events, arrival, &origins);
            self.engine.end_record();
        } else if let Some(Load { rows, .. }) = record.load() {
            self.engine.load_table(rows);
            self.tables.entry(rows.table().clone()).or_default().insert(record.end(), rows.clone());
        }
        let mut caused = self.collect();
        if let Some(change) = change_in(record) {
            if let Some(succession) = &change.additions.succession {
                let states = self.engine.hand_over(&succession.donors, &succession.released);
                self.keep(states);
            }
            change.stops.iter().for_each(|&unit| self.engine.stop_unit(unit));
            caused.extend(self.collect());
        } else if let Body::Control(control) = &record.body
            && let Control::GaveUp { unit, .. } = **control
        {
            let parts = self.units.get(&unit).map(|(assignment, _)| assignment.spec.kin(unit));
            parts.into_iter().flatten().for_each(|unit| self.remove(unit));
        }
        Ok(caused)
    }

    fn keep(&mut self, states: Vec<LastState>) {
        for LastState { units, snapshot } in states {
            let snapshot = Arc::new(snapshot);
            self.estates.extend(units.into_iter().map(|(unit, _)| (unit, snapshot.clone())));
        }
    }

    fn collect(&mut self) -> Vec<Results> {
        let caused = results::package(self.engine.take_output(), |id| {
            self.units.get(&id).map(|(unit, mark)| (unit, *mark))
        });
        for run in caused.iter().flat_map(|results| &results.runs) {
            self.units.entry(run.unit).and_modify(|(_, mark)| *mark = run.to);
        }
        self.engine.take_failures().iter().for_each(|failure| self.remove(failure.unit));
        let (ended, states) = self.engine.take_ended();
        self.keep(states);
        ended.into_iter().for_each(|unit| self.remove(unit));
        caused
    }

    fn remove(&mut self, unit: UnitId) {
        self.engine.remove_unit(unit);
        self.units.remove(&unit);
    }

    /// Starts the heirs whose donors have ended, and runs them over the records that they have missed.
    fn admit_heirs(&mut self, caused: &mut Vec<Results>) -> Result<(), String> {
        let mut still = Vec::<Waiting>::new();
        for Waiting { heirs, records } in std::mem::take(&mut self.waiting) {
            let (ready, mut heirs): (Vec<_>, Vec<_>) = heirs
                .into_iter()
                .partition(|heir| heir.donors().iter().all(|it| self.estates.contains_key(&it.id)));
            if !ready.is_empty() {
                let mut past = self.for_the_past();
                past.inherit(ready, &self.estates)?;
                records.iter().try_for_each(|record| past.run(record).map(|more| caused.extend(more)))?;
                self.absorb(past);
            }
            let may_end = |id: UnitId| {
                let mut unstarted = still.iter().flat_map(|it| &it.heirs).chain(&self.backdated);
                self.estates.contains_key(&id)
                    || self.units.contains_key(&id)
                    || unstarted.any(|it| it.id == id)
            };
            heirs.retain(|heir| heir.donors().iter().all(|donor| may_end(donor.id)));
            still.extend((!heirs.is_empty()).then_some(Waiting { heirs, records }));
        }
        if !self.estates.is_empty() {
            let donors = still.iter().flat_map(|it| &it.heirs).flat_map(Assignment::donors);
            self.estates = donors.filter_map(|it| Some((it.id, self.estates.get(&it.id)?.clone()))).collect();
        }
        self.waiting = still;
        Ok(())
    }

    fn inherit(
        &mut self,
        heirs: Vec<Assignment>,
        estates: &BTreeMap<UnitId, Arc<Vec<u8>>>,
    ) -> Result<(), String> {
        let of_app = |cause| format!("app '{}': {cause}", heirs[0].start.app);
        let planned = heirs.iter().map(|heir| Ok((heir, self.compiler.compile(heir)?)));
        let planned: Vec<_> = planned.collect::<Result<_, String>>().map_err(of_app)?;
        let state = first_state(&planned, &mut self.compiler, |donor| Some(&estates.get(&donor)?[..]))
            .map_err(of_app)?;
        let units: Vec<_> = planned.into_iter().map(|(heir, plan)| (heir.id, plan)).collect();
        let mut outcomes = self.engine.restore_together(&state, &units).into_iter();
        outcomes.try_for_each(|outcome| outcome.map_err(|error| of_app(error.to_string())))?;
        self.engine.advance(heirs[0].start.stamp);
        heirs.into_iter().zip(&units).for_each(|(heir, (_, plan))| self.enrol(heir, plan));
        Ok(())
    }

    fn absorb(&mut self, past: Self) {
        self.engine.absorb(past.engine);
        self.units.extend(past.units);
        self.estates.extend(past.estates);
    }

    /// Where the history begins that [`Replay::backfill`] needs, if the last record has started units in the past.
    pub fn history_needed(&self) -> Option<Offset> {
        self.backdated.first().map(|unit| unit.start.from)
    }

    /// Follows the [`Replay::push`] of such a record. Runs its units over the records from there up to it,
    /// and hands their results to `report`, each time with the record that caused them.
    pub fn backfill<R: Borrow<Record>, E: From<String>>(
        &mut self,
        record: &Record,
        history: impl IntoIterator<Item = Result<R, E>>,
        mut report: impl FnMut(&Record, Vec<Results>) -> Result<(), E>,
    ) -> Result<(), E> {
        let (Some(change), Some(from)) = (change_in(record), self.history_needed()) else { return Ok(()) };
        let (mut past, mut next) = (self.for_the_past(), from);
        std::mem::take(&mut self.backdated).into_iter().try_for_each(|unit| past.start(unit))?;
        for earlier in history {
            let earlier = earlier?;
            let earlier = earlier.borrow();
            if earlier.offset >= record.offset {
                break;
            } else if earlier.offset == next {
                next = earlier.end();
                report(earlier, past.run(earlier)?)?;
            }
        }
        if next != record.offset {
            return Err(format!(
                "app '{}' starts from offset {from}, and offset {next} is not at hand",
                change.app
            )
            .into());
        }
        let mut caused = past.run(record)?;
        self.absorb(past);
        self.admit_heirs(&mut caused)?;
        report(record, caused)
    }

    fn start(&mut self, assignment: Assignment) -> Result<(), String> {
        let Assignment { id, start, .. } = &assignment;
        let plan =
            self.compiler.compile(&assignment).map_err(|cause| format!("app '{}': {cause}", start.app))?;
        self.engine.add_unit(*id, plan.clone(), Some(start.stamp));
        self.enrol(assignment, &plan);
        Ok(())
    }

    /// Follows the unit's entry into the engine.
    fn enrol(&mut self, unit: Assignment, plan: &UnitPlan) {
        let rows_of = |table| Some(self.tables.get(table)?.range(..=unit.start.from).next_back()?.1);
        self.engine.load_tables_of(unit.id, plan.shared_tables().filter_map(rows_of));
        self.units.insert(unit.id, (unit, ResultMark::default()));
    }
}

fn change_in(record: &Record) -> Option<&AppChange> {
    let Body::Control(control) = &record.body else { return None };
    if let Control::Change(change) = &**control { Some(change) } else { None }
}
