//! `dunlin-testnet experiments`: those of the papers that Dunlin descends from, in one report.
//!
//! The ones here run on real processes. Each ends with the checker's verdict on its whole log, so a figure is
//! reported only if no event and no result was missed. The simulated ones are in [`crate::flow`].

mod burst;
mod distribution;
mod gossip;
mod scaling;
mod traffic;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Context;
use clap::ValueEnum;
use dunlin::cli::terminal::{print, say};
use dunlin::client::{Client, Operate, Producer};
use dunlin_protocol::FeedId;

use crate::checker::{Checker, Fate};
use crate::real::{Cluster, Peers};
use crate::report::{Table, page};
use crate::workload::{EventSource, Workload};

/// The checker reads the log from its start.
const RETAIN_ALL: &str = "--retain=12GiB";

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Experiment {
    /// How long up to 100,000 queries take to spread over up to 12 nodes
    Distribution,
    /// Queries added under traffic
    Additions,
    /// Throughput as capped nodes join
    Joins,
    /// Throughput of one sharded query, as capped nodes join
    Shards,
    /// A tenfold burst on 1, 4 and 8 nodes
    Bursts,
    /// Whether 25 peers stay stable
    Crowd,
    /// What one node is sent over its links in a cluster of 5 to 200
    Traffic,
    /// What gossip costs one node, and how quickly it works, in a cluster of 5 to 1,000
    Gossip,
    /// The balancing policies side by side, in a model
    Simulated,
    /// A join and a burst among up to 1,000 nodes, in that model
    Many,
}

#[derive(clap::Args)]
pub struct Args {
    /// [default: all]
    experiments: Vec<Experiment>,
    #[arg(long, value_name = "FILE", default_value = "experiments.html")]
    out: PathBuf,
    /// Only the smallest sizes
    #[arg(long)]
    quick: bool,
    /// The `dunlin` that the peers of bursts run [default: this release]
    #[arg(long, value_name = "PATH")]
    dunlin: Option<PathBuf>,
}

impl Args {
    pub fn run(self, program: &Path) -> anyhow::Result<()> {
        crate::bench::warn_of_debug_build();
        let can_run_another = matches!(self.experiments[..], [Experiment::Bursts]);
        anyhow::ensure!(self.dunlin.is_none() || can_run_another, "--dunlin is only for bursts");
        dunlin::signals::defer()?;
        let chosen =
            if self.experiments.is_empty() { Experiment::value_variants() } else { &self.experiments };
        let mut tables = Vec::new();
        self.write(&tables)?;
        for experiment in chosen {
            let outcome = match experiment {
                Experiment::Distribution => distribution::initial(program, self.quick),
                Experiment::Additions => distribution::additions(program, self.quick),
                Experiment::Joins => scaling::joins(program, self.quick),
                Experiment::Shards => scaling::shards(program, self.quick),
                Experiment::Traffic => traffic::control(self.quick),
                Experiment::Gossip => gossip::measure(self.quick),
                Experiment::Bursts => {
                    burst::bursts(Peers { program, other: self.dunlin.as_deref() }, self.quick)
                }
                Experiment::Simulated => crate::flow::experiments(self.quick),
                Experiment::Many => crate::flow::many_nodes(self.quick),
                Experiment::Crowd => scaling::crowd(program, self.quick),
            };
            for table in outcome.with_context(|| format!("{experiment:?} failed"))? {
                print(table.text())?;
                tables.push(table);
            }
            self.write(&tables)?;
        }
        say(format_args!("The report is {}", self.out.display()));
        Ok(())
    }

    fn write(&self, tables: &[Table]) -> anyhow::Result<()> {
        let (version, cores) = (env!("CARGO_PKG_VERSION"), std::thread::available_parallelism()?);
        let build = if cfg!(debug_assertions) { "debug" } else { "release" };
        let introduction =
            format!("Dunlin {version}, a {build} build. Real peers shared one host with {cores} cores.");
        std::fs::write(&self.out, page(&introduction, tables))
            .with_context(|| format!("cannot write {}", self.out.display()))
    }
}

/// One producer of a workload's events. Its checker reads the log only at the end, and so takes no CPU before.
struct Sender {
    producer: Producer,
    source: EventSource,
    checker: Checker,
    client: Client,
}

impl Sender {
    fn new(cluster: &Cluster, workload: &Workload) -> anyhow::Result<Self> {
        let client = Client::plain([cluster.nodes[0].process.address], Duration::from_secs(300))?;
        let producer = Producer::new(client.clone(), false)?;
        Ok(Self { producer, source: workload.events(), checker: Checker::new(), client })
    }

    fn send(&mut self, count: usize) -> anyhow::Result<()> {
        dunlin::signals::check()?;
        let (name, events) = (crate::real::next_batch(&self.producer), self.source.take(count));
        self.producer.send(&events)?;
        self.checker.acknowledged(name, &events, Fate::Committed);
        Ok(())
    }

    fn settle(&self) -> anyhow::Result<()> {
        crate::real::settle_all(&self.client)
    }

    /// Events a second, for a backlog that takes the cluster about `duration` to get through.
    fn capacity(&mut self, duration: Duration) -> anyhow::Result<f64> {
        const BATCH_EVENTS: usize = 2_048;
        let (mut batches, mut is_warm) = (2, false);
        self.settle()?;
        loop {
            let began = Instant::now();
            (0..batches).try_for_each(|_| self.send(BATCH_EVENTS))?;
            self.settle()?;
            let took = began.elapsed();
            // The first long round also pays for loading and moving the queries.
            if took > duration / 2 && std::mem::replace(&mut is_warm, true) {
                return Ok((batches * BATCH_EVENTS) as f64 / took.as_secs_f64());
            }
            batches = (batches as f64 * duration.div_duration_f64(took).min(16.0)).ceil() as usize;
        }
    }

    fn audit(mut self) -> anyhow::Result<()> {
        self.settle()?;
        for record in self.client.export("main", Some(0))?.records() {
            self.checker.record(FeedId::MAIN, &*record?);
        }
        self.checker.verdict().map(drop)
    }
}

/// The number of queries that each living peer says it owns. Unlike a list of all queries, this is cheap to ask.
fn counts(cluster: &Cluster) -> anyhow::Result<Vec<usize>> {
    Ok(cluster
        .witness()?
        .probe
        .cluster()?
        .peers
        .iter()
        .filter(|peer| peer.alive)
        .map(|peer| peer.queries)
        .collect())
}

/// Whether all queries have owners, and no node has more than 1.4 times its share.
fn is_spread(cluster: &Cluster, queries: usize) -> anyhow::Result<bool> {
    let (counts, nodes) = (counts(cluster)?, cluster.nodes.len());
    let is_fair = |&count: &usize| (count * nodes) as f64 <= 1.4 * queries as f64;
    Ok(counts.len() == nodes && counts.iter().sum::<usize>() == queries && counts.iter().all(is_fair))
}
