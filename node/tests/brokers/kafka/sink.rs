use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::harness::values;
use super::{CODECS, Kafka};
use crate::brokers::numbers;
use crate::connectors::{await_state, eventually};
use crate::peer::Peer;
use crate::support::column;

pub(super) const CHECKS: &[fn(&Kafka)] = &[
    keys_go_where_kafkas_own_producer_puts_them,
    a_throttled_batch_is_stored_once,
    a_large_batch_is_split_and_a_large_message_is_named,
    a_varying_topic_is_never_created,
];

fn send(peer: &Peer, events: impl IntoIterator<Item = Value>) {
    peer.pipe("send Out=-", &String::from_iter(events.into_iter().map(|event| format!("{event}\n"))))
        .succeeds();
}

fn padded(n: usize, bytes: usize) -> Value {
    json!({"n": n, "s": "x".repeat(bytes)})
}

fn keys_go_where_kafkas_own_producer_puts_them(kafka @ Kafka { driver, .. }: &Kafka) {
    let mut app = "@sink(KAFKA, topic='unhashed', key='{{s}}')".to_owned();
    for topic in ["unhashed", "theirs"].iter().chain(&CODECS) {
        driver.create(topic, 7, json!({}));
    }
    for codec in CODECS {
        app += &format!(
            "@sink(KAFKA, name='{codec}', topic='{codec}', key='{{{{s}}}}', partitioner='murmur2',
                optional.configuration='compression.type:{codec},acks:1')"
        );
    }
    let peer = kafka.running(&format!("{app} define stream Out (n long, s string);"));
    let keys: Vec<_> = (0..60).map(|n| format!("{}{n}", "é-".repeat(n % 5))).collect();
    send(&peer, keys.iter().enumerate().map(|(n, key)| json!({"n": n, "s": key})));
    let as_bytes = |key: &String| String::from_iter(key.bytes().map(char::from));
    driver.produce("theirs", keys.iter().map(|key| json!({"key": as_bytes(key), "value": ""})));
    let places = |topic| {
        let records = driver.await_records(topic, keys.len());
        let place = |line| ["/partition", "/offset", "/key"].map(|pointer| column(line, pointer));
        std::collections::BTreeSet::from_iter(records.lines().map(place))
    };
    let wanted = places("theirs");
    CODECS.iter().for_each(|topic| assert_eq!(places(topic), wanted));
    assert!(places("unhashed").iter().all(|[partition, ..]| partition == "0"));
}

fn a_throttled_batch_is_stored_once(kafka @ Kafka { driver, .. }: &Kafka) {
    driver.create("slow", 1, json!({}));
    driver.ask(json!({"do": "quota", "client": "greedy", "of": "producer_byte_rate", "rate": 50_000}));
    let peer =
        kafka.running("@sink(KAFKA, topic='slow', client.id='greedy') define stream Out (n long, s string);");
    // The broker lets ten seconds' worth pass at once.
    let began = Instant::now();
    send(&peer, (0..600).map(|n| padded(n, 1_000)));
    driver.await_records("slow", 600);
    send(&peer, [padded(600, 0)]);
    let stored =
        eventually(|| values(&driver.await_records("slow", 601)), |lines| lines.contains("\"n\":600"));
    assert!(numbers(&stored).into_iter().eq(0..=600));
    assert!(began.elapsed() > Duration::from_secs(2), "the quota has not been applied");
    assert!(peer.get("/metrics").body.contains("dunlin_connector_failures_total 0\n"));
}

fn a_large_batch_is_split_and_a_large_message_is_named(kafka @ Kafka { driver, .. }: &Kafka) {
    driver.create("narrow", 2, json!({"max.message.bytes": 5_000}));
    let peer = kafka.running(
        "@sink(KAFKA, topic='narrow', partition.no='{{p}}') define stream Out (n long, s string, p int);",
    );
    let event = |n: usize| json!({"n": n, "s": "x".repeat(if n == 200 { 6_000 } else { 500 }), "p": n % 2});
    send(&peer, (0..210).map(event));
    await_state(&peer, "Out.sink", "retrying", "bytes are too many for topic narrow");

    // However often it tries, what it has stored in the other partition is not stored again.
    let failures =
        |page: &str| page.split_once("\ndunlin_connector_failures_total ")?.1.lines().next()?.parse().ok();
    eventually(|| peer.get("/metrics").body, |page| failures(page) >= Some(3));
    let (even, odd): (Vec<_>, Vec<_>) =
        numbers(&values(&driver.await_records("narrow", 200))).into_iter().partition(|n| n % 2 == 0);
    assert!(even.into_iter().eq((0..200).step_by(2)));
    assert!(odd.len() >= 100 && odd.iter().copied().eq((1..2 * odd.len()).step_by(2)), "{odd:?}");
}

fn a_varying_topic_is_never_created(kafka @ Kafka { driver, .. }: &Kafka) {
    driver.create("to.a", 1, json!({}));
    let peer = kafka.running("@sink(KAFKA, topic='to.{{s}}') define stream Out (n long, s string);");
    send(&peer, ["a", "b", "a", "a b"].iter().enumerate().map(|(n, s)| json!({"n": n, "s": s})));
    await_state(&peer, "Out.sink", "retrying", "is refused: there is no topic to.b");
    assert!(!driver.ask(json!({"do": "topics"})).to_string().contains("to.b"));
    driver.create("to.b", 1, json!({}));
    await_state(&peer, "Out.sink", "retrying", "is not a topic's name");
    assert_eq!(numbers(&values(&driver.await_records("to.a", 2))), [0, 2]);
    assert_eq!(numbers(&values(&driver.await_records("to.b", 1))), [1]);
}
