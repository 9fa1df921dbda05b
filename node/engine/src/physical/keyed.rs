//! Plans a pattern `every a -> …` whose matches have no effect on each other, and whose later steps all wait for a key.
//!
//! Such a match needs nothing but itself in order to take an event, so an index of the node can lead straight to it.

use std::sync::Arc;

use dunlin_plan::pattern::{Pattern, Role, Step};
use dunlin_plan::{Datum, Emit, Expr, Source};
use serde::Serialize;

use super::needs::{Need, Waiter, common_filter};
use super::strategy::Selection;
use super::wiring::is_telling;
use super::{Physical, columns_of, pattern_needs};

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Keyed {
    pub program: Arc<Program>,
    pub within: Option<i64>,
    pub start: KeyedInput,
    /// By [`Program::waits`].
    pub keyed_inputs: Box<[KeyedInput]>,
}

/// The events that are offered to some matches.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct KeyedInput {
    pub rows: Selection,
    /// What they are looked up by, unless they start matches.
    pub key: Option<Expr>,
    pub columns: Box<[u16]>,
}

/// What rules have in common that differ only in their streams, filters, constants and `within`.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Program {
    /// Without its `within`.
    pub pattern: Pattern,
    /// By input, if it lies in a partition.
    pub partition_keys: Box<[Expr]>,
    pub waits: Box<[Wait]>,
}

/// One part of a later step.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Wait {
    pub step: u8,
    pub part: u8,
    pub input: u16,
    /// The key as a function of a match's registers. `None` if it is that of the partition.
    pub value: Option<Expr>,
    /// What the input's filter asks besides that of the keyed input.
    pub rest: Option<Expr>,
}

pub(crate) fn is_independent(pattern: &Pattern) -> bool {
    let Some((first, later)) = pattern.steps.split_first() else { return false };
    let is_untimed = |step: &Step| step.began.is_none() && !step.restarts_on_timeout;
    (!pattern.is_sequence
        && pattern.skip.is_none()
        && pattern.starts_lazily
        && first.began.is_none()
        && later.iter().all(is_untimed))
        && (first.count.is_none()
            && first.restarts == [0]
            && matches!(&first.parts[..], [only] if only.role == Role::Present))
        && later.iter().all(|step| step.restarts.is_empty() && step.repeats_from.is_none())
}

impl Keyed {
    /// `plan` is that of a query's stateful work.
    pub(super) fn of(plan: &Physical) -> Option<Self> {
        let (unit, query) = (&*plan.unit, &plan.unit.queries[0]);
        let Source::Pattern(pattern) = &query.source else { return None };
        let is_plain = query.select.aggregates.is_empty() && query.emit != Emit::Expired;
        if !is_plain || !is_independent(pattern) || unit.partitions.iter().any(|it| it.counts_keys) {
            return None;
        }
        let targets: Vec<_> =
            (0..query.inputs.len() as u16).map(|slot| plan.target_of(0, slot)).collect::<Option<_>>()?;
        let keys =
            targets.iter().filter(|_| query.partition.is_some()).map(|target| target.step.key(unit).cloned());
        let partition_keys: Box<[_]> = keys.collect::<Option<_>>()?;
        let keyed_input = |slot: u16, filter: Option<Expr>, key: Option<Expr>, rest: Option<&Expr>| {
            let target = targets[usize::from(slot)];
            let stream = plan.routes.get(target.channel).filter(|route| route.row.is_none())?.stream.clone();
            let columns = target.loads.iter().copied().chain(columns_of(rest)).collect();
            Some(KeyedInput { rows: Selection { stream, filter }, key, columns })
        };
        let mut needs = pattern_needs::of(query, pattern).into_iter();
        let first = needs.next()?;
        let start = keyed_input(first.slot, first.filter, None, None)?;
        let wait = |Need { slot, filter, wait, why: _ }| {
            let (key, Waiter::Part { step, part, value, .. }) = wait.map(|wait| (wait.key, wait.of))? else {
                return None;
            };
            let key = key.or_else(|| partition_keys.get(usize::from(slot)).cloned())?;
            let telling: Vec<_> =
                filter.iter().flat_map(Expr::conjuncts).filter(|it| is_telling(it)).cloned().collect();
            let readers =
                pattern.steps.iter().flat_map(|step| &step.parts).filter(|it| it.input == slot).count();
            let common = common_filter(&query.inputs[usize::from(slot)], readers, None);
            let rest = Expr::all_of(
                common.iter().flat_map(Expr::conjuncts).filter(|it| !telling.contains(it)).cloned(),
            );
            Some((
                keyed_input(slot, Expr::all_of(telling), Some(key), rest.as_ref())?,
                Wait { step, part, input: slot, value, rest },
            ))
        };
        let (keyed_inputs, waits): (Vec<_>, Vec<_>) = needs.map(wait).collect::<Option<_>>()?;
        let program = Program {
            pattern: Pattern { within: None, ..(**pattern).clone() },
            partition_keys,
            waits: waits.into(),
        };
        Some(Self {
            program: Arc::new(program),
            within: pattern.within,
            start,
            keyed_inputs: keyed_inputs.into(),
        })
    }
}

impl KeyedInput {
    pub fn bound(&self, constants: &[Datum]) -> Self {
        let key = self.key.as_ref().map(|key| key.bound(constants));
        Self { rows: self.rows.bound(constants), key, columns: self.columns.clone() }
    }
}

impl Program {
    pub fn bound(&self, constants: &[Datum]) -> Self {
        let mut copy = self.clone();
        let conditions =
            copy.pattern.steps.iter_mut().flat_map(|step| &mut step.parts).map(|part| &mut part.condition);
        let of_waits = copy.waits.iter_mut().flat_map(|wait| [&mut wait.value, &mut wait.rest]);
        conditions.chain(of_waits).flatten().for_each(|expr| *expr = expr.bound(constants));
        copy
    }
}
