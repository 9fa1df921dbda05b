//! All that is known of one query. The log has its events and results, and the node that runs it has its funnel.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use dunlin_cluster::wire::{self, Description, Details, Topic};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::edits::entity_tag;
use super::grant::Grant;
use super::openapi::Event;
use super::params::{Named, Params, names_type};
use super::problem::Problem;
use super::{Answer, Api, Shared, ask, json, last_results, off_thread, query_edits};
use crate::format::{near_miss, quote};
use crate::peer::request::{Request, UnitFacts};
use crate::peer::status::{ConnectorStatus, QueryStatus};
use crate::runner::Compiler;

const USUAL_RESULTS: usize = 5;
const MAX_RESULTS: usize = 100;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct QueryReport {
    #[serde(flatten)]
    pub status: QueryStatus,
    /// A connector has none.
    pub text: Option<String>,
    /// By cluster-wide stream that it reads, the events since it started, with those that it has yet to read.
    #[serde(default)]
    pub events: BTreeMap<Arc<str>, u64>,
    /// Only a query that runs has one.
    pub funnel: Option<Funnel>,
    /// Those of its unit, or a connector's events.
    pub results_per_second: Option<f32>,
    /// Oldest first, as far as a short search of the log finds them.
    #[serde(default)]
    #[schema(value_type = Vec<Event>)]
    pub last_results: Vec<Box<RawValue>>,
    /// How its unit runs, for people to read. Only a query that runs has one.
    pub explanation: Option<String>,
    /// Rows that never became events of the streams that it reads.
    #[serde(default)]
    pub rejected: Vec<Rejected>,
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
    if names_type(&headers, "accept", "text/plain") && !names_type(&headers, "accept", "application/json") {
        let found = query_edits::text_of(&api, &app, &label).await?;
        let (text, version) = found.ok_or_else(|| no_such_query(&app, &label, &[]))?;
        return Ok((entity_tag(version), text).into_response());
    }
    let queries = super::cluster::all_queries(&api, Some(app.clone())).await?;
    let status = queries.iter().find(|status| *status.name == label).cloned();
    let status = status.ok_or_else(|| no_such_query(&app, &label, &queries))?;
    let unit = ask!(api, Request::Unit { app, query: label.clone() }, Unit)?;
    // A shard goes by its query's name and a number.
    let spec = &unit.assignment.spec;
    let name = spec
        .labels()
        .zip(&spec.queries)
        .find(|(own, _)| **own == label)
        .map_or(&status.name, |it| it.1)
        .clone();
    let rejected = unit.rejections.iter().cloned().map(|(stream, it)| Rejected {
        stream,
        rows: it.rows,
        last_cause: it.last_cause,
    });
    let (text, events, funnel, results_per_second, last_results, explanation) = Default::default();
    let mut report = QueryReport {
        status,
        text,
        events,
        funnel,
        results_per_second,
        last_results,
        explanation,
        rejected: rejected.collect(),
    };
    if spec.is_connector() {
        report.describe_connector();
        return json(StatusCode::OK, &report);
    }
    // An app whose text is unknown still has the rest to show.
    report.text =
        query_edits::text_of(&api, &report.status.app, &name).await.ok().flatten().map(|(text, _)| text);
    // The node is asked before the log, which is ahead of it, so that no step shows more than there were events.
    if report.status.state == "running" {
        let (app, topic) = (report.status.app.to_string(), Topic::Describe(name.to_string()));
        let Description { text, results_per_second, funnel } =
            ask!(api, Request::Inquire { app, query: label, topic }, Description)?;
        (report.explanation, report.results_per_second, report.funnel) =
            (Some(text), results_per_second, funnel.map(Funnel::from));
    }
    // Otherwise the writer is silent, or of a release that does not count.
    if report.status.results.is_some() {
        report.ask_log(&api, (&unit, &name), wanted_results, &grant).await?;
    }
    json(StatusCode::OK, &report)
}

impl QueryReport {
    fn describe_connector(&mut self) {
        let Some(ConnectorStatus { description, events, events_per_second, faults }) =
            self.status.connector.as_deref()
        else {
            return;
        };
        let faults = if *faults > 0 {
            format!("  {faults} messages went to the fault stream\n")
        } else {
            String::new()
        };
        self.explanation = Some(format!(
            "{description}\n  {events} events on this node, now {events_per_second} a second\n{faults}"
        ));
        self.results_per_second = Some(*events_per_second as f32);
    }

    async fn ask_log(
        &mut self,
        api: &Api,
        (UnitFacts { assignment, feed, .. }, name): (&UnitFacts, &str),
        wanted_results: usize,
        grant: &Grant,
    ) -> Result<(), Problem> {
        let request = Request::On(feed.clone(), Box::new(Request::Details(assignment.id)));
        let Ok(Details { events, results }) = ask!(api, request, Details) else { return Ok(()) };
        let own = assignment.clone();
        let Ok(plan) = off_thread(move |_| Compiler::default().compile(&own)).await? else { return Ok(()) };
        let Some(query) = plan.place_of(name).map(|place| &plan.queries[place as usize]) else {
            return Ok(());
        };
        let inputs = query.inputs.iter().map(|input| &input.relation).filter(|it| it.is_public_stream());
        let streams: Vec<_> =
            inputs.map(|input| &input.schema.stream).filter(|it| it.app.is_none()).collect();
        self.events =
            events.into_iter().filter(|(stream, _)| streams.iter().any(|it| it.name == *stream)).collect();
        if let Some(output) = query.output().filter(|output| grant.require_reading(&output.stream).is_ok()) {
            let given = self.funnel.as_ref().map_or(u64::MAX, |funnel| funnel.results);
            let search =
                last_results::Search { feed, stream: &output.stream, unit: assignment.id, query: name };
            self.last_results = search.run(api, results, given.min(wanted_results as u64) as usize).await;
        }
        Ok(())
    }
}

fn no_such_query(app: &str, query: &str, others: &[QueryStatus]) -> Problem {
    let near = near_miss(query, others.iter().map(|status| &*status.name));
    let remedy = near.map_or("see `dunlin queries`".into(), |near| format!("did you mean {}?", quote(near)));
    Problem::new(
        StatusCode::NOT_FOUND,
        format!("there is no query {}", quote(&format!("{app}/{query}"))),
        remedy,
    )
}
