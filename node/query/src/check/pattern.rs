//! Patterns and sequences: flattens them into steps, and works out what each event can touch.

use std::sync::Arc;

use super::expression::Slot;
use super::keys::{assign_keys, note_key_sources};
use super::query::{Body, Context, require_flow};
use super::{registers, skip};
use crate::diagnostics::{Problem, Result};
use crate::syntax::ast::{self, Handler, StepKind};
use dunlin_plan::pattern::{Count, Entrance, Pattern, Role, Step, StepPart};
use dunlin_plan::{Expr, Field, Pick, QueryInput, Relation, Retraction, Source};

/// Sets of events, and of the parts of one step, are bit masks.
const MAX_EVENTS: usize = 64;
const MAX_PARTS: usize = 16;

pub(super) fn pattern<'a>(pattern: &ast::Pattern<'a>, context: &mut Context<'a>) -> Result<Body> {
    let (sources, span) = (context.query.input.sources(), pattern.root.span);
    if sources.len() > MAX_EVENTS {
        return Err(Problem::at(span, format!("a pattern has at most {MAX_EVENTS} events")));
    }
    let mut steps = Vec::new();
    flatten(&pattern.root, pattern.is_sequence, &mut steps)?;
    require_event(&steps, &pattern.root)?;
    let slots = slots(&sources, context.relations)?;
    let (mut inputs, input_of) = inputs(context.relations);
    for (event, part) in steps.iter_mut().flat_map(|step| &mut step.parts).enumerate() {
        // Without a name, an attribute is the arriving event's.
        let visible = slots[..=event].iter().rev();
        context.scope.slots = visible
            .map(|slot| Slot { is_implicit: usize::from(slot.index) == event, ..slot.clone() })
            .collect();
        part.condition = Expr::all_of(filters(sources[event], context)?);
        part.input = input_of[event];
    }
    let counted = pattern.root.counted_names();
    let is_counted = |slot: &Slot<'_>| slot.alias.is_some_and(|alias| counted.contains(&alias));
    context.scope.slots =
        slots.into_iter().map(|slot| Slot { is_counted: is_counted(&slot), ..slot }).collect();
    let mut select = context.select(Retraction::Never)?;
    if !pattern.is_sequence {
        hoist_filters(&mut steps, &mut inputs);
    }
    let registers = registers::allocate(&mut steps, &mut select, context.relations)
        .ok_or(Problem::at(span, "this pattern keeps too many values"))?;
    for (index, input) in (0..).zip(&mut inputs) {
        input.columns = columns_read(&steps, index, &input.relation);
    }
    let first_needed = steps.iter().position(|step| !step.is_optional()).unwrap_or(0);
    let starts_lazily = steps[first_needed].began.is_none();
    let mut entrances: Vec<_> = inputs.iter().map(|_| Entrance::default()).collect();
    for part in steps[..=first_needed].iter().flat_map(|step| &step.parts) {
        entrances[usize::from(part.input)].can_start = true;
    }
    assign_keys(&mut steps, &inputs, &mut entrances, pattern.is_sequence);
    note_key_sources(&steps, &mut entrances);
    let (is_sequence, within, entrances) = (pattern.is_sequence, pattern.within, entrances.into());
    let is_simple = steps[0].parts.len() == 1 && steps[0].count.is_none();
    let has_one_key =
        is_simple && steps[1..].iter().all(|step| step.key.is_some() && step.key == steps[1].key);
    let plan = Pattern {
        skip: pattern.skips.then(|| skip::of_pattern(&steps)),
        steps: steps.into(),
        is_sequence,
        within,
        registers,
        entrances,
        starts_lazily,
        has_one_key,
    };
    Ok(Body { inputs, source: Source::Pattern(Box::new(plan)), select })
}

