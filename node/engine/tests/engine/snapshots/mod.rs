//! Snapshots that the first release took, which are stored in `tests/format1`, and snapshots that are damaged.

mod damage;
mod replay;

use std::collections::BTreeSet;
use std::path::Path;

use dunlin_engine::Engine;
use dunlin_protocol::UnitId;
use dunlin_query::App;
use serde_json::Value as Json;

use self::replay::Replay;
use crate::harness::{compile, difference, ordered, script};

struct Case {
    id: String,
    app: App,
    /// The time of arrival at which its units were added.
    start: Option<i64>,
    input: Vec<Json>,
    cuts: Vec<Cut>,
}

struct Cut {
    /// The lines of input before it.
    after: usize,
    /// By unit.
    snapshots: Vec<Vec<u8>>,
}

fn cases() -> Vec<Case> {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format1");
    let read = |name: &str| std::fs::read_to_string(directory.join(name)).unwrap();
    let bytes = |hex: &Json| {
        let hex = hex.as_str().unwrap();
        (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
    };
    let cut = |cut: &Json| Cut {
        after: cut["after"].as_u64().unwrap() as usize,
        snapshots: cut["units"].as_array().unwrap().iter().map(bytes).collect(),
    };
    let case = |line: &str| {
        let case: Json = serde_json::from_str(line).unwrap();
        let app = compile(case["app"].as_str().unwrap());
        let input = script(&app, &read(case["input"].as_str().unwrap()));
        let cuts = case["cuts"].as_array().unwrap().iter().map(cut).collect();
        Case { id: case["id"].as_str().unwrap().to_owned(), app, start: case["start"].as_i64(), input, cuts }
    };
    read("cases.jsonl").lines().map(case).collect()
}

impl Case {
    fn replay_to(&self, cut: &Cut) -> Replay<'_> {
        let mut replay = Replay::new(&self.app, self.start);
        replay.feed(&self.input[..cut.after]);
        replay
    }

    /// The results after the cut, with the engine replaced there by one that has restored these snapshots.
    fn rest(&self, cut: &Cut, snapshots: Option<&[Vec<u8>]>) -> Result<Vec<Json>, String> {
        let mut replay = self.replay_to(cut);
        if let Some(snapshots) = snapshots {
            replay.engine = restored(&replay, snapshots)?;
        }
        replay.results.clear();
        replay.feed(&self.input[cut.after..]);
        replay.deliver(0);
        replay.failures.first().map_or(Ok(replay.results), |failure| Err(failure.reason.clone()))
    }

    fn check(&self, cut: &Cut) -> Result<(), String> {
        let expected = self.rest(cut, None)?;
        let agrees = |snapshots| difference(&self.rest(cut, Some(snapshots))?, &expected).map_or(Ok(()), Err);
        agrees(&cut.snapshots)?;
        // The first checkpoint after an upgrade may come before any event.
        let upgraded = snapshots_of(&restored(&Replay::new(&self.app, self.start), &cut.snapshots)?);
        agrees(&upgraded).map_err(|fault| format!("once saved again: {fault}"))
    }
}

fn restored(replay: &Replay<'_>, snapshots: &[Vec<u8>]) -> Result<Engine, String> {
    assert_eq!(replay.plans.len(), snapshots.len());
    let mut engine = Engine::new(ordered());
    for (id, (plan, bytes)) in (0..).zip(replay.plans.iter().zip(snapshots)) {
        engine.restore(UnitId(id), plan.clone(), bytes).map_err(|error| format!("unit {id}: {error}"))?;
    }
    Ok(engine)
}

fn snapshots_of(engine: &Engine) -> Vec<Vec<u8>> {
    (0..).map_while(|id| engine.snapshot(UnitId(id))).collect()
}

#[test]
fn a_snapshot_of_format_1_goes_on_as_if_this_engine_had_run_all_along() {
    let mut faults = Vec::new();
    for case in cases() {
        let fault = |cut: &Cut| Some(format!("{} after {}: {}", case.id, cut.after, case.check(cut).err()?));
        faults.extend(case.cuts.iter().filter_map(fault));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// After the format and the fingerprint come an optional clock of two varints, and then the number of the plan.
fn physical_plan_of(snapshot: &[u8]) -> &'static str {
    let (&has_clock, mut rest) = snapshot[17..].split_first().unwrap();
    for _ in 0..2 * has_clock {
        rest = &rest[rest.iter().position(|byte| byte & 0x80 == 0).unwrap() + 1..];
    }
    ["projection", "fold", "graph", "rolling", "track"][usize::from(rest[0])]
}

#[test]
fn the_stored_snapshots_are_of_all_five_physical_plans_of_format_1() {
    let mut found = BTreeSet::new();
    for cut in cases().iter().flat_map(|case| &case.cuts) {
        assert!(cut.snapshots.iter().all(|snapshot| snapshot[0] == 1));
        found.extend(cut.snapshots.iter().filter(|_| cut.after > 0).map(|it| physical_plan_of(it)));
    }
    assert_eq!(Vec::from_iter(found), ["fold", "graph", "projection", "rolling", "track"]);
}
