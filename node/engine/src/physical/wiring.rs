//! Where a channel's rows go, and what is asked of the indexes so that they go only where they can matter.

use std::ops::Range;
use std::sync::Arc;

use dunlin_plan::{Comparison, Expr, Function, Partition, Reader, Source, Unit, Window};
use dunlin_protocol::Schema;

use super::needs::{self, Need, Waiter};
use super::routes::Route;
use super::strategy::Strategy;
use super::{Physical, columns_of};

/// A channel with more targets than this has an index of its own.
const FEW_TARGETS: usize = 4;

/// One reader of a channel's rows.
#[derive(Debug)]
pub(crate) struct Target {
    pub channel: u32,
    /// The place among the channel's readers of itself or its partition.
    pub reader: u32,
    pub step: Step,
    /// The query whose place in the text orders its results among those of other units.
    pub ranked_as: u32,
    /// Whether it can be handed an event alone. Otherwise all targets of its reader get it together, and filter it.
    pub is_separate: bool,
    /// What is read of an event from outside, and which columns of the channel are then worked out from that.
    pub loads: Box<[u16]>,
    pub derives: Box<[u16]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Query {
        query: u32,
        slot: u16,
    },
    /// Under one of the partition's keys, or else for every key. Without a query, it only notes that the key was seen.
    InPartition {
        partition: u32,
        key: Option<u16>,
        query: Option<(u32, u16)>,
    },
    /// Passes the events that the clock refuses to the fault stream.
    Untimely,
}

#[derive(Debug, Default)]
pub(crate) struct ChannelPlan {
    /// The stream from outside that its rows follow from, if any do.
    pub stream: Option<Arc<Schema>>,
    /// The targets that get the rows which the unit itself writes. A folded channel has none.
    pub targets: Range<u32>,
    pub by_reader: Box<[Range<u32>]>,
    /// Whether those are many, and are found through an index.
    pub is_indexed: bool,
    /// Whether each event from outside passes the clock or a fault stream on its way to a reader.
    pub is_guarded: bool,
    /// For a table or a named window: the subscriptions that wait for the keys of its rows, each with the column.
    pub watches: Vec<(u32, u16)>,
}

/// Rows that a target wants, in terms of the channel's stream if it has a route.
#[derive(Debug)]
pub(crate) struct Subscription {
    pub target: u32,
    pub filter: Option<Expr>,
    pub watch: Option<Watch>,
    pub why: &'static str,
}

/// The rows are wanted only while some state waits for their key.
#[derive(Debug)]
pub(crate) struct Watch {
    /// The part of the filter that is tested before the key is looked up, once for all who have the same.
    pub filter: Option<Expr>,
    /// `None` if the state waits for any row.
    pub key: Option<Expr>,
    pub of: Awaited,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Awaited {
    /// Some state of the query waits for the key.
    Need { query: u32, need: u16 },
    /// The key is that of the query's partition, and its state there waits.
    Instance { query: u32, need: u16 },
    /// The partition has the key, and will purge it unless it is seen.
    Key { partition: u32 },
    /// A table or a named window has a row with the key.
    Stored { channel: u32, column: u16 },
}

impl Step {
    pub fn query(self) -> Option<(u32, u16)> {
        match self {
            Step::Query { query, slot } => Some((query, slot)),
            Step::InPartition { query, .. } => query,
            Step::Untimely => None,
        }
    }

    /// The one value that its partition is keyed by, unless that has ranges, or no key for this channel.
    pub fn key(self, unit: &Unit) -> Option<&Expr> {
        let Step::InPartition { partition, key, .. } = self else { return None };
        if let [(value, None)] = &*unit.partitions[partition as usize].keys[usize::from(key?)] {
            Some(value)
        } else {
            None
        }
    }
}

pub(super) fn place_targets(plan: &mut Physical) {
    let unit = plan.unit.clone();
    let mut placer =
        Placer { unit: &unit, plan, targets: Vec::new(), is_written: vec![false; unit.channels.len()] };
    unit.queries
        .iter()
        .filter_map(|query| query.channel)
        .for_each(|it| placer.is_written[it as usize] = true);
    placer.plan.channels = unit.channels.iter().map(|_| ChannelPlan::default()).collect();
    for (index, channel) in (0..).zip(&unit.channels) {
        // A channel that was folded into this unit's own follows its writer.
        let follows_writer = placer.plan.routes.is_folded(index) && placer.is_written[index as usize];
        if !channel.is_inside && !follows_writer {
            placer.place(index, None);
        }
    }
    plan.targets = placer.targets.into();
}

struct Placer<'a> {
    unit: &'a Unit,
    plan: &'a mut Physical,
    targets: Vec<Target>,
    is_written: Vec<bool>,
}

