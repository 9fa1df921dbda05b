//! Which of this node's runners has each unit, and what they report of themselves.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dunlin_cluster::gossip::{PeerRecord, Role};
use dunlin_protocol::{FeedId, UnitId};

use crate::balance::{self, Rates};
use crate::peer::effects::{Effect, Effects};
use crate::runner::{Activity, Assignment, Command, Lane, Usage};
use crate::sharing::Sharing;

/// The main lane reports twice a second, and its steps are bounded, so only a fault keeps it silent this long.
const STUCK_MS: u64 = 10_000;
const MAX_GOSSIPED_SLOW_UNITS: usize = 64;

pub(super) struct Lanes {
    units: BTreeMap<UnitId, Given>,
    slow: BTreeSet<UnitId>,
    /// By lane.
    runners: Vec<RunnerLink>,
    pub main_heard_at_ms: u64,
}

struct Given {
    lane: Lane,
    resumptions: u32,
    /// Known once a runner has loaded the unit, if it can share work.
    sharing: Option<Arc<Sharing>>,
}

#[derive(Default)]
struct RunnerLink {
    activity: Activity,
    /// What it has yet to be told.
    releases: Vec<UnitId>,
    starts: Vec<Assignment>,
}

impl Lanes {
    pub fn new(slow_lanes: usize, now_ms: u64) -> Self {
        let runners = (0..=slow_lanes).map(|_| RunnerLink::default()).collect();
        Self { units: BTreeMap::new(), slow: BTreeSet::new(), runners, main_heard_at_ms: now_ms }
    }

    pub fn of(&self, unit: UnitId) -> Option<Lane> {
        self.units.get(&unit).map(|given| given.lane)
    }

    pub fn count(&self) -> usize {
        self.units.len()
    }

    /// Has the unit run, or not. One that has been resumed since it was given out begins again from its checkpoint.
    pub fn set(&mut self, id: UnitId, assignment: Option<Assignment>) {
        if self.units.get(&id).map(|given| given.resumptions) != assignment.as_ref().map(|it| it.resumptions)
        {
            self.release(id);
            assignment.into_iter().for_each(|assignment| self.start(assignment, Lane::MAIN, None));
        }
    }

    /// Moves a unit from the main lane to a slow one, or back.
    pub fn switch(&mut self, assignment: Assignment) {
        let Some(Given { lane, sharing, .. }) = self.release(assignment.id) else { return };
        let slow = Lane::slow(assignment.id, sharing.as_deref(), self.runners.len() - 1);
        self.start(assignment, if lane == Lane::MAIN { slow } else { Lane::MAIN }, sharing);
    }

    fn release(&mut self, id: UnitId) -> Option<Given> {
        self.slow.remove(&id);
        self.units.remove(&id).inspect(|given| self.runners[given.lane.0].releases.push(id))
    }

    fn start(&mut self, assignment: Assignment, lane: Lane, sharing: Option<Arc<Sharing>>) {
        self.slow.extend((lane != Lane::MAIN).then_some(assignment.id));
        self.units.insert(assignment.id, Given { lane, resumptions: assignment.resumptions, sharing });
        self.runners[lane.0].starts.push(assignment);
    }

    /// Tells the runners of the changes since the last call.
    pub fn flush(&mut self, effects: &mut Effects) {
        for (lane, RunnerLink { releases, starts, .. }) in (0..).map(Lane).zip(&mut self.runners) {
            starts.retain(|start| self.units.get(&start.id).is_some_and(|given| given.lane == lane));
            if !releases.is_empty() {
                effects.push(Effect::Runner(lane, Command::Release(std::mem::take(releases))));
            }
            if !starts.is_empty() {
                effects.push(Effect::Runner(lane, Command::Start(std::mem::take(starts))));
            }
        }
    }

    pub fn reset(&mut self, feed: FeedId, era: u64, effects: &mut Effects) {
        self.units.retain(|unit, _| unit.feed() != feed);
        self.slow.retain(|unit| unit.feed() != feed);
        (0..self.runners.len())
            .for_each(|lane| effects.push(Effect::Runner(Lane(lane), Command::Reset(feed, era))));
    }

    pub fn hear(&mut self, lane: Lane, now_ms: u64) {
        if lane == Lane::MAIN {
            self.main_heard_at_ms = now_ms;
        }
    }

    pub fn note_activity(&mut self, lane: Lane, activity: Activity) {
        self.runners[lane.0].activity = activity;
    }

    pub fn note_sharing(&mut self, units: Vec<(UnitId, Arc<Sharing>)>) {
        for (unit, sharing) in units {
            self.units.entry(unit).and_modify(|given| given.sharing = Some(sharing));
        }
    }

    pub fn sharing(&self, unit: UnitId) -> Option<&Arc<Sharing>> {
        self.units.get(&unit)?.sharing.as_ref()
    }

    pub fn usage(&self, unit: UnitId) -> Usage {
        self.of(unit)
            .and_then(|lane| self.runners[lane.0].activity.units.get(&unit).copied())
            .unwrap_or_default()
    }

    fn activities(&self) -> impl Iterator<Item = &Activity> {
        self.runners.iter().map(|runner| &runner.activity)
    }

    /// Roughly the nanoseconds that each unit takes of a second.
    pub fn work(&self) -> impl Iterator<Item = (UnitId, f32)> {
        self.activities().flat_map(|activity| &activity.units).map(|(&unit, usage)| (unit, usage.work))
    }

    pub fn total_work(&self) -> f32 {
        self.work().map(|(_, work)| work).sum()
    }

    /// That of the lane that falls behind fastest.
    pub fn pace(&self) -> f32 {
        self.activities().map(|activity| activity.pace).fold(0.0, f32::max)
    }

    pub fn rates(&self) -> Rates {
        let mut rates = Rates::new();
        for (stream, &rate) in self.activities().flat_map(|activity| &activity.rates) {
            rates.entry(stream.clone()).and_modify(|known| *known = rate.max(*known)).or_insert(rate);
        }
        rates
    }

    pub fn describe(&self, record: &mut PeerRecord, now_ms: u64) {
        let is_stuck = record.role == Role::Node && now_ms > self.main_heard_at_ms + STUCK_MS;
        if is_stuck && !record.stuck {
            let seconds = STUCK_MS / 1000;
            tracing::error!(
                "the engine has made no progress for {seconds} s; other nodes will adopt its queries"
            );
        }
        record.stuck = is_stuck;
        record.demand = balance::demand(record.load, self.pace());
        record.events_per_second = self.rates().values().sum::<f64>().round() as f32;
        record.lag = self.runners[Lane::MAIN.0].activity.lag;
        record.slow_lag = self.activities().skip(1).map(|activity| activity.lag).max().unwrap_or(0);
        record.slow_units = self.slow.iter().copied().take(MAX_GOSSIPED_SLOW_UNITS).collect();
    }
}
