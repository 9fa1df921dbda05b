//! Dunlin's data model: schemas, values, columnar batches, and apps as a cluster stores them. Nothing here does I/O
//! or reads a clock.
#![warn(missing_docs, unreachable_pub)]

mod app;
mod batch;
mod builder;
mod by_name;
mod chunks;
#[doc(hidden)]
#[allow(missing_docs, reason = "it is hidden from users")]
pub mod collection;
mod column;
mod feed;
pub mod hash;
mod id;
#[doc(hidden)]
pub mod packed;
mod page;
mod ranges;
mod schema;
mod shard;
#[allow(missing_docs, reason = "it is hidden from users")]
mod table;
mod value;

// The first release made these four modules public, so they must keep compiling. They are frozen, and peers do not
// use them: the types that peers store and send are in `dunlin-cluster`.
#[doc(hidden)]
#[deprecated(note = "internal types of Dunlin's first release, which peers no longer use")]
#[allow(deprecated)]
pub mod crdt;
#[doc(hidden)]
#[deprecated(note = "internal types of Dunlin's first release, which peers no longer use")]
#[allow(deprecated)]
pub mod gossip;
#[doc(hidden)]
#[deprecated(note = "internal types of Dunlin's first release, which peers no longer use")]
#[allow(deprecated)]
pub mod log;
#[doc(hidden)]
#[deprecated(note = "internal types of Dunlin's first release, which peers no longer use")]
#[allow(deprecated)]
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
#[doc(hidden)]
pub use table::{TableDefinition, TableIndex, TableRows};
pub use value::{Scalar, Value};
