//! The definitions and the present rows of shared tables.
//!
//! Apps may define a table with fewer attributes than it has, since they find them by name. The definition in force,
//! which loads must follow, covers those of all apps.

use std::sync::Arc;

use dunlin_protocol::{Attribute, Schema, TableDefinition};

use super::Registry;
use crate::log::{Control, Load, LoadCause, Loaded, Record};
use crate::release::EDITING;

impl Registry {
    /// The definition in force. It outlives the apps that have the table, and so do the rows.
    pub fn table(&self, name: &str) -> Option<TableDefinition> {
        TableDefinition::from_listed(self.streams.get(&TableDefinition::listed_name(name))?)
    }

    /// None before the table's first load.
    pub fn loaded(&self, table: &str) -> Option<&Loaded> {
        self.additions.tables.get(table)
    }

    pub fn all_loaded(&self) -> impl Iterator<Item = &Loaded> {
        self.additions.tables.values()
    }

    /// The record of a load that `main` has, and this further feed has yet to repeat.
    pub fn missing_load(&self, main: &Registry) -> Option<Control> {
        let own = |latest: &Loaded| self.loaded(latest.rows.table());
        let latest = main.all_loaded().find(|latest| own(latest).is_none_or(|own| own.id < latest.id))?;
        let load = Load {
            rows: latest.rows.clone(),
            cause: LoadCause::Main(latest.id),
            replaced: own(latest).cloned(),
        };
        Some(Control::Load(Box::new(load)))
    }

    pub(super) fn apply_load(&mut self, record: &Record, load: &Load) {
        let loaded = Loaded::after(self.loaded(load.rows.table()), load, (record.stamp, record.offset));
        self.additions.tables.insert(load.rows.table().clone(), loaded);
    }

    /// Another app that reads more of the table than `new` has. Apps are visited only if it is not the one in force.
    fn user_beyond(&self, app: &str, new: &TableDefinition) -> Option<(&Arc<str>, TableDefinition)> {
        self.table(new.name()).filter(|held| !new.covers(held))?;
        self.apps().filter(|(other, _)| ***other != *app).find_map(|(other, state)| {
            let theirs = TableDefinition::among(&state.streams).find(|it| it.name() == new.name())?;
            (!new.covers(&theirs)).then_some((other, theirs))
        })
    }

    /// Whether this is an app's narrower definition of a table, which leaves the one in force as it is.
    pub fn is_narrower_table(&self, app: &str, schema: &Schema) -> bool {
        TableDefinition::from_listed(schema).is_some_and(|new| self.user_beyond(app, &new).is_some())
    }

    pub(super) fn vet_tables(&self, app: &str, streams: &[Arc<Schema>]) -> Result<(), String> {
        for new in TableDefinition::among(streams) {
            if self.protocol < EDITING {
                return Err(format!(
                    "table {} is shared, which it can be only once all peers are upgraded",
                    new.name()
                ));
            }
            let Some(held) = self.table(new.name()).filter(|held| !held.covers(&new)) else { continue };
            if let Some((user, theirs)) = self.user_beyond(app, &new) {
                return Err(format!("the app has `{new}`, but app '{user}' has `{theirs}`"));
            }
            let rows = self.loaded(new.name()).map(|it| it.rows.batch()).filter(|rows| !rows.is_empty());
            let is_retyped = |loaded: &Attribute| {
                new.schema.attributes.iter().any(|it| it.name == loaded.name && it != loaded)
            };
            if rows
                .is_some_and(|rows| !held.has_key_of(&new) || rows.schema().attributes.iter().any(is_retyped))
            {
                return Err(format!(
                    "the app has `{new}`, but the rows that are loaded have another key or other types; \
                     to change those, first load a file with a header and no rows"
                ));
            }
        }
        Ok(())
    }
}
