//! `dunlin diff`, and its route.

use serde_json::{Value, json};

use crate::peer::Peer;
use crate::support::column;

const SHOP: &str = "@app:name('shop') define stream Trades (symbol string, price double);
    @info(name='dear') from Trades[price > 100] select symbol, price, UUID() as id insert into Dear;
    @info(name='all') from Trades select count() as trades insert into Counts;";

fn shop(prices: &str) -> Peer {
    let peer = Peer::node("n1", "");
    peer.pipe("submit -", SHOP).succeeds();
    trade(&peer, prices);
    peer
}

fn trade(peer: &Peer, prices: &str) {
    let rows: String = prices.split(' ').map(|price| format!("A,{price}\n")).collect();
    peer.pipe("send Trades=-", &format!("symbol,price\n{rows}")).succeeds();
}

/// For each stream: its name, and the results before, after, added and removed.
fn counts(peer: &Peer, flags: &str, text: &str) -> Value {
    let report: Value =
        serde_json::from_str(&peer.pipe(&format!("diff - --json {flags}"), text).succeeds()).unwrap();
    let row = |it: &Value| json!([it["stream"], it["before"], it["after"], it["added"], it["removed"]]);
    report["streams"].as_array().unwrap().iter().map(row).collect()
}

#[test]
fn a_diff_counts_and_shows_the_results_that_appear_and_vanish_and_changes_nothing() {
    let peer = shop("50 90 110 150 300");
    let edited = SHOP.replace("price > 100", "price > 80 and price < 200");
    assert_eq!(counts(&peer, "", SHOP), json!([["Counts", 5, 5, 0, 0], ["Dear", 3, 3, 0, 0]]));
    assert_eq!(counts(&peer, "", &edited), json!([["Counts", 5, 5, 0, 0], ["Dear", 3, 3, 1, 1]]));
    let shown = peer.pipe("diff -", &edited).exits(0, "1 result would appear, and 1 would vanish");
    let signed = |sign| shown.lines().filter_map(|line| line.strip_prefix(sign)).collect::<String>();
    assert_eq!(["+ ", "- "].map(|sign| column(&signed(sign), "/event/price")), ["90.0", "300.0"]);

    assert_eq!(peer.run("apps shop").succeeds().trim(), SHOP);
    trade(&peer, "95");
    assert_eq!(column(&peer.run("tail Dear --no-follow").succeeds(), "/event/price"), "110.0 150.0 300.0");
    let last = column(&peer.run("tail Trades --no-follow --where price==95").succeeds(), "/offset");
    assert_eq!(
        counts(&peer, &format!("--from {last}"), &edited),
        json!([["Counts", 1, 1, 0, 0], ["Dear", 0, 1, 1, 0]])
    );
    assert_eq!(counts(&peer, "--from 1h", &edited)[1], json!(["Dear", 3, 4, 2, 1]));
}

#[test]
fn a_diff_reads_the_results_of_other_apps_and_works_out_its_own_again() {
    let peer = shop("1");
    let relay = "@app:name('relay') define stream Copies (price double); from Trades select price insert into Copies;";
    let chain = "@app:name('chain') define stream Own (price double);
        from Copies[price > 1] insert into Own; from Own select sum(price) as total insert into Totals;";
    for text in [relay, chain] {
        peer.pipe("submit -", text).succeeds();
    }
    trade(&peer, "1 2 3");
    assert_eq!(column(&peer.run("tail Totals --no-follow").succeeds(), "/event/total"), "2.0 5.0");
    let edited = chain.replace("> 1", "> 0");
    assert_eq!(counts(&peer, "", &edited), json!([["Own", 2, 3, 1, 0], ["Totals", 2, 3, 3, 2]]));
}

#[test]
fn old_events_have_null_in_a_new_attribute_for_a_diff_and_for_a_condition() {
    let peer = shop("110 120");
    let wider = SHOP.replace("(symbol string,", "(venue string, symbol string,");
    let edited = wider.replace("price > 100", "price > 100 and venue is null");
    assert_eq!(counts(&peer, "", &edited)[1], json!(["Dear", 2, 2, 0, 0]));
    peer.pipe("submit -", &wider).succeeds();
    peer.pipe("send Trades=-", "venue,symbol,price\nX,A,130").succeeds();
    assert_eq!(counts(&peer, "", &edited)[1], json!(["Dear", 3, 2, 0, 1]));
    let prices = |test: &str| {
        column(&peer.get(&format!("/v1/streams/Trades/events?where=venue{test}")).body, "/event/price")
    };
    assert_eq!(["+is+null", "=='X'"].map(prices), ["110.0 120.0", "130.0"]);
}

#[test]
fn a_new_app_is_tried_on_every_feed_and_its_timers_fire_up_to_now() {
    let peer = shop("1 2");
    let sales = "@app:name('sales') @feed('sales', key='shop', shards='2') define stream Sales (shop string);
        from Sales insert into Sold;";
    peer.pipe("submit -", sales).succeeds();
    peer.pipe("send Sales=-", "shop\na\nb\nc\nd\ne\nf\n").succeeds();
    let new = "from Sales[shop != 'a'] insert into Others;
        from Trades#window.time(1 millisec) select price insert expired events into Old;";
    assert_eq!(counts(&peer, "--name new", new), json!([["Old", 0, 2, 2, 0], ["Others", 0, 5, 5, 0]]));
    peer.pipe("diff - --from 3", new).exits(1, "several feeds");
    peer.pipe("diff - --from yesterday", new).exits(2, "a duration such as 2h");
    peer.http("POST /v1/apps/shop/diff", &[], "from Trade insert into X;")
        .is_problem(400, "did you mean `Trades`");
    peer.run("apps new").exits(1, "no app");
}
