//! The birth of a further feed: `main` records its first segment, and every peer begins it from that record.

use std::io;

use dunlin_cluster::gossip::Role;
use dunlin_cluster::log::{Opening, Segment};
use dunlin_cluster::wire::Call;
use dunlin_dispatcher::unless_full;
use dunlin_protocol::{ClusterId, FeedId};

use super::Feeds;
use crate::peer::calls::Purpose;
use crate::peer::effects::Effects;
use crate::peer::view::ClusterView;

const KEEPERS: usize = 3;

impl Feeds {
    /// Adds the feeds that `main` names, and begins those that it has opened.
    pub fn follow_main(&mut self, cluster: Option<ClusterId>) -> io::Result<()> {
        let revision = self.main().revision();
        if self.added_at != Some(revision) {
            let names = self.main().further_feeds();
            let added = unless_full(names.iter().try_for_each(|name| self.add(name).map(drop)))?;
            self.added_at = added.map(|()| revision);
        }
        let openings = self.registries[&FeedId::MAIN].state.feeds();
        for (id, log) in self.logs.iter_mut().skip(1) {
            if let Some(opening) = openings.get(id).filter(|opening| Some(opening.cluster) == cluster) {
                unless_full(log.begin_with(&opening.first))?;
            }
        }
        Ok(())
    }
}

/// Asks `main` to open the feeds that it has not. That is for its writer to do, and for a peer that `has_spooled`
/// events of such a feed: those have been promised a place, even if the app that they were for has gone.
pub(in crate::peer) fn request_openings(
    view: &ClusterView,
    has_spooled: impl Fn(FeedId) -> bool,
    effects: &mut Effects,
) {
    let (feeds, mut planned) = (&view.feeds, Vec::new());
    for (&id, name) in feeds.names.iter().skip(1).filter(|(id, _)| !feeds.main().feeds().contains_key(id)) {
        if !(feeds[FeedId::MAIN].is_writer() || has_spooled(id))
            || view.calls.is_open(FeedId::MAIN, Purpose::Open(id))
        {
            continue;
        }
        // After a recovery `main` may have forgotten a feed that goes on.
        let first = feeds[id].segments().first().cloned().or_else(|| first_segment(view, &planned));
        if let Some((first, cluster)) = first.zip(view.record().cluster) {
            planned.push(first.clone());
            effects.call(
                FeedId::MAIN,
                Purpose::Open(id),
                Call::Open(Opening { name: name.clone(), cluster, first }),
            );
        }
    }
}

/// Has the feed written and kept by those who write and keep the fewest, and by no fewer than keep `main`.
fn first_segment(view: &ClusterView, planned: &[Segment]) -> Option<Segment> {
    let mut peers: Vec<_> = view.membership.living().filter(|peer| !peer.is_leaving()).collect();
    let writer = peers.iter().min_by_key(|peer| {
        let more = planned.iter().filter(|segment| segment.writer == peer.id).count();
        (peer.count_replicas(|status| status.writes) + more, peer.role != Role::Dispatcher)
    })?;
    let writer = writer.id;
    peers.sort_by_key(|peer| {
        let more = planned.iter().filter(|segment| segment.keepers.contains(&peer.id)).count();
        (peer.id != writer, peer.role != Role::Dispatcher, peer.count_replicas(|status| status.keeps) + more)
    });
    let of_main = &view.feeds.segment(FeedId::MAIN)?.keepers;
    let absent = of_main.iter().filter(|&&keeper| peers.iter().all(|peer| peer.id != keeper));
    let mut keepers: Vec<_> = peers.iter().map(|peer| peer.id).chain(absent.copied()).take(KEEPERS).collect();
    keepers.sort();
    Some(Segment::new(0, writer, keepers))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::peer::effects::Effect;
    use crate::peer::fixture::{self, node};

    #[test]
    fn feeds_that_open_together_get_different_writers() {
        let (mut view, mut effects) = (fixture::view(&[node(1), node(2)]), Effects::default());
        for name in ["a", "b", "c"] {
            view.feeds.add(&name.into()).unwrap();
        }
        request_openings(&view, |_| true, &mut effects);
        let writer = |effect| match effect {
            Effect::Call { call: Call::Open(opening), .. } if opening.first.keepers.len() == 3 => {
                opening.first.writer
            }
            other => panic!("{other:?}"),
        };
        assert_eq!(effects.map(writer).collect::<BTreeSet<_>>().len(), 3);
    }
}
