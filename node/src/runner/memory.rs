//! Keeps the states of a node within its memory.
//!
//! The process's own use is the measure, since only that includes everything. Room must also be left for a snapshot of
//! the largest state. When it is not, the largest states are dropped and their units declined. Each has its checkpoint,
//! and goes on from there on any node that has room.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use dunlin_protocol::UnitId;

use super::{Decline, Lane};

/// The share of its memory that a node plans to use at most.
pub const MEMORY_CEILING: f32 = 0.9;
/// Dropping states goes on down to this share.
const RELIEVED: f32 = 0.8;
/// Taking a snapshot needs this much memory for each byte of the state, and loading one needs that on top of the state.
const SNAPSHOT_BYTES: f32 = 1.5;
/// Below this share, even a single state would have room for its snapshot.
const SAFE: f32 = MEMORY_CEILING / (1.0 + SNAPSHOT_BYTES);
/// Measuring the states takes time, so it waits until the use has grown by this share.
const GROWTH: f32 = 0.03;
const REMEASURE_MS: u64 = 1_000;
/// States that together take less than this share are not why memory is short.
const NEGLIGIBLE: f32 = 0.02;
/// The allocator gives freed memory back within this time.
const RELEASE_MS: u64 = 3_000;

const CAUSE: &str = "it has not enough memory for the state";

/// What the whole process uses, and may use.
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    pub used_bytes: u64,
    pub limit_bytes: u64,
}

impl Default for Memory {
    fn default() -> Self {
        Self { used_bytes: 0, limit_bytes: u64::MAX }
    }
}

impl Memory {
    fn share(self, bytes: u64) -> f32 {
        bytes as f32 / self.limit_bytes.max(1) as f32
    }

    fn decline(self, units: Vec<UnitId>, state_bytes: u64) -> Decline {
        Decline { units, cause: CAUSE.into(), memory: (1.0 + SNAPSHOT_BYTES) * self.share(state_bytes) }
    }

    /// Declines a unit whose state there is no room to load, beside so many bytes of states that are being loaded.
    pub(super) fn check_room(
        self,
        unit: UnitId,
        state_bytes: u64,
        loading_bytes: u64,
    ) -> Result<(), Decline> {
        let needed = (1.0 + SNAPSHOT_BYTES) * self.share(state_bytes.saturating_add(loading_bytes));
        let fits = needed < NEGLIGIBLE || self.share(self.used_bytes) + needed <= MEMORY_CEILING;
        if fits || state_bytes == 0 { Ok(()) } else { Err(self.decline(vec![unit], state_bytes)) }
    }
}

/// A state that is saved as one snapshot.
pub(super) struct SharedState {
    pub bytes: u64,
    /// Its units, in sets that would free nothing unless they all left. Each has a weight, and the heaviest is last.
    pub readers: Vec<(u64, Vec<UnitId>)>,
}

/// The largest state of each lane. Clones are one table, through which the lanes agree on which gives way.
#[derive(Clone, Default)]
pub struct LargestStates(Arc<Mutex<BTreeMap<Lane, u64>>>);

impl LargestStates {
    /// Returns the largest of the other lanes.
    fn exchange(&self, lane: Lane, bytes: u64) -> u64 {
        let mut table = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        table.insert(lane, bytes);
        table.iter().filter(|(other, _)| **other != lane).map(|(_, &bytes)| bytes).max().unwrap_or(0)
    }
}

pub(super) struct MemoryGuard {
    pub reading: Memory,
    /// Units have come or gone since the last measurement.
    pub is_stale: bool,
    lane: Lane,
    largest: LargestStates,
    /// The lowest share in use since the last measurement, and the time of that measurement.
    lowest: f32,
    measured_at_ms: u64,
    /// After states were dropped: the share that all else took, and until when the reading may still include them.
    overhead: Option<(f32, u64)>,
}

impl MemoryGuard {
    pub fn new(lane: Lane, largest: LargestStates) -> Self {
        Self {
            reading: Memory::default(),
            is_stale: false,
            lane,
            largest,
            lowest: 0.0,
            measured_at_ms: 0,
            overhead: None,
        }
    }

