//! Seeded apps and events, for benchmarks and for trying a cluster.
//!
//! Queries and events draw from separate random sequences, so the number of either leaves the other as it is.
//! The apps are in playback mode: their results depend on the events alone.

mod alerts;
mod domains;
mod draw;
pub(crate) mod families;
mod kind;
mod mixed;
mod rules;
mod signatures;
mod thesis;
mod ticks;

use std::collections::HashSet;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use dunlin::format::write_events;
use dunlin_protocol::{Cell, Events, EventsBuilder, Schema, Timestamp};
use fastrand::Rng;

pub use families::dense_payments;
pub use kind::Kind;
pub use signatures::USUAL_RULES as USUAL_SIGNATURES;

const FIRST_TS: Timestamp = 1_000;
/// Stands for a query's number in its text.
const ID: &str = "<id>";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Workload {
    pub kind: Kind,
    /// For the kinds that have more than one.
    pub queries: usize,
    pub seed: u64,
}

/// Fills in one event's cells, and returns the position of its stream.
type DrawEvent = Box<dyn FnMut(&mut Rng, &mut Vec<Cell<'static>>) -> usize + Send>;
type DrawQuery = Box<dyn FnMut(&mut Rng) -> String>;

/// What makes one kind of workload.
struct Recipe {
    streams: Vec<Schema>,
    queries: Queries,
    events: DrawEvent,
    events_per_ms: u64,
}

enum Queries {
    One(&'static str),
    Partitioned {
        by: &'static str,
        query: &'static str,
    },
    Distinct(DrawQuery),
    /// Customers may well ask for the same thing.
    Any(DrawQuery),
    /// Rules that follow from their number, after what they have in common. A rule may be several queries.
    Numbered {
        common: &'static str,
        rule: Box<dyn Fn(usize) -> String>,
    },
}

impl Workload {
    fn rng(&self, purpose: u64) -> Rng {
        Rng::with_seed(Rng::with_seed(self.seed).u64(..) ^ purpose.wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }

    fn recipe(&self) -> Recipe {
        match self.kind {
            Kind::Filter => ticks::filter(),
            Kind::Window => ticks::window(),
            Kind::Groupby => ticks::groupby(),
            Kind::Pattern => ticks::pattern(),
            Kind::Join => ticks::join(),
            Kind::Thesis => thesis::recipe(self.queries),
            Kind::Alerts => alerts::recipe(self.rng(0)),
            Kind::Rules => rules::recipe(self.rng(0)),
            Kind::Mixed => mixed::recipe(),
            Kind::Sensors => domains::sensors(),
            Kind::Logins => domains::logins(),
            Kind::Signatures => signatures::recipe(self.seed),
            family => families::recipe(family, families::rule_of(family).expect("all others are families")),
        }
    }

    /// One rule a line. Outside of the families and `signatures`, they are named q0, q1 and so on.
    pub fn app(&self) -> String {
        self.variant(&self.kind.to_string(), 0)
    }

    /// An app of other queries, for the same events.
    pub fn variant(&self, name: &str, number: u64) -> String {
        let Recipe { streams, queries, .. } = self.recipe();
        let mut rng = self.rng(2 + number);
        let named = |(id, query): (usize, String)| {
            format!("@info(name='q{id}') {}\n", query.replace(ID, &id.to_string()))
        };
        let body: String = match queries {
            Queries::One(query) => named((0, query.into())),
            Queries::Partitioned { by, query } => {
                format!("partition with ({by})\nbegin\n{}end;\n", named((0, query.into())))
            }
            Queries::Numbered { common, rule } => {
                let first = number as usize * self.queries;
                (first..first + self.queries).fold(common.to_owned(), |body, id| body + &rule(id) + "\n")
            }
            Queries::Any(mut draw) => (0..self.queries).map(|id| named((id, draw(&mut rng)))).collect(),
            Queries::Distinct(mut draw) => {
                let mut seen = HashSet::new();
                let distinct =
                    std::iter::repeat_with(|| draw(&mut rng)).filter(|query| seen.insert(query.clone()));
                distinct.take(self.queries).enumerate().map(named).collect()
            }
        };
        let definitions: String = streams.iter().map(|schema| format!("define stream {schema};\n")).collect();
        format!("@app:name('{name}')\n@app:playback\n\n{definitions}\n{body}")
    }

    pub fn events(&self) -> EventSource {
        EventSource::new(self.recipe(), self.rng(1))
    }

    /// Writes `app.siddhi` and `events.jsonl`, and for `signatures` also `rules.yml`, in Sigma.
    pub fn write(&self, events: usize, folder: &Path) -> anyhow::Result<()> {
        let write = || -> std::io::Result<()> {
            std::fs::create_dir_all(folder)?;
            std::fs::write(folder.join("app.siddhi"), self.app())?;
            if self.kind == Kind::Signatures {
                std::fs::write(folder.join("rules.yml"), signatures::sigma(self.seed, self.queries))?;
            }
            let mut file = std::fs::File::create(folder.join("events.jsonl"))?;
            self.events().batches(events, 4_096).try_for_each(|batch| {
                let mut lines = Vec::new();
                write_events(&mut lines, &batch, |_| true);
                file.write_all(&lines)
            })
        };
        write().with_context(|| format!("cannot write to {}", folder.display()))
    }
}

/// Endless events whose time never decreases.
pub struct EventSource {
    streams: Vec<Arc<Schema>>,
    draw: DrawEvent,
    rng: Rng,
    events_per_ms: u64,
    /// How far the time moves once so many events have been drawn.
    tick_ms: u64,
    drawn: u64,
}

impl EventSource {
    fn new(Recipe { streams, events, events_per_ms, .. }: Recipe, rng: Rng) -> Self {
        let streams = streams.into_iter().map(Arc::new).collect();
        Self { streams, draw: events, rng, events_per_ms, tick_ms: 1, drawn: 0 }
    }

    pub fn streams(&self) -> &[Arc<Schema>] {
        &self.streams
    }

    pub fn take(&mut self, count: usize) -> Events {
        let (mut builder, mut cells) = (EventsBuilder::default(), Vec::new());
        for _ in 0..count {
            cells.clear();
            let stream = (self.draw)(&mut self.rng, &mut cells);
            let ts = FIRST_TS + (self.drawn / self.events_per_ms * self.tick_ms) as Timestamp;
            builder.push(&self.streams[stream], ts, &cells).expect("a recipe's events fit its streams");
            self.drawn += 1;
        }
        builder.finish()
    }

    pub fn batches(mut self, total: usize, size: usize) -> impl Iterator<Item = Events> {
        (0..total).step_by(size).map(move |done| self.take(size.min(total - done)))
    }
}
