//! Random apps and inputs, from `grammar.txt`.

use std::sync::LazyLock;

use fastrand::Rng;
use serde_json::{Value as Json, json};

use crate::grammar::Grammar;

const STREAMS: &str = "define stream A (id int, k string, v int, p double, t long);
define stream B (id int, k string, v int, p double, t long);
define stream C (id int, k string, v int, p double, t long);
define stream N (id int, k string, v int, p double, t long, f float, b bool);
@OnError(action='stream') define stream F (id int, k string, v int, p double, t long, o object);
";

/// Both the interval and the idle period of `@purge` in the grammar.
const PURGE_MS: i64 = 1_000;
const START: i64 = 1_700_000_010_000;

pub const FAMILIES: [&str; 18] = [
    "expression",
    "window",
    "chain",
    "rate",
    "join",
    "table",
    "named",
    "partition",
    "pattern",
    "sequence",
    "absence",
    "every",
    "gaps",
    "trigger",
    "aggregation",
    "purge",
    "fault",
    "demand",
];

static GRAMMAR: LazyLock<Grammar> = LazyLock::new(|| Grammar::new(include_str!("grammar.txt")));

/// A case in the form that the oracle reads.
pub fn case(family: &str, seed: u64) -> Json {
    let mut random = Rng::with_seed(seed);
    let queries = GRAMMAR.draw(family, &mut random);
    let (queries, request) = queries.split_once("??").unwrap_or((&queries, ""));
    let mut words: Vec<_> = queries.split(|c: char| !c.is_ascii_alphanumeric()).collect();
    words.retain(|word| ["A", "B", "C", "N", "F"].contains(word));
    words.sort_unstable();
    words.dedup();
    let (mut ts, mut t, mut last_seen) = (START, START, [START - 2 * PURGE_MS - 1; 3]);
    let mut input = vec![json!({"ts": ts})];
    for id in 1..=if words.is_empty() { 0 } else { random.u32(3..30) } {
        t += [0, 50, 100, 100, 100, 101, 199, 600][random.usize(..8)];
        let key = random.usize(..3);
        // A key is purged at some time within an interval after its idle period.
        if family == "purge" && (PURGE_MS..=2 * PURGE_MS).contains(&(t - last_seen[key])) {
            t += PURGE_MS + 1;
        }
        last_seen[key] = t;
        // Siddhi closes an aggregation's period on another thread, so only the events' own time crosses one.
        ts = if queries.contains("define aggregation") { ts + 1 } else { t };
        let stream = words[random.usize(..words.len())];
        let (key, price) = (["x", "y", "z"][key], f64::from(random.u8(..20)) / 4.0);
        let mut event = json!({"id": id, "k": key, "v": random.u8(..5), "p": price, "t": t + 30});
        if stream == "N" {
            (event["f"], event["b"]) = (json!(f64::from(random.i8(-9..9)) / 2.0), json!(random.bool()));
            ["k", "v", "p", "f", "b"]
                .into_iter()
                .filter(|_| random.u8(..6) == 0)
                .for_each(|name| event[name] = Json::Null);
        }
        if stream == "F" {
            event["o"] = if random.u8(..3) == 0 { json!("text") } else { json!(random.u8(..5)) };
        }
        input.push(json!({"stream": stream, "ts": ts, "event": event}));
        if !request.is_empty() && random.u8(..3) == 0 {
            input.push(json!({"ts": ts, "ask": request.trim()}));
        }
    }
    input.push(json!({"ts": ts + 1500}));
    json!({"id": format!("{family}-{seed}"), "app": format!("{STREAMS}{queries}\n"), "input": input})
}
