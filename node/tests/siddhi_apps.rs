//! What apps that were written for Siddhi have beside their queries: `inMemory`, `@store`, `${name}` and several sinks.

use crate::connectors::{allowing, await_events, await_state, eventually, read};
use crate::peer::Peer;
use crate::support::{Desk, column};

#[test]
fn a_topic_passes_each_event_once_between_apps_whatever_their_streams_are_called() {
    let peer = Peer::node("n1", "");
    let (sink, source) =
        ("@sink(type='inMemory', topic='shop.orders')", "@source(type='inMemory', topic='shop.orders')");
    for (name, app) in [
        ("shop", format!("{sink} define stream Orders (id int, sum double);")),
        ("same", format!("{source} define stream Orders (id int, sum double);")),
        (
            "audit",
            format!(
                "{source} define stream In (n int, total double); @info(name='q') from In[n > 1] insert into Big;"
            ),
        ),
    ] {
        peer.pipe(&format!("submit - --name {name}"), &app).succeeds();
    }
    peer.pipe("send Orders=-", "id,sum\n1,10\n2,20\n").succeeds();
    assert_eq!(column(&await_events(&peer, "audit/Big", 1), "/event/total"), "20.0");
    peer.pipe("submit - --name audit --query q", "from In[n > 3] insert into Big").succeeds();
    peer.pipe("submit - --name audit --query r", "from In insert into All").succeeds();
    peer.pipe("send Orders=-", "id,sum\n3,30\n4,40\n").succeeds();
    assert_eq!(column(&await_events(&peer, "audit/Big", 2), "/event/n"), "2 4");
    assert_eq!(column(&await_events(&peer, "audit/All", 2), "/event/n"), "3 4");
    assert_eq!(column(&await_events(&peer, "Orders", 4), "/event/id"), "1 2 3 4");
    peer.pipe("submit - --name back", "from In select n as id, total as sum insert into Orders")
        .exits(1, "cycle");
    assert!(!peer.get("/v1/apps/audit").body.contains("_inMemory"));
    peer.pipe("submit - --name odd", &format!("{source} define stream Odd (n string);"))
        .exits(1, "shop_2eorders_inMemory");
}

#[test]
fn one_process_passes_events_through_a_topic_too() {
    let app = "@sink(type='inMemory', topic='t', @map(type='json')) define stream A (x int, y int);
        @source(type='inMemory', topic='t', @map(type='json')) define stream B (x int, y int);
        from B select x - y as z insert into C;";
    let desk = Desk::with(&[("app.siddhi", app), ("in.csv", "x,y\n5,3\n")]);
    assert_eq!(column(&desk.run("run app.siddhi --input A=in.csv").succeeds(), "/event/z"), "2");
}

#[test]
fn a_store_is_refused_once_unless_a_local_one_is_asked_for() {
    let app = "define stream S (k string); @store(type='rdbms', jdbc.url='${db}', @cache(size='9')) define table T (k string);
        from S[not ((T.k == k) in T)] select k insert into New; from S insert into T; from S[k == 'x'] delete T on T.k == k;";
    let desk = Desk::with(&[("app.siddhi", app), ("in.csv", "k\na\na\nb\n")]);
    let refusal = desk.run("check app.siddhi").stderr;
    assert!(refusal.contains("--local-stores") && refusal.matches("error").count() == 1, "{refusal}");
    let results = desk
        .run("run app.siddhi --input S=in.csv --local-stores")
        .exits(0, "outside store is neither read nor written");
    assert_eq!(column(&results, "/event/k"), "a b");

    let peer = Peer::node("n1", "");
    peer.http("PUT /v1/apps/a", &[], app).is_problem(400, "`@store` is not supported");
    peer.pipe("submit - --name a --local-stores", app).exits(0, "outside store");
    peer.pipe("submit - --name a --query more", "from S[(T.k == k) in T] insert into Known").succeeds();
    peer.pipe("send S=-", "k\na\na\nb\n").succeeds();
    assert_eq!(column(&await_events(&peer, "a/New", 2), "/event/k"), "a b");
}

#[test]
fn settings_come_from_the_peer_and_a_peer_that_lacks_one_keeps_the_position() {
    let desk = Desk::with(&[]);
    let app = "@sink(type='file', file.uri='${out.dir}/first', @map(type='text', @payload('${{n}} at ${shop}')))
        @sink(type='file', file.uri='${out.dir}/second', @map(type='csv', delimiter=';', header='false', @payload(n='1', s='0')))
        define stream S (n int, s string);";
    desk.write("app.siddhi", app);
    desk.run("check app.siddhi").exits(0, "S.sink2 is checked further when it is submitted");
    let mut peer = Peer::node(
        "n1",
        &format!("{} --setting out.dir={} --setting shop=Oslo", allowing(&desk), desk.path().display()),
    );
    peer.pipe("submit - --name a", &app.replace("shop", "town")).exits(1, "peers need --setting town=");
    peer.pipe("submit - --name a", app).succeeds();
    peer.pipe("send S=-", "n,s\n1,a;b\n").succeeds();
    eventually(|| read(&desk, "second"), |text| text.starts_with("\"a;b\";1;"));
    eventually(|| read(&desk, "first"), |text| text == "$1 at Oslo\n");
    assert!(!peer.get("/v1/apps/a").body.contains("Oslo"));

    peer.process.kill();
    let setting = peer.process.arguments.split_off(peer.process.arguments.len() - 2);
    let mut peer = peer.started();
    peer.pipe("send S=-", "n,s\n2,c\n").succeeds();
    await_state(&peer, "S.sink", "retrying", "peers need --setting shop=");
    peer.process.kill();
    peer.process.arguments.extend(setting);
    let _peer = peer.started();
    eventually(|| read(&desk, "first"), |text| text.ends_with("$2 at Oslo\n"));
}
