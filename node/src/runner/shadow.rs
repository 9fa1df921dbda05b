//! Runs copies of units on a cut-off node's spool. Their results are tentative, and never enter the log.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dunlin_cluster::log::{Record, ResultMark, Results};
use dunlin_engine::{Arrival, Config, Engine};
use dunlin_protocol::{TableRows, Timestamp, UnitId};

use super::loader::{self, Joiner};
use super::{Assignment, Compiler, Event, FeedRunner, RunnerConfig, engine_limits, first_state, results};

/// The most state that the copies may start with.
const BUDGET_BYTES: usize = 256 << 20;
/// Results go round to other units this many times. The log refuses cycles, but has not seen pending apps.
const MAX_CHAIN: usize = 16;

#[derive(Debug)]
pub enum ShadowCommand {
    /// Changes which units have copies, runs the records, and moves the clock. It is answered by one [`ShadowEvent`].
    Play {
        leaving: Vec<UnitId>,
        entering: Vec<ShadowUnit>,
        records: Vec<Arc<Record>>,
        /// The latest rows of the shared tables that this peer has heard of.
        tables: Vec<TableRows>,
        now: Option<Timestamp>,
    },
    End,
}

#[derive(Debug)]
pub struct ShadowUnit {
    pub assignment: Assignment,
    /// Its checkpoint, if a keeper was within reach: `Some(None)` is a unit that is as it started.
    pub state: Option<Option<Arc<Vec<u8>>>>,
    /// It is of a pending edit, and takes its state from the copies of its donors, which leave with that.
    pub inherits: bool,
}

#[derive(Debug)]
pub struct ShadowEvent {
    pub results: Vec<Results>,
    pub skipped: Vec<Assignment>,
}

pub(super) struct Shadow {
    engine: Engine,
    units: BTreeMap<UnitId, Assignment>,
    compiler: Compiler,
    /// Those that all its units have been given.
    tables: Vec<TableRows>,
    state_bytes: usize,
}

/// The copies run in the main lane, so one that is costly is skipped.
fn new_engine(config: &RunnerConfig) -> Engine {
    let mut engine = Engine::new(Config::default());
    engine.set_bounds(engine_limits(config.limits), Some(config.isolation.step_budget));
    engine
}

impl FeedRunner {
    pub(super) fn on_shadow(&mut self, command: ShadowCommand) {
        let shadow = self.shadow.take();
        let ShadowCommand::Play { leaving, entering, records, tables, now } = command else { return };
        let mut shadow = shadow.unwrap_or_else(|| Shadow {
            engine: new_engine(&self.context.config),
            units: BTreeMap::new(),
            compiler: Compiler::default(),
            tables: Vec::new(),
            state_bytes: 0,
        });
        let mut event = ShadowEvent { results: Vec::new(), skipped: Vec::new() };
        let has_entered = !entering.is_empty();
        let (heirs, entering): (Vec<_>, Vec<_>) = entering.into_iter().partition(|it| it.inherits);
        let donors: BTreeSet<_> =
            heirs.iter().flat_map(|it| it.assignment.donors()).map(|it| it.id).collect();
        leaving.into_iter().filter(|unit| !donors.contains(unit)).for_each(|unit| shadow.remove(unit));
        let (ids, mut own): (Vec<_>, _) =
            (entering.iter().map(|it| it.assignment.id).collect(), BTreeMap::new());
        for (units, state) in self.scan_groups().flat_map(|group| group.engine_set.snapshot_together(&ids)) {
            let state = Arc::new(state);
            own.extend(units.into_iter().map(|unit| (unit, state.clone())));
        }
        let mut joiners = Vec::new();
        for ShadowUnit { assignment, state, .. } in entering {
            match shadow.prepare(&assignment, own.remove(&assignment.id).map(Some).or(state)) {
                Some(joiner) => joiners.push(joiner),
                None => event.skipped.push(assignment),
            }
        }
        for (_, joiners) in loader::by_snapshot(joiners, |joiner| (joiner.state.as_ref(), 0)) {
            shadow.enter(joiners, &mut event);
        }
        heirs.into_iter().for_each(|heir| shadow.inherit(heir.assignment, &mut event));
        donors.iter().for_each(|&unit| shadow.remove(unit));
        event.skipped.retain(|unit| !donors.contains(&unit.id));
        if has_entered || shadow.tables != tables {
            tables.iter().for_each(|rows| shadow.engine.load_table(rows));
            shadow.tables = tables;
        }
        for (record, events) in records.iter().filter_map(|record| Some((record, record.events()?))) {
            shadow.engine.push(events, Arrival::At(record.stamp), &[]);
            shadow.collect(record.stamp, &mut event);
        }
        if let Some(now) = now {
            shadow.engine.advance(now);
            shadow.collect(now, &mut event);
        }
        self.shadow = Some(shadow);
        self.context.channel.tell(Event::Shadow(self.context.channel.feed, event));
    }
}

