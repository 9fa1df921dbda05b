//! What it takes to keep a large cluster together, counted on the production state machines.

use dunlin::peer::config::PeerConfig;
use dunlin_cluster::gossip::PeerRecord;

use super::apps::Traffic;
use super::host;
use super::world::World;
use crate::workload::{Kind, Workload};

const WATCH_MS: u64 = 10_000;
const PATIENCE_MS: u64 = 120_000;

/// Bytes are those that one node is sent over its links, on average.
pub struct Upkeep {
    pub converged_seconds: f64,
    pub bytes_to_converge: f64,
    pub bytes_per_second: f64,
    /// As a node gossips it.
    pub record: PeerRecord,
}

/// Starts a cluster, submits one app, waits until all peers agree and every query runs, and then sends no events.
pub fn upkeep(nodes: usize, queries: usize) -> anyhow::Result<Upkeep> {
    let traffic = Traffic::of(Workload { kind: Kind::Thesis, queries, seed: 1 });
    let mut world =
        World::new(fastrand::Rng::with_seed(1), nodes, PeerConfig::new(host::address(0)), traffic);
    world.clients.is_audited = false;
    world.start_all()?;
    world.wait_until(PATIENCE_MS, |world| {
        (!world.is_protected()).then(|| "the feed is not protected".into())
    })?;
    let (began_ms, request) = (world.now_ms, world.submission("app", false)?);
    world.network.sent_bytes = 0;
    world.await_reply(0, request)??;
    world.wait_until(PATIENCE_MS, |world| world.disagreement())?;
    let converged_seconds = (world.now_ms - began_ms) as f64 / 1000.0;
    let bytes_to_converge = world.network.sent_bytes as f64 / nodes as f64;
    world.wait(WATCH_MS / 2)?;
    world.network.sent_bytes = 0;
    world.wait(WATCH_MS)?;
    let bytes_per_second = world.network.sent_bytes as f64 / nodes as f64 / (WATCH_MS as f64 / 1000.0);
    let record = world.peers().last().map(|peer| peer.record().clone());
    let record = record.ok_or_else(|| anyhow::anyhow!("no peer is up"))?;
    Ok(Upkeep { converged_seconds, bytes_to_converge, bytes_per_second, record })
}
