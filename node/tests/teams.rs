//! Named tokens, on a peer and with a file that the test sets up.

use std::io::Read;

use serde_json::Value;

use crate::connectors::eventually;
use crate::peer::{Answer, Peer};
use crate::support::{Desk, column};

const FULL: &str = "full-token-0123456789";
const TOKENS: &str = r#"
[shop]
token = "shop-token-0123456789"
may = ["read", "send", "edit"]
apps = ["shop-"]
streams = ["Shop*"]
read-only-streams = ["Trades"]

[till]
token = "till-token-0123456789"
may = ["send"]
streams = ["ShopSales"]

[audit]
token = "audit-token-0123456789"
may = ["read"]
apps = ["*"]
streams = ["*"]

[nobody]
token = "nobody-token-0123456789"
may = ["read", "send", "edit", "connect"]
"#;
const BANK: &str = "define stream Trades (price double); define stream Secrets (pin int);
    @shared define table Accounts (pin int); @info(name='q') from Secrets insert into Pins;";
const SHOP: &str = "define stream ShopSales (amount long); @shared define table ShopItems (item int);
    @info(name='q') from ShopSales select count() as n insert into Counts;";

fn ask(peer: &Peer, token: &str, line: &str, body: &str) -> Answer {
    peer.http(line, &[("authorization", &format!("Bearer {token}-token-0123456789"))], body)
}

pub fn started() -> Peer {
    let mut peer = Peer::new("node", "n1", &format!("--token {FULL}"));
    peer.desk.write("tokens.toml", TOKENS);
    peer.process
        .arguments
        .extend(["--tokens".into(), peer.desk.path().join("tokens.toml").display().to_string()]);
    let peer = peer.started();
    ask(&peer, "full", "PUT /v1/apps/bank", BANK).json(200);
    ask(&peer, "shop", "PUT /v1/apps/shop-a", SHOP).json(200);
    peer
}

fn names(list: Value, key: &str) -> String {
    column(&list.as_array().unwrap().iter().map(|item| format!("{item}\n")).collect::<String>(), key)
}

