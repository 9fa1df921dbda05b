//! Reads the snapshots of format 1, which held the private state of whichever physical plan ran a unit.
//!
//! It is frozen: nothing writes that format, and nothing else uses these types. Stored snapshots test it.

mod corrections;
mod graph;
mod layout;

use dunlin_plan::{Datum, Expr, Operator, Query, Retraction, Source};
use dunlin_protocol::{NO_TIME, Timestamp};
use dunlin_query::UnitPlan;

use crate::exact::{ExactMoments, ExactSum};
use crate::operator::aggregate::Accumulator;
use crate::rows::{Key, OrderedMap, Row};
use crate::state::{
    Batch, Columns, Matches, OperatorState, PartialMatch, State, StateMismatch, Suffix, Total, UnitState,
    Window,
};

const SOURCE: Operator = Operator::Source { query: 0, side: 0 };

/// `bytes` are those after the plan's fingerprint, without the checksum.
pub(super) fn read(plan: &UnitPlan, bytes: &[u8]) -> Result<UnitState, StateMismatch> {
    let (clock, old, backlog): layout::Body = postcard::from_bytes(bytes).map_err(|_| StateMismatch)?;
    let (mut state, query) = (UnitState::default(), plan.queries.first().ok_or(StateMismatch)?);
    state.head.has_started = clock.is_none_or(|reading| reading.now != NO_TIME);
    match old {
        layout::State::Projection => {}
        layout::State::Tumbling(old) => tumbling(old, query, &mut state)?,
        layout::State::Graph(old) => {
            state = graph::read(old, plan)?;
            // The queries of a part lag behind its clock.
            let now = backlog.as_ref().map(|it| it.last.time).or(clock.map(|reading| reading.now));
            corrections::apply(&mut state, plan, now.unwrap_or(NO_TIME))?;
        }
        layout::State::Aggregation(old) => aggregation(old, query, &mut state)?,
        layout::State::KeyedPattern(old) => keyed_pattern(&old, query, &mut state)?,
    }
    (state.head.clock, state.head.backlog) = (clock, backlog);
    Ok(state)
}

fn total(old: layout::Accumulator) -> Total {
    use layout::Accumulator::*;
    match old {
        Count(count) => Total::Count(count),
        Whole { count, sum } => Total::Whole { count, sum },
        Real { count, sum, lost, infinities: [negative, positive] } => {
            let parts = [sum, if sum.is_finite() { lost } else { 0.0 }];
            Total::Real(ExactSum::from_parts(count, &parts, negative.into(), positive.into()).to_stored())
        }
        Deviation { count, mean, squares } => {
            Total::Moments(ExactMoments::from_welford(count, mean, squares).to_stored())
        }
        Best(best) => Total::Best(best),
        Contenders(contenders) => Total::Contenders(contenders),
        Truth { trues, falses } => Total::Truth { trues, falses },
        Bag(mut members) | Distinct(mut members) => {
            members.sort_unstable();
            Total::Bag(members)
        }
    }
}

fn totals(old: Vec<layout::Accumulator>) -> Vec<Total> {
    old.into_iter().map(total).collect()
}

fn put_batch(
    state: &mut UnitState,
    (count, end): (usize, Option<Timestamp>),
    selection: Vec<(Key, Box<Row>)>,
) {
    let batch = Box::new(Batch { count, end, ..Batch::default() });
    state.put(SOURCE, OperatorState::of(State::Window(Window::Batch(batch))));
    state.put(Operator::Selection(0), OperatorState::of(State::Selection(selection)));
}

/// It kept one total for each column of the result that is an aggregate.
fn tumbling(old: layout::Tumbling, query: &Query, state: &mut UnitState) -> Result<(), StateMismatch> {
    let (select, mut result) = (&query.select, Vec::new());
    let mut by_aggregate = vec![None; select.aggregates.len()];
    for (output, column) in old.outputs.into_iter().zip(&select.columns) {
        result.push(match (output, column) {
            (layout::Output::Constant(value) | layout::Output::Column { latest: value, .. }, _) => value,
            (layout::Output::Total { total: old, .. }, &Expr::Aggregate(at)) => {
                let aggregate = &select.aggregates[at as usize];
                let mut accumulator = Accumulator::new(aggregate, Retraction::Never);
                accumulator.load(by_aggregate[at as usize].insert(total(old)))?;
                accumulator.value(aggregate.aggregator)
            }
            _ => return Err(StateMismatch),
        });
    }
    result.push(Datum::Long(old.ts));
    let end = if let layout::Extent::Time { end, .. } = old.extent { end } else { None };
    // Before the first row it had the window's start in place of an end, which would here be taken for one.
    let end = end.filter(|_| {
        old.count > 0
            || !matches!(query.window(), Some(dunlin_plan::Window::TimeBatch { start: Some(_), .. }))
    });
    put_batch(state, (old.count, end), Vec::from_iter((old.count > 0).then(|| (Key::NONE, result.into()))));
    let totals = by_aggregate.into_iter().collect::<Option<_>>().ok_or(StateMismatch)?;
    state.put(Operator::Totals(0), OperatorState::of(State::Totals(vec![(Key::NONE, totals)])));
    Ok(())
}

