//! Lists, reads and loads shared tables.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use dunlin_cluster::log::Loaded;
use dunlin_protocol::{Batch, NO_TIME, Offset, TableDefinition, TableRows};
use serde::{Deserialize, Serialize};

use super::body::too_large;
use super::grant::Grant;
use super::openapi::{Event, InputParams, ProducerHeaders};
use super::params::{Named, Params, names_type};
use super::problem::Problem;
use super::shapes::{AttributeInfo, BINARY_MEDIA_TYPE};
use super::teams::Right;
use super::{Answer, Api, MAX_EVENTS_BYTES, Shared, ask, ingest, json, lookups, off_thread, patiently};
use crate::format::{ReadError, TableError, is_packed, near_miss, quote, read_table, table_rows, time_text};
use crate::peer::request::Request;

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub struct TableInfo {
    pub name: String,
    pub attributes: Vec<AttributeInfo>,
    /// The statement that defines it, with its primary key.
    pub definition: String,
    pub rows: usize,
    /// About how much memory the rows take on each peer, without their indexes.
    pub bytes: usize,
    /// Where the latest load is in the feed `main`.
    pub offset: Option<u64>,
    /// When that was, in ISO 8601.
    pub loaded_at: Option<String>,
}

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub struct LoadReceipt {
    pub table: String,
    pub rows: usize,
    /// Where the load is in the feed `main`. After a retry, where the table's latest load is.
    pub offset: u64,
    pub warnings: Vec<String>,
}

/// List the shared tables
#[utoipa::path(
    get, path = "/v1/tables", operation_id = "listTables",
    responses((status = 200, description = "The tables", body = [TableInfo])),
)]
pub(super) async fn list(State(api): Shared, grant: Grant, params: Params) -> Answer {
    params.finish()?;
    let info = |(table, loaded): (TableDefinition, Option<Loaded>)| TableInfo {
        name: table.name().to_string(),
        attributes: table
            .schema
            .attributes
            .iter()
            .map(|it| AttributeInfo { name: it.name.to_string(), ty: it.ty.to_string() })
            .collect(),
        definition: table.to_string(),
        rows: loaded.as_ref().map_or(0, |it| it.rows.batch().len()),
        bytes: loaded.as_ref().map_or(0, |it| it.rows.batch().size_bytes()),
        offset: loaded.as_ref().map(|it| it.offset),
        loaded_at: loaded.map(|it| time_text(it.id.0)),
    };
    json(StatusCode::OK, &Vec::from_iter(seen_by(&api, &grant).await?.into_iter().map(info)))
}

/// Read the rows of a shared table
#[utoipa::path(
    get, path = "/v1/tables/{table}/rows", operation_id = "readTable",
    params(("table" = String, Path, description = "The table's name")),
    responses((status = 200, description = "As they were loaded", body = Event, content_type = "application/x-ndjson")),
)]
pub(super) async fn get(
    State(api): Shared,
    grant: Grant,
    Named(name): Named<String>,
    params: Params,
) -> Answer {
    params.finish()?;
    let (table, loaded) = find(&api, &name, &grant).await?;
    Ok(lookups::respond_with_rows(loaded.map(|it| it.rows.batch().by_name(&table.schema).at(NO_TIME))))
}

