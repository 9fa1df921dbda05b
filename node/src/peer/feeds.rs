//! The feeds that this peer has a part in. That is all of them, if only as one who knows where to ask.

use std::collections::BTreeMap;
use std::io;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use dunlin_cluster::gossip::{ReplicaStatus, Role};
use dunlin_cluster::log::{Opening, Segment};
use dunlin_cluster::wire::{Answer, Call, Denial};
use dunlin_dispatcher::{Feed, FeedConfig, PrefixedDisk, View, unless_full};
use dunlin_protocol::{FeedId, Offset, PeerId};

use super::calls::Purpose;
use super::{Peer, intake, registry};
use crate::runner::Command;

const KEEPERS: usize = 3;

/// One for each feed of [`Peer::feed_ids`]. None is ever taken away, so indexing by one of those cannot fail.
pub(super) struct ByFeed<T>(pub BTreeMap<FeedId, T>);

impl<T> Default for ByFeed<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> Index<FeedId> for ByFeed<T> {
    type Output = T;

    fn index(&self, feed: FeedId) -> &T {
        &self.0[&feed]
    }
}

impl<T> IndexMut<FeedId> for ByFeed<T> {
    fn index_mut(&mut self, feed: FeedId) -> &mut T {
        self.0.get_mut(&feed).expect("a feed is added to every table at once")
    }
}

impl Peer {
    /// `main` comes first.
    pub fn feed_ids(&self) -> Vec<FeedId> {
        self.feeds.0.keys().copied().collect()
    }

    pub fn feed_names(&self) -> BTreeMap<FeedId, Arc<str>> {
        self.feed_names.0.clone()
    }

    pub fn feed(&self, id: FeedId) -> Option<&Feed> {
        self.feeds.0.get(&id)
    }

    pub(super) fn segment(&self, feed: FeedId) -> Option<&Segment> {
        self.feeds[feed].segments().last()
    }

    pub(super) fn writer(&self, feed: FeedId) -> Option<PeerId> {
        self.segment(feed).map(|segment| segment.writer)
    }

    /// Whether an operator has given this peer up, in the recovery of any feed.
    pub(super) fn has_lost(&self, peer: PeerId) -> bool {
        self.feeds.0.values().any(|feed| feed.has_lost(peer))
    }

    pub(super) fn viewed(&mut self, feed: FeedId) -> (&mut Feed, View<'_>) {
        let (members, placement) = (&self.membership.members, &self.tables.placement.table);
        (&mut self.feeds[feed], View { members, placement, main: self.registries.main() })
    }

    pub(super) fn replica_status(&self, id: FeedId) -> ReplicaStatus {
        let feed = &self.feeds[id];
        ReplicaStatus {
            segments: feed.segments().len() as u64,
            revision: self.registries[id].state.revision(),
            writes: self.writer(id) == Some(self.me),
            keeps: feed.is_keeper(),
            filled: feed.is_filled(),
            full: !feed.has_room(),
        }
    }

    /// Opens its files, unless they are open.
    pub(super) fn add_feed(&mut self, name: &Arc<str>) -> io::Result<FeedId> {
        let id = FeedId::of(name);
        if self.feed(id).is_some() {
            return Ok(id);
        }
        let (disk, config) = (PrefixedDisk::of(&self.disk, name), &self.config);
        let config = FeedConfig {
            retain_bytes: config.retain_bytes,
            max_bytes: config.max_log_bytes,
            reserve_bytes: config.reserve_bytes,
        };
        let feed = Feed::open(id, self.me, disk.clone(), config, self.now, self.rng.u64(..))?;
        let (era, registry) = (feed.era(), feed.registry().clone());
        self.intakes.0.insert(id, intake::Intake::open(disk, self.rng.u64(..))?);
        self.feeds.0.insert(id, feed);
        self.feed_names.0.insert(id, name.clone());
        self.registries.0.insert(id, registry::Replica::new(era));
        self.calls.add_feed(id, self.now.ms);
        self.command(Command::Reset(id, era));
        self.replace_registry(id, registry);
        Ok(id)
    }

