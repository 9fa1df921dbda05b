//! Patterns and sequences, as one list of partial matches that every event visits.

use std::cmp::Reverse;
use std::mem::take;

use dunlin_plan::Datum;
use dunlin_plan::pattern::{Pattern, Role, Step, StepPart, Which};
use dunlin_protocol::Timestamp;

use super::expr::World;
use super::{Row, time_of};

pub struct Matcher {
    plan: Pattern,
    /// In the order in which they have reached their steps.
    partials: Vec<Partial>,
    /// How many matches wait for their first event. They take it after all others.
    unstarted: usize,
    /// The registers of the finished matches, until they are taken.
    pub matches: Vec<Row>,
}

#[derive(Clone, Default)]
struct Partial {
    registers: Row,
    /// When it took its first event.
    started: Option<Timestamp>,
    step: usize,
    /// By part of its step: since when it waits.
    since: Vec<Timestamp>,
    /// The counts from this step up to its own have enough events, and still take more.
    collects_from: usize,
    /// By part of its step: whether that is satisfied, once that is settled.
    parts: Vec<Option<bool>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Effect {
    None,
    Changed,
    /// This part has finished the step.
    Finished(usize),
    Broken,
}

impl Matcher {
    pub fn new(plan: &Pattern, now: Timestamp) -> Self {
        let mut matcher =
            Self { plan: plan.clone(), partials: Vec::new(), unstarted: 0, matches: Vec::new() };
        matcher.restart(&Partial::blank(plan), 0, now);
        matcher
    }

    pub fn receive(&mut self, input: u16, row: &[Datum], world: World<'_>) {
        self.drop_too_old(world.now);
        let plan = &self.plan;
        // A sequence starts again only once it is past what its `every` repeats.
        let is_repeating =
            |it: &Partial| plan.steps[it.step].repeats_from.is_some() || it.steps(plan).contains(&0);
        let may_start = !plan.is_sequence || !self.partials.iter().any(is_repeating);
        let mut moved = Vec::new();
        for mut partial in take(&mut self.partials) {
            match partial.offer(plan, input, row, world) {
                Effect::None | Effect::Changed if !plan.is_sequence => self.partials.push(partial),
                effect => moved.push((partial, effect)),
            }
        }
        let part = |effect| if let Effect::Finished(part) = effect { part } else { 0 };
        moved.sort_by_key(|(partial, effect)| (Reverse(partial.step), part(*effect)));
        if may_start && self.unstarted > 0 {
            let mut fresh = Partial::blank(plan);
            fresh.enter(plan, 0, world.now);
            let effect = fresh.offer(plan, input, row, world);
            if effect != Effect::None {
                moved.extend(vec![(fresh, effect); take(&mut self.unstarted)]);
            }
        }
        self.settle(moved, world);
    }

    fn settle(&mut self, moved: Vec<(Partial, Effect)>, world: World<'_>) {
        let (skip, before) = (self.plan.skip.clone(), self.matches.len());
        let is_matched = |matches: &[Row], partial: &Partial| {
            let key =
                |registers: &Row| skip.as_ref().map(|skip| world.scope(&[registers], 0).values(&skip.key));
            skip.is_some() && matches[before..].iter().any(|found| key(found) == key(&partial.registers))
        };
        let mut ended = Vec::new();
        for (partial, effect) in moved {
            match effect {
                Effect::Finished(_) if is_matched(&self.matches, &partial) => ended.push(partial),
                _ => self.go_on(partial, effect, world.now),
            }
        }
        let has_begun = |partial: &Partial| partial.step > 0 || partial.started.is_some();
        ended.extend(self.partials.extract_if(.., |it| has_begun(it) && is_matched(&self.matches, it)));
        for partial in ended {
            let step = &self.plan.steps[partial.step];
            if step.repeats_from == Some(0)
                && (step.restarts_on_timeout || !partial.is_too_old(&self.plan, world.now))
            {
                self.restart(&partial, 0, world.now);
            }
        }
        if self.plan.is_sequence {
            self.keep_newest_at_each_absence();
            self.keep_oldest_at_each_step();
            self.unstarted = usize::from(self.plan.tries_each_event());
        }
    }

    fn keep_newest_at_each_absence(&mut self) {
        let mut later: Vec<_> = self.partials.iter().map(|partial| partial.step).collect();
        self.partials.retain(|partial| {
            later.remove(0);
            !(waits(&self.plan.steps[partial.step]) && later.contains(&partial.step))
        });
    }

