//! The units that this node has found it cannot run. It says so in gossip, and tries again after ever longer pauses.

use std::collections::BTreeMap;
use std::sync::Arc;

use dunlin_cluster::gossip::{Declined, PeerRecord};
use dunlin_protocol::{RangeSet, UnitId};

use crate::runner::{Assignment, MEMORY_CEILING};

const FIRST_PAUSE_MS: u64 = 5_000;
const LONGEST_PAUSE_MS: u64 = 160_000;
/// Bounds on what is gossiped. Others only take longer to adopt a unit that is left out.
const MAX_CAUSES: usize = 8;
const MAX_CAUSE_CHARS: usize = 160;
const MAX_RANGES: usize = 64;

#[derive(Default)]
pub(super) struct Declines {
    units: BTreeMap<UnitId, UnitDecline>,
    is_gossip_stale: bool,
}

struct UnitDecline {
    /// None once it has lapsed. The entry stays, so that the next pause is longer.
    cause: Option<Arc<str>>,
    /// The share of the node's memory that must be free before it lapses.
    memory: f32,
    resumptions: u32,
    pause_ms: u64,
    until_ms: u64,
}

impl Declines {
    pub fn units(&self) -> impl Iterator<Item = UnitId> {
        self.units.keys().copied()
    }

    pub fn has(&self, unit: UnitId) -> bool {
        self.units.get(&unit).is_some_and(|entry| entry.cause.is_some())
    }

    pub fn add(&mut self, unit: &Assignment, cause: &Arc<str>, memory: f32, now_ms: u64) {
        let pause_ms =
            self.units.get(&unit.id).map_or(FIRST_PAUSE_MS, |it| (2 * it.pause_ms).min(LONGEST_PAUSE_MS));
        let (cause, resumptions) = (Some(cause.clone()), unit.resumptions);
        self.units.insert(
            unit.id,
            UnitDecline { cause, memory, resumptions, pause_ms, until_ms: now_ms + pause_ms },
        );
        self.is_gossip_stale = true;
    }

    /// Forgets a unit that has been paused, resumed or ended since. `unit` is None unless it should be running.
    pub fn review(&mut self, id: UnitId, unit: Option<&Assignment>) {
        if self.units.get(&id).is_some_and(|entry| Some(entry.resumptions) != unit.map(|it| it.resumptions)) {
            self.units.remove(&id);
            self.is_gossip_stale = true;
        }
    }

    /// The units that may be tried again. `memory` is the share that the node uses.
    pub fn take_lapsed(&mut self, now_ms: u64, mut memory: f32) -> Vec<UnitId> {
        let mut lapsed = Vec::new();
        for (&unit, entry) in
            self.units.iter_mut().filter(|(_, it)| it.cause.is_some() && now_ms >= it.until_ms)
        {
            if entry.memory == 0.0 || memory + entry.memory <= MEMORY_CEILING {
                (entry.cause, memory, self.is_gossip_stale) = (None, memory + entry.memory, true);
                lapsed.push(unit);
            }
        }
        lapsed
    }

    pub fn describe(&mut self, record: &mut PeerRecord) {
        if !std::mem::take(&mut self.is_gossip_stale) {
            return;
        }
        let mut by_cause = BTreeMap::<&str, RangeSet>::new();
        for (unit, cause) in
            self.units.iter().filter_map(|(unit, entry)| Some((unit, entry.cause.as_deref()?)))
        {
            let units = by_cause.entry(cause).or_default();
            if units.ranges().len() < MAX_RANGES {
                units.insert(unit.0);
            }
        }
        let declined = |(cause, units): (&str, _)| Declined {
            cause: cause.chars().take(MAX_CAUSE_CHARS).collect(),
            units,
        };
        record.declined = by_cause.into_iter().take(MAX_CAUSES).map(declined).collect();
    }
}
