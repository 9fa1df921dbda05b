//! Hands the rows of shared work to its readers, and their results on.

use dunlin_plan::{Datum, Expr};

use super::lanes::Lanes;
use super::mailbox::{Content, Destinations, Firing, Message};
use super::reader::{Address, Reader};
use super::readers::Readers;
use crate::eval::{Env, LONG_TEXT_BYTES, Meter, Scope};
use crate::operator::select;
use crate::rows::{Kind, NEVER};
use crate::timeline::Timeline;
use crate::writer::gather;

pub(crate) struct Fanout<'a, 'p> {
    pub readers: &'a mut Readers,
    pub(super) destinations: &'a mut Destinations<'p>,
    pub(super) meter: &'a Meter,
}

/// Reusable memory for one row of some [`Lanes`].
#[derive(Default)]
pub(crate) struct RowScratch {
    pub cells: Vec<Datum>,
    pub aggregates: Vec<Datum>,
}

impl RowScratch {
    /// Its aggregates must be loaded.
    #[inline(always)]
    fn lend(
        &mut self,
        (lanes, at): (&Lanes<'_, '_>, usize),
        columns: &[u16],
        meter: &Meter,
        read: &mut dyn FnMut(&Scope<'_>),
    ) {
        let (part, row, env) = (lanes.view.part, usize::from(lanes.rows[at]), Env::bare(0, meter));
        part.load(row, columns, &mut self.cells);
        read(&Scope { aggregates: &self.aggregates, ..env.scope(&[&self.cells], part.ts[row]) });
    }
}

impl Fanout<'_, '_> {
    /// Offers events that are each a chunk by themselves.
    pub fn offer_events(&mut self, lanes: &Lanes<'_, '_>, timeline: &Timeline<'_>, scratch: &mut RowScratch) {
        let mut of_all = Vec::new();
        for at in 0..self.readers.unconditional.len() {
            let id = self.readers.unconditional[at];
            match &self.readers.all[id as usize] {
                reader @ &Reader { address: Address::Outlet(outlet), .. }
                    if !reader.select().is_limited() =>
                {
                    self.write_columns((id, outlet), lanes, timeline, scratch);
                }
                _ => of_all.push(id),
            }
        }
        if of_all.is_empty() && !self.readers.has_conditions() {
            return;
        }
        let (meter, candidates) = (self.meter, self.readers.candidates(lanes));
        for at in (0..candidates.len()).filter(|&at| candidates[at] || !of_all.is_empty()) {
            self.find((lanes, at), scratch);
            self.readers.passing.extend_from_slice(&of_all);
            let position = lanes.view.part.position(lanes.rows[at].into());
            self.readers.begin(Firing::at(position, NEVER), timeline.cause(position, NEVER, 0));
            for place in 0..self.readers.passing.len() {
                let id = self.readers.passing[place];
                self.load(id, (lanes, at), scratch);
                scratch.lend((lanes, at), &[], meter, &mut |scope| self.give(id, Kind::Current, scope, true));
            }
            select::Readers::end(self);
        }
    }

    /// Offers events of one batch to the readers that have `having`.
    pub fn offer_part_of_batch(&mut self, lanes: &Lanes<'_, '_>, scratch: &mut RowScratch) {
        let candidates = self.readers.candidates(lanes);
        for at in (0..candidates.len()).filter(|&at| candidates[at]) {
            self.find((lanes, at), scratch);
            for place in 0..self.readers.passing.len() {
                let id = self.readers.passing[place];
                self.load(id, (lanes, at), scratch);
                scratch.lend((lanes, at), &[], self.meter, &mut |scope| {
                    self.readers.add(id, Kind::Current, scope)
                });
            }
        }
    }

    #[inline]
    fn find(&mut self, row @ (lanes, at): (&Lanes<'_, '_>, usize), scratch: &mut RowScratch) {
        self.meter.start_event();
        lanes.load(at, &mut scratch.aggregates);
        self.readers.find(|columns, read| scratch.lend(row, columns, self.meter, read));
    }

    /// Adds the columns that a reader's result needs.
    #[inline]
    fn load(&self, id: u32, (lanes, at): (&Lanes<'_, '_>, usize), scratch: &mut RowScratch) {
        lanes.view.part.load(
            lanes.rows[at].into(),
            self.readers.all[id as usize].columns(),
            &mut scratch.cells,
        );
    }

    /// Writes a result for every row.
    fn write_columns(
        &mut self,
        (id, outlet): (u32, u32),
        lanes: &Lanes<'_, '_>,
        timeline: &Timeline<'_>,
        scratch: &mut RowScratch,
    ) {
        let (reader, output_buffer, part, rows) = (
            &mut self.readers.all[id as usize],
            &mut *self.destinations.output_buffer,
            lanes.view.part,
            lanes.rows,
        );
        self.meter.spend_on_results(rows.len());
        reader.results += rows.len() as u64;
        let outlet = output_buffer.open(outlet, rows.len());
        gather(&mut outlet.ts, part.ts, rows);
        for (writer, column) in outlet.columns.iter_mut().zip(&reader.select().columns) {
            match *column {
                Expr::Field(field) => writer.gather(part, field.column, rows),
                Expr::Aggregate(at) => lanes.of_aggregate(at).iter().for_each(|value| writer.push(value)),
                Expr::Parameter(place, _) => {
                    rows.iter().for_each(|_| writer.push(&reader.constants[place as usize]))
                }
                _ => (0..rows.len()).for_each(|at| {
                    self.meter.start_event();
                    lanes.load(at, &mut scratch.aggregates);
                    scratch.lend((lanes, at), reader.columns(), self.meter, &mut |scope| {
                        Scope { env: &scope.env.with_constants(&reader.constants), ..*scope }
                            .with(column, |it| writer.push(it));
                    });
                }),
            }
        }
        output_buffer.origins.extend(std::iter::repeat_n(reader.origin, rows.len()));
        if let Some(causes) = &mut output_buffer.causes {
            causes.extend(
                rows.iter().map(|&row| reader.cause(timeline.cause(part.position(row.into()), NEVER, 0))),
            );
        }
    }