    fn keep_oldest_at_each_step(&mut self) {
        let mut taken = Vec::new();
        self.partials.retain_mut(|partial| {
            if taken.contains(&partial.step) {
                partial.parts.fill(Some(false));
            }
            while partial.collects_from < partial.step && taken.contains(&partial.collects_from) {
                partial.collects_from += 1;
            }
            let steps = partial.steps(&self.plan);
            let has_its_own = steps.iter().any(|step| !taken.contains(step));
            taken.extend(steps);
            has_its_own
        });
    }

    fn go_on(&mut self, mut partial: Partial, effect: Effect, now: Timestamp) {
        let step = &self.plan.steps[partial.step];
        match effect {
            // An event that does not fit ends a sequence, unless that waits out an absence.
            Effect::None if !waits(step) => {}
            Effect::None | Effect::Changed => self.partials.push(partial),
            Effect::Broken if partial.step == 0 && step.restarts.contains(&0) => {
                self.restart(&partial, 0, now)
            }
            Effect::Broken => {}
            Effect::Finished(_) => {
                let skipped =
                    self.plan.steps[partial.step + 1..].iter().take_while(|step| step.is_optional());
                let restarts: Vec<_> =
                    [step].into_iter().chain(skipped).flat_map(|it| it.restarts.clone()).collect();
                restarts.into_iter().for_each(|from| self.restart(&partial, from.into(), now));
                match partial.enter(&self.plan, partial.step + 1, now) {
                    true => self.partials.push(partial),
                    false => self.matches.push(partial.registers),
                }
            }
        }
    }

    /// Starts a match at the step `from`, with the events that `partial` has before that.
    fn restart(&mut self, partial: &Partial, from: usize, now: Timestamp) {
        if from == 0 && self.plan.starts_lazily {
            self.unstarted += 1;
            return;
        }
        let started = partial.started.filter(|_| from > 0);
        let mut again = Partial { started, collects_from: from, ..partial.clone() };
        again.registers[self.plan.steps[from].first_register..].fill(Datum::Null);
        again.enter(&self.plan, from, now);
        self.partials.push(again);
    }

    /// Drops those whose timing out has no other effect.
    fn drop_too_old(&mut self, now: Timestamp) {
        let plan = &self.plan;
        self.partials.retain(|it| plan.steps[it.step].restarts_on_timeout || !it.is_too_old(plan, now));
    }

    pub fn deadline(&self) -> Option<Timestamp> {
        self.partials.iter().filter_map(|partial| partial.deadline(&self.plan)).min()
    }

    pub fn fire(&mut self, world: World<'_>) {
        let now = world.now;
        self.drop_too_old(now);
        let is_due = |plan: &Pattern, it: &Partial| it.deadline(plan).is_some_and(|deadline| deadline <= now);
        while let Some(at) = self.partials.iter().position(|partial| is_due(&self.plan, partial)) {
            let (mut partial, plan) = (self.partials.remove(at), &self.plan);
            if partial.is_too_old(plan, now) {
                self.restart(&partial, 0, now);
                continue;
            }
            let (part, _) = partial.absences(plan).find(|&(_, end)| end <= now).unwrap();
            match partial.satisfy(&plan.steps[partial.step], part) {
                Effect::Changed => self.partials.insert(at, partial),
                effect => self.settle(vec![(partial, effect)], world),
            }
        }
    }
}

fn waits(step: &Step) -> bool {
    step.parts.iter().any(|part| matches!(part.role, Role::AbsentFor(_)))
}

impl Partial {
    fn blank(plan: &Pattern) -> Self {
        Self { registers: vec![Datum::Null; plan.registers], ..Self::default() }
    }

    /// Goes to the first step from `step` on that needs something. Returns false if there is none.
    fn enter(&mut self, plan: &Pattern, step: usize, now: Timestamp) -> bool {
        let Some(step) = (step..plan.steps.len()).find(|&at| !plan.steps[at].is_optional()) else {
            return false;
        };
        let parts = plan.steps[step].parts.len();
        (self.step, self.since, self.parts) = (step, vec![now; parts], vec![None; parts]);
        true
    }

    /// The first time at which it is too old.
    fn expiry(&self, plan: &Pattern) -> Option<Timestamp> {
        Some(self.started? + plan.within? + 1)
    }

    fn is_too_old(&self, plan: &Pattern, now: Timestamp) -> bool {
        self.expiry(plan).is_some_and(|expiry| expiry <= now)
    }

    /// The parts that it is waiting out, each with its end.
    fn absences(&self, plan: &Pattern) -> impl Iterator<Item = (usize, Timestamp)> {
        plan.steps[self.step].parts.iter().enumerate().filter_map(|(at, part)| match part.role {
            Role::AbsentFor(time) if self.parts[at].is_none() => Some((at, self.since[at] + time)),
            _ => None,
        })
    }

