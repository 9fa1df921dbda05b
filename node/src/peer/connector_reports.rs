//! The peer's side of the [connectors](crate::connect): which ones this node is to serve, and how all are doing.

use std::collections::BTreeMap;
use std::sync::Arc;

use dunlin_cluster::wire::{ConnectorReport, Message, Rejections, Traffic};
use dunlin_protocol::{PeerId, UnitId};

use super::effects::{Effect, Effects};
use super::placement::Placement;
use super::request::Duty;
use super::view::ClusterView;

/// No message is reliable, so one that has not changed is repeated.
const REPEAT_MS: u64 = 3_000;

#[derive(Default)]
pub(super) struct ConnectorReports {
    by_peer: BTreeMap<PeerId, ConnectorReport>,
    repeat_at_ms: u64,
}

impl ConnectorReports {
    /// Spreads this peer's own report.
    pub fn post(&mut self, report: ConnectorReport, view: &ClusterView, effects: &mut Effects) {
        let is_news = self.by_peer.get(&view.me) != Some(&report);
        if is_news || (view.now.ms >= self.repeat_at_ms && report != ConnectorReport::default()) {
            self.repeat_at_ms = view.now.ms + REPEAT_MS;
            effects.push(Effect::Broadcast(Message::ConnectorReport(report.clone())));
            self.hear(view.me, report, view);
        }
    }

    pub fn hear(&mut self, from: PeerId, report: ConnectorReport, view: &ClusterView) {
        self.by_peer.retain(|peer, _| view.membership.members.contains_key(peer));
        self.by_peer.insert(from, report);
    }

    /// The connectors that this node owns.
    pub fn duties(&self, placement: &Placement, view: &ClusterView) -> Vec<Duty> {
        let is_short = view.membership.living().any(|peer| peer.count_replicas(|status| status.full) > 0);
        let duty = |id: UnitId| {
            let (feed, assignment) = (id.feed(), view.feeds.assignment(id)?);
            let crowd = if is_short { 0 } else { view.feeds.registry(feed)?.connector_count() as u64 };
            Some(Duty {
                cluster: view.record().cluster?,
                assignment,
                era: view.feeds[feed].era(),
                commit: view.calls.known_commit(feed),
                crowd,
            })
        };
        placement.connectors().filter_map(duty).collect()
    }

    pub fn traffic_of(&self, unit: UnitId, owner: PeerId) -> Option<&Traffic> {
        let connectors = &self.by_peer.get(&owner)?.connectors;
        connectors.binary_search_by_key(&unit, |&(id, _)| id).ok().map(|at| &connectors[at].1)
    }

    /// What the living peers have rejected of the streams that a unit reads.
    pub fn rejections_for(&self, unit: UnitId, view: &ClusterView) -> Vec<(Arc<str>, Rejections)> {
        let reads = view.feeds.unit(unit).map_or(&[][..], |unit| &unit.spec.reads);
        let living = self.by_peer.iter().filter(|(peer, _)| view.membership.alive(**peer).is_some());
        let mut totals = BTreeMap::<_, Rejections>::new();
        for (stream, seen) in living.flat_map(|(_, report)| &report.rejections) {
            if reads.iter().any(|read| read.stream == *stream && !read.clock_only) {
                let total = totals.entry(stream.clone()).or_default();
                (total.rows, total.last_cause) =
                    (total.rows.saturating_add(seen.rows), seen.last_cause.clone());
            }
        }
        totals.into_iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::peer::fixture::{self, node};

    #[test]
    fn rejections_are_summed_over_the_living_peers() {
        let (mut view, mut reports) =
            (fixture::view(&[node(1), node(2), node(3)]), ConnectorReports::default());
        let unit = fixture::start_units(&mut view, 1)[0];
        for (peer, stream) in [(1, "In"), (2, "In"), (3, "Other")] {
            let rejections = vec![(stream.into(), Rejections { rows: peer, last_cause: "bad".into() })];
            reports.hear(PeerId(peer), ConnectorReport { connectors: Vec::new(), rejections }, &view);
        }
        assert_eq!(reports.rejections_for(unit, &view)[0].1.rows, 3);
        fixture::gossip(&mut view, &[node(1), node(3)]);
        assert_eq!(reports.rejections_for(unit, &view)[0].1.rows, 1);
    }
}
