//! History, conditional edits, edits of one query, and lists, as a user meets them.

use serde_json::{Value, json};

use crate::peer::Peer;
use crate::support::column;

const APP: &str = "-- The shop
define stream Sales (amount long); define table Limits (most long);
from Sales[amount > 1] insert into Large; -- derived
@info(name='total') from Large select sum(amount) as total insert into Totals;
from Sales select count() as n insert into Counts";
const PUT: &str = "PUT /v1/apps/shop";

fn shop() -> Peer {
    let peer = Peer::node("n1", "");
    peer.pipe("submit - --name shop", APP).succeeds();
    peer
}

fn sell(peer: &Peer, amount: u32) {
    peer.pipe("send Sales=-", &format!("amount\n{amount}")).succeeds();
}

fn results(peer: &Peer, stream: &str, attribute: &str) -> String {
    column(
        &peer.run(&format!("tail {stream} --no-follow --from start")).succeeds(),
        &format!("/event/{attribute}"),
    )
}

fn text(peer: &Peer, version: &str) -> String {
    peer.http(&format!("GET /v1/apps/shop?version={version}"), &[("accept", "text/plain")], "").body
}

fn names(list: Value, key: &str) -> String {
    column(&list.as_array().unwrap().iter().map(|item| format!("{item}\n")).collect::<String>(), key)
}

#[test]
fn an_app_goes_back_to_an_earlier_version_also_after_a_restore() {
    let old = shop();
    old.run("rollback shop").exits(1, "no earlier version");
    let second = APP.replace("> 1", "> 5");
    (0..2).for_each(|_| _ = old.pipe("submit - --name shop", &second).succeeds());
    old.pipe("submit - --name shop --query more", "from Sales insert into More").succeeds();

    let new = Peer::new("node", "new", "");
    new.run(&format!("backup saved --peer {}", old.process.address)).succeeds();
    new.run("restore saved --data new").succeeds();
    let peer = new.started();
    assert_eq!(
        names(peer.get("/v1/apps/shop/versions").json(200), "/change"),
        "submit submit submit put-query"
    );
    assert!(peer.run("history shop").succeeds().lines().last().unwrap().ends_with("4  put more"));
    assert_eq!((text(&peer, "1"), peer.run("history shop 2").succeeds().trim_end()), (APP.into(), &*second));
    assert_eq!(peer.get("/v1/apps/shop?version=1").json(200)["state"], "replaced");
    peer.get("/v1/apps/shop?version=9").is_problem(404, "no version 9");

    sell(&peer, 7);
    peer.run("rollback shop").exits(0, "the text of version 3");
    peer.run("rollback shop 1").succeeds();
    assert_eq!((text(&peer, ""), &peer.get("/v1/apps/shop").json(200)["version"]), (APP.into(), &json!(6)));
    sell(&peer, 2);
    assert_eq!(results(&peer, "Counts", "n"), "1 2");
}

#[test]
fn of_two_conditional_edits_at_different_peers_exactly_one_is_made() {
    let one = Peer::node("n1", "");
    let peers = [&Peer::node("n2", &one.as_seed()), &one];
    one.http(PUT, &[("if-match", "*")], APP).is_problem(412, "no app");
    let mut condition = ("if-none-match", "*".to_owned());
    for round in 0..5 {
        let texts = [0, 1].map(|number| format!("{APP} -- {round} {number}"));
        let answers = std::thread::scope(|scope| {
            let (headers, texts) = ([(condition.0, &*condition.1)], &texts);
            [0, 1]
                .map(|at| scope.spawn(move || peers[at].http(PUT, &headers, &texts[at])))
                .map(|it| it.join().unwrap())
        });
        let winner = answers.iter().position(|answer| answer.status == 200).unwrap();
        answers[1 - winner].is_problem(412, "version");
        let shown = peers[1 - winner].get("/v1/apps/shop");
        assert_eq!([&shown.json(200)["text"], &shown.json(200)["state"]], [&*texts[winner], "running"]);
        assert_eq!(shown.headers["etag"], answers[winner].headers["etag"]);
        condition = ("if-match", shown.headers["etag"].to_str().unwrap().into());
    }
    one.pipe("submit - --name shop --if-new", APP).exits(1, "exists");
    one.run("remove shop --if-version 4").exits(1, "is at version 5");
    one.run("remove shop --if-version 5").succeeds();
    assert_eq!(peers[0].get("/v1/apps").body, "[]\n");
}