fn aggregation(old: layout::Aggregation, query: &Query, state: &mut UnitState) -> Result<(), StateMismatch> {
    let used = || old.groups.iter().enumerate().filter(|(_, (_, is_used, _))| *is_used);
    let totals_of = |(group, (key, ..)): (usize, &(Key, _, _))| {
        Some((
            key.clone(),
            old.totals.iter().map(|all| all.get(group).cloned().map(total)).collect::<Option<_>>()?,
        ))
    };
    let mut totals: Vec<(Key, _)> = used().map(totals_of).collect::<Option<_>>().ok_or(StateMismatch)?;
    totals.sort_unstable_by(|one, other| one.0.cmp(&other.0));
    if !query.select.aggregates.is_empty() {
        state.put(Operator::Totals(0), OperatorState::of(State::Totals(totals)));
    }
    match query.window() {
        None => {}
        Some(window) if window.is_batch() => {
            let mut keys: Vec<_> = used()
                .filter(|(_, (.., place))| *place > 0)
                .map(|(_, (key, _, place))| (place, key))
                .collect();
            keys.sort_unstable();
            let results = keys.into_iter().zip(old.batch_results.chunks(query.select.columns.len() + 1));
            put_batch(
                state,
                (old.batch_count, old.batch_end),
                results.map(|((_, key), row)| (key.clone(), row.into())).collect(),
            );
        }
        Some(window) => {
            let key_part = |part| old.row_groups.iter().map(move |&group| (group, part));
            let key_cell =
                |(group, part): (u32, usize)| old.groups.get(group as usize)?.0.parts().get(part).cloned();
            let keys = (0..query.select.group_by.len()).map(|part| key_part(part).map(key_cell).collect());
            let keys: Vec<Vec<_>> = keys.collect::<Option<_>>().ok_or(StateMismatch)?;
            let values = old.places.iter().flatten().map(|place| keys.len() + place).collect();
            let suffix = Suffix { rows: old.entered.len(), keys: (0..keys.len()).collect(), values };
            let times =
                old.entered.iter().map(|&entered| if window.has_timers() { entered } else { 0 }).collect();
            let values =
                keys.into_iter().chain(old.arguments.into_iter().map(|(_, values)| values)).collect();
            let columns = Some(Columns { times, values }.into());
            state.put(SOURCE, OperatorState { columns, ..OperatorState::of(State::Suffix(suffix)) });
        }
    }
    Ok(())
}

/// A match was some words: when it started; its step, the parts of that which are done, and three bits for the type of
/// each register; and then the registers.
fn keyed_pattern(
    old: &layout::KeyedPattern,
    query: &Query,
    state: &mut UnitState,
) -> Result<(), StateMismatch> {
    let Source::Pattern(pattern) = &query.source else { return Err(StateMismatch) };
    let mut by_key = OrderedMap::<Datum, Vec<PartialMatch>>::default();
    for words in old.words.chunks_exact(usize::from(old.words_per_match).max(2)) {
        let register = |at: usize| {
            let word = *words.get(2 + at)?;
            Some(match words[1].checked_shr(24 + 3 * at as u32)? & 7 {
                0 => Datum::Null,
                1 => Datum::bool(word != 0),
                2 => Datum::int(word as i32),
                3 => Datum::Long(word as i64),
                4 => Datum::float(f32::from_bits(word as u32)),
                5 => Datum::double(f64::from_bits(word)),
                6 => Datum::Short(word),
                _ => old.large.get(word as u32 as usize)?.clone(),
            })
        };
        let registers = (0..pattern.registers).map(register).collect::<Option<_>>().ok_or(StateMismatch)?;
        let key = query
            .partition
            .map_or(Some(Datum::Null), |_| register(old.key_register.into()))
            .ok_or(StateMismatch)?;
        let (started, step, done) = (words[0] as Timestamp, words[1] as u8, (words[1] >> 8) as u16);
        by_key.entry(key).or_default().push(PartialMatch {
            registers,
            started,
            step,
            open: step,
            done,
            failed: 0,
        });
    }
    by_key.sort_unstable_keys();
    let instances =
        by_key.into_iter().map(|(key, partials)| (key, State::Matches(Matches { starters: 1, partials })));
    state.put(SOURCE, OperatorState { instances: instances.collect(), ..OperatorState::default() });
    Ok(())
}
