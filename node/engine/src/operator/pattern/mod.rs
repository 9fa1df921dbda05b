//! SiddhiQL's patterns and sequences.
//!
//! An event is first offered to the partial matches that it could touch, and only then do those that it
//! has moved go on, so that no match takes one event at two steps. Where a step requires an equality with
//! an earlier event, matches wait under that value, and other events never see them.

mod partial;
mod skip;
mod waits;

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::BinaryHeap;

use dunlin_plan::Datum;
use dunlin_plan::pattern::Pattern;
use dunlin_protocol::Timestamp;
use hashbrown::HashMap;
use hashbrown::hash_map::EntryRef;
use smallvec::SmallVec;

pub(crate) use self::partial::{Outcome, Partial, Precedence, expiry};
use super::select::{Selector, Waits};
use crate::eval::Env;
use crate::physical::needs::Need;
use crate::rows::NEVER;
use crate::rows::{Kind, Row, time_of};
use crate::state::{Matches, StateMismatch};

/// What a match takes besides itself: its key, its alarm, and its share of the lists.
pub(crate) const FILING_BYTES: usize = 64;

/// The matches that an event has taken out of their places.
pub(crate) type Moved = Vec<(Partial, Outcome)>;

/// What it takes to note that a match waits.
type WaitRecorder<'a> = (&'a Env<'a>, (&'a [Need], &'a mut Waits));

/// Each list of matches is in the order of their numbers.
#[derive(Debug, Default)]
pub(crate) struct PatternState {
    unkeyed: Vec<Partial>,
    /// Boxed, since a partition may hold millions of states that need none of it.
    filed: Option<Box<Filed>>,
    numbered: u64,
    /// Matches that have no event yet, and so need no room.
    starters: u32,
}

#[derive(Debug, Default)]
struct Filed {
    /// Most keys have one match, which then lies in the table itself.
    keyed: HashMap<Datum, SmallVec<[Partial; 1]>>,
    /// The number and key of a match. It may have moved on since.
    alarms: BinaryHeap<Reverse<(Timestamp, u64, Option<Datum>)>>,
}

impl PatternState {
    pub fn new(plan: &Pattern, env: &Env<'_>) -> Self {
        let mut state = Self::default();
        state.restart(plan, &Partial::new(plan), 0, (env, (&[], &mut Vec::new())));
        state
    }

    /// It leaves out the matches that only wait to be swept.
    pub fn save(&self, plan: &Pattern, now: Timestamp) -> Matches {
        let mut partials: Vec<_> = self.partials().filter(|partial| partial.matters(plan, now)).collect();
        partials.sort_unstable_by_key(|partial| partial.number);
        Matches { starters: self.starters, partials: partials.into_iter().map(Partial::save).collect() }
    }

    pub fn load(plan: &Pattern, saved: &Matches, env: &Env<'_>) -> Result<Self, StateMismatch> {
        let mut state = Self { starters: saved.starters, ..Self::default() };
        for partial in &saved.partials {
            state.place(plan, Partial::load(plan, partial)?, (env, (&[], &mut Vec::new())));
        }
        Ok(state)
    }

    pub fn receive(
        &mut self,
        plan: &Pattern,
        (input, row): (u16, &Row),
        moved: &mut Moved,
        out: &mut Selector<'_>,
    ) {
        let env = out.env;
        let entrance = &plan.entrances[usize::from(input)];
        let holds_up = |partial: &Partial| env.now < partial.expiry(plan) && holds_up_start(plan, partial);
        let is_blocked = plan.is_sequence && self.unkeyed.iter().any(holds_up);
        let outcome = Cell::new(Outcome::Untouched);
        // A match that takes its first event and stays in its place may now time out before its alarm.
        let hastened = RefCell::new(Vec::new());
        let leaves = |partial: &mut Partial| {
            let started = partial.started;
            outcome.set(partial.offer(plan, input, row, env));
            if partial.started != started && outcome.get() == Outcome::Changed {
                hastened.borrow_mut().push(Reverse((partial.alarm(plan), partial.number, partial.key(plan))));
            }
            plan.is_sequence || !matches!(outcome.get(), Outcome::Untouched | Outcome::Changed)
        };
        if entrance.reaches_unkeyed {
            env.meter.work(self.unkeyed.len());
            self.unkeyed.extract_if(.., leaves).for_each(|partial| moved.push((partial, outcome.get())));
        }
        if let Some(filed) = &mut self.filed {
            for (at, &column) in entrance.key_columns.iter().enumerate() {
                let key = &row[usize::from(column)];
                let is_new = entrance.key_columns[..at].iter().all(|&other| row[usize::from(other)] != *key);
                if is_new && let EntryRef::Occupied(mut list) = filed.keyed.entry_ref(key) {
                    env.meter.work(list.get().len());
                    list.get_mut()
                        .drain_filter(leaves)
                        .for_each(|partial| moved.push((partial, outcome.get())));
                    if list.get().is_empty() {
                        list.remove();
                    }
                }
            }
        }
        for alarm in hastened.into_inner().into_iter().filter(|alarm| alarm.0.0 != NEVER) {
            self.filed.get_or_insert_default().alarms.push(alarm);
        }
        if moved.len() > 1 {
            let part = |outcome| if let Outcome::Advanced(part) = outcome { part } else { 0 };
            moved.sort_by_key(|(partial, outcome)| partial.precedence(part(*outcome)));
        }
        if entrance.can_start && !is_blocked {
            self.start(plan, (input, row), env, moved);
        }
        self.settle(plan, moved.drain(..), time_of(row), out);
    }

