//! A yardstick for `latency`: three NATS JetStream servers that sync every write, and only carry the same batches.
//!
//! The client speaks the text protocol over blocking sockets, so that its threads wait and wake as Dunlin's senders do.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use dunlin::supervise::{free_address, wait_until};
use serde_json::{Value, json};

use super::footprint::usage_of;
use super::latency::{LOAD_BATCH_EVENTS, LOAD_BATCHES, LOAD_INTERVAL, SENDERS, WARM_UP_BATCHES, sleep_until};
use super::throughput::{ALERTS, in_parallel};
use super::{Report, percentile};
use crate::real::PATIENCE;

const SERVERS: usize = 3;
const MAX_MESSAGE_BYTES: usize = 1 << 20;
/// A cluster that has no leader yet may leave a request unanswered.
const SETUP_PATIENCE: Duration = Duration::from_secs(2);

/// Killed when dropped.
struct Server {
    child: Child,
    name: String,
    address: SocketAddr,
}

impl Drop for Server {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}

fn version() -> anyhow::Result<String> {
    let output = Command::new("nats-server").arg("--version").output().context("cannot run `nats-server`")?;
    let version = String::from_utf8(output.stdout)?.trim().trim_start_matches("nats-server: v").to_string();
    let numbers: Vec<u32> = version.split('.').map_while(|number| number.parse().ok()).collect();
    ensure!(
        numbers[..] >= [2, 10][..],
        "nats-server {version} cannot sync every write; put 2.10 or later on PATH"
    );
    Ok(version)
}

fn start_servers(folder: &Path) -> anyhow::Result<Vec<Server>> {
    let routes = (0..SERVERS).map(|_| free_address()).collect::<Result<Vec<_>, _>>()?;
    let urls: Vec<_> = routes.iter().map(|route| format!("nats://{route}")).collect();
    let start = |(index, route): (usize, &SocketAddr)| {
        let (name, address) = (format!("n{index}"), free_address()?);
        let config = json!({
            "server_name": name,
            "listen": address,
            "jetstream": { "store_dir": folder.join(&name), "sync_interval": "always" },
            "cluster": { "name": "yardstick", "listen": route, "routes": urls },
        });
        let path = folder.join(&name).with_extension("conf");
        std::fs::write(&path, serde_json::to_vec_pretty(&config)?)?;
        let child = Command::new("nats-server").arg("--config").arg(path).stderr(Stdio::null()).spawn()?;
        Ok(Server { child, name, address })
    };
    routes.iter().enumerate().map(start).collect()
}

/// Subscribes to one subject, which is also where its answers come.
struct Connection {
    socket: BufReader<TcpStream>,
    inbox: String,
}

impl Connection {
    fn open(server: &Server, inbox: &str, patience: Duration) -> anyhow::Result<Self> {
        let mut socket = TcpStream::connect(server.address)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(patience))?;
        socket.write_all(format!("CONNECT {{\"verbose\":false}}\r\nSUB {inbox} 1\r\n").as_bytes())?;
        Ok(Self { socket: BufReader::with_capacity(1 << 16, socket), inbox: inbox.into() })
    }

    fn next_message(&mut self) -> anyhow::Result<Vec<u8>> {
        loop {
            let mut line = String::new();
            ensure!(self.socket.read_line(&mut line)? > 0, "the server has hung up");
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["PING"] => self.socket.get_mut().write_all(b"PONG\r\n")?,
                ["-ERR", ..] => bail!("the server says {}", line.trim()),
                ["MSG", .., length] => {
                    let length: usize = length.parse()?;
                    ensure!(length <= MAX_MESSAGE_BYTES, "a message of {length} bytes is too large");
                    let mut message = vec![0; length + 2];
                    self.socket.read_exact(&mut message)?;
                    message.truncate(length);
                    return Ok(message);
                }
                _ => {}
            }
        }
    }

    fn request(&mut self, subject: &str, body: &[u8]) -> anyhow::Result<Value> {
        let head = format!("PUB {subject} {} {}\r\n", self.inbox, body.len());
        self.socket.get_mut().write_all(&[head.as_bytes(), body, b"\r\n"].concat())?;
        let answer: Value = serde_json::from_slice(&self.next_message()?)?;
        ensure!(answer["error"].is_null(), "{subject} failed: {}", answer["error"]);
        Ok(answer)
    }
}

