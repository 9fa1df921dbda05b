//! Whole clusters under virtual time, from one seed.
//!
//! The peers and their engines are the production state machines. Only the disks, the network, gossip and
//! the clocks are models. A run is chaos first, in which nothing may go wrong but anything may stall, and then a heal, after which the
//! cluster must also get on and agree.

mod apps;
mod chaos;
mod clients;
mod finale;
mod gossip;
mod host;
mod lanes;
mod network;
mod operations;
mod proposals;
mod scale;
mod script;
mod sources;
mod tables;
#[cfg(test)]
mod tests;
mod world;

use std::io::Write;
use std::num::NonZeroUsize;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;

use anyhow::{anyhow, ensure};

pub use self::scale::upkeep;
use crate::checker::Summary;
use crate::scenario::{MAX_NODES, Scenario};

#[derive(clap::Args)]
pub struct Args {
    /// The first seed
    #[arg(long, value_name = "S", default_value_t = 1)]
    seed: u64,
    /// How many seeds to run, one after the other
    #[arg(long, value_name = "N", default_value_t = 1)]
    runs: u64,
    /// [default: the scenario's, or what the seed picks]
    #[arg(long, value_name = "N")]
    nodes: Option<NonZeroUsize>,
    /// Print the peers' own logs to standard error
    #[arg(long)]
    trace: bool,
    /// Without one, the seed picks apps and faults
    #[arg(value_name = "SCENARIO.toml")]
    scenario: Option<PathBuf>,
}

pub struct Run {
    pub timeline: Vec<String>,
    pub verdict: anyhow::Result<Summary>,
}

/// A panic anywhere is a broken promise too.
pub fn run(seed: u64, nodes: Option<usize>, scenario: Option<&Scenario>) -> Run {
    let mut world = match scenario {
        Some(scenario) => script::world(seed, nodes.unwrap_or(scenario.nodes), scenario),
        None => chaos::world(seed, nodes),
    };
    let verdict = catch_unwind(AssertUnwindSafe(|| {
        world.open()?;
        match scenario {
            Some(scenario) => script::play(&mut world, scenario)?,
            None => chaos::play(&mut world)?,
        }
        world.finale()
    }));
    Run { verdict: verdict.unwrap_or_else(|_| Err(anyhow!("a peer panicked"))), timeline: world.timeline }
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let (scenario, nodes) =
            (self.scenario.as_deref().map(Scenario::read).transpose()?, self.nodes.map(usize::from));
        ensure!(nodes.is_none_or(|nodes| nodes <= MAX_NODES), "there may be at most {MAX_NODES} nodes");
        if self.trace {
            tracing_subscriber::fmt().without_time().with_target(false).with_writer(std::io::stderr).init();
        }
        let (mut out, mut failures) = (std::io::stdout().lock(), 0);
        for seed in (0..self.runs).map(|run| self.seed.wrapping_add(run)) {
            let Run { timeline, verdict } = run(seed, nodes, scenario.as_ref());
            if self.runs == 1 {
                timeline.iter().try_for_each(|line| writeln!(out, "{line}"))?;
            }
            failures += u64::from(verdict.is_err());
            match verdict {
                Ok(summary) => writeln!(out, "seed {seed}: every promise held: {summary}")?,
                Err(error) => writeln!(out, "seed {seed}: FAILED: {error:#}")?,
            }
        }
        ensure!(failures == 0, "{failures} of {} runs failed; run a seed alone for its timeline", self.runs);
        Ok(())
    }
}
