//! The engine's public face. Whole units run in the [`Runtime`], and each part of a cut unit by itself.

use std::mem::take;
use std::sync::Arc;

use dunlin_plan::Clock;
use dunlin_protocol::{Events, NO_TIME, Timestamp, UnitId};
use dunlin_query::UnitPlan;
use hashbrown::HashSet;

use crate::clock::ClockMove;
use crate::config::{Config, Failure, Limits, OVERRAN};
use crate::output::Output;
use crate::part::{PartRunner, Parts};
use crate::physical::Physical;
use crate::runtime::{Beginning, Digests, Runtime};
use crate::slice::{self, Arrival, Slice};
use crate::snapshot::{self, RestoreError, Snapshot};
use crate::state::{StateMismatch, UnitState};
use crate::views::Views;

const MAX_MEASURED: usize = 16;

/// Runs any number of units over one sequence of events.
pub struct Engine {
    pub(crate) runtime: Runtime,
    pub(crate) parts: Parts,
    /// How many results were waiting when the last step began.
    rows_before_step: usize,
    /// How many definitions of streams had readers when they were last counted.
    views_in_use: usize,
}

/// The last snapshot of some units that have stopped.
pub struct LastState {
    /// Each with about how much memory its state took.
    pub units: Vec<(UnitId, usize)>,
    /// As [`Engine::snapshot_together`] gives it.
    pub snapshot: Vec<u8>,
}

