//! Creates, shows and removes apps.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use dunlin_protocol::ReadFrom;
use dunlin_query::connector::Connector;
use dunlin_query::{App, Diagnostics, Options};
use serde::Serialize;

use super::params::{Named, Params, names_type};
use super::problem::Problem;
use super::shapes::{EditAnswer, EditReceipt, EditState, Finding};
use super::{Answer, Api, MAX_APP_BYTES, Shared, Start, ask, json, off_thread};
use crate::connect::{Permits, read_options};
use crate::format::{decode_text, near_miss, printable, quote};
use crate::peer::request::{Edited, Request};
use crate::peer::status::AppStatus;
use crate::peer::streams::KnownStreams;

const MAX_NAME_BYTES: usize = 200;
const MAX_LISTED_QUERIES: usize = 1_000;

#[derive(Serialize, utoipa::ToSchema)]
struct AppWithText<'a> {
    #[serde(flatten)]
    status: &'a AppStatus,
    /// As it was submitted.
    text: &'a str,
}

/// List the apps
#[utoipa::path(
    get, path = "/v1/apps", operation_id = "listApps",
    responses((status = 200, description = "The apps", body = [AppStatus])),
)]
pub(super) async fn list(State(api): Shared) -> Answer {
    let (mut apps, mut next) = (Vec::new(), Some(0));
    while let Some(from) = next {
        let page = ask!(api, Request::Apps { from }, Apps)?;
        apps.extend(page.items);
        next = page.next;
    }
    off_thread(move |_| {
        apps.sort_by(|a, b| a.name.cmp(&b.name));
        json(StatusCode::OK, &apps)
    })
    .await?
}

/// Show an app with its text
#[utoipa::path(
    get, path = "/v1/apps/{app}", operation_id = "getApp",
    params(("app" = String, Path, description = "The app's name")),
    responses(
        (status = 200, description = "The app", content((AppWithText = "application/json"), (String = "text/plain"))),
    ),
)]
pub(super) async fn get(State(api): Shared, Named(name): Named<String>, headers: HeaderMap) -> Answer {
    let status = &find(&api, &name).await?;
    let text = &status.definition.text;
    if names_type(&headers, "accept", "text/plain") && !names_type(&headers, "accept", "application/json") {
        return Ok(text.clone().into_response());
    }
    json(StatusCode::OK, &AppWithText { status, text })
}

pub(super) async fn find(api: &Api, name: &str) -> Result<AppStatus, Problem> {
    ask!(api, Request::App(name.into()), App)?.map_err(|others| {
        let remedy = match near_miss(name, others.iter().map(|other| &**other)) {
            Some(near) => format!("did you mean {}?", quote(near)),
            None => "see `dunlin apps`".into(),
        };
        Problem::new(StatusCode::NOT_FOUND, format!("there is no app {}", quote(name)), remedy)
    })
}

/// Pause queries, which miss no event
#[utoipa::path(
    post, path = "/v1/apps/{app}/pause", operation_id = "pause",
    params(
        ("app" = String, Path, description = "The app's name"),
        ("query" = Option<String>, Query, description = "Only this one, with those that share its state"),
    ),
    responses((status = 204, description = "Done")),
)]
pub(super) async fn pause(State(api): Shared, Named(app): Named<String>, params: Params) -> Answer {
    set_paused(&api, app, params, true).await
}

/// Let paused or failed queries go on
#[utoipa::path(
    post, path = "/v1/apps/{app}/resume", operation_id = "resume",
    params(
        ("app" = String, Path, description = "The app's name"),
        ("query" = Option<String>, Query, description = "Only this one, with those that share its state"),
    ),
    responses((status = 204, description = "Done")),
)]
pub(super) async fn resume(State(api): Shared, Named(app): Named<String>, params: Params) -> Answer {
    set_paused(&api, app, params, false).await
}

async fn set_paused(api: &Api, app: String, mut params: Params, paused: bool) -> Answer {
    let query = params.take("query")?;
    params.finish()?;
    super::cluster::carry_out(api, Request::Pause { app, query, paused }).await
}