    /// Gives the only row of a batch to the readers without `having`.
    #[inline]
    pub fn only_row(&mut self, scope: &Scope<'_>) {
        for at in 0..self.readers.unconditional.len() {
            let id = self.readers.unconditional[at];
            self.give(id, Kind::Current, scope, !self.readers.all[id as usize].has_open_rows());
        }
    }

    /// `is_alone` says that the chunk has no other row.
    #[inline]
    fn give(&mut self, id: u32, kind: Kind, scope: &Scope<'_>, is_alone: bool) {
        let reader = &self.readers.all[id as usize];
        let is_final = !reader.select().is_limited() && (is_alone || !reader.select().is_grouping());
        let (Address::Outlet(outlet), true) = (reader.address, is_final) else {
            return self.readers.add(id, kind, scope);
        };
        if self.count(id, 1) {
            let reader = &self.readers.all[id as usize];
            let env = scope.env.with_constants(&reader.constants);
            let (scope, cause) = (Scope { env: &env, ..*scope }, reader.cause(self.readers.cause));
            let writers = self.destinations.output_buffer.begin_row(outlet, scope.ts, reader.origin, cause);
            for (writer, column) in writers.iter_mut().zip(&reader.select().columns) {
                let before = writer.text_bytes();
                scope.with(column, |value| {
                    self.meter.select(value);
                    writer.push(value);
                });
                if writer.text_bytes() >= before + LONG_TEXT_BYTES {
                    self.meter.keep(writer.text_bytes() - before);
                }
            }
        }
    }

    /// Returns false if the reader has failed, by these results or before.
    #[inline]
    fn count(&mut self, id: u32, results: usize) -> bool {
        let (reader, limit) = (&mut self.readers.all[id as usize], self.meter.limits.results_per_event);
        if reader.counted_from.0 != self.readers.causes {
            reader.counted_from = (self.readers.causes, reader.results);
        }
        self.meter.spend_on_results(results);
        reader.results += results as u64;
        if reader.results - reader.counted_from.1 > limit {
            reader.fail(
                &format!("one event gave more than {limit} results"),
                &self.readers.firing,
                self.destinations,
            );
        }
        !reader.has_failed
    }

    fn close(&mut self, id: u32) {
        let Some(reader) = self.readers.all.get_mut(id as usize) else { return };
        let Some(mut results) = reader.open.take() else { return };
        let selected = results.chunks.len();
        results.end(reader.select());
        if results.chunks.len() > 0 && self.count(id, selected) {
            self.readers.all[id as usize].left_out += (selected - results.chunks.len()) as u64;
            let (reader, chunks, mailbox) =
                (&self.readers.all[id as usize], &mut results.chunks, &mut *self.destinations.mailbox);
            match reader.address {
                Address::Outlet(outlet) => {
                    let cause = reader.cause(self.readers.cause);
                    (0..chunks.len()).for_each(|row| {
                        self.destinations.output_buffer.push(outlet, chunks.get(row), reader.origin, cause)
                    });
                }
                Address::Task(task) => {
                    let (first_cell, first_key) = (mailbox.cells.len(), mailbox.keys.len());
                    mailbox.cells.append(&mut chunks.cells);
                    mailbox.keys.append(&mut chunks.keys);
                    let content = Content::Rows {
                        cells: first_cell..mailbox.cells.len(),
                        keys: first_key..mailbox.keys.len(),
                    };
                    mailbox.messages.push(Message {
                        task,
                        query: reader.query,
                        firing: self.readers.firing.clone(),
                        content,
                    });
                }
            }
        }
        // A large chunk is not worth keeping room for.
        let reader = &mut self.readers.all[id as usize];
        results.clear(reader.select());
        reader.open = (selected <= 64).then_some(results);
    }
}

impl select::Readers for Fanout<'_, '_> {
    fn row(&mut self, kind: Kind, scope: &Scope<'_>) {
        if let ([only], false) = (&self.readers.unconditional[..], self.readers.has_conditions()) {
            return self.give(*only, kind, scope, false);
        }
        self.readers.find(|_, read| read(scope));
        self.readers.passing.extend_from_slice(&self.readers.unconditional);
        (0..self.readers.passing.len())
            .for_each(|at| self.give(self.readers.passing[at], kind, scope, false));
    }

    #[inline]
    fn end(&mut self) {
        while let Some(id) = self.readers.open.pop() {
            self.close(id);
        }
    }
}
