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
mod rehearsal;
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
use crate::rehearsal::Rehearsal;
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
    /// For a scenario with apps: write the timeline and the results as a page
    #[arg(long, value_name = "FILE.html", requires = "scenario", conflicts_with = "runs")]
    report: Option<PathBuf>,
    /// Without one, the seed picks apps and faults
    #[arg(value_name = "SCENARIO.toml")]
    scenario: Option<PathBuf>,
}

pub struct Run {
    pub timeline: Vec<String>,
    pub verdict: anyhow::Result<Summary>,
    pub rehearsal: Option<Rehearsal>,
}

/// A panic anywhere is a broken promise too.
pub fn run(seed: u64, nodes: Option<usize>, scenario: Option<&Scenario>) -> Run {
    run_with(seed, nodes, scenario, None)
}

fn run_with(
    seed: u64,
    nodes: Option<usize>,
    scenario: Option<&Scenario>,
    rehearsal: Option<Rehearsal>,
) -> Run {
    let mut world = match scenario {
        Some(scenario) => script::world(seed, nodes.unwrap_or(scenario.nodes), scenario),
        None => chaos::world(seed, nodes),
    };
    world.rehearsal = rehearsal;
    let verdict = catch_unwind(AssertUnwindSafe(|| {
        world.open()?;
        match scenario {
            Some(scenario) => script::play(&mut world, &scenario.steps)?,
            None => chaos::play(&mut world)?,
        }
        world.finale()
    }));
    Run {
        verdict: verdict.unwrap_or_else(|_| Err(anyhow!("a peer panicked"))),
        timeline: world.timeline,
        rehearsal: world.rehearsal,
    }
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
            let page = self.report.as_deref();
            let rehearsal = scenario.as_ref().map_or(Ok(None), |it| Rehearsal::prepare(it, page))?;
            let Run { timeline, verdict, rehearsal } = run_with(seed, nodes, scenario.as_ref(), rehearsal);
            if self.runs == 1 {
                timeline.iter().try_for_each(|line| writeln!(out, "{line}"))?;
            }
            failures += u64::from(verdict.is_err());
            match verdict {
                Ok(summary) => {
                    writeln!(out, "seed {seed}: every promise held: {summary}")?;
                    if let Some(rehearsal) = rehearsal {
                        let verdict = format!("Every promise held, under virtual time: {summary}.");
                        write!(out, "{}", rehearsal.report(&verdict, page)?)?;
                    }
                }
                Err(error) => writeln!(out, "seed {seed}: FAILED: {error:#}")?,
            }
        }
        ensure!(failures == 0, "{failures} of {} runs failed; run a seed alone for its timeline", self.runs);
        Ok(())
    }
}