#[test]
fn one_query_is_edited_and_the_others_keep_their_state() {
    let peer = shop();
    let put = |query: &str, text: &str| peer.http(&format!("{PUT}/queries/{query}"), &[], text);
    sell(&peer, 2);
    let answer = put("ann", "-- Ann's\nfrom Large select max(amount) as top insert into Tops;").json(200);
    assert_eq!(
        [&answer["started_queries"], &answer["stopped"], &answer["version"]],
        [&json!(["ann"]), &json!(0), &json!(2)]
    );
    put("limit", "from Sales select amount as most insert into Limits").json(200);
    sell(&peer, 5);
    assert_eq!(column(&peer.get("/v1/apps/shop/rows?query=from+Limits").body, "/event/most"), "5");
    assert_eq!(put("total?dry-run=true", "from Sales insert into Never").json(200)["state"], "checked");
    put("query1", "from Sales[amount > 1] insert into Large").json(200);
    peer.run("remove shop/limit").exits(0, "shop/limit is removed");

    // The text as it is now restarts nothing that was left alone.
    let present = text(&peer, "");
    assert!(
        present.contains("Large; -- derived\n") && present.contains("@info(name='ann') from Large"),
        "{present}"
    );
    assert_eq!(peer.http(PUT, &[], &present).json(200)["started"], 0);
    sell(&peer, 3);
    assert_eq!(results(&peer, "Counts", "n"), "1 2 3");

    let errors = put("bad", "\n  from Sales[amout > 1] insert into X").json(400);
    assert_eq!([&errors["diagnostics"][0]["line"], &errors["diagnostics"][0]["column"]], [2, 14]);
    put("bad", "from Sales insert into X; from Sales insert into Y").is_problem(400, "2 statements");
    put("bad", "@info(name='other') from Sales insert into X").is_problem(400, "`other`");
    put("bad", "define stream X (n int)").is_problem(400, "0 queries");
    peer.http(&format!("{PUT}/queries/ann"), &[("if-none-match", "*")], "from Sales insert into X")
        .is_problem(412, "exists");
    peer.run("remove shop/query1").exits(1, "would not compile");
    peer.run("remove shop/nobody").exits(1, "no query");
    peer.run("remove nothing/nobody").exits(1, "no app");
    peer.pipe("submit - --name shop --query bad", "from Nowhere insert into X").exits(1, "line 1, column 6");

    // Without -q, `--query` is the text, as it has always been.
    let mut command = peer.desk.command("submit --name old --query");
    command.arg("from Sales insert into X").env("DUNLIN_PEER", peer.process.address.to_string());
    crate::support::finish(&mut command, "").exits(0, "old is running");
}

#[test]
fn queries_that_are_edited_at_once_at_different_peers_all_get_through() {
    let one = shop();
    let peers = [&Peer::node("n2", &one.as_seed()), &one];
    let texts =
        ["from Sales insert into Alerts", "from Sales[Limits.most < amount in Limits] insert into Over"];
    std::thread::scope(|scope| {
        for user in 0..16 {
            scope.spawn(move || {
                peers[user % 2].http(&format!("{PUT}/queries/u{user}"), &[], texts[user / 8]).json(200);
                peers[user % 2].http(&format!("PUT /v1/apps/new/queries/u{user}"), &[], texts[0]).json(200);
            });
        }
    });
    assert_eq!(names(peers[0].get("/v1/apps").json(200), "/queries"), "16 19");
    sell(&one, 1);
    assert_eq!(results(&one, "new/Alerts", "amount").len(), "1 ".len() * 16 - 1);
}

#[test]
fn apps_and_streams_are_searched_and_paged() {
    let peer = shop();
    ["a1", "a2", "a3"].iter().for_each(|app| {
        _ = peer.pipe(&format!("submit - --name {app}"), "from Sales insert into Out").succeeds()
    });
    let page = peer.get("/v1/apps?search=A&skip=1&limit=1");
    assert_eq!((names(page.json(200), "/name"), &page.headers["dunlin-total"]), ("a2".into(), &3.into()));
    assert_eq!(names(peer.get("/v1/streams?search=/out&skip=1").json(200), "/app"), "a2 a3");
    assert_eq!(names(peer.get("/v1/streams?app=shop").json(200), "/name"), "Counts Large Totals");
    assert_eq!(peer.run("apps --search a --limit 2").succeeds().lines().count(), 3);
    assert_eq!(peer.run("streams sales").succeeds(), "STREAM  ATTRIBUTES\nSales   amount long\n");
    assert_eq!(peer.run("queries --skip 5").succeeds().lines().count(), 2);
}
