//! Which units take over the state of which, when an edit stops some and starts others.
//!
//! A *predecessor* runs up to the edit, and then stores its last state in the log. Its *heirs* wait for that, and make their
//! first state of it. A *warmer* is a silent copy of an heir that reads the retained log, and is one more predecessor.

use std::sync::Arc;

use dunlin_protocol::{FeedId, Offset, RangeSet, Timestamp, UnitId, UnitSpec};
use serde::{Deserialize, Serialize};

/// Names a unit by one of its queries, since an edit is worked out before the log has given any ids.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct QueryKey {
    pub feed: FeedId,
    pub copy: Option<u16>,
    pub name: Arc<str>,
}

impl QueryKey {
    pub fn all_of(spec: &UnitSpec) -> impl Iterator<Item = Self> {
        spec.queries.iter().map(|name| Self { feed: spec.feed, copy: spec.copy, name: name.clone() })
    }
}

/// What the receiver of an edit has found by comparing the plans. The writer, which compiles nothing, fills in the ids.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SuccessionPlan {
    /// In the order of their keys.
    pub heirs: Vec<PlannedHeir>,
    /// The stopped queries whose output rates give what they hold, because no heir can take that.
    pub released: Vec<QueryKey>,
    /// Whether the log had all that there ever was, so that a warmer's state is exact.
    pub is_rebuilt: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlannedHeir {
    /// That of its first query.
    pub key: QueryKey,
    pub predecessors: Vec<QueryKey>,
    pub formers: Formers,
    pub is_warmed: bool,
}

/// The names of an heir's queries, each with that of the query that it follows.
pub type Formers = Vec<(Arc<str>, Arc<str>)>;

impl SuccessionPlan {
    pub fn heir(&self, spec: &UnitSpec) -> Option<&PlannedHeir> {
        let key = QueryKey::all_of(spec).next()?;
        self.heirs.binary_search_by(|heir| heir.key.cmp(&key)).ok().map(|at| &self.heirs[at])
    }
}

/// Where a started unit comes from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lineage {
    pub predecessors: Vec<UnitId>,
    pub formers: Formers,
    pub warmer: Option<UnitId>,
    pub is_rebuilt: bool,
    /// For a unit that reads a stream which it writes: the earlier units that have written that in its place.
    pub forebears: Option<Arc<RangeSet>>,
}

impl Lineage {
    /// The units whose last states it waits for.
    pub fn donors(&self) -> impl Iterator<Item = UnitId> {
        self.predecessors.iter().copied().chain(self.warmer)
    }
}

/// A part of the record of a change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Succession {
    /// By started unit, in ascending order.
    pub lineages: Vec<(UnitId, Arc<Lineage>)>,
    /// The units that store their last state, in ascending order. The parts of a unit are here together.
    pub donors: Vec<UnitId>,
    pub released: Vec<(UnitId, Arc<str>)>,
    /// So many of the last units that the change starts are warmers. It stops them too.
    pub warmers: usize,
    /// The offset and stamp of the record at which those begin.
    pub warmed_from: (Offset, Timestamp),
}

impl Succession {
    pub fn lineage(&self, unit: UnitId) -> Option<&Arc<Lineage>> {
        self.lineages.binary_search_by_key(&unit, |&(id, _)| id).ok().map(|at| &self.lineages[at].1)
    }
}
