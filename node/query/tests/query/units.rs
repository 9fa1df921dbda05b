use std::sync::Arc;

use dunlin_protocol::{ColumnSet, Schema, StreamName, StreamUse, Type};
use dunlin_query::{Options, Prelude, compile};

use crate::{TRADES, app};

fn fingerprint(text: &str, unit: usize) -> u128 {
    compile(text, &Options::default()).unwrap().definition().units[unit].fingerprint
}

#[test]
fn queries_share_a_unit_only_if_one_reads_another() {
    let app = app("from Trades insert into Out;
                   @info(name='query2') from Trades[price > 1] insert into Dear;
                   from Trades insert into Out;
                   from Dear select symbol insert into Names");
    let names: Vec<Vec<&str>> =
        app.units().iter().map(|unit| unit.query_names().map(|name| &**name).collect()).collect();
    assert_eq!(names, [vec!["query1"], vec!["query2", "query4"], vec!["query3"]]);
    assert!(app.is_intermediate(&StreamName::of_app("app", "Dear")));
    assert!(!app.is_intermediate(&StreamName::of_app("app", "Out")));

    let definition = app.definition();
    let prelude = Prelude::parse("app", &definition.prelude).unwrap();
    assert_eq!(definition.units.len(), 4);
    for (spec, names) in definition.units.iter().zip([["query1"], ["query2"], ["query4"], ["query3"]]) {
        assert!(prelude.compile_unit(spec).unwrap().query_names().map(|name| &**name).eq(names));
    }
}

#[test]
fn tables_partitions_and_fault_streams_tie_their_queries_and_triggers_do_not() {
    let app = app("define table T (symbol string); define trigger Tick at every 1 sec;
        @OnError(action='stream') @spool('false') define stream S (v int);
        from Trades select symbol insert into T; from Trades[T.symbol == symbol in T] insert into Known;
        partition with (symbol of Trades) begin from Trades insert into A; from Trades insert into B; end;
        from S insert into C; from S insert into D; from !S select v insert into E;
        from Tick insert into F; from Tick insert into G;");
    assert!(app.units().iter().map(|unit| unit.query_names().len()).eq([2, 2, 3, 1, 1]));
    assert_eq!(app.definition().unspooled, ["S".into()]);
}

#[test]
fn fingerprints_follow_meaning_and_not_layout() {
    let query = "from Trades[price > 1] select symbol insert into Out;";
    let original = fingerprint(&format!("{TRADES}{query}"), 0);
    let moved = format!(
        "\u{feff}define stream Other (a int);\r\n{TRADES} from Other insert into X;
         FROM Trades [ price>1 ] -- dear ones\n SELECT symbol /* only */ INSERT INTO Out"
    );
    assert_eq!(fingerprint(&moved, 1), original);
    assert_ne!(fingerprint(&format!("{TRADES}{}", query.replace('1', "2")), 0), original);
    assert_ne!(fingerprint(&format!("{}{query}", TRADES.replace("double", "float")), 0), original);

    let timed = format!("{TRADES}from Trades#window.time(5) insert into Out");
    assert_ne!(fingerprint(&timed, 0), fingerprint(&format!("@app:playback {timed}"), 0));
}

#[test]
fn a_unit_reads_only_what_it_uses_and_what_moves_its_clock() {
    let text = format!(
        "@app:playback {TRADES} define stream News (text string); define stream Sums (total long);
         from Trades[price > 1]#window.time(1 sec) select sum(volume) as total insert into Sums;
         from News insert into Copy;"
    );
    let units = compile(&text, &Options::default()).unwrap().definition().units;
    let read = |stream: &str, columns, clock_only| StreamUse {
        stream: stream.into(),
        columns,
        clock_only,
        key_column: None,
    };
    let (none, used) = (ColumnSet::NONE, ColumnSet::NONE.with(1).with(2));
    assert_eq!(units[0].reads, [read("News", none, true), read("Trades", used, false)]);
    assert_eq!(units[0].writes, ["Sums".into()]);
    assert_eq!(units[1].reads, [read("News", none.with(0), false)]);
    assert!(!units[0].needs_ticks);
    assert!(app("from Trades#window.time(1 sec) insert into Out").definition().units[0].needs_ticks);
}

#[test]
fn cluster_wide_streams_can_be_borrowed() {
    let stream = |name| Arc::new(Schema::new(StreamName::shared(name), &[("level", Type::Int)]));
    let streams = vec![stream("Tanks"), stream("Unused"), stream("Trades")];
    let options = Options { name: Some("mine".into()), streams, ..Options::default() };
    let text =
        format!("@app:name('other') {TRADES} from Tanks insert into A; from Trades[price > 1] insert into B");
    let definition = compile(&text, &options).unwrap().definition();
    let names: Vec<_> = definition.streams.iter().map(|schema| schema.stream.to_string()).collect();
    assert_eq!(names, ["Trades", "Tanks", "mine/A", "mine/B"]);
    assert!(Prelude::parse("mine", &definition.prelude).unwrap().compile_unit(&definition.units[0]).is_ok());
}

#[test]
fn cost_follows_the_published_model() {
    let app = app("from Trades[price > 1 and price < 9]#window.length(100) select symbol insert into Out");
    let expected = (10.0 + 0.1 * 4.0 + 11.0 + 2.0 + 1100.0_f64).ln();
    assert!((app.definition().units[0].cost - expected).abs() < 1e-12);
}

#[test]
fn shards_cannot_multiply_a_text_without_bound() {
    let compile = |comment_bytes| {
        let comment = " ".repeat(comment_bytes);
        let text = format!(
            "define stream S (a int);
             @dist(parallel='256') partition with (a of S) begin /*{comment}*/ from S insert into T; end"
        );
        dunlin_query::compile(&text, &Default::default()).map(drop).map_err(|error| error.to_string())
    };
    assert_eq!(compile(200_000), Ok(()));
    assert!(compile(300_000).unwrap_err().contains("64 MiB of copied text"));
}

#[test]
fn a_chain_on_further_feeds_stays_whole_on_each() {
    let labels = |feed: &str| {
        let chain = "define stream S (a int); from S[a > 0] insert into T; from S[a < 0] insert into T; from T insert into U;";
        let units = app(&format!("{feed} {chain}")).definition().units;
        units.iter().map(|unit| unit.labels().collect::<Vec<_>>().join(" ")).collect::<Vec<_>>()
    };
    assert_eq!(labels("@feed('f')"), ["query1 query2 query3"]);
    assert_eq!(
        labels("@feed('f', key='a', shards='2')"),
        ["query1#0 query2#0 query3#0", "query1#1 query2#1 query3#1"]
    );
}

#[test]
fn a_query_on_demand_goes_to_the_group_that_has_its_table() {
    let app =
        app("define table T (symbol string); @dist(execGroup='a') from Trades select symbol insert into Mid;
                   @info(name='fill') from Mid insert into T;");
    assert_eq!(app.units()[0].keeper_of("from T select symbol"), Some("fill"));
}

#[test]
fn a_rule_among_others_of_its_shape_has_the_plan_that_it_has_alone() {
    let compile = |rules: &str| {
        let text = format!("define stream S (k string, v int); define stream Out (v long); {rules}");
        dunlin_query::compile(&text, &Default::default()).unwrap()
    };
    let rule = |n: u32| match n % 3 {
        0 => format!("from S[k == 'k{n}' and v > {n}] select {n}L as v insert into Out;"),
        1 => format!("from S[v > {n}]#window.time(100) select sum(v) as v having v > 4 insert into Out;"),
        _ => format!("from every a=S[v > {n}] -> b=S[k == a.k] select b.v + {n}L as v insert into Out;"),
    };
    let together = compile(&(0..12).map(rule).collect::<String>());
    assert_eq!(together.units().len(), 12);
    assert!(std::sync::Arc::ptr_eq(&together.units()[0].shape, &together.units()[9].shape));
    for (n, unit) in (0..).zip(together.units()) {
        let alone = compile(&rule(n)).units()[0].clone();
        assert_eq!((unit.fingerprint, &unit.constants), (alone.fingerprint, &alone.constants), "rule {n}");
        assert_eq!(format!("{:?}", unit.shape), format!("{:?}", alone.shape), "rule {n}");
        assert_eq!(*unit.labels[0].name, format!("query{}", n + 1));
    }
}
