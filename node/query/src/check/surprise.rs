//! Warns of queries that are sound, but silently match less or more than most people mean.

use dunlin_plan::nested::{Selection, members};
use dunlin_plan::pattern::{Role, Step, StepPart};
use dunlin_plan::{Datum, Expr, Function, PartitionKey, Query, Relation, RelationKind, Source, library};
use dunlin_protocol::Type;

use super::Checker;
use crate::diagnostics::Problem;
use crate::syntax::Span;
use crate::syntax::ast::{self, ExprKind, FromClause, Reference};

/// Ranges with more bounds are not searched for a gap, which keeps checking linear.
const MAX_BOUNDS: usize = 256;

impl Checker<'_> {
    pub(super) fn warn_of_surprises(&mut self, query: &ast::Query<'_>, plan: &mut Query) {
        let mut problems = Vec::new();
        problems.extend(self.stream_without_key(query, plan));
        problems.extend(closure_under_any(query, plan));
        problems.extend(count_without_index(query));
        problems.extend(absence_that_ends_every(query, plan));
        problems.extend(window_with_itself(query, plan));
        let mut doubt = None;
        plan.rewrite(&mut |expr| {
            if let (None, Expr::Call(Function::Library(place), arguments)) = (&doubt, &*expr) {
                doubt = library::get(*place).and_then(|entry| entry.doubt(arguments));
            }
        });
        problems.extend(doubt.map(|doubt| Problem::at(query.span, doubt)));
        problems.into_iter().for_each(|problem| self.warn(*problem));
    }

    fn stream_without_key(&self, query: &ast::Query<'_>, plan: &Query) -> Option<Box<Problem>> {
        let (partition, _) = self.partition.as_ref()?;
        let has_no_key = |stream: &&Relation| {
            matches!(stream.kind, RelationKind::Defined | RelationKind::Implied)
                && partition.keys.iter().all(|(keyed, _)| keyed.name() != stream.name())
        };
        let name = plan.inputs.iter().map(|input| &*input.relation).find(has_no_key)?.name();
        let source = query.input.sources().into_iter().find(|source| source.name.text == name)?;
        let message = format!(
            "`{name}` has no key here, so its events reach every key that has come, and no later one"
        );
        Some(Problem::at(source.name.span, message).help(format!("add `… of {name}` to `partition with`")))
    }

    pub(super) fn warn_of_gap(&mut self, (stream, ranges): (&Relation, &PartitionKey), span: Span) {
        if let Some((column, value)) = gap(stream, ranges) {
            let name = &stream.schema.attributes[usize::from(column)].name;
            let message = format!("these ranges have a gap: an event whose `{name}` is {value} is dropped");
            self.warn(*Problem::at(span, message).help("close the gap, or give it a range of its own"));
        }
    }
}

fn closure_under_any(query: &ast::Query<'_>, plan: &Query) -> Option<Box<Problem>> {
    let (FromClause::Nested(text), Source::Nested(nested)) = (&query.input, &plan.source) else {
        return None;
    };
    let repeats = members(nested.root.positives).any(|at| !nested.variables[at].closures.is_empty());
    (repeats && nested.selection == Selection::Any).then(|| {
        Problem::at(
            text.root.span,
            "under `match any`, a closure matches every subset of its events: 1,023 for ten",
        )
        .help("`match next` passes over no event that fits")
    })
}

fn count_without_index(query: &ast::Query<'_>) -> Option<Box<Problem>> {
    fn find<'a>(expr: &ast::Expr<'a>, counted: &[&str]) -> Option<(Span, &'a str, &'a str)> {
        match expr.kind {
            ExprKind::Reference(Reference { owner: Some(owner), pick: None, name }) => {
                counted.contains(&owner.text).then_some((expr.span, owner.text, name.text))
            }
            // These take all of its events.
            ExprKind::Call(ref call)
                if call.namespace.is_some_and(|it| it.text == "list")
                    || call.name.text.starts_with("group") =>
            {
                None
            }
            _ => expr.kind.operands().iter().find_map(|operand| find(operand, counted)),
        }
    }
    let FromClause::Pattern(pattern) = &query.input else { return None };
    let counted = pattern.root.counted_names();
    let (span, event, name) = query.select.columns.iter().find_map(|(column, _)| find(column, &counted))?;
    let problem = Problem::at(
        span,
        format!("`{event}` can be several events, and this is only the last one's `{name}`"),
    );
    Some(problem.help(format!(
        "say which: `{event}[0].{name}`, `{event}[last].{name}` or `list:collect({event}.{name})`"
    )))
}

