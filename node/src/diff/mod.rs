//! Runs an app's present text and a new one over the same records, and compares their results.
//!
//! Both start without state at the first record, each in an engine of its own, so that they draw the same random
//! values. A unit that both texts have runs only once. What the app itself has put into the log is left out, since
//! it is worked out again.

mod tally;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dunlin_cluster::log::Record;
use dunlin_engine::{Arrival, Config, Engine, Limits};
use dunlin_protocol::{
    Batch, Events, FeedId, Offset, Schema, StreamName, TableRows, Timestamp, UnitId, hash,
};
use dunlin_query::{App, UnitPlan};
use tally::Side;
pub use tally::{StreamDiff, Tally};

/// The results of so many events, or of so much time, are compared before the next are made.
const STEP_EVENTS: usize = 256;
const STEP_MS: Timestamp = 60_000;

/// It is called between steps, and may end the run with a reason.
pub type Check<'a> = &'a mut dyn FnMut(&Diff) -> Result<(), String>;

/// The units of two texts of an app, by the names of the feeds that they read.
pub fn plans_by_feed(present: Option<&App>, new: &App) -> BTreeMap<Arc<str>, [Vec<Arc<UnitPlan>>; 2]> {
    let mut feeds = BTreeMap::<_, [Vec<_>; 2]>::new();
    for (side, app) in [present, Some(new)].into_iter().enumerate() {
        for plan in app.into_iter().flat_map(App::units) {
            let names = inputs(plan).next().map_or_else(|| vec![FeedId::MAIN_NAME.into()], |it| it.feeds());
            names.into_iter().for_each(|name| feeds.entry(name).or_default()[side].push(plan.clone()));
        }
    }
    feeds
}

/// The streams whose events reach a unit, or move its clock.
fn inputs(plan: &UnitPlan) -> impl Iterator<Item = &Arc<Schema>> {
    let read = plan.channels.iter().filter(|channel| channel.is_external()).map(|it| &it.relation.schema);
    read.chain(plan.clock.streams())
}

/// The units of one text.
struct Run {
    engine: Engine,
    /// Each with whose results it gives.
    units: BTreeMap<UnitId, (Arc<UnitPlan>, Side)>,
    inputs: BTreeMap<StreamName, Arc<Schema>>,
}

impl Run {
    fn new(plans: impl Iterator<Item = (Arc<UnitPlan>, Side)>, limits: &Limits) -> Self {
        // The id seeds a unit's random values.
        let id =
            |plan: &UnitPlan| UnitId(plan.query_names().next().map_or(0, |it| hash::bytes(it.as_bytes())));
        let units: BTreeMap<_, _> = plans.map(|(plan, side)| (id(&plan), (plan, side))).collect();
        let schemas = units.values().flat_map(|(plan, _)| inputs(plan));
        let inputs = schemas.map(|schema| (schema.stream.clone(), schema.clone())).collect();
        Self { engine: Engine::new(Config { ordered: true, limits: limits.clone() }), units, inputs }
    }

    fn as_defined(&self, batch: &Batch) -> Option<Batch> {
        self.inputs.get(&batch.schema().stream).map(|schema| batch.by_name(schema))
    }

    fn collect(&mut self, tally: &mut Tally) -> Result<(), String> {
        if let Some(failure) = self.engine.take_failures().pop() {
            let (plan, side) = &self.units[&failure.unit];
            let query = plan.query_names().next().cloned().unwrap_or_default();
            let text = if *side == Side::New { "new" } else { "present" };
            return Err(format!("query '{query}' of the {text} text has failed: {}", failure.reason));
        }
        let output = self.engine.take_output();
        tally.count(&output.events, output.origins.iter().map(|origin| self.units[&origin.unit].1));
        Ok(())
    }
}

/// The two texts' units that read one feed.
pub struct Diff {
    app: Arc<str>,
    runs: [Run; 2],
    /// The rows of the shared tables at the first record, until the units start.
    pub first_tables: Vec<TableRows>,
    /// None before the first record.
    now: Option<Timestamp>,
    /// How many events the units have been given.
    pub events: u64,
    pub tally: Tally,
}

