//! Avro and Protobuf through Kafka, with a stand-in that has the API of Confluent's Schema Registry.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::Kafka;
use super::harness::record;
use crate::connectors::{await_events, await_state, eventually, status};
use crate::peer::Peer;
use crate::support::{Desk, column};

pub(super) const CHECKS: &[fn(&Kafka)] =
    &[avro_evolves_and_waits_for_its_registry, protobuf_goes_by_files_or_by_a_registry];

#[derive(Default)]
struct Registry {
    /// Each with its subject. The first has the id 1.
    schemas: Mutex<Vec<Value>>,
    is_down: AtomicBool,
}

impl Registry {
    fn start(schemas: Vec<Value>) -> (Arc<Self>, SocketAddr) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (registry, address) =
            (Arc::new(Self { schemas: schemas.into(), ..Self::default() }), listener.local_addr());
        let own = registry.clone();
        std::thread::spawn(move || {
            listener.incoming().for_each(|socket| _ = socket.and_then(|it| own.serve(it)))
        });
        (registry, address.unwrap())
    }

    fn serve(&self, mut socket: TcpStream) -> io::Result<()> {
        let (mut input, mut head, mut body) = (BufReader::new(&socket), String::new(), String::new());
        while input.read_line(&mut head)? > 2 {}
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        input.take(length.unwrap_or(0)).read_to_string(&mut body)?;
        let path = head.split([' ', '?']).nth(1).unwrap_or_default().replace("%2D", "-");
        let answer = match head.contains("authorization: Basic dTpw\r") {
            _ if self.is_down.load(Ordering::Relaxed) => Err(50_301),
            true => {
                self.answer(&path.split('/').skip(1).collect::<Vec<_>>(), serde_json::from_str(&body).ok())
            }
            false => Err(40_101),
        };
        let (code, body) =
            answer.map_or_else(|code| (code / 100, json!({"error_code": code})), |it| (200, it));
        write!(
            socket,
            "HTTP/1.1 {code} X\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
            body.to_string().len()
        )
    }

    fn answer(&self, path: &[&str], body: Option<Value>) -> Result<Value, u32> {
        let schemas = &mut *self.schemas.lock().unwrap();
        let at = match (path, body) {
            (["schemas", "ids", id], None) => {
                id.parse::<usize>().ok().and_then(|id| id.checked_sub(1)).ok_or(40_403u32)?
            }
            (["subjects", subject, "versions", _], None) => {
                schemas.iter().rposition(|it| it["subject"] == *subject).ok_or(40_401u32)?
            }
            (["subjects", subject], Some(body)) => schemas
                .iter()
                .position(|it| it["subject"] == *subject && it["schema"] == body["schema"])
                .ok_or(40_403u32)?,
            (["subjects", subject, "versions"], Some(mut body)) => {
                body["subject"] = (*subject).into();
                schemas.push(body);
                schemas.len() - 1
            }
            _ => return Err(40_400),
        };
        let mut found = schemas.get(at).ok_or(40_403u32)?.clone();
        found["id"] = (at + 1).into();
        Ok(found)
    }
}

fn peer_with(kafka: &Kafka, registry: SocketAddr, flags: &str) -> Peer {
    Peer::node("n1", &format!("--allow-host {},{registry} --credential {registry}=u:p {flags}", kafka.open))
}

/// The values of a topic, once it has so many.
fn await_bytes(kafka: &Kafka, topic: &str, count: usize) -> Vec<Vec<u8>> {
    let bytes = |line| {
        Vec::from_iter(
            serde_json::from_str::<Value>(line).unwrap()["value"]
                .as_str()
                .unwrap()
                .chars()
                .map(|it| it as u8),
        )
    };
    kafka.driver.await_records(topic, count).lines().map(bytes).collect()
}

