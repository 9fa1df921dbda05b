//! Nested patterns. [`brute_force`](crate::brute_force) lists the matches among the events of the last window, and
//! this gives it the plan's conditions.

use dunlin_plan::nested::{Constraint, Nested, Node, NodeKind, Selection, Summary, members};
use dunlin_plan::{Datum, Pick};
use dunlin_protocol::Timestamp;

use super::aggregate::Values;
use super::expr::World;
use super::{Row, time_of};
use crate::brute_force::{Bound, History, Match, Shape, are_apart};

pub struct NestedMatcher {
    plan: Nested,
    root: Shape,
    log: Vec<Logged>,
    /// When the matches that end in a `not` may become certain.
    deadlines: Vec<Timestamp>,
    /// With `after match skip`: the key and the last event of each match so far.
    given: Vec<(Vec<Datum>, usize)>,
}

struct Logged {
    /// On the clock.
    time: Timestamp,
    /// Those whose filters it has passed.
    variables: Vec<usize>,
    row: Row,
}

/// The events that can matter now.
struct Recent<'a> {
    plan: &'a Nested,
    events: &'a [Logged],
    world: World<'a>,
}

fn shape_of(node: &Node) -> Shape {
    let all = |nodes: &[Node]| nodes.iter().map(shape_of).collect();
    match &node.kind {
        NodeKind::Event(variable) => Shape::Event(*variable, 0),
        NodeKind::Seq(nodes) => Shape::Seq(all(nodes)),
        NodeKind::And(nodes) => Shape::And(all(nodes)),
        NodeKind::Or(nodes) => Shape::Or(all(nodes)),
        NodeKind::Not(inner) => Shape::Not(Box::new(shape_of(inner))),
        NodeKind::Closure(_, inner) => Shape::Closure(Box::new(shape_of(inner))),
    }
}

impl NestedMatcher {
    pub fn new(plan: &Nested) -> Self {
        Self {
            plan: plan.clone(),
            root: shape_of(&plan.root),
            log: Vec::new(),
            deadlines: Vec::new(),
            given: Vec::new(),
        }
    }

    /// Returns the matches that the event completes, each as the slots that `select` sees.
    pub fn receive(&mut self, input: u16, row: &[Datum], world: World<'_>) -> Vec<Vec<Row>> {
        let variables = self.plan.variables.iter().enumerate();
        let variables = variables.filter(|(_, it)| it.input == input && world.passes(&it.filter, row));
        let variables: Vec<_> = variables.map(|(at, _)| at).collect();
        let fits_any = !variables.is_empty();
        self.log.push(Logged { time: world.now, variables, row: row.to_vec() });
        if !fits_any {
            return Vec::new();
        }
        if self.plan.branches.iter().any(|branch| branch.waits) {
            self.deadlines.push(world.now + self.plan.within + 1);
        }
        self.certain(world, self.plan.within, |found, last| !found.waits() && found.last() == Some(last))
    }

    pub fn deadline(&self) -> Option<Timestamp> {
        self.deadlines.first().copied()
    }

    pub fn fire(&mut self, world: World<'_>) -> Vec<Vec<Row>> {
        if self.deadlines.extract_if(.., |deadline| *deadline <= world.now).count() == 0 {
            return Vec::new();
        }
        self.certain(world, 2 * self.plan.within + 1, |found, _| found.waits())
    }

    /// Those that become certain now, among the events so far back. `is_wanted` also gets the latest of these.
    fn certain(
        &mut self,
        world: World<'_>,
        reach: i64,
        is_wanted: fn(&Match<'_>, usize) -> bool,
    ) -> Vec<Vec<Row>> {
        let events = &self.log[self.log.partition_point(|event| event.time < world.now - reach)..];
        let recent = Recent { plan: &self.plan, events, world };
        let mut matches = self.root.all(&recent);
        matches.retain(|found| {
            is_wanted(found, events.len() - 1) && found.certain_at(&recent) == Some(world.now)
        });
        let mut matches: Vec<_> = matches.into_iter().map(|found| found.events).collect();
        matches.iter_mut().for_each(|events| events.sort());
        matches.retain(|events| recent.is_selected(events));
        matches.sort_by_key(|events| events.iter().map(|bound| (bound.0, bound.1)).collect::<Vec<_>>());
        let forgotten = self.log.len() - events.len();
        let select = |events: &Vec<Bound>| {
            let slots = recent.slots(events, &[]);
            if let Some(key) = &self.plan.skip_key {
                let key = world.scope(&slots.iter().map(Vec::as_slice).collect::<Vec<_>>(), 0).values(key);
                let (first, last) = (forgotten + events[0].0, self.log.len() - 1);
                self.given.iter().all(|(other, end)| *other != key || *end < first).then_some(())?;
                self.given.push((key, last));
            }
            Some(slots)
        };
        matches.iter().filter_map(select).collect()
    }
}

impl History for Recent<'_> {
    fn within(&self) -> i64 {
        self.plan.within
    }

    fn time(&self, event: usize) -> i64 {
        self.events[event].time
    }

