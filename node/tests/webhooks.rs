//! Sinks that call a web server.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use dunlin_client::tls_provider;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::connectors::{await_events, await_state, eventually};
use crate::peer::Peer;
use crate::support::{Desk, column};

/// Answers with the present status, or with 410 if the request says `gone`. It keeps those that it has answered with 200,
/// or with 504, which stands for an answer that was lost.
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
    let status = if request.contains("gone") { 410 } else { status };
    taken.lock().unwrap().extend(matches!(status, 200 | 504).then(|| request + "\0"));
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
        self.taken.lock().unwrap().replace('\0', "")
    }

    /// The head and the body of each request, once there are so many.
    fn requests(&self, count: usize) -> Vec<(String, String)> {
        let all = eventually(|| self.taken.lock().unwrap().clone(), |all| all.matches('\0').count() >= count);
        let parts = all.split_terminator('\0').map(|request| request.split_once("\r\n\r\n").unwrap());
        parts.map(|(head, body)| (head.into(), body.into())).collect()
    }

    fn bodies(&self) -> String {
        self.taken().lines().filter(|line| line.starts_with('{')).map(|line| format!("{line}\n")).collect()
    }
}

fn header<'a>(head: &'a str, name: &str) -> &'a str {
    head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).unwrap_or_default()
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
    let id = column(bodies.lines().next().unwrap(), "/id");
    let ["shop", "Trades.sink", cluster, offset] = id.split('/').collect::<Vec<_>>()[..] else {
        panic!("{id}")
    };
    assert_eq!((cluster.len(), offset), (16, first.split(' ').next().unwrap()));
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

const ODD: &str = "a\"}, <b>&'c/../?\r\nX-Evil: é ${path}";

