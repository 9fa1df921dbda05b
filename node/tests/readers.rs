//! Readers of a quiet stream, whose feed is meanwhile filled and trimmed by another.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};

use dunlin::client::{Reading, Subscription};
use dunlin_protocol::ReadFrom;
use serde_json::Value;

use crate::connectors::{PATIENCE, eventually};
use crate::peer::Peer;
use crate::support::column;

const QUIET: &str = "/v1/streams/Quiet/events";

fn peer() -> Peer {
    let peer = Peer::node("n1", "--retain 1MiB --max-log 64MiB");
    peer.http("PUT /v1/apps/a", &[], "define stream Quiet (n int); define stream Busy (text string);")
        .json(200);
    peer
}

/// Returns the event's offset.
fn send_quiet(peer: &Peer, n: u32) -> u64 {
    peer.http(&format!("POST {QUIET}"), &[], format!("{{\"n\":{n}}}")).json(200)["offset"].as_u64().unwrap()
}

/// Fills the feed until it no longer holds the offset after `offset`. Returns the offset of the last filler.
fn trim_past(peer: &Peer, offset: u64) -> u64 {
    let (filler, mut last) = (format!("{{\"text\":\"{}\"}}", "x".repeat(200_000)), 0);
    let fill = || {
        last = peer.http("POST /v1/streams/Busy/events", &[], &filler).json(200)["offset"].as_u64().unwrap();
        peer.get("/v1/cluster").json(200)["feeds"][0]["start"].to_string()
    };
    eventually(fill, |start| start.parse().is_ok_and(|start: u64| start > offset + 1));
    assert_eq!(peer.get(&format!("{QUIET}?from={}", offset + 1)).status, 410);
    last
}

#[test]
fn plain_http_is_told_where_to_resume_only_if_it_asks() {
    let peer = peer();
    let following = format!("{QUIET}?follow=true");
    let mut plain = peer.follow(&following, &[]);
    let mut lines = peer.follow(&following, &[("dunlin-progress", "true")]);
    let mut events = peer.follow(QUIET, &[("accept", "text/event-stream")]);
    let filled = trim_past(&peer, send_quiet(&peer, 1));

    let next_of = |line: String| serde_json::from_str::<Value>(&line).unwrap()["next"].as_u64();
    let next = lines.find_map(|line| next_of(line).filter(|&next| next > filled)).unwrap();
    let id = events.find_map(|line| line.strip_prefix("id: ")?.parse().ok().filter(|&id: &u64| id >= filled));
    send_quiet(&peer, 2);
    assert_eq!(column(&peer.get(&format!("{QUIET}?from={next}")).body, "/event/n"), "2");
    let resumed = peer.http(&format!("GET {QUIET}"), &[("last-event-id", &id.unwrap().to_string())], "");
    assert_eq!(column(&resumed.body, "/event/n"), "2");
    assert_eq!([(); 2].map(|()| column(&plain.next().unwrap(), "/event/n")), ["1", "2"]);
}

#[test]
fn tail_and_the_client_resume_after_their_peer_has_restarted() {
    let mut peer = peer();
    let first = send_quiet(&peer, 1);
    let command = format!("tail Quiet --from {first} --peer {}", peer.process.address);
    let mut tail = peer.desk.command(&command).spawn().unwrap();
    let mut printed = BufReader::new(tail.stdout.take().unwrap()).lines().map(Result::unwrap);
    let mut reading = Reading::live(None, "Quiet");
    reading.from = ReadFrom::At(first);
    let mut rows = Subscription::open(peer.process.client().unwrap(), reading).unwrap().rows();
    let mut next = || {
        (
            printed.next().map(|line| column(&line, "/event/n")),
            rows.next().unwrap().unwrap().event["n"].clone(),
        )
    };
    assert_eq!(next(), (Some("1".into()), 1.into()));

    // Readers are told within one wait of the peer's. So when a new reader has been told twice, they all know.
    let filled = trim_past(&peer, first);
    let mut witness = peer.follow(&format!("{QUIET}?follow=true"), &[("dunlin-progress", "true")]);
    for _ in 0..3 {
        assert!(column(&witness.next().unwrap(), "/next").parse::<u64>().unwrap() > filled);
        peer.http("POST /v1/streams/Busy/events", &[], r#"{"text":""}"#).json(200);
    }
    peer.process.kill();
    let peer = peer.started();
    send_quiet(&peer, 2);
    let seen = next();
    tail.kill().and_then(|()| tail.wait()).unwrap();
    assert_eq!(seen, (Some("2".into()), 2.into()));
}

#[test]
fn a_peer_stops_serving_a_quiet_stream_to_a_client_that_has_hung_up() {
    let peer = peer();
    let mut socket = TcpStream::connect(peer.process.address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    write!(socket, "GET {QUIET}?follow=true HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    let mut status = [0; 12];
    socket.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 200");
    socket.shutdown(Shutdown::Write).unwrap();
    assert!(socket.read_to_end(&mut Vec::new()).is_ok(), "the peer has kept the connection");
}

#[test]
fn a_quiet_stream_keeps_its_readers_alive_behind_a_proxy() {
    let peer = Peer::node("n1", "");
    peer.pipe("submit - --name a", "define stream S (n int);").succeeds();
    let events = peer.send("GET /v1/streams/S/events", &[("accept", "text/event-stream")], b"");
    assert_eq!(events.headers()["x-accel-buffering"], "no");
    let (mut lines, mut first) =
        (peer.send("GET /v1/streams/S/events?follow=true", &[], b"").into_body().into_reader(), [0]);
    std::io::Read::read_exact(&mut lines, &mut first).unwrap();
    assert_eq!(&first, b" ");
}
