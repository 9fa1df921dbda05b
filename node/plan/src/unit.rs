//! A unit: queries, and the channels between them.

use serde::Serialize;
use std::ops::Range;
use std::sync::Arc;

use dunlin_protocol::{Schema, Shard};

use super::{Cut, Datum, Expr, Query, Relation, RelationKind};

/// The queries of an app that must run together.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Unit {
    pub queries: Box<[Query]>,
    pub channels: Box<[Channel]>,
    pub partitions: Box<[Partition]>,
    /// Left out of fingerprints: whoever compares two units compares their clocks, which also hold a time.
    #[serde(skip)]
    pub clock: Clock,
    #[serde(skip)]
    pub cut: Option<Box<Cut>>,
    pub has_state: bool,
}

impl Unit {
    /// Whether its results for an event depend on no earlier event, and on no clock.
    pub fn is_stateless(&self) -> bool {
        !self.has_state && self.clock == Clock::Unused
    }

    /// What a reader wants of a stream that comes from outside.
    pub fn demand(&self, channel: &Channel, reader: Reader) -> Demand<'_> {
        let everything = || (0..channel.relation.schema.attributes.len() as u16).collect();
        let mut demand = match reader {
            Reader::Query { query, slot } if channel.faults.is_none() => {
                let input = &self.queries[query as usize].inputs[usize::from(slot)];
                Demand {
                    filter: input.filter.as_ref(),
                    is_whole_filter: true,
                    columns: input.attributes().collect(),
                }
            }
            Reader::Partition { partition, inner, key } if channel.faults.is_none() => {
                let (partition, inner) =
                    (&self.partitions[partition as usize], &self.channels[inner as usize]);
                let cases = key.iter().flat_map(|&key| &partition.keys[usize::from(key)]);
                let mut demand = Demand::of(cases.flat_map(|(value, _)| value.columns()).collect());
                for &reader in &inner.readers {
                    let Demand { filter, columns, .. } = self.demand(inner, reader);
                    demand.columns.extend(filter.iter().flat_map(|filter| filter.columns()).chain(columns));
                    demand.filter = filter.filter(|_| inner.readers.len() == 1 && !partition.counts_keys);
                }
                demand
            }
            _ => Demand::of(everything()),
        };
        demand.columns.sort_unstable();
        demand.columns.dedup();
        demand
    }

    /// The names of the shared tables that it reads.
    pub fn shared_tables(&self) -> impl Iterator<Item = &Arc<str>> {
        let relations = self.channels.iter().map(|channel| &channel.relation);
        relations.filter(|it| it.is_shared_table()).map(|it| &it.schema.stream.name)
    }

    pub fn first_query_of(&self, reader: Reader) -> u32 {
        match reader {
            Reader::Query { query, .. } => query,
            Reader::Partition { partition, .. } => self.partitions[partition as usize].queries.start,
            Reader::Untimely => 0,
        }
    }

    pub fn has_timers(&self) -> bool {
        self.queries.iter().any(Query::has_timers)
            || self.channels.iter().any(|channel| channel.relation.has_timers())
            || self.partitions.iter().any(|partition| partition.purge.is_some())
    }
}

pub struct Demand<'a> {
    /// Rows that fail this can change nothing.
    pub filter: Option<&'a Expr>,
    /// Whether the reader need not filter again.
    pub is_whole_filter: bool,
    /// What it reads of a row that passes.
    pub columns: Vec<u16>,
}

impl Demand<'_> {
    fn of(columns: Vec<u16>) -> Self {
        Self { filter: None, is_whole_filter: false, columns }
    }
}

/// A relation that the unit reads or keeps.
#[derive(Clone, Debug, Serialize)]
pub struct Channel {
    pub relation: Arc<Relation>,
    /// In the order in which they see a row.
    pub readers: Box<[Reader]>,
    /// Whether it only carries a stream's rows on from a partition's entrance to the queries inside.
    pub is_inside: bool,
    /// The channel of its fault stream, if the unit reads that.
    pub faults: Option<u32>,
    /// The sets of columns that stored rows are looked up by.
    pub indexes: Box<[Box<[u16]>]>,
}

impl Channel {
    /// Whether events reach it from outside the unit.
    pub fn is_external(&self) -> bool {
        !self.is_inside
            && (matches!(self.relation.kind, RelationKind::Defined) || self.relation.takes_undecodable())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Reader {
    Query {
        query: u32,
        slot: u16,
    },
    /// Passes rows on to the channel `inner`: under one of the partition's keys, or else for every key.
    Partition {
        partition: u32,
        inner: u32,
        key: Option<u16>,
    },
    /// Passes the events that the clock refuses to the fault stream.
    Untimely,
}

/// One value, or conditions that each have a label.
pub type PartitionKey = Box<[(Expr, Option<Datum>)]>;

#[derive(Clone, Debug, Serialize)]
pub struct Partition {
    pub queries: Range<u32>,
    pub keys: Box<[PartitionKey]>,
    /// Set in a shard, whose `keys` are null for other shards' rows: which shard it is, and the keys before sharding.
    pub whole: Option<(Shard, Box<[PartitionKey]>)>,
    pub purge: Option<Purge>,
    /// Whether it matters that a key has been seen, even if no query has kept anything of it.
    pub counts_keys: bool,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Purge {
    pub interval: i64,
    pub idle: i64,
}

/// What tells a unit the time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Clock {
    /// Its results depend on no clock.
    #[default]
    Unused,
    Arrival,
    Playback(Arc<Playback>),
}

/// A clock that shows the latest `ts` on some streams.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Playback {
    /// In the order of their names.
    pub streams: Vec<Arc<Schema>>,
    /// The clock stays so far behind, and events wait until it reaches them.
    pub lateness: Option<i64>,
    /// An event further ahead than this does not move the clock.
    pub max_ahead: Option<i64>,
    /// After so long without an event, in the time of arrival, the clock moves on by so much.
    pub idle: Option<(i64, i64)>,
}

impl Clock {
    /// The streams whose events move it.
    pub fn streams(&self) -> &[Arc<Schema>] {
        if let Clock::Playback(playback) = self { &playback.streams } else { &[] }
    }

    /// `Some` if events are checked against the clock before any query sees them.
    pub fn lateness(&self) -> Option<i64> {
        let Clock::Playback(playback) = self else { return None };
        playback.lateness.or(playback.max_ahead.map(|_| 0))
    }
}
