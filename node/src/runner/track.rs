//! A node's units on one feed.

use dunlin_cluster::wire::{Answer, Denial, Report};
use dunlin_protocol::{FeedId, Offset, UnitId};

use super::scan_group::ScanGroup;
use super::{Assignment, RunnerConfig, Token, activity, line, loader, outbox, quarantine, shadow, upgrade};

/// Loading waits while there are this many, since each scans the feed for itself.
const MAX_SCAN_GROUPS: usize = 4;

/// What every scan group works with.
pub(super) struct Shared {
    pub config: RunnerConfig,
    pub now_ms: u64,
    pub line: line::Line,
    pub outbox: outbox::Outbox,
    pub meter: activity::Meter,
    pub quarantine: quarantine::Quarantine,
}

pub(super) struct FeedRunner {
    pub shared: Shared,
    loader: loader::Loader,
    survey: upgrade::Survey,
    /// The one that is furthest behind comes first.
    pub scan_groups: Vec<ScanGroup>,
    turn: usize,
    pub shadow: Option<shadow::Shadow>,
}

impl FeedRunner {
    pub fn new(feed: FeedId, config: RunnerConfig, quarantine: quarantine::Quarantine) -> Self {
        let (outbox, meter) = Default::default();
        let shared = Shared { config, now_ms: 0, line: line::Line::new(feed), outbox, meter, quarantine };
        let (loader, survey) = Default::default();
        Self { shared, loader, survey, scan_groups: Vec::new(), turn: 0, shadow: None }
    }

    pub fn reset(&mut self, era: u64) {
        self.shared.line.era = era;
        (self.loader, self.survey, self.scan_groups, self.shared.outbox) = Default::default();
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
        self.scan_groups.iter_mut().flat_map(|scan_group| scan_group.remove(units)).collect()
    }

    fn reload(&mut self, units: &[UnitId]) {
        let assignments = self.remove(units);
        self.loader.want(assignments);
    }

    pub fn on_answer(&mut self, token: Token, answer: Result<Answer, Denial>) {
        if let Some(scan_group) = self.scan_groups.iter_mut().find(|scan_group| scan_group.awaits(token)) {
            match answer {
                Ok(Answer::Frame(frame)) => scan_group.receive(frame, self.shared.now_ms),
                // Another copy's checkpoints have let the log be trimmed.
                _ => {
                    let units = scan_group.unit_ids();
                    self.reload(&units);
                }
            }
        } else if self.loader.awaits(token) {
            self.loader.receive(token, answer);
        } else if self.survey.awaits(token) {
            self.loader.want(self.survey.receive(answer));
        } else if let Some(receipt) = self.shared.outbox.receive(token, answer) {
            self.scan_groups.iter_mut().for_each(|scan_group| scan_group.mark_changed(&receipt.stale));
            self.reload(&receipt.out_of_step);
        }
    }

    /// Does a bounded piece of work. Returns whether there may be more to do at once.
    pub fn step(&mut self, now_ms: u64) -> bool {
        self.shared.now_ms = now_ms;
        self.regroup();
        let has_loaded = self.scan_groups.len() < MAX_SCAN_GROUPS && self.admit_loaded();
        let has_run = !self.shared.outbox.is_congested() && self.run_next_scan_group();
        self.regroup();
        for scan_group in &mut self.scan_groups {
            if !self.shared.outbox.is_congested() {
                scan_group.checkpoint_if_due(&mut self.shared);
            }
            scan_group.pull(&mut self.shared);
        }
        self.loader.ask(&mut self.shared.line);
        self.survey.ask(&mut self.shared.line, now_ms);
        self.shared.outbox.send(&mut self.shared.line);
        has_loaded || has_run
    }

    /// Gives each loaded unit to the leading scan group that has yet to pass its checkpoint, or else to a new one.
    fn admit_loaded(&mut self) -> bool {
        let mut joiners = self.loader.take_loaded(&mut self.shared.outbox);
        let has_any = !joiners.is_empty();
        let inherited = joiners.extract_if(.., |joiner| upgrade::is_inherited(joiner)).collect();
        self.survey.hold(inherited, &mut self.shared.line, self.shared.now_ms);
        joiners.extend(self.survey.take_done());
        joiners.sort_by_key(|joiner| joiner.through);
        for joiner in joiners {
            if self.scan_groups.first().is_none_or(|first| first.cursor() > joiner.through) {
                self.scan_groups.insert(0, ScanGroup::new(joiner.through, &self.shared));
            }
            if let Some(scan_group) =
                self.scan_groups.iter_mut().rfind(|scan_group| scan_group.cursor() <= joiner.through)
            {
                scan_group.expect(joiner);
            }
        }
        has_any
    }

    /// Drops the scan groups that have no units, and merges those that stand at one offset.
    fn regroup(&mut self) {
        let line = &mut self.shared.line;
        self.scan_groups
            .extract_if(.., |scan_group| scan_group.is_empty())
            .for_each(|mut scan_group| scan_group.hang_up(line));
        self.scan_groups.sort_by_key(ScanGroup::cursor);
        let can_merge = |[a, b]: &[ScanGroup; 2]| {
            a.cursor() == b.cursor() && a.is_between_records() && b.is_between_records()
        };
        while let Some(position) = self.scan_groups.array_windows().position(can_merge) {
            let other = self.scan_groups.remove(position + 1);
            self.scan_groups[position].merge(other, &mut self.shared);
        }
    }

    fn run_next_scan_group(&mut self) -> bool {
        let count = self.scan_groups.len();
        for position in (0..count).map(|offset| (self.turn + offset) % count) {
            let (behind, rest) = self.scan_groups.split_at_mut(position);
            let Some((scan_group, ahead)) = rest.split_first_mut() else { continue };
            // A scan group lets one that is about to reach it arrive, and itself passes none.
            let is_approached = behind.iter().any(|other| other.received_end() >= scan_group.cursor());
            let limit = ahead.iter().map(ScanGroup::cursor).find(|&cursor| cursor > scan_group.cursor());
            if !(is_approached && scan_group.is_between_records())
                && scan_group.run(limit.unwrap_or(Offset::MAX), &mut self.shared)
            {
                self.turn = position + 1;
                return true;
            }
        }
        false
    }
}
