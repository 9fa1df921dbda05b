//! What all edits share: their parameters and conditions, and the attempts until the writer has decided.

use std::sync::Arc;
use std::time::Instant;

use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use dunlin_cluster::crdt::EditOptions;
use dunlin_protocol::ReadFrom;

use super::grant::Grant;
use super::params::{Params, header};
use super::problem::Problem;
use super::shapes::{EditAnswer, EditReceipt, EditState, Finding};
use super::{Answer, Api, PATIENCE, RETRY_PAUSE, Start, ask, json, off_thread};
use crate::editing::Conditions;
use crate::format::{printable, quote};
use crate::peer::request::{Edited, RefusalKind, Request};
use crate::peer::source::{Basis, Obstacle};

const MAX_NAME_BYTES: usize = 200;
const MAX_LISTED_QUERIES: usize = 1_000;

/// What a request says about an edit, besides its text.
#[derive(Clone)]
pub(super) struct EditTerms {
    pub options: EditOptions,
    pub conditions: Conditions,
    is_dry_run: bool,
    grant: Grant,
}

impl EditTerms {
    pub fn read(mut params: Params, headers: &HeaderMap, grant: Grant) -> Result<Self, Problem> {
        let is_dry_run = params.flag("dry-run")?.unwrap_or(false);
        let from_start = match params.take("from")? {
            Some(Start(ReadFrom::At(_))) => {
                return Err(Problem::invalid("an app cannot start at an offset", "write start or end"));
            }
            from => matches!(from, Some(Start(ReadFrom::Start))),
        };
        params.finish()?;
        let conditions = Conditions {
            matches: header(headers, "if-match")?,
            matches_none: header(headers, "if-none-match")?,
        };
        Ok(Self {
            options: EditOptions { author: grant.name(), ..EditOptions::only_from_start(from_start) },
            conditions,
            is_dry_run,
            grant,
        })
    }
}

/// `kind` is "an app" or "a query".
pub(super) fn check_name(name: &str, kind: &str) -> Result<(), Problem> {
    let is_name = !name.contains('/') && printable(name) == name && !name.trim_matches(['.', ' ']).is_empty();
    if !is_name || name.len() > MAX_NAME_BYTES {
        let remedy = format!("use up to {MAX_NAME_BYTES} bytes, without `/` or control characters");
        return Err(Problem::invalid(format!("{} cannot be {kind}'s name", quote(name)), remedy));
    }
    Ok(())
}

pub(super) fn entity_tag(number: u64) -> [(header::HeaderName, String); 1] {
    [(header::ETAG, format!("\"{number}\""))]
}

/// The request to the peer, and the warnings about the text.
pub(super) type Prepared = (Request, Vec<Finding>);

/// Works an edit out and makes it. One that another edit overtakes is worked out again.
///
/// An edit of one query has its app's `turn`. One that has been overtaken holds that until it is through, so that edits
/// which keep meeting go one after the other.
pub(super) async fn carry_out(
    api: &Api,
    app: &str,
    terms: EditTerms,
    turn: Option<&tokio::sync::Mutex<()>>,
    prepare: impl Fn(Basis, EditTerms) -> Result<Prepared, Problem> + Send + Sync + 'static,
) -> Answer {
    let (is_proposed, prepare) = (turn.is_some() || !terms.conditions.is_empty(), Arc::new(prepare));
    if let Some(turn) = turn {
        drop(turn.lock().await);
    }
    let (began, mut held) = (Instant::now(), None);
    while began.elapsed() < PATIENCE {
        let basis = *ask!(api, Request::Basis(app.into()), Basis)?;
        match basis.obstacle.clone().filter(|_| is_proposed) {
            Some(Obstacle::Lasting(refusal)) => return Err(refusal.into()),
            Some(Obstacle::Passing) => {
                tokio::time::sleep(RETRY_PAUSE).await;
                continue;
            }
            None => {}
        }
        let (prepare, own_terms) = (prepare.clone(), terms.clone());
        let (request, warnings) = off_thread(move |_| {
            let (grant, known) = (&own_terms.grant, &basis.streams);
            let prepared = grant
                .compile(known, |streams| prepare(Basis { streams, ..basis.clone() }, own_terms.clone()))?;
            if let Request::Edit { definition: Some(definition), .. } = &prepared.0 {
                grant.admit(definition, known)?;
            }
            Ok::<_, Problem>(prepared)
        })
        .await??;
        let edited = if terms.is_dry_run { None } else { Some(ask!(api, request, Edited)?) };
        if edited != Some(Edited::Overtaken) {
            return respond(app.into(), edited, warnings);
        }
        if let Some(turn) = turn.filter(|_| held.is_none()) {
            held = Some(turn.lock().await);
        }
    }
    Err(RefusalKind::Unavailable.because("other edits of the app kept coming first", "try again").into())
}

/// `edited` is `None` for a dry run.
fn respond(app: String, edited: Option<Edited>, warnings: Vec<Finding>) -> Answer {
    let (status, state, version, (started, kept, stopped)) = match edited {
        Some(Edited::Applied { version, started, kept, stopped }) => {
            (StatusCode::OK, EditState::Applied, Some(version), (started, kept, stopped))
        }
        Some(_) => (StatusCode::ACCEPTED, EditState::Pending, None, Default::default()),
        None => (StatusCode::OK, EditState::Checked, None, Default::default()),
    };
    let listed =
        |names: &[Arc<str>]| names.iter().take(MAX_LISTED_QUERIES).map(ToString::to_string).collect();
    let (started_queries, kept_queries) = (listed(&started), listed(&kept));
    let (started, kept) = (started.len(), kept.len());
    let (stopped_queries, stopped) = (listed(&stopped), stopped.len());
    let receipt = EditReceipt { app, state, started, kept, stopped, started_queries, kept_queries, warnings };
    Ok((version.map(entity_tag), json(status, &EditAnswer { receipt, stopped_queries, version })?)
        .into_response())
}
