//! What Dunlin's peers agree on: schemas, columnar batches, log records, messages, and the two replicated
//! tables. Nothing here does I/O or reads a clock.

mod app;
mod batch;
mod builder;
mod chunks;
mod column;
pub mod crdt;
mod feed;
pub mod gossip;
pub mod hash;
mod id;
pub mod log;
#[doc(hidden)]
pub mod packed;
mod page;
mod ranges;
mod schema;
mod shard;
mod value;
pub mod wire;

pub use app::{AppDefinition, Part, QueryType, StreamUse, UnitSpec};
pub use batch::{Batch, Events, MalformedBatch, NO_TIME, Timestamp};
#[doc(hidden)]
pub use builder::PlainField;
pub use builder::{Cell, EventsBuilder};
pub use column::{Column, Dictionary, Values};
pub use feed::{FeedId, Home, MAX_FEEDS, Spread};
pub use id::{ClusterId, Offset, PeerId, UnitId};
pub use page::{Page, ReadFrom, Slice, Source};
pub use ranges::RangeSet;
pub use schema::{Attribute, ColumnSet, Schema, StreamName, Type};
pub use shard::Shard;
pub use value::{Scalar, Value};