    /// Lets the matches go on that one event or timer has moved.
    #[inline]
    fn settle(
        &mut self,
        plan: &Pattern,
        moved: impl IntoIterator<Item = (Partial, Outcome)>,
        ts: Timestamp,
        out: &mut Selector<'_>,
    ) {
        match &plan.skip {
            Some(skip) => self.go_on_skipping((plan, skip), moved, ts, out),
            None => moved
                .into_iter()
                .for_each(|(partial, outcome)| _ = self.go_on(plan, partial, outcome, ts, out)),
        }
        if plan.is_sequence {
            self.thin_out(plan, out.env.now);
        }
    }

    fn start(&mut self, plan: &Pattern, (input, row): (u16, &Row), env: &Env<'_>, moved: &mut Moved) {
        if self.starters == 0 {
            return;
        }
        let mut partial = Partial::new(plan);
        partial.enter(plan, 0, env.now);
        let outcome = partial.offer(plan, input, row, env);
        if outcome != Outcome::Untouched {
            env.meter.work(self.starters as usize);
            moved
                .extend(std::iter::repeat_n((partial, outcome), std::mem::take(&mut self.starters) as usize));
        }
    }

    /// A sequence holds one match at each step: the oldest, or the newest where an absence is waited out.
    fn thin_out(&mut self, plan: &Pattern, now: Timestamp) {
        self.unkeyed.retain(|partial| now < partial.expiry(plan));
        let mut waited_at = 0u64;
        for at in (0..self.unkeyed.len()).rev() {
            let step = self.unkeyed[at].step;
            if waited_at >> step & 1 != 0 {
                self.unkeyed.remove(at);
            }
            waited_at |= u64::from(plan.steps[usize::from(step)].began.is_some()) << step;
        }
        let mut taken = 0;
        self.unkeyed.retain_mut(|partial| {
            let kept = partial.yield_steps(plan, taken);
            taken |= kept;
            kept != 0
        });
        self.starters = usual_starters(plan);
    }

    /// Returns whether the match is whole.
    fn go_on(
        &mut self,
        plan: &Pattern,
        mut partial: Partial,
        outcome: Outcome,
        ts: Timestamp,
        out: &mut Selector<'_>,
    ) -> bool {
        let (env, step) = (out.env, &plan.steps[usize::from(partial.step)]);
        match outcome {
            Outcome::Untouched if step.began.is_some() => self.place(plan, partial, (env, out.waits())),
            Outcome::Untouched => {}
            Outcome::Changed => self.place(plan, partial, (env, out.waits())),
            Outcome::TimedOut if step.restarts_on_timeout => {
                self.restart(plan, &partial, 0, (env, out.waits()))
            }
            Outcome::Broken if partial.step == 0 && step.restarts.contains(&0) => {
                self.restart(plan, &partial, 0, (env, out.waits()))
            }
            Outcome::TimedOut | Outcome::Broken => {}
            Outcome::Advanced(_) => {
                out.note_advance(partial.step);
                let next = usize::from(partial.step) + 1;
                let skipped = plan.steps[next..].iter().take_while(|step| step.is_optional());
                for &from in [step].into_iter().chain(skipped).flat_map(|step| &step.restarts) {
                    self.restart(plan, &partial, from, (env, out.waits()));
                }
                if partial.enter(plan, next, env.now) {
                    self.place(plan, partial, (env, out.waits()));
                } else {
                    out.select(Kind::Current, &[&partial.registers], ts);
                    out.end();
                    return true;
                }
            }
        }
        false
    }

