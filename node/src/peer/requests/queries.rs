//! The apps and their queries, as this peer sees them.

use std::collections::BTreeMap;

use dunlin_cluster::crdt::Edit;
use dunlin_cluster::gossip::{PeerRecord, Role};
use dunlin_cluster::log::Unit;
use dunlin_protocol::{FeedId, UnitId};

use super::Parts;
use crate::peer::status::{AppStatus, QueryStatus};

/// Of each kind of trouble, so many queries are named.
const NAMED: usize = 5;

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

pub(super) fn query_statuses(
    sizes: &BTreeMap<FeedId, BTreeMap<UnitId, u64>>,
    context: Parts<'_>,
) -> Vec<QueryStatus> {
    let (Parts { view, placement, connectors, .. }, mut statuses) = (context, Vec::new());
    let apps = view.feeds.main().apps();
    for (app, (id, unit)) in apps.flat_map(|(app, _)| std::iter::repeat(app).zip(view.feeds.units_of(app))) {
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
        statuses.extend(unit.spec.labels().map(|name| QueryStatus {
            app: app.clone(),
            name,
            owner: owner.map(|owner| view.membership.name_of(owner)),
            state: state.into(),
            lag: traffic.map(|traffic| traffic.lag).or(worker.map(lag_on)).unwrap_or(0),
            bytes: sizes.get(&id.feed()).map(|sizes| sizes.get(&id).copied().unwrap_or(0)),
            reason: reason.clone(),
            connector: traffic.map(|traffic| Box::new(traffic.into())),
        }));
    }
    statuses
}

/// A sentence for each unit of the app that needs an operator.
fn troubles<'a>(app: &'a str, context: Parts<'a>) -> impl Iterator<Item = String> + 'a {
    context.view.feeds.units_of(app).filter_map(move |(id, unit)| {
        let (state, cause) = trouble(id, unit, context)?;
        let verb = if unit.failure.is_some() { "has" } else { "is" };
        Some(format!("query {} {verb} {state}: {cause}", context.view.feeds.unit_name(id)?))
    })
}

pub(super) fn warnings(context: Parts<'_>) -> Vec<String> {
    let view = context.view;
    let mut all = view.feeds.main().apps().flat_map(|(app, _)| troubles(app, context));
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

pub(super) fn app_statuses(context: Parts<'_>) -> Vec<AppStatus> {
    let text =
        |edit: &Edit| edit.definition.as_ref().map_or_else(|| "-- removed".into(), |it| it.text.clone());
    let mut statuses = Vec::new();
    for (name, entry) in context.catalog.table().iter() {
        let Some(Edit { version, definition: Some(definition), .. }) = entry.winner() else { continue };
        let applied = context.view.feeds.main().app(name).filter(|state| state.version >= *version);
        let (state, reason) = match applied.map(|state| state.refusal.clone()) {
            Some(Some(refusal)) => ("refused", Some(refusal)),
            Some(None) if !context.catalog.is_pending(name) => {
                troubles(name, context).next().map_or(("running", None), |first| ("degraded", Some(first)))
            }
            _ => ("pending", None),
        };
        statuses.push(AppStatus {
            name: name.clone(),
            version: version.counter,
            queries: definition.units.iter().map(|unit| unit.queries.len()).sum(),
            state: state.into(),
            reason,
            conflicts: entry.losers().iter().map(text).collect(),
            definition: definition.clone(),
        });
    }
    statuses.sort_by(|a, b| a.name.cmp(&b.name));
    statuses
}
