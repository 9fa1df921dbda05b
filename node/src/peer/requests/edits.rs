//! Submitting and removing apps.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use dunlin_cluster::crdt::{AppEntry, EditOptions, Version};
use dunlin_dispatcher::unless_full;
use dunlin_protocol::{AppDefinition, FeedId, UnitId, UnitSpec};

use super::{Awaited, Outcome, Progress};
use crate::peer::Ticket;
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

pub(in crate::peer) struct NewEdit {
    pub app: Arc<str>,
    pub definition: Option<Arc<AppDefinition>>,
    pub options: EditOptions,
    /// The reply waits for the logs only if this peer does.
    pub reaches_writer: bool,
}

type Outcomes = Vec<(Ticket, Result<Outcome, Refusal>)>;

/// Stores up to a page's worth of edits under one sync. A second edit of an app is left for the next call.
pub(in crate::peer) fn store_edits(
    edits: &mut Vec<(Ticket, NewEdit)>,
    catalog: &mut Catalog,
    view: &ClusterView,
    effects: &mut Effects,
) -> io::Result<Outcomes> {
    let (mut apps, mut bytes) = (BTreeSet::new(), 0);
    let fits = |(_, edit): &&(_, NewEdit)| {
        bytes += edit.definition.as_ref().map_or(0, |definition| definition.text.len());
        apps.insert(edit.app.clone()) && (bytes <= view.config.page_bytes || apps.len() == 1)
    };
    let (count, mut entries, mut outcomes) =
        (edits.iter().take_while(fits).count(), Vec::new(), Outcomes::new());
    for (ticket, edit) in edits.drain(..count) {
        let outcome = prepare(&edit, catalog, view).map(|(entry, version)| {
            let (app, patience_ms) = (edit.app, if edit.reaches_writer { PATIENCE_MS } else { 0 });
            let earlier = view.feeds.units_of(&app).map(|(id, unit)| (id, unit.spec.clone())).collect();
            entries.push((app.clone(), entry));
            Outcome::Waits(Awaited::Edit(PendingEdit { app, version, earlier }), patience_ms)
        });
        outcomes.push((ticket, outcome));
    }
    if !entries.is_empty() && unless_full(catalog.edit(entries, view, effects))?.is_none() {
        let full =
            RefusalKind::Full.because("this peer's disk is full", "free some space, or ask another peer");
        outcomes.iter_mut().filter(|(_, it)| it.is_ok()).for_each(|(_, it)| *it = Err(full.clone()));
    }
    Ok(outcomes)
}

/// The app's entry after the edit, and the edit's version.
fn prepare(
    NewEdit { app, definition, options, .. }: &NewEdit,
    catalog: &Catalog,
    view: &ClusterView,
) -> Result<(AppEntry, Version), Refusal> {
    let (entry, applied) =
        (catalog.table().entry(app).unwrap_or_default(), view.feeds.main().last_state(app));
    let exists = entry.winner().is_some_and(|edit| edit.definition.is_some())
        || applied.as_ref().is_some_and(|state| {
            !state.streams.is_empty() && entry.winner().is_none_or(|edit| edit.version < state.version)
        });
    let not_found = || {
        RefusalKind::NotFound
            .because(format!("there is no app '{app}'"), "see `dunlin queries` for the apps that there are")
    };
    match definition {
        None if !exists => return Err(not_found()),
        None => {}
        Some(definition) => view.feeds.main().vet(app, definition).map_err(cannot_run)?,
    }
    let entry =
        entry.edited(view.me, applied.map(|state| state.version), definition.clone(), options.clone());
    let version = entry.winner().ok_or_else(not_found)?.version;
    Ok((entry, version))
}

impl PendingEdit {
    pub fn pursue(&self, is_late: bool, ClusterView { feeds, calls, .. }: &ClusterView) -> Progress {
        let Self { app, version, earlier } = self;
        let applied = |feed| feeds.registry(feed)?.last_state(app).filter(|state| state.version >= *version);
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
