//! `dunlin-testnet bench`: the speed of the engine on each workload, alone or beside others.

pub(crate) mod engine;
mod rivals;
mod whole;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::ValueEnum;
use clap::builder::{PossibleValue, PossibleValuesParser};
use dunlin::cli::terminal::{grouped, print, say};

use crate::workload::{Kind, USUAL_SIGNATURES, Workload};
use rivals::{Driver, Rival};
use whole::WholeRuns;

/// Each with its number of queries.
const SUITE: [(Kind, usize); 14] = [
    (Kind::Filter, 1),
    (Kind::Window, 1),
    (Kind::Groupby, 1),
    (Kind::Pattern, 1),
    (Kind::Join, 1),
    (Kind::Thesis, 1_000),
    (Kind::Thesis, 10_000),
    (Kind::Alerts, 10_000),
    (Kind::Alerts, 100_000),
    (Kind::Rules, 1_000),
    (Kind::Mixed, 100),
    (Kind::Sensors, 1_000),
    (Kind::Logins, 1_000),
    (Kind::Signatures, USUAL_SIGNATURES),
];
const FAMILY_RULES: usize = 1_000;
const FAMILIES: &str = "families";

/// Rivals get at most so many events, over and over. That is enough to fill the longest window.
const RIVAL_EVENTS: usize = 400 * 1_024;

#[derive(clap::Args)]
pub struct Args {
    /// [default: all]
    #[arg(value_parser = workload_names())]
    workloads: Vec<String>,
    /// For the workloads that have more than one [default: the suite's sizes]
    #[arg(long, value_name = "N")]
    queries: Option<NonZeroUsize>,
    /// [default: 1000000, and 100000 of the large events of signatures]
    #[arg(long, value_name = "N")]
    events: Option<NonZeroUsize>,
    /// The median of this many runs counts
    #[arg(long, value_name = "N", default_value = "3")]
    repeats: NonZeroUsize,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Spread the queries over this many, as a node does
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
    threads: u8,
    /// Also run these engines, which takes Maven and Java 17, or Cargo for rsigma
    #[arg(long, value_name = "ENGINES", value_delimiter = ',')]
    against: Vec<Rival>,
    /// Time whole runs of `dunlin run` in CPU seconds, and not the engine alone
    #[arg(long, conflicts_with_all = ["against", "threads"])]
    whole_runs: bool,
    /// The `dunlin` binary for those [default: the one built into this program]
    #[arg(long, value_name = "FILE", requires = "whole_runs")]
    program: Option<PathBuf>,
}

fn workload_names() -> PossibleValuesParser {
    let kinds = Kind::value_variants().iter().filter_map(Kind::to_possible_value);
    PossibleValuesParser::new(kinds.chain([PossibleValue::new(FAMILIES).help("All of the families")]))
}

impl Args {
    fn suite(&self) -> Vec<Workload> {
        let is_named = |kind: Kind| {
            self.workloads
                .iter()
                .any(|name| *name == kind.to_string() || (name == FAMILIES && kind.is_family()))
        };
        let all = SUITE.into_iter().chain(Kind::families().map(|kind| (kind, FAMILY_RULES)));
        let chosen = all.filter(|&(kind, _)| self.workloads.is_empty() || is_named(kind));
        let resize = |queries| self.queries.filter(|_| queries > 1).map_or(queries, usize::from);
        let mut cases: Vec<_> = chosen.map(|(kind, queries)| (kind, resize(queries))).collect();
        cases.dedup();
        cases.into_iter().map(|(kind, queries)| Workload { kind, queries, seed: self.seed }).collect()
    }

    fn events(&self, kind: Kind) -> usize {
        self.events.map_or(if kind == Kind::Signatures { 100_000 } else { 1_000_000 }, usize::from)
    }

    /// `testnet` is this program.
    pub fn run(self, testnet: &Path) -> anyhow::Result<()> {
        if self.program.is_none() {
            warn_of_debug_build();
        }
        let scratch = tempfile::tempdir()?;
        if !self.whole_runs {
            return self.run_engines(scratch.path());
        }
        let command = match &self.program {
            Some(path) => {
                vec![path.canonicalize().with_context(|| format!("cannot find {}", path.display()))?.into()]
            }
            None => vec![testnet.into(), "dunlin".into()],
        };
        let suite = self.suite().into_iter().map(|workload| (workload, self.events(workload.kind)));
        WholeRuns { command, repeats: self.repeats.get(), folder: scratch.path() }.report(suite)
    }

