//! Nested patterns: against a brute-force matcher under every kind of plan, and their adaptation.

use dunlin_engine::Arrival;
use dunlin_protocol::UnitId;
use fastrand::Rng;
use serde_json::{Value as Json, json};

use crate::brute_force::{Condition, Event, Match, Pattern, Shape};
use crate::harness::{Way, compile, engine_with, events, expect, ordered, run};

/// Each event has a bit of its own, so a sum of bits names a set of events.
const STREAMS: &str = "define stream S0 (bit long, v int); define stream S1 (bit long, v int);
    define stream S2 (bit long, v int);";

fn random_events(random: &mut Rng, count: usize) -> Vec<Event> {
    let mut ts = 100;
    let event = |_| {
        ts += random.i64(0..3);
        Event { stream: random.usize(..3), ts, v: random.u8(..3) }
    };
    (0..count).map(event).collect()
}

fn lines(events: &[Event]) -> Vec<Json> {
    let line = |(at, event): (usize, &Event)| json!({"stream": format!("S{}", event.stream), "ts": event.ts, "event": {"bit": 1i64 << (at % 60), "v": event.v}});
    events.iter().enumerate().map(line).chain([json!({"ts": 1_000_000})]).collect()
}

fn random_order(random: &mut Rng, pattern: &Pattern) -> String {
    let positives = pattern.variables.iter().enumerate().filter(|(_, (is_negated, _))| !is_negated);
    let mut forest: Vec<_> = positives.map(|(variable, _)| format!("x{variable}")).collect();
    while forest.len() > 1 {
        random.shuffle(&mut forest);
        let pair = forest.split_off(forest.len() - 2).join(", ");
        forest.push(format!("({pair})"));
    }
    format!("@plan(order='{}')", forest[0])
}

