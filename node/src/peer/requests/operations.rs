//! What operators do to queries and peers: pause, resume, move and drain.

use std::collections::{BTreeMap, BTreeSet};

use dunlin_cluster::gossip::{Member, PeerRecord};
use dunlin_cluster::wire::{Call, FeedInfo, Handover, Message};
use dunlin_protocol::{FeedId, PeerId, UnitId, UnitSpec};

use super::{Awaited, LONG_PATIENCE_MS, Outcome, Parts, Progress};
use crate::peer::effects::Effects;
use crate::peer::request::{Refusal, RefusalKind, Reply};
use crate::peer::view::ClusterView;

const MOVE_PATIENCE_MS: u64 = 70_000;
const ASK_AGAIN_MS: u64 = 300;
const SEE_STATUS: &str = "see `dunlin status`";

pub(super) fn not_running() -> Refusal {
    RefusalKind::Conflict.because("the query is paused, has failed, or was removed", "see `dunlin queries`")
}

/// The one living or dead peer of this name or address.
pub(super) fn peer_named<'a>(
    name: &str,
    alive: bool,
    view: &'a ClusterView,
) -> Result<&'a PeerRecord, Refusal> {
    let is_named = |member: &&Member| {
        let record = &member.record;
        record.name == name || record.address.to_string() == name || format!("{:?}", record.id) == name
    };
    let named: Vec<_> = view.membership.members.values().filter(is_named).collect();
    match named.iter().filter(|member| member.alive == alive).collect::<Vec<_>>()[..] {
        [member] => Ok(&member.record),
        [] if named.is_empty() => {
            Err(RefusalKind::NotFound.because(format!("there is no peer '{name}'"), SEE_STATUS))
        }
        [] if alive => Err(RefusalKind::Conflict.because(format!("peer '{name}' is not alive"), SEE_STATUS)),
        [] => {
            Err(RefusalKind::Conflict
                .because(format!("peer '{name}' is alive"), "drain it and stop it first"))
        }
        ref several => {
            let ids: Vec<_> = several.iter().map(|member| format!("{:?}", member.record.id)).collect();
            let remedy = format!("name one by its identity: {}", ids.join(", "));
            Err(RefusalKind::Conflict.because(format!("several peers are called '{name}'"), remedy))
        }
    }
}

/// The units of a query, or all of an app's. There is at least one.
pub(super) fn units_named(
    app: &str,
    query: Option<&str>,
    view: &ClusterView,
) -> Result<Vec<UnitId>, Refusal> {
    let is_named = |spec: &UnitSpec| {
        query
            .is_none_or(|query| spec.queries.iter().cloned().chain(spec.labels()).any(|name| *name == *query))
    };
    let named = view.feeds.units_of(app).filter(|(_, unit)| is_named(&unit.spec));
    let units: Vec<_> = named.map(|(id, _)| id).collect();
    let name = query.map_or_else(|| format!("in app '{app}'"), |query| format!("'{app}/{query}'"));
    let missing = RefusalKind::NotFound.because(format!("there is no query {name}"), "see `dunlin queries`");
    if units.is_empty() { Err(missing) } else { Ok(units) }
}

pub(super) fn unit_named(app: &str, query: &str, view: &ClusterView) -> Result<UnitId, Refusal> {
    match units_named(app, Some(query), view)?[..] {
        [only] => Ok(only),
        ref shards => Err(RefusalKind::Invalid.because(
            format!("query '{app}/{query}' runs as {} shards", shards.len()),
            format!("name one, from '{query}#0' to '{query}#{}'", shards.len() - 1),
        )),
    }
}

/// `infos` are the writers' last words.
pub(super) fn pause_calls(
    app: &str,
    query: Option<&str>,
    paused: bool,
    infos: &BTreeMap<FeedId, FeedInfo>,
    view: &ClusterView,
) -> Result<Vec<(FeedId, Call)>, Refusal> {
    let named = units_named(app, query, view)?;
    let units: Vec<_> = named.iter().filter_map(|&id| Some((id, view.feeds.unit(id)?))).collect();
    if !paused && units.iter().all(|(_, unit)| unit.is_given_up) {
        let cause = "the query's state was given up, by a full log or by the first release";
        return Err(
            RefusalKind::Conflict.because(cause, "submit the app again, which starts the query afresh")
        );
    }
    let mut by_feed = BTreeMap::<_, BTreeSet<_>>::new();
    for id in units.into_iter().flat_map(|(id, unit)| unit.spec.kin(id)) {
        by_feed.entry(id.feed()).or_default().insert(id);
    }
    let call = |(feed, units): (FeedId, BTreeSet<_>)| {
        let revision = infos.get(&feed).map_or(0, |info| info.revision).max(view.feeds.revision(feed));
        (feed, Call::Pause { units: units.into_iter().collect(), paused, revision })
    };
    Ok(by_feed.into_iter().map(call).collect())
}

pub(in crate::peer) struct Move {
    unit: UnitId,
    to: PeerId,
    ask_at_ms: u64,
}

