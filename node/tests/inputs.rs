//! Logs and exports as they come: their numbers, times and shapes, and what `infer` makes of them.

use crate::support::{Desk, Outcome, column, finish};

const TEN_O_CLOCK: &str = "1772618400000";

fn run(attributes: &str, flags: &[&str], input: &str) -> Outcome {
    let desk =
        Desk::with(&[("app.siddhi", &format!("define stream S ({attributes}); from S insert into O;"))]);
    finish(desk.command("run app.siddhi --input S=-").args(flags), input)
}

/// The values at a JSON pointer, of an input that draws no complaint.
#[track_caller]
fn values(attributes: &str, flags: &[&str], input: &str, pointer: &str) -> String {
    let outcome = run(attributes, flags, input);
    assert_eq!(outcome.stderr, "", "{input}");
    column(&outcome.succeeds(), pointer)
}

#[test]
fn a_number_is_read_wherever_it_has_one_meaning() {
    let table = |cells: &str| format!("k;v\nk;{}\n", cells.replace('|', "\nk;"));
    for (flags, cells, numbers) in [
        (&[][..], "12,5|1.250|3|0,125|−1.250.000,5", "12.5 1250.0 3.0 0.125 -1250000.5"),
        (&[], "1,250.50|1,250|12,34,567|1.250", "1250.5 1250.0 1234567.0 1.25"),
        (&[], "1\u{a0}250|1'250.5|1e3", "1250.0 1250.5 1000.0"),
        (&[], "NA|\\N|-|n/a|None|2", "null null null null null 2.0"),
        (&["--decimal-comma"], "1,250|1.250", "1.25 1250.0"),
        (&["--decimal-point"], "1,250|1.250", "1250.0 1.25"),
    ] {
        assert_eq!(values("v double", flags, &table(cells), "/event/v"), numbers);
    }
    for (cells, cause) in [
        ("1,250", "--decimal-comma or --decimal-point"),
        ("1.250|12,5", "give --decimal-comma"),
        ("12,5|1.5", "this input has decimal commas"),
        ("1,25,0", "expected double"),
        ("12 34", "expected double"),
    ] {
        run("v double", &[], &table(cells)).exits(1, cause);
    }
    assert_eq!(values("v bool", &[], &table("Yes|n|T|off|NA"), "/event/v"), "true false true false null");
    assert_eq!(values("v string", &["--null", "-"], &table("NA|-|\"-\""), "/event/v"), "NA null -");
}

#[test]
fn a_time_is_read_in_any_spelling_that_leaves_no_doubt() {
    let pattern = ["--time-format", "%d.%m.%Y %H:%M%z"];
    for (flags, time) in [
        (&[][..], "2026-03-04 11:00:00 +01:00"),
        (&[], "2026.03.04 04:30:00 -0530"),
        (&[], "2026-03-04 10:00:00,000 GMT"),
        (&[], "2026-03-04 11:00 GMT+1"),
        (&[], "2026-03-04T11:00[Europe/Oslo]"),
        (&[], "2026-03-04 05:00 America/New_York"),
        (&[], "[04/Mar/2026:03:00:00 -0700]"),
        (&[], "Wed, 4 Mar 2026 10:00:00 Z"),
        (&[], "Wed Mar  4 10:00:00 2026"),
        (&[], "March 4, 2026 1:00 PM +03"),
        (&[], "1772618400000.7"),
        (&["--zone", "Asia/Tokyo"], "2026-03-04 19:00"),
        (&["--zone", "-02:00", "--year", "2026"], "Mar 4 08:00:00"),
        (&["--year", "2026", "--time-format", "%m/%d %H:%M"], "03/04 10:00"),
        (&["--time-format", "micros"], "1772618400000999"),
        (&["--time-format", "nanos"], "1772618400000999999"),
        (&pattern, "04.03.2026 11:00+01:00"),
        (&pattern, "04.03.2026 10:00Z"),
    ] {
        assert_eq!(values("v int", flags, &format!("v|ts\n1|{time}\n"), "/ts"), TEN_O_CLOCK, "{time}");
    }
    for input in ["Day,v,Hour\n2026-03-04,1,10:00\n", r#"{"Day":"4 Mar 2026","v":1,"Hour":"10:00"}"#] {
        assert_eq!(values("v int", &["--time", "Day,Hour"], input, "/ts"), TEN_O_CLOCK);
    }
    for (flags, time, code, message) in [
        (&[][..], "1772618400000999", 1, "--time-format micros"),
        (&[], "1772618400000999999", 1, "--time-format nanos"),
        (&[], "Mar 4 10:00:00", 1, "--year"),
        (&[], "4 Mar 26 10:00", 1, "--time-format"),
        (&[], "2026-03-04 10:00 CST", 1, "--time-format"),
        (&["--time-format", "%d.%m.%Y"], "04.03.26", 1, "%y"),
        (&[], "202603041000", 0, "--time-format %Y%m%d%H%M,"),
        (&[], "20260304100000", 0, "--time-format %Y%m%d%H%M%S,"),
    ] {
        run("v int", flags, &format!("v|ts\n1|{time}\n")).exits(code, message);
    }
}