impl Engine {
    /// An engine without units.
    pub fn new(config: Config) -> Self {
        Self { runtime: Runtime::new(config), parts: Parts::default(), rows_before_step: 0, views_in_use: 0 }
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

    pub(crate) fn install(
        &mut self,
        id: UnitId,
        plan: Arc<UnitPlan>,
        from: Beginning<'_>,
        digests: &mut Digests,
    ) -> Result<(), StateMismatch> {
        if plan.cut.is_some() {
            let part = PartRunner::new(id, plan, from, &self.runtime.limits)?;
            self.runtime.remove(id);
            self.runtime.views.add(&part.plan);
            self.parts.insert(part, &mut self.runtime.output_buffer);
        } else {
            self.runtime.add(id, plan, from, digests)?;
            self.parts.remove(id, &mut self.runtime.output_buffer);
        }
        if self.runtime.views.count > 2 * self.views_in_use + 8 {
            self.forget_unused_views();
        }
        Ok(())
    }

    fn forget_unused_views(&mut self) {
        let Runtime { views, plans, .. } = &mut self.runtime;
        *views = Views::default();
        plans.iter().for_each(|(.., plan)| views.add(&plan.unit));
        self.parts.all.values().for_each(|part| views.add(&part.plan));
        self.views_in_use = views.count;
    }

    /// Returns whether it was there. Results that it has already given stay in the output.
    pub fn remove_unit(&mut self, id: UnitId) -> bool {
        self.runtime.remove(id) || self.parts.remove(id, &mut self.runtime.output_buffer)
    }

    /// Whether the unit runs here.
    pub fn contains(&self, id: UnitId) -> bool {
        self.runtime.units.contains_key(&id) || self.parts.all.contains_key(&id)
    }

    fn step(&mut self, slice: &Slice<'_>, clock_move: ClockMove) {
        if self.runtime.failures.is_empty() {
            self.rows_before_step = self.runtime.output_buffer.origins.len();
        }
        self.parts.step(slice, clock_move, &mut self.runtime);
        self.runtime.step(slice, clock_move);
    }

    /// Runs every unit on `events`. A batch may lack the columns that none of them uses. A unit that defines the
    /// stream otherwise finds its attributes by name, unless the type of one differs by more than its width.
    ///
    /// `origins` is empty, or names for each event the unit whose result it is. A unit has seen its own
    /// results already, and ignores them here.
    pub fn push(&mut self, events: &Events, arrival: Arrival, origins: &[UnitId]) {
        let clock_move = match arrival {
            Arrival::At(stamp) if events.is_empty() => return self.advance(stamp),
            Arrival::At(stamp) => ClockMove::Arrival(stamp),
            Arrival::AtTs => ClockMove::Events,
        };
        let times = slice::times(events, arrival, self.runtime.clocks.arrival);
        let views = self.runtime.views.of(events);
        slice::for_each_slice((events, &views), &times, origins, |slice| self.step(slice, clock_move));
    }

    /// Moves the time of arrival.
    pub fn advance(&mut self, arrival: Timestamp) {
        self.step(&Slice::default(), ClockMove::Arrival(arrival));
    }

    /// Moves every clock, in playback too.
    pub fn advance_all(&mut self, ts: Timestamp) {
        self.step(&Slice::default(), ClockMove::All(ts));
    }

    /// At the end of the input, fires every pending timer. What would repeat for ever does not repeat.
    pub fn flush(&mut self) {
        self.step(&Slice::default(), ClockMove::Flush);
    }

    /// How many events have had a `ts` before the time on a clock that follows them, or too far after it.
    pub fn late_events(&self) -> u64 {
        self.runtime.clocks.late_events
    }

    /// The results since the last call. They pile up until they are taken.
    pub fn take_output(&mut self) -> Output {
        self.rows_before_step = 0;
        self.runtime.output_buffer.take()
    }

    /// The same without the results that removed units gave from the step on that removed the first. They were cut off
    /// anywhere, so a copy that gets further may give other results first.
    #[doc(hidden)]
    pub fn take_sound_output(&mut self) -> Output {
        let removed: HashSet<_> = self.runtime.failures.iter().map(|failure| failure.unit).collect();
        let (mut earlier, output) = (0..self.rows_before_step, self.take_output());
        if removed.is_empty() {
            return output;
        }
        output.filter(|origin| earlier.next().is_some() || !removed.contains(&origin.unit))
    }

    /// Whether there are failures or overruns to take.
    #[doc(hidden)]
    pub fn has_removed(&self) -> bool {
        !self.runtime.failures.is_empty()
    }

    /// Sets the limits anew, and the steps of work that a unit may take in one push of up to 4,096 events.
    #[doc(hidden)]
    pub fn set_bounds(&mut self, limits: Limits, step_budget: Option<u64>) {
        self.runtime.set_bounds(limits, step_budget);
    }

    /// The units that were removed for passing the step budget. Take the output first.
    #[doc(hidden)]
    pub fn take_overrun(&mut self) -> Vec<UnitId> {
        let overrun = self.runtime.failures.extract_if(.., |failure| failure.reason == OVERRAN);
        overrun.map(|failure| failure.unit).collect()
    }

    /// The work of all units since the last call, roughly in nanoseconds. It takes no time to find out.
    #[doc(hidden)]
    pub fn take_effort(&mut self) -> u64 {
        take(&mut self.runtime.effort)
    }

    /// The units that were removed, since the last call, for passing a limit or for a panic.
    pub fn take_failures(&mut self) -> Vec<Failure> {
        self.runtime.failures.extract_if(.., |failure| failure.reason != OVERRAN).collect()
    }

    /// The units whose last snapshot no longer serves, because they are new or their state may have changed
    /// since the last call. A unit without state is never among them.
    ///
    /// The mere passing of the time of arrival is no change, since the next stamp tells it again.
    pub fn take_changed(&mut self) -> Vec<UnitId> {
        let mut changed = self.take_unsaved();
        changed.retain(|&id| self.plans_of(id).is_some_and(|(plan, _)| !plan.is_stateless()));
        changed
    }

    /// In place of [`Engine::take_changed`]. It also has the units without state whose counts have changed, apart from
    /// those that count only their results.
    #[doc(hidden)]
    pub fn take_unsaved(&mut self) -> Vec<UnitId> {
        let mut changed = self.runtime.take_changed();
        let parts = self.parts.all.values_mut();
        changed.extend(parts.filter_map(|part| take(&mut part.has_changed).then_some(part.id)));
        changed.sort_unstable();
        changed
    }

    pub(crate) fn plans_of(&self, id: UnitId) -> Option<(&UnitPlan, &Physical)> {
        let whole =
            || self.runtime.units.get(&id).map(|unit| (&*unit.plan, &*self.runtime.plans[unit.physical]));
        self.parts.all.get(&id).map(|part| (&*part.plan, &part.physical)).or_else(whole)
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
            let with_plan = |(&id, state)| Some((id, self.plans_of(id)?.0, state));
            let units = group.iter().zip(self.save(&group)).filter_map(with_plan).collect();
            let snapshot = snapshot::encode(units);
            (group, snapshot)
        };
        self.runtime.sharing_groups(&known).into_iter().map(encode).collect()
    }

