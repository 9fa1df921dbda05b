//! Finds the tasks that a slice concerns, by its filters, its keys and its times.

use super::{Room, Scratch, Step};

use crate::index::kernel;
use crate::rows::NEVER;
use crate::runtime::agenda::{Hit, Input};
use crate::runtime::task::Target;
use crate::shared::matcher::Visit;
use crate::shared::projection::Templates;

impl<'v> Step<'_, 'v> {
    /// Runs one stream's filters.
    pub(super) fn sift(&mut self, (stream, Input { index, view }): (u32, &Input<'_>), templates: &Templates) {
        let Scratch { inboxes, room: Room { mask, rows, .. }, .. } = &mut *self.scratch;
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
            Target::Feed(feed) => self.matcher.visits.push(visit(row, feed, false)),
            Target::Watch { .. } => {}
        });
        projected.sort_by_key(|(projection, _)| projection.template);
        for alike in projected.chunk_by(|one, next| one.0.template == next.0.template) {
            rows.clear();
            rows.extend(alike.iter().map(|&(_, row)| row));
            let projections = alike.iter().map(|&(projection, _)| projection);
            templates.write(alike[0].0.template, (part, self.first_event), rows, projections, self.outbox);
        }
        for &(tap, task) in &index.scanned {
            if let Some(task) = task {
                inboxes.wake(task);
                continue;
            }
            let tap = &index.taps[tap as usize];
            view.scan(&tap.test, mask);
            match &tap.target {
                Target::Projection(projection) => {
                    kernel::list_rows(mask, rows);
                    projection.results.set(projection.results.get() + rows.len() as u64);
                    let projections = std::iter::repeat_n(projection, rows.len());
                    templates.write(
                        projection.template,
                        (part, self.first_event),
                        rows,
                        projections,
                        self.outbox,
                    );
                }
                Target::Group(group) => kernel::list_rows(mask, &mut self.watches.activate(*group).rows),
                &(Target::Start(to) | Target::Feed(to)) => {
                    let is_start = matches!(tap.target, Target::Start(_));
                    kernel::for_each_row(mask, |row| self.matcher.visits.push(visit(row, to, is_start)));
                }
                Target::Task { .. } | Target::Watch { .. } => {}
            }
        }
    }

    pub(super) fn wake_watchers(&mut self) {
        for at in 0..self.watches.active.len() {
            let id = self.watches.active[at];
            let Some(Input { index, view }) = self.inputs.get(self.watches[id].stream) else { continue };
            self.watches[id].find_watchers(view, self.first_event + 1, |key, tap| {
                // The watch may be gone, and its number be another's.
                if let Some(&Target::Watch { task, subscription, group }) =
                    index.taps.get(tap as usize).map(|tap| &tap.target)
                    && group == id
                {
                    self.scratch.inboxes.wake(task).found.push((subscription, key.clone()));
                }
            });
        }
    }

    pub(super) fn wake_by_clock(&mut self) {
        for (_, domain) in &self.clocks.domains {
            let now = if self.is_flush { NEVER } else { domain.reading.now };
            domain.queue.range(..=(now, u32::MAX)).for_each(|&(_, task)| _ = self.scratch.inboxes.wake(task));
        }
    }
}
