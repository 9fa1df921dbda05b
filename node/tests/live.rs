//! Changing and questioning queries while they run.

use crate::peer::Peer;
use crate::support::{APP, Desk, column};

mod library {
    include!("../../dispatcher/client/src/example.rs");

    #[test]
    fn its_example_runs_although_the_first_peer_is_gone() {
        let (gone, peer) = (dunlin::supervise::free_address().unwrap(), crate::peer::Peer::node("n1", ""));
        trade(&[&gone.to_string(), &peer.process.address.to_string()]).unwrap();
    }
}

const COUNT: &str = "@info(name='count') from Trades select count() as trades insert into Count;";
const PRICES: &str = "define stream Trades (symbol string, price double);
    @PrimaryKey('symbol') define table Prices (symbol string, price double);
    @info(name='latest') from Trades[price > 0] select * update or insert into Prices on Prices.symbol == symbol;";
const TRADES: &str = "symbol,price\nA,101\nB,5\nA,102\n";

fn counts(peer: &Peer) -> String {
    column(&peer.run("tail Count --no-follow").succeeds(), "/event/trades")
}

#[test]
fn an_update_says_which_queries_kept_their_state() {
    let peer = Peer::node("n1", "");
    peer.pipe("submit - --name shop", &format!("{APP}{COUNT}")).succeeds();
    peer.pipe("send Trades=-", TRADES).succeeds();
    let update = peer.pipe("submit - --name shop", &format!("{}{COUNT}", APP.replace("100", "200")));
    update.exits(0, "started afresh: dear\nkept their state: count\ndropped the state of: dear");
    peer.pipe("send Trades=-", TRADES).succeeds();
    assert_eq!(counts(&peer), "1 2 3 4 5 6");
}

#[test]
fn a_paused_query_misses_nothing() {
    let peer = Peer::node("n1", "");
    peer.pipe("submit - --name shop", &format!("{APP}{COUNT}")).succeeds();
    peer.run("pause shop/count").succeeds();
    peer.pipe("send Trades=-", TRADES).succeeds();
    assert_eq!(column(&peer.run("tail Dear --no-follow").succeeds(), "/event/price"), "101.0 102.0");
    assert_eq!(counts(&peer), "");
    assert!(peer.run("queries paused").succeeds().contains("shop/count"));
    assert!(peer.run("why shop/count").succeeds().starts_with("shop/count: paused"));
    let why =
        || serde_json::from_str::<serde_json::Value>(&peer.run("why shop/count --json").succeeds()).unwrap();
    assert!(why()["lag"].as_u64() >= Some(3) && why()["results"] == 0, "{}", why());
    peer.run("resume shop").succeeds();
    assert_eq!(counts(&peer), "1 2 3");
    peer.run("pause shop/count").succeeds();
    assert!(peer.run("why shop/count").succeeds().contains("committed 3 results"));
}

#[test]
fn a_new_rule_reads_the_retained_log_and_so_does_its_replay() {
    let peer = Peer::node("n1", "");
    peer.pipe("submit - --name shop", APP).succeeds();
    peer.pipe("send Trades=-", TRADES).succeeds();
    peer.pipe("submit - --from start", COUNT).succeeds();
    peer.pipe("send Trades=-", "symbol,price\nC,1").succeeds();
    assert_eq!(counts(&peer), "1 2 3 4");
    peer.run("export feed").succeeds();
    assert_eq!(column(&peer.run("run --replay feed --stream Count").succeeds(), "/event/trades"), "1 2 3 4");
}

#[test]
fn a_table_and_a_plan_read_the_same_on_a_cluster_and_in_one_process() {
    let n1 = Peer::node("n1", "--threads 2");
    let other = Peer::new("dispatcher", "d2", &n1.as_seed()).started();
    let (desk, peer) = (Desk::with(&[("shop.siddhi", PRICES), ("trades", TRADES)]), other.process.address);
    desk.run(&format!("submit shop.siddhi --peer {peer}")).succeeds();
    desk.run(&format!("send Trades=trades --peer {peer}")).succeeds();
    for line in [&format!("lookup shop --peer {peer}"), "run shop.siddhi --input Trades=trades --lookup"] {
        let ask = |query| crate::support::finish(desk.command(line).arg(query), "");
        assert_eq!(
            column(&ask("from Prices on price > 10 select price").succeeds(), "/event/price"),
            "102.0"
        );
        ask("from Prices select prize").exits(1, "did you mean `price`?");
        ask("from Costs select *").exits(1, "no table, window or aggregation of that name");
    }
    for line in [
        &format!("why shop/latest --peer {peer}"),
        &format!("explain shop/latest --peer {peer}"),
        "explain shop.siddhi",
    ] {
        assert!(desk.run(line).succeeds().contains("reads Trades"), "{line}");
    }
    other.run("why shop/lastest").exits(1, "did you mean \"latest\"?");
}

#[test]
fn a_failed_query_keeps_its_state_and_resumes_under_a_higher_limit() {
    let app = "define stream In (n int);
        @info(name='q') from In#window.length(9000) select count() as held, n having n == 0 insert into Out;";
    let mut peer = Peer::node("n1", "--max-state 10kB");
    peer.pipe("submit - --name a", app).succeeds();
    peer.pipe("send In=-", &format!("n\n0\n{}0\n", "1\n".repeat(5_000))).succeeds();
    let held = |peer: &Peer| column(&peer.run("tail a/Out --no-follow").succeeds(), "/event/held");
    assert_eq!(held(&peer), "1");
    assert_eq!(peer.get("/v1/apps/a").json(200)["state"], "degraded");

    peer.process.kill();
    peer.process.arguments.truncate(1);
    let peer = peer.started();
    peer.run("resume a").succeeds();
    assert_eq!(held(&peer), "1 5002");
    assert_eq!(peer.get("/v1/apps/a").json(200)["state"], "running");
}

#[test]
fn a_regular_expression_that_is_costly_for_its_text_goes_to_a_slow_lane() {
    let peer = Peer::node("n1", "");
    let app = "define stream S (t string); from S[not regex:find('[ab]*a[ab]{500}c', t)] select 1 as n insert into Out;";
    peer.pipe("submit - --name costly", app).succeeds();
    let mut random = fastrand::Rng::with_seed(1);
    let text: String = (0..200_000).map(|_| if random.bool() { 'a' } else { 'b' }).collect();
    peer.pipe("send S=-", &format!("t\n{text}\n{text}\n")).succeeds();
    assert_eq!(column(&peer.run("tail costly/Out --no-follow").succeeds(), "/event/n"), "1 1");
    assert!(peer.run("why costly/query1").succeeds().contains("slow lane"));
}
