//! Takes out of a graph's state what the faults of the release that wrote format 1 have left in it.
//!
//! Its sums and deviations had a running error, its deviations passed over NaN and the infinities, and its sets kept
//! what had left. So totals are counted again wherever the rows in windows tell them. And a join kept every past batch.

use std::sync::Arc;

use dunlin_plan::{
    Datum, Emit, Expr, Operator, Query, RelationKind, Retraction, Side, Source, Window, Windowed,
};
use dunlin_protocol::Timestamp;
use dunlin_query::UnitPlan;
use hashbrown::HashMap;

use crate::eval::{Env, Meter};
use crate::operator::select::{Groups, Results, Selector};
use crate::operator::window::WindowState;
use crate::rows::{Kind, Row, time_of};
use crate::state::{self, Batch, OperatorState, State, StateMismatch, UnitState};

pub(super) fn apply(state: &mut UnitState, plan: &UnitPlan, now: Timestamp) -> Result<(), StateMismatch> {
    let meter = Meter::unlimited();
    let env = Env::bare(now, &meter).with_constants(&plan.constants);
    for (index, query) in (0..).zip(&plan.queries) {
        if let Source::Join(sides) = &query.source {
            for (side, Side { windowed, .. }) in (0..).zip(&**sides) {
                let saved = state.operators.get_mut(&Operator::Source { query: index, side });
                for (_, instance) in saved.into_iter().flat_map(|saved| &mut Arc::make_mut(saved).instances) {
                    if let State::Window(state::Window::Batch(batch)) = instance {
                        drop_past_batches(batch, windowed, now);
                    }
                }
            }
        }
        let saved = state.operators.get_mut(&Operator::Source { query: index, side: 0 });
        for (_, instance) in saved.into_iter().flat_map(|saved| &mut Arc::make_mut(saved).instances) {
            // Rows had no time of their own, and the one at which they entered is the nearest to it.
            if let State::Window(state::Window::Sliding(rows)) = instance
                && rows.width == query.inputs[0].columns.len()
            {
                rows.cells = rows.iter().flat_map(|row| row.iter().chain(row.last())).cloned().collect();
                rows.width += 1;
            }
        }
        if totals_follow_from_rows(query) && plan.runs(index) {
            let totals = recount(state, (plan, index), &env)?;
            state.operators.remove(&Operator::Totals(index));
            state.put(Operator::Totals(index), totals);
        }
    }
    Ok(())
}

/// Where nothing tells which rows are of the last batch, all stay until the next batch ends.
fn drop_past_batches(Batch { released, count, end, .. }: &mut Batch, windowed: &Windowed, now: Timestamp) {
    let kept = match windowed.window {
        _ if windowed.expires => return,
        Some(Window::LengthBatch { streaming: true, .. } | Window::TimeBatch { streaming: true, .. }) => {
            *count
        }
        Some(Window::LengthBatch { length, .. }) => length,
        Some(Window::TimeBatch { .. } | Window::Cron(_))
            if *count == 0 && end.is_some_and(|end| end <= now) =>
        {
            0
        }
        _ => return,
    };
    released.cells.drain(..released.cells.len().saturating_sub(kept.saturating_mul(released.width)));
}

/// Whether each row that has entered the window is either still in it or has been passed on as expired.
fn slides(windowed: &Windowed) -> bool {
    windowed.window.as_ref().is_some_and(|window| {
        window.retraction(false) == Retraction::InOrder
            || matches!(window, Window::Sort { .. } | Window::Session { .. })
    })
}

/// Whether it has the same value when a row leaves as when the row came.
fn is_steady(expr: &Expr) -> bool {
    expr.is_pure() && !expr.any(&mut |expr| matches!(expr, Expr::Stamp(..)))
}

fn totals_follow_from_rows(query: &Query) -> bool {
    let is_plain = |windowed: &Windowed| slides(windowed) && windowed.after.iter().all(is_steady);
    let has_rows = match (&query.source, &query.inputs[0].relation.kind) {
        (Source::Plain, RelationKind::Window(windowed, Emit::All)) => {
            slides(windowed) && query.partition.is_none() && query.inputs[0].filter.iter().all(is_steady)
        }
        (Source::Windowed(windowed), _) => is_plain(windowed),
        (Source::Join(sides), _) => sides.iter().all(|side| {
            side.triggers && !side.is_outer && is_plain(&side.windowed) && is_steady(side.lookup.condition())
        }),
        _ => false,
    };
    let select = &query.select;
    let mut counted = select.aggregates.iter().map(|aggregate| &aggregate.argument).chain(&select.group_by);
    has_rows && !select.aggregates.is_empty() && counted.all(is_steady)
}

