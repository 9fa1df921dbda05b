//! One partial match, and what an event does to it.

use std::cmp::Reverse;
use std::sync::Arc;

use dunlin_plan::Datum;
use dunlin_plan::pattern::{Count, Pattern, Role, Step, StepPart, Which};
use dunlin_protocol::Timestamp;
use smallvec::SmallVec;

use crate::eval::Env;
use crate::operator::gathered::{empty_list, too_large};
use crate::rows::NEVER;
use crate::rows::{Row, size_of_cells, time_of};
use crate::state::{PartialMatch, StateMismatch};

#[derive(Clone, Debug)]
pub(crate) struct Partial {
    /// Inline if they are few, so that a list of matches is read in one sweep of memory.
    pub registers: SmallVec<[Datum; 4]>,
    /// When it took its first event, or `NEVER`.
    pub started: Timestamp,
    /// Grows in the order in which matches reach their steps.
    pub number: u64,
    /// The step that it waits at.
    pub step: u8,
    /// The counts from this step up to that one have enough events, and still take more.
    pub open: u8,
    /// The parts of its step that are satisfied, and those that no longer can be.
    done: u16,
    failed: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Untouched,
    /// It has changed, and waits on at its step.
    Changed,
    /// Its step is done, by the part with this number.
    Advanced(u8),
    /// An event came that had to be absent.
    Broken,
    TimedOut,
}

/// The step of a match, the part that it has advanced by, and its number.
pub(crate) type Precedence = (Reverse<u8>, u8, u64);

/// The first time at which a match that has `started` then is too old.
#[inline]
pub(crate) fn expiry(started: Timestamp, within: Option<i64>) -> Timestamp {
    within.map_or(NEVER, |within| started.saturating_add(within).saturating_add(1))
}

fn began_of(began: &Datum, part: usize) -> Option<Timestamp> {
    began.as_i64().or_else(|| began.as_list()?.get(part)?.as_i64())
}

impl Partial {
    pub fn new(plan: &Pattern) -> Self {
        let mut registers = SmallVec::from_buf(Default::default());
        registers.resize(plan.registers, Datum::Null);
        Self { registers, started: NEVER, number: 0, step: 0, open: 0, done: 0, failed: 0 }
    }

    pub fn save(&self) -> PartialMatch {
        let Self { ref registers, started, number: _, step, open, done, failed } = *self;
        PartialMatch { registers: registers[..].into(), started, step, open, done, failed }
    }

    pub fn load(plan: &Pattern, saved: &PartialMatch) -> Result<Self, StateMismatch> {
        let PartialMatch { ref registers, started, step, open, done, failed } = *saved;
        let fits = registers.len() == plan.registers && usize::from(step) < plan.steps.len();
        let registers = registers.iter().cloned().collect();
        fits.then_some(Self { registers, started, number: 0, step, open, done, failed }).ok_or(StateMismatch)
    }

    /// Whether an event could still be taken by this part of this step.
    #[inline]
    pub fn can_use(&self, step: u8, part: u8) -> bool {
        if step == self.step {
            (self.done | self.failed) >> part & 1 == 0
        } else {
            (self.open..self.step).contains(&step)
        }
    }

    /// A match that has this one's events up to `step`, and starts again there.
    pub fn again_from(&self, plan: &Pattern, step: u16) -> Self {
        let mut again = Self { open: step as u8, ..self.clone() };
        again.registers[plan.steps[usize::from(step)].first_register..].fill(Datum::Null);
        Self { started: if step == 0 { NEVER } else { self.started }, ..again }
    }

    /// Goes on to `step`, and past any that need no event. Returns false if that is past the end.
    #[inline]
    pub fn enter(&mut self, plan: &Pattern, step: usize, now: Timestamp) -> bool {
        let Some(at) = (step..plan.steps.len()).find(|&at| !plan.steps[at].is_optional()) else {
            return false;
        };
        (self.step, self.done, self.failed) = (at as u8, 0, 0);
        if let Some(began) = plan.steps[at].began {
            self.registers[usize::from(began)] = Datum::Long(now);
        }
        true
    }

    /// The value that it is filed under, if its step has one.
    #[inline]
    pub fn key(&self, plan: &Pattern) -> Option<Datum> {
        plan.steps[usize::from(self.step)].key.map(|register| self.registers[usize::from(register)].clone())
    }

    /// The first time at which it is too old.
    #[inline]
    pub fn expiry(&self, plan: &Pattern) -> Timestamp {
        expiry(self.started, plan.within)
    }

