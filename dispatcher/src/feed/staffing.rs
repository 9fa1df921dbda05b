//! Who should keep and write the feed.
//!
//! The writer invites a future keeper to copy the log first, and calls the vote only once it keeps up. So a
//! change of keepers stops the feed for no longer than the vote takes.

use std::collections::BTreeMap;
use std::io;

use dunlin_cluster::gossip::Role;
use dunlin_cluster::log::Segment;
use dunlin_cluster::wire::Keeper;
use dunlin_protocol::{FeedId, PeerId};

use super::{Feed, View};

const KEEPERS: usize = 3;
/// A keeper that is back within this time keeps its replica status, which saves copying the log.
const REPLACE_AFTER_MS: u64 = 10_000;
/// A learner that is silent for this long is passed over for as long again.
const LEARNER_PATIENCE_MS: u64 = 5_000;
const HEARD_LATELY_MS: u64 = 1_000;
/// Time for gossip to show who writes what, before a feed is passed on in order to spread the writers.
const LEAST_TERM_MS: u64 = 3_000;

#[derive(Default)]
pub(super) struct Staffing {
    /// When each keeper was last seen alive.
    alive_at_ms: BTreeMap<PeerId, u64>,
    invited_at_ms: BTreeMap<PeerId, u64>,
    passed_over_until_ms: BTreeMap<PeerId, u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fitness {
    Fit,
    /// Stopping, or lately dead. It keeps its replica status, but cannot write.
    Away,
    Draining,
    Dead,
    Forgotten,
}

/// The writer and the keepers that there should be. `spares` are fit, and the best comes first.
fn plan(writer: PeerId, present: &[(PeerId, Fitness)], spares: &[PeerId]) -> Option<(PeerId, Vec<PeerId>)> {
    let those = |wanted: Fitness| present.iter().filter(move |(_, is)| *is == wanted).map(|&(peer, _)| peer);
    let mut keepers: Vec<_> = those(Fitness::Fit).chain(those(Fitness::Away)).collect();
    keepers.extend(spares.iter().take(KEEPERS.saturating_sub(keepers.len())));
    // Without a successor a keeper keeps its replica status, unless an operator frees it: by forgetting it, or by
    // draining one of two, who would otherwise stop the feed by leaving.
    let may_shrink = present.len() == 2 && those(Fitness::Fit).count() == 1;
    let unreplaced = those(Fitness::Draining).filter(|_| !may_shrink).chain(those(Fitness::Dead));
    keepers.extend(unreplaced.take(present.len().saturating_sub(keepers.len())));

    let is_fit = |peer: &PeerId| spares.contains(peer) || those(Fitness::Fit).any(|fit| fit == *peer);
    let fit = [writer].into_iter().chain(keepers.iter().copied()).find(is_fit);
    let writer = fit.or(keepers.contains(&writer).then_some(writer))?;
    keepers.sort();
    Some((writer, keepers))
}

/// A keeper that writes at least two feeds fewer than this peer. A peer passes on one feed at a time, and
/// never `main`.
fn relief(feed: FeedId, me: PeerId, present: &[(PeerId, Fitness)], view: View<'_>) -> Option<PeerId> {
    let writes = |peer: PeerId| {
        Some(view.members.get(&peer)?.record.count_replicas(|replica_status| replica_status.writes))
    };
    let is_spare = |other: &FeedId, keeper: PeerId| {
        *other != FeedId::MAIN
            && view.members.get(&keeper).is_some_and(|it| it.record.replica_status(*other).filled)
    };
    let fit = present.iter().filter(|(_, fitness)| *fitness == Fitness::Fit);
    let (least, keeper) = fit.filter_map(|&(keeper, _)| Some((writes(keeper)?, keeper))).min()?;
    let own =
        view.members.get(&me)?.record.replicas.iter().filter(|(_, replica_status)| replica_status.writes);
    let first = own.map(|(other, _)| *other).find(|other| is_spare(other, keeper))?;
    (first == feed && writes(me)? >= least + 2).then_some(keeper)
}

impl Feed {
    pub(super) fn staff(&mut self, view: View<'_>, segment: &Segment) -> io::Result<()> {
        let (now_ms, is_fresh) = (self.now.ms, self.is_fresh());
        let Some(writer) = &mut self.writer else { return Ok(()) };
        let has_served_a_while = now_ms >= writer.since_ms + LEAST_TERM_MS;
        let (staffing, followers) = (&mut writer.staffing, &writer.followers);
        let heard_at_ms = |peer: PeerId| followers.get(&peer).map_or(0, |follower| follower.heard_at_ms);
        let fitness = |&keeper: &PeerId| {
            let record = view.members.get(&keeper).filter(|member| member.alive).map(|member| &member.record);
            let alive_at_ms = staffing.alive_at_ms.entry(keeper).or_insert(now_ms);
            *alive_at_ms = if record.is_some() { now_ms } else { heard_at_ms(keeper).max(*alive_at_ms) };
            let fitness = match record {
                Some(record) if record.draining => Fitness::Draining,
                Some(record) if record.stopping => Fitness::Away,
                Some(_) => Fitness::Fit,
                None if view.main.has_forgotten(keeper) => Fitness::Forgotten,
                None if now_ms > *alive_at_ms + REPLACE_AFTER_MS => Fitness::Dead,
                None => Fitness::Away,
            };
            (keeper, fitness)
        };
        let present: Vec<_> = segment.keepers.iter().map(fitness).collect();

        staffing.passed_over_until_ms.retain(|_, until_ms| now_ms < *until_ms);
        let mut spares: Vec<_> = view
            .members
            .values()
            .filter(|m| m.alive && !m.record.is_leaving() && !m.record.replica_status(self.id).full)
            .map(|m| &m.record)
            .collect();
        spares.retain(|spare| {
            !segment.keepers.contains(&spare.id) && !staffing.passed_over_until_ms.contains_key(&spare.id)
        });
        spares.sort_by_key(|spare| {
            let is_new = !staffing.invited_at_ms.contains_key(&spare.id);
            (
                is_new,
                spare.role != Role::Dispatcher,
                spare.count_replicas(|replica_status| replica_status.keeps),
            )
        });
        let spares: Vec<_> = spares.iter().map(|spare| spare.id).collect();
        let Some((next_writer, keepers)) = plan(self.me, &present, &spares).filter(|_| is_fresh) else {
            return Ok(());
        };

        let is_settled = next_writer == self.me && keepers == segment.keepers && has_served_a_while;
        let next_writer =
            relief(self.id, self.me, &present, view).filter(|_| is_settled).unwrap_or(next_writer);

        let learners: Vec<_> =
            keepers.iter().copied().filter(|peer| !segment.keepers.contains(peer)).collect();
        staffing.invited_at_ms.retain(|peer, _| learners.contains(peer));
        for &learner in &learners {
            let since_ms = heard_at_ms(learner).max(*staffing.invited_at_ms.entry(learner).or_insert(now_ms));
            if now_ms > since_ms + LEARNER_PATIENCE_MS {
                staffing.passed_over_until_ms.insert(learner, now_ms + LEARNER_PATIENCE_MS);
            }
        }
        let keeps_up = |peer: &PeerId| {
            *peer == self.me
                || followers
                    .get(peer)
                    .is_some_and(|f| f.is_current && now_ms < f.heard_at_ms + HEARD_LATELY_MS)
        };
        let is_change = next_writer != self.me || !learners.is_empty() || keepers.len() != present.len();
        let is_ready = keeps_up(&next_writer)
            && learners.iter().all(keeps_up)
            && keepers.iter().filter(|peer| keeps_up(peer)).count() > keepers.len() / 2;
        if is_change && is_ready && self.replica.can_vote() {
            return self.propose(next_writer, keepers);
        }
        learners.into_iter().try_for_each(|learner| self.tell(learner, Keeper::Invite))
    }
}

#[cfg(test)]
mod tests {
    use super::Fitness::*;
    use super::*;