impl Diff {
    /// `tally` holds what other feeds have given.
    pub fn new(
        app: &str,
        [present, new]: [Vec<Arc<UnitPlan>>; 2],
        limits: &Limits,
        mut tally: Tally,
    ) -> Self {
        present.iter().chain(&new).for_each(|plan| tally.expect(plan));
        let identity = |plan: &UnitPlan| (plan.fingerprint, plan.query_names().next().cloned());
        let [before, after] =
            [&present, &new].map(|plans| BTreeSet::from_iter(plans.iter().map(|it| identity(it))));
        let present = present.into_iter().map(|plan| {
            let side = if after.contains(&identity(&plan)) { Side::Both } else { Side::Present };
            (plan, side)
        });
        let new =
            new.into_iter().filter(|plan| !before.contains(&identity(plan))).map(|plan| (plan, Side::New));
        let runs = [Run::new(present, limits), Run::new(new, limits)];
        Self { app: app.into(), runs, first_tables: Vec::new(), now: None, events: 0, tally }
    }

    /// Runs the record's events from offset `from` on.
    pub fn push(&mut self, record: &Record, from: Offset, check: Check<'_>) -> Result<(), String> {
        self.advance(record.stamp, check)?;
        record.load().into_iter().for_each(|load| self.load_table(&load.rows));
        for events in
            self.inputs_in(record, from).chunks(STEP_EVENTS).iter().filter(|events| !events.is_empty())
        {
            self.events += events.len() as u64;
            for run in &mut self.runs {
                let events = events.pick_batches(|batch| run.as_defined(batch));
                run.engine.push(&events, Arrival::At(record.stamp), &[]);
            }
            self.collect()?;
            check(self)?;
        }
        Ok(())
    }

    pub fn reads_table(&self, name: &Arc<str>) -> bool {
        let mut plans = self.runs.iter().flat_map(|run| run.units.values());
        plans.any(|(plan, _)| plan.shared_tables().any(|table| table == name))
    }

    fn load_table(&mut self, rows: &TableRows) {
        self.runs.iter_mut().for_each(|run| run.engine.load_table(rows));
    }

    fn inputs_in(&self, record: &Record, from: Offset) -> Events {
        let Some(all) = record.events().filter(|_| record.is_sound()) else { return Events::default() };
        let is_read =
            |batch: &Batch| self.runs.iter().any(|run| run.inputs.contains_key(&batch.schema().stream));
        let is_own = |event: usize| {
            record.results().is_some_and(|it| it.sources[it.event_sources[event] as usize].app == self.app)
        };
        if !all.batches().iter().any(is_read) {
            return Events::default();
        }
        let foreign = all.filter(|event| record.offset + event as u64 >= from && !is_own(event));
        foreign.pick_batches(|batch| is_read(batch).then(|| batch.clone()))
    }

    /// Moves the time of arrival. The first call starts the units.
    pub fn advance(&mut self, stamp: Timestamp, check: Check<'_>) -> Result<(), String> {
        if self.now.is_none() {
            for Run { engine, units, .. } in &mut self.runs {
                units.iter().for_each(|(&id, (plan, _))| engine.add_unit(id, plan.clone(), Some(stamp)));
            }
            std::mem::take(&mut self.first_tables).iter().for_each(|rows| self.load_table(rows));
        }
        while self.now < Some(stamp) {
            let now = self.now.map_or(stamp, |now| stamp.min(now.saturating_add(STEP_MS)));
            self.now = Some(now);
            self.runs.iter_mut().for_each(|run| run.engine.advance(now));
            self.collect()?;
            check(self)?;
        }
        Ok(())
    }

    fn collect(&mut self) -> Result<(), String> {
        self.runs.iter_mut().try_for_each(|run| run.collect(&mut self.tally))?;
        self.tally.trim();
        Ok(())
    }

    /// Finding out takes time in proportion.
    pub fn state_bytes(&self) -> usize {
        let of_run = |run: &Run| run.engine.shared_state_bytes(&Vec::from_iter(run.units.keys().copied()));
        self.runs.iter().map(of_run).sum()
    }
}
