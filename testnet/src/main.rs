//! The `dunlin-testnet` command.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use dunlin_testnet::workload::{Kind, Workload};
use dunlin_testnet::{bench, measure, real};

/// Workloads, benchmarks and test clusters for Dunlin
#[derive(Parser)]
#[command(name = "dunlin-testnet", version)]
enum Command {
    /// Start real peers on loopback, with a prompt for faults
    Up(real::Up),
    /// Play a scenario on real peers, and check every promise
    Run(real::Run),
    /// Upgrade real peers from an older release, one by one under traffic, and check every promise
    Upgrade(real::Upgrade),
    /// A node whose links can be cut
    #[command(hide = true)]
    Peer(Box<dunlin::cli::node::Args>),
    /// Write a workload as app.siddhi and events.jsonl
    Generate {
        workload: Kind,
        /// For the workloads that have more than one
        #[arg(long, value_name = "N", default_value = "1000")]
        queries: NonZeroUsize,
        #[arg(long, value_name = "N", default_value_t = 1_000_000)]
        events: usize,
        #[arg(long, default_value_t = 1)]
        seed: u64,
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
    },
    /// Measure the engine alone, on one thread
    Bench(bench::Args),
    /// List the random shapes of rules whose cost grows with their number
    Cliffs(dunlin_testnet::cliffs::Args),
    /// Measure how plans of patterns adapt, and the memory of partitions
    #[command(subcommand)]
    Patterns(dunlin_testnet::patterns::Args),
    /// Compare the engine with the real Siddhi on random apps, which takes Maven and Java 17
    Differential(dunlin_testnet::differential::Args),
    /// Measure a real cluster: its recovery, its footprint and its speed
    Measure(measure::Args),
    /// Run the experiments of the papers, and write an HTML report
    Experiments(dunlin_testnet::experiments::Args),
    /// The `dunlin` command, so that measurements need no second binary
    #[command(hide = true)]
    Dunlin {
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Load so many alerts, and say what that took
    #[command(hide = true)]
    Load { queries: usize },
    /// Run clusters under virtual time and random faults, and check every promise
    Sim(dunlin_testnet::sim::Args),
}

#[global_allocator]
static ALLOCATOR: dunlin::cli::Allocator = dunlin::cli::Allocator;

fn main() -> ExitCode {
    dunlin::cli::exit_code(execute(Command::parse()))
}

fn execute(command: Command) -> anyhow::Result<()> {
    let program = std::env::current_exe()?;
    match command {
        Command::Up(args) => args.run(&program),
        Command::Run(args) => args.run(&program),
        Command::Upgrade(args) => args.run(&program),
        Command::Peer(args) => real::run_peer(*args),
        Command::Experiments(args) => args.run(&program),
        Command::Dunlin { arguments } => dunlin::cli::run([vec!["dunlin".into()], arguments].concat()),
        Command::Load { queries } => measure::load(queries),
        Command::Measure(args) => args.run(&program),
        Command::Generate { workload, queries, events, seed, out } => {
            Workload { kind: workload, queries: queries.get(), seed }.write(events, &out)
        }
        Command::Bench(args) => args.run(&program),
        Command::Cliffs(args) => args.run(),
        Command::Patterns(args) => args.run(),
        Command::Differential(args) => args.run(),
        Command::Sim(args) => args.run(),
    }
}
