//! Tells a client what its token allows, so that it need not find out by being refused.

use std::sync::Arc;

use axum::http::StatusCode;
use serde::Serialize;

use super::grant::Grant;
use super::params::Params;
use super::teams::Right;
use super::{Answer, json};

const RIGHTS: [(Right, &str); 4] =
    [(Right::Read, "read"), (Right::Send, "send"), (Right::Edit, "edit"), (Right::Connect, "connect")];

#[derive(Serialize, utoipa::ToSchema)]
#[schema(as = Token)]
struct TokenInfo {
    /// `full`, `read-only` or a team's name. It is null if the peer has no tokens.
    name: Option<Arc<str>>,
    /// Some of `read`, `send`, `edit`, `connect` and `operate`. A team has them only for its own apps and streams.
    may: Vec<&'static str>,
}

/// Show what the request's token allows
#[utoipa::path(
    get, path = "/v1/token", operation_id = "getToken",
    responses((status = 200, description = "The token's name and rights", body = TokenInfo)),
)]
pub(super) async fn get(grant: Grant, params: Params) -> Answer {
    params.finish()?;
    let may = match &grant {
        Grant::Anyone | Grant::Full => RIGHTS.iter().map(|it| it.1).chain(["operate"]).collect(),
        Grant::ReadOnly => vec!["read"],
        Grant::Team(team) => RIGHTS.iter().filter(|it| team.may.contains(&it.0)).map(|it| it.1).collect(),
    };
    json(StatusCode::OK, &TokenInfo { name: grant.name(), may })
}
