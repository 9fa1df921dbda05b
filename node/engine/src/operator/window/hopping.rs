//! `hopping`: batches that overlap. At each hop, the rows of the last stretch of time are released as one.

use std::collections::VecDeque;

use dunlin_plan::Window;
use dunlin_protocol::Timestamp;

use super::batch::{Batch, period_end};
use super::queue_of;
use crate::rows::{NEVER, Queue, Row, Sink, time_of};
use crate::state::{self, StateMismatch};

#[derive(Debug)]
pub(crate) struct Hopping {
    pub batch: Batch,
    /// Those that some batch is still to have, and when each entered.
    rows: Queue,
    entered: VecDeque<Timestamp>,
    next_hop: Timestamp,
}

impl Hopping {
    pub fn new(batch: Batch) -> Self {
        Self { batch, rows: Queue::default(), entered: VecDeque::new(), next_hop: NEVER }
    }

    pub fn insert(&mut self, window: &Window, row: &Row, now: Timestamp) {
        if self.next_hop == NEVER {
            self.next_hop = hop_after(window, now);
        }
        self.rows.push(row, time_of(row));
        self.entered.push_back(now);
    }

    pub fn deadline(&self) -> Timestamp {
        self.next_hop
    }

    pub fn fire(&mut self, window: &Window, now: Timestamp, out: &mut impl Sink) {
        let Window::Hopping { span, hop, ref zone } = *window else { return };
        let count = self.entered.partition_point(|&entered| entered < now);
        self.rows.rows().take(count).for_each(|row| self.batch.add(row, false, out));
        self.batch.close(now, out);
        let next = hop_after(window, now);
        let start =
            zone.as_ref().map_or(next.saturating_sub(span), |zone| zone.window_start(span, hop, next));
        // A row stays until it has been in one batch at least.
        let oldest = start.min(now);
        while self.entered.pop_front_if(|entered| *entered < oldest).is_some() {
            self.rows.pop();
        }
        self.next_hop = if self.rows.is_empty() && self.batch.released.is_empty() { NEVER } else { next };
    }

    pub fn save(&self) -> state::Window {
        let (rows, entered) = (self.rows.rows().collect(), self.entered.iter().copied().collect());
        state::Window::Hopping { batch: self.batch.save(), rows, entered, next_hop: self.next_hop }
    }

    pub fn load(
        &mut self,
        rows: &state::Rows,
        entered: &[Timestamp],
        next_hop: Timestamp,
    ) -> Result<(), StateMismatch> {
        queue_of(rows, &mut self.rows);
        (self.entered, self.next_hop) = (entered.iter().copied().collect(), next_hop);
        (self.rows.len() == entered.len()).then_some(()).ok_or(StateMismatch)
    }

    pub fn size_bytes(&self) -> usize {
        self.batch.size_bytes() + self.rows.size_bytes() + 8 * self.entered.len()
    }
}

fn hop_after(window: &Window, now: Timestamp) -> Timestamp {
    let Window::Hopping { hop, zone, .. } = window else { return NEVER };
    period_end((*hop, None, zone.as_ref()), Some(0), now)
}
