//! Reads and compiles an app's text; and `submit` and `remove`.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use dunlin_query::{App, Options, Setup};
use sha2::{Digest, Sha256};

use super::Reported;
use super::editing::{Condition, EditFlags, Target, report};
use super::remote::Remote;
use super::terminal::say;
use crate::api::MAX_APP_BYTES;
use crate::client::{ClientError, Finding};
use crate::format::{decode_text, printable};

pub struct AppText {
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

    /// Prints what a peer has found in the text.
    fn show(&self, level: &str, Finding { line, column, message, help, .. }: &Finding) {
        let help = help.as_ref().map(|help| format!(" ({help})")).unwrap_or_default();
        say(printable(&format!("{level}: {}, line {line}, column {column}: {message}{help}", self.origin)));
    }

    /// Prints the errors and warnings.
    pub fn compile(&self, options: Options, local_stores: bool) -> anyhow::Result<App> {
        let options = Options { fallback_name: self.fallback_name.clone(), ..options };
        let outcome =
            dunlin_query::compile_with(&self.text, &options, Setup { local_stores, ..Setup::default() });
        let diagnostics = outcome.as_ref().map_or_else(|errors| errors, App::warnings);
        if !diagnostics.is_empty() {
            say(diagnostics.render(&self.origin, &self.text).trim_end());
        }
        outcome.map_err(|_| Reported.into())
    }
}

#[derive(clap::Args)]
pub(super) struct StoreFlag {
    /// Keep the tables that have @store like any other. The outside store is neither read nor written
    #[arg(long)]
    pub local_stores: bool,
}

#[derive(clap::Args)]
pub(super) struct Submit {
    /// The app's SiddhiQL text, or - for standard input
    #[arg(value_name = "APP.siddhi", required_unless_present_any = ["text", "query"])]
    file: Option<PathBuf>,
    /// The text itself, which may use the cluster's streams without defining them
    #[arg(short = 'q', value_name = "TEXT", conflicts_with = "file")]
    text: Option<String>,
    /// The app's name [default: its @app:name, or else the file's stem]
    #[arg(long, value_name = "APP")]
    name: Option<String>,
    /// The text is only this query of the app that --name names. Without -q or a file, it is the same as -q
    #[arg(long, value_name = "NAME")]
    query: Option<String>,
    #[command(flatten)]
    flags: EditFlags,
    #[command(flatten)]
    condition: Condition,
    /// Refuse if the app exists, or with --query if the query does
    #[arg(long)]
    if_new: bool,
    #[command(flatten)]
    remote: Remote,
}

impl Submit {
    pub fn run(self) -> anyhow::Result<()> {
        let (source, query) = match (&self.file, self.text) {
            (Some(path), _) => (AppText::read(path)?, self.query),
            (None, Some(text)) => (AppText::typed(text), self.query),
            (None, None) => (AppText::typed(self.query.unwrap_or_default()), None),
        };
        let client = self.remote.client()?;
        let app = match (&query, self.name) {
            (Some(_), name) => name.context("--query needs the app's name; give it with --name")?,
            // The peer compiles it again. Here the errors can be shown in the user's own file.
            (None, name) => source
                .compile(
                    Options { name, streams: super::tables::borrowable(&client)?, ..Default::default() },
                    self.flags.stores.local_stores,
                )?
                .name()
                .into(),
        };
        let target = Target { app: &app, query: query.as_deref() };
        let headers = Vec::from_iter(
            self.condition.header().into_iter().chain(self.if_new.then(|| ("if-none-match", "*".into()))),
        );
        let answer = match target.edit(&client, Some(&source.text), &self.flags.parameters(), &headers) {
            Err(ClientError::Refused(problem)) if !problem.diagnostics.is_empty() => {
                problem.diagnostics.iter().for_each(|finding| source.show("error", finding));
                return Err(Reported.into());
            }
            answer => answer?,
        };
        answer.receipt.warnings.iter().filter(|_| query.is_some()).for_each(|it| source.show("warning", it));
        report(target, &answer, "is running");
        Ok(())
    }
}

#[derive(clap::Args)]
pub(super) struct Remove {
    #[arg(value_name = "APP[/QUERY]")]
    name: String,
    #[command(flatten)]
    condition: Condition,
    #[command(flatten)]
    remote: Remote,
}

impl Remove {
    pub fn run(self) -> anyhow::Result<()> {
        let (app, query) =
            self.name.split_once('/').map_or((&*self.name, None), |(app, query)| (app, Some(query)));
        ensure!(query != Some(""), "no query is named after the `/`");
        let (target, headers) = (Target { app, query }, Vec::from_iter(self.condition.header()));
        report(target, &target.edit(&self.remote.client()?, None, "", &headers)?, "is removed");
        Ok(())
    }
}
