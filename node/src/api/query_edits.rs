//! Creates, edits and removes single queries of an app.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::State;
use axum::http::HeaderMap;

use super::edits::{self, EditTerms, check_name};
use super::grant::Grant;
use super::openapi::{ConditionHeaders, EditParams};
use super::params::{Named, Params};
use super::problem::Problem;
use super::shapes::EditAnswer;
use super::{Answer, Api, MAX_APP_BYTES, Shared, apps, ask, off_thread};
use crate::editing::{QueryEditor, QueryError};
use crate::format::decode_text;
use crate::peer::request::Request;

const MAX_QUERY_BYTES: usize = 1 << 20;
const MAX_EDITORS: usize = 64;
const IDLE_LIMIT: Duration = Duration::from_secs(600);

struct Editor {
    queries: QueryEditor,
    turn: tokio::sync::Mutex<()>,
}

/// The editors of the apps whose queries have lately been edited or shown at this peer, each with the time of its last use.
#[derive(Default)]
pub(super) struct Editors(Mutex<BTreeMap<String, (Arc<Editor>, Instant)>>);

impl Editors {
    /// Idle editors are dropped for as long as the value lives.
    pub fn start() -> Arc<Self> {
        let editors = Arc::new(Self::default());
        let weak = Arc::downgrade(&editors);
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(IDLE_LIMIT / 10).await;
                let Some(editors) = weak.upgrade() else { return };
                let mut all = editors.0.lock().unwrap_or_else(PoisonError::into_inner);
                let idle: Vec<_> =
                    all.extract_if(.., |_, (_, used_at)| used_at.elapsed() > IDLE_LIMIT).collect();
                tokio::task::spawn_blocking(|| drop(idle));
            }
        });
        editors
    }

    fn of(&self, app: &str) -> Arc<Editor> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let new = || Arc::new(Editor { queries: QueryEditor::new(MAX_APP_BYTES), turn: Default::default() });
        let editor = all.get(app).map_or_else(new, |(editor, _)| editor.clone());
        all.insert(app.into(), (editor.clone(), Instant::now()));
        let oldest = all.iter().min_by_key(|(_, (_, used_at))| used_at).map(|(app, _)| app.clone());
        if let Some(evicted) = oldest.filter(|_| all.len() > MAX_EDITORS).and_then(|app| all.remove(&app)) {
            tokio::task::spawn_blocking(|| drop(evicted));
        }
        editor
    }
}

/// Create or update one query of an app
#[utoipa::path(
    put, path = "/v1/apps/{app}/queries/{query}", operation_id = "putQuery",
    params(
        ("app" = String, Path, description = "The app's name"),
        ("query" = String, Path, description = "The query's name"),
        EditParams, ConditionHeaders,
    ),
    request_body(description = "One query in SiddhiQL", content = String, content_type = "text/plain"),
    responses(
        (status = 200, description = "Later events see the change", body = EditAnswer),
        (status = 202, description = "Decided, but a further feed has yet to follow", body = EditAnswer),
    ),
)]
pub(super) async fn put(
    State(api): Shared,
    Named((app, query)): Named<(String, String)>,
    grant: Grant,
    params: Params,
    headers: HeaderMap,
    body: Body,
) -> Answer {
    let body = api.bodies.read(body, MAX_QUERY_BYTES).await?;
    let terms = EditTerms::read(params, &headers, grant)?;
    check_name(&app, "an app")?;
    check_name(&query.replace('/', "-"), "a query")?;
    let text =
        decode_text(&body.bytes).map_err(|cause| Problem::invalid(cause, "save the query as UTF-8"))?;
    if text.trim().is_empty() {
        return Err(Problem::invalid("the body is empty", "send the query's text, or DELETE to remove it"));
    }
    edit(&api, &app, query, Some(text.into_owned()), terms).await
}

/// Remove one query of an app
#[utoipa::path(
    delete, path = "/v1/apps/{app}/queries/{query}", operation_id = "deleteQuery",
    params(
        ("app" = String, Path, description = "The app's name"),
        ("query" = String, Path, description = "The query's name"),
        EditParams, ConditionHeaders,
    ),
    responses(
        (status = 200, description = "Later events see the change", body = EditAnswer),
        (status = 202, description = "Decided, but a further feed has yet to follow", body = EditAnswer),
    ),
)]
pub(super) async fn delete(
    State(api): Shared,
    Named((app, query)): Named<(String, String)>,
    grant: Grant,
    params: Params,
    headers: HeaderMap,
) -> Answer {
    edit(&api, &app, query, None, EditTerms::read(params, &headers, grant)?).await
}

/// None if the app's text has no such query, as it has no connector.
pub(super) async fn text_of(api: &Api, app: &str, query: &str) -> Result<Option<(String, u64)>, Problem> {
    let basis = *ask!(api, Request::Basis(app.into()), Basis)?;
    if !basis.exists {
        return Ok(None);
    }
    let (editor, query) = (api.editors.of(app), query.to_owned());
    Ok(off_thread(move |_| editor.queries.text_of(basis, &query)).await??)
}

async fn edit(api: &Api, app: &str, query: String, text: Option<String>, terms: EditTerms) -> Answer {
    let editor = api.editors.of(app);
    let own = editor.clone();
    let prepare = move |basis, EditTerms { conditions, options, .. }| match own.queries.prepare(
        &basis,
        (&query, text.as_deref()),
        &conditions,
        options,
    ) {
        Ok(prepared) => Ok(prepared),
        Err(QueryError::Invalid(errors)) => Err(apps::invalid_text(&errors, "query")),
        Err(QueryError::Refused(refusal)) => Err(refusal.into()),
    };
    edits::carry_out(api, app, terms, Some(&editor.turn), prepare).await
}
