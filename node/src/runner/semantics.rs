//! Resumes a unit from where a release with earlier semantics left it.
//!
//! A unit repeats the results that followed its checkpoint, and the writer fails it if the repeats differ from the log.
//! But a release may correct results, in value or in number. So a unit that an earlier release has run repeats none:
//!
//! 1. The [loader](super::loader) has the log switch the unit to this node's semantics. After that record, the writer
//!    takes no result and no checkpoint from the earlier release.
//! 2. The node reads the unit's results between its checkpoint and that record ([`Survey`]).
//! 3. It drops as many results as that, and goes on from the log's count and hash ([`Repeats`]). If it reaches a
//!    record of results before it has given as many itself, it skips the missing numbers, so no result is dropped
//!    whose cause came after the last that were logged.
//!
//! The numbering follows from the log alone, so every node that does this agrees. The next checkpoint ends it.

use std::collections::BTreeMap;

use dunlin_cluster::log::{Body, Record, ResultMark};
use dunlin_cluster::wire::{Answer, Call, Denial};
use dunlin_engine::Output;
use dunlin_protocol::{Offset, Timestamp, UnitId};

use super::Assignment;
use super::channel::{Channel, Token};
use super::loader::Joiner;
use super::scan_group::Member;

/// The offset and stamp of a record of results, and a unit's mark after it.
pub(super) type Logged = (Offset, Timestamp, ResultMark);

/// Holds switched units back until it knows which of their results the log has.
#[derive(Default)]
pub(super) struct Survey {
    waiting: BTreeMap<UnitId, Joiner>,
    reading: BTreeMap<UnitId, Joiner>,
    /// What is left to read for those.
    unread: std::ops::Range<Offset>,
    call: Option<Token>,
}

impl Survey {
    pub fn hold(&mut self, joiners: impl Iterator<Item = Joiner>) {
        self.waiting.extend(joiners.map(|joiner| (joiner.assignment.id, joiner)));
    }

    pub fn forget(&mut self, units: &[UnitId]) {
        for unit in units {
            self.waiting.remove(unit);
            self.reading.remove(unit);
        }
    }

    pub fn awaits(&self, token: Token) -> bool {
        self.call == Some(token)
    }

    pub fn ask(&mut self, channel: &mut Channel) {
        if self.call.is_some() {
            return;
        }
        if self.reading.is_empty() {
            self.reading = std::mem::take(&mut self.waiting);
            let start = self.reading.values().map(|joiner| joiner.through).min();
            let end = self.reading.values().map(|joiner| joiner.switched_at).max();
            self.unread = start.unwrap_or(0)..end.unwrap_or(0);
        }
        if !self.unread.is_empty() {
            self.call = Some(channel.call(Call::Records(self.unread.start), false));
        }
    }

    /// Returns the units that must be loaded again, because a newer checkpoint has let the log be trimmed.
    pub fn receive(&mut self, answer: Result<Answer, Denial>) -> Vec<Assignment> {
        self.call = None;
        let Ok(Answer::Records(records)) = answer else {
            return std::mem::take(&mut self.reading).into_values().map(|it| it.assignment).collect();
        };
        records.iter().for_each(|record| self.note(record));
        Vec::new()
    }

    fn note(&mut self, record: &Record) {
        self.unread.start = record.end();
        let Body::Results(results) = &record.body else { return };
        for run in &results.runs {
            let is_repeated =
                |it: &&mut Joiner| run.to.count > it.mark.count && record.offset < it.switched_at;
            if let Some(joiner) = self.reading.get_mut(&run.unit).filter(is_repeated) {
                joiner.logged.get_or_insert_default().push((record.offset, record.stamp, run.to));
            }
        }
    }

    pub fn take_done(&mut self) -> Vec<Joiner> {
        if !self.unread.is_empty() {
            return Vec::new();
        }
        let mut done: Vec<_> = std::mem::take(&mut self.reading).into_values().collect();
        done.iter_mut().for_each(|joiner| _ = joiner.logged.get_or_insert_default());
        done
    }
}

/// The switched units of a scan group that have yet to come as far as the log has their results.
#[derive(Default)]
pub(super) struct Repeats {
    /// Each one's last mark in the log.
    ends: BTreeMap<UnitId, ResultMark>,
    /// By the offset and stamp of a record of results: how many some units had given with it.
    counts: BTreeMap<(Offset, Timestamp), Vec<(UnitId, u64)>>,
}

impl Repeats {
    pub fn expect(&mut self, unit: UnitId, logged: &[Logged]) {
        for &(offset, stamp, mark) in logged {
            self.ends.insert(unit, mark);
            self.counts.entry((offset, stamp)).or_default().push((unit, mark.count));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn has(&self, unit: UnitId) -> bool {
        self.ends.contains_key(&unit)
    }

    pub fn forget(&mut self, unit: UnitId) {
        self.ends.remove(&unit);
    }

    pub fn merge(&mut self, mut other: Self) {
        self.ends.append(&mut other.ends);
        other.counts.into_iter().for_each(|(at, counts)| self.counts.entry(at).or_default().extend(counts));
    }

    /// The stamp of the next record of results, if that lies at `offset` or before.
    pub fn due(&self, offset: Offset) -> Option<Timestamp> {
        self.counts.keys().next().filter(|&&(at, _)| at <= offset).map(|&(_, stamp)| stamp)
    }

    /// Takes the units past that record. They must have run up to its stamp, and their output been passed here.
    pub fn pass(&mut self, members: &mut BTreeMap<UnitId, Member>) {
        for (unit, count) in self.counts.pop_first().into_iter().flat_map(|(_, counts)| counts) {
            self.raise(unit, members, |given| given.max(count));
        }
    }

    /// Leaves out the results whose numbers the log has.
    pub fn without(&mut self, output: Output, members: &mut BTreeMap<UnitId, Member>) -> Output {
        output.filter(|origin| !self.raise(origin.unit, members, |count| count + 1))
    }

    /// Returns whether the unit was still repeating.
    fn raise(
        &mut self,
        unit: UnitId,
        members: &mut BTreeMap<UnitId, Member>,
        to: impl Fn(u64) -> u64,
    ) -> bool {
        let Some((&end, member)) = self.ends.get(&unit).zip(members.get_mut(&unit)) else { return false };
        member.mark.count = to(member.mark.count);
        if member.mark.count >= end.count {
            member.mark = end;
            self.ends.remove(&unit);
        }
        true
    }
}
