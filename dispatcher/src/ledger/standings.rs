//! How far each unit has come. Each block of ids has a summary, so finding the furthest behind visits no unit.

use std::collections::BTreeSet;

use dunlin_cluster::collections::SharedMap;
use dunlin_cluster::log::Registry;
use dunlin_protocol::{Offset, RangeSet, UnitId};
use serde::{Deserialize, Serialize};

use super::Standing;

const BLOCK_UNITS: u64 = 256;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Standings {
    pub by_unit: SharedMap<UnitId, Standing>,
    #[serde(skip)]
    blocks: SharedMap<u64, Summary>,
    /// The blocks that have changed since [`Standings::summarise`].
    #[serde(skip)]
    stale: BTreeSet<u64>,
}

/// What a unit does, as the registry has it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Activity {
    #[default]
    Paused,
    Query,
    Connector,
}

impl Activity {
    pub fn of(id: UnitId, registry: &Registry) -> Self {
        match registry.active_unit(id) {
            None => Self::Paused,
            Some(unit) if unit.spec.is_connector() => Self::Connector,
            Some(_) => Self::Query,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Summary {
    /// The oldest record that a unit needs, and the first unit that does.
    pub pin: (Offset, UnitId),
    /// The lowest `settled` of the running queries, and of all running units. The highest offset if there are none.
    pub queries_settled: Offset,
    pub all_settled: Offset,
    pub largest_state_bytes: u64,
}

impl Summary {
    fn of((&unit, standing): (&UnitId, &Standing)) -> Self {
        let settled = |counts| if counts { standing.settled } else { Offset::MAX };
        Self {
            pin: (standing.pin(), unit),
            queries_settled: settled(standing.activity == Activity::Query),
            all_settled: settled(standing.activity != Activity::Paused),
            largest_state_bytes: standing.state.map_or(0, |state| state.memory_bytes),
        }
    }

    fn and(self, other: Self) -> Self {
        Self {
            pin: self.pin.min(other.pin),
            queries_settled: self.queries_settled.min(other.queries_settled),
            all_settled: self.all_settled.min(other.all_settled),
            largest_state_bytes: self.largest_state_bytes.max(other.largest_state_bytes),
        }
    }
}

impl Standings {
    pub fn of(by_unit: SharedMap<UnitId, Standing>) -> Self {
        Self { by_unit, ..Self::default() }
    }

    pub fn summary(&self) -> Option<Summary> {
        self.blocks.values().copied().reduce(Summary::and)
    }

    pub fn between(&self, first: u64, last: u64) -> impl Iterator<Item = (&UnitId, &Standing)> {
        self.by_unit.iter_from(move |id| id.0 < first).take_while(move |(id, _)| id.0 <= last)
    }

    fn block(&self, block: u64) -> impl Iterator<Item = (&UnitId, &Standing)> {
        self.between(block * BLOCK_UNITS, block * BLOCK_UNITS + (BLOCK_UNITS - 1))
    }

    /// The units that need a record before `offset`.
    pub fn pinning(&self, offset: Offset) -> impl Iterator<Item = (&UnitId, &Standing)> {
        let blocks = self.blocks.iter().filter(move |(_, summary)| summary.pin.0 < offset);
        blocks.flat_map(|(&block, _)| self.block(block)).filter(move |(_, it)| it.pin() < offset)
    }

    pub fn set(&mut self, unit: UnitId, standing: Option<Standing>) {
        self.stale.insert(unit.0 / BLOCK_UNITS);
        match standing {
            Some(standing) => self.by_unit.insert(unit, standing),
            None => self.by_unit.remove(&unit),
        };
    }

    pub fn update(&mut self, units: &RangeSet, mut change: impl FnMut(&mut Standing)) {
        for &(first, last) in units.ranges() {
            self.by_unit.for_each_mut(UnitId(first)..=UnitId(last), |unit, standing| {
                change(standing);
                if self.stale.last() != Some(&(unit.0 / BLOCK_UNITS)) {
                    self.stale.insert(unit.0 / BLOCK_UNITS);
                }
            });
        }
    }

    /// Adds standings as they were stored, which is without their activity.
    pub fn absorb(&mut self, stored: &Self, registry: &Registry) {
        for (&unit, standing) in stored.by_unit.iter() {
            self.set(unit, Some(Standing { activity: Activity::of(unit, registry), ..standing.clone() }));
        }
        self.summarise();
    }

    pub fn summarise(&mut self) {
        while let Some(block) = self.stale.pop_first() {
            match self.block(block).map(Summary::of).reduce(Summary::and) {
                Some(summary) => self.blocks.insert(block, summary),
                None => self.blocks.remove(&block),
            };
        }
    }
}
