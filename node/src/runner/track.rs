//! A node's units on one feed.

use dunlin_protocol::wire::{Answer, Denial, Report};
use dunlin_protocol::{FeedId, Offset, UnitId};

use super::cohort::Cohort;
use super::{Assignment, RunnerConfig, Token, activity, line, loader, outbox, quarantine, shadow, upgrade};

/// Loading waits while there are this many, since each scans the feed for itself.
const MAX_COHORTS: usize = 4;

/// What every cohort works with.
pub(super) struct Shared {
    pub config: RunnerConfig,
    pub now_ms: u64,
    pub line: line::Line,
    pub outbox: outbox::Outbox,
    pub meter: activity::Meter,
    pub quarantine: quarantine::Quarantine,
}

pub(super) struct Track {
    pub shared: Shared,
    loader: loader::Loader,
    survey: upgrade::Survey,
    /// The one that is furthest behind comes first.
    pub cohorts: Vec<Cohort>,
    turn: usize,
    pub shadow: Option<shadow::Shadow>,
}

impl Track {
    pub fn new(feed: FeedId, config: RunnerConfig, quarantine: quarantine::Quarantine) -> Self {
        let (outbox, meter) = Default::default();
        let shared = Shared { config, now_ms: 0, line: line::Line::new(feed), outbox, meter, quarantine };
        let (loader, survey) = Default::default();
        Self { shared, loader, survey, cohorts: Vec::new(), turn: 0, shadow: None }
    }

    pub fn reset(&mut self, era: u64) {
        self.shared.line.era = era;
        (self.loader, self.survey, self.cohorts, self.shared.outbox) = Default::default();
    }

    pub fn start(&mut self, mut assignments: Vec<Assignment>) {
        if let Some((unit, reason)) = self.shared.quarantine.verdict()
            && assignments.extract_if(.., |assignment| assignment.id == unit).count() > 0
        {
            self.shared.outbox.push(Report::Failed { unit, reason });
        }
        self.loader.want(assignments);
    }

    pub fn release(&mut self, units: &[UnitId]) {
        self.loader.forget(units);
        self.survey.forget(units);
        self.remove(units);
    }

    fn remove(&mut self, units: &[UnitId]) -> Vec<Assignment> {
        self.shared.outbox.forget_uploads(units);
        self.cohorts.iter_mut().flat_map(|cohort| cohort.remove(units)).collect()
    }

    fn reload(&mut self, units: &[UnitId]) {
        let assignments = self.remove(units);
        self.loader.want(assignments);
    }

    pub fn on_answer(&mut self, token: Token, answer: Result<Answer, Denial>) {
        if let Some(cohort) = self.cohorts.iter_mut().find(|cohort| cohort.awaits(token)) {
            match answer {
                Ok(Answer::Frame(frame)) => cohort.receive(frame, self.shared.now_ms),
                // Another copy's checkpoints have let the log be trimmed.
                _ => {
                    let units = cohort.unit_ids();
                    self.reload(&units);
                }
            }
        } else if self.loader.awaits(token) {
            self.loader.receive(token, answer);
        } else if self.survey.awaits(token) {
            self.loader.want(self.survey.receive(answer));
        } else if let Some(receipt) = self.shared.outbox.receive(token, answer) {
            self.cohorts.iter_mut().for_each(|cohort| cohort.mark_changed(&receipt.stale));
            self.reload(&receipt.astray);
        }
    }

    /// Does a bounded piece of work. Returns whether there may be more to do at once.
    pub fn step(&mut self, now_ms: u64) -> bool {
        self.shared.now_ms = now_ms;
        self.regroup();
        let has_loaded = self.cohorts.len() < MAX_COHORTS && self.admit_loaded();
        let has_run = !self.shared.outbox.is_congested() && self.run_next_cohort();
        self.regroup();
        for cohort in &mut self.cohorts {
            if !self.shared.outbox.is_congested() {
                cohort.checkpoint_if_due(&mut self.shared);
            }
            cohort.pull(&mut self.shared);
        }
        self.loader.ask(&mut self.shared.line);
        self.survey.ask(&mut self.shared.line, now_ms);
        self.shared.outbox.send(&mut self.shared.line);
        has_loaded || has_run
    }

    /// Gives each loaded unit to the leading cohort that has yet to pass its checkpoint, or else to a new one.
    fn admit_loaded(&mut self) -> bool {
        let mut joiners = self.loader.take_loaded(&mut self.shared.outbox);
        let has_any = !joiners.is_empty();
        let inherited = joiners.extract_if(.., |joiner| upgrade::is_inherited(joiner)).collect();
        self.survey.hold(inherited, &mut self.shared.line, self.shared.now_ms);
        joiners.extend(self.survey.take_done());
        joiners.sort_by_key(|joiner| joiner.through);
        for joiner in joiners {
            if self.cohorts.first().is_none_or(|first| first.cursor() > joiner.through) {
                self.cohorts.insert(0, Cohort::new(joiner.through, &self.shared));
            }
            if let Some(cohort) = self.cohorts.iter_mut().rfind(|cohort| cohort.cursor() <= joiner.through) {
                cohort.expect(joiner);
            }
        }
        has_any
    }

    /// Drops the cohorts that have no units, and merges those that stand at one offset.
    fn regroup(&mut self) {
        let line = &mut self.shared.line;
        self.cohorts.extract_if(.., |cohort| cohort.is_empty()).for_each(|mut cohort| cohort.hang_up(line));
        self.cohorts.sort_by_key(Cohort::cursor);
        let can_merge = |[a, b]: &[Cohort; 2]| {
            a.cursor() == b.cursor() && a.is_between_records() && b.is_between_records()
        };
        while let Some(position) = self.cohorts.array_windows().position(can_merge) {
            let other = self.cohorts.remove(position + 1);
            self.cohorts[position].merge(other, &mut self.shared);
        }
    }

    fn run_next_cohort(&mut self) -> bool {
        let count = self.cohorts.len();
        for position in (0..count).map(|offset| (self.turn + offset) % count) {
            let (behind, rest) = self.cohorts.split_at_mut(position);
            let Some((cohort, ahead)) = rest.split_first_mut() else { continue };
            // A cohort lets one that is about to reach it arrive, and itself passes none.
            let is_approached = behind.iter().any(|other| other.received_end() >= cohort.cursor());
            let limit = ahead.iter().map(Cohort::cursor).find(|&cursor| cursor > cohort.cursor());
            if !(is_approached && cohort.is_between_records())
                && cohort.run(limit.unwrap_or(Offset::MAX), &mut self.shared)
            {
                self.turn = position + 1;
                return true;
            }
        }
        false
    }
}
