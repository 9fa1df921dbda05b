//! The reference evaluator against what is known from elsewhere: Siddhi's recorded results, and the manual.

use dunlin_plan::Datum;
use dunlin_protocol::Value;
use dunlin_query::App;
use serde_json::{Value as Json, json};

use crate::harness::{compile, difference, events, script, to_json};
use crate::reference::{Reference, covers};

/// In this case Siddhi loses rows, and in the others it has a stale `unionSet` and a join with every past batch.
const FAULTY: [&str; 3] = ["table-011", "aggregate-015", "join-027"];

/// `None` unless the evaluator covers every unit.
fn evaluate(app: &App, input: &[Json]) -> Option<Vec<Json>> {
    let units = app.units().iter().map(|plan| covers(plan).then(|| Reference::new(plan)));
    let (mut units, mut results) = (units.collect::<Option<Vec<_>>>()?, Vec::new());
    for line in input {
        let ts = line["ts"].as_i64().unwrap();
        let event = line.get("stream").map(|_| events(app, std::slice::from_ref(line)));
        for unit in &mut units {
            match event.as_ref().map(|event| &event.batches()[0]) {
                Some(batch) => {
                    let values: Vec<_> = batch.row(0).into_iter().map(Datum::from).collect();
                    unit.event(batch.schema(), ts, &values, ts);
                }
                None => unit.advance_all(ts),
            }
            for result in unit.take_results() {
                let names = result.stream.attributes.iter().map(|attribute| attribute.name.to_string());
                let values = result.values.into_iter().map(Value::from).map(to_json);
                let event: serde_json::Map<_, _> = names.zip(values).collect();
                results.push(json!({"stream": *result.stream.stream.name, "ts": result.ts, "event": event}));
            }
        }
    }
    Some(results)
}

#[test]
fn it_gives_what_siddhi_gave_in_every_recorded_case() {
    let (mut covered, mut faults) = (0, Vec::new());
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/conformance")).unwrap();
    for path in files.map(|file| file.unwrap().path()).filter(|path| path.extension().unwrap() == "jsonl") {
        for line in std::fs::read_to_string(path).unwrap().lines() {
            let case: Json = serde_json::from_str(line).unwrap();
            let is_sound = !FAULTY.iter().any(|id| case["id"] == *id);
            let Some(expected) = case["expected"].as_array().filter(|_| is_sound) else { continue };
            let app = compile(case["app"].as_str().unwrap());
            let got = evaluate(&app, case["input"].as_array().unwrap()).expect("it is covered");
            faults.extend(difference(&got, expected).map(|fault| format!("{}: {fault}", case["id"])));
            covered += 1;
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert_eq!(covered, 177, "every case with results, but for the faulty ones");
}

/// All but those of aggregations and fault streams.
#[test]
fn it_gives_what_the_examples_in_the_manual_say() {
    let mut covered = 0;
    for example in include_str!("../../../../docs/language.md").split("```sql\n").skip(1) {
        let blocks: Vec<_> = example.split("```").collect();
        let app = compile(blocks[0]);
        let marked = |mark| {
            let lines: Vec<_> = blocks[2].lines().filter_map(|line| line.strip_prefix(mark)).collect();
            script(&app, &lines.join("\n"))
        };
        let Some(got) = evaluate(&app, &marked('>')) else { continue };
        assert_eq!(difference(&got, &marked('<')), None, "{example}");
        covered += 1;
    }
    assert!(covered >= 8, "{covered}");
}
