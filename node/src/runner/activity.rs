//! Measures what the balancer needs: how fast each stream flows, what each unit takes, and whether the node
//! keeps up.

use std::collections::BTreeMap;
use std::sync::Arc;

use dunlin_engine::Engine;
use dunlin_protocol::{Events, Offset, UnitId};

use super::backlog::PaceMeter;
use super::scan_group::ScanGroup;

/// The weight of the newest sample.
const SMOOTHING: f64 = 0.5;
/// The first sample of new units may come at once, and would make much of little.
const SHORTEST_SAMPLE_MS: u64 = 250;
const NEGLIGIBLE: f64 = 1e-3;
const NOTABLE_BYTES: u64 = 4 << 10;
/// What the engine charges a unit for each result.
const WORK_PER_RESULT: f32 = 30.0;

#[derive(Clone, Debug, Default)]
pub struct Activity {
    /// Offsets of the feed that the units have yet to read.
    pub lag: u64,
    /// Events that arrive for each that is run. Above 1 the node falls behind.
    pub pace: f32,
    /// Events a second.
    pub rates: BTreeMap<Arc<str>, f64>,
    /// Units that are idle and small are left out.
    pub units: BTreeMap<UnitId, Usage>,
}

impl Activity {
    /// That of two sets of units together. Both may have read the same stream.
    pub(super) fn and(mut self, mut other: Self) -> Self {
        for (stream, rate) in other.rates {
            self.rates.entry(stream).and_modify(|own| *own = own.max(rate)).or_insert(rate);
        }
        self.units.append(&mut other.units);
        Self { lag: self.lag + other.lag, pace: self.pace.max(other.pace), ..self }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// Roughly the nanoseconds that it takes of each second.
    pub work: f32,
    /// The part of that which goes into its results, and so is not shared with other units.
    pub result_work: f32,
    pub state_bytes: u64,
}

/// How fast a unit's results come.
#[derive(Clone, Copy)]
pub(super) struct ResultRate {
    /// How many it had given at the last sample.
    counted: u64,
    pub per_second: f32,
}

impl ResultRate {
    pub fn after(counted: u64) -> Self {
        Self { counted, per_second: 0.0 }
    }

    fn sample(&mut self, count: u64, seconds: f64) {
        let new = count.wrapping_sub(std::mem::replace(&mut self.counted, count));
        self.per_second += (SMOOTHING * (new as f64 / seconds - f64::from(self.per_second))) as f32;
    }
}

pub(super) struct RateMeter {
    /// Each stream's rate, and its events since the last sample.
    streams: BTreeMap<Arc<str>, (f64, usize)>,
    /// A scan group that catches up reads what has been counted.
    counted_before: Offset,
    counted_events: u64,
    pace: PaceMeter,
    sampled_at_ms: u64,
}

impl RateMeter {
    pub fn new(now_ms: u64) -> Self {
        let (streams, pace) = Default::default();
        Self { streams, counted_before: 0, counted_events: 0, pace, sampled_at_ms: now_ms }
    }

    /// Events a second.
    pub fn of(&self, stream: &str) -> f64 {
        self.streams.get(stream).map_or(0.0, |&(rate, _)| rate)
    }

    pub fn count(&mut self, offset: Offset, events: &Events) {
        if offset >= self.counted_before {
            self.counted_before = offset + 1;
            self.counted_events += events.len() as u64;
            for batch in events.batches() {
                self.streams.entry(batch.schema().stream.name.clone()).or_default().1 += batch.len();
            }
        }
    }

    /// Call this before each step. Only the leading group tells whether the node keeps up.
    pub fn watch_backlog(&mut self, scan_groups: &[ScanGroup], now_ms: u64) {
        match scan_groups.last().filter(|leader| !leader.is_idle()) {
            Some(leader) => {
                self.pace.note_busy(now_ms, leader.received_end(), || leader.progress(self.counted_events))
            }
            None => self.pace.note_idle(),
        }
    }

    pub fn sample(&mut self, scan_groups: &mut [ScanGroup], now_ms: u64) -> Activity {
        let seconds = now_ms
            .saturating_sub(std::mem::replace(&mut self.sampled_at_ms, now_ms))
            .max(SHORTEST_SAMPLE_MS) as f64
            / 1000.0;
        self.streams.retain(|_, (rate, events)| {
            *rate += SMOOTHING * (std::mem::take(events) as f64 / seconds - *rate);
            *rate > NEGLIGIBLE
        });
        let rates: BTreeMap<_, _> =
            self.streams.iter().map(|(stream, &(rate, _))| (stream.clone(), rate)).collect();

        let mut units = Vec::new();
        for scan_group in scan_groups.iter_mut() {
            for member in scan_group.members.values_mut() {
                member.usage.work *= 1.0 - SMOOTHING as f32;
                member.results.sample(member.mark.count, seconds);
                member.usage.result_work = member.results.per_second * WORK_PER_RESULT;
            }
            for (unit, work) in scan_group.engine_set.engines().flat_map(Engine::take_work) {
                scan_group
                    .members
                    .entry(unit)
                    .and_modify(|member| member.usage.work += (SMOOTHING * work as f64 / seconds) as f32);
            }
            let is_notable =
                |usage: &Usage| f64::from(usage.work) > NEGLIGIBLE || usage.state_bytes > NOTABLE_BYTES;
            units.extend(
                scan_group
                    .members
                    .iter()
                    .map(|(&unit, member)| (unit, member.usage))
                    .filter(|(_, usage)| is_notable(usage)),
            );
        }

        Activity {
            lag: scan_groups.iter().map(ScanGroup::lag).max().unwrap_or(0),
            pace: scan_groups
                .last()
                .map_or(1.0, |leader| self.pace.pace(leader.progress(self.counted_events))),
            rates,
            units: units.into_iter().collect(),
        }
    }
}
