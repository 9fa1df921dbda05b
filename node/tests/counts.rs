//! `dunlin why` tells the same of a query, whatever has happened to it on the way.

use serde_json::{Value, json};

use crate::connectors::eventually;
use crate::peer::Peer;

const APP: &str = "define stream S (k int, v int);
    @info(name='quiet') from S[v < 0] insert into Never;
    @info(name='filter') from S[v == 7] select k insert into Sevens;
    @info(name='held') from S[v > 4] select k having k * k == 5 insert into NoRoots;
    @info(name='sliding') from S[v > 4]#window.length(3) select sum(v) as s having s > 23 insert into Sums;
    @info(name='batch') from S#window.lengthBatch(8) select k, count() as n group by k limit 1 insert into Batches;
    partition with (k of S) begin
        @info(name='pattern') from every a=S[v == 1] -> b=S[v == 5] -> c=S[v == 99] select a.k insert into Matches;
    end;";
const QUERIES: [&str; 6] = ["quiet", "filter", "held", "sliding", "batch", "pattern"];

fn send(peer: &Peer, rows: u32) {
    let rows: String = (0..rows).map(|n| format!("{},{}\n", n % 2, n % 10)).collect();
    peer.pipe("send S=-", &format!("k,v\n{rows}")).succeeds();
}

fn why(peer: &Peer, query: &str) -> Value {
    peer.get(&format!("/v1/apps/{query}")).json(200)
}

/// Of all the app's queries, once they have caught up.
fn counts(peer: &Peer, app: &str) -> Vec<Value> {
    let are_running = |queries: &str| queries.matches("\"running\"").count() == QUERIES.len();
    eventually(|| peer.get(&format!("/v1/queries?app={app}")).body, are_running);
    peer.run(&format!("tail {app}/Never --no-follow")).succeeds();
    let of = |query| {
        let report = why(peer, &format!("{app}/queries/{query}"));
        json!([report["events"]["S"], report["funnel"]])
    };
    QUERIES.map(of).into()
}

#[test]
fn counts_outlast_moves_pauses_and_restarts_and_equal_those_of_a_replay() {
    let flags = "--balance-on never";
    let mut n1 = Peer::node("n1", flags);
    n1.pipe("submit - --name a", APP).succeeds();
    let mut n2 = Peer::node("n2", &format!("{flags} {}", n1.as_seed()));
    send(&n1, 1000);
    let funnel = |received: u64, selected: u64, results: u64| json!([1000, {"received": received, "steps": [], "selected": selected, "results": results}]);
    let before = counts(&n1, "a");
    assert_eq!(before[..2], [funnel(0, 0, 0), funnel(100, 100, 100)]);
    assert_eq!(before[3..5], [funnel(500, 500, 100), funnel(1000, 1000, 125)]);
    let steps =
        json!([{"passed": 100, "waiting": 0}, {"passed": 100, "waiting": 0}, {"passed": 0, "waiting": 100}]);
    assert_eq!(before[5][1]["steps"], steps);

    // Only a unit that is loaded from a checkpoint could lose its counts.
    eventually(|| why(&n1, "a/queries/pattern")["bytes"].to_string(), |bytes| bytes != "0");
    for query in QUERIES {
        n1.run(&format!("move a/{query} n2")).succeeds();
    }
    assert_eq!(counts(&n2, "a"), before);
    n1.run("pause a").succeeds();
    send(&n2, 500);
    let paused = why(&n1, "a/queries/filter");
    assert_eq!(
        (&paused["events"]["S"], &paused["funnel"], &paused["results"]),
        (&json!(1500), &Value::Null, &json!(100))
    );
    n1.run("resume a").succeeds();
    let before = counts(&n1, "a");
    n2.process.kill();
    n1.process.kill();
    for peer in [&mut n1, &mut n2] {
        peer.process.start().unwrap();
    }
    n1.process.await_ready().unwrap();
    assert_eq!(counts(&n1, "a"), before);

    n1.pipe("submit - --name replay --from start", APP).succeeds();
    assert_eq!(counts(&n1, "replay"), before);
    n1.pipe("submit - --name late", APP).succeeds();
    send(&n1, 10);
    assert_eq!(counts(&n1, "late")[1][0], 10);
}

