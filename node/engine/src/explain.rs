//! Describes how a unit runs at the moment.

use std::fmt;

use dunlin_plan::nested::{Nested, Tree, members};
use dunlin_plan::{Lookup, Query, QueryInput, Source};
use dunlin_protocol::UnitId;

use crate::engine::Engine;
use crate::funnel::Funnel;
use crate::graph::Graph;
use crate::operator::nested::exchange::Role;
use crate::operator::nested::{NestedState, planner};
use crate::operator::{QueryState, SourceState};
use crate::physical::visits::visits_of;
use crate::runtime::task::{Inlet, Job};
use crate::runtime::{Body, Runtime, Share};

/// For people to read. The wording may change from one version to the next.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Explanation {
    /// How often the unit's nested patterns have been planned.
    pub replans: u64,
    lines: Vec<String>,
    counts_events: bool,
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lines.iter().try_for_each(|line| writeln!(f, "{line}"))
    }
}

impl Engine {
    /// The unit's use of indexes, how many events this engine has offered it, how far its rows have got since it started,
    /// and the plans, statistics and invariants of its nested patterns.
    pub fn explain(&self, id: UnitId) -> Option<Explanation> {
        self.explain_with(id, true)
    }

    /// An engine does not know the events of a unit's earlier engines, so those who move units count events themselves.
    #[doc(hidden)]
    pub fn explain_with(&self, id: UnitId, counts_events: bool) -> Option<Explanation> {
        let (runtime, part) = (&self.runtime, self.parts.all.get(&id));
        let (plan, physical) = self.plans_of(id)?;
        let names: Vec<_> = plan.query_names().map(|name| &**name).collect();
        let headline = format!("unit {}: {} bytes of state", names.join(", "), self.state_bytes(id)?);
        let mut explanation = Explanation { replans: 0, lines: vec![headline], counts_events };
        explanation.lines.extend(part.map(|part| format!("  {}", part.describe())));
        let (mut own, tasks) = (part.map(|part| &part.graph), runtime.tasks_of(id));
        if let Some(task) = tasks.and_then(|tasks| tasks.graph).map(|task| &runtime.tasks[task as usize])
            && let Job::Graph(pipeline) = &task.job
        {
            for inlet in &task.inlets {
                explanation.lines.push(format!("  {}", explanation.reads(runtime, inlet)));
            }
            own = Some(&pipeline.graph);
        }
        let visits = visits_of(physical, &plan.constants);
        for (index, query) in (0..).zip(&plan.queries).filter(|(index, _)| plan.runs(*index)) {
            explanation.lines.push(format!(
                "  query {} into {}",
                plan.labels[index as usize].name,
                query.target.name()
            ));
            match (self.funnel(id, index), tasks.and_then(|tasks| tasks.share_of(index)), own) {
                (None, ..) => explanation.say("is folded into its readers".to_owned()),
                (Some(funnel), Some(share), _) => explanation.share(runtime, share, query, &funnel),
                (Some(funnel), None, Some(graph)) => {
                    explanation.say("runs row by row, in the unit's own graph".to_owned());
                    explanation.query(query, (graph, index), &funnel);
                }
                (Some(funnel), None, None) => {
                    explanation.projection(runtime, &runtime.units.get(&id)?.body, &funnel)
                }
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

impl Explanation {
    fn say(&mut self, line: String) {
        self.lines.push(format!("    {line}"));
    }

    fn reads(
        &self,
        runtime: &Runtime,
        &Inlet { stream, listener, watch, rows_before, .. }: &Inlet,
    ) -> String {
        let (schema, index) = (runtime.streams.key(stream), &runtime.streams[stream]);
        let how = match watch {
            Some(_) => "woken by key, while its state waits".to_owned(),
            None => index.describe(listener, schema),
        };
        let events = self.counts_events.then(|| format!("{} events, ", index.rows.wrapping_sub(rows_before)));
        format!("reads {}: {}{how}", schema.stream, events.unwrap_or_default())
    }

    fn projection(&mut self, runtime: &Runtime, body: &Body, funnel: &Funnel) {
        let &Body::Projection { stream, listener, rows_before, .. } = body else { return };
        self.say("runs column by column, with no state".to_owned());
        self.say(self.reads(runtime, &Inlet::of_listener((stream, listener), false, rows_before)));
        self.say(format!("{} passed its filter, and are its results", funnel.results));
    }

    fn share(
        &mut self,
        runtime: &Runtime,
        Share { task: id, reader, .. }: Share,
        query: &Query,
        funnel: &Funnel,
    ) {
        let task = &runtime.tasks[id as usize];
        let Some(readers) = task.job.readers() else { return };
        let manner = match &task.job {
            Job::Sliding(..) => "a sliding aggregate",
            Job::Tumbling(_) => "a tumbling aggregate, which keeps no rows",
            Job::Pattern(_) => "a keyed pattern, whose matches are woken by key",
            Job::Graph(_) | Job::Buffer(_) => "a shared graph, row by row",
        };
        let sharers = Some(readers.all.len())
            .filter(|&count| count > 1)
            .map(|count| format!(", shared by {count} queries"));
        self.say(format!("runs as {manner}{}", sharers.unwrap_or_default()));
        task.inlets.iter().for_each(|inlet| self.say(self.reads(runtime, inlet)));
        if let Some(shared) = task.job.claim().map(|(buffer, _)| &runtime.buffers[buffer as usize]) {
            let windows = Some(shared.buffer.claims.len()).filter(|&count| count > 1);
            let sharers = windows.map(|count| format!(", with its rows shared by {count} windows"));
            let inlet = &runtime.tasks[shared.task as usize].inlets[0];
            self.say(format!("{}, into a buffer{}", self.reads(runtime, inlet), sharers.unwrap_or_default()));
        }
        if readers.all[reader as usize].is_indexed() {
            self.say("`having` is indexed".to_owned());
        }
        match &task.job {
            Job::Graph(pipeline) => self.query(query, (&pipeline.graph, 0), funnel),
            _ => self.funnel(funnel, |step| step > 0),
        }
    }

    fn funnel(
        &mut self,
        Funnel { received, steps, selected, results }: &Funnel,
        is_keyed: impl Fn(usize) -> bool,
    ) {
        let received = received.map(|rows| format!("{rows} rows received, ")).unwrap_or_default();
        self.say(format!("{received}{selected} reached `select`, {results} results"));
        for (step, (passed, waiting)) in steps.iter().enumerate() {
            let how = if is_keyed(step) { "filed by key" } else { "scanned" };
            self.say(format!("step {}: {passed} passed, {waiting} waiting, {how}", step + 1));
        }
    }

    /// `index` is the place of the query, or of its stateful work, in `graph`.
    fn query(&mut self, query: &Query, (graph, index): (&Graph, u32), funnel: &Funnel) {
        let states: Vec<&QueryState> = graph.states(index).collect();
        self.funnel(
            funnel,
            |step| matches!(&query.source, Source::Pattern(it) if it.steps[step].key.is_some()),
        );
        if query.partition.is_some() {
            self.say(format!("partition: {} keys", states.len()));
        }
        match &query.source {
            Source::Plain | Source::Windowed(_) | Source::Pattern(_) => {}
            Source::Join(sides) => {
                sides
                    .iter()
                    .zip(&query.inputs)
                    .for_each(|(side, input)| self.say(side_of_join(&side.lookup, input)));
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
