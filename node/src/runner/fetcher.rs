//! Puts snapshots together from their parts in the log. One that several units refer to is fetched once.

use std::collections::{BTreeMap, VecDeque};

use dunlin_cluster::log::State;
use dunlin_cluster::wire::{Answer, Call, Denial, Saved};
use dunlin_protocol::Offset;

use super::channel::{Channel, Token};

/// So many snapshots are fetched side by side.
const PART_CALLS: usize = 8;

/// A snapshot, and what it is wanted for.
pub(super) struct Fetched<T> {
    pub units: Vec<T>,
    pub state: Option<Vec<u8>>,
    /// About how much memory it will take.
    memory_bytes: u64,
    missing_parts: VecDeque<Offset>,
}

pub(super) struct Fetcher<T> {
    /// By the offset of the first part.
    incomplete: BTreeMap<Offset, Fetched<T>>,
    pub complete: VecDeque<Fetched<T>>,
    /// Each with the offsets of the first part and of the part that it asks for.
    calls: BTreeMap<Token, (Offset, Offset)>,
}

impl<T> Default for Fetcher<T> {
    fn default() -> Self {
        Self { incomplete: BTreeMap::new(), complete: VecDeque::new(), calls: BTreeMap::new() }
    }
}

impl<T> Fetcher<T> {
    pub fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        let is_needed = |fetched: &mut Fetched<T>| {
            fetched.units.retain(&keep);
            !fetched.units.is_empty()
        };
        self.incomplete.retain(|_, fetched| is_needed(fetched));
        self.complete.retain_mut(is_needed);
    }

    pub fn awaits(&self, token: Token) -> bool {
        self.calls.contains_key(&token)
    }

    pub fn memory_bytes(&self) -> u64 {
        self.incomplete.values().chain(&self.complete).map(|fetched| fetched.memory_bytes).sum()
    }

    /// The memory that loading this unit adds, which is none if its snapshot is being loaded for another.
    pub fn further_bytes(&self, saved: &Saved, part_bytes: usize) -> u64 {
        match &saved.state {
            Some(State::Parts(parts))
                if parts.first().is_some_and(|first| self.incomplete.contains_key(first)) =>
            {
                0
            }
            // A shared snapshot may be larger than any one of its units.
            Some(State::Parts(parts)) => {
                saved.memory_bytes.max((parts.len().saturating_sub(1) * part_bytes) as u64)
            }
            Some(State::Whole(_)) | None => saved.memory_bytes,
        }
    }

    pub fn fetch(&mut self, unit: T, state: Option<State>, memory_bytes: u64) {
        let new = |state, missing_parts| Fetched { units: Vec::new(), state, memory_bytes, missing_parts };
        let state = match state {
            None => None,
            Some(State::Whole(bytes)) => Some(bytes.into_vec()),
            Some(State::Parts(parts)) if let Some(&first) = parts.first() => {
                return self
                    .incomplete
                    .entry(first)
                    .or_insert_with(|| new(None, parts.into()))
                    .units
                    .push(unit);
            }
            Some(State::Parts(_)) => Some(Vec::new()),
        };
        // The copies of a small shared snapshot follow each other.
        match self.complete.back_mut().filter(|last| state.is_some() && last.state == state) {
            Some(last) => last.units.push(unit),
            None => self.complete.push_back(Fetched { units: vec![unit], ..new(state, VecDeque::new()) }),
        }
    }

    pub fn ask(&mut self, channel: &mut Channel) {
        for (&first, fetched) in self.incomplete.iter().take(PART_CALLS) {
            if self.calls.len() < PART_CALLS
                && self.calls.values().all(|&(other, _)| other != first)
                && let Some(&part) = fetched.missing_parts.front()
            {
                self.calls.insert(channel.call(Call::StatePart(part), true), (first, part));
            }
        }
    }

    /// Returns the units whose snapshot is gone, because a newer checkpoint has let it be trimmed.
    pub fn receive(&mut self, token: Token, answer: Result<Answer, Denial>) -> Vec<T> {
        let Some((first, offset)) = self.calls.remove(&token) else { return Vec::new() };
        let Some(mut fetched) = self.incomplete.remove(&first) else { return Vec::new() };
        match answer {
            Ok(Answer::StatePart(part)) if fetched.missing_parts.pop_front() == Some(offset) => {
                fetched.state.get_or_insert_default().extend_from_slice(&part);
                match fetched.missing_parts.is_empty() {
                    true => self.complete.push_back(fetched),
                    false => _ = self.incomplete.insert(first, fetched),
                }
                Vec::new()
            }
            _ => fetched.units,
        }
    }
}
