//! A query whose state is said to be kept goes on just as if it had always had its new text. After warming, every query does.

use std::collections::{BTreeMap, BTreeSet};

use dunlin_engine::succession::Fate;
use dunlin_plan::Source as Rows;
use dunlin_protocol::{Cell, Events, EventsBuilder, Value};
use dunlin_query::UnitPlan;
use fastrand::Rng;

use super::draw::Draw;
use super::input::{Event, Source};
use super::rules::{self, Rule, alone};
use super::scenario::header;
use super::{patterns, queries, seeds};
use crate::edits::{Running, Warming};
use crate::harness::compile;

const EVENTS: usize = 240;

/// The old text and the new, and whether the new one may write other rows to a table.
fn texts(random: &mut Rng, rule: Rule) -> ([String; 2], bool) {
    let old_header = header(match random.u8(..12) {
        0 => "@app:playback(lateness='4 millisec')",
        1..6 => "@app:playback",
        _ => "",
    });
    let new_header = if random.u8(..4) == 0 {
        old_header.replace("k string,", "k string, more int,")
    } else {
        old_header.clone()
    };
    let (mut texts, mut changes_writers) = ([old_header, new_header], false);
    for number in 0..random.usize(1..5) {
        let mut old = Draw::new(random);
        old.number = number;
        let aspect = random.u8(..8);
        changes_writers |= aspect == 0;
        let new = old.edited(aspect, random);
        let is_there = [random.u8(..8) > 0 || number == 0, random.u8(..8) > 0 || number == 0];
        for ((text, mut draw), _) in texts.iter_mut().zip([old, new]).zip(is_there).filter(|(_, is)| *is) {
            *text += &format!("\n{}", rule(&mut draw));
        }
    }
    // A table or a named window has the attributes of the streams.
    if texts[1].contains("define table") || texts[1].contains("define window") {
        texts[1] = texts[1].replace(" more int,", "");
    }
    (texts, changes_writers)
}

fn batch(running: &Running, events: &[Event]) -> Events {
    let mut builder = EventsBuilder::default();
    for Event { stream, ts, values } in events {
        let schema = running.app.streams().iter().find(|it| *it.stream.name == **stream).unwrap();
        let mut cells: Vec<_> = values.iter().cloned().map(Cell::Value).collect();
        cells.splice(2..2, schema.position("more").map(|_| Value::Int(7).into()));
        builder.push(schema, *ts, &cells).unwrap();
    }
    builder.finish()
}

/// The queries of a unit that read, directly or not, from one whose state is not kept.
fn fed_otherwise(plan: &UnitPlan, fates: &BTreeMap<String, Fate>, changes_writers: bool) -> BTreeSet<String> {
    let (mut relations, mut names) = (BTreeSet::new(), BTreeSet::new());
    for _ in &plan.queries {
        for (query, label) in plan.queries.iter().zip(&plan.labels) {
            let is_fed = query.inputs.iter().any(|input| relations.contains(input.relation.name()));
            let has_state =
                !matches!(query.source, Rows::Plain) || query.select.is_grouping() || query.rate.is_some();
            let fate = fates.get(&*label.name).copied().unwrap_or(Fate::Kept);
            let is_other = fate != Fate::Kept
                && (has_state || query.target.is_stored() || plan.clock.lateness().is_some());
            if is_fed || is_other || changes_writers && !query.target.flows() {
                relations.insert(query.target.name());
            }
            names.extend(is_fed.then(|| label.name.to_string()));
        }
    }
    names
}

