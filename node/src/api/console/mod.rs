//! Serves the console: plain files that are compiled in, and that use the public API like any client.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};

use super::Answer;
use super::params::Named;
use super::problem::Problem;

const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: [(&str, &str, &str); 8] = [
    ("api.js", SCRIPT, include_str!("api.js")),
    ("apps.js", SCRIPT, include_str!("apps.js")),
    ("cluster.js", SCRIPT, include_str!("cluster.js")),
    ("dom.js", SCRIPT, include_str!("dom.js")),
    ("main.js", SCRIPT, include_str!("main.js")),
    ("queries.js", SCRIPT, include_str!("queries.js")),
    ("streams.js", SCRIPT, include_str!("streams.js")),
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
