//! The units of one lane that read one feed.

use std::collections::BTreeMap;

use dunlin_cluster::log::QueryLimits;
use dunlin_cluster::wire::{Answer, Denial, Report};
use dunlin_engine::Planner;
use dunlin_protocol::{FeedId, UnitId};

use super::channel::Channel;
use super::loader::{Joiner, Loader};
use super::memory::SharedState;
use super::quarantine::Quarantine;
use super::reports::Reports;
use super::scan_group::ScanGroup;
use super::scan_queue::ScanQueue;
use super::semantics::Survey;
use super::shadow::Shadow;
use super::tables::TableFetch;
use super::{Activity, Assignment, Decline, Event, Lane, Memory, RunnerConfig, Token, isolation};
use crate::sharing::Sharing;

/// Loading waits while there are this many for each queue, since each scans the feed for itself.
const MAX_SCAN_GROUPS: usize = 4;
/// Further units of a slow lane all go into one queue.
const MAX_QUEUES: usize = 32;

/// What the loader and every scan group work with.
pub(super) struct RunContext {
    pub config: RunnerConfig,
    pub now_ms: u64,
    pub memory: Memory,
    pub channel: Channel,
    pub reports: Reports,
    pub quarantine: Quarantine,
    /// Units that wait for the writer's word on a report of theirs. They are loaded again if it finds them out of step.
    pub parked: BTreeMap<UnitId, Assignment>,
    pub effort: u64,
    /// See [`Command::Pipeline`](super::Command::Pipeline).
    pub is_pipelined: bool,
}

impl RunContext {
    pub fn is_slow_lane(&self) -> bool {
        self.channel.lane != Lane::MAIN
    }

    pub fn limits_of(&self, assignment: &Assignment) -> QueryLimits {
        assignment.limits.unwrap_or(self.config.limits)
    }

    pub fn fail(&mut self, assignment: Assignment, reason: String) {
        let Assignment { id: unit, resumptions, .. } = assignment;
        let name =
            format!("{}/{}", assignment.start.app, assignment.spec.labels().next().unwrap_or_default());
        tracing::warn!("query {} has failed: {}", name.escape_debug(), reason.escape_debug());
        self.reports.push(Report::Failed { unit, resumptions, reason });
        self.parked.insert(unit, assignment);
    }

    /// For a cause that free memory would not mend.
    pub fn decline(&mut self, unit: UnitId, cause: impl Into<String>) {
        self.channel.tell(Event::Declined(Decline { units: vec![unit], cause: cause.into(), memory: 0.0 }));
    }

    /// Declines the unit, and returns true, if its state is within its own limit and past this node's.
    pub fn declines_size(&mut self, assignment: &Assignment, state_bytes: u64) -> bool {
        let most = self.config.limits.state_bytes;
        let is_too_large = state_bytes > most && most < self.limits_of(assignment).state_bytes;
        if is_too_large {
            self.decline(
                assignment.id,
                format!("the state is larger than the {most} bytes of its --max-state"),
            );
        }
        is_too_large
    }
}

/// Units run in one engine only if they have the same limits. In a slow lane they must also share work.
type QueueKey = (QueryLimits, Option<u64>);

pub(super) struct FeedRunner {
    pub context: RunContext,
    loader: Loader,
    survey: Survey,
    tables: TableFetch,
    pub queues: BTreeMap<QueueKey, ScanQueue>,
    /// The effort of the queue that ran last, before it did. One that has been idle gets no credit beyond this.
    least_effort: u64,
    planner: Planner,
    pub shadow: Option<Shadow>,
}

impl FeedRunner {
    pub fn new(feed: FeedId, lane: Lane, config: RunnerConfig, quarantine: Quarantine) -> Self {
        let (channel, reports) = (Channel::new(feed, lane), Reports::new(config.semantics));
        let (memory, parked, loader, survey, tables, queues, planner) = Default::default();
        let context = RunContext {
            config,
            now_ms: 0,
            memory,
            channel,
            reports,
            quarantine,
            parked,
            effort: 0,
            is_pipelined: false,
        };
        Self { context, loader, survey, tables, queues, least_effort: 0, planner, shadow: None }
    }

    pub fn reset(&mut self, era: u64) {
        (self.context.channel.era, self.context.reports) = (era, Reports::new(self.context.config.semantics));
        (self.loader, self.survey, self.tables, self.queues, self.context.parked) = Default::default();
    }

    pub fn scan_groups(&self) -> impl Iterator<Item = &ScanGroup> {
        self.queues.values().flat_map(|queue| &queue.groups)
    }

    pub fn states(&self) -> impl Iterator<Item = SharedState> {
        self.scan_groups().flat_map(|group| group.engine_set.states(group.members.keys().copied()))
    }

    pub fn start(&mut self, mut assignments: Vec<Assignment>) {
        if let Some((position, reason)) = self.context.quarantine.take_verdict(&assignments) {
            self.context.fail(assignments.remove(position), reason);
        }
        self.loader.want(assignments);
    }

