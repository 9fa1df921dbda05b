//! Submitting and removing apps.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use dunlin_cluster::crdt::{AppEntry, EditOptions, Version};
use dunlin_cluster::log::AppState;
use dunlin_cluster::release::EDITING;
use dunlin_dispatcher::unless_full;
use dunlin_protocol::{AppDefinition, FeedId, UnitId, UnitSpec};

use super::{Awaited, Outcome, Progress};
use crate::peer::Ticket;
use crate::peer::catalog::Catalog;
use crate::peer::effects::Effects;
use crate::peer::request::{Edited, Refusal, RefusalKind, Reply, cannot_run};
use crate::peer::view::ClusterView;

/// An app of many thousand queries takes a while to reach the writer and the keepers.
pub(super) const PATIENCE_MS: u64 = 30_000;

/// An edit that is on its way to the logs.
pub(in crate::peer) struct PendingEdit {
    app: Arc<str>,
    version: Version,
    /// The app's units until now. The reply names those that the edit stops, since their state goes with them.
    earlier: Vec<(UnitId, Arc<UnitSpec>)>,
    /// Set if the edit has a scope: the units that take the place of `earlier`, and those of `earlier` that have failed.
    scoped: Option<(Vec<Arc<UnitSpec>>, BTreeSet<UnitId>)>,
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
            let patience_ms = if edit.reaches_writer { PATIENCE_MS } else { 0 };
            entries.push((edit.app.clone(), entry));
            Outcome::Waits(Awaited::Edit(PendingEdit::new(&edit, version, view)), patience_ms)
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
    let (main, history) = (view.feeds.main(), view.feeds.main().history());
    let exists = match entry.winner() {
        Some(edit) if main.is_pending(app, edit.version) => edit.definition.is_some(),
        _ if history.latest(app).is_some() || main.app(app).is_some() => true,
        winner => {
            winner.is_some_and(|edit| edit.definition.is_some()) && !history.was_removed_by_proposal(app)
        }
    };
    let not_found = || {
        RefusalKind::NotFound
            .because(format!("there is no app '{app}'"), "see `dunlin queries` for the apps that there are")
    };
    match definition {
        None if !exists => return Err(not_found()),
        None => {}
        Some(definition) => view.feeds.main().vet(app, definition).map_err(cannot_run)?,
    }
    let options = if main.protocol() >= EDITING {
        options.clone()
    } else {
        EditOptions::only_from_start(options.from_start)
    };
    let entry = entry.edited(view.me, applied.map(|state| state.version), definition.clone(), options);
    let version = entry.winner().ok_or_else(not_found)?.version;
    Ok((entry, version))
}

impl PendingEdit {
    pub(super) fn new(
        NewEdit { app, definition, options, .. }: &NewEdit,
        version: Version,
        view: &ClusterView,
    ) -> Self {
        let units: Vec<_> = match options.scope() {
            Some(scope) => scope.replaces.iter().filter_map(|&id| Some((id, view.feeds.unit(id)?))).collect(),
            None => view.feeds.units_of(app).collect(),
        };
        let failed = || units.iter().filter(|(_, unit)| unit.failure.is_some()).map(|&(id, _)| id).collect();
        let scoped = options.scope().and(definition.as_ref()).map(|it| (it.units.clone(), failed()));
        let earlier = units.into_iter().map(|(id, unit)| (id, unit.spec.clone())).collect();
        Self { app: app.clone(), version, earlier, scoped }
    }

    /// For an edit that is in the catalog.
    pub fn pursue(&self, is_late: bool, view: &ClusterView) -> Progress {
        let (Self { app, version, .. }, main) = (self, view.feeds.main());
        let Some(state) = main.last_state(app).filter(|state| state.version >= *version) else {
            return pending(FeedId::MAIN, is_late, view);
        };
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
        let own = main.history().listed(app).find(|(_, it)| it.edit == *version && !it.is_proposed);
        self.outcome(own.map_or_else(|| main.version_number(app), |(number, _)| number), is_late, view)
    }

    /// The reply to an edit that has made the version with this number, once every feed has followed.
    pub(super) fn outcome(&self, number: u64, is_late: bool, view: &ClusterView) -> Progress {
        let (Self { app, earlier, .. }, feeds) = (self, &view.feeds);
        let Some(state) = feeds.main().last_state(app).filter(|_| feeds.main().version_number(app) >= number)
        else {
            return pending(FeedId::MAIN, is_late, view);
        };
        let (mut started, mut kept, mut present) = (Vec::new(), Vec::new(), BTreeSet::<UnitId>::new());
        if let Some((wanted, failed)) = &self.scoped {
            // Edits of other queries may have followed, so the registry no longer shows what this one did.
            let keepable = earlier.iter().filter(|(id, _)| !failed.contains(id));
            let keepable: BTreeMap<_, _> =
                keepable.map(|(id, spec)| ((spec.fingerprint, &spec.queries), *id)).collect();
            for spec in wanted {
                let same = keepable.get(&(spec.fingerprint, &spec.queries));
                if same.is_some() { &mut kept } else { &mut started }.extend(spec.labels());
                present.extend(same);
            }
        }
        let others = state.other_feeds.iter().flat_map(|other| other.feeds.keys());
        for &feed in [FeedId::MAIN].iter().chain(others).filter(|_| self.scoped.is_none()) {
            let has_followed =
                |state: &Cow<'_, AppState>| feed == FeedId::MAIN || state.version.counter >= number;
            let Some(state) = feeds.registry(feed).and_then(|it| it.last_state(app)).filter(has_followed)
            else {
                return pending(feed, is_late, view);
            };
            let units = state.units.iter().filter_map(|&id| feeds.unit(id));
            let mut labels: Vec<_> = units.flat_map(|unit| unit.spec.labels()).collect();
            started.extend(labels.split_off(labels.len().saturating_sub(state.started)));
            kept.extend(labels);
            present.extend(&state.units);
        }
        let stopped =
            earlier.iter().filter(|(id, _)| !present.contains(id)).flat_map(|(_, spec)| spec.labels());
        Some(Ok(Reply::Edited(Edited::Applied {
            version: number,
            started,
            kept,
            stopped: stopped.collect(),
        })))
    }
}

fn pending(feed: FeedId, is_late: bool, ClusterView { calls, .. }: &ClusterView) -> Progress {
    let is_late = is_late || calls.is_cut_off(FeedId::MAIN) || calls.is_cut_off(feed);
    is_late.then_some(Ok(Reply::Edited(Edited::Pending)))
}
