//! All that is known of one query. The log has its events and results, and the node that runs it has its funnel.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use dunlin_cluster::wire::{self, Description, Details, Topic};
use dunlin_plan::{Query, RelationKind};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::edits::entity_tag;
use super::grant::Grant;
use super::openapi::Event;
use super::params::{Named, Params, wants_plain_text};
use super::problem::Problem;
use super::{Answer, Api, Shared, ask, json, last_results, off_thread, query_edits};
use crate::format::{near_miss, quote};
use crate::peer::request::{Reply, Request, UnitFacts};
use crate::peer::status::{ConnectorStatus, QueryStatus};
use crate::runner::Compiler;

const USUAL_RESULTS: usize = 5;
const MAX_RESULTS: usize = 100;
/// After this, the report goes without what only the node knows.
const NODE_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize, ToSchema)]
pub struct QueryReport {
    #[serde(flatten)]
    pub status: QueryStatus,
    /// A connector has none.
    pub text: Option<String>,
    /// By cluster-wide stream that leads to it, the events since it started, with those that it has yet to read.
    #[serde(default)]
    pub events: BTreeMap<Arc<str>, u64>,
    /// Only a query that runs has one.
    pub funnel: Option<Funnel>,
    /// Oldest first, as far as a short search of the log finds them. Null if it writes to no stream that can be read.
    #[schema(value_type = Option<Vec<Event>>)]
    pub last_results: Option<Vec<Box<RawValue>>>,
    /// How its unit runs, for people to read. Only a query that runs has one.
    pub explanation: Option<String>,
    /// Rows that never became events of the streams that it reads.
    #[serde(default)]
    pub rejected: Vec<Rejected>,
    /// Why some of the rest is missing, or may be old.
    #[serde(default)]
    pub warnings: Vec<String>,
}

/// How far a query's rows have got since its unit was last edited. These counts are part of its state.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Funnel {
    /// The rows that the index has let through to it. A pattern or a join that asks for rows by key has no such count.
    pub received: Option<u64>,
    /// Those of a pattern or a sequence.
    pub steps: Vec<Step>,
    /// The rows, pairs or matches that have reached `select`.
    pub selected: u64,
    /// What `having`, `limit` and its output rate have left of those.
    pub results: u64,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Step {
    /// The matches that have got past it.
    pub passed: u64,
    /// Those that wait at it now.
    pub waiting: u64,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Rejected {
    pub stream: Arc<str>,
    pub rows: u64,
    pub last_cause: String,
}

impl From<wire::Funnel> for Funnel {
    fn from(wire::Funnel { received, steps, selected, results }: wire::Funnel) -> Self {
        let steps = steps.into_iter().map(|(passed, waiting)| Step { passed, waiting }).collect();
        Self { received, steps, selected, results }
    }
}

/// Show a query with its text, its counts and its last results
#[utoipa::path(
    get, path = "/v1/apps/{app}/queries/{query}", operation_id = "explainQuery",
    params(
        ("app" = String, Path, description = "The app's name"),
        ("query" = String, Path, description = "The query's name"),
        ("results" = Option<usize>, Query, description = "How many of its last results to look for: 5 by default, and at most 100"),
    ),
    responses(
        (status = 200, description = "The query, or only its text with the app's version in the header ETag",
            content((QueryReport = "application/json"), (String = "text/plain"))),
    ),
)]
pub(super) async fn get(
    State(api): Shared,
    grant: Grant,
    Named((app, label)): Named<(String, String)>,
    mut params: Params,
    headers: HeaderMap,
) -> Answer {
    let wanted_results = params.take("results")?.unwrap_or(USUAL_RESULTS).min(MAX_RESULTS);
    if wants_plain_text(&headers) {
        let found = query_edits::text_of(&api, &app, &label).await?;
        let (text, version) = found.ok_or_else(|| no_such_query(&app, &label, &[]))?;
        return Ok((entity_tag(version), text).into_response());
    }
    let queries = super::cluster::all_queries(&api, Some(app.clone())).await?;
    let status = queries.iter().find(|status| *status.name == label).cloned();
    let status = status.ok_or_else(|| no_such_query(&app, &label, &queries))?;
    let unit = ask!(api, Request::Unit { app, query: label }, Unit)?;
    let mut report = QueryReport::new(status, &unit);
    if !unit.assignment.spec.is_connector() {
        // A shard goes by its query's name and a number.
        let (spec, label) = (&unit.assignment.spec, &report.status.name);
        let name =
            spec.labels().zip(&spec.queries).find(|it| it.0 == *label).map_or(label, |it| it.1).clone();
        // An app whose text is unknown still has the rest to show.
        report.text =
            query_edits::text_of(&api, &report.status.app, &name).await.ok().flatten().map(|(text, _)| text);
        // The log is ahead of the node, so if that is asked first, no step shows more rows than there were events.
        report.ask_node(&api, &name).await;
        report.ask_log(&api, (&unit, &name), wanted_results, &grant).await;
    }
    json(StatusCode::OK, &report)
}

