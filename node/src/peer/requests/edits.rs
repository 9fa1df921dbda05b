//! Submitting and removing apps.

use std::io;
use std::sync::Arc;

use dunlin_cluster::crdt::Version;
use dunlin_dispatcher::unless_full;
use dunlin_protocol::{AppDefinition, FeedId};

use super::{Awaited, Outcome};
use crate::peer::Peer;
use crate::peer::request::{Edited, Refusal, RefusalKind, Reply};

/// An app of many thousand queries takes a while to reach the writer and the keepers.
const PATIENCE_MS: u64 = 30_000;

fn cannot_run(reason: impl Into<String>) -> Refusal {
    RefusalKind::Conflict.because(reason, "change this app, or update or remove the other one first")
}

impl Peer {
    pub(super) fn edit(
        &mut self,
        app: Arc<str>,
        definition: Option<Arc<AppDefinition>>,
        from_start: bool,
        reaches_writer: bool,
    ) -> io::Result<Result<Outcome, Refusal>> {
        let entry = self.tables.catalog.table.get(&app).cloned().unwrap_or_default();
        let applied = self.registries.main().app(&app);
        let exists = entry.winner().is_some_and(|edit| edit.definition.is_some())
            || applied.is_some_and(|state| {
                !state.streams.is_empty() && entry.winner().is_none_or(|edit| edit.version < state.version)
            });
        match &definition {
            None if !exists => {
                let remedy = "see `dunlin queries` for the apps that there are";
                return Ok(Err(RefusalKind::NotFound.because(format!("there is no app '{app}'"), remedy)));
            }
            Some(definition) if let Err(reason) = self.registries.main().vet(&app, definition) => {
                return Ok(Err(cannot_run(reason)));
            }
            _ => {}
        }
        let entry = entry.edited(self.me, applied.map(|state| state.version), definition, from_start);
        let version = entry.winner().map(|edit| edit.version);
        Ok(match unless_full(self.edit_catalog(app.clone(), entry))?.and(version) {
            Some(version) => Ok(Outcome::Waits(
                Awaited::Edit { app, version },
                if reaches_writer { PATIENCE_MS } else { 0 },
            )),
            None => {
                Err(RefusalKind::Full
                    .because("this peer's disk is full", "free some space, or ask another peer"))
            }
        })
    }

    pub(super) fn edit_outcome(
        &self,
        app: &str,
        version: Version,
        is_late: bool,
    ) -> Option<Result<Reply, Refusal>> {
        let Some(state) = self.registries.main().app(app).filter(|state| state.version >= version) else {
            return is_late.then_some(Ok(Reply::Edited(Edited::Pending)));
        };
        if state.version > version {
            let cause =
                format!("another edit of app '{app}' was made at the same time, and has replaced this one");
            return Some(Err(
                RefusalKind::Conflict.because(cause, "look at the app, and submit it again if need be")
            ));
        }
        if let Some(reason) = &state.refusal {
            return Some(Err(cannot_run(reason)));
        }
        let (mut started, mut kept, mut stopped) = (Vec::new(), Vec::new(), 0);
        for feed in [FeedId::MAIN]
            .iter()
            .chain(state.other_feeds.iter().flat_map(|other_feeds| other_feeds.feeds.keys()))
        {
            let registry = self.registries.0.get(feed).map(|replica| &replica.state);
            let Some(state) = registry.and_then(|it| it.app(app)).filter(|state| state.version >= version)
            else {
                let is_late = is_late || self.calls.is_cut_off(*feed);
                return is_late.then_some(Ok(Reply::Edited(Edited::Pending)));
            };
            let units = state.units.iter().filter_map(|&id| self.registries.unit(id));
            let mut labels: Vec<_> = units.flat_map(|unit| unit.spec.labels()).collect();
            started.extend(labels.split_off(labels.len().saturating_sub(state.started)));
            kept.extend(labels);
            stopped += state.stopped;
        }
        Some(Ok(Reply::Edited(Edited::Applied { started, kept, stopped })))
    }
}
