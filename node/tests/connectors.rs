//! Sources and sinks on files and the log, and what the tests of all connectors share.

use std::io::Write;
use std::time::Duration;

use dunlin::supervise::wait_until;
use serde_json::Value;

use crate::peer::Peer;
use crate::support::{Desk, column};

pub const PATIENCE: Duration = Duration::from_secs(120);

pub fn status(peer: &Peer, name: &str) -> Value {
    let queries = peer.get("/v1/queries").json(200);
    queries.as_array().unwrap().iter().find(|query| query["name"] == name).cloned().unwrap_or_default()
}

/// Waits until `observe` gives a text that `holds`, and returns that.
#[track_caller]
pub fn eventually(mut observe: impl FnMut() -> String, holds: impl Fn(&str) -> bool) -> String {
    let mut last = String::new();
    let outcome = wait_until("it holds", PATIENCE, || {
        last = observe();
        Ok(holds(&last))
    });
    assert!(outcome.is_ok(), "in the end: {last:.2000}");
    last
}

#[track_caller]
pub fn await_state(peer: &Peer, name: &str, state: &str, reason: &str) {
    let observe = || {
        let status = status(peer, name);
        format!("{} {}", status["state"].as_str().unwrap_or_default(), status["reason"])
    };
    eventually(observe, |seen| seen.starts_with(state) && seen.contains(reason));
}

/// Waits until the stream has so many events, and returns all that it has.
#[track_caller]
pub fn await_events(peer: &Peer, stream: &str, count: usize) -> String {
    let observe = || peer.run(&format!("tail {stream} --no-follow")).stdout;
    eventually(observe, |lines| lines.lines().count() >= count)
}

pub fn append(desk: &Desk, name: &str, text: &str) {
    let file = std::fs::File::options().append(true).create(true).open(desk.path().join(name));
    file.unwrap().write_all(text.as_bytes()).unwrap();
}

pub fn read(desk: &Desk, name: &str) -> String {
    std::fs::read_to_string(desk.path().join(name)).unwrap_or_default()
}

pub fn allowing(desk: &Desk) -> String {
    format!("--allow-read {0} --allow-write {0}", desk.path().display())
}

fn file_app(desk: &Desk, map: &str) -> String {
    format!(
        "@app:name('shop')
        @source(type='file', file.uri='file:{0}/in', @map({map})) define stream Trades (symbol string, price double);
        @sink(type='file', file.uri='{0}/out', @map(type='csv')) @sink(type='log', name='told', prefix='Dear!')
        define stream Dear (symbol string, price double);
        @info(name='dear') from Trades[price > 100] select * insert into Dear;
        from !Trades select convert(_error, 'string') as why, _position, _bytes insert into Refused;",
        desk.path().display()
    )
}