/// Creates the stream and a consumer. Returns the server that leads both, and the subject that the consumer pushes to.
fn set_up(servers: &[Server]) -> anyhow::Result<(&Server, String)> {
    let mut requests = 0;
    let mut leader_of = |subject: &str, body: Value| {
        requests += 1;
        let mut connection = Connection::open(&servers[0], &format!("setup.{requests}"), SETUP_PATIENCE)?;
        let answer = connection.request(subject, body.to_string().as_bytes())?;
        servers.iter().find(|it| answer["cluster"]["leader"] == *it.name).context("there is no leader")
    };
    let mut leader = None;
    let stream =
        json!({ "name": "events", "subjects": ["events"], "storage": "file", "num_replicas": SERVERS });
    wait_until("the stream has a leader", PATIENCE, || {
        leader = leader_of("$JS.API.STREAM.CREATE.events", stream.clone()).ok();
        Ok(leader.is_some())
    })?;
    let leader = leader.context("the stream has no leader")?;
    // NATS picks a consumer's server at random, and any but the leader hears of a commit later.
    let mut attempts = 0;
    wait_until("a consumer is at the stream's leader", PATIENCE, || {
        attempts += 1;
        let config = json!({
            "name": format!("c{attempts}"),
            "deliver_subject": format!("delivered.{attempts}"),
            "ack_policy": "none",
            "num_replicas": 1,
            "mem_storage": true,
            "inactive_threshold": PATIENCE.as_nanos() as u64,
        });
        let subject = format!("$JS.API.CONSUMER.CREATE.events.c{attempts}");
        let host = leader_of(&subject, json!({ "stream_name": "events", "config": config }));
        Ok(host.is_ok_and(|host| host.name == leader.name))
    })?;
    Ok((leader, format!("delivered.{attempts}")))
}

pub fn measure(report: Report<'_>) -> anyhow::Result<()> {
    let (version, folder) = (version()?, tempfile::Builder::new().prefix("dunlin-testnet-").tempdir()?);
    let batches = ALERTS.events().batches(LOAD_BATCHES * LOAD_BATCH_EVENTS, LOAD_BATCH_EVENTS);
    let batches: Vec<_> = batches.collect();
    let servers = start_servers(folder.path())?;
    let (leader, subject) = set_up(&servers)?;
    let mut subscriber = Connection::open(leader, &subject, PATIENCE)?;
    let cpu_time =
        || servers.iter().map(|it| Ok(usage_of(it.child.id())?.0)).sum::<anyhow::Result<Duration>>();

    let (used, began) = (cpu_time()?, Instant::now());
    let due = |batch: u32| began + LOAD_INTERVAL * batch;
    let publish = |sender: usize| {
        let mut publisher = Connection::open(leader, &format!("acks.{sender}"), PATIENCE)?;
        for (number, batch) in (0..).zip(&batches).skip(sender).step_by(SENDERS) {
            sleep_until(due(number));
            dunlin::signals::check()?;
            publisher.request("events", &postcard::to_stdvec(&(number, batch))?)?;
        }
        Ok(())
    };
    let receive = || {
        let mut delays = Vec::new();
        for _ in &batches {
            let number: u32 = postcard::from_bytes(&subscriber.next_message()?)?;
            delays.extend((number as usize >= WARM_UP_BATCHES).then(|| due(number).elapsed()));
        }
        anyhow::Ok(delays)
    };
    let delays = std::thread::scope(|scope| {
        let receiver = scope.spawn(receive);
        in_parallel(SENDERS, publish)?;
        receiver.join().ok().context("the subscriber panicked")?
    })?;
    let cores = (cpu_time()? - used).div_duration_f64(began.elapsed());
    let [median, high, worst] = [0.5, 0.99, 1.0].map(|share| percentile(&delays, share));
    report(format!(
        "NATS {version} at 100,000 events/s: p50 {median:.1?}, p99 {high:.1?}, worst {worst:.1?} of {} batches; \
         the servers use {cores:.2} cores",
        delays.len()
    ))
}
