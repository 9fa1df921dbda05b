//! Finds the tasks that a slice concerns, by its filters, its keys and its times.

use super::{Scratch, Step, TaskScratch};

use crate::index::kernel;
use crate::rows::NEVER;
use crate::runtime::agenda::{Hit, IndexedRows};
use crate::runtime::cost;
use crate::runtime::task::Target;
use crate::shared::matcher::Visit;
use crate::shared::projection::Templates;

impl<'v> Step<'_, 'v> {
    /// Writes the results of projections, and finds the tasks that must run.
    pub(super) fn wake(&mut self, templates: &Templates) {
        let inputs = self.inputs;
        for (stream, input) in (0..).zip(&inputs.by_stream) {
            input.iter().for_each(|input| self.run_filters((stream, input), templates));
        }
        self.wake_watchers();
        self.wake_by_clock();
        if !self.matcher.visits.is_empty() {
            self.matcher.prepare(|stream| inputs.get(stream).map(|input| &input.view));
        }
    }

    /// Undoes as much of [`Step::wake`] as was done.
    #[cold]
    pub(super) fn forget_waking(&mut self, rows_before: usize) {
        self.output_buffer.truncate(rows_before);
        self.matcher.visits.clear();
        while let Some(group) = self.watches.active.pop() {
            self.watches[group].end_step();
        }
        let inboxes = &mut self.scratch.inboxes;
        inboxes.due.iter_mut().for_each(|mask| mask.fill(0));
        for inbox in &mut inboxes.by_task {
            inbox.hits.clear();
            inbox.found.clear();
        }
    }

    /// Runs one stream's filters.
    fn run_filters(
        &mut self,
        (stream, IndexedRows { index, view }): (u32, &IndexedRows<'_>),
        templates: &Templates,
    ) {
        let Scratch { inboxes, for_task: TaskScratch { mask, rows, .. }, .. } = &mut *self.scratch;
        let (part, mut projected) = (view.part, Vec::new());
        let visit = |row: usize, to, is_start| Visit {
            position: part.position(row) as u16,
            row: row as u16,
            stream,
            is_start,
            to,
            hash: 0,
        };
        index.probe(view, |target, row| match *target {
            Target::Projection(ref projection) => {
                projection.results.set(projection.results.get() + 1);
                projected.push((projection, row as u16));
            }
            Target::Task { task, target } => {
                inboxes.wake(task).hits.push(Hit::new(part.position(row), target, row))
            }
            Target::Group(group) => self.watches.activate(group).rows.push(row as u16),
            Target::Start(pattern) => self.matcher.visits.push(visit(row, pattern, true)),
            Target::KeyedInput(keyed_input) => self.matcher.visits.push(visit(row, keyed_input, false)),
            Target::Watch { .. } => {}
        });
        projected.sort_by_key(|(projection, _)| projection.template);
        for alike in projected.chunk_by(|one, next| one.0.template == next.0.template) {
            rows.clear();
            rows.extend(alike.iter().map(|&(_, row)| row));
            let projections = alike.iter().map(|&(projection, _)| projection);
            view.meter.take_steps();
            templates.write(
                alike[0].0.template,
                (view, self.first_event),
                rows,
                projections.clone(),
                self.output_buffer,
            );
            if let steps @ 1.. = view.meter.take_steps() {
                self.effort += cost::PER_STEP * steps;
                projections.for_each(|projection| projection.charge(steps / alike.len() as u64));
            }
        }
        for &(listener, task) in &index.scanned {
            if let Some(task) = task {
                inboxes.wake(task);
                continue;
            }
            let listener = &index.listeners[listener as usize];
            view.scan(&listener.test, mask);
            match &listener.target {
                Target::Projection(projection) => {
                    kernel::list_rows(mask, rows);
                    projection.results.set(projection.results.get() + rows.len() as u64);
                    let projections = std::iter::repeat_n(projection, rows.len());
                    templates.write(
                        projection.template,
                        (view, self.first_event),
                        rows,
                        projections,
                        self.output_buffer,
                    );
                    let steps = view.meter.take_steps();
                    self.effort += cost::PER_STEP * steps;
                    projection.charge(steps);
                }
                Target::Group(group) => kernel::list_rows(mask, &mut self.watches.activate(*group).rows),
                &(Target::Start(to) | Target::KeyedInput(to)) => {
                    let is_start = matches!(listener.target, Target::Start(_));
                    kernel::for_each_row(mask, |row| self.matcher.visits.push(visit(row, to, is_start)));
                }
                Target::Task { .. } | Target::Watch { .. } => {}
            }
            self.effort += cost::PER_STEP * view.meter.take_steps();
        }
    }

    fn wake_watchers(&mut self) {
        for at in 0..self.watches.active.len() {
            let id = self.watches.active[at];
            let Some(IndexedRows { index, view }) = self.inputs.get(self.watches[id].stream) else {
                continue;
            };
            self.watches[id].find_watchers(view, self.first_event + 1, |key, listener| {
                // The watch may be gone, and its number be another's.
                if let Some(&Target::Watch { task, subscription, group }) =
                    index.listeners.get(listener as usize).map(|listener| &listener.target)
                    && group == id
                {
                    self.scratch.inboxes.wake(task).found.push((subscription, key.clone()));
                }
            });
        }
    }

    fn wake_by_clock(&mut self) {
        for (_, domain) in &self.clocks.domains {
            let now = if self.is_flush { NEVER } else { domain.reading.now };
            domain.queue.range(..=(now, u32::MAX)).for_each(|&(_, task)| _ = self.scratch.inboxes.wake(task));
        }
    }
}
