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
use super::shapes::{EditAnswer, EditReceipt, EditState, Finding, Warming};
use super::{Answer, Api, PATIENCE, RETRY_PAUSE, Start, ask, json, off_thread, seek};
use crate::editing::{Conditions, Fates, Forecast, Prepared, Retained};
use crate::format::{printable, quote, time_text};
use crate::peer::request::cannot_run;
use crate::peer::request::{Edited, Refusal, RefusalKind, Request};
use crate::peer::source::{Basis, Obstacle};

const MAX_NAME_BYTES: usize = 200;
const MAX_LISTED_QUERIES: usize = 1_000;
const NAMED_QUERIES: usize = 20;

/// What a request says about an edit, besides its text.
#[derive(Clone)]
pub(super) struct EditTerms {
    pub options: EditOptions,
    pub conditions: Conditions,
    pub local_stores: bool,
    is_dry_run: bool,
    grant: Grant,
    warms: bool,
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
        let (keeps_state, warms) =
            (params.flag("keep-state")?.unwrap_or(false), params.flag("warm")?.unwrap_or(false));
        let local_stores = params.flag("local-stores")?.unwrap_or(false);
        params.finish()?;
        if warms && from_start {
            let remedy = "use `from=start` to get the old results too, and `warm` to get none";
            return Err(Problem::invalid("`warm` and `from=start` exclude each other", remedy));
        }
        let conditions = Conditions {
            matches: header(headers, "if-match")?,
            matches_none: header(headers, "if-none-match")?,
            keeps_state,
        };
        Ok(Self {
            options: EditOptions { author: grant.name(), ..EditOptions::only_from_start(from_start) },
            conditions,
            local_stores,
            is_dry_run,
            warms,
            grant,
        })
    }

    /// Refuses what a dry run must refuse as the edit would, and what `keep-state` forbids.
    fn check(&self, request: &Request, basis: &Basis, forecast: &Forecast) -> Result<(), Refusal> {
        if let Request::Edit { app, definition: Some(definition), options, .. } = request
            && self.is_dry_run
        {
            basis.main.vet_in_scope(app, definition, options.scope()).map_err(cannot_run)?;
        }
        let reset = if self.conditions.keeps_state { forecast.fates().reset } else { Vec::new() };
        if reset.is_empty() {
            return Ok(());
        }
        let names: Vec<_> = reset.iter().take(NAMED_QUERIES).map(|name| quote(name)).collect();
        let rest = if reset.len() > names.len() {
            format!(" and {} more", reset.len() - names.len())
        } else {
            String::new()
        };
        let remedy = "leave out `keep-state`, and perhaps add `warm` to fill the state from the log";
        Err(RefusalKind::Conflict.because(format!("the edit would reset {}{rest}", names.join(", ")), remedy))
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
    let (is_proposed, prepare) = (turn.is_some() || terms.conditions.needs_writer(), Arc::new(prepare));
    if let Some(turn) = turn {
        drop(turn.lock().await);
    }
    let retained = if terms.warms { Some(seek::retention(api).await) } else { None };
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
        let (prepare, own_terms, warming, based_on) =
            (prepare.clone(), terms.clone(), retained.clone(), basis.source.number);
        let work_out = move || {
            let (grant, known) = (&own_terms.grant, &basis.streams);
            let Prepared { mut request, warnings, basis } = grant
                .compile(known, |streams| prepare(Basis { streams, ..basis.clone() }, own_terms.clone()))?;
            if let Request::Edit { definition: Some(definition), .. } = &request {
                grant.admit(definition, known)?;
            }
            let forecast = Forecast::of(&mut request, &basis, warming.as_ref())?;
            own_terms.check(&request, &basis, &forecast)?;
            Ok::<_, Problem>((request, super::apps::findings(&warnings), forecast))
        };
        let (request, warnings, forecast) = off_thread(move |_| work_out()).await??;
        let outcome = match if terms.is_dry_run { None } else { Some(ask!(api, request, Edited)?) } {
            None => Some((EditState::Checked, None, forecast.fates())),
            Some(Edited::Pending) => Some((EditState::Pending, None, forecast.fates())),
            Some(Edited::Applied { version, started, kept, stopped }) => {
                let is_foreseen = is_proposed || version == based_on + 1;
                Some((
                    EditState::Applied,
                    Some(version),
                    forecast.fates_of([started, kept, stopped], is_foreseen),
                ))
            }
            Some(Edited::Overtaken) => None,
        };
        if let Some(outcome) = outcome {
            return respond(app.into(), outcome, retained.as_ref(), warnings);
        }
        if let Some(turn) = turn.filter(|_| held.is_none()) {
            held = Some(turn.lock().await);
        }
    }
    Err(RefusalKind::Unavailable.because("other edits of the app kept coming first", "try again").into())
}

fn listed(names: &[Arc<str>]) -> Vec<String> {
    names.iter().take(MAX_LISTED_QUERIES).map(ToString::to_string).collect()
}

fn respond(
    app: String,
    (state, version, fates): (EditState, Option<u64>, Fates),
    retained: Option<&Retained>,
    warnings: Vec<Finding>,
) -> Answer {
    let Fates { started, kept, stopped, reset, carried, adjusted, short } = fates;
    let receipt = EditReceipt {
        app,
        state,
        started: started.len(),
        kept: kept.len(),
        stopped: stopped.len(),
        started_queries: listed(&started),
        kept_queries: listed(&kept),
        warnings,
    };
    let warming = |retained: &Retained| Warming {
        complete: short.is_empty(),
        since: retained.since.values().max().map(|&since| time_text(since)),
        short_queries: listed(&short),
    };
    let answer = EditAnswer {
        receipt,
        stopped_queries: listed(&stopped),
        reset_queries: reset.iter().map(ToString::to_string).collect(),
        changed_queries: listed(&carried),
        adjusted_queries: listed(&adjusted),
        warm: retained.map(warming),
        version,
    };
    let status = if state == EditState::Pending { StatusCode::ACCEPTED } else { StatusCode::OK };
    Ok((version.map(entity_tag), json(status, &answer)?).into_response())
}
