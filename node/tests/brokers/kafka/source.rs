use serde_json::json;

use super::harness::{numbered, record};
use super::{CODECS, Kafka};
use crate::brokers::numbers;
use crate::connectors::{await_events, await_state, eventually, status};
use crate::peer::Peer;
use crate::support::column;

pub(super) const CHECKS: &[fn(&Kafka)] = &[
    only_committed_transactions_are_read,
    a_message_brings_its_key_headers_and_place,
    a_compacted_topic_is_read_past_its_gaps,
    a_backlog_of_many_partitions_is_merged_by_time,
    batches_that_exceed_a_partitions_room_are_merged_by_the_brokers_time,
    new_partitions_are_read_from_their_start,
    a_broker_is_reached_by_ipv6,
    a_throttled_source_keeps_the_order,
    deleted_messages_and_a_new_topic_are_reported,
];

fn await_position(peer: &Peer, wanted: &str) {
    let positions = || column(&await_events(peer, "a/In.source.position", 1), "/event/position");
    eventually(positions, |positions| positions.ends_with(wanted));
}

fn await_lag(peer: &Peer, wanted: u64) {
    eventually(|| status(peer, "In.source")["lag"].to_string(), |lag| lag == wanted.to_string());
}

fn only_committed_transactions_are_read(kafka @ Kafka { driver, .. }: &Kafka) {
    driver.create("ledger", 1, json!({}));
    let transact = |id: &str, steps, numbers: &[usize]| {
        driver.produce_with(json!({"transactional.id": id}), steps, "ledger", numbered(0, numbers.to_vec()));
    };
    transact("a", "begin commit", &[1, 2]);
    transact("a", "begin", &[90]);
    transact("b", "begin", &[3]);
    transact("a", "abort", &[91]);
    transact("b", "commit", &[4]);
    transact("a", "begin commit", &[5]);
    let peer = kafka.running(
        "@source(KAFKA, topic.list='ledger', group.id='watched', enable.offsets.commit='true') define stream In (n long);
        @source(KAFKA, topic.list='ledger', group.id='ignored') define stream Also (n long);",
    );
    await_position(&peer, "ledger/0@11");
    await_lag(&peer, 0);

    // An open transaction holds the source up, and the lag shows it.
    transact("a", "begin", &[92, 93]);
    driver.produce("ledger", numbered(0, [6]));
    await_lag(&peer, 3);
    assert_eq!(numbers(&await_events(&peer, "In", 5)), [1, 2, 3, 4, 5]);
    transact("a", "abort", &[]);
    await_position(&peer, "ledger/0@15");
    await_lag(&peer, 0);
    assert_eq!(numbers(&await_events(&peer, "Also", 6)), [1, 2, 3, 4, 5, 6]);
    assert_eq!(peer.run("tail !In --no-follow").succeeds(), "");
    let group = |id| driver.ask(json!({"do": "group", "id": id})).to_string();
    eventually(|| group("watched"), |offsets| offsets == r#"{"ledger-0":15}"#);
    assert_eq!(group("ignored"), "{}");
}

fn a_message_brings_its_key_headers_and_place(kafka @ Kafka { driver, .. }: &Kafka) {
    driver.create("rich", 2, json!({}));
    let records = [
        json!({"key": "k", "value": "{\"n\":1}", "headers": [["trace", "old"], ["none", null], ["trace", "new"]]}),
        json!({"key": "gone", "value": null}),
        json!({"key": "\u{ff}", "value": "{\"n\":2,\"key\":\"forged\"}", "headers": [["trace", null]]}),
        json!({"value": "{\"n\":3}"}),
    ];
    for (at, (mut record, codec)) in records.into_iter().zip(CODECS).enumerate() {
        (record["partition"], record["ts"]) = (1.into(), (1_700_000_000_000 + at).into());
        driver.produce_with(json!({"compression.type": codec}), "", "rich", [record]);
    }
    let peer = kafka.running(
        "@source(KAFKA, topic.list='rich', tombstones='keep', @map(type='json', time='trp:record.timestamp', @attributes(
            key='trp:key', trace='trp:header.trace', topic='trp:topic', part='trp:partition', at='trp:offset')))
        define stream In (key string, n long, trace string, topic string, part int, at string);
        @source(KAFKA, topic.list='rich') define stream Plain (n long);
        @source(KAFKA, topic.list='rich', partition.no.list='1,', topic.offsets.map='rich=1', tombstones='fault')
        define stream Strict (n long);",
    );
    let events = await_events(&peer, "In", 4);
    let wanted = [
        ("/event/key", "k gone base64:/w== null"),
        ("/event/n", "1 null 2 3"),
        ("/event/trace", "new null null null"),
        ("/event/topic", "rich rich rich rich"),
        ("/event/part", "1 1 1 1"),
        ("/event/at", "0 1 2 3"),
        ("/ts", "1700000000000 1700000000001 1700000000002 1700000000003"),
    ];
    wanted.iter().for_each(|(pointer, values)| assert_eq!(column(&events, pointer), *values));
    assert_eq!(numbers(&await_events(&peer, "Plain", 3)), [1, 2, 3]);
    assert_eq!(peer.run("tail !Plain --no-follow").succeeds(), "");
    assert_eq!(numbers(&await_events(&peer, "Strict", 2)), [2, 3]);
    assert_eq!(column(&await_events(&peer, "!Strict", 1), "/event/_position"), "Strict.source: rich/1@1");
}

