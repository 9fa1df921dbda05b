//! Nested patterns.
//!
//! Events go into a [`Log`], and are known by their numbers there. For each branch of the pattern, a tree of
//! [`joins`] finds the ways to give every variable an event. Only that part has a plan, and any plan finds
//! the same set. A [`search`] then adds the earlier rounds of closures and checks negations, and the
//! matches of one event are sorted, so that neither they nor their order can depend on the plan.

mod binding;
mod conditions;
pub(crate) mod exchange;
mod gates;
mod joins;
mod log;
mod operands;
pub(crate) mod planner;
mod saving;
mod search;
mod sharing;
mod statistics;

use std::collections::BTreeSet;

use dunlin_plan::QueryInput;
use dunlin_plan::nested::{Nested, Planning, Selection, members};
use dunlin_protocol::Timestamp;
use hashbrown::HashMap;

use self::binding::{Binding, TOP};
use self::exchange::Exchange;
use self::gates::Roots;
use self::joins::Joins;
use self::log::Log;
use self::operands::Operands;
use self::search::Search;
use super::select::Selector;
use crate::eval::Env;
use crate::physical::QueryPlan;
use crate::rows::NEVER;
use crate::rows::{Key, Kind, Row, size_of_cells, time_of};
use crate::state::{Invariant, LoggedEvent, Statistics};

#[derive(Debug)]
pub(crate) struct Planned {
    pub joins: Joins,
    pub invariants: Vec<Invariant>,
}

#[derive(Debug)]
pub(crate) struct NestedState {
    log: Log,
    roots: Roots,
    operands: Operands,
    /// By branch.
    pub plans: Vec<Planned>,
    /// Matches that an event up to the end of their window could still undo, with the time after that.
    waiting: BTreeSet<(Timestamp, Binding)>,
    /// With `after match skip`: the last event of each key's latest match.
    ends: HashMap<Key, u64>,
    pub statistics: Statistics,
    /// The statistics when the plans were last made.
    planned_for: Option<Statistics>,
    pub replans: u64,
    /// Since when its present clock has timed its events. Only those from then on are sure to be what other units have.
    pub timed_since: Option<Timestamp>,
}

impl NestedState {
    pub fn new(plan: &Nested) -> Self {
        let first_plan = |variables| {
            let tree = match &plan.planning {
                Planning::Fixed(tree) => tree.restricted(variables),
                _ => plan
                    .leaves(variables)
                    .into_iter()
                    .reduce(|tree, next| tree.join(&next))
                    .unwrap_or_default(),
            };
            Planned { joins: Joins::new(plan, tree), invariants: Vec::new() }
        };
        Self {
            log: Log::new(plan.variables.len()),
            roots: Roots::default(),
            operands: Operands::new(plan),
            plans: plan.branches.iter().map(|branch| first_plan(branch.variables)).collect(),
            waiting: BTreeSet::new(),
            ends: HashMap::new(),
            statistics: Statistics::new(plan),
            planned_for: None,
            replans: 0,
            timed_since: None,
        }
    }

    /// Begins a step in which this is the only state of its unit, whose events come with the same times as those of
    /// all others with this `clock`.
    pub fn share(
        &mut self,
        (plan, inputs, physical): (&Nested, &[QueryInput], &QueryPlan),
        clock: u64,
        env: &Env<'_>,
        exchange: &mut Exchange,
    ) {
        let oldest = self.log.first_since(env.now.saturating_sub(plan.within));
        // Whether an event is logged may depend on another, a window before it.
        let has_gates = physical.gates.iter().any(Option::is_some);
        let reach = plan.within.saturating_mul(1 + i64::from(has_gates));
        let since = if self.log.end() == 0 && !has_gates { Timestamp::MIN } else { env.now };
        let clock = (*self.timed_since.get_or_insert(since) < env.now.saturating_sub(reach)).then_some(clock);
        let search = Search { plan, log: &self.log, env };
        self.plans.iter_mut().for_each(|planned| {
            planned.joins.share((&search, inputs, &physical.gates), (clock, oldest), exchange)
        });
    }

    /// Makes its size follow from its own events alone, whatever it has shared.
    pub fn work_alone(&mut self, plan: &Nested, env: &Env<'_>) {
        let numbers = self.log.first_since(env.now.saturating_sub(plan.within))..self.log.end();
        let search = Search { plan, log: &self.log, env };
        self.plans.iter_mut().for_each(|planned| planned.joins.work_alone(&search, numbers.clone()));
    }