/// Replace the rows of a shared table
#[utoipa::path(
    put, path = "/v1/tables/{table}/rows", operation_id = "loadTable",
    params(("table" = String, Path, description = "The table's name"), ProducerHeaders, InputParams),
    request_body(
        description = "JSON Lines, a JSON array or a table, told apart by content",
        content((Object = "application/x-ndjson"), ([Object] = "application/json"), (String = "text/csv")),
    ),
    responses((status = 200, description = "Later events meet the new rows", body = LoadReceipt)),
)]
pub(super) async fn put(
    State(api): Shared,
    Named(name): Named<String>,
    grant: Grant,
    mut params: Params,
    headers: HeaderMap,
    body: Body,
) -> Answer {
    let mut body = api.bodies.read(body, MAX_EVENTS_BYTES).await?;
    if is_packed(&body.bytes) {
        api.bodies.charge(&mut body, MAX_EVENTS_BYTES)?;
    }
    let options = ingest::read_options(&mut params)?;
    params.finish()?;
    let (producer, is_binary) =
        (ingest::producer(&headers, &grant)?, names_type(&headers, "content-type", BINARY_MEDIA_TYPE));
    let (table, _) = find(&api, &name, &grant).await?;
    let (definition, body) = (table.clone(), Arc::new(body));
    let held = body.clone();
    let read = off_thread(move |_| match is_binary {
        true => Ok((table_rows(&ingest::decode(&held.bytes)?, &definition).map_err(refusal)?, Vec::new())),
        false => read_table(&held.bytes, &definition, options, MAX_EVENTS_BYTES).map_err(refusal),
    });
    let (rows, warnings) = read.await??;
    let count = rows.batch().len();
    let offset = ask!(api, Request::Load { table, rows, producer }, Loaded)?;
    json(StatusCode::OK, &LoadReceipt { table: name, rows: count, offset, warnings })
}

fn refusal(error: TableError) -> Problem {
    let remedy = "the table keeps the rows that it had";
    match error {
        TableError::Read(ReadError::TooLarge(_)) => too_large(MAX_EVENTS_BYTES),
        TableError::BadRows(rows, _) if !rows.is_empty() => {
            Problem::invalid(format!("line {}: {}", rows[0].line, rows[0].cause), remedy).with_rows(rows)
        }
        error => Problem::invalid(format!("the body cannot be loaded: {error}"), remedy),
    }
}

async fn seen_by(api: &Api, grant: &Grant) -> Result<Vec<(TableDefinition, Option<Loaded>)>, Problem> {
    Ok(ask!(api, Request::Tables, Tables)?
        .into_iter()
        .filter(|(table, _)| grant.sees(&table.schema))
        .collect())
}

async fn find(api: &Api, name: &str, grant: &Grant) -> Result<(TableDefinition, Option<Loaded>), Problem> {
    let tables = seen_by(api, grant).await?;
    tables.iter().find(|(table, _)| **table.name() == *name).cloned().ok_or_else(|| {
        let remedy = match near_miss(name, tables.iter().map(|(table, _)| &**table.name())) {
            Some(near) => format!("did you mean {}?", quote(near)),
            None => "first submit an app that has `@shared define table`".into(),
        };
        Problem::new(StatusCode::NOT_FOUND, format!("there is no shared table {}", quote(name)), remedy)
    })
}

/// Those that have been loaded.
pub(super) async fn names(api: &Api) -> Result<Vec<Arc<str>>, Problem> {
    let tables = ask!(api, Request::Tables, Tables)?;
    Ok(tables.into_iter().filter_map(|(_, loaded)| Some(loaded?.rows.table().clone())).collect())
}

/// The rows that these tables had after everything before `through`, which must be committed.
pub(super) async fn at(
    api: &Api,
    feed: &Arc<str>,
    through: Offset,
    names: Vec<Arc<str>>,
) -> Result<Vec<TableRows>, Problem> {
    let mut tables = Vec::new();
    for name in names {
        let request = || Request::On(feed.clone(), Box::new(Request::Table { name: name.clone(), through }));
        tables.extend(patiently(async || ask!(api, request(), Table)).await?);
    }
    Ok(tables)
}

/// The answer to a query on demand, if it reads a shared table. Every peer has those.
pub(super) async fn look_up(api: &Api, text: String, grant: &Grant) -> Result<Option<Batch>, Problem> {
    let (tables, loaded): (Vec<_>, Vec<_>) = ask!(api, Request::Tables, Tables)?
        .into_iter()
        .filter(|(table, _)| grant.may_stream(Right::Read, table.name()))
        .unzip();
    let loaded: Vec<_> = loaded.into_iter().flatten().map(|it| it.rows).collect();
    let now = jiff::Timestamp::now().as_millisecond();
    let found = off_thread(move |_| dunlin_engine::request_on_shared_table(&text, (&tables, &loaded), now));
    found.await?.map_err(|error| Problem::invalid(error.to_string(), "correct the query"))
}
