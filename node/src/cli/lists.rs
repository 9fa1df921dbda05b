//! `apps` and `streams`, and the flags that page a list.

use serde::Deserialize;

use super::remote::Remote;
use super::terminal::{counted, print, print_text, table};
use crate::client::shapes::StreamInfo;
use crate::client::{Operate, escape};

#[derive(clap::Args)]
pub(super) struct Page {
    /// Leave out the first so many
    #[arg(long, value_name = "N")]
    skip: Option<usize>,
    /// List at most so many
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

impl Page {
    /// A parameter with an empty value counts as none.
    pub fn path(&self, route: &str, search: Option<&str>) -> String {
        let [skip, limit] =
            [self.skip, self.limit].map(|count| count.map(|it| it.to_string()).unwrap_or_default());
        format!("{route}?search={}&skip={skip}&limit={limit}", escape(search.unwrap_or_default()))
    }
}

#[derive(clap::Args)]
pub(super) struct Apps {
    /// Print this app's text
    #[arg(conflicts_with_all = ["search", "skip", "limit"])]
    app: Option<String>,
    /// Only those whose name or state holds this text
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    #[command(flatten)]
    page: Page,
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

impl Apps {
    pub fn run(self) -> anyhow::Result<()> {
        let (client, list) = (self.remote.client()?, self.page.path("/v1/apps", self.search.as_deref()));
        let path = self.app.as_ref().map_or(list, |app| format!("/v1/apps/{}", escape(app)));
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

#[derive(clap::Args)]
pub(super) struct Streams {
    /// Only those whose STREAM or APP/STREAM holds this text
    search: Option<String>,
    #[command(flatten)]
    page: Page,
    /// Print the peer's answer as it is
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

impl Streams {
    pub fn run(self) -> anyhow::Result<()> {
        let (client, path) = (self.remote.client()?, self.page.path("/v1/streams", self.search.as_deref()));
        if self.json {
            return print(client.get_bytes(&path)?);
        }
        let row = |StreamInfo { name, app, attributes, removed, .. }| {
            let attributes: Vec<_> = attributes.iter().map(|it| format!("{} {}", it.name, it.ty)).collect();
            let note = if removed { " (its app is removed)" } else { "" };
            [app.map_or(name.clone(), |app| format!("{app}/{name}")), attributes.join(", ") + note]
        };
        print(table(["STREAM", "ATTRIBUTES"], client.get::<Vec<StreamInfo>>(&path)?.into_iter().map(row)))
    }
}
