//! The engine alone, as a node runs it: events are in columns beforehand, and results are built and counted.
//! Those that only pass between queries are not counted, since `dunlin run` does not print them.

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::bail;
use dunlin::runner::EngineSet;
use dunlin::shell::Threads;
use dunlin_engine::{Arrival, Engine};
use dunlin_protocol::{Events, UnitId};
use dunlin_query::App;

use crate::workload::Workload;

pub const BATCH_EVENTS: usize = 1_024;

pub struct Figures {
    /// Compiling the app and adding its units.
    pub load: Duration,
    pub events_per_second: f64,
    /// The results so far, after each batch.
    running_results: Vec<u64>,
}

impl Figures {
    pub fn results(&self) -> u64 {
        self.running_results.last().copied().unwrap_or(0)
    }

    /// Those of the first `events`, which are whole batches or else all.
    pub fn results_of(&self, events: usize) -> Option<u64> {
        self.running_results.get(events.div_ceil(BATCH_EVENTS).checked_sub(1)?).copied()
    }
}

/// The median of `repeats` runs, each on a fresh engine.
pub fn measure(
    workload: &Workload,
    events: usize,
    repeats: usize,
    threads: usize,
) -> anyhow::Result<Figures> {
    let (text, batches): (_, Vec<_>) =
        (workload.app(), workload.events().batches(events, BATCH_EVENTS).collect());
    let mut runs = (0..repeats).map(|_| run(&text, &batches, threads)).collect::<Result<Vec<_>, _>>()?;
    runs.sort_by(|one, other| one.events_per_second.total_cmp(&other.events_per_second));
    Ok(runs.swap_remove(repeats / 2))
}

pub fn final_results(app: &App, results: &Events) -> u64 {
    let last = results.batches().iter().filter(|batch| !app.is_intermediate(&batch.schema().stream));
    last.map(|batch| batch.len() as u64).sum()
}

pub fn run(text: &str, batches: &[Events], threads: usize) -> anyhow::Result<Figures> {
    let began = Instant::now();
    let app = dunlin_query::compile(text, &Default::default())?;
    let mut engine_set = EngineSet::new(&Default::default(), Arc::new(Threads::new(threads)?));
    for (id, plan) in (0..).map(UnitId).zip(app.units()) {
        let engine = engine_set.assign(id, plan);
        engine_set.engine(engine).add_unit(id, plan.clone(), None);
    }
    let (load, mut results) = (began.elapsed(), 0);

    let began = Instant::now();
    let push = |batch| {
        engine_set.push(batch, Arrival::AtTs, &[]);
        results += engine_set
            .harvest(|engine| final_results(&app, &black_box(engine.take_output()).events))
            .iter()
            .sum::<u64>();
        results
    };
    let running_results = batches.iter().map(push).collect();
    let events_per_second =
        batches.iter().map(Events::len).sum::<usize>() as f64 / began.elapsed().as_secs_f64();
    if let Some(failure) = engine_set.engines().flat_map(Engine::take_failures).next() {
        bail!("a query failed: {}", failure.reason);
    }
    Ok(Figures { load, events_per_second, running_results })
}