impl Shadow {
    fn remove(&mut self, unit: UnitId) {
        self.engine.remove_unit(unit);
        self.units.remove(&unit);
    }

    fn inherit(&mut self, heir: Assignment, event: &mut ShadowEvent) {
        let states: BTreeMap<_, _> =
            heir.donors().iter().map(|it| (it.id, self.engine.snapshot(it.id))).collect();
        let state = self.compiler.compile(&heir).and_then(|plan| {
            first_state(&[(&heir, plan)], &mut self.compiler, |donor| states.get(&donor)?.as_deref())
        });
        match self.prepare(&heir, state.ok().map(|state| Some(Arc::new(state)))) {
            Some(joiner) => self.enter(vec![joiner], event),
            None => event.skipped.push(heir),
        }
    }

    fn prepare(&mut self, assignment: &Assignment, state: Option<Option<Arc<Vec<u8>>>>) -> Option<Joiner> {
        // The states of a unit's parts that can be reached are not of one moment.
        assignment.spec.part.is_none().then_some(())?;
        let plan = self.compiler.compile(assignment).ok()?;
        // Without its state, a unit that has one would give results that look right and are not.
        let state = state.or_else(|| plan.is_stateless().then_some(None))?;
        Some(Joiner {
            assignment: assignment.clone(),
            plan,
            through: 0,
            mark: ResultMark::default(),
            state,
            switched_at: 0,
            logged: None,
            tables: Vec::new(),
        })
    }

    /// The units have one snapshot, which counts once against the budget.
    fn enter(&mut self, joiners: Vec<Joiner>, event: &mut ShadowEvent) {
        let state_bytes = self.state_bytes + joiners[0].state.as_ref().map_or(0, |state| state.len());
        if state_bytes > BUDGET_BYTES {
            return event.skipped.extend(joiners.into_iter().map(|joiner| joiner.assignment));
        }
        self.state_bytes = state_bytes;
        for (outcome, Joiner { assignment, .. }) in
            loader::enter(&joiners, &mut self.engine).into_iter().zip(joiners)
        {
            match outcome {
                Ok(()) => _ = self.units.insert(assignment.id, assignment),
                Err(_) => event.skipped.push(assignment),
            }
        }
    }

    fn collect(&mut self, stamp: Timestamp, event: &mut ShadowEvent) {
        for _ in 0..MAX_CHAIN {
            let output = self.engine.take_sound_output();
            let packaged =
                results::package(output, |unit| Some((self.units.get(&unit)?, ResultMark::default())));
            if packaged.is_empty() {
                break;
            }
            for results in packaged {
                self.engine.push(&results.events, Arrival::At(stamp), &results.units().collect::<Vec<_>>());
                event.results.push(results);
            }
        }
        let failed = self.engine.take_failures().into_iter().map(|failure| failure.unit);
        event
            .skipped
            .extend(failed.chain(self.engine.take_overrun()).filter_map(|unit| self.units.remove(&unit)));
    }
}
