//! `history` and `rollback`.

use anyhow::Context;
use serde::Deserialize;

use super::editing::{Condition, EditFlags, Target, report};
use super::remote::Remote;
use super::terminal::{print, print_text, table};
use crate::api::VersionInfo;
use crate::client::{Client, ClientError, Operate, escape};

#[derive(Deserialize)]
struct Shown {
    text: String,
}

fn path_of(app: &str, version: Option<u64>) -> String {
    let rest = version.map_or("/versions".into(), |number| format!("?version={number}"));
    format!("/v1/apps/{}{rest}", escape(app))
}

fn text_of(client: &Client, app: &str, version: u64) -> Result<String, ClientError> {
    client.get(&path_of(app, Some(version))).map(|Shown { text }| text)
}

#[derive(clap::Args)]
pub(super) struct History {
    app: String,
    /// Print the text of this version
    version: Option<u64>,
    /// Print the peer's answer as it is
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

impl History {
    pub fn run(self) -> anyhow::Result<()> {
        let (client, path) = (self.remote.client()?, path_of(&self.app, self.version));
        if self.json {
            return print(client.get_bytes(&path)?);
        }
        if let Some(version) = self.version {
            return print_text(&text_of(&client, &self.app, version)?);
        }
        let row = |VersionInfo { version, ts, token, change, query, queries }| {
            let time =
                ts.and_then(|ts| jiff::Timestamp::from_millisecond(ts).ok()).map(|time| format!("{time:.0}"));
            let change = query
                .map_or(change.clone(), |query| format!("{} {query}", change.trim_end_matches("-query")));
            let [time, token, queries] =
                [time, token, queries.map(|count| count.to_string())].map(|cell| cell.unwrap_or("-".into()));
            [version.to_string(), time, token, queries, change]
        };
        let versions: Vec<VersionInfo> = client.get(&path)?;
        print(table([">VERSION", "AT", "TOKEN", ">QUERIES", "CHANGE"], versions.into_iter().map(row)))
    }
}

#[derive(clap::Args)]
pub(super) struct Rollback {
    app: String,
    /// The version whose text to submit [default: the last one with another text]
    version: Option<u64>,
    #[command(flatten)]
    flags: EditFlags,
    #[command(flatten)]
    condition: Condition,
    #[command(flatten)]
    remote: Remote,
}

impl Rollback {
    pub fn run(mut self) -> anyhow::Result<()> {
        let (client, app) = (self.remote.client()?, &self.app);
        let (version, text) = match self.version {
            Some(version) => (version, text_of(&client, app, version)?),
            None => {
                let versions: Vec<VersionInfo> = client.get(&path_of(app, None))?;
                let mut texts =
                    versions.iter().rev().map(|it| Ok((it.version, text_of(&client, app, it.version)?)));
                let none = "the app has no earlier version with another text; see `dunlin history`";
                let (present, text) = texts.next().context(none)??;
                // After a further edit, another version would be the one before.
                self.condition.if_version.get_or_insert(present);
                texts
                    .find(|it: &anyhow::Result<_>| !it.as_ref().is_ok_and(|(_, other)| *other == text))
                    .context(none)??
            }
        };
        let (target, headers) = (Target { app, query: None }, Vec::from_iter(self.condition.header()));
        let answer = target.edit(&client, Some(&text), &self.flags.parameters(), &headers)?;
        report(target, &answer, &format!("is running the text of version {version}"));
        Ok(())
    }
}
