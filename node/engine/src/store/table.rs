//! Tables. Rows keep the order in which they were inserted.

use std::collections::{BTreeMap, BTreeSet};

use dunlin_plan::{Datum, Lookup};

use crate::eval::{Meter, Scope};
use crate::rows::{Key, Row, size_of_cells};

#[derive(Debug)]
pub(crate) struct Table {
    rows: BTreeMap<u64, Box<Row>>,
    inserted: u64,
    /// The first is the primary key, if there is one.
    indexes: Vec<Index>,
    has_primary_key: bool,
}

#[derive(Debug)]
struct Index {
    columns: Box<[u16]>,
    entries: BTreeSet<(Key, u64)>,
}

impl Index {
    fn key(&self, row: &Row) -> Key {
        match *self.columns {
            [only] => Key::One(row[usize::from(only)].clone()),
            _ => Key::Many(self.columns.iter().map(|&column| row[usize::from(column)].clone()).collect()),
        }
    }

    fn get(&self, key: Key) -> impl Iterator<Item = u64> + '_ {
        self.entries.range((key.clone(), 0)..=(key, u64::MAX)).map(|&(_, number)| number)
    }
}

impl Table {
    pub fn new(primary_key: &[u16], indexes: &[Box<[u16]>]) -> Self {
        let others = indexes.iter().map(|columns| &**columns).filter(|&columns| columns != primary_key);
        let all = [primary_key].into_iter().filter(|columns| !columns.is_empty()).chain(others);
        let indexes =
            all.map(|columns| Index { columns: columns.into(), entries: BTreeSet::new() }).collect();
        Self { rows: BTreeMap::new(), inserted: 0, indexes, has_primary_key: !primary_key.is_empty() }
    }

    /// The row that has the same primary key as `row`.
    fn rival(&self, row: &Row) -> Option<u64> {
        let index = self.indexes.first().filter(|_| self.has_primary_key)?;
        index.get(index.key(row)).next()
    }

    /// Does nothing if the row's primary key is taken.
    pub fn insert(&mut self, row: &Row, meter: &Meter) {
        if self.rival(row).is_none() {
            self.inserted += 1;
            self.put(self.inserted, row.into(), meter);
        }
    }

    fn put(&mut self, number: u64, row: Box<Row>, meter: &Meter) {
        meter.store(self.size_of_row(&row));
        for index in &mut self.indexes {
            index.entries.insert((index.key(&row), number));
        }
        self.rows.insert(number, row);
    }

    pub fn remove(&mut self, number: u64) {
        if let Some(row) = self.rows.remove(&number) {
            for index in &mut self.indexes {
                index.entries.remove(&(index.key(&row), number));
            }
        }
    }

    /// Does nothing if another row has the new primary key.
    pub fn replace(&mut self, number: u64, row: Vec<Datum>, meter: &Meter) {
        if self.rival(&row).is_none_or(|rival| rival == number) {
            self.remove(number);
            self.put(number, row.into(), meter);
        }
    }

    pub fn candidates<'a>(
        &'a self,
        lookup: &Lookup,
        scope: &Scope<'_>,
    ) -> impl Iterator<Item = (u64, &'a Row)> + use<'a> {
        let index = self.indexes.iter().find(|index| index.columns == lookup.columns);
        let keyed = index
            .map(|index| index.get(scope.key(lookup.keys())).map(|number| (number, &*self.rows[&number])));
        let all = index.is_none().then(|| self.rows.iter().map(|(&number, row)| (number, &**row)));
        keyed.into_iter().flatten().chain(all.into_iter().flatten())
    }

    /// The rows that satisfy a condition that reads them as stored.
    pub fn find<'a>(
        &'a self,
        lookup: &'a Lookup,
        scope: &'a Scope<'a>,
    ) -> impl Iterator<Item = (u64, &'a Row)> {
        self.candidates(lookup, scope).filter(|&(_, stored)| {
            scope.env.meter.work(1);
            Scope { stored, ..*scope }.holds(lookup.condition())
        })
    }

    pub fn may_hold(&self, column: u16, value: &Datum) -> bool {
        let index = self.indexes.iter().find(|index| *index.columns == [column]);
        index.is_none_or(|index| index.get(Key::One(value.clone())).next().is_some())
    }

    pub fn rows(&self) -> impl Iterator<Item = &Row> {
        self.rows.values().map(|row| &**row)
    }

    fn size_of_row(&self, row: &Row) -> usize {
        56 + 56 * self.indexes.len() + size_of_cells(row)
    }

    pub fn size_bytes(&self) -> usize {
        self.rows.values().map(|row| self.size_of_row(row)).sum()
    }
}
