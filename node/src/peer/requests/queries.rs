//! The queries, as this peer sees them.

use std::collections::{BTreeMap, BTreeSet};

use dunlin_cluster::gossip::{PeerRecord, Role};
use dunlin_cluster::log::{Registry, Unit};
use dunlin_cluster::release::COUNTING;
use dunlin_cluster::wire::{Call, Figures};
use dunlin_protocol::{FeedId, UnitId};

use super::Parts;
use super::operations::{not_running, units_named};
use crate::peer::request::{Listing, Refusal, UnitFacts};
use crate::peer::status::{QueryStatus, ranked};
use crate::peer::view::ClusterView;
use crate::runner::Assignment;

/// Of each kind of trouble, so many queries are named.
const NAMED: usize = 5;
/// About what one unit takes in a list.
const STATUS_BYTES: usize = 64;

/// The owner of a unit, if it can be trusted to run it.
fn worker_of<'a>(id: UnitId, Parts { view, placement, .. }: Parts<'a>) -> Option<&'a PeerRecord> {
    view.membership.alive(placement.owner_of(id)?).filter(|peer| peer.role == Role::Node && !peer.stuck)
}

/// The state of a unit that needs an operator, and its cause.
fn trouble(id: UnitId, unit: &Unit, context: Parts<'_>) -> Option<(&'static str, String)> {
    if let Some(failure) = &unit.failure {
        let remedy = match unit.is_given_up {
            true => "its state is gone, so submit the app again",
            false => "its state is kept, so mend the cause, and resume it",
        };
        return Some(("failed", format!("{failure}; {remedy}")));
    }
    if unit.paused || worker_of(id, context).is_some() {
        return None;
    }
    let nodes = context.view.membership.willing();
    let declines: Option<Vec<_>> = nodes.map(|node| Some((&node.name, node.decline_of(id)?))).collect();
    let (name, cause) = *declines?.first()?;
    Some(("suspended", format!("every node declines it, and its state is kept; {name} says that {cause}")))
}

pub(super) fn needs_operator(id: UnitId, context: Parts<'_>) -> bool {
    context.view.feeds.unit(id).is_some_and(|unit| trouble(id, unit, context).is_some())
}

/// Some units that have not been stopped, in the order of their ids.
pub(in crate::peer) struct QueryPage {
    units: Vec<UnitId>,
    next: Option<u64>,
}

impl QueryPage {
    /// Those of one app or of all, from the id `from` on.
    pub(super) fn select(
        app: Option<&str>,
        from: u64,
        ClusterView { feeds, config, .. }: &ClusterView,
    ) -> Self {
        let (count, first) = (config.page_bytes.div_ceil(STATUS_BYTES), UnitId(from));
        let mut units: Vec<_> = match app {
            Some(app) => {
                let lists = feeds.registries().filter_map(|registry| Some(&registry.app(app)?.units));
                let ids = lists.flat_map(|ids| &ids[ids.partition_point(|&id| id < first)..]);
                ids.copied().take(count + 1).collect()
            }
            None => {
                let all = feeds.registries().flat_map(|registry| registry.units_from(first));
                all.filter(|(_, unit)| !unit.stopped).map(|(id, _)| id).take(count + 1).collect()
            }
        };
        let is_full = units.len() > count;
        Self { next: units.pop_if(|_| is_full).map(|id| id.0), units }
    }

    /// Those that find out what the logs say of the units.
    pub(super) fn calls(
        &self,
        feeds: impl Iterator<Item = FeedId>,
        view: &ClusterView,
    ) -> Vec<(FeedId, Call)> {
        let call = |feed| match view.record().protocol() >= COUNTING {
            true => {
                Call::FiguresOf(self.units.iter().filter(|id| id.feed() == feed).map(|id| id.0).collect())
            }
            false => Call::Sizes,
        };
        feeds.map(|feed| (feed, call(feed))).collect()
    }

    pub(super) fn statuses(
        &self,
        figures: &BTreeMap<FeedId, FeedFigures>,
        context: Parts<'_>,
    ) -> Listing<QueryStatus> {
        Listing { items: statuses(&self.units, figures, context), next: self.next }
    }
}

/// A writer's answer.
pub(super) enum FeedFigures {
    /// All that the earlier protocol can ask for.
    Sizes(BTreeMap<UnitId, u64>),
    All(BTreeMap<UnitId, Figures>),
}

