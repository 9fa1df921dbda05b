//! What one event or one step may take, in time and in bytes.

use dunlin_engine::{Arrival, Config, Engine, Limits, Output};
use dunlin_protocol::{EventsBuilder, UnitId, Value};

use crate::harness::engine_with;

const STREAMS: &str = "define stream S (k int, s string); define stream R (k int, s string);
    define table T (k int, s string);";
const FILL: &str = "from R insert into T;";

/// The query is unit 0, between two that must come to no harm. `R` gets `rows` events, and then `S` gets `events`.
fn run(query: &str, (rows, events): (i32, i32), text_bytes: usize, budget: Option<u64>) -> (Engine, Output) {
    let text = format!(
        "{STREAMS} {query}; from S[k >= 0] select k insert into Sound; from S select count() as n insert into Counts;"
    );
    let app = dunlin_query::compile(&text, &Default::default()).unwrap();
    let limits = Limits { state_bytes: 50 << 20, ..Limits::default() };
    let mut engine = engine_with(app.units(), Config { ordered: true, limits: limits.clone() });
    engine.set_bounds(limits, budget);
    for (stream, count, text) in [("R", rows, String::new()), ("S", events, "x".repeat(text_bytes))] {
        let schema = app.streams().iter().find(|schema| *schema.stream.name == *stream).unwrap();
        let mut builder = EventsBuilder::default();
        for k in 0..count {
            builder.push(schema, 1, &[Value::Int(k), text.as_str().into()].map(Into::into)).unwrap();
        }
        engine.push(&builder.finish(), Arrival::AtTs, &[]);
    }
    let output = if budget.is_some() { engine.take_sound_output() } else { engine.take_output() };
    for stream in ["Sound", "Counts"] {
        assert_eq!(rows_of(&output, stream), events as usize, "{stream} beside {query}");
    }
    (engine, output)
}

fn rows_of(output: &Output, stream: &str) -> usize {
    output.events.batches().iter().filter(|it| *it.schema().stream.name == *stream).map(|it| it.len()).sum()
}

#[test]
fn a_long_text_in_many_results_is_held_once() {
    for query in [
        format!("{FILL} from S join T select T.k, S.s insert into O"),
        "from S join R#window.length(500) select R.k, S.s insert into O".into(),
    ] {
        let (mut engine, output) = run(&query, (500, 1), 1 << 17, None);
        assert_eq!((engine.take_failures(), rows_of(&output, "O")), (Vec::new(), 500));
        assert!(output.events.size_bytes() < 1 << 18, "{query}");
    }
}

#[test]
fn an_event_that_makes_too_many_bytes_fails_its_unit_alone() {
    for (query, counts) in [
        (format!("{FILL} from S join T select str:concat(S.s, T.k) as s insert into O"), (500, 1)),
        ("from S join R#window.length(500) select str:concat(S.s, R.k) as s insert into O".into(), (500, 1)),
        (
            "from pattern seq(S+ a, S[k == 25] b) within 1 sec match any select b.k insert into O".into(),
            (0, 26),
        ),
    ] {
        let (mut engine, output) = run(&query, counts, 1 << 17, None);
        let failures = engine.take_failures();
        assert!(matches!(&failures[..], [only] if only.reason.contains("bytes")), "{query}: {failures:?}");
        assert!(output.events.size_bytes() < 20 << 20, "{query}");
    }
}

#[test]
fn texts_that_are_only_compared_do_not_count_as_held() {
    let query = format!("{FILL} from S join T on str:concat(S.s, T.k) == 'y' select T.k insert into O");
    assert_eq!(run(&query, (500, 1), 1 << 17, None).0.take_failures(), []);
}

/// A panic is caught in the same places, and leaves the same disorder.
#[test]
fn a_unit_that_passes_the_step_budget_is_removed_alone_wherever_it_works() {
    const COSTLY: &str = "str:length(str:repeat(s, 100))";
    for query in [
        format!("{FILL} from S join T on (S.k + T.k) % 7 == 9 select S.k insert into O"),
        "from S join R#window.length(300) select R.k insert into O".into(),
        format!("from S[{COSTLY} > k] select k insert into O"),
        format!("from S[{COSTLY} > 0 and k < 999] select k insert into O"),
        format!("from S select k, {COSTLY} as n insert into O"),
        format!("from S#window.length(5) select sum({COSTLY}) as n insert into O"),
        format!("from S#window.length(5) select sum(k) + {COSTLY} as n insert into O"),
        format!(
            "from S#window.lengthBatch(5) select count() as n group by s having {COSTLY} > 0 insert into O"
        ),
        format!("from S#window.lengthBatch(5) select sum({COSTLY}) as n insert into O"),
        format!("from every a=S -> b=S[a.k == {COSTLY}] select b.k insert into O"),
        format!("from every a=S[{COSTLY} > k] -> b=S[k == a.k] select b.k insert into O"),
        "from every a=S -> b=S[s == a.s and k < a.k] select b.k insert into O".into(),
        format!("partition with (k of S) begin from S select sum({COSTLY}) as n insert into O end"),
    ] {
        let (mut engine, output) = run(&query, (300, 300), 100, Some(20_000));
        assert_eq!((engine.take_failures(), engine.take_overrun()), (vec![], vec![UnitId(0)]), "{query}");
        assert_eq!(rows_of(&output, "O"), 0, "{query}");
        let (mut engine, _) = run(&query, (300, 300), 100, None);
        assert_eq!((engine.take_failures(), engine.take_overrun()), (vec![], vec![]), "{query}");
    }
}
