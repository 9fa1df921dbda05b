//! Takes chunks to their readers, and their results on.

use std::ops::Range;

use dunlin_plan::{Datum, RelationKind, Source};

use super::{Exit, Run};
use crate::eval::Env;
use crate::operator::Delivery;
use crate::output::Origin;
use crate::physical::wiring::{Step, Target};
use crate::rows::{Chunks, Kind, Row, Sink};

/// Chunks that some targets of a channel have yet to see.
pub(super) struct Frame {
    chunks: Chunks,
    pub channel: u32,
    /// Within a partition, its key.
    key: Datum,
    /// The query whose results they are, which is to act on each chunk before anyone reads it.
    query: Option<u32>,
    /// Whether the rows have entered a partition under `key`, and go to the targets in there.
    pub is_inside: bool,
    /// In a shard, its place among the runs that the whole partition would make of a chunk.
    run: Option<u64>,
    chunk: usize,
    /// `None` until the targets of that chunk have been chosen.
    pub pending: Option<Pending>,
}

/// The targets that have yet to see a chunk.
#[derive(Clone)]
pub(super) struct Pending {
    /// The targets that it has not reached yet.
    pub rest: Range<u32>,
    /// Unless all of them want it: those that do, last first.
    pub chosen: Option<Vec<u32>>,
}

impl Pending {
    fn peek(&self) -> Option<u32> {
        self.chosen.as_ref().map_or(self.rest.clone().next(), |chosen| chosen.last().copied())
    }

    /// Takes out those before `end`.
    fn take(&mut self, end: u32) -> Self {
        let rest = std::mem::replace(&mut self.rest.start, end)..end;
        let chosen =
            self.chosen.as_mut().map(|chosen| chosen.split_off(chosen.partition_point(|&it| it >= end)));
        Self { rest, chosen }
    }

    fn pass(&mut self, target: u32) {
        self.rest.start = target + 1;
        self.chosen.as_mut().and_then(Vec::pop);
    }
}

/// A chunk for other parts.
pub(crate) struct Export {
    pub link: usize,
    /// The shard's run that it follows from, which orders it among those of other shards.
    pub run: u64,
    pub width: usize,
    pub cells: Vec<Datum>,
}

#[derive(Default)]
pub(crate) struct Stack {
    pub(super) frames: Vec<Frame>,
    /// Emptied chunks, for their memory.
    spare: Vec<Chunks>,
    pub exports: Vec<Export>,
    /// The subscriptions whose state has begun to wait, each with the key. Whoever runs the graph takes them.
    pub waits: Vec<(u32, Datum)>,
    /// How many of those the graph's own indexes know of.
    pub(super) routed: usize,
    /// The run that is being followed up.
    run: u64,
}

impl Stack {
    const MAX_SPARE: usize = 16;

    pub(super) fn blank(&mut self, width: usize) -> Chunks {
        let mut chunks = self.spare.pop().unwrap_or_default();
        chunks.clear(width);
        chunks
    }

    pub(super) fn push(&mut self, mut chunks: Chunks, channel: u32, key: Datum, query: Option<u32>) {
        chunks.end();
        if chunks.len() > 0 {
            self.frames.push(Frame {
                chunks,
                channel,
                key,
                query,
                is_inside: false,
                run: None,
                chunk: 0,
                pending: None,
            });
        }
    }

    pub(super) fn push_run(
        &mut self,
        mut chunks: Chunks,
        (channel, key): (u32, Datum),
        run: Option<u64>,
        to: Pending,
    ) {
        chunks.end();
        self.frames.push(Frame {
            chunks,
            channel,
            key,
            query: None,
            is_inside: true,
            run,
            chunk: 0,
            pending: Some(to),
        });
    }

    pub(super) fn push_row(&mut self, channel: u32, row: &Row) {
        let mut chunks = self.blank(row.len());
        chunks.current(row);
        self.push(chunks, channel, Datum::Null, None);
    }
}

