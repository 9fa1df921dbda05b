//! Sinks that call a web server.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use dunlin_client::tls_provider;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::connectors::{await_state, eventually};
use crate::peer::Peer;
use crate::support::{Desk, column};

/// Answers every request with the present status, and keeps those that it has answered with 200.
struct Receiver {
    address: SocketAddr,
    status: Arc<AtomicU16>,
    taken: Arc<Mutex<String>>,
}

fn answer(mut connection: impl Read + Write, status: &AtomicU16, taken: &Mutex<String>) -> io::Result<()> {
    let (mut input, mut request) = (BufReader::new(&mut connection), String::new());
    while input.read_line(&mut request)? > 2 {}
    let length = request.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    input.take(length.unwrap_or(0)).read_to_string(&mut request)?;
    let status = if request.contains(" /moved ") { 200 } else { status.load(Ordering::Relaxed) };
    taken.lock().unwrap().extend((status == 200).then_some(request));
    let advice = if status == 429 { "retry-after: 86400" } else { "location: /moved" };
    write!(connection, "HTTP/1.1 {status} X\r\n{advice}\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")?;
    connection.flush()
}

impl Receiver {
    fn start(status: u16) -> Self {
        Self::start_with(status, None)
    }

    fn start_with(status: u16, tls: Option<Arc<ServerConfig>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let receiver = Self { address, status: Arc::new(status.into()), taken: Arc::default() };
        let (status, taken) = (receiver.status.clone(), receiver.taken.clone());
        let serve = move |socket| match tls.clone() {
            Some(tls) => {
                answer(StreamOwned::new(ServerConnection::new(tls).unwrap(), socket), &status, &taken)
            }
            None => answer(socket, &status, &taken),
        };
        std::thread::spawn(move || listener.incoming().for_each(|socket| _ = socket.and_then(&serve)));
        receiver
    }

    fn taken(&self) -> String {
        self.taken.lock().unwrap().clone()
    }

    fn bodies(&self) -> String {
        self.taken().lines().filter(|line| line.starts_with('{')).map(|line| format!("{line}\n")).collect()
    }
}

fn webhook(receiver: &Receiver, elements: &str) -> String {
    format!(
        "@app:name('shop') @sink(type='http', publisher.url='http://{}/hook?v=1' {elements})
        define stream Trades (n int); define stream Other (text string);",
        receiver.address
    )
}

#[test]
fn a_webhook_gets_all_events_in_order_once_it_is_back_and_its_url_is_right() {
    let (wrong, right) = (Receiver::start(307), Receiver::start(503));
    let flags = format!("--allow-host {},{1} --credential {1}=a-token", wrong.address, right.address);
    let peer = Peer::node("n1", &flags);
    peer.pipe("submit -", &webhook(&wrong, "")).succeeds();
    peer.pipe("send Trades=-", "n\n1\n2\n3\n").succeeds();
    await_state(&peer, "Trades.sink", "retrying", "redirects are not followed");
    peer.pipe("submit -", &webhook(&right, "")).succeeds();
    await_state(&peer, "Trades.sink", "retrying", "answers 503");
    assert!(peer.run("queries retrying").succeeds().contains("answers 503"));
    peer.pipe("send Trades=-", "n\n4\n").succeeds();
    right.status.store(200, Ordering::Relaxed);
    let bodies = eventually(|| right.bodies(), |bodies| bodies.lines().count() >= 4);
    assert_eq!(column(&bodies, "/event/n"), "1 2 3 4");
    let first = column(&peer.run("tail Trades --no-follow").succeeds(), "/offset");
    let id = format!("shop/Trades.sink/{}", first.split(' ').next().unwrap());
    assert!(column(&bodies, "/id").starts_with(&id));
    for line in
        ["POST /hook?v=1 HTTP/1.1", "authorization: Bearer a-token", &format!("idempotency-key: {id}\r")]
    {
        assert!(right.taken().contains(line), "{line}: {}", right.taken());
    }
    assert_eq!(wrong.taken(), "");
    await_state(&peer, "Trades.sink", "running", "");
}

#[test]
fn a_sink_that_is_held_up_keeps_the_log_through_a_correction_and_frees_it_afterwards() {
    let receiver = Receiver::start(500);
    let peer = Peer::node("n1", &format!("--allow-host {} --retain 1MiB --max-log 8MiB", receiver.address));
    peer.pipe("submit -", &webhook(&receiver, ", batch.size='10'")).succeeds();
    peer.pipe("send Trades=-", "n\n1\n2\n").succeeds();
    await_state(&peer, "Trades.sink", "retrying", "answers 500");
    let filler: String = (0..1_000).map(|row| format!("{{\"text\":\"{row:0500}\"}}\n")).collect();
    let fill = || peer.http("POST /v1/streams/Other/events", &[], &filler).body;
    eventually(
        || {
            std::thread::sleep(Duration::from_millis(100));
            fill()
        },
        |answer| answer.contains("no room"),
    );
    let feed = peer.get("/v1/cluster").json(200)["feeds"][0].clone();
    assert_eq!(feed["pinned_by"], "shop/Trades.sink");

    peer.run("pause shop").succeeds();
    peer.pipe("submit -", &webhook(&receiver, ", batch.size='20'")).succeeds();
    await_state(&peer, "Trades.sink", "retrying", "answers 500");
    receiver.status.store(200, Ordering::Relaxed);
    assert_eq!(column(&eventually(|| receiver.bodies(), |bodies| !bodies.is_empty()), "/event/n"), "1 2");
    eventually(fill, |answer| answer.contains("committed"));
}

#[test]
fn a_webhook_with_tls_is_called_only_if_its_certificate_is_trusted() {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
    let tls = ServerConfig::builder_with_provider(tls_provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.der().clone()], key);
    let receiver = Receiver::start_with(200, Some(Arc::new(tls.unwrap())));
    let flags = format!("--allow-host {0} --credential {0}=user:password", receiver.address);
    let mut peer = Peer::node("n1", &flags);
    peer.pipe("submit -", &webhook(&receiver, "").replace("http://", "https://")).succeeds();
    peer.pipe("send Trades=-", "n\n1\n").succeeds();
    await_state(&peer, "Trades.sink", "retrying", "certificate");
    assert_eq!(receiver.taken(), "");

    peer.process.kill();
    let desk = Desk::with(&[("ca.pem", &identity.cert.pem())]);
    peer.process.arguments.push(format!("--connector-ca={}/ca.pem", desk.path().display()));
    let _peer = peer.started();
    assert_eq!(column(&eventually(|| receiver.bodies(), |bodies| !bodies.is_empty()), "/event/n"), "1");
    assert!(receiver.taken().contains("authorization: Basic dXNlcjpwYXNzd29yZA==\r"), "{}", receiver.taken());
}

#[test]
fn a_pause_that_a_webhook_asks_for_is_shown_and_has_a_limit() {
    let receiver = Receiver::start(429);
    let peer = Peer::node("n1", &format!("--allow-host {}", receiver.address));
    peer.pipe("submit -", &webhook(&receiver, "")).succeeds();
    peer.pipe("send Trades=-", "n\n1\n").succeeds();
    await_state(
        &peer,
        "Trades.sink",
        "retrying",
        "answers 429 Too Many Requests: it asks for a pause of 300s",
    );
}
