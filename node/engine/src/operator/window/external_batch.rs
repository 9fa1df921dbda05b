//! `externalTimeBatch`: batches by a time that the rows carry.
//!
//! With a timeout, a batch may be released before its end. If more rows come for it, it is released again,
//! whole.

use dunlin_plan::{Datum, Expr, Window, next_boundary};
use dunlin_protocol::Timestamp;

use super::batch::{Batch, period_end};
use super::queue_of;
use crate::eval::Env;
use crate::rows::NEVER;
use crate::rows::{Queue, Row, Sink, time_of};
use crate::state;

#[derive(Debug)]
pub(crate) struct ExternalBatch {
    pub batch: Batch,
    /// In the rows' time: the end of this batch, and the latest time seen.
    end: Option<Timestamp>,
    latest: Timestamp,
    timeout_at: Timestamp,
    /// The rows of this batch that a timeout has released.
    early: Queue,
}

impl ExternalBatch {
    pub fn new(batch: Batch) -> Self {
        Self { batch, end: None, latest: Timestamp::MIN, timeout_at: NEVER, early: Queue::default() }
    }

    pub fn insert(&mut self, window: &Window, row: &Row, env: &Env<'_>, out: &mut impl Sink) {
        let &Window::ExternalTimeBatch { time: ref clock, period, ref start, timeout, stamps_end, ref zone } =
            window.timing()
        else {
            return;
        };
        let Some(time) = env.value(clock, row).as_i64() else { return };
        self.latest = self.latest.max(time);
        if self.end.is_none_or(|end| end <= time) {
            let start = start.as_ref().and_then(|start| env.value(start, row).as_i64());
            let anchor = self.end.or(start).or(Some(time));
            self.end = Some(period_end((period, start, zone.as_ref()), anchor, self.latest));
            self.release(window, env, out);
            self.early.clear();
            self.timeout_at = timeout.map_or(NEVER, |timeout| env.now.saturating_add(timeout));
        } else if let Some(timeout) = timeout.filter(|_| self.timeout_at <= env.now) {
            self.timeout_at = next_boundary(self.timeout_at, timeout, env.now);
        }
        match (clock, self.end) {
            (Expr::Field(field), Some(end)) if stamps_end => {
                let mut stamped = row.to_vec();
                stamped[usize::from(field.column)] = Datum::Long(end);
                self.batch.hold(window, &stamped, env)
            }
            _ => self.batch.hold(window, row, env),
        };
    }

    fn release(&mut self, window: &Window, env: &Env<'_>, out: &mut impl Sink) {
        if self.batch.held.is_empty() {
            return;
        }
        if !self.early.is_empty() {
            let late = std::mem::take(&mut self.batch.held);
            self.early.rows().chain(late.rows()).for_each(|row| _ = self.batch.hold(window, row, env));
        }
        self.batch.close(self.latest, out);
        out.end();
    }

    pub fn save(&self) -> state::Window {
        let Self { ref batch, end, latest, timeout_at, ref early } = *self;
        state::Window::ExternalBatch {
            batch: batch.save(),
            end,
            latest,
            timeout_at,
            early: early.rows().collect(),
        }
    }

    pub fn load(
        &mut self,
        (end, latest, timeout_at): (Option<Timestamp>, Timestamp, Timestamp),
        early: &state::Rows,
    ) {
        (self.end, self.latest, self.timeout_at) = (end, latest, timeout_at);
        queue_of(early, &mut self.early);
    }

    pub fn deadline(&self) -> Timestamp {
        if self.batch.held.is_empty() { NEVER } else { self.timeout_at }
    }

    pub fn fire(&mut self, window: &Window, env: &Env<'_>, out: &mut impl Sink) {
        let Window::ExternalTimeBatch { timeout: Some(timeout), .. } = *window.timing() else { return };
        let fresh: Vec<Box<Row>> = self.batch.held.rows().map(Into::into).collect();
        self.release(window, env, out);
        fresh.iter().for_each(|row| self.early.push(row, time_of(row)));
        self.timeout_at = self.timeout_at.saturating_add(timeout);
    }
}
