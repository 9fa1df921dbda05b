//! Apps and inputs with the output that Siddhi gave for them, one case a line.

use serde_json::Value as Json;

use crate::harness::{difference, run_every_way};

/// In this case Siddhi deletes a table's last row, and then loses every row that is inserted. Dunlin must
/// not; `tables::rows_can_be_inserted_after_the_last_was_deleted` has the right answer.
const LOSES_ROWS: &str = "table-011";

fn fault(case: &Json) -> Option<String> {
    let compiled = dunlin_query::compile(case["app"].as_str().unwrap(), &Default::default());
    match (compiled, case["expected"].as_array()) {
        (Ok(app), Some(expected)) => run_every_way(&app, case["input"].as_array().unwrap())
            .map_or_else(Some, |got| difference(&got, expected)),
        (Ok(_), None) => Some("was not refused".into()),
        (Err(errors), Some(_)) => Some(errors.to_string()),
        (Err(_), None) => None,
    }
}

fn check(group: &str) {
    let path = format!("{}/tests/conformance/{group}.jsonl", env!("CARGO_MANIFEST_DIR"));
    let text = std::fs::read_to_string(path).unwrap();
    let cases: Vec<Json> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let verdict = |case: &Json| match (fault(case), case["id"] == LOSES_ROWS) {
        (Some(fault), false) => Some(format!("{}: {fault}", case["id"])),
        (None, true) => Some(format!("{LOSES_ROWS} loses rows, as Siddhi does")),
        _ => None,
    };
    let faults: Vec<_> = cases.iter().filter_map(verdict).collect();
    assert!(!cases.is_empty() && faults.is_empty(), "{}", faults.join("\n"));
}

macro_rules! groups {
    ($($group:ident),*) => {$(
        #[test]
        fn $group() {
            check(stringify!($group));
        }
    )*};
}

groups!(
    absent,
    aggregate,
    chain,
    edges,
    filter,
    join,
    namedwindow,
    partition,
    pattern,
    rate,
    reject,
    sequence,
    table,
    trigger,
    window
);
