//! Describes how a unit runs at the moment.

use std::fmt;

use dunlin_plan::nested::{Nested, Tree, members};
use dunlin_plan::{Lookup, Query, QueryInput, Source};
use dunlin_protocol::UnitId;

use crate::engine::Engine;
use crate::graph::{Graph, Tally};
use crate::operator::nested::exchange::Role;
use crate::operator::nested::{NestedState, planner};
use crate::operator::{QueryState, SourceState};
use crate::physical::strategy::Strategy;
use crate::physical::visits::visits_of;
use crate::runtime::task::{Inlet, Job, Target};
use crate::runtime::{Body, Runtime, Share};

const BY_KEY: &str = "filed by key";
const SCANNED: &str = "scanned";

/// For people to read. The wording may change from one version to the next.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Explanation {
    /// How often the unit's nested patterns have been planned.
    pub replans: u64,
    lines: Vec<String>,
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lines.iter().try_for_each(|line| writeln!(f, "{line}"))
    }
}

impl Engine {
    /// The unit's use of indexes, how far its events have got since it came to this engine, and the plans,
    /// statistics and invariants of its nested patterns.
    pub fn explain(&self, id: UnitId) -> Option<Explanation> {
        let (runtime, part) = (&self.runtime, self.parts.all.get(&id));
        let (plan, physical) = match (part, runtime.units.get(&id)) {
            (Some(part), _) => (&part.plan, &part.physical),
            (None, unit) => (&unit?.plan, &*runtime.plans[unit?.physical]),
        };
        let names: Vec<_> = plan.query_names().map(|name| &**name).collect();
        let headline = format!("unit {}: {} bytes of state", names.join(", "), self.state_bytes(id)?);
        let mut explanation = Explanation { replans: 0, lines: vec![headline] };
        explanation.lines.extend(part.map(|part| format!("  {}", part.describe())));
        let (mut own, tasks) = (part.map(|part| (&part.graph, &*part.tallies)), runtime.tasks_of(id));
        if let Some(task) = tasks.and_then(|tasks| tasks.graph).map(|task| &runtime.tasks[task as usize])
            && let Job::Graph(pipeline) = &task.job
        {
            explanation.lines.extend(task.inlets.iter().map(|inlet| format!("  {}", reads(runtime, inlet))));
            own = Some((&pipeline.graph, &pipeline.tallies));
        }
        let visits = visits_of(physical, &plan.constants);
        for (index, query) in (0..).zip(&plan.queries).filter(|(index, _)| plan.runs(*index)) {
            explanation.lines.push(format!(
                "  query {} into {}",
                plan.labels[index as usize].name,
                query.target.name()
            ));
            let shares = tasks.map_or(&[][..], |tasks| &tasks.shares);
            match (
                &physical.queries[index as usize].strategy,
                shares.binary_search_by_key(&index, |share| share.query),
            ) {
                (Strategy::Folded, _) => explanation.say("is folded into its readers".to_owned()),
                (_, Ok(at)) => explanation.share(runtime, shares[at], query),
                _ if let Some((graph, tallies)) = own => {
                    explanation.say("runs row by row, in the unit's own graph".to_owned());
                    let tally = &tallies[index as usize];
                    explanation.query(query, (graph, index), (tally, tally.results));
                }
                _ => explanation.projection(runtime, &runtime.units.get(&id)?.body),
            }
            if !query.is_silent && query.channel.is_some_and(|channel| physical.routes.is_folded(channel)) {
                explanation.say("is also folded into its readers".to_owned());
            }
            let first = visits.partition_point(|visit| visit.query < index);
            visits[first..]
                .iter()
                .take_while(|visit| visit.query == index)
                .for_each(|it| explanation.say(it.to_string()));
        }
        Some(explanation)
    }
}

fn reads(runtime: &Runtime, &Inlet { stream, listener, watch, rows_before, .. }: &Inlet) -> String {
    describe_listener(runtime, (stream, listener), rows_before, watch.is_some())
}

