//! `dunlin diff`

use std::path::PathBuf;
use std::time::Duration;

use dunlin_query::Options;
use ureq::http::Method;

use super::apps::AppText;
use super::remote::Remote;
use super::terminal::{counted, grouped, print, print_text, say, table, warn};
use crate::api::{DiffReport, Position};
use crate::client::{Call, escape};
use crate::diff::StreamDiff;
use crate::format::printable;

/// The answer comes only once the whole log has been read.
const PATIENCE: Duration = Duration::from_secs(3_600);

#[derive(clap::Args)]
pub(super) struct Args {
    /// The app's new text, or - for standard input
    #[arg(value_name = "APP.siddhi")]
    file: PathBuf,
    /// The app's name [default: its @app:name, or else the file's stem]
    #[arg(long, value_name = "APP")]
    name: Option<String>,
    /// Where in the log both texts start; a TIME is ISO 8601, or a duration back from now such as 2h
    #[arg(long, value_name = "start|OFFSET|TIME", default_value = "start")]
    from: Position,
    /// Print the peer's answer as it is
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let source = AppText::read(&self.file)?;
        // The peer compiles it again. Here the errors can be shown in the user's own file.
        let options = Options {
            name: self.name,
            streams: super::tables::borrowable(&self.remote.client()?)?,
            ..Default::default()
        };
        let name = source.compile(options, true)?.name().to_owned();
        let path = format!("/v1/apps/{}/diff?from={}", escape(&name), escape(&self.from.to_string()));
        let call = Call { body: source.text.as_bytes(), ..Call::slow(Method::POST, &path) };
        let client = self.remote.client_waiting(PATIENCE)?;
        if self.json { print(client.bytes(&call)?) } else { show(client.json(&call)?) }
    }
}

fn show(DiffReport { app, is_new, events, since, streams, warnings }: DiffReport) -> anyhow::Result<()> {
    warnings.iter().for_each(warn);
    if is_new {
        warn(format_args!("there is no app {app} yet, so all results are new"));
    }
    let row = |it: &StreamDiff| {
        let [before, after, added, removed] = [it.before, it.after, it.added, it.removed].map(grouped);
        [it.stream.clone(), before, after, added, removed]
    };
    print(table(["STREAM", ">BEFORE", ">AFTER", ">ADDED", ">REMOVED"], streams.iter().map(row)))?;
    for it in streams.iter().filter(|it| it.added + it.removed > 0) {
        let mut text = "\n".to_owned();
        for (sign, count, examples) in
            [('-', it.removed, &it.removed_examples), ('+', it.added, &it.added_examples)]
        {
            text.extend(examples.iter().map(|line| format!("{sign} {line}\n")));
            if let rest @ 1.. = count.saturating_sub(examples.len() as u64) {
                text += &format!("{sign} {} more in {}\n", grouped(rest), it.stream);
            }
        }
        print_text(&text)?;
    }
    let since = since.map(|time| format!(" since {}", printable(&time))).unwrap_or_default();
    let outcome = match streams.iter().fold((0, 0), |sum, it| (sum.0 + it.added, sum.1 + it.removed)) {
        (0, 0) => "no result would change".into(),
        (added, removed) => {
            format!("{} would appear, and {} would vanish", counted(added, "result"), grouped(removed))
        }
    };
    say(format_args!("over {}{since}, {outcome}", counted(events, "event")));
    Ok(())
}
