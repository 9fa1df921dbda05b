//! What a plan tells before it runs: the queries that run for every event, and the work that it can share.

use std::fmt;
use std::sync::Arc;

use dunlin_plan::{Datum, Expr, Fingerprint, Predicate, is_indexed};
use dunlin_protocol::Schema;
use dunlin_query::UnitPlan;
use hashbrown::{HashMap, HashSet};
use xxhash_rust::xxh3::xxh3_64;

use super::Physical;
use super::needs::{NO_CONDITION, WHOLE_WINDOW, has_constant};
use super::pattern_needs::ANY_START;
use super::strategy::{Sliding, Strategy, Tumbling, Work};
use crate::eval::indexable;

/// Among so many pieces of work on a stream, it matters what sets each apart.
const CROWD: usize = 20;
const ALIKE: &str = "no index can answer what sets it apart from those";
const PRIVATE_TERM: &str =
    "it compares a value that no other query computes; move its constants to the other side";

/// A query is visited for every event of a stream.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Visit {
    /// Its place among the unit's queries.
    pub query: u32,
    stream: Arc<Schema>,
    why: &'static str,
    is_shared: bool,
    /// Whether those are only the events that pass a condition.
    is_filtered: bool,
}

impl fmt::Display for Visit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let events = if self.is_filtered { " that passes a condition which most queries have" } else { "" };
        write!(f, "is visited for every event of `{}`{events}: {}", self.stream.stream.name, self.why)?;
        if self.is_shared {
            f.write_str(" (queries that differ only in `having` or their columns pay for that once)")
        } else {
            Ok(())
        }
    }
}

/// In the order of their queries.
pub fn visits(plan: &UnitPlan) -> Vec<Visit> {
    Planner::default().visits(plan)
}

/// A hash for each piece of its work that an engine runs once for all units that have it.
pub fn shared_work(plan: &UnitPlan) -> Vec<u64> {
    Planner::default().shared_work(plan)
}

/// Answers [`visits`] and [`shared_work`] for many units, and plans each of their shapes once.
#[derive(Default)]
pub struct Planner(HashMap<usize, Physical>);

impl Planner {
    const MAX_SHAPES: usize = 256;

    fn of(&mut self, plan: &UnitPlan) -> &Physical {
        if self.0.len() > Self::MAX_SHAPES {
            self.0.clear();
        }
        // An entry holds its shape, whose address therefore stays its own.
        self.0.entry(Arc::as_ptr(&plan.shape).addr()).or_insert_with(|| Physical::new(plan.shape.clone()))
    }

    /// As [`visits`].
    pub fn visits(&mut self, plan: &UnitPlan) -> Vec<Visit> {
        visits_of(self.of(plan), &plan.constants)
    }

    /// As [`shared_work`].
    pub fn shared_work(&mut self, plan: &UnitPlan) -> Vec<u64> {
        if plan.is_stateless() { Vec::new() } else { shared_work_of(self.of(plan), &plan.constants) }
    }
}

fn shared_work_of(physical: &Physical, constants: &[Datum]) -> Vec<u64> {
    let mut all = Vec::new();
    for query in &physical.queries {
        let Strategy::Shared(work, _) = &query.strategy else { continue };
        let buffer = match &**work {
            Work::Sliding(sliding) => Some(sliding.buffer.bound(constants)),
            Work::Tumbling(_) | Work::Keyed(_) => None,
            Work::Graph(graph) => graph.join_claim(constants).map(|(_, buffer, _)| buffer),
        };
        all.extend(
            buffer
                .map(|buffer| buffer.fingerprint())
                .into_iter()
                .chain([work.fingerprint(constants)])
                .map(Fingerprint::short),
        );
    }
    all
}

/// A filter that decides which events a query gets, whatever its state.
struct Demand {
    /// What holds if no index can answer the filter.
    visit: Visit,
    filter: Option<Expr>,
    /// The fingerprint of the shared work that the filter is for.
    work: Option<Fingerprint>,
}

