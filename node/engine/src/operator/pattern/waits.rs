//! What the partial matches of a pattern wait for, so that only such events need wake it.

use dunlin_plan::Datum;
use dunlin_plan::pattern::Pattern;

use super::partial::Partial;
use super::{PatternState, usual_starters};
use crate::eval::Env;
use crate::operator::select::Waits;
use crate::physical::needs::{Filing, Need, Waiter};

/// The key that a match waits for, if it waits for this at all. It is null where any key will do.
#[inline]
fn key_of(partial: &Partial, waiter: &Waiter, env: &Env<'_>) -> Option<Datum> {
    match waiter {
        Waiter::Part { step, part, .. } if !partial.can_use(*step, *part) => None,
        Waiter::Part { value: Some(value), .. } => {
            Some(env.value(value, &partial.registers)).filter(|it| !it.is_null())
        }
        _ => Some(Datum::Null),
    }
}

#[inline]
pub(super) fn note(partial: &Partial, needs: &[Need], env: &Env<'_>, waits: &mut Waits) {
    for (number, need) in (0..).zip(needs) {
        if let Some(key) = need.wait.as_ref().and_then(|wait| key_of(partial, &wait.of, env)) {
            waits.push((number, key));
        }
    }
}

/// Whether a match without any event waits for this.
#[inline]
fn is_start(plan: &Pattern, waiter: &Waiter) -> bool {
    let Waiter::Part { step, .. } = waiter else { return true };
    plan.steps[..usize::from(*step)].iter().all(|step| step.is_optional())
}

#[inline]
pub(super) fn note_start(plan: &Pattern, needs: &[Need], waits: &mut Waits) {
    for (number, need) in (0..).zip(needs) {
        if need.wait.as_ref().is_some_and(|wait| is_start(plan, &wait.of)) {
            waits.push((number, Datum::Null));
        }
    }
}

impl PatternState {
    pub fn note_all(&self, plan: &Pattern, needs: &[Need], env: &Env<'_>, waits: &mut Waits) {
        self.partials().for_each(|partial| note(partial, needs, env, waits));
        if self.starters > 0 || plan.is_sequence {
            note_start(plan, needs, waits);
        }
    }

    /// Whether an event with this key, or with any, could do something to a match.
    pub fn waits_for(&self, plan: &Pattern, waiter: &Waiter, key: Option<&Datum>, env: &Env<'_>) -> bool {
        let &Waiter::Part { filing, .. } = waiter else {
            return !self.unkeyed.is_empty() || self.starters != usual_starters(plan);
        };
        let waits = |partial: &Partial| {
            env.now < partial.expiry(plan)
                && key_of(partial, waiter, env).is_some_and(|own| key.is_none_or(|key| own == *key))
        };
        let keyed = self.filed.as_ref().map(|filed| &filed.keyed).filter(|_| filing != Filing::Unkeyed);
        self.starters > 0 && is_start(plan, waiter)
            || self.unkeyed.iter().any(waits)
            || keyed.is_some_and(|keyed| match key {
                Some(key) if filing == Filing::ByItsKey => {
                    keyed.get(key).is_some_and(|list| list.iter().any(waits))
                }
                _ => keyed.values().flatten().any(waits),
            })
    }
}