fn absence_that_ends_every(query: &ast::Query<'_>, plan: &Query) -> Option<Box<Problem>> {
    let (FromClause::Pattern(text), Source::Pattern(pattern)) = (&query.input, &plan.source) else {
        return None;
    };
    let can_break = |(at, step): (usize, &Step)| {
        let breaks = |part: &StepPart| part.role == Role::Absent || at > 0 && part.role != Role::Present;
        let is_alone = at == 0 && step.restarts.contains(&0);
        step.repeats_from == Some(0) && step.needs_all && !is_alone && step.parts.iter().any(breaks)
    };
    (!pattern.is_sequence && pattern.steps.iter().enumerate().any(can_break)).then(|| {
        Problem::at(
            text.root.span,
            "once an event breaks this absence, `every` never starts the pattern again",
        )
        .help("repeat only the first event: `every a=A -> not B for 1 min`")
    })
}

fn window_with_itself(query: &ast::Query<'_>, plan: &Query) -> Option<Box<Problem>> {
    let (FromClause::Join(text), Some(idle)) = (&query.input, plan.idle_side()) else { return None };
    let [new, old] =
        [1 - idle, idle].map(|side| text.sides[side].alias.unwrap_or(text.sides[side].name).text);
    let message = format!(
        "in a join of a window with itself, the row that comes or goes is always `{new}`, and never `{old}`"
    );
    Some(Problem::at(text.span, message).help("to say so, write `unidirectional` after that side"))
}

/// A column, and a value of it that lies in no range but between two. Only ranges over one column are judged.
fn gap(stream: &Relation, ranges: &PartitionKey) -> Option<(u16, f64)> {
    let (mut columns, mut bounds) = (Vec::new(), Vec::new());
    for (condition, _) in ranges.iter() {
        columns.extend(condition.columns());
        condition.any(&mut |expr| {
            bounds.extend(if let Expr::Constant(bound) = expr { bound.as_f64() } else { None });
            false
        });
    }
    columns.dedup();
    let ([column], ..=MAX_BOUNDS) = (&columns[..], bounds.len()) else { return None };
    bounds.sort_by(f64::total_cmp);
    let mut probes: Vec<_> = match stream.schema.attributes[usize::from(*column)].ty {
        Type::Int | Type::Long => {
            bounds.iter().flat_map(|it| [it.ceil() - 1.0, it.floor(), it.floor() + 1.0]).collect()
        }
        _ => {
            let outer = bounds.iter().flat_map(|it| [it - 1.0, *it, it + 1.0]);
            outer.chain(bounds.windows(2).map(|pair| pair[0].midpoint(pair[1]))).collect()
        }
    };
    probes.sort_by(f64::total_cmp);
    let is_covered =
        |probe| ranges.iter().try_fold(false, |any, (condition, _)| Some(any | holds(condition, probe)?));
    let covered = probes.iter().map(|&probe| is_covered(probe)).collect::<Option<Vec<_>>>()?;
    let mut between = covered.iter().position(|&it| it)?..covered.iter().rposition(|&it| it)?;
    between.find(|&at| !covered[at]).map(|at| (*column, probes[at]))
}

/// None unless the condition only compares the column with constants.
fn holds(condition: &Expr, value: f64) -> Option<bool> {
    let number = |side: &Expr| match side {
        Expr::Constant(constant) => Datum::as_f64(constant),
        Expr::Widen(_, narrow) => matches!(**narrow, Expr::Field(_)).then_some(value),
        other => matches!(other, Expr::Field(_)).then_some(value),
    };
    match condition {
        Expr::And(parts) => parts.iter().try_fold(true, |all, part| Some(all & holds(part, value)?)),
        Expr::Or(parts) => parts.iter().try_fold(false, |any, part| Some(any | holds(part, value)?)),
        Expr::Not(part) => holds(part, value).map(|it| !it),
        Expr::Compare(comparison, sides) => {
            Some(comparison.holds(number(&sides[0])?.partial_cmp(&number(&sides[1])?)))
        }
        _ => None,
    }
}