    /// Peer 1 writes, the keepers are numbered from 1, and the spares from 7.
    fn planned(present: &[Fitness], spares: u64) -> (u64, Vec<u64>) {
        let present: Vec<_> = (1..).map(PeerId).zip(present.iter().copied()).collect();
        let (writer, keepers) =
            plan(PeerId(1), &present, &Vec::from_iter((7..7 + spares).map(PeerId))).unwrap();
        (writer.0, keepers.iter().map(|keeper| keeper.0).collect())
    }

    #[test]
    fn a_feed_grows_to_three_keepers() {
        assert_eq!(planned(&[Fit], 1), (1, vec![1, 7]));
        assert_eq!(planned(&[Fit], 5), (1, vec![1, 7, 8]));
        assert_eq!(planned(&[Fit, Fit, Fit], 5), (1, vec![1, 2, 3]));
    }

    #[test]
    fn a_keeper_is_replaced_only_by_a_successor() {
        assert_eq!(planned(&[Fit, Fit, Away], 1), (1, vec![1, 2, 3]));
        assert_eq!(planned(&[Fit, Fit, Dead], 1), (1, vec![1, 2, 7]));
        assert_eq!(planned(&[Fit, Fit, Dead], 0), (1, vec![1, 2, 3]));
        assert_eq!(planned(&[Fit, Draining, Fit], 0), (1, vec![1, 2, 3]));
        assert_eq!(planned(&[Fit, Draining, Dead], 1), (1, vec![1, 2, 7]));
    }

    #[test]
    fn only_an_operator_shrinks_the_keepers() {
        assert_eq!(planned(&[Fit, Fit, Forgotten], 0), (1, vec![1, 2]));
        assert_eq!(planned(&[Draining, Fit], 0), (2, vec![2]));
        assert_eq!(planned(&[Draining, Away], 0), (1, vec![1, 2]));
    }

    #[test]
    fn a_writer_that_leaves_hands_over_if_it_can() {
        assert_eq!(planned(&[Away, Away, Fit], 0), (3, vec![1, 2, 3]));
        assert_eq!(planned(&[Draining, Fit, Fit], 1), (2, vec![2, 3, 7]));
        assert_eq!(planned(&[Draining], 0), (1, vec![1]));
    }
}
