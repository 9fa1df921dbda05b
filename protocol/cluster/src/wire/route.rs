//! The part of a feed that a node is sent.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::collections::SharedMap;
use dunlin_protocol::{ColumnSet, Events, Offset, Schema, Shard, TableRows, Timestamp, UnitId, UnitSpec};

/// Cluster-wide streams and shared tables, and what is wanted of each.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Interest(SharedMap<Arc<str>, Wanted>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Wanted {
    pub columns: ColumnSet,
    /// Only the rows whose key, in that column, belongs to one of these shards. None is all rows.
    pub shards: Option<BTreeSet<(u16, Shard)>>,
}

impl Wanted {
    fn covers(&self, other: &Wanted) -> bool {
        let has_rows = |own: &BTreeSet<_>| other.shards.as_ref().is_some_and(|other| other.is_subset(own));
        self.columns.covers(other.columns) && self.shards.as_ref().is_none_or(has_rows)
    }
}

impl Interest {
    pub fn add(&mut self, unit: &UnitSpec) {
        unit.reads.iter().for_each(|it| self.add_read(&it.stream, it.columns, it.key_column.zip(unit.shard)));
    }

    /// `shard` comes with the column of its key.
    pub fn add_read(&mut self, stream: &Arc<str>, columns: ColumnSet, shard: Option<(u16, Shard)>) {
        self.widen(stream, &Wanted { columns, shards: shard.map(|shard| [shard].into()) });
    }

    pub fn remove(&mut self, stream: &Arc<str>) {
        self.0.remove(stream);
    }

    pub fn merge(&mut self, other: &Interest) {
        other.0.iter().for_each(|(stream, more)| self.widen(stream, more));
    }

    fn widen(&mut self, stream: &Arc<str>, more: &Wanted) {
        if self.0.get(stream).is_some_and(|held| held.covers(more)) {
            return;
        }
        let Some(wanted) = self.0.get_mut(stream) else {
            self.0.insert(stream.clone(), more.clone());
            return;
        };
        wanted.columns = wanted.columns.union(more.columns);
        match (&mut wanted.shards, &more.shards) {
            (Some(shards), Some(more)) => shards.extend(more),
            (shards, _) => *shards = None,
        }
    }

    pub fn covers(&self, other: &Interest) -> bool {
        let is_covered =
            |(stream, wanted)| self.0.get::<Arc<str>>(stream).is_some_and(|it| it.covers(wanted));
        other.0.iter_unshared(&self.0).all(is_covered)
    }

    pub fn of(&self, schema: &Schema) -> Option<&Wanted> {
        self.0.get(&schema.stream.name).filter(|_| schema.stream.app.is_none())
    }
}

/// Everything in `from..to` that `covers` names. A unit reads only frames that follow each other and
/// cover it, so stale routing may delay it, but never mislead it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Frame {
    pub from: Offset,
    pub to: Offset,
    pub covers: Arc<Interest>,
    pub entries: Vec<Entry>,
    /// How far the feed is committed.
    pub commit: Offset,
    /// A majority of keepers lately stood behind that figure, so the sender is not cut off.
    pub fresh: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub offset: Offset,
    pub stamp: Timestamp,
    pub kind: EntryKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum EntryKind {
    Tick,
    /// `origins` has the unit behind each event, and is empty for inputs.
    Events {
        events: Events,
        origins: Vec<UnitId>,
    },
    Stop(Vec<UnitId>),
    Barrier,
    Load(TableRows),
    /// A stop at which some units leave their state to heirs. The fields are those of [`Succession`](crate::log::Succession).
    Handover {
        stops: Vec<UnitId>,
        donors: Vec<UnitId>,
        released: Vec<(UnitId, Arc<str>)>,
    },
}
