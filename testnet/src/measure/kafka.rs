//! Events a second from one Kafka topic through a peer to another, beside Kafka's own consumer merely reading the first.

use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use dunlin::cli::terminal::grouped;
use dunlin::client::{Client, Operate};
use dunlin::supervise::{free_address, wait_until};

use super::Report;
use super::throughput::cpu_time;
use crate::real::{PATIENCE, Peers};

const EVENTS: u64 = 4_000_000;
const PARTITIONS: u64 = 6;
const RELAY_PATIENCE: Duration = Duration::from_secs(600);

/// Killed when dropped.
struct Broker {
    child: Child,
    address: SocketAddr,
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}

fn java(folder: &Path, arguments: &[&str]) -> anyhow::Result<Command> {
    let jars = std::env::var_os("KAFKA_JARS").context("KAFKA_JARS must name a folder with Kafka's jars")?;
    let mut command = Command::new("java");
    command.args(["-Xmx1g", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "-cp"]);
    command.arg(std::path::absolute(jars)?.join("*")).args(arguments).current_dir(folder);
    Ok(command)
}

fn output(mut command: Command) -> anyhow::Result<String> {
    let output = command.output().context("cannot run `java`")?;
    ensure!(output.status.success(), "Java has failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?.trim().into())
}

fn start_broker(folder: &Path) -> anyhow::Result<Broker> {
    let (address, controller) = (free_address()?, free_address()?);
    let settings = format!(
        "process.roles=broker,controller
        node.id=1
        controller.quorum.voters=1@{controller}
        controller.listener.names=CONTROLLER
        listeners=PLAINTEXT://{address},CONTROLLER://{controller}
        log.dirs=data"
    );
    std::fs::write(folder.join("settings"), settings)?;
    let format = ["kafka.tools.StorageTool", "format", "-t", "AAAAAAAAAAAAAAAAAAAAdw", "-c", "settings"];
    output(java(folder, &format)?)?;
    let child =
        java(folder, &["kafka.Kafka", "settings"])?.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    let broker = Broker { child, address };
    wait_until("the broker listens", PATIENCE, || Ok(TcpStream::connect(address).is_ok()))?;
    Ok(broker)
}

/// The events that sources have taken, or that sinks have delivered.
fn counted(client: &Client, role: &str) -> anyhow::Result<u64> {
    let (page, name) =
        (client.get_bytes("/metrics")?, format!("dunlin_connector_events_total{{role=\"{role}\"}} "));
    let count = str::from_utf8(&page)?.lines().find_map(|line| line.strip_prefix(&name));
    Ok(count.context("the peer counts no connector's events")?.parse()?)
}

pub fn measure(peers: Peers<'_>, report: Report<'_>) -> anyhow::Result<()> {
    let folder = tempfile::Builder::new().prefix("dunlin-testnet-").tempdir()?;
    let broker = start_broker(folder.path())?;
    std::fs::write(folder.path().join("Topics.java"), include_str!("Topics.java"))?;
    let (server, partitions, events) =
        (broker.address.to_string(), PARTITIONS.to_string(), EVENTS.to_string());
    let step = |step| output(java(folder.path(), &["Topics.java", step, &server, &partitions, &events])?);
    step("fill")?;
    let yardstick = EVENTS as f64 / Duration::from_nanos(step("read")?.parse()?).as_secs_f64();
    report(format!(
        "Kafka's own consumer reads {} messages of JSON from {PARTITIONS} partitions: {} messages/s",
        grouped(EVENTS),
        grouped(yardstick as u64)
    ))?;

    let kafka = format!("type='kafka', bootstrap.servers='{server}'");
    let sink = format!("@sink({kafka}, topic='out', key='{{{{symbol}}}}', partitioner='murmur2')");
    for (what, sink, role) in
        [("into a peer's log", "", "source"), ("through a peer to Kafka", &sink, "sink")]
    {
        let cluster = peers.start(1, &["--allow-host", &server])?;
        let client = cluster.client()?;
        let app = format!(
            "@source({kafka}, topic.list='in') {sink} define stream Trades (symbol string, price double, volume long);"
        );
        let (used, began) = (cpu_time(&cluster)?, Instant::now());
        client.submit("relay", &app)?;
        wait_until("all events have passed", RELAY_PATIENCE, || Ok(counted(&client, role)? >= EVENTS))?;
        let rate = EVENTS as f64 / began.elapsed().as_secs_f64();
        let cpu = (cpu_time(&cluster)? - used).div_f64(EVENTS as f64);
        report(format!(
            "from Kafka {what}: {} events/s, {:.0}% of that, and {cpu:.2?} of the peer's CPU for each",
            grouped(rate as u64),
            100.0 * rate / yardstick
        ))?;
    }
    let stored = step("count")?;
    ensure!(stored == events, "the sink has stored {stored} messages for {events} events");
    Ok(())
}
