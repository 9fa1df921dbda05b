//! `dunlin why`, `dunlin explain` and `dunlin lookup`

use dunlin_protocol::UnitId;

use super::operate::QueryName;
use super::remote::Remote;
use super::run::Job;
use super::terminal::{counted, print, print_text, warn};
use crate::api::QueryReport;
use crate::client::{Operate, escape};
use crate::format::{OutputFormat, Presenter};

#[derive(clap::Args)]
pub(super) struct Why {
    #[arg(value_name = "APP/QUERY")]
    query: QueryName,
    /// Print the peer's answer as it is
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

impl Why {
    pub fn run(self) -> anyhow::Result<()> {
        if self.json {
            return print(self.remote.client()?.get_bytes(&path_of(&self.query))?);
        }
        report(&self.remote, &self.query)
    }
}

fn path_of(QueryName { app, query }: &QueryName) -> String {
    format!("/v1/apps/{}/queries/{}", escape(app), escape(query))
}

fn report(remote: &Remote, name @ QueryName { app, query }: &QueryName) -> anyhow::Result<()> {
    let QueryReport { status, text, events, last_results, explanation, rejected, warnings, .. } =
        remote.client()?.get(&path_of(name))?;
    warnings.iter().for_each(warn);
    let last_results = last_results.unwrap_or_default();
    let owner = status.owner.as_deref().unwrap_or("no node");
    // Each kind of connector counts its lag in a unit of its own.
    let lag = match status.connector {
        Some(_) => format!("with a lag of {}", status.lag),
        None => counted(status.lag, "offset") + " behind",
    };
    let mut details = status.reason.map(|reason| reason + "\n").unwrap_or_default();
    details.extend(text.map(|text| format!("\n{text}\n\n")));
    for (stream, count) in events {
        details += &format!("{stream} has had {} since it started\n", counted(count, "event"));
    }
    if let Some(results) = status.results {
        details += &format!("its unit has committed {} since it started\n", counted(results, "result"));
    }
    details += &explanation.unwrap_or_default();
    for it in rejected {
        details += &format!(
            "rejected: {} for {}, the last because {}\n",
            counted(it.rows, "row"),
            it.stream,
            it.last_cause
        );
    }
    details.extend((!last_results.is_empty()).then_some("its last results:\n"));
    details.extend(last_results.iter().map(|result| format!("  {result}\n")));
    print_text(&format!("{app}/{query}: {} on {owner}, {lag}\n{details}", status.state))
}

#[derive(clap::Args)]
#[command(mut_args = describe_target)]
pub(super) struct Explain {
    #[command(flatten)]
    job: Job,
    #[command(flatten)]
    remote: Remote,
}

/// Input is optional here.
fn describe_target(arg: clap::Arg) -> clap::Arg {
    match arg.is_positional() {
        true => arg.value_name("APP.siddhi|APP/QUERY").help("An app's file, or a query on the cluster"),
        false => arg.required(false),
    }
}

impl Explain {
    pub fn run(self) -> anyhow::Result<()> {
        let named = self
            .job
            .app
            .as_deref()
            .filter(|path| !path.exists() && path.extension().is_none_or(|end| end != "siddhi"));
        if let Some(query) = named.and_then(|path| path.to_str()?.parse().ok()) {
            return report(&self.remote, &query);
        }
        let app = self.job.compile()?;
        self.job.run(
            &app,
            false,
            |_| Ok(()),
            |run| {
                let explanations =
                    (0..app.units().len()).filter_map(|unit| run.engine.explain(UnitId(unit as u64)));
                explanations.map(|explanation| explanation.to_string()).try_for_each(|text| print_text(&text))
            },
        )
    }
}

#[derive(clap::Args)]
pub(super) struct Lookup {
    app: String,
    /// Such as 'from Prices on price > 10 select symbol'
    query: String,
    /// How rows are printed
    #[arg(long, value_enum, default_value_t)]
    format: OutputFormat,
    #[command(flatten)]
    remote: Remote,
}

impl Lookup {
    pub fn run(self) -> anyhow::Result<()> {
        let path = format!("/v1/apps/{}/rows?query={}", escape(&self.app), escape(&self.query));
        print(Presenter::new(self.format).present(&self.remote.client()?.get_bytes(&path)?)?)
    }
}
