//! Feeds an app its input a line at a time, so that the engine can be changed between any two lines.
//!
//! The stored snapshots were taken in the course of just this, so what it gives an engine must stay as it is.

use std::collections::VecDeque;
use std::sync::Arc;

use dunlin_engine::{Arrival, Engine, Failure};
use dunlin_protocol::{Events, UnitId};
use dunlin_query::{App, Prelude, UnitPlan};
use serde_json::Value as Json;

use crate::harness::{events, lines, ordered};

/// So many records of results stay on their way from one part to the next, so that parts have a backlog.
const RECORDS_IN_FLIGHT: usize = 3;

pub struct Replay<'a> {
    app: &'a App,
    /// By id.
    pub plans: Vec<Arc<UnitPlan>>,
    pub engine: Engine,
    pub results: Vec<Json>,
    pub failures: Vec<Failure>,
    /// Only for an app that is cut into parts: results with their origins, which come back as through a log.
    in_flight: Option<VecDeque<(Events, Vec<UnitId>)>>,
    stamp: i64,
}

impl<'a> Replay<'a> {
    pub fn new(app: &'a App, start: Option<i64>) -> Self {
        let (definition, mut plans) = (app.definition(), app.units().to_vec());
        let is_cut = definition.text.contains("@dist");
        if is_cut {
            let prelude = Prelude::parse(app.name(), &definition.prelude).unwrap();
            plans = definition.units.iter().map(|unit| prelude.compile_unit(unit).unwrap()).collect();
        }
        let mut engine = Engine::new(ordered());
        (0..).zip(&plans).for_each(|(id, plan)| engine.add_unit(UnitId(id), plan.clone(), start));
        let in_flight = is_cut.then(VecDeque::new);
        Self { app, plans, engine, results: Vec::new(), failures: Vec::new(), in_flight, stamp: 0 }
    }

    pub fn feed(&mut self, input: &[Json]) {
        for line in input {
            let ts = line["ts"].as_i64().unwrap();
            self.stamp = self.stamp.max(ts);
            if line.get("stream").is_none() {
                self.engine.advance_all(ts);
            } else {
                let arrival = if self.in_flight.is_some() { Arrival::At(self.stamp) } else { Arrival::AtTs };
                self.engine.push(&events(self.app, std::slice::from_ref(line)), arrival, &[]);
            }
            self.end_record();
            self.deliver(RECORDS_IN_FLIGHT);
        }
    }

    /// Delivers records until no more than `left` are on their way.
    pub fn deliver(&mut self, left: usize) {
        while let Some(in_flight) = self.in_flight.as_mut().filter(|records| records.len() > left) {
            let (events, origins) = in_flight.pop_front().unwrap();
            self.engine.push(&events, Arrival::At(self.stamp), &origins);
            self.end_record();
        }
    }

    fn end_record(&mut self) {
        self.engine.end_record();
        self.failures.extend(self.engine.take_failures());
        let output = self.engine.take_output();
        self.results.extend(lines(&output));
        if let Some(in_flight) = self.in_flight.as_mut().filter(|_| !output.events.is_empty()) {
            in_flight.push_back((output.events, output.origins.iter().map(|origin| origin.unit).collect()));
        }
    }
}
