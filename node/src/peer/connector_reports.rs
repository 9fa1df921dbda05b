//! The peer's side of the [connectors](crate::connect): which ones this node is to serve, and how all are doing.

use std::collections::BTreeMap;
use std::sync::Arc;

use dunlin_cluster::wire::{ConnectorReport, Message, Rejections, Traffic};
use dunlin_dispatcher::Feed;
use dunlin_protocol::{PeerId, UnitId, hash};

use super::Peer;
use super::request::Duty;

/// No message is reliable, so one that has not changed is repeated.
const REPEAT_MS: u64 = 3_000;

#[derive(Default)]
pub(super) struct ConnectorReports {
    by_peer: BTreeMap<PeerId, ConnectorReport>,
    repeat_at_ms: u64,
    duties: Vec<Duty>,
    /// A hash of the eras, the registries and the placement table that the duties follow from.
    duties_for: Option<u64>,
}

impl Peer {
    /// Spreads this peer's connector report, and returns the connectors that it owns.
    pub(super) fn post_connector_report(&mut self, connector_report: ConnectorReport) -> Vec<Duty> {
        let is_news = self.connector_reports.by_peer.get(&self.me) != Some(&connector_report);
        if is_news
            || (self.now.ms >= self.connector_reports.repeat_at_ms
                && connector_report != ConnectorReport::default())
        {
            self.connector_reports.repeat_at_ms = self.now.ms + REPEAT_MS;
            self.broadcast(&Message::ConnectorReport(connector_report.clone()));
            self.on_connector_report(self.me, connector_report);
        }
        let era_of = |feed| self.feed(feed).map_or(0, Feed::era);
        let feeds =
            self.feed_ids().into_iter().flat_map(|feed| [era_of(feed), self.registries.revision(feed)]);
        let sources = Some(feeds.fold(self.tables.placement.table.digest(), hash::mix));
        if self.connector_reports.duties_for != sources {
            let owned = self.ownership.owned.iter().filter(|(_, spec)| spec.is_connector());
            let duties = owned.filter_map(|(&id, _)| {
                Some(Duty { assignment: self.assignment(id)?, era: era_of(id.feed()) })
            });
            (self.connector_reports.duties, self.connector_reports.duties_for) = (duties.collect(), sources);
        }
        self.connector_reports.duties.clone()
    }

    pub(super) fn on_connector_report(&mut self, from: PeerId, connector_report: ConnectorReport) {
        self.connector_reports.by_peer.retain(|peer, _| self.membership.members.contains_key(peer));
        self.connector_reports.by_peer.insert(from, connector_report);
    }

    pub(super) fn traffic_of(&self, unit: UnitId, owner: PeerId) -> Option<&Traffic> {
        let connectors = &self.connector_reports.by_peer.get(&owner)?.connectors;
        connectors.iter().find(|(id, _)| *id == unit).map(|(_, traffic)| traffic)
    }

    /// What the living peers have rejected of the streams that a unit reads.
    pub(super) fn rejections_for(&self, unit: UnitId) -> Vec<(Arc<str>, Rejections)> {
        let reads = self.registries.unit(unit).map_or(&[][..], |unit| &unit.spec.reads);
        let living =
            self.connector_reports.by_peer.iter().filter(|(peer, _)| self.membership.alive(**peer).is_some());
        let mut totals = BTreeMap::<_, Rejections>::new();
        for (stream, seen) in living.flat_map(|(_, connector_report)| &connector_report.rejections) {
            if reads.iter().any(|read| read.stream == *stream && !read.clock_only) {
                let total = totals.entry(stream.clone()).or_default();
                (total.rows, total.last_cause) =
                    (total.rows.saturating_add(seen.rows), seen.last_cause.clone());
            }
        }
        totals.into_iter().collect()
    }
}
