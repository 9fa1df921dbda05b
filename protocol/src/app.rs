//! An app as the cluster carries it: text, cut into units, with what routing and balancing need to know.
//!
//! Plans never travel. The peer that takes an app compiles it once, and a node compiles only the units
//! that it runs.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{ColumnSet, FeedId, Schema, Shard, UnitId};

/// An app, compiled and cut into units.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AppDefinition {
    /// As the user submitted it.
    pub text: String,
    /// The annotations and stream definitions that every unit's `body` is compiled under.
    pub prelude: Arc<str>,
    /// Every stream that the app defines, borrows from the cluster, or implies.
    pub streams: Vec<Arc<Schema>>,
    /// The streams with `@spool('false')`, whose events a cut-off peer refuses.
    pub unspooled: Vec<Arc<str>>,
    /// What the cluster places on its nodes.
    pub units: Vec<Arc<UnitSpec>>,
}

impl AppDefinition {
    /// The names of the feeds besides `main` that its streams live on.
    pub fn further_feeds(&self) -> BTreeSet<Arc<str>> {
        self.streams.iter().filter(|schema| schema.home.is_some()).flat_map(|schema| schema.feeds()).collect()
    }
}

/// The queries of an app that must run together.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UnitSpec {
    /// Their names, in the order of the text.
    pub queries: Vec<Arc<str>>,
    /// The text of its queries. Empty for a source or a sink.
    pub body: String,
    /// Equal for two units only if they mean the same, so that one can keep the other's state.
    pub fingerprint: u128,
    /// The cluster-wide streams that the unit must be sent. One that only moves its clock has no columns.
    pub reads: Vec<StreamUse>,
    /// The cluster-wide streams that it inserts into.
    pub writes: Vec<Arc<str>>,
    /// Whether it has timers on the time of arrival, which an idle feed must keep moving.
    pub needs_ticks: bool,
    /// The planner's estimate of its work for each event, which the balancer compares between units.
    pub cost: f64,
    /// The class that the balancer puts it in.
    pub query_type: QueryType,
    /// The feed that it reads.
    pub feed: FeedId,
    /// Its share of a partition's keys.
    pub shard: Option<Shard>,
    /// Which copy it is, if shards or a stream that is spread over feeds give its queries several.
    pub copy: Option<u16>,
    /// Set if the unit runs only some of the queries in its body.
    pub part: Option<Box<Part>>,
}

/// A unit that runs only some of the queries in its body. The other parts run the rest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    /// The parts start together, and take their ids in this order.
    pub number: u16,
    /// How many parts there are.
    pub count: u16,
    /// For each query that this part runs, its position among the queries of the body.
    pub places: Vec<u32>,
}

impl UnitSpec {
    /// A source or a sink has no body, since the prelude defines it. It reports its own checkpoints.
    pub fn is_connector(&self) -> bool {
        self.body.is_empty()
    }

    /// The name of the query at this place in the body.
    pub fn query_at(&self, place: u32) -> Option<&Arc<str>> {
        let own = |part: &Part| part.places.binary_search(&place).ok();
        self.queries.get(self.part.as_deref().map_or(Some(place as usize), own)?)
    }

    /// Whether it is a shard or a part, which the balancer tries to keep on different nodes.
    pub fn is_piece(&self) -> bool {
        self.copy.is_some() || self.part.is_some()
    }

    /// What operators call its queries: `name`, or for a copy `name#0`.
    pub fn labels(&self) -> impl Iterator<Item = Arc<str>> {
        let label = |name: &Arc<str>| self.copy.map_or(name.clone(), |copy| format!("{name}#{copy}").into());
        self.queries.iter().map(label)
    }

    /// The ids of the units that start, pause and fail with the one that has `id`, itself included.
    pub fn kin(&self, id: UnitId) -> impl Iterator<Item = UnitId> + use<> {
        let of = |part: &Part| -> Range<u64> {
            let first = id.0.saturating_sub(part.number.into());
            first..first.saturating_add(part.count.into())
        };
        self.part.as_deref().map_or(id.0..id.0.saturating_add(1), of).map(UnitId)
    }
}

/// What a unit needs of one stream that it reads.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StreamUse {
    /// The stream's name.
    pub stream: Arc<str>,
    /// The columns that its queries use.
    pub columns: ColumnSet,
    /// No query of the unit reads the rows: only their times matter.
    pub clock_only: bool,
    /// A shard needs only the rows with its keys in this column.
    pub key_column: Option<u16>,
}

/// A class of queries of like complexity and width. Balancing keeps a class together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct QueryType {
    /// One bit each for a filter, a window, an aggregate, several queries, a join and a pattern.
    pub complexity: u8,
    /// The number of bits in the count of attributes.
    pub width: u8,
}
