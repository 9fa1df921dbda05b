//! Edits that keep state, warming, and streams that evolve, as a user meets them.

use serde_json::{Value, json};

use crate::peer::{Answer, Peer};
use crate::support::column;

const APP: &str = "define stream S (k string, x int);
@info(name='q') from S#window.length(10) select sum(x) as s having s > 0 insert into Sums;";

fn running(text: &str) -> Peer {
    let peer = Peer::node("n1", "");
    put(&peer, "a", text).json(200);
    peer
}

fn put(peer: &Peer, target: &str, text: &str) -> Answer {
    peer.http(&format!("PUT /v1/apps/{target}"), &[], text)
}

fn send(peer: &Peer, rows: &str) {
    peer.pipe("send S=-", rows).succeeds();
}

fn results(peer: &Peer, stream: &str, attribute: &str) -> String {
    column(
        &peer.run(&format!("tail {stream} --no-follow --from start")).succeeds(),
        &format!("/event/{attribute}"),
    )
}

/// All that a dry run and the edit must agree on.
fn fates(answer: &Value) -> Value {
    ["started_queries", "kept_queries", "stopped_queries", "reset_queries"]
        .map(|key| answer[key].clone())
        .into()
}

#[test]
fn a_changed_rule_keeps_its_window_and_a_dry_run_says_so() {
    let (peer, new) = (running(APP), APP.replace("s > 0", "s > 1"));
    send(&peer, "k,x\na,1\nb,2");
    let foreseen = put(&peer, "a?dry-run=true", &new).json(200);
    assert_eq!(fates(&foreseen), json!([[], ["q"], [], []]));
    assert_eq!(fates(&put(&peer, "a?keep-state=true", &new).json(200)), fates(&foreseen));
    send(&peer, "k,x\na,4");
    put(&peer, "a/queries/q", "from S#window.length(2) select sum(x) as s insert into Sums").json(200);
    send(&peer, "k,x\na,8");
    assert_eq!(results(&peer, "Sums", "s"), "1 3 7 12");

    peer.run("export log").succeeds();
    assert_eq!(column(&peer.run("run --replay log").succeeds(), "/event/s"), "1 3 7 12");
}

#[test]
fn a_reset_is_named_beforehand_refused_on_request_and_made_up_for_by_warming() {
    let (peer, new) = (running(APP), APP.replace("from S", "from S[k == 'a']"));
    send(&peer, "k,x\na,1\nb,2");
    assert_eq!(fates(&put(&peer, "a?dry-run=true", &new).json(200)), json!([["q"], [], ["q"], ["q"]]));
    peer.pipe("submit - --name a --keep-state", &new).exits(1, "would reset");
    put(&peer, "a?warm=true&from=start", &new).is_problem(400, "exclude each other");
    let answer = put(&peer, "a?warm=true", &new).json(200);
    assert_eq!((&answer["reset_queries"], &answer["warm"]["complete"]), (&json!(["q"]), &json!(true)));
    send(&peer, "k,x\na,4");
    assert_eq!(results(&peer, "Sums", "s"), "1 3 5");

    peer.run("export log").succeeds();
    assert_eq!(column(&peer.run("run --replay log").succeeds(), "/event/s"), "1 3 5");
}

#[test]
fn a_paused_rule_catches_up_before_it_hands_over() {
    let peer = running(APP);
    peer.run("pause a").succeeds();
    send(&peer, "k,x\na,1");
    put(&peer, "a", &APP.replace("sum(x)", "sum(x) * 10")).json(200);
    send(&peer, "k,x\na,2");
    assert_eq!(results(&peer, "Sums", "s"), "1 30");
}

#[test]
fn a_table_outlasts_its_readers_and_writers() {
    let table = "define stream S (k string, x int); define table T (k string, x int);";
    let peer = running(&format!("{table} @info(name='w') from S[x > 0] insert into T;"));
    send(&peer, "k,x\na,1\nb,2");
    let reader = "from S[x == 0] join T on S.k == T.k select T.x insert into Found";
    assert_eq!(fates(&put(&peer, "a/queries/r", reader).json(200)), json!([["r"], ["w"], [], []]));
    send(&peer, "k,x\na,0");
    peer.run("remove a/w").succeeds();
    send(&peer, "k,x\nb,0");
    assert_eq!(results(&peer, "Found", "x"), "1 2");
}

#[test]
fn a_rule_that_reads_what_its_own_app_writes_counts_each_row_once() {
    let text =
        "define stream S (k string, x int); define stream Mid (x int); from S select x insert into Mid;
        from Mid#window.length(10) select sum(x) as s insert into Sums;";
    let peer = running(text);
    peer.run("pause a").succeeds();
    send(&peer, "k,x\na,1\na,2");
    put(&peer, "a", &text.replace("sum(x)", "sum(x) + 0")).json(200);
    put(&peer, "a?warm=true", &text.replace("length(10)", "length(20)")).json(200);
    send(&peer, "k,x\na,4");
    assert_eq!(results(&peer, "Sums", "s"), "1 3 7");
}

#[test]
fn a_stream_gains_and_widens_attributes_while_its_apps_run() {
    let peer = running(&format!("{APP} from S select * insert into All;"));
    send(&peer, "k,x\na,1");
    let wide = "define stream S (region string, k string, x long); from S select * insert into Wide;";
    put(&peer, "b?from=start", wide).json(200);
    send(&peer, "k,x\nb,2");
    send(&peer, "region,k,x\nnorth,c,4\nsouth,d,5000000000");
    assert_eq!(results(&peer, "Sums", "s"), "1 3 7 7");
    let all = peer.run("tail All --no-follow --from start").succeeds();
    assert!(!all.contains("region") && column(&all, "/event/x") == "1 2 4 null", "{all}");
    assert_eq!(results(&peer, "Wide", "region"), "null null north south");
    assert_eq!(results(&peer, "Wide", "x"), "1 2 4 5000000000");
    assert_eq!(results(&peer, "S", "region"), "null null north south");

    let adopted = APP.replace("k string,", "k string, region string,");
    assert_eq!(put(&peer, "a?keep-state=true", &adopted).json(200)["kept_queries"], json!(["q"]));
    for (definition, query) in [("k string, x string", ""), ("k string, y int", "?dry-run=true")] {
        let refusal = put(&peer, &format!("c{query}"), &format!("define stream S ({definition});"));
        assert!(
            refusal.body.contains("app 'a'") && refusal.body.contains("in the way: 'b'"),
            "{}",
            refusal.body
        );
        refusal.is_problem(409, definition);
    }
}
