//! Turns rows into columns.

use std::hash::BuildHasher;
use std::sync::Arc;

use hashbrown::{DefaultHashBuilder, HashMap, HashTable};

use crate::{Batch, Column, Dictionary, Events, MalformedBatch, Schema, Timestamp, Type, Value, Values};

/// A value on its way into a column. Text is borrowed, so that a parser allocates nothing per row.
#[derive(Clone, Debug, PartialEq)]
pub enum Cell<'a> {
    /// A borrowed string.
    Text(&'a str),
    /// Any value.
    Value(Value),
}

impl Cell<'_> {
    fn fits(&self, ty: Type) -> bool {
        matches!(
            (self, ty),
            (_, Type::Object)
                | (Cell::Value(Value::Null), _)
                | (Cell::Value(Value::Bool(_)), Type::Bool)
                | (Cell::Value(Value::Int(_)), Type::Int)
                | (Cell::Value(Value::Long(_)), Type::Long)
                | (Cell::Value(Value::Float(_)), Type::Float)
                | (Cell::Value(Value::Double(_)), Type::Double)
                | (Cell::Text(_) | Cell::Value(Value::String(_)), Type::String)
        )
    }
}

impl From<Value> for Cell<'_> {
    fn from(value: Value) -> Self {
        Cell::Value(value)
    }
}

/// A field of text input, read as each type. A method returns `None` unless the field is clearly of its type.
#[doc(hidden)]
pub trait PlainField {
    fn is_null(&self) -> bool;
    fn text(&self) -> Option<&str>;
    fn truth(&self) -> Option<bool>;
    fn whole(&self) -> Option<i64>;
    fn float(&self) -> Option<f32>;
    fn double(&self) -> Option<f64>;
}

#[derive(Default)]
struct Strings {
    dictionary: Dictionary,
    codes_by_text: HashTable<u32>,
    hasher: DefaultHashBuilder,
}

impl Strings {
    fn code(&mut self, text: &str) -> u32 {
        let Self { dictionary, codes_by_text, hasher } = self;
        let entry = codes_by_text.entry(
            hasher.hash_one(text),
            |&code| dictionary.get(code) == text,
            |&code| hasher.hash_one(dictionary.get(code)),
        );
        *entry.or_insert_with(|| dictionary.push(text)).get()
    }
}

struct ColumnBuilder {
    column: Column,
    strings: Strings,
}

impl ColumnBuilder {
    fn new(ty: Type) -> Self {
        let values = match ty {
            Type::Bool => Values::Bool(Vec::new()),
            Type::Int => Values::Int(Vec::new()),
            Type::Long => Values::Long(Vec::new()),
            Type::Float => Values::Float(Vec::new()),
            Type::Double => Values::Double(Vec::new()),
            Type::String => Values::String { codes: Vec::new(), dictionary: Arc::default() },
            Type::Object => Values::Object(Vec::new()),
        };
        Self { column: Column { values, nulls: Vec::new() }, strings: Strings::default() }
    }

    /// Appends a cell that fits the column's type, as row number `row`.
    fn push(&mut self, row: usize, cell: &Cell<'_>) {
        let Self { column, strings } = self;
        let (value, text) = match cell {
            Cell::Text(text) => (None, *text),
            Cell::Value(value @ Value::String(text)) => (Some(value), &**text),
            Cell::Value(value) => (Some(value), ""),
        };
        let null = matches!(value, Some(Value::Null));
        if null || !column.nulls.is_empty() {
            column.nulls.resize(row, false);
            column.nulls.push(null);
        }
        match &mut column.values {
            Values::Absent => {}
            Values::Bool(values) => values.push(matches!(value, Some(Value::Bool(true)))),
            Values::Int(values) => values.push(if let Some(&Value::Int(v)) = value { v } else { 0 }),
            Values::Long(values) => values.push(if let Some(&Value::Long(v)) = value { v } else { 0 }),
            Values::Float(values) => values.push(if let Some(&Value::Float(v)) = value { v } else { 0.0 }),
            Values::Double(values) => values.push(if let Some(&Value::Double(v)) = value { v } else { 0.0 }),
            Values::Object(values) => values.push(value.cloned().unwrap_or_else(|| text.into())),
            Values::String { codes, .. } => codes.push(strings.code(text)),
        }
    }

    #[inline(always)]
    fn push_plain(&mut self, row: usize, field: Option<impl PlainField>) -> Option<()> {
        let Some(field) = field.filter(|field| !field.is_null()) else {
            self.push(row, &Cell::Value(Value::Null));
            return Some(());
        };
        match &mut self.column.values {
            Values::Bool(values) => values.push(field.truth()?),
            Values::Int(values) => values.push(field.whole()?.try_into().ok()?),
            Values::Long(values) => values.push(field.whole()?),
            Values::Float(values) => values.push(field.float()?),
            Values::Double(values) => values.push(field.double()?),
            Values::String { codes, .. } => codes.push(self.strings.code(field.text()?)),
            Values::Object(_) | Values::Absent => return None,
        }
        if !self.column.nulls.is_empty() {
            self.column.nulls.push(false);
        }
        Some(())
    }