fn recount(
    state: &UnitState,
    (plan, index): (&UnitPlan, u32),
    env: &Env<'_>,
) -> Result<OperatorState, StateMismatch> {
    let query = &plan.queries[index as usize];
    let by_key =
        |operator| state.instances(operator).iter().map(|(key, it)| (key, it)).collect::<HashMap<_, _>>();
    let old = by_key(Operator::Totals(index));
    let windows = [0, 1].map(|side| by_key(Operator::Source { query: index, side }));
    let mut keys: Vec<&Datum> = old.keys().chain(windows[0].keys()).copied().collect();
    keys.sort_unstable();
    keys.dedup();
    let (mut instances, mut results) = (Vec::new(), Results::default());
    for key in keys {
        let mut groups = match old.get(key) {
            Some(State::Totals(totals)) => Groups::load(&query.select, totals)?,
            _ => Groups::None,
        };
        groups.forget_rows(&query.select);
        // The rows are all current, so this gives no results.
        let mut selector = Selector::of(&query.select, Emit::Expired, &mut groups, env, &mut results);
        let mut count = |rows: &[&Row]| selector.select(Kind::Current, rows, time_of(rows[0]));
        let window = |side: usize, windowed| load(windowed, windows[side].get(key).copied());
        match &query.source {
            Source::Windowed(windowed) => {
                let passes = |row: &&Row| env.passes(windowed.after.as_ref(), row);
                window(0, windowed)?.rows().filter(passes).for_each(|row| count(&[row]));
            }
            Source::Join(sides) => {
                let windows = [window(0, &sides[0].windowed)?, window(1, &sides[1].windowed)?];
                for_each_pair(sides, &windows, env, count);
            }
            _ => for_each_named_row(state, (plan, query), env, count)?,
        }
        let totals = groups.save();
        instances.extend((!totals.is_empty()).then(|| (key.clone(), State::Totals(totals))));
    }
    Ok(OperatorState { instances, ..OperatorState::default() })
}

fn load(windowed: &Windowed, saved: Option<&State>) -> Result<WindowState, StateMismatch> {
    let mut window = WindowState::new(windowed);
    if let Some(State::Window(saved)) = saved {
        window.load(windowed, saved)?;
    }
    Ok(window)
}

fn for_each_pair(
    sides: &[Side; 2],
    windows: &[WindowState; 2],
    env: &Env<'_>,
    mut visit: impl FnMut(&[&Row]),
) {
    let passes = |side: usize, row: &Row| env.passes(sides[side].windowed.after.as_ref(), row);
    for left in windows[0].rows().filter(|row| passes(0, row)) {
        let (lookup, ts) = (&sides[1].lookup, time_of(left));
        windows[1].candidates(lookup, &env.scope(&[left, &[]], ts), &mut |right| {
            if passes(1, right) && env.scope(&[left, right], ts).holds(lookup.condition()) {
                visit(&[left, right]);
            }
        });
    }
}

/// Visits the rows of the named window that a query reads, as the query sees them.
fn for_each_named_row(
    state: &UnitState,
    (plan, query): (&UnitPlan, &Query),
    env: &Env<'_>,
    mut visit: impl FnMut(&[&Row]),
) -> Result<(), StateMismatch> {
    let input = &query.inputs[0];
    let RelationKind::Window(windowed, _) = &input.relation.kind else { return Err(StateMismatch) };
    let channel =
        plan.channels.iter().position(|it| Arc::ptr_eq(&it.relation, &input.relation) && !it.is_inside);
    let window = load(windowed, state.only(Operator::Relation(channel.ok_or(StateMismatch)? as u32)))?;
    for row in window.rows().filter(|row| env.passes(input.filter.as_ref(), row)) {
        let cells = input.columns.iter().map(|&column| row[usize::from(column)].clone());
        visit(&[&Vec::from_iter(cells.chain([Datum::Long(time_of(row))]))]);
    }
    Ok(())
}