/// Returns how many queries had state, and how many of those were compared and had results.
fn trial(seed: u64, rule: Rule) -> (usize, usize) {
    let random = &mut Rng::with_seed(seed);
    let ([old, new], changes_writers) = texts(random, rule);
    let warming = [Warming::None, Warming::None, Warming::WholeLog][random.usize(..3)];
    let mut source = Source::new(random.fork());
    let (mut edited, mut always) =
        (Running::start(compile(&old), source.now), Running::start(compile(&new), source.now));
    let mut feed = |all: &mut [&mut Running], count: usize, random: &mut Rng| {
        let mut left = count;
        while left > 0 {
            let events: Vec<_> = (0..random.usize(1..=left.min(12))).map(|_| source.event()).collect();
            left -= events.len();
            // A sender may know either definition of a stream.
            let events = batch(all[random.usize(..all.len())], &events);
            all.iter_mut().for_each(|running| running.push(&events, source.now));
        }
        source.now
    };
    let now = feed(&mut [&mut edited, &mut always], random.usize(..EVENTS / 2), random);
    let fates = edited.edit(compile(&new), now, warming);
    [&mut edited, &mut always].into_iter().for_each(|running| _ = running.take_results());
    let end = feed(&mut [&mut edited, &mut always], EVENTS / 2, random) + 200;
    [&mut edited, &mut always].into_iter().for_each(|running| running.engine.advance_all(end));

    let (mut got, mut expected, mut compared) = (edited.take_results(), always.take_results(), 0);
    for plan in always.app.units() {
        let is_warmed = warming == Warming::WholeLog;
        let all_kept = BTreeMap::new();
        let others = fed_otherwise(plan, if is_warmed { &all_kept } else { &fates }, changes_writers);
        for name in plan.query_names().map(ToString::to_string).filter(|name| !others.contains(name)) {
            let Some(fate) = fates.get(&name).filter(|&&fate| is_warmed || fate == Fate::Kept) else {
                continue;
            };
            let mut both = [&mut got, &mut expected].map(|all| all.remove(&name).unwrap_or_default());
            // The timers that the keys of a partition have for one millisecond fire in the order in which they were set.
            both.iter_mut()
                .filter(|_| !plan.partitions.is_empty() && plan.has_timers())
                .for_each(|it| it.sort());
            let at = both[0].iter().zip(&both[1]).take_while(|(one, other)| one == other).count();
            let [got, expected] =
                both.each_ref().map(|lines| lines.iter().skip(at).take(3).collect::<Vec<_>>());
            assert!(
                both[0] == both[1],
                "seed {seed}: {name}, {fate:?}, {warming:?}, edited at {now}\n{old}\n--{new}\ngot {got:#?}\nexpected {expected:#?}"
            );
            compared += usize::from(!is_warmed && !both[0].is_empty());
        }
    }
    (if warming == Warming::None { fates.len() } else { 0 }, compared)
}

fn check(rule: Rule, usual: u64) {
    let (started, compared) =
        seeds(usual).map(|seed| trial(seed, rule)).fold((0, 0), |all, one| (all.0 + one.0, all.1 + one.1));
    assert!(10 * compared > started, "only {compared} of {started} queries kept their state and had results");
}

#[test]
fn edits_of_sliding_aggregates() {
    check(|it| alone(it, queries::sliding), 150);
}

#[test]
fn edits_of_tumbling_aggregates() {
    check(|it| alone(it, queries::tumbling), 100);
}

#[test]
fn edits_of_other_windows() {
    check(|it| alone(it, queries::windowed), 200);
}

#[test]
fn edits_of_joins() {
    check(|it| alone(it, queries::join), 150);
}

#[test]
fn edits_of_patterns() {
    check(|it| alone(it, patterns::pattern), 80);
    check(|it| alone(it, patterns::keyed), 60);
    check(|it| alone(it, patterns::sequence), 60);
    check(|it| alone(it, patterns::nested), 40);
}

#[test]
fn edits_of_derived_streams() {
    check(rules::derived, 50);
    check(rules::internal, 50);
}

#[test]
fn edits_of_partitions() {
    check(rules::partitioned, 100);
}

#[test]
fn edits_of_tables_and_named_windows() {
    check(rules::table, 50);
    check(rules::named_window, 60);
}
