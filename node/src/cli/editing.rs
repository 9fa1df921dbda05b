//! What `submit`, `remove` and `rollback` share: their flags, their request, and their report.

use ureq::http::Method;

use super::terminal::{counted, say};
use crate::client::{Call, Client, ClientError, EditAnswer, EditState, escape};
use crate::format::printable;

const NAMED_QUERIES: usize = 10;

#[derive(clap::Args)]
pub(super) struct EditFlags {
    /// With `start`, new queries first read all that the log retains
    #[arg(long, value_parser = ["start", "end"], default_value = "end")]
    from: String,
}

impl EditFlags {
    /// Only those that are set, since a peer of an earlier release refuses a parameter that it does not know.
    pub fn parameters(&self) -> String {
        let all = [(self.from == "start", "from=start")];
        Vec::from_iter(all.into_iter().filter_map(|(is_set, parameter)| is_set.then_some(parameter)))
            .join("&")
    }
}

#[derive(clap::Args)]
pub(super) struct Condition {
    /// Refuse unless the app is still at this version
    #[arg(long, value_name = "N")]
    pub if_version: Option<u64>,
}

impl Condition {
    pub fn header(&self) -> Option<(&'static str, String)> {
        self.if_version.map(|number| ("if-match", format!("\"{number}\"")))
    }
}

/// An app, or one of its queries.
#[derive(Clone, Copy)]
pub(super) struct Target<'a> {
    pub app: &'a str,
    pub query: Option<&'a str>,
}

impl Target<'_> {
    /// Gives it this text, or without one removes it.
    pub fn edit(
        self,
        client: &Client,
        text: Option<&str>,
        parameters: &str,
        headers: &[(&str, String)],
    ) -> Result<EditAnswer, ClientError> {
        let query = self.query.map(|query| format!("/queries/{}", escape(query))).unwrap_or_default();
        let path = format!("/v1/apps/{}{query}?{parameters}", escape(self.app));
        let method = if text.is_some() { Method::PUT } else { Method::DELETE };
        let headers = &Vec::from_iter(headers.iter().map(|(name, value)| (*name, value.as_str())));
        client.json(&Call { body: text.unwrap_or_default().as_bytes(), headers, ..Call::slow(method, &path) })
    }
}

pub(super) fn report(
    target: Target<'_>,
    EditAnswer { receipt, stopped_queries, .. }: &EditAnswer,
    outcome: &str,
) {
    let name = target.query.map_or(target.app.into(), |query| format!("{}/{query}", target.app));
    let app = printable(&name);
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