#[test]
fn the_order_of_rows_settles_a_new_year_and_a_repeated_hour() {
    let steps = |flags: &[&str], times: &str| {
        let times = values("v int", flags, &format!("v|ts\n1|{}\n", times.replace(';', "\n1|")), "/ts");
        let times: Vec<i64> = times.split(' ').map(|ts| ts.parse().unwrap()).collect();
        Vec::from_iter(times.array_windows().map(|[one, next]| (next - one) / 60_000))
    };
    assert_eq!(
        steps(&["--year", "2025"], "Dec 31 23:59:00;Jan 1 00:01:00;Dec 31 23:58:00;Jan 1 00:02:00"),
        [2, -3, 4]
    );
    let night = "2026-10-25 01:59;2026-10-25 02:50;2026-10-25 02:49;2026-10-25 02:05;2026-10-25 02:50;2026-10-25 03:00";
    assert_eq!(steps(&["--zone", "Europe/Oslo"], night), [51, -1, 16, 45, 10]);
}

#[test]
fn a_row_with_an_object_named_event_keeps_its_other_keys() {
    let row = r#"{"user":"ann","stream":"stdout","id":"own","event":{"action":"login","id":"inner"}}"#;
    let read =
        |flags| values("user string, action string, id string", flags, &format!("{row}\n{row}\n"), "/event");
    assert_eq!(read(&[]), ["{action:login,id:own,user:ann}"; 2].join(" "));
    assert!(read(&["--column", "id=event.id"]).ends_with("{action:login,id:inner,user:ann}"));
}

