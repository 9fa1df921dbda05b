//! GATHIKA's cost model, which it takes from VISIRI, and our classes of queries.
//!
//! A query costs ln(10 + 0.1·A + F + S + W). A counts the attributes of its inputs and its output, and S its
//! inputs and one more. F is 10 plus half its filter's comparisons, and W is 100 + n^1.5 for a window of n
//! events or milliseconds; each is 0 where there is none. A pattern's `within` counts as a window.
//! A unit costs what its queries cost together.

use dunlin_protocol::QueryType;

use crate::UnitPlan;
use dunlin_plan::{Expr, Query, Source, Window};

/// The length assumed for a window that does not state one.
const UNKNOWN_LENGTH: f64 = 1000.0;

pub(crate) fn cost(query: &Query) -> f64 {
    let comparisons = filters(query).map(comparisons).reduce(|one, other| one + other);
    let filter = comparisons.map_or(0.0, |comparisons| 10.0 + 0.5 * comparisons as f64);
    let within = query.has_steps().then(|| query.within().map_or(UNKNOWN_LENGTH, |within| within as f64));
    let window: f64 = query.windows().map(length).chain(within).map(|n| 100.0 + libm::pow(n, 1.5)).sum();
    libm::log(10.0 + 0.1 * attributes(query) as f64 + filter + (query.inputs.len() + 1) as f64 + window)
}

/// Complexity has a bit each for a filter, a window, an aggregate, more than one query, a join and a
/// pattern. Width is the number of bits in the count of attributes.
pub(crate) fn query_type(unit: &UnitPlan) -> QueryType {
    let has = |feature: fn(&Query) -> bool| u8::from(unit.queries.iter().any(feature));
    let widest = unit.queries.iter().map(attributes).max().unwrap_or(0);
    QueryType {
        complexity: has(|query| filters(query).next().is_some())
            | has(|query| query.windows().next().is_some()) << 1
            | has(|query| query.select.is_grouping()) << 2
            | u8::from(unit.queries.len() > 1) << 3
            | has(|query| matches!(query.source, Source::Join(_))) << 4
            | has(Query::has_steps) << 5,
        width: (usize::BITS - widest.leading_zeros()) as u8,
    }
}

fn attributes(query: &Query) -> usize {
    query.inputs.iter().map(|input| input.relation.schema.attributes.len()).sum::<usize>()
        + query.select.columns.len()
}

fn filters(query: &Query) -> impl Iterator<Item = &Expr> {
    let others: Vec<_> = match &query.source {
        Source::Plain => Vec::new(),
        Source::Windowed(windowed) => windowed.before.iter().chain(&windowed.after).collect(),
        Source::Join(sides) => vec![sides[0].lookup.condition()],
        Source::Pattern(pattern) => {
            pattern.steps.iter().flat_map(|step| &step.parts).flat_map(|part| &part.condition).collect()
        }
        Source::Nested(nested) => nested.conditions.iter().map(|condition| &condition.test).collect(),
    };
    query.inputs.iter().filter_map(|input| input.filter.as_ref()).chain(others)
}

fn comparisons(filter: &Expr) -> usize {
    usize::from(matches!(filter, Expr::Compare(..)))
        + filter.operands().iter().map(comparisons).sum::<usize>()
}

fn length(window: &Window) -> f64 {
    match *window.timing() {
        Window::Length(length)
        | Window::LengthBatch { length, .. }
        | Window::TimeLength { length, .. }
        | Window::Sort { length, .. }
        | Window::Frequent { count: length, .. }
        | Window::Batch(Some(length)) => length as f64,
        Window::Time(span)
        | Window::Delay(span)
        | Window::Hopping { span, .. }
        | Window::ExternalTime { span, .. }
        | Window::TimeBatch { period: span, .. }
        | Window::ExternalTimeBatch { period: span, .. }
        | Window::Session { gap: span, .. } => span as f64,
        Window::LossyFrequent { error, .. } => (1.0 / error).min(1e9),
        Window::Batch(None) => 1.0,
        Window::Cron(_) | Window::Unique(_) | Window::Expression(_) | Window::ExpressionBatch { .. } => {
            UNKNOWN_LENGTH
        }
    }
}
