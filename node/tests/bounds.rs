//! What is small in the log can be huge as text, and a client may stop reading. Neither costs a peer much memory.

use std::io::{self, Read, Write};

use dunlin::client::{ClientError, Producer, SendReceipt};
use dunlin_protocol::{Batch, Column, Dictionary, Values};

use crate::connectors::eventually;
use crate::peer::Peer;
use crate::support::Desk;

const MIB: usize = 1 << 20;
const STREAM: &str = "define stream S (s string);";
/// So many rows of a MiB each, which a peer that expanded them all at once could not hide.
const ROWS: usize = 256;

/// The most memory that the peer has held so far.
fn peak_bytes(peer: &Peer) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", peer.process.pid().unwrap())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim().trim_end_matches(" kB").parse::<usize>().unwrap() << 10
}

#[track_caller]
fn assert_not_expanded(peer: &Peer) {
    let peak = peak_bytes(peer);
    assert!(peak < ROWS * MIB / 2, "the peer took {} MiB", peak / MIB);
}

/// Sends `rows` rows that share one string of a MiB, in a request of about that size.
fn send_shared_string(peer: &Peer, rows: usize) -> Result<SendReceipt, ClientError> {
    let (client, mut dictionary) = (peer.process.client().unwrap(), Dictionary::default());
    let codes = vec![dictionary.push(&"x".repeat(MIB)); rows];
    let column =
        Column { values: Values::String { codes, dictionary: dictionary.into() }, nulls: Vec::new() };
    let batch = Batch::new(client.stream("S")?, vec![1_000; rows], vec![column]).unwrap();
    Producer::new(client, false)?.send(&batch.into())
}

fn open(peer: &Peer, path: &str) -> impl Read + use<> {
    let response = peer.send(&format!("GET {path}"), &[], b"");
    assert_eq!(response.status(), 200);
    response.into_body().into_reader()
}

fn whole_mibs(mut body: impl Read) -> usize {
    io::copy(&mut body, &mut io::sink()).unwrap() as usize / MIB
}

#[test]
fn a_string_that_many_rows_share_reaches_a_reader_and_a_sink_a_few_rows_at_a_time() {
    let desk = Desk::with(&[]);
    let out = desk.path().join("out");
    let peer = Peer::node("n1", &format!("--allow-write {}", desk.path().display()));
    let app = format!("@sink(type='file', file.uri='{}') {STREAM}", out.display());
    peer.http("PUT /v1/apps/a", &[], app).json(200);
    send_shared_string(&peer, ROWS).unwrap();
    assert_eq!(whole_mibs(open(&peer, "/v1/streams/S/events")), ROWS);
    let written = || out.metadata().map_or(0, |file| file.len() as usize / MIB).to_string();
    eventually(written, |mibs| mibs == ROWS.to_string());
    assert_not_expanded(&peer);
}

#[test]
fn so_does_one_that_a_query_or_a_lookup_repeats() {
    let peer = Peer::node("n1", "");
    let app = format!(
        "{STREAM} define stream R (id int); define table T (id int); define table Last (s string);
        from R insert into T; from S insert into Last; from S join T select T.id, S.s insert into O;"
    );
    peer.http("PUT /v1/apps/a", &[], app).json(200);
    let ids: String = (0..ROWS).map(|id| format!("{{\"id\":{id}}}\n")).collect();
    peer.http("POST /v1/streams/R/events", &[], ids).json(200);
    send_shared_string(&peer, 1).unwrap();
    assert_eq!(whole_mibs(open(&peer, "/v1/streams/O/events")), ROWS);
    assert_eq!(whole_mibs(open(&peer, "/v1/apps/a/rows?query=from+Last+select+s,s+as+t")), 2);
    assert_not_expanded(&peer);
}

#[test]
fn a_request_that_would_expand_without_reason_is_refused() {
    let peer = Peer::node("n1", "");
    peer.http("PUT /v1/apps/a", &[], STREAM).json(200);
    let refusal = send_shared_string(&peer, 100_000).unwrap_err().to_string();
    assert!(refusal.contains("the strings of its rows add up to more than"), "{refusal}");

    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(format!("{:1023}\n", "").repeat(1024).as_bytes()).unwrap();
    let blank_lines = packed.finish().unwrap().repeat(64);
    peer.http("POST /v1/streams/S/events", &[], blank_lines).is_problem(413, "32 MiB");
}

/// Together the readers' pages exceed the peer's cache, so most of them have to read theirs again, some in mid-row.
#[test]
fn readers_that_stop_and_go_on_get_every_byte_once() {
    let peer = Peer::node("n1", "");
    peer.http("PUT /v1/apps/a", &[], STREAM).json(200);
    let row = |n: usize| format!("{{\"s\":\"{}\"}}\n", format!("{n:08}").repeat([1, 50, 30_000][n % 3]));
    for record in 0..4 {
        let rows: String = (36 * record..36 * (record + 1)).map(row).collect();
        peer.http("POST /v1/streams/S/events", &[], rows).json(200);
    }
    let bytes_of = |mut body: Box<dyn Read>| {
        let mut bytes = Vec::new();
        body.read_to_end(&mut bytes).unwrap();
        bytes
    };
    let path = "/v1/streams/S/events";
    let expected = bytes_of(Box::new(open(&peer, path)));
    assert_eq!(expected.iter().filter(|&&byte| byte == b'\n').count(), 144);

    let (before, export) = (peak_bytes(&peer), open(&peer, "/v1/feeds/main/export"));
    let mut stopped: Vec<_> = (0..100).map(|_| open(&peer, path)).collect();
    let grown = peak_bytes(&peer) - before;
    assert!(grown < stopped.len() * MIB, "the peer grew by {} MiB", grown / MIB);
    for reader in stopped.drain(..3) {
        assert!(bytes_of(Box::new(reader)) == expected);
    }
    let records = dunlin::archive::ArchiveReader::open(export).unwrap().records();
    let events = records.map(|record| record.unwrap().events().map_or(0, |events| events.len()));
    assert_eq!(events.sum::<usize>(), 144);
}

/// The reader of tentative results has a keep-alive to send at once, while the log's reader is in its first row.
#[test]
fn two_readers_of_one_response_do_not_cut_into_each_others_long_rows() {
    let peer = Peer::node("n1", "");
    peer.http("PUT /v1/apps/a", &[], STREAM).json(200);
    send_shared_string(&peer, 3).unwrap();
    let path = "/v1/streams/S/events?tentative=true&from=start";
    let lines = peer.follow(path, &[("accept", "text/event-stream")]);
    let mut rows = lines.filter_map(|line| line.strip_prefix("data: ").map(String::from));
    for _ in 0..3 {
        let row: serde_json::Value = serde_json::from_str(&rows.next().unwrap()).expect("a whole row");
        assert!(row["event"]["s"] == "x".repeat(MIB));
    }
}
