//! `dunlin-testnet upgrade`: a cluster of an older release becomes one of this release, peer by peer, under traffic.
//!
//! Nothing here waits for the two releases to talk. If they refuse each other, each side must behave as in a
//! partition, and the verdict is the same: every acknowledged event once, and exactly the results of a replay.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, ensure};
use dunlin::cli::units;
use dunlin::client::Operate;

use super::{PATIENCE, Session, conduct};
use crate::scenario::{MAX_NODES, Scenario};
use crate::workload::Kind;

#[derive(clap::Args)]
pub struct Upgrade {
    /// The `dunlin` program of the release to start from
    #[arg(long, value_name = "OLD_BINARY")]
    from: PathBuf,
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=MAX_NODES as i64))]
    nodes: u8,
    /// What runs meanwhile
    #[arg(long, default_value_t = Scenario::default().workload)]
    workload: Kind,
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    queries: u32,
    /// Its events a second
    #[arg(long, value_name = "N", default_value_t = 2_000, value_parser = clap::value_parser!(u32).range(1..))]
    rate: u32,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How long the traffic flows before each peer is upgraded
    #[arg(long, value_name = "TIME", default_value = "3s", value_parser = units::duration)]
    pause: Duration,
}

impl Upgrade {
    pub fn run(self, program: &Path) -> anyhow::Result<()> {
        let Self { from, nodes, workload, queries, rate, seed, pause } = self;
        let release = version_of(&from).with_context(|| format!("cannot use {}", from.display()))?;
        let (nodes, queries) = (nodes.into(), queries as usize);
        let scenario = Scenario { nodes, workload, queries, rate: Some(rate), seed, ..Default::default() };
        let start = || super::Peers { program, other: Some(&from) }.start(nodes, &[]);
        conduct(start, &scenario, None, |session| {
            session.tell(&format!("all run {release} from {}", from.display()))?;
            session.play(&["await running"])?;
            session.await_progress()?;
            for node in 0..nodes {
                session.wait(pause)?;
                upgrade(session, node).with_context(|| format!("the upgrade of n{} failed", node + 1))?;
            }
            if nodes >= 3 { session.play(&["await protected"]) } else { Ok(()) }
        })
    }
}

fn version_of(program: &Path) -> anyhow::Result<String> {
    let output = Command::new(program).arg("--version").output()?;
    let version = String::from_utf8_lossy(&output.stdout).trim().to_owned();
    ensure!(output.status.success() && version.starts_with("dunlin "), "it is not a `dunlin` program");
    Ok(version)
}

fn upgrade(session: &mut Session, node: usize) -> anyhow::Result<()> {
    let name = session.cluster.nodes[node].process.name.clone();
    session.tell(&format!("upgrade {name}"))?;
    session.play(&[&format!("stop {name}")])?;
    session.cluster.upgrade(node);
    session.play(&[&format!("restart {name}")])?;
    session.cluster.nodes[node].process.await_ready()?;
    session.wait_until(&format!("{name} takes events"), PATIENCE, |session| {
        Ok(session.has_taken_events(node))
    })?;
    session.tell(&format!("  {name} runs this release, and takes events"))?;
    let warnings = session.cluster.nodes[node].probe.cluster()?.warnings;
    warnings.iter().try_for_each(|warning| session.tell(&format!("  {name} warns: {warning}")))
}
