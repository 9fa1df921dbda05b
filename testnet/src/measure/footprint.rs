//! What peers take of CPU, memory and disk.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Context;
use dunlin::supervise::PeerProcess;
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use super::Report;
use crate::real::{Cluster, Peers, Session};
use crate::scenario::Scenario;

const IDLE_QUERIES: usize = 1_000;
const IDLE_SECONDS: u64 = 10;
/// Small, so that the log reaches its bound early in the soak.
const SOAK_RETENTION: &str = "--retain=64MiB";
const SOAK_RATE: u32 = 10_000;
const SOAK_FAULTS: [&[&str]; 5] = [
    &["kill writer", "await running", "restart all"],
    &["partition keeper", "submit extra", "wait 6s", "heal"],
    &["freeze writer", "await running", "thaw all"],
    &["restart keeper", "submit extra", "burst 5 2s"],
    &["remove extra", "cut writer > keeper", "wait 3s", "heal"],
];

pub fn usage(process: &PeerProcess) -> anyhow::Result<(Duration, u64)> {
    usage_of(process.pid().context("a peer is down")?)
}

/// Its CPU time so far, and its resident bytes.
pub fn usage_of(pid: u32) -> anyhow::Result<(Duration, u64)> {
    let (mut system, pid) = (System::new()?, Pid::from_u32(pid));
    let wanted = ProcessRefreshKind::nothing().with_cpu().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, wanted);
    let found = system.process(pid).context("a peer has gone")?;
    Ok((Duration::from_millis(found.accumulated_cpu_time()), found.memory()))
}

/// Files come and go while they are counted.
fn size_on_disk(path: &Path) -> u64 {
    match path.read_dir() {
        Ok(entries) => entries.flatten().map(|entry| size_on_disk(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |file| file.len()),
    }
}

pub fn idle(peers: Peers<'_>, report: Report<'_>) -> anyhow::Result<()> {
    let scenario = Scenario { queries: IDLE_QUERIES, rate: Some(0), ..Default::default() };
    let mut session = Session::open(peers.start(scenario.nodes, &[])?, &scenario, false)?;
    session.play(&["await running", "await balanced", "wait 3s"])?;
    // Even reading the log for the checker would be work.
    let cluster = session.into_cluster();
    let sample = || cluster.nodes.iter().map(|node| usage(&node.process)).collect::<Result<Vec<_>, _>>();
    let (before, began) = (sample()?, Instant::now());
    std::thread::sleep(Duration::from_secs(IDLE_SECONDS));
    let share = |(after, before): (&(Duration, u64), &(Duration, u64))| {
        format!(
            "{:.1}% and {} MB",
            100.0 * (after.0 - before.0).div_duration_f64(began.elapsed()),
            after.1 / 1_000_000
        )
    };
    let shares: Vec<_> = sample()?.iter().zip(&before).map(share).collect();
    report(format!(
        "three peers with {IDLE_QUERIES} queries use, of a core and of memory: {}",
        shares.join(", ")
    ))
}

/// A restart would hide a leak, so each line also gives the age of the process.
pub fn soak(program: &Path, duration: Duration, report: Report<'_>) -> anyhow::Result<()> {
    let scenario = Scenario { nodes: 4, queries: 300, rate: Some(SOAK_RATE), ..Default::default() };
    let mut session =
        Session::open(Cluster::start(program, scenario.nodes, &[SOAK_RETENTION])?, &scenario, false)?;
    report(format!(
        "{SOAK_RATE} events/s with {SOAK_RETENTION}; for each peer, MB of memory, MB on disk, and its age"
    ))?;
    let began = Instant::now();
    for faults in SOAK_FAULTS.iter().cycle().take_while(|_| began.elapsed() < duration) {
        session.play(faults)?;
        session.play(&["await running", "await protected", "wait 20s"])?;
        let mut line = format!("{:5} s", began.elapsed().as_secs());
        for node in &session.cluster.nodes {
            let (memory, disk) = (usage(&node.process)?.1, size_on_disk(&node.process.data()));
            let age = node.started.elapsed().as_secs();
            line += &format!(
                " | {} {:4} {:4} {age:4} s",
                node.process.name,
                memory / 1_000_000,
                disk / 1_000_000
            );
        }
        report(line)?;
    }
    report(format!("PASS: {}", session.judge()?))
}
