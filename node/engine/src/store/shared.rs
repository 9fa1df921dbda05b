//! A unit's view of a shared table. The rows and their indexes belong to the process, and are no part of its state.

use std::sync::Arc;

use dunlin_plan::{Channel, Datum, Lookup};
use dunlin_protocol::{Attribute, TableIndex, TableRows, Value, Values, hash};

use crate::eval::Scope;
use crate::rows::Row;

#[derive(Debug)]
pub(crate) struct SharedTable {
    pub rows: TableRows,
    /// For each attribute of the unit's definition, its column among the rows. They may have been loaded under
    /// another definition, and one that they lack reads as null.
    columns: Box<[Option<u16>]>,
    /// By the unit's columns.
    indexes: Vec<(Box<[u16]>, Arc<TableIndex>)>,
}

impl SharedTable {
    pub fn new(rows: &TableRows, Channel { relation, indexes, .. }: &Channel) -> Self {
        let loaded = &rows.batch().schema().attributes;
        let column =
            |wanted: &Attribute| loaded.iter().position(|it| it == wanted).map(|column| column as u16);
        let columns: Box<[_]> = relation.schema.attributes.iter().map(column).collect();
        let index = |key: &[u16]| {
            let loaded: Option<Vec<_>> = key.iter().map(|&column| columns[usize::from(column)]).collect();
            Some((key.into(), rows.index(&loaded?)))
        };
        Self { rows: rows.clone(), indexes: indexes.iter().filter_map(|key| index(key)).collect(), columns }
    }

    /// Visits at least the rows that satisfy `lookup`, in the order in which they were loaded, until `visit` is content.
    pub fn any(&self, lookup: &Lookup, scope: &Scope<'_>, mut visit: impl FnMut(&Row) -> bool) -> bool {
        let mut cells = Vec::new();
        let visit = |row| {
            cells.clear();
            cells.extend(
                self.columns.iter().map(|column| column.map_or(Datum::Null, |it| self.cell(it, row))),
            );
            cells.push(Datum::Long(0));
            visit(&cells)
        };
        match self.indexes.iter().find(|(columns, _)| *columns == lookup.columns) {
            Some((_, index)) => {
                index.rows(lookup.keys().iter().map(|key| scope.with(key, key_hash))).any(visit)
            }
            None if lookup.columns.iter().any(|&column| self.columns[usize::from(column)].is_none()) => false,
            None => (0..self.rows.batch().len()).any(visit),
        }
    }

    fn cell(&self, column: u16, row: usize) -> Datum {
        let column = &self.rows.batch().columns()[usize::from(column)];
        match &column.values {
            Values::String { codes, dictionary } if !column.is_null(row) => dictionary.get(codes[row]).into(),
            _ => column.value(row).into(),
        }
    }
}

/// [`Value::key_hash`], without a copy of a string.
fn key_hash(key: &Datum) -> Option<u64> {
    key.as_bytes().map(hash::bytes).or_else(|| Value::from(key.clone()).key_hash())
}