#[test]
fn a_report_has_the_querys_text_and_its_own_last_results_however_far_back() {
    let peer = Peer::node("n1", "");
    let rare = "@info(name='rare') from S[v < 0] select v, 9007199254740993L as id insert into Out;";
    let app = format!(
        "define stream S (k int, v int); -- One; two.
        {rare} from S[v >= 0] select v, 0L as id insert into Out;
        @dist(parallel='2') partition with (k of S) begin @info(name='keyed') from S select count() as n insert into Ns end;"
    );
    peer.pipe("submit - --name a", &app).succeeds();
    for v in 1..=7 {
        peer.pipe("send S=-", &format!("k,v\n1,-{v}")).succeeds();
        send(&peer, 3000);
    }
    peer.run("tail a/Out --no-follow").succeeds();
    // The search is cut short on a busy machine.
    let report = || serde_json::from_str::<Value>(&peer.run("why a/rare --json").succeeds()).unwrap();
    eventually(|| report()["last_results"].to_string(), |results| results.contains("-3"));
    let report = report();
    assert_eq!(report["text"], rare);
    assert_eq!(
        report["last_results"].as_array().unwrap().last().unwrap()["event"],
        json!({"v": -7, "id": 9007199254740993_i64})
    );
    let shown = peer.run("why a/rare").succeeds();
    for wanted in [rare, "S has had 21,007 events", "7 passed its filter", r#""v":-7,"id":9007199254740993"#]
    {
        assert!(shown.contains(wanted), "{shown}");
    }
    assert!(!shown.contains(r#""v":-2,"#) && !shown.contains(r#""id":0"#), "{shown}");
    assert_eq!(why(&peer, "a/queries/rare?results=0")["last_results"], json!([]));

    let keyed = "@info(name='keyed') from S select count() as n insert into Ns;";
    assert_eq!(why(&peer, "a/queries/keyed%231")["text"], keyed);
    let text =
        |query: &str| peer.http(&format!("GET /v1/apps/a/queries/{query}"), &[("accept", "text/plain")], "");
    assert_eq!(text("keyed").body, keyed);
    assert_eq!(text("query1").body, "from S[v >= 0] select v, 0L as id insert into Out;");
    assert_eq!(text("query1").headers["etag"], peer.get("/v1/apps/a").headers["etag"]);
    peer.run("why a/keyed").exits(1, "did you mean \"keyed#0\"?");
    text("none").is_problem(404, "there is no query");
}

#[test]
fn the_parts_of_a_chain_count_their_own_results_and_the_events_that_lead_to_them() {
    let peer = Peer::node("n1", "");
    let app = "define stream S (k int, v int); define stream Other (v int); define table Kept (total long);
        @info(name='first') @dist(execGroup='one') from S#window.lengthBatch(10) select sum(v) as total insert into Totals;
        @info(name='second') @dist(execGroup='two') from Totals insert into Kept;";
    peer.pipe("submit - --name a", app).succeeds();
    send(&peer, 500);
    eventually(|| why(&peer, "a/queries/second")["funnel"]["results"].to_string(), |results| results == "50");
    let [first, second] = ["first", "second"].map(|query| why(&peer, &format!("a/queries/{query}")));
    assert_eq!([&first["results"], &first["funnel"]["results"]], [50, 50]);
    assert_eq!((&second["events"], &second["last_results"]), (&json!({"S": 500}), &Value::Null));
}

#[test]
fn a_paused_sink_shows_how_far_behind_it_is() {
    let peer = Peer::node("n1", "");
    peer.pipe("submit - --name a", "@sink(type='log') define stream S (k int, v int);").succeeds();
    peer.run("pause a/S.sink").succeeds();
    send(&peer, 300);
    assert!(why(&peer, "a/queries/S.sink")["lag"].as_u64().unwrap() >= 300);
}
