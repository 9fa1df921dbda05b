//! What one seed makes happen: an app, its input, and what is done to its units in between.

use std::sync::Arc;

use dunlin_protocol::Timestamp;
use dunlin_query::{App, Prelude, UnitPlan};
use fastrand::Rng;

use super::draw::Draw;
use super::input::{ATTRIBUTES, Event, STREAMS, Source};
use super::rules::Rule;
use crate::harness::{compile, pick};

/// Two engines see the same input. Any steps can be left out, and the rest still make sense.
#[derive(Clone, Debug)]
pub enum Step {
    /// Joins the next batch.
    Event(Event),
    /// Hands the batch to the engines. Without a time of arrival, each event arrives at its `ts`.
    Push(Option<Timestamp>),
    Advance(Timestamp),
    AdvanceAll(Timestamp),
    /// Starts a unit afresh, at a time of arrival if it has one.
    Add {
        unit: usize,
        engine: usize,
        start: Option<Timestamp>,
    },
    Remove {
        unit: usize,
    },
    /// Takes a snapshot, and removes the unit. It misses all events until it is restored.
    Suspend {
        unit: usize,
    },
    /// Restores a unit from its snapshot, which is taken now if the unit is running.
    Restore {
        unit: usize,
        engine: usize,
    },
    /// Takes snapshots of the units that say they have changed, with what they share held once.
    Checkpoint,
    /// After a checkpoint, a new engine takes the place of this one, and restores its units from their latest.
    Restart {
        engine: usize,
    },
    /// The first engine takes over the second, whose place a new one takes.
    Absorb,
    Explain,
}

impl Step {
    pub fn time(&self) -> Option<Timestamp> {
        match *self {
            Step::Event(Event { ts: time, .. }) | Step::Advance(time) | Step::AdvanceAll(time) => Some(time),
            Step::Push(time) | Step::Add { start: time, .. } => time,
            _ => None,
        }
    }
}

pub struct Scenario {
    pub app: App,
    /// The app's own, or those that a cluster runs, where each reader of a stateless stream is a unit by itself.
    pub units: Vec<Arc<UnitPlan>>,
    /// What stands before the rules.
    pub header: String,
    pub is_ordered: bool,
    pub steps: Vec<Step>,
}

#[derive(Clone, Copy)]
pub struct Size {
    /// How many rules are drawn afresh. Each is followed by up to `kin` that are much like it.
    pub rules: usize,
    pub kin: usize,
    pub events: usize,
    /// The usual length of a long batch.
    pub batch: usize,
}

pub fn header(clock: &str) -> String {
    STREAMS.iter().fold(clock.to_owned(), |text, name| format!("{text}\ndefine stream {name} {ATTRIBUTES};"))
}

impl Scenario {
    pub fn new(seed: u64, rule: Rule, size: Size) -> Self {
        let random = &mut Rng::with_seed(seed);
        let header = header(match random.u8(..16) {
            0 => "@app:playback(lateness='4 millisec')",
            1 => "@app:playback(max.ahead='50 millisec')",
            2..8 => "@app:playback",
            _ => "",
        });
        let mut draws = Vec::new();
        for _ in 0..size.rules {
            let first = Draw::new(random);
            let kin = if random.bool() { size.kin } else { random.usize(..=size.kin) };
            draws.extend((0..=kin).map(|_| first.akin(random)));
        }
        random.shuffle(&mut draws);
        let text = draws.into_iter().enumerate().fold(header.clone(), |text, (number, mut draw)| {
            draw.number = number;
            format!("{text}\n{}", rule(&mut draw))
        });
        let app = compile(&text);
        let units = if random.u8(..3) == 0 { shipped(&app) } else { app.units().to_vec() };
        Self { steps: steps(random, units.len(), size), app, units, header, is_ordered: random.bool() }
    }
}

fn shipped(app: &App) -> Vec<Arc<UnitPlan>> {
    let definition = app.definition();
    let prelude = Prelude::parse(app.name(), &definition.prelude).unwrap();
    definition.units.iter().map(|unit| prelude.compile_unit(unit).unwrap()).collect()
}

fn steps(random: &mut Rng, units: usize, size: Size) -> Vec<Step> {
    let (mut source, mut steps) = (Source::new(random.fork()), Vec::new());
    let longest = pick(random, &[size.batch / 16, size.batch / 4, size.batch, 4 * size.batch]);
    let has_stamps = longest <= size.batch && random.u8(..3) == 0;
    let engine = |random: &mut Rng| usize::from(random.u8(..5) == 0);
    // Most units start together, so that they share from the first event on.
    let (mut waiting, first): (Vec<_>, Vec<_>) = (0..units).partition(|_| random.u8(..4) == 0);
    let start = random.bool().then_some(source.now);
    steps.extend(first.into_iter().map(|unit| Step::Add { unit, engine: 0, start }));
    let (mut events, mut suspended) = (0, Vec::new());
    while events < size.events {
        let count = random.usize(1..=longest);
        steps.extend((random.u8(..4) == 0).then_some(Step::Checkpoint));
        steps.extend((0..count).map(|_| Step::Event(source.event())));
        steps.push(Step::Push(has_stamps.then_some(source.now)));
        if (events + count) * 4 / size.events > events * 4 / size.events {
            steps.push(Step::Explain);
        }
        events += count;
        if random.u8(..6) == 0 {
            source.now += pick(random, &[0, 1, 2, 4, 9, 70]);
            steps.push(if random.u8(..3) == 0 {
                Step::AdvanceAll(source.now)
            } else {
                Step::Advance(source.now)
            });
        }
        // About two things happen to each unit in all.
        for _ in 0..(2 * units * count + random.usize(..size.events)) / size.events {
            let (unit, engine, start) =
                (random.usize(..units), engine(random), random.bool().then_some(source.now));
            steps.push(match random.u8(..20) {
                0..=4 => Step::Add { unit: waiting.pop().unwrap_or(unit), engine, start },
                5 | 6 => Step::Remove { unit: *waiting.push_mut(unit) },
                7 => Step::Suspend { unit: *suspended.push_mut(unit) },
                8 if random.usize(..units) < 8 => Step::Restart { engine },
                9 | 10 if random.usize(..units) < 16 => Step::Absorb,
                _ => Step::Restore { unit: suspended.pop().unwrap_or(unit), engine },
            });
        }
    }
    steps.push(Step::AdvanceAll(source.now + 200));
    steps
}