    /// The units that must be dropped now. `snapshot_bytes` are those of the snapshots that are being stored.
    pub fn relieve(
        &mut self,
        now_ms: u64,
        snapshot_bytes: u64,
        measure: impl FnOnce() -> Vec<SharedState>,
    ) -> Vec<Decline> {
        let memory = self.reading;
        let used = memory.share(memory.used_bytes.saturating_sub(snapshot_bytes));
        self.lowest = self.lowest.min(used);
        let may_be_wrong =
            (self.is_stale || used > MEMORY_CEILING) && now_ms >= self.measured_at_ms + REMEASURE_MS;
        if used < self.lowest + GROWTH && !may_be_wrong {
            return Vec::new();
        }
        (self.lowest, self.measured_at_ms, self.is_stale) = (used, now_ms, false);
        let mut states = if used < SAFE { Vec::new() } else { measure() };
        states.sort_by_key(|state| state.bytes);
        let largest = |states: &[SharedState]| states.last().map_or(0, |state| state.bytes);
        let elsewhere = self.largest.exchange(self.lane, largest(&states));
        let mut total = memory.share(states.iter().map(|state| state.bytes).sum());
        // States may have grown since the reading. That makes the rest look small, which must not be remembered.
        let rest = (used - total).max(0.0);
        let before = self.overhead.filter(|&(_, until_ms)| now_ms < until_ms).map_or(rest, |(it, _)| it);
        let overhead = before.min(rest);

        let (mut declines, mut most) = (Vec::new(), MEMORY_CEILING);
        while let Some(mut state) = states.pop_if(|state| {
            let needed = overhead + total + SNAPSHOT_BYTES * memory.share(state.bytes);
            needed > most && total > NEGLIGIBLE && state.bytes >= elsewhere.max(1)
        }) {
            // Readers may need the same rows, so about half of the weight goes at a time.
            let (weight, mut leaving, mut units) =
                (state.readers.iter().map(|(it, _)| it).sum::<u64>(), 0, Vec::new());
            while let Some((more, readers)) = state.readers.pop_if(|_| 2 * leaving < weight) {
                leaving += more;
                units.extend(readers);
            }
            let freed =
                (u128::from(state.bytes) * u128::from(leaving.max(1)) / u128::from(weight.max(1))) as u64;
            declines.push(memory.decline(units, freed));
            (state.bytes, total, most) = (state.bytes - freed, total - memory.share(freed), RELIEVED);
            states.insert(states.partition_point(|other| other.bytes < state.bytes), state);
        }
        if !declines.is_empty() {
            (self.overhead, self.is_stale) = (Some((before, now_ms + RELEASE_MS)), true);
            self.largest.exchange(self.lane, largest(&states));
        }
        declines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of 1,000 bytes, `used` are in use. Unit n has a state of `sizes[n]` bytes.
    fn dropped(guard: &mut MemoryGuard, now_ms: u64, used: u64, sizes: &[u64]) -> Vec<u64> {
        guard.reading = Memory { used_bytes: used, limit_bytes: 1_000 };
        let state = |(unit, &bytes)| SharedState { bytes, readers: vec![(1, vec![UnitId(unit)])] };
        let declines = guard.relieve(now_ms, 0, || (0..).zip(sizes).map(state).collect());
        declines.into_iter().flat_map(|decline| decline.units).map(|unit| unit.0).collect()
    }

    fn guard() -> MemoryGuard {
        MemoryGuard::new(Lane::MAIN, LargestStates::default())
    }

    #[test]
    fn the_largest_state_goes_when_its_snapshot_would_not_fit() {
        assert_eq!(dropped(&mut guard(), 0, 500, &[100, 250, 100]), [0; 0]);
        assert_eq!(dropped(&mut guard(), 0, 550, &[100, 300, 100]), [1]);
    }

    #[test]
    fn many_small_states_go_until_there_is_room_and_none_go_if_they_are_not_the_cause() {
        assert_eq!(dropped(&mut guard(), 0, 950, &[10; 90]).len(), 17);
        assert_eq!(dropped(&mut guard(), 0, 950, &[1; 10]), [0; 0]);
    }

    #[test]
    fn memory_that_is_freed_and_not_yet_given_back_costs_no_further_state() {
        let mut guard = guard();
        assert_eq!(dropped(&mut guard, 0, 850, &[200, 400, 200]), [1]);
        assert_eq!(dropped(&mut guard, REMEASURE_MS, 850, &[200, 0, 200]), [0; 0]);
    }

    #[test]
    fn states_that_have_outgrown_the_reading_go_and_leave_no_room_that_is_not_there() {
        let mut guard = guard();
        assert_eq!(dropped(&mut guard, 0, 500, &[100, 2_000]), [1]);
        assert_eq!(dropped(&mut guard, 50, 950, &[100, 850]), [1]);
    }

    #[test]
    fn a_small_reader_of_a_large_state_stays() {
        let mut guard = MemoryGuard { reading: Memory { used_bytes: 600, limit_bytes: 1_000 }, ..guard() };
        let readers = vec![(10, vec![UnitId(0)]), (490, vec![UnitId(1)])];
        let declines = guard.relieve(0, 0, || vec![SharedState { bytes: 500, readers }]);
        assert_eq!(declines.into_iter().map(|decline| decline.units).collect::<Vec<_>>(), [[UnitId(1)]]);
    }

    #[test]
    fn a_lane_leaves_it_to_the_one_with_the_largest_state() {
        let mut main = guard();
        let mut slow = MemoryGuard::new(Lane(1), main.largest.clone());
        assert_eq!(dropped(&mut slow, 0, 500, &[250]), [0; 0]);
        assert_eq!(dropped(&mut main, 0, 800, &[100, 100]), [0; 0]);
        assert_eq!(dropped(&mut slow, 0, 800, &[550]), [0]);
    }

    #[test]
    fn a_state_is_loaded_only_if_there_is_room_for_it_and_its_snapshot() {
        let memory = Memory { used_bytes: 300, limit_bytes: 1_000 };
        let fits = |(bytes, loading)| memory.check_room(UnitId(0), bytes, loading).is_ok();
        assert_eq!([(200, 0), (250, 0), (200, 50), (0, 500)].map(fits), [true, false, false, true]);
    }
}
