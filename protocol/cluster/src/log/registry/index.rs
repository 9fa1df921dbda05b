//! What the registry would otherwise have to visit every app or unit for. It follows from them, and is never stored.

use std::collections::BTreeSet;
use std::sync::Arc;

use dunlin_protocol::{Schema, UnitId};

use super::{AppState, Unit};
use crate::collections::SharedMap;
use crate::log::flow::Flows;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Index {
    /// Of the units that are neither stopped nor given up, on any feed.
    pub flows: Flows,
    /// The definitions that apps have of each cluster-wide stream, in the order of their texts, each with how many have it.
    pub views: SharedMap<Arc<str>, Vec<(Arc<Schema>, u32)>>,
    /// The further feeds that any app has ever named.
    pub named_feeds: BTreeSet<Arc<str>>,
    pub refused: SharedMap<Arc<str>, u32>,
    pub failed: SharedMap<UnitId, u32>,
    pub stopped: SharedMap<UnitId, u32>,
    /// By cluster-wide stream: how many stopped units read it.
    pub stopped_readers: SharedMap<Arc<str>, u32>,
    pub connectors: usize,
}

/// `change` is 1 for an entry that comes, and -1 for one that goes. One that changes does both.
impl Index {
    pub fn count_app(&mut self, name: &Arc<str>, app: &AppState, change: i32) {
        for schema in app.streams.iter().filter(|schema| schema.stream.app.is_none()) {
            let mut views = self.views.remove(&schema.stream.name).unwrap_or_default();
            match views.iter_mut().find(|(view, _)| view == schema) {
                Some((_, users)) => *users = users.saturating_add_signed(change),
                None => {
                    views.push((schema.clone(), change.max(0) as u32));
                    views.sort_by_cached_key(|(view, _)| view.definition());
                }
            }
            views.retain(|&(_, users)| users > 0);
            self.views.extend((!views.is_empty()).then(|| (schema.stream.name.clone(), views)));
        }
        if app.refusal.is_some() {
            self.refused.count(name, change);
        }
        if let Some(other_feeds) = &app.other_feeds {
            self.named_feeds.extend(other_feeds.feeds.values().cloned());
            other_feeds.units().for_each(|spec| self.flows.count(spec, change));
        }
    }

    pub fn count_unit(&mut self, id: UnitId, unit: &Unit, change: i32) {
        if !unit.stopped && !unit.is_given_up {
            self.flows.count(&unit.spec, change);
        }
        if unit.stopped {
            self.stopped.count(&id, change);
            unit.spec.reads.iter().for_each(|read| _ = self.stopped_readers.count(&read.stream, change));
        } else if unit.failure.is_some() {
            self.failed.count(&id, change);
        }
        if unit.spec.is_connector() {
            self.connectors = self.connectors.saturating_add_signed(change as isize);
        }
    }
}
