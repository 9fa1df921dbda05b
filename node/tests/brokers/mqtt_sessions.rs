//! MQTT with Mosquitto as it comes, and then with limits and certificates.

use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use dunlin::supervise::free_address;
use rumqttc::{AsyncClient, Event, MqttOptions, Outgoing, Packet, QoS};
use rustix::process::Signal;

use super::{Server, block_on, is_refused};
use crate::connectors::{await_events, await_state, eventually};
use crate::peer::Peer;
use crate::support::column;

fn start(settings: &str, files: &[(&str, &str)]) -> Server {
    let mut server = Server::new();
    files.iter().for_each(|(name, text)| server.desk.write(name, text));
    server.desk.write(
        "settings",
        format!("user root\nallow_anonymous true\nlistener {} 127.0.0.1\n{settings}", server.address.port()),
    );
    let mut command = Command::new("mosquitto");
    command.args(["-c", "settings"]);
    server.start(command);
    server
}

/// Returns once the broker has them.
fn publish(address: SocketAddr, topic: &str, (qos, retains): (QoS, bool), numbers: std::ops::Range<usize>) {
    let (client, mut events) =
        AsyncClient::new(MqttOptions::new("writer", "127.0.0.1", address.port()), numbers.len() + 2);
    events.network_options.set_tcp_nodelay(true);
    numbers.for_each(|n| client.try_publish(topic, qos, retains, format!("{{\"n\":{n}}}")).unwrap());
    client.try_subscribe("done", QoS::AtMostOnce).unwrap();
    block_on(async {
        while !matches!(events.poll().await.unwrap(), Event::Incoming(Packet::SubAck(_))) {}
        client.try_disconnect().unwrap();
        while !matches!(events.poll().await.unwrap(), Event::Outgoing(Outgoing::Disconnect)) {}
    });
}

const PLAIN: (QoS, bool) = (QoS::AtLeastOnce, false);

fn submit(peer: &Peer, address: SocketAddr, elements: &str) {
    let map = "@map(type='json', @attributes(topic='trp:topic'))";
    let app = format!(
        "@source(type='mqtt', url='{address}', {elements}, {map}) define stream In (n long, topic string);"
    );
    peer.pipe("submit - --name a", &app).succeeds();
    await_state(peer, "In.source", "running", "");
}

#[test]
#[ignore = "needs mosquitto"]
fn a_burst_beyond_the_brokers_queue_is_not_lost() {
    let server = start("", &[]);
    let peer = Peer::node("n1", &format!("--allow-host {}", server.address));
    submit(&peer, server.address, "topic='a'");
    peer.process.signal(Signal::STOP).unwrap();
    publish(server.address, "a", PLAIN, 0..5_000);
    peer.process.signal(Signal::CONT).unwrap();
    publish(server.address, "a", PLAIN, 5_000..20_000);
    assert_eq!(await_events(&peer, "In", 20_000).lines().count(), 20_000);
}

#[test]
#[ignore = "needs mosquitto"]
fn a_session_follows_the_topics_and_a_retained_value_comes_once() {
    for version in ["5", "3.1.1"] {
        let server = start("", &[]);
        let (address, retained) = (server.address, (QoS::AtMostOnce, true));
        let mut peer = Peer::node("n1", &format!("--allow-host {address}"));
        publish(address, "b/é", retained, 1..2);
        submit(&peer, address, &format!("topic='a/#', client.id='me', version='{version}'"));
        publish(address, "a/x", retained, 0..1);
        await_events(&peer, "In", 1);
        submit(&peer, address, &format!("topic='b/+, a/x', client.id='me', version='{version}'"));
        await_events(&peer, "In", 2);
        publish(address, "a/y", PLAIN, 9..10);
        publish(address, "a/x", retained, 0..1);
        await_events(&peer, "In", 3);

        // The broker keeps no message of QoS 0 for a client that is away, except as the retained one.
        peer.process.kill();
        publish(address, "b/é", retained, 2..3);
        let peer = peer.started();
        await_events(&peer, "In", 4);
        publish(address, "a/x", PLAIN, 3..4);
        let events = eventually(|| await_events(&peer, "In", 5), |events| events.contains("\"n\":3"));
        assert_eq!(
            [column(&events, "/event/n"), column(&events, "/event/topic")],
            ["0 1 0 2 3", "a/x b/é a/x b/é a/x"]
        );
    }
}

