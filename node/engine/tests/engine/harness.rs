//! Runs an app on lines of JSON, in any of the ways that must all give the same results.

use std::sync::Arc;

use dunlin_engine::{Arrival, Config, Engine, Output};
use dunlin_protocol::{Cell, Events, EventsBuilder, Schema, Type, UnitId, Value};
use dunlin_query::{App, Prelude, UnitPlan};
use serde_json::{Value as Json, json};

#[derive(Clone, Copy, Debug)]
pub enum Way {
    /// In batches as long as can be.
    Straight,
    /// In batches of random length, with ticks between them.
    Chopped(u64),
    /// As `Chopped`, moving to a new engine by snapshots every few batches.
    Moved(u64),
    /// As a node would: with units compiled from their text, and only the columns that they ask for.
    Shipped,
}

pub const WAYS: [Way; 5] = [Way::Straight, Way::Chopped(1), Way::Chopped(2), Way::Moved(3), Way::Shipped];

pub fn engine_with(plans: &[Arc<UnitPlan>], config: Config) -> Engine {
    let mut engine = Engine::new(config);
    (0..).zip(plans).for_each(|(id, plan)| engine.add_unit(UnitId(id), plan.clone(), None));
    engine
}

pub fn pick<T: Clone>(random: &mut fastrand::Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}

pub fn ordered() -> Config {
    Config { ordered: true, ..Config::default() }
}

pub fn run(app: &App, input: &[Json], way: Way) -> Vec<Json> {
    let definition = app.definition();
    let mut plans = app.units().to_vec();
    if let Way::Shipped = way {
        let prelude = Prelude::parse(app.name(), &definition.prelude).unwrap();
        plans = definition.units.iter().map(|unit| prelude.compile_unit(unit).unwrap()).collect();
    }
    let wanted = |schema: &Schema| {
        let reads = definition.units.iter().flat_map(|unit| &unit.reads);
        let reads = reads.filter(|read| read.stream == schema.stream.name);
        Some(reads.fold(Default::default(), |all: dunlin_protocol::ColumnSet, read| all.union(read.columns)))
    };
    let mut random = match way {
        Way::Chopped(seed) | Way::Moved(seed) => Some(fastrand::Rng::with_seed(seed)),
        _ => None,
    };
    let mut engine = engine_with(&plans, ordered());
    let mut results = Vec::new();
    let mut rest = input;
    while let Some(first) = rest.first() {
        let most = random.as_mut().map_or(usize::MAX, |random| random.usize(1..6));
        let count = rest.iter().take(most).take_while(|line| line.get("stream").is_some()).count();
        let ts = first["ts"].as_i64().unwrap();
        if count == 0 {
            engine.advance_all(ts);
        } else {
            if let Some(random) = random.as_mut().filter(|_| rest.len() < input.len()) {
                engine.advance(ts - random.i64(0..300));
            }
            let events = events(app, &rest[..count]);
            let events = if let Way::Shipped = way { events.project(wanted) } else { events };
            engine.push(&events, Arrival::AtTs, &[]);
        }
        rest = &rest[count.max(1)..];
        results.extend(lines(&engine.take_output()));
        assert_eq!(engine.take_failures(), []);
        if matches!(way, Way::Moved(_)) && random.as_mut().is_some_and(fastrand::Rng::bool) {
            let old = std::mem::replace(&mut engine, Engine::new(ordered()));
            for (id, plan) in (0..).map(UnitId).zip(&plans) {
                engine.restore(id, plan.clone(), &old.snapshot(id).unwrap()).unwrap();
            }
        }
    }
    results
}

pub fn events(app: &App, lines: &[Json]) -> Events {
    let mut builder = EventsBuilder::default();
    for line in lines {
        let schema = app.streams().iter().find(|schema| line["stream"] == *schema.stream.name).unwrap();
        let cell = |a: &dunlin_protocol::Attribute| Cell::Value(from_json(&line["event"][&*a.name], a.ty));
        let cells: Vec<_> = schema.attributes.iter().map(cell).collect();
        builder.push(schema, line["ts"].as_i64().unwrap(), &cells).unwrap();
    }
    builder.finish()
}

fn from_json(json: &Json, ty: Type) -> Value {
    match (json, ty) {
        (Json::Null, _) => Value::Null,
        (Json::Bool(flag), _) => Value::Bool(*flag),
        (Json::Array(items), _) => Value::list(items.iter().map(|item| from_json(item, ty))),
        (Json::Object(map), _) => {
            Value::map(map.iter().map(|(key, it)| (key.as_str().into(), from_json(it, ty))))
        }
        (Json::String(text), Type::Double) => Value::Double(text.parse().unwrap()),
        (Json::String(text), _) => text.as_str().into(),
        (_, Type::Int) => Value::Int(json.as_i64().unwrap() as i32),
        (_, Type::Float) => Value::Float(json.to_string().parse().unwrap()),
        (_, Type::Long | Type::Object) if json.is_i64() => Value::Long(json.as_i64().unwrap()),
        _ => Value::Double(json.as_f64().unwrap()),
    }
}

