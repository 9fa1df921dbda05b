//! Runs an app in this process, with no cluster: for `dunlin run`, and as the reference for a cluster's results.

mod transcript;

use std::sync::Arc;

use dunlin_engine::{Arrival, Config, Engine, Origin, Output};
use dunlin_protocol::{Events, TableRows, UnitId};
use dunlin_query::App;

pub use transcript::Transcript;

pub struct LocalRun {
    pub engine: Engine,
    /// The rows of the shared tables.
    pub tables: Vec<TableRows>,
    /// For each unit, the names of its queries.
    names: Vec<Vec<Arc<str>>>,
}

impl LocalRun {
    /// Each unit's results come in order, as on a cluster.
    pub fn new(app: &App) -> Self {
        Self::with_config(app, Config::default())
    }

    pub fn with_config(app: &App, config: Config) -> Self {
        let mut engine = Engine::new(config);
        for (position, plan) in app.units().iter().enumerate() {
            engine.add_unit(UnitId(position as u64), plan.clone(), None);
        }
        Self {
            engine,
            tables: Vec::new(),
            names: app.units().iter().map(|plan| plan.query_names().cloned().collect()).collect(),
        }
    }

    pub fn load_tables(&mut self, tables: Vec<TableRows>) {
        tables.iter().for_each(|rows| self.engine.load_table(rows));
        self.tables = tables;
    }

    /// The results of events that each arrive at their own `ts`.
    pub fn push(&mut self, events: &Events) -> Output {
        self.engine.push(events, Arrival::AtTs, &[]);
        self.engine.take_output()
    }

    pub fn query_name(&self, origin: Origin) -> &Arc<str> {
        &self.names[origin.unit.0 as usize][origin.query as usize]
    }

    /// A message for each unit that has stopped since the last call.
    pub fn take_failures(&mut self) -> Vec<String> {
        let failures = self.engine.take_failures().into_iter();
        failures
            .map(|failure| {
                format!("{} failed: {}", self.names[failure.unit.0 as usize].join(", "), failure.reason)
            })
            .collect()
    }
}

/// The position of the unit that keeps what a query on demand reads.
pub fn unit_that_answers(app: &App, query: &str) -> anyhow::Result<usize> {
    for (position, unit) in app.units().iter().enumerate() {
        if unit.answers(query)? {
            return Ok(position);
        }
    }
    anyhow::bail!("the queries of {} fill no table, window or aggregation of that name", app.name())
}
