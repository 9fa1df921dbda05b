//! Dunlin's logical plans: what rules mean, with nothing of how they were written or how they will run.
//!
//! A [`Unit`] is a graph of operators. Names are resolved to positions, and both operands of every operator
//! have one type. A query sees each of its inputs narrowed to the columns that it uses, so windows and partial
//! matches hold no others. Each operator has a [`Fingerprint`] of its meaning, and rules that differ only in
//! constants have one [shape](Shapes).
//!
//! This is no public API: only Dunlin's own crates may rely on it.
#![doc(hidden)]

mod calendar;
mod collection;
mod cut;
mod date_format;
mod datum;
mod expr;
mod fingerprint;
mod json;
pub mod library;
mod literal;
pub mod nested;
pub mod pattern;
mod predicate;
mod query;
mod relation;
mod schedule;
mod shape;
mod unit;
mod window;
mod word;
mod zone;

pub use calendar::{Period, instant, time_range};
pub use collection::{Collection, MAX_COLLECTION_BYTES};
pub use cut::{Cut, Link};
pub use datum::Datum;
pub use expr::{Arithmetic, Comparison, Expr, Field, Function, Level, Lookup, Pick};
pub use fingerprint::{Fingerprint, Operator};
pub use literal::{Anchor, Fold, Literal};
pub use predicate::{MAX_EXACT, Predicate, is_indexed};
pub use query::{
    Action, Aggregate, Aggregator, Change, Emit, Items, JoinKind, Keep, Query, QueryInput, Rate, Request,
    Retraction, Select, Side, Source, TimeRange, Windowed,
};
pub use relation::{Relation, RelationKind, Rollup, Trigger};
pub use schedule::Schedule;
pub use shape::{QueryShapes, Shapes};
pub use unit::{Channel, Clock, Demand, Partition, PartitionKey, Playback, Purge, Reader, Unit};
pub use window::{Condition, Extent, Unique, Window};
pub use zone::{Zone, next_boundary, parse_offset, zone_named};

use dunlin_protocol::Type;

pub const TYPE_NAMES: [(&str, Type); 7] = [
    ("string", Type::String),
    ("int", Type::Int),
    ("long", Type::Long),
    ("float", Type::Float),
    ("double", Type::Double),
    ("bool", Type::Bool),
    ("object", Type::Object),
];
