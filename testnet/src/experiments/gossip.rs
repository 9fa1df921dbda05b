//! What gossip costs one node and how quickly it works, as the cluster grows.

use std::net::SocketAddr;

use anyhow::{Context, ensure};
use chitchat::transport::ChannelTransport;
use chitchat::{ChitchatHandle, DeletionStatus, Heartbeat, VersionedValue};
use dunlin::net::{GOSSIP_TICK_MS, Pace, Pacer, chitchat_config, sample_card};
use dunlin_cluster::gossip::PeerRecord;
use dunlin_protocol::PeerId;
use fastrand::Rng;

use super::traffic::QUERIES_PER_NODE;
use crate::report::Table;

const DATAGRAM_BYTES: usize = 65_507;
const MESSAGES_PER_EXCHANGE: u64 = 3;
/// So many nodes watch all others' heartbeats.
const WITNESSES: usize = 50;
const LEAST_WATCH_MS: u64 = 4_000;

pub fn measure(quick: bool) -> anyhow::Result<Vec<Table>> {
    let mut table = Table::new(
        "Gossip",
        format!(
            "The real chitchat in memory, at the production pace in virtual time. Each node has the record of one with \
             {QUERIES_PER_NODE} thesis queries, and its load jumps at every tick, which is the worst case. The longest \
             silence is that of any living peer, as {WITNESSES} nodes saw it."
        ),
        &["a node sends, kB/s", "news reaches all, s", "longest silence, s", "dead after, s"],
    );
    let (runtime, record) = (
        tokio::runtime::Builder::new_current_thread().enable_time().build()?,
        crate::sim::upkeep(5, 5 * QUERIES_PER_NODE)?.record,
    );
    for &nodes in if quick { &[5][..] } else { &[5, 25, 50, 100, 200, 1_000] } {
        table.rows.push((format!("{nodes} nodes"), runtime.block_on(watch(nodes, &record))?.into()));
    }
    Ok(vec![table])
}

struct Gossiper {
    chitchat: ChitchatHandle,
    record: PeerRecord,
    pacer: Pacer,
}

/// Nodes that know each other from the start.
struct Crowd {
    nodes: Vec<Gossiper>,
    transport: ChannelTransport,
    pace: Pace,
    rng: Rng,
}

impl Crowd {
    async fn start(count: usize, sample: &PeerRecord) -> anyhow::Result<Self> {
        let (transport, pace) = (ChannelTransport::with_mtu(DATAGRAM_BYTES), Pace::among(count));
        let (mut nodes, mut rng, mut cards) = (Vec::new(), Rng::with_seed(1), Vec::new());
        for node in 0..count {
            let address = SocketAddr::from(([127, 0, 0, 1], 1 + node as u16));
            let record =
                PeerRecord { id: PeerId(rng.u64(..)), name: format!("n{node}"), address, ..sample.clone() };
            let (config, card) = (chitchat_config(&record, address), sample_card(&record)?);
            cards.push((config.chitchat_id.clone(), card.clone()));
            let chitchat = chitchat::spawn_chitchat(config, vec![("card".into(), card)], &transport).await?;
            let mut gossiper = Gossiper { chitchat, pacer: Pacer::new(record.clone()), record };
            // Real peers do not start in step.
            (0..rng.u64(..pace.silence_ms() / GOSSIP_TICK_MS))
                .for_each(|_| _ = gossiper.tick(pace, &mut rng));
            nodes.push(gossiper);
        }
        // chitchat's first round of its own should find nobody.
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        for node in &nodes {
            let shared = node.chitchat.chitchat();
            let mut chitchat = shared.lock().await;
            for (id, card) in cards.iter().filter(|(id, _)| id != node.chitchat.chitchat_id()) {
                let value = VersionedValue { value: card.clone(), version: 1, status: DeletionStatus::Set };
                chitchat.reset_node_state_if_update(id, [("card".into(), value)].into_iter(), 1, 0);
            }
        }
        Ok(Self { nodes, transport, pace, rng })
    }

