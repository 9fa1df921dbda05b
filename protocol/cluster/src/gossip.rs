//! What a peer tells all others about itself. It stays small: tables travel apart, and only their digests
//! are here.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use dunlin_protocol::{ClusterId, FeedId, PeerId, QueryType, RangeSet, UnitId};

use crate::log::QueryLimits;
use crate::release::Release;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Node,
    /// Runs no queries.
    Dispatcher,
}

/// Smoothed use of what this peer may use, where 1 is all of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Load {
    pub cpu: f32,
    pub memory: f32,
    /// The cores that `cpu` is a share of.
    pub cores: f32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub queries: u32,
    pub cost: f64,
}

/// The queries that a node owns, by type.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inventory(pub BTreeMap<QueryType, Tally>);

impl Inventory {
    pub fn add(&mut self, query_type: QueryType, queries: u32, cost: f64) {
        let tally = self.0.entry(query_type).or_default();
        tally.queries = tally.queries.saturating_add(queries);
        tally.cost += cost;
    }

    pub fn queries(&self) -> u32 {
        self.0.values().fold(0, |sum, tally| sum.saturating_add(tally.queries))
    }

    pub fn cost(&self) -> f64 {
        self.0.values().map(|tally| tally.cost).sum()
    }

    pub fn queries_of(&self, query_type: QueryType) -> u32 {
        self.0.get(&query_type).map_or(0, |tally| tally.queries)
    }
}

/// Why an overloaded node hands nothing over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NoMoveReason {
    AllBusy,
    /// What would help is too large for any other node.
    Indivisible,
}

/// How far a peer's copies of the shared state have come. Unequal ones trigger repair.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digests {
    pub catalog: u64,
    pub placement: u64,
}

/// A peer's part in one feed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplicaStatus {
    /// How many segments it knows.
    pub segments: u64,
    /// How many control records it has applied.
    pub revision: u64,
    pub writes: bool,
    pub keeps: bool,
    /// It holds the whole feed and has room for more.
    pub filled: bool,
    /// Its disk or its log has no room for more events.
    pub full: bool,
}

/// Units that a node does not run, although others may.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Declined {
    pub cause: String,
    pub units: RangeSet,
}

/// The fields up to `cluster_protocol` keep their bytes in every release, so that any peer can name any other, and
/// say why the two cannot talk.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PeerRecord {
    pub id: PeerId,
    /// Counts the starts of this peer. The highest one is the process that lives.
    pub generation: u64,
    pub name: String,
    pub role: Role,
    /// The one address that users know: HTTP over TCP, gossip over UDP.
    pub address: SocketAddr,
    /// None while the peer is blank.
    pub cluster: Option<ClusterId>,
    pub release: Release,
    /// The cluster's version of the protocol, as far as this peer has heard.
    pub cluster_protocol: u8,
    pub load: Load,
    /// The cores that it would use if it kept up with the feed.
    pub demand: f32,
    /// On the streams that its queries read.
    pub events_per_second: f32,
    pub no_move_reason: Option<NoMoveReason>,
    pub inventory: Inventory,
    pub digests: Digests,
    /// Events that wait in its spool.
    pub spooled: u64,
    /// Offsets of the feed that its queries have yet to read.
    pub lag: u64,
    /// It hands over what it has and takes nothing new.
    pub draining: bool,
    /// It is about to stop, and is expected back: it hands over its work, but stays a keeper.
    pub stopping: bool,
    /// Its engine has work and does not get on with it.
    pub stuck: bool,
    pub replicas: BTreeMap<FeedId, ReplicaStatus>,
    /// What its operator allows one query.
    pub limits: QueryLimits,
    pub declined: Vec<Declined>,
    /// Some of the units in its slow lanes, and the greatest lag there, which `lag` leaves out.
    pub slow_units: Vec<UnitId>,
    pub slow_lag: u64,
}

impl PeerRecord {
    /// A blank node on its first start.
    pub fn new(id: PeerId, name: String, address: SocketAddr) -> Self {
        Self {
            id,
            generation: 1,
            name,
            role: Role::Node,
            address,
            cluster: None,
            release: Release::THIS,
            cluster_protocol: 0,
            load: Load::default(),
            demand: 0.0,
            events_per_second: 0.0,
            no_move_reason: None,
            inventory: Inventory::default(),
            digests: Digests::default(),
            spooled: 0,
            lag: 0,
            draining: false,
            stopping: false,
            stuck: false,
            replicas: BTreeMap::new(),
            limits: QueryLimits::default(),
            declined: Vec::new(),
            slow_units: Vec::new(),
            slow_lag: 0,
        }
    }

    pub fn replica_status(&self, feed: FeedId) -> ReplicaStatus {
        self.replicas.get(&feed).copied().unwrap_or_default()
    }

    /// In how many feeds its replica status passes the test.
    pub fn count_replicas(&self, test: impl Fn(&ReplicaStatus) -> bool) -> usize {
        self.replicas.values().filter(|replica_status| test(replica_status)).count()
    }

    pub fn is_leaving(&self) -> bool {
        self.draining || self.stopping
    }

    /// The version of the protocol that it sends.
    pub fn protocol(&self) -> u8 {
        self.cluster_protocol.max(self.release.oldest)
    }

    /// Why it does not run this unit, if it has declined it.
    pub fn decline_of(&self, unit: UnitId) -> Option<&str> {
        self.declined.iter().find(|declined| declined.units.contains(unit.0)).map(|declined| &*declined.cause)
    }
}

/// The peers of one cluster as one of them sees them, itself included.
pub type Members = BTreeMap<PeerId, Member>;

/// A peer as one other peer sees it.
#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub record: PeerRecord,
    pub alive: bool,
    /// The two keep a feed together, and the link to it carries no heartbeats. That shows sooner than gossip can.
    pub is_link_silent: bool,
    /// Some of the peers that it says it cannot reach. It is only for operators to see.
    pub out_of_reach: Vec<PeerId>,
}

impl Member {
    /// As gossip alone has it.
    pub fn new(record: PeerRecord, alive: bool) -> Self {
        Self { record, alive, is_link_silent: false, out_of_reach: Vec::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_keeps_its_bytes() {
        let mut record = PeerRecord::new(PeerId(7), "n".into(), ([127, 0, 0, 1], 80).into());
        record.release = Release { oldest: 2, newest: 3, semantics: 2 };
        record.inventory.add(QueryType { complexity: 2, width: 3 }, 4, 0.0);
        record.digests = Digests { catalog: 5, placement: 6 };
        let replica_status =
            ReplicaStatus { segments: 7, revision: 8, filled: true, ..ReplicaStatus::default() };
        record.replicas.insert(FeedId::MAIN, replica_status);
        (record.cluster, record.no_move_reason) = (Some(ClusterId(9)), Some(NoMoveReason::Indivisible));
        (record.load.cores, record.spooled, record.stopping) = (1.0, 10, true);
        let golden: &[&[u8]] = &[
            &[7, 1, 1, b'n', 0, 0, 127, 0, 0, 1, 80, 1, 9, 2, 3, 2, 0],
            &[0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x80, 0x3f, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1],
            &[1, 2, 3, 4, 0, 0, 0, 0, 0, 0, 0, 0, 5, 6, 10, 0, 0, 1, 0],
            &[1, 0, 7, 8, 0, 0, 1, 0],
            &[0, 0, 0, 0, 0, 0],
        ];
        assert_eq!(postcard::to_stdvec(&record).unwrap(), golden.concat());
    }
}
