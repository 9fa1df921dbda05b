//! Decides who may ask.
//!
//! With tokens, a request must bear one. Without, the danger is the user's own browser: any page can send
//! requests to loopback, either across origins or under a name of its own that it has pointed there.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use std::sync::Arc;

use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::Shared;
use super::grant::Grant;
use super::problem::Problem;
use super::teams::{Team, Teams};

const MIN_TOKEN_CHARS: usize = 16;
/// The routes that need no token. Like the console's files, they tell nothing about the cluster.
const PUBLIC_PATHS: [&str; 4] = ["/", "/healthz", "/readyz", "/openapi.json"];

/// Only a hash is kept, so that tokens of any length compare in the same time.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Token([u8; 32]);

impl Token {
    fn of(text: &str) -> Self {
        Self(Sha256::digest(text.trim()).into())
    }

    fn is(&self, other: &Option<Token>) -> bool {
        other.as_ref().is_some_and(|other| self.0.ct_eq(&other.0).into())
    }
}

impl FromStr for Token {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        anyhow::ensure!(
            text.trim().len() >= MIN_TOKEN_CHARS && text.trim().bytes().all(|byte| byte.is_ascii_graphic()),
            "a token has at least {MIN_TOKEN_CHARS} characters, all of them visible ASCII; \
             make one with `dunlin keygen --token`"
        );
        Ok(Self::of(text))
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

#[derive(Clone, Debug, Default)]
pub struct Access {
    pub full: Option<Token>,
    pub read_only: Option<Token>,
    pub teams: Option<Teams>,
    /// The operator has opened the peer to a network without a token, under names that it cannot know.
    pub any_host: bool,
}

pub(super) async fn admit(State(api): Shared, mut request: Request, next: Next) -> Response {
    let mut response = match api.access.check(request.method(), request.uri().path(), request.headers()) {
        Ok(grant) => {
            let token = bearer(request.headers());
            request.extensions_mut().insert(grant.clone());
            let response = next.run(request).await;
            match (grant, token.zip(api.access.teams.as_ref())) {
                (Grant::Team(team), Some((token, teams)))
                    if response.body().size_hint().exact().is_none() =>
                {
                    response.map(|body| while_granted(body, teams.clone(), token, team))
                }
                _ => response,
            }
        }
        Err(problem) => problem.into_response(),
    };
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

fn bearer(headers: &HeaderMap) -> Option<Token> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| Token::of(token))
}

/// Breaks an answer off when its token is changed or withdrawn, since one that follows a stream has no end.
fn while_granted(body: Body, Teams(mut teams): Teams, token: Token, team: Arc<Team>) -> Body {
    let changed = async move { teams.wait_for(|table| table.get(&token) != Some(&team)).await.map(drop) };
    let pieces = body.into_data_stream().take_until(Box::pin(changed));
    Body::from_stream(futures::stream::unfold(pieces, async |mut pieces| match pieces.next().await {
        Some(piece) => Some((piece, pieces)),
        None => pieces.take_result().map(|_| (Err(axum::Error::new("the token has changed")), pieces)),
    }))
}

impl Access {
    pub fn has_tokens(&self) -> bool {
        self.full.is_some() || self.read_only.is_some() || self.teams.is_some()
    }

    fn check(&self, method: &Method, path: &str, headers: &HeaderMap) -> Result<Grant, Problem> {
        let text = |name| headers.get(name).map(|value: &HeaderValue| value.to_str().unwrap_or_default());
        if !self.has_tokens() {
            return self.check_browser(text(header::HOST), text(header::ORIGIN)).map(|()| Grant::Anyone);
        }
        let team_of = |token| self.teams.as_ref()?.0.borrow().get(token).cloned();
        match &bearer(headers) {
            _ if PUBLIC_PATHS.contains(&path) || path.starts_with("/console/") => Ok(Grant::Anyone),
            // If a team has been given a flag's token, its limits hold.
            Some(token) if let Some(team) = team_of(token) => Ok(Grant::Team(team)),
            Some(token) if token.is(&self.full) => Ok(Grant::Full),
            Some(token) if token.is(&self.read_only) && method.is_safe() => Ok(Grant::ReadOnly),
            Some(token) if token.is(&self.read_only) => {
                Err(Problem::new(StatusCode::FORBIDDEN, "this token may only read", "use the full token"))
            }
            token => Err(Problem::new(
                StatusCode::UNAUTHORIZED,
                if token.is_some() { "the token is wrong" } else { "this peer needs a token" },
                "give it with --token or DUNLIN_TOKEN, or as `Authorization: Bearer TOKEN`",
            )),
        }
    }

    fn check_browser(&self, host: Option<&str>, origin: Option<&str>) -> Result<(), Problem> {
        let refuse = |cause| {
            Err(Problem::new(StatusCode::FORBIDDEN, cause, "start the peer with --token to allow that"))
        };
        if !self.any_host && host.is_some_and(|host| !is_loopback(host)) {
            return refuse("the request calls this peer by a name other than localhost");
        }
        let is_own =
            |origin: &str| origin.split_once("://").is_some_and(|(_, authority)| Some(authority) == host);
        if origin.is_some_and(|origin| !is_own(origin)) {
            return refuse("the request comes from a web page of another origin");
        }
        Ok(())
    }
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    })
}
