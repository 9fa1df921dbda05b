//! `dunlin send`

use std::collections::BTreeSet;

use anyhow::Context;

use super::inputs::{InputName, Inputs};
use super::remote::Remote;
use super::terminal::{Progress, counted, say, warn};
use super::units::FOR_EVER;
use crate::client::{Producer, SendState};
use crate::format::{ReadOptions, Streams};

#[derive(clap::Args)]
pub(super) struct Args {
    /// JSON or a table; - is standard input. Several are merged by time
    #[arg(value_name = "[STREAM=]FILE", required = true)]
    files: Vec<InputName>,
    /// Wait for the commit, however long the peer is cut off
    #[arg(long)]
    no_spool: bool,
    #[command(flatten)]
    read: ReadOptions,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Default)]
struct Tally {
    committed: usize,
    spooled: usize,
}

impl std::fmt::Display for Tally {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (committed, spooled) = (counted(self.committed, "event"), counted(self.spooled, "event"));
        match self {
            Self { spooled: 0, .. } => write!(f, "{committed} committed"),
            Self { committed: 0, .. } => write!(f, "{spooled} spooled on a peer that is cut off"),
            _ => write!(f, "{committed} committed, and {spooled} spooled on a peer that is cut off"),
        }
    }
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let client =
            if self.no_spool { self.remote.client_waiting(FOR_EVER)? } else { self.remote.client()? };
        let mut inputs = Inputs::open(&self.files, Streams::new(&client.streams()?), &self.read)?;
        let mut tally = Tally::default();
        send_all(&mut inputs, Producer::new(client, !self.no_spool)?, &mut tally)
            .with_context(|| format!("stopped with {tally}"))?;
        say(tally);
        inputs.finish()
    }
}

fn send_all(inputs: &mut Inputs, mut producer: Producer, tally: &mut Tally) -> anyhow::Result<()> {
    let (mut progress, mut clock_lines, mut warned) = (Progress::new(true), 0, BTreeSet::new());
    while let Some(chunk) = inputs.next(FOR_EVER)? {
        clock_lines += usize::from(chunk.clock.is_some());
        if !chunk.events.is_empty() {
            let receipt = producer.send(&chunk.events)?;
            let news = receipt.warnings.iter().filter(|&warning| warned.insert(warning.clone()));
            news.for_each(warn);
            match receipt.state {
                SendState::Committed => tally.committed += chunk.events.len(),
                SendState::Spooled => tally.spooled += chunk.events.len(),
            }
            progress.add(chunk.events.len());
        }
    }
    if clock_lines > 0 {
        warn(format_args!(
            "{} skipped: a time alone moves no clock on a cluster",
            counted(clock_lines, "line")
        ));
    }
    Ok(())
}
