//! How a cluster splits units at their stateless derived streams.

use dunlin_protocol::ColumnSet;
use dunlin_query::Prelude;

use crate::app;

const DEAR: &str = "@info(name='dear') from Trades[price > 1] select symbol, price insert into Dear;";

/// Each unit as a node compiles it: the names of its queries, with the silent ones in brackets.
fn units(text: &str) -> Vec<String> {
    let app = app(text);
    let definition = app.definition();
    let prelude = Prelude::parse("app", &definition.prelude).unwrap();
    let describe = |spec: &std::sync::Arc<_>| {
        let plan = prelude.compile_unit(spec).unwrap();
        assert!(plan.query_names().eq(&spec.queries) || spec.part.is_some());
        let names = plan.labels.iter().zip(&plan.queries).map(|(label, query)| match query.is_silent {
            true => format!("({})", label.name),
            false => label.name.to_string(),
        });
        names.collect::<Vec<_>>().join(" ")
    };
    definition.units.iter().map(describe).collect()
}

fn named(queries: &[(&str, &str)]) -> String {
    queries.iter().map(|(name, query)| format!("@info(name='{name}') {query};\n")).collect()
}

#[test]
fn each_reader_gets_silent_copies_of_the_queries_that_lead_to_it() {
    let text = DEAR.to_owned()
        + &named(&[
            ("sum", "from Dear#window.length(3) select sum(price) as total insert into Sums"),
            ("abc", "from Dear[symbol == 'ABC'] insert into Abc"),
            ("rise", "from every a=Abc -> b=Trades[price > a.price] select b.price insert into Rises"),
            ("high", "from Sums[total > 9] insert into High"),
        ]);
    assert_eq!(units(&text), ["dear", "(dear) sum high", "(dear) abc", "(dear) (abc) rise"]);
    let app = app(&text);
    assert_eq!((app.units().len(), app.split_unit_count()), (1, 4));
    let reads = &app.definition().units[1].reads;
    assert_eq!((&*reads[0].stream, reads[0].columns), ("Trades", ColumnSet::NONE.with(0).with(1)));
}

#[test]
fn a_stream_whose_rows_a_copy_would_not_repeat_still_ties() {
    let readers = named(&[("a", "from Mid insert into A"), ("b", "from Mid insert into B")]);
    let faulty = "@OnError(action='stream') define stream F (v int);";
    for (definitions, producers) in [
        ("", &["from Trades#window.length(2) insert into Mid"][..]),
        ("", &["from Trades select count() as n insert into Mid"]),
        ("", &["from Trades select UUID() as id insert into Mid"]),
        ("", &["from Trades[math:rand() > 0.5] insert into Mid"]),
        ("", &["from Trades select currentTimeMillis() as now insert into Mid"]),
        ("", &["from Trades output last every 2 events insert into Mid"]),
        ("", &["from Trades insert into Mid", "from Trades[price > 1] insert into Mid"]),
        ("", &["from Trades insert into Mid", "from Mid[price < 0] insert into Trades"]),
        ("define stream Mid (price double);", &["from Trades select price insert into Mid"]),
        ("define table T (symbol string);", &["from Trades[T.symbol == symbol in T] insert into Mid"]),
        ("define trigger Tick at every 1 sec;", &["from Tick insert into Mid"]),
        (faulty, &["from F insert into Mid", "from !F select v insert into Bad"]),
    ] {
        let text = format!("{definitions} {}; {readers}", producers.join(";"));
        assert_eq!(units(&text).len(), 1, "{text}");
    }
}

#[test]
fn readers_stay_together_where_something_else_ties_them() {
    let text = format!("define table T (symbol string); {DEAR}")
        + &named(&[
            ("fill", "from Dear select symbol insert into T"),
            ("look", "from Trades[T.symbol == symbol in T] insert into Known"),
            ("last", "from Dear#window.length(1) insert into Last"),
            ("next", "from Last insert into Next"),
        ])
        + "partition with (symbol of Last, symbol of Dear) begin @info(name='keyed') from Dear insert into K; end;
           partition with (symbol of Dear) begin @info(name='one') from Dear insert into A;
           @info(name='two') from Dear insert into B; end;";
    assert_eq!(units(&text), ["dear", "(dear) fill look", "(dear) last next keyed", "(dear) one two"]);
}

#[test]
fn an_edit_changes_the_units_that_depend_on_it_and_no_others() {
    let original = DEAR.to_owned()
        + &named(&[
            ("abc", "from Dear[symbol == 'ABC'] insert into Abc"),
            ("a", "from Abc select count() as n insert into A"),
            ("b", "from Dear select count() as n insert into B"),
        ]);
    let started = |text: &str| {
        let (before, after) = (app(&original).definition().units, app(text).definition().units);
        let new = after.iter().filter(|new| !before.iter().any(|old| old.fingerprint == new.fingerprint));
        new.map(|unit| unit.queries.concat()).collect::<Vec<_>>()
    };
    assert_eq!(started(&original.replace("> 1", "> 2")), ["dear", "abc", "a", "b"]);
    assert_eq!(started(&original.replace("ABC", "XYZ")), ["abc", "a"]);
    assert_eq!(started(&original.replace("into B", "into C")), ["b"]);
    assert_eq!(started(&format!("{original} @info(name='c') from Dear insert into C")), ["c"]);
    assert_eq!(started(DEAR), [""; 0]);
}

#[test]
fn only_the_readers_that_need_a_clock_are_sent_what_moves_it() {
    let text = "@app:playback define stream S (v int); define stream Other (v int);
                from S[v > 0] insert into D; from D#window.time(5) insert into A; from D insert into B;";
    let units = dunlin_query::compile(text, &Default::default()).unwrap().definition().units;
    assert!(units.iter().map(|unit| unit.reads.len()).eq([1, 2, 1]));
}

#[test]
fn readers_have_a_copy_on_each_feed_and_dist_keeps_its_own_cut() {
    let chain = "define stream S (a int); from S[a > 0] insert into T; from T[a > 1] insert into U;";
    let spread = app(&format!("@feed('f', key='a', shards='2') {chain}")).definition().units;
    let labels: Vec<_> = spread.iter().flat_map(|unit| unit.labels()).map(|it| it.to_string()).collect();
    assert_eq!(labels, ["query1#0", "query1#1", "query2#0", "query2#1"]);
    let grouped = format!("{DEAR} @dist(execGroup='g') @info(name='far') from Dear insert into Far");
    assert_eq!(units(&grouped), ["dear far", "dear far"]);
}

#[test]
fn copies_are_bounded_in_depth_and_in_bytes() {
    let links: String = (0..100).map(|link| format!("from S{link} insert into S{};", link + 1)).collect();
    assert_eq!(units(&format!("from Trades insert into S0; {links}")).len(), 17);

    let unit_count = |comment_bytes| {
        let (comment, readers) = (" ".repeat(comment_bytes), "from D insert into Out;".repeat(100));
        app(&format!("from Trades /*{comment}*/ insert into D; {readers}")).split_unit_count()
    };
    assert_eq!((unit_count(600_000), unit_count(700_000)), (101, 1));
}
