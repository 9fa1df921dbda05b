//! Reads and compiles an app's text; and `submit`, `remove` and `apps`.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use dunlin_query::{App, Options};
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::Reported;
use super::remote::Remote;
use super::terminal::{counted, print, print_text, say, table};
use crate::api::MAX_APP_BYTES;
use crate::client::{EditAnswer, EditState, Operate, escape};
use crate::format::{decode_text, printable};

const NAMED_QUERIES: usize = 10;

pub(super) struct AppText {
    /// What messages call it.
    origin: String,
    fallback_name: String,
    pub text: String,
}

impl AppText {
    /// `-` is standard input.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let read = || -> anyhow::Result<String> {
            let mut bytes = Vec::new();
            super::inputs::open(path)?.take(MAX_APP_BYTES as u64 + 1).read_to_end(&mut bytes)?;
            ensure!(bytes.len() <= MAX_APP_BYTES, "it is larger than {} MiB", MAX_APP_BYTES >> 20);
            Ok(decode_text(&bytes).map_err(anyhow::Error::msg)?.into_owned())
        };
        let origin = super::inputs::label(path);
        let text = read().with_context(|| format!("cannot read {origin}"))?;
        Ok(match path.file_stem().filter(|&stem| stem != "-") {
            Some(stem) => Self { origin, fallback_name: stem.to_string_lossy().into(), text },
            None => Self { origin, ..Self::typed(text) },
        })
    }

    /// An app for `-q`. Its name is a hash of its text, so that submitting it twice changes nothing.
    fn typed(text: String) -> Self {
        let hash: String =
            Sha256::digest(text.trim())[..4].iter().map(|byte| format!("{byte:02x}")).collect();
        Self { origin: "the query".into(), fallback_name: format!("query-{hash}"), text }
    }

    /// Prints the errors and warnings.
    pub fn compile(&self, options: Options) -> anyhow::Result<App> {
        let options = Options { fallback_name: self.fallback_name.clone(), ..options };
        let outcome = dunlin_query::compile(&self.text, &options);
        let diagnostics = outcome.as_ref().map_or_else(|errors| errors, App::warnings);
        if !diagnostics.is_empty() {
            say(diagnostics.render(&self.origin, &self.text).trim_end());
        }
        outcome.map_err(|_| Reported.into())
    }
}

#[derive(clap::Args)]
pub(super) struct Submit {
    /// The app's SiddhiQL text, or - for standard input
    #[arg(value_name = "APP.siddhi", required_unless_present = "query")]
    file: Option<PathBuf>,
    /// The text itself, which may use the cluster's streams without defining them
    #[arg(short, long, value_name = "TEXT", conflicts_with = "file")]
    query: Option<String>,
    /// The app's name [default: its @app:name, or else the file's stem]
    #[arg(long, value_name = "APP")]
    name: Option<String>,
    /// With `start`, new queries first read all that the log retains
    #[arg(long, value_parser = ["start", "end"], default_value = "end")]
    from: String,
    #[command(flatten)]
    remote: Remote,
}

impl Submit {
    pub fn run(self) -> anyhow::Result<()> {
        let source = match &self.file {
            Some(path) => AppText::read(path)?,
            None => AppText::typed(self.query.unwrap_or_default()),
        };
        let client = self.remote.client()?;
        // The peer compiles it again. Here the errors can be shown in the user's own file.
        let options = Options { name: self.name, streams: client.streams()?, ..Default::default() };
        let name = source.compile(options)?.name().to_owned();
        report(&client.edit(&name, Some(&source.text), self.from == "start")?, "is running");
        Ok(())
    }
}

#[derive(clap::Args)]
pub(super) struct Remove {
    app: String,
    #[command(flatten)]
    remote: Remote,
}

impl Remove {
    pub fn run(self) -> anyhow::Result<()> {
        report(&self.remote.client()?.edit(&self.app, None, false)?, "is removed");
        Ok(())
    }
}

fn report(EditAnswer { receipt, stopped_queries }: &EditAnswer, outcome: &str) {
    let app = printable(&receipt.app);
    if receipt.state == EditState::Pending {
        return say(format_args!(
            "{app} is pending: this peer is cut off, and passes the change on when it is back"
        ));
    }
    let figures = [(receipt.started, "started"), (receipt.kept, "kept"), (receipt.stopped, "stopped")];
    let figures = figures.into_iter().filter(|&(count, _)| count > 0);
    let figures: String =
        figures.map(|(count, fate)| format!("; {} {fate}", counted(count, "query"))).collect();
    say(format_args!("{app} {outcome}{figures}"));
    let list = |names: &[String], count: usize| {
        let rest = if count > NAMED_QUERIES {
            format!(" and {} more", count - NAMED_QUERIES)
        } else {
            String::new()
        };
        printable(&names[..names.len().min(NAMED_QUERIES)].join(", ")).into_owned() + &rest
    };
    if receipt.started > 0 && receipt.kept > 0 {
        say(format_args!("started afresh: {}", list(&receipt.started_queries, receipt.started)));
        say(format_args!("kept their state: {}", list(&receipt.kept_queries, receipt.kept)));
    }
    if !stopped_queries.is_empty() {
        say(format_args!("dropped the state of: {}", list(stopped_queries, receipt.stopped)));
    }
}

#[derive(clap::Args)]
pub(super) struct List {
    /// Print this app's text
    app: Option<String>,
    /// Print the peer's answer as it is
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Deserialize)]
struct Listed {
    name: String,
    queries: usize,
    state: String,
    reason: Option<String>,
    conflicts: Vec<String>,
    #[serde(default)]
    text: String,
}

impl List {
    pub fn run(self) -> anyhow::Result<()> {
        let client = self.remote.client()?;
        let path = self.app.as_ref().map_or("/v1/apps".into(), |app| format!("/v1/apps/{}", escape(app)));
        if self.json {
            return print(client.get_bytes(&path)?);
        }
        if self.app.is_some() {
            return print_text(&client.get::<Listed>(&path)?.text);
        }
        let row = |app: Listed| {
            let lost = || {
                format!("{} lost to this text; see --json", counted(app.conflicts.len(), "concurrent edit"))
            };
            let note = app.reason.clone().or_else(|| (!app.conflicts.is_empty()).then(lost));
            [app.name, app.state, app.queries.to_string(), note.unwrap_or_default()]
        };
        print(table(["APP", "STATE", ">QUERIES", ""], client.get::<Vec<Listed>>(&path)?.into_iter().map(row)))
    }
}
