//! Lets one part of a cut unit run its queries one chunk or timer at a time.

use crate::eval::Env;
use crate::physical::Physical;
use dunlin_plan::Datum;
use dunlin_protocol::Timestamp;

use super::timers::Due;
use super::{Graph, Moment, Run};
use crate::operator::Delivery;
use crate::output::Cause;
use crate::rows::Kind;

impl Graph {
    /// Starts it if need be, without the timers of the queries that other parts run.
    pub fn start_part(&mut self, physical: &Physical, env: &Env<'_>) {
        let plan = &*physical.unit;
        if !self.has_started {
            self.timers.retain(|due| *due != Due::Start);
            if self.timers.peek().is_none() {
                // Parts send the numbers of their timers to each other, so every release must count from 0.
                self.timers.numbered = 0;
            }
            self.start(physical, env);
        }
        self.timers.retain(|due| match *due {
            Due::Query { query, .. } => plan.runs(query),
            Due::Purge(partition) => plan.runs(plan.partitions[partition as usize].queries.start),
            Due::Trigger(channel) => {
                plan.channels[channel as usize].readers.iter().any(|&it| plan.serves(it))
            }
            _ => true,
        });
    }

    /// Its deadline, and numbers that sort as the timers of one deadline fire, whichever part has them.
    pub fn next_timer(&self) -> Option<(Timestamp, [u64; 3])> {
        let (deadline, due) = self.timers.peek()?;
        let (kind, index, number) = match *due {
            Due::Start => (0, 0, 0),
            Due::Window(channel) => (1, channel, 0),
            Due::Query { query, number, .. } => (2, query, number),
            Due::Sweep(query) => (3, query, 0),
            Due::Purge(partition) => (4, partition, 0),
            Due::Trigger(channel) => (5, channel, 0),
            Due::Event { number, .. } => (6, 0, number),
        };
        Some((*deadline, [kind, index.into(), number]))
    }
}

impl Moment {
    pub fn after(cause: Cause) -> Self {
        Self { cause, ..Self::default() }
    }
}

impl Run<'_> {
    /// `when` is the time on the clock, and the query whose timer is firing.
    pub fn deliver(&mut self, channel: u32, reader: u32, cells: &[Datum], when: (Timestamp, Option<u32>)) {
        (self.moment.now, self.moment.ringing) = when;
        let width = self.plan.unit.channels[channel as usize].relation.schema.attributes.len() + 1;
        let kinds = vec![Kind::Current; cells.len() / width];
        self.enter_reader((channel, reader), Delivery { kinds: &kinds, cells, width, is_filtered: false });
    }

    /// Fires the next timer. Returns what [`Run::deliver`] needs in order to take its results on.
    pub fn ring_next(&mut self) -> (Timestamp, Option<u32>) {
        if let Some((deadline, due)) = self.graph.timers.pop() {
            self.ring(deadline, due);
        }
        (self.moment.now, self.moment.ringing)
    }
}
