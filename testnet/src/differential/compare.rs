//! Runs a case that Siddhi has answered, and compares.

use dunlin_engine::{Arrival, Config, Engine};
use dunlin_protocol::{Attribute, Batch, Cell, EventsBuilder, Type, UnitId, Value};
use dunlin_query::App;
use serde_json::{Value as Json, json};

pub enum Verdict {
    /// With the number of results.
    Same(usize),
    /// Siddhi refused the app, failed on it, or left the order of its results to chance.
    NoAnswer(String),
    /// They agree up to where one of Siddhi's [known faults](super::faults) can show.
    SiddhisFault,
    Different(String),
}

pub fn judge(case: &Json) -> anyhow::Result<Verdict> {
    // Siddhi logs an error when it drops a row whose primary key is taken, which is as it should be.
    let mut notes = case["notes"].as_array().into_iter().flatten().filter_map(Json::as_str);
    let expected = match (case["expected"].as_array(), notes.find(|note| !note.contains("IndexEventHolder")))
    {
        (Some(expected), None) => expected,
        (_, note) => return Ok(Verdict::NoAnswer(note.unwrap_or_default().to_owned())),
    };
    let app = match dunlin_query::compile(case["app"].as_str().unwrap_or_default(), &Default::default()) {
        Ok(app) => app,
        Err(refusal) => return Ok(Verdict::Different(refusal.to_string())),
    };
    let input = case["input"].as_array().map_or(&[][..], Vec::as_slice);
    let [got, expected] = [run(&app, input)?, expected.clone()].map(|mut lines| {
        lines.sort_by_key(|line| line["stream"].to_string());
        lines.push(json!("no more"));
        lines
    });
    let Some((one, other)) = got.iter().zip(&expected).find(|(got, expected)| !is_close(got, expected))
    else {
        return Ok(Verdict::Same(got.len() - 1));
    };
    if let Some(lines) = super::faults::sound_lines(&app, input)
        && begins_with(&expected, &run(&app, &input[..lines])?)
    {
        return Ok(Verdict::SiddhisFault);
    }
    Ok(Verdict::Different(format!("Dunlin gives {one}, and Siddhi {other}")))
}

/// Whether each stream's results in `all` begin with those in `first`.
fn begins_with(all: &[Json], first: &[Json]) -> bool {
    let mut rest: Vec<_> = all.iter().collect();
    first.iter().all(|got| {
        let next = rest.iter().position(|expected| expected["stream"] == got["stream"]);
        next.is_some_and(|next| is_close(got, rest.remove(next)))
    })
}

pub fn run(app: &App, input: &[Json]) -> anyhow::Result<Vec<Json>> {
    let mut engine = Engine::new(Config { ordered: true, ..Config::default() });
    (0..).zip(app.units()).for_each(|(id, plan)| engine.add_unit(UnitId(id), plan.clone(), None));
    let mut answers = Vec::new();
    for line in input {
        let ts = line["ts"].as_i64().unwrap_or_default();
        if let Some(request) = line["ask"].as_str() {
            engine.advance_all(ts);
            let unit = (0..).zip(app.units()).find(|(_, unit)| unit.answers(request) == Ok(true));
            let rows = engine.request(UnitId(unit.map_or(0, |(id, _)| id)), request)?;
            answers.extend(
                (0..rows.len()).map(|row| json!({"stream": "?", "ts": ts, "event": event_of(&rows, row)})),
            );
            continue;
        }
        let Some(schema) = app.streams().iter().find(|schema| line["stream"] == *schema.stream.name) else {
            engine.advance_all(ts);
            continue;
        };
        let cell = |Attribute { name, ty }: &Attribute| Cell::Value(from_json(&line["event"][&**name], *ty));
        let mut events = EventsBuilder::default();
        events.push(schema, ts, &schema.attributes.iter().map(cell).collect::<Vec<_>>())?;
        engine.push(&events.finish(), Arrival::AtTs, &[]);
    }
    let events = engine.take_output().events;
    let line = |(batch, row): (usize, usize)| {
        let batch = &events.batches()[batch];
        json!({"stream": *batch.schema().stream.name, "ts": batch.ts()[row], "event": event_of(batch, row)})
    };
    let failures = engine.take_failures().into_iter().map(|failure| json!(failure.reason));
    Ok(events.rows().map(line).chain(answers).chain(failures).collect())
}

fn event_of(batch: &Batch, row: usize) -> Json {
    let names = batch.schema().attributes.iter().map(|attribute| attribute.name.to_string());
    Json::Object(names.zip(batch.row(row).into_iter().map(to_json)).collect())
}

fn from_json(json: &Json, ty: Type) -> Value {
    let value = match ty {
        Type::Bool => json.as_bool().map(Value::Bool),
        Type::Int => json.as_i64().map(|number| Value::Int(number as i32)),
        Type::Long => json.as_i64().map(Value::Long),
        Type::Float => json.as_f64().map(|number| Value::Float(number as f32)),
        Type::Double => json.as_f64().map(Value::Double),
        Type::String | Type::Object => json.as_str().map(Value::from).or(json.as_i64().map(Value::Long)),
    };
    value.unwrap_or_default()
}

fn to_json(value: Value) -> Json {
    match value {
        Value::Null => Json::Null,
        Value::Bool(flag) => json!(flag),
        Value::Int(number) => json!(number),
        Value::Long(number) => json!(number),
        Value::Float(number) => to_json(Value::Double(number.into())),
        Value::Double(number) if number.is_finite() => json!(number),
        Value::Double(number) => json!(number.to_string().replace("inf", "Infinity")),
        Value::String(text) => json!(*text),
        Value::Set(members) => members.iter().map(|member| to_json(member.clone().into())).collect(),
    }
}

/// Equal, but for the last digits of floats, which depend on how they are summed.
fn is_close(got: &Json, expected: &Json) -> bool {
    match (got, expected) {
        (Json::Object(got), Json::Object(expected)) => {
            got.len() == expected.len()
                && got
                    .iter()
                    .all(|(key, got)| expected.get(key).is_some_and(|expected| is_close(got, expected)))
        }
        _ => match got.as_f64().filter(|_| got.is_f64()).zip(expected.as_f64()) {
            Some((got, expected)) => (got - expected).abs() <= 1e-6 * expected.abs().max(1.0),
            None => got == expected,
        },
    }
}
