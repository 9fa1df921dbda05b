//! `dunlin demo`: three real nodes, an overload, a crash, and the proof that no result changed.

mod market;

use std::collections::HashSet;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};

use super::status::load_bar;
use super::terminal::{counted, grouped, print};
use crate::balance::BalanceConfig;
use crate::client::{Client, Operate, Producer};
use crate::local::{LocalRun, Transcript};
use crate::peer::status::{ClusterStatus, QueryStatus};
use crate::supervise::{PeerProcess, wait_until};
use market::Market;

const NODES: [&str; 3] = ["n1", "n2", "n3"];
/// The CPU cap of each node's engine, so that one host can show a real overload.
const CORES: f64 = 0.15;
const VARIATIONS: usize = 20;
const CALM_RATE: f64 = 1_000.0;
const MAX_RATE: f64 = 500_000.0;
/// Between two lines of the display.
const ROUND: Duration = Duration::from_millis(500);
const BATCHES_PER_ROUND: u32 = 5;
/// The most rounds that a stage of the demo may take.
const MAX_ROUNDS: usize = 120;
const PATIENCE: Duration = Duration::from_secs(60);

pub(super) fn run() -> anyhow::Result<()> {
    crate::signals::defer()?;
    let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
    let mut show = Show::open(start_nodes(folder.path())?)?;
    (0..4).try_for_each(|_| show.round(CALM_RATE).map(drop))?;
    show.burst()?;
    show.crash()?;
    show.verify()
}

fn start_nodes(folder: &Path) -> anyhow::Result<Vec<PeerProcess>> {
    let (program, mut nodes) = (std::env::current_exe()?, Vec::<PeerProcess>::new());
    for name in NODES {
        let mut node = PeerProcess::new(&program, "demo-node", name, folder)?;
        // New queries stay where they are submitted, so that the burst finds them all on one node.
        node.arguments.extend([format!("--cpu-limit={CORES}"), "--balance-on=overload".into()]);
        node.arguments.extend(nodes.first().map(|first| format!("--seed={}", first.address)));
        node.start()?;
        print(format!("Started {name} on {}, with {CORES} of a core for its queries.\n", node.address))?;
        nodes.push(node);
    }
    Ok(nodes)
}

struct Show {
    nodes: Vec<PeerProcess>,
    client: Client,
    producer: Producer,
    app: dunlin_query::App,
    market: Market,
    reference: LocalRun,
    expected: Transcript,
    shown_moves: HashSet<String>,
}

impl Show {
    fn open(mut nodes: Vec<PeerProcess>) -> anyhow::Result<Self> {
        let client = Client::plain(nodes.iter().map(|node| node.address), PATIENCE)?;
        wait_until("the three nodes keep the log", PATIENCE, || {
            nodes.iter_mut().try_for_each(PeerProcess::check)?;
            Ok(client.cluster().is_ok_and(|cluster| cluster.feeds.first().is_some_and(|feed| feed.protected)))
        })?;
        let text = market::app(VARIATIONS);
        let app = dunlin_query::compile(&text, &Default::default())?;
        let queries = counted(nodes[0].client()?.submit(app.name(), &text)?.started, "query");
        print(format!(
            "\nSubmitted {queries} on stock ticks to n1, which is told to keep them while it can.\n"
        ))?;
        Ok(Self {
            producer: Producer::new(client.clone(), false)?,
            market: Market::new(app.streams()[0].clone()),
            reference: LocalRun::new(&app),
            expected: Transcript::default(),
            shown_moves: HashSet::new(),
            nodes,
            client,
            app,
        })
    }

    /// Raises the rate until n1 is overloaded or sheds, and holds it while n1 recovers.
    fn burst(&mut self) -> anyhow::Result<()> {
        print("\nA burst begins, and grows until n1 decides by itself to hand queries over.\n")?;
        let threshold = f64::from(BalanceConfig::default().cpu_threshold);
        let (mut rate, mut rounds_since_shedding) = (CALM_RATE, 0);
        for _ in 0..MAX_ROUNDS {
            let cluster = self.round(rate)?;
            let first = cluster.peers.first().context("the cluster has no peers")?;
            if cluster.moves.iter().any(|moved| moved.from.as_ref() == Some(&first.name)) {
                rounds_since_shedding += 1;
                if (first.load < threshold && rounds_since_shedding > 3) || rounds_since_shedding > 20 {
                    return Ok(());
                }
            } else if first.load < threshold {
                // The load is smoothed, so it lags, and the last steps must be small.
                rate = MAX_RATE.min(rate * (1.03 + threshold - first.load));
            }
        }
        bail!("n1 has shed no queries")
    }

    fn crash(&mut self) -> anyhow::Result<()> {
        let writer = self.client.cluster()?.feeds.first().context("the cluster has no feed")?.writer.clone();
        print(format!("\nThe burst is over. Now {writer}, which writes the log, is killed with SIGKILL.\n"))?;
        self.nodes.retain(|node| node.name != writer);
        let is_adopted =
            |query: &QueryStatus| query.state == "running" && query.owner.as_ref() != Some(&writer);
        for _ in 0..MAX_ROUNDS {
            self.round(CALM_RATE)?;
            if self.client.queries()?.iter().all(is_adopted) {
                return self.round(CALM_RATE).map(drop);
            }
        }
        bail!("the queries of {writer} were not adopted")
    }

    fn verify(&self) -> anyhow::Result<()> {
        print("\nComparing every result with a run in a single process.\n")?;
        let given = Transcript::of_cluster(&self.app, &self.client)?;
        given.must_equal(&self.expected)?;
        let (results, ticks) = (counted(given.results(), "result"), counted(self.market.ticks, "tick"));
        print(format!(
            "All {results} of {ticks} are equal: none lost, none repeated, each query's in order.\n"
        ))
    }

    /// Sends ticks for a moment, and shows what the cluster made of them.
    fn round(&mut self, rate: f64) -> anyhow::Result<ClusterStatus> {
        let (began, pause) = (Instant::now(), ROUND / BATCHES_PER_ROUND);
        let batch = (rate * pause.as_secs_f64()) as u64;
        for sent in 1..=BATCHES_PER_ROUND {
            self.nodes.iter_mut().try_for_each(PeerProcess::check)?;
            let ticks = self.market.take(batch)?;
            self.producer.send(&ticks)?;
            self.expected.run(&mut self.reference, &ticks)?;
            std::thread::sleep((pause * sent).saturating_sub(began.elapsed()));
        }
        let reached = (batch * u64::from(BATCHES_PER_ROUND)) as f64 / began.elapsed().as_secs_f64();
        let mut cluster = self.client.cluster()?;
        cluster.peers.sort_by(|one, other| one.name.cmp(&other.name));
        self.show(&cluster, (reached / 100.0).round() as u64 * 100)?;
        Ok(cluster)
    }

    fn show(&mut self, cluster: &ClusterStatus, rate: u64) -> anyhow::Result<()> {
        let mut lines = String::new();
        for moved in &cluster.moves {
            if let Some(from) = moved.from.as_ref().filter(|_| self.shown_moves.insert(format!("{moved:?}")))
            {
                let queries = counted(moved.queries, "query");
                lines += &format!("{:17}{from} → {}: {queries} ({})\n", "", moved.to, moved.reason);
            }
        }
        lines += &format!("{:>7} ticks/s", grouped(rate));
        for peer in &cluster.peers {
            let load = if peer.alive { load_bar(peer.load) } else { "down".into() };
            lines += &format!("  {} {load:15} {:3} q", peer.name, peer.queries);
        }
        print(lines + "\n")
    }
}
