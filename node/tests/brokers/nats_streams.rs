//! NATS without TLS or a login: the kinds of stream, deletions, ids and dead letters. Then certificates and `.creds`.

use std::process::Command;

use async_nats::jetstream;
use async_nats::jetstream::stream::{Config, RetentionPolicy};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use nkeys::KeyPair;
use rustix::process::Signal;
use serde_json::json;

use super::{Server, block_on, is_refused};
use crate::connectors::{await_events, await_state, eventually, status};
use crate::peer::Peer;
use crate::support::column;

pub(super) fn start(settings: impl FnOnce(&Server) -> String) -> Server {
    let mut server = Server::new();
    server.desk.write(
        "settings",
        format!(
            "listen: {}\nserver_name: n\njetstream {{ store_dir: data }}\n{}",
            server.address,
            settings(&server)
        ),
    );
    let mut command = Command::new("nats-server");
    command.args(["--config", "settings"]);
    server.start(command);
    server
}

fn with<T>(server: &Server, work: impl AsyncFnOnce(jetstream::Context) -> T) -> T {
    block_on(async {
        work(jetstream::new(async_nats::connect(server.address.to_string()).await.unwrap())).await
    })
}

fn create(server: &Server, name: &str, config: Config) {
    let config = Config { name: name.into(), subjects: vec![format!("{name}.>")], ..config };
    with(server, async |jetstream| drop(jetstream.create_stream(config).await.unwrap()));
}

fn publish(server: &Server, subject: &'static str, numbers: std::ops::Range<usize>) {
    with(server, async |jetstream| {
        for n in numbers {
            jetstream.publish(subject, format!("{{\"n\":{n}}}").into()).await.unwrap().await.unwrap();
        }
    });
}

fn stored(server: &Server, stream: &str) -> String {
    with(server, async |jetstream| {
        jetstream.get_stream(stream).await.unwrap().cached_info().state.messages.to_string()
    })
}

fn elements(server: &Server, subject: &str) -> String {
    format!("type='nats', server.urls='{}', destination='{subject}'", server.address)
}

#[test]
#[ignore = "needs nats-server"]
fn streams_that_delete_what_is_acknowledged_lose_and_repeat_nothing_through_a_crash() {
    let server = start(|_| String::new());
    for (name, subject, retention) in [
        ("interest", "interest.a", RetentionPolicy::Interest),
        ("work", "work.a", RetentionPolicy::WorkQueue),
    ] {
        create(&server, name, Config { retention, ..Config::default() });
        let mut peer = Peer::node("n1", &format!("--allow-host {}", server.address));
        let app = format!("@source({}) define stream In (n long);", elements(&server, &format!("{name}.>")));
        peer.pipe("submit - --name a", &app).succeeds();
        await_state(&peer, "In.source", "running", "");
        publish(&server, subject, 0..10);
        await_events(&peer, "In", 10);
        // A frozen peer is sent messages that it will never commit.
        peer.process.signal(Signal::STOP).unwrap();
        publish(&server, subject, 10..60);
        peer.process.kill();
        publish(&server, subject, 60..70);
        let peer = peer.started();
        assert_eq!(
            column(&await_events(&peer, "In", 70), "/event/n"),
            Vec::from_iter((0..70).map(|n| n.to_string())).join(" ")
        );
        eventually(|| stored(&server, name), |count| count == "0");
        assert_eq!(peer.run("tail !In --no-follow").succeeds(), "");
    }
}

#[test]
#[ignore = "needs nats-server"]
fn messages_deleted_inside_a_stream_are_reported_and_other_subjects_are_not() {
    let server = start(|_| String::new());
    create(&server, "s", Config::default());
    [("s.a", 1..2), ("s.b", 2..3), ("s.a", 3..6)]
        .into_iter()
        .for_each(|(subject, numbers)| publish(&server, subject, numbers));
    with(&server, async |jetstream| {
        jetstream.get_stream("s").await.unwrap().delete_message(4).await.unwrap()
    });
    let peer = Peer::node("n1", &format!("--allow-host {}", server.address));
    let app = format!(
        "@source({}, @map(type='json', @attributes(subject='trp:subject'))) define stream All (n int, subject string);
        @source({}) define stream Some (n int);",
        elements(&server, "s.>"),
        elements(&server, "s.a")
    );
    peer.pipe("submit - --name a", &app).succeeds();
    assert_eq!(column(&await_events(&peer, "All", 4), "/event/subject"), "s.a s.b s.a s.a");
    assert_eq!(column(&await_events(&peer, "Some", 3), "/event/n"), "1 3 5");
    assert_eq!(
        column(&await_events(&peer, "!All", 1), "/event/_error"),
        "the server deleted message 4 while it was unread"
    );
    assert_eq!(column(&await_events(&peer, "!Some", 1), "/event/_position"), "Some.source: s@4");
}

#[test]
#[ignore = "needs nats-server"]
fn two_clusters_fill_one_stream_and_what_it_cannot_store_is_a_dead_letter() {
    let server = start(|_| String::new());
    create(&server, "out", Config { max_message_size: 1_000, ..Config::default() });
    let sink = elements(&server, "{{area}}.{{key}}");
    let app = format!(
        "@sink({sink}, headers='Key:{{{{key}}}}', on.error='stream') define stream S (area string, key string);"
    );
    let rows = format!("area,key\nout,a.b *\nnone,a\nout,{}\n{}", "x".repeat(1_000), "out,c\n".repeat(99));
    for count in ["100", "200"] {
        let peer = Peer::node("n1", &format!("--allow-host {}", server.address));
        peer.pipe("submit - --name a", &app).succeeds();
        peer.pipe("send S=-", &rows).succeeds();
        eventually(|| stored(&server, "out"), |stored| stored == count);
        let causes = column(&await_events(&peer, "!S", 2), "/event/_error");
        assert!(causes.contains("no stream stores") && causes.contains("exceeds maximum"), "{causes}");
    }
    let first = with(&server, async |jetstream| {
        jetstream.get_stream("out").await.unwrap().get_raw_message(1).await.unwrap()
    });
    assert_eq!(
        (first.subject.as_str(), first.headers.get("Key").unwrap().as_str()),
        ("out.a%2Eb%20%2A", "a.b *")
    );
}

