//! What more nodes bring.

use std::path::Path;
use std::time::{Duration, Instant};

use dunlin::client::Operate;

use super::{RETAIN_ALL, Sender, counts};
use crate::real::{Cluster, Session};
use crate::report::Table;
use crate::scenario::Scenario;
use crate::workload::{Kind, Workload};

/// So low that the host, which also keeps three copies of every result, is not the limit.
const CORES: f64 = 0.05;

pub fn joins(program: &Path, quick: bool) -> anyhow::Result<Vec<Table>> {
    let (queries, most_nodes, duration) = if quick { (1_000, 2, 1) } else { (10_000, 4, 8) };
    let mut table = Table::new(
        "Nodes joining",
        format!(
            "Real processes, each engine capped at {CORES} of a core. One node runs {queries} queries of the thesis \
             workload, and others join one by one. Once every node is within 20% of the mean, a backlog of events is \
             sent, and timed until all its results are committed."
        ),
        &["shared out, s", "events/s", "speed-up"],
    );
    let workload = Workload { kind: Kind::Thesis, queries, seed: 1 };
    let mut cluster = Cluster::start(program, 1, &[RETAIN_ALL, &format!("--cpu-limit={CORES}")])?;
    let (mut sender, mut alone) = (Sender::new(&cluster, &workload)?, None);
    sender.client.submit("thesis", &workload.app())?;
    for nodes in 1..=most_nodes {
        let began = Instant::now();
        if nodes > 1 {
            cluster.join(&[])?;
        }
        cluster.wait_until("the nodes have fair shares", |cluster| {
            let (counts, mean) = (counts(cluster)?, queries as f64 / nodes as f64);
            Ok(counts.len() == nodes && counts.iter().all(|&count| (count as f64 - mean).abs() <= 0.2 * mean))
        })?;
        let (shared_out, rate) =
            (began.elapsed().as_secs_f64(), sender.capacity(Duration::from_secs(duration))?);
        table.rows.push((
            dunlin::cli::terminal::counted(nodes, "node"),
            vec![shared_out, rate, rate / *alone.get_or_insert(rate)],
        ));
    }
    sender.audit()?;
    Ok(vec![table])
}

/// Each event is compared with the last 50 of its symbol, from both sides, and few pairs pass.
const PAIRS: &str = "partition with (symbol of StockTick) begin
    @info(name='pairs') from StockTick#window.length(50) as a join StockTick#window.length(50) as b
    on a.price * b.volume > 109000 and b.price * a.volume > 105000 select a.symbol, a.price insert into Pairs; end";
const EVENTS_TO_FILL: usize = 65_000;

pub fn shards(program: &Path, quick: bool) -> anyhow::Result<Vec<Table>> {
    let (all_nodes, duration): (&[usize], _) = if quick { (&[1, 2], 1) } else { (&[1, 2, 4], 8) };
    let mut table = Table::new(
        "One query as shards",
        format!(
            "Real processes, each engine capped at {CORES} of a core. One join in a partition of 1,000 keys runs whole \
             on one node, or as one shard for each node. Once its windows are full, a backlog of events is sent, and \
             timed until all its results are committed."
        ),
        &["events/s", "speed-up"],
    );
    let (workload, mut whole) = (Workload { kind: Kind::Groupby, queries: 1, seed: 1 }, None);
    for &nodes in all_nodes {
        let cluster = Cluster::start(program, nodes, &[RETAIN_ALL, &format!("--cpu-limit={CORES}")])?;
        let mut sender = Sender::new(&cluster, &workload)?;
        let stream = sender.source.streams()[0].definition();
        sender.client.submit("pairs", &format!("{stream}; @dist(parallel='{nodes}') {PAIRS}"))?;
        sender.send(EVENTS_TO_FILL)?;
        let rate = sender.capacity(Duration::from_secs(duration))?;
        sender.audit()?;
        table.rows.push((
            dunlin::cli::terminal::counted(nodes, "node"),
            vec![rate, rate / *whole.get_or_insert(rate)],
        ));
    }
    Ok(vec![table])
}

pub fn crowd(program: &Path, quick: bool) -> anyhow::Result<Vec<Table>> {
    let (nodes, seconds) = if quick { (6, 3) } else { (25, 60) };
    let mut table = Table::new(
        "Many peers",
        format!(
            "Real processes, started one after the other, with 1,000 sensor queries at 500 events a second. For \
             {seconds} s every peer is asked in turn whom it takes for dead, and the queries' owners are watched."
        ),
        &["formed, s", "views asked", "with a false death", "queries moved"],
    );
    let (scenario, began) = (
        Scenario { nodes, workload: Kind::Sensors, queries: 1_000, rate: Some(500), ..Default::default() },
        Instant::now(),
    );
    let cluster = Cluster::start(program, nodes, &[])?;
    let formed = began.elapsed().as_secs_f64();
    let mut session = Session::open(cluster, &scenario, false)?;
    session.play(&["await running", "wait 5s"])?;
    let (before, began, mut views, mut false_deaths) =
        (session.cluster.client()?.queries()?, Instant::now(), 0, 0);
    while began.elapsed().as_secs() < seconds {
        let view = session.cluster.nodes[views % nodes].process.client()?.cluster()?;
        false_deaths += usize::from(view.peers.iter().filter(|peer| peer.alive).count() < nodes);
        views += 1;
        session.play(&["wait 100ms"])?;
    }
    let moved = before
        .iter()
        .zip(session.cluster.client()?.queries()?)
        .filter(|(old, new)| old.owner != new.owner)
        .count();
    session.judge()?;
    table
        .rows
        .push((format!("{nodes} peers"), vec![formed, views as f64, false_deaths as f64, moved as f64]));
    Ok(vec![table])
}
