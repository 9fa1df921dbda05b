//! The states of one query: one, or in a partition one for each key. A key that holds nothing is forgotten.

use dunlin_plan::{Datum, Query};
use dunlin_protocol::Timestamp;

use crate::eval::Env;
use crate::operator::{Planned, QueryState};
use crate::rows::OrderedMap;

/// What a key takes besides its value and what its state holds.
const KEY_BYTES: usize = size_of::<QueryState>() + 24;

pub(super) struct Instances {
    states: States,
    /// Whether a sweep is among the timers.
    pub is_swept: bool,
    /// Whether a key's state began with its first event, so that no later one could stand in for it.
    keeps_idle: bool,
}

enum States {
    /// `None` until the graph has started.
    One(Option<QueryState>),
    Keyed(OrderedMap<Datum, QueryState>),
}

impl Instances {
    pub fn new(query: &Query) -> Self {
        let states =
            if query.partition.is_some() { States::Keyed(OrderedMap::default()) } else { States::One(None) };
        Self { states, is_swept: false, keeps_idle: query.waits_from_start() }
    }

    pub fn len(&self) -> usize {
        if let States::Keyed(states) = &self.states { states.len() } else { 1 }
    }

    /// The state of a query outside any partition.
    pub fn only(&mut self) -> Option<&mut QueryState> {
        if let States::One(state) = &mut self.states { state.as_mut() } else { None }
    }

    #[inline]
    pub fn get(&self, key: &Datum) -> Option<&QueryState> {
        match &self.states {
            States::One(state) => state.as_ref(),
            States::Keyed(states) => states.get(key),
        }
    }

    /// With its place.
    #[inline]
    pub fn find(&mut self, key: &Datum) -> Option<(usize, &mut QueryState)> {
        match &mut self.states {
            States::One(state) => Some((0, state.as_mut()?)),
            States::Keyed(states) => states.get_full_mut(key).map(|(place, _, state)| (place, state)),
        }
    }

    /// The same, with a new state if there is none.
    #[inline]
    pub fn open(&mut self, key: &Datum, planned: Planned<'_>, env: &Env<'_>) -> (usize, &mut QueryState) {
        match &mut self.states {
            States::One(state) => (0, state.get_or_insert_with(|| QueryState::new(planned, env))),
            States::Keyed(states) => {
                let place = states.get_index_of(key).unwrap_or_else(|| {
                    let state = QueryState::new(planned, env);
                    env.meter.store(KEY_BYTES + key.size_bytes() + state.size_bytes(planned.0, env.now));
                    states.insert_full(key.clone(), state).0
                });
                (place, &mut states[place])
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Datum, &QueryState)> {
        let (one, keyed) = match &self.states {
            States::One(state) => (state.as_ref(), None),
            States::Keyed(states) => (None, Some(states)),
        };
        one.map(|state| (&Datum::Null, state)).into_iter().chain(keyed.into_iter().flatten())
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&Datum, &mut QueryState)> {
        let (one, keyed) = match &mut self.states {
            States::One(state) => (state.as_mut(), None),
            States::Keyed(states) => (None, Some(states)),
        };
        one.map(|state| (&Datum::Null, state)).into_iter().chain(keyed.into_iter().flatten())
    }

    #[inline]
    pub fn close_if_idle(&mut self, place: usize) {
        if let States::Keyed(states) = &mut self.states
            && !self.keeps_idle
            && states[place].is_idle()
        {
            states.swap_remove_index(place);
            shrink(states);
        }
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&Datum, &mut QueryState) -> bool) {
        if let States::Keyed(states) = &mut self.states {
            states.retain(|key, state| keep(key, state));
            shrink(states);
        }
    }

    /// Returns whether there may be more to sweep later.
    pub fn sweep(&mut self, query: &Query, now: Timestamp) -> bool {
        let (mut has_more, keeps_idle) =
            (self.only().is_some_and(|state| state.sweep(query, now)), self.keeps_idle);
        self.retain(|_, state| {
            has_more |= state.sweep(query, now);
            keeps_idle || !state.is_idle()
        });
        has_more
    }

    /// A key whose matches only wait to be swept counts for nothing.
    pub fn size_bytes(&self, query: &Query, now: Timestamp) -> usize {
        let of_key = |(key, state): (&Datum, &QueryState)| match state.size_bytes(query, now) {
            0 if state.has_matches() => 0,
            bytes => KEY_BYTES + key.size_bytes() + bytes,
        };
        self.iter().map(of_key).sum()
    }
}

pub(super) fn shrink<V>(map: &mut OrderedMap<Datum, V>) {
    if map.capacity() > 8 * map.len() + 64 {
        map.shrink_to(2 * map.len());
    }
}