#[test]
#[ignore = "needs nats-server"]
fn a_source_that_the_log_has_no_room_for_falls_ever_further_behind() {
    let server = start(|_| String::new());
    create(&server, "s", Config::default());
    let peer = Peer::node("n1", &format!("--allow-host {} --retain 1MiB --max-log 4MiB", server.address));
    let app = format!(
        "@source({}) define stream In (n int, text string); @info(name='q') from In insert into Out;",
        elements(&server, "s.*")
    );
    peer.pipe("submit - --name a", &app).succeeds();
    await_state(&peer, "In.source", "running", "");
    peer.run("pause a/q").succeeds();
    let filler: String = (0..1_000).map(|row| format!("{{\"text\":\"{row:0500}\"}}\n")).collect();
    eventually(
        || peer.http("POST /v1/streams/In/events", &[], &filler).body,
        |answer| answer.contains("no room"),
    );
    for (numbers, lag) in [(0..30, "30"), (30..50, "50")] {
        publish(&server, "s.a", numbers);
        eventually(|| status(&peer, "In.source")["lag"].to_string(), |seen| seen == lag);
    }
}

#[test]
#[ignore = "needs nats-server"]
fn a_server_as_it_comes_is_used_without_jetstream_if_the_app_says_so() {
    let (mut server, mut command) = (Server::new(), Command::new("nats-server"));
    command.args(["--addr", "127.0.0.1", "--port", &server.address.port().to_string()]);
    server.start(command);
    let flags = format!("--allow-host {}", server.address);
    is_refused(&flags, &elements(&server, "a.*"), "say jetstream='false'");
    let (peer, [source, sink]) =
        (Peer::node("n1", &flags), ["a.*", "a.{{n}}"].map(|subject| elements(&server, subject)));
    let app = format!(
        "@source({source}, jetstream='false', @map(type='json', @attributes(subject='trp:subject')))
        define stream In (n int, subject string);
        @sink({sink}, jetstream='false') define stream Out (n int);"
    );
    peer.pipe("submit - --name a", &app).succeeds();
    await_state(&peer, "In.source", "running", "");
    peer.pipe("send Out=-", "n\n1\n2\n").succeeds();
    assert_eq!(column(&await_events(&peer, "In", 2), "/event/subject"), "a.1 a.2");
}

/// The server has no stream, so a source that says so has logged in.
const LOGGED_IN: &str = "cannot find the JetStream stream that stores in";

#[test]
#[ignore = "needs nats-server"]
fn a_client_certificate_logs_in() {
    let server = start(|_| {
        "tls { cert_file: cert.pem, key_file: key.pem, ca_file: client-ca.pem, verify: true }".into()
    });
    is_refused(&server.certified_flags(), &elements(&server, "in"), LOGGED_IN);
    is_refused(&server.peer_flags(), &elements(&server, "in"), "cannot connect");
}

fn token(issuer: &KeyPair, subject: &KeyPair, claims: serde_json::Value) -> String {
    let body = json!({"jti": "1", "iat": 1, "iss": issuer.public_key(), "sub": subject.public_key(), "nats": claims});
    let signed = [json!({"typ": "JWT", "alg": "ed25519-nkey"}), body]
        .map(|part| BASE64.encode(part.to_string()))
        .join(".");
    format!("{signed}.{}", BASE64.encode(issuer.sign(signed.as_bytes()).unwrap()))
}

#[test]
#[ignore = "needs nats-server"]
fn a_creds_file_logs_in() {
    let (operator, system, account, user) =
        (KeyPair::new_operator(), KeyPair::new_account(), KeyPair::new_account(), KeyPair::new_user());
    let of_account = |key, storage| {
        let limits = json!({"subs": -1, "data": -1, "payload": -1, "conn": -1, "imports": -1, "exports": -1, "wildcards": true, "disk_storage": storage, "streams": storage});
        token(&operator, key, json!({"type": "account", "version": 2, "limits": limits}))
    };
    let server = start(|server| {
        server
            .desk
            .write("operator.jwt", token(&operator, &operator, json!({"type": "operator", "version": 2})));
        let known = [(&system, 0), (&account, -1)]
            .map(|(key, storage)| format!("{}: \"{}\"\n", key.public_key(), of_account(key, storage)));
        format!(
            "operator: operator.jwt\nsystem_account: {}\nresolver: MEMORY\nresolver_preload {{\n{}}}",
            system.public_key(),
            known.concat()
        )
    });
    is_refused(&server.peer_flags(), &elements(&server, "in"), "cannot connect");
    let jwt =
        token(&account, &user, json!({"type": "user", "version": 2, "subs": -1, "data": -1, "payload": -1}));
    let block = |name: &str, text: &str| {
        format!("-----BEGIN {name}-----\r\n{text}\r\n------END {name}------\r\n\r\n")
    };
    server
        .desk
        .write("secret", block("NATS USER JWT", &jwt) + &block("USER NKEY SEED", &user.seed().unwrap()));
    is_refused(&server.peer_flags(), &elements(&server, "in"), LOGGED_IN);
}
