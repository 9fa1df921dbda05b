//! The named tokens, from a file that is read again whenever it changes.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use serde::Deserialize;
use tokio::sync::watch;

use super::guard::Token;
use crate::format::{decode_text, printable, quote};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_NAME_BYTES: usize = 64;
/// What the history calls `--token` and `--read-token`.
pub(super) const RESERVED_NAMES: [&str; 2] = ["full", "read-only"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Right {
    Read,
    Send,
    Edit,
    /// Sources and sinks use the peer's hosts, folders and credentials, which no prefix divides between teams.
    Connect,
}

/// The names that begin with any of these.
#[derive(Debug, Default, PartialEq, Deserialize)]
pub(super) struct Prefixes(Vec<String>);

impl Prefixes {
    /// A `*` at the end is allowed for clarity.
    pub fn cover(&self, name: &str) -> bool {
        self.0.iter().any(|prefix| name.starts_with(prefix.strip_suffix('*').unwrap_or(prefix)))
    }
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(super) struct Team {
    #[serde(skip)]
    pub name: Arc<str>,
    /// Emptied once it is hashed.
    token: String,
    pub may: BTreeSet<Right>,
    #[serde(default)]
    pub apps: Prefixes,
    /// Of cluster-wide streams and shared tables.
    #[serde(default)]
    pub streams: Prefixes,
    #[serde(default)]
    pub read_only_streams: Prefixes,
}

/// By the hash of the token, so the time that a search takes tells nothing about any.
pub(super) type Table = BTreeMap<Token, Arc<Team>>;

#[derive(Clone, Debug)]
pub struct Teams(pub(super) watch::Receiver<Table>);

fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is larger than {} MiB", MAX_FILE_BYTES >> 20);
    Ok(bytes)
}

fn parse(bytes: &[u8]) -> anyhow::Result<Table> {
    let text = decode_text(bytes).map_err(anyhow::Error::msg)?;
    // The parser quotes the line, and a value of the wrong type. Either may be a secret.
    let teams: BTreeMap<String, Team> = toml::from_str(&text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let message = match error.message().rsplit_once(", expected ") {
            Some((_, expected)) => format!("expected {expected}"),
            None => error.message().into(),
        };
        anyhow!(
            "line {}: {}",
            1 + before.matches('\n').count(),
            message.replace("struct Team", "a [NAME] first")
        )
    })?;
    let mut table = Table::new();
    for (name, mut team) in teams {
        let is_name = (1..=MAX_NAME_BYTES).contains(&name.len()) && printable(&name) == name;
        ensure!(is_name, "a token's name has 1 to {MAX_NAME_BYTES} bytes, and no control characters");
        ensure!(!RESERVED_NAMES.contains(&&*name), "the name {} is taken by a flag's token", quote(&name));
        let token =
            std::mem::take(&mut team.token).parse().with_context(|| format!("in {}", quote(&name)))?;
        if let Some(other) = table.insert(token, Arc::new(Team { name: name.as_str().into(), ..team })) {
            anyhow::bail!("{} and {} have the same token", quote(&other.name), quote(&name));
        }
    }
    Ok(table)
}

impl Teams {
    /// Reads the file, and follows it for as long as the value or a clone lives.
    pub fn watch(path: &Path) -> anyhow::Result<Self> {
        let (path, first) = (path.to_owned(), read(path)?);
        let (sender, receiver) = watch::channel(parse(&first)?);
        let (mut seen, mut taken) = (Ok(first.clone()), Ok(first));
        std::thread::Builder::new().name("tokens".into()).spawn(move || {
            while !sender.is_closed() {
                std::thread::sleep(POLL_INTERVAL);
                let now = read(&path).map_err(|error| error.to_string());
                // A file that is being written is left until it has stayed the same for a moment.
                if std::mem::replace(&mut seen, now) != seen || seen == taken {
                    continue;
                }
                taken = seen.clone();
                match taken.clone().map_err(anyhow::Error::msg).and_then(|bytes| parse(&bytes)) {
                    Ok(table) => {
                        tracing::info!("read {} named tokens from {}", table.len(), path.display());
                        sender.send_replace(table);
                    }
                    Err(error) => tracing::warn!(
                        "cannot use {}, so the tokens stay as they were: {error:#}",
                        path.display()
                    ),
                }
            }
        })?;
        Ok(Self(receiver))
    }
}
