//! Back-pressure: sets room aside for the results of the inputs that queries have yet to read.
//!
//! Results are appended behind the backlog, so none of them can be trimmed until all of it is read. A log that took
//! inputs up to its limit would therefore pass that limit by however much the queries make of them.
//!
//! Checkpoints come too seldom to show how far the queries are. So the writer cuts the inputs into *stretches* with
//! barriers, which each unit reports as it passes. It counts the bytes of the results that each stretch has caused,
//! and expects the others to cause as many for their size.

use std::collections::VecDeque;

use dunlin_cluster::log::{Body, Record};
use dunlin_protocol::Offset;

use crate::ledger::Ledger;

/// Bytes of results that are expected for each byte of input, unless more have been seen. A burst can be in the log
/// before any query has reached it, so what came before says little about it.
const LEAST_AMPLIFICATION: u64 = 8;
/// A stretch ends when its results are expected to take one such part of the log's capacity.
const STRETCHES_PER_CAPACITY: u64 = 8;
const MAX_STRETCHES: usize = 64;

pub(super) struct Backlog {
    /// Those that some query has yet to pass, oldest first.
    stretches: VecDeque<Stretch>,
    /// The inputs since the last barrier.
    open_bytes: u64,
    /// The barrier and the amplification of the last stretch that all queries passed.
    retired: Option<(Offset, u64)>,
    /// A query may have moved on since the stretches were last retired.
    has_news: bool,
}

struct Stretch {
    barrier: Offset,
    input_bytes: u64,
    result_bytes: u64,
}

impl Stretch {
    fn amplification(&self) -> u64 {
        self.result_bytes.div_ceil(self.input_bytes.max(1))
    }
}

/// How far the slowest running query has read. Connectors give no results, and paused queries none for now.
pub(super) fn slowest(ledger: &Ledger) -> Option<Offset> {
    ledger.summary().map(|all| all.queries_settled).filter(|&settled| settled < Offset::MAX)
}

impl Backlog {
    /// `unread_bytes` is the backlog that an earlier writer has left.
    pub fn new(unread_bytes: u64) -> Self {
        Self { stretches: VecDeque::new(), open_bytes: unread_bytes, retired: None, has_news: false }
    }

    /// Takes each record that is appended, with its size and the ledger before it.
    pub fn note(&mut self, record: &Record, bytes: u64, tip: &Ledger) {
        match &record.body {
            Body::Input(_) | Body::Relayed(_) => self.open_bytes += bytes,
            // The units of one record have read equally far, so the first stands for all.
            Body::Results(results) if !self.stretches.is_empty() => {
                if let Some(standing) = results.runs.first().and_then(|run| tip.standing(run.unit)) {
                    self.note_results(standing.settled, bytes);
                }
            }
            Body::Progress { .. } | Body::Checkpoint(_) | Body::Control(_) => self.has_news = true,
            _ => {}
        }
    }

    fn note_results(&mut self, read_through: Offset, bytes: u64) {
        // A query that was started from the beginning of the log may be further back than any stretch.
        if self.retired.is_none_or(|(barrier, _)| barrier < read_through)
            && let Some(stretch) = self.stretches.iter_mut().find(|stretch| read_through <= stretch.barrier)
        {
            stretch.result_bytes += bytes;
        }
    }

    fn amplification(&self) -> u64 {
        let seen = self.stretches.iter().map(Stretch::amplification).chain(self.retired.map(|(_, it)| it));
        seen.fold(LEAST_AMPLIFICATION, u64::max)
    }

    fn expected_bytes(&self) -> u64 {
        let amplification = self.amplification();
        let rest =
            |it: &Stretch| it.input_bytes.saturating_mul(amplification).saturating_sub(it.result_bytes);
        self.stretches.iter().map(rest).fold(0, u64::saturating_add)
    }

    /// Whether the results that are still expected take no more than `room_bytes`.
    pub fn fits(&mut self, room_bytes: u64, tip: &Ledger) -> bool {
        if self.expected_bytes() > room_bytes {
            self.retire(tip);
        }
        self.expected_bytes() <= room_bytes
    }

