//! The HTTP API of a real peer.

use std::io::{Read, Write};
use std::net::TcpStream;

use dunlin::api::MAX_EVENTS_BYTES;
use serde_json::{Value, json};

use crate::connectors::eventually;
use crate::peer::Peer;
use crate::support::{APP, column};

const TO_TRADES: &str = "POST /v1/streams/Trades/events";
const DEAR: &str = "/v1/streams/Dear/events";

fn peer_with_app() -> Peer {
    let peer = Peer::node("n1", "");
    assert_eq!(peer.http("PUT /v1/apps/shop", &[], APP).json(200)["started"], 1);
    peer
}

#[test]
fn an_app_is_created_shown_updated_and_removed() {
    let peer = peer_with_app();
    assert_eq!(peer.get("/v1/apps").json(200)[0]["name"], "shop");
    assert_eq!(peer.get("/v1/apps/shop").json(200)["text"], APP);
    assert_eq!(peer.http("GET /v1/apps/shop", &[("accept", "text/plain")], "").body, APP);

    assert_eq!(peer.http("PUT /v1/apps/trial?dry-run=true", &[], APP).json(200)["state"], "checked");
    assert_eq!(peer.get("/v1/apps/trial").status, 404);

    let longer = format!("{APP} from Trades[price < 1] select symbol insert into Cheap;");
    let receipt = peer.http("PUT /v1/apps/shop", &[], longer).json(200);
    assert_eq!([&receipt["started"], &receipt["kept"], &receipt["stopped"]], [1, 1, 0]);
    let page = peer.get("/v1/queries?limit=1");
    assert_eq!((page.json(200).as_array().unwrap().len(), &page.headers["dunlin-total"]), (1, &2.into()));
    assert_eq!(peer.get("/v1/queries?search=P/DEAR").json(200)[0]["name"], "dear");

    let removal = peer.http("DELETE /v1/apps/shop", &[], "").json(200);
    assert_eq!((&removal["stopped"], removal["stopped_queries"].as_array().unwrap().len()), (&2.into(), 2));
    peer.get("/v1/apps/shop").is_problem(404, "no app \"shop\"");
    assert_eq!(peer.http("DELETE /v1/apps/shop", &[], "").status, 404);
}

