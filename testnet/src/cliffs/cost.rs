//! What an app costs for each event, in CPU time of this thread, once it is loaded.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{bail, ensure};
use dunlin::format::{Destination, Reader, Streams};
use dunlin::local::LocalRun;
use dunlin_engine::Config;
use dunlin_query::App;
use rustix::time::{ClockId, clock_gettime};

use crate::bench::engine::final_results;

/// The chunks start so small and then double, so that even a very slow app stops soon after its time is up.
const FIRST_CHUNK_EVENTS: u64 = 8;

/// When a run ends, if the events do not end first.
#[derive(Clone, Copy)]
pub(super) enum Limit {
    Time(Duration),
    Events(usize),
}

#[derive(Clone, Copy, Default)]
pub(super) struct Cost {
    pub events: usize,
    pub results: u64,
    reading: Duration,
    engine: Duration,
}

impl Cost {
    pub(super) fn nanos_per_event(&self) -> f64 {
        (self.reading + self.engine).as_nanos() as f64 / self.events as f64
    }

    pub(super) fn engine_nanos_per_event(&self) -> f64 {
        self.engine.as_nanos() as f64 / self.events as f64
    }
}

fn cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}

pub(super) fn measure(app: &App, lines: &[u8], limit: Limit) -> anyhow::Result<Cost> {
    let destination = Destination { streams: Arc::new(Streams::new(app.streams())), named: None };
    let mut reader = Reader::open(lines, destination, Default::default())?;
    let mut run = LocalRun::with_config(app, Config { ordered: true, ..Config::default() });
    // An engine may put off building its indexes until the first events, which is still part of loading.
    if let Some(chunk) = reader.next_rows(FIRST_CHUNK_EVENTS)? {
        run.push(&chunk.events);
    }
    let (mut cost, mut chunk_events) = (Cost::default(), FIRST_CHUNK_EVENTS);
    loop {
        let began = cpu_time();
        let Some(chunk) = reader.next_rows(chunk_events)? else { break };
        let read = cpu_time();
        cost.results += final_results(app, &run.push(&chunk.events).events);
        cost.engine += cpu_time() - read;
        cost.reading += read - began;
        cost.events += chunk.events.len();
        ensure!(chunk.bad_row_count == 0, "the events do not fit the streams");
        chunk_events = chunk_events.saturating_mul(2);
        match limit {
            Limit::Time(most) if cost.reading + cost.engine >= most => break,
            Limit::Events(most) if cost.events >= most => break,
            _ => {}
        }
    }
    if let Some(failure) = run.take_failures().pop() {
        bail!(failure);
    }
    ensure!(cost.events > 0, "there are too few events");
    Ok(cost)
}
