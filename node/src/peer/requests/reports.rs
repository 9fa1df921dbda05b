//! The cluster, its apps and its queries, as this peer sees them.

use std::collections::BTreeMap;

use dunlin_cluster::crdt::Edit;
use dunlin_cluster::gossip::{Member, NoMoveReason, Role};
use dunlin_cluster::log::Segment;
use dunlin_cluster::wire::{FeedInfo, MoveNote, Pin};
use dunlin_protocol::{FeedId, UnitId};

use crate::peer::Peer;
use crate::peer::status::{AppStatus, ClusterStatus, FeedStatus, MoveStatus, PeerStatus, QueryStatus};

/// Shares are gossiped as `f32`, whose nearest `f64` would print a tail of noise.
fn rounded(share: f32) -> f64 {
    (f64::from(share) * 1000.0).round() / 1000.0
}

fn peer_status(Member { record, alive }: &Member) -> PeerStatus {
    PeerStatus {
        name: record.name.clone(),
        address: record.address.to_string(),
        alive: *alive,
        load: if *alive { rounded(record.load.cpu) } else { 0.0 },
        queries: if *alive { record.inventory.queries() as usize } else { 0 },
        role: if record.role == Role::Node { "node" } else { "dispatcher" }.into(),
        cores: rounded(record.load.cores),
        memory: if *alive { rounded(record.load.memory) } else { 0.0 },
        lag: if *alive { record.lag } else { 0 },
        draining: *alive && record.is_leaving(),
    }
}

impl Peer {
    pub(super) fn cluster_status(&self, infos: &BTreeMap<FeedId, FeedInfo>) -> ClusterStatus {
        let mut peers: Vec<_> = self.membership.members.values().map(peer_status).collect();
        peers.sort_by(|a, b| (&a.name, !a.alive).cmp(&(&b.name, !b.alive)));
        let move_status = |note: &MoveNote| MoveStatus {
            ts: note.ts,
            from: note.from.map(|from| self.membership.name_of(from)),
            to: self.membership.name_of(note.to),
            queries: note.queries as usize,
            reason: note.reason.to_string(),
        };
        let status =
            |&feed: &FeedId| Some(self.feed_status(feed, self.segment(feed)?, infos.get(&feed).copied()));
        let mut feeds: Vec<_> = self.feeds.0.keys().filter_map(status).collect();
        feeds.sort_by_key(|feed| (feed.name != FeedId::MAIN_NAME, feed.name.clone()));
        ClusterStatus {
            peers,
            feeds,
            moves: self.offers.moves.iter().map(move_status).collect(),
            warnings: self.warnings(),
        }
    }

    fn feed_status(&self, feed: FeedId, segment: &Segment, info: Option<FeedInfo>) -> FeedStatus {
        let segments = self.feeds[feed].segments().len() as u64;
        let is_filled = |&keeper: &_| {
            self.membership
                .alive(keeper)
                .map(|peer| peer.replica_status(feed))
                .is_some_and(|replica_status| replica_status.filled && replica_status.segments == segments)
        };
        let mut keepers: Vec<_> =
            segment.keepers.iter().map(|&keeper| self.membership.name_of(keeper)).collect();
        keepers.sort();
        FeedStatus {
            name: self.feed_names[feed].to_string(),
            writer: self.membership.name_of(segment.writer),
            protected: keepers.len() >= 3 && segment.keepers.iter().all(is_filled),
            keepers,
            spooled: self.intakes[feed].spooled_events(),
            start: info.map(|info| info.start),
            end: info.map(|info| info.commit),
            pinned_by: info.and_then(|info| match info.pinned_by? {
                Pin::Checkpoint(unit) => self.unit_name(unit),
                Pin::Relay(feed) => Some(format!("results for feed '{}'", self.feed_names.0.get(&feed)?)),
            }),
        }
    }

    /// A unit goes by the name of its first query.
    pub(in crate::peer) fn unit_name(&self, id: UnitId) -> Option<String> {
        Some(format!(
            "{}/{}",
            self.registries.start_of(id)?.app,
            self.registries.unit(id)?.spec.labels().next()?
        ))
    }

