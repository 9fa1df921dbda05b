//! A graph's state, to and from its logical form.

use std::collections::BTreeMap;

use dunlin_plan::{Datum, Operator, RelationKind, Source};
use dunlin_protocol::Timestamp;

use super::Graph;
use super::timers::{Due, Timers};
use crate::eval::Env;
use crate::operator::QueryState;
use crate::physical::Physical;
use crate::physical::strategy::Strategy;
use crate::state::{Head, HeldEvent, OperatorState, State, StateMismatch, Timer, TimerKind, UnitState};
use crate::store::Store;

fn is_here(plan: &Physical, query: u32) -> bool {
    matches!(plan.queries[query as usize].strategy, Strategy::InGraph)
}

impl Graph {
    /// The head lacks the clock and the backlog, which are not the graph's.
    pub fn save(&self, plan: &Physical, now: Timestamp) -> UnitState {
        let mut operators = BTreeMap::<Operator, OperatorState>::new();
        for (index, (instances, query)) in (0..).zip(self.queries.iter().zip(&plan.unit.queries)) {
            let mut states: Vec<_> = instances.iter().collect();
            states.sort_unstable_by_key(|&(key, _)| key);
            let mut saved: [OperatorState; 4] = Default::default();
            for (key, state) in states {
                for (all, one) in saved.iter_mut().zip(state.save(query, now)) {
                    all.instances.extend(one.map(|one| (key.clone(), one)));
                }
            }
            if matches!(query.source, Source::Windowed(_) | Source::Join(_)) {
                saved
                    .iter_mut()
                    .zip(&query.inputs)
                    .take(2)
                    .for_each(|(it, input)| it.layout.clone_from(&input.columns));
            }
            operators.extend(QueryState::operators(index).into_iter().zip(saved));
        }
        for (index, keys) in (0..).zip(&self.keys) {
            let instances =
                keys.iter().map(|(key, &last_event)| (key.clone(), State::Key(last_event))).collect();
            operators.entry(Operator::Keys(index)).or_default().instances = instances;
        }
        for (index, state) in
            (0..).zip(&self.stores).filter_map(|(index, store)| Some((index, store.save()?)))
        {
            operators.insert(Operator::Relation(index), OperatorState::of(state));
        }
        let held = self.save_timers(plan, &mut operators);
        let Self { has_started, draws, credit_bytes, .. } = *self;
        let head = Head {
            has_started,
            draws,
            timers_set: self.timers.numbered,
            credit_bytes,
            held,
            ..Head::default()
        };
        let mut state = UnitState { head, ..UnitState::default() };
        operators.into_iter().for_each(|(operator, saved)| state.put(operator, saved));
        state
    }

    fn save_timers(
        &self,
        plan: &Physical,
        operators: &mut BTreeMap<Operator, OperatorState>,
    ) -> Vec<HeldEvent> {
        let (mut timers, mut held) = (Vec::from_iter(self.timers.iter()), Vec::new());
        timers.sort_unstable();
        for &(deadline, ref due) in timers {
            let kind = |is_armed| if is_armed { TimerKind::Armed } else { TimerKind::Superseded };
            let plain = |kind| Timer { deadline, number: 0, key: Datum::Null, kind };
            let (operator, timer) = match *due {
                // Those of an output rate alone are set again as it loads.
                Due::Query { query, .. } if !is_here(plan, query) => continue,
                Due::Start => continue,
                Due::Query { query, number, ref key } => {
                    let is_armed =
                        self.queries[query as usize].get(key).is_some_and(|state| state.armed == deadline);
                    (
                        Operator::Source { query, side: 0 },
                        Timer { deadline, number, key: key.clone(), kind: kind(is_armed) },
                    )
                }
                Due::Sweep(query) => (Operator::Source { query, side: 0 }, plain(TimerKind::Sweep)),
                Due::Window(channel) => {
                    let is_armed =
                        matches!(self.stores[channel as usize], Store::Window(_, armed) if armed == deadline);
                    (Operator::Relation(channel), plain(kind(is_armed)))
                }
                Due::Trigger(channel) => (Operator::Relation(channel), plain(TimerKind::Armed)),
                Due::Purge(partition) => (Operator::Keys(partition), plain(TimerKind::Armed)),
                Due::Event { number, channel, reader, is_filtered, ref row } => {
                    held.push(HeldEvent {
                        until: deadline,
                        number,
                        channel,
                        reader,
                        is_filtered,
                        row: row.clone(),
                    });
                    continue;
                }
            };
            operators.entry(operator).or_default().timers.push(timer);
        }
        held
    }