impl Move {
    pub fn begin(app: &str, query: &str, node: &str, view: &ClusterView) -> Result<Outcome, Refusal> {
        let (unit, to) = (unit_named(app, query, view)?, peer_named(node, true, view)?.id);
        Ok(Outcome::Waits(Awaited::Move(Self { unit, to, ask_at_ms: 0 }), MOVE_PATIENCE_MS))
    }

    pub fn pursue(
        &mut self,
        is_late: bool,
        Parts { view, placement, .. }: Parts<'_>,
        effects: &mut Effects,
    ) -> Progress {
        let Self { unit, to, .. } = *self;
        let (owner, name) = (placement.owner_of(unit), view.membership.name_of(to));
        let target = view.membership.willing().find(|node| node.id == to);
        let refusal = if view.feeds.active_spec(unit).is_none() {
            not_running()
        } else if owner == Some(to) {
            return Some(Ok(Reply::Done));
        } else if target.is_none() {
            RefusalKind::Conflict
                .because(format!("peer '{name}' takes no queries"), "name a node that is not being drained")
        } else if let Some(cause) = target.and_then(|target| target.decline_of(unit)) {
            RefusalKind::Conflict
                .because(format!("peer '{name}' declines the query: {cause}"), "name another node")
        } else if view.calls.is_cut_off(unit.feed()) {
            Refusal::of(None)
        } else if is_late {
            RefusalKind::Unavailable
                .because(format!("peer '{name}' did not catch up with the query in time"), SEE_STATUS)
        } else {
            if let Some(owner) = owner.filter(|_| view.now.ms >= self.ask_at_ms) {
                self.ask_at_ms = view.now.ms + ASK_AGAIN_MS;
                effects.send(owner, Message::Handover(Handover::Move { unit, to }));
            }
            return None;
        };
        Some(Err(refusal))
    }
}

pub(in crate::peer) struct Drain {
    node: PeerId,
    ask_at_ms: u64,
}

fn check_successor(node: &PeerRecord, Parts { view, placement, .. }: Parts<'_>) -> Result<(), Refusal> {
    let (name, others) = (&node.name, view.membership.willing().filter(|other| other.id != node.id));
    let lacks_node = node.inventory.queries() > 0 && others.clone().next().is_none();
    if lacks_node || view.membership.living().all(|other| other.id == node.id || other.is_leaving()) {
        let cause = format!("no other peer could take over from '{name}'");
        return Err(RefusalKind::Conflict.because(cause, "start another node first"));
    }
    let unwanted = || {
        placement.router().units_of(node.id).find_map(|unit| {
            let causes: Option<Vec<_>> = others.clone().map(|other| other.decline_of(unit)).collect();
            Some((*causes?.first()?, view.feeds.unit_name(unit)?))
        })
    };
    if others.clone().all(|other| !other.declined.is_empty())
        && let Some((cause, query)) = unwanted()
    {
        let cause = format!("every other node declines query {query} of '{name}': {cause}");
        return Err(RefusalKind::Conflict.because(cause, "start a node that can run it, or pause the query"));
    }
    if view.calls.is_cut_off(FeedId::MAIN) { Err(Refusal::of(None)) } else { Ok(()) }
}

impl Drain {
    pub fn begin(name: &str, context: Parts<'_>) -> Result<Outcome, Refusal> {
        let node = peer_named(name, true, context.view)?;
        check_successor(node, context)?;
        Ok(Outcome::Waits(Awaited::Drain(Self { node: node.id, ask_at_ms: 0 }), LONG_PATIENCE_MS))
    }

    pub fn pursue(&mut self, is_late: bool, context: Parts<'_>, effects: &mut Effects) -> Progress {
        let (id, ClusterView { membership, feeds, now, .. }) = (self.node, context.view);
        let name = membership.name_of(id);
        let Some(node) = membership.alive(id) else {
            return Some(Err(
                RefusalKind::Unavailable.because(format!("peer '{name}' has gone silent"), SEE_STATUS)
            ));
        };
        let is_relieved = feeds.logs().filter_map(|log| log.segments().last()).all(|segment| {
            let has_spare =
                membership.living().any(|peer| !peer.is_leaving() && !segment.keepers.contains(&peer.id));
            let must_stay_keeper = segment.keepers.len() > 2 && !has_spare;
            segment.writer != id && (must_stay_keeper || !segment.keepers.contains(&id))
        });
        if node.draining && node.inventory.queries() == 0 && node.spooled == 0 && is_relieved {
            return Some(Ok(Reply::Done));
        }
        if let Err(refusal) = check_successor(node, context) {
            return Some(Err(refusal));
        }
        if !node.draining && now.ms >= self.ask_at_ms {
            self.ask_at_ms = now.ms + ASK_AGAIN_MS;
            effects.send(id, Message::Handover(Handover::Drain));
        }
        let cause = || format!("peer '{name}' is still draining");
        is_late.then(|| Err(RefusalKind::Unavailable.because(cause(), "ask again to wait longer")))
    }
}