    pub fn release(&mut self, units: &[UnitId]) {
        self.loader.forget(units);
        self.survey.forget(units);
        self.tables.forget(units);
        self.remove(units);
    }

    fn remove(&mut self, units: &[UnitId]) -> Vec<Assignment> {
        self.context.reports.forget_uploads(units);
        let parked = units.iter().filter_map(|unit| self.context.parked.remove(unit));
        let groups = self.queues.values_mut().flat_map(|queue| &mut queue.groups);
        parked.chain(groups.flat_map(|group| group.remove(units))).collect()
    }

    fn reload(&mut self, units: &[UnitId]) {
        let assignments = self.remove(units);
        self.loader.want(assignments);
    }

    pub fn on_answer(&mut self, token: Token, answer: Result<Answer, Denial>) {
        let mut groups = self.queues.values_mut().flat_map(|queue| &mut queue.groups);
        if let Some(group) = groups.find(|group| group.awaits(token)) {
            match answer {
                Ok(Answer::Frame(frame)) => group.receive(frame, self.context.now_ms),
                // Another copy's checkpoints have let the log be trimmed.
                _ => {
                    let units = group.unit_ids();
                    self.reload(&units);
                }
            }
        } else if self.loader.awaits(token) {
            self.loader.receive(token, answer, &mut self.context);
        } else if self.survey.awaits(token) {
            self.loader.want(self.survey.receive(answer));
        } else if self.tables.awaits(token) {
            self.loader.want(self.tables.receive(answer));
        } else if let Some(receipt) = self.context.reports.receive(token, answer) {
            let groups = self.queues.values_mut().flat_map(|queue| &mut queue.groups);
            groups.for_each(|group| group.mark_changed(&receipt.stale));
            self.reload(&receipt.out_of_step);
        }
    }

    /// Does a bounded piece of work. Returns whether there may be more to do at once.
    pub fn step(&mut self, now_ms: u64) -> bool {
        self.context.now_ms = now_ms;
        self.regroup();
        let has_room = self.scan_groups().count() < MAX_SCAN_GROUPS * self.queues.len().max(1);
        let has_loaded = has_room && self.admit_loaded();
        let has_run = !self.context.reports.is_congested() && self.run_next_queue();
        self.regroup();
        for group in self.queues.values_mut().flat_map(|queue| &mut queue.groups) {
            if !self.context.reports.is_congested() {
                group.checkpoint_if_due(&mut self.context);
            }
            group.pull(&mut self.context);
        }
        self.loader.ask(&mut self.context.channel);
        self.survey.ask(&mut self.context.channel);
        self.tables.ask(&mut self.context.channel);
        self.context.reports.send(&mut self.context.channel, self.context.is_pipelined);
        has_loaded || has_run
    }

    /// Measures the units, and names those that are in the wrong lane.
    pub fn sample(&mut self) -> Activity {
        let context = &mut self.context;
        let samples = self.queues.values_mut().map(|queue| {
            let activity = queue.rates.sample(&mut queue.groups, context.now_ms);
            let units = isolation::in_wrong_lane(queue, &activity, context);
            if !units.is_empty() {
                context.channel.tell(Event::WrongLane(units));
            }
            activity
        });
        samples.reduce(Activity::and).unwrap_or_default()
    }

    fn admit_loaded(&mut self) -> bool {
        let mut joiners = self.loader.take_loaded(&mut self.context);
        let has_any = !joiners.is_empty();
        self.survey.hold(joiners.extract_if(.., |joiner| joiner.through < joiner.switched_at));
        joiners.extend(self.survey.take_done());
        self.tables.pass(&mut joiners);
        joiners.sort_by_key(|joiner| joiner.through);
        for joiner in joiners {
            let key = self.queue_key(&joiner);
            let queue = self.queues.entry(key).or_insert_with(|| ScanQueue::new(self.context.now_ms));
            queue.admit(joiner, &self.context);
        }
        has_any
    }

    fn queue_key(&mut self, Joiner { assignment, plan, .. }: &Joiner) -> QueueKey {
        let limits = self.context.limits_of(assignment);
        let work = || isolation::work_key(assignment.id, Sharing::of(plan, &mut self.planner).as_deref());
        let own = (limits, self.context.is_slow_lane().then(work));
        if self.queues.len() < MAX_QUEUES || self.queues.contains_key(&own) { own } else { (limits, None) }
    }

    fn regroup(&mut self) {
        self.queues.retain(|_, queue| {
            queue.regroup(&mut self.context);
            !queue.groups.is_empty()
        });
    }

    /// Of the queues that have work, the one that has had the least time goes next.
    fn run_next_queue(&mut self) -> bool {
        let mut queues: Vec<_> = self.queues.values_mut().collect();
        queues.sort_by_key(|queue| queue.effort);
        for queue in queues {
            if let Some(effort) = queue.run(&mut self.context) {
                self.least_effort = self.least_effort.max(queue.effort);
                queue.effort = self.least_effort + effort;
                self.context.effort += effort;
                return true;
            }
        }
        false
    }
}
