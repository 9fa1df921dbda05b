//! The apps, as this peer sees them.

use std::sync::Arc;

use dunlin_cluster::crdt::{AppEntry, Edit};
use dunlin_protocol::FeedId;

use super::{Parts, queries};
use crate::peer::request::Listing;
use crate::peer::status::AppStatus;

/// A name that is not found is compared with up to so many of each kind of candidate.
const CANDIDATES: usize = 128;
/// About what one app takes in a list.
const STATUS_BYTES: usize = 256;

fn status(name: &Arc<str>, entry: &AppEntry, context: Parts<'_>) -> Option<AppStatus> {
    let text =
        |edit: &Edit| edit.definition.as_ref().map_or_else(|| "-- removed".into(), |it| it.text.clone());
    let Some(Edit { version, definition: Some(definition), .. }) = entry.winner() else { return None };
    let applied = context.view.feeds.main().last_state(name).filter(|state| state.version >= *version);
    let (state, reason) = match applied.map(|state| state.refusal.clone()) {
        Some(Some(refusal)) => ("refused", Some(refusal)),
        Some(None) if !context.catalog.is_pending(name) => {
            queries::first_trouble(name, context).map_or(("running", None), |first| ("degraded", Some(first)))
        }
        _ => ("pending", None),
    };
    Some(AppStatus {
        name: name.clone(),
        version: version.counter,
        queries: definition.units.iter().map(|unit| unit.queries.len()).sum(),
        state: state.into(),
        reason,
        conflicts: entry.losers().iter().map(text).collect(),
        definition: definition.clone(),
    })
}

/// The app, or else some names that may have been meant.
pub(super) fn find(name: &Arc<str>, context: Parts<'_>) -> Result<AppStatus, Vec<Arc<str>>> {
    context.catalog.table().get(name).and_then(|entry| status(name, entry, context)).ok_or_else(|| {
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
    for (leaf, entries) in (0..).zip(context.catalog.table().leaves()).skip_while(|&(leaf, _)| leaf < from) {
        if weight >= context.view.config.page_bytes {
            return Listing { items, next: Some(leaf) };
        }
        for status in entries.iter().filter_map(|(name, entry)| status(name, entry, context)) {
            weight += STATUS_BYTES + 8 * status.definition.units.len();
            items.push(status);
        }
    }
    Listing { items, next: None }
}
