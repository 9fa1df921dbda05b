//! Gives units the rows of shared tables.
//!
//! The rows are an input, like events. No snapshot holds them, so whoever adds or restores a unit gives it those that
//! hold at that point. Until then, its shared tables are empty.

use dunlin_protocol::{TableRows, UnitId};

use crate::engine::Engine;
use crate::runtime::task::Job;
use crate::store::Store;

/// A query that reads a table always runs in its unit's own graph.
fn give(job: &mut Job, rows: &TableRows) {
    let Job::Graph(pipeline) = job else { return };
    for (store, channel) in pipeline.graph.stores.iter_mut().zip(&pipeline.physical.unit.channels) {
        if channel.relation.is_shared_table() && channel.relation.name() == &**rows.table() {
            *store = Store::shared(rows, channel);
        }
    }
}

impl Engine {
    /// Replaces the rows of a shared table for all units that are here now.
    #[doc(hidden)]
    pub fn load_table(&mut self, rows: &TableRows) {
        self.runtime.tasks.iter_mut().for_each(|(_, task)| give(&mut task.job, rows));
    }

    /// The rows that a unit has been given last, for a copy of it.
    #[doc(hidden)]
    pub fn tables_of(&self, unit: UnitId) -> Vec<TableRows> {
        let task = self.runtime.tasks_of(unit).and_then(|tasks| tasks.graph);
        let Some(Job::Graph(pipeline)) = task.map(|task| &self.runtime.tasks[task as usize].job) else {
            return Vec::new();
        };
        let rows =
            |store: &Store| if let Store::Shared(table) = store { Some(table.rows.clone()) } else { None };
        pipeline.graph.stores.iter().filter_map(rows).collect()
    }

    /// [`Engine::load_table`] for one unit. It ignores the tables that it does not read.
    #[doc(hidden)]
    pub fn load_tables_of<'a>(&mut self, unit: UnitId, tables: impl IntoIterator<Item = &'a TableRows>) {
        if let Some(task) = self.runtime.tasks_of(unit).and_then(|tasks| tasks.graph) {
            tables.into_iter().for_each(|rows| give(&mut self.runtime.tasks[task as usize].job, rows));
        }
    }
}