    fn candidates(&self, variable: usize, _stream: usize) -> Vec<usize> {
        (0..self.events.len()).filter(|&event| self.events[event].variables.contains(&variable)).collect()
    }

    fn satisfies(&self, events: &[Bound]) -> bool {
        self.plan.conditions.iter().all(|it| self.always(it, events, &[], it.variables))
    }
}

impl Recent<'_> {
    /// The rows of a variable's events before `end`, in order.
    fn rows_of(&self, events: &[Bound], variable: usize, end: usize) -> Vec<&Row> {
        let own = (0..end).filter(|&at| events.iter().any(|bound| (bound.0, bound.1) == (at, variable)));
        own.map(|at| &self.events[at].row).collect()
    }

    /// Each variable's chosen event, or else its last; then the event before each; and then the summaries.
    fn slots(&self, events: &[Bound], chosen: &[&Bound]) -> Vec<Row> {
        let count = self.plan.variables.len();
        let mut slots = vec![Row::new(); 2 * count];
        for variable in 0..count {
            let mut rows = self.rows_of(events, variable, self.events.len());
            if let Some(&&(event, ..)) = chosen.iter().find(|bound| bound.1 == variable) {
                rows = self.rows_of(events, variable, event);
                rows.push(&self.events[event].row);
            }
            slots[variable] = rows.pop().cloned().unwrap_or_default();
            slots[count + variable] = rows.pop().cloned().unwrap_or_default();
        }
        slots.push(self.plan.summaries.iter().map(|summary| self.summary(summary, events)).collect());
        slots
    }

    fn summary(&self, summary: &Summary, events: &[Bound]) -> Datum {
        let rows = |variable| self.rows_of(events, variable, self.events.len()).into_iter();
        let (row, column) = match *summary {
            Summary::Pick(variable, Pick::Nth(at), column) => (rows(variable).nth(at as usize), column),
            Summary::Pick(variable, Pick::FromLast(at), column) => {
                (rows(variable).nth_back(at as usize), column)
            }
            Summary::Fold(variable, ref aggregate) => {
                let argument = |row: &Row| {
                    self.world
                        .scope(&[&row[..]; Nested::MAX_VARIABLES], time_of(row))
                        .value(&aggregate.argument)
                };
                return rows(variable).map(argument).collect::<Values>().result(aggregate);
            }
            Summary::Pick(..) | Summary::Ordinal(_) => unreachable!("it is not covered"),
        };
        row.map(|row| row[usize::from(column)].clone()).unwrap_or_default()
    }

    /// Whether a condition holds for every choice of events for the variables in `open`.
    fn always(&self, condition: &Constraint, events: &[Bound], chosen: &[&Bound], open: u32) -> bool {
        if let Some(variable) = members(open).next() {
            let fits =
                |bound: &&Bound| bound.1 == variable && !chosen.iter().any(|other| are_apart(bound, other));
            let mut choices = events.iter().filter(fits);
            return choices
                .all(|it| self.always(condition, events, &[chosen, &[it]].concat(), open ^ 1 << variable));
        }
        let slots = self.slots(events, chosen);
        let slots: Vec<_> = slots.iter().map(Vec::as_slice).collect();
        members(condition.previous).any(|variable| slots[self.plan.variables.len() + variable].is_empty())
            || self.world.scope(&slots, 0).holds(&condition.test)
    }

    /// `events` are in order.
    fn is_selected(&self, events: &[Bound]) -> bool {
        match self.plan.selection {
            Selection::Any => true,
            Selection::Strict => events.windows(2).all(|pair| pair[0].0 + 1 == pair[1].0),
            Selection::Next => events.iter().all(|bound| self.is_next(bound, events)),
        }
    }

    /// Whether no event before this one could have taken its place, or have gone on with an `A+` just before it.
    fn is_next(&self, bound: &Bound, events: &[Bound]) -> bool {
        let variables = &self.plan.variables;
        let must_precede =
            |other: &&Bound| variables[bound.1].after >> other.1 & 1 != 0 || are_apart(bound, other);
        let earlier = events.iter().filter(|other| other.0 < bound.0).rfind(must_precede);
        let places = [bound].into_iter().chain(earlier.filter(|earlier| variables[earlier.1].is_repeated));
        let between = earlier.unwrap_or(&events[0]).0 + 1..bound.0;
        let free = between.filter(|&event| events.iter().all(|bound| bound.0 != event));
        !free.into_iter().any(|event| places.clone().any(|place| self.could_stand(event, place, events)))
    }

    /// Whether an event fits in this place, judged by the match's events before it, and for equalities by all.
    fn could_stand(&self, event: usize, (_, variable, rounds): &Bound, events: &[Bound]) -> bool {
        let before: Vec<_> = events.iter().filter(|bound| bound.0 < event).cloned().collect();
        let bound = (event, *variable, rounds.clone());
        let mut conditions = self.plan.conditions.iter().filter(|it| it.variables >> variable & 1 != 0);
        self.events[event].variables.contains(variable)
            && conditions.all(|it| {
                let seen = if it.is_tie() { events } else { &before };
                it.reads_summaries || self.always(it, seen, &[&bound], it.variables ^ 1 << variable)
            })
    }
}
