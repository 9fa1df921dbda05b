//! Takes the state of one piece of shared work out of that of a unit, and puts it in the form that its task keeps.
//!
//! Whatever plan has saved a state, another can load it: a window that was kept as rows becomes the columns of a
//! buffer, or the totals of a batch.

use std::sync::Arc;

use dunlin_plan::{Datum, Emit, Expr, Fingerprint, Operator, Query, Source};
use dunlin_query::UnitPlan;
use hashbrown::HashMap;

use crate::eval::{Env, Meter};
use crate::operator::select::{Groups, Results, Selector};
use crate::physical::strategy::{Grouping, Timing, Work};
use crate::rows::{Key, Kind, Row, time_of};
use crate::state::{
    Batch, Columns, OperatorState, Rows, State, StateMismatch, Suffix, TimerKind, UnitState, Window,
};

const SOURCE: Operator = Operator::Source { query: 0, side: 0 };

/// The state of a unit that has only this query, up to its aggregates, and the query's selection.
pub(super) fn of_work(
    whole: &UnitState,
    (plan, index): (&UnitPlan, u32),
    work: &Work,
) -> Result<UnitState, StateMismatch> {
    let query = &plan.queries[index as usize];
    let source = |side| (Operator::Source { query: index, side }, Operator::Source { query: 0, side });
    let own = [
        (Operator::Totals(index), Operator::Totals(0)),
        (Operator::Selection(index), Operator::Selection(0)),
    ];
    let keys = query.partition.map(|partition| (Operator::Keys(partition), Operator::Keys(0)));
    let renamed = [source(0), source(1)].into_iter().chain(own).chain(keys);
    let operators =
        renamed.filter_map(|(from, to)| Some((to, whole.operators.get(&from)?.clone()))).collect();
    let mut state = UnitState { operators, ..UnitState::default() };
    (state.head.clock, state.head.has_started) = (whole.head.clock, whole.head.has_started);
    if let Some(source) = state.operators.get(&SOURCE) {
        state.head.credit_bytes = source.credit_bytes.unwrap_or(0);
        state.head.timers_set =
            source.timers.iter().map(|timer| timer.number.saturating_add(1)).max().unwrap_or(0);
    }
    let meter = Meter::unlimited();
    let env = Env::bare(0, &meter).with_constants(&plan.constants);
    let after = if let Source::Windowed(windowed) = &query.source { windowed.after.as_ref() } else { None };
    match work {
        Work::Sliding(sliding) => {
            let values: Vec<_> = Grouping::arguments(&query.select.aggregates).cloned().collect();
            into_columns(
                &mut state,
                (query, 0),
                (after, &query.select.group_by, &values),
                &sliding.buffer.timing,
                &env,
            )?;
        }
        Work::Tumbling(_) => into_totals(&mut state, query, after, &env)?,
        Work::Keyed(_) => {}
        Work::Graph(physical) => {
            if let (Some((side, spec, wanted)), Source::Join(sides)) =
                (physical.join_claim(&plan.constants), &query.source)
            {
                let key =
                    sides[usize::from(side)].lookup.columns.first().map(|&column| Expr::field(0, column));
                let cells: Vec<_> =
                    (0..wanted.values.len() as u16).map(|column| Expr::field(0, column)).collect();
                into_columns(&mut state, (query, side), (None, key.as_slice(), &cells), &spec.timing, &env)?;
            }
        }
    }
    Ok(state)
}

/// The rows that pass a filter, if they are as wide as the query keeps them.
fn passing<'r>(
    rows: &'r Rows,
    (query, side): (&Query, u16),
    filter: Option<&Expr>,
    env: &Env<'_>,
) -> Result<Vec<&'r Row>, StateMismatch> {
    let fits = rows.cells.is_empty() || rows.width == query.inputs[usize::from(side)].columns.len() + 1;
    fits.then(|| rows.iter().filter(|row| env.passes(filter, row)).collect()).ok_or(StateMismatch)
}