#[test]
fn a_growing_file_is_read_once_through_a_crash_an_update_and_a_rotation() {
    let desk = Desk::with(&[("in", "Prices\r\nPrice;Symbol\r\n101,5;=A\r\nmuch;B\r\n")]);
    let mut peer = Peer::node("n1", &allowing(&desk));
    peer.pipe("submit -", &file_app(&desk, "type='csv', decimal.comma='true'")).succeeds();
    let refused = await_events(&peer, "shop/Refused", 1);
    assert_eq!(column(&refused, "/event/_bytes"), "much;B");
    assert_eq!(column(&refused, "/event/_position"), "Trades.source: line 4");
    assert!(column(&refused, "/event/why").starts_with("price: expected double"), "{refused}");
    eventually(|| peer.run("why shop/dear").stdout, |why| why.contains("rejected: 1 row for Trades"));
    let written = eventually(|| read(&desk, "out"), |out| out.lines().count() == 2);
    assert!(written.starts_with("symbol,price,_ts,_id\n'=A,101.5,"), "{written}");
    assert!(written.contains(",shop/Dear.sink/"), "{written}");
    eventually(|| peer.process.log(), |log| log.contains(r#"Dear!: {"stream":"Dear""#));

    peer.process.kill();
    append(&desk, "in", "2;C\r\n3");
    let peer = peer.started();
    await_events(&peer, "Trades", 2);
    peer.pipe("submit -", &file_app(&desk, "type='CSV', decimal.comma='true'")).exits(0, "Trades.source");
    append(&desk, "in", "00;D\r\n");
    await_events(&peer, "Trades", 3);
    std::fs::rename(desk.path().join("in"), desk.path().join("old")).unwrap();
    desk.write("in", "symbol;price\nE;5\nF;6\n");
    await_events(&peer, "Trades", 5);
    desk.write("in", "symbol;price\nG;7\nH;8\nI;9\n");
    let trades = await_events(&peer, "Trades", 8);
    assert_eq!(column(&trades, "/event/price"), "101.5 2.0 300.0 5.0 6.0 7.0 8.0 9.0");
    assert_eq!(await_events(&peer, "!Trades", 1).lines().count(), 1);
    eventually(|| read(&desk, "out"), |out| out.contains("\nD,300.0,"));
    assert!(peer.get("/metrics").body.contains("dunlin_connector_events_total{role=\"source\"} 7\n"));
}

#[test]
fn a_new_mapping_reads_on_and_a_file_that_only_begins_alike_is_read_whole() {
    let title = "-".repeat(5_000);
    let desk = Desk::with(&[("in", &format!("{title}\nsymbol;price\nA;1,5\nB;2,5\nC;3\n"))]);
    let peer = Peer::node("n1", &format!("{} --log-level error", allowing(&desk)));
    peer.pipe("submit -", &file_app(&desk, "type='csv'")).succeeds();
    await_events(&peer, "!Trades", 2);
    peer.pipe("submit -", &file_app(&desk, "type='csv', decimal.comma='true'")).succeeds();
    append(&desk, "in", "D;much\nE;400\n");
    assert_eq!(column(&await_events(&peer, "!Trades", 3), "/event/_bytes"), "A;1,5 B;2,5 D;much");
    eventually(|| peer.process.log(), |log| log.contains("Dear!"));

    desk.write("next", format!("{title}\nsymbol;price\nF;5\nG;6\n"));
    std::fs::rename(desk.path().join("next"), desk.path().join("in")).unwrap();
    assert_eq!(column(&await_events(&peer, "Trades", 4), "/event/symbol"), "C E F G");
}

#[test]
fn connectors_move_and_pause_with_their_positions() {
    let desk = Desk::with(&[("in", "{\"name\":\"A\",\"quote\":{\"bids\":[101]}}\n")]);
    let n1 = Peer::node("n1", &allowing(&desk));
    let app = file_app(&desk, "type='json', @attributes(symbol='name', price='$.quote.bids[0]')");
    n1.pipe("submit -", &app.replace("define stream Trades", "@feed('side') define stream Trades"))
        .succeeds();
    eventually(|| read(&desk, "out"), |out| out.contains("A,101.0"));
    let n2 = Peer::node("n2", &format!("{} {}", allowing(&desk), n1.as_seed()));
    for (node, price) in [("n2", 102), ("n1", 103), ("n2", 104)] {
        for connector in ["Trades.source", "Dear.sink"] {
            n2.run(&format!("move shop/{connector} {node}")).succeeds();
        }
        append(&desk, "in", &format!("{{\"name\":\"A\",\"quote\":{{\"bids\":[{price}]}}}}\n"));
        eventually(|| read(&desk, "out"), |out| out.contains(&format!("A,{price}.0")));
    }
    n1.run("pause shop/Dear.sink").succeeds();
    append(&desk, "in", "{\"name\":\"B\",\"quote\":{\"bids\":[105]}}\n");
    assert_eq!(column(&await_events(&n1, "Dear", 5), "/event/price"), "101.0 102.0 103.0 104.0 105.0");
    n1.run("resume shop").succeeds();
    eventually(|| read(&desk, "out"), |out| out.contains("B,105.0"));
    await_state(&n1, "Dear.sink", "running", "");
    assert!(n1.run("why shop/Dear.sink").succeeds().contains("writes Dear as CSV to file /"));
}

#[test]
fn connectors_reach_only_what_the_operator_allows() {
    let (desk, outside) = (Desk::with(&[]), Desk::with(&[("secret", "symbol\nhidden\n")]));
    let peer = Peer::node("n1", &format!("--allow-read {}", desk.path().display()));
    let submit = |annotation: String| {
        peer.pipe("submit - --name a", &format!("{annotation} define stream S (symbol string);"))
    };
    let source = |path: String| format!("@source(type='file', file.uri='{path}', @map(type='csv'))");
    let inside = desk.path().display();
    submit(source(format!("{}/secret", outside.path().display()))).exits(1, "peers need --allow-read");
    submit(source(format!("{inside}x/secret"))).exits(1, "peers need --allow-read");
    submit(format!("@sink(type='file', file.uri='{inside}/out')")).exits(1, "peers need --allow-write");
    let own = peer.process.address;
    submit(format!("@sink(type='http', publisher.url='http://{own}')"))
        .exits(1, &format!("--allow-host {own}"));

    std::os::unix::fs::symlink(outside.path(), desk.path().join("folder")).unwrap();
    std::os::unix::fs::symlink(outside.path().join("secret"), desk.path().join("file")).unwrap();
    for way in ["folder/secret", "file"] {
        submit(source(format!("{inside}/{way}"))).succeeds();
        await_state(&peer, "S.source", "retrying", &format!("{way} leads through a symbolic link"));
    }
    assert_eq!(peer.run("tail S --no-follow").succeeds(), "");
    assert!(peer.get("/metrics").body.contains("dunlin_connectors{state=\"retrying\"} 1\n"));
    let stderr = desk.run("node --credential 127.0.0.1:1=user:hush").stderr;
    assert!(stderr.contains("--allow-host") && !stderr.contains("hush"), "{stderr}");
}

#[test]
fn one_process_checks_connectors_and_serves_none() {
    let desk = Desk::with(&[("in", "symbol,price\nA,500\n"), ("given", "symbol,price\nB,101\n")]);
    desk.write("app.siddhi", file_app(&desk, "type='csv'"));
    desk.run("check app.siddhi").exits(0, "Trades.source reads Trades as CSV from file /");
    let results = desk.run("run app.siddhi --input Trades=given").exits(0, "only a cluster serves");
    assert_eq!(column(&results, "/event/symbol"), "B");
    assert!(!desk.path().join("out").exists());
    desk.write("app.siddhi", file_app(&desk, "type='csv', encoding='klingon'"));
    desk.run("check app.siddhi").exits(1, "no such encoding");
}
