//! Many queries on real peers: how soon they run, what memory they take, and whether a further peer can join them.

use std::time::{Duration, Instant};

use anyhow::ensure;
use dunlin::cli::terminal::grouped;
use dunlin::client::{Client, Operate, Producer};
use dunlin::supervise::wait_until;

use super::footprint::usage;
use super::throughput::ALERTS;
use super::{Peers, Report};
use crate::real::Cluster;
use crate::workload::{Kind, Workload};

const NODES: usize = 4;
const PATIENCE: Duration = Duration::from_secs(600);
const APPS: usize = 100;

/// Waits until all queries have owners, each node has between half and 1.4 times its share, and those of one app
/// have read an event.
fn await_running(cluster: &mut Cluster, client: &Client, workload: &Workload) -> anyhow::Result<()> {
    let nodes = cluster.nodes.len();
    wait_until("the queries are spread", PATIENCE, || {
        cluster.check()?;
        let counts: Vec<_> = client.cluster()?.peers.iter().map(|peer| peer.queries).collect();
        let is_fair =
            |&count: &usize| (0.5..=1.4).contains(&((count * nodes) as f64 / workload.queries as f64));
        Ok(counts.len() == nodes
            && counts.iter().sum::<usize>() == workload.queries
            && counts.iter().all(is_fair))
    })?;
    let mut events = workload.events();
    Producer::new(client.clone(), false)?.send(&events.take(1))?;
    // Each app that is waited for makes all units report.
    crate::real::settle_apps(client, 1)
}

fn cpu_and_memory(cluster: &Cluster) -> anyhow::Result<String> {
    let usages = cluster.nodes.iter().map(|node| usage(&node.process)).collect::<Result<Vec<_>, _>>()?;
    let megabytes: Vec<_> = usages.iter().map(|(_, bytes)| grouped(bytes / 1_000_000)).collect();
    let cpu: Duration = usages.iter().map(|&(cpu, _)| cpu).sum();
    Ok(format!("the peers have used {cpu:.1?} of CPU, and hold {} MB", megabytes.join(", ")))
}

pub(super) fn spread(peers: Peers<'_>, report: Report<'_>) -> anyhow::Result<()> {
    let (mut cluster, workload) =
        (peers.start(NODES, &[])?, Workload { kind: Kind::Thesis, queries: 100_000, seed: 1 });
    let client = Client::plain([cluster.nodes[0].process.address], PATIENCE)?;
    let (text, began) = (workload.app(), Instant::now());
    client.submit("thesis", &text)?;
    let answered = began.elapsed();
    await_running(&mut cluster, &client, &workload)?;
    report(format!(
        "an app of 100,000 queries is answered after {answered:.2?}, and runs on four peers after {:.2?}; {}",
        began.elapsed(),
        cpu_and_memory(&cluster)?
    ))
}

pub(super) fn million(peers: Peers<'_>, report: Report<'_>) -> anyhow::Result<()> {
    let (mut cluster, all) = (peers.start(NODES, &[])?, Workload { queries: 1_000_000, ..ALERTS });
    let client = Client::plain([cluster.nodes[0].process.address], PATIENCE)?;
    let name = |app: usize| format!("alerts-{app}");
    let text = |app| Workload { queries: all.queries / APPS, ..all }.variant(&name(app), app as u64);
    let (texts, began): (Vec<_>, _) = ((0..APPS).map(text).collect(), Instant::now());
    texts.iter().enumerate().try_for_each(|(app, text)| client.submit(&name(app), text).map(drop))?;
    await_running(&mut cluster, &client, &all)?;
    report(format!(
        "a million alerts in {APPS} apps run on four peers after {:.1?}; {}",
        began.elapsed(),
        cpu_and_memory(&cluster)?
    ))?;

    let began = Instant::now();
    cluster.join(&[])?;
    await_running(&mut cluster, &client, &all)?;
    let took = began.elapsed();
    let newcomer = Client::plain([cluster.nodes[NODES].process.address], PATIENCE)?;
    wait_until("the fifth peer has all apps", PATIENCE, || {
        Ok(newcomer.get_bytes("/v1/apps")? == client.get_bytes("/v1/apps")?)
    })?;
    ensure!(cluster.is_protected()?, "the feed is no longer protected");
    report(format!(
        "a fifth peer runs half its share or more after {took:.1?}; {}",
        cpu_and_memory(&cluster)?
    ))
}
