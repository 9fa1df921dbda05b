//! Turns the parts' effects into calls, frames and the driver's outputs.

use std::collections::VecDeque;

use dunlin_cluster::gossip::PeerRecord;
use dunlin_cluster::wire::Message;
use dunlin_protocol::PeerId;

use super::Output;
use super::effects::{Effect, Effects};
use super::view::ClusterView;

#[derive(Default)]
pub(super) struct Outputs {
    pub for_driver: Vec<Output>,
    /// Messages from this peer to itself, which are never encoded.
    pub loopback: VecDeque<Message>,
}

impl Outputs {
    pub fn carry_out(&mut self, effects: &mut Effects, view: &mut ClusterView) {
        let ClusterView { me, now, membership, feeds, calls, .. } = view;
        let own = &membership.own;
        for effect in effects {
            match effect {
                Effect::Send(to, message) => _ = self.send(to, message, own),
                Effect::Broadcast(message) => {
                    let mut others = membership.living().filter(|peer| peer.id != *me).peekable();
                    if let Some(frame) = others.peek().and_then(|_| encode(&message, own)) {
                        self.for_driver
                            .extend(others.map(|peer| Output::Send { to: peer.id, frame: frame.clone() }));
                    }
                }
                Effect::Call { feed, purpose, call } => calls.open(feed, purpose, call, false),
                Effect::Cancel(feed, purpose) => calls.cancel(feed, purpose),
                Effect::Chore(job) => self.for_driver.push(Output::Chore(job)),
                Effect::Redirect(feed) => calls.redirect(feed),
                Effect::Reply(ticket, reply) => self.for_driver.push(Output::Reply(ticket, reply)),
                Effect::Runner(lane, command) => self.for_driver.push(Output::Runner(lane, command)),
            }
        }
        calls.attempt_due(now.ms, membership, feeds, |to, message| self.send(to, message, own));
    }

    /// Returns the bytes that go over a link.
    fn send(&mut self, to: PeerId, message: Message, own: &PeerRecord) -> usize {
        if to == own.id {
            self.loopback.push_back(message);
            return 0;
        }
        let Some(frame) = encode(&message, own) else { return 0 };
        let bytes = frame.len();
        self.for_driver.push(Output::Send { to, frame });
        bytes
    }
}

/// A peer that has no cluster says nothing.
fn encode(message: &Message, own: &PeerRecord) -> Option<Vec<u8>> {
    message
        .encode(own.cluster?, own.protocol())
        .inspect_err(|error| tracing::error!("cannot encode: {error}"))
        .ok()
}
