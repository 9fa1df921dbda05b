//! Reading only a part of a stream: from a time on, and the rows for which a condition holds.

use std::time::Duration;

use dunlin::client::escape;
use dunlin::format::{moment, time_text};
use dunlin::supervise::wait_until;

use crate::peer::Peer;
use crate::support::{APP, column};

fn shop(flags: &str) -> Peer {
    let peer = Peer::node("n1", flags);
    peer.pipe("submit - --name shop", APP).succeeds();
    peer
}

#[test]
fn a_time_is_iso_8601_or_counts_back_from_now() {
    let back = ["2h", "90s", "5min", "1.5h", "1d 12h", "500ms"].map(|text| moment(text, 0).map(|ts| -ts));
    assert_eq!(back, [7_200_000, 90_000, 300_000, 5_400_000, 129_600_000, 500].map(Some));
    let times = ["1970-01-02", "1970-01-02T01:00:00+01:00", "1970-01-02 00:00"].map(|text| moment(text, 0));
    assert_eq!(times, [Some(86_400_000); 3]);
    assert_eq!(
        ["", "h", "2 months", "1970-13-01", "99999999999999999999h"].map(|text| moment(text, 0)),
        [None; 5]
    );
}

#[test]
fn a_reader_starts_with_the_first_row_that_arrived_at_a_time() {
    let peer = shop("");
    // Rows without a time get that of their arrival. These fill several pages.
    let long = "x".repeat(300_000);
    for price in 0..20 {
        peer.http("POST /v1/streams/Trades/events", &[], format!("symbol,price\n{long},{price}\nB,{price}"))
            .json(200);
    }
    let times = |from: &str| {
        let lines =
            peer.get(&format!("/v1/streams/Trades/events?where=symbol=='B'&from={}", escape(from))).body;
        column(&lines, "/ts").split_whitespace().map(|ts| ts.parse().unwrap()).collect::<Vec<i64>>()
    };
    let all = times("1h");
    assert_eq!(all.len(), 20);
    for time in all.iter().flat_map(|&ts| [ts, ts + 1]) {
        assert_eq!(times(&time_text(time)), all[all.partition_point(|&ts| ts < time)..]);
    }
    let last = time_text(all[19]);
    assert!(
        peer.run(&format!("tail Trades --no-follow --from {last}")).succeeds().contains(r#""price":19.0"#)
    );
    peer.run(&format!("export part --from {last}")).succeeds();
    assert!(std::fs::metadata(peer.desk.path().join("part")).unwrap().len() < 3_000_000);
    peer.get("/v1/streams/Trades/events?from=noon").is_problem(400, "a duration such as 2h");
}

#[test]
fn a_time_that_the_log_no_longer_reaches_is_refused_and_a_diff_says_so() {
    let peer = shop("--retain 100kB --checkpoint-interval 100ms");
    let rows = format!("symbol,price\n{},101", "x".repeat(300_000));
    wait_until("the log is trimmed", Duration::from_secs(60), || {
        peer.http("POST /v1/streams/Trades/events", &[], &rows).json(200);
        Ok(peer.get("/v1/cluster").json(200)["feeds"][0]["start"].as_u64() > Some(0))
    })
    .unwrap();
    wait_until("the log stands still for a diff", Duration::from_secs(60), || {
        Ok(peer
            .pipe("diff - --name shop --from 1h", APP)
            .stderr
            .contains("warning: the log no longer goes back"))
    })
    .unwrap();
    peer.run("tail Trades --no-follow --from 1h").exits(1, "no longer goes back before");
}

#[test]
fn a_condition_picks_rows_and_can_be_nothing_else() {
    let peer = shop("");
    let rows = r#"[{"symbol":"ann","price":101}, {"symbol":"bob","price":102},
        {"symbol":null,"price":103}, {"symbol":"ann","price":104}]"#;
    let mut live = peer.follow("/v1/streams/Dear/events?follow=true&where=symbol==%22ann%22", &[]);
    peer.pipe("send Trades=-", rows).succeeds();
    assert_eq!([(); 2].map(|()| column(&live.next().unwrap(), "/event/price")), ["101.0", "104.0"]);
    let picked = peer.run("tail Dear --no-follow --where (price>101)and(symbol=='ann')");
    assert_eq!(column(&picked.succeeds(), "/query"), "dear");

    let read = |condition: &str| peer.get(&format!("/v1/streams/Dear/events?where={}", escape(condition)));
    assert_eq!(
        column(&read("symbol is null or str:upper(symbol) == 'BOB'").body, "/event/price"),
        "102.0 103.0"
    );
    for (condition, cause) in [
        ("symbl == 'ann'", "did you mean `symbol`"),
        ("price", "a condition"),
        ("price == 'ann'", "column"),
        ("true] select symbol insert into Leak; from Dear[true", "column 5"),
        ("true; define stream X (a int)", "column 5"),
        ("sum(price) > 1", "column 1"),
        ("symbol in Secrets", "`in` cannot stand here"),
        ("currentTimeMillis() > 0", "the row alone"),
        (&"(".repeat(5_000), "column"),
    ] {
        read(condition).is_problem(400, cause);
    }
}
