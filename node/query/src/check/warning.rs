//! Warns of state that can grow without end.

use hashbrown::HashSet;

use super::Checker;
use crate::diagnostics::Problem;
use crate::syntax::Span;
use dunlin_plan::pattern::{Role, Step, StepPart};
use dunlin_plan::{Action, Aggregator, Query, RelationKind, Source, Window};

impl Checker<'_> {
    pub(super) fn warn_of_growth(&mut self, query: &Query, span: Span) {
        let uses = |aggregator| query.select.aggregates.iter().any(|known| known.aggregator == aggregator);
        let window = query.window().or(query.inputs[0].relation.window());
        let window = window.filter(|it| !matches!(it, Window::Unique(unique) if !unique.expires));
        let keeps_totals = !query.select.aggregates.is_empty()
            && window.is_none()
            && !matches!(query.source, Source::Join(_));
        let keeps_rows =
            query.windows().any(|window| !window.has_timers() || matches!(window, Window::TimeBatch { .. }));
        let has_endless_keys = self.partition.as_ref().is_some_and(|(partition, _)| {
            partition.purge.is_none() && partition.keys.iter().any(|(_, cases)| cases[0].1.is_none())
        });
        let (message, help) = if piles_up_matches(query) {
            ("partial matches of this pattern can pile up without end", "add `within` and a time")
        } else if has_endless_keys && (keeps_totals || keeps_rows || query.waits_from_start()) {
            (
                "this query keeps state for every key of its partition, for ever",
                "put `@purge` before the partition",
            )
        } else if keeps_totals && !query.select.group_by.is_empty() {
            ("this query keeps totals for every group, for ever", "add a window, unless the groups are few")
        } else if keeps_totals && (uses(Aggregator::DistinctCount) || uses(Aggregator::UnionSet)) {
            ("this query keeps every distinct value, for ever", "add a window, unless the values are few")
        } else if keeps_totals && query.select.aggregates.iter().any(|it| keeps_values(it.aggregator)) {
            ("this query keeps the values that it has seen, for ever", "add a window")
        } else if query.windows().any(|it| matches!(it, Window::Unique(unique) if unique.limit.is_none())) {
            ("this window keeps a row for every key, for ever", "use `unique:time`, unless the keys are few")
        } else {
            return;
        };
        self.warn(*Problem::at(span, message).help(help));
    }

    pub(super) fn warn_of_growing_tables(&mut self) {
        let deletions =
            self.queries.iter().filter(|checked| matches!(checked.query.action, Action::Delete(_)));
        let mut settled: HashSet<_> = deletions.map(|checked| checked.query.target.name()).collect();
        let mut warnings = Vec::new();
        for checked in self.queries.iter().filter(|checked| matches!(checked.query.action, Action::Insert)) {
            let table = &checked.query.target;
            if matches!(&table.kind, RelationKind::Table { primary_key } if primary_key.is_empty())
                && settled.insert(table.name())
            {
                let problem = Problem::at(checked.statement, format!("{} only ever grows", table.describe()));
                warnings.push(*problem.help("give it a `@PrimaryKey`, or delete from it"));
            }
        }
        drop(settled);
        warnings.into_iter().for_each(|warning| self.warn(warning));
    }
}

fn keeps_values(aggregator: Aggregator) -> bool {
    aggregator.is_collecting() || matches!(aggregator, Aggregator::Percentile(_))
}

/// Whether, after some `every`, a match may wait for an event without a limit.
fn piles_up_matches(query: &Query) -> bool {
    let Source::Pattern(pattern) = &query.source else { return false };
    let mut later = pattern.steps.iter().skip_while(|step| step.restarts.is_empty()).skip(1);
    !pattern.is_sequence && pattern.within.is_none() && later.any(waits_without_limit)
}

/// `b=B or not B for 1 sec` does not: whatever breaks the absence is also a `b`.
fn waits_without_limit(step: &Step) -> bool {
    let present = || step.parts.iter().filter(|part| part.role == Role::Present);
    let ends_it = |absence: &StepPart| {
        let is_taken = |part: &StepPart| {
            part.input == absence.input && (part.condition.is_none() || part.condition == absence.condition)
        };
        matches!(absence.role, Role::AbsentFor(_)) && present().any(is_taken)
    };
    present().next().is_some() && !step.is_optional() && (step.needs_all || !step.parts.iter().any(ends_it))
}