fn avro_evolves_and_waits_for_its_registry(kafka @ Kafka { driver, .. }: &Kafka) {
    let trade = |fields: Value| json!({"type": "record", "name": "Trade", "fields": fields}).to_string();
    let (registry, address) = Registry::start(vec![
        json!({"schema": trade(json!([{"name": "n", "type": "int"}]))}),
        json!({"subject": "venue", "schema": r#"{"type":"enum","name":"Venue","symbols":["A","B"]}"#}),
        json!({"schema": trade(json!([{"name": "venue", "type": "Venue"}, {"name": "n", "type": "long"}])),
            "references": [{"name": "Venue", "subject": "venue", "version": 1}]}),
    ]);
    ["avro-in", "avro-out", "avro-bare"].iter().for_each(|topic| driver.create(topic, 1, json!({})));
    let map = format!("type='avro', schema.registry='http://{address}'");
    let app = format!(
        "@source(KAFKA, topic.list='avro-in', @map({map}, fail.on.missing.attribute='false'))
        @sink(KAFKA, topic='avro-out', @map({map}))
        @sink(KAFKA, name='bare', topic='avro-bare', on.error='log', @map(type='avro'))
        define stream In (n long, venue string);"
    );
    let elements = format!("type='kafka', bootstrap.servers='{}'", kafka.open);
    Peer::node("n1", &format!("--allow-host {}", kafka.open))
        .pipe("submit - --name a", &app.replace("KAFKA", &elements))
        .exits(1, &format!("--allow-host {address}"));
    let peer = peer_with(kafka, address, "");
    kafka.submit(&peer, &app);
    let produce = |messages: &[&[u8]]| driver.produce("avro-in", messages.iter().map(|it| record(0, it)));
    produce(&[b"\0\0\0\0\x01\x02", b"\0\0\0\0\x63\x02", b"{}"]);
    let faults = await_events(&peer, "!In", 2);
    assert!(
        faults.contains("the registry has no schema 99") && faults.contains("does not begin with"),
        "{faults}"
    );
    await_bytes(kafka, "avro-out", 1);

    registry.is_down.store(true, Ordering::Relaxed);
    produce(&[b"\0\0\0\0\x03\x02\x04"]);
    await_state(&peer, "In.source", "retrying", "it answers 503");
    produce(&[b"\0\0\0\0\x01\x06"]);
    eventually(|| status(&peer, "In.source")["lag"].to_string(), |lag| lag == "2");
    assert_eq!(status(&peer, "In.source")["state"], "retrying");
    registry.is_down.store(false, Ordering::Relaxed);
    assert_eq!(column(&await_events(&peer, "In", 3), "/event/venue"), "null B null");
    await_state(&peer, "In.source", "running", "");
    assert_eq!(await_events(&peer, "!In", 2).lines().count(), 2);

    let wanted: [&[u8]; 3] =
        [b"\0\0\0\0\x04\x02\x02\0", b"\0\0\0\0\x04\x02\x04\x02\x02B", b"\0\0\0\0\x04\x02\x06\0"];
    assert_eq!(await_bytes(kafka, "avro-out", 3), wanted);
    assert_eq!(registry.schemas.lock().unwrap()[3]["subject"], "avro-out-value");
    assert_eq!(await_bytes(kafka, "avro-bare", 1), [b"\x04\x02B"]);
    eventually(|| peer.process.log(), |log| log.contains("venue: \"null\" does not fit its Avro type"));
}

fn protobuf_goes_by_files_or_by_a_registry(kafka @ Kafka { driver, .. }: &Kafka) {
    let (_registry, address) = Registry::start(Vec::new());
    let desk = Desk::with(&[
        ("quote.proto", "syntax = 'proto3'; message Quote { sint32 bid = 1; }"),
        (
            "in.proto",
            "syntax = 'proto3'; import 'quote.proto'; message Trade { string symbol = 1; Quote quote = 2; }",
        ),
        ("out.proto", "syntax = 'proto3'; message First {} message Bid { repeated int32 bids = 3; }"),
    ]);
    ["proto-in", "proto-out"].iter().for_each(|topic| driver.create(topic, 1, json!({})));
    let (folder, map) =
        (desk.path().display(), format!("type='protobuf', schema.registry='http://{address}'"));
    let peer = peer_with(kafka, address, &format!("--allow-read {folder}"));
    let app = format!(
        r#"@source(KAFKA, topic.list='proto-in', @map(type='protobuf', schema.file='{folder}/in.proto', @attributes(bid='quote.bid')))
        @sink(KAFKA, topic='proto-out',
            @map({map}, schema.file='{folder}/out.proto', schema.message='Bid', @payload('{{"bids":[{{{{bid}}}}]}}')))
        define stream In (symbol string, bid int);
        @source(KAFKA, topic.list='proto-out', @map({map}, @attributes(bid='bids[0]'))) define stream Back (bid long);"#
    );
    kafka.submit(&peer, &app);
    driver.produce("proto-in", [record(0, b"\x0a\x01A\x12\x02\x08\x0e")]);
    assert_eq!(await_bytes(kafka, "proto-out", 1), [b"\0\0\0\0\x01\x02\x02\x1a\x01\x07"]);
    assert_eq!(column(&await_events(&peer, "Back", 1), "/event/bid"), "7");
    kafka.submit(&peer, &app.replace("in.proto", "none.proto"));
    await_state(&peer, "In.source", "retrying", "none.proto");
}
