//! Spreads units over several engines that see the same events, so that they can use several cores.
//!
//! A unit's results do not depend on its neighbours, so it does not matter which engine has it. But only
//! units in one engine [share work](crate::sharing).

use std::collections::BTreeMap;
use std::sync::Arc;

use dunlin_engine::{Arrival, Config, Engine, Limits, Planner};
use dunlin_protocol::{Events, Timestamp, UnitId};
use dunlin_query::UnitPlan;
use hashbrown::HashMap;

use super::memory::SharedState;
use crate::sharing::{Sharers, Sharing};

/// Shared work is repeated in a further engine for each so many readers, whose own work is then far greater.
const READERS_PER_ENGINE: u32 = 64;
/// Below this many events times units, waking another thread costs more than it saves.
const WORTH_SHARING: usize = 2_048;
/// Weighing a reader walks its state, so more readers of one state than this are taken to be alike.
const MAX_WEIGHED: usize = 64;

pub type Job<'a> = Box<dyn FnOnce() + Send + 'a>;

/// The threads that a driver lends the runner.
pub trait ThreadPool: Send + Sync {
    fn size(&self) -> usize;
    /// Returns when all jobs are done. There are as many as the thread pool's size.
    fn run(&self, jobs: Vec<Job<'_>>);
}

/// So many engines, one after the other on the calling thread.
pub struct InTurn(pub usize);

impl ThreadPool for InTurn {
    fn size(&self) -> usize {
        self.0
    }

    fn run(&self, jobs: Vec<Job<'_>>) {
        jobs.into_iter().for_each(|job| job());
    }
}

pub struct EngineSet {
    /// Each with about how many units it has.
    engines: Vec<(Engine, usize)>,
    /// The units that can share work, each with its engine. That of any other follows from its id.
    sharing: HashMap<UnitId, (Arc<Sharing>, usize)>,
    sharers: Sharers,
    planner: Planner,
    thread_pool: Arc<dyn ThreadPool>,
    /// Events times units, since the last [`EngineSet::harvest`].
    work: usize,
}

impl EngineSet {
    pub fn new(limits: &Limits, thread_pool: Arc<dyn ThreadPool>) -> Self {
        let engine = |_| (Engine::new(Config { ordered: false, limits: limits.clone() }), 0);
        let (engines, (sharing, sharers, planner)) =
            ((0..thread_pool.size().max(1)).map(engine).collect(), Default::default());
        Self { engines, sharing, sharers, planner, thread_pool, work: 0 }
    }

    fn hashed(&self, key: u64) -> usize {
        // Not the remainder of an id itself: a node may well own every second or third unit.
        (dunlin_protocol::hash::mix(0, key) % self.engines.len() as u64) as usize
    }

    fn place(&self, unit: UnitId) -> usize {
        self.sharing.get(&unit).map_or_else(|| self.hashed(unit.0), |&(_, place)| place)
    }

    pub fn sharing(&self, unit: UnitId) -> Option<&Arc<Sharing>> {
        self.sharing.get(&unit).map(|(sharing, _)| sharing)
    }

    pub fn engine_of(&self, unit: UnitId) -> &Engine {
        &self.engines[self.place(unit)].0
    }

    /// Chooses the engine for a new unit, and returns its number. Until it is [removed](EngineSet::remove), the unit counts
    /// as being there.
    pub fn assign(&mut self, unit: UnitId, plan: &UnitPlan) -> usize {
        if let Some(sharing) = Sharing::of(plan, &mut self.planner) {
            // Every engine set begins at the same engine for this work, so its readers meet when engine sets are merged.
            let (first, count) = (self.hashed(sharing.work[0]), self.engines.len());
            let places = (first..count).chain(0..first);
            let emptiest =
                || places.clone().min_by_key(|&place| self.sharers.readers(sharing.work[0], place));
            let place = self.sharers.beside(&sharing, places.clone(), READERS_PER_ENGINE).or_else(emptiest);
            self.note_sharer(unit, sharing, place.unwrap_or(first));
        }
        let place = self.place(unit);
        self.engines[place].1 += 1;
        place
    }

    fn note_sharer(&mut self, unit: UnitId, sharing: Arc<Sharing>, place: usize) {
        self.sharers.add(&sharing, place);
        self.sharing.insert(unit, (sharing, place));
    }

    pub fn engine(&mut self, number: usize) -> &mut Engine {
        &mut self.engines[number].0
    }

    /// Sorts units into groups that share state, each with its engine, in the order of their first units.
    fn sharing_groups(
        &self,
        units: impl Iterator<Item = UnitId>,
    ) -> impl Iterator<Item = (&Engine, Vec<UnitId>)> {
        let (mut sharers, mut others) = (vec![Vec::new(); self.engines.len()], Vec::new());
        let mut positions = HashMap::new();
        for unit in units {
            positions.insert(unit, positions.len());
            self.sharing.get(&unit).map_or(&mut others, |&(_, place)| &mut sharers[place]).push(unit);
        }
        let groups = self.engines.iter().zip(sharers).flat_map(|((engine, _), sharers)| {
            engine.sharing_groups(&sharers).into_iter().map(move |group| (engine, group))
        });
        let mut groups: Vec<_> =
            groups.chain(others.into_iter().map(|unit| (self.engine_of(unit), vec![unit]))).collect();
        groups.sort_by_cached_key(|(_, group)| positions[&group[0]]);
        groups.into_iter()
    }

    /// One snapshot for each group of these units that shares state. Each is taken only when it is asked for.
    pub fn snapshot_together(&self, units: &[UnitId]) -> impl Iterator<Item = (Vec<UnitId>, Vec<u8>)> {
        self.sharing_groups(units.iter().copied())
            .flat_map(|(engine, group)| engine.snapshot_together(&group))
    }

