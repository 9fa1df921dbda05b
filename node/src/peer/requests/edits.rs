//! Submitting and removing apps.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use dunlin_cluster::crdt::Version;
use dunlin_dispatcher::unless_full;
use dunlin_protocol::{AppDefinition, FeedId, UnitId, UnitSpec};

use super::{Awaited, Outcome, Progress};
use crate::peer::catalog::Catalog;
use crate::peer::effects::Effects;
use crate::peer::request::{Edited, Refusal, RefusalKind, Reply};
use crate::peer::view::ClusterView;

/// An app of many thousand queries takes a while to reach the writer and the keepers.
const PATIENCE_MS: u64 = 30_000;

/// An edit that is in the catalog, and on its way to the logs.
pub(in crate::peer) struct PendingEdit {
    app: Arc<str>,
    version: Version,
    /// The app's units until now. The reply names those that the edit stops, since their state goes with them.
    earlier: Vec<(UnitId, Arc<UnitSpec>)>,
}

fn cannot_run(reason: impl Into<String>) -> Refusal {
    RefusalKind::Conflict.because(reason, "change this app, or update or remove the other one first")
}

/// The reply waits for the logs only if this peer `reaches_writer`.
pub(in crate::peer) fn edit(
    (app, definition, from_start): (Arc<str>, Option<Arc<AppDefinition>>, bool),
    reaches_writer: bool,
    catalog: &mut Catalog,
    view: &ClusterView,
    effects: &mut Effects,
) -> io::Result<Result<Outcome, Refusal>> {
    let (entry, applied) =
        (catalog.table().get(&app).cloned().unwrap_or_default(), view.feeds.main().app(&app));
    let exists = entry.winner().is_some_and(|edit| edit.definition.is_some())
        || applied.is_some_and(|state| {
            !state.streams.is_empty() && entry.winner().is_none_or(|edit| edit.version < state.version)
        });
    match &definition {
        None if !exists => {
            let remedy = "see `dunlin queries` for the apps that there are";
            return Ok(Err(RefusalKind::NotFound.because(format!("there is no app '{app}'"), remedy)));
        }
        Some(definition) if let Err(reason) = view.feeds.main().vet(&app, definition) => {
            return Ok(Err(cannot_run(reason)));
        }
        _ => {}
    }
    let entry = entry.edited(view.me, applied.map(|state| state.version), definition, from_start);
    let version = entry.winner().map(|edit| edit.version);
    let Some(version) = unless_full(catalog.edit(app.clone(), entry, view.now.ms, effects))?.and(version)
    else {
        return Ok(Err(
            RefusalKind::Full.because("this peer's disk is full", "free some space, or ask another peer")
        ));
    };
    let earlier = view.feeds.units_of(&app).map(|(id, unit)| (id, unit.spec.clone())).collect();
    let patience_ms = if reaches_writer { PATIENCE_MS } else { 0 };
    Ok(Ok(Outcome::Waits(Awaited::Edit(PendingEdit { app, version, earlier }), patience_ms)))
}

impl PendingEdit {
    pub fn pursue(&self, is_late: bool, ClusterView { feeds, calls, .. }: &ClusterView) -> Progress {
        let Self { app, version, earlier } = self;
        let applied = |feed| feeds.registry(feed)?.app(app).filter(|state| state.version >= *version);
        let pending = |feed| {
            let is_late = is_late || calls.is_cut_off(FeedId::MAIN) || calls.is_cut_off(feed);
            is_late.then_some(Ok(Reply::Edited(Edited::Pending)))
        };
        let Some(state) = applied(FeedId::MAIN) else { return pending(FeedId::MAIN) };
        if state.version > *version {
            let cause =
                format!("another edit of app '{app}' was made at the same time, and has replaced this one");
            return Some(Err(
                RefusalKind::Conflict.because(cause, "look at the app, and submit it again if need be")
            ));
        }
        if let Some(reason) = &state.refusal {
            return Some(Err(cannot_run(reason)));
        }
        let (mut started, mut kept, mut present) = (Vec::new(), Vec::new(), BTreeSet::<UnitId>::new());
        for &feed in
            [FeedId::MAIN].iter().chain(state.other_feeds.iter().flat_map(|other| other.feeds.keys()))
        {
            let Some(state) = applied(feed) else { return pending(feed) };
            let units = state.units.iter().filter_map(|&id| feeds.unit(id));
            let mut labels: Vec<_> = units.flat_map(|unit| unit.spec.labels()).collect();
            started.extend(labels.split_off(labels.len().saturating_sub(state.started)));
            kept.extend(labels);
            present.extend(&state.units);
        }
        let stopped =
            earlier.iter().filter(|(id, _)| !present.contains(id)).flat_map(|(_, spec)| spec.labels());
        Some(Ok(Reply::Edited(Edited::Applied { started, kept, stopped: stopped.collect() })))
    }
}