/// A slot for each event of a pattern.
pub(super) fn slots<'a>(sources: &[&ast::Source<'a>], relations: &[Arc<Relation>]) -> Result<Vec<Slot<'a>>> {
    let mut slots: Vec<Slot<'a>> = Vec::new();
    for (source, relation) in sources.iter().zip(relations) {
        require_flow(source, relation)?;
        if let Some(alias) =
            source.alias.filter(|alias| slots.iter().any(|slot| slot.alias == Some(alias.text)))
        {
            return Err(Problem::at(alias.span, format!("two events are named `{}`", alias.text)));
        }
        slots.push(Slot { is_step: true, ..Slot::new(relation, source.alias, slots.len()) });
    }
    Ok(slots)
}

/// An input for each distinct relation, and the input of each event.
pub(super) fn inputs(relations: &[Arc<Relation>]) -> (Vec<QueryInput>, Vec<u16>) {
    let mut inputs: Vec<QueryInput> = Vec::new();
    let input_of = |relation: &Arc<Relation>| {
        inputs.iter().position(|input| Arc::ptr_eq(&input.relation, relation)).unwrap_or_else(|| {
            inputs.push(QueryInput::new(relation, None, []));
            inputs.len() - 1
        }) as u16
    };
    let input_of = relations.iter().map(input_of).collect();
    (inputs, input_of)
}

pub(super) fn filters(source: &ast::Source<'_>, context: &mut Context<'_>) -> Result<Vec<Expr>> {
    let filter = |handler: &Handler<'_>| match handler {
        Handler::Filter(condition) => context.scope.condition(condition),
        Handler::Window(call) | Handler::Function(call) => {
            let help = match handler {
                Handler::Window(_) => "`within` limits its time",
                _ => "apply this in an earlier query, and read the stream that it inserts into",
            };
            Err(Problem::at(call.span(), "an event of a pattern takes only filters").help(help))
        }
    };
    source.handlers.iter().map(filter).collect()
}

fn flatten(step: &ast::Step<'_>, is_sequence: bool, steps: &mut Vec<Step>) -> Result<()> {
    let first = steps.len();
    let mut flat = Step::default();
    match &step.kind {
        StepKind::Chain(chain) => return chain.iter().try_for_each(|step| flatten(step, is_sequence, steps)),
        StepKind::Every(_) if is_sequence && first > 0 => {
            return Err(Problem::at(step.span, "in a sequence, `every` can only come first"));
        }
        StepKind::Every(inner) => {
            flatten(inner, is_sequence, steps)?;
            if !is_sequence {
                require_event(&steps[first..], step)?;
            }
            let is_outermost = steps[first..].iter().all(|step| step.restarts.is_empty());
            for step in &mut steps[first..] {
                step.repeats_from.get_or_insert(first as u16);
                step.restarts_on_timeout |= first == 0 && is_outermost && !is_sequence;
            }
            let last = steps.last_mut().filter(|last| !last.restarts.contains(&(first as u16)));
            last.into_iter().for_each(|last| last.restarts.push(first as u16));
            return Ok(());
        }
        StepKind::Event(_, count) => {
            flat.count = count.map(|(least, most)| Count { least, most, register: 0 });
            flat.parts.push(part(Role::Present));
        }
        StepKind::Absent(..) | StepKind::All(_) | StepKind::Any(_) => {
            flat.needs_all = !matches!(step.kind, StepKind::Any(_));
            operands(step, flat.needs_all, &mut flat.parts)?;
        }
    }
    let has = |role| flat.parts.iter().any(|part| part.role == role);
    if has(Role::Absent) && !(flat.needs_all && has(Role::Present)) {
        let problem = Problem::at(step.span, "nothing says how long this absence lasts");
        return Err(problem.help("write `not A for 5 sec`, or `not A and b=B`"));
    }
    if flat.parts.len() > MAX_PARTS {
        return Err(Problem::at(step.span, format!("`and` and `or` take at most {MAX_PARTS} events")));
    }
    steps.push(flat);
    Ok(())
}

fn require_event(steps: &[Step], written: &ast::Step<'_>) -> Result<()> {
    match steps.iter().all(Step::is_optional) {
        true => {
            Err(Problem::at(written.span, "this matches without any event").help("let one count start at 1"))
        }
        false => Ok(()),
    }
}

