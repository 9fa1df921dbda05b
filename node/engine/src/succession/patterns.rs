//! Carries partial matches, and the events of nested patterns, over to a pattern that means the same.

use dunlin_plan::nested::{Nested, Summary, members};
use dunlin_plan::pattern::{Pattern, Role, Step, StepPart, Which};
use dunlin_plan::{Datum, Expr, Field, Source};
use serde::Serialize;

use super::outline::{Outline, QueryOutline};
use super::term::{TIME, Term, Terms, hash};
use crate::rows::Row;
use crate::state::State;

/// What each register of a pattern holds. Any other query has none.
pub(super) fn registers(outline: &Outline, query: u32) -> Vec<Term> {
    let (query, own) = outline.query(query);
    let Source::Pattern(pattern) = &query.source else { return Vec::new() };
    let mut all = vec![0; pattern.registers];
    for (at, step) in pattern.steps.iter().enumerate() {
        step.count.into_iter().for_each(|count| all[usize::from(count.register)] = hash((at, "count")));
        step.began.into_iter().for_each(|register| all[usize::from(register)] = hash((at, "began")));
        for (number, part) in step.parts.iter().enumerate() {
            for capture in &part.captures {
                let value = (at, number, own.inputs[usize::from(part.input)].column(capture.column));
                let (nth, depth) = match capture.which {
                    Which::Nth(nth) => (Some(nth), 1),
                    Which::All => (Some(u32::MAX), 1),
                    Which::Latest(depth) => (None, depth),
                };
                (0..depth)
                    .for_each(|back| all[usize::from(capture.register + back)] = hash((value, nth, back)));
            }
        }
    }
    all
}

pub(super) fn nested_leaf(
    outline: &Outline,
    (own, nested): (&QueryOutline, &Nested),
    expr: &Expr,
) -> Option<Term> {
    let count = nested.variables.len();
    let column =
        |variable: usize, column| own.inputs[usize::from(nested.variables[variable].input)].column(column);
    match *expr {
        Expr::Field(Field { slot, column: at, .. }) if usize::from(slot) == 2 * count => {
            Some(match &nested.summaries[usize::from(at)] {
                &Summary::Pick(variable, pick, at) => hash((variable, pick, column(variable, at))),
                Summary::Fold(variable, it) => {
                    let leaf: &dyn Fn(&Expr) -> _ = &|expr| nested_leaf(outline, (own, nested), expr);
                    hash((variable, it.aggregator, outline.terms(leaf).of(&it.argument)))
                }
                Summary::Ordinal(variable) => hash(variable),
            })
        }
        Expr::Field(Field { slot, column: at, .. }) => {
            Some(hash((slot, column(usize::from(slot) % count, at))))
        }
        Expr::Stamp(slot, _) => Some(hash((slot, TIME))),
        _ => None,
    }
}

/// Which matches a pattern of either kind finds, whatever is selected from them.
pub(super) fn meaning(outline: &Outline, index: u32) -> Term {
    let (query, own) = outline.query(index);
    let rows = |input: u16| own.inputs[usize::from(input)].rows;
    let clock = has_own_timers(&query.source).then_some(outline.clock);
    match &query.source {
        Source::Pattern(pattern) => {
            let Pattern { steps, is_sequence, within, skip, .. } = &**pattern;
            let registers = registers(outline, index);
            let part = |StepPart { input, condition, role, captures: _ }: &StepPart| {
                let terms = outline.terms(|expr| match *expr {
                    Expr::Field(Field { slot: 0, column, .. }) => Some(registers[usize::from(column)]),
                    Expr::Field(field) => Some(own.inputs[usize::from(*input)].column(field.column)),
                    _ => None,
                });
                (*input, rows(*input), terms.of_all(condition), *role)
            };
            let step = |it: &Step| {
                let count = it.count.map(|count| (count.least, count.most));
                let parts: Vec<_> = it.parts.iter().map(part).collect();
                hash((parts, it.needs_all, count, &it.restarts, it.repeats_from, it.restarts_on_timeout))
            };
            hash((steps.iter().map(step).collect::<Vec<_>>(), is_sequence, within, clock, skip.is_some()))
        }
        Source::Nested(nested) => {
            let Nested { root, variables, conditions, operands, within, selection, skip_key, .. } = &**nested;
            let variables = variables.iter().map(|it| {
                let filter = outline.wide_terms(&own.inputs[usize::from(it.input)]).of_all(&it.filter);
                (it.input, rows(it.input), filter)
            });
            let conditions = outline.select_terms(index).of_all(conditions.iter().map(|it| &it.test));
            let operands: Vec<_> = operands.iter().map(|it| (it.variables, rows(it.input))).collect();
            hash((
                root,
                variables.collect::<Vec<_>>(),
                conditions,
                operands,
                within,
                selection,
                clock,
                skip_key.is_some(),
            ))
        }
        _ => 0,
    }
}

