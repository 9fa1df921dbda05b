//! What a peer sees beside the log, and tells all the others so that any of them can show it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use dunlin_protocol::UnitId;

/// Replaces the sender's last one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ConnectorReport {
    pub connectors: Vec<(UnitId, Traffic)>,
    /// The rows that the peer could not read, by the stream that they were meant for.
    pub rejections: Vec<(Arc<str>, Rejections)>,
}

/// Since the connector came to its present node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Traffic {
    pub description: String,
    pub has_connected: bool,
    /// What holds it up at the moment.
    pub trouble: Option<String>,
    pub events: u64,
    pub events_per_second: u64,
    /// What a source has sent to the fault stream.
    pub faults: u64,
    /// Offsets of the feed that a sink has yet to pass.
    pub lag: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rejections {
    pub rows: u64,
    pub last_cause: String,
}