    fn warnings(&self) -> Vec<String> {
        let mut warnings: Vec<_> = self.membership.refused.values().cloned().collect();
        if self.writer(FeedId::MAIN).is_none() {
            warnings.push("this peer has not joined a cluster yet".into());
        } else {
            let cut_off = self.feed_names.0.iter().filter(|(feed, _)| self.calls.is_cut_off(**feed));
            warnings.extend(cut_off.map(|(_, name)| {
                format!("this peer cannot reach the writer of feed '{name}': it spools events, and its results are tentative")
            }));
        }
        warnings.extend(self.tentative.warning());
        if let outdated @ 1.. = self.intakes.0.values().map(|intake| intake.outdated_events).sum::<usize>() {
            warnings.push(format!("{outdated} events from this peer's spool reached no query, as their stream had been defined anew"));
        }
        let mut names: Vec<_> = self.membership.living().map(|peer| &peer.name).collect();
        names.sort();
        let shared = names.chunk_by(|one, other| one == other).filter(|alike| alike.len() > 1);
        warnings.extend(shared.map(|alike| {
            format!("{} peers are called {}; restart them with different names", alike.len(), alike[0])
        }));
        let stuck = self.membership.living().filter(|peer| peer.stuck);
        warnings.extend(stuck.map(|peer| format!("the engine of peer {} makes no progress", peer.name)));
        for peer in self.membership.living() {
            warnings.extend(peer.no_move_reason.map(|no_move_reason| match no_move_reason {
                NoMoveReason::AllBusy => {
                    format!("peer {} is overloaded, and no other node has room; add one", peer.name)
                }
                NoMoveReason::Indivisible => format!(
                    "peer {} is overloaded by queries that are too large for any other node",
                    peer.name
                ),
            }));
        }
        let full = self
            .membership
            .living()
            .filter(|peer| peer.count_replicas(|replica_status| replica_status.full) > 0);
        warnings.extend(full.map(|peer| format!("peer {} has no room for more events", peer.name)));
        let disputed = self.tables.catalog.table.iter().filter(|(_, entry)| !entry.losers().is_empty());
        warnings.extend(
            disputed
                .take(10)
                .map(|(app, _)| format!("app '{app}' was edited in two places at once, and one edit lost")),
        );
        let refused =
            self.registries.main().apps().filter_map(|(app, state)| Some((app, state.refusal.as_ref()?)));
        warnings.extend(
            refused
                .take(10)
                .map(|(app, reason)| format!("the last edit of app '{app}' was refused: {reason}")),
        );
        if self.membership.working().next().is_none() && self.registries.live_units().next().is_some() {
            warnings.push("no node is alive to run the queries".into());
        }
        warnings
    }

    pub(super) fn query_statuses(&self, sizes: &BTreeMap<FeedId, BTreeMap<UnitId, u64>>) -> Vec<QueryStatus> {
        let mut statuses = Vec::new();
        let apps = self.registries.main().apps();
        for (app, (id, unit)) in
            apps.flat_map(|(app, _)| std::iter::repeat(app).zip(self.registries.units_of(app)))
        {
            let owner = self.claim_of(id).map(|claim| claim.owner);
            let worker = owner
                .and_then(|owner| self.membership.alive(owner))
                .filter(|peer| peer.role == Role::Node && !peer.stuck);
            let serves =
                worker.filter(|_| unit.spec.is_connector() && !unit.paused && unit.failure.is_none());
            let traffic = serves.and_then(|worker| self.traffic_of(id, worker.id));
            let trouble = traffic.and_then(|traffic| traffic.trouble.as_deref());
            let state = match (&unit.failure, owner, worker) {
                (Some(_), ..) => "failed",
                _ if unit.paused => "paused",
                _ if trouble.is_some() => "retrying",
                _ if serves.is_some() && !traffic.is_some_and(|traffic| traffic.has_connected) => "starting",
                (None, None, _) => "starting",
                (None, Some(_), None) => "orphaned",
                (None, Some(_), Some(_)) => "running",
            };
            statuses.extend(unit.spec.labels().map(|name| QueryStatus {
                app: app.clone(),
                name,
                owner: owner.map(|owner| self.membership.name_of(owner)),
                state: state.into(),
                lag: traffic.map(|traffic| traffic.lag).or(worker.map(|worker| worker.lag)).unwrap_or(0),
                bytes: sizes.get(&id.feed()).map(|sizes| sizes.get(&id).copied().unwrap_or(0)),
                reason: unit.failure.as_deref().or(trouble).map(str::to_owned),
                connector: traffic.map(|traffic| Box::new(traffic.into())),
            }));
        }
        statuses
    }

    pub(super) fn app_statuses(&self) -> Vec<AppStatus> {
        let text = |edit: &Edit| {
            edit.definition.as_ref().map_or_else(|| "-- removed".into(), |definition| definition.text.clone())
        };
        let mut statuses = Vec::new();
        for (name, entry) in self.tables.catalog.table.iter() {
            let Some(Edit { version, definition: Some(definition), .. }) = entry.winner() else { continue };
            let applied = self.registries.main().app(name).filter(|state| state.version >= *version);
            let reason = applied.and_then(|state| state.refusal.clone());
            let is_awaited = self.registries.0.values().any(|replica| replica.unreconciled.contains(name));
            let state = if reason.is_some() {
                "refused"
            } else if applied.is_none() || is_awaited {
                "pending"
            } else {
                "running"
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
}
