//! Works a feed's results out again, in one engine, from its inputs, stamps, starts and stops.
//!
//! This is the reference that a cluster is held to. A unit that started before the first record is unknown
//! here, and gives nothing.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::sync::Arc;

use dunlin_cluster::log::{AppChange, Body, Control, Load, QueryLimits, Record, ResultMark, Results, Start};
use dunlin_engine::{Arrival, Config, Engine, Limits};
use dunlin_protocol::{Offset, TableRows, UnitId};

use crate::runner::{Assignment, Compiler, engine_limits, recorded_limits, results};

pub struct Replay {
    engine: Engine,
    limits: QueryLimits,
    compiler: Compiler,
    units: BTreeMap<UnitId, (Assignment, ResultMark)>,
    /// Every load of each shared table, by the first offset at which it holds, since a unit may start in the past.
    tables: BTreeMap<Arc<str>, BTreeMap<Offset, TableRows>>,
}

impl Default for Replay {
    fn default() -> Self {
        Self::new()
    }
}

impl Replay {
    pub fn new() -> Self {
        let engine = Engine::new(Config { ordered: true, ..Config::default() });
        Self {
            engine,
            limits: recorded_limits(&Limits::default()),
            compiler: Compiler::default(),
            units: BTreeMap::new(),
            tables: BTreeMap::new(),
        }
    }

    /// Says which rows a shared table has before the first record.
    pub fn begin_with(&mut self, rows: TableRows) {
        self.tables.entry(rows.table().clone()).or_default().insert(0, rows);
    }

    /// The results that the next record causes. Those in the log are read as the inputs of further units.
    pub fn push(&mut self, record: &Record) -> Result<Vec<Results>, String> {
        let mut caused = self.run(record)?;
        if let Some(change) = change_in(record) {
            change.stops.iter().for_each(|&unit| self.engine.stop_unit(unit));
            caused.extend(self.collect());
            if change.backdated.is_none() {
                self.start(record, change)?;
            }
        } else if let Body::Control(control) = &record.body
            && let Control::GaveUp { unit, .. } = **control
        {
            let parts = self.units.get(&unit).map(|(assignment, _)| assignment.spec.kin(unit));
            parts.into_iter().flatten().for_each(|unit| self.remove(unit));
        } else if let Body::Control(control) = &record.body
            && let Control::Terms(terms) = **control
        {
            // A unit that failed under lower limits may have been resumed under these, so they never go down.
            self.limits = self.limits.union(terms.limits);
            self.engine.set_bounds(engine_limits(self.limits), None);
        }
        Ok(caused)
    }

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
        Ok(self.collect())
    }

    fn collect(&mut self) -> Vec<Results> {
        let caused = results::package(self.engine.take_output(), |id| {
            self.units.get(&id).map(|(unit, mark)| (unit, *mark))
        });
        for run in caused.iter().flat_map(|results| &results.runs) {
            self.units.entry(run.unit).and_modify(|(_, mark)| *mark = run.to);
        }
        self.engine.take_failures().iter().for_each(|failure| self.remove(failure.unit));
        self.engine.take_ended().into_iter().for_each(|unit| self.remove(unit));
        caused
    }

    fn remove(&mut self, unit: UnitId) {
        self.engine.remove_unit(unit);
        self.units.remove(&unit);
    }

    /// Where the history begins that [`Replay::backfill`] needs, if the record starts units in the past.
    pub fn history_needed(record: &Record) -> Option<Offset> {
        change_in(record)?.backdated.map(|(from, _)| from)
    }

    /// Follows the [`Replay::push`] of such a record. Runs its units over the records from there up to it,
    /// and hands their results to `report`, each time with the record that caused them.
    pub fn backfill<R: Borrow<Record>, E: From<String>>(
        &mut self,
        record: &Record,
        history: impl IntoIterator<Item = Result<R, E>>,
        mut report: impl FnMut(&Record, Vec<Results>) -> Result<(), E>,
    ) -> Result<(), E> {
        let (Some(change), Some(from)) = (change_in(record), Self::history_needed(record)) else {
            return Ok(());
        };
        let (mut past, mut next) = (Self { tables: self.tables.clone(), ..Self::new() }, from);
        past.engine.set_bounds(engine_limits(self.limits), None);
        past.start(record, change)?;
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
        report(record, past.run(record)?)?;
        self.engine.absorb(past.engine);
        self.units.extend(past.units);
        Ok(())
    }

    fn start(&mut self, record: &Record, change: &AppChange) -> Result<(), String> {
        let start = Arc::new(Start::of(record, change));
        for (position, spec) in (0..).zip(&change.starts) {
            let id = UnitId(change.first_unit.0.wrapping_add(position));
            let assignment =
                Assignment { id, spec: spec.clone(), start: start.clone(), limits: None, resumptions: 0 };
            let plan = self
                .compiler
                .compile(&assignment)
                .map_err(|cause| format!("app '{}': {cause}", start.app))?;
            self.engine.add_unit(id, plan.clone(), Some(start.stamp));
            let rows_of = |table| Some(self.tables.get(table)?.range(..=start.from).next_back()?.1);
            self.engine.load_tables_of(id, plan.shared_tables().filter_map(rows_of));
            self.units.insert(id, (assignment, ResultMark::default()));
        }
        Ok(())
    }
}

fn change_in(record: &Record) -> Option<&AppChange> {
    let Body::Control(control) = &record.body else { return None };
    if let Control::Change(change) = &**control { Some(change) } else { None }
}
