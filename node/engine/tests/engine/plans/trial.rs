//! Plays a scenario to the engines and to the reference evaluator, and compares each unit's results at every step.

use std::collections::BTreeMap;
use std::mem::{replace, take};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;

use dunlin_engine::{Arrival, Config, Engine};
use dunlin_plan::Datum;
use dunlin_protocol::{Cell, EventsBuilder, Timestamp, UnitId};
use dunlin_query::UnitPlan;

use super::input::Event;
use super::scenario::{Scenario, Step};
use crate::harness::to_json;
use crate::reference::{Emitted, Reference};

/// A stream, a time and values, which are equal only bit for bit.
type Line = (Arc<str>, Timestamp, Vec<Datum>);

#[derive(Default)]
pub struct Outcome {
    /// By unit that has given any, the number of its results.
    pub results: BTreeMap<usize, usize>,
    pub explanations: Vec<String>,
}

struct Subject {
    place: Place,
    reference: Reference,
    /// Its latest, which other units may have too.
    checkpoint: Option<Rc<[u8]>>,
    /// An engine in which it runs alone and never moves. The reference does not know the counts of a funnel, nor the order
    /// of the timers of a partition's keys, but those too must not depend on other units or on snapshots.
    undisturbed: Engine,
    /// By the place of a query among those that are not silent, how many results it has given.
    results: BTreeMap<u32, u64>,
    has_unsaved_results: bool,
}

enum Place {
    Engine(usize),
    Snapshot(Vec<u8>),
}

struct Trial<'a> {
    scenario: &'a Scenario,
    engines: [Engine; 2],
    subjects: BTreeMap<usize, Subject>,
    batch: Vec<&'a Event>,
    /// The latest time that any step has named.
    arrival: Option<Timestamp>,
    outcome: Outcome,
}

fn id(unit: usize) -> UnitId {
    UnitId(unit.try_into().unwrap())
}

impl Scenario {
    pub fn play(&self, steps: &[Step]) -> Result<Outcome, String> {
        let (engines, (subjects, batch, arrival, outcome)) =
            ([self.engine(), self.engine()], Default::default());
        let mut trial = Trial { scenario: self, engines, subjects, batch, arrival, outcome };
        let played = catch_unwind(AssertUnwindSafe(|| steps.iter().try_for_each(|step| trial.take(step))));
        played.unwrap_or_else(|_| Err("it panicked".to_owned())).map(|()| trial.outcome)
    }

    fn engine(&self) -> Engine {
        Engine::new(Config { ordered: self.is_ordered, ..Config::default() })
    }
}

impl<'a> Trial<'a> {
    fn take(&mut self, step: &'a Step) -> Result<(), String> {
        self.arrival = self.arrival.max(step.time());
        match *step {
            Step::Event(ref event) => self.batch.push(event),
            Step::Push(_) if self.batch.is_empty() => {}
            Step::Push(stamp) => self.push(stamp)?,
            Step::Advance(time) => self.feed(|it| it.advance(time), |it| it.advance(time))?,
            Step::AdvanceAll(time) => self.feed(|it| it.advance_all(time), |it| it.advance_all(time))?,
            Step::Add { unit, engine, start } => self.add(unit, engine, start),
            Step::Remove { unit } => self.remove(unit),
            Step::Suspend { unit } => self.suspend(unit),
            Step::Restore { unit, engine } => {
                self.suspend(unit);
                self.restore(unit, engine)?;
            }
            Step::Checkpoint => self.checkpoint(),
            Step::Restart { engine } => self.restart(engine)?,
            Step::Absorb => {
                for unit in self.units_in(1) {
                    self.subjects.get_mut(&unit).unwrap().place = Place::Engine(0);
                }
                let second = replace(&mut self.engines[1], self.scenario.engine());
                self.engines[0].absorb(second);
            }
            Step::Explain => {
                let units = self.units_in(0).into_iter();
                let explanations = units.map(|unit| self.engines[0].explain(id(unit)).unwrap().to_string());
                self.outcome.explanations.extend(explanations);
            }
        }
        Ok(())
    }

    fn units_in(&self, engine: usize) -> Vec<usize> {
        let subjects =
            self.subjects.iter().filter(|(_, it)| matches!(it.place, Place::Engine(own) if own == engine));
        subjects.map(|(unit, _)| *unit).collect()
    }

