//! Scan groups that follow each other along a feed, and merge when they meet.

use dunlin_protocol::Offset;

use super::RunContext;
use super::activity::RateMeter;
use super::loader::Joiner;
use super::scan_group::ScanGroup;

pub(super) struct ScanQueue {
    /// The one that is furthest behind comes first.
    pub groups: Vec<ScanGroup>,
    pub rates: RateMeter,
    /// About how many nanoseconds it has had.
    pub effort: u64,
    next_group: usize,
}

impl ScanQueue {
    pub fn new(now_ms: u64) -> Self {
        Self { groups: Vec::new(), rates: RateMeter::new(now_ms), effort: 0, next_group: 0 }
    }

    /// Gives a unit to the leading group that has yet to pass its checkpoint, or else to a new one.
    pub fn admit(&mut self, joiner: Joiner, context: &RunContext) {
        if self.groups.first().is_none_or(|first| first.cursor() > joiner.through) {
            let limits = context.limits_of(&joiner.assignment);
            self.groups.insert(0, ScanGroup::new(joiner.through, limits, context));
        }
        if let Some(group) = self.groups.iter_mut().rfind(|group| group.cursor() <= joiner.through) {
            group.expect(joiner);
        }
    }

    /// Drops the groups that have no units, and merges those that stand at one offset.
    pub fn regroup(&mut self, context: &mut RunContext) {
        for mut group in self.groups.extract_if(.., |group| group.is_empty()) {
            group.hang_up(&mut context.channel);
        }
        self.groups.sort_by_key(ScanGroup::cursor);
        let can_merge = |[a, b]: &[ScanGroup; 2]| {
            a.cursor() == b.cursor() && a.is_between_records() && b.is_between_records()
        };
        while let Some(position) = self.groups.array_windows().position(can_merge) {
            let other = self.groups.remove(position + 1);
            self.groups[position].merge(other, context);
        }
    }

    /// Runs one step of the next group that can. Returns its effort.
    pub fn run(&mut self, context: &mut RunContext) -> Option<u64> {
        self.rates.watch_backlog(&self.groups, context.now_ms);
        let (count, first) = (self.groups.len(), self.next_group);
        (0..count).map(|offset| (first + offset) % count).find_map(|position| {
            let (behind, rest) = self.groups.split_at_mut(position);
            let (group, ahead) = rest.split_first_mut()?;
            // A group lets one that is about to reach it arrive, and itself passes none.
            let is_approached = behind.iter().any(|other| other.received_end() >= group.cursor());
            let limit = ahead.iter().map(ScanGroup::cursor).find(|&cursor| cursor > group.cursor());
            if is_approached && group.is_between_records() {
                return None;
            }
            let effort = group.run(limit.unwrap_or(Offset::MAX), &mut self.rates, context)?;
            self.next_group = position + 1;
            Some(effort)
        })
    }
}