    fn deadline(&self, plan: &Pattern) -> Option<Timestamp> {
        let timeout = self.expiry(plan).filter(|_| plan.steps[self.step].restarts_on_timeout);
        self.absences(plan).map(|(_, end)| end).chain(timeout).min()
    }

    /// How many events it has for a step with a count.
    fn taken(&self, step: &Step) -> u32 {
        step.count.and_then(|count| self.registers[usize::from(count.register)].as_i64()).unwrap_or(0) as u32
    }

    /// The steps at which it could take an event, the latest first.
    fn steps(&self, plan: &Pattern) -> Vec<usize> {
        let has_room =
            |&at: &usize| plan.steps[at].count.is_some_and(|it| self.taken(&plan.steps[at]) < it.most);
        [self.step].into_iter().chain((self.collects_from..self.step).rev().filter(has_room)).collect()
    }

    fn offer(&mut self, plan: &Pattern, input: u16, row: &[Datum], world: World<'_>) -> Effect {
        if self.is_too_old(plan, world.now) {
            return Effect::None;
        }
        let fits = |registers: &[Datum], part: &StepPart| {
            let holds = |condition| world.scope(&[registers, row], time_of(row)).holds(condition);
            part.input == input && part.condition.as_ref().is_none_or(holds)
        };
        let (step, mut effect) = (&plan.steps[self.step], Effect::None);
        for (at, part) in step.parts.iter().enumerate() {
            if matches!(effect, Effect::None | Effect::Changed)
                && self.parts[at].is_none()
                && fits(&self.registers, part)
            {
                effect = self.take(plan, at, row, world.now);
            }
        }
        let mut counts = self.steps(plan).into_iter().skip(1).filter(|_| effect == Effect::None);
        let Some(at) = counts.find(|&at| fits(&self.registers, &plan.steps[at].parts[0])) else {
            return effect;
        };
        self.capture(&plan.steps[at], 0, row, world.now);
        self.collects_from = at;
        self.since.fill(world.now);
        if plan.is_sequence {
            self.parts.iter_mut().for_each(|part| *part = part.filter(|&is_satisfied| is_satisfied));
        }
        Effect::Changed
    }

    fn take(&mut self, plan: &Pattern, part: usize, row: &[Datum], now: Timestamp) -> Effect {
        let step = &plan.steps[self.step];
        match step.parts[part].role {
            Role::Present => {}
            Role::AbsentFor(_) if self.step == 0 && (!plan.is_sequence || step.repeats_from.is_some()) => {
                self.since[part] = now;
                return Effect::Changed;
            }
            _ => {
                self.parts[part] = Some(false);
                let is_hopeless =
                    step.needs_all || plan.is_sequence || self.parts.iter().all(|it| *it == Some(false));
                let takes_one_more = self.step == 0 && step.restarts.contains(&0);
                return if is_hopeless && !takes_one_more { Effect::Broken } else { Effect::Changed };
            }
        }
        self.capture(step, part, row, now);
        self.collects_from = self.step;
        match step.count {
            Some(count) if self.taken(step) < count.least => Effect::Changed,
            Some(_) => Effect::Finished(0),
            None => self.satisfy(step, part),
        }
    }

    fn satisfy(&mut self, step: &Step, part: usize) -> Effect {
        self.parts[part] = Some(true);
        let mut parts = step.parts.iter().zip(&self.parts);
        if step.needs_all && parts.any(|(part, state)| part.role != Role::Absent && *state != Some(true)) {
            return Effect::Changed;
        } else if step.needs_all && self.parts.contains(&Some(false)) {
            return Effect::Broken;
        }
        self.collects_from = self.step + 1;
        Effect::Finished(part)
    }

    fn capture(&mut self, step: &Step, part: usize, row: &[Datum], now: Timestamp) {
        let earlier = self.taken(step);
        for capture in &step.parts[part].captures {
            let (register, value) = (usize::from(capture.register), row[usize::from(capture.column)].clone());
            match capture.which {
                Which::Nth(number) if number == earlier => self.registers[register] = value,
                Which::Nth(_) => {}
                Which::All => {
                    let earlier = self.registers[register].as_list().into_iter().flatten().cloned();
                    self.registers[register] = Datum::list_of(earlier.chain([value])).unwrap();
                }
                Which::Latest(depth) => {
                    self.registers.remove(register + usize::from(depth) - 1);
                    self.registers.insert(register, value);
                }
            }
        }
        if let Some(count) = step.count {
            self.registers[usize::from(count.register)] = Datum::Long(i64::from(earlier) + 1);
        }
        self.started.get_or_insert(now);
    }
}