    fn add(&mut self, unit: usize, engine: usize, start: Option<Timestamp>) {
        let plan = &self.scenario.units[unit];
        self.remove(unit);
        let mut undisturbed = self.scenario.engine();
        for engine in [&mut undisturbed, &mut self.engines[engine]] {
            engine.add_unit(id(unit), plan.clone(), start);
        }
        let mut reference = Reference::new(plan);
        start.into_iter().for_each(|start| reference.advance(start));
        let (place, (checkpoint, results, has_unsaved_results)) = (Place::Engine(engine), Default::default());
        self.subjects.insert(
            unit,
            Subject { place, reference, checkpoint, undisturbed, results, has_unsaved_results },
        );
    }

    fn remove(&mut self, unit: usize) {
        if let Some(Subject { place: Place::Engine(engine), .. }) = self.subjects.remove(&unit) {
            assert!(self.engines[engine].remove_unit(id(unit)));
        }
    }

    fn suspend(&mut self, unit: usize) {
        if let Some(Subject { place, .. }) = self.subjects.get_mut(&unit)
            && let Place::Engine(engine) = *place
        {
            *place = Place::Snapshot(self.engines[engine].snapshot(id(unit)).unwrap());
            assert!(self.engines[engine].remove_unit(id(unit)));
        }
    }

    fn restore(&mut self, unit: usize, engine: usize) -> Result<(), String> {
        let Some(subject) = self.subjects.get_mut(&unit) else { return Ok(()) };
        let Place::Snapshot(bytes) = replace(&mut subject.place, Place::Engine(engine)) else {
            unreachable!()
        };
        subject.checkpoint = Some(bytes[..].into());
        let plan = self.scenario.units[unit].clone();
        self.engines[engine].restore(id(unit), plan, &bytes).map_err(|error| format!("unit {unit}: {error}"))
    }

    fn checkpoint(&mut self) {
        for engine in 0..2 {
            let (changed, mut units) = (self.engines[engine].take_unsaved(), self.units_in(engine));
            units.retain(|&unit| {
                let subject = self.subjects.get_mut(&unit).unwrap();
                take(&mut subject.has_unsaved_results)
                    || subject.checkpoint.is_none()
                    || changed.contains(&id(unit))
            });
            let ids: Vec<_> = units.iter().copied().map(id).collect();
            for (group, bytes) in self.engines[engine].snapshot_together(&ids) {
                let bytes = Rc::<[u8]>::from(bytes);
                for unit in units.iter().filter(|&&unit| group.contains(&id(unit))) {
                    self.subjects.get_mut(unit).unwrap().checkpoint = Some(bytes.clone());
                }
            }
        }
    }

    fn restart(&mut self, engine: usize) -> Result<(), String> {
        self.checkpoint();
        self.engines[engine] = self.scenario.engine();
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for unit in self.units_in(engine) {
            let plan = self.scenario.units[unit].clone();
            groups
                .entry(self.subjects[&unit].checkpoint.clone().unwrap())
                .or_default()
                .push((id(unit), plan));
        }
        for (bytes, units) in groups {
            let mut outcomes = self.engines[engine].restore_together(&bytes, &units).into_iter();
            outcomes.try_for_each(|outcome| outcome.map_err(|error| error.to_string()))?;
        }
        // The mere passing of the time of arrival is no change, so a checkpoint may not know of it.
        self.arrival.map_or(Ok(()), |time| self.feed(|it| it.advance(time), |it| it.advance(time)))
    }

    fn push(&mut self, stamp: Option<Timestamp>) -> Result<(), String> {
        let (mut builder, mut rows) = (EventsBuilder::default(), Vec::new());
        for Event { stream, ts, values } in take(&mut self.batch) {
            let schema = self.scenario.app.streams().iter().find(|it| *it.stream.name == **stream).unwrap();
            builder.push(schema, *ts, &values.iter().cloned().map(Cell::Value).collect::<Vec<_>>()).unwrap();
            rows.push((schema, *ts, values.iter().cloned().map(Datum::from).collect::<Vec<_>>()));
        }
        let events = builder.finish();
        self.feed(
            |engine| engine.push(&events, stamp.map_or(Arrival::AtTs, Arrival::At), &[]),
            |it| {
                rows.iter()
                    .for_each(|(schema, ts, values)| it.event(schema, *ts, values, stamp.unwrap_or(*ts)))
            },
        )
    }

