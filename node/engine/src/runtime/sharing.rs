//! Finds the task for a piece of shared work, or makes one.
//!
//! A query joins a task that does the same work, on the same clock, and is known to have the same state. Otherwise it
//! gets a task of its own, which [`merging`](super::merging) joins with the other once they agree.

use std::sync::Arc;

use dunlin_plan::{Clock, Fingerprint, Operator};
use dunlin_query::UnitPlan;

use super::loading::Digests;
use super::task::{Job, Owner, PatternJob, Pipeline, SharedBuffer};
use super::{Beginning, Runtime};
use crate::operator::window::Progress;
use crate::physical::keyed::Keyed;
use crate::physical::strategy::{Buffered, Timing, Tumbling, Wanted, Work};
use crate::shared::buffer::{Buffer, Held};
use crate::shared::keyed::KeyedPattern;
use crate::shared::sliding::SlidingAggregate;
use crate::shared::tumbling::TumblingAggregate;
use crate::state::{self, Reading, State, StateMismatch, UnitState};

/// A clock, and what it shows.
type Shown<'a> = Option<(&'a Clock, Reading)>;

impl Runtime {
    /// A saved state is that of the work alone, as [`loading::of_work`](super::loading::of_work) gives it.
    pub(super) fn task_for(
        &mut self,
        (plan, work): (&Arc<UnitPlan>, &Work),
        from: Beginning<'_>,
        digests: &mut Digests,
    ) -> Result<u32, StateMismatch> {
        let (blank, fingerprint) = (UnitState::default(), work.fingerprint(&plan.constants));
        let clock =
            (plan.clock != Clock::Unused && work.reads_clock()).then(|| (&plan.clock, from.reading()));
        let (state, digest) = match from {
            Beginning::Fresh(now) => {
                (&blank, Fingerprint::of(&now.filter(|_| matches!(work, Work::Graph(_)))))
            }
            Beginning::Saved(state) => (state, digests.of(state)),
        };
        let is_alike =
            |&task: &u32| self.tasks[task as usize].digest == Some(digest) && self.goes_by(task, clock);
        if let Some(task) = self.rivals_of(&fingerprint).find(is_alike) {
            return Ok(task);
        }
        let source = state.operators.get(&Operator::Source { query: 0, side: 0 });
        let credit_bytes = source.and_then(|source| source.credit_bytes).unwrap_or(0);
        let totals = match state.only(Operator::Totals(0)) {
            Some(State::Totals(totals)) => &totals[..],
            _ => &[],
        };
        let job = match work {
            Work::Sliding(sliding) => {
                let (spec, wanted) = sliding.claim(&plan.constants);
                let (buffer, claim) = self.claim(spec, clock, wanted, (state, 0))?;
                let grouping = sliding.grouping.bound(&plan.constants);
                let made = SlidingAggregate::new(
                    &grouping,
                    (&mut self.buffers[buffer as usize].buffer, claim),
                    totals,
                );
                let mut aggregate = made.inspect_err(|_| {
                    self.buffers[buffer as usize].buffer.release(claim);
                    self.discard_if_unused(buffer);
                })?;
                aggregate.credit_bytes = credit_bytes;
                Job::Sliding(buffer, Box::new(aggregate))
            }
            Work::Tumbling(Tumbling { rows, window, grouping }) => {
                let progress = match state.only(Operator::Source { query: 0, side: 0 }) {
                    Some(State::Window(state::Window::Batch(batch))) => {
                        Progress { count: batch.count, end: batch.end }
                    }
                    Some(_) => return Err(StateMismatch),
                    None => Progress::default(),
                };
                let spec = Tumbling {
                    rows: rows.bound(&plan.constants),
                    window: window.clone(),
                    grouping: grouping.bound(&plan.constants),
                };
                let mut aggregate = TumblingAggregate::new(spec, progress, totals)?;
                aggregate.credit_bytes = credit_bytes;
                Job::Tumbling(Box::new(aggregate))
            }
            Work::Keyed(Keyed { program, within, start, keyed_inputs }) => {
                let saved = source.map_or(&[][..], |source| &source.instances);
                let mut pattern =
                    KeyedPattern::new(self.programs.intern(program), *within, &plan.constants, saved)?;
                pattern.credit_bytes = credit_bytes;
                let keyed_inputs = [start]
                    .into_iter()
                    .chain(keyed_inputs)
                    .map(|keyed_input| keyed_input.bound(&plan.constants))
                    .collect();
                Job::Pattern(Box::new(PatternJob {
                    pattern: 0,
                    detached: Some(Box::new(pattern)),
                    keyed_inputs,
                    readers: Default::default(),
                }))
            }
            Work::Graph(physical) => {
                let mut pipeline = Pipeline::new(
                    physical.clone(),
                    plan.clone(),
                    from.graph(physical, plan)?,
                    Owner::Readers(Box::default()),
                );
                if let Some((side, spec, wanted)) = physical.join_claim(&plan.constants) {
                    pipeline.claim = Some(self.claim(spec, clock, wanted, (state, side))?);
                }
                Job::Graph(Box::new(pipeline))
            }
        };
        let clock = clock.filter(|_| !matches!(job, Job::Sliding(..)));
        let task = self.attach(job, clock, Some(fingerprint));
        self.tasks[task as usize].digest = Some(digest);
        Ok(task)
    }

    /// The latest first, since those are the likeliest to be as new.
    fn rivals_of(&self, fingerprint: &Fingerprint) -> impl Iterator<Item = u32> {
        self.merge_candidates
            .find(fingerprint)
            .into_iter()
            .flat_map(|merge_candidates| self.merge_candidates[merge_candidates].tasks.iter().rev().copied())
    }

    fn goes_by(&self, task: u32, clock: Shown<'_>) -> bool {
        self.domain_of(task).map(|domain| self.clocks.domains[domain as usize].shown()) == clock
    }

    /// Finds or makes a buffer for the window on one side of a query. Returns it, and the window's claim there.
    fn claim(
        &mut self,
        spec: Buffered,
        clock: Shown<'_>,
        wanted: Wanted,
        (state, side): (&UnitState, u16),
    ) -> Result<(u32, u32), StateMismatch> {
        let held = match state
            .operators
            .get(&Operator::Source { query: 0, side })
            .map(|it| (&it.instances[..], &it.columns))
        {
            None | Some(([], _)) => Held::nothing(&wanted),
            Some(([(_, State::Suffix(suffix))], Some(columns))) => Held::of(columns, suffix, &wanted)?,
            Some(_) => return Err(StateMismatch),
        };
        let (fingerprint, clock) = (spec.fingerprint(), clock.filter(|_| spec.timing == Timing::Clock));
        let fitting = self.rivals_of(&fingerprint).find_map(|task| match self.tasks[task as usize].job {
            Job::Buffer(buffer) if self.goes_by(task, clock) => {
                self.buffers[buffer as usize].buffer.ends_like(&wanted, &held).then_some(buffer)
            }
            _ => None,
        });
        let buffer = fitting.unwrap_or_else(|| {
            let shared =
                SharedBuffer { buffer: Buffer::new(spec), task: 0, users: Vec::new(), credit_bytes: 0 };
            let buffer = self.buffers.insert(shared) as u32;
            self.attach(Job::Buffer(buffer), clock, Some(fingerprint));
            buffer
        });
        Ok((buffer, self.buffers[buffer as usize].buffer.claim(wanted, &held)))
    }
}
