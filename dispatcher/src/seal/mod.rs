//! The one vote: single-decree Paxos among a segment's keepers, on the segment that follows it.
//!
//! It differs from the textbook in two ways. A promise also fences the keeper, which from then on acknowledges
//! for none of the writer's records; so the longest log of any promising majority holds all that is or ever
//! will be committed. And a keeper accepts an end only once it holds the log up to there; so a majority holds
//! whatever the outcome includes.

#[cfg(test)]
mod model;

use std::collections::{BTreeMap, BTreeSet};

use dunlin_cluster::log::Segment;
use dunlin_cluster::wire::{Ballot, Seal};
use dunlin_protocol::{Offset, PeerId};
use serde::{Deserialize, Serialize};

/// A keeper's part. It must be on disk before the answer that changed it is sent.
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

type Promise = (Offset, Option<(Ballot, Segment)>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Phase {
    Preparing { wish: Segment, promises: BTreeMap<PeerId, Promise> },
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
        let wish = Segment::new(present.start, writer, keepers);
        Self { ballot, present, phase: Phase::Preparing { wish, promises: BTreeMap::new() } }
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
            (Phase::Preparing { wish, promises }, Seal::Promise { ballot, log_end, accepted })
                if ballot == self.ballot =>
            {
                promises.insert(from, (log_end, accepted));
                if promises.len() < self.present.majority() {
                    return Progress::Waiting;
                }
                let longest = promises.values().map(|&(log_end, _)| log_end).fold(wish.start, Offset::max);
                let next = match promises.values().filter_map(|(_, accepted)| accepted.as_ref()).max() {
                    Some((_, forced)) => forced.clone(),
                    None => Segment { start: longest, ..wish.clone() },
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