    /// A string may stay in the dictionary, where it does no harm.
    fn truncate(&mut self, rows: usize) {
        self.column.nulls.truncate(rows);
        match &mut self.column.values {
            Values::Bool(values) => values.truncate(rows),
            Values::Int(values) => values.truncate(rows),
            Values::Long(values) => values.truncate(rows),
            Values::Float(values) => values.truncate(rows),
            Values::Double(values) => values.truncate(rows),
            Values::String { codes, .. } => codes.truncate(rows),
            Values::Object(values) => values.truncate(rows),
            Values::Absent => {}
        }
    }

    fn finish(mut self) -> Column {
        if let Values::String { dictionary, .. } = &mut self.column.values {
            *dictionary = Arc::new(self.strings.dictionary);
        }
        self.column
    }
}

struct BatchBuilder {
    schema: Arc<Schema>,
    ts: Vec<Timestamp>,
    columns: Vec<ColumnBuilder>,
}

/// Collects rows of any streams, in order.
#[derive(Default)]
pub struct EventsBuilder {
    batches: Vec<BatchBuilder>,
    positions: HashMap<Arc<Schema>, u32>,
    order: Vec<u32>,
}

impl EventsBuilder {
    /// Appends a row, or nothing if its cells do not fit the schema.
    pub fn push(
        &mut self,
        schema: &Arc<Schema>,
        ts: Timestamp,
        row: &[Cell<'_>],
    ) -> Result<(), MalformedBatch> {
        let attributes = &schema.attributes;
        if row.len() != attributes.len() || !row.iter().zip(attributes).all(|(cell, a)| cell.fits(a.ty)) {
            return Err(MalformedBatch("a row does not fit its schema"));
        }
        let position = self.position(schema);
        let batch = &mut self.batches[position as usize];
        for (column, cell) in batch.columns.iter_mut().zip(row) {
            column.push(batch.ts.len(), cell);
        }
        batch.ts.push(ts);
        self.order.push(position);
        Ok(())
    }

    /// The quick way, straight into the columns: appends a row if all its fields are plain and its stream has had
    /// a row before. Otherwise it changes nothing, and returns false.
    #[doc(hidden)]
    #[inline]
    pub fn push_plain(
        &mut self,
        schema: &Arc<Schema>,
        ts: Timestamp,
        mut fields: impl Iterator<Item = Option<impl PlainField>>,
    ) -> bool {
        let Some(position) = self.quickly_found(schema) else { return false };
        let batch = &mut self.batches[position];
        let row = batch.ts.len();
        if batch.columns.iter_mut().try_for_each(|column| column.push_plain(row, fields.next()?)).is_none() {
            batch.columns.iter_mut().for_each(|column| column.truncate(row));
            return false;
        }
        batch.ts.push(ts);
        self.order.push(position as u32);
        true
    }

    /// Comparing a few dozen pointers is quicker than hashing a schema.
    #[inline]
    fn quickly_found(&self, schema: &Arc<Schema>) -> Option<usize> {
        self.batches.iter().take(64).position(|batch| Arc::ptr_eq(&batch.schema, schema))
    }

    fn position(&mut self, schema: &Arc<Schema>) -> u32 {
        if let Some(found) = self.quickly_found(schema) {
            return found as u32;
        }
        *self.positions.entry(schema.clone()).or_insert_with(|| {
            let columns =
                schema.attributes.iter().map(|attribute| ColumnBuilder::new(attribute.ty)).collect();
            self.batches.push(BatchBuilder { schema: schema.clone(), ts: Vec::new(), columns });
            self.batches.len() as u32 - 1
        })
    }

    /// The number of rows so far.
    pub fn len(&self) -> usize {
        self.order.len()
    }

    /// Whether there are no rows yet.
    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    /// Takes back all rows but the first `rows`.
    #[doc(hidden)]
    pub fn truncate(&mut self, rows: usize) {
        for position in self.order.drain(rows.min(self.order.len())..) {
            self.batches[position as usize].ts.pop();
        }
        // Batches are in the order of their first rows, so the empty ones come last.
        while let Some(empty) = self.batches.pop_if(|batch| batch.ts.is_empty()) {
            self.positions.remove(&empty.schema);
        }
        for BatchBuilder { ts, columns, .. } in &mut self.batches {
            columns.iter_mut().for_each(|column| column.truncate(ts.len()));
        }
    }

    /// The number of values so far, nulls and times included.
    #[doc(hidden)]
    pub fn cells(&self) -> usize {
        self.batches.iter().map(|batch| batch.ts.len() * (batch.columns.len() + 1)).sum()
    }

    /// Returns the rows so far, and starts afresh.
    pub fn finish(&mut self) -> Events {
        let Self { batches, order, .. } = std::mem::take(self);
        let finish = |batch: BatchBuilder| {
            let columns = batch.columns.into_iter().map(ColumnBuilder::finish).collect();
            Batch::from_checked(batch.schema, batch.ts, columns)
        };
        Events::from_checked(batches.into_iter().map(finish).collect(), order)
    }
}