    fn restart(
        &mut self,
        plan: &Pattern,
        partial: &Partial,
        from: u16,
        (env, (needs, waits)): WaitRecorder<'_>,
    ) {
        if from == 0 && plan.starts_lazily {
            self.starters = self.starters.saturating_add(1);
            waits::note_start(plan, needs, waits);
        } else if !env.is_flush {
            let mut again = partial.again_from(plan, from);
            again.enter(plan, from.into(), env.now);
            self.place(plan, again, (env, (needs, waits)));
        }
    }

    fn place(&mut self, plan: &Pattern, mut partial: Partial, (env, (needs, waits)): WaitRecorder<'_>) {
        waits::note(&partial, needs, env, waits);
        env.meter.store(FILING_BYTES + partial.size_bytes());
        self.numbered += 1;
        partial.number = self.numbered;
        let (key, alarm) = (partial.key(plan), partial.alarm(plan));
        if alarm != NEVER {
            self.filed.get_or_insert_default().alarms.push(Reverse((alarm, partial.number, key.clone())));
        }
        match key {
            Some(key) => self.filed.get_or_insert_default().keyed.entry(key).or_default().push(partial),
            None if self.unkeyed.capacity() == 0 => self.unkeyed = vec![partial],
            None => self.unkeyed.push(partial),
        }
    }

    #[inline]
    pub fn deadline(&self) -> Timestamp {
        self.filed.as_ref().and_then(|filed| filed.alarms.peek()).map_or(NEVER, |alarm| alarm.0.0)
    }

    /// It leaves a live alarm on top, so that the next timer is the same as after a snapshot, which has no others.
    pub fn fire(&mut self, plan: &Pattern, out: &mut Selector<'_>) {
        let now = out.env.now;
        while let Some(Filed { keyed, alarms }) = self.filed.as_deref_mut()
            && let Some(Reverse((time, number, key))) = alarms.pop()
        {
            let list = match &key {
                Some(key) => keyed.get_mut(key).map_or(&mut [][..], |list| list),
                None => &mut self.unkeyed,
            };
            let Ok(at) = list.binary_search_by_key(&number, |partial| partial.number) else { continue };
            if time > now && time == list[at].alarm(plan) {
                return alarms.push(Reverse((time, number, key)));
            }
            let outcome = if time > now { Outcome::Untouched } else { list[at].ring(plan, now) };
            if let Outcome::Untouched | Outcome::Changed = outcome {
                let next = list[at].alarm(plan);
                alarms.extend((next != NEVER).then_some(Reverse((next, number, key))));
                continue;
            }
            let partial = match key.as_ref().map(|key| keyed.entry_ref(key)) {
                Some(EntryRef::Occupied(list)) if list.get().len() == 1 => list.remove().remove(at),
                Some(EntryRef::Occupied(mut list)) => list.get_mut().remove(at),
                _ => self.unkeyed.remove(at),
            };
            self.settle(plan, [(partial, outcome)], now, out);
        }
    }

    /// Drops the matches that are too old. Returns whether any is left that can become so.
    pub fn sweep(&mut self, plan: &Pattern, now: Timestamp) -> bool {
        let mut has_more = false;
        let mut matters = |partial: &Partial| {
            let matters = partial.matters(plan, now);
            has_more |= matters && partial.started != NEVER;
            matters
        };
        self.unkeyed.retain(&mut matters);
        self.unkeyed.shrink_to(4 * self.unkeyed.len());
        if let Some(filed) = &mut self.filed {
            filed.keyed.retain(|_, list| {
                list.retain(|partial| matters(partial));
                if list.capacity() > 8 * list.len() {
                    list.shrink_to_fit();
                }
                !list.is_empty()
            });
            filed.keyed.shrink_to(4 * filed.keyed.len() + 16);
        }
        has_more
    }

    pub fn partials(&self) -> impl Iterator<Item = &Partial> {
        self.unkeyed.iter().chain(self.filed.iter().flat_map(|filed| filed.keyed.values().flatten()))
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        self.unkeyed.is_empty()
            && self.starters == 1
            && self.filed.as_ref().is_none_or(|filed| filed.keyed.is_empty())
    }

    /// What only waits to be swept does not count, so the size does not depend on when that happens.
    pub fn size_bytes(&self, plan: &Pattern, now: Timestamp) -> usize {
        let bytes = |partial: &Partial| FILING_BYTES + partial.size_bytes();
        self.partials().filter(|partial| partial.matters(plan, now)).map(bytes).sum()
    }
}

/// Whether a sequence is still within what its `every` repeats.
fn holds_up_start(plan: &Pattern, partial: &Partial) -> bool {
    plan.steps[usize::from(partial.step)].repeats_from.is_some() || partial.occupied(plan) & 1 != 0
}

/// How many matches without an event a sequence has between two events.
fn usual_starters(plan: &Pattern) -> u32 {
    plan.tries_each_event().into()
}
