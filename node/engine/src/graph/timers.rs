//! A unit's own timers. Its clock's queue holds only the earliest.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use dunlin_plan::{Datum, Query, RelationKind, Trigger, Unit};
use dunlin_protocol::{NO_TIME, Timestamp};

use super::instances::Instances;
use super::{Graph, Run};
use crate::config::abandon;
use crate::eval::Env;
use crate::operator::QueryState;
use crate::rows::NEVER;
use crate::rows::{Row, size_of_cells};
use crate::shared::mailbox::Message;

/// A sweep of a partition is followed by at least a millisecond of rest for so many keys.
const KEYS_PER_MS_OF_REST: usize = 256;

/// What a timer is for. Timers of one deadline fire in this order.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Due {
    Start,
    Window(u32),
    Query {
        query: u32,
        number: u64,
        key: Datum,
    },
    Sweep(u32),
    Purge(u32),
    Trigger(u32),
    /// An event that has waited for those before it.
    Event {
        number: u64,
        channel: u32,
        reader: u32,
        is_filtered: bool,
        row: Box<Row>,
    },
}

#[derive(Debug, Default)]
pub(super) struct Timers {
    heap: BinaryHeap<Reverse<(Timestamp, Due)>>,
    pub numbered: u64,
}

impl Timers {
    #[inline]
    pub fn deadline(&self) -> Timestamp {
        self.heap.peek().map_or(NEVER, |timer| timer.0.0)
    }

    pub fn peek(&self) -> Option<&(Timestamp, Due)> {
        self.heap.peek().map(|timer| &timer.0)
    }

    pub fn pop(&mut self) -> Option<(Timestamp, Due)> {
        self.heap.pop().map(|timer| timer.0)
    }

    pub fn iter(&self) -> impl Iterator<Item = &(Timestamp, Due)> {
        self.heap.iter().map(|timer| &timer.0)
    }

    pub fn retain(&mut self, keep: impl Fn(&Due) -> bool) {
        self.heap.retain(|timer| keep(&timer.0.1));
    }

    pub fn set(&mut self, deadline: Timestamp, due: Due) {
        if deadline != NEVER {
            self.numbered += 1;
            self.heap.push(Reverse((deadline, due)));
        }
    }

    /// Makes sure that a timer fires no later than the query needs it.
    #[inline]
    pub fn arm(&mut self, state: &mut QueryState, plan: &Query, query: u32, key: &Datum) {
        let deadline = state.deadline(plan);
        if deadline < state.armed {
            state.armed = deadline;
            self.set(deadline, Due::Query { query, number: self.numbered, key: key.clone() });
        }
    }

    pub fn hold(&mut self, until: Timestamp, (channel, reader): (u32, u32), row: &Row) {
        self.set(
            until,
            Due::Event { number: self.numbered, channel, reader, is_filtered: false, row: row.into() },
        );
    }

    pub fn start_periodic(&mut self, plan: &Unit, now: Timestamp) {
        for (index, channel) in (0..).zip(&plan.channels).filter(|(_, channel)| !channel.is_inside) {
            match &channel.relation.kind {
                RelationKind::Trigger(Trigger::Start) => self.set(now, Due::Trigger(index)),
                RelationKind::Trigger(trigger) => self.set(next_firing(trigger, now), Due::Trigger(index)),
                _ => {}
            }
        }
        for (index, partition) in (0..).zip(&plan.partitions) {
            self.set(
                partition.purge.map_or(NEVER, |purge| now.saturating_add(purge.interval)),
                Due::Purge(index),
            );
        }
    }

    /// The size of the events that wait. A query's timer counts with its state.
    pub fn size_bytes(&self) -> usize {
        let of_event =
            |(_, due): &(_, Due)| if let Due::Event { row, .. } = due { 64 + size_of_cells(row) } else { 0 };
        self.iter().map(of_event).sum()
    }
}

fn next_firing(trigger: &Trigger, now: Timestamp) -> Timestamp {
    match trigger {
        Trigger::Start => NEVER,
        Trigger::Every(period) => now.saturating_add(*period),
        Trigger::Cron(schedule) => schedule.next_after(now).unwrap_or(NEVER),
    }
}

impl Graph {
    /// Sets timers at which the output rate of a query gives what it holds, whether its period is over or not.
    pub fn hasten_rate(&mut self, query: u32, now: Timestamp) {
        let mut states: Vec<_> =
            self.queries.get_mut(query as usize).into_iter().flat_map(Instances::iter_mut).collect();
        states.sort_unstable_by_key(|&(key, _)| key);
        for (key, state) in states {
            state.hasten_rate(now);
            self.timers.set(now, Due::Query { query, number: self.timers.numbered, key: key.clone() });
        }
    }
}

