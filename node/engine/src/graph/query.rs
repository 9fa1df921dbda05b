//! Runs one query on a chunk, a timer, or the results that its shared source has sent.

use dunlin_plan::{Datum, Query};

use super::timers::Due;
use super::{Exit, Run, Sources};
use crate::config::abandon;
use crate::eval::Env;
use crate::operator::Delivery;
use crate::operator::select::{Readers, Results};
use crate::output::Origin;
use crate::rows::{Kind, Sink};
use crate::shared::buffer::AsOf;
use crate::shared::mailbox::{Content, Message};
use crate::state::Tally;

impl Tally {
    #[inline]
    fn add(&mut self, received: usize, results: &mut Results) {
        self.received += received as u64;
        self.selected += std::mem::take(&mut results.offered);
        while let Some(step) = results.advanced.pop().map(usize::from) {
            if self.advanced.len() <= step {
                self.advanced.resize(step + 1, 0);
            }
            self.advanced[step] += 1;
        }
    }
}

impl Run<'_> {
    /// The rows of a buffer that the other side of the join can see now.
    fn as_of(&self, side: u16) -> AsOf {
        let is_ahead =
            self.moment.target.is_some_and(|target| self.plan.queries[0].targets[usize::from(side)] < target);
        // The timers of the left side fire first.
        let is_before_expiry = self.moment.target.is_none() && side == 1;
        AsOf {
            position: self.moment.position + usize::from(is_ahead),
            now: self.moment.now - i64::from(is_before_expiry),
        }
    }

    /// Runs a query on a chunk, or else on its timer.
    #[inline]
    pub(super) fn run_query(&mut self, index: u32, key: &Datum, input: Option<(u16, Delivery<'_>)>) {
        let planned @ (query, physical) =
            (&self.plan.unit.queries[index as usize], &self.plan.queries[index as usize]);
        self.note_firing(input.map_or(0, |(slot, _)| slot), key);
        if let Some(partition) = query.partition.filter(|_| input.is_some()) {
            self.see_key(partition, key);
        }
        let buffered = self.buffered.zip(physical.buffered_side);
        let buffered = buffered.map(|((buffer, claim), side)| (buffer, claim, self.as_of(side)));
        let graph = &mut *self.graph;
        let sources = Sources { stores: &graph.stores, buffered };
        let is_before_timers = self.moment.ringing.is_some_and(|first| first <= index);
        let env = self.moment.env((self.meter, self.constants), Some(&sources), &self.timeline);
        let env = Env { is_before_timers, ..env };
        let instances = &mut graph.queries[index as usize];
        let is_swept = instances.is_swept;
        let found =
            if input.is_some() { Some(instances.open(key, planned, &env)) } else { instances.find(key) };
        let Some((place, state)) = found else { return };
        let mut fanout = match &mut self.exit {
            Exit::Readers(readers) => Some(readers.fanout(&mut self.destinations, self.meter)),
            Exit::Unit(..) => None,
        };
        let out = (&mut *self.workspace, fanout.as_mut().map(|fanout| fanout as &mut dyn Readers));
        match input {
            Some(input) => state.receive(planned, input, &env, out),
            None if state.armed == env.now => {
                state.armed = crate::rows::NEVER;
                state.fire(planned, &env, out);
            }
            None => return,
        }
        graph.timers.arm(state, query, index, key);
        if !is_swept && let Some(within) = query.within().filter(|_| state.has_matches()) {
            instances.is_swept = true;
            graph.timers.set(env.now.saturating_add(within).saturating_add(1), Due::Sweep(index));
        }
        instances.close_if_idle(place);
        if !self.workspace.results.waits.is_empty() {
            super::routing::translate(
                self.plan,
                (index, key),
                &mut self.workspace.results.waits,
                &mut self.stack.waits,
            );
        }
        self.pass_on((index, query), key, input.map_or(0, |(_, delivery)| delivery.kinds.len()));
    }

    /// Takes the chunks that one event or timer has given in a query's shared source, and follows them up.
    pub fn take_messages(&mut self, messages: &[Message]) {
        let Message { query: index, firing, .. } = &messages[0];
        let planned @ (query, _) =
            (&self.plan.unit.queries[*index as usize], &self.plan.queries[*index as usize]);
        let results = &mut self.workspace.results;
        results.clear(&query.select);
        for message in messages {
            let (cells, keys) = match &message.content {
                Content::Rows { cells, keys } => (cells.clone(), keys.clone()),
                Content::Failure(reason) => abandon(reason.clone()),
            };
            let chunks = &mut results.chunks;
            chunks.cells.extend_from_slice(&self.destinations.mailbox.cells[cells]);
            chunks.keys.extend_from_slice(&self.destinations.mailbox.keys[keys]);
            chunks.kinds.resize(chunks.cells.len() / chunks.width, Kind::Current);
            chunks.end();
        }
        (0..results.chunks.len()).for_each(|_| self.meter.result());
        if query.rate.is_some() {
            let env = self.moment.env((self.meter, self.constants), None, &self.timeline);
            let env = Env { is_before_timers: self.moment.ringing.is_some(), ..env };
            let instances = &mut self.graph.queries[*index as usize];
            let (place, state) = instances.open(&firing.key, planned, &env);
            state.throttle(query, &env, self.workspace, false);
            self.graph.timers.arm(state, query, *index, &firing.key);
            instances.close_if_idle(place);
        }
        self.pass_on((*index, query), &firing.key, 0);
        self.finish();
    }

    /// Passes the results in the workspace on to their readers.
    #[inline]
    fn pass_on(&mut self, (index, query): (u32, &Query), key: &Datum, received: usize) {
        self.tallies[index as usize].add(received, &mut self.workspace.results);
        let chunks = &mut self.workspace.results.chunks;
        let Exit::Unit(unit, outlets) = self.exit else { return };
        if chunks.len() == 0 || self.moment.catches_faults && self.meter.has_fault() {
            return;
        }
        self.tallies[index as usize].results += chunks.len() as u64;
        if let Some(channel) = query.channel.filter(|&channel| !self.plan.routes.is_folded(channel)) {
            chunks.kinds.fill(Kind::Current);
            let chunks = std::mem::replace(chunks, self.stack.blank(0));
            self.stack.push(chunks, channel, key.clone(), Some(index));
        } else if let Some(outlet) = outlets[index as usize] {
            let origin = Origin { unit, query: self.plan.queries[index as usize].origin };
            (0..chunks.len()).for_each(|row| {
                self.destinations.output_buffer.push(outlet, chunks.get(row), origin, self.moment.cause)
            });
        }
    }
}