/// The cleaner keeps a producer's last batch even when it is empty, and the batch's last offset when that record is gone.
fn a_compacted_topic_is_read_past_its_gaps(kafka @ Kafka { driver, .. }: &Kafka) {
    let settings = json!({"cleanup.policy": "compact", "segment.ms": 1, "min.cleanable.dirty.ratio": 0});
    driver.create("latest", 1, settings);
    let produce = |client: &str, pairs: &[(&str, usize)]| {
        let keyed = |(key, n): &(&str, usize)| json!({"key": key, "value": format!("{{\"n\":{n}}}")});
        driver.produce_with(
            json!({"client.id": client, "linger.ms": 1_000}),
            "",
            "latest",
            pairs.iter().map(keyed),
        );
    };
    produce("first", &[("a", 1), ("b", 90), ("c", 91)]);
    produce("second", &[("b", 92), ("c", 93)]);
    produce("third", &[("b", 2), ("c", 3)]);
    // Only segments that have been closed are cleaned.
    let roll = || {
        driver.produce("latest", [json!({"key": "roll", "value": null})]);
        driver.await_records("latest", 0)
    };
    eventually(roll, |records| !records.contains(":9"));
    produce("third", &[("d", 4)]);
    let peer = kafka.running("@source(KAFKA, topic.list='latest') define stream In (n long);");
    assert_eq!(numbers(&await_events(&peer, "In", 4)), [1, 2, 3, 4]);
    assert_eq!(peer.run("tail !In --no-follow").succeeds(), "");
}

fn a_backlog_of_many_partitions_is_merged_by_time(kafka @ Kafka { driver, .. }: &Kafka) {
    const EVENTS: usize = 6_000;
    driver.create("wide", 300, json!({}));
    // Some partitions stay idle, and one begins with a message that has no time.
    let event =
        |n: usize| record(n * 7 % 290, format!("{{\"n\":{n},\"at\":{}}}", 1_700_000_000_000 + 100 * n));
    let mut records: Vec<_> = [record(0, "{broken")].into_iter().chain((0..EVENTS).map(event)).collect();
    records.sort_by_key(|record| record["partition"].as_u64());
    driver.produce("wide", records);
    let peer = kafka.running(
        "@app:playback
        @source(KAFKA, topic.list='wide', @map(type='json', time='at')) define stream In (n long);
        from In#window.time(1 sec) select count() as n insert into Counts;",
    );
    assert!(numbers(&await_events(&peer, "In", EVENTS)).into_iter().eq(0..EVENTS));
    assert_eq!(numbers(&await_events(&peer, "a/Counts", EVENTS)).into_iter().max(), Some(10));
    driver.produce("wide", [event(EVENTS)]);
    await_events(&peer, "In", EVENTS + 1);
    if let Ok(files) = std::fs::read_dir(format!("/proc/{}/fd", peer.process.pid().unwrap())) {
        assert!(files.count() < 100, "it has a connection for each partition");
    }

    // Each partition has room for 110 kB, and these batches hold eight times as much.
    let padded = |n: usize| {
        let mut record = record(290 + n % 2, format!("{{\"n\":{n},\"pad\":\"{}\"}}", "x".repeat(2_000)));
        record["ts"] = (1_700_000_000_000 + n).into();
        record
    };
    let settings = json!({"batch.size": 900_000, "linger.ms": 1_000, "compression.type": "zstd"});
    driver.produce_with(settings, "", "wide", (0..800).map(padded));
}