    /// Drops the stretches that all running queries have passed.
    pub fn retire(&mut self, tip: &Ledger) {
        if !self.stretches.is_empty() && std::mem::take(&mut self.has_news) {
            let slowest = slowest(tip).unwrap_or(Offset::MAX);
            while let Some(stretch) = self.stretches.pop_front_if(|stretch| stretch.barrier < slowest) {
                self.retired = Some((stretch.barrier, stretch.amplification()));
            }
        }
    }

    pub fn wants_barrier(&self, capacity_bytes: u64) -> bool {
        self.stretches.len() < MAX_STRETCHES
            && self.open_bytes.saturating_mul(self.amplification()) > capacity_bytes / STRETCHES_PER_CAPACITY
    }

    pub fn note_barrier(&mut self, barrier: Offset) {
        let input_bytes = std::mem::take(&mut self.open_bytes);
        self.stretches.push_back(Stretch { barrier, input_bytes, result_bytes: 0 });
        // With no running query, nobody will report passing it.
        self.has_news = true;
    }
}

#[cfg(test)]
mod tests {
    use dunlin_cluster::log::Control;
    use dunlin_protocol::UnitId;

    use super::*;
    use crate::feed::testing::{apply, input, ledger_with_a_unit, progress};

    const CAPACITY_BYTES: u64 = 64_000;

    fn append(backlog: &mut Backlog, ledger: &mut Ledger, body: Body, bytes: u64) -> Offset {
        backlog.note(&Record { offset: ledger.end(), stamp: 0, body: body.clone() }, bytes, ledger);
        apply(ledger, body)
    }

    /// Sends batches of 100 bytes until one is refused or the log would be full, and returns the bytes taken.
    fn burst(backlog: &mut Backlog, ledger: &mut Ledger) -> u64 {
        let mut taken_bytes = 0;
        while taken_bytes < CAPACITY_BYTES && backlog.fits(CAPACITY_BYTES - taken_bytes, ledger) {
            if backlog.wants_barrier(CAPACITY_BYTES) {
                backlog.note_barrier(apply(ledger, Body::Barrier));
            }
            append(backlog, ledger, Body::Input(input(ledger.end())), 100);
            taken_bytes += 100;
        }
        taken_bytes
    }

    #[test]
    fn a_burst_stops_while_eight_times_its_size_still_fit_and_goes_on_once_it_is_read() {
        let (mut backlog, mut ledger) = (Backlog::new(0), ledger_with_a_unit());
        assert_eq!(burst(&mut backlog, &mut ledger), 7_800);
        let end = ledger.end();
        append(&mut backlog, &mut ledger, progress(end), 0);
        assert_eq!(burst(&mut backlog, &mut ledger), 7_700);
    }

    #[test]
    fn queries_that_give_more_get_a_shorter_backlog() {
        let (mut backlog, mut ledger) = (Backlog::new(0), ledger_with_a_unit());
        burst(&mut backlog, &mut ledger);
        let barriers: Vec<_> = backlog.stretches.iter().map(|stretch| stretch.barrier).collect();
        barriers.into_iter().for_each(|barrier| backlog.note_results(barrier, 40 * 1_100));
        let end = ledger.end();
        append(&mut backlog, &mut ledger, progress(end), 0);
        assert!((1_000..2_000).contains(&burst(&mut backlog, &mut ledger)));
    }

    #[test]
    fn no_room_is_set_aside_without_a_running_query() {
        assert_eq!(burst(&mut Backlog::new(0), &mut Ledger::default()), CAPACITY_BYTES);
        let mut ledger = ledger_with_a_unit();
        apply(&mut ledger, Body::Control(Control::Pause { units: vec![UnitId(0)], paused: true }.into()));
        assert_eq!(burst(&mut Backlog::new(0), &mut ledger), CAPACITY_BYTES);
    }
}
