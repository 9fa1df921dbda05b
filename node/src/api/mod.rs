//! The HTTP API that every peer serves.
//!
//! [`server`] accepts connections, [`guard`] decides who may ask and [`grant`] what, and each handler turns its request into
//! requests to the peer. Text is parsed and compiled here, on tokio's blocking threads, so the peer's own
//! thread sees only columns and checked apps.
//!
//! When a client hangs up, its handler is dropped, and with it any request to the peer and any [`blocking`] work.

mod apps;
mod archives;
mod blocking;
mod body;
mod cluster;
mod console;
mod diff;
mod edits;
mod grant;
mod guard;
mod ingest;
mod last_results;
mod lookups;
mod metrics;
mod openapi;
mod paging;
mod params;
mod problem;
mod query_edits;
mod query_report;
mod seek;
mod server;
mod streams;
mod tables;
mod tail;
mod teams;
mod token;
mod unsent;
mod versions;

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::handler::Handler;
use axum::http::{Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, MethodRouter, on};
use axum::{Router, middleware};
use serde::Serialize;

pub use body::MAX_APP_BYTES;
pub use diff::DiffReport;
pub use guard::{Access, Token};
pub use query_report::QueryReport;
pub use seek::Position;
pub use server::{Tls, serve};
pub use tables::{LoadReceipt, TableInfo};
pub use tail::Start;
pub use teams::Teams;
pub use versions::VersionInfo;

use crate::connect::{ConnectorStats, Permits};
pub use crate::format::MAX_EVENTS_BYTES;
use crate::format::quote;
use crate::shell::handle::PeerHandle;
use blocking::off_thread;
use dunlin_client::shapes;
use grant::Need;
use problem::Problem;
use teams::Right::{Edit, Read, Send as Write};

const PATIENCE: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Asks the peer, and takes the reply of the given kind apart.
macro_rules! ask {
    ($api:expr, $request:expr, $reply:ident) => {
        match $api.peer.ask($request).await {
            Ok($crate::peer::request::Reply::$reply(reply)) => Ok(reply),
            Ok(_) => Err($crate::api::problem::Problem::internal("the peer answered another question")),
            Err(refusal) => Err($crate::api::problem::Problem::from(refusal)),
        }
    };
}
use ask;

struct Api {
    peer: PeerHandle,
    access: Access,
    permits: Arc<Permits>,
    stats: Arc<ConnectorStats>,
    /// The streams that take events, cached under the digest that the peer had just before it was asked for them.
    streams: tokio::sync::watch::Sender<Option<(u64, Arc<ingest::Targets>)>>,
    bodies: body::Budget,
    editors: Arc<query_edits::Editors>,
    pages: Arc<unsent::PageCache>,
    diffs: diff::Turns,
    counters: metrics::Counters,
}

type Shared = State<Arc<Api>>;
type Answer = Result<Response, Problem>;

/// It is closed to named tokens, unless it is opened to them.
struct Route {
    #[cfg(test)]
    method: Method,
    path: &'static str,
    handler: MethodRouter<Arc<Api>>,
    need: Need,
}

impl Route {
    fn open_to(self, need: Need) -> Self {
        Self { need, ..self }
    }
}

fn routes() -> Vec<Route> {
    fn route<T: 'static>(method: Method, path: &'static str, handler: impl Handler<T, Arc<Api>>) -> Route {
        let filter = MethodFilter::try_from(method.clone()).expect("routes use the standard methods");
        Route {
            #[cfg(test)]
            method,
            path,
            handler: on(filter, handler),
            need: Need::Operator,
        }
    }
    let (reader, editor) = (Need::App(&[Read]), Need::App(&[Edit]));
    vec![
        route(Method::GET, "/v1/apps", apps::list).open_to(Need::Checked),
        route(Method::GET, "/v1/apps/{app}", apps::get).open_to(reader),
        route(Method::PUT, "/v1/apps/{app}", apps::put).open_to(editor),
        route(Method::DELETE, "/v1/apps/{app}", apps::delete).open_to(editor),
        route(Method::GET, "/v1/apps/{app}/versions", versions::list).open_to(reader),
        route(Method::PUT, "/v1/apps/{app}/queries/{query}", query_edits::put).open_to(editor),
        route(Method::DELETE, "/v1/apps/{app}/queries/{query}", query_edits::delete).open_to(editor),
        route(Method::POST, "/v1/apps/{app}/pause", apps::pause).open_to(editor),
        route(Method::POST, "/v1/apps/{app}/resume", apps::resume).open_to(editor),
        route(Method::POST, "/v1/apps/{app}/diff", diff::post).open_to(Need::App(&[Read, Edit])),
        route(Method::GET, "/v1/apps/{app}/rows", lookups::look_up).open_to(reader),
        route(Method::GET, "/v1/apps/{app}/queries/{query}", query_report::get).open_to(reader),
        route(Method::POST, "/v1/events", ingest::post).open_to(Need::Checked),
        route(Method::GET, "/v1/streams", streams::list).open_to(Need::Checked),
        route(Method::POST, "/v1/streams/{stream}/events", ingest::post_to_stream)
            .open_to(Need::Stream(Write)),
        route(Method::GET, "/v1/streams/{stream}/events", tail::get).open_to(Need::Checked),
        route(Method::GET, "/v1/tables", tables::list).open_to(Need::Checked),
        route(Method::GET, "/v1/tables/{table}/rows", tables::get).open_to(Need::Stream(Read)),
        route(Method::PUT, "/v1/tables/{table}/rows", tables::put).open_to(Need::Stream(Write)),
        route(Method::GET, "/v1/token", token::get).open_to(Need::Checked),
        route(Method::GET, "/v1/cluster", cluster::get).open_to(Need::Checked),
        route(Method::GET, "/v1/queries", cluster::queries).open_to(Need::Checked),
        route(Method::POST, "/v1/apps/{app}/queries/{query}/move", cluster::move_query),
        route(Method::POST, "/v1/peers/{peer}/drain", cluster::drain),
        route(Method::DELETE, "/v1/peers/{peer}", cluster::forget),
        route(Method::POST, "/v1/recover", cluster::recover),
        route(Method::GET, "/v1/feeds/{feed}/export", archives::export).open_to(Need::ReadAll),
        route(Method::GET, "/v1/backup", archives::backup).open_to(Need::ReadAll),
        route(Method::GET, "/healthz", health),
        route(Method::GET, "/readyz", ready),
        route(Method::GET, "/metrics", metrics::get).open_to(Need::ReadAll),
        route(Method::GET, "/openapi.json", openapi::get),
        route(Method::GET, "/", console::page),
        route(Method::GET, "/console/{file}", console::file),
    ]
}

