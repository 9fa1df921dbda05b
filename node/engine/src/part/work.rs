//! Works through a part's backlog and timers in order, and sends on what is for other parts.

use dunlin_plan::{Clock, Datum};
use dunlin_protocol::{NO_TIME, Timestamp};

use super::{Backlog, Chunk, OrderingKey, PartRunner, Watermark};
use crate::config::abandon;
use crate::eval::Env;
use crate::graph::{Exit, Export, Moment, Run};
use crate::output::{Cause, Origin, OutputBuffer};
use crate::rows::{NEVER, time_of};
use crate::runtime::cost;
use crate::shared::mailbox::{Destinations, Mailbox};
use crate::timeline::Timeline;

pub(super) struct Worker<'a> {
    pub part: &'a mut PartRunner,
    pub output_buffer: &'a mut OutputBuffer,
    /// The engine's count of events and ticks.
    pub step: u64,
}

impl Worker<'_> {
    pub fn has_ended(&self) -> bool {
        let backlog = &self.part.backlog;
        backlog.is_stopped && !self.part.is_in_record && backlog.watermark() == Watermark::LAST
    }

    pub fn end_record(&mut self) {
        if std::mem::take(&mut self.part.is_in_record) {
            self.start();
            self.work_through(self.part.reading().now);
            self.send_watermark();
        }
    }

    /// Between records. Whether one tick or many bring the time, the watermarks are the same.
    pub fn follow_clock(&mut self) {
        if self.part.plan.clock == Clock::Arrival && self.start() {
            self.send_watermark();
        }
        loop {
            let deadline = self.part.graph.deadline();
            if self.part.backlog.start.is_some()
                || deadline > self.part.reading().now
                || !self.work_through(deadline)
            {
                return;
            }
            self.send_watermark();
        }
    }

    /// Starts the queries as soon as the clock shows a time. Returns whether that is now.
    fn start(&mut self) -> bool {
        let (plan, backlog) = (&self.part.plan, &self.part.backlog);
        let start = match (backlog.start, &plan.clock) {
            (None, _) => return false,
            (_, Clock::Unused) => 0,
            (Some(NO_TIME), _) => return false,
            (Some(start), _) => start,
        };
        let env = Env::bare(start, &self.part.meter).with_constants(&plan.constants);
        self.part.graph.start_part(&self.part.physical, &env);
        self.part.backlog.start = None;
        true
    }

    /// Nothing from other parts can come before this.
    fn bound(&mut self) -> OrderingKey {
        let backlog = &mut self.part.backlog;
        let watermark = backlog.watermark();
        while backlog.firsts.pop_front_if(|(number, _)| *number <= watermark.events).is_some() {}
        let event = backlog.firsts.front().map(|&(number, time)| OrderingKey::before(time, number));
        event.into_iter().fold(OrderingKey::before(watermark.deadline, 0), OrderingKey::min)
    }

    /// Takes all chunks that nothing can precede any more, with the timers up to `until`. Returns whether it took any.
    fn work_through(&mut self, until: Timestamp) -> bool {
        let (bound, mut has_worked, mut times_rung) = (self.bound(), false, 0);
        while self.part.backlog.start.is_none() {
            let PartRunner { backlog, graph, .. } = &mut *self.part;
            let timer = graph.next_timer().filter(|&(deadline, _)| deadline <= until);
            let timer = timer.map(|(deadline, steps)| backlog.last.of_timer(deadline, &steps));
            let limit = timer.as_ref().map_or(&bound, |timer| timer.min(&bound));
            let chunk = backlog.due.first_entry().filter(|first| first.key() < limit);
            match (chunk.map(|first| first.remove_entry()), timer) {
                (Some((key, chunk)), _) => self.work_on(key, Some(chunk)),
                (None, Some(key)) if key < bound => {
                    times_rung += u64::from(key.time > backlog.last.time);
                    self.work_on(key, None)
                }
                _ => break,
            }
            has_worked = true;
            // One stamp of the input can name any time at all.
            let limit = self.part.meter.limits.results_per_event;
            if times_rung > limit && self.part.plan.clock != Clock::Arrival {
                abandon(format!("one move of its clock fired timers at more than {limit} times"));
            }
        }
        has_worked
    }

    /// Without a chunk, it is the next timer's.
    fn work_on(&mut self, key: OrderingKey, chunk: Option<Chunk>) {
        let cause = self.cause();
        let PartRunner {
            id,
            plan,
            physical,
            graph,
            tallies,
            backlog,
            work,
            outlets,
            links,
            meter,
            workspace,
            stack,
            ..
        } = &mut *self.part;
        let Some(cut) = plan.cut.as_deref() else { return };
        meter.seed = id.0;
        meter.draws.set(graph.draws);
        meter.credit_bytes.set(graph.credit_bytes);
        let mut run = Run {
            plan: physical,
            labels: plan,
            constants: &plan.constants,
            graph,
            exit: Exit::Unit(*id, outlets),
            buffered: None,
            tallies,
            timeline: Timeline::at_rest(self.step),
            meter,
            workspace,
            stack,
            destinations: Destinations {
                output_buffer: self.output_buffer,
                mailbox: &mut Mailbox::default(),
            },
            moment: Moment::after(cause),
        };
        let (now, ringing) = match chunk {
            Some(Chunk { channel, reader, now, ringing, cells }) => {
                backlog.due_bytes = backlog.due_bytes.saturating_sub(Backlog::bytes_of(&cells));
                run.deliver(channel, reader, &cells, (now, ringing));
                (now, ringing)
            }
            None => run.ring_next(),
        };
        (graph.draws, graph.credit_bytes) = (meter.draws.get(), meter.credit_bytes.get());
        *work += 3 * cost::PER_ROW + cost::PER_STEP * meter.take_steps();
        // It is handed every row, whatever it waits for.
        stack.waits.clear();

        let ringing = ringing.map_or(Datum::Null, |query| Datum::Long(query.into()));
        for (number, Export { link: place, run, width, cells }) in (0..).zip(stack.exports.drain(..)) {
            let OrderingKey { time, event, path } = key.clone().then(&[run, number, cut.number.into()]);
            let head = [
                Datum::Long(time),
                Datum::Long(event as i64),
                (*path).into(),
                Datum::Long(now),
                ringing.clone(),
            ];
            for row in cells.chunks(width) {
                let wanted = cut.links[place].columns.iter().map(|&column| row[usize::from(column)].clone());
                let row: Vec<_> =
                    head.iter().cloned().chain(wanted).chain([Datum::Long(time_of(row))]).collect();
                self.output_buffer.push(links[place], &row, Origin { unit: *id, query: u32::MAX }, cause);
            }
        }
        backlog.last = key;
    }

    /// Whatever caused its results, they keep the order in which they are made.
    fn cause(&self) -> Cause {
        Cause { event: self.step, deadline: NEVER, rank: u32::MAX }
    }

    fn send_watermark(&mut self) {
        self.part.has_changed = true;
        let backlog = &self.part.backlog;
        let deadline = if backlog.start.is_some() { NEVER } else { self.part.graph.deadline() };
        let own = Watermark { events: backlog.events, deadline };
        let Watermark { events, deadline } =
            if self.has_ended() { Watermark::LAST } else { own.and(backlog.watermark()) };
        let has_listeners = self.part.plan.cut.as_ref().is_some_and(|cut| cut.marks.is_some());
        if let Some(&outlet) = self.part.links.last().filter(|_| has_listeners) {
            let row = [events as i64, deadline, 0].map(Datum::Long);
            self.output_buffer.push(
                outlet,
                &row,
                Origin { unit: self.part.id, query: u32::MAX },
                self.cause(),
            );
        }
    }
}