pub fn to_json(value: Value) -> Json {
    if let Some(items) = value.to_list() {
        return items.into_iter().map(to_json).collect();
    } else if let Some(entries) = value.to_map() {
        let text = |key| dunlin_plan::Datum::from(key).to_text().into_owned();
        return entries.into_iter().map(|(key, value): (Value, _)| (text(key), to_json(value))).collect();
    }
    match value {
        Value::Null => Json::Null,
        Value::Bool(flag) => json!(flag),
        Value::Int(number) => json!(number),
        Value::Long(number) => json!(number),
        Value::Float(number) => to_json(Value::Double(number.to_string().parse().unwrap())),
        Value::Double(number) if number.is_finite() => json!(number),
        Value::Double(number) => json!(number.to_string().replace("inf", "Infinity")),
        Value::String(text) => json!(*text),
        Value::Set(members) => members.iter().map(|member| to_json(member.clone().into())).collect(),
    }
}

pub fn lines(output: &Output) -> Vec<Json> {
    assert_eq!(output.origins.len(), output.events.len());
    let line = |(batch, row): (usize, usize)| {
        let batch = &output.events.batches()[batch];
        let names = batch.schema().attributes.iter().map(|attribute| attribute.name.to_string());
        let event: serde_json::Map<_, _> = names.zip(batch.row(row).into_iter().map(to_json)).collect();
        json!({"stream": *batch.schema().stream.name, "ts": batch.ts()[row], "event": event})
    };
    output.events.rows().map(line).collect()
}

/// Equal, but for the last digits of floats, which depend on how they are summed.
fn is_close(got: &Json, expected: &Json) -> bool {
    match (got, expected) {
        (Json::Object(got), Json::Object(expected)) => {
            got.keys().eq(expected.keys()) && got.iter().all(|(key, value)| is_close(value, &expected[key]))
        }
        (Json::Number(got), Json::Number(expected)) if got.is_f64() => {
            let (got, expected) = (got.as_f64().unwrap(), expected.as_f64().unwrap());
            (got - expected).abs() <= 1e-6 * expected.abs().max(1.0)
        }
        _ => got == expected,
    }
}

/// The first difference within any one stream.
pub fn difference(got: &[Json], expected: &[Json]) -> Option<String> {
    let by_stream = |lines: &[Json]| {
        let mut lines = lines.to_vec();
        lines.sort_by_key(|line| line["stream"].to_string());
        lines.push(json!("nothing"));
        lines
    };
    let mut pairs = by_stream(got).into_iter().zip(by_stream(expected)).enumerate();
    let (row, (got, expected)) = pairs.find(|(_, (got, expected))| !is_close(got, expected))?;
    Some(format!("row {row}: got {got}, expected {expected}"))
}

/// The results of `app`, after checking that every way of running it gives exactly the same.
pub fn run_every_way(app: &App, input: &[Json]) -> Result<Vec<Json>, String> {
    let straight = run(app, input, Way::Straight);
    for way in &WAYS[1..] {
        let other = run(app, input, *way);
        // Units that were compiled apart do not know their places in the text, so their order may differ.
        let is_same =
            if let Way::Shipped = way { sorted(&other) == sorted(&straight) } else { other == straight };
        if !is_same {
            return Err(format!(
                "{way:?} differs: {}",
                difference(&other, &straight).unwrap_or("in order".into())
            ));
        }
    }
    Ok(straight)
}

fn sorted(lines: &[Json]) -> Vec<String> {
    let mut lines: Vec<_> = lines.iter().map(Json::to_string).collect();
    lines.sort();
    lines
}

pub fn compile(text: &str) -> App {
    dunlin_query::compile(text, &Default::default()).unwrap_or_else(|errors| panic!("{errors}\n{text}"))
}

/// Reads lines such as `1000 Trades "IBM", 12.5`, or a time alone.
pub fn script(app: &App, text: &str) -> Vec<Json> {
    let line = |line: &str| {
        let mut words = line.splitn(3, ' ');
        let ts: i64 = words.next().unwrap().parse().expect(line);
        let Some(stream) = words.next() else { return json!({"ts": ts}) };
        let schema = app.streams().iter().find(|schema| *schema.stream.name == *stream).expect(line);
        let values: Vec<Json> = serde_json::from_str(&format!("[{}]", words.next().unwrap())).expect(line);
        assert_eq!(values.len(), schema.attributes.len(), "{line}");
        let event: serde_json::Map<_, _> =
            schema.attributes.iter().map(|a| a.name.to_string()).zip(values).collect();
        json!({"stream": stream, "ts": ts, "event": event})
    };
    text.split(['\n', ';']).map(str::trim).filter(|line| !line.is_empty()).map(line).collect()
}

/// Checks that every way of running the app on one script gives the other.
#[track_caller]
pub fn expect(text: &str, input: &str, output: &str) {
    let app = compile(text);
    let got = run_every_way(&app, &script(&app, input)).unwrap_or_else(|fault| panic!("{fault}\n{text}"));
    if let Some(difference) = difference(&got, &script(&app, output)) {
        panic!(
            "{difference}\n{text}\nall results: {got:#?}",
            got = got.iter().map(Json::to_string).collect::<Vec<_>>()
        );
    }
}