    /// It takes only the operators that run in this graph.
    pub fn load(plan: &Physical, saved: &UnitState, env: &Env<'_>) -> Result<Self, StateMismatch> {
        let Head { has_started, draws, timers_set, credit_bytes, ref held, clock: _, backlog: _ } =
            saved.head;
        let mut graph = Self { draws, credit_bytes, ..Self::new(plan, env, has_started) };
        // One that has not started has a state only if it has inherited that from a unit without a clock.
        if has_started {
            graph.timers = Timers::default();
        }
        for (index, planned) in (0..).zip(plan.unit.queries.iter().zip(&plan.queries)) {
            let instances = &mut graph.queries[index as usize];
            for (place, operator) in QueryState::operators(index).into_iter().enumerate() {
                let is_own = is_here(plan, index) || operator == Operator::Rate(index);
                for (key, state) in saved.instances(operator).iter().filter(|_| is_own) {
                    instances.open(key, planned, env).1.load(planned, place, state, env)?;
                }
            }
            instances.iter_mut().for_each(|(_, state)| state.armed = crate::rows::NEVER);
        }
        for (&operator, state) in &saved.operators {
            graph.load_operator(plan, operator, state)?;
        }
        for &HeldEvent { until, number, channel, reader, is_filtered, ref row } in held {
            plan.channels
                .get(channel as usize)
                .and_then(|it| it.by_reader.get(reader as usize))
                .ok_or(StateMismatch)?;
            graph.timers.set(until, Due::Event { number, channel, reader, is_filtered, row: row.clone() });
        }
        graph.timers.numbered = timers_set.max(u64::from(!has_started));
        graph.set_missing_timers(plan, env.now);
        Ok(graph)
    }

    /// All of it but the states of queries.
    fn load_operator(
        &mut self,
        plan: &Physical,
        operator: Operator,
        saved: &OperatorState,
    ) -> Result<(), StateMismatch> {
        match operator {
            Operator::Source { query, .. } if is_here(plan, query) => {
                for &Timer { deadline, number, ref key, kind } in &saved.timers {
                    let instances = &mut self.queries[query as usize];
                    if kind == TimerKind::Sweep {
                        instances.is_swept = true;
                        self.timers.set(deadline, Due::Sweep(query));
                        continue;
                    }
                    if let Some((_, state)) = instances.find(key).filter(|_| kind == TimerKind::Armed) {
                        state.armed = deadline;
                    }
                    self.timers.set(deadline, Due::Query { query, number, key: key.clone() });
                }
            }
            Operator::Keys(index) if is_here(plan, plan.unit.partitions[index as usize].queries.start) => {
                for (key, state) in
                    saved.instances.iter().filter(|_| plan.unit.partitions[index as usize].counts_keys)
                {
                    let &State::Key(last_event) = state else { return Err(StateMismatch) };
                    self.keys[index as usize].insert(key.clone(), last_event);
                }
                saved.timers.iter().for_each(|timer| self.timers.set(timer.deadline, Due::Purge(index)));
            }
            Operator::Relation(channel) => {
                let (store, kind) =
                    (&mut self.stores[channel as usize], &plan.unit.channels[channel as usize].relation.kind);
                saved.instances.iter().try_for_each(|(_, state)| store.load(kind, state))?;
                for &Timer { deadline, kind, .. } in &saved.timers {
                    let Store::Window(_, armed) = store else {
                        self.timers.set(deadline, Due::Trigger(channel));
                        continue;
                    };
                    *armed = if kind == TimerKind::Armed { deadline } else { *armed };
                    self.timers.set(deadline, Due::Window(channel));
                }
                // The timer of a window that has been shortened is too late.
                if let (RelationKind::Window(windowed, _), Store::Window(state, armed)) = (kind, store)
                    && state.deadline(windowed) < *armed
                {
                    *armed = state.deadline(windowed);
                    self.timers.set(*armed, Due::Window(channel));
                }
            }
            Operator::Source { .. }
            | Operator::Keys(_)
            | Operator::Totals(_)
            | Operator::Selection(_)
            | Operator::Rate(_) => {}
        }
        Ok(())
    }

    /// Another plan may have needed no timer where this one does.
    fn set_missing_timers(&mut self, plan: &Physical, now: Timestamp) {
        for (index, query) in (0..).zip(&plan.unit.queries).filter(|(index, _)| plan.unit.runs(*index)) {
            let (instances, mut has_matches) = (&mut self.queries[index as usize], false);
            for (key, state) in instances.iter_mut() {
                self.timers.arm(state, query, index, key);
                has_matches |= state.has_matches();
            }
            if let Some(within) = query.within().filter(|_| has_matches && !instances.is_swept) {
                instances.is_swept = true;
                self.timers.set(now.saturating_add(within).saturating_add(1), Due::Sweep(index));
            }
        }
    }
}