pub fn router(peer: PeerHandle, access: Access, permits: Arc<Permits>, stats: Arc<ConnectorStats>) -> Router {
    let api = Arc::new(Api {
        peer,
        access,
        permits,
        stats,
        streams: Default::default(),
        bodies: Default::default(),
        editors: query_edits::Editors::start(),
        pages: unsent::PageCache::start(),
        diffs: Default::default(),
        counters: Default::default(),
    });
    routes()
        .into_iter()
        .fold(Router::new(), |router, Route { path, handler, need, .. }| {
            router.route(path, handler.route_layer(middleware::from_fn_with_state(need, grant::require)))
        })
        .fallback(no_such_route)
        .method_not_allowed_fallback(no_such_method)
        .layer(middleware::from_fn_with_state(api.clone(), guard::admit))
        .layer(middleware::from_fn_with_state(api.clone(), metrics::count))
        .with_state(api)
}

fn json(status: StatusCode, value: &impl Serialize) -> Answer {
    let mut body = serde_json::to_vec(value).map_err(Problem::internal)?;
    body.push(b'\n');
    Ok((status, [(header::CONTENT_TYPE, "application/json")], body).into_response())
}

/// Retries through a failover. A response that has begun can no longer tell its reader to try again.
async fn patiently<T, F: Future<Output = Result<T, Problem>>>(attempt: impl Fn() -> F) -> Result<T, Problem> {
    let began = Instant::now();
    loop {
        match attempt().await {
            Err(problem) if problem.is_transient() && began.elapsed() < PATIENCE => {
                tokio::time::sleep(RETRY_PAUSE).await
            }
            outcome => return outcome,
        }
    }
}

/// Whether the process lives
#[utoipa::path(
    get, path = "/healthz", operation_id = "health", security(()),
    responses((status = 200, description = "It does", body = String)),
)]
async fn health() -> &'static str {
    "ok\n"
}

/// Whether the peer has joined and takes requests
#[utoipa::path(
    get, path = "/readyz", operation_id = "readiness", security(()),
    responses((status = 200, description = "It does", body = String)),
)]
async fn ready(State(api): Shared) -> Answer {
    if api.peer.is_unreachable() {
        let remedy = "check its --advertise, and that its --transport-port is open to them";
        return Err(Problem::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "no other peer can reach this one",
            remedy,
        ));
    }
    if !api.peer.is_ready() {
        let remedy = "wait, and see its log if this lasts";
        return Err(Problem::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "this peer has not joined a cluster",
            remedy,
        ));
    }
    Ok("ready\n".into_response())
}

async fn no_such_route(uri: Uri) -> Problem {
    let cause = format!("there is no route {}", quote(uri.path()));
    Problem::new(StatusCode::NOT_FOUND, cause, "see /openapi.json")
}

async fn no_such_method(method: Method, uri: Uri) -> Problem {
    let cause = format!("{} does not take {}", quote(uri.path()), quote(method.as_str()));
    Problem::new(StatusCode::METHOD_NOT_ALLOWED, cause, "see /openapi.json")
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_description_has_exactly_the_routes_that_are_served() {
        let description = serde_json::to_value(openapi::description()).unwrap();
        let mut described = BTreeSet::new();
        for (path, item) in description["paths"].as_object().unwrap() {
            let methods = item.as_object().unwrap().keys().filter(|key| *key != "parameters");
            described.extend(methods.map(|method| format!("{} {path}", method.to_uppercase())));
        }
        let served = routes().into_iter().map(|Route { method, path, .. }| format!("{method} {path}"));
        assert_eq!(described, served.collect());
        assert_eq!(description["info"]["version"], env!("CARGO_PKG_VERSION"));

        let text = description.to_string();
        for reference in text.split("\"#").skip(1).filter_map(|rest| rest.split('"').next()) {
            assert!(description.pointer(reference).is_some(), "{reference}");
        }
    }
}
