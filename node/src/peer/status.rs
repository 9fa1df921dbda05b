//! The cluster as one peer sees it, in the shapes that the HTTP API returns.

use std::sync::Arc;

use dunlin_cluster::wire::Traffic;
use dunlin_protocol::{Offset, Timestamp};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::source::AppSource;

/// The `count` items with the highest figures, highest first. Those for which it is 0 are left out.
pub fn ranked<T>(items: impl IntoIterator<Item = T>, count: usize, figure: impl Fn(&T) -> u64) -> Vec<T> {
    let mut best: Vec<(u64, T)> = Vec::new();
    for (figure, item) in items.into_iter().map(|item| (figure(&item), item)).filter(|it| it.0 > 0) {
        best.insert(best.partition_point(|it| it.0 >= figure), (figure, item));
        best.truncate(count);
    }
    best.into_iter().map(|(_, item)| item).collect()
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Cluster)]
pub struct ClusterStatus {
    pub peers: Vec<PeerStatus>,
    pub feeds: Vec<FeedStatus>,
    /// The latest, oldest first.
    pub moves: Vec<MoveStatus>,
    /// What an operator should know, in sentences.
    #[serde(default)]
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Peer)]
pub struct PeerStatus {
    pub name: String,
    pub address: String,
    pub alive: bool,
    /// The share in use of the `cores` that it may use.
    pub load: f64,
    pub queries: usize,
    /// `node` or `dispatcher`.
    pub role: String,
    pub cores: f64,
    /// The share in use of the memory that it may use.
    pub memory: f64,
    /// Offsets of the feed that its queries have yet to read.
    pub lag: u64,
    pub draining: bool,
    /// The peers that it cannot reach, while it lives. Any but the answering peer names at most eight.
    #[serde(default)]
    pub out_of_reach: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Feed)]
pub struct FeedStatus {
    pub name: String,
    pub writer: String,
    pub keepers: Vec<String>,
    /// Whether it would survive the loss of any one peer.
    pub protected: bool,
    /// Events in the answering peer's spool.
    pub spooled: u64,
    /// The retained offsets, and what needs the oldest of them. Absent while the writer is silent.
    #[schema(value_type = Option<u64>)]
    pub start: Option<Offset>,
    #[schema(value_type = Option<u64>)]
    pub end: Option<Offset>,
    pub pinned_by: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Move)]
pub struct MoveStatus {
    #[schema(value_type = i64)]
    pub ts: Timestamp,
    /// Absent for queries that had no owner.
    pub from: Option<String>,
    pub to: String,
    pub queries: usize,
    pub reason: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Query)]
pub struct QueryStatus {
    pub app: Arc<str>,
    pub name: Arc<str>,
    pub owner: Option<String>,
    /// `running`, `starting`, `paused`, `orphaned` (its owner is gone), `suspended` (every node has declined it),
    /// `failed`, or for a connector `retrying`.
    pub state: String,
    /// In offsets. For a query that does not run, all that lies after its last checkpoint.
    pub lag: u64,
    /// The results that its unit has committed since it was last edited. Absent while the writer is silent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub results: Option<u64>,
    /// The memory that its unit's state took at the last checkpoint. Absent while the writer is silent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    /// Why it has failed, is suspended, or is retrying.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub connector: Option<Box<ConnectorStatus>>,
}

impl QueryStatus {
    pub const STATES: [&str; 7] =
        ["running", "starting", "paused", "orphaned", "suspended", "failed", "retrying"];
}

/// A source or a sink, since it came to its present node.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Connector)]
pub struct ConnectorStatus {
    pub description: String,
    pub events: u64,
    pub events_per_second: u64,
    pub faults: u64,
}

impl From<&Traffic> for ConnectorStatus {
    fn from(traffic: &Traffic) -> Self {
        let Traffic { events, events_per_second, faults, .. } = *traffic;
        Self { description: traffic.description.clone(), events, events_per_second, faults }
    }
}

#[derive(Clone, Debug, Serialize, ToSchema)]
#[schema(as = App)]
pub struct AppStatus {
    pub name: Arc<str>,
    pub version: u64,
    pub queries: usize,
    /// `running`, `degraded` (a query has failed or is suspended), `pending` (not yet in the log) or `refused`.
    /// An earlier version is `replaced`.
    pub state: String,
    /// Why it was refused, or is degraded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The texts of concurrent edits that lost. The next whole text clears them.
    pub conflicts: Vec<String>,
    #[serde(skip)]
    pub source: Box<AppSource>,
}