    fn run_engines(&self, scratch: &Path) -> anyhow::Result<()> {
        let build = |&rival: &Rival| {
            Driver::build(rival, scratch)
                .inspect_err(|why| say(format_args!("{rival} is missing: {why:#}")))
                .ok()
        };
        let drivers: Vec<_> = self.against.iter().filter_map(build).collect();
        print(format!(
            "{:15}{:>9}{:>10}{:>15}{:>15}\n",
            "WORKLOAD", "QUERIES", "LOAD", "RESULTS/EVENT", "EVENTS/S"
        ))?;
        let mut is_sound = drivers.len() == self.against.len();
        for workload in self.suite() {
            let events = self.events(workload.kind);
            let name = format!("{:15}{:>9}", workload.kind, grouped(workload.queries as u64));
            let ours = engine::measure(&workload, events, self.repeats.get(), self.threads.into())
                .context(workload.kind)?;
            let (load, rate) = (ours.load.as_millis(), grouped(ours.events_per_second as u64));
            print(format!("{name}{load:>7} ms{:>15.3}{rate:>15}\n", ours.results() as f64 / events as f64))?;
            if drivers.iter().any(|driver| driver.rival.runs(workload.kind)) {
                workload.write(events.min(RIVAL_EVENTS), scratch)?;
            }
            for driver in drivers.iter().filter(|driver| driver.rival.runs(workload.kind)) {
                is_sound &= compare(driver, workload.kind, &ours, scratch)?;
            }
        }
        ensure!(is_sound, "an engine is missing, failed, or gave other results");
        Ok(())
    }
}

/// Prints a rival's line, and returns false if it failed, or its results differ in number.
fn compare(driver: &Driver, kind: Kind, ours: &engine::Figures, workload: &Path) -> anyhow::Result<bool> {
    let theirs = match driver.measure(workload) {
        Ok(Ok(theirs)) => theirs,
        Ok(Err(limit)) => return print(format!("  {:8}{limit}\n", driver.rival)).map(|()| true),
        Err(why) => return print(format!("  {:8}failed: {why:#}\n", driver.rival)).map(|()| false),
    };
    let expected = ours.results_of(theirs.events).context("a rival ran events that there are not")?;
    // Siddhi lets some patterns of three steps complete after their `within`. Esper's count is the check there.
    let is_known_fault = (driver.rival, kind) == (Rival::Siddhi, Kind::Rules)
        && (expected..=expected + expected / 20).contains(&theirs.results);
    // A deviation that is exactly on its threshold comes out a little above or below it in Esper.
    let is_rounding = (driver.rival, kind) == (Rival::Esper, Kind::OwnKeyWindow)
        && theirs.results.abs_diff(expected) <= expected / 1_000;
    let agreement = if theirs.results == expected {
        "as ours".into()
    } else if is_known_fault {
        format!("and ours are {}, since it misses some time limits", grouped(expected))
    } else if is_rounding {
        format!("and ours are {}, since it rounds its deviations", grouped(expected))
    } else {
        format!("and OURS ARE {}", grouped(expected))
    };
    print(format!(
        "  {:47}{:>15}  Dunlin is {:.1}× as fast; {} results in {} events, {agreement}\n",
        driver.rival,
        grouped(theirs.events_per_second as u64),
        ours.events_per_second / theirs.events_per_second,
        grouped(theirs.results),
        grouped(theirs.events as u64),
    ))?;
    theirs.notes.iter().try_for_each(|note| print(format!("    {note}\n")))?;
    Ok(theirs.results == expected || is_known_fault || is_rounding)
}

pub(crate) fn warn_of_debug_build() {
    if cfg!(debug_assertions) {
        say("warning: this is a debug build; for true figures, use `cargo run --release -p dunlin-testnet`");
    }
}