impl Placer<'_> {
    fn place(&mut self, index: u32, writer: Option<u32>) {
        let (unit, first) = (self.unit, self.targets.len() as u32);
        let (channel, route) = (&unit.channels[index as usize], self.plan.routes.get(index).cloned());
        let is_guarded =
            channel.is_external() && (channel.faults.is_some() || unit.clock.lateness().is_some());
        let mut by_reader = Vec::new();
        for (place, &reader) in (0..).zip(&channel.readers) {
            let (start, ranked_as) =
                (self.targets.len() as u32, writer.unwrap_or(unit.first_query_of(reader)));
            let mut of_all = None;
            for step in steps(unit, reader) {
                let is_separate =
                    !is_guarded && (matches!(step, Step::Query { .. }) || step.key(unit).is_some());
                let columns: Box<[u16]> = match is_separate {
                    true => {
                        let own = step
                            .query()
                            .map(|(query, slot)| &unit.queries[query as usize].inputs[usize::from(slot)]);
                        own.iter().flat_map(|it| it.attributes()).chain(columns_of(step.key(unit))).collect()
                    }
                    false => of_all.get_or_insert_with(|| columns_of_reader(unit, index, reader)).clone(),
                };
                let (loads, derives) = match route.as_ref().and_then(|route| route.row.as_ref()) {
                    Some(row) => {
                        (columns_of(columns.iter().map(|&column| &row[usize::from(column)])), columns)
                    }
                    None => (columns, Box::default()),
                };
                if let Some((query, slot)) = step.query() {
                    self.plan.queries[query as usize].targets[usize::from(slot)] = self.targets.len() as u32;
                }
                self.targets.push(Target {
                    channel: index,
                    reader: place,
                    step,
                    ranked_as,
                    is_separate,
                    loads,
                    derives,
                });
            }
            by_reader.push(start..self.targets.len() as u32);
            if let Reader::Query { query, .. } = reader
                && let Some(folded) =
                    unit.queries[query as usize].channel.filter(|&it| self.plan.routes.is_folded(it))
            {
                self.place(folded, Some(ranked_as));
            }
        }
        let targets = if route.is_some() { first..first } else { first..self.targets.len() as u32 };
        let is_internal = self.is_written[index as usize] || !channel.is_external();
        let external = channel.is_external().then(|| channel.relation.schema.clone());
        self.plan.channels[index as usize] = ChannelPlan {
            stream: route.map(|route| route.stream).or(external),
            is_indexed: is_internal && !is_guarded && unit.cut.is_none() && targets.len() > FEW_TARGETS,
            targets,
            by_reader: by_reader.into(),
            is_guarded,
            watches: Vec::new(),
        };
    }
}

fn steps(unit: &Unit, reader: Reader) -> Vec<Step> {
    match reader {
        Reader::Query { query, slot } => vec![Step::Query { query, slot }],
        Reader::Untimely => vec![Step::Untimely],
        Reader::Partition { partition, inner, key } => {
            // A row without a key brings no new one, but keeps every key from being purged.
            let Partition { counts_keys, purge, .. } = unit.partitions[partition as usize];
            let seen = (counts_keys && key.is_some() || purge.is_some()).then_some(None);
            let queries = unit.channels[inner as usize].readers.iter().filter_map(|&reader| match reader {
                Reader::Query { query, slot } => Some(Some((query, slot))),
                Reader::Partition { .. } | Reader::Untimely => None,
            });
            seen.into_iter().chain(queries).map(|query| Step::InPartition { partition, key, query }).collect()
        }
    }
}

fn columns_of_reader(unit: &Unit, channel: u32, reader: Reader) -> Box<[u16]> {
    let demand = unit.demand(&unit.channels[channel as usize], reader);
    demand.columns.into_iter().chain(columns_of(demand.filter)).collect()
}

/// `is_shared` says that the unit is the stateful work of one query.
pub(super) fn subscribe(plan: &mut Physical, is_shared: bool) {
    let (unit, mut subscriptions) = (plan.unit.clone(), Vec::new());
    for (index, query) in (0..).zip(&unit.queries) {
        if !matches!(plan.queries[index as usize].strategy, Strategy::InGraph) {
            continue;
        }
        let needs::Needs { needs, gates, buffered_side } = needs::of(&unit, query, is_shared);
        let first = subscriptions.len() as u32;
        subscriptions.extend((0..).zip(&needs).map(|(number, need)| of_need(plan, (index, number), need)));
        let own = &mut plan.queries[index as usize];
        own.subscriptions = (first..subscriptions.len() as u32).collect();
        (own.needs, own.gates, own.buffered_side) = (needs.into(), gates, buffered_side);
    }
    for (index, target) in (0..).zip(&plan.targets).filter(|(_, target)| target.step.query().is_none()) {
        subscriptions.extend(of_keys(plan, index, target));
    }
    for (number, subscription) in (0..).zip(&subscriptions) {
        match subscription.watch.as_ref().map(|watch| watch.of) {
            Some(Awaited::Key { partition }) => plan.partitions[partition as usize].watches.push(number),
            Some(Awaited::Stored { channel, column }) => {
                plan.channels[channel as usize].watches.push((number, column))
            }
            Some(Awaited::Need { .. } | Awaited::Instance { .. }) | None => {}
        }
    }
    plan.subscriptions = subscriptions.into();
}