    pub(super) fn states(&self, units: impl Iterator<Item = UnitId>) -> impl Iterator<Item = SharedState> {
        self.sharing_groups(units).filter_map(|(engine, group)| {
            let bytes = Some(engine.shared_state_bytes(&group) as u64).filter(|&bytes| bytes > 0)?;
            let mut readers = BTreeMap::<_, Vec<_>>::new();
            for unit in group {
                readers.entry(self.sharing(unit).map(|it| it.aggregates)).or_default().push(unit);
            }
            let is_weighed = (2..=MAX_WEIGHED).contains(&readers.len());
            let weight =
                |unit| if is_weighed { engine.state_bytes(unit).unwrap_or(0).max(1) as u64 } else { 1 };
            let mut readers: Vec<_> = readers.into_values().map(|units| (weight(units[0]), units)).collect();
            readers.sort_unstable();
            Some(SharedState { bytes, readers })
        })
    }

    pub(super) fn set_bounds(&mut self, limits: &Limits, step_budget: Option<u64>) {
        self.engines().for_each(|engine| engine.set_bounds(limits.clone(), step_budget));
    }

    pub fn remove(&mut self, unit: UnitId) {
        let place = self.place(unit);
        if let Some((sharing, _)) = self.sharing.remove(&unit) {
            self.sharers.remove(&sharing, place);
        }
        let (engine, units) = &mut self.engines[place];
        engine.remove_unit(unit);
        *units = units.saturating_sub(1);
    }

    pub fn stop(&mut self, unit: UnitId) {
        let place = self.place(unit);
        self.engines[place].0.stop_unit(unit);
    }

    pub fn engines(&mut self) -> impl Iterator<Item = &mut Engine> {
        self.engines.iter_mut().map(|(engine, _)| engine)
    }

    pub fn advance(&mut self, stamp: Timestamp) {
        self.engines().for_each(|engine| engine.advance(stamp));
    }

    pub fn push(&mut self, events: &Events, arrival: Arrival, origins: &[UnitId]) {
        let work = events.len() * self.engines.iter().map(|(_, units)| units).sum::<usize>();
        self.work += work;
        self.each(work, |engine| engine.push(events, arrival, origins));
    }

    /// Applies `take` to every engine, on several threads if the events since the last call were many.
    pub fn harvest<T: Send>(&mut self, take: impl Fn(&mut Engine) -> T + Sync) -> Vec<T> {
        let work = std::mem::take(&mut self.work);
        self.each(work, take)
    }

    fn each<T: Send>(&mut self, work: usize, action: impl Fn(&mut Engine) -> T + Sync) -> Vec<T> {
        if work < WORTH_SHARING || self.engines.iter().filter(|(_, units)| *units > 0).count() < 2 {
            return self.engines().map(action).collect();
        }
        let (mut outcomes, action) = (Vec::from_iter(self.engines.iter().map(|_| None)), &action);
        let jobs = self.engines.iter_mut().zip(&mut outcomes);
        self.thread_pool.run(
            jobs.map(|((engine, _), outcome)| Box::new(move || *outcome = Some(action(engine))) as Job)
                .collect(),
        );
        outcomes.into_iter().flatten().collect()
    }

    /// Takes over the units of an engine set of the same thread pool that has seen the same events.
    pub fn absorb(&mut self, other: EngineSet) {
        for ((engine, units), (other, more)) in self.engines.iter_mut().zip(other.engines) {
            engine.absorb(other);
            *units += more;
        }
        other.sharing.into_iter().for_each(|(unit, (sharing, place))| self.note_sharer(unit, sharing, place));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 200 rules each of four engines gets, in order of size. `$` is the rule's number.
    fn spread(rule: &str) -> Vec<usize> {
        let rules: String = (1..=200).map(|number| rule.replace('$', &number.to_string())).collect();
        let app =
            dunlin_query::compile(&format!("define stream S (v int); {rules}"), &Default::default()).unwrap();
        let (mut engine_set, mut counts) =
            (EngineSet::new(&Limits::default(), Arc::new(InTurn(4))), vec![0; 4]);
        let mut assign_all = |engine_set: &mut EngineSet| {
            counts.fill(0);
            (0..).zip(app.units()).for_each(|(id, plan)| counts[engine_set.assign(UnitId(id), plan)] += 1);
            counts.clone()
        };
        let mut first = assign_all(&mut engine_set);
        (0..200).for_each(|id| engine_set.remove(UnitId(id)));
        assert_eq!(assign_all(&mut engine_set), first, "removed units still count");
        first.sort_unstable();
        first
    }

    #[test]
    fn thresholds_on_one_aggregate_all_go_to_one_engine() {
        let rule = "from S#window.time(1 min) select sum(v) as total having total > $ insert into Out;";
        assert_eq!(spread(rule), [0, 0, 0, 200]);
    }

    #[test]
    fn readers_with_work_of_their_own_fill_one_engine_after_another() {
        let lengths = "from S#window.time($ sec) select sum(v) as total having total > 9 insert into Out;";
        let results = "from S#window.time(1 min) select sum(v) + $ as total insert into Out;";
        assert_eq!([spread(lengths), spread(results)], [[8, 64, 64, 64]; 2]);
    }

    #[test]
    fn units_with_nothing_in_common_are_spread() {
        let windows = "from S[v == $]#window.time(1 min) select sum(v) as total insert into Out;";
        for rule in [windows, "from S[v == $] insert into Out;"] {
            assert!(spread(rule)[0] > 30, "{rule}");
        }
    }
}
