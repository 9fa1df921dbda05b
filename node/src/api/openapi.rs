//! `/openapi.json`. Each handler describes its own route, and the schemas derive from the types of the answers.

use axum::http::StatusCode;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, Ref, RefOr, ResponseBuilder};
use utoipa::{IntoParams, OpenApi, ToSchema};

use super::shapes::ProblemDetails;
use super::{
    Answer, apps, archives, cluster, console, ingest, json, lookups, metrics, query_edits, query_report,
    streams, tail, token, versions,
};

#[derive(OpenApi)]
#[openapi(
    info(title = "Dunlin", description = "Any peer takes any request."),
    paths(
        apps::list, apps::get, apps::put, apps::delete, apps::pause, apps::resume,
        versions::list, query_edits::put, query_edits::delete,
        super::diff::post, lookups::look_up, query_report::get,
        ingest::post, ingest::post_to_stream, streams::list, tail::get,
        token::get, cluster::get, cluster::queries, cluster::move_query, cluster::drain, cluster::forget, cluster::recover,
        super::tables::list, super::tables::get, super::tables::put,
        archives::export, archives::backup,
        super::health, super::ready, metrics::get, get, console::page, console::file,
    ),
    components(schemas(ProblemDetails)),
    security((), ("token" = [])),
)]
struct Routes;

/// Adds what all routes share: the token, and errors as problems.
pub(super) fn description() -> utoipa::openapi::OpenApi {
    let mut description = Routes::openapi();
    let components = description.components.get_or_insert_default();
    components.add_security_scheme("token", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    let problem = ResponseBuilder::new()
        .description("The cause, and what to do about it")
        .content("application/problem+json", Content::new(Some(Ref::from_schema_name("Problem"))));
    components.responses.insert("Problem".into(), problem.into());
    for path in description.paths.paths.values_mut() {
        for operation in
            [&mut path.get, &mut path.put, &mut path.post, &mut path.delete].into_iter().flatten()
        {
            operation
                .responses
                .responses
                .insert("default".into(), RefOr::Ref(Ref::from_response_name("Problem")));
            // By default these are the names of our modules.
            operation.tags = None;
        }
    }
    description
}

/// This description
#[utoipa::path(
    get, path = "/openapi.json", operation_id = "description", security(()),
    responses((status = 200, description = "OpenAPI 3.1", body = Object)),
)]
pub(super) async fn get() -> Answer {
    json(StatusCode::OK, &description())
}

/// One line of JSON Lines.
#[derive(ToSchema)]
#[expect(dead_code, reason = "it only describes the lines, which are read and written straight from columns")]
pub(super) struct Event {
    stream: Option<String>,
    ts: Option<Time>,
    /// The attributes by name.
    #[schema(value_type = Option<Object>)]
    event: (),
    /// On output.
    offset: Option<u64>,
    /// On results.
    app: Option<String>,
    /// On results.
    query: Option<String>,
    /// In place of an offset.
    tentative: Option<bool>,
    /// Alone on its line, and only with the header `Dunlin-Progress`: the offset to resume from.
    next: Option<u64>,
}

/// Epoch milliseconds; on input also ISO 8601.
#[derive(serde::Serialize, ToSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "it only describes a field")]
enum Time {
    Millis(i64),
    Iso(String),
}

/// What both routes that take events accept.
#[derive(IntoParams)]
#[into_params(parameter_in = Query, rename_all = "kebab-case")]
#[expect(dead_code, reason = "it only describes the parameters, which the handlers read one by one")]
pub(super) struct SendParams {
    /// Whether a cut-off peer may spool the events.
    #[param(default = true)]
    spool: Option<bool>,
    /// Take the good rows even if some are bad.
    partial: Option<bool>,
}

/// What the input cannot say about itself.
#[derive(IntoParams)]
#[into_params(parameter_in = Query, rename_all = "kebab-case")]
#[expect(dead_code, reason = "it only describes the parameters, which the handlers read one by one")]
pub(super) struct InputParams {
    /// The column or key that gives each event's time.
    time: Option<String>,
    /// `seconds`, `millis`, `micros`, `nanos`, or a strptime pattern.
    time_format: Option<String>,
    /// ATTRIBUTE=NAME: fill an attribute from a column, key or path of another name.
    column: Option<Vec<String>>,
    /// Numbers in tables and in quotes are written as 12,5.
    decimal_comma: Option<bool>,
    /// They are written as 1,250.5.
    decimal_point: Option<bool>,
    /// The zone of the times that name none.
    zone: Option<String>,
    /// The year of the first time that has none.
    year: Option<i16>,
    /// What stands for null in a table.
    null: Option<Vec<String>>,
    /// The path of an array whose items are the events.
    rows: Option<String>,
    /// Each line is an event, whose first string attribute gets the line.
    lines: Option<bool>,
    /// Each line is an event, whose attributes and time are named groups of this expression.
    regex: Option<String>,
    /// A table's columns are the stream's attributes, in order.
    no_header: Option<bool>,
    /// What separates a table's columns: one character, or `tab`.
    delimiter: Option<String>,
    /// The encoding of a body without a byte-order mark.
    encoding: Option<String>,
}

/// The headers that make a retry safe at any peer. Give both or neither.
#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
#[expect(dead_code, reason = "it only describes the headers")]
pub(super) struct ProducerHeaders {
    /// The sender's name. With Dunlin-Sequence, it makes a retry safe at any peer.
    #[param(rename = "Dunlin-Producer")]
    producer: Option<String>,
    /// From 1, one a request.
    #[param(rename = "Dunlin-Sequence")]
    sequence: Option<u64>,
}

/// What all edits accept.
#[derive(IntoParams)]
#[into_params(parameter_in = Query, rename_all = "kebab-case")]
#[expect(dead_code, reason = "it only describes the parameters, which are read one by one")]
pub(super) struct EditParams {
    /// With `start`, new queries first read all that the log retains.
    from: Option<String>,
    /// Change nothing, and answer as the edit would.
    dry_run: Option<bool>,
    /// Refuse with 409 if any query would be reset.
    keep_state: Option<bool>,
    /// Build the state of new and reset queries from the retained log, without giving those old results.
    warm: Option<bool>,
    /// Keep the tables that have `@store` in the cluster. The outside store is not touched.
    local_stores: Option<bool>,
}

/// An edit whose condition does not hold gets 412.
#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
#[expect(dead_code, reason = "it only describes the headers")]
pub(super) struct ConditionHeaders {
    /// Only if the app still has this ETag; with `*`, only if the app or query exists.
    #[param(rename = "If-Match")]
    matches: Option<String>,
    /// With `*`, only if the app or query does not exist.
    #[param(rename = "If-None-Match")]
    matches_none: Option<String>,
}

/// What all lists accept besides `search`.
#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it only describes the parameters, which are read one by one")]
pub(super) struct PageParams {
    /// Leave out this many.
    skip: Option<usize>,
    /// Return at most this many.
    limit: Option<usize>,
}
