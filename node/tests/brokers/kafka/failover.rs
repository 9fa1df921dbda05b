use std::sync::atomic::{AtomicBool, Ordering};

use dunlin::supervise::free_address;
use rustix::process::Signal;
use serde_json::json;

use super::harness::{Driver, numbered, start_broker, values};
use crate::brokers::{Server, numbers};
use crate::connectors::{await_events, eventually};
use crate::peer::Peer;

/// Bounds what is sent while a change of leader takes its time.
const MAX_EVENTS: usize = 50_000;

/// The first broker is the controller too. The app names only the one that is killed.
#[test]
#[ignore = "needs Java, and Kafka's jars"]
fn kafka_stores_each_message_once_through_changes_of_leader() {
    let (mut servers, controller) = ([(); 3].map(|()| Server::new()), free_address().unwrap());
    let driver = Driver::new(servers[0].address);
    for (server, id) in servers.iter().zip(1..) {
        let (role, listener) =
            if id == 1 { (",controller", format!(",CONTROLLER://{controller}")) } else { ("", "".into()) };
        let settings = format!(
            "process.roles=broker{role}
            node.id={id}
            controller.quorum.voters=1@{controller}
            controller.listener.names=CONTROLLER
            listeners=PLAINTEXT://{}{listener}
            broker.heartbeat.interval.ms=500
            broker.session.timeout.ms=4000
            log.cleaner.dedupe.buffer.size=4000000",
            server.address
        );
        driver.format(server, &settings, &[]);
    }
    std::thread::scope(|scope| {
        servers.iter_mut().for_each(|server| _ = scope.spawn(|| start_broker(server)))
    });
    driver.await_brokers(3);
    let lead = |by: [u32; 3]| {
        for topic in ["in", "out"] {
            let command = json!({"do": "lead", "topic": topic, "by": by});
            eventually(|| driver.attempt(&command)["ok"].to_string(), |leader| leader == by[0].to_string());
        }
    };
    for (topic, partitions) in [("in", 3), ("out", 1)] {
        driver.ask(json!({"do": "create", "topic": topic, "partitions": partitions, "replicas": 3}));
    }
    lead([1, 2, 3]);

    let addresses = servers.each_ref().map(|server| server.address.to_string());
    let peer = Peer::node("n1", &format!("--allow-host {}", addresses.join(",")));
    let kafka = format!("type='kafka', bootstrap.servers='{}'", addresses[2]);
    let app =
        format!("@source({kafka}, topic.list='in') @sink({kafka}, topic='out') define stream In (n long);");
    peer.pipe("submit - --name a", &app).succeeds();
    let is_done = AtomicBool::new(false);
    let sent = std::thread::scope(|scope| {
        let producer = scope.spawn(|| {
            let (own, mut sent) = (Driver::new(addresses[0].parse().unwrap()), 0);
            while !is_done.load(Ordering::Relaxed) && sent < MAX_EVENTS {
                own.produce("in", (sent..sent + 3).flat_map(|n| numbered(n % 3, [n])));
                sent += 3;
            }
            sent
        });
        let await_more = || driver.await_records("out", driver.await_records("out", 0).lines().count() + 30);
        for order in [[2, 1, 3], [3, 1, 2]] {
            await_more();
            lead(order);
        }
        await_more();
        servers[2].stop(Signal::KILL);
        await_more();
        is_done.store(true, Ordering::Relaxed);
        producer.join().unwrap()
    });

    let taken = numbers(&await_events(&peer, "In", sent));
    for partition in 0..3 {
        assert!(taken.iter().copied().filter(|n| n % 3 == partition).eq((partition..sent).step_by(3)));
    }
    assert_eq!(numbers(&values(&driver.await_records("out", sent))), taken);
}