fn describe_listener(
    runtime: &Runtime,
    (stream, listener): (u32, u32),
    rows_before: u64,
    is_watch: bool,
) -> String {
    let (schema, index) = (runtime.streams.key(stream), &runtime.streams[stream]);
    let how = if is_watch {
        "woken by key, while its state waits".to_owned()
    } else {
        index.describe(listener, schema)
    };
    format!("reads {}: {} events, {how}", schema.stream, index.rows.wrapping_sub(rows_before))
}

impl Explanation {
    fn say(&mut self, line: String) {
        self.lines.push(format!("    {line}"));
    }

    fn projection(&mut self, runtime: &Runtime, body: &Body) {
        let &Body::Projection { stream, listener, rows_before, .. } = body else { return };
        self.say("runs column by column, with no state".to_owned());
        self.say(describe_listener(runtime, (stream, listener), rows_before, false));
        if let Target::Projection(projection) = &runtime.streams[stream].listeners[listener as usize].target {
            self.say(format!("{} passed its filter, and are its results", projection.results.get()));
        }
    }

    fn share(&mut self, runtime: &Runtime, Share { task: id, reader, .. }: Share, query: &Query) {
        let task = &runtime.tasks[id as usize];
        let Some(readers) = task.job.readers() else { return };
        let (manner, rows) = match &task.job {
            Job::Sliding(_, sliding) => ("a sliding aggregate", sliding.rows),
            Job::Tumbling(tumbling) => ("a tumbling aggregate, which keeps no rows", tumbling.rows),
            Job::Pattern(_) => ("a keyed pattern, whose matches are woken by key", 0),
            Job::Graph(_) | Job::Buffer(_) => ("a shared graph, row by row", 0),
        };
        let sharers = Some(readers.all.len())
            .filter(|&count| count > 1)
            .map(|count| format!(", shared by {count} queries"));
        self.say(format!("runs as {manner}{}", sharers.unwrap_or_default()));
        task.inlets.iter().for_each(|inlet| self.say(reads(runtime, inlet)));
        if let Some(shared) = task.job.claim().map(|(buffer, _)| &runtime.buffers[buffer as usize]) {
            let windows = Some(shared.buffer.claims.len()).filter(|&count| count > 1);
            let sharers = windows.map(|count| format!(", with its rows shared by {count} windows"));
            let inlet = &runtime.tasks[shared.task as usize].inlets[0];
            self.say(format!("{}, into a buffer{}", reads(runtime, inlet), sharers.unwrap_or_default()));
        }
        let reader = &readers.all[reader as usize];
        if reader.is_indexed() {
            self.say("`having` is indexed".to_owned());
        }
        match &task.job {
            Job::Pattern(job) => {
                let pattern = &runtime.matcher.patterns[job.pattern as usize];
                let (received, selected) = (pattern.received, pattern.completed);
                self.say(format!(
                    "{received} rows received, {selected} reached `select`, {} results",
                    reader.results
                ));
                let steps = pattern.steps(runtime.now_of(id));
                self.steps(pattern.advanced.len(), steps, &pattern.advanced, |step| {
                    if step > 0 { BY_KEY } else { SCANNED }
                });
            }
            Job::Graph(pipeline) => {
                self.query(query, (&pipeline.graph, 0), (&pipeline.tallies[0], reader.results))
            }
            _ => {
                self.say(format!("{rows} rows received, {rows} reached `select`, {} results", reader.results))
            }
        }
    }

    /// `index` is the place of the query, or of its stateful work, in `graph`.
    fn query(&mut self, query: &Query, (graph, index): (&Graph, u32), (tally, results): (&Tally, u64)) {
        let states: Vec<&QueryState> = graph.states(index).collect();
        self.say(format!(
            "{} rows received, {} reached `select`, {results} results",
            tally.received, tally.selected
        ));
        if query.partition.is_some() {
            self.say(format!("partition: {} keys", states.len()));
        }
        match &query.source {
            Source::Plain | Source::Windowed(_) => {}
            Source::Join(sides) => {
                sides
                    .iter()
                    .zip(&query.inputs)
                    .for_each(|(side, input)| self.say(side_of_join(&side.lookup, input)));
            }
            Source::Pattern(plan) => {
                let patterns = states.iter().filter_map(|state| match &state.source {
                    SourceState::Pattern(state) => Some(state),
                    _ => None,
                });
                let steps = patterns.flat_map(|state| state.partials()).map(|partial| partial.step);
                let how = |step: usize| if plan.steps[step].key.is_some() { BY_KEY } else { SCANNED };
                self.steps(plan.steps.len(), steps, &tally.advanced, how);
            }
            Source::Nested(plan) => {
                let states = states.iter().filter_map(|state| match &state.source {
                    SourceState::Nested(state) => Some(&**state),
                    _ => None,
                });
                self.replans += states.clone().map(|state| state.replans).sum::<u64>();
                // Each key of a partition has a plan of its own, and the largest is the one that matters.
                self.nested(
                    plan,
                    states.max_by_key(|state| state.size_bytes()).unwrap_or(&NestedState::new(plan)),
                );
            }
        }
    }