#[test]
fn no_route_lets_a_token_reach_or_learn_what_is_outside_its_prefixes() {
    let peer = started();
    let description = peer.get("/openapi.json").json(200);
    for (path, item) in description["paths"].as_object().unwrap() {
        let names = [
            ("{app}", "bank"),
            ("{query}", "q"),
            ("{stream}", "Secrets"),
            ("{table}", "Accounts"),
            ("{feed}", "main"),
        ];
        let path =
            names.iter().fold(path.replace("{peer}", "n1"), |path, (place, name)| path.replace(place, name));
        let operations = item.as_object().unwrap().iter().filter(|(_, it)| it.get("security").is_none());
        for (method, _) in operations {
            let line = format!("{} {path}", method.to_uppercase());
            let body = if path == "/v1/events" { r#"{"stream":"Secrets","event":{"pin":1}}"# } else { "" };
            let answer = ask(&peer, "nobody", &line, body);
            let is_empty_list = method == "get" && answer.body == "[]\n";
            let names_nothing = ["/v1/cluster", "/v1/token"].contains(&&*path);
            assert!(answer.status == 403 || is_empty_list || names_nothing, "{line}: {answer:?}");
        }
    }
    for (line, body) in [
        ("GET /v1/streams/Secretz/events", ""),
        ("GET /v1/streams/Pins/events", ""),
        ("GET /v1/apps/shop-a/rows?query=from+Accounts", ""),
        ("POST /v1/events", r#"{"stream":"Secretz","event":{}}"#),
        ("POST /v1/events", r#"{"stream":"Secrets","event":{"pin":"x"}}"#),
        ("PUT /v1/apps/shop-b", "from Secretz insert into Out"),
        ("PUT /v1/apps/shop-b", "from Secrets select pim insert into Out"),
        ("PUT /v1/apps/shop-a/queries/x", "from Secrets select pim insert into Out"),
        ("POST /v1/apps/shop-a/diff", "from Secrets select pim insert into Out"),
    ] {
        let answer = ask(&peer, "shop", line, body);
        let tells = |word| answer.body.contains(word) && !body.contains(word);
        assert!(
            answer.status >= 400 && !["Secrets", "pin", "bank"].into_iter().any(tells),
            "{line}: {answer:?}"
        );
    }
    let list =
        |token, path: &str, key| names(ask(&peer, token, &format!("GET /v1/{path}"), "").json(200), key);
    assert_eq!([list("shop", "apps", "/name"), list("shop", "queries", "/app")], ["shop-a", "shop-a"]);
    assert_eq!(
        [list("shop", "streams", "/name"), list("till", "streams", "/name")],
        ["ShopSales Trades Counts", "ShopSales"]
    );
    assert_eq!(
        [list("shop", "tables", "/name"), list("audit", "apps", "/name")],
        ["ShopItems", "bank shop-a"]
    );
    assert_eq!(ask(&peer, "audit", "GET /metrics", "").status, 200);
    ask(&peer, "audit", "DELETE /v1/apps/bank", "").is_problem(403, "may not edit");
    ask(&peer, "till", "GET /v1/streams/ShopSales/events", "").is_problem(403, "may not read");
}

#[test]
fn an_app_reads_and_writes_only_what_its_submitter_may() {
    let peer = started();
    for (query, refusal) in [
        ("from Secrets insert into Out", "read \"Secrets\""),
        ("from Trades[Accounts.pin == 1 in Accounts] insert into Out", "read \"Accounts\""),
        ("from ShopSales select 1.0 as price insert into Trades", "write to \"Trades\""),
    ] {
        for line in ["PUT /v1/apps/shop-b", "PUT /v1/apps/shop-a/queries/x", "POST /v1/apps/shop-a/diff"] {
            ask(&peer, "shop", line, query).is_problem(403, refusal);
        }
    }
    ask(&peer, "full", "PUT /v1/apps/shop-c", "from Secrets insert into Out").json(200);
    ask(&peer, "shop", "POST /v1/apps/shop-c/diff", SHOP).is_problem(403, "read \"Secrets\"");
    for (text, refusal) in [
        ("define stream Mine (n int);", "define \"Mine\""),
        ("define stream Trades (price double, more int);", "define \"Trades\""),
        ("@spool('false') define stream Trades (price double);", "define \"Trades\""),
        ("@sink(type='log') define stream ShopOut (n int);", "a source or a sink"),
    ] {
        ask(&peer, "shop", "PUT /v1/apps/shop-b", text).is_problem(403, refusal);
    }
    ask(
        &peer,
        "shop",
        "PUT /v1/apps/shop-b",
        "define stream Trades (price double); from Trades insert into Out",
    )
    .json(200);
    ask(&peer, "full", "PUT /v1/apps/shop-a/queries/x", "from Trades insert into Out").json(200);
    ask(&peer, "shop", "DELETE /v1/apps/shop-a/queries/x", "").json(200);
    ask(&peer, "shop", "PUT /v1/tables/ShopItems/rows", "item\n1").json(200);
    assert_eq!(
        names(ask(&peer, "shop", "GET /v1/apps/shop-a/versions", "").json(200), "/token"),
        "shop full shop"
    );

    // One team's producer does not stand in the way of another's.
    for token in ["shop", "till", "till"] {
        let bearer = format!("Bearer {token}-token-0123456789");
        let headers = [("authorization", &*bearer), ("dunlin-producer", "p"), ("dunlin-sequence", "1")];
        peer.http("POST /v1/streams/ShopSales/events", &headers, "amount\n1").json(200);
    }
    peer.pipe("send ShopSales=- --token till-token-0123456789", "amount\n1").succeeds();
    let counts = peer.run("tail Counts --no-follow --token shop-token-0123456789").succeeds();
    assert_eq!(column(&counts, "/event/n"), "1 2 3");
}

#[test]
fn a_token_is_told_its_name_and_rights() {
    let peer = started();
    let told = |token| ask(&peer, token, "GET /v1/token", "").body;
    assert_eq!(told("till"), "{\"name\":\"till\",\"may\":[\"send\"]}\n");
    assert!(told("full").contains(r#"["read","send","edit","connect","operate"]"#));
    peer.get("/v1/token").is_problem(401, "needs a token");
}

#[test]
fn tokens_change_without_a_restart() {
    let peer = started();
    let bearer = [("authorization", "Bearer shop-token-0123456789")];
    let mut following =
        peer.send("GET /v1/streams/ShopSales/events?follow=true", &bearer, b"").into_body().into_reader();
    peer.desk.write("tokens.toml", TOKENS.replace("shop-token", "newer-token"));
    let error = following.read_to_end(&mut Vec::new()).unwrap_err();
    assert!(!error.to_string().contains("timeout"), "{error}");
    ask(&peer, "shop", "GET /v1/apps", "").is_problem(401, "wrong");
    ask(&peer, "newer", "GET /v1/apps/shop-a", "").json(200);

    peer.desk.write("tokens.toml", "shop = \"hunter2-hunter2-hunter2\"");
    eventually(|| peer.process.log(), |log| log.contains("the tokens stay as they were"));
    ask(&peer, "newer", "GET /v1/apps/shop-a", "").json(200);
    assert!(!peer.process.log().contains("hunter2"));
    peer.desk.write("tokens.toml", "");
    eventually(|| ask(&peer, "newer", "GET /v1/apps", "").body, |body| body.contains("the token is wrong"));
}

#[test]
fn a_peer_does_not_start_with_a_wrong_file_of_tokens() {
    for (text, message) in [
        ("[a]\ntoken = \"hunter2\"\nmay = []", "at least 16"),
        ("[a]\ntoken = \"hunter2-hunter2-hunter2\"\nmay = [\"write\"]", "line 3"),
        ("[a]\ntoken = \"hunter2-hunter2-hunter2\"\nmay = []\napp = []", "line 4"),
        ("[a]\ntoken = hunter2-hunter2-hunter2", "line 2"),
        ("[full]\ntoken = \"hunter2-hunter2-hunter2\"\nmay = []", "is taken"),
    ] {
        let outcome =
            Desk::with(&[("tokens.toml", text)]).run("node --listen 127.0.0.1:0 --tokens tokens.toml");
        assert!(!outcome.stderr.contains("hunter2"), "{outcome:?}");
        outcome.exits(1, message);
    }
}