/// Checks that every plan gives just `expected`, and all in one order. Returns the number of matches.
fn check(
    pattern: &Pattern,
    selection: &str,
    events: &[Event],
    expected: &[(i64, Match<'_>)],
    random: &mut Rng,
) -> usize {
    let positives: Vec<_> =
        (0..pattern.variables.len()).filter(|&variable| !pattern.variables[variable].0).collect();
    let column =
        |&x: &usize| format!("{}(x{x}.bit) as c{x}", if pattern.variables[x].1 { "sum" } else { "" });
    let columns = positives.iter().map(column).collect::<Vec<_>>().join(", ");
    let query = format!("{} match {selection} select {columns} insert into Out", pattern.text());
    let line = |(ts, found): &(i64, Match<'_>)| {
        let bits = |x| {
            found.events.iter().filter(|event| event.1 == x).map(|event| 1i64 << event.0).reduce(|a, b| a + b)
        };
        let event: serde_json::Map<_, _> =
            positives.iter().map(|&x| (format!("c{x}"), json!(bits(x)))).collect();
        json!({"stream": "Out", "ts": ts, "event": event})
    };
    let sorted = |lines: &[Json]| {
        let mut lines: Vec<_> = lines.iter().map(Json::to_string).collect();
        lines.sort();
        lines
    };
    let input = lines(events);
    let results = |plan: &str, way| run(&compile(&format!("{STREAMS} {plan} {query}")), &input, way);
    let usual = results("", Way::Straight);
    assert_eq!(
        sorted(&usual),
        sorted(&expected.iter().map(line).collect::<Vec<_>>()),
        "{query}\n{}",
        json!(input)
    );
    for (plan, way) in [
        (random_order(random, pattern), Way::Shipped),
        (random_order(random, pattern), Way::Chopped(1)),
        ("@plan(replan='restless')".to_owned(), Way::Moved(random.u64(..))),
    ] {
        assert_eq!(results(&plan, way), usual, "{plan} {query}\n{}", json!(input));
    }
    usual.len()
}

fn streams_of(shape: &Shape) -> u8 {
    match shape {
        Shape::Event(_, stream) => 1 << stream,
        Shape::Not(inner) | Shape::Closure(inner) => streams_of(inner),
        Shape::Seq(shapes) | Shape::And(shapes) | Shape::Or(shapes) => {
            shapes.iter().fold(0, |all, of| all | streams_of(of))
        }
    }
}

#[test]
fn every_plan_and_every_switch_of_plan_finds_what_brute_force_finds() {
    let (mut any, mut strict) = (0, 0);
    for seed in 0..600 {
        let mut random = Rng::with_seed(seed);
        let (pattern, events) = (Pattern::random(&mut random), random_events(&mut random, 9));
        let mut expected = pattern.matches(&events);
        any += usize::from(check(&pattern, "any", &events, &expected, &mut random) > 0);
        expected.retain(|(_, found)| {
            let between = &events[found.first().unwrap()..=found.last().unwrap()];
            between.iter().filter(|event| streams_of(&pattern.root) >> event.stream & 1 != 0).count()
                == found.events.len()
        });
        strict += usize::from(check(&pattern, "strict", &events, &expected, &mut random) > 0);
    }
    assert!(any > 300 && strict > 200, "only {any} and {strict} patterns had matches");
}

#[test]
fn match_next_takes_the_first_event_that_fits_at_each_step() {
    let mut total = 0;
    for seed in 0..150 {
        let mut random = Rng::with_seed(seed);
        let (count, events) = (random.usize(2..5), random_events(&mut random, 16));
        let streams: Vec<_> = (0..count).map(|_| random.usize(..3)).collect();
        let pattern = Pattern {
            root: Shape::Seq(
                streams.iter().enumerate().map(|(x, &stream)| Shape::Event(x, stream)).collect(),
            ),
            variables: vec![(false, false); count],
            conditions: (1..count).map(|x| Condition::AtMost(x - 1, x)).collect(),
            within: 12,
        };
        let mut expected = pattern.matches(&events);
        expected.retain(|(_, found)| {
            found.events.windows(2).all(|pair| {
                let fits =
                    |event: &Event| event.stream == streams[pair[1].1] && event.v >= events[pair[0].0].v;
                !events[pair[0].0 + 1..pair[1].0].iter().any(fits)
            })
        });
        total += check(&pattern, "next", &events, &expected, &mut random);
    }
    assert!(total > 150, "only {total} matches");
}

#[test]
fn under_match_next_a_long_closure_is_one_match() {
    let run: String = (1..=150).map(|at| format!("{at} S1 1, {at};")).collect();
    let query = "pattern seq(S0 a, S1+ b, S2 c) where b.v > b[previous].v within 1 sec match next
        select count(b) as n, b[0].v as first, b.v as last insert into Out";
    expect(
        &format!("{STREAMS} {query}"),
        &format!("0 S0 1, 0; {run} 151 S1 1, 0; 200 S2 1, 0"),
        "200 Out 150, 1, 150",
    );
}

#[test]
fn the_plan_follows_the_rates_and_rests_while_they_do() {
    let query = "pattern seq(S0 a, S1 b, S2 c) where a.v + b.v + c.v > 9 within 200 millisec select a.v insert into Out";
    let app = compile(&format!("{STREAMS} {query}"));
    let mut engine = engine_with(app.units(), ordered());
    let mut random = Rng::with_seed(1);
    let mut play = |phase: i64, shares: [usize; 3]| {
        let streams: Vec<_> = (0..3).flat_map(|stream| vec![stream; shares[stream]]).collect();
        let event =
            |at| Event { stream: streams[random.usize(..streams.len())], ts: 2 * (3000 * phase + at), v: 1 };
        let input = lines(&(0..3000).map(event).collect::<Vec<_>>());
        engine.push(&events(&app, &input[..3000]), Arrival::AtTs, &[]);
        let explanation = engine.explain(UnitId(0)).unwrap();
        (explanation.to_string(), explanation.replans)
    };
    let (first, _) = play(0, [30, 5, 3]);
    assert!(first.contains("plan: (a, (b, c))") && first.contains("invariant: {b, c}"), "{first}");
    let ((second, replans), (_, later)) = (play(1, [3, 5, 30]), play(2, [3, 5, 30]));
    assert!(second.contains("plan: ((a, b), c)"), "{second}");
    assert!(replans <= 6 && later == replans, "planned {replans} and then {later} times");
}

#[test]
fn a_condition_that_names_no_event_counts_too() {
    for (condition, matches) in [("1 > 2", ""), ("2 > 1", "2 Out 1")] {
        let query =
            format!("pattern seq(S a, S b) where {condition} within 1 sec select a.v insert into Out");
        crate::harness::expect(&format!("define stream S (v int); {query}"), "1 S 1; 2 S 2", matches);
    }
}

#[test]
fn under_match_next_events_of_another_key_do_not_count() {
    for tie in ["f.user == s.user", "str:lower(f.user) == str:lower(s.user)"] {
        let app = format!(
            "define stream L (user string, ok bool);
             pattern seq(L[not ok]+ f, L[ok] s) where {tie} and count(f) >= 2 within 1 min match next
             select s.user, count(f) as failures insert into Out;"
        );
        let input = r#"1 L "ann", false; 2 L "bo", false; 3 L "ann", false; 4 L "bo", false; 5 L "cy", true
                       6 L "ann", true; 7 L "bo", true"#;
        crate::harness::expect(&app, input, r#"6 Out "ann", 2; 7 Out "bo", 2"#);
    }
}