fn has_own_timers(source: &Source) -> bool {
    let Source::Pattern(pattern) = source else { return true };
    pattern.within.is_some() || pattern.steps.iter().any(|step| step.began.is_some())
}

/// Where each cell of a row comes from. One that comes from nowhere is null, and is never read.
type Cells = Vec<Option<usize>>;

#[derive(Serialize)]
pub(super) enum PatternFit {
    Registers(Cells),
    /// By variable, without the time.
    Events(Vec<Cells>),
}

impl PatternFit {
    /// `None` if the new pattern finds other matches, or reads a value that the old one has not kept.
    pub fn of((old, from): (&Outline, u32), (new, to): (&Outline, u32)) -> Option<Self> {
        let ((old_query, old_own), (query, own)) = (old.query(from), new.query(to));
        (old_own.source == own.source).then_some(())?;
        match &query.source {
            Source::Pattern(pattern) => {
                // The event of such a step ends the match, so no partial match has its values.
                let is_final = |step: &&Step| {
                    step.count.is_none() && matches!(step.parts[..], [StepPart { role: Role::Present, .. }])
                };
                let unset =
                    pattern.steps.last().filter(is_final).map_or(usize::MAX, |step| step.first_register);
                let known = registers(old, from);
                let find = |(register, term)| {
                    let place = known.iter().position(|&other| other == term);
                    (place.is_some() || register >= unset).then_some(place)
                };
                registers(new, to)
                    .into_iter()
                    .enumerate()
                    .map(find)
                    .collect::<Option<_>>()
                    .map(Self::Registers)
            }
            Source::Nested(nested) => {
                let cells = |slot: usize| {
                    let mut cells = vec![None; own.inputs[slot].columns.len()];
                    for column in query.inputs[slot].attributes() {
                        let is_same = |&other: &u16| {
                            old_own.inputs[slot].column(other) == own.inputs[slot].column(column)
                        };
                        cells[usize::from(column)] =
                            Some(old_query.inputs[slot].attributes().find(is_same)?.into());
                    }
                    Some(cells)
                };
                nested
                    .variables
                    .iter()
                    .map(|it| cells(it.input.into()))
                    .collect::<Option<_>>()
                    .map(Self::Events)
            }
            _ => None,
        }
    }

    pub fn apply(&self, state: &mut State) {
        let pick = |cells: &Cells, row: &Row| -> Vec<Datum> {
            cells
                .iter()
                .map(|from| from.and_then(|from| row.get(from)).cloned().unwrap_or_default())
                .collect()
        };
        match (self, state) {
            (Self::Registers(cells), State::Matches(matches)) => {
                matches.partials.iter_mut().for_each(|it| it.registers = pick(cells, &it.registers).into());
            }
            (Self::Events(by_variable), State::Events(log) | State::EventsAndEnds(log, _)) => {
                for event in &mut log.events {
                    if let Some(variable) = members(event.variables).next() {
                        let cells = pick(&by_variable[variable], &event.row);
                        event.row = cells.into_iter().chain(event.row.last().cloned()).collect();
                    }
                }
            }
            _ => {}
        }
    }
}
