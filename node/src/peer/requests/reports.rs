//! The cluster, as this peer sees it.

use std::collections::BTreeMap;

use dunlin_cluster::gossip::{Member, NoMoveReason, Role};
use dunlin_cluster::log::Segment;
use dunlin_cluster::wire::{FeedInfo, MoveNote, Pin};
use dunlin_protocol::FeedId;

use super::{Parts, queries};
use crate::peer::status::{ClusterStatus, FeedStatus, MoveStatus, PeerStatus};
use crate::peer::view::ClusterView;

/// Shares are gossiped as `f32`, whose nearest `f64` would print a tail of noise.
fn rounded(share: f32) -> f64 {
    (f64::from(share) * 1000.0).round() / 1000.0
}

fn peer_status(Member { record, alive, out_of_reach, .. }: &Member, view: &ClusterView) -> PeerStatus {
    let members = &view.membership.members;
    let unreached: Vec<_> = match record.id == view.me {
        true => members.values().filter(|other| !other.alive || other.is_link_silent).collect(),
        false => out_of_reach.iter().filter(|_| *alive).filter_map(|other| members.get(other)).collect(),
    };
    PeerStatus {
        name: record.name.clone(),
        address: record.address.to_string(),
        alive: *alive,
        load: if *alive { rounded(record.load.cpu) } else { 0.0 },
        queries: if *alive { record.inventory.queries() as usize } else { 0 },
        role: if record.role == Role::Node { "node" } else { "dispatcher" }.into(),
        cores: rounded(record.load.cores),
        memory: if *alive { rounded(record.load.memory) } else { 0.0 },
        lag: if *alive { record.lag.max(record.slow_lag) } else { 0 },
        draining: *alive && record.is_leaving(),
        out_of_reach: unreached.into_iter().map(|other| other.record.name.clone()).collect(),
    }
}

pub(super) fn cluster_status(infos: &BTreeMap<FeedId, FeedInfo>, context: Parts<'_>) -> ClusterStatus {
    let view = context.view;
    let mut peers: Vec<_> =
        view.membership.members.values().map(|member| peer_status(member, view)).collect();
    peers.sort_by(|a, b| (&a.name, !a.alive).cmp(&(&b.name, !b.alive)));
    let move_status = |note: &MoveNote| MoveStatus {
        ts: note.ts,
        from: note.from.map(|from| view.membership.name_of(from)),
        to: view.membership.name_of(note.to),
        queries: note.queries as usize,
        reason: note.reason.to_string(),
    };
    let status = |&feed: &FeedId| {
        Some(feed_status(feed, view.feeds.segment(feed)?, infos.get(&feed).copied(), context))
    };
    let mut feeds: Vec<_> = view.feeds.names.keys().filter_map(status).collect();
    feeds.sort_by_key(|feed| (feed.name != FeedId::MAIN_NAME, feed.name.clone()));
    ClusterStatus {
        peers,
        feeds,
        moves: context.placement.moves().map(move_status).collect(),
        warnings: warnings(context),
    }
}

fn feed_status(
    feed: FeedId,
    segment: &Segment,
    info: Option<FeedInfo>,
    Parts { view, intake, .. }: Parts<'_>,
) -> FeedStatus {
    let segments = view.feeds[feed].segments().len() as u64;
    let is_filled = |&keeper: &_| {
        view.membership
            .alive(keeper)
            .map(|peer| peer.replica_status(feed))
            .is_some_and(|status| status.filled && status.segments == segments)
    };
    let mut keepers: Vec<_> = segment.keepers.iter().map(|&keeper| view.membership.name_of(keeper)).collect();
    keepers.sort();
    FeedStatus {
        name: view.feeds.names[&feed].to_string(),
        writer: view.membership.name_of(segment.writer),
        protected: keepers.len() >= 3 && segment.keepers.iter().all(is_filled),
        keepers,
        spooled: intake.spooled_events(feed),
        start: info.map(|info| info.start),
        end: info.map(|info| info.commit),
        pinned_by: info.and_then(|info| match info.pinned_by? {
            Pin::Checkpoint(unit) => view.feeds.unit_name(unit),
            Pin::Relay(feed) => Some(format!("results for feed '{}'", view.feeds.names.get(&feed)?)),
        }),
    }
}

fn warnings(context: Parts<'_>) -> Vec<String> {
    let view = context.view;
    let mut warnings: Vec<_> = view.membership.refusals().cloned().collect();
    if view.feeds.writer(FeedId::MAIN).is_none() {
        warnings.push("this peer has not joined a cluster yet".into());
    } else {
        let cut_off = view.feeds.names.iter().filter(|(feed, _)| view.calls.is_cut_off(**feed));
        warnings.extend(cut_off.map(|(_, name)| {
                format!("this peer cannot reach the writer of feed '{name}': it spools events, and its results are tentative")
            }));
    }
    warnings.extend(context.tentative.warning());
    if let outdated @ 1.. = context.intake.outdated_events() {
        warnings.push(format!(
            "{outdated} events from this peer's spool reached no query, as their stream had been defined anew"
        ));
    }
    let mut names: Vec<_> = view.membership.living().map(|peer| &peer.name).collect();
    names.sort();
    let shared = names.chunk_by(|one, other| one == other).filter(|alike| alike.len() > 1);
    warnings.extend(shared.map(|alike| {
        format!("{} peers are called {}; restart them with different names", alike.len(), alike[0])
    }));
    let stuck = view.membership.living().filter(|peer| peer.stuck);
    warnings.extend(stuck.map(|peer| format!("the engine of peer {} makes no progress", peer.name)));
    for peer in view.membership.living() {
        warnings.extend(peer.no_move_reason.map(|no_move_reason| match no_move_reason {
            NoMoveReason::AllBusy => {
                format!("peer {} is overloaded, and no other node has room; add one", peer.name)
            }
            NoMoveReason::Indivisible => {
                format!("peer {} is overloaded by queries that are too large for any other node", peer.name)
            }
        }));
    }
    let full = view.membership.living().filter(|peer| peer.count_replicas(|status| status.full) > 0);
    warnings.extend(full.map(|peer| format!("peer {} has no room for more events", peer.name)));
    let disputed = context.catalog.disputed();
    warnings.extend(
        disputed
            .take(10)
            .map(|app| format!("app '{app}' was edited in two places at once, and one edit lost")),
    );
    let refused = view.feeds.main().refusals();
    warnings.extend(
        refused.take(10).map(|(app, reason)| format!("the last edit of app '{app}' was refused: {reason}")),
    );
    if view.membership.working().next().is_none() && view.feeds.live_units().next().is_some() {
        warnings.push("no node is alive to run the queries".into());
    }
    warnings.extend(queries::warnings(context));
    warnings
}
