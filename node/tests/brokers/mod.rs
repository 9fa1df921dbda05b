//! Sources and sinks against real brokers on loopback, with TLS and passwords. `.ci/outside` runs these.

mod kafka;
mod mqtt;
mod mqtt_sessions;
mod nats;
mod nats_streams;

use std::collections::BTreeSet;
use std::net::{SocketAddr, TcpStream};
use std::ops::Range;
use std::process::{Child, Command};

use dunlin::supervise::{free_address, wait_until};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::connectors::{PATIENCE, await_events, await_state, eventually, status};
use crate::peer::Peer;
use crate::support::{Desk, column};

const USER: &str = "dunlin";
const PASSWORD: &str = "a-password-for-this-test";
const GARBAGE: &[u8] = b"\xff{broken";
const PHASE: usize = 600;

/// A broker's process, with its folder and its certificate. It is killed when dropped.
struct Server {
    desk: Desk,
    /// Where it speaks TLS, and wants the password.
    address: SocketAddr,
    child: Option<Child>,
}

impl Server {
    fn new() -> Self {
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into(), "localhost".into()]).unwrap();
        let client = rcgen::generate_simple_self_signed(["dunlin".into()]).unwrap();
        let desk = Desk::with(&[
            ("client-ca.pem", &client.cert.pem()),
            ("client.pem", &(client.cert.pem() + &client.signing_key.serialize_pem())),
            ("cert.pem", &identity.cert.pem()),
            ("key.pem", &identity.signing_key.serialize_pem()),
            ("secret", &format!("{USER}:{PASSWORD}\n")),
        ]);
        Self { desk, address: free_address().unwrap(), child: None }
    }

    fn start(&mut self, mut command: Command) {
        let log = std::fs::File::create(self.desk.path().join("log")).unwrap();
        command.current_dir(self.desk.path()).stdout(log.try_clone().unwrap()).stderr(log);
        let child = self.child.insert(command.spawn().expect("the broker is installed"));
        let listens = || {
            anyhow::ensure!(child.try_wait()?.is_none(), "it has ended");
            Ok(TcpStream::connect(self.address).is_ok())
        };
        let outcome = wait_until("the broker listens", PATIENCE, listens);
        assert!(outcome.is_ok(), "{outcome:?}: {:?}", std::fs::read_to_string(self.desk.path().join("log")));
    }

    fn stop(&mut self, signal: Signal) {
        if let Some(mut child) = self.child.take() {
            kill_process(Pid::from_child(&child), signal).ok();
            child.wait().ok();
        }
    }

    fn peer_flags(&self) -> String {
        let (address, folder) = (self.address, self.desk.path().display());
        format!(
            "--allow-host {address} --credential {address}=@{folder}/secret --connector-ca {folder}/cert.pem"
        )
    }
}

impl Server {
    /// For a broker that asks for a certificate in place of a password. It must trust `client-ca.pem`.
    fn certified_flags(&self) -> String {
        let (address, folder) = (self.address, self.desk.path().display());
        format!(
            "--allow-host {address} --client-cert {address}={folder}/client.pem --connector-ca {folder}/cert.pem"
        )
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop(Signal::KILL);
    }
}

trait Broker: Sync {
    /// Whether no input may be repeated.
    const HAS_POSITIONS: bool;
    /// Input `n` keeps its order with those of the same remainder.
    const PARTITIONS: usize = 1;

    fn server(&self) -> &Server;
    /// Those of the source, and those of the sink.
    fn elements(&self) -> [String; 2];
    fn stop(&mut self);
    fn start(&mut self);
    /// Returns once the broker has them.
    fn publish(&self, partition: usize, messages: Vec<Vec<u8>>);
    /// All that the sink has written so far, as lines.
    fn received(&self) -> String;
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(PATIENCE, work).await.expect("the broker answers") })
}

/// In small batches, so that whatever happens meanwhile falls between them.
fn publish<B: Broker>(broker: &B, numbers: Range<usize>) {
    for batch in numbers.collect::<Vec<_>>().chunks(10 * B::PARTITIONS) {
        for partition in 0..B::PARTITIONS {
            let own = batch.iter().filter(|&n| n % B::PARTITIONS == partition);
            broker.publish(partition, own.map(|n| format!("{{\"n\":{n}}}").into()).collect());
        }
    }
}

fn numbers(lines: &str) -> Vec<usize> {
    column(lines, "/event/n").split_whitespace().map(|n| n.parse().unwrap()).collect()
}

fn await_all(peer: &Peer, count: usize) -> String {
    let observe = || peer.run("tail In --no-follow").stdout;
    eventually(observe, |lines| BTreeSet::from_iter(numbers(lines)).len() >= count)
}

