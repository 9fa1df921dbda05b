//! Creates, shows and removes apps.

use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use dunlin_query::connector::Connector;
use dunlin_query::{App, Diagnostics, Options, Setup};
use serde::Serialize;

use super::edits::{self, EditTerms, check_name, entity_tag};
use super::grant::Grant;
use super::openapi::{ConditionHeaders, EditParams, PageParams};
use super::paging::Paging;
use super::params::{Named, Params, wants_plain_text};
use super::problem::Problem;
use super::shapes::{EditAnswer, Finding};
use super::teams::Right;
use super::{Answer, Api, MAX_APP_BYTES, Shared, ask, json, off_thread, versions};
use crate::connect::{Permits, read_options};
use crate::editing::{self, Prepared};
use crate::format::{decode_text, near_miss, quote};
use crate::peer::request::Request;
use crate::peer::source::Basis;
use crate::peer::status::AppStatus;
use crate::peer::streams::KnownStreams;

#[derive(Serialize, utoipa::ToSchema)]
struct AppWithText<'a> {
    #[serde(flatten)]
    status: &'a AppStatus,
    /// As it was submitted, with the edits of single queries since.
    text: &'a str,
}

/// List the apps
#[utoipa::path(
    get, path = "/v1/apps", operation_id = "listApps",
    params(
        ("search" = Option<String>, Query, description = "Only those whose name or state holds this text"),
        PageParams,
    ),
    responses((status = 200, description = "The apps; the header Dunlin-Total counts all that match", body = [AppStatus])),
)]
pub(super) async fn list(State(api): Shared, grant: Grant, mut params: Params) -> Answer {
    let paging = Paging::read(&mut params)?;
    let (mut apps, mut next) = (Vec::new(), Some(0));
    while let Some(from) = next {
        let page = ask!(api, Request::Apps { from }, Apps)?;
        apps.extend(page.items.into_iter().filter(|app| grant.may_app(Right::Read, &app.name)));
        next = page.next;
    }
    off_thread(move |_| {
        apps.sort_by(|a, b| a.name.cmp(&b.name));
        paging.answer(apps, |app| format!("{} {}", app.name, app.state))
    })
    .await?
}

/// Show an app with its text
#[utoipa::path(
    get, path = "/v1/apps/{app}", operation_id = "getApp",
    params(
        ("app" = String, Path, description = "The app's name"),
        ("version" = Option<u64>, Query, description = "This version, and not the present one"),
    ),
    responses(
        (status = 200, description = "The app; the header ETag names its version", content((AppWithText = "application/json"), (String = "text/plain"))),
    ),
)]
pub(super) async fn get(
    State(api): Shared,
    grant: Grant,
    Named(name): Named<String>,
    mut params: Params,
    headers: HeaderMap,
) -> Answer {
    let asked: Option<u64> = params.take("version")?;
    let mut status = find(&api, &name, &grant).await?;
    let is_plain = wants_plain_text(&headers);
    off_thread(move |_| {
        let text = match asked {
            Some(number) => versions::go_back(&mut status, number)?,
            None => status.source.text()?,
        };
        let tag = entity_tag(asked.unwrap_or(status.source.number));
        Ok(match is_plain {
            true => (tag, text).into_response(),
            false => {
                (tag, json(StatusCode::OK, &AppWithText { status: &status, text: &text })?).into_response()
            }
        })
    })
    .await?
}

pub(super) async fn find(api: &Api, name: &str, grant: &Grant) -> Result<AppStatus, Problem> {
    ask!(api, Request::App(name.into()), App)?.map_err(|others| {
        let remedy = match near_miss(
            name,
            others.iter().map(|other| &**other).filter(|other| grant.may_app(Right::Read, other)),
        ) {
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
        EditParams, ConditionHeaders,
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
    grant: Grant,
    params: Params,
    headers: HeaderMap,
    body: Body,
) -> Answer {
    let body = api.bodies.read(body, MAX_APP_BYTES).await?;
    let terms = EditTerms::read(params, &headers, grant.clone())?;
    check_name(&name, "an app")?;
    let permits = api.permits.clone();
    let prepare = move |basis: Basis, EditTerms { conditions, options, local_stores, .. }| {
        let app = compile(
            basis.source.app.to_string(),
            &body.bytes,
            basis.streams.clone(),
            (&permits, &grant),
            local_stores,
        )?;
        let request = editing::whole(Request::submit(&app, options), &basis, &conditions)?;
        Ok(Prepared { request, warnings: app.warnings().clone(), basis })
    };
    edits::carry_out(&api, &name, terms, None, prepare).await
}

/// Remove an app
#[utoipa::path(
    delete, path = "/v1/apps/{app}", operation_id = "deleteApp",
    params(("app" = String, Path, description = "The app's name"), ConditionHeaders),
    responses(
        (status = 200, description = "Later events see the change", body = EditAnswer),
        (status = 202, description = "Pending on this peer, which is cut off", body = EditAnswer),
    ),
)]
pub(super) async fn delete(
    State(api): Shared,
    Named(name): Named<String>,
    grant: Grant,
    params: Params,
    headers: HeaderMap,
) -> Answer {
    params.finish()?;
    let prepare = |basis: Basis, terms: EditTerms| {
        let request = editing::whole(Request::remove(&basis.source.app), &basis, &terms.conditions)?;
        Ok(Prepared { request, warnings: Diagnostics::default(), basis })
    };
    edits::carry_out(&api, &name, EditTerms::read(Params::default(), &headers, grant)?, None, prepare).await
}

pub(super) fn compile(
    name: String,
    bytes: &[u8],
    known: KnownStreams,
    (permits, grant): (&Permits, &Grant),
    local_stores: bool,
) -> Result<App, Problem> {
    let text = decode_text(bytes).map_err(|cause| Problem::invalid(cause, "save the app as UTF-8"))?;
    if text.trim().is_empty() {
        return Err(Problem::invalid("the body is empty", "send the app's text, or DELETE to remove it"));
    }
    let with = |mut streams: Vec<_>| {
        streams.extend(known.tables().cloned());
        let options = Options { name: Some(name.clone()), streams, ..Default::default() };
        dunlin_query::compile_with(
            &text,
            &options,
            Setup { settings: permits.settings.clone(), local_stores },
        )
    };
    let named = known.named_in(&text);
    let has_more = known.cluster_wide().nth(named.len()).is_some();
    // A misspelt name is compared with all streams.
    match with(named)
        .or_else(|errors| if has_more { with(known.cluster_wide().cloned().collect()) } else { Err(errors) })
    {
        Ok(app) => {
            app.connectors().try_for_each(|connector| admit(connector, permits, grant))?;
            Ok(app)
        }
        Err(errors) => Err(invalid_text(&errors, "app")),
    }
}

/// `kind` is "app" or "query".
pub(super) fn invalid_text(errors: &Diagnostics, kind: &str) -> Problem {
    let first = errors.iter().next().map(ToString::to_string).unwrap_or_default();
    Problem::invalid(first, format!("correct the {kind} and send it again"))
        .with_diagnostics(findings(errors))
}

/// Checks a connector against the token, and this peer's permits. All peers should have the same, whichever will serve it.
fn admit(connector: &Connector, permits: &Permits, grant: &Grant) -> Result<(), Problem> {
    let (stream, is_source) = (&connector.stream.stream.name, connector.is_source());
    grant.require_stream(Right::Connect, stream)?;
    grant.require_stream(if is_source { Right::Send } else { Right::Read }, stream)?;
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
