//! Finds the equalities by which a pattern's partial matches can be filed.

use super::lookup::is_key_type;
use dunlin_plan::pattern::{Entrance, Step, StepPart, Which};
use dunlin_plan::{Expr, Field, QueryInput};

/// Finds the steps at which a partial match can be filed under a key.
pub(super) fn assign_keys(
    steps: &mut [Step],
    inputs: &[QueryInput],
    entrances: &mut [Entrance],
    is_sequence: bool,
) {
    for at in 0..steps.len() {
        // A match that waits at a step still collects for the counts just before it.
        let open = steps[..at].iter().rposition(|step| step.count.is_none()).map_or(0, |before| before + 1);
        let keys = |part: &StepPart| -> Vec<(u16, u16)> {
            let attributes = &inputs[usize::from(part.input)].relation.schema.attributes;
            let key = |pair: (&Expr, &Expr)| match pair {
                (
                    Expr::Field(Field { slot: 0, column: register, .. }),
                    Expr::Field(Field { slot: 1, column, .. }),
                ) => {
                    let is_settled = usize::from(*register) < steps[open].first_register;
                    (is_settled && is_key_type(attributes[usize::from(*column)].ty))
                        .then_some((*register, *column))
                }
                _ => None,
            };
            part.condition.iter().flat_map(Expr::equalities).filter_map(key).collect()
        };
        let parts: Vec<_> =
            steps[open..=at].iter().flat_map(|step| &step.parts).map(|p| (p.input, keys(p))).collect();
        let column_for =
            |keys: &[(u16, u16)], register| keys.iter().find(|key| key.0 == register).map(|key| key.1);
        let is_shared = |&register: &u16| parts.iter().all(|(_, keys)| column_for(keys, register).is_some());
        steps[at].key = parts[0].1.iter().map(|key| key.0).find(is_shared).filter(|_| !is_sequence);
        for (input, keys) in &parts {
            let entrance = &mut entrances[usize::from(*input)];
            match steps[at].key.and_then(|register| column_for(keys, register)) {
                Some(column) if !entrance.key_columns.contains(&column) => entrance.key_columns.push(column),
                Some(_) => {}
                None => entrance.reaches_unkeyed = true,
            }
        }
    }
}

pub(super) fn note_key_sources(steps: &[Step], entrances: &mut [Entrance]) {
    for (step, part) in steps.iter().flat_map(|step| step.parts.iter().map(move |part| (step, part))) {
        let is_known = |column| {
            let own = step.key.map(|key| (Expr::field(0, key), Expr::field(1, column)));
            part.condition
                .iter()
                .flat_map(Expr::equalities)
                .any(|(left, right)| own.as_ref().is_some_and(|own| (left, right) == (&own.0, &own.1)))
        };
        for capture in &part.captures {
            let depth = if let Which::Latest(depth) = capture.which { depth } else { 1 };
            let is_key = |key: u16| (capture.register..capture.register + depth).contains(&key);
            if steps.iter().any(|step| step.key.is_some_and(is_key)) && !is_known(capture.column) {
                entrances[usize::from(part.input)].key_sources.push(capture.column);
            }
        }
    }
}