fn into_columns(
    state: &mut UnitState,
    window @ (_, side): (&Query, u16),
    (filter, keys, values): (Option<&Expr>, &[Expr], &[Expr]),
    timing: &Timing,
    env: &Env<'_>,
) -> Result<(), StateMismatch> {
    let operator = Operator::Source { query: 0, side };
    let Some(State::Window(Window::Sliding(rows))) = state.only(operator) else { return Ok(()) };
    let rows = passing(rows, window, filter, env)?;
    let times = rows.iter().map(|row| if *timing == Timing::Unused { 0 } else { time_of(row) }).collect();
    let column = |expr| rows.iter().map(|row| env.value(expr, row)).collect();
    let columns = Columns { times, values: keys.iter().chain(values).map(column).collect() };
    let suffix = Suffix {
        rows: rows.len(),
        keys: (0..keys.len()).collect(),
        values: (keys.len()..columns.values.len()).collect(),
    };
    let timers = state.operators[&operator].timers.clone();
    state.put(
        operator,
        OperatorState {
            columns: Some(Arc::new(columns)),
            timers,
            ..OperatorState::of(State::Suffix(suffix))
        },
    );
    Ok(())
}

/// A window that holds its batch back has the totals of the one before.
fn into_totals(
    state: &mut UnitState,
    query: &Query,
    after: Option<&Expr>,
    env: &Env<'_>,
) -> Result<(), StateMismatch> {
    let Some(State::Window(Window::Batch(batch))) = state.only(SOURCE) else { return Ok(()) };
    if batch.count > 0 && batch.held.cells.is_empty() {
        return Ok(());
    }
    let (mut groups, mut results) = (Groups::None, Results::default());
    let mut selector = Selector::of(&query.select, Emit::Current, &mut groups, env, &mut results);
    passing(&batch.held, (query, 0), after, env)?
        .into_iter()
        .for_each(|row| selector.select(Kind::Current, &[row], time_of(row)));
    let chunks = &results.chunks;
    let selection = (0..chunks.len())
        .map(|row| (chunks.keys.get(row).cloned().unwrap_or(Key::NONE), chunks.get(row).into()));
    let batch = Batch { count: batch.count, end: batch.end, ..Batch::default() };
    state.put(SOURCE, OperatorState::of(State::Window(Window::Batch(Box::new(batch)))));
    state.put(Operator::Totals(0), OperatorState::of(State::Totals(groups.save())));
    state.put(Operator::Selection(0), OperatorState::of(State::Selection(selection.collect())));
    Ok(())
}

/// Hashes of states, which leave out what no result depends on. It remembers them, for units that share a state.
#[derive(Default)]
pub(crate) struct Digests(HashMap<usize, (Arc<OperatorState>, Option<Fingerprint>)>);

impl Digests {
    pub(super) fn of(&mut self, state: &UnitState) -> Fingerprint {
        let mut all = Vec::new();
        for (operator, saved) in &state.operators {
            let kind = match *operator {
                Operator::Source { side, .. } => side,
                Operator::Totals(_) => 2,
                Operator::Keys(_) => 3,
                Operator::Selection(_) | Operator::Rate(_) | Operator::Relation(_) => continue,
            };
            let known =
                self.0.entry(Arc::as_ptr(saved).addr()).or_insert_with(|| (saved.clone(), digest(saved)));
            all.extend(known.1.map(|digest| (kind, digest)));
        }
        Fingerprint::of(&("saved", all))
    }
}

/// `None` if it is as good as new.
fn digest(
    OperatorState { instances, timers, credit_bytes: _, layout: _, columns }: &OperatorState,
) -> Option<Fingerprint> {
    if let ([(_, State::Suffix(Suffix { rows, keys, values }))], Some(columns)) = (&instances[..], columns) {
        let last = |&place: &usize| {
            columns.values.get(place).and_then(|all| all.get(all.len().checked_sub(*rows)?..))
        };
        let values: Vec<Option<&[Datum]>> = keys.iter().chain(values).map(last).collect();
        return Some(Fingerprint::of(&(&columns.times[columns.times.len().saturating_sub(*rows)..], values)));
    }
    let armed = timers.iter().filter(|timer| timer.kind == TimerKind::Armed);
    let armed: Vec<_> = armed.map(|timer| (timer.deadline, &timer.key)).collect();
    (!instances.is_empty() || !armed.is_empty()).then(|| Fingerprint::of(&(instances, armed)))
}
