//! Shows the cluster, and carries out an operator's commands.

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;

use super::grant::Grant;
use super::openapi::PageParams;
use super::paging::Paging;
use super::params::{Named, Params};
use super::problem::Problem;
use super::teams::Right;
use super::{Answer, Api, Shared, ask, json, off_thread};
use crate::peer::request::{Recovery, Request};
use crate::peer::status::{ClusterStatus, QueryStatus};

/// Show peers, feeds and the latest moves
#[utoipa::path(
    get, path = "/v1/cluster", operation_id = "getCluster",
    responses((status = 200, description = "The cluster as this peer sees it", body = ClusterStatus)),
)]
pub(super) async fn get(State(api): Shared, grant: Grant) -> Answer {
    if grant.team().is_some_and(|team| !team.may.contains(&Right::Read)) {
        return Err(grant.refusal("read"));
    }
    let mut cluster = ask!(api, Request::Cluster, Cluster)?;
    // These name apps.
    if !grant.may_read_all() {
        cluster.warnings.clear();
        cluster.feeds.iter_mut().for_each(|feed| feed.pinned_by = None);
    }
    json(StatusCode::OK, &cluster)
}

/// List the queries
#[utoipa::path(
    get, path = "/v1/queries", operation_id = "listQueries",
    params(
        ("app" = Option<String>, Query, description = "Only this app's"),
        ("search" = Option<String>, Query, description = "Only those whose app, name, owner or state holds this text"),
        PageParams,
    ),
    responses(
        (status = 200, description = "The queries; the header Dunlin-Total counts all that match", body = [QueryStatus]),
    ),
)]
pub(super) async fn queries(State(api): Shared, grant: Grant, mut params: Params) -> Answer {
    let app: Option<String> = params.take("app")?;
    let paging = Paging::read(&mut params)?;
    params.finish()?;
    let mut queries = all_queries(&api, app).await?;
    off_thread(move |_| {
        queries.retain(|query| grant.may_app(Right::Read, &query.app));
        queries.sort_by(|a, b| a.app.cmp(&b.app));
        paging.answer(queries, |QueryStatus { app, name, owner, state, .. }| {
            format!("{app}/{name} {} {state}", owner.as_deref().unwrap_or_default())
        })
    })
    .await?
}

pub(super) async fn all_queries(api: &Api, app: Option<String>) -> Result<Vec<QueryStatus>, Problem> {
    let (mut queries, mut next) = (Vec::new(), Some(0));
    while let Some(from) = next {
        let page = ask!(api, Request::Queries { app: app.clone(), from }, Queries)?;
        queries.extend(page.items);
        next = page.next;
    }
    Ok(queries)
}

/// Move a query to a node
#[utoipa::path(
    post, path = "/v1/apps/{app}/queries/{query}/move", operation_id = "moveQuery",
    params(
        ("app" = String, Path, description = "The app's name"),
        ("query" = String, Path, description = "The query's name"),
        ("to" = String, Query, description = "The node's name"),
    ),
    responses((status = 204, description = "Done")),
)]
pub(super) async fn move_query(
    State(api): Shared,
    Named((app, query)): Named<(String, String)>,
    mut params: Params,
) -> Answer {
    let node = params.take("to")?;
    params.finish()?;
    let node = node.ok_or_else(|| Problem::invalid("no node is named", "add ?to=NODE"))?;
    carry_out(&api, Request::Move { app, query, node }).await
}

/// Have a peer hand over all that it can
#[utoipa::path(
    post, path = "/v1/peers/{peer}/drain", operation_id = "drainPeer",
    params(("peer" = String, Path, description = "The peer's name")),
    responses((status = 204, description = "Done")),
)]
pub(super) async fn drain(State(api): Shared, Named(node): Named<String>) -> Answer {
    carry_out(&api, Request::Drain { node }).await
}

/// Say that a dead peer will not come back
#[utoipa::path(
    delete, path = "/v1/peers/{peer}", operation_id = "forgetPeer",
    params(("peer" = String, Path, description = "The peer's name")),
    responses((status = 204, description = "Done")),
)]
pub(super) async fn forget(State(api): Shared, Named(peer): Named<String>) -> Answer {
    carry_out(&api, Request::Forget { peer }).await
}

/// Have this keeper go on alone
#[utoipa::path(
    post, path = "/v1/recover", operation_id = "recover",
    params(("confirm" = Option<bool>, Query, description = "Do it, rather than describe it")),
    responses((status = 200, description = "What is lost, or would be", body = Recovery)),
)]
pub(super) async fn recover(State(api): Shared, mut params: Params) -> Answer {
    let confirm = params.flag("confirm")?.unwrap_or(false);
    params.finish()?;
    json(StatusCode::OK, &ask!(api, Request::Recover { confirm }, Recovery)?)
}

pub(super) async fn carry_out(api: &Api, request: Request) -> Answer {
    api.peer.ask(request).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}
