//! Windows, each as a list of rows.

mod batch;
mod frequent;
mod hopping;
mod session;
mod sliding;
mod unique;

use dunlin_plan::{Condition, Window, Windowed};
use dunlin_protocol::Timestamp;

use super::aggregate::Values;
use super::expr::{Scope, World};
use super::{Row, Signal, time_of};

pub trait Contents {
    fn insert(&mut self, row: Row, world: World<'_>, out: &mut Vec<Signal>);

    /// What the other side of a join meets.
    fn rows(&self) -> Vec<Row>;

    /// Follows the last row of a chunk.
    fn end_chunk(&mut self, _now: Timestamp, _out: &mut Vec<Signal>) {}

    fn deadline(&self) -> Option<Timestamp> {
        None
    }

    /// Does what is due at its deadline.
    fn fire(&mut self, _now: Timestamp, _out: &mut Vec<Signal>) {}
}

/// An empty window, if the plan has one.
pub fn open(plan: &Windowed) -> Option<Box<dyn Contents>> {
    Some(match plan.window.clone()? {
        window @ (Window::Length(_)
        | Window::Time(_)
        | Window::TimeLength { .. }
        | Window::ExternalTime { .. }
        | Window::Delay(_)
        | Window::Expression(_)
        | Window::Sort { .. }) => Box::new(sliding::Sliding::new(window)),
        window @ (Window::LengthBatch { .. }
        | Window::TimeBatch { .. }
        | Window::ExternalTimeBatch { .. }
        | Window::Batch(_)
        | Window::Cron(_)
        | Window::ExpressionBatch { .. }) => Box::new(batch::Batch::new(window, plan)),
        Window::Hopping { span, hop, zone } => {
            Box::new(hopping::Hopping::new((span, hop, zone), plan.expires))
        }
        window @ Window::Unique(_) if window.is_batch() => Box::new(batch::Batch::new(window, plan)),
        Window::Unique(plan) => Box::new(unique::UniqueRows { plan: *plan, rows: Vec::new() }),
        Window::Session { gap, key, latency } => Box::new(session::Sessions::new(gap, key, latency)),
        window @ (Window::Frequent { .. } | Window::LossyFrequent { .. }) => {
            Box::new(frequent::Frequent::new(window))
        }
    })
}

/// What a window gives if its deadline has come.
pub fn fire(window: &mut Option<Box<dyn Contents>>, now: Timestamp) -> Vec<Signal> {
    let mut out = Vec::new();
    if let Some(window) = window.as_mut().filter(|it| it.deadline().is_some_and(|deadline| deadline <= now)) {
        window.fire(now, &mut out);
        out.push(Signal::End);
    }
    out
}

/// Whether the condition of an expression window holds for `rows`, the last of which has just come.
fn satisfies(condition: &Condition, rows: &[Row], world: World<'_>) -> bool {
    let (first, last) = (&rows[0][..], &rows[rows.len() - 1][..]);
    let aggregates = condition.aggregates.iter().map(|aggregate| {
        let values =
            rows.iter().map(|row| world.scope(&[&row[..]; 3], time_of(row)).value(&aggregate.argument));
        values.collect::<Values>().result(aggregate)
    });
    let aggregates: Vec<_> = aggregates.collect();
    Scope { aggregates: &aggregates, ..world.scope(&[last, first, last], time_of(last)) }
        .holds(&condition.test)
}
