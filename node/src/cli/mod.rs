//! The `dunlin` command.
//!
//! Data goes to standard output, and all else to standard error. The exit status is 0 when the work is done,
//! 1 when it was refused or failed, and 2 for wrong usage.

pub mod apps;
mod archives;
mod demo;
mod diff;
mod editing;
mod expect;
mod history;
mod infer;
pub mod inputs;
mod inquire;
mod limits;
mod lists;
mod merge;
pub mod node;
mod operate;
mod remote;
mod replay;
mod run;
mod send;
mod settings;
pub mod status;
mod tables;
mod tail;
pub mod terminal;
pub mod units;
mod visits;

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};
use dunlin_cluster::gossip::Role;

use crate::format::printable;
use crate::net::{ClusterKey, LinkFaults};
/// Batches are made on one thread and dropped on another, which the system's allocator does slowly.
pub use mimalloc::MiMalloc as Allocator;

/// Complex event processing on a cluster without a coordinator
#[derive(Parser)]
#[command(name = "dunlin", version, after_help = "To see it work, run `dunlin demo`.")]
enum Command {
    /// Start three nodes, overload one, and watch queries move without a result changing
    Demo,
    /// A node that ends with the demo
    #[command(hide = true)]
    DemoNode(node::Args),
    /// Run an app on files, with no cluster
    Run(run::Run),
    /// Report the errors in apps
    Check(run::Check),
    /// Run an app on files, and compare its results with the expected ones
    Test(expect::Args),
    /// Print a stream definition that fits a file
    Infer(infer::Args),
    /// Start a peer that runs queries
    Node(node::Args),
    /// Start a peer that takes requests and keeps the log, but runs no queries
    Dispatcher(node::Args),
    /// Create or update an app, or one of its queries
    Submit(apps::Submit),
    /// Show the results that an edit would add and remove, over the retained log
    Diff(diff::Args),
    /// Remove an app, or one of its queries
    Remove(apps::Remove),
    /// List the versions of an app, or print the text of one
    History(history::History),
    /// Go back to an earlier version of an app
    Rollback(history::Rollback),
    /// List the apps, or print the text of one
    Apps(lists::Apps),
    /// List the streams
    Streams(lists::Streams),
    /// Send events from files
    Send(send::Args),
    /// Replace the rows of a shared table with those of a file
    Load(tables::Load),
    /// List the shared tables
    Tables(tables::List),
    /// Print a stream
    Tail(tail::Args),
    /// Show the peers, the feeds and the latest moves
    Status(status::Status),
    /// List the queries and their owners
    Queries(status::Queries),
    /// Say why a query did or did not fire
    Why(inquire::Why),
    /// Show how the queries of a file, or one on the cluster, are run
    Explain(inquire::Explain),
    /// Read an app's table, window or aggregation
    Lookup(inquire::Lookup),
    /// Pause queries; they miss no event
    Pause(operate::Pause),
    /// Let paused queries go on
    Resume(operate::Pause),
    /// Move a query to a node
    Move(operate::Move),
    /// Have a peer hand over its queries and its share of the log
    Drain(operate::Drain),
    /// Say that a dead peer will not come back
    Forget(operate::Forget),
    /// Have the last keeper go on alone, after the others are lost for good
    Recover(operate::Recover),
    /// Save a feed's records, for `run --replay`
    Export(archives::Export),
    /// Save the apps, their state and the log
    Backup(archives::Backup),
    /// Make a data directory from a backup
    Restore(archives::Restore),
    /// Print a new cluster key
    Keygen {
        /// Print a token for the HTTP API instead
        #[arg(long)]
        token: bool,
    },
    /// Print a script that completes commands in a shell
    Completions { shell: clap_complete::Shell },
}

/// A failure whose causes have been printed already.
#[derive(Debug, thiserror::Error)]
#[error("failed")]
pub struct Reported;

pub fn main() -> ExitCode {
    exit_code(run(std::env::args_os().collect()))
}

/// Prints the error, if there is one.
pub fn exit_code(outcome: anyhow::Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    if !error.is::<Reported>() {
        terminal::say(format_args!("error: {}", printable(&format!("{error:#}"))));
    }
    ExitCode::FAILURE
}

/// The first argument is the program's name.
pub fn run(arguments: Vec<OsString>) -> anyhow::Result<()> {
    let mut matches = settings::matches(Command::command(), &arguments)?;
    execute(Command::from_arg_matches_mut(&mut matches).unwrap_or_else(|error| error.exit()))
}

fn execute(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Demo => demo::run(),
        Command::DemoNode(args) => {
            crate::supervise::obey_parent(|_| {});
            node::run(args, Role::Node, LinkFaults::default())
        }
        Command::Run(args) => args.run(),
        Command::Check(args) => args.run(),
        Command::Test(args) => args.run(),
        Command::Infer(args) => args.run(),
        Command::Node(args) => node::run(args, Role::Node, LinkFaults::default()),
        Command::Dispatcher(args) => node::run(args, Role::Dispatcher, LinkFaults::default()),
        Command::Submit(args) => args.run(),
        Command::Diff(args) => args.run(),
        Command::Remove(args) => args.run(),
        Command::History(args) => args.run(),
        Command::Rollback(args) => args.run(),
        Command::Apps(args) => args.run(),
        Command::Streams(args) => args.run(),
        Command::Send(args) => args.run(),
        Command::Load(args) => args.run(),
        Command::Tables(args) => args.run(),
        Command::Tail(args) => args.run(),
        Command::Status(args) => args.run(),
        Command::Queries(args) => args.run(),
        Command::Why(args) => args.run(),
        Command::Explain(args) => args.run(),
        Command::Lookup(args) => args.run(),
        Command::Pause(args) => args.run(true),
        Command::Resume(args) => args.run(false),
        Command::Move(args) => args.run(),
        Command::Drain(args) => args.run(),
        Command::Forget(args) => args.run(),
        Command::Recover(args) => args.run(),
        Command::Export(args) => args.run(),
        Command::Backup(args) => args.run(),
        Command::Restore(args) => args.run(),
        Command::Keygen { token } => {
            let key = ClusterKey::generate()?.reveal();
            let secret = if token { key.replacen("key", "token", 1) } else { key };
            Ok(writeln!(std::io::stdout(), "{secret}")?)
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "dunlin", &mut script);
            terminal::print(script)
        }
    }
}
