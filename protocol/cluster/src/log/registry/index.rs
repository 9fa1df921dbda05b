//! What the registry would otherwise have to visit every app or unit for. It follows from them, and is never stored.

use std::collections::BTreeSet;
use std::sync::Arc;

use dunlin_protocol::UnitId;

use super::{AppState, Unit};
use crate::collections::SharedMap;
use crate::log::flow::Flows;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Index {
    /// Of the units that are neither stopped nor given up, on any feed.
    pub flows: Flows,
    /// How many apps have each cluster-wide stream.
    pub users: SharedMap<Arc<str>, u32>,
    /// The further feeds that any app has ever named.
    pub named_feeds: BTreeSet<Arc<str>>,
    pub refused: SharedMap<Arc<str>, u32>,
    pub failed: SharedMap<UnitId, u32>,
    pub stopped: SharedMap<UnitId, u32>,
    pub connectors: usize,
}

/// `change` is 1 for an entry that comes, and -1 for one that goes. One that changes does both.
impl Index {
    pub fn count_app(&mut self, name: &Arc<str>, app: &AppState, change: i32) {
        for schema in app.streams.iter().filter(|schema| schema.stream.app.is_none()) {
            self.users.count(&schema.stream.name, change);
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
        } else if unit.failure.is_some() {
            self.failed.count(&id, change);
        }
        if unit.spec.is_connector() {
            self.connectors = self.connectors.saturating_add_signed(change as isize);
        }
    }
}
