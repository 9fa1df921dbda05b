//! The history of an app.

use axum::extract::State;
use axum::http::StatusCode;
use dunlin_cluster::log::{AppVersion, QueryEdit};
use serde::{Deserialize, Serialize};

use super::grant::Grant;
use super::params::{Named, Params};
use super::problem::Problem;
use super::{Answer, Shared, apps, json};
use crate::peer::status::AppStatus;

#[derive(Default, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = Version)]
pub struct VersionInfo {
    pub version: u64,
    /// When it took effect, in epoch milliseconds. Null for a text that an earlier release took.
    pub ts: Option<i64>,
    /// The name of the token that made it. Null on a peer without tokens.
    pub token: Option<String>,
    /// `submit` for a whole text, or `put-query` or `remove-query`.
    pub change: String,
    /// The query that was put or removed.
    pub query: Option<String>,
    /// How many queries the app had. Null where `ts` is.
    pub queries: Option<usize>,
}

impl VersionInfo {
    fn of((number, version): (u64, &AppVersion)) -> Self {
        let change = |edit: &QueryEdit| if edit.text.is_some() { "put-query" } else { "remove-query" };
        Self {
            version: number,
            ts: version.stamp,
            token: version.author.as_deref().map(String::from),
            change: version.query.as_ref().map_or("submit", change).into(),
            query: version.query.as_ref().map(|edit| edit.name.to_string()),
            queries: version.stamp.map(|_| version.queries),
        }
    }
}

/// Oldest first. An app that an earlier release took has only its present version.
fn listed(AppStatus { source, state, .. }: &AppStatus) -> Vec<VersionInfo> {
    let mut versions: Vec<_> = source.history.listed(&source.app).map(VersionInfo::of).collect();
    if versions.is_empty() && !["pending", "refused"].contains(&state.as_str()) {
        versions.push(VersionInfo {
            version: source.number,
            change: "submit".into(),
            ..VersionInfo::default()
        });
    }
    versions.reverse();
    versions
}

/// List the versions of an app
#[utoipa::path(
    get, path = "/v1/apps/{app}/versions", operation_id = "listVersions",
    params(("app" = String, Path, description = "The app's name")),
    responses((status = 200, description = "Those that are kept, oldest first", body = [VersionInfo])),
)]
pub(super) async fn list(
    State(api): Shared,
    grant: Grant,
    Named(app): Named<String>,
    params: Params,
) -> Answer {
    params.finish()?;
    json(StatusCode::OK, &listed(&apps::find(&api, &app, &grant).await?))
}

/// Makes the status that of a version, and returns its text. It takes time that grows with the app.
pub(super) fn go_back(status: &mut AppStatus, number: u64) -> Result<String, Problem> {
    let Some(info) = listed(status).into_iter().find(|info| info.version == number) else {
        let cause = format!("app '{}' has no version {number}, or no longer keeps it", status.name);
        return Err(Problem::new(StatusCode::NOT_FOUND, cause, "see `dunlin history`"));
    };
    if number != status.source.number {
        (status.state, status.reason, status.conflicts) = ("replaced".into(), None, Vec::new());
    }
    (status.version, status.queries) = (number, info.queries.unwrap_or(status.queries));
    let is_recorded = status.source.history.latest(&status.name).is_some();
    Ok(if is_recorded { status.source.text_of(number) } else { status.source.text() }?)
}