    /// Follows `main` in which feeds there are, and asks it to open those that are wanted.
    pub(super) fn open_feeds(&mut self) -> io::Result<()> {
        let revision = self.registries.main().revision();
        if self.feeds_known_at != Some(revision) {
            let names = self.registries.main().further_feeds();
            let added = unless_full(names.iter().try_for_each(|name| self.add_feed(name).map(drop)))?;
            self.feeds_known_at = added.map(|()| revision);
        }
        let mut unopened = Vec::new();
        for id in self.feed_ids().into_iter().skip(1) {
            match self.registries.main().feeds().get(&id) {
                Some(opening) if Some(opening.cluster) == self.record.cluster => {
                    unless_full(self.feeds[id].begin_with(&opening.first))?;
                }
                Some(_) => {}
                // A spool has been promised a place, even if the app that it was for has gone.
                None if self.feeds[FeedId::MAIN].is_writer() || !self.intakes[id].spool.is_empty() => {
                    unopened.extend((!self.calls.is_open(FeedId::MAIN, Purpose::Open(id))).then_some(id))
                }
                None => {}
            }
        }
        let mut planned = Vec::new();
        for id in unopened {
            // After a recovery `main` may have forgotten a feed that goes on.
            let first = self.feeds[id].segments().first().cloned().or_else(|| self.first_segment(&planned));
            if let Some((first, cluster)) = first.zip(self.record.cluster) {
                planned.push(first.clone());
                let opening = Opening { name: self.feed_names[id].clone(), cluster, first };
                self.call(FeedId::MAIN, Purpose::Open(id), Call::Open(opening), false);
            }
        }
        Ok(())
    }

    /// Has the feed written and kept by those who write and keep the fewest, and by no fewer than keep `main`.
    fn first_segment(&self, planned: &[Segment]) -> Option<Segment> {
        let mut peers: Vec<_> = self.membership.living().filter(|peer| !peer.is_leaving()).collect();
        let writer = peers.iter().min_by_key(|peer| {
            let more = planned.iter().filter(|segment| segment.writer == peer.id).count();
            (
                peer.count_replicas(|replica_status| replica_status.writes) + more,
                peer.role != Role::Dispatcher,
            )
        })?;
        let writer = writer.id;
        peers.sort_by_key(|peer| {
            let more = planned.iter().filter(|segment| segment.keepers.contains(&peer.id)).count();
            (
                peer.id != writer,
                peer.role != Role::Dispatcher,
                peer.count_replicas(|replica_status| replica_status.keeps) + more,
            )
        });
        let absent =
            self.segment(FeedId::MAIN)?.keepers.iter().filter(|&&it| peers.iter().all(|peer| peer.id != it));
        let mut keepers: Vec<_> =
            peers.iter().map(|peer| peer.id).chain(absent.copied()).take(KEEPERS).collect();
        keepers.sort();
        Some(Segment::new(0, writer, keepers))
    }

    /// As a writer, offers other feeds the results that are for their streams, one call at a time.
    pub(super) fn relay(&mut self, from: FeedId) -> io::Result<()> {
        for to in self.feeds[from].relay_targets() {
            // An app's sinks there must start before its first results arrive.
            if self.feed(to).is_some()
                && (to == FeedId::MAIN || self.registries[to].unreconciled.is_empty())
                && !self.relaying.contains_key(&(from, to))
                && let Some((records, through)) = self.feeds[from].pending_for(to)?
            {
                self.relaying.insert((from, to), (self.feeds[from].era(), through));
                self.call(to, Purpose::Relay(from), Call::Relay(records), false);
            }
        }
        Ok(())
    }

    pub(super) fn on_relay_answered(
        &mut self,
        (from, to): (FeedId, FeedId),
        answer: &Result<Answer, Denial>,
    ) -> io::Result<()> {
        match (self.relaying.remove(&(from, to)), answer) {
            (Some((era, through)), Ok(Answer::Done)) if era == self.feeds[from].era() => {
                self.feeds[from].note_delivered(to, through)
            }
            _ => Ok(()),
        }
    }
}

/// By source and destination: the source's era, and the offset that the open call goes up to.
pub(super) type Relaying = BTreeMap<(FeedId, FeedId), (u64, Offset)>;