fn part(role: Role) -> StepPart {
    StepPart { input: 0, condition: None, role, captures: Vec::new() }
}

fn operands(step: &ast::Step<'_>, needs_all: bool, parts: &mut Vec<StepPart>) -> Result<()> {
    match (&step.kind, needs_all) {
        (StepKind::Event(_, None), _) => parts.push(part(Role::Present)),
        (StepKind::Absent(_, Some(0)), _) => {
            return Err(Problem::at(step.span, "an absence lasts at least 1 ms"));
        }
        (StepKind::Absent(_, time), _) => parts.push(part(time.map_or(Role::Absent, Role::AbsentFor))),
        (StepKind::All(steps), true) | (StepKind::Any(steps), false) => {
            steps.iter().try_for_each(|step| operands(step, needs_all, parts))?;
        }
        _ => {
            let problem =
                Problem::at(step.span, "here `and` and `or` join only single events, and do not mix");
            return Err(problem.help("the form `pattern seq(…)` nests freely"));
        }
    }
    Ok(())
}

/// Gives each input a filter, for the index, that every event passes which could matter to any step.
fn hoist_filters(steps: &mut [Step], inputs: &mut [QueryInput]) {
    for (index, input) in (0..).zip(inputs) {
        let parts = (0..).zip(steps.iter_mut().flat_map(|step| &mut step.parts));
        let mut parts: Vec<_> = parts.filter(|(_, part)| part.input == index).collect();
        let is_alone = parts.len() == 1;
        let alternatives = parts.iter_mut().map(|(event, part)| {
            let is_foreign = |expr: &Expr| match *expr {
                Expr::Field(Field { slot, pick, .. }) | Expr::Stamp(slot, pick) => {
                    (slot, pick) != (*event, Pick::Present)
                }
                _ => false,
            };
            let is_local =
                |conjunct: &Expr| conjunct.is_pure() && !conjunct.any(&mut |expr| is_foreign(expr));
            let (local, rest): (Vec<_>, Vec<_>) =
                part.condition.as_ref()?.conjuncts().iter().cloned().partition(is_local);
            if is_alone {
                part.condition = Expr::all_of(rest);
            }
            Expr::all_of(local).map(in_first_slot)
        });
        input.filter = any_of(alternatives);
    }
}

/// The same condition on one event, with that in slot 0.
pub(super) fn in_first_slot(mut condition: Expr) -> Expr {
    condition.rewrite(&mut |expr| {
        if let Expr::Field(Field { slot, .. }) | Expr::Stamp(slot, _) = expr {
            *slot = 0;
        }
    });
    condition
}

/// The disjunction of some filters, or `None` if any of them lets everything pass.
pub(super) fn any_of(filters: impl Iterator<Item = Option<Expr>>) -> Option<Expr> {
    let mut filters = filters.collect::<Option<Vec<_>>>()?;
    if filters.len() <= 1 {
        return filters.pop();
    }
    // What all of them require is put in front, where the index can file it. Looking at only so many keeps this linear.
    let is_common = |conjunct: &&Expr| filters.iter().all(|filter| filter.conjuncts().contains(conjunct));
    let common: Vec<_> = filters[0].conjuncts().iter().take(16).filter(is_common).cloned().collect();
    let rest =
        |filter: &Expr| Expr::all_of(filter.conjuncts().iter().filter(|own| !common.contains(own)).cloned());
    let alternatives = filters.iter().map(rest).collect::<Option<Box<[_]>>>();
    Expr::all_of(common.into_iter().chain(alternatives.map(Expr::Or)))
}

fn columns_read(steps: &[Step], input: u16, relation: &Relation) -> Box<[u16]> {
    let mut columns = Vec::new();
    for part in steps.iter().flat_map(|step| &step.parts).filter(|part| part.input == input) {
        columns.extend(part.captures.iter().map(|capture| capture.column));
        part.condition.iter().for_each(|condition| columns.extend(condition.columns_in(1)));
    }
    columns.retain(|&column| usize::from(column) < relation.schema.attributes.len());
    columns.into()
}