#[test]
#[ignore = "needs mosquitto"]
fn a_retained_value_that_later_ones_have_outdated_does_not_come_back() {
    let server = start("", &[]);
    let mut peer = Peer::node("n1", &format!("--allow-host {}", server.address));
    submit(&peer, server.address, "topic='a'");
    publish(server.address, "a", (QoS::AtMostOnce, true), 1..2);
    publish(server.address, "a", (QoS::AtMostOnce, false), 2..3);
    await_events(&peer, "In", 2);
    peer.process.kill();
    let peer = peer.started();
    await_state(&peer, "In.source", "running", "");
    publish(server.address, "a", PLAIN, 3..4);
    assert_eq!(column(&await_events(&peer, "In", 3), "/event/n"), "1 2 3");
}

#[test]
#[ignore = "needs mosquitto"]
fn what_the_broker_denies_or_downgrades_is_reported() {
    let server = start("acl_file acl\nmax_packet_size 1000", &[("acl", "topic readwrite ok/#\n")]);
    let peer = Peer::node("n1", &format!("--allow-host {}", server.address));
    let app = format!(
        "@source(type='mqtt', url='{0}', topic='ok/+', @map(type='json', @attributes(topic='trp:topic', tag='trp:header.Tag')))
        define stream In (key string, topic string, tag string);
        @sink(type='mqtt', url='{0}', topic='{{{{area}}}}/{{{{key}}}}', headers='Tag:{{{{key}}}}', on.error='stream')
        define stream Out (area string, key string);",
        server.address
    );
    peer.pipe("submit - --name a", &app).succeeds();
    await_state(&peer, "In.source", "running", "");
    peer.pipe("send Out=-", &format!("area,key\nok,a/#\nno,b\nok,{}\nok,c\n", "x".repeat(1_000))).succeeds();
    let causes = column(&await_events(&peer, "!Out", 2), "/event/_error");
    assert!(causes.contains("NotAuthorized") && causes.contains("the broker takes 1000"), "{causes}");
    let events = await_events(&peer, "In", 2);
    assert_eq!(
        [column(&events, "/event/topic"), column(&events, "/event/tag")],
        ["ok/a%2F%23 ok/c", "a/# c"]
    );

    let server = start("max_qos 0", &[]);
    let peer = Peer::node("n1", &format!("--allow-host {}", server.address));
    submit(&peer, server.address, "topic='a'");
    eventually(|| peer.run("why a/In.source").stdout, |why| why.contains("grants only QoS 0 for a"));
    let sink = format!("@sink(type='mqtt', url='{}', topic='a') define stream Out (n int);", server.address);
    peer.pipe("submit - --name b", &sink).succeeds();
    await_state(&peer, "Out.sink", "retrying", "takes only QoS 0");
}

#[test]
#[ignore = "needs nats-server"]
fn a_broker_that_speaks_only_the_older_version_is_spoken_to_in_that() {
    let address = free_address().unwrap();
    let _server = super::nats_streams::start(|_| format!("mqtt {{ listen: \"{address}\" }}"));
    eventually(|| TcpStream::connect(address).is_ok().to_string(), |is_open| is_open == "true");
    let peer = Peer::node("n1", &format!("--allow-host {address}"));
    submit(&peer, address, "topic='a'");
    publish(address, "a", PLAIN, 0..3);
    assert_eq!(column(&await_events(&peer, "In", 3), "/event/n"), "0 1 2");
    eventually(|| peer.run("why a/In.source").stdout, |why| why.contains("with MQTT 3.1.1"));
}

#[test]
#[ignore = "needs mosquitto"]
fn a_client_certificate_logs_in() {
    let server =
        start("certfile cert.pem\nkeyfile key.pem\ncafile client-ca.pem\nrequire_certificate true", &[]);
    let source = format!("type='mqtt', url='ssl://{}', topic='a'", server.address);
    is_refused(&server.peer_flags(), &source, "cannot connect");
    let peer = Peer::node("n1", &server.certified_flags());
    peer.pipe("submit - --name a", &format!("@source({source}) define stream In (n long);")).succeeds();
    await_state(&peer, "In.source", "running", "");
}
