//! The commands that need no cluster.

use std::io::{BufRead, BufReader, Write};

use crate::support::{APP, Desk, column};

const TRADES: &str = "ts,symbol,price\n1,IBM,101.5\n2,ACME,7\n4,ORCL,200\n";
const CHAIN: &str = "define stream Trades (symbol string, price double);
    from Trades[price > 100] select * insert into Dear;
    from Dear#window.timeBatch(1 sec) select count() as trades insert into Counts;";

fn desk() -> Desk {
    Desk::with(&[("app.siddhi", APP), ("chain.siddhi", CHAIN), ("trades.csv", TRADES)])
}

#[test]
fn check_says_which_queries_every_event_visits_and_sums_up_many() {
    let desk = desk();
    let rule = |n| format!("@info(name='odd{n}') from S[a * b % 7 == a + {n}] insert into Out;");
    let rules: String = (0..2_000).map(rule).collect();
    desk.write(
        "app.siddhi",
        format!(
            "define stream S (a int, b int); @info(name='picky') from S[a == 1] insert into Out; {rules}
             @info(name='mean') from S#window.length(9) select avg(a) as mean insert into Means;"
        ),
    );
    let outcome = desk.run("check app.siddhi");
    let [_, many, one] = outcome.stderr.lines().collect::<Vec<_>>()[..] else { panic!("{outcome:?}") };
    assert!(
        many.contains("each of 2,000 queries (odd0, odd1, odd2, …) is visited for every event of `S`: "),
        "{many}"
    );
    assert!(one.contains("mean is visited for every event of `S`: its window takes every event"), "{one}");
    assert_eq!(outcome.succeeds(), "");
}

#[test]
fn results_are_json_lines_in_the_order_of_the_select() {
    assert_eq!(
        desk().run("run app.siddhi --input Trades=trades.csv").succeeds(),
        "{\"stream\":\"Dear\",\"ts\":1,\"event\":{\"symbol\":\"IBM\",\"price\":101.5}}\n\
         {\"stream\":\"Dear\",\"ts\":4,\"event\":{\"symbol\":\"ORCL\",\"price\":200.0}}\n"
    );
}

#[test]
fn inputs_are_merged_by_time_and_ties_go_by_their_order() {
    let desk = desk();
    let table = |name: &str, times: &mut dyn Iterator<Item = u32>| {
        let rows: String = times.map(|ts| format!("{ts},{name},500\n")).collect();
        desk.write(name, format!("ts,symbol,price\n{rows}"));
    };
    table("a", &mut (0..30_000).step_by(2));
    table("b", &mut (0..40_000).step_by(3));
    let mut wanted: Vec<_> = (0..30_000).step_by(2).map(|ts| (ts, "a")).collect();
    wanted.extend((0..40_000).step_by(3).map(|ts| (ts, "b")));
    wanted.sort_by_key(|&(ts, name)| (ts, name == "a"));
    let results = desk.run("run app.siddhi --input Trades=b --input Trades=a").succeeds();
    assert!(column(&results, "/event/symbol").split(' ').eq(wanted.iter().map(|&(_, name)| name)));
}

#[test]
fn timers_fire_by_a_clock_line_or_by_flush_and_not_at_the_end() {
    let desk = desk();
    let run = |more: &str| {
        desk.pipe(&format!("run chain.siddhi --input Trades=trades.csv {more}"), "{\"ts\":5000}")
    };
    assert_eq!(run("").succeeds(), "");
    assert_eq!(column(&run("--flush").succeeds(), "/event/trades"), "2");
    assert_eq!(column(&run("- --all").succeeds(), "/stream"), "Dear Dear Counts");
    assert_eq!(column(&run("--stream Dear").succeeds(), "/ts"), "1 4");
}

#[test]
fn rows_without_a_time_or_with_an_old_one_are_counted() {
    let run = |input| desk().pipe("run chain.siddhi --input Trades=-", input);
    run("symbol,price\nA,1\nB,2").exits(0, "2 rows had no time");
    run("ts,symbol,price\n9,A,101\n3,B,102").exits(0, "1 event came with a time that had passed");
}

#[test]
fn a_bad_row_is_named_and_costs_no_other() {
    let outcome = desk().pipe("run app.siddhi --input Trades=-", &TRADES.replace(",7", ",seven"));
    let results = outcome.exits(1, "standard input:3: price: expected double, found \"seven\"");
    assert_eq!(column(&results, "/event/symbol"), "IBM ORCL");
}