fn demands(plan: &Physical, constants: &[Datum]) -> Vec<Demand> {
    let bound = |filter: &Option<Expr>| {
        filter.as_ref().map(|filter| indexable(&filter.bound(constants)).into_owned())
    };
    let of_graph = |plan: &Physical| {
        let demand = |subscription: &super::Subscription| {
            let target = &plan.targets[subscription.target as usize];
            let query = target.step.query().map_or(target.ranked_as, |(query, _)| query);
            let own = &plan.unit.channels[target.channel as usize].relation.schema;
            let stream = plan.channels[target.channel as usize].stream.as_ref().unwrap_or(own).clone();
            let visit = Visit { query, stream, why: subscription.why, is_shared: false, is_filtered: false };
            Demand { visit, filter: bound(&subscription.filter), work: None }
        };
        plan.subscriptions.iter().filter(|it| it.watch.is_none()).map(demand).collect::<Vec<_>>()
    };
    let mut all = of_graph(plan);
    for (query, own) in (0..).zip(&plan.queries) {
        let work = if let Strategy::Shared(work, _) = &own.strategy {
            Some(work.fingerprint(constants))
        } else {
            None
        };
        let (rows, why) = match &own.strategy {
            Strategy::InGraph | Strategy::Folded => continue,
            Strategy::Projection(projection) => (&projection.0, NO_CONDITION),
            Strategy::Shared(shared, _) => match &**shared {
                Work::Sliding(Sliding { buffer, .. }) => (&buffer.rows, WHOLE_WINDOW),
                Work::Tumbling(Tumbling { rows, .. }) => (rows, WHOLE_WINDOW),
                Work::Keyed(keyed) => (&keyed.start.rows, ANY_START),
                Work::Graph(graph) => {
                    let shared = |it: Demand| Demand {
                        visit: Visit { query, is_shared: true, ..it.visit },
                        work,
                        ..it
                    };
                    all.extend(of_graph(graph).into_iter().map(shared));
                    continue;
                }
            },
        };
        let visit =
            Visit { query, stream: rows.stream.clone(), why, is_shared: work.is_some(), is_filtered: false };
        all.push(Demand { visit, filter: bound(&rows.filter), work });
    }
    all
}

pub(crate) fn visits_of(plan: &Physical, constants: &[Datum]) -> Vec<Visit> {
    let open =
        demands(plan, constants).into_iter().filter(|demand| !demand.filter.as_ref().is_some_and(is_indexed));
    let mut all: Vec<_> = open.map(|demand| demand.visit).collect();
    all.sort_by(|one, other| (one.query, &one.stream.stream).cmp(&(other.query, &other.stream.stream)));
    all.dedup_by(|one, other| (one.query, &one.stream) == (other.query, &other.stream));
    all
}

/// A condition that the index can answer: a hash of it, and one of its term if that has a constant in it.
type IndexedCondition = (u64, Option<u64>);

fn indexed_conditions(filter: &Expr) -> Vec<IndexedCondition> {
    let hash = |value: &dyn fmt::Debug| xxh3_64(format!("{value:?}").as_bytes());
    let indexed_condition = |test: &Predicate<'_>| match *test {
        Predicate::Range(term, ..) | Predicate::Equals(term, _) | Predicate::Text(term, ..)
            if has_constant(term) =>
        {
            (hash(test), Some(hash(term)))
        }
        _ => (hash(test), None),
    };
    match Predicate::of(filter) {
        Predicate::All(tests) => {
            tests.iter().filter(|test| test.is_indexed()).map(indexed_condition).collect()
        }
        test => test.is_indexed().then(|| indexed_condition(&test)).into_iter().collect(),
    }
}

impl Planner {
    /// The queries whose filters can be indexed, but not in a way that sets them apart from many others among `units`.
    /// Each comes with the place of its unit.
    pub fn crowded(&mut self, units: &[Arc<UnitPlan>]) -> Vec<(usize, Visit)> {
        // By stream: how many pieces of work have a condition or a term, and under 0, how many there are.
        let (mut all, mut counts, mut works) = (Vec::new(), HashMap::<_, usize>::new(), HashSet::new());
        for (place, plan) in units.iter().enumerate() {
            for Demand { visit, filter, work } in demands(self.of(plan), &plan.constants) {
                let Some(indexed_conditions) = filter
                    .as_ref()
                    .map(indexed_conditions)
                    .filter(|indexed_conditions| !indexed_conditions.is_empty())
                else {
                    continue;
                };
                if work.is_none_or(|work| works.insert((work, indexed_conditions.clone()))) {
                    let hashes = indexed_conditions
                        .iter()
                        .flat_map(|&(condition, term)| [Some(condition), term])
                        .flatten();
                    hashes
                        .chain([0])
                        .for_each(|hash| *counts.entry((visit.stream.clone(), hash)).or_default() += 1);
                }
                all.push((place, visit, indexed_conditions));
            }
        }
        let judge = |(place, visit, indexed_conditions): (usize, Visit, Vec<IndexedCondition>)| {
            let count = |hash| counts.get(&(visit.stream.clone(), hash)).copied().unwrap_or(0);
            let is_common = |&(condition, _): &IndexedCondition| 2 * count(condition) > count(0);
            let is_private = |&(_, term): &IndexedCondition| term.is_some_and(|term| count(term) == 1);
            let is_filtered = indexed_conditions.iter().any(is_common);
            let why = if is_filtered { ALIKE } else { PRIVATE_TERM };
            let is_crowded = count(0) >= CROWD
                && indexed_conditions
                    .iter()
                    .all(|indexed_condition| is_common(indexed_condition) || is_private(indexed_condition));
            is_crowded.then_some((place, Visit { why, is_filtered, is_shared: false, ..visit }))
        };
        let mut crowded: Vec<_> = all.into_iter().filter_map(judge).collect();
        crowded.dedup();
        crowded
    }
}
