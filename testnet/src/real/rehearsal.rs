//! What real peers show to a [`Rehearsal`](crate::rehearsal::Rehearsal).

use std::sync::Arc;

use dunlin::client::shapes::StreamInfo;
use dunlin::client::{Operate, Reading, Subscription};
use dunlin_protocol::Schema;

use super::cluster::{Cluster, Node};
use crate::rehearsal::{PeerState, PeerView, ResultRow};

/// The owners and the writer are as the larger side has them. While no peer answers, there are none.
pub(super) fn view_peers(cluster: &Cluster) -> Vec<PeerView> {
    let queries = cluster.witness().ok().and_then(|node| node.probe.queries().ok()).unwrap_or_default();
    let writer = cluster.feed().ok().map(|feed| feed.writer);
    let view = |node: &Node| {
        let name = Some(&node.process.name);
        let state = PeerState::of(node.is_up(), node.cut_links(), cluster.nodes.len());
        let queries = queries.iter().filter(|query| query.owner.as_ref() == name).count();
        PeerView { state, is_writer: writer.as_ref() == name, queries }
    };
    cluster.nodes.iter().map(view).collect()
}

pub(super) fn tentative_results(node: &Node, streams: &[Arc<Schema>]) -> anyhow::Result<Vec<ResultRow>> {
    let mut rows = Vec::new();
    // One that is still starting does not answer, and has given none.
    if !node.probe.cluster().is_ok_and(|cluster| cluster.feeds.iter().any(|feed| feed.spooled > 0)) {
        return Ok(rows);
    }
    let known = node.probe.get::<Vec<StreamInfo>>("/v1/streams")?;
    for stream in streams.iter().map(|schema| &schema.stream) {
        let is_it = |it: &&StreamInfo| *it.name == *stream.name && it.app.as_deref() == stream.app.as_deref();
        // No query writes to a stream that is spread over feeds.
        if known.iter().find(is_it).is_none_or(|it| it.feeds.len() > 1) {
            continue;
        }
        let mut reading = Reading::whole(stream.app.as_deref(), &stream.name);
        reading.tentative = true;
        for row in Subscription::open(node.probe.clone(), reading)?.rows() {
            let row = Some(row?).filter(|row| row.offset.is_none() && row.query.is_some());
            rows.extend(row.map(|row| ResultRow::new(stream, row)));
        }
    }
    Ok(rows)
}
