//! The edits that one feed's log has yet to follow.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dunlin_cluster::crdt::Edit;

#[derive(Default)]
pub(super) struct PendingEdits {
    /// Each with its place in the order.
    by_app: BTreeMap<Arc<str>, (u64, Edit)>,
    in_order: BTreeSet<(u64, Arc<str>)>,
}

impl PendingEdits {
    pub fn is_empty(&self) -> bool {
        self.by_app.is_empty()
    }

    pub fn place_of(&self, app: &str) -> Option<u64> {
        self.by_app.get(app).map(|&(place, _)| place)
    }

    pub fn set(&mut self, app: &Arc<str>, edit: Option<(u64, Edit)>) {
        if let Some((place, _)) = self.by_app.remove(app) {
            self.in_order.remove(&(place, app.clone()));
        }
        if let Some((place, edit)) = edit {
            self.in_order.insert((place, app.clone()));
            self.by_app.insert(app.clone(), (place, edit));
        }
    }

    /// In the order in which to follow them.
    pub fn iter(&self) -> impl Iterator<Item = (&Arc<str>, &Edit)> {
        self.in_order.iter().map(|(_, app)| (app, &self.by_app[app].1))
    }
}
