//! The state of a unit that ran row by row.

use std::collections::BTreeMap;

use dunlin_plan::{Datum, Operator};
use dunlin_query::UnitPlan;
use hashbrown::HashSet;

use super::{layout, totals};
use crate::rows::Key;
use crate::state::{
    Batch, Events, Head, HeldEvent, Matches, OperatorState, PartialMatch, Planning, Rollup, RollupGroup,
    Rows, Session, State, StateMismatch, Timer, TimerKind, UnitState, Window,
};

#[derive(Default)]
struct Operators(BTreeMap<Operator, OperatorState>);

pub(super) fn read(old: layout::Graph, plan: &UnitPlan) -> Result<UnitState, StateMismatch> {
    let layout::Graph { queries, partitions, stores, mut timers, timers_set, draws, credit_bytes, .. } = old;
    if queries.len() > plan.queries.len()
        || (partitions.len(), stores.len()) != (plan.partitions.len(), plan.channels.len())
    {
        return Err(StateMismatch);
    }
    let mut head =
        Head { has_started: !queries.is_empty(), draws, timers_set, credit_bytes, ..Head::default() };
    let (mut operators, mut armed) = (Operators::default(), HashSet::new());
    let mut states =
        Vec::from_iter((0..).zip(queries).filter_map(|(query, state)| Some((query, Datum::Null, state?))));
    for (index, (partition, instances)) in (0..).zip(plan.partitions.iter().zip(partitions)) {
        for (key, of_queries, last_event) in instances {
            operators.add(
                Operator::Keys(index),
                &key,
                partition.counts_keys.then_some(State::Key(last_event)),
            );
            states.extend(
                partition.queries.clone().zip(of_queries).map(|(query, state)| (query, key.clone(), state)),
            );
        }
    }
    states.sort_by(|one, other| one.1.cmp(&other.1));
    for (query, key, state) in states {
        armed.insert((Operator::Source { query, side: 0 }, key.clone(), state.armed));
        operators.add_query(query, &key, state);
    }
    for (channel, old) in (0..).zip(stores) {
        if let layout::Store::Window(_, deadline) = old {
            armed.insert((Operator::Relation(channel), Datum::Null, deadline));
        }
        operators.add(Operator::Relation(channel), &Datum::Null, store(old));
    }
    timers.sort_by_key(|&(deadline, _)| deadline);
    for (deadline, due) in timers {
        let (operator, number, key, kind) = match due {
            layout::Due::Start => continue,
            layout::Due::Event { number, channel, reader, is_filtered, row } => {
                head.held.push(HeldEvent { until: deadline, number, channel, reader, is_filtered, row });
                continue;
            }
            layout::Due::Query { query, number, key } => {
                (Operator::Source { query, side: 0 }, number, key, None)
            }
            layout::Due::Window(channel) => (Operator::Relation(channel), 0, Datum::Null, None),
            layout::Due::Sweep(query) => {
                (Operator::Source { query, side: 0 }, 0, Datum::Null, Some(TimerKind::Sweep))
            }
            layout::Due::Purge(partition) => {
                (Operator::Keys(partition), 0, Datum::Null, Some(TimerKind::Armed))
            }
            layout::Due::Trigger(channel) => {
                (Operator::Relation(channel), 0, Datum::Null, Some(TimerKind::Armed))
            }
        };
        let is_armed = armed.contains(&(operator, key.clone(), deadline));
        let kind = kind.unwrap_or(if is_armed { TimerKind::Armed } else { TimerKind::Superseded });
        operators.0.entry(operator).or_default().timers.push(Timer { deadline, number, key, kind });
    }
    let mut state = UnitState { head, ..UnitState::default() };
    operators.0.into_iter().for_each(|(operator, saved)| state.put(operator, saved));
    Ok(state)
}

impl Operators {
    fn add(&mut self, operator: Operator, key: &Datum, state: Option<State>) {
        self.0.entry(operator).or_default().instances.extend(state.map(|state| (key.clone(), state)));
    }

