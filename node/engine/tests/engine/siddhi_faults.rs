//! The right answers where Siddhi is wrong, as `docs/siddhi-compatibility.md` lists them.

use crate::harness::{compile, expect, run_every_way, script};

const STREAMS: &str = "define stream A (v int); define stream B (v int); define stream C (v int);";

/// A query, its input, and its results.
const CASES: &[(&str, &str, &str)] = &[
    (
        "from A#window.length(3) select min(v) as x insert into O",
        "1 A 5; 2 A 3; 3 A 5; 4 A 9; 5 A 9",
        "1 O 5; 2 O 3; 3 O 3; 4 O 3; 5 O 5",
    ),
    (
        "from A#window.sort(2, v) select max(v) as x insert all events into O",
        "1 A 1; 2 A 9; 3 A 5",
        "1 O 1; 2 O 9; 3 O 5",
    ),
    (
        "from A#window.length(2) select sum(ifThenElse(v == 0, 1e300 * 1e300, v * 1e20 - 1e20 + 1)) as x insert into O",
        "1 A 0; 2 A 2; 3 A 1; 4 A 1",
        r#"1 O "Infinity"; 2 O "Infinity"; 3 O 1e20; 4 O 2.0"#,
    ),
    (
        "partition with (v of A) begin from A#window.timeBatch(10) select v, count() as n insert into O end",
        "0 A 1; 0 A 2; 5 A 2; 20",
        "0 O 1, 1; 5 O 2, 2",
    ),
    (
        "from every (a=A and b=B) select a.v as a, b.v as b insert into O",
        "1 A 1; 2 B 2; 3 B 3; 4 A 4",
        "2 O 1, 2; 4 O 4, 3",
    ),
    ("from every a=A, b=B+ select b[0].v insert into O", "1 A 1; 2 B 2; 3 B 3", "2 O 2"),
    ("from every a=A, b=B<2:3>, c=C select b[last].v insert into O", "1 A 1; 2 B 2; 3 B 3; 4 C 4", "4 O 3"),
    (
        "from a=C -> not A for 10 millisec and not B for 10 millisec select a.v insert into O",
        "1 C 1; 50",
        "11 O 1",
    ),
    (
        "from not A for 10 millisec -> b=B select b.v insert into O",
        "0 A 0; 2 A 0; 6 A 0; 13 B 1; 16 B 2",
        "16 O 2",
    ),
    (
        "from a=A -> every b=B within 10 millisec select b.v insert into O",
        "0 A 0; 5 B 1; 11 B 2; 12 B 3",
        "5 O 1",
    ),
    (
        "from every (a=A or b=B) -> c=C within 10 millisec select c.v insert into O",
        "0 A 0; 20 B 0; 40 A 0; 41 C 1",
        "41 O 1",
    ),
    (
        "from A#window.time(15) select count() as n output snapshot every 10 millisec insert into O",
        "0 A 1; 30",
        "0 O 1; 15 O 0; 15 O 0",
    ),
    ("from A output first every 1 events insert into O", "1 A 1; 2 A 2", "1 O 1; 2 O 2"),
    ("from A#window.lengthBatch(2) output first every 1 sec insert into O", "1 A 1; 2 A 2", "1 O 1"),
    (
        "from A#window.lengthBatch(2)[v > 1] select sum(v) as x insert into O",
        "1 A 1; 2 A 2; 3 A 1; 4 A 3",
        "2 O 2; 4 O 3",
    ),
    (
        "from A select count() as n group by ifThenElse(v == 0, 'null', convert(1 / 0, 'string')) insert into O",
        "1 A 0; 2 A 1",
        "1 O 1; 2 O 1",
    ),
    (
        "define aggregation G from A[v > 1] select sum(v) as x aggregate every sec;
         from B join G within 0L, 1000L per 'sec' select x insert into O",
        "1 A 1; 2 A 2; 3 B 0",
        "3 O 2",
    ),
    (
        "from every a=A -> b=B[v == 1] and c=B[v == 2] and d=C select a.v insert into O",
        "1 A 7; 2 C 0; 3 B 2; 4 B 1",
        "4 O 7",
    ),
];

#[test]
fn each_has_the_right_answer() {
    CASES.iter().for_each(|(query, input, output)| expect(&format!("{STREAMS} {query}"), input, output));
}

#[test]
fn an_aggregate_of_times_forgets_the_rows_that_have_left() {
    let (input, stream) =
        ("10 S 1, 500; 20 S 1, 510; 30 S 1, 520; 40 S 1, 530", "define stream S (k int, t long);");
    for window in
        ["length(2)", "time(15)", "timeLength(1 sec, 2)", "externalTime(t, 15)", "expression('count() < 3')"]
    {
        let select = "select min(eventTimestamp()) as x, sum(eventTimestamp()) as y insert into O;";
        for query in [
            format!("from S#window.{window} {select}"),
            format!("from S select k + 1 as k, t insert into M; from M#window.{window} {select}"),
            format!("partition with (k of S) begin from S#window.{window} {select} end;"),
        ] {
            let app = compile(&format!("{stream} {query}"));
            let mut got = run_every_way(&app, &script(&app, input)).unwrap();
            got.retain(|line| line["stream"] == "O");
            assert_eq!(got, script(&app, "10 O 10, 10; 20 O 10, 30; 30 O 20, 50; 40 O 30, 70"), "{query}");
        }
    }
}

#[test]
fn the_first_of_every_few_results_is_the_first_after_a_batch_window_too() {
    expect(
        "define stream S (v int); from S#window.lengthBatch(4) select v output first every 3 events insert into O",
        "1 S 1; 2 S 2; 3 S 3; 4 S 4",
        "1 O 1; 4 O 4",
    );
}

#[test]
fn an_event_that_has_failed_harms_no_other_when_it_leaves_its_window() {
    expect(
        "@OnError(action='stream') define stream S (id int, o object);
         from S#window.length(1) select id, cast(o, 'long') + 1 as x insert into O;
         from !S select id insert into P;",
        r#"1 S 1, "text"; 2 S 2, 5"#,
        "1 P 1; 2 O 2, 6",
    );
}
