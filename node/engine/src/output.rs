//! Collects results, straight into columns.

use std::mem::take;
use std::sync::Arc;

use dunlin_plan::{Datum, Unit};
use dunlin_protocol::{Batch, Events, Schema, Timestamp, UnitId};

use crate::interner::Interner;
use crate::rows::{Row, time_of};
use crate::writer::ColumnWriter;

/// The results of every stream that a query inserts into.
#[derive(Clone, Debug, Default)]
pub struct Output {
    /// The results.
    pub events: Events,
    /// One for each event, in the order of [`Events::rows`].
    pub origins: Vec<Origin>,
}

impl Output {
    /// The results that pass the test, which sees them in order.
    #[doc(hidden)]
    pub fn filter(self, test: impl FnMut(&Origin) -> bool) -> Self {
        let passes: Vec<_> = self.origins.iter().map(test).collect();
        let origins = self.origins.iter().zip(&passes).filter(|(_, passes)| **passes).map(|(it, _)| *it);
        Self { events: self.events.filter(|event| passes[event]), origins: origins.collect() }
    }
}

/// The query that produced a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    /// The query's unit.
    pub unit: UnitId,
    /// Its place in the unit's `query_names`.
    pub query: u32,
}

/// What led to a result. Causes sort as an engine that ran all units in lockstep would have met them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Cause {
    /// The number of the event, or of the event that a timer fired before.
    pub event: u64,
    /// `NEVER` for the event itself.
    pub deadline: Timestamp,
    pub rank: u32,
}

/// The pending results of one stream.
#[derive(Default)]
pub(crate) struct Outlet {
    pub ts: Vec<Timestamp>,
    pub columns: Vec<ColumnWriter>,
    /// Its place among the batches of the next output, once it has a row.
    place: Option<u32>,
    /// The rows that it had last time, as a guess at how many to make room for.
    usual_len: usize,
}

#[derive(Default)]
pub(crate) struct OutputBuffer {
    outlets: Interner<Arc<Schema>, Outlet>,
    opened: Vec<u32>,
    /// Each row's place. Empty while there is only one.
    order: Vec<u32>,
    pub origins: Vec<Origin>,
    /// One for each row, in an engine that orders its results.
    pub causes: Option<Vec<Cause>>,
    /// How many rows there were before the last announcement.
    complete: usize,
}

impl OutputBuffer {
    pub fn new(ordered: bool) -> Self {
        Self { causes: ordered.then(Vec::new), ..Self::default() }
    }

    pub fn acquire(&mut self, schema: &Arc<Schema>) -> u32 {
        self.outlets.acquire(schema, Outlet::default)
    }

    /// The outlet of each query that has one.
    pub fn acquire_for(&mut self, unit: &Unit) -> Box<[Option<u32>]> {
        unit.queries.iter().map(|query| query.output().map(|schema| self.acquire(schema))).collect()
    }

    pub fn release(&mut self, outlet: u32) {
        self.outlets.release(outlet);
    }

    /// Announces `count` rows, whose times, cells, origins and causes the caller then adds.
    #[inline(always)]
    pub fn open(&mut self, id: u32, count: usize) -> &mut Outlet {
        self.complete = self.origins.len();
        let place = self.outlets[id].place.unwrap_or_else(|| self.open_first(id));
        if self.opened.len() > 1 {
            self.order.extend(std::iter::repeat_n(place, count));
        }
        &mut self.outlets[id]
    }

    fn open_first(&mut self, id: u32) -> u32 {
        // Its rows must outlive the units that made them.
        self.outlets.retain(id);
        let capacity = self.outlets[id].usual_len * 9 / 8;
        let attributes = self.outlets.key(id).attributes.iter();
        self.outlets[id].columns = attributes.map(|a| ColumnWriter::new(a.ty, capacity)).collect();
        self.outlets[id].ts.reserve(capacity);
        self.origins.reserve(capacity);
        if let [only] = self.opened[..] {
            self.order.resize(self.outlets[only].ts.len(), 0);
        }
        self.opened.push(id);
        *self.outlets[id].place.insert(self.opened.len() as u32 - 1)
    }

    /// Returns the columns, to each of which the caller then adds a cell.
    #[inline(always)]
    pub fn begin_row(
        &mut self,
        outlet: u32,
        ts: Timestamp,
        origin: Origin,
        cause: Cause,
    ) -> &mut [ColumnWriter] {
        self.open(outlet, 1).ts.push(ts);
        self.origins.push(origin);
        if let Some(causes) = &mut self.causes {
            causes.push(cause);
        }
        &mut self.outlets[outlet].columns
    }

