//! What the parts of a peer want done. They only say so, and the peer carries it out in that order.

use std::collections::VecDeque;

use dunlin_cluster::wire::{Call, Message};
use dunlin_dispatcher::DiskJob;
use dunlin_protocol::{FeedId, PeerId};

use super::Ticket;
use super::calls::Purpose;
use super::request::{Refusal, Reply};
use crate::runner::{Command, Lane};

#[derive(Debug)]
pub(super) enum Effect {
    Send(PeerId, Message),
    /// To every other peer that lives.
    Broadcast(Message),
    /// It replaces any open call to that feed with the same purpose.
    Call {
        feed: FeedId,
        purpose: Purpose,
        call: Call,
    },
    Cancel(FeedId, Purpose),
    /// The calls to this feed are tried again at once.
    Redirect(FeedId),
    Reply(Ticket, Result<Reply, Refusal>),
    Runner(Lane, Command),
    Chore(DiskJob),
}

#[derive(Default)]
pub(super) struct Effects(VecDeque<Effect>);

impl Effects {
    pub fn push(&mut self, effect: Effect) {
        self.0.push_back(effect);
    }

    pub fn send(&mut self, to: PeerId, message: Message) {
        self.push(Effect::Send(to, message));
    }

    pub fn call(&mut self, feed: FeedId, purpose: Purpose, call: Call) {
        self.push(Effect::Call { feed, purpose, call });
    }

    pub fn reply(&mut self, ticket: Ticket, reply: Result<Reply, Refusal>) {
        self.push(Effect::Reply(ticket, reply));
    }
}

/// Takes them out, oldest first.
impl Iterator for Effects {
    type Item = Effect;

    fn next(&mut self) -> Option<Effect> {
        self.0.pop_front()
    }
}
