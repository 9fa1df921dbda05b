//! An operator's commands. Each returns when it is done.

use super::remote::Remote;
use super::terminal::say;
use crate::client::{Operate, escape};
use crate::format::printable;
use crate::peer::request::Recovery;

#[derive(Clone)]
pub(super) struct QueryName {
    pub app: String,
    pub query: String,
}

impl std::str::FromStr for QueryName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (app, query) =
            text.split_once('/').ok_or("expected APP/QUERY, as `dunlin queries` lists them")?;
        Ok(Self { app: app.into(), query: query.into() })
    }
}

#[derive(clap::Args)]
pub(super) struct Move {
    /// The queries that share state with it move too
    #[arg(value_name = "APP/QUERY")]
    query: QueryName,
    /// The node's name, as `dunlin status` shows it
    node: String,
    #[command(flatten)]
    remote: Remote,
}

impl Move {
    pub fn run(self) -> anyhow::Result<()> {
        let QueryName { app, query } = &self.query;
        self.remote.client()?.move_query(app, query, &self.node)?;
        say(printable(&format!("{app}/{query} runs on {}", self.node)));
        Ok(())
    }
}

#[derive(clap::Args)]
pub(super) struct Drain {
    /// The peer's name, as `dunlin status` shows it
    node: String,
    #[command(flatten)]
    remote: Remote,
}

impl Drain {
    pub fn run(self) -> anyhow::Result<()> {
        self.remote.client()?.drain(&self.node)?;
        say(format_args!("{} is drained, and can be stopped", printable(&self.node)));
        Ok(())
    }
}

#[derive(clap::Args)]
pub(super) struct Forget {
    /// The dead peer's name, as `dunlin status` shows it
    #[arg(value_name = "PEER")]
    name: String,
    #[command(flatten)]
    remote: Remote,
}

impl Forget {
    pub fn run(self) -> anyhow::Result<()> {
        self.remote.client()?.forget(&self.name)?;
        say(format_args!("{} is forgotten; wipe its data before it starts again", printable(&self.name)));
        Ok(())
    }
}

#[derive(clap::Args)]
pub(super) struct Recover {
    /// Do it. Without this, the command only says what would be lost
    #[arg(long)]
    confirm: bool,
    #[command(flatten)]
    remote: Remote,
}

impl Recover {
    pub fn run(self) -> anyhow::Result<()> {
        let Recovery { lost, end, safe_until, done } = self.remote.client()?.recover(self.confirm)?;
        let lost = printable(&lost.join(" and ")).into_owned();
        let time = jiff::Timestamp::from_millisecond(safe_until).unwrap_or_default();
        say(format_args!(
            "This keeper holds the log up to offset {end}, which is all that was committed until {time:.3}.\n\
             Whatever {lost} committed after that is lost, and they must never start again with their data."
        ));
        anyhow::ensure!(done, "nothing was changed; if they are gone for good, repeat this with --confirm");
        say("The feed goes on. Start new peers to protect it again.");
        Ok(())
    }
}

#[derive(clap::Args)]
pub(super) struct Pause {
    /// A whole app, or a query with those that share its state
    #[arg(value_name = "APP[/QUERY]")]
    name: String,
    #[command(flatten)]
    remote: Remote,
}

impl Pause {
    pub fn run(self, paused: bool) -> anyhow::Result<()> {
        let (app, query) = self.name.split_once('/').unwrap_or((&self.name, ""));
        let (verb, outcome) = match paused {
            true => ("pause", "is paused; the log keeps its events, and grows, until `dunlin resume`"),
            false => ("resume", "goes on from where it stood"),
        };
        self.remote.client()?.command(&format!("/v1/apps/{}/{verb}?query={}", escape(app), escape(query)))?;
        say(format_args!("{} {outcome}", printable(&self.name)));
        Ok(())
    }
}
