//! Decides who may ask.
//!
//! With tokens, a request must bear one. Without, the danger is the user's own browser: any page can send
//! requests to loopback, either across origins or under a name of its own that it has pointed there.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::Shared;
use super::problem::Problem;

const MIN_TOKEN_CHARS: usize = 16;
/// The routes that need no token. Like the console's files, they tell nothing about the cluster.
const PUBLIC_PATHS: [&str; 4] = ["/", "/healthz", "/readyz", "/openapi.json"];

/// Only a hash is kept, so that tokens of any length compare in the same time.
#[derive(Clone)]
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
    /// The operator has opened the peer to a network without a token, under names that it cannot know.
    pub any_host: bool,
}

pub(super) async fn admit(State(api): Shared, request: Request, next: Next) -> Response {
    let mut response = match api.access.check(request.method(), request.uri().path(), request.headers()) {
        Ok(()) => next.run(request).await,
        Err(problem) => problem.into_response(),
    };
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

impl Access {
    fn check(&self, method: &Method, path: &str, headers: &HeaderMap) -> Result<(), Problem> {
        let text = |name| headers.get(name).map(|value: &HeaderValue| value.to_str().unwrap_or_default());
        if self.full.is_none() && self.read_only.is_none() {
            return self.check_browser(text(header::HOST), text(header::ORIGIN));
        }
        let credentials = text(header::AUTHORIZATION).and_then(|value| value.split_once(' '));
        let bearer = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        match bearer.map(|(_, token)| Token::of(token)) {
            _ if PUBLIC_PATHS.contains(&path) || path.starts_with("/console/") => Ok(()),
            Some(token) if token.is(&self.full) => Ok(()),
            Some(token) if token.is(&self.read_only) && method.is_safe() => Ok(()),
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
