//! The engine's public face. Whole units run in the [`Runtime`], and each part of a cut unit by itself.

use std::mem::take;
use std::sync::Arc;

use dunlin_plan::Clock;
use dunlin_protocol::{Events, NO_TIME, Timestamp, UnitId};
use dunlin_query::UnitPlan;

use crate::clock::Motion;
use crate::config::{Config, Failure};
use crate::output::Output;
use crate::part::{Part, Parts};
use crate::runtime::{Beginning, Digests, Runtime};
use crate::slice::{self, Arrival, Slice};
use crate::snapshot::{self, RestoreError, Snapshot};
use crate::state::Misfit;

/// Runs any number of units over one sequence of events.
pub struct Engine {
    pub(crate) runtime: Runtime,
    pub(crate) parts: Parts,
}

impl Engine {
    /// An engine without units.
    pub fn new(config: Config) -> Self {
        Self { runtime: Runtime::new(config), parts: Parts::default() }
    }

    /// Starts a unit, in place of any that has this id.
    ///
    /// `start` is the time of arrival at which it starts. Without one, and always in playback, it starts
    /// when its clock first shows a time.
    pub fn add_unit(&mut self, id: UnitId, plan: Arc<UnitPlan>, start: Option<Timestamp>) {
        let now = start.filter(|&start| plan.clock == Clock::Arrival && start != NO_TIME);
        self.install(id, plan, Beginning::Fresh(now), &mut Digests::default())
            .expect("only a saved state can fail to fit");
    }

    /// Goes on from a [`snapshot`](Self::snapshot) of this or an earlier release, in place of any unit that has this id.
    pub fn restore(&mut self, id: UnitId, plan: Arc<UnitPlan>, bytes: &[u8]) -> Result<(), RestoreError> {
        self.restore_together(bytes, &[(id, plan)]).into_iter().collect()
    }

    /// Restores some of the units of one snapshot from [`Engine::snapshot_together`].
    #[doc(hidden)]
    pub fn restore_together(
        &mut self,
        bytes: &[u8],
        units: &[(UnitId, Arc<UnitPlan>)],
    ) -> Vec<Result<(), RestoreError>> {
        let (snapshot, mut digests) = (Snapshot::decode(bytes), Digests::default());
        let restore = |(id, plan): &(UnitId, Arc<UnitPlan>)| {
            let state = snapshot.as_ref().map_err(Clone::clone)?.state_of(*id, plan)?;
            Ok(self.install(*id, plan.clone(), Beginning::Saved(&state), &mut digests)?)
        };
        units.iter().map(restore).collect()
    }

    fn install(
        &mut self,
        id: UnitId,
        plan: Arc<UnitPlan>,
        from: Beginning<'_>,
        digests: &mut Digests,
    ) -> Result<(), Misfit> {
        if plan.cut.is_some() {
            let part = Part::new(id, plan, from, &self.runtime.limits)?;
            self.runtime.remove(id);
            self.parts.insert(part, &mut self.runtime.outbox);
        } else {
            self.runtime.add(id, plan, from, digests)?;
            self.parts.remove(id, &mut self.runtime.outbox);
        }
        Ok(())
    }

    /// Returns whether it was there. Results that it has already given stay in the output.
    pub fn remove_unit(&mut self, id: UnitId) -> bool {
        self.runtime.remove(id) || self.parts.remove(id, &mut self.runtime.outbox)
    }

    /// Whether the unit runs here.
    pub fn contains(&self, id: UnitId) -> bool {
        self.runtime.units.contains_key(&id) || self.parts.all.contains_key(&id)
    }

    fn step(&mut self, slice: &Slice<'_>, motion: Motion) {
        self.parts.step(slice, motion, &mut self.runtime);
        self.runtime.step(slice, motion);
    }

    /// Runs every unit on `events`. A batch reaches the units that read a stream of exactly its schema, and
    /// may lack the columns that none of them uses.
    ///
    /// `origins` is empty, or names for each event the unit whose result it is. A unit has seen its own
    /// results already, and ignores them here.
    pub fn push(&mut self, events: &Events, arrival: Arrival, origins: &[UnitId]) {
        let motion = match arrival {
            Arrival::At(stamp) if events.is_empty() => return self.advance(stamp),
            Arrival::At(stamp) => Motion::Arrival(stamp),
            Arrival::AtTs => Motion::Events,
        };
        let times = slice::times(events, arrival, self.runtime.clocks.arrival);
        slice::for_each_slice(events, &times, origins, |slice| self.step(slice, motion));
    }

    /// Moves the time of arrival.
    pub fn advance(&mut self, arrival: Timestamp) {
        self.step(&Slice::default(), Motion::Arrival(arrival));
    }

