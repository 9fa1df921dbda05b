//! Serves the console: plain files that are compiled in, and that use the public API like any client.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};

use super::Answer;
use super::params::Named;
use super::problem::Problem;

const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: [(&str, &str, &str); 28] = [
    ("actions.js", SCRIPT, include_str!("actions.js")),
    ("api.js", SCRIPT, include_str!("api.js")),
    ("app.js", SCRIPT, include_str!("app.js")),
    ("apps.js", SCRIPT, include_str!("apps.js")),
    ("chart.js", SCRIPT, include_str!("chart.js")),
    ("cluster.js", SCRIPT, include_str!("cluster.js")),
    ("contact.js", SCRIPT, include_str!("contact.js")),
    ("diff.js", SCRIPT, include_str!("diff.js")),
    ("dom.js", SCRIPT, include_str!("dom.js")),
    ("drafts.js", SCRIPT, include_str!("drafts.js")),
    ("editor.js", SCRIPT, include_str!("editor.js")),
    ("funnel.js", SCRIPT, include_str!("funnel.js")),
    ("history.js", SCRIPT, include_str!("history.js")),
    ("log.js", SCRIPT, include_str!("log.js")),
    ("main.js", SCRIPT, include_str!("main.js")),
    ("pager.js", SCRIPT, include_str!("pager.js")),
    ("queries.js", SCRIPT, include_str!("queries.js")),
    ("query.js", SCRIPT, include_str!("query.js")),
    ("review.js", SCRIPT, include_str!("review.js")),
    ("rows.js", SCRIPT, include_str!("rows.js")),
    ("sender.js", SCRIPT, include_str!("sender.js")),
    ("session.js", SCRIPT, include_str!("session.js")),
    ("source.js", SCRIPT, include_str!("source.js")),
    ("streams.js", SCRIPT, include_str!("streams.js")),
    ("syntax.js", SCRIPT, include_str!("syntax.js")),
    ("tail.js", SCRIPT, include_str!("tail.js")),
    ("tentative.js", SCRIPT, include_str!("tentative.js")),
    ("style.css", "text/css; charset=utf-8", include_str!("style.css")),
];
/// Nothing inline runs, nothing from elsewhere loads, and no other page may frame this one.
const POLICY: &str =
    "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/// The console
#[utoipa::path(
    get, path = "/", operation_id = "console", security(()),
    responses((status = 200, description = "Its page", body = String, content_type = "text/html")),
)]
pub(super) async fn page() -> Response {
    respond("text/html; charset=utf-8", include_str!("index.html"))
}

/// A script or style of the console
#[utoipa::path(
    get, path = "/console/{file}", operation_id = "consoleFile", security(()),
    params(("file" = String, Path, description = "Its name")),
    responses((status = 200, description = "The file")),
)]
pub(super) async fn file(Named(name): Named<String>) -> Answer {
    let found = FILES
        .iter()
        .find(|(known, ..)| *known == name)
        .map(|&(_, media_type, text)| respond(media_type, text));
    found
        .ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "the console has no such file", "reload the page"))
}

fn respond(media_type: &'static str, text: &'static str) -> Response {
    let headers = [
        (header::CONTENT_TYPE, media_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    (headers, text).into_response()
}