    /// The units must be one part, or else whole.
    pub(crate) fn save(&self, group: &[UnitId]) -> Vec<UnitState> {
        self.parts.all.get(&group[0]).map_or_else(|| self.runtime.save(group), |part| vec![part.save()])
    }

    /// About how much memory the unit's state would take if it shared none. Finding out takes time in proportion.
    pub fn state_bytes(&self, id: UnitId) -> Option<usize> {
        let whole = || self.runtime.tasks_of(id).map_or(0, |tasks| self.runtime.state_bytes(tasks));
        self.contains(id).then(|| self.parts.all.get(&id).map_or_else(whole, PartRunner::state_bytes))
    }

    /// Sorts these units into groups that share state.
    #[doc(hidden)]
    pub fn sharing_groups(&self, ids: &[UnitId]) -> Vec<Vec<UnitId>> {
        self.runtime.sharing_groups(ids)
    }

    /// About how much memory these units take together, with what they share counted once.
    #[doc(hidden)]
    pub fn shared_state_bytes(&self, ids: &[UnitId]) -> usize {
        let parts = ids.iter().filter_map(|id| self.parts.all.get(id));
        parts.map(PartRunner::state_bytes).sum::<usize>() + self.runtime.shared_state_bytes(ids)
    }

    /// Takes over the units, results and failures of an engine that has seen the same events up to now.
    pub fn absorb(&mut self, mut other: Engine) {
        other.runtime.units.keys().chain(other.parts.all.keys()).for_each(|&id| _ = self.remove_unit(id));
        self.runtime.absorb(other.runtime);
        self.parts.ended.append(&mut other.parts.ended);
        self.parts.finished.append(&mut other.parts.finished);
        other.parts.all.values().for_each(|part| self.runtime.views.add(&part.plan));
        other
            .parts
            .all
            .into_values()
            .for_each(|part| self.parts.insert(part, &mut self.runtime.output_buffer));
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
        } else if self.parts.all.get_mut(&id).is_some_and(PartRunner::stop) {
            self.end_record();
        }
    }

    /// Stops units whose state others will inherit, and returns the last states of those that are whole. Before that, the
    /// `released` queries, each by its unit and name, give the results that their output rates hold.
    #[doc(hidden)]
    pub fn hand_over(&mut self, units: &[UnitId], released: &[(UnitId, Arc<str>)]) -> Vec<LastState> {
        let place = |(id, name): &(UnitId, Arc<str>)| {
            Some((*id, self.runtime.units.get(id)?.plan.labels.iter().position(|label| label.name == *name)?))
        };
        let mut released: Vec<_> = released.iter().filter_map(place).collect();
        released.sort_unstable_by_key(|&(id, query)| (query, id));
        // One query may feed the rate of a later one.
        for together in released.chunk_by(|one, next| one.1 == next.1) {
            together.iter().for_each(|&(id, query)| self.runtime.release_held(id, query as u32));
            self.advance(self.runtime.clocks.arrival);
        }
        let whole: Vec<_> = units.iter().copied().filter(|id| self.runtime.units.contains_key(id)).collect();
        let measure = |(group, snapshot): (Vec<UnitId>, _)| {
            // Measuring walks the state, so the rules that share one are each given its size.
            let bytes = self.shared_state_bytes(&group);
            let own = |&id: &UnitId| {
                if group.len() <= MAX_MEASURED { self.state_bytes(id).unwrap_or(0) } else { bytes }
            };
            LastState { units: group.iter().map(|id| (*id, own(id))).collect(), snapshot }
        };
        let states = self.snapshot_together(&whole).into_iter().map(measure).collect();
        units.iter().for_each(|&id| self.stop_unit(id));
        states
    }

    /// The units that have given their last result, and the last states of the parts among them.
    #[doc(hidden)]
    pub fn take_ended(&mut self) -> (Vec<UnitId>, Vec<LastState>) {
        let state = |part: PartRunner| LastState {
            units: vec![(part.id, part.state_bytes())],
            snapshot: snapshot::encode(vec![(part.id, &*part.plan, part.save())]),
        };
        (take(&mut self.parts.ended), self.parts.finished.drain(..).map(state).collect())
    }
}
