//! The apps, as this peer sees them.

use std::sync::Arc;

use dunlin_cluster::crdt::Edit;
use dunlin_cluster::log::Registry;
use dunlin_protocol::{AppDefinition, FeedId, TableDefinition};

use super::{Parts, queries};
use crate::peer::request::Listing;
use crate::peer::source::AppSource;
use crate::peer::status::AppStatus;

/// A name that is not found is compared with up to so many of each kind of candidate.
const CANDIDATES: usize = 128;
/// About what one app takes in a list.
const STATUS_BYTES: usize = 256;

pub(super) fn source(app: &Arc<str>, submitted: Option<Arc<AppDefinition>>, main: &Registry) -> AppSource {
    let streams = submitted.as_ref().map(|it| &it.streams).or(main.app(app).map(|state| &state.streams));
    let streams = streams
        .into_iter()
        .flatten()
        .filter(|schema| TableDefinition::is_cluster_wide(schema))
        .cloned()
        .collect();
    AppSource {
        app: app.clone(),
        number: main.version_number(app),
        history: main.history().clone(),
        submitted,
        streams,
    }
}

/// An edit that is pending or was refused is shown from the catalog. Otherwise the log has the present text.
fn status(name: &Arc<str>, context: Parts<'_>) -> Option<AppStatus> {
    let text =
        |edit: &Edit| edit.definition.as_ref().map_or_else(|| "-- removed".into(), |it| it.text.clone());
    let (main, entry) = (context.view.feeds.main(), context.catalog.table().entry(name).unwrap_or_default());
    let (history, number) = (main.history(), main.version_number(name));
    let is_pending = entry.winner().is_some_and(|edit| main.is_pending(name, edit.version));
    let refusal = main.app(name).and_then(|state| state.refusal.clone()).filter(|_| !is_pending);
    let is_intended = entry.winner().is_some() && (is_pending || refusal.is_some());
    let (version, queries, submitted) = match history.latest(name).filter(|_| !is_intended) {
        Some((number, version)) => {
            let same = entry.winner().filter(|edit| edit.version == version.edit && !version.is_proposed);
            (number, version.queries, same.and_then(|edit| edit.definition.clone()))
        }
        None if !is_intended && history.was_removed_by_proposal(name) => return None,
        None => {
            let Some(Edit { version, definition: Some(definition), .. }) = entry.winner() else {
                return None;
            };
            let queries = definition.units.iter().map(|unit| unit.queries.len()).sum();
            (version.counter.max(number + u64::from(is_pending)), queries, Some(definition.clone()))
        }
    };
    let (state, reason) = match refusal {
        Some(refusal) => ("refused", Some(refusal)),
        None if is_pending || context.catalog.is_pending(name) => ("pending", None),
        None => {
            queries::first_trouble(name, context).map_or(("running", None), |first| ("degraded", Some(first)))
        }
    };
    let (conflicts, source) =
        (entry.losers().iter().map(text).collect(), source(name, submitted, main).into());
    Some(AppStatus { name: name.clone(), version, queries, state: state.into(), reason, conflicts, source })
}

/// The app, or else some names that may have been meant.
pub(super) fn find(name: &Arc<str>, context: Parts<'_>) -> Result<AppStatus, Vec<Arc<str>>> {
    status(name, context).ok_or_else(|| {
        let feeds = &context.view.feeds;
        let stem = &name[..name.floor_char_boundary(name.len().saturating_sub(2))];
        let near = feeds.main().apps().take(CANDIDATES).chain(feeds.main().apps_from(stem).take(CANDIDATES));
        let pending = context.catalog.pending_edits(FeedId::MAIN, feeds).take(CANDIDATES).map(|(app, _)| app);
        near.map(|(app, _)| app).chain(pending).filter(|app| *app != name).cloned().collect()
    })
}

/// The pages go through the catalog's leaves, and so are not in the order of the names.
pub(super) fn page(from: u64, context: Parts<'_>) -> Listing<AppStatus> {
    let (mut items, mut weight) = (Vec::new(), 0);
    for leaf in from..context.catalog.table().leaves().len() as u64 {
        if weight >= context.view.config.page_bytes {
            return Listing { items, next: Some(leaf) };
        }
        for status in context.catalog.apps_in_leaf(leaf as usize).filter_map(|name| status(name, context)) {
            weight += STATUS_BYTES + 8 * status.queries;
            items.push(status);
        }
    }
    Listing { items, next: None }
}
