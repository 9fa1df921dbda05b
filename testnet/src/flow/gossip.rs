//! What the nodes of the model know of each other: cards that are renewed at the production pace, and arrive late.

use std::collections::VecDeque;

use dunlin::balance::Node;
use dunlin::net::{GOSSIP_TICK_MS, Pace, Pacer};
use dunlin_cluster::gossip::PeerRecord;
use dunlin_protocol::hash::mix;

use super::model::STEP_MS;

/// Nodes hear a card at different times. They fall into so many audiences, each with one view.
const AUDIENCES: u64 = 8;

#[derive(Default)]
pub(super) struct Gossip {
    pacers: Vec<Pacer>,
    /// Each node's card at each recent step, the newest first.
    history: VecDeque<Vec<Node>>,
    ticks: u64,
}

impl Gossip {
    /// Takes each node's own record after a step, and returns each audience's view. A view lacks those that have just joined.
    pub fn step<'a>(
        &mut self,
        records: impl ExactSizeIterator<Item = &'a PeerRecord>,
        now_ms: u64,
    ) -> Vec<Vec<Node>> {
        let pace = Pace::among(records.len());
        let ticks = now_ms / GOSSIP_TICK_MS - std::mem::replace(&mut self.ticks, now_ms / GOSSIP_TICK_MS);
        for (node, record) in records.enumerate() {
            if node == self.pacers.len() {
                self.pacers.push(Pacer::new(record.clone()));
            }
            (0..ticks).for_each(|_| _ = self.pacers[node].renew(record, pace));
        }
        let cards: Vec<_> = self.pacers.iter().map(|pacer| figures(pacer.published())).collect();
        let most_steps = pace.spread_ms().div_ceil(STEP_MS).max(1);
        if self.history.is_empty() {
            // The first nodes know each other from the start.
            self.history.extend((0..most_steps).map(|_| cards.clone()));
        }
        self.history.truncate(most_steps as usize);
        self.history.push_front(cards);

        // An epidemic reaches few in its first third.
        let least_steps = most_steps.div_ceil(3);
        let view = |audience| {
            let card = |node: usize| {
                let late = least_steps + mix(audience, node as u64) % (most_steps - least_steps + 1);
                self.history.get(late as usize).or(self.history.back())?.get(node).cloned()
            };
            (0..self.pacers.len()).filter_map(card).collect()
        };
        (0..AUDIENCES.min(most_steps)).map(view).collect()
    }
}

/// A node without its inventory, which is costly to copy and seldom looked at.
pub(super) fn figures(record: &PeerRecord) -> Node {
    Node { inventory: Default::default(), ..Node::new(record) }
}
