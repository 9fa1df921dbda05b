//! What `submit`, `remove` and `rollback` share: their flags, their request, and their report.

use ureq::http::Method;

use super::apps::StoreFlag;
use super::terminal::{counted, say};
use crate::client::{Call, Client, ClientError, EditAnswer, EditState, escape};
use crate::format::printable;

const NAMED_QUERIES: usize = 10;

#[derive(clap::Args)]
pub(super) struct EditFlags {
    /// With `start`, new queries first read all that the log retains
    #[arg(long, value_parser = ["start", "end"], default_value = "end")]
    from: String,
    /// Change nothing, and say what the edit would do
    #[arg(long)]
    dry_run: bool,
    /// Refuse if any query that goes on would lose its state
    #[arg(long)]
    keep_state: bool,
    /// Build the state of new and reset queries from the retained log, without giving those old results
    #[arg(long)]
    warm: bool,
    #[command(flatten)]
    pub stores: StoreFlag,
}

impl EditFlags {
    /// Only those that are set, since a peer of an earlier release refuses a parameter that it does not know.
    pub fn parameters(&self) -> String {
        let all = [
            (self.from == "start", "from=start"),
            (self.dry_run, "dry-run=true"),
            (self.keep_state, "keep-state=true"),
            (self.warm, "warm=true"),
            (self.stores.local_stores, "local-stores=true"),
        ];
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

/// `outcome` is what the target now is, such as "is running".
pub(super) fn report(target: Target<'_>, answer: &EditAnswer, outcome: &str) {
    let EditAnswer {
        receipt, stopped_queries, reset_queries, changed_queries, adjusted_queries, warm, ..
    } = answer;
    let name = target.query.map_or(target.app.into(), |query| format!("{}/{query}", target.app));
    let figures = [(receipt.started, "started"), (receipt.kept, "kept"), (receipt.stopped, "stopped")];
    let figures = figures.into_iter().filter(|&(count, _)| count > 0);
    let figures: String =
        figures.map(|(count, fate)| format!("; {} {fate}", counted(count, "query"))).collect();
    let app = printable(&name);
    match receipt.state {
        EditState::Applied => say(format_args!("{app} {outcome}{figures}")),
        EditState::Checked => say(format_args!("{app} is unchanged, since this was a dry run{figures}")),
        EditState::Pending => say(format_args!(
            "{app} is pending: this peer is cut off, and passes the change on when it is back"
        )),
    }
    let list = |heading: &str, names: &[String], count: usize| {
        let shown = &names[..names.len().min(NAMED_QUERIES)];
        let rest =
            if count > shown.len() { format!(" and {} more", count - shown.len()) } else { String::new() };
        if !shown.is_empty() {
            say(format_args!("{heading}: {}{rest}", printable(&shown.join(", "))));
        }
    };
    if receipt.started > 0 && receipt.kept > 0 {
        list("started afresh", &receipt.started_queries, receipt.started);
    }
    if receipt.kept > 0 && (receipt.started > 0 || !changed_queries.is_empty()) {
        list("kept their state", &receipt.kept_queries, receipt.kept);
    }
    list("may differ for one batch or period of output", adjusted_queries, adjusted_queries.len());
    list("reset", reset_queries, reset_queries.len());
    list("dropped the state of", stopped_queries, receipt.stopped);
    match warm.as_ref().map(|warm| (warm.complete, &warm.since, &warm.short_queries)) {
        Some((true, ..)) => say("the log goes back far enough to fill all new state"),
        Some((false, since, short)) => list(
            &format!(
                "the log goes back to {}, which may be too short for",
                since.as_deref().unwrap_or_default()
            ),
            short,
            short.len(),
        ),
        None => {}
    }
}
