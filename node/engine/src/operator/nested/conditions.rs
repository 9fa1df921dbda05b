//! What a match must satisfy: the parts of `where`, and `match next` or `match strict`.

use dunlin_plan::nested::{Constraint, Node, NodeKind, Selection, members};

use super::binding::{Binding, Bound, Round, TOP};
use super::search::{MAX_SLOTS, Search};
use crate::rows::Row;

/// A condition, and the events that it is tested on.
struct Trial<'a> {
    constraint: &'a Constraint,
    binding: &'a Binding,
    /// Only events before this one count.
    before: u64,
    chosen: Vec<Bound>,
    rows: [&'a Row; MAX_SLOTS],
}

impl<'a> Search<'a> {
    /// Whether the condition holds for every choice of events for the variables in `open`. Where there is no
    /// choice, it does.
    fn always<'t>(&'t self, trial: &mut Trial<'t>, open: u32) -> bool {
        let binding = trial.binding;
        if let Some(variable) = members(open).next() {
            let before = trial.before;
            return binding
                .events
                .iter()
                .filter(|bound| bound.variable == variable && bound.number < before)
                .all(|bound| {
                    if !trial.chosen.iter().all(|other| binding.go_together(bound, other)) {
                        return true;
                    }
                    trial.chosen.push(*bound);
                    let holds = self.always(trial, open & (open - 1));
                    trial.chosen.pop();
                    holds
                });
        }
        self.env.meter.work(1);
        for bound in &trial.chosen {
            trial.rows[bound.variable] = &self.log.get(bound.number).row;
            if trial.constraint.previous >> bound.variable & 1 != 0 {
                let Some(previous) = binding.latest(bound.variable, bound.number.min(trial.before)) else {
                    return true;
                };
                trial.rows[self.plan.variables.len() + bound.variable] = &self.log.get(previous.number).row;
            }
        }
        self.env.scope(&trial.rows, 0).holds(&trial.constraint.test)
    }

    fn holds_with(&self, constraint: &Constraint, bound: Bound, binding: &Binding, before: u64) -> bool {
        let mut trial = Trial { constraint, binding, before, chosen: vec![bound], rows: [&[]; MAX_SLOTS] };
        self.always(&mut trial, constraint.variables & !(1 << bound.variable))
    }

    fn about(&self, variable: usize) -> impl Iterator<Item = &'a Constraint> {
        self.plan
            .conditions
            .iter()
            .filter(move |about| about.variables >> variable & 1 != 0 && !about.reads_summaries)
    }

    /// Whether one more event agrees with those that are bound, as far as can be told before the match is whole.
    pub(super) fn admits(&self, bound: Bound, binding: &Binding) -> bool {
        self.about(bound.variable)
            .filter(|about| about.is_plain())
            .all(|about| self.holds_with(about, bound, binding, u64::MAX))
    }

    /// The conditions that only a whole match can be tested by, and those that name no event.
    pub(super) fn satisfies_the_rest(&self, binding: &Binding) -> bool {
        let mut summaries = None;
        self.plan.conditions.iter().filter(|of| !of.is_plain() || of.variables == 0).all(|constraint| {
            let mut rows: [&Row; MAX_SLOTS] = [&[]; MAX_SLOTS];
            rows[2 * self.plan.variables.len()] = summaries.get_or_insert_with(|| self.summaries(binding));
            let mut trial = Trial { constraint, binding, before: u64::MAX, chosen: Vec::new(), rows };
            self.always(&mut trial, constraint.variables)
        })
    }

    pub(super) fn is_selected(&self, binding: &Binding) -> bool {
        match (self.plan.selection, binding.span(u32::MAX, TOP)) {
            (Selection::Strict, Some((first, last))) => last - first + 1 == binding.events.len() as u64,
            (Selection::Next, Some((first, _))) => {
                let mut events = binding.events.clone();
                events.sort_unstable();
                (0..events.len()).all(|at| self.is_next(events[at], (first, &events[..at]), binding))
            }
            _ => true,
        }
    }

    /// Whether the match passed over no event that could have taken the place of `bound`, or have gone on with
    /// a closure just before it. `before` are its earlier events, in order.
    fn is_next(&self, bound: Bound, (first, before): (u64, &[Bound]), binding: &Binding) -> bool {
        self.env.meter.work(1);
        let variable = &self.plan.variables[bound.variable];
        let is_own_closure = |other: &Bound| {
            let shares = self.plan.variables[other.variable]
                .closures
                .iter()
                .any(|one| variable.closures.contains(one));
            shares && !binding.go_together(&bound, other)
        };
        let must_precede =
            |other: &&Bound| variable.after >> other.variable & 1 != 0 || is_own_closure(other);
        let Some(&earlier) = before.iter().rfind(must_precede) else {
            return !self.passes_over(bound, first, bound.number, binding);
        };
        let passes_over = |like| self.passes_over(like, earlier.number, bound.number, binding);
        !(passes_over(bound) || self.plan.variables[earlier.variable].is_repeated && passes_over(earlier))
    }

    /// Whether a free event between two others could stand where `like` does, given the match up to there.
    /// Equalities also look at the match's later events, so that events of another key never count.
    fn passes_over(&self, like: Bound, after: u64, before: u64, binding: &Binding) -> bool {
        self.log.of_variable(like.variable, after + 1..before).any(|number| {
            self.env.meter.work(binding.events.len());
            let fits = |about: &Constraint| {
                let seen = if about.is_tie() { u64::MAX } else { number };
                self.holds_with(about, Bound { number, ..like }, binding, seen)
            };
            !binding.has(number) && self.about(like.variable).all(fits)
        })
    }

    /// Whether nothing but this one variable stands in a closure, so that no other can change an answer later.
    fn has_one_closure(&self) -> bool {
        self.plan.variables.iter().filter(|variable| !variable.closures.is_empty()).count() == 1
    }

    /// Whether `match next` needs every event that a closure of this variable admits.
    pub(super) fn cannot_be_passed_over(&self, variable: usize) -> bool {
        self.plan.selection == Selection::Next
            && self.plan.variables[variable].is_repeated
            && self.has_one_closure()
            && self.about(variable).all(Constraint::is_plain)
    }

    /// False only if no earlier rounds can make these events a match that `match` selects.
    pub(super) fn may_be_selected(&self, skeleton: &Binding) -> bool {
        // Without `and`, events come in the order of the text, and rounds only fit in before a closure's last.
        let variables = &self.plan.variables;
        let mut neighbours =
            skeleton.events.windows(2).filter(|pair| variables[pair[1].variable].closures.is_empty());
        match self.plan.selection {
            _ if self.plan.has_conjunction => true,
            Selection::Strict => neighbours.all(|pair| pair[0].number + 1 == pair[1].number),
            Selection::Next if self.has_one_closure() => !neighbours.any(|pair| {
                variables[pair[0].variable].is_repeated
                    && self.passes_over(pair[0], pair[0].number, pair[1].number, skeleton)
            }),
            _ => true,
        }
    }

    /// False only if no match can have this round of a closure just before the event `later`. This keeps the
    /// search from trying every subset where few can match.
    pub(super) fn may_follow(&self, inner: &Node, round: Round, later: u64, binding: &Binding) -> bool {
        let (plan, last) = (self.plan, binding.span(inner.positives, round).map_or(later, |(_, last)| last));
        if plan.selection == Selection::Strict && !plan.has_conjunction && last + 1 != later {
            return false;
        }
        let NodeKind::Event(variable) = inner.kind else { return true };
        let Some(next) = binding.latest(variable, later + 1) else { return true };
        let is_direct = |about: &&Constraint| about.previous == 1 << variable;
        !self.has_one_closure()
            || self
                .about(variable)
                .filter(is_direct)
                .all(|about| self.holds_with(about, next, binding, u64::MAX))
                && !(plan.selection == Selection::Next && self.passes_over(next, last, later, binding))
    }
}