fn batches_that_exceed_a_partitions_room_are_merged_by_the_brokers_time(kafka: &Kafka) {
    let peer = kafka.running(
        "@source(KAFKA, topic.list='wide', @map(type='json', @attributes(part='trp:partition')))
        define stream In (n long, part int);
        from In[part >= 290] select n insert into Large;",
    );
    assert!(numbers(&await_events(&peer, "a/Large", 800)).into_iter().eq(0..800));
    kafka.driver.ask(json!({"do": "delete", "topic": "wide"}));
}

fn new_partitions_are_read_from_their_start(kafka @ Kafka { driver, .. }: &Kafka) {
    driver.create("growing", 1, json!({}));
    driver.produce("growing", numbered(0, [90]));
    let peer = kafka.running(
        "@source(KAFKA, topic.list='growing', optional.configuration='auto.offset.reset:latest, metadata.max.age.ms:500')
        define stream In (n long);",
    );
    await_position(&peer, "growing/0@1");
    driver.ask(json!({"do": "grow", "topic": "growing", "to": 2}));
    driver.produce("growing", numbered(1, [1, 2]));
    assert_eq!(numbers(&await_events(&peer, "In", 2)), [1, 2]);
}

fn a_broker_is_reached_by_ipv6(kafka: &Kafka) {
    let Some(address) = kafka.open_v6 else {
        return eprintln!("this host has no IPv6, so that is not tested");
    };
    let peer = Peer::node("n1", &format!("--allow-host {address}"));
    let source = format!("type='kafka', bootstrap.servers='{address}', topic.list='growing'");
    kafka.submit(&peer, &format!("@source({source}) define stream In (n long);"));
    assert_eq!(numbers(&await_events(&peer, "In", 3)), [90, 1, 2]);
}

fn a_throttled_source_keeps_the_order(kafka @ Kafka { driver, .. }: &Kafka) {
    driver.create("rationed", 2, json!({}));
    driver.ask(json!({"do": "quota", "client": "hungry", "of": "consumer_byte_rate", "rate": 50_000}));
    let event =
        |n: usize| record(n % 2, format!("{{\"n\":{n},\"ts\":{n},\"pad\":\"{}\"}}", "x".repeat(1_000)));
    driver.produce("rationed", (0..600).map(event));
    let peer =
        kafka.running("@source(KAFKA, topic.list='rationed', client.id='hungry') define stream In (n long);");
    assert!(numbers(&await_events(&peer, "In", 600)).into_iter().eq(0..600));
    assert!(peer.get("/metrics").body.contains("dunlin_connector_failures_total 0\n"));
}

fn deleted_messages_and_a_new_topic_are_reported(kafka @ Kafka { driver, .. }: &Kafka) {
    driver.create("pruned", 1, json!({}));
    let produce = |rows: &[&str]| {
        let settings = json!({"compression.type": "gzip", "max.request.size": 8_000_000});
        driver.produce_with(settings, "", "pruned", rows.iter().map(|row| record(0, row)))
    };
    let app = "@source(KAFKA, topic='pruned', @map(type='csv')) define stream In (n long, s string);";
    produce(&["1,a", "2;b\n3;c"]);
    let peer = kafka.running(app);
    let metrics = || peer.get("/metrics").body;
    let remove = || {
        peer.run("remove a").succeeds();
        eventually(metrics, |page| page.contains("{state=\"running\"} 0"));
    };
    await_events(&peer, "In", 3);
    remove();
    produce(&["4,d", "5,e"]);
    driver.ask(json!({"do": "prune", "topic": "pruned", "before": 3}));
    kafka.submit(&peer, app);
    assert_eq!(column(&await_events(&peer, "In", 4), "/event/s"), "a b c e");
    assert_eq!(column(&await_events(&peer, "!In", 1), "/event/_position"), "In.source: pruned/0@2");

    // One fetch brings several, and each fills a record.
    let rows = "6,f\n".repeat(250_000);
    produce(&[&rows, &rows, &rows, &rows, "7,g"]);
    eventually(metrics, |page| page.contains("{role=\"source\"} 1000005\n"));
    let positions = await_events(&peer, "a/In.source.position", 1);
    assert!(positions.contains("pruned/0@6") && positions.contains("pruned/0@7"), "{positions}");

    remove();
    driver.ask(json!({"do": "delete", "topic": "pruned"}));
    driver.create("pruned", 1, json!({}));
    kafka.submit(&peer, app);
    assert!(await_events(&peer, "!In", 2).contains("the partition ends before pruned/0@9"));
    await_state(&peer, "In.source", "retrying", "give the source a new name");
}