/// Create or update an app
#[utoipa::path(
    put, path = "/v1/apps/{app}", operation_id = "putApp",
    params(
        ("app" = String, Path, description = "The app's name"),
        ("from" = Option<String>, Query, description = "With `start`, new queries first read all that the log retains"),
        ("dry-run" = Option<bool>, Query, description = "Only compile it"),
    ),
    request_body(description = "SiddhiQL", content = String, content_type = "text/plain"),
    responses(
        (status = 200, description = "Later events see the change", body = EditAnswer),
        (status = 202, description = "Pending on this peer, which is cut off", body = EditAnswer),
    ),
)]
pub(super) async fn put(
    State(api): Shared,
    Named(name): Named<String>,
    mut params: Params,
    body: Body,
) -> Answer {
    let body = Arc::new(api.bodies.read(body, MAX_APP_BYTES).await?);
    let is_dry_run = params.flag("dry-run")?.unwrap_or(false);
    let from_start = match params.take("from")? {
        Some(Start(ReadFrom::At(_))) => {
            return Err(Problem::invalid("an app cannot start at an offset", "write start or end"));
        }
        from => matches!(from, Some(Start(ReadFrom::Start))),
    };
    params.finish()?;
    let is_name =
        !name.contains('/') && printable(&name) == name && !name.trim_matches(['.', ' ']).is_empty();
    if !is_name || name.len() > MAX_NAME_BYTES {
        let remedy = format!("use up to {MAX_NAME_BYTES} bytes, without `/` or control characters");
        return Err(Problem::invalid(format!("{} cannot be an app's name", quote(&name)), remedy));
    }
    let streams = ask!(api, Request::Streams { fresh: true }, Streams)?;
    let (own_name, text, permits) = (name.clone(), body.clone(), api.permits.clone());
    let prepare = move || {
        let app = compile(own_name, &text.bytes, streams, &permits)?;
        Ok::<_, Problem>((Request::submit(&app, from_start), findings(app.warnings())))
    };
    let (request, warnings) = off_thread(move |_| prepare()).await??;
    let edited = if is_dry_run { None } else { Some(ask!(api, request, Edited)?) };
    respond(name, edited, warnings)
}

/// Remove an app
#[utoipa::path(
    delete, path = "/v1/apps/{app}", operation_id = "deleteApp",
    params(("app" = String, Path, description = "The app's name")),
    responses(
        (status = 200, description = "Later events see the change", body = EditAnswer),
        (status = 202, description = "Pending on this peer, which is cut off", body = EditAnswer),
    ),
)]
pub(super) async fn delete(State(api): Shared, Named(name): Named<String>, params: Params) -> Answer {
    params.finish()?;
    let request = Request::remove(&name);
    respond(name, Some(ask!(api, request, Edited)?), Vec::new())
}

pub(super) fn compile(
    name: String,
    bytes: &[u8],
    known: KnownStreams,
    permits: &Permits,
) -> Result<App, Problem> {
    let text = decode_text(bytes).map_err(|cause| Problem::invalid(cause, "save the app as UTF-8"))?;
    if text.trim().is_empty() {
        return Err(Problem::invalid("the body is empty", "send the app's text, or DELETE to remove it"));
    }
    let with = |streams| {
        dunlin_query::compile(&text, &Options { name: Some(name.clone()), streams, ..Default::default() })
    };
    let named = known.named_in(&text);
    let has_more = known.cluster_wide().nth(named.len()).is_some();
    // A misspelt name is compared with all streams.
    match with(named)
        .or_else(|errors| if has_more { with(known.cluster_wide().cloned().collect()) } else { Err(errors) })
    {
        Ok(app) => {
            app.connectors().try_for_each(|connector| admit(connector, permits))?;
            Ok(app)
        }
        Err(errors) => {
            let first = errors.iter().next().map(ToString::to_string).unwrap_or_default();
            Err(Problem::invalid(first, "correct the app and send it again")
                .with_diagnostics(findings(&errors)))
        }
    }
}

/// Checks a connector against this peer's permits. All peers should have the same, whichever will serve it.
fn admit(connector: &Connector, permits: &Permits) -> Result<(), Problem> {
    let cause = |error| format!("connector {}: {error}", quote(&connector.name));
    read_options(connector).map_err(|error| Problem::invalid(cause(error), "correct its `@map`"))?;
    let remedy = "change the app, or ask the operator";
    permits.admit(connector).map_err(|error| Problem::new(StatusCode::FORBIDDEN, cause(error), remedy))
}

pub(super) fn findings(diagnostics: &Diagnostics) -> Vec<Finding> {
    let finding = |found: &dunlin_query::Diagnostic| Finding {
        line: found.line,
        column: found.column,
        length: found.length,
        message: found.message.clone(),
        help: found.help.clone(),
    };
    diagnostics.iter().map(finding).collect()
}

/// `edited` is `None` for a dry run.
fn respond(app: String, edited: Option<Edited>, warnings: Vec<Finding>) -> Answer {
    let (status, state, (started, kept, stopped)) = match edited {
        Some(Edited::Applied { started, kept, stopped }) => {
            (StatusCode::OK, EditState::Applied, (started, kept, stopped))
        }
        Some(Edited::Pending) => (StatusCode::ACCEPTED, EditState::Pending, Default::default()),
        None => (StatusCode::OK, EditState::Checked, Default::default()),
    };
    let listed =
        |names: &[Arc<str>]| names.iter().take(MAX_LISTED_QUERIES).map(ToString::to_string).collect();
    let (started_queries, kept_queries) = (listed(&started), listed(&kept));
    let (started, kept) = (started.len(), kept.len());
    let (stopped_queries, stopped) = (listed(&stopped), stopped.len());
    let receipt = EditReceipt { app, state, started, kept, stopped, started_queries, kept_queries, warnings };
    json(status, &EditAnswer { receipt, stopped_queries })
}
