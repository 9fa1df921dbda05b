//! The vote that ends a segment: single-decree Paxos among its keepers, on the segment that follows it.
//!
//! # How it works
//!
//! The value that is chosen is a [`Segment`]: the offset at which it starts, and so the present one ends, its writer
//! and its keepers. Each segment has a vote of its own. Every keeper is an [`Acceptor`], and any may be a [`Proposer`].
//!
//! 1. The proposer takes a ballot higher than any that it has seen, and sends `Prepare`.
//! 2. An acceptor that has promised no higher ballot answers with a `Promise`, which says how far its log is synced and
//!    what it last accepted. Otherwise it answers `Outbid`.
//! 3. With promises from a majority, the proposer sends `Accept`. If any of them had accepted a segment, it must send
//!    the one with the highest ballot. Otherwise it sends its own, starting at the end of the longest of their logs.
//! 4. An acceptor that has promised no higher ballot answers `Accepted`, once it holds the log up to that start. Until
//!    then it is silent, and fetches the missing records.
//! 5. When a majority has accepted, the segment is decided, and the proposer tells the others.
//!
//! Any message may be lost, repeated or late. Nothing here has a clock or a disk: the feed's election decides when to
//! propose, repeats the requests, and stores the acceptor before its answer leaves.
//!
//! # Why it is safe
//!
//! - **There is one outcome.** This is Paxos's own argument. If a majority has accepted a segment, every later ballot
//!   hears of it from at least one promise, and proposes the same.
//! - **The outcome keeps every committed record.** Here a promise also *fences* the keeper, which acknowledges no
//!   further record of this segment. A commit takes the acknowledgements of a majority, and one of those keepers is
//!   among the promising majority. It acknowledged before it promised, so the log that it reported holds the record.
//!   That also covers a writer that knows nothing of the vote, and counts its acknowledgements later.
//! - **The outcome survives the loss of a keeper.** The longest log may hold records that only one keeper has. They
//!   become committed by the vote, so step 4 has a majority copy them first. If that keeper dies before anyone has,
//!   nobody else can accept, and a new ballot chooses a shorter log.
//!
//! The test `model` checks these three over every interleaving of three keepers with rival proposers and crashes, and
//! shows that the second fails without fencing.

#[cfg(test)]
mod model;

use std::collections::{BTreeMap, BTreeSet};

use dunlin_cluster::log::Segment;
use dunlin_cluster::wire::{Ballot, Seal};
use dunlin_protocol::{Offset, PeerId};
use serde::{Deserialize, Serialize};

/// A keeper's vote. It must be on disk before the answer that changed it is sent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Acceptor {
    promised: Option<Ballot>,
    accepted: Option<(Ballot, Segment)>,
}

impl Acceptor {
    pub fn is_fenced(&self) -> bool {
        self.promised.is_some()
    }

    pub fn highest_round(&self) -> u64 {
        self.promised.map_or(0, |ballot| ballot.round)
    }

    /// `log_end` is how far this keeper's log is synced. An `Accept` that reaches beyond gets no answer.
    pub fn answer(&mut self, message: &Seal, log_end: Offset) -> Option<Seal> {
        let (Seal::Prepare(ballot) | Seal::Accept(ballot, _)) = *message else { return None };
        if let Some(higher) = self.promised.filter(|&promised| promised > ballot) {
            return Some(Seal::Outbid(higher));
        }
        self.promised = Some(ballot);
        match message {
            Seal::Accept(_, next) if log_end < next.start => None,
            Seal::Accept(_, next) => {
                self.accepted = Some((ballot, next.clone()));
                Some(Seal::Accepted(ballot))
            }
            _ => Some(Seal::Promise { ballot, log_end, accepted: self.accepted.clone() }),
        }
    }
}

/// One ballot of one keeper. A ballot is never used twice, not even after a restart.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Proposer {
    ballot: Ballot,
    present: Segment,
    phase: Phase,
}

/// The end of an acceptor's log, and what it last accepted.
type Promise = (Offset, Option<(Ballot, Segment)>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Phase {
    Preparing { preferred: Segment, promises: BTreeMap<PeerId, Promise> },
    Accepting { next: Segment, accepted_by: BTreeSet<PeerId> },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    Waiting,
    /// [`Proposer::request`] has changed.
    NextPhase,
    Decided(Segment),
    Outbid(Ballot),
}

impl Proposer {
    /// Proposes `writer` and `keepers`, unless an earlier ballot may have chosen others.
    pub fn new(ballot: Ballot, present: Segment, writer: PeerId, keepers: Vec<PeerId>) -> Self {
        let preferred = Segment::new(present.start, writer, keepers);
        Self { ballot, present, phase: Phase::Preparing { preferred, promises: BTreeMap::new() } }
    }

    /// What to send to all keepers, as often as needed.
    pub fn request(&self) -> Seal {
        match &self.phase {
            Phase::Preparing { .. } => Seal::Prepare(self.ballot),
            Phase::Accepting { next, .. } => Seal::Accept(self.ballot, next.clone()),
        }
    }

    pub fn hear(&mut self, from: PeerId, answer: Seal) -> Progress {
        if !self.present.keepers.contains(&from) {
            return Progress::Waiting;
        }
        match (&mut self.phase, answer) {
            (_, Seal::Outbid(higher)) if higher > self.ballot => Progress::Outbid(higher),
            (Phase::Preparing { preferred, promises }, Seal::Promise { ballot, log_end, accepted })
                if ballot == self.ballot =>
            {
                promises.insert(from, (log_end, accepted));
                if promises.len() < self.present.majority() {
                    return Progress::Waiting;
                }
                let longest =
                    promises.values().map(|&(log_end, _)| log_end).fold(preferred.start, Offset::max);
                let next = match promises.values().filter_map(|(_, accepted)| accepted.as_ref()).max() {
                    Some((_, forced)) => forced.clone(),
                    None => Segment { start: longest, ..preferred.clone() },
                };
                self.phase = Phase::Accepting { next, accepted_by: BTreeSet::new() };
                Progress::NextPhase
            }
            (Phase::Accepting { next, accepted_by }, Seal::Accepted(ballot)) if ballot == self.ballot => {
                accepted_by.insert(from);
                let is_chosen = accepted_by.len() >= self.present.majority();
                if is_chosen { Progress::Decided(next.clone()) } else { Progress::Waiting }
            }
            _ => Progress::Waiting,
        }
    }
}
