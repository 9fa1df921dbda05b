//! The events of a match, whole or in the making, and the rounds of its closures.

pub(super) use crate::state::{Binding, Bound, Round};

/// Stands outside all closures.
pub(super) const TOP: Round = 0;

impl Binding {
    pub fn open_round(&mut self, closure: u32, within: Round) -> Round {
        self.rounds.push((closure, within));
        self.rounds.len() as Round
    }

    pub fn rounds_of(&self, closure: u32, within: Round) -> impl Iterator<Item = Round> {
        (1..).zip(&self.rounds).filter(move |&(_, &of)| of == (closure, within)).map(|(round, _)| round)
    }

    /// A round and those around it, each with its closure.
    fn path(&self, mut round: Round) -> impl Iterator<Item = (u32, Round)> {
        std::iter::from_fn(move || {
            let (closure, outer) = *self.rounds.get(round.checked_sub(1)? as usize)?;
            Some((closure, std::mem::replace(&mut round, outer)))
        })
    }

    /// Whether two events lie in the same round of every closure that they share.
    pub fn go_together(&self, one: &Bound, other: &Bound) -> bool {
        self.path(one.round)
            .all(|(closure, round)| self.path(other.round).all(|of| of.0 != closure || of.1 == round))
    }

    /// The first and the last event of `variables` within a round.
    pub fn span(&self, variables: u32, round: Round) -> Option<(u64, u64)> {
        let is_within =
            |bound: &Bound| round == TOP || self.path(bound.round).any(|(_, outer)| outer == round);
        let events =
            self.events.iter().filter(|bound| variables >> bound.variable & 1 != 0 && is_within(bound));
        events
            .map(|bound| (bound.number, bound.number))
            .reduce(|all, one| (all.0.min(one.0), all.1.max(one.1)))
    }

    pub fn first(&self) -> u64 {
        self.span(u32::MAX, TOP).map_or(0, |(first, _)| first)
    }

    pub fn has(&self, number: u64) -> bool {
        self.events.iter().any(|bound| bound.number == number)
    }

    /// A variable's latest event before `number`.
    pub fn latest(&self, variable: usize, number: u64) -> Option<Bound> {
        self.events.iter().filter(|bound| bound.variable == variable && bound.number < number).max().copied()
    }

    /// The same match with its events in order, and its rounds numbered as they are met.
    pub fn canonical(&self) -> Self {
        let mut canonical = Self { events: self.events.clone(), rounds: Vec::new() };
        canonical.events.sort();
        let mut renumbered = vec![TOP; self.rounds.len() + 1];
        for at in 0..canonical.events.len() {
            let mut outer = TOP;
            for (closure, round) in
                self.path(canonical.events[at].round).collect::<Vec<_>>().into_iter().rev()
            {
                if renumbered[round as usize] == TOP {
                    renumbered[round as usize] = canonical.open_round(closure, outer);
                }
                outer = renumbered[round as usize];
            }
            canonical.events[at].round = outer;
        }
        canonical
    }

    pub fn size_bytes(&self) -> usize {
        96 + size_of_val(&self.events[..]) + size_of_val(&self.rounds[..])
    }
}
