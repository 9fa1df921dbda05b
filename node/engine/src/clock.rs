//! Clocks, and the queue of tasks that wait on each.
//!
//! Every task has a clock of its own, since it may have started at any time. Tasks whose clocks follow the
//! same events and show the same time share a [`Domain`], and domains merge as soon as they agree.

use std::collections::BTreeSet;

use dunlin_plan::{Clock, Playback};
use dunlin_protocol::{NO_TIME, Timestamp};
use hashbrown::{HashMap, HashSet};
use slab::Slab;

use crate::rows::NEVER;
use crate::slice::{Slice, StreamRows};
use crate::state::Reading;

/// What moves the clocks during one step.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ClockMove {
    /// The time of arrival. Playback clocks follow the events.
    Arrival(Timestamp),
    /// Every clock follows the events.
    Events,
    /// Every clock goes to this time.
    All(Timestamp),
    /// No clock moves, but every timer that is pending fires.
    Flush,
}

impl Reading {
    pub fn at(now: Timestamp) -> Self {
        Self { now, counted: NO_TIME }
    }

    /// Moves on by `increment` for each whole `idle` of silence up to `arrival`.
    fn count_silence(&mut self, (idle, increment): (i64, i64), arrival: Timestamp) {
        if self.counted != NO_TIME {
            let periods = arrival.saturating_sub(self.counted).max(0) / idle;
            self.now = self.now.saturating_add(periods.saturating_mul(increment));
            self.counted += periods * idle;
        }
    }
}

pub(crate) struct Domain {
    clock: Clock,
    pub reading: Reading,
    /// The time at each position of the present step. Never empty during one.
    pub times: Vec<Timestamp>,
    /// How far the time of arrival alone takes it in the present step.
    pub arrived: Timestamp,
    pub members: HashSet<u32>,
    /// Each member's earliest deadline.
    pub queue: BTreeSet<(Timestamp, u32)>,
    /// Whether a playback clock has moved since the engine last told of changes.
    pub has_moved: bool,
}

impl Domain {
    pub fn shown(&self) -> (&Clock, Reading) {
        (&self.clock, self.reading)
    }

    /// Works out `times`, and returns the number of events that came late.
    fn step(&mut self, slice: &Slice<'_>, clock_move: ClockMove) -> u64 {
        let before = self.reading;
        let playback = if let Clock::Playback(playback) = &self.clock { Some(&**playback) } else { None };
        let (floor, follows_events) = match (clock_move, playback) {
            (ClockMove::All(time), _) | (ClockMove::Arrival(time), None) => (time, false),
            _ => (NO_TIME, true),
        };
        self.times.clear();
        self.times.resize(slice.len.max(1), floor);
        let (mut has_events, mut is_in_order) = (false, !follows_events);
        for part in
            slice.parts.iter().filter(|part| follows_events && playback.is_none_or(|of| follows(of, part)))
        {
            match part.is_a_timeline() {
                true => self.times.copy_from_slice(part.ts),
                false => {
                    part.ts.iter().enumerate().for_each(|(row, &ts)| self.times[part.position(row)] = ts)
                }
            }
            is_in_order = part.is_a_timeline();
            has_events = true;
        }
        if let (ClockMove::Arrival(arrival), Some(idle)) =
            (clock_move, playback.and_then(|playback| playback.idle))
        {
            self.reading.count_silence(idle, arrival);
            self.reading.counted = if has_events { arrival } else { self.reading.counted };
        }
        self.arrived =
            self.reading.now.max(if let ClockMove::Arrival(_) = clock_move { floor } else { NO_TIME });
        let lateness = self.clock.lateness().unwrap_or(0);
        let max_ahead = playback.and_then(|of| of.max_ahead).filter(|_| follows_events).unwrap_or(NEVER);
        let (mut now, mut late) = (self.reading.now.min(NEVER - 1), 0);
        let (first, last) = (self.times[0], self.times[self.times.len() - 1]);
        let is_as_it_is = is_in_order && (lateness, max_ahead) == (0, NEVER) && now <= first && last < NEVER;
        now = if is_as_it_is { last } else { now };
        for time in if is_as_it_is { &mut [][..] } else { &mut self.times } {
            let shown = time.saturating_sub(lateness).min(NEVER - 1);
            let is_far_ahead = now != NO_TIME && shown.saturating_sub(now) > max_ahead;
            late += u64::from(is_far_ahead || *time < now && *time != NO_TIME && follows_events);
            now = if is_far_ahead { now } else { now.max(shown) };
            *time = now;
        }
        self.reading.now = now;
        self.has_moved |= self.reading != before && self.clock != Clock::Arrival;
        late
    }
}