#[test]
fn wrong_names_and_wrong_usage_are_told_apart() {
    let desk = desk();
    desk.write("typo.siddhi", APP.replace("[price", "[prize"));
    for (line, code, message) in [
        ("check app.siddhi", 0, "1 query"),
        ("check typo.siddhi", 1, "typo.siddhi:2:32"),
        ("run typo.siddhi --input -", 1, "did you mean `price`?"),
        ("run none.siddhi --input -", 1, "cannot read none.siddhi"),
        ("run app.siddhi --input Trades=trades.csv none.csv", 1, "cannot read none.csv"),
        ("run app.siddhi --input trades=trades.csv", 1, "did you mean \"Trades\"?"),
        ("run app.siddhi --input trades.csv", 1, "STREAM=FILE"),
        ("run app.siddhi --input Trades=.", 1, "directory"),
        ("run chain.siddhi --input - --all --format csv", 1, "--stream"),
        ("run app.siddhi", 2, "--input"),
        ("node --listen 7700", 2, "HOST:PORT"),
        ("node --cpu-limit 0", 2, "above 0"),
    ] {
        assert_eq!(desk.run(line).exits(code, message), "", "{line}");
    }
}

#[test]
fn an_app_may_come_from_a_windows_editor() {
    let desk = desk();
    let text = format!("\u{feff}{}", APP.replace('\n', "\r\n").replace("select", "SELECT"));
    desk.write("wide.siddhi", text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    assert_eq!(column(&desk.run("run wide.siddhi --input Trades=trades.csv").succeeds(), "/ts"), "1 4");
}

#[test]
fn text_stays_text_in_spreadsheets_and_terminals() {
    let input = r#"{"ts":0,"symbol":"=1+1","price":101}
                   {"ts":1,"symbol":"a,\"b\u001b[2J","price":102}
                   {"ts":2,"price":103}"#;
    let run =
        |format| desk().pipe(&format!("run app.siddhi --input Trades=- --format {format}"), input).succeeds();
    assert_eq!(run("csv"), "ts,symbol,price\n0,'=1+1,101.0\n1,\"a,\"\"b\\u{1b}[2J\",102.0\n2,,103.0\n");
    assert!(run("table").contains("1970-01-01T00:00:00.001Z  a,\"b\\u{1b}[2J  102.0\n"));
}

#[test]
fn a_live_run_fires_timers_while_its_pipe_is_quiet_and_ends_when_its_reader_does() {
    let desk = desk();
    let mut child = desk.command("run chain.siddhi --input Trades=- --live").spawn().unwrap();
    let (mut stdin, mut line) = (child.stdin.take().unwrap(), String::new());
    stdin.write_all(b"symbol,price\nA,101\n").unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut line).unwrap();
    assert_eq!(column(&line, "/event/trades"), "1");

    stdin.write_all(b"B,102\n").unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn a_test_names_the_first_difference() {
    let desk = desk();
    let test = |expected: &str| {
        desk.write("expected", expected);
        desk.run("test app.siddhi --input Trades=trades.csv --expect expected")
    };
    let results = desk.run("run app.siddhi --input Trades=trades.csv").succeeds();
    test(&results).exits(0, "2 results as expected");
    test(&results.replace("\"ts\":4,", "").replace("200.0", "200")).succeeds();
    test(&results.replace("200.0", "200.1")).exits(1, "expected:2: another result came");
    test(&results.replace("\"ts\":4", "\"ts\":5")).exits(1, "expected:2: another result came");
    test(&results.repeat(2)).exits(1, "expected:3: this result never came");
    test("").exits(1, "not expected");
}

#[test]
fn an_inferred_definition_reads_its_file() {
    let desk = desk();
    let table = "Report\n\nWhen;Zip;Unit Price (€);from;ok\n2026-01-01 10:00;007;1,5;3;true\n2026-01-02;120;2;;false\n";
    let nested = r#"[{"id":1,"quote":{"bid":1.0,"ts":"x"},"tags":[1]},{"id":2,"quote":{"bid":2}}]"#;
    for (input, definition, flags, pointer, values) in [
        (
            table,
            "(When string, Zip string, Unit_Price double, ",
            &["--column", "Unit_Price=Unit Price (€)", "--time", "When", "--decimal-comma"][..],
            "/event/Unit_Price",
            "1.5 2.0",
        ),
        (
            nested,
            "(id long, quote_bid double, quote_ts string, tags object)",
            &["--column", "quote_bid=quote.bid", "--column", "quote_ts=quote.ts"],
            "/event/quote_bid",
            "1.0 2.0",
        ),
    ] {
        let inferred = desk.pipe("infer S=-", input).succeeds();
        assert!(
            inferred.contains(definition) && inferred.replace('\'', "").contains(&flags.join(" ")),
            "{inferred}"
        );
        desk.write("inferred.siddhi", inferred + "from S select * insert into Out;");
        let outcome =
            crate::support::finish(desk.command("run inferred.siddhi --input S=-").args(flags), input);
        assert_eq!(column(&outcome.succeeds(), pointer), values);
    }
}
