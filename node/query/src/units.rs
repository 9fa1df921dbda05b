//! Cuts the queries of an app into units.
//!
//! Queries join a unit when one reads what another writes, or when they share a partition, a table of the app or a
//! named window. Two that only read one stream, or only write one, stay apart, and may run on different
//! nodes. A cluster [splits](crate::split) some units further.

use std::sync::Arc;

use dunlin_protocol::Schema;
use hashbrown::{HashMap, HashSet};
use xxhash_rust::xxh3::xxh3_128;

use crate::check::Checked;
use dunlin_plan::{Clock, Playback, Query, Relation, RelationKind};

/// A relation's identity within one app.
pub(crate) fn identity(relation: &Arc<Relation>) -> usize {
    Arc::as_ptr(relation).addr()
}

/// Which relations an app's queries read and write.
pub(crate) struct Usage {
    pub read: HashSet<usize>,
    pub written: HashSet<usize>,
    /// The streams whose fault streams are read.
    faulted: HashSet<usize>,
    /// The implied streams that a partition names, which only their writers define.
    keyed: HashSet<usize>,
}

impl Usage {
    pub fn of(queries: &[Checked]) -> Self {
        let keyed = queries.iter().flat_map(keyed_streams).map(identity).collect();
        let mut usage =
            Self { read: HashSet::new(), written: HashSet::new(), faulted: HashSet::new(), keyed };
        for Checked { query, .. } in queries {
            for input in &query.inputs {
                usage.read.insert(identity(&input.relation));
                // Whoever reads a stream may have to write to its fault stream.
                if let RelationKind::Faults(stream) = &input.relation.kind {
                    usage.read.insert(identity(stream));
                    usage.faulted.insert(identity(stream));
                }
            }
            usage.written.insert(identity(&query.target));
        }
        usage
    }

    pub fn is_intermediate(&self, relation: &Arc<Relation>) -> bool {
        self.read.contains(&identity(relation)) && self.written.contains(&identity(relation))
    }

    /// Whether all the queries that use the relation must run together.
    pub fn ties(&self, relation: &Arc<Relation>) -> bool {
        self.is_intermediate(relation)
            || relation.is_unit_state()
            || self.faulted.contains(&identity(relation))
            || self.keyed.contains(&identity(relation))
    }
}

/// The queries of each unit. Units are in the order of their first queries.
pub(crate) fn group(mut queries: Vec<Checked>, usage: &Usage) -> impl Iterator<Item = Vec<Checked>> + use<> {
    let mut forest = Forest::new(queries.len());
    let mut first_users = HashMap::new();
    for (index, checked @ Checked { statement, .. }) in queries.iter().enumerate() {
        let tying = named(checked).filter(|relation| usage.ties(relation));
        let firsts = tying.map(|relation| *first_users.entry(identity(relation)).or_insert(index));
        let sibling = index.checked_sub(1).filter(|&before| queries[before].statement == *statement);
        firsts.chain(sibling).for_each(|first| forest.join(first, index));
    }
    let numbers = forest.numbers();
    let unit_of = move |checked: &Checked| numbers[checked.label.position as usize];
    queries.sort_unstable_by_key(|checked| (unit_of(checked), checked.label.position));
    let mut rest = queries.into_iter();
    std::iter::from_fn(move || {
        let unit = unit_of(rest.as_slice().first()?);
        let count = rest.as_slice().iter().take_while(|checked| unit_of(checked) == unit).count();
        Some(rest.by_ref().take(count).collect())
    })
}

/// Sets of queries, each a tree with its first query at the root.
pub(crate) struct Forest {
    parents: Vec<usize>,
}

impl Forest {
    pub fn new(count: usize) -> Self {
        Self { parents: (0..count).collect() }
    }

    pub fn join(&mut self, one: usize, other: usize) {
        let (one, other) = (self.root(one), self.root(other));
        self.parents[one.max(other)] = one.min(other);
    }

    fn root(&mut self, mut node: usize) -> usize {
        while self.parents[node] != node {
            self.parents[node] = self.parents[self.parents[node]];
            node = self.parents[node];
        }
        node
    }

    /// Each query's set. Sets are numbered in the order of their first queries.
    pub fn numbers(mut self) -> Vec<usize> {
        let (mut numbers, mut count) = (Vec::with_capacity(self.parents.len()), 0);
        for node in 0..self.parents.len() {
            let root = self.root(node);
            numbers.push(if root == node { count } else { numbers[root] });
            count += usize::from(root == node);
        }
        numbers
    }
}

/// All that a query reads or writes, and the streams that its fault streams belong to.
pub(crate) fn relations(query: &Query) -> impl Iterator<Item = &Arc<Relation>> {
    let named = query.inputs.iter().map(|input| &input.relation).chain([&query.target]);
    named.flat_map(|relation| {
        let stream = if let RelationKind::Faults(stream) = &relation.kind { Some(stream) } else { None };
        [relation].into_iter().chain(stream)
    })
}

/// The relations without which a query's statement would not compile.
pub(crate) fn named(checked: &Checked) -> impl Iterator<Item = &Arc<Relation>> {
    relations(&checked.query).chain(keyed_streams(checked))
}

/// The implied streams that the query's partition has a key for. It need not read them.
fn keyed_streams(checked: &Checked) -> impl Iterator<Item = &Arc<Relation>> {
    let keyed = checked.partition.iter().flat_map(|partition| &partition.keys).map(|(relation, _)| relation);
    keyed.filter(|relation| matches!(relation.kind, RelationKind::Implied))
}

/// The clock of an app on one feed, for those of its units that need one.
pub(crate) struct AppClock {
    pub clock: Clock,
    pub digest: u128,
}

impl AppClock {
    pub fn new(playback: Option<&Playback>, inputs: impl Iterator<Item = Arc<Schema>>) -> Self {
        let Some(playback) = playback else { return Self { clock: Clock::Arrival, digest: 1 } };
        let mut streams: Vec<_> = inputs.collect();
        streams.sort_by(|one, other| one.stream.cmp(&other.stream));
        let mut meaning = streams.iter().map(|it| it.definition()).collect::<String>().into_bytes();
        let (idle, increment) = playback.idle.unzip();
        let times = [playback.lateness, playback.max_ahead, idle, increment];
        meaning.extend(times.into_iter().flat_map(|time| time.unwrap_or(-1).to_le_bytes()));
        Self {
            clock: Clock::Playback(Arc::new(Playback { streams, ..*playback })),
            digest: xxh3_128(&meaning),
        }
    }
}