    /// The matches that one event has advanced go on in this order, given the part that it did so by.
    #[inline]
    pub fn precedence(&self, part: u8) -> Precedence {
        (Reverse(self.step), part, self.number)
    }

    /// False once it is too old, unless its timing out can be seen.
    #[inline]
    pub fn matters(&self, plan: &Pattern, now: Timestamp) -> bool {
        now < self.expiry(plan) || self.alarm(plan) != NEVER
    }

    /// The absences that it is waiting out, each with the time at which it is over.
    fn waits<'a>(&self, step: &'a Step) -> impl Iterator<Item = (usize, Timestamp)> + use<'a> {
        let (began, settled) = (self.began(step), self.done | self.failed);
        step.parts.iter().enumerate().filter_map(move |(at, part)| match part.role {
            Role::AbsentFor(time) if settled >> at & 1 == 0 => {
                Some((at, began_of(&began, at)?.saturating_add(time)))
            }
            _ => None,
        })
    }

    /// When it began to wait: one time, or once a part has begun again by itself, a list with that of each.
    fn began(&self, step: &Step) -> Datum {
        step.began.map(|register| self.registers[usize::from(register)].clone()).unwrap_or_default()
    }

    fn wait_again(&mut self, step: &Step, part: usize, now: Timestamp) {
        let (began, Some(register)) = (self.began(step), step.began) else { return };
        let time = |at| Datum::Long(began_of(&began, at).filter(|_| at != part).unwrap_or(now));
        self.registers[usize::from(register)] = match step.parts.len() {
            1 => Datum::Long(now),
            parts => Datum::list_of((0..parts).map(time)).unwrap_or_default(),
        };
    }

    /// When time alone next does something to it that can be seen.
    #[inline]
    pub fn alarm(&self, plan: &Pattern) -> Timestamp {
        let step = &plan.steps[usize::from(self.step)];
        let timeout = if step.restarts_on_timeout { self.expiry(plan) } else { NEVER };
        if step.began.is_none() {
            timeout
        } else {
            self.waits(step).map(|(_, end)| end).fold(timeout, i64::min)
        }
    }

    pub fn ring(&mut self, plan: &Pattern, now: Timestamp) -> Outcome {
        if self.expiry(plan) <= now {
            return Outcome::TimedOut;
        }
        let step = &plan.steps[usize::from(self.step)];
        let Some((part, _)) = self.waits(step).find(|&(_, end)| end <= now) else {
            return Outcome::Untouched;
        };
        self.satisfy(step, part)
    }

    fn satisfy(&mut self, step: &Step, part: usize) -> Outcome {
        self.done |= 1 << part;
        let is_settled =
            |(at, part): (usize, &StepPart)| part.role == Role::Absent || self.done >> at & 1 != 0;
        if step.needs_all && !step.parts.iter().enumerate().all(is_settled) {
            return Outcome::Changed;
        } else if step.needs_all && self.failed != 0 {
            return Outcome::Broken;
        }
        self.open = self.step + 1;
        Outcome::Advanced(part as u8)
    }

    #[inline(always)]
    fn accepts(&self, part: &StepPart, input: u16, row: &Row, env: &Env<'_>) -> bool {
        match &part.condition {
            Some(condition) if part.input == input => {
                env.scope(&[&self.registers, row], time_of(row)).holds(condition)
            }
            _ => part.input == input,
        }
    }

    #[inline(always)]
    pub fn offer(&mut self, plan: &Pattern, input: u16, row: &Row, env: &Env<'_>) -> Outcome {
        let step = &plan.steps[usize::from(self.step)];
        if self.expiry(plan) <= env.now {
            // Only its timer starts the pattern again, since a row reaches it or not by how it is filed.
            return if step.restarts_on_timeout { Outcome::Untouched } else { Outcome::TimedOut };
        }
        let mut outcome = Outcome::Untouched;
        for (at, part) in step.parts.iter().enumerate() {
            if (self.done | self.failed) >> at & 1 == 0 && self.accepts(part, input, row, env) {
                outcome = self.take(plan, at, row, env);
                if outcome != Outcome::Changed {
                    break;
                }
            }
        }
        if outcome == Outcome::Untouched && self.open < self.step {
            return self.collect(plan, input, row, env);
        }
        outcome
    }

    #[inline(never)]
    fn take(&mut self, plan: &Pattern, at: usize, row: &Row, env: &Env<'_>) -> Outcome {
        let step = &plan.steps[usize::from(self.step)];
        let part = &step.parts[at];
        if part.role != Role::Present {
            return self.breach(plan, at, env.now);
        }
        let taken = self.capture(part, step.count, row, env);
        self.open = self.step;
        match step.count {
            Some(count) if taken < count.least => Outcome::Changed,
            Some(_) => Outcome::Advanced(0),
            None => self.satisfy(step, at),
        }
    }

    /// Follows an event that had to be absent. It ends the match, unless that is still at the start or has another way.
    fn breach(&mut self, plan: &Pattern, part: usize, now: Timestamp) -> Outcome {
        let (step, is_first) = (&plan.steps[usize::from(self.step)], self.step == 0);
        let is_timed = step.parts[part].role != Role::Absent;
        if is_first && is_timed && (!plan.is_sequence || step.repeats_from.is_some()) {
            self.wait_again(step, part, now);
            return Outcome::Changed;
        }
        self.failed |= 1 << part;
        // In `every (not A and b=B)`, an A forbids the next B, and the pattern starts again after that.
        let awaits_forbidden = is_first && step.restarts.contains(&0);
        let has_other_way =
            !step.needs_all && !plan.is_sequence && (self.failed.count_ones() as usize) < step.parts.len();
        if awaits_forbidden || has_other_way { Outcome::Changed } else { Outcome::Broken }
    }

    /// Offers the event to the counts that are still open, the latest first.
    #[inline(never)]
    fn collect(&mut self, plan: &Pattern, input: u16, row: &Row, env: &Env<'_>) -> Outcome {
        for at in (self.open..self.step).rev() {
            let step = &plan.steps[usize::from(at)];
            if self.has_room(step) && self.accepts(&step.parts[0], input, row, env) {
                self.capture(&step.parts[0], step.count, row, env);
                self.open = at;
                // An absence after a count lasts from the count's last event.
                if let Some(began) = plan.steps[usize::from(self.step)].began {
                    self.registers[usize::from(began)] = Datum::Long(env.now);
                }
                if plan.is_sequence {
                    self.failed = 0;
                }
                return Outcome::Changed;
            }
        }
        Outcome::Untouched
    }

    fn taken(&self, count: Option<Count>) -> u32 {
        count.and_then(|count| self.registers[usize::from(count.register)].as_i64()).unwrap_or(0) as u32
    }

    fn has_room(&self, step: &Step) -> bool {
        step.count.is_some_and(|count| self.taken(step.count) < count.most)
    }

    /// A bit for each step at which it could take an event.
    pub fn occupied(&self, plan: &Pattern) -> u64 {
        let collecting = (self.open..self.step).filter(|&at| self.has_room(&plan.steps[usize::from(at)]));
        collecting.fold(1 << self.step, |steps, at| steps | 1 << at)
    }

    /// Gives up the steps that are `taken`, and returns those that it keeps.
    pub fn yield_steps(&mut self, plan: &Pattern, taken: u64) -> u64 {
        if taken >> self.step & 1 != 0 {
            self.failed = u16::MAX;
        }
        while self.open < self.step && taken >> self.open & 1 != 0 {
            self.open += 1;
        }
        self.occupied(plan) & !taken
    }

    /// Returns how many events the part has now.
    #[inline]
    fn capture(&mut self, part: &StepPart, count: Option<Count>, row: &Row, env: &Env<'_>) -> u32 {
        let before = self.taken(count);
        for capture in &part.captures {
            let register = usize::from(capture.register);
            match capture.which {
                Which::Nth(number) if number != before => continue,
                Which::Latest(depth @ 2..) => self.registers[register..][..depth.into()].rotate_right(1),
                Which::All => {
                    append(&mut self.registers[register], &row[usize::from(capture.column)], env);
                    continue;
                }
                _ => {}
            }
            self.registers[register] = row[usize::from(capture.column)].clone();
        }
        if let Some(count) = count {
            self.registers[usize::from(count.register)] = Datum::Long(i64::from(before) + 1);
        }
        self.started = self.started.min(env.now);
        before + 1
    }

    pub fn size_bytes(&self) -> usize {
        size_of::<Self>() + size_of_cells(&self.registers) - 16 * self.registers.len().min(4)
    }
}

#[inline(never)]
fn append(list: &mut Datum, value: &Datum, env: &Env<'_>) {
    let mut values = if let Datum::Collection(values) = std::mem::take(list) { values } else { empty_list() };
    env.meter.store(value.size_bytes());
    Arc::make_mut(&mut values).push(value.clone());
    *list = if values.is_within_limits() { Datum::Collection(values) } else { too_large() };
}
