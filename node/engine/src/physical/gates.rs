//! The events that can matter to a nested pattern.
//!
//! An event can stand for a variable only if every variable that must come before it has had an event within the
//! window, with the same key where `where` ties the two. So the others need not be logged, or even seen.

use dunlin_plan::nested::{Nested, Selection, Summary, members};
use dunlin_plan::{Expr, Query};
use serde::Serialize;

use super::all_of;
use super::needs::{Need, Waiter, common_filter};

/// A variable takes an event only while the window holds one of `root`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub(crate) struct Gate {
    pub root: usize,
    /// The columns in which the two must be equal: the variable's own, and the root's.
    pub columns: Option<(u16, u16)>,
}

pub(super) fn of(nested: &Nested) -> Box<[Option<Gate>]> {
    let mut gates = vec![None; nested.variables.len()];
    // These count every event, wanted or not.
    let counts = nested.summaries.iter().any(|summary| matches!(summary, Summary::Ordinal(_)));
    if nested.selection == Selection::Strict || counts || !nested.operands.is_empty() {
        return gates.into();
    }
    let in_all_branches = nested.branches.iter().fold(u32::MAX, |all, branch| all & branch.variables);
    let single = members(in_all_branches).filter(|&variable| nested.variables[variable].closures.is_empty());
    let mandatory = single.fold(0, |all, variable| all | 1 << variable);
    for (variable, of) in nested.variables.iter().enumerate() {
        let is_root = |&root: &usize| gates[root].is_none() && nested.variables[root].filter.is_some();
        let gate = |root| Gate { root, columns: tie(nested, mandatory, root, variable) };
        gates[variable] = members(of.after & in_all_branches)
            .filter(is_root)
            .map(gate)
            .min_by_key(|it| it.columns.is_none());
    }
    gates.into()
}

/// A column of `variable` and one of `root` that are equal in every match, by a chain of equalities.
fn tie(nested: &Nested, mandatory: u32, root: usize, variable: usize) -> Option<(u16, u16)> {
    let links =
        nested.conditions.iter().filter(|it| it.is_plain()).filter_map(|condition| condition.equality);
    let links: Vec<_> = links.flat_map(|[one, other]| [(one, other), (other, one)]).collect();
    // Each is a variable and its column, with the root's column that it equals.
    let mut reached: Vec<_> =
        links.iter().filter(|(from, _)| from.0 == root).map(|&(from, _)| (from, from.1)).collect();
    let mut next = 0;
    while let Some(&(from, column)) = reached.get(next) {
        next += 1;
        for &(_, to) in links.iter().filter(|link| link.0 == from && mandatory >> from.0 & 1 != 0) {
            if !reached.iter().any(|(known, _)| *known == to) {
                reached.push((to, column));
            }
        }
    }
    reached.into_iter().find(|(own, _)| own.0 == variable).map(|(own, column)| (own.1, column))
}

pub(super) fn needs(query: &Query, nested: &Nested, gates: &[Option<Gate>]) -> Vec<Need> {
    let mut needs = Vec::new();
    for (slot, input) in (0..).zip(&query.inputs).filter(|(_, input)| input.relation.flows()) {
        let own = || nested.variables.iter().enumerate().filter(|(_, variable)| variable.input == slot);
        if nested.selection == Selection::Strict || own().next().is_none() {
            needs.push(Need::always(slot, input.filter.clone(), "`match strict` counts every event"));
            continue;
        }
        for (at, variable) in own() {
            let (local, readers) = (variable.filter.as_ref(), own().count());
            let filter =
                all_of([local.filter(|_| readers > 1), common_filter(input, readers, local).as_ref()]);
            needs.push(match gates[at] {
                None => Need::always(
                    slot,
                    filter,
                    "one of its variables takes any event, with no filtered one before it",
                ),
                Some(gate) => {
                    let key = gate.columns.map(|(own, _)| Expr::field(0, own));
                    Need::waiting(slot, filter, key, Waiter::Variable(at))
                }
            });
        }
    }
    needs
}
