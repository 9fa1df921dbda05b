//! A shared table gives what an app's own table gives that has the same rows at the same times.

use dunlin_engine::{Arrival, Engine};
use dunlin_protocol::{Batch, Column, TableRows, UnitId};
use dunlin_query::Prelude;
use fastrand::Rng;
use serde_json::{Value as Json, json};

use crate::harness::{compile, engine_with, events, lines, ordered, pick};

const ATTRIBUTES: &str = "(k int, name string, v double)";
const QUERIES: [&str; 14] = [
    "from S join T on S.k == T.k select S.v as x, T.name insert into Out",
    "from T as t right outer join S on t.name == S.name and t.k == S.k select t.v insert into Out",
    "from S left outer join T[v > 1] on T.k == convert(S.k, 'long') select T.name insert into Out",
    "from S[v > 0] join T on T.v < S.v select T.k, count() as n insert into Out",
    "from S join T on T.v == S.v select T.k insert into Out",
    "from S#window.time(20) join T on S.name == T.name select sum(T.v) as total insert all events into Out",
    "from S#window.lengthBatch(3) join T on S.k == T.k select T.name insert into Out",
    "from S[T.name == name in T] insert into Out",
    "from S[not ((T.k == k and T.v > v) in T)] select k insert into Out",
    "from S#window.length(4) select k, sum(v) as total having T.k == k in T insert into Out",
    "from every a=S[T.k == k in T] -> b=S[k == a.k] within 50 millisec select b.v insert into Out",
    "from S#window.time(15)[T.k == k in T] select k insert expired events into Out",
    "partition with (name of S) begin from S join T on S.k == T.k select count() as n insert into Out; end",
    "from S[v > 0] select k, name insert into Mid; from Mid join T on Mid.k == T.k select T.v insert into Out",
];

fn rows(random: &mut Rng, stream: &str, ts: i64) -> Vec<Json> {
    let count = random.usize(..8);
    let mut row = || {
        let names = [json!(null), json!(""), json!("a"), json!("a name that is too long to be short")];
        let (k, v) = (
            pick(random, &[None, Some(0), Some(1), Some(2)]),
            pick(random, &[None, Some(0.0), Some(1.5), Some(3.0)]),
        );
        json!({"stream": stream, "ts": ts, "event": {"k": k, "name": pick(random, &names), "v": v}})
    };
    (0..count).map(|_| row()).collect()
}

#[test]
fn every_kind_of_reader_meets_the_rows_of_the_latest_load_also_after_a_move() {
    for (seed, query) in (0..).zip(QUERIES) {
        let own = compile(&format!(
            "define stream S {ATTRIBUTES}; define stream Add {ATTRIBUTES}; define stream Clear (all int);
             define table T {ATTRIBUTES}; {query}; from Add insert into T; from Clear delete T on true;"
        ));
        let shared =
            compile(&format!("define stream S {ATTRIBUTES}; @shared define table T {ATTRIBUTES}; {query};"));
        let (definition, schema) = (shared.definition(), &shared.shared_tables()[0].schema);
        let prelude = Prelude::parse(shared.name(), &definition.prelude).unwrap();
        let plans: Vec<_> = definition.units.iter().map(|unit| prelude.compile_unit(unit).unwrap()).collect();
        let (mut expected, mut engine) =
            (engine_with(own.units(), ordered()), engine_with(&plans, ordered()));
        let (mut random, mut results) = (Rng::with_seed(seed), 0);
        for ts in (0..1_500).step_by(7) {
            engine.advance(ts);
            if random.u8(..4) == 0 {
                let added = rows(&mut random, "Add", ts);
                let clear = json!({"stream": "Clear", "ts": ts, "event": {}});
                expected.push(&events(&own, &[&[clear], &added[..]].concat()), Arrival::AtTs, &[]);
                let none = || Batch::new(schema.clone(), Vec::new(), vec![Column::ABSENT; 3]).unwrap();
                let batch = events(&own, &added).batches().first().map_or_else(none, |it| it.by_name(schema));
                engine.load_table(&TableRows::new(batch));
            }
            let input = events(&own, &rows(&mut random, "S", ts));
            expected.advance(ts);
            expected.push(&input, Arrival::AtTs, &[]);
            engine.push(&input, Arrival::AtTs, &[]);
            let [mut given, mut wanted] = [&mut engine, &mut expected].map(|it| lines(&it.take_output()));
            [&mut given, &mut wanted].into_iter().for_each(|all| all.retain(|line| line["stream"] == "Out"));
            assert_eq!(given, wanted, "{query}, at {ts}");
            results += given.len();
            if random.u8(..5) == 0 {
                let old = std::mem::replace(&mut engine, Engine::new(ordered()));
                for (id, plan) in (0..).map(UnitId).zip(&plans) {
                    match plan.is_stateless() {
                        true => engine.add_unit(id, plan.clone(), None),
                        false => engine.restore(id, plan.clone(), &old.snapshot(id).unwrap()).unwrap(),
                    }
                    engine.load_tables_of(id, &old.tables_of(id));
                }
            }
        }
        assert!(results > 20, "{query} gave {results} results");
    }
}

#[test]
fn a_shared_table_ties_no_queries_and_none_may_change_it() {
    let prelude = format!("define stream S {ATTRIBUTES}; @shared define table T {ATTRIBUTES};");
    let app = compile(&format!("{prelude} from S[T.k == k in T] insert into A; {};", QUERIES[0]));
    assert_eq!(Vec::from_iter(app.units().iter().map(|unit| unit.is_stateless())), [true, true]);
    let shards = compile(&format!("{prelude} @dist(parallel='3') {}", QUERIES[12]));
    assert_eq!(shards.definition().units.len(), 3);
    for (text, cause) in [
        ("from S insert into T", "cannot change the shared table `T`"),
        ("from S delete T on true", "cannot change"),
        ("from S update or insert into T on true", "cannot change"),
        ("from T insert into A", "gives no events"),
        ("@shared define stream U (a int)", "belongs before `define table`"),
        (
            "@dist(execGroup='a') from S insert into A; @dist(execGroup='b') from A[T.k == k in T] insert into B",
            "cannot be split if one reads the shared table",
        ),
    ] {
        let refusal = dunlin_query::compile(&format!("{prelude} {text};"), &Default::default()).unwrap_err();
        assert!(refusal.to_string().contains(cause), "{text}: {refusal}");
    }
}
