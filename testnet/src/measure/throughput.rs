//! How many events three peers take, store, replicate and run queries on.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use dunlin::cli::terminal::grouped;
use dunlin::client::{Client, Operate, Producer};
use dunlin::format::write_events;

use super::Report;
use super::footprint::usage;
use crate::real::{Cluster, Peers};
use crate::scenario::Who;
use crate::workload::{Kind, Workload};

pub const ALERTS: Workload = Workload { kind: Kind::Alerts, queries: 10_000, seed: 1 };
const BATCH_EVENTS: usize = 8_192;
const DISTINCT_BATCHES: usize = 64;
const SENDERS: usize = 4;
const DURATION: Duration = Duration::from_secs(8);

pub fn cluster_with(peers: Peers<'_>, workload: &Workload) -> anyhow::Result<(Cluster, Client)> {
    // Three peers share this host, and more threads would only take turns.
    let mut cluster = peers.start(3, &["--threads=1"])?;
    let client = cluster.client()?;
    client.submit(&workload.kind.to_string(), &workload.app())?;
    cluster.wait_until("the queries are spread", |cluster| {
        Ok(cluster.is_running()? && cluster.is_balanced()?)
    })?;
    Ok((cluster, client))
}

/// The CPU time that the peers have used so far. Unlike a rate, it says something on a busy host too.
pub fn cpu_time(cluster: &Cluster) -> anyhow::Result<Duration> {
    cluster.up().map(|node| Ok(usage(&node.process)?.0)).sum()
}

pub fn in_parallel(threads: usize, work: impl Fn(usize) -> anyhow::Result<()> + Sync) -> anyhow::Result<()> {
    std::thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = (0..threads).map(|thread| scope.spawn(move || work(thread))).collect();
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().map_err(|_| anyhow!("a sender has panicked"))?)
    })
}

/// The clock stops when the queries have caught up and their results are committed.
pub fn measure(peers: Peers<'_>, report: Report<'_>) -> anyhow::Result<()> {
    let batches: Vec<_> = ALERTS.events().batches(DISTINCT_BATCHES * BATCH_EVENTS, BATCH_EVENTS).collect();
    let mut lines = vec![Vec::new(); batches.len()];
    lines.iter_mut().zip(&batches).for_each(|(lines, batch)| write_events(lines, batch, |_| true));
    for (form, is_text) in [("columns", false), ("JSON Lines", true)] {
        let (cluster, client) = cluster_with(peers, &ALERTS)?;
        let writer = &cluster.nodes[cluster.resolve(&[Who::Writer])?[0]].process;
        let (used, began, sent) = (cpu_time(&cluster)?, Instant::now(), AtomicUsize::new(0));
        in_parallel(SENDERS, |_| {
            let mut producer = Producer::new(writer.client()?, false)?;
            while began.elapsed() < DURATION {
                let next = sent.fetch_add(1, Ordering::Relaxed) % batches.len();
                if is_text { producer.send_lines(&lines[next]) } else { producer.send(&batches[next]) }?;
            }
            Ok(())
        })?;
        client.settle("Alerts")?;
        let events = (sent.into_inner() * BATCH_EVENTS) as f64;
        let rate = grouped((events / began.elapsed().as_secs_f64()) as u64);
        let cpu = (cpu_time(&cluster)? - used).div_f64(events);
        report(format!(
            "10,000 alerts on three peers, sent as {form}: {rate} events/s, and {cpu:.2?} of their CPU for each"
        ))?;
    }
    Ok(())
}