/// While messages flow, the node that serves both connectors is frozen until another has taken over, and later
/// killed. Then the broker restarts.
fn nothing_is_lost<B: Broker>(broker: &mut B) {
    let (flags, [source, sink]) = (broker.server().peer_flags() + " --balance-on never", broker.elements());
    let n1 = Peer::node("n1", &flags);
    let [mut n2, _n3] = ["n2", "n3"].map(|name| Peer::node(name, &format!("{flags} {}", n1.as_seed())));
    eventually(|| n1.get("/v1/cluster").body, |cluster| cluster.contains("\"protected\":true"));
    let app = format!(
        "@source({source}, @map(type='json')) define stream In (n long);
        @sink({sink}, @map(type='json')) define stream Out (n long);
        from In select n insert into Out;"
    );
    n1.pipe("submit - --name relay", &app).succeeds();
    let hand_to_n2 = || {
        for connector in ["In.source", "Out.sink"] {
            eventually(
                || n1.run(&format!("move relay/{connector} n2")).stderr,
                |said| !said.contains("error"),
            );
            await_state(&n1, connector, "running", "");
        }
    };
    let await_input =
        |count| n1.follow("/v1/streams/In/events?from=start&follow=true", &[]).nth(count).unwrap();
    hand_to_n2();
    broker.publish(0, vec![GARBAGE.into()]);
    std::thread::scope(|scope| {
        scope.spawn(|| publish(broker, 0..PHASE));
        await_input(PHASE / 3);
        n2.process.signal(Signal::STOP).unwrap();
    });
    await_all(&n1, PHASE);
    n2.process.signal(Signal::CONT).unwrap();
    hand_to_n2();
    eventually(|| n1.get("/v1/cluster").body, |cluster| cluster.contains("\"protected\":true"));
    std::thread::scope(|scope| {
        scope.spawn(|| publish(broker, PHASE..3 * PHASE));
        await_input(2 * PHASE);
        n2.process.kill();
    });
    await_all(&n1, 3 * PHASE);
    assert_ne!(status(&n1, "In.source")["owner"], "n2");

    // What the broker has not yet passed on, and what the sink has yet to deliver, must outlast the restart.
    n1.run("pause relay/Out.sink").succeeds();
    publish(broker, 3 * PHASE..4 * PHASE);
    broker.stop();
    n1.run("resume relay").succeeds();
    await_state(&n1, "In.source", "retrying", "");
    await_state(&n1, "Out.sink", "retrying", "");
    broker.start();
    publish(broker, 4 * PHASE..5 * PHASE);

    let mut inputs = numbers(&await_all(&n1, 5 * PHASE));
    let (mut seen, taken) = (BTreeSet::new(), inputs.len());
    inputs.retain(|&n| B::HAS_POSITIONS || seen.insert(n));
    for partition in 0..B::PARTITIONS {
        let is_own = |n: &usize| n % B::PARTITIONS == partition;
        assert!(inputs.iter().copied().filter(is_own).eq((0..5 * PHASE).filter(is_own)), "{inputs:?}");
    }
    let faults = await_events(&n1, "!In", 1);
    assert_eq!(
        BTreeSet::from_iter(column(&faults, "/event/_bytes").split(' ')),
        ["base64:/3ticm9rZW4="].into()
    );

    let results = await_events(&n1, "Out", taken);
    let first_arrivals = || {
        let (mut ids, received) = (BTreeSet::new(), broker.received());
        let is_new = |line: &&str| ids.insert(serde_json::from_str::<Value>(line).unwrap()["id"].to_string());
        received.lines().filter(is_new).take(taken).collect::<Vec<_>>().join("\n")
    };
    let delivered = eventually(first_arrivals, |lines| lines.lines().count() == taken);
    assert_eq!(numbers(&delivered), numbers(&results)[..taken]);
    assert!(!n1.process.log().contains(PASSWORD));
}

/// Such a source skips what the broker already holds, but not what comes while its peer is down.
fn starts_at_the_latest(broker: &impl Broker, more_elements: &str) {
    let [source, _] = broker.elements();
    let mut peer = Peer::node("n1", &broker.server().peer_flags());
    let app = format!("@source({source}, start='latest'{more_elements}) define stream In (n long);");
    peer.pipe("submit - --name a", &app).succeeds();
    // The position is empty until the source has reached the broker.
    let positions = || column(&await_events(&peer, "a/In.source.position", 1), "/event/position");
    eventually(positions, |positions| !positions.trim().is_empty());
    peer.process.kill();
    publish(broker, 0..6);
    let mut taken = numbers(&await_events(&peer.started(), "In", 6));
    taken.sort();
    assert_eq!(taken, [0, 1, 2, 3, 4, 5]);
}

/// The source of a peer with these flags does not connect, and says so.
fn is_refused(flags: &str, source: &str, reason: &str) {
    let peer = Peer::node("n1", flags);
    peer.pipe("submit - --name a", &format!("@source({source}) define stream In (n long);")).succeeds();
    await_state(&peer, "In.source", "retrying", reason);
}
