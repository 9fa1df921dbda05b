//! Asks the node that runs a query what its tables hold.

use std::convert::Infallible;

use axum::body::Body;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use dunlin_cluster::wire::Topic;
use dunlin_protocol::Batch;
use dunlin_query::{App, Options, Setup};

use super::grant::Grant;
use super::openapi::Event;
use super::params::{Named, Params};
use super::problem::Problem;
use super::unsent::SEND_BYTES;
use super::{Answer, Shared, apps, ask, off_thread};
use crate::format::{Place, RowWriter};
use crate::local::unit_that_answers;
use crate::peer::request::Request;
use crate::peer::source::AppSource;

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