impl Run<'_> {
    /// Hands a chunk to one target. If that has a partition to enter, the chunk is one current row, with one key.
    #[inline]
    pub(super) fn enter(&mut self, target: &Target, key: &Datum, delivery: Delivery<'_>) {
        match target.step.key(&self.plan.unit) {
            None => self.enter_under(target.step, key, delivery),
            Some(key) => {
                let env = Env::bare(self.moment.now, self.meter);
                let key = env.value(key, &delivery.cells[..delivery.width]);
                if !key.is_null() {
                    self.enter_under(target.step, &key, delivery);
                }
            }
        }
    }

    #[inline]
    fn enter_under(&mut self, step: Step, key: &Datum, delivery: Delivery<'_>) {
        self.meter.work(delivery.kinds.len());
        match (step.query(), step) {
            (Some((query, slot)), _) => self.run_query(query, key, Some((slot, delivery))),
            (None, Step::InPartition { partition, .. }) => self.see_key(partition, key),
            (None, _) => {}
        }
    }

    /// Hands a chunk to all the targets of one reader, and follows up all that comes of it.
    pub(super) fn enter_reader(&mut self, (channel, reader): (u32, u32), delivery: Delivery<'_>) {
        let rest = self.plan.channels[channel as usize].by_reader[reader as usize].clone();
        match self.plan.targets[rest.start as usize].step {
            Step::InPartition { .. } => self.split_among(Pending { rest, chosen: None }, delivery),
            step => self.enter_under(step, &Datum::Null, delivery),
        }
        self.finish();
    }

    /// Hands a chunk to some targets of one partition, which are in order.
    pub(super) fn split(&mut self, targets: &[u32], delivery: Delivery<'_>) {
        let first = &self.plan.targets[targets[0] as usize];
        let rest = self.plan.channels[first.channel as usize].by_reader[first.reader as usize].clone();
        self.moment.target = Some(rest.end - 1);
        self.split_among(Pending { rest, chosen: Some(targets.iter().rev().copied().collect()) }, delivery);
    }

    /// Follows up all that is on the stack.
    #[inline]
    pub(super) fn finish(&mut self) {
        loop {
            if self.stack.routed < self.stack.waits.len() {
                self.route_waits();
            }
            let Some(frame) = self.stack.frames.pop() else { break };
            self.stack.run = frame.run.unwrap_or(self.stack.run);
            self.go_on(frame);
        }
        (self.stack.run, self.stack.routed) = (0, 0);
        if self.meter.is_audit_due() {
            self.audit();
        }
    }

    #[cold]
    fn audit(&mut self) {
        if let (Some(state), Some(query)) =
            (self.graph.lone_nested(self.plan), self.plan.unit.queries.first())
            && let Source::Nested(nested) = &query.source
        {
            state.work_alone(nested, &Env::bare(self.moment.now, self.meter).with_constants(self.constants));
        }
        self.meter.audit(|| self.graph.size_bytes(self.plan, self.moment.now));
    }

    /// Lets the query whose results they are act on a chunk, and chooses the targets that want it.
    fn begin_chunk(&mut self, frame: &Frame, delivery: Delivery<'_>) -> Pending {
        if let (Some(query), &Exit::Unit(unit, outlets)) = (frame.query, &self.exit) {
            if let Some(outlet) = outlets[query as usize] {
                let origin = Origin { unit, query: self.plan.queries[query as usize].origin };
                delivery.rows().for_each(|(_, row)| {
                    self.destinations.output_buffer.push(outlet, row, origin, self.moment.cause)
                });
            } else if self.plan.unit.channels[frame.channel as usize].relation.is_stored() {
                self.write(query, frame.channel, delivery);
                return Pending { rest: 0..0, chosen: None };
            }
        }
        // A row of an inner stream keeps its key from being purged, whether any query wants it or not.
        if let Some(query) = frame.query.map(|query| &self.plan.unit.queries[query as usize])
            && let (Some(partition), RelationKind::Inner) = (query.partition, &query.target.kind)
        {
            self.see_key(partition, &frame.key);
        }
        let rest = self.plan.channels[frame.channel as usize].targets.clone();
        Pending { rest, chosen: self.choose(frame.channel, delivery) }
    }

    /// Takes a frame's next chunk to its next target.
    fn go_on(&mut self, mut frame: Frame) {
        let (rows, width, depth) =
            (frame.chunks.chunk(frame.chunk), frame.chunks.width, self.stack.frames.len());
        let (kinds, cells) = (&frame.chunks.kinds[rows.clone()], &frame.chunks.cells[rows.start * width..]);
        let delivery = Delivery { kinds, cells, width, is_filtered: false };
        let mut pending = frame.pending.take().unwrap_or_else(|| self.begin_chunk(&frame, delivery));
        if let Some(next) = pending.peek() {
            let (plan, target) = (self.plan, &self.plan.targets[next as usize]);
            let of_reader = &plan.channels[frame.channel as usize].by_reader[target.reader as usize];
            let link = plan.unit.cut.as_ref().and_then(|cut| cut.way_out(frame.channel, target.reader));
            if frame.is_inside {
                pending.pass(next);
                self.enter_under(target.step, &frame.key, delivery);
            } else if let Some(link) = link {
                pending.take(of_reader.end);
                let cells = cells[..kinds.len() * width].to_vec();
                self.stack.exports.push(Export { link, run: self.stack.run, width, cells });
            } else if !matches!(target.step, Step::InPartition { .. })
                || target.is_separate && kinds == [Kind::Current]
            {
                pending.pass(next);
                self.enter(target, &frame.key, delivery);
            } else {
                pending.rest.start = pending.rest.start.max(of_reader.start);
                self.split_among(pending.take(of_reader.end), delivery);
            }
        }
        // A target that is not chosen now may yet begin to wait for this chunk, through what the last one has given.
        let may_grow = pending.chosen.is_some() && !pending.rest.is_empty();
        let is_followed = self.stack.frames.len() > depth || self.stack.routed < self.stack.waits.len();
        if pending.peek().is_some() || may_grow && is_followed {
            frame.pending = Some(pending);
        } else {
            frame.chunk += 1;
        }
        if frame.chunk < frame.chunks.ends.len() {
            self.stack.frames.insert(depth, frame);
        } else if self.stack.spare.len() < Stack::MAX_SPARE {
            self.stack.spare.push(frame.chunks);
        }
    }
}