#[test]
fn an_array_gives_an_event_for_each_item() {
    let items = |count| vec![r#"{"v":1,"pad":"0123456789012345678901234567890123456789"}"#; count].join(",");
    for count in [2, 100_000] {
        let input = format!("{{\"Records\": [{}]}}\n{{\"Records\":[]}}\n{{\"v\":2}}", items(count));
        assert_eq!(values("v int", &[], &input, "/event/v"), "1 ".repeat(count) + "2");
    }
    let message = r#"{"ts":5,"device":"d","data":{"readings":[{"v":1},{"v":2,"ts":6,"device":"e"}]}}"#;
    let read = |pointer| values("device string, v int", &["--rows", "data.readings"], message, pointer);
    assert_eq!(["/event/device", "/event/v", "/ts"].map(read), ["d e", "1 2", "5 6"]);
    run("v int", &[], r#"{"next":null,"data":[{"v":1}]}"#).exits(1, "--rows \"data\"");
}

#[test]
fn what_no_row_has_is_warned_of() {
    let rows = "{\"a\":1,\"quote\":{\"bid\":1}}\n{\"a\":2,\"b\":3}\n";
    run("a int, b int, bid int", &["--column", "bid=quote.bidd"], rows).exits(0, "no row has \"quote.bidd\"");
    run("a int, b int, other int", &[], rows).exits(0, "no row has other");
    assert_eq!(values("a int, b int", &[], rows, "/event/b"), "null 3");
}

#[test]
fn raw_lines_are_taken_whole_or_by_an_expression() {
    let outcome = run("line string", &["--lines"], "\"GET /a\" 200\r\n  at worker").succeeds();
    assert!(
        outcome.contains(r#"{"line":"\"GET /a\" 200"}"#) && outcome.contains(r#"{"line":"  at worker"}"#)
    );
    let flags = ["--regex", r#"\[(?<when>.*?)\] "\w+ (?<path>\S+)" (?<bytes>\S+)"#, "--time", "when"];
    let log = "::1 [04/Mar/2026:10:00:00 +0000] \"GET /a\" -\n";
    assert_eq!(values("path string, bytes long", &flags, log, "/event"), "{bytes:null,path:/a}");
    assert_eq!(values("path string, bytes long", &flags, log, "/ts"), TEN_O_CLOCK);
    run("path string, bytes long", &flags, "junk\n").exits(1, "--regex does not match \"junk\"");
}

const ZEEK: &str = "#separator \\x09\n#unset_field\t-\n#fields\tts\tid.orig_h\tagent\tlocal\n#types\ttime\taddr\tstring\tbool\n\
    1772618400.000000\t10.0.0.1\t\"x y\tT\n1772618401.500000\t10.0.0.2\t-\tF\n#close\t2026-03-04-11-00-00\n";

#[test]
fn zeeks_logs_need_no_flag_even_one_after_the_other() {
    let both = format!("{ZEEK}#separator \\x09\n#fields\tagent\tts\n(empty)\t1772618402\n");
    let outcome = run("agent string", &[], &both).succeeds();
    assert_eq!(column(&outcome, "/ts"), "1772618400000 1772618401500 1772618402000");
    assert_eq!(column(&outcome, "/event/agent"), "\\x y null ");
}

#[test]
fn what_infer_prints_reads_the_file_rightly() {
    let desk = Desk::with(&[]);
    for (input, time, value) in [
        ("Date,Time,v\n2026-03-04,10:00:00,1\n", TEN_O_CLOCK, r#""v":1}"#),
        ("born,seen,v\n1990-01-01,2026-03-04 10:00,yes\n", TEN_O_CLOCK, r#""v":true}"#),
        ("time,v\n202603041000,\"1,250.5\"\n", TEN_O_CLOCK, r#""v":1250.5}"#),
        ("account,created_at\n1772600000000,1772618400000000\n", TEN_O_CLOCK, r#""account":1772600000000,"#),
        ("account,v\n0012345,1\n", "0", r#""account":"0012345","#),
        (
            "ACME,10.5,2026-03-04 10:00\nIBM,10.6,2026-03-04 11:00\n",
            TEN_O_CLOCK,
            r#"{"c1":"ACME","c2":10.5,"#,
        ),
        ("land,2024,2025\nNO,1.5,2\n", "0", r#""_2024":1.5,"#),
        ("a;b\n1.5;2,5\n", "0", r#"{"a":1.5,"b":"2,5"}"#),
        (
            "{\"before\":null,\"after\":{\"id\":1}}\n{\"before\":{\"id\":1},\"after\":null}",
            "0",
            r#"{"after_id":1,"before_id":null}"#,
        ),
        (
            r#"{"@timestamp":"2026-03-04T10:00:00Z","user":"a","event":{"action":"in"}}"#,
            TEN_O_CLOCK,
            r#""user":"a","event_action":"in"}"#,
        ),
        (r#"{"Records":[{"eventTime":"2026-03-04T10:00:00Z","v":1}]}"#, TEN_O_CLOCK, r#""v":1}"#),
        (r#"{"v":1,"tags":[{"k":"a"},2]}"#, "0", r#""tags":[{"k":"a"},2]}"#),
        (ZEEK, TEN_O_CLOCK, r#""id_orig_h":"10.0.0.1","#),
    ] {
        let inferred = desk.pipe("infer S=-", input).succeeds();
        let flags =
            inferred.lines().find_map(|line| line.strip_prefix("-- Read it with ")).unwrap_or_default();
        desk.write("app.siddhi", format!("{inferred} from S insert into O;"));
        let outcome = desk.pipe(&format!("run app.siddhi --input S=- {}", flags.replace('\'', "")), input);
        let first = outcome.stdout.lines().next().unwrap_or_default();
        let is_right = first.contains(&format!("\"ts\":{time},")) && first.contains(value);
        assert!(
            is_right && outcome.stderr.is_empty() && !inferred.contains("Even so"),
            "{inferred}{outcome:#?}"
        );
    }
    assert!(
        desk.pipe("infer S=-", "a,b\n1,2\n1,2\n1,2,3\n")
            .succeeds()
            .contains("not all of it can be read: line 4")
    );
}

#[test]
fn an_app_may_have_old_line_ends_pasted_spaces_and_a_slash_in_a_querys_name() {
    let app = "define\u{a0}stream S (v int);\r-- large values\r@info(name='a/b')\u{200b} from S[v > 1] insert into O;\r";
    let desk = Desk::with(&[("app.siddhi", app), ("quotes.siddhi", &app.replace("v > 1", "v > ‘1’"))]);
    assert_eq!(column(&desk.pipe("run app.siddhi --input S=-", "v\n5\n").succeeds(), "/event/v"), "5");
    desk.run("check quotes.siddhi").exits(1, "typographic quote");

    let peer = crate::peer::Peer::node("n1", "");
    peer.pipe("submit - --name app", app).succeeds();
    peer.pipe("submit - --name app --query a/b", "from S[v > 2] insert into O").succeeds();
    assert!(peer.run("why app/a/b").succeeds().starts_with("app/a/b"));
    peer.run("remove app/a/b").succeeds();
}

#[test]
fn infer_does_not_take_a_line_of_a_log_for_a_header() {
    let line = "Jan  1 00:00:01 h sshd[2]: Failed password for al, from 10.0.0.1\n";
    Desk::with(&[]).pipe("infer S=-", &line.repeat(3)).exits(1, "--lines or --regex");
}

#[test]
fn nested_data_comes_out_as_it_went_in() {
    let rows = r#"{"host":"h","event":{"action":"in","n":[1,2.5,null]}}"#.to_owned() + "\n";
    let lines = run("event object, host string", &[], &rows.repeat(3)).succeeds();
    assert_eq!(lines.matches(r#""event":{"event":{"action":"in","n":[1,2.5,null]},"host":"h"}"#).count(), 3);
    let row = r#"{"items":[{"arn":"a"},{"arn":"b"}],"v":1}"#;
    assert_eq!(values("arn string", &["--column", "arn=items[1].arn"], row, "/event/arn"), "b");
}

#[test]
fn log_writes_each_event_to_standard_error() {
    let app = "define stream S (v int); from S[v > 1]#log('seen') insert into O;";
    let outcome = Desk::with(&[("app.siddhi", app)]).pipe("run app.siddhi --input S=-", "v\n1\n77\n");
    assert!(outcome.stderr.matches("seen").count() == 1 && outcome.stderr.contains("77"), "{outcome:#?}");
    assert_eq!(column(&outcome.succeeds(), "/event/v"), "77");
}

#[test]
fn a_cluster_keeps_lists_through_a_crash_and_warns_of_rows_without_a_time() {
    let mut peer = crate::peer::Peer::node("n1", "");
    let app = "@app:playback define stream S (d object);
        from S#window.length(2) select list:collect(d.k) as keys insert into O;";
    peer.pipe("submit - --name a", app).succeeds();
    assert!(!peer.pipe("send S=-", r#"{"ts":5,"event":{"d":{"k":[1]}}}"#).stderr.contains("warning"));
    peer.run("tail a/O --no-follow").succeeds();
    peer.process.kill();
    let peer = peer.started();
    assert!(peer.pipe("send S=-", r#"{"d":{"k":{"x":"y"}}}"#).stderr.contains("leaps to the present"));
    let lines = peer.run("tail a/O --no-follow").succeeds();
    assert!(lines.contains(r#"{"keys":[[1],{"x":"y"}]}"#), "{lines}");
}
