//! Merges inputs by time. Each keeps its own order, and of equal times the earlier input goes first.

use std::collections::VecDeque;

use dunlin_protocol::{Cell, EventsBuilder, MalformedBatch, Timestamp};

use super::inputs::EventChunk;

/// What is left of one input's latest chunk.
#[derive(Default)]
struct Lane {
    chunk: EventChunk,
    rows: VecDeque<(usize, usize)>,
    has_ended: bool,
}

impl Lane {
    /// A row without a time counts as the earliest, and so stays behind the row before it.
    fn next_time(&self) -> Option<Timestamp> {
        let time_of = |&(batch, row): &(usize, usize)| self.chunk.events.batches()[batch].ts()[row];
        self.rows.front().map(time_of).or(self.chunk.clock)
    }
}

pub(super) struct Merge(Vec<Lane>);

impl Merge {
    pub fn new(inputs: usize) -> Self {
        Self((0..inputs).map(|_| Lane::default()).collect())
    }

    /// An input that must be fed or ended before anything can be taken.
    pub fn starved(&self) -> Option<usize> {
        self.0.iter().position(|lane| !lane.has_ended && lane.next_time().is_none())
    }

    pub fn feed(&mut self, input: usize, chunk: EventChunk) {
        self.0[input] = Lane { rows: chunk.events.rows().collect(), chunk, has_ended: false };
    }

    pub fn end(&mut self, input: usize) {
        self.0[input].has_ended = true;
    }

    /// None once all inputs have ended.
    pub fn take(&mut self) -> Result<Option<EventChunk>, MalformedBatch> {
        let mut lanes: Vec<_> = self.0.iter_mut().filter(|lane| !lane.has_ended).collect();
        if let [only] = &mut lanes[..]
            && only.rows.len() == only.chunk.events.len()
        {
            return Ok(Some(std::mem::take(*only).chunk));
        }
        let mut builder = EventsBuilder::default();
        // A starved lane has no time, which sorts first and ends the chunk.
        while let Some(lane) = lanes.iter_mut().min_by_key(|lane| lane.next_time()) {
            let Some((batch, row)) = lane.rows.pop_front() else {
                return Ok(Some(EventChunk { events: builder.finish(), clock: lane.chunk.clock.take() }));
            };
            let batch = &lane.chunk.events.batches()[batch];
            let cells: Vec<_> = batch.row(row).into_iter().map(Cell::from).collect();
            builder.push(batch.schema(), batch.ts()[row], &cells)?;
        }
        Ok(None)
    }
}
