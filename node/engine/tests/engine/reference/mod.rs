//! A plain evaluator of logical plans: the oracle for every physical plan.
//!
//! It takes one event at a time to every reader, and has no index, no sharing and no keys. Windows and tables
//! are lists of rows, aggregates are worked out afresh from the values in them, and every event visits every
//! partial match. It ignores the hints that a plan carries for the engine, and uses none of the engine's code.
//!
//! It leaves out what [`covers`] refuses, the engine's limits, and the flush at the end of an input.

mod aggregate;
mod clock;
mod exact;
mod expr;
mod nested;
mod pattern;
mod query;
mod rate;
mod select;
mod table;
mod unit;
mod window;

use dunlin_plan::{Clock, Datum, Expr, Function, RelationKind, Zone};
use dunlin_protocol::Timestamp;
use dunlin_query::UnitPlan;

pub use self::unit::{Emitted, Reference};

/// The values of a row's attributes, and then its time.
type Row = Vec<Datum>;

/// What passes from one operator to the next.
#[derive(Clone, Debug)]
enum Signal {
    Current(Row),
    /// A current row that `delay` has held back, with the time at which it goes on.
    Delayed(Row, Timestamp),
    /// With the time at which it leaves.
    Expired(Row, Timestamp),
    /// Aggregates start afresh.
    Reset,
    /// Follows the last row of a chunk.
    End,
}

fn time_of(row: &[Datum]) -> Timestamp {
    row.last().and_then(Datum::as_i64).expect("a row ends in its time")
}

fn stamped(row: &[Datum], ts: Timestamp) -> Row {
    [&row[..row.len() - 1], &[Datum::Long(ts)]].concat()
}

/// The first time after `now` that is a whole number of periods from `anchor`.
fn next_boundary(anchor: Timestamp, period: i64, now: Timestamp) -> Timestamp {
    now + period - (now - anchor).rem_euclid(period)
}

/// The same, unless there is a zone to go by.
fn period_end(
    anchor: Timestamp,
    (period, start): (i64, Option<i64>),
    zone: &Option<Zone>,
    now: Timestamp,
) -> Timestamp {
    zone.as_ref()
        .map_or_else(|| next_boundary(anchor, period, now), |zone| zone.next_boundary(start, period, now))
}

/// False if the unit has a fault stream, an aggregation, random values, `idle.time`, or is cut into parts.
pub fn covers(plan: &UnitPlan) -> bool {
    let mut draws = false;
    for mut query in plan.queries.iter().cloned() {
        query.rewrite(&mut |expr| draws |= matches!(expr, Expr::Call(Function::Uuid | Function::Random, _)));
    }
    let mut kinds = plan.channels.iter().map(|channel| &channel.relation.kind);
    let counts_silence = matches!(&plan.clock, Clock::Playback(playback) if playback.idle.is_some());
    let has_others = kinds.any(|kind| matches!(kind, RelationKind::Faults(_) | RelationKind::Aggregation(_)));
    !(has_others || draws || counts_silence || plan.cut.is_some())
}