    /// Moves every clock, in playback too.
    pub fn advance_all(&mut self, ts: Timestamp) {
        self.step(&Slice::default(), Motion::All(ts));
    }

    /// At the end of the input, fires every pending timer. What would repeat for ever does not repeat.
    pub fn flush(&mut self) {
        self.step(&Slice::default(), Motion::Flush);
    }

    /// How many events have had a `ts` before the time on a clock that follows them, or too far after it.
    pub fn late_events(&self) -> u64 {
        self.runtime.clocks.late_events
    }

    /// The results since the last call. They pile up until they are taken.
    pub fn take_output(&mut self) -> Output {
        self.runtime.outbox.take()
    }

    /// The units that were removed, since the last call, for passing a limit or for a panic.
    pub fn take_failures(&mut self) -> Vec<Failure> {
        take(&mut self.runtime.failures)
    }

    /// The units whose last snapshot no longer serves, because they are new or their state may have changed
    /// since the last call. A unit without state is never among them.
    ///
    /// The mere passing of the time of arrival is no change, since the next stamp tells it again.
    pub fn take_changed(&mut self) -> Vec<UnitId> {
        let mut changed = self.runtime.take_changed();
        let parts = self.parts.all.values_mut();
        changed.extend(parts.filter_map(|part| {
            (take(&mut part.has_changed) && !part.plan.is_stateless()).then_some(part.id)
        }));
        changed.sort_unstable();
        changed
    }

    /// The work that each unit has caused since the last call, apart from what all units share. Those that share a
    /// window or a pattern are charged equal parts of it. It follows from the events and their batches alone, and is
    /// roughly in nanoseconds. Units with none are left out.
    pub fn take_work(&mut self) -> Vec<(UnitId, u64)> {
        let mut all = self.runtime.take_work();
        all.extend(
            self.parts
                .all
                .values_mut()
                .map(|part| (part.id, take(&mut part.work)))
                .filter(|&(_, work)| work > 0),
        );
        all.sort_unstable();
        all
    }

    /// All that the unit remembers, its clock and its view of what it shares included. `None` if there is no such unit.
    pub fn snapshot(&self, id: UnitId) -> Option<Vec<u8>> {
        self.snapshot_together(&[id]).pop().map(|(_, bytes)| bytes)
    }

    /// One snapshot for each group of these units that share state, which it holds once.
    #[doc(hidden)]
    pub fn snapshot_together(&self, ids: &[UnitId]) -> Vec<(Vec<UnitId>, Vec<u8>)> {
        let known: Vec<_> = ids.iter().copied().filter(|&id| self.contains(id)).collect();
        let encode = |group: Vec<UnitId>| {
            let units = match self.parts.all.get(&group[0]) {
                Some(part) => vec![(part.id, &*part.plan, part.save())],
                None => {
                    let states = group.iter().zip(self.runtime.save(&group));
                    states.map(|(&id, state)| (id, &*self.runtime.units[&id].plan, state)).collect()
                }
            };
            (group, snapshot::encode(units))
        };
        self.runtime.sharing_groups(&known).into_iter().map(encode).collect()
    }

    /// About how much memory the unit's state would take if it shared none. Finding out takes time in proportion.
    pub fn state_bytes(&self, id: UnitId) -> Option<usize> {
        let whole = || self.runtime.tasks_of(id).map_or(0, |tasks| self.runtime.state_bytes(tasks));
        self.contains(id).then(|| self.parts.all.get(&id).map_or_else(whole, Part::state_bytes))
    }

    /// Takes over the units, results and failures of an engine that has seen the same events up to now.
    pub fn absorb(&mut self, mut other: Engine) {
        other.runtime.units.keys().chain(other.parts.all.keys()).for_each(|&id| _ = self.remove_unit(id));
        self.runtime.absorb(other.runtime);
        self.parts.ended.append(&mut other.parts.ended);
        other.parts.all.into_values().for_each(|part| self.parts.insert(part, &mut self.runtime.outbox));
    }

    /// Says that the events of one record of the log have all been pushed. Only a cluster needs this, for the
    /// units that it has cut into parts.
    #[doc(hidden)]
    pub fn end_record(&mut self) {
        self.parts.end_record(&mut self.runtime);
    }

    /// Gives the unit no more events and no more time. It is among [`Engine::take_ended`] once it has given
    /// its last result, which is at once unless it is a part that waits for others.
    #[doc(hidden)]
    pub fn stop_unit(&mut self, id: UnitId) {
        if self.runtime.remove(id) {
            self.parts.ended.push(id);
        } else if self.parts.all.get_mut(&id).is_some_and(Part::stop) {
            self.end_record();
        }
    }

    #[doc(hidden)]
    pub fn take_ended(&mut self) -> Vec<UnitId> {
        take(&mut self.parts.ended)
    }
}
