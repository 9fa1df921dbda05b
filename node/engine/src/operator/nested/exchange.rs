//! Lets the patterns of one engine work out the joins that they have in common only once.
//!
//! During a step, the first unit whose tree has some sub-pattern *gives* its [`Matches`]. A later one that has
//! the same events in its window *takes* them, as if the sub-pattern were a leaf, and keeps nothing below it.
//! Every unit still has its own log, so it can fill those nodes again whenever it is left alone.

use dunlin_plan::nested::members;
use hashbrown::HashMap;

use super::Log;
use super::joins::Found;
use crate::eval::{Meter, Usage};

/// A sub-pattern is given for so many rounds after a second unit last asked for it.
const PATIENCE_ROUNDS: u64 = 1024;

/// What each event completes in a sub-pattern.
///
/// Logs number their events differently, so an event is named by its *age*: how many later ones its variable has.
#[derive(Default)]
pub(super) struct Matches {
    ages: Vec<u32>,
    /// For each event, and each of the variables that it fits: where its ages end, and what finding them took.
    arrivals: Vec<(usize, Usage)>,
}

impl Matches {
    pub fn arrivals(&self) -> usize {
        self.arrivals.len()
    }

    pub fn write(&mut self, found: &[u64], variables: u32, log: &Log, usage: Usage) {
        for (&number, variable) in found.iter().zip(members(variables).cycle()) {
            let numbers = &log.by_variable[variable];
            self.ages.push((numbers.len() - numbers.partition_point(|&other| other <= number)) as u32);
        }
        self.arrivals.push((self.ages.len(), usage));
    }

    /// The reader's limits count what it would have taken to find them, so that it fails as it would alone.
    pub fn read(&self, arrival: usize, variables: u32, log: &Log, meter: &Meter) -> Found {
        let start = arrival.checked_sub(1).map_or(0, |before| self.arrivals[before].0);
        let (end, usage) = self.arrivals[arrival];
        meter.charge_spared(usage);
        let number = |(&age, variable): (&u32, usize)| {
            let numbers = &log.by_variable[variable];
            numbers[numbers.len() - 1 - age as usize]
        };
        self.ages[start..end].iter().zip(members(variables).cycle()).map(number).collect()
    }
}

/// What a node of a tree does during one step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Alone,
    Gives(usize),
    Takes {
        matches: usize,
        next: usize,
    },
    /// Another query always finds its matches.
    Operand(usize),
    /// It lies below a node that takes.
    Spared,
}

/// Units that agree in all this find the same matches, with the same work.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct SharingKey {
    pub digest: u128,
    pub clock: u64,
    /// How many events the sub-pattern's variables have in the window when the step begins.
    pub events_in_window: usize,
}

#[derive(Default)]
struct Demand {
    asked_in: u64,
    wanted_until: u64,
}

#[derive(Default)]
pub(crate) struct Exchange {
    /// The steps in which any pattern has run, and the first event of the latest.
    round: u64,
    first_event: Option<u64>,
    demands: HashMap<u128, Demand>,
    given: HashMap<SharingKey, usize>,
    pub(super) matches: Vec<Matches>,
}

impl Exchange {
    pub fn begin(&mut self, first_event: u64) {
        if self.first_event.replace(first_event) == Some(first_event) {
            return;
        }
        self.round += 1;
        self.given.clear();
        self.matches.clear();
        if self.round.is_multiple_of(PATIENCE_ROUNDS) {
            self.demands.retain(|_, demand| demand.asked_in + PATIENCE_ROUNDS > self.round);
        }
    }

    /// Only the matches before `complete` can be taken: the others are of the tree that asks.
    pub(super) fn role(&mut self, sharing_key: SharingKey, complete: usize) -> Role {
        let demand = self.demands.entry(sharing_key.digest).or_default();
        if std::mem::replace(&mut demand.asked_in, self.round) == self.round {
            demand.wanted_until = self.round + PATIENCE_ROUNDS;
        }
        match self.given.get(&sharing_key) {
            Some(&matches) if matches < complete => Role::Takes { matches, next: 0 },
            None if self.round < demand.wanted_until => {
                self.given.insert(sharing_key, self.matches.len());
                self.matches.push(Matches::default());
                Role::Gives(self.matches.len() - 1)
            }
            _ => Role::Alone,
        }
    }
}