impl QueryReport {
    fn new(status: QueryStatus, unit: &UnitFacts) -> Self {
        let rejected = unit.rejections.iter().cloned();
        let rejected =
            rejected.map(|(stream, it)| Rejected { stream, rows: it.rows, last_cause: it.last_cause });
        let cut_off = "this peer is cut off from the log, so these figures may be old, and the query may run elsewhere by now";
        Self {
            explanation: status.connector.as_deref().map(describe),
            status,
            text: None,
            events: BTreeMap::new(),
            funnel: None,
            last_results: None,
            rejected: rejected.collect(),
            warnings: Vec::from_iter(unit.is_cut_off.then(|| cut_off.into())),
        }
    }

    async fn ask_node(&mut self, api: &Api, name: &str) {
        if self.status.state != "running" {
            return;
        }
        let (app, query) = (self.status.app.to_string(), self.status.name.to_string());
        let asked = api.peer.ask(Request::Inquire { app, query, topic: Topic::Describe(name.into()) });
        match tokio::time::timeout(NODE_PATIENCE, asked).await {
            Ok(Ok(Reply::Description(Description { text, funnel }))) => {
                (self.explanation, self.funnel) = (Some(text), funnel.map(Funnel::from));
            }
            Ok(Err(refusal)) => self.warnings.push(refusal.to_string()),
            _ => self.warnings.push("the node that runs the query did not answer".into()),
        }
    }

    /// It does nothing if the writer is silent, or of a release that does not count.
    async fn ask_log(
        &mut self,
        api: &Api,
        (UnitFacts { assignment, feed, .. }, name): (&UnitFacts, &str),
        wanted_results: usize,
        grant: &Grant,
    ) -> Option<()> {
        self.status.results?;
        let request = Request::On(feed.clone(), Box::new(Request::Details(assignment.id)));
        let Details { events, results } = ask!(api, request, Details).ok()?;
        let own = assignment.clone();
        let plan = off_thread(move |_| Compiler::default().compile(&own)).await.ok()?.ok()?;
        let query = &plan.queries[plan.place_of(name)? as usize];
        let streams = streams_before(query, &plan.queries);
        self.events = events.into_iter().filter(|(stream, _)| streams.contains(&**stream)).collect();

        let output = query.output().filter(|output| grant.require_reading(&output.stream).is_ok())?;
        let given = self.funnel.as_ref().map_or(u64::MAX, |funnel| funnel.results);
        let search = last_results::Search { feed, stream: &output.stream, unit: assignment.id, query: name };
        self.last_results = Some(search.run(api, results, given.min(wanted_results as u64) as usize).await);
        Some(())
    }
}

fn describe(ConnectorStatus { description, events, events_per_second, faults }: &ConnectorStatus) -> String {
    let faults =
        if *faults > 0 { format!("  {faults} messages went to the fault stream\n") } else { String::new() };
    format!("{description}\n  {events} events on this node, now {events_per_second} a second\n{faults}")
}

/// The streams that a query reads, and those that earlier queries of its unit make them of.
fn streams_before<'a>(query: &'a Query, all: &'a [Query]) -> BTreeSet<&'a str> {
    let read_by =
        |query: &'a Query| query.inputs.iter().filter(|it| it.relation.flows()).map(|it| it.relation.name());
    let mut streams: BTreeSet<_> = read_by(query).collect();
    for earlier in all.iter().rev().filter(|it| !matches!(it.target.kind, RelationKind::Defined)) {
        if streams.contains(earlier.target.name()) {
            streams.extend(read_by(earlier));
        }
    }
    streams
}

fn no_such_query(app: &str, query: &str, others: &[QueryStatus]) -> Problem {
    let names = || others.iter().map(|status| &*status.name);
    let near =
        names().find(|name| name.strip_suffix("#0") == Some(query)).or_else(|| near_miss(query, names()));
    let remedy = near.map_or("see `dunlin queries`".into(), |near| format!("did you mean {}?", quote(near)));
    Problem::new(
        StatusCode::NOT_FOUND,
        format!("there is no query {}", quote(&format!("{app}/{query}"))),
        remedy,
    )
}
