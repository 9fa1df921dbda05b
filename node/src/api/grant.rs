//! What a request's token allows.
//!
//! Each route has a [`Need`], which is checked before its handler runs. A handler that meets further names, in a list or
//! in a body, checks those itself.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::extract::{FromRequestParts, Request, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use dunlin_protocol::{AppDefinition, Schema, StreamName, TableDefinition};

use super::params::Named;
use super::problem::Problem;
use super::teams::{RESERVED_NAMES, Right, Team};
use crate::format::quote;
use crate::peer::streams::KnownStreams;

/// Only a team is limited here. The guard has already held `--read-token` to reading.
#[derive(Clone, Debug)]
pub(super) enum Grant {
    /// The peer has no tokens, or the route needs none.
    Anyone,
    Full,
    ReadOnly,
    Team(Arc<Team>),
}

/// What a named token must have in order to use a route.
#[derive(Clone, Copy, Debug)]
pub(super) enum Need {
    /// None may.
    Operator,
    /// The handler shows and takes only what the token allows.
    Checked,
    /// The right to read every app and stream.
    ReadAll,
    /// These rights over the app that the path names first.
    App(&'static [Right]),
    /// This right over the cluster-wide stream or the shared table that the path names first.
    Stream(Right),
}

impl<S: Sync> FromRequestParts<S> for Grant {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        parts.extensions.get().cloned().ok_or_else(|| Problem::internal("a request has passed no guard"))
    }
}

pub(super) async fn require(
    State(need): State<Need>,
    grant: Grant,
    request: Request,
    next: Next,
) -> Response {
    let (mut parts, body) = request.into_parts();
    let mut name = async || {
        let Named(names) = Named::<Vec<String>>::from_request_parts(&mut parts, &()).await?;
        names.into_iter().next().ok_or_else(|| Problem::internal("the route names nothing"))
    };
    let outcome = match (need, grant.team()) {
        (Need::Checked, _) | (_, None) => Ok(()),
        (Need::Operator, _) => Err(grant.refusal("use this route")),
        (Need::ReadAll, _) => {
            grant.require(grant.may_read_all(), || "use this route, which covers all apps and streams".into())
        }
        (Need::App(rights), _) => {
            name().await.and_then(|app| rights.iter().try_for_each(|&it| grant.require_app(it, &app)))
        }
        (Need::Stream(right), _) => name().await.and_then(|stream| grant.require_stream(right, &stream)),
    };
    match outcome {
        Ok(()) => next.run(Request::from_parts(parts, body)).await,
        Err(problem) => problem.into_response(),
    }
}

fn verb(right: Right) -> &'static str {
    match right {
        Right::Read => "read",
        Right::Send => "write to",
        Right::Edit => "edit",
        Right::Connect => "give a source or a sink to",
    }
}

impl Grant {
    pub fn team(&self) -> Option<&Team> {
        if let Self::Team(team) = self { Some(team) } else { None }
    }

    /// What the history calls the token.
    pub fn name(&self) -> Option<Arc<str>> {
        match self {
            Self::Anyone => None,
            Self::Full => Some(RESERVED_NAMES[0].into()),
            Self::ReadOnly => Some(RESERVED_NAMES[1].into()),
            Self::Team(team) => Some(team.name.clone()),
        }
    }

    pub fn refusal(&self, deed: &str) -> Problem {
        let cause = format!("the token {} may not {deed}", quote(&self.name().unwrap_or_default()));
        Problem::new(StatusCode::FORBIDDEN, cause, "use another token, or ask the operator")
    }

    fn require(&self, is_allowed: bool, deed: impl FnOnce() -> String) -> Result<(), Problem> {
        if is_allowed { Ok(()) } else { Err(self.refusal(&deed())) }
    }

    pub fn may_read_all(&self) -> bool {
        self.may_app(Right::Read, "") && self.may_stream(Right::Read, "")
    }

    pub fn may_app(&self, right: Right, app: &str) -> bool {
        self.team().is_none_or(|team| team.may.contains(&right) && team.apps.cover(app))
    }