impl Run<'_> {
    /// Fires the first timer that is due before the event at `position`, or by the end of the step. Those of the
    /// queries whose sources run elsewhere are among `messages`. Returns false if there is none.
    #[inline]
    pub fn fire_next(&mut self, position: Option<usize>, messages: &mut &[Message]) -> bool {
        let until = position.map_or(self.timeline.end(), |position| self.timeline.at(position));
        let own = self.graph.timers.peek().filter(|(deadline, _)| *deadline <= until);
        let precedes_own = |message: &&Message| {
            let due = Due::Query { query: message.query, number: 0, key: Datum::Null };
            own.is_none_or(|own| (message.firing.deadline, &due) <= (own.0, &own.1))
        };
        let is_due = |message: &&Message| position.is_none_or(|position| message.firing.position <= position);
        if let Some(first) = messages.first().filter(is_due).filter(precedes_own) {
            let (together, rest) = messages.split_at(first.run_in(messages));
            let Message { query, firing, .. } = first;
            *messages = rest;
            self.moment.seen = self.moment.seen.max(firing.position);
            self.begin_timer(firing.deadline, self.rank_of(*query) + 1, Some(*query));
            self.take_messages(together);
        } else if own.is_some()
            && let Some((deadline, due)) = self.graph.timers.pop()
        {
            self.ring(deadline, due);
        } else {
            return false;
        }
        true
    }

    fn begin_timer(&mut self, deadline: Timestamp, rank: u32, ringing: Option<u32>) {
        let position = self.timeline.position_of(deadline).max(self.moment.seen);
        let (cause, moment) = (self.timeline.cause(position, deadline, rank), &mut self.moment);
        // Only what renews itself can fire without end. The time of arrival really passes, and may come in steps of
        // any length, but one stamp of the input can name any time at all.
        let is_fresh = cause.event > moment.cause.event;
        let is_real = deadline <= self.timeline.arrived;
        moment.timers_fired =
            if is_fresh || is_real { 0 } else { moment.timers_fired + u64::from(deadline > moment.now) };
        (moment.cause, moment.now, moment.ringing) = (moment.cause.max(cause), deadline, ringing);
        (moment.position, moment.target) = (position, None);
        self.note_firing(0, &Datum::Null);
        if self.moment.timers_fired > self.meter.limits.results_per_event {
            abandon(format!(
                "one time in its input made one move of its clock fire timers at more than {} times",
                self.meter.limits.results_per_event
            ));
        }
        self.meter.start_event();
    }

    pub(super) fn ring(&mut self, deadline: Timestamp, due: Due) {
        let unit = &*self.plan.unit;
        let (rank, ringing) = match due {
            Due::Window(_) => (0, Some(0)),
            Due::Query { query, .. } => (self.rank_of(query) + 1, Some(query)),
            Due::Trigger(channel) => (
                1 << 30 | self.rank_of(unit.first_query_of(unit.channels[channel as usize].readers[0])),
                None,
            ),
            Due::Event { .. } => (u32::MAX, None),
            Due::Start | Due::Sweep(_) | Due::Purge(_) => (0, None),
        };
        self.begin_timer(deadline, rank, ringing);
        match due {
            Due::Start if self.timeline.at(self.moment.position) == NO_TIME => {}
            Due::Start => {
                self.moment.now = self.timeline.at(self.moment.position);
                let env = self.moment.env((self.meter, self.constants), None, &self.timeline);
                self.graph.start(self.plan, &Env { is_flush: false, ..env });
                self.graph.note_all(self.plan, &env, &mut self.stack.waits);
            }
            Due::Window(channel) => self.run_window(channel, None),
            Due::Query { query, key, .. } => self.run_query(query, &key, None),
            Due::Sweep(query) => self.sweep(query),
            Due::Purge(_) | Due::Trigger(_) if self.timeline.is_flush && deadline > self.timeline.at(0) => {}
            Due::Purge(partition) => self.purge(partition),
            Due::Trigger(channel) => {
                if let RelationKind::Trigger(trigger) = &unit.channels[channel as usize].relation.kind {
                    self.graph.timers.set(next_firing(trigger, deadline), due);
                }
                self.stack.push_row(channel, &[Datum::Long(deadline), Datum::Long(deadline)]);
            }
            Due::Event { channel, reader, is_filtered, row, .. } => {
                self.admit(channel, reader, &row, is_filtered)
            }
        }
        self.finish();
    }

    /// Matches that are too old are ignored at once, so a sweep only has to free their memory now and then.
    fn sweep(&mut self, index: u32) {
        let (query, now) = (&self.plan.unit.queries[index as usize], self.moment.now);
        let instances = &mut self.graph.queries[index as usize];
        let rest =
            query.within().unwrap_or(0).saturating_add(1).max((instances.len() / KEYS_PER_MS_OF_REST) as i64);
        instances.is_swept = instances.sweep(query, now);
        self.graph
            .timers
            .set(if instances.is_swept { now.saturating_add(rest) } else { NEVER }, Due::Sweep(index));
    }

    fn purge(&mut self, index: u32) {
        let (partition, now) = (&self.plan.unit.partitions[index as usize], self.moment.now);
        let Some(purge) = partition.purge else { return };
        self.graph.purge((index, partition), now.saturating_sub(purge.idle));
        self.graph.timers.set(now.saturating_add(purge.interval), Due::Purge(index));
    }
}