fn route_of(plan: &Physical, channel: u32) -> Route {
    let schema = &plan.unit.channels[channel as usize].relation.schema;
    plan.routes.get(channel).cloned().unwrap_or_else(|| Route::of_stream(schema))
}

/// A row that a timer has given makes a time window expire its rows at once, even if it fails the conditions after that.
fn needed_filter<'a>(
    plan: &'a Physical,
    (query, target): (u32, &Target),
    need: &'a Need,
) -> Option<&'a Expr> {
    let (query, slot) = (&plan.unit.queries[query as usize], usize::from(need.slot));
    let window = if let Source::Join(sides) = &query.source {
        sides[slot].windowed.window.as_ref()
    } else {
        query.window()
    };
    let is_written =
        plan.routes.get(target.channel).is_none() && !plan.channels[target.channel as usize].is_guarded;
    if is_written && matches!(window, Some(Window::Time(_))) {
        query.inputs[slot].filter.as_ref()
    } else {
        need.filter.as_ref()
    }
}

fn of_need(plan: &Physical, (query, number): (u32, u16), need: &Need) -> Subscription {
    let (unit, index) = (&*plan.unit, plan.queries[query as usize].targets[usize::from(need.slot)]);
    let target = &plan.targets[index as usize];
    let route = route_of(plan, target.channel);
    let filter = route.filtered(needed_filter(plan, (query, target), need));
    if plan.channels[target.channel as usize].is_guarded {
        let (mut filter, mut why) =
            (filter, "the app holds events back, so none can be looked up as it comes");
        if unit.channels[target.channel as usize].faults.is_some() {
            let is_plain =
                matches!(target.step, Step::Query { .. }) && !unit.queries[query as usize].has_steps();
            let own = unit.queries[query as usize].inputs[usize::from(need.slot)].filter.as_ref();
            filter = Expr::all_of(
                own.iter().flat_map(|it| it.conjuncts()).take_while(|it| is_plain && !may_fail(it)).cloned(),
            );
            why = "whatever fails on an event must go to the fault stream";
        }
        return Subscription {
            target: index,
            filter,
            watch: None,
            why: if need.wait.is_some() { why } else { need.why },
        };
    }
    let watch = need.wait.as_ref().map(|wait| {
        let (key, of) = match (target.step.key(unit), &wait.of) {
            (Some(key), _) => (Some(key), Awaited::Instance { query, need: number }),
            (None, &Waiter::Stored { channel, column }) => {
                (wait.key.as_ref(), Awaited::Stored { channel, column })
            }
            (None, _) => (wait.key.as_ref(), Awaited::Need { query, need: number }),
        };
        let common =
            Expr::all_of(filter.iter().flat_map(Expr::conjuncts).filter(|it| is_telling(it)).cloned());
        Watch { filter: common, key: key.map(|key| route.through(key)), of }
    });
    Subscription { target: index, filter, watch, why: need.why }
}

/// For a target without a query. `None` if the queries of its partition run elsewhere, and keep its keys there.
fn of_keys(plan: &Physical, index: u32, target: &Target) -> Option<Subscription> {
    let (unit, route) = (&*plan.unit, route_of(plan, target.channel));
    let Step::InPartition { partition, .. } = target.step else {
        // Only a clock that judges events has any to refuse.
        let why = "the clock must judge every event";
        return unit.clock.lateness().map(|_| Subscription { target: index, filter: None, watch: None, why });
    };
    let queries = unit.partitions[partition as usize].queries.clone();
    if !matches!(plan.queries[queries.start as usize].strategy, Strategy::InGraph) {
        return None;
    }
    let is_unkeyed = |it: &Target| matches!(it.step, Step::InPartition { partition: of, key: None, .. } if of == partition);
    let starts_at_once = !plan.partitions[partition as usize].eager.is_empty();
    let knows_all = starts_at_once || plan.targets.iter().any(is_unkeyed) || !target.is_separate;
    let key = target.step.key(unit).filter(|_| !knows_all).map(|key| route.through(key));
    let watch =
        key.map(|key| Watch { filter: route.filter.clone(), key: Some(key), of: Awaited::Key { partition } });
    let why = "its partition must know every key that has ever come";
    Some(Subscription { target: index, filter: route.filter, watch, why })
}

fn may_fail(expr: &Expr) -> bool {
    expr.any(&mut |expr| {
        matches!(expr, Expr::Call(Function::Cast(_) | Function::Library(_), _) | Expr::Match(..))
    })
}

/// Whether few of the distinct conditions of this form hold for one row. Thresholds are not like that.
pub(super) fn is_telling(condition: &Expr) -> bool {
    match condition {
        Expr::Compare(Comparison::Equal, _) | Expr::Field(_) | Expr::Call(..) | Expr::Match(..) => true,
        Expr::Or(operands) => operands.iter().all(is_telling),
        _ => !condition.any(&mut |expr| expr.is_constant()),
    }
}
