//! Splits a unit at its stateless derived streams, so that their readers can spread over a cluster.
//!
//! A stream that one query derives from a defined stream, by filtering and computing alone, has the same rows wherever
//! it is worked out. So each of its readers gets a *silent* copy of that query, which gives no results, and the query
//! itself becomes one more unit. An engine that has all of them anyway, as in `dunlin run`, runs the unit whole.

use std::collections::BTreeSet;

use dunlin_plan::RelationKind;
use hashbrown::HashMap;

use crate::check::Checked;
use crate::units::{AppClock, Forest, Usage, identity, named};
use crate::wiring;

/// Beyond this length a chain of derived streams stays in one unit, since each reader would copy the whole chain.
const MAX_DEPTH: usize = 16;

/// Queries that still must run together, with the silent copies that they need.
#[derive(Debug)]
pub(crate) struct Branch {
    /// Places in the whole unit, in order, each with whether it is silent.
    pub queries: Box<[(u32, bool)]>,
    /// A hash of these queries, the silent copies included. Other readers of the stream do not affect it.
    pub fingerprint: u128,
}

impl Branch {
    /// The places of the queries whose results it gives.
    pub fn own(&self) -> impl Iterator<Item = u32> {
        self.queries.iter().filter(|(_, is_silent)| !is_silent).map(|&(place, _)| place)
    }
}

/// The branches of a unit, in the order of their first queries. None if it has no stateless derived stream.
pub(crate) fn branches(unit: &[Checked], usage: &Usage, clock: &AppClock) -> Option<Vec<Branch>> {
    let chains = (unit.len() > 1).then(|| derived_streams(unit, usage)).filter(|it| !it.is_empty())?;
    let mut forest = Forest::new(unit.len());
    let mut first_users = HashMap::new();
    for (index, checked) in unit.iter().enumerate() {
        let tying = named(checked).filter(|it| usage.ties(it) && !chains.contains_key(&identity(it)));
        let firsts = tying.map(|relation| *first_users.entry(identity(relation)).or_insert(index));
        let sibling = index.checked_sub(1).filter(|&before| unit[before].statement == checked.statement);
        firsts.chain(sibling).for_each(|first| forest.join(first, index));
    }
    let mut all: Vec<BTreeSet<(u32, bool)>> = Vec::new();
    for ((place, checked), number) in (0..).zip(unit).zip(forest.numbers()) {
        all.resize_with(all.len().max(number + 1), BTreeSet::new);
        let producers = named(checked).filter_map(|relation| chains.get(&identity(relation))).flatten();
        all[number].extend(producers.chain([&place]).map(|&other| (other, other != place)));
    }
    let branch = |queries: BTreeSet<(u32, bool)>| Branch {
        fingerprint: wiring::fingerprint(queries.iter().map(|&(place, _)| &unit[place as usize]), clock),
        queries: queries.into_iter().collect(),
    };
    Some(all.into_iter().map(branch).collect())
}

/// Each stateless derived stream, with the places of the queries that lead to it from a defined stream.
fn derived_streams(unit: &[Checked], usage: &Usage) -> HashMap<usize, Vec<u32>> {
    let mut writers = HashMap::<usize, usize>::new();
    unit.iter().for_each(|checked| *writers.entry(identity(&checked.query.target)).or_default() += 1);
    let mut chains = HashMap::<usize, Vec<u32>>::new();
    for (place, Checked { query, has_state, reads_clock, .. }) in (0..).zip(unit) {
        // A defined stream may also be fed from outside, and each copy of `UUID()` would draw other values.
        let is_derived = matches!(query.target.kind, RelationKind::Implied)
            && usage.is_intermediate(&query.target)
            && writers[&identity(&query.target)] == 1
            && query.is_projection()
            && !(*has_state || *reads_clock);
        let Some(source) = query.inputs.first().map(|input| &input.relation).filter(|_| is_derived) else {
            continue;
        };
        let is_root = matches!(source.kind, RelationKind::Defined) && !usage.ties(source);
        let before = if is_root { Some(&[][..]) } else { chains.get(&identity(source)).map(Vec::as_slice) };
        if let Some(chain) = before.filter(|it| it.len() < MAX_DEPTH).map(|it| [it, &[place]].concat()) {
            chains.insert(identity(&query.target), chain);
        }
    }
    chains
}
