//! Rows in typed columns: a [`Batch`] of one stream, and [`Events`] that interleave several.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Column, ColumnSet, Schema, Value};

/// Milliseconds since the Unix epoch.
pub type Timestamp = i64;

/// The `ts` of a row that came without one. A feed's writer replaces it by the time of arrival, and
/// an engine by its clock.
pub const NO_TIME: Timestamp = Timestamp::MIN;

/// Columns or orders that do not fit their schema or each other.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("malformed batch: {0}")]
pub struct MalformedBatch(pub(crate) &'static str);

/// Rows of one stream. Its shape is checked when it is made or decoded, and clones share the data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Unchecked")]
pub struct Batch {
    schema: Arc<Schema>,
    #[serde(serialize_with = "crate::packed::serialize")]
    ts: Arc<Vec<Timestamp>>,
    columns: Vec<Arc<Column>>,
}

#[derive(Deserialize)]
struct Unchecked(Arc<Schema>, #[serde(with = "crate::packed")] Vec<Timestamp>, Vec<Arc<Column>>);

impl TryFrom<Unchecked> for Batch {
    type Error = MalformedBatch;

    fn try_from(Unchecked(schema, ts, columns): Unchecked) -> Result<Self, MalformedBatch> {
        Self::try_from((schema, Arc::new(ts), columns))
    }
}

impl TryFrom<(Arc<Schema>, Arc<Vec<Timestamp>>, Vec<Arc<Column>>)> for Batch {
    type Error = MalformedBatch;

    fn try_from(
        (schema, ts, columns): (Arc<Schema>, Arc<Vec<Timestamp>>, Vec<Arc<Column>>),
    ) -> Result<Self, MalformedBatch> {
        let fits = columns.len() == schema.attributes.len()
            && columns.iter().zip(&schema.attributes).all(|(column, a)| column.holds(a.ty, ts.len()));
        if !fits {
            return Err(MalformedBatch("its columns do not fit its schema"));
        }
        Ok(Self { schema, ts, columns })
    }
}

impl Batch {
    /// Fails unless there is a column of the right type for each attribute, with a value for each time in `ts`.
    pub fn new(
        schema: Arc<Schema>,
        ts: Vec<Timestamp>,
        columns: Vec<Column>,
    ) -> Result<Self, MalformedBatch> {
        Self::try_from((schema, Arc::new(ts), columns.into_iter().map(Arc::new).collect()))
    }

    pub(crate) fn from_checked(schema: Arc<Schema>, ts: Vec<Timestamp>, columns: Vec<Column>) -> Self {
        Self { schema, ts: Arc::new(ts), columns: columns.into_iter().map(Arc::new).collect() }
    }

    /// The columns must fit.
    pub(crate) fn with_columns(&self, schema: Arc<Schema>, columns: Vec<Arc<Column>>) -> Self {
        Self { schema, ts: self.ts.clone(), columns }
    }

    /// The stream that the rows belong to.
    pub fn schema(&self) -> &Arc<Schema> {
        &self.schema
    }

    /// The same rows under another schema, if they fit it.
    pub fn with_schema(&self, schema: Arc<Schema>) -> Result<Self, MalformedBatch> {
        Self::try_from((schema, self.ts.clone(), self.columns.clone()))
    }

    /// The same rows, all with this time.
    #[doc(hidden)]
    pub fn at(&self, ts: Timestamp) -> Self {
        Self { ts: Arc::new(vec![ts; self.len()]), ..self.clone() }
    }

    /// Each row's time, or [`NO_TIME`].
    pub fn ts(&self) -> &[Timestamp] {
        &self.ts
    }

    /// One for each attribute of the schema.
    pub fn columns(&self) -> &[Arc<Column>] {
        &self.columns
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.ts.len()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.ts.is_empty()
    }

    /// The values of one row. Panics if there is no such row.
    pub fn row(&self, row: usize) -> Vec<Value> {
        self.columns.iter().map(|column| column.value(row)).collect()
    }

    /// A batch of the given rows, in the given order. Panics if one does not exist.
    pub fn take(&self, rows: &[u32]) -> Self {
        let ts = rows.iter().map(|&row| self.ts[row as usize]).collect();
        Self::from_checked(self.schema.clone(), ts, self.columns.iter().map(|c| c.take(rows)).collect())
    }

    /// The same rows, with every column but `wanted` absent.
    pub fn project(&self, wanted: ColumnSet) -> Self {
        let mut projected = self.clone();
        for (position, column) in projected.columns.iter_mut().enumerate() {
            if !wanted.contains(position) {
                *column = Arc::new(Column::ABSENT);
            }
        }
        projected
    }

    /// Roughly the memory that it holds. A string that many rows share counts once.
    pub fn size_bytes(&self) -> usize {
        64 + 8 * self.len() + self.columns.iter().map(|column| 32 + column.size_bytes()).sum::<usize>()
    }
}

/// Rows of any number of streams, in one order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "(Vec<Batch>, Vec<u32>)")]
pub struct Events {
    batches: Vec<Batch>,
    order: Vec<u32>,
}

impl TryFrom<(Vec<Batch>, Vec<u32>)> for Events {
    type Error = MalformedBatch;

    fn try_from((batches, order): (Vec<Batch>, Vec<u32>)) -> Result<Self, MalformedBatch> {
        Self::new(batches, order)
    }
}

impl From<Batch> for Events {
    fn from(batch: Batch) -> Self {
        Self { batches: vec![batch], order: Vec::new() }
    }
}

impl Events {
    /// `order` names, for each event in turn, the batch whose next row it is. An empty `order` means one
    /// batch after the other.
    pub fn new(batches: Vec<Batch>, order: Vec<u32>) -> Result<Self, MalformedBatch> {
        if !order.is_empty() {
            let mut counts = vec![0; batches.len()];
            for &batch in &order {
                *counts.get_mut(batch as usize).ok_or(MalformedBatch("its order names no batch"))? += 1;
            }
            if !batches.iter().map(Batch::len).eq(counts) {
                return Err(MalformedBatch("its order does not name every row once"));
            }
        }
        Ok(Self::from_checked(batches, order))
    }

    pub(crate) fn from_checked(batches: Vec<Batch>, order: Vec<u32>) -> Self {
        Self { batches, order: if order.is_sorted() { Vec::new() } else { order } }
    }

    /// The rows, grouped by stream.
    pub fn batches(&self) -> &[Batch] {
        &self.batches
    }

    /// See [`Events::new`].
    pub fn order(&self) -> &[u32] {
        &self.order
    }

    /// The number of events.
    pub fn len(&self) -> usize {
        self.batches.iter().map(Batch::len).sum()
    }

    /// Whether there are no events.
    pub fn is_empty(&self) -> bool {
        self.batches.iter().all(Batch::is_empty)
    }

    /// Roughly the memory that they hold. A string that many rows share counts once.
    pub fn size_bytes(&self) -> usize {
        4 * self.order.len() + self.batches.iter().map(Batch::size_bytes).sum::<usize>()
    }

    /// Each event in order, as the position of its batch and its row there.
    pub fn rows(&self) -> impl Iterator<Item = (usize, usize)> + '_ {
        let mut next_rows = vec![0; self.batches.len()];
        let mut batch = 0;
        (0..self.len()).map(move |event| {
            match self.order.get(event) {
                Some(&named) => batch = named as usize,
                None => {
                    while next_rows[batch] == self.batches[batch].len() {
                        batch += 1;
                    }
                }
            }
            next_rows[batch] += 1;
            (batch, next_rows[batch] - 1)
        })
    }

    /// The events whose position in the order passes `keep`.
    pub fn filter(&self, mut keep: impl FnMut(usize) -> bool) -> Self {
        let mut kept_rows = vec![Vec::new(); self.batches.len()];
        let mut order = Vec::new();
        for (_, (batch, row)) in self.rows().enumerate().filter(|&(event, _)| keep(event)) {
            kept_rows[batch].push(row as u32);
            order.push(batch as u32);
        }
        let batches = self.batches.iter().zip(&kept_rows).map(|(batch, rows)| batch.take(rows)).collect();
        Self::from_checked(batches, order)
    }

    /// Only the streams for which `wanted` gives columns, and only those columns.
    pub fn project(&self, wanted: impl Fn(&Schema) -> Option<ColumnSet>) -> Self {
        self.pick_batches(|batch| Some(batch.project(wanted(batch.schema())?)))
    }

    pub(crate) fn without_empty_batches(&self) -> Self {
        self.pick_batches(|batch| (!batch.is_empty()).then(|| batch.clone()))
    }

    /// Replaces each batch by what `pick` returns. It is dropped if that is `None`, or has another length.
    pub fn pick_batches(&self, pick: impl Fn(&Batch) -> Option<Batch>) -> Self {
        let mut batches = Vec::new();
        let mut new_positions = Vec::new();
        for batch in &self.batches {
            let picked = pick(batch).filter(|picked| picked.len() == batch.len());
            new_positions.push(picked.as_ref().map(|_| batches.len() as u32));
            batches.extend(picked);
        }
        let order = self.order.iter().filter_map(|&batch| new_positions[batch as usize]).collect();
        Self::from_checked(batches, order)
    }

    /// Gives `arrival` to the rows that have no time.
    pub fn fill_times(&mut self, arrival: Timestamp) {
        for batch in self.batches.iter_mut().filter(|batch| batch.ts.contains(&NO_TIME)) {
            for ts in Arc::make_mut(&mut batch.ts).iter_mut().filter(|ts| **ts == NO_TIME) {
                *ts = arrival;
            }
        }
    }
}