#[test]
fn a_value_stays_a_value_in_json_xml_forms_urls_and_headers() {
    let receiver = Receiver::start(200);
    let peer = Peer::node("n1", &format!("--allow-host {0} --secret {0}/path=T0/hush", receiver.address));
    let sinks = [
        r#"json/${path}/{{text}}?n={{n}}', headers="'X-Text:{{text}}','X-None:{{none}}'",
            @map(type='json', @payload('{"text": "\"{{text}}\" {{n}}", "raw": {{text}}, "more": [{{n}}, {{none}}]}'))"#,
        r#"xml', @map(type='xml', @payload('<a b="{{text}}">{{text}}</a>'))"#,
        "form', headers='Content-Type:application/x-www-form-urlencoded', @map(type='text', @payload('t={{text}}&n={{{n}}}'))",
        "usual-xml', @map(type='xml')",
        "usual-text', method='PUT', @map(type='text')",
        "enclosed', @map(type='json', enclosing.element='$.a.b')",
        "get?n={{n}}', method='GET'",
    ];
    let sinks =
        sinks.map(|rest| format!("@sink(type='http', publisher.url='http://{}/{rest})\n", receiver.address));
    peer.pipe("submit - --name a", &(sinks.concat() + "define stream S (text string, n int, none long);"))
        .succeeds();
    peer.pipe("send S=-", &serde_json::json!({"text": ODD, "n": 7}).to_string()).succeeds();
    let requests = receiver.requests(sinks.len());
    let sent = |line: &str| {
        requests.iter().find(|(head, _)| head.starts_with(line)).unwrap_or_else(|| panic!("{requests:#?}"))
    };

    let in_url = "a%22%7D%2C%20%3Cb%3E%26%27c%2F..%2F%3F%0D%0AX-Evil%3A%20%C3%A9%20%24%7Bpath%7D";
    let (head, body) = sent(&format!("POST /json/T0/hush/{in_url}?n=7 "));
    let expected = serde_json::json!({"text": format!("\"{ODD}\" 7"), "raw": ODD, "more": [7, null]});
    assert_eq!(serde_json::from_str::<serde_json::Value>(body).unwrap(), expected);
    assert_eq!(header(head, "x-text"), "a\"}, <b>&'c/../?%0D%0AX-Evil: %C3%A9 ${path}");
    assert!(!head.contains("x-none") && header(head, "content-type") == "application/json");
    let in_xml = "a&quot;}, &lt;b&gt;&amp;&#39;c/../?&#13;&#10;X-Evil: é ${path}";
    let nil = r#"xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:nil="true""#;
    assert_eq!(sent("POST /xml ").1, format!("<a b=\"{in_xml}\">{in_xml}</a>"));
    assert_eq!(sent("POST /form ").1, format!("t={in_url}&n=7"));
    assert_eq!(
        sent("POST /usual-xml ").1,
        format!("<events><event><text>{in_xml}</text><n>7</n><none {nil}/></event></events>")
    );
    let in_json = serde_json::to_string(ODD).unwrap();
    assert_eq!(sent("PUT /usual-text ").1, format!("text:{in_json},\nn:7,\nnone:null"));
    assert_eq!(
        sent("POST /enclosed ").1,
        format!(r#"{{"a":{{"b":{{"event":{{"text":{in_json},"n":7,"none":null}}}}}}}}"#)
    );
    assert_eq!(sent("GET /get?n=7 ").1, "");
    await_state(&peer, "S.sink", "running", "");
    let shown = [peer.get("/v1/queries").body, peer.run("why a/S.sink").stdout, peer.process.log()].concat();
    assert!(shown.contains("/json/${path}/") && !shown.contains("hush"), "{shown}");
}

#[test]
fn a_secret_goes_only_to_its_server_and_signs_what_is_sent() {
    let (receiver, other) = (Receiver::start(200), Receiver::start(200));
    let flags = format!(
        "--allow-host {0},{1} --secret {0}/key=whsec_a2V5 --secret {0}/word=hush",
        receiver.address, other.address
    );
    let peer = Peer::node("n1", &flags);
    peer.pipe("submit -", &webhook(&other, ", headers='X:${word}'"))
        .exits(1, &format!("--secret {}/word=", other.address));
    peer.pipe("submit -", &webhook(&receiver, ", @map(type='text', @payload('${word}'))"))
        .exits(1, "`word` is a secret");
    peer.pipe("submit - --name a", "@sink(type='log', prefix='${word}') define stream S (n int);")
        .exits(1, "`word` is a secret");
    let elements = ", signing.secret='${key}', basic.auth.username='ann', basic.auth.password='${word}'";
    peer.pipe("submit -", &webhook(&receiver, elements)).succeeds();
    peer.pipe("send Trades=-", "n\n1\n").succeeds();
    let (head, body) = &receiver.requests(1)[0];
    assert_eq!(header(head, "authorization"), "Basic YW5uOmh1c2g=");
    let signed = format!("{}.{}.{body}", header(head, "webhook-id"), header(head, "webhook-timestamp"));
    let signature = BASE64.decode(header(head, "webhook-signature").strip_prefix("v1,").unwrap()).unwrap();
    ring::hmac::verify(&ring::hmac::Key::new(ring::hmac::HMAC_SHA256, b"key"), signed.as_bytes(), &signature)
        .unwrap();
}

#[test]
fn what_is_refused_for_good_holds_a_sink_up_or_else_becomes_a_dead_letter() {
    let (receiver, outside) = (Receiver::start(200), Receiver::start(200));
    let peer = Peer::node("n1", &format!("--allow-host {}", receiver.address));
    let app = |more| {
        format!(
            "@sink(type='http', publisher.url='{{{{url}}}}', batch.size='10' {more}) define stream S (url string, text string);"
        )
    };
    peer.pipe("submit - --name a", &app("")).succeeds();
    let (good, bad) = (format!("http://{}/a", receiver.address), format!("http://{}/a", outside.address));
    let rows = format!("url,text\n{good},1\n{good},gone\n{good},2\n{bad},3\nftp://x,4\n{good},5\n{good},6\n");
    peer.pipe("send S=-", &rows).succeeds();
    await_state(
        &peer,
        "S.sink",
        "retrying",
        "answers 410 Gone; to go on past such events, say on.error='stream'",
    );
    assert_eq!(column(&receiver.bodies(), "/event/text"), "1");

    peer.pipe("submit - --name a", &app(", on.error='stream'")).succeeds();
    let letters = await_events(&peer, "!S", 3);
    assert_eq!(column(&letters, "/event/text"), "gone 3 4");
    assert!(
        ["410 Gone", "is not allowed", "http:// or https://"].iter().all(|cause| letters.contains(cause)),
        "{letters}"
    );
    assert_eq!(
        column(&eventually(|| receiver.bodies(), |it| it.lines().count() >= 4), "/event/text"),
        "1 2 5 6"
    );
    assert_eq!(outside.taken(), "");
    await_state(&peer, "S.sink", "running", "");
}

#[test]
fn a_batch_keeps_its_key_through_a_crash_and_another_cluster_has_other_keys() {
    let receiver = Receiver::start(504);
    let start = || {
        let peer = Peer::node("n1", &format!("--allow-host {}", receiver.address));
        peer.pipe("submit -", &webhook(&receiver, ", batch.size='10'")).succeeds();
        peer.pipe("send Trades=-", "n\n1\n2\n").succeeds();
        peer
    };
    let mut peer = start();
    let (head, body) = receiver.requests(1).remove(0);
    peer.pipe("send Trades=-", "n\n3\n").succeeds();
    peer.process.kill();
    receiver.status.store(200, Ordering::Relaxed);
    let _peer = peer.started();
    eventually(|| receiver.bodies(), |bodies| bodies.contains("\"n\":3"));
    let mut requests = receiver.requests(3);
    assert_eq!(column(&requests.pop().unwrap().1, "/event/n"), "3");
    let key = header(&head, "idempotency-key");
    assert!(
        requests.iter().all(|it| header(&it.0, "idempotency-key") == key && it.1 == body),
        "{requests:#?}"
    );

    let _other = start();
    let (other, _) = receiver.requests(requests.len() + 2).pop().unwrap();
    assert_ne!(header(&other, "idempotency-key").split('/').nth(2), key.split('/').nth(2));
}
