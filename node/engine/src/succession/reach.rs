//! How far back the log must go in order to fill a query's state.

use dunlin_plan::{Clock, Query, RelationKind, Source, Window};

use super::fit::stores_of;
use super::outline::Outline;
use crate::operator::aggregate::outlasts_rows;
use crate::physical::keyed::is_independent;

/// A longer chain of queries, or a cycle, is taken to need the whole log.
const MAX_STEPS: usize = 64;

/// In milliseconds of the time of arrival. `None` if no length is sure to be enough. `is_kept` knows the stores, by channel.
pub(super) fn reach(outline: &Outline, query: u32, is_kept: &dyn Fn(u32) -> bool) -> Option<i64> {
    let mut steps = MAX_STEPS;
    through(outline, query, is_kept, &mut steps)
        .filter(|&span| span == 0 || outline.plan.clock == Clock::Arrival)
}

fn through(outline: &Outline, index: u32, is_kept: &dyn Fn(u32) -> bool, steps: &mut usize) -> Option<i64> {
    *steps = steps.checked_sub(1)?;
    let (query, own) = outline.query(index);
    let relation = |channel: u32| &outline.plan.channels[channel as usize].relation;
    let is_filled =
        |channel: u32| is_kept(channel) || matches!(relation(channel).kind, RelationKind::Window(..));
    stores_of((outline, index)).into_iter().all(is_filled).then_some(())?;
    let mut before = 0;
    for entry in own.entries.iter().flatten() {
        let named = relation(entry.channel).window().map_or(Some(0), of_window)?;
        before = before.max(named);
        for writer in (0..).zip(&outline.plan.queries).filter(|(_, it)| it.channel == Some(entry.channel)) {
            before = before.max(named.saturating_add(through(outline, writer.0, is_kept, steps)?));
        }
    }
    Some(before.saturating_add(of_query(query)?))
}

fn of_query(query: &Query) -> Option<i64> {
    let aggregates = &query.select.aggregates;
    let is_windowed = query
        .window()
        .or(query.inputs[0].relation.window())
        .is_some_and(|it| !matches!(it, Window::Delay(_)));
    let forgets = aggregates.is_empty() || is_windowed && !aggregates.iter().any(outlasts_rows);
    (forgets && query.rate.is_none()).then_some(())?;
    match &query.source {
        Source::Pattern(pattern) => pattern.within.filter(|_| is_independent(pattern)),
        // Whether an event is kept can depend on another, a window before it.
        Source::Nested(nested) => nested.skip_key.is_none().then(|| nested.within.saturating_mul(2)),
        _ => query.windows().try_fold(0, |most: i64, window| Some(most.max(of_window(window)?))),
    }
}

fn of_window(window: &Window) -> Option<i64> {
    match *window {
        Window::Time(span) | Window::Delay(span) | Window::TimeLength { span, .. } => Some(span),
        Window::TimeBatch { period, start: Some(_), zone: None, .. } => Some(period.saturating_mul(2)),
        Window::Hopping { span, hop, zone: None } => Some(span.saturating_add(hop)),
        _ => None,
    }
}
