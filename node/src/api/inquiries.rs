//! Asks the node that runs a query how it is doing, or what its tables hold.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use dunlin_cluster::wire::Topic;
use dunlin_query::Options;
use serde::{Deserialize, Serialize};

use super::params::{Named, Params};
use super::problem::Problem;
use super::{Answer, Shared, apps, ask, json, off_thread};
use crate::format::{near_miss, quote, write_events};
use crate::local::unit_that_answers;
use crate::peer::request::Request;
use crate::peer::status::{ConnectorStatus, QueryStatus};

#[derive(Serialize, Deserialize)]
pub struct QueryReport {
    #[serde(flatten)]
    pub status: QueryStatus,
    /// Its plan, and what has become of its events. Only a query that runs has one.
    pub explanation: Option<String>,
    /// Rows that never became events of the streams that it reads.
    #[serde(default)]
    pub rejected: Vec<Rejected>,
}

#[derive(Serialize, Deserialize)]
pub struct Rejected {
    pub stream: Arc<str>,
    pub rows: u64,
    pub last_cause: String,
}

pub(super) async fn explain(State(api): Shared, Named((app, query)): Named<(String, String)>) -> Answer {
    let mut queries = ask!(api, Request::Queries, Queries)?;
    queries.retain(|status| *status.app == app);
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

pub(super) async fn look_up(State(api): Shared, Named(app): Named<String>, mut params: Params) -> Answer {
    let text: Option<String> = params.take("query")?;
    params.finish()?;
    let text = text.ok_or_else(|| Problem::invalid("there is no query", "add ?query=from TABLE select …"))?;
    let (definition, request) = (apps::find(&api, &app).await?.definition, text.clone());
    let name = Some(app.clone());
    let query = off_thread(move || {
        let streams =
            definition.streams.iter().filter(|schema| schema.stream.app.is_none()).map(Arc::clone).collect();
        let compiled =
            dunlin_query::compile(&definition.text, &Options { name, streams, ..Default::default() })?;
        let unit = &compiled.units()[unit_that_answers(&compiled, &request)?];
        anyhow::Ok(unit.keeper_of(&request).unwrap_or_default().to_owned())
    });
    let query = query.await?.map_err(|error| Problem::invalid(error.to_string(), "correct the query"))?;
    ask!(api, Request::Settle, Settled)?;
    let rows = ask!(api, Request::Inquire { app, query, topic: Topic::Lookup(text) }, Rows)?;
    let mut lines = Vec::new();
    write_events(&mut lines, &rows.into(), |_| true);
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], lines).into_response())
}
