//! Resumes a unit from where an earlier release left it.
//!
//! A unit repeats the results that followed its checkpoint, and the writer fails it if the repeats differ from the log.
//! But a release may correct results, in value or in number. So a unit that an earlier release has run repeats none:
//!
//! 1. The node claims it at once, and waits until its former owner has fallen silent. Two releases never race.
//! 2. It reads what the log holds of the unit's results since the checkpoint ([`Survey`]).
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
use dunlin_query::Prelude;

use super::line::{Line, Token};
use super::loader::Joiner;
use super::scan_group::Member;
use super::{Assignment, Event};

/// A former owner sees a claim, stops, and has its last results committed within this time.
const SILENCE_MS: u64 = 2_000;

/// Whether an earlier release may have given results that this one would give otherwise.
pub(super) fn is_inherited(joiner: &Joiner) -> bool {
    let is_started_earlier = || !Prelude::is_of_this_release(&joiner.assignment.start.prelude);
    !joiner.plan.is_stateless()
        && joiner.state.as_ref().map_or_else(is_started_earlier, |it| dunlin_engine::is_earlier_snapshot(it))
}

/// The offset and stamp of a record of results, and a unit's mark after it.
pub(super) type Logged = (Offset, Timestamp, ResultMark);

/// Holds inherited units back until it knows which of their results the log has.
#[derive(Default)]
pub(super) struct Survey {
    /// Each with the time at which its former owner is silent.
    waiting: BTreeMap<UnitId, (Joiner, u64)>,
    reading: BTreeMap<UnitId, Joiner>,
    /// What is left to read for those, once the writer has said where the log ends.
    unread: Option<std::ops::Range<Offset>>,
    call: Option<Token>,
}

impl Survey {
    pub fn hold(&mut self, joiners: Vec<Joiner>, line: &mut Line, now_ms: u64) {
        if !joiners.is_empty() {
            line.tell(Event::CaughtUp(joiners.iter().map(|joiner| joiner.assignment.id).collect()));
        }
        self.waiting.extend(joiners.into_iter().map(|it| (it.assignment.id, (it, now_ms + SILENCE_MS))));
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

    pub fn ask(&mut self, line: &mut Line, now_ms: u64) {
        if self.call.is_some() {
            return;
        }
        if self.reading.is_empty() {
            let due = self.waiting.extract_if(.., |_, (_, silent_at_ms)| now_ms >= *silent_at_ms);
            (self.reading, self.unread) = (due.map(|(unit, (joiner, _))| (unit, joiner)).collect(), None);
        }
        let call = match &self.unread {
            None if !self.reading.is_empty() => Call::Inspect,
            Some(unread) if !unread.is_empty() => Call::Records(unread.start),
            _ => return,
        };
        self.call = Some(line.call(call, false));
    }

    /// Returns the units that must be loaded again, because a newer checkpoint has let the log be trimmed.
    pub fn receive(&mut self, answer: Result<Answer, Denial>) -> Vec<Assignment> {
        self.call = None;
        match answer {
            Ok(Answer::Inspected(info)) => {
                self.unread = self.reading.values().map(|it| it.through).min().map(|from| from..info.commit);
            }
            Ok(Answer::Records(records)) => records.iter().for_each(|record| self.note(record)),
            _ => return std::mem::take(&mut self.reading).into_values().map(|it| it.assignment).collect(),
        }
        Vec::new()
    }

    fn note(&mut self, record: &Record) {
        self.unread.iter_mut().for_each(|unread| unread.start = record.end());
        let Body::Results(results) = &record.body else { return };
        for run in &results.runs {
            if let Some(joiner) = self.reading.get_mut(&run.unit).filter(|it| run.to.count > it.mark.count) {
                joiner.logged.get_or_insert_default().push((record.offset, record.stamp, run.to));
            }
        }
    }

    pub fn take_done(&mut self) -> Vec<Joiner> {
        if self.unread.take_if(|unread| unread.is_empty()).is_none() {
            return Vec::new();
        }
        let mut done: Vec<_> = std::mem::take(&mut self.reading).into_values().collect();
        done.iter_mut().for_each(|joiner| _ = joiner.logged.get_or_insert_default());
        done
    }
}

/// The inherited units of a scan group that have yet to come as far as the log has their results.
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
        let is_new: Vec<_> =
            output.origins.iter().map(|it| !self.raise(it.unit, members, |n| n + 1)).collect();
        let origins = output.origins.iter().zip(&is_new).filter(|(_, is_new)| **is_new).map(|(it, _)| *it);
        Output { events: output.events.filter(|event| is_new[event]), origins: origins.collect() }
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
