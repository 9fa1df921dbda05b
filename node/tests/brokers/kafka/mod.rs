//! A broker is slow to start, so one serves many checks: first as it comes, and then with TLS and a login.

mod failover;
mod harness;
mod registry;
mod sink;
mod source;

use std::net::SocketAddr;

use dunlin::supervise::free_address;
use harness::{Driver, record, start_broker, values};
use rustix::process::Signal;
use serde_json::json;

use super::{Broker, PASSWORD, Server, USER, is_refused, nothing_is_lost, starts_at_the_latest};
use crate::connectors::await_events;
use crate::peer::Peer;
use crate::support::column;

const SCRAMS: [&str; 2] = ["SCRAM-SHA-256", "SCRAM-SHA-512"];
const SCRAM_MODULE: &str = "org.apache.kafka.common.security.scram.ScramLoginModule";
const CODECS: [&str; 4] = ["zstd", "lz4", "snappy", "gzip"];

struct Kafka {
    server: Server,
    /// Without TLS or a password.
    open: SocketAddr,
    /// The same by IPv6, if the host has that.
    open_v6: Option<SocketAddr>,
    /// Where it wants a client's certificate.
    mutual: SocketAddr,
    driver: Driver,
}

impl Kafka {
    fn new() -> Self {
        let (server, open, controller) = (Server::new(), free_address().unwrap(), free_address().unwrap());
        let open_v6 = std::net::TcpListener::bind("[::1]:0").and_then(|it| it.local_addr()).ok();
        let v6 = open_v6.map_or(String::new(), |address| format!(",SIX://{address}"));
        let mutual = free_address().unwrap();
        let (secure, folder) = (server.address, server.desk.path().display());
        let pem = ["key.pem", "cert.pem"].map(|name| std::fs::read(server.desk.path().join(name)).unwrap());
        server.desk.write("both.pem", pem.concat());
        // Topics are created when they are asked for, as by default.
        let settings = format!(
            "process.roles=broker,controller
            node.id=1
            controller.quorum.voters=1@{controller}
            controller.listener.names=CONTROLLER
            listeners=PLAINTEXT://{open},SASL_SSL://{secure},SSL://{mutual},CONTROLLER://{controller}{v6}
            listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,SSL:SSL,CONTROLLER:PLAINTEXT,SIX:PLAINTEXT
            sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
            listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config={SCRAM_MODULE} required;
            listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config={SCRAM_MODULE} required;
            listener.name.sasl_ssl.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule \
                required user_{USER}=\"{PASSWORD}\";
            connections.max.reauth.ms=8000
            ssl.keystore.type=PEM
            ssl.keystore.location={folder}/both.pem
            listener.name.ssl.ssl.client.auth=required
            ssl.truststore.type=PEM
            ssl.truststore.location={folder}/client-ca.pem
            offsets.topic.replication.factor=1
            offsets.topic.num.partitions=1
            transaction.state.log.replication.factor=1
            transaction.state.log.min.isr=1
            transaction.state.log.num.partitions=1
            broker.heartbeat.interval.ms=500
            broker.session.timeout.ms=5000
            log.cleaner.backoff.ms=200
            log.cleaner.dedupe.buffer.size=4000000"
        );
        let driver = Driver::new(open);
        let logins = SCRAMS.map(|scram| format!("--add-scram={scram}=[name={USER},password={PASSWORD}]"));
        driver.format(&server, &settings, &logins);
        let mut kafka = Self { server, open, open_v6, mutual, driver };
        kafka.start();
        kafka.driver.await_brokers(1);
        kafka
    }

    /// A peer that reaches the broker without TLS or a password, and runs the app as `a`. There, `KAFKA` stands for
    /// a connector's type and server.
    fn running(&self, app: &str) -> Peer {
        let peer = Peer::node("n1", &format!("--allow-host {}", self.open));
        self.submit(&peer, app);
        peer
    }

    fn submit(&self, peer: &Peer, app: &str) {
        let elements = format!("type='kafka', bootstrap.servers='{}'", self.open);
        peer.pipe("submit - --name a", &app.replace("KAFKA", &elements)).succeeds();
    }
}

impl Broker for Kafka {
    const HAS_POSITIONS: bool = true;
    const PARTITIONS: usize = 3;

    fn server(&self) -> &Server {
        &self.server
    }

    fn elements(&self) -> [String; 2] {
        let common = format!(
            "type='kafka', bootstrap.servers='{}', security.protocol='SASL_SSL'",
            self.server.address
        );
        ["topic.list='in'", "topic='out'"].map(|topic| format!("{common}, {topic}"))
    }

    fn stop(&mut self) {
        self.server.stop(Signal::KILL);
    }

    fn start(&mut self) {
        start_broker(&mut self.server);
    }

    fn publish(&self, partition: usize, messages: Vec<Vec<u8>>) {
        let records = messages.iter().map(|message| record(partition, message));
        self.driver.produce_with(json!({"compression.type": CODECS[partition]}), "", "in", records);
    }

    fn received(&self) -> String {
        let records = self.driver.await_records("out", 0);
        assert_eq!(column(&values(&records), "/id"), column(&records, "/headers/dunlin-id"));
        values(&records)
    }
}

#[test]
#[ignore = "needs Java, and Kafka's jars"]
fn kafka_loses_and_repeats_nothing_and_names_what_is_wrong() {
    let mut kafka = Kafka::new();
    for check in [source::CHECKS, sink::CHECKS, registry::CHECKS].concat() {
        check(&kafka);
    }

    let (open, alias) = (kafka.open, format!("localhost:{}", kafka.open.port()));
    kafka.driver.create("in", Kafka::PARTITIONS, json!({}));
    kafka.driver.create("out", 1, json!({}));
    let source =
        |server: &str, topic: &str| format!("type='kafka', bootstrap.servers='{server}', topic='{topic}'");
    is_refused(&format!("--allow-host {alias}"), &source(&alias, "in"), &format!("{open} is not allowed"));
    is_refused(&format!("--allow-host {open}"), &source(&open.to_string(), "none"), "there is no topic none");
    assert!(!kafka.driver.ask(json!({"do": "topics"})).to_string().contains("none"));
    let flags = kafka.server.peer_flags();
    is_refused(&flags, &source(&kafka.server.address.to_string(), "in"), "is security.protocol right?");

    nothing_is_lost(&mut kafka);
    for scram in SCRAMS {
        starts_at_the_latest(&kafka, &format!(", sasl.mechanism='{scram}'"));
    }
    let (mutual, folder) = (kafka.mutual, kafka.server.desk.path().display());
    let trusting = format!("--allow-host {mutual} --connector-ca {folder}/cert.pem");
    let by_tls = format!("{}, security.protocol='SSL'", source(&mutual.to_string(), "in"));
    is_refused(&trusting, &by_tls, &format!("broker {mutual}"));
    let peer = Peer::node("n1", &format!("{trusting} --client-cert {mutual}={folder}/client.pem"));
    kafka.submit(&peer, &format!("@source({by_tls}) define stream In (n long);"));
    await_events(&peer, "In", 1);

    kafka.server.desk.write("secret", "dunlin:wrong");
    for mechanism in ["PLAIN", SCRAMS[0]] {
        let source = format!("{}, sasl.mechanism='{mechanism}'", kafka.elements()[0]);
        is_refused(&flags, &source, "uthentication");
    }
}