    /// `matches` has the step that each waits at, and `passed` how many have got past each.
    fn steps(
        &mut self,
        count: usize,
        matches: impl Iterator<Item = u8>,
        passed: &[u64],
        how: impl Fn(usize) -> &'static str,
    ) {
        let mut waiting = vec![0; count];
        matches.for_each(|step| waiting[usize::from(step)] += 1);
        for (step, waiting) in waiting.into_iter().enumerate() {
            self.say(format!(
                "step {}: {} passed, {waiting} waiting, {}",
                step + 1,
                passed.get(step).unwrap_or(&0),
                how(step)
            ));
        }
    }

    fn nested(&mut self, plan: &Nested, state: &NestedState) {
        let statistics = &state.statistics;
        let name = |variable: usize| &*plan.variables[variable].name;
        let set =
            |variables: u32| format!("{{{}}}", members(variables).map(name).collect::<Vec<_>>().join(", "));
        let rates = statistics
            .rates
            .iter()
            .enumerate()
            .map(|(variable, rate)| format!("{} {rate:.2}", name(variable)));
        self.say(format!("events in a window: {}", rates.collect::<Vec<_>>().join(", ")));
        for &(variables, share) in &statistics.selectivities {
            self.say(format!("selectivity of {}: {share:.3}", set(variables)));
        }
        for planned in &state.plans {
            let tree = &planned.joins.tree;
            self.say(format!(
                "plan: {}, at a cost of {:.1}",
                bracketed(tree, plan),
                planner::cost(&tree.0, statistics)
            ));
            for (variables, role) in planned.joins.shared() {
                match role {
                    Role::Gives(_) => self.say(format!(
                        "shared: it finds the matches of {} for other queries too",
                        set(variables)
                    )),
                    Role::Takes { .. } => {
                        self.say(format!("shared: another query finds the matches of {}", set(variables)))
                    }
                    Role::Operand(_) => self
                        .say(format!("operator: a query of its own finds the matches of {}", set(variables))),
                    Role::Alone | Role::Spared => {}
                }
            }
            for invariant in &planned.invariants {
                let [chosen, rival] = [&invariant.chosen, &invariant.rival].map(|nodes| {
                    let sets: Vec<_> = nodes.iter().map(|&node| set(node)).collect();
                    format!("{} at {:.1}", sets.join(" + "), planner::cost(nodes, statistics))
                });
                self.say(format!("invariant: {chosen} against {rival}"));
            }
        }
        self.say(format!("planned {} times", state.replans));
    }
}

fn side_of_join(lookup: &Lookup, input: &QueryInput) -> String {
    let name = |&column: &u16| {
        let attribute = input.relation.schema.attributes.get(usize::from(input.columns[usize::from(column)]));
        attribute.map_or("an item", |attribute| &*attribute.name)
    };
    match lookup.columns.iter().map(name).collect::<Vec<_>>().join(", ") {
        columns if columns.is_empty() => format!("join: {} is scanned", input.relation.name()),
        columns => format!("join: {} is looked up by {columns}", input.relation.name()),
    }
}

fn bracketed(tree: &Tree, plan: &Nested) -> String {
    let mut open: Vec<String> = Vec::new();
    for &variables in &tree.0 {
        let text = match variables.count_ones() {
            1 => plan.variables[variables.trailing_zeros() as usize].name.to_string(),
            _ => format!("({})", open.split_off(open.len().saturating_sub(2)).join(", ")),
        };
        open.push(text);
    }
    open.concat()
}