    pub fn receive(
        &mut self,
        plan: &Nested,
        (input, row): (u16, &Row),
        exchange: &mut Exchange,
        out: &mut Selector<'_>,
    ) {
        let env = out.env;
        if self.operands.receive(plan, input, row) {
            return;
        }
        let gates = out.physical.map_or(&[][..], |physical| &physical.gates);
        let passing = plan.variables.iter().enumerate().filter(|(at, of)| {
            of.input == input
                && env.passes(of.filter.as_ref(), row)
                && self.roots.admit(plan, gates, *at, row, env.now)
        });
        let variables = passing.fold(0, |all, (variable, _)| all | 1 << variable);
        if variables == 0 && plan.selection != Selection::Strict {
            return;
        }
        self.forget(plan, env.now);
        env.meter.store(64 + size_of_cells(row));
        let event = LoggedEvent { time: env.now, variables, row: row.into() };
        self.roots.add(gates, &event);
        let (needs, waits) = out.waits();
        gates::note(gates, &event, needs, waits);
        self.log.push(event);

        let oldest = self.log.first_since(env.now.saturating_sub(plan.within));
        let mut matches = Vec::new();
        for (Planned { joins, .. }, branch) in self.plans.iter_mut().zip(&plan.branches) {
            let search = Search { plan, log: &self.log, env };
            for skeleton in joins
                .add(&search, oldest, (exchange, &self.operands))
                .chunks(branch.variables.count_ones() as usize)
            {
                search.complete(
                    members(branch.variables).zip(skeleton.iter().copied()),
                    oldest,
                    &mut |binding| {
                        if branch.waits {
                            let end = self.log.get(binding.first()).time.saturating_add(plan.within);
                            env.meter.result();
                            env.meter.keep(binding.size_bytes());
                            env.meter.store(binding.size_bytes());
                            self.waiting.insert((end.saturating_add(1), binding.canonical()));
                        } else if search.has_nothing_negated(binding) {
                            env.meter.result();
                            env.meter.keep(binding.size_bytes());
                            matches.push(binding.canonical());
                        }
                    },
                );
            }
        }
        self.operands.forget_completed(plan, &self.log);
        env.meter.take_back_results(matches.len());
        matches.sort();
        matches.iter().for_each(|binding| self.emit(plan, binding, time_of(row), None, out));
        if self.statistics.observe(plan, &self.log, env) || plan.planning == Planning::Restless {
            self.adapt(plan, oldest, env);
        }
    }

    /// A match that has waited for an absence spans all events up to `waited_through`.
    fn emit(
        &mut self,
        plan: &Nested,
        binding: &Binding,
        ts: Timestamp,
        waited_through: Option<u64>,
        out: &mut Selector<'_>,
    ) {
        let search = Search { plan, log: &self.log, env: out.env };
        let summaries = search.summaries(binding);
        let rows = search.rows(binding, &summaries);
        if let Some((key, (first, last))) = plan.skip_key.as_ref().zip(binding.span(u32::MAX, TOP)) {
            let key = out.env.scope(&rows, ts).key(key);
            if self.ends.get(&key).is_some_and(|&end| first <= end) {
                return;
            }
            out.env.meter.store(16 + key.size_bytes());
            self.ends.insert(key, waited_through.unwrap_or(last));
        }
        out.select(Kind::Current, &rows, ts);
        out.end();
    }

    /// Makes new plans if the strategy calls for it. A new tree is filled from the log, silently.
    fn adapt(&mut self, plan: &Nested, oldest: u64, env: &Env<'_>) {
        let statistics = &self.statistics;
        let is_due = match (&plan.planning, &self.planned_for) {
            (Planning::Fixed(_), _) => false,
            (Planning::Invariant, Some(_)) => {
                let mut invariants = self.plans.iter().flat_map(|planned| &planned.invariants);
                statistics.is_worth_a_look() && invariants.any(|one| !one.holds(statistics))
            }
            (Planning::Threshold, Some(earlier)) => statistics.has_drifted_from(earlier),
            _ => true,
        };
        if !is_due {
            return;
        }
        self.replans += 1;
        self.planned_for = Some(statistics.clone());
        for (planned, branch) in self.plans.iter_mut().zip(&plan.branches) {
            let tree;
            (tree, planned.invariants) = match plan.planning {
                Planning::Restless => {
                    (planner::arbitrary(plan.leaves(branch.variables), self.log.end()), Vec::new())
                }
                _ => planner::choose(plan.leaves(branch.variables), statistics),
            };
            if tree != planned.joins.tree {
                planned.joins = Joins::new(plan, tree);
                planned.joins.fill(&Search { plan, log: &self.log, env }, oldest..self.log.end());
            }
        }
    }

    /// A match that waits is checked a window after its first event, and may then look a window back from that.
    fn forget(&mut self, plan: &Nested, now: Timestamp) {
        let waits = plan.branches.iter().any(|branch| branch.waits);
        let kept = if waits { plan.within.saturating_mul(2).saturating_add(1) } else { plan.within };
        self.log.forget_before(now.saturating_sub(kept));
    }

    pub fn deadline(&self) -> Timestamp {
        self.waiting.first().map_or(NEVER, |(deadline, _)| *deadline)
    }

    pub fn fire(&mut self, plan: &Nested, out: &mut Selector<'_>) {
        while self.deadline() <= out.env.now
            && let Some((deadline, mut binding)) = self.waiting.pop_first()
        {
            if (Search { plan, log: &self.log, env: out.env }).has_nothing_negated(&mut binding) {
                self.emit(plan, &binding, deadline, self.log.end().checked_sub(1), out);
            }
        }
    }

    /// Drops what is too old. Returns whether anything is left.
    pub fn sweep(&mut self, plan: &Nested, now: Timestamp) -> bool {
        self.forget(plan, now);
        self.ends.retain(|_, end| *end >= self.log.first);
        self.roots.sweep(now.saturating_sub(plan.within));
        let oldest = self.log.first_since(now.saturating_sub(plan.within));
        self.plans.iter_mut().for_each(|planned| planned.joins.sweep(oldest));
        !self.is_idle()
    }

    pub fn is_idle(&self) -> bool {
        self.log.events.is_empty()
    }

    pub fn size_bytes(&self) -> usize {
        self.log.events.iter().map(|event| 56 + size_of_cells(&event.row)).sum::<usize>()
            + self.plans.iter().map(|planned| planned.joins.size_bytes()).sum::<usize>()
            + self.waiting.iter().map(|(_, binding)| binding.size_bytes()).sum::<usize>()
            + self.operands.size_bytes()
            + self.ends.keys().map(|key| 16 + key.size_bytes()).sum::<usize>()
            + size_of::<Self>()
    }
}