    /// A fault stream goes with its stream.
    pub fn may_stream(&self, right: Right, name: &str) -> bool {
        let name = name.trim_start_matches('!');
        let is_only_read = matches!(right, Right::Read | Right::Connect);
        self.team().is_none_or(|team| {
            team.may.contains(&right)
                && (team.streams.cover(name) || is_only_read && team.read_only_streams.cover(name))
        })
    }

    pub fn require_app(&self, right: Right, app: &str) -> Result<(), Problem> {
        self.require(self.may_app(right, app), || format!("{} app {}", verb(right), quote(app)))
    }

    pub fn require_stream(&self, right: Right, name: &str) -> Result<(), Problem> {
        self.require(self.may_stream(right, name), || format!("{} {}", verb(right), quote(name)))
    }

    /// An app's own streams go with the app.
    pub fn require_reading(&self, stream: &StreamName) -> Result<(), Problem> {
        match &stream.app {
            Some(app) => self.require_app(Right::Read, app),
            None => self.require_stream(Right::Read, &stream.name),
        }
    }

    /// Whether it may know of a stream or a shared table, and of its attributes.
    pub fn sees(&self, schema: &Schema) -> bool {
        match schema.stream.app.as_ref().filter(|_| !TableDefinition::is_listing(schema)) {
            Some(app) => self.may_app(Right::Read, app),
            None => [Right::Read, Right::Send, Right::Edit]
                .iter()
                .any(|&it| self.may_stream(it, &schema.stream.name)),
        }
    }

    /// Without the streams that it may not know of, but for those of removed apps. It visits every stream.
    pub fn narrow(&self, mut streams: KnownStreams) -> KnownStreams {
        if self.team().is_some() {
            let seen = streams.present.iter().filter(|(_, schema)| self.sees(schema));
            streams.present = seen.map(|(name, schema)| (name.clone(), schema.clone())).collect();
        }
        streams
    }

    /// Runs `compile`, whose errors tell of the streams and attributes that there are. So if it fails, the error is that of
    /// a second run without those that the token may not know of.
    pub fn compile<T>(
        &self,
        streams: &KnownStreams,
        compile: impl Fn(KnownStreams) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        match compile(streams.clone()) {
            Err(problem) if problem.status == StatusCode::BAD_REQUEST && self.team().is_some() => {
                compile(self.narrow(streams.clone()))?;
                Err(self.refusal("use a stream that the text names"))
            }
            outcome => outcome,
        }
    }

    /// An app may read and write only what its submitter may, and define only the streams that are the submitter's own.
    pub fn admit(&self, definition: &AppDefinition, known: &KnownStreams) -> Result<(), Problem> {
        if self.team().is_none() {
            return Ok(());
        }
        let queries = || definition.units.iter().filter(|spec| !spec.is_connector());
        let read: BTreeSet<_> = queries().flat_map(|spec| &spec.reads).map(|read| &read.stream).collect();
        let written: BTreeSet<_> = queries().flat_map(|spec| &spec.writes).collect();
        for schema in &definition.streams {
            let (name, table) = (&schema.stream.name, TableDefinition::from_listed(schema));
            if schema.stream.app.is_some() && table.is_none() {
                continue;
            }
            if read.contains(name) || table.is_some() {
                self.require_stream(Right::Read, name)?;
            }
            if written.contains(name) {
                self.require_stream(Right::Send, name)?;
            }
            let covers = |held: Arc<Schema>| match TableDefinition::from_listed(&held).zip(table.as_ref()) {
                Some((held, table)) => held.covers(table),
                None => held.home == schema.home && held.extends(schema),
            };
            let changes_nothing = || {
                self.sees(schema)
                    && !definition.unspooled.contains(name)
                    && known.get(&schema.stream).is_some_and(covers)
            };
            self.require(self.may_stream(Right::Edit, name) || changes_nothing(), || {
                format!("define {}", quote(name))
            })?;
        }
        Ok(())
    }
}
