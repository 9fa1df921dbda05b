//! `after match skip past last row`. Matches of different keys must not end each other, and the key is what a pattern's
//! equalities tie its events by.

use dunlin_plan::Expr;
use dunlin_plan::nested::{Constraint, members};
use dunlin_plan::pattern::{Role, Skip, Step, Which};

/// The key of a SiddhiQL pattern: the values of the earliest step that later events must equal.
pub(super) fn of_pattern(steps: &[Step]) -> Skip {
    let mut ties: Vec<(usize, &Expr)> = Vec::new();
    for part in steps.iter().flat_map(|step| &step.parts) {
        for (own, known) in part.condition.iter().flat_map(Expr::equalities) {
            let latest = known
                .columns()
                .last()
                .copied()
                .filter(|_| (own.slots(), known.slots()) == (0b10, 0b01) && known.is_pure());
            let step = latest
                .and_then(|register| steps.iter().rposition(|step| step.first_register <= register.into()));
            ties.extend(step.map(|step| (step, known)).filter(|tie| !ties.contains(tie)));
        }
    }
    let earliest = ties.iter().map(|&(step, _)| step).min();
    let key: Box<[_]> =
        ties.iter().filter(|&&(step, _)| Some(step) == earliest).map(|&(_, it)| it.clone()).collect();
    let is_filed_by_key =
        matches!(key.first(), Some(Expr::Field(first)) if are_filed_by(steps, first.column));
    Skip { key, is_filed_by_key }
}

/// Whether every step that files its matches does so under the value of this register.
fn are_filed_by(steps: &[Step], register: u16) -> bool {
    let mut equal = vec![register];
    for step in steps {
        if step.key.is_some_and(|key| !equal.contains(&key)) {
            return false;
        }
        for part in step.parts.iter().filter(|part| part.role == Role::Present) {
            let is_tied = |column| {
                part.condition.iter().flat_map(Expr::equalities).any(|(own, known)| {
                    *own == Expr::field(1, column) && equal.iter().any(|&it| *known == Expr::field(0, it))
                })
            };
            let tied = part.captures.iter().filter(|it| it.which != Which::All && is_tied(it.column));
            equal.extend(tied.map(|capture| capture.register).collect::<Vec<_>>());
        }
    }
    true
}

/// The key of a nested pattern: the values that others must equal, of the event that is tied to most others.
pub(super) fn of_nested(conditions: &[Constraint], positives: u32) -> Box<[Expr]> {
    let tied = |variable: usize| {
        let is_own = move |&(own, other): &(&Expr, &Expr)| {
            own.slots() == 1 << variable && other.slots() & !own.slots() != 0
        };
        conditions.iter().filter(|it| !it.reads_summaries).flat_map(|it| it.test.equalities()).filter(is_own)
    };
    let partners = |variable| tied(variable).fold(0, |all, (_, other)| all | other.slots()).count_ones();
    let hub = members(positives).min_by_key(|&variable| std::cmp::Reverse(partners(variable)));
    let mut key = Vec::new();
    for (own, _) in hub.into_iter().flat_map(tied) {
        key.extend((!key.contains(own)).then(|| own.clone()));
    }
    key.into()
}
