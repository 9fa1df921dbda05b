//! Connects keyed patterns to the streams' indexes, and runs the engine's matcher.

use std::panic::{AssertUnwindSafe, catch_unwind};

use dunlin_protocol::{NO_TIME, Timestamp};
use slab::Slab;
use smallvec::SmallVec;

use super::Runtime;
use super::agenda::StepInputs;
use super::task::{Inlet, PatternJob, Target, Task};
use crate::clock::Clocks;
use crate::config::reason_of;
use crate::eval::Scope;
use crate::index::{Index, View};
use crate::operator::select::Readers as _;
use crate::rows::{Kind, NEVER};
use crate::shared::mailbox::{Destinations, Firing};
use crate::shared::matcher::Host;
use crate::timeline::Timeline;

impl Runtime {
    /// Hands the pattern of a job to the matcher, and returns the listener that starts its matches.
    pub(super) fn connect_pattern(
        &mut self,
        task: u32,
        job: &mut PatternJob,
        now: Timestamp,
    ) -> SmallVec<[Inlet; 1]> {
        let Some(mut pattern) = job.detached.take() else { return SmallVec::new() };
        let mut keyed_inputs = SmallVec::new();
        for keyed_input in &job.keyed_inputs {
            let (stream, filter) = (
                self.streams.acquire(&keyed_input.rows.stream, Index::default),
                keyed_input.rows.filter.as_ref(),
            );
            self.matcher.count_columns(stream, &keyed_input.columns, 1);
            let Some(key) = keyed_input.key.clone() else { continue };
            let id = self.matcher.keyed_inputs.acquire(&(stream, filter.cloned(), key), || 0);
            if self.matcher.keyed_inputs.users(id) == 1 {
                self.matcher.keyed_inputs[id] =
                    self.streams[stream].insert(filter, (Target::KeyedInput(id), None), false);
            }
            keyed_inputs.push(id);
        }
        (pattern.task, pattern.domain) = (task, None);
        job.pattern = self.matcher.insert(*pattern, keyed_inputs, now);
        let rows = &job.keyed_inputs[0].rows;
        let stream = self.streams.acquire(&rows.stream, Index::default);
        let index = &mut self.streams[stream];
        let listener = index.insert(rows.filter.as_ref(), (Target::Start(job.pattern), None), false);
        [Inlet::of_listener((stream, listener), rows.filter.is_none(), index.rows)].into()
    }

    /// Takes the pattern of a job back from the matcher.
    pub(super) fn disconnect_pattern(&mut self, job: &mut PatternJob) {
        let (pattern, keyed_inputs) = self.matcher.remove(job.pattern);
        for keyed_input in keyed_inputs {
            if self.matcher.keyed_inputs.users(keyed_input) == 1 {
                self.streams[self.matcher.keyed_inputs.key(keyed_input).0]
                    .remove(self.matcher.keyed_inputs[keyed_input]);
            }
            self.matcher.keyed_inputs.release(keyed_input);
        }
        for keyed_input in &job.keyed_inputs {
            let Some(stream) = self.streams.find(&keyed_input.rows.stream) else { continue };
            self.matcher.count_columns(stream, &keyed_input.columns, -1);
            self.streams.release(stream);
        }
        job.detached = Some(Box::new(pattern));
    }
}

pub(super) struct MatcherHost<'a, 'v> {
    pub inputs: &'a StepInputs<'a, 'v>,
    pub clocks: &'a Clocks,
    pub tasks: &'a mut Slab<Task>,
    pub destinations: Destinations<'a>,
    pub first_event: u64,
}

impl<'v> Host<'v> for MatcherHost<'_, 'v> {
    #[inline]
    fn view(&self, stream: u32) -> Option<&View<'v>> {
        self.inputs.get(stream).map(|input| &input.view)
    }

    #[inline]
    fn time(&self, domain: Option<u32>, position: usize) -> Timestamp {
        domain.map_or(NO_TIME, |domain| self.clocks.domains[domain as usize].times[position])
    }

    fn give(&mut self, task: u32, firing: Firing, outcome: Result<&Scope<'_>, &str>) {
        let Some(readers) = self.tasks[task as usize].job.readers_mut() else { return };
        let cause = Timeline::at_rest(self.first_event).cause(firing.position, NEVER, 0);
        readers.begin(firing, cause);
        let give = |scope: &Scope<'_>| {
            let mut fanout = readers.fanout(&mut self.destinations, scope.env.meter);
            fanout.row(Kind::Current, scope);
            fanout.end();
        };
        let outcome = outcome.map_err(str::to_owned);
        if let Err(reason) =
            outcome.and_then(|scope| catch_unwind(AssertUnwindSafe(|| { give }(scope))).map_err(reason_of))
        {
            self.destinations.output_buffer.mend();
            readers.fail(&reason, &mut self.destinations);
        }
    }
}
