//! Three peers that are far apart, each with its clients beside it. They are driven only through flags and routes
//! that every release has.

use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use dunlin::cli::terminal::grouped;
use dunlin::client::{Operate, Producer, SendState};
use dunlin::supervise::{PeerProcess, wait_until};
use serde_json::Value;
use tempfile::TempDir;

use super::latency::{listen, sleep_until};
use super::throughput::in_parallel;
use super::tunnel::{FAR, Tunnel};
use super::{Report, percentile};
use crate::real::PATIENCE;

const ONE_WAY: Duration = Duration::from_millis(20);
const APP: &str = "define stream In (n long); @info(name='q') from In[n >= 0] select n insert into Out;";
/// Enough that the sending of one event need not wait for the commit of another.
const SENDERS: usize = 128;

const PROBE_INTERVAL: Duration = Duration::from_millis(10);
const PROBES: usize = 1_600;
const WARM_UP_PROBES: usize = 100;

const SPOOLED_EVENTS: usize = 20_000;
const TRAFFIC_PER_SECOND: u32 = 300;
const LONGEST_DRAIN: Duration = Duration::from_secs(30);

/// Has this program measure the figure in a new network namespace.
pub fn isolate(program: &Path, figure: &str, dunlin: Option<&Path>) -> anyhow::Result<()> {
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--net"]).arg(program).args(["measure", figure, "--isolated"]);
    dunlin.into_iter().for_each(|dunlin| _ = command.arg("--dunlin").arg(dunlin));
    ensure!(command.status().context("cannot run `unshare`")?.success(), "it failed in its namespace");
    Ok(())
}

struct DistantPeers {
    writer: PeerProcess,
    other: PeerProcess,
    /// It runs the query, so that no hop is saved.
    owner: PeerProcess,
    tunnel: Tunnel,
    _folder: TempDir,
}

/// As JSON, since releases differ in their other fields.
fn main_feed(peer: &PeerProcess) -> anyhow::Result<Value> {
    Ok(peer.client()?.get::<Value>("/v1/cluster")?["feeds"][0].clone())
}

fn spooled(peer: &PeerProcess) -> anyhow::Result<u64> {
    main_feed(peer)?["spooled"].as_u64().context("the peer does not say what it has spooled")
}

fn event(number: usize) -> Vec<u8> {
    format!(r#"{{"stream":"In","ts":{number},"event":{{"n":{number}}}}}"#).into_bytes()
}

impl DistantPeers {
    fn start(program: &Path, dunlin: Option<&Path>) -> anyhow::Result<Self> {
        let (tunnel, folder) =
            (Tunnel::open(ONE_WAY)?, tempfile::Builder::new().prefix("dunlin-testnet-").tempdir()?);
        let (program, subcommand) = dunlin.map_or((program, "peer"), |dunlin| (dunlin, "node"));
        let far = |peer: &PeerProcess| format!("{FAR}:{}", peer.address.port());
        let mut peers: Vec<PeerProcess> = Vec::new();
        for name in ["n1", "n2", "n3"] {
            let mut peer = PeerProcess::new(program, subcommand, name, folder.path())?;
            peer.arguments.extend(["--threads=1".into(), format!("--advertise={}", far(&peer))]);
            peer.arguments.extend(peers.iter().map(|seed| format!("--seed={}", far(seed))));
            peer.start()?;
            peer.await_ready()?;
            peers.push(peer);
        }
        wait_until("the feed is protected", PATIENCE, || Ok(main_feed(&peers[0])?["protected"] == true))?;
        let writer = main_feed(&peers[0])?["writer"].clone();
        peers.sort_by_key(|peer| writer != *peer.name);
        let [writer, other, owner] = peers.try_into().ok().context("a peer is missing")?;
        // The node that takes a single query keeps it.
        owner.client()?.submit("relay", APP)?;
        wait_until("the query runs where it was submitted", PATIENCE, || {
            Ok(other.client()?.get::<Value>("/v1/queries")?[0]["owner"] == *owner.name)
        })?;
        Ok(Self { writer, other, owner, tunnel, _folder: folder })
    }

    /// A figure says little if the roles changed while it was taken.
    fn remark(&self) -> anyhow::Result<&'static str> {
        let owner = self.writer.client()?.get::<Value>("/v1/queries")?[0]["owner"].clone();
        Ok(match (main_feed(&self.writer)?["writer"] == *self.writer.name, owner == *self.owner.name) {
            (true, true) => "",
            (true, false) => " (the query has moved)",
            (false, _) => " (the writer has changed)",
        })
    }
}

