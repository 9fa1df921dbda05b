//! Asks the node that runs a query how it is doing, or what its tables hold.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use dunlin_cluster::wire::Topic;
use dunlin_protocol::Batch;
use dunlin_query::{App, Options, Setup};
use serde::{Deserialize, Serialize};

use super::grant::Grant;
use super::openapi::Event;
use super::params::{Named, Params};
use super::problem::Problem;
use super::unsent::SEND_BYTES;
use super::{Answer, Shared, apps, ask, json, off_thread};
use crate::format::{Place, RowWriter, near_miss, quote};
use crate::local::unit_that_answers;
use crate::peer::request::Request;
use crate::peer::source::AppSource;
use crate::peer::status::{ConnectorStatus, QueryStatus};

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub struct QueryReport {
    #[serde(flatten)]
    pub status: QueryStatus,
    /// Its plan, and what has become of its events. Only a query that runs has one.
    pub explanation: Option<String>,
    /// Rows that never became events of the streams that it reads.
    #[serde(default)]
    pub rejected: Vec<Rejected>,
}

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub struct Rejected {
    pub stream: Arc<str>,
    pub rows: u64,
    pub last_cause: String,
}

/// Show a query with its plan and counters
#[utoipa::path(
    get, path = "/v1/apps/{app}/queries/{query}", operation_id = "explainQuery",
    params(
        ("app" = String, Path, description = "The app's name"),
        ("query" = String, Path, description = "The query's name"),
    ),
    responses((status = 200, description = "The query", body = QueryReport)),
)]
pub(super) async fn explain(State(api): Shared, Named((app, query)): Named<(String, String)>) -> Answer {
    let queries = super::cluster::all_queries(&api, Some(app.clone())).await?;
    let Some(status) = queries.iter().find(|status| *status.name == query).cloned() else {
        let near = near_miss(&query, queries.iter().map(|status| &*status.name));
        let remedy =
            near.map_or("see `dunlin queries`".into(), |near| format!("did you mean {}?", quote(near)));
        let cause = format!("there is no query {}", quote(&format!("{app}/{query}")));
        return Err(Problem::new(StatusCode::NOT_FOUND, cause, remedy));
    };
    let rejections = ask!(api, Request::Rejections { app: app.clone(), query: query.clone() }, Rejections)?;
    let rejected = rejections.into_iter().map(|(stream, it)| Rejected {
        stream,
        rows: it.rows,
        last_cause: it.last_cause,
    });
    let explanation = match (status.connector.as_deref(), &*status.state) {
        (Some(ConnectorStatus { description, events, events_per_second, faults }), _) => {
            let faults = if *faults > 0 {
                format!("  {faults} messages went to the fault stream\n")
            } else {
                String::new()
            };
            Some(format!(
                "{description}\n  {events} events on this node, now {events_per_second} a second\n{faults}"
            ))
        }
        (None, "running") => {
            Some(ask!(api, Request::Inquire { app, query, topic: Topic::Explain }, Explanation)?)
        }
        _ => None,
    };
    json(StatusCode::OK, &QueryReport { status, explanation, rejected: rejected.collect() })
}

/// Read a table, window or aggregation
#[utoipa::path(
    get, path = "/v1/apps/{app}/rows", operation_id = "lookUp",
    params(
        ("app" = String, Path, description = "The app's name"),
        ("query" = String, Query, description = "A query on demand"),
    ),
    responses((status = 200, description = "The rows", body = Event, content_type = "application/x-ndjson")),
)]
pub(super) async fn look_up(
    State(api): Shared,
    grant: Grant,
    Named(app): Named<String>,
    mut params: Params,
) -> Answer {
    let text: Option<String> = params.take("query")?;
    params.finish()?;
    let text = text.ok_or_else(|| Problem::invalid("there is no query", "add ?query=from TABLE select …"))?;
    let (source, request) = (apps::find(&api, &app, &grant).await?.source, text.clone());
    let query = off_thread(move |_| {
        let compiled = compile_again(&source)?;
        let unit = &compiled.units()[unit_that_answers(&compiled, &request)?];
        anyhow::Ok(unit.keeper_of(&request).unwrap_or_default().to_owned())
    });
    let query = match query.await? {
        Ok(query) => query,
        // What the app keeps itself comes first.
        Err(error) => {
            let rows = super::tables::look_up(&api, text, &grant).await?;
            let rows = rows.ok_or_else(|| Problem::invalid(error.to_string(), "correct the query"))?;
            return Ok(respond_with_rows(Some(rows)));
        }
    };
    ask!(api, Request::SettleFor(dunlin_protocol::StreamName::of_app(&app, &query)), Settled)?;
    let rows = ask!(api, Request::Inquire { app, query, topic: Topic::Lookup(text) }, Rows)?;
    Ok(respond_with_rows(Some(rows)))
}

pub(super) fn respond_with_rows(rows: Option<Batch>) -> Response {
    let mut next_row = 0;
    let pieces = std::iter::from_fn(move || {
        let rows = rows.as_ref()?;
        let (writer, mut lines) = (RowWriter::new(rows), Vec::new());
        while next_row < rows.len() && lines.len() < SEND_BYTES {
            writer.write_placed(&mut lines, next_row, Place::Nowhere, None);
            next_row += 1;
        }
        (!lines.is_empty()).then_some(Ok::<_, Infallible>(lines))
    });
    let body = Body::from_stream(futures::stream::iter(pieces));
    ([(header::CONTENT_TYPE, "application/x-ndjson")], body).into_response()
}

/// An app that the cluster holds, under the definitions that it borrowed when it was submitted.
pub(super) fn compile_again(source: &AppSource) -> anyhow::Result<App> {
    let options =
        Options { name: Some(source.app.to_string()), streams: source.streams.clone(), ..Default::default() };
    Ok(dunlin_query::compile_with(
        &source.text()?,
        &options,
        Setup { local_stores: true, ..Setup::default() },
    )?)
}
