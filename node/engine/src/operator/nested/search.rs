//! Backtracks through the log: to add the earlier rounds of closures to what the joins have found, and to
//! look for what a `not` forbids.
//!
//! It works from the latest event backwards. Each step takes a continuation, which returns true to end the
//! whole search.

use std::ops::Range;

use dunlin_plan::nested::{Nested, Node, NodeKind, Selection, Summary, members};
use dunlin_plan::{Datum, Pick, Retraction};

use super::Log;
use super::binding::{Binding, Bound, Round, TOP};
use crate::eval::Env;
use crate::operator::aggregate::Accumulator;
use crate::rows::{Row, time_of};

/// Two for each variable, and one for the summaries.
pub(super) const MAX_SLOTS: usize = 2 * Nested::MAX_VARIABLES + 1;
/// The search recurses for each event of a match. With less stack left than the first, it goes on in a new piece.
const STACK_MARGIN_BYTES: usize = 128 << 10;
const STACK_PIECE_BYTES: usize = 2 << 20;

type Then<'a> = &'a mut dyn FnMut(&mut Binding) -> bool;

pub(super) struct Search<'a> {
    pub plan: &'a Nested,
    pub log: &'a Log,
    pub env: &'a Env<'a>,
}

impl Search<'_> {
    /// Visits every match, negations aside, whose closures end in the given events.
    pub fn complete(
        &self,
        skeleton: impl Iterator<Item = (usize, u64)>,
        oldest: u64,
        visit: &mut dyn FnMut(&mut Binding),
    ) {
        let mut binding = Binding::default();
        for (variable, number) in skeleton {
            let mut round = TOP;
            for &closure in &self.plan.variables[variable].closures {
                let known = binding.rounds_of(closure, round).next();
                round = known.unwrap_or_else(|| binding.open_round(closure, round));
            }
            binding.events.push(Bound { number, variable, round });
        }
        if !self.may_be_selected(&binding) {
            return;
        }
        self.extend(std::slice::from_ref(&self.plan.root), true, TOP, oldest, &mut binding, &mut |binding| {
            if self.is_selected(binding) && self.satisfies_the_rest(binding) {
                visit(binding);
            }
            false
        });
    }

    /// Adds earlier rounds to the closures among `nodes`, which have their last. None starts before `from`.
    fn extend(
        &self,
        nodes: &[Node],
        is_seq: bool,
        round: Round,
        from: u64,
        binding: &mut Binding,
        then: Then<'_>,
    ) -> bool {
        let Some((node, rest)) = nodes.split_first() else { return then(binding) };
        let Some((_, last)) = binding.span(node.positives, round) else {
            return self.extend(rest, is_seq, round, from, binding, then);
        };
        let then: Then<'_> = &mut |binding| {
            self.extend(rest, is_seq, round, if is_seq { last + 1 } else { from }, binding, then)
        };
        match &node.kind {
            NodeKind::Event(_) | NodeKind::Not(_) => then(binding),
            NodeKind::Seq(nodes) => self.extend(nodes, true, round, from, binding, then),
            NodeKind::And(nodes) | NodeKind::Or(nodes) => {
                self.extend(nodes, false, round, from, binding, then)
            }
            NodeKind::Closure(closure, inner) => {
                let last = binding.rounds_of(*closure, round).next().unwrap_or(round);
                self.extend(std::slice::from_ref(inner), true, last, from, binding, &mut |binding| {
                    self.repeat(node, round, from, binding, then)
                })
            }
        }
    }

    /// Goes on with the rounds that a closure has, and then with one more before them.
    fn repeat(&self, node: &Node, round: Round, from: u64, binding: &mut Binding, then: Then<'_>) -> bool {
        let first = binding.span(node.positives, round).map_or(from, |(first, _)| first);
        then(binding) || self.add_round(node, round, from..first, binding, then)
    }

    fn add_round(
        &self,
        node: &Node,
        round: Round,
        numbers: Range<u64>,
        binding: &mut Binding,
        then: Then<'_>,
    ) -> bool {
        let NodeKind::Closure(closure, inner) = &node.kind else { return false };
        let (from, later) = (numbers.start, binding.span(node.positives, round).map(|(first, _)| first));
        let earlier = binding.open_round(*closure, round);
        let is_over = self.find(inner, earlier, numbers, binding, &mut |binding| {
            later.is_none_or(|later| self.may_follow(inner, earlier, later, binding))
                && self.repeat(node, round, from, binding, then)
        });
        binding.rounds.pop();
        is_over
    }

    /// Binds all of `node` to events among `numbers`, in every way.
    fn find(
        &self,
        node: &Node,
        round: Round,
        numbers: Range<u64>,
        binding: &mut Binding,
        then: Then<'_>,
    ) -> bool {
        match &node.kind {
            NodeKind::Event(variable) => self.find_event(*variable, round, numbers, binding, then),
            NodeKind::Seq(nodes) => self.find_all(nodes, true, round, numbers, binding, then),
            NodeKind::And(nodes) => self.find_all(nodes, false, round, numbers, binding, then),
            NodeKind::Or(nodes) => {
                nodes.iter().any(|node| self.find(node, round, numbers.clone(), binding, then))
            }
            NodeKind::Not(_) => then(binding),
            NodeKind::Closure(..) => self.add_round(node, round, numbers, binding, then),
        }
    }

    fn find_event(
        &self,
        variable: usize,
        round: Round,
        mut numbers: Range<u64>,
        binding: &mut Binding,
        then: Then<'_>,
    ) -> bool {
        let is_positive = self.plan.root.positives >> variable & 1 != 0;
        if is_positive && self.plan.selection == Selection::Strict && !self.plan.has_conjunction {
            numbers.start = numbers.start.max(numbers.end.saturating_sub(1));
        }
        for number in self.log.of_variable(variable, numbers).rev() {
            self.env.meter.work(binding.events.len());
            let bound = Bound { number, variable, round };
            if binding.has(number) || !self.admits(bound, binding) {
                continue;
            }
            binding.events.push(bound);
            let is_over = stacker::maybe_grow(STACK_MARGIN_BYTES, STACK_PIECE_BYTES, || then(binding));
            binding.events.pop();
            if is_over || is_positive && self.cannot_be_passed_over(variable) {
                return is_over;
            }
        }
        false
    }

    fn find_all(
        &self,
        nodes: &[Node],
        is_seq: bool,
        round: Round,
        numbers: Range<u64>,
        binding: &mut Binding,
        then: Then<'_>,
    ) -> bool {
        let Some((node, earlier)) = nodes.split_last() else { return then(binding) };
        self.find(node, round, numbers.clone(), binding, &mut |binding| {
            let first = binding
                .span(node.positives, round)
                .filter(|_| is_seq)
                .map_or(numbers.end, |(first, _)| first);
            self.find_all(earlier, is_seq, round, numbers.start..first, binding, then)
        })
    }

    /// Whether nothing that a `not` forbids has come where it stands in a whole match.
    pub fn has_nothing_negated(&self, binding: &mut Binding) -> bool {
        let Some((first, last)) = binding.span(u32::MAX, TOP) else { return true };
        let (start, end) = (self.log.get(first).time, self.log.get(last).time);
        let from = self.log.first_since(end.saturating_sub(self.plan.within));
        let to = self.log.first_since(start.saturating_add(self.plan.within).saturating_add(1));
        self.is_clear(&self.plan.root, TOP, from..to, binding)
    }

    /// `gap` lies between whatever must come before `node` and whatever must come after.
    fn is_clear(&self, node: &Node, round: Round, gap: Range<u64>, binding: &mut Binding) -> bool {
        let in_turn: Vec<(&Node, Round)> = match &node.kind {
            NodeKind::Event(_) => return true,
            NodeKind::Not(inner) => {
                let is_match: Then<'_> = &mut |binding| self.is_clear(inner, round, gap.clone(), binding);
                return !self.find(inner, round, gap.clone(), binding, is_match);
            }
            NodeKind::And(nodes) => {
                return nodes.iter().all(|node| self.is_clear(node, round, gap.clone(), binding));
            }
            NodeKind::Or(nodes) => nodes
                .iter()
                .filter(|node| binding.span(node.positives, round).is_some())
                .map(|node| (node, round))
                .collect(),
            NodeKind::Seq(nodes) => nodes.iter().map(|node| (node, round)).collect(),
            NodeKind::Closure(_, inner) if matches!(inner.kind, NodeKind::Event(_)) => return true,
            NodeKind::Closure(closure, inner) => {
                let mut rounds: Vec<_> =
                    binding.rounds_of(*closure, round).map(|round| (&**inner, round)).collect();
                rounds.sort_by_key(|&(_, round)| binding.span(inner.positives, round));
                rounds
            }
        };
        let spans: Vec<_> =
            in_turn.iter().map(|&(node, round)| binding.span(node.positives, round)).collect();
        in_turn.iter().enumerate().all(|(at, &(node, round))| {
            let from = spans[..at].iter().flatten().last().map_or(gap.start, |(_, last)| last + 1);
            let to = spans[at + 1..].iter().flatten().next().map_or(gap.end, |(first, _)| *first);
            self.is_clear(node, round, from..to, binding)
        })
    }

    pub fn summaries(&self, binding: &Binding) -> Vec<Datum> {
        let rows_of = |variable| {
            let mut numbers: Vec<_> =
                binding.events.iter().filter(|b| b.variable == variable).map(|b| b.number).collect();
            numbers.sort_unstable();
            numbers.into_iter().map(|number| &*self.log.get(number).row)
        };
        let summary = |summary: &Summary| match *summary {
            Summary::Pick(variable, pick, column) => {
                let row = match pick {
                    Pick::Nth(index) => rows_of(variable).nth(index as usize),
                    Pick::FromLast(back) => rows_of(variable).nth_back(back as usize),
                    Pick::Present | Pick::Previous | Pick::All => None,
                };
                row.map(|row| row[usize::from(column)].clone()).unwrap_or_default()
            }
            Summary::Ordinal(variable) => {
                let first =
                    binding.span(1 << variable, TOP).map(|(first, _)| self.log.ordinal_of(variable, first));
                first.map(|ordinal| Datum::Long(ordinal as i64)).unwrap_or_default()
            }
            Summary::Fold(variable, ref aggregate) => {
                let mut total = Accumulator::new(aggregate, Retraction::Never);
                for row in rows_of(variable) {
                    let value = self
                        .env
                        .scope(&[row; Nested::MAX_VARIABLES], time_of(row))
                        .value(&aggregate.argument);
                    total.change(aggregate.aggregator, &value, 1);
                }
                total.value(aggregate.aggregator)
            }
        };
        self.plan.summaries.iter().map(summary).collect()
    }

    /// The slots that `select` sees: each variable's last event, the one before, and the summaries.
    pub fn rows<'r>(&'r self, binding: &Binding, summaries: &'r Row) -> [&'r Row; MAX_SLOTS] {
        let count = self.plan.variables.len();
        let mut rows: [&Row; MAX_SLOTS] = [&[]; MAX_SLOTS];
        for variable in members(self.plan.root.positives) {
            let last = binding.latest(variable, u64::MAX);
            let before = last.and_then(|last| binding.latest(variable, last.number));
            for (slot, bound) in [(variable, last), (count + variable, before)] {
                rows[slot] = bound.map_or(&[], |bound| &self.log.get(bound.number).row);
            }
        }
        rows[2 * count] = summaries;
        rows
    }
}