pub fn delays(program: &Path, dunlin: Option<&Path>, report: Report<'_>) -> anyhow::Result<()> {
    let peers = DistantPeers::start(program, dunlin)?;
    for loss in [0.0, 0.01] {
        peers.tunnel.set_loss(loss);
        for (place, peer) in [("the writer", &peers.writer), ("another peer", &peers.other)] {
            let delays = probe(peer)?;
            let [median, high] = [0.5, 0.99].map(|share| percentile(&delays, share));
            report(format!(
                "{ONE_WAY:?} each way, {}% loss, a client at {place}: p50 {median:.1?}, p99 {high:.1?} of {} results{}",
                100.0 * loss,
                delays.len(),
                peers.remark()?
            ))?;
        }
    }
    Ok(())
}

/// From when each event was due to be sent to this peer, until its subscriber there has the result.
fn probe(peer: &PeerProcess) -> anyhow::Result<Vec<Duration>> {
    let (arrivals, began) = (listen(peer.client()?, "Out")?, Instant::now());
    let due = |number: usize| began + PROBE_INTERVAL * number as u32;
    in_parallel(SENDERS, |sender| {
        let mut producer = Producer::new(peer.client()?, false)?;
        (sender..PROBES).step_by(SENDERS).try_for_each(|number| {
            sleep_until(due(number));
            dunlin::signals::check()?;
            Ok(producer.send_lines(&event(number)).map(drop)?)
        })
    })?;
    let results = (0..PROBES).map(|_| arrivals.recv_timeout(PATIENCE).context("a result is missing"));
    let results = results.collect::<Result<Vec<_>, _>>()?.into_iter().map(|(ts, at)| (ts as usize, at));
    Ok(results.filter(|&(number, _)| number >= WARM_UP_PROBES).map(|(number, at)| at - due(number)).collect())
}

pub fn spool(program: &Path, dunlin: Option<&Path>, report: Report<'_>) -> anyhow::Result<()> {
    let mut peers = DistantPeers::start(program, dunlin)?;
    for loss in [0.0, 0.01] {
        fill_spool(&peers)?;
        peers.tunnel.set_loss(loss);
        peers.tunnel.heal();
        let outcome = drain_under_traffic(&peers.other)?;
        report(format!("{ONE_WAY:?} each way, {}% loss: {outcome}{}", 100.0 * loss, peers.remark()?))?;
        if spooled(&peers.other)? > 0 {
            break;
        }
        peers.other.await_ready()?;
    }
    Ok(())
}

fn fill_spool(DistantPeers { other: peer, tunnel, .. }: &DistantPeers) -> anyhow::Result<()> {
    tunnel.cut_off(peer.pid().context("the peer is down")?)?;
    in_parallel(SENDERS, |sender| {
        let mut producer = Producer::new(peer.client()?, true)?;
        (sender..SPOOLED_EVENTS).step_by(SENDERS).try_for_each(|number| {
            dunlin::signals::check()?;
            let state = producer.send_lines(&event(number))?.state;
            ensure!(state == SendState::Spooled, "an event got through the cut");
            Ok(())
        })
    })
}

fn drain_under_traffic(peer: &PeerProcess) -> anyhow::Result<String> {
    let (began, is_over, slowest_ms) = (Instant::now(), AtomicBool::new(false), AtomicU64::new(0));
    let send = |sender: usize| {
        let mut producer = Producer::new(peer.client()?, true)?;
        for number in (sender..).step_by(SENDERS) {
            sleep_until(began + Duration::from_secs(number as u64) / TRAFFIC_PER_SECOND);
            if is_over.load(Ordering::Relaxed) {
                break;
            }
            let sent = Instant::now();
            producer.send_lines(&event(SPOOLED_EVENTS + number))?;
            slowest_ms.fetch_max(sent.elapsed().as_millis() as u64, Ordering::Relaxed);
        }
        Ok(())
    };
    let watch = || {
        let (mut most, mut is_shrinking, mut full_until) = (0, false, Duration::ZERO);
        loop {
            dunlin::signals::check()?;
            let (asked, left) = (began.elapsed(), spooled(peer)?);
            (most, is_shrinking) = (most.max(left), is_shrinking || left < most);
            full_until = if is_shrinking { full_until } else { asked };
            if left == 0 || began.elapsed() > LONGEST_DRAIN {
                return anyhow::Ok((left, began.elapsed(), full_until));
            }
            std::thread::sleep(Duration::from_millis(50));
        }
    };
    let (left, took, full_until) = std::thread::scope(|scope| {
        let traffic = scope.spawn(|| in_parallel(SENDERS, send));
        let watched = watch();
        is_over.store(true, Ordering::Relaxed);
        traffic.join().ok().context("the traffic panicked")?.and(watched)
    })?;
    Ok(format!(
        "{took:.1?} after the heal, {} are left of {} spooled events, which began to shrink after {full_until:.1?}; \
         at {TRAFFIC_PER_SECOND} requests a second the slowest answer took {} ms",
        grouped(left),
        grouped(SPOOLED_EVENTS as u64),
        slowest_ms.into_inner()
    ))
}
