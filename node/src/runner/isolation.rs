//! Keeps a costly unit from holding up the others.
//!
//! In the main lane all units share one scan and one step, so all wait for the slowest. A unit leaves for a slow lane:
//!
//! - at once, if it passes the budget of one step. The engine cuts it off wherever it is.
//! - at once, if it passes a limit or panics. A slow lane takes one event at a time, so the unit gives all its results
//!   up to the event that it fails on.
//! - within a second, if its events are costly and take much of a busy lane that has far cheaper units too.
//!
//! It begins there from its checkpoint, with a scan of its own, and the units of a slow lane get equal time. It returns
//! once it has been cheap for a while, and has a checkpoint from after its last costly event.

use std::collections::BTreeMap;

use dunlin_protocol::{Offset, UnitId};

use super::scan_group::Member;
use super::scan_queue::ScanQueue;
use super::{Activity, RunContext};
use crate::sharing::Sharing;

/// Work is in about nanoseconds, so this is a fifth of a core.
const BUSY_WORK: f32 = 2e8;
/// With a CPU limit a lane is busy sooner, and shows it by falling behind.
const BEHIND_PACE: f32 = 1.15;
/// A slow lane's own cost for each event is small beside this.
const COSTLY_WORK_PER_EVENT: f32 = 10_000.0;
const CHEAP_WORK_PER_EVENT: f32 = 2_000.0;
const IDLE_WORK: f32 = 1e6;
/// Isolating is worth a reload for this share of the lane's work, if it spares a unit that is this much cheaper.
const LEAST_SHARE: f32 = 1.0 / 16.0;
const CHEAPER: f32 = 100.0;

/// A runner with a thread of its own. All but the main one are slow, and their threads have a low priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lane(pub usize);

impl Lane {
    pub const MAIN: Self = Self(0);

    /// The one of so many slow lanes that a unit goes to. Units that share work stay together.
    pub fn slow(unit: UnitId, sharing: Option<&Sharing>, count: usize) -> Self {
        Self(1 + (dunlin_protocol::hash::mix(0, work_key(unit, sharing)) % count as u64) as usize)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Isolation {
    /// The steps of work that a unit may take in one step of the main lane.
    pub step_budget: u64,
    /// How long a unit must have been cheap before it returns there.
    pub stay_ms: u64,
}

impl Default for Isolation {
    fn default() -> Self {
        // The budget is about 50 ms.
        Self { step_budget: 2_000_000, stay_ms: 30_000 }
    }
}

/// Equal for units that share work.
pub(super) fn work_key(unit: UnitId, sharing: Option<&Sharing>) -> u64 {
    sharing.map_or(unit.0, |sharing| sharing.work[0])
}

/// How far a unit in a slow lane had come when it was last costly, and when that was.
pub(super) type LastCostly = (Offset, u64);

/// The work of some units for each second, and the events that it goes into.
#[derive(Clone, Copy, Default)]
struct Cost {
    work: f32,
    events: f32,
}

/// By work key. The engine charges shared work in equal parts, so only the sum tells what it costs.
fn costs(queue: &ScanQueue) -> BTreeMap<u64, Cost> {
    let mut costs = BTreeMap::<_, Cost>::new();
    for group in &queue.groups {
        for (&unit, member) in group.members.iter().filter(|(_, member)| member.usage.work >= 1.0) {
            let cost =
                costs.entry(work_key(unit, group.engine_set.sharing(unit).map(|it| &**it))).or_default();
            let reads = member.assignment.spec.reads.iter().filter(|read| !read.clock_only);
            let events: f64 = reads.map(|read| queue.rates.of(&read.stream)).sum();
            *cost = Cost { work: cost.work + member.usage.work, events: cost.events.max(events as f32) };
        }
    }
    costs
}

/// `activity` is the sample that has just been taken of the queue.
pub(super) fn in_wrong_lane(queue: &mut ScanQueue, activity: &Activity, context: &RunContext) -> Vec<UnitId> {
    if context.is_slow_lane() { cheap_units(queue, context) } else { costly_units(queue, activity) }
}

fn costly_units(queue: &ScanQueue, activity: &Activity) -> Vec<UnitId> {
    let total: f32 = activity.units.values().map(|usage| usage.work).sum();
    if total < BUSY_WORK && activity.pace < BEHIND_PACE {
        return Vec::new();
    }
    let costs = costs(queue);
    let members = queue.groups.iter().flat_map(|group| {
        let key = |unit| work_key(unit, group.engine_set.sharing(unit).map(|it| &**it));
        let queries = group.members.iter().filter(|(_, member)| !member.assignment.spec.is_connector());
        queries.map(move |(&unit, _)| (unit, key(unit)))
    });
    let cost_of = |key| costs.get(&key).copied().unwrap_or_default();
    let least = members.clone().map(|(_, key)| cost_of(key).work).fold(f32::INFINITY, f32::min);
    let is_costly = |Cost { work, events }| {
        work > (total * LEAST_SHARE).max(CHEAPER * least).max(COSTLY_WORK_PER_EVENT * events).max(IDLE_WORK)
    };
    members.filter(|&(_, key)| is_costly(cost_of(key))).map(|(unit, _)| unit).collect()
}

fn cheap_units(queue: &mut ScanQueue, context: &RunContext) -> Vec<UnitId> {
    let (costs, now_ms, mut cheap) = (costs(queue), context.now_ms, Vec::new());
    for group in &mut queue.groups {
        let cursor = group.cursor();
        for (&unit, Member { last_costly, saved_through, .. }) in &mut group.members {
            let key = work_key(unit, group.engine_set.sharing(unit).map(|it| &**it));
            if costs
                .get(&key)
                .is_some_and(|cost| cost.work > IDLE_WORK.max(CHEAP_WORK_PER_EVENT * cost.events))
            {
                *last_costly = (cursor, now_ms);
            }
            let (offset, at_ms) = *last_costly;
            if *saved_through >= offset && now_ms >= at_ms + context.config.isolation.stay_ms {
                cheap.push(unit);
            }
        }
    }
    if !cheap.is_empty() {
        let uploading: Vec<_> = context.reports.uploading().collect();
        cheap.retain(|unit| !uploading.contains(unit));
    }
    cheap
}
