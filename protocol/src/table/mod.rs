//! Shared tables: their definitions, and their rows.

mod rows;

use std::fmt;
use std::sync::Arc;

pub use rows::{TableIndex, TableRows};

use crate::{Attribute, Schema, StreamName};

/// No app can have this name.
const OWNER_OF_TABLES: &str = "/";

/// A `@shared define table`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableDefinition {
    /// Its name is cluster-wide.
    pub schema: Arc<Schema>,
    /// The columns of the primary key, in ascending order. Empty if there is none.
    pub key: Box<[u16]>,
}

impl TableDefinition {
    pub fn name(&self) -> &Arc<str> {
        &self.schema.stream.name
    }

    pub fn key_attributes(&self) -> impl Iterator<Item = &Attribute> {
        self.key.iter().map(|&column| &self.schema.attributes[usize::from(column)])
    }

    /// Whether it has all attributes of `other`, and the same key, so that its rows serve the readers of both.
    pub fn covers(&self, other: &Self) -> bool {
        self.has_key_of(other) && other.schema.attributes.iter().all(|it| self.schema.attributes.contains(it))
    }

    pub fn has_key_of(&self, other: &Self) -> bool {
        self.key.len() == other.key.len()
            && other.key_attributes().all(|it| self.key_attributes().any(|own| own == it))
    }

    /// The name under which a table is [listed](Self::listed).
    pub fn listed_name(table: &str) -> StreamName {
        StreamName::of_app(OWNER_OF_TABLES, table)
    }

    pub fn is_listing(schema: &Schema) -> bool {
        schema.stream.app.as_deref() == Some(OWNER_OF_TABLES)
    }

    /// Whether an entry of an app's streams is a cluster-wide stream or a table, and so not the app's own.
    pub fn is_cluster_wide(schema: &Schema) -> bool {
        schema.stream.app.is_none() || Self::is_listing(schema)
    }

    /// The form in which it stands among the streams of an app, of a registry or of the compiler's options, whose
    /// fields are fixed. It belongs to no real app, and the attributes of its key follow the others a second time.
    pub fn listed(&self) -> Arc<Schema> {
        let attributes = self.schema.attributes.iter().chain(self.key_attributes()).cloned().collect();
        Arc::new(Schema::of(Self::listed_name(self.name()), attributes))
    }

    /// None for a stream.
    pub fn from_listed(listed: &Schema) -> Option<Self> {
        Self::is_listing(listed).then_some(())?;
        let (mut schema, mut key) =
            (Schema::of(StreamName::shared(&listed.stream.name), Vec::new()), Vec::new());
        for attribute in &listed.attributes {
            match schema.position(&attribute.name) {
                Some(column) => key.push(column as u16),
                None => schema.attributes.push(attribute.clone()),
            }
        }
        Some(Self { schema: Arc::new(schema), key: key.into() })
    }

    /// The tables in a list of streams.
    pub fn among<'a>(streams: impl IntoIterator<Item = &'a Arc<Schema>>) -> impl Iterator<Item = Self> {
        streams.into_iter().filter_map(|schema| Self::from_listed(schema))
    }
}

/// The statement that defines it.
impl fmt::Display for TableDefinition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key: Vec<_> = self.key_attributes().map(|it| format!("'{}'", it.name)).collect();
        let key = if key.is_empty() { String::new() } else { format!(" @primaryKey({})", key.join(", ")) };
        write!(f, "@shared{key} define table {}", self.schema)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Type;

    #[test]
    fn a_definition_comes_back_from_a_list_of_streams() {
        let schema = Arc::new(Schema::new(StreamName::shared("T"), &[("a", Type::Int), ("b", Type::String)]));
        for key in [&[][..], &[1], &[0, 1]] {
            let table = TableDefinition { schema: schema.clone(), key: key.into() };
            assert_eq!(Vec::from_iter(TableDefinition::among(&[schema.clone(), table.listed()])), [table]);
        }
    }
}
