//! `dunlin-testnet run`, `up` and `upgrade`: scenarios on real processes, with real gossip, links and disks.

mod cluster;
mod rehearsal;
mod session;
mod traffic;
mod upgrade;

use std::collections::BTreeSet;
use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{RecvTimeoutError, sync_channel};
use std::time::Duration;

use anyhow::ensure;
use dunlin::cli::status::describe;
use dunlin::cli::terminal::{print, say, table};
use dunlin::client::shapes::StreamInfo;
use dunlin::client::{Client, Operate, escape};
use dunlin::format::printable;
use dunlin::signals::Interrupted;

pub use cluster::{Cluster, PATIENCE, Peers, run_peer};
pub use session::Session;
pub use upgrade::Upgrade;

use crate::rehearsal::Rehearsal;
use crate::scenario::{MAX_NODES, STEPS, Scenario, Step};
use crate::workload::Kind;

#[derive(clap::Args)]
pub struct Run {
    #[arg(value_name = "SCENARIO.toml")]
    scenario: PathBuf,
    #[command(flatten)]
    flags: Flags,
}

#[derive(clap::Args)]
struct Flags {
    /// The port of n1. The other peers take those that follow [default: any that are free]
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    base_port: Option<u16>,
    /// For a scenario with apps: write the timeline and the results as a page
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
}

impl Run {
    pub fn run(self, program: &Path) -> anyhow::Result<()> {
        let scenario = Scenario::read(&self.scenario)?;
        let start = || Cluster::start_at(program, scenario.nodes, self.flags.base_port);
        conduct(start, &scenario, self.flags.report.as_deref(), |session| {
            scenario.steps.iter().try_for_each(|step| session.take(step))
        })
    }
}

/// Starts the cluster, lets `steps` have it, and prints the verdict.
fn conduct(
    start: impl FnOnce() -> anyhow::Result<Cluster>,
    scenario: &Scenario,
    page: Option<&Path>,
    steps: impl FnOnce(&mut Session) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let rehearsal = Rehearsal::prepare(scenario, page)?;
    let traffic = rehearsal.as_ref().map_or_else(
        || format!("the {} workload runs at {} events a second", scenario.workload, scenario.workload_rate()),
        Rehearsal::describe,
    );
    dunlin::signals::defer()?;
    let mut session = Session::open_with(start()?, scenario, rehearsal, true)?;
    for node in &session.cluster.nodes {
        session.tell(&format!("{} is up on {}", node.process.name, node.process.address))?;
    }
    session.tell(&traffic)?;
    match steps(&mut session).and_then(|()| session.judge()) {
        Ok(summary) => {
            print(format!("PASS: {summary}\n"))?;
            print(session.report(&format!("Every promise held: {summary}."), page)?)
        }
        Err(error) if error.is::<Interrupted>() || error.is::<std::io::Error>() => Err(error),
        Err(error) => {
            print(format!("FAIL: {}\n", printable(&format!("{error:#}"))))?;
            say(format_args!("The peers' logs and data are in {}", session.cluster.keep_folder().display()));
            Err(dunlin::cli::Reported.into())
        }
    }
}

#[derive(clap::Args)]
pub struct Up {
    #[arg(long, value_name = "N", default_value_t = 3)]
    nodes: usize,
    /// What runs in the background
    #[arg(long, default_value_t = Scenario::default().workload)]
    workload: Kind,
    #[arg(long, value_name = "N", default_value_t = Scenario::default().queries)]
    queries: usize,
    /// Its events a second; 0 leaves the cluster to you
    #[arg(long, value_name = "N", default_value_t = 500)]
    rate: u32,
    /// Take all of the above from a scenario, with its apps and inputs, and play its steps before the prompt
    #[arg(value_name = "SCENARIO.toml", conflicts_with_all = ["nodes", "workload", "queries", "rate"])]
    scenario: Option<PathBuf>,
    #[command(flatten)]
    flags: Flags,
}

impl Up {
    pub fn run(self, program: &Path) -> anyhow::Result<()> {
        let Self { nodes, workload, queries, rate, scenario, flags } = self;
        ensure!((1..=MAX_NODES).contains(&nodes), "there must be 1 to {MAX_NODES} nodes");
        let scenario = match scenario {
            Some(path) => Scenario::read(&path)?,
            None => Scenario { nodes, workload, queries, rate: Some(rate), ..Default::default() },
        };
        let start = || Cluster::start_at(program, scenario.nodes, flags.base_port);
        conduct(start, &scenario, flags.report.as_deref(), |session| {
            scenario.steps.iter().try_for_each(|step| session.take(step))?;
            prompt(session)
        })
    }
}

fn prompt(session: &mut Session) -> anyhow::Result<()> {
    say(
        "Type a step such as `kill n1`, or `status`, `help` or `quit`. Any `dunlin` command works with --peer.",
    );
    let (sender, lines) = sync_channel(1);
    std::thread::spawn(move || {
        std::io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
    });
    loop {
        if std::io::stdin().is_terminal() {
            write!(std::io::stderr(), "> ")?;
        }
        let line = loop {
            match lines.recv_timeout(Duration::from_millis(100)) {
                Ok(line) => break line,
                Err(RecvTimeoutError::Timeout) => session.check()?,
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            }
        };
        let outcome = match line.trim() {
            "" => Ok(()),
            "quit" | "exit" => return Ok(()),
            "help" => print(table(["STEP", ""], STEPS.map(|(step, meaning)| [step.into(), meaning.into()]))),
            "status" => session.cluster.witness().and_then(|node| print(describe(&node.probe.cluster()?))),
            step => Step::try_from(step.to_string()).and_then(|step| session.take(&step)),
        };
        if let Err(error) = outcome {
            say(format_args!("error: {}", printable(&format!("{error:#}"))));
        }
    }
}

/// Returns once all queries have read what the feeds hold now. A peer waits only for those that lead to the stream that it
/// is asked about, so this asks about every cluster-wide stream, and about one of each app.
pub fn settle_all(client: &Client) -> anyhow::Result<()> {
    settle_apps(client, usize::MAX)
}

/// The same for at most so many apps.
pub fn settle_apps(client: &Client, most: usize) -> anyhow::Result<()> {
    let mut apps = BTreeSet::new();
    for StreamInfo { name, app, feeds, .. } in client.get::<Vec<StreamInfo>>("/v1/streams")? {
        if app.is_none() || (apps.len() < most && apps.insert(app.clone())) {
            let (name, app) = (escape(&name), escape(&app.unwrap_or_default()));
            // An older release does not list the feeds, and takes an empty name for none.
            for feed in feeds.iter().map(|feed| escape(feed)).chain(feeds.is_empty().then(String::new)) {
                client.get_bytes(&format!(
                    "/v1/streams/{name}/events?app={app}&feed={feed}&from=end&follow=false"
                ))?;
            }
        }
    }
    Ok(())
}

/// The name under which the log will hold a client's next batch.
pub fn next_batch(producer: &dunlin::client::Producer) -> dunlin_cluster::log::Producer {
    let (name, sequence) = producer.next_name();
    dunlin_cluster::log::Producer { name: name.into(), sequence }
}