    async fn tick(&mut self) -> anyhow::Result<()> {
        dunlin::signals::check()?;
        let count = self.nodes.len();
        for node in 0..count {
            let (is_renewed, exchanges) = self.nodes[node].tick(self.pace, &mut self.rng);
            let Gossiper { chitchat, record, .. } = &self.nodes[node];
            if is_renewed {
                chitchat.chitchat().lock().await.self_node_state().set("card", sample_card(record)?);
            }
            for _ in 0..exchanges {
                let sent = || self.transport.statistics().num_messages_total;
                let done_at = sent() + MESSAGES_PER_EXCHANGE;
                chitchat.gossip(self.nodes[(node + self.rng.usize(1..count)) % count].record.address)?;
                for turn in 0.. {
                    ensure!(turn < 10_000, "an exchange does not end");
                    if sent() >= done_at {
                        break;
                    }
                    tokio::task::yield_now().await;
                }
            }
        }
        Ok(())
    }

    async fn all_know(&self, key: &str) -> bool {
        let first = self.nodes[0].chitchat.chitchat_id();
        for node in &self.nodes {
            if !node
                .chitchat
                .with_chitchat(|it| it.node_state(first).is_some_and(|it| it.contains_key(key)))
                .await
            {
                return false;
            }
        }
        true
    }
}

impl Gossiper {
    /// Whether it has a new card, and how many exchanges it begins.
    fn tick(&mut self, pace: Pace, rng: &mut Rng) -> (bool, usize) {
        let record = &mut self.record;
        (record.load.cpu, record.demand, record.events_per_second) = (rng.f32(), rng.f32(), 1e5 * rng.f32());
        (self.pacer.renew(record, pace), self.pacer.exchanges(pace))
    }
}

impl Drop for Gossiper {
    fn drop(&mut self) {
        self.chitchat.abort();
    }
}

async fn watch(nodes: usize, record: &PeerRecord) -> anyhow::Result<[f64; 4]> {
    let mut crowd = Crowd::start(nodes, record).await?;
    let (pace, ticks) = (crowd.pace, |ms: u64| ms.div_ceil(GOSSIP_TICK_MS));
    for _ in 0..ticks(pace.spread_ms()) {
        crowd.tick().await?;
    }
    crowd.nodes[0].chitchat.with_chitchat(|it| it.self_node_state().set("news", "")).await;
    let (bytes_before, watched) =
        (crowd.transport.statistics().num_bytes_total, ticks(pace.silence_ms().max(LEAST_WATCH_MS)));
    let (mut spread, mut longest_silence) = (None, 0);
    let mut advances = vec![vec![(Heartbeat::default(), 0); nodes]; WITNESSES];
    for tick in 1..=watched {
        crowd.tick().await?;
        if spread.is_none() && crowd.all_know("news").await {
            spread = Some(tick);
        }
        for (witness, advances) in crowd.nodes.iter().zip(&mut advances) {
            let shared = witness.chitchat.chitchat();
            for (state, (heartbeat, at)) in shared.lock().await.node_states().values().zip(advances) {
                longest_silence = longest_silence.max(tick - *at);
                if std::mem::replace(heartbeat, state.heartbeat()) != state.heartbeat() {
                    *at = tick;
                }
            }
        }
    }
    let seconds = |ticks: u64| (ticks * GOSSIP_TICK_MS) as f64 / 1e3;
    let kilobytes = (crowd.transport.statistics().num_bytes_total - bytes_before) as f64 / 1e3;
    let spread = spread.context("news has not reached every node")?;
    Ok([
        kilobytes / nodes as f64 / seconds(watched),
        seconds(spread),
        seconds(longest_silence),
        pace.silence_ms() as f64 / 1e3,
    ])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gossip_of_busy_nodes_stays_within_its_budget_and_misses_no_living_peer() {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let record = crate::sim::upkeep(3, 3 * QUERIES_PER_NODE).unwrap().record;
        let [kilobytes, _, silence, dead_after] = runtime.block_on(watch(70, &record)).unwrap();
        assert!((60.0..100.0).contains(&kilobytes) && silence < dead_after, "{kilobytes} kB/s, {silence} s");
    }
}