#[test]
fn events_in_any_form_come_back_as_results_with_their_source() {
    let peer = peer_with_app();
    for (line, body) in [
        ("POST /v1/events", r#"{"stream":"Trades","ts":5,"event":{"symbol":"A","price":101}}"#),
        (TO_TRADES, r#"[{"symbol":"B","price":102},{"event":{"symbol":"cheap","price":1}}]"#),
        (&format!("{TO_TRADES}?decimal-comma=true&column=symbol%3Dname"), "name;price\nC;103,5"),
    ] {
        assert_eq!(peer.http(line, &[], body).json(200)["state"], "committed");
    }
    let results = peer.get(&format!("{DEAR}?app=shop&from=start&follow=false")).body;
    assert_eq!(column(&results, "/event/price"), "101.0 102.0 103.5");
    let first: Value = serde_json::from_str(results.lines().next().unwrap()).unwrap();
    assert_eq!([&first["stream"], &first["app"], &first["query"]], ["Dear", "shop", "dear"]);

    let after_first = first["offset"].as_u64().unwrap() + 1;
    assert_eq!(column(&peer.get(&format!("{DEAR}?from={after_first}")).body, "/event/symbol"), "B C");
    assert!(peer.get("/metrics").body.contains("dunlin_events_taken_total{state=\"committed\"} 4\n"));
    for stage in ["intake", "commit", "routing", "engine", "result_commit", "delivery"] {
        let count = format!("dunlin_stage_seconds_count{{stage=\"{stage}\"}} ");
        let is_counted = |line: &str| line.strip_prefix(&count).is_some_and(|count| count != "0");
        eventually(|| peer.get("/metrics").body, |metrics| metrics.lines().any(is_counted));
    }
}

#[test]
fn a_bad_row_refuses_the_request_unless_part_of_it_will_do() {
    let (peer, body) = (peer_with_app(), "symbol,price\nA,101\nB,x\n");
    let refused = peer.http(TO_TRADES, &[], body);
    refused.is_problem(400, "line 3: price: expected double");
    assert_eq!(refused.json(400)["rows"][0]["line"], 3);
    assert_eq!(peer.get(DEAR).body, "");

    let receipt = peer.http(&format!("{TO_TRADES}?partial=true"), &[], body).json(200);
    assert_eq!([&receipt["events"], &receipt["rejected"]], [1, 1]);
    assert_eq!(column(&peer.get(DEAR).body, "/event/symbol"), "A");
}

#[test]
fn a_retry_at_another_peer_adds_nothing() {
    let one = peer_with_app();
    let two = Peer::new("dispatcher", "d2", &one.as_seed()).started();
    for (peer, sequence, symbol) in
        [(&one, "1", "A"), (&two, "1", "A"), (&two, "3", "C"), (&one, "2", "B"), (&one, "3", "C")]
    {
        let headers = [("dunlin-producer", "p"), ("dunlin-sequence", sequence)];
        peer.http(TO_TRADES, &headers, json!({"symbol": symbol, "price": 101}).to_string()).json(200);
    }
    assert_eq!(column(&two.get(DEAR).body, "/event/symbol"), "A C B");
}

#[test]
fn server_sent_events_start_at_the_end_and_resume_by_their_id() {
    let peer = peer_with_app();
    let send = |symbol| peer.http(TO_TRADES, &[], format!("symbol,price\n{symbol},101")).json(200);
    let listen = |last_id: Option<&str>| {
        let headers: Vec<_> = [("accept", "text/event-stream")]
            .into_iter()
            .chain(last_id.map(|id| ("last-event-id", id)))
            .collect();
        peer.follow(DEAR, &headers)
    };
    let next_event = |lines: &mut dyn Iterator<Item = String>| {
        let mut id = String::new();
        loop {
            match lines.next().unwrap().split_once(": ") {
                Some(("id", given)) => id = given.into(),
                Some(("data", data)) => return (id, column(data, "/event/symbol")),
                _ => {}
            }
        }
    };
    send("before");
    peer.get(DEAR);
    let mut lines = listen(None);
    send("A");
    send("B");
    let (id, symbol) = next_event(&mut lines);
    assert_eq!(symbol, "A");
    assert_eq!(next_event(&mut listen(Some(&id))).1, "B");
}

#[test]
fn every_refusal_is_a_problem_that_names_its_cause() {
    let peer = peer_with_app();
    peer.http("PUT /v1/apps/twin", &[], APP).json(200);
    for (line, body, status, detail) in [
        ("PUT /v1/apps/x", "from Trade select * insert into Out;", 400, "line 1, column 6"),
        ("PUT /v1/apps/x", "", 400, "empty"),
        ("PUT /v1/apps/a%2Fb", APP, 400, "cannot be an app's name"),
        ("PUT /v1/apps/%ff", APP, 400, "not UTF-8"),
        ("GET /v1/apps/shpo", "", 404, "did you mean \"shop\"?"),
        ("POST /v1/streams/trades/events", "{}", 404, "did you mean \"Trades\"?"),
        ("POST /v1/events", "a,b", 400, "not JSON"),
        ("POST /v1/events?time_format=seconds", "", 400, "time-format"),
        ("GET /v1/streams/Dear/events", "", 400, "shop/Dear, twin/Dear"),
        ("GET /v1/streams/Dear/events?app=other", "", 404, "has no stream"),
        ("GET /v1/streams/Trades/events?from=soon", "", 400, "an offset"),
        ("POST /v1/apps/shop/queries/dear/move?to=n9", "", 404, "n9"),
        ("POST /v1/cluster", "", 405, "does not take"),
        ("GET /v2", "", 404, "no route"),
    ] {
        peer.http(line, &[], body).is_problem(status, detail);
    }
    peer.http(TO_TRADES, &[("dunlin-producer", "p")], "").is_problem(400, "give both");
    peer.http(TO_TRADES, &[("content-type", dunlin::client::shapes::BINARY_MEDIA_TYPE)], [1, 200])
        .is_problem(400, "damaged");
}

#[test]
fn a_body_that_is_too_large_is_refused_before_it_is_sent_or_unpacked() {
    let peer = peer_with_app();
    let mut socket = TcpStream::connect(peer.process.address).unwrap();
    let length = MAX_EVENTS_BYTES + 1;
    write!(socket, "{TO_TRADES} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n").unwrap();
    let mut status = [0; 12];
    socket.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 413");

    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    let row = format!("{{\"symbol\":\"{}\"}}\n", "x".repeat(1 << 20));
    (0..=MAX_EVENTS_BYTES >> 20).for_each(|_| packed.write_all(row.as_bytes()).unwrap());
    peer.http(TO_TRADES, &[], packed.finish().unwrap()).is_problem(413, "32 MiB");
}

/// The schemas that a schema is made of, itself included, with references followed.
fn alternatives<'a>(schema: &'a Value, description: &'a Value) -> Vec<&'a Value> {
    let schema = schema["$ref"].as_str().map_or(schema, |to| description.pointer(&to[1..]).unwrap());
    let members = ["allOf", "oneOf"].into_iter().filter_map(|key| schema[key].as_array()).flatten();
    members.flat_map(|member| alternatives(member, description)).chain([schema]).collect()
}

/// Checks that the description knows every key of an answer.
fn assert_described(value: &Value, schema: &Value, description: &Value) {
    let schemas = alternatives(schema, description);
    let find = |pointer: &str| {
        let found = schemas.iter().find_map(|schema| schema.pointer(pointer));
        found.unwrap_or_else(|| panic!("{pointer} is missing from {schema}"))
    };
    for item in value.as_array().into_iter().flatten() {
        assert_described(item, find("/items"), description);
    }
    for (key, member) in value.as_object().into_iter().flatten() {
        assert_described(member, find(&format!("/properties/{key}")), description);
    }
}

#[test]
fn answers_fit_their_description() {
    let peer = peer_with_app();
    let description = peer.get("/openapi.json").json(200);
    for (method, path, body) in [
        ("get", "/v1/cluster", ""),
        ("get", "/v1/queries", ""),
        ("get", "/v1/streams", ""),
        ("get", "/v1/apps/{app}", ""),
        ("put", "/v1/apps/{app}", APP),
        ("post", "/v1/events", ""),
    ] {
        let answer =
            peer.http(&format!("{} {}", method.to_uppercase(), path.replace("{app}", "shop")), &[], body);
        let schema =
            &description["paths"][path][method]["responses"]["200"]["content"]["application/json"]["schema"];
        assert_described(&answer.json(200), schema, &description);
    }
}

#[test]
fn the_metrics_keep_their_names() {
    let metrics = peer_with_app().get("/metrics").body;
    let series = r#"ready events_taken_total{state="spooled"} rows_rejected_total events_delivered_total
        http_responses_total{status="2xx"} connectors{state="retrying"} connector_events_total{role="sink"}
        connector_faults_total connector_failures_total peer_alive{peer="n1"} peer_load_ratio{peer="n1"}
        peer_memory_ratio{peer="n1"} peer_queries{peer="n1"} peer_lag_offsets{peer="n1"} feed_protected{feed="main"}
        feed_keepers{feed="main"} feed_spooled_events{feed="main"} feed_start_offset{feed="main"}
        feed_end_offset{feed="main"}"#;
    for name in series.split_whitespace() {
        assert!(metrics.contains(&format!("\ndunlin_{name} ")), "{name} is missing from {metrics}");
    }
}

#[test]
fn the_metrics_count_queries_by_state_and_name_only_the_first_few() {
    let peer = Peer::node("n1", "");
    let rule = |n| {
        format!("@info(name='q\"{n}') from S[v < {n}]#window.length(9) select sum(v) as s insert into O;")
    };
    let app = format!("define stream S (v int); {}", (1..=20).map(rule).collect::<String>());
    peer.pipe("submit - --name a", &app).succeeds();
    peer.run("pause a/q\"1").succeeds();
    peer.pipe("send S=-", &format!("v\n{}", (0..20).map(|v| format!("{v}\n")).collect::<String>()))
        .succeeds();
    peer.run("tail a/O --no-follow").succeeds();

    let metrics = peer.get("/metrics").body;
    for line in [
        r#"dunlin_queries{state="running"} 19"#,
        r#"dunlin_queries{state="paused"} 1"#,
        r#"dunlin_queries{state="failed"} 0"#,
        r#"dunlin_query_results_total{query="a/q\"20"} 20"#,
        r#"dunlin_query_results_total{query="a/q\"11"} 11"#,
    ] {
        assert!(metrics.lines().any(|it| it == line), "{line} is missing from {metrics}");
    }
    assert_eq!(metrics.matches("\ndunlin_query_results_total").count(), 10);
    let rows = format!("v\n{}", "0\n".repeat(100));
    let under_load = || {
        peer.pipe("send S=-", &rows).succeeds();
        peer.get("/metrics").body
    };
    eventually(under_load, |it| it.matches("\ndunlin_query_cores{query=\"a/q").count() == 10);
    assert!(metrics.contains(r#"dunlin_query_lag_offsets{query="a/q\"1"}"#), "{metrics}");
    // None has given a result since.
    eventually(
        || peer.get("/metrics").body,
        |it| it.contains("\ndunlin_query_state_bytes{") && !it.contains("\ndunlin_query_results_total"),
    );
}

#[test]
fn every_series_in_the_example_alerts_exists() {
    let metrics = peer_with_app().get("/metrics").body;
    let rules = include_str!("../../docs/deploy/alerts.yml");
    let words = rules.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
    let names: Vec<_> = words.filter(|word| word.starts_with("dunlin_")).collect();
    assert!(names.len() > 5);
    for name in names {
        assert!(metrics.contains(&format!("# TYPE {} ", name.trim_end_matches("_total"))), "{name}");
    }
}
