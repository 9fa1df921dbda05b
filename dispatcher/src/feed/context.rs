//! What every part of a feed is lent for a step: who and when this is, the replica, and a way to send.

use std::io;

use dunlin_cluster::log::Segment;
use dunlin_cluster::wire::{Answer, Denial, Keeper, Message};
use dunlin_protocol::{FeedId, PeerId};

use super::View;
use super::replica::Replica;
use crate::Now;

/// How far back to look for former keepers that may still hold the log.
const RECENT_SEGMENTS: usize = 8;

/// Names a call, and so where its answer goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Caller {
    pub peer: PeerId,
    pub id: u64,
}

/// Why a call ends early.
#[derive(Debug)]
pub(super) enum CallError {
    Denied(Denial),
    Disk(io::Error),
}

impl From<Denial> for CallError {
    fn from(denial: Denial) -> Self {
        CallError::Denied(denial)
    }
}

impl From<io::Error> for CallError {
    fn from(error: io::Error) -> Self {
        CallError::Disk(error)
    }
}

pub(super) struct Context {
    pub feed: FeedId,
    pub me: PeerId,
    pub now: Now,
    pub rng: fastrand::Rng,
    pub replica: Replica,
    /// The driver empties this after every step.
    messages: Vec<(PeerId, Message)>,
}

impl Context {
    pub fn new(feed: FeedId, me: PeerId, replica: Replica, now: Now, seed: u64) -> Self {
        Self { feed, me, now, rng: fastrand::Rng::with_seed(seed), replica, messages: Vec::new() }
    }

    /// The present one, as far as this peer knows.
    pub fn segment(&self) -> Option<&Segment> {
        self.replica.chain().segments().last()
    }

    pub fn writer(&self) -> Option<PeerId> {
        self.segment().map(|segment| segment.writer)
    }

    pub fn keepers(&self) -> &[PeerId] {
        self.segment().map_or(&[], |segment| &segment.keepers)
    }

    pub fn other_keepers(&self) -> impl Iterator<Item = PeerId> {
        self.keepers().iter().copied().filter(|&keeper| keeper != self.me)
    }

    pub fn is_keeper(&self) -> bool {
        self.keepers().contains(&self.me)
    }

    /// Whether the keepers that pass the test are a majority.
    pub fn is_majority(&self, test: impl Fn(PeerId) -> bool) -> bool {
        let count = self.keepers().iter().filter(|&&keeper| test(keeper)).count();
        self.segment().is_some_and(|segment| count >= segment.majority())
    }

    /// A living peer that may have records which this one lacks; successive attempts go round them all. Former
    /// keepers count, since they delete nothing until the present ones have filled their logs.
    pub fn source_for(&self, attempt: usize, view: View<'_>) -> Option<PeerId> {
        let recent = self.replica.chain().segments().iter().rev().take(RECENT_SEGMENTS);
        let mut sources = Vec::new();
        for &keeper in recent.flat_map(|segment| &segment.keepers) {
            if keeper != self.me && view.alive(keeper).is_some() && !sources.contains(&keeper) {
                sources.push(keeper);
            }
        }
        sources.get(attempt.checked_rem(sources.len())?).copied()
    }

    pub fn tell(&mut self, to: PeerId, message: Keeper) {
        let segments = self.replica.chain().segments().len() as u64;
        self.messages.push((to, Message::Keeper { feed: self.feed, segments, message }));
    }

    pub fn answer(&mut self, caller: Caller, answer: Result<Answer, Denial>) {
        self.messages.push((caller.peer, Message::Answer { id: caller.id, answer }));
    }

    pub fn take_messages(&mut self) -> Vec<(PeerId, Message)> {
        std::mem::take(&mut self.messages)
    }
}