fn statuses(
    units: &[UnitId],
    figures: &BTreeMap<FeedId, FeedFigures>,
    context: Parts<'_>,
) -> Vec<QueryStatus> {
    let (Parts { view, placement, connectors, .. }, mut statuses) = (context, Vec::new());
    for &id in units {
        let registry = view.feeds.registry(id.feed());
        let Some(unit) = view.feeds.unit(id).filter(|unit| !unit.stopped) else { continue };
        let Some(app) = registry.and_then(|it| it.start_of(unit)).map(|start| &start.app) else { continue };
        let (owner, worker) = (placement.owner_of(id), worker_of(id, context));
        let serves = worker.filter(|_| unit.spec.is_connector() && !unit.paused);
        let traffic = serves.and_then(|worker| connectors.traffic_of(id, worker.id));
        let retrying = || Some(("retrying", traffic?.trouble.clone()?));
        let (state, reason) = trouble(id, unit, context).or_else(retrying).unzip();
        let state = state.unwrap_or(match (placement.table().get(&id), worker) {
            _ if unit.paused => "paused",
            _ if serves.is_some() && !traffic.is_some_and(|traffic| traffic.has_connected) => "starting",
            (None, _) => "starting",
            (Some(_), None) => "orphaned",
            (Some(_), Some(_)) => "running",
        });
        let lag_on = |node: &PeerRecord| if node.slow_units.contains(&id) { node.slow_lag } else { node.lag };
        let (bytes, logged) = match figures.get(&id.feed()) {
            Some(FeedFigures::Sizes(sizes)) => (Some(sizes.get(&id).copied().unwrap_or(0)), None),
            Some(FeedFigures::All(all)) => (Some(all.get(&id).map_or(0, |it| it.memory_bytes)), all.get(&id)),
            None => (None, None),
        };
        // A connector that is served counts its lag in units of its own.
        let logged = logged.filter(|_| !unit.spec.is_connector() || serves.is_none());
        let lag = match (traffic, worker) {
            (Some(traffic), _) => traffic.lag,
            (None, Some(worker)) if state == "running" || logged.is_none() => lag_on(worker),
            (None, _) => logged.map_or(0, |it| it.unsaved_offsets),
        };
        statuses.extend(unit.spec.labels().map(|name| QueryStatus {
            app: app.clone(),
            name,
            owner: owner.map(|owner| view.membership.name_of(owner)),
            state: state.into(),
            lag,
            bytes,
            results: logged.filter(|_| !unit.spec.is_connector()).map(|it| it.results),
            reason: reason.clone(),
            connector: traffic.map(|traffic| Box::new(traffic.into())),
        }));
    }
    statuses
}

pub(super) fn unit(
    app: &str,
    query: &str,
    Parts { view, connectors, .. }: Parts<'_>,
) -> Result<UnitFacts, Refusal> {
    let id = units_named(app, Some(query), view)?[0];
    let assignment = view.feeds.registry(id.feed()).and_then(|registry| Assignment::of(id, registry));
    let (assignment, feed) = assignment.zip(view.feeds.names.get(&id.feed())).ok_or_else(not_running)?;
    let is_cut_off = view.calls.is_cut_off(id.feed());
    Ok(UnitFacts {
        assignment,
        feed: feed.clone(),
        is_cut_off,
        rejections: connectors.rejections_for(id, view),
    })
}

pub(super) fn busiest(count: usize, Parts { view, placement, .. }: Parts<'_>) -> Vec<(String, f32)> {
    let most = ranked(placement.work(), count, |&(_, work)| work as u64);
    most.into_iter().filter_map(|(id, work)| Some((view.feeds.unit_name(id)?, work / 1e9))).collect()
}

/// The units that may need an operator: those that have failed, and the orphans that a willing node has declined.
fn suspects(Parts { view, placement, .. }: Parts<'_>) -> impl Iterator<Item = UnitId> {
    let declined = view.membership.willing().take(1).flat_map(|node| &node.declined);
    let suspended = declined
        .flat_map(|it| it.units.ranges())
        .flat_map(|&(first, last)| placement.orphans_between(first, last));
    view.feeds.registries().flat_map(Registry::failed_units).chain(suspended)
}

/// A sentence, if the unit needs an operator.
fn describe_trouble(id: UnitId, context: Parts<'_>) -> Option<String> {
    let unit = context.view.feeds.unit(id).filter(|unit| !unit.stopped)?;
    let (state, cause) = trouble(id, unit, context)?;
    let verb = if unit.failure.is_some() { "has" } else { "is" };
    Some(format!("query {} {verb} {state}: {cause}", context.view.feeds.unit_name(id)?))
}

pub(super) fn first_trouble(app: &str, context: Parts<'_>) -> Option<String> {
    suspects(context).next()?;
    context.view.feeds.units_of(app).find_map(|(id, _)| describe_trouble(id, context))
}

pub(super) fn warnings(context: Parts<'_>) -> Vec<String> {
    let (view, suspects) = (context.view, suspects(context).collect::<BTreeSet<_>>());
    let mut all = suspects.into_iter().filter_map(|id| describe_trouble(id, context));
    let mut warnings: Vec<_> = all.by_ref().take(NAMED).collect();
    if let more @ 1.. = all.count() {
        warnings.push(format!("{more} more queries have failed or are suspended; see `dunlin queries`"));
    }
    for node in view.membership.living() {
        let names: Vec<_> =
            node.slow_units.iter().filter_map(|&id| view.feeds.unit_name(id)).take(NAMED).collect();
        if !names.is_empty() {
            let (node, names) = (&node.name, names.join(", "));
            warnings.push(format!(
                "peer {node} runs costly queries in a slow lane, where they hold up no other: {names}"
            ));
        }
    }
    warnings
}
