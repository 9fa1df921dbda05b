//! `dunlin test`: runs an app, and compares its results with those in a file, stream by stream.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use dunlin_protocol::{Events, Schema};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::inputs::label;
use super::run::Job;
use super::terminal::{counted, say};
use crate::format::{decode_text, printable, write_in_pieces};

/// The relative tolerance for numbers, so that 33.33333333 matches a third of a hundred.
const RELATIVE_TOLERANCE: f64 = 1e-9;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The results, as `dunlin run` prints them. `ts` may be left out
    #[arg(long, value_name = "FILE")]
    expect: PathBuf,
    #[command(flatten)]
    job: Job,
}

#[derive(Deserialize)]
struct Line {
    stream: String,
    ts: Option<i64>,
    event: Map<String, Value>,
}

impl Line {
    fn is_met_by(&self, result: &Line) -> bool {
        let is_close = |wanted: &Value, got: &Value| match (wanted.as_f64(), got.as_f64()) {
            (Some(a), Some(b)) if wanted.is_f64() || got.is_f64() => {
                (a - b).abs() <= RELATIVE_TOLERANCE * a.abs()
            }
            _ => wanted == got,
        };
        self.ts.is_none_or(|ts| Some(ts) == result.ts)
            && self.event.keys().eq(result.event.keys())
            && self.event.values().zip(result.event.values()).all(|(wanted, got)| is_close(wanted, got))
    }
}

#[derive(Default)]
struct Expectation {
    /// Each with its line number and its text.
    awaited: VecDeque<(usize, String, Line)>,
    /// The first one, since those after it usually follow from it.
    difference: Option<String>,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let (app, file) = (self.job.compile()?, label(&self.expect));
        let mut streams = read(&self.expect).with_context(|| format!("cannot read {file}"))?;
        let named: Vec<_> = streams.keys().cloned().collect();
        let mut results = 0;
        let is_compared = |schema: &Schema| {
            !app.is_intermediate(&schema.stream) || named.iter().any(|name| **name == *schema.stream.name)
        };
        let mut compare_lines = |lines: &[u8]| {
            for text in str::from_utf8(lines)?.lines() {
                let result: Line = serde_json::from_str(text)?;
                let stream = streams.entry(result.stream.clone()).or_default();
                let difference = match stream.awaited.pop_front() {
                    Some((_, _, wanted)) if wanted.is_met_by(&result) => None,
                    Some((line, wanted, _)) => {
                        Some(format!("{file}:{line}: another result came\n- {wanted}\n+ {text}"))
                    }
                    None => Some(format!("{file}: a result came that is not expected\n+ {text}")),
                };
                stream.difference = stream.difference.take().or(difference);
                results += 1;
            }
            anyhow::Ok(())
        };
        let compare = |events: &Events| write_in_pieces(events, is_compared, |_| None, &mut compare_lines);
        self.job.run(&app, false, compare, |_| Ok(()))?;
        let missing = |(line, wanted, _): (usize, String, Line)| {
            format!("{file}:{line}: this result never came\n- {wanted}")
        };
        let differences =
            streams.into_values().filter_map(|mut s| s.difference.or(s.awaited.pop_front().map(missing)));
        let differences: Vec<_> = differences.collect();
        differences.iter().for_each(say);
        ensure!(differences.is_empty(), "the results differ in {}", counted(differences.len(), "stream"));
        say(format_args!("{} passed: {} as expected", printable(app.name()), counted(results, "result")));
        Ok(())
    }
}

fn read(path: &Path) -> anyhow::Result<BTreeMap<String, Expectation>> {
    let (bytes, mut streams) = (std::fs::read(path)?, BTreeMap::<_, Expectation>::new());
    let text = decode_text(&bytes).map_err(anyhow::Error::msg)?.replace("\r\n", "\n");
    for (number, text) in (1..).zip(text.split(['\n', '\r'])).filter(|(_, text)| !text.trim().is_empty()) {
        let line: Line =
            serde_json::from_str(text).with_context(|| format!("line {number} is not a result"))?;
        streams.entry(line.stream.clone()).or_default().awaited.push_back((
            number,
            printable(text).into(),
            line,
        ));
    }
    Ok(streams)
}