    fn feed(
        &mut self,
        to_engine: impl Fn(&mut Engine),
        to_reference: impl Fn(&mut Reference),
    ) -> Result<(), String> {
        let mut all = BTreeMap::new();
        for engine in &mut self.engines {
            to_engine(engine);
            all.append(&mut results_of(engine)?);
        }
        for (&unit, subject) in &mut self.subjects {
            let Place::Engine(engine) = subject.place else { continue };
            let (queries, got): (Vec<_>, Vec<_>) =
                all.remove(&id(unit)).unwrap_or_default().into_iter().unzip();
            to_reference(&mut subject.reference);
            compare_with_reference(&got, &subject.reference.take_results())
                .map_err(|it| format!("unit {unit} {it}"))?;
            to_engine(&mut subject.undisturbed);
            let alone = results_of(&mut subject.undisturbed)?.remove(&id(unit)).unwrap_or_default();
            let alone: Vec<_> = alone.into_iter().map(|(_, line)| line).collect();
            compare(&got, &alone).map_err(|it| format!("unit {unit}, against itself alone, {it}"))?;
            queries.into_iter().for_each(|query| *subject.results.entry(query).or_default() += 1);
            subject.has_unsaved_results |= !got.is_empty();
            subject.check_funnels(&self.engines[engine], id(unit), &self.scenario.units[unit])?;
            if !got.is_empty() {
                *self.outcome.results.entry(unit).or_default() += got.len();
            }
        }
        all.keys().next().map_or(Ok(()), |unit| Err(format!("{unit:?} has results, though it does not run")))
    }
}

impl Subject {
    fn check_funnels(&self, engine: &Engine, unit: UnitId, plan: &UnitPlan) -> Result<(), String> {
        for (place, query) in (0..).zip(&plan.queries) {
            let origin = plan.queries[..place as usize].iter().filter(|it| !it.is_silent).count() as u32;
            let (got, alone) = (engine.funnel(unit, place), self.undisturbed.funnel(unit, place));
            let results = self.results.get(&origin).copied().unwrap_or(0);
            let is_published = query.output().is_some() && !query.is_silent;
            if got != alone || is_published && got.as_ref().map(|funnel| funnel.results) != Some(results) {
                return Err(format!(
                    "{unit:?} counts {got:?} for the {results} results of query {place}, and alone {alone:?}"
                ));
            }
        }
        Ok(())
    }
}

/// Each with the place of its query.
fn results_of(engine: &mut Engine) -> Result<BTreeMap<UnitId, Vec<(u32, Line)>>, String> {
    if let Some(failure) = engine.take_failures().first() {
        return Err(format!("{failure:?}"));
    }
    let (output, mut results) = (engine.take_output(), BTreeMap::<_, Vec<_>>::new());
    for ((batch, row), origin) in output.events.rows().zip(&output.origins) {
        let batch = &output.events.batches()[batch];
        let values = batch.row(row).into_iter().map(Datum::from).collect();
        let line = (batch.schema().stream.name.clone(), batch.ts()[row], values);
        results.entry(origin.unit).or_default().push((origin.query, line));
    }
    Ok(results)
}

/// The results of the timers that a query's keys have for one millisecond may come in any order.
fn compare_with_reference(got: &[Line], emitted: &[Emitted]) -> Result<(), String> {
    let line = |it: &Emitted| (it.stream.stream.name.clone(), it.ts, it.values.clone());
    let (mut got, mut expected, mut start) = (got.to_vec(), emitted.iter().map(line).collect::<Vec<_>>(), 0);
    for run in emitted.chunk_by(|one, next| one.keyed_timer.is_some() && one.keyed_timer == next.keyed_timer)
    {
        let places = start..start + run.len();
        start = places.end;
        [&mut got, &mut expected]
            .into_iter()
            .filter_map(|it| it.get_mut(places.clone()))
            .for_each(<[_]>::sort);
    }
    compare(&got, &expected)
}

fn compare(got: &[Line], expected: &[Line]) -> Result<(), String> {
    let Some(at) = (0..got.len().max(expected.len())).find(|&at| got.get(at) != expected.get(at)) else {
        return Ok(());
    };
    let show = |lines: &[Line]| {
        let line = |(stream, ts, values): &Line| {
            format!("\n    {ts} {stream} {}", show_values(values.iter().cloned()))
        };
        lines.iter().skip(at).take(4).map(line).collect::<String>()
    };
    Err(format!("differs from result {at} of a step on\n  got:{}\n  expected:{}", show(got), show(expected)))
}

pub fn show_values(values: impl Iterator<Item = impl Into<dunlin_protocol::Value>>) -> String {
    values.map(|value| to_json(value.into()).to_string()).collect::<Vec<_>>().join(", ")
}
