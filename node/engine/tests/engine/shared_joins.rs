//! Nested patterns that have joins in common work them out once, and that never shows in their results.

use std::collections::HashMap;

use dunlin_engine::{Arrival, Config, Engine, Limits};
use dunlin_protocol::{Events, UnitId};
use dunlin_query::App;
use fastrand::Rng;
use serde_json::{Value as Json, json};

use crate::harness::{compile, engine_with, events, lines, ordered};

const NAMES: [&str; 4] = ["A", "B", "C", "D"];

fn app(queries: &[String]) -> App {
    let streams = NAMES.map(|name| format!("define stream {name} (id int, k int, v int);")).concat();
    let queries: String =
        (0..).zip(queries).map(|(at, query)| format!("{query} insert into Out{at};")).collect();
    compile(&format!("@app:playback {streams} {queries}"))
}

/// The streams trade their rates now and then, so that plans change. Some events are late.
fn batches(app: &App, random: &mut Rng, count: i64) -> Vec<Events> {
    let line = |id: i64| {
        let stream = NAMES[([0, 0, 0, 0, 1, 1, 1, 2, 2, 3][random.usize(..10)] + id as usize / 400) % 4];
        let event = json!({"id": id, "k": random.u8(..3), "v": random.u8(..10)});
        json!({"stream": stream, "ts": id - 9 * i64::from(random.u8(..9) == 0), "event": event})
    };
    let input: Vec<_> = (0..count).map(line).collect();
    input.chunks(20).map(|lines| events(app, lines)).collect()
}

fn random_query(random: &mut Rng) -> String {
    let mut pick = |choices: &[&'static str]| choices[random.usize(..choices.len())];
    let shape = pick(&[
        "seq(A a, B b, C c)",
        "seq(A a, B b, D c)",
        "seq(D c, A a, B b)",
        "seq(A a, A b, C c)",
        "and(seq(A a, B b), C c)",
        "and(seq(A a, B b), seq(A[v > 7] c, B[v > 7] d))",
        "seq(A a, B b, or(C c, D d))",
        "seq(A a, not(D[v > 5] d), B b, C[v > 6]+ c)",
        "seq(A a, B b, C c, not(D[v > 7] d))",
    ]);
    let plan = pick(&["", "", "", "@plan(replan='periodic')", "@plan(replan='restless')"]);
    let test = pick(&["a.k == b.k and a.v < b.v", "a.k == b.k and a.v < b.v", "a.k == b.k and a.v > b.v"]);
    let (within, selection) = (pick(&["30", "30", "30", "20"]), pick(&["any", "any", "next", "strict"]));
    format!(
        "{plan} pattern {shape} where {test} within {within} millisec match {selection}
         select a.id as a, b.id as b, c.id as c"
    )
}

#[test]
fn units_that_come_go_move_and_fail_get_what_they_would_alone() {
    let (mut takers, mut failures) = (0, 0);
    for seed in 0..6 {
        let mut random = Rng::with_seed(seed);
        let app = app(&(0..24).map(|_| random_query(&mut random)).collect::<Vec<_>>());
        let batches = batches(&app, &mut random, 1200);
        let limits = match seed % 3 {
            0 => Limits::default(),
            1 => Limits { work_per_event: 90, ..Limits::default() },
            _ => Limits { state_bytes: 7_500, ..Limits::default() },
        };
        let config = Config { ordered: true, limits };
        let lives: Vec<_> = (0..24).map(|_| random.usize(..20)..random.usize(30..=60)).collect();
        let (mut engine, mut together) = (Engine::new(config.clone()), Vec::new());
        for (at, batch) in batches.iter().enumerate() {
            for ((id, plan), life) in (0..).map(UnitId).zip(app.units()).zip(&lives) {
                if life.start == at {
                    engine.add_unit(id, plan.clone(), None);
                } else if life.end == at {
                    engine.remove_unit(id);
                } else if let Some(bytes) = engine.snapshot(id).filter(|_| random.u8(..25) == 0) {
                    takers += engine.explain(id).unwrap().to_string().matches("another query finds").count();
                    engine.restore(id, plan.clone(), &bytes).unwrap();
                }
            }
            engine.push(batch, Arrival::AtTs, &[]);
            together.extend(lines(&engine.take_output()));
        }
        let failed: HashMap<_, _> = engine.take_failures().into_iter().map(|f| (f.unit, f.reason)).collect();
        failures += failed.len();
        assert!(together.len() > 1000, "seed {seed}: {} results", together.len());
        for (at, (plan, life)) in app.units().iter().zip(lives).enumerate() {
            let mut alone = engine_with(std::slice::from_ref(plan), config.clone());
            batches[life].iter().for_each(|batch| alone.push(batch, Arrival::AtTs, &[]));
            let own = together.iter().filter(|line| line["stream"] == format!("Out{at}"));
            assert!(own.eq(&lines(&alone.take_output())), "seed {seed}, unit {at}");
            let reason = alone.take_failures().pop().map(|failure| failure.reason);
            assert_eq!(failed.get(&UnitId(at as u64)), reason.as_ref(), "seed {seed}, unit {at}");
        }
    }
    assert!(takers > 10 && failures > 10, "{takers} moved while they took, and {failures} failed");
}

#[test]
fn a_common_join_is_worked_out_and_kept_once() {
    let app = app(&["C", "D"].map(|last| {
        format!(
            "@plan(order='(a, b), c') pattern seq(A a, B b, {last}[v == 0] c) where a.v + 8 < b.v
             within 300 millisec select a.id"
        )
    }));
    let (batches, second) = (batches(&app, &mut Rng::with_seed(1), 3000), UnitId(1));
    let run = |with_first: bool| {
        let mut engine = engine_with(app.units(), ordered());
        assert!(with_first || engine.remove_unit(UnitId(0)));
        batches.iter().for_each(|batch| engine.push(batch, Arrival::AtTs, &[]));
        let mut results: Vec<Json> = lines(&engine.take_output());
        results.retain(|line| line["stream"] == "Out1");
        (engine.take_work().last().unwrap().1, results, engine)
    };
    let ((shared_work, shared_results, shared), (work, results, alone)) = (run(true), run(false));
    assert!(results.len() > 100 && results == shared_results);
    assert!(2 * shared_work < work, "{shared_work} against {work}");
    assert!(shared.state_bytes(second) < alone.state_bytes(second));
    let [giver, taker] = [0, 1].map(|id| shared.explain(UnitId(id)).unwrap().to_string());
    assert!(giver.contains("shared: it finds the matches of {a, b} for other queries too"), "{giver}");
    assert!(taker.contains("shared: another query finds the matches of {a, b}"), "{taker}");
    assert!(!alone.explain(second).unwrap().to_string().contains("shared:"));
}