    fn add_query(&mut self, query: u32, key: &Datum, old: layout::Query) {
        let sides = match old.source {
            layout::Source::Window(only) => [window(only).map(State::Window), None],
            layout::Source::Join(sides) => sides.map(|side| window(side).map(State::Window)),
            layout::Source::Pattern(old) => [Some(State::Matches(matches(old))), None],
            layout::Source::Nested(old) => [Some(State::Events(Box::new(events(*old)))), None],
        };
        (0..).zip(sides).for_each(|(side, state)| self.add(Operator::Source { query, side }, key, state));
        let mut groups = match old.groups {
            layout::Groups::None => Vec::new(),
            layout::Groups::One(only) => vec![(Key::NONE, totals(only))],
            layout::Groups::Many(groups) => groups.into_iter().map(|(key, of)| (key, totals(of))).collect(),
        };
        groups.sort_unstable_by(|one, other| one.0.cmp(&other.0));
        self.add(Operator::Totals(query), key, (!groups.is_empty()).then_some(State::Totals(groups)));
        self.add(Operator::Rate(query), key, old.rate.map(State::Rate));
    }
}

fn rows(layout::Queue { width, head, mut cells, .. }: layout::Queue) -> Rows {
    cells.drain(..head.min(cells.len()));
    Rows { width: width as usize, cells }
}

fn batch(layout::Batch { held, released, count, end, .. }: layout::Batch) -> Box<Batch> {
    Box::new(Batch { held: rows(held), released: rows(released), count, end })
}

fn window(old: layout::Window) -> Option<Window> {
    Some(match old {
        layout::Window::None => return None,
        layout::Window::Sliding(queue) => Window::Sliding(rows(queue)),
        layout::Window::Batch(old) => Window::Batch(batch(*old)),
        layout::Window::ExternalBatch { batch: old, end, latest, timeout_at, early } => {
            Window::ExternalBatch { batch: batch(*old), end, latest, timeout_at, early: rows(early) }
        }
        layout::Window::Expression { batch: old, first, totals: of_rows } => {
            Window::Expression { batch: batch(*old), first, totals: totals(of_rows) }
        }
        layout::Window::Sort { rows, .. } => {
            let row = |(ranks, _, row): layout::SortedRow| {
                (ranks.into_iter().map(|(value, _)| value).collect(), row)
            };
            Window::Sort(rows.into_iter().map(row).collect())
        }
        layout::Window::Session { mut sessions, newest, .. } => {
            let newest: HashSet<_> = newest.into_iter().map(|(_, place)| place).collect();
            sessions.sort_unstable_by_key(|&((_, number), ..)| number);
            let session = |(place, key, queue): (layout::SessionPlace, _, _)| Session {
                key,
                expiry: place.0,
                is_newest: newest.contains(&place),
                rows: rows(queue),
            };
            Window::Sessions(sessions.into_iter().map(session).collect())
        }
        layout::Window::Frequent { counters, total } => Window::Frequent { counters, total },
    })
}

fn matches(layout::Pattern { unkeyed: mut all, filed, starters, .. }: layout::Pattern) -> Matches {
    all.extend(filed.into_iter().flat_map(|filed| filed.keyed).flat_map(|(_, partials)| partials));
    all.sort_unstable_by_key(|partial| partial.number);
    let partial = |layout::Partial { registers, started, number: _, step, open, done, failed }| {
        PartialMatch { registers, started, step, open, done, failed }
    };
    Matches { starters, partials: all.into_iter().map(partial).collect() }
}

fn events(old: layout::Nested) -> Events {
    let layout::Nested {
        first,
        events,
        forgotten,
        operands,
        plans,
        waiting,
        statistics,
        planned_for,
        replans,
        ..
    } = old;
    let plans = plans.into_iter().map(|(tree, _, invariants)| (tree, invariants)).collect();
    Events {
        first,
        events,
        forgotten,
        waiting,
        operands,
        planning: Planning { plans, statistics, planned_for, replans },
    }
}

fn store(old: layout::Store) -> Option<State> {
    match old {
        layout::Store::None => None,
        layout::Store::Table { rows, .. } => Some(State::Table(rows.iter().map(|(_, row)| &**row).collect())),
        layout::Store::Window(old, _) => window(old).map(State::Window),
        layout::Store::Aggregation { periods, purged_at } => {
            let mut groups = Vec::new();
            for (period, starts) in periods.into_iter().enumerate() {
                for (start, of_start) in starts {
                    let group =
                        |(key, of, latest)| RollupGroup { period, start, key, totals: totals(of), latest };
                    groups.extend(of_start.into_iter().map(group));
                }
            }
            Some(State::Rollup(Rollup { groups, purged_at }))
        }
    }
}