fn follows(Playback { streams, .. }: &Playback, part: &StreamRows<'_>) -> bool {
    let schema = part.batch.schema();
    streams.binary_search_by(|other| other.stream.cmp(&schema.stream)).is_ok_and(|at| streams[at] == *schema)
}

pub(crate) struct Clocks {
    pub domains: Slab<Domain>,
    /// The latest time of arrival.
    pub arrival: Timestamp,
    pub late_events: u64,
}

impl Default for Clocks {
    fn default() -> Self {
        Self { domains: Slab::new(), arrival: NO_TIME, late_events: 0 }
    }
}

impl Clocks {
    /// Gives `task` a clock, and returns its domain.
    pub fn join(&mut self, task: u32, clock: &Clock, reading: Reading) -> u32 {
        let found =
            self.domains.iter().find(|(_, domain)| domain.reading == reading && domain.clock == *clock);
        let id = found.map(|(id, _)| id).unwrap_or_else(|| {
            let (times, members, queue) = Default::default();
            let clock = clock.clone();
            self.domains.insert(Domain {
                clock,
                reading,
                times,
                arrived: NO_TIME,
                members,
                queue,
                has_moved: false,
            })
        });
        self.domains[id].members.insert(task);
        id as u32
    }

    pub fn leave(&mut self, task: u32, id: u32, deadline: Timestamp) {
        let domain = &mut self.domains[id as usize];
        domain.members.remove(&task);
        domain.queue.remove(&(deadline, task));
        if domain.members.is_empty() {
            self.domains.remove(id as usize);
        }
    }

    /// Moves a task's place in the queue of its domain from `queued` to `deadline`.
    pub fn requeue(&mut self, (task, domain): (u32, u32), queued: &mut Timestamp, deadline: Timestamp) {
        if deadline != *queued {
            let queue = &mut self.domains[domain as usize].queue;
            queue.remove(&(std::mem::replace(queued, deadline), task));
            queue.extend((deadline != NEVER).then_some((deadline, task)));
        }
    }

    pub fn step(&mut self, slice: &Slice<'_>, clock_move: ClockMove) {
        let late = self.domains.iter_mut().map(|(_, domain)| domain.step(slice, clock_move)).max();
        self.late_events += late.unwrap_or(0);
        let latest = match clock_move {
            ClockMove::Arrival(time) | ClockMove::All(time) => Some(time),
            ClockMove::Events => slice.parts.iter().filter_map(StreamRows::latest).max(),
            ClockMove::Flush => None,
        };
        self.arrival = self.arrival.max(latest.unwrap_or(NO_TIME));
    }

    /// Merges domains that agree, and tells `moved` of each task's new one.
    pub fn merge(&mut self, mut moved: impl FnMut(u32, u32)) {
        if self.domains.len() < 2 {
            return;
        }
        let mut by_size: Vec<_> =
            self.domains.iter().map(|(id, domain)| (domain.members.len(), id)).collect();
        by_size.sort_unstable_by(|one, other| other.cmp(one));
        let mut kept = HashMap::<Reading, Vec<usize>>::new();
        for (_, id) in by_size {
            let alike = kept.entry(self.domains[id].reading).or_default();
            let Some(&into) =
                alike.iter().find(|&&other| self.domains[other].clock == self.domains[id].clock)
            else {
                alike.push(id);
                continue;
            };
            let merged = self.domains.remove(id);
            merged.members.iter().for_each(|&task| moved(task, into as u32));
            let domain = &mut self.domains[into];
            domain.members.extend(merged.members);
            domain.queue.extend(merged.queue);
            domain.has_moved |= merged.has_moved;
        }
    }
}
