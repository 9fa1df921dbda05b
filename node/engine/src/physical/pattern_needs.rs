//! The rows that can matter to a SiddhiQL pattern or sequence: those that may start a match, and those that a partial
//! match waits for.

use dunlin_plan::pattern::{Pattern, Role, Step, StepPart, Which};
use dunlin_plan::{Expr, Pick, Query, QueryInput};

use super::all_of;
use super::needs::{Filing, Need, Waiter, common_filter, has_constant, is_key};

pub(super) const ANY_START: &str = "any event may start a match";

pub(super) fn of(query: &Query, pattern: &Pattern) -> Vec<Need> {
    let first_needed = pattern.steps.iter().position(|step| !step.is_optional()).unwrap_or(0);
    let mut needs = Vec::new();
    for (at, step) in pattern.steps.iter().enumerate() {
        // A key of a partition that has no state is as good as new, so nothing there could tell that it waits.
        let is_simple = matches!(&step.parts[..], [StepPart { role: Role::Present, .. }]);
        let is_always_open = is_simple || query.partition.is_some() || pattern.is_sequence;
        let can_start = at <= first_needed && pattern.starts_lazily;
        for (number, part) in step.parts.iter().enumerate() {
            let filter = filter_of(query, pattern, part);
            if can_start && (is_always_open || filter.as_ref().is_some_and(has_constant)) {
                needs.push(Need::always(part.input, filter, ANY_START));
            } else if !pattern.is_sequence {
                let (key, value) = key_of(pattern, at, part, &query.inputs[usize::from(part.input)]).unzip();
                let filing = filing(pattern, at, value.as_ref());
                let of = Waiter::Part { step: at as u8, part: number as u8, value, filing };
                needs.push(Need::waiting(part.input, filter, key, of));
            }
        }
    }
    if pattern.is_sequence {
        let can_wait = pattern.tries_each_event() || query.partition.is_none() || !pattern.starts_lazily;
        for (slot, input) in (0..).zip(&query.inputs).filter(|(_, input)| input.relation.flows()) {
            needs.push(match can_wait {
                true => Need::waiting(slot, input.filter.clone(), None, Waiter::Sequence),
                false => {
                    Need::always(slot, input.filter.clone(), "without `every`, a key's first event decides")
                }
            });
        }
    }
    needs
}

/// An expression that sees the arriving row in slot 1, as one over that row alone.
fn of_event(expr: &Expr, input: &QueryInput) -> Expr {
    let attributes = input.relation.schema.attributes.len();
    expr.replaced(|expr| match *expr {
        Expr::Field(field) if usize::from(field.column) < attributes => Some(Expr::field(0, field.column)),
        Expr::Field(_) => Some(Expr::Stamp(0, Pick::Present)),
        _ => None,
    })
}

/// What a part asks of the arriving row alone.
fn filter_of(query: &Query, pattern: &Pattern, part: &StepPart) -> Option<Expr> {
    let input = &query.inputs[usize::from(part.input)];
    let local =
        part.condition.iter().flat_map(Expr::conjuncts).filter(|it| it.slots() & 1 == 0 && it.is_pure());
    let local = Expr::all_of(local.map(|test| of_event(test, input)));
    let readers =
        pattern.steps.iter().flat_map(|step| &step.parts).filter(|it| it.input == part.input).count();
    all_of([local.as_ref(), common_filter(input, readers, local.as_ref()).as_ref()])
}

/// An equality that the part requires, as a function of the row and a function of registers that no longer change.
fn key_of(pattern: &Pattern, at: usize, part: &StepPart, input: &QueryInput) -> Option<(Expr, Expr)> {
    // A match that waits at a step still collects for the counts just before it.
    let open =
        pattern.steps[..at].iter().rposition(|step| step.count.is_none()).map_or(0, |before| before + 1);
    let is_settled = |register: u16| {
        let is_kept = |step: &Step| {
            let least = step.count.map_or(0, |count| count.least);
            let mut captures = step.parts.iter().flat_map(|part| &part.captures);
            captures
                .any(|it| it.register == register && matches!(it.which, Which::Nth(number) if number < least))
        };
        usize::from(register) < pattern.steps[open].first_register
            || pattern.steps[open..at].iter().any(is_kept)
    };
    let fits = |&(own, value): &(&Expr, &Expr)| {
        (own.slots(), value.slots()) == (0b10, 0b01)
            && (own.is_pure() && value.is_pure())
            && value.columns().into_iter().all(is_settled)
            && !super::strategy::reads_stamp(value)
            && is_key(&of_event(own, input), input)
    };
    let is_filed = |value: &Expr| pattern.steps[at].key.is_some_and(|key| *value == Expr::field(0, key));
    let (own, value) =
        part.condition.as_ref()?.equalities().filter(fits).min_by_key(|(_, value)| !is_filed(value))?;
    Some((of_event(own, input), value.clone()))
}

fn filing(pattern: &Pattern, at: usize, value: Option<&Expr>) -> Filing {
    let counts = pattern.steps[at..].iter().take_while(|step| step.count.is_some()).count();
    let mut keys = pattern.steps.iter().skip(at).take(counts + 1).filter_map(|step| step.key).peekable();
    if keys.peek().is_none() {
        Filing::Unkeyed
    } else if keys.all(|key| value == Some(&Expr::field(0, key))) {
        Filing::ByItsKey
    } else {
        Filing::Anywhere
    }
}