    /// Takes back the rows of the last announcement, if whoever made it was abandoned before they were whole.
    #[cold]
    pub fn mend(&mut self) {
        let outlets = || self.opened.iter().map(|&id| &self.outlets[id]);
        let is_whole = outlets().all(|it| it.columns.iter().all(|column| column.len() == it.ts.len()))
            && outlets().map(|it| it.ts.len()).sum::<usize>() == self.origins.len();
        if !is_whole {
            self.truncate(self.complete);
        }
    }

    /// Keeps only the first `len` rows, which must be whole.
    #[cold]
    pub fn truncate(&mut self, len: usize) {
        self.origins.truncate(len);
        self.causes.iter_mut().for_each(|causes| causes.truncate(len));
        self.order.truncate(len);
        let mut counts = vec![if self.opened.len() == 1 { len } else { 0 }; self.opened.len()];
        self.order.iter().for_each(|&place| counts[place as usize] += 1);
        for (&id, count) in self.opened.iter().zip(counts) {
            self.outlets[id].ts.truncate(count);
            self.outlets[id].columns.iter_mut().for_each(|column| column.truncate(count));
        }
    }

    #[inline]
    pub fn push(&mut self, outlet: u32, row: &Row, origin: Origin, cause: Cause) {
        let columns = self.begin_row(outlet, time_of(row), origin, cause);
        columns.iter_mut().zip(row).for_each(|(column, datum)| column.push(datum));
    }

    /// Appends the results of another engine.
    pub fn append(&mut self, output: &Output, cause: Cause) {
        let batches = output.events.batches();
        let outlets: Vec<_> = batches.iter().map(|batch| self.acquire(batch.schema())).collect();
        for ((batch, row), &origin) in output.events.rows().zip(&output.origins) {
            let cells = batches[batch].row(row).into_iter().map(Datum::from);
            let cells: Vec<_> = cells.chain([Datum::Long(batches[batch].ts()[row])]).collect();
            self.push(outlets[batch], &cells, origin, cause);
        }
        outlets.into_iter().for_each(|outlet| self.release(outlet));
    }

    pub fn take(&mut self) -> Output {
        let mut batches: Vec<_> = take(&mut self.opened).into_iter().map(|id| self.close(id)).collect();
        let mut origins = take(&mut self.origins);
        if let Some(causes) = self.causes.as_mut().map(take) {
            self.order.resize(causes.len(), 0);
            sort(&causes, &mut batches, &mut self.order, &mut origins);
        }
        let order = if batches.len() > 1 { take(&mut self.order) } else { Vec::new() };
        self.order.clear();
        Output { events: Events::new(batches, order).expect("every row was announced once"), origins }
    }

    fn close(&mut self, id: u32) -> Batch {
        let Outlet { ts, columns, .. } = take(&mut self.outlets[id]);
        self.outlets[id].usual_len = ts.len().min(1 << 16);
        let columns = columns.into_iter().map(ColumnWriter::finish).collect();
        let batch = Batch::new(self.outlets.key(id).clone(), ts, columns);
        self.release(id);
        batch.expect("columns are made from their schema, and grow together")
    }
}

fn sort(causes: &[Cause], batches: &mut [Batch], order: &mut Vec<u32>, origins: &mut Vec<Origin>) {
    let key = |&result: &usize| (causes[result], origins[result].unit);
    if (0..causes.len()).is_sorted_by_key(|result| key(&result)) {
        return;
    }
    let mut sorted: Vec<_> = (0..causes.len()).collect();
    sorted.sort_by_key(key);
    let mut counts = vec![0; batches.len()];
    let next_row = |&batch: &u32| {
        counts[batch as usize] += 1;
        counts[batch as usize] - 1
    };
    let rows: Vec<u32> = order.iter().map(next_row).collect();
    let mut picks = vec![Vec::new(); batches.len()];
    sorted.iter().for_each(|&result| picks[order[result] as usize].push(rows[result]));
    batches.iter_mut().zip(picks).for_each(|(batch, rows)| *batch = batch.take(&rows));
    *order = sorted.iter().map(|&result| order[result]).collect();
    *origins = sorted.iter().map(|&result| origins[result]).collect();
}
