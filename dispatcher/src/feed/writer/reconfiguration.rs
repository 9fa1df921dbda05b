//! Decides who should keep and write the feed next.
//!
//! The writer first invites a future keeper to copy the log as a *learner*, and calls the vote only once that keeps
//! up. So a change of keepers stops the feed for no longer than the vote takes.

use std::collections::BTreeMap;

use dunlin_cluster::gossip::{PeerRecord, Role};
use dunlin_cluster::wire::Keeper;
use dunlin_protocol::{FeedId, PeerId};

use super::replication::Replication;
use crate::feed::View;
use crate::feed::context::Context;

const KEEPERS: usize = 3;
/// A keeper that is back, or has room again, within this time stays one, which saves copying the log.
const REPLACE_AFTER_MS: u64 = 10_000;
/// A log at its limit is full on all keepers alike, and gossip shows that within this time.
const FULL_AFTER_MS: u64 = 1_000;
/// A learner that is silent for this long is passed over for as long again.
const LEARNER_PATIENCE_MS: u64 = 5_000;
/// Time for gossip to show who writes what, before a feed is passed on in order to spread the writers.
const LEAST_TERM_MS: u64 = 3_000;

/// The peers of the next segment.
#[derive(Debug, PartialEq)]
pub(in crate::feed) struct Proposal {
    pub writer: PeerId,
    pub keepers: Vec<PeerId>,
}

#[derive(Default)]
pub(super) struct Reconfiguration {
    since_ms: u64,
    /// When each keeper was last seen alive.
    alive_at_ms: BTreeMap<PeerId, u64>,
    full_since_ms: BTreeMap<PeerId, u64>,
    invited_at_ms: BTreeMap<PeerId, u64>,
    passed_over_until_ms: BTreeMap<PeerId, u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fitness {
    Fit,
    /// It has no room for inputs. It stays a keeper, and writes only if no other can do better.
    Full,
    /// Stopping, or lately dead. It stays a keeper, but cannot write.
    Away,
    Draining,
    /// Dead or full for so long that it is replaced, if there is a spare peer.
    Dead,
    Forgotten,
}

/// The writer and the keepers that there should be. `spares` are fit, and the best comes first.
fn choose(writer: PeerId, present: &[(PeerId, Fitness)], spares: &[PeerId]) -> Option<Proposal> {
    let those = |wanted: Fitness| present.iter().filter(move |(_, is)| *is == wanted).map(|&(peer, _)| peer);
    let mut keepers: Vec<_> =
        [Fitness::Fit, Fitness::Full, Fitness::Away].into_iter().flat_map(those).collect();
    keepers.extend(spares.iter().take(KEEPERS.saturating_sub(keepers.len())));
    // Without a successor a keeper stays one, unless an operator frees it: by forgetting it, or by draining one of
    // two, who would otherwise stop the feed by leaving.
    let may_shrink = present.len() == 2 && those(Fitness::Fit).chain(those(Fitness::Full)).count() == 1;
    let unreplaced = those(Fitness::Draining).filter(|_| !may_shrink).chain(those(Fitness::Dead));
    keepers.extend(unreplaced.take(present.len().saturating_sub(keepers.len())));

    let is_fit = |peer: &PeerId| spares.contains(peer) || present.contains(&(*peer, Fitness::Fit));
    let is_full = |peer: &PeerId| present.contains(&(*peer, Fitness::Full));
    // Unless a majority has room, another writer would have to refuse inputs too.
    let has_majority_room = keepers.iter().filter(|peer| is_fit(peer)).count() > keepers.len() / 2;
    let stays = is_fit(&writer) || (is_full(&writer) && !has_majority_room);
    let successor = keepers.iter().copied().find(is_fit).or_else(|| keepers.iter().copied().find(is_full));
    let writer = if stays { writer } else { successor.or(keepers.contains(&writer).then_some(writer))? };
    keepers.sort();
    Some(Proposal { writer, keepers })
}

/// A keeper that writes at least two feeds fewer than this peer. A peer passes on one feed at a time, and
/// never `main`.
fn less_busy_keeper(cx: &Context, present: &[(PeerId, Fitness)], view: View<'_>) -> Option<PeerId> {
    let writes = |peer: PeerId| Some(view.alive(peer)?.count_replicas(|status| status.writes));
    let fit = present.iter().filter(|(_, fitness)| *fitness == Fitness::Fit);
    let (least, keeper) = fit.filter_map(|&(keeper, _)| Some((writes(keeper)?, keeper))).min()?;
    let can_take =
        |feed| feed != FeedId::MAIN && view.alive(keeper).is_some_and(|it| it.replica_status(feed).filled);
    let own = view.alive(cx.me)?.replicas.iter().filter(|(_, status)| status.writes);
    let first = own.map(|(&feed, _)| feed).find(|&feed| can_take(feed))?;
    (first == cx.feed && writes(cx.me)? >= least + 2).then_some(keeper)
}

impl Reconfiguration {
    pub fn new(now_ms: u64) -> Self {
        Self { since_ms: now_ms, ..Self::default() }
    }

    /// Invites the learners that a change needs, and returns the change once all are ready for it.
    pub fn plan(&mut self, cx: &mut Context, replication: &Replication, view: View<'_>) -> Option<Proposal> {
        let fitness = |&keeper: &PeerId| (keeper, self.fitness(cx, keeper, replication, view));
        let present: Vec<_> = cx.keepers().iter().map(fitness).collect();
        let spares = self.spares(cx, view);
        let mut next = choose(cx.me, &present, &spares).filter(|_| replication.has_majority(cx))?;
        if next.writer == cx.me && next.keepers == cx.keepers() && cx.now.ms >= self.since_ms + LEAST_TERM_MS
        {
            next.writer = less_busy_keeper(cx, &present, view).unwrap_or(cx.me);
        }

        let learners: Vec<_> = next.keepers.iter().copied().filter(|it| !cx.keepers().contains(it)).collect();
        self.note_learners(&learners, replication, cx.now.ms);
        let keeps_up = |peer: &PeerId| replication.keeps_up(cx, *peer);
        let is_change = next.writer != cx.me || !learners.is_empty() || next.keepers.len() != present.len();
        let is_ready = keeps_up(&next.writer)
            && learners.iter().all(keeps_up)
            && next.keepers.iter().filter(|peer| keeps_up(peer)).count() > next.keepers.len() / 2;
        if is_change && is_ready && cx.replica.can_vote() {
            return Some(next);
        }
        learners.into_iter().for_each(|learner| cx.tell(learner, Keeper::Invite));
        None
    }

    fn fitness(
        &mut self,
        cx: &Context,
        keeper: PeerId,
        replication: &Replication,
        view: View<'_>,
    ) -> Fitness {
        let (now_ms, record) = (cx.now.ms, view.alive(keeper));
        let alive_at_ms = self.alive_at_ms.entry(keeper).or_insert(now_ms);
        *alive_at_ms =
            if record.is_some() { now_ms } else { replication.heard_at_ms(keeper).max(*alive_at_ms) };
        let is_full = |peer: PeerId| view.alive(peer).is_some_and(|it| it.replica_status(cx.feed).full);
        if !is_full(keeper) {
            self.full_since_ms.remove(&keeper);
        }
        let full_ms = is_full(keeper).then(|| now_ms - *self.full_since_ms.entry(keeper).or_insert(now_ms));
        match (record, full_ms) {
            (Some(record), _) if record.draining => Fitness::Draining,
            (Some(record), _) if record.stopping => Fitness::Away,
            // If the writer is full too, the log is probably at its limit, and would be on a new keeper as well.
            (_, Some(full_ms)) if full_ms > REPLACE_AFTER_MS && !is_full(cx.me) => Fitness::Dead,
            (_, Some(full_ms)) if full_ms >= FULL_AFTER_MS || keeper != cx.me => Fitness::Full,
            (Some(_), _) => Fitness::Fit,
            (None, _) if view.main.has_forgotten(keeper) => Fitness::Forgotten,
            (None, _) if now_ms > *alive_at_ms + REPLACE_AFTER_MS => Fitness::Dead,
            (None, _) => Fitness::Away,
        }
    }

    /// The peers that could become keepers: first those already invited, then dispatchers, then the least used.
    fn spares(&mut self, cx: &Context, view: View<'_>) -> Vec<PeerId> {
        self.passed_over_until_ms.retain(|_, until_ms| cx.now.ms < *until_ms);
        let is_spare = |peer: &&PeerRecord| {
            !peer.is_leaving()
                && !peer.replica_status(cx.feed).full
                && !cx.keepers().contains(&peer.id)
                && !self.passed_over_until_ms.contains_key(&peer.id)
        };
        let mut spares: Vec<_> =
            view.members.keys().filter_map(|&id| view.alive(id)).filter(is_spare).collect();
        spares.sort_by_key(|spare| {
            let is_new = !self.invited_at_ms.contains_key(&spare.id);
            (is_new, spare.role != Role::Dispatcher, spare.count_replicas(|status| status.keeps))
        });
        spares.iter().map(|spare| spare.id).collect()
    }

    fn note_learners(&mut self, learners: &[PeerId], replication: &Replication, now_ms: u64) {
        self.invited_at_ms.retain(|peer, _| learners.contains(peer));
        for &learner in learners {
            let invited_at_ms = *self.invited_at_ms.entry(learner).or_insert(now_ms);
            if now_ms > replication.heard_at_ms(learner).max(invited_at_ms) + LEARNER_PATIENCE_MS {
                self.passed_over_until_ms.insert(learner, now_ms + LEARNER_PATIENCE_MS);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Fitness::*;
    use super::*;
    use crate::feed::testing::{Gossip, context, receipt, told};

    /// Peer 1 writes, the keepers are numbered from 1, and the spares from 7.
    fn planned(present: &[Fitness], spares: u64) -> (u64, Vec<u64>) {
        let present: Vec<_> = (1..).map(PeerId).zip(present.iter().copied()).collect();
        let Proposal { writer, keepers } =
            choose(PeerId(1), &present, &Vec::from_iter((7..7 + spares).map(PeerId))).unwrap();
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

    #[test]
    fn a_full_writer_hands_over_only_to_a_majority_with_room() {
        assert_eq!(planned(&[Full, Fit, Fit], 1), (2, vec![1, 2, 3]));
        assert_eq!(planned(&[Full, Full, Fit], 1), (1, vec![1, 2, 3]));
        assert_eq!(planned(&[Full, Fit], 0), (1, vec![1, 2]));
        assert_eq!(planned(&[Draining, Full, Full], 0), (2, vec![1, 2, 3]));
    }

    #[test]
    fn a_keeper_that_stays_full_is_replaced_once_the_learner_keeps_up() {
        let (mut cx, mut gossip) = (context(1), Gossip::of(4));
        let (mut reconfiguration, mut replication) = (Reconfiguration::new(0), Replication::default());
        gossip.member(3).record.replicas.entry(cx.feed).or_default().full = true;
        let mut plan_after = |cx: &mut Context, wait_ms, heard: &[u64]| {
            cx.now.ms += wait_ms;
            heard.iter().for_each(|&peer| replication.on_receipt(cx, PeerId(peer), receipt(0)));
            replication.send(cx).unwrap();
            let keepers = reconfiguration.plan(cx, &replication, gossip.view()).map(|it| it.keepers);
            (told(cx).contains(&(4, Keeper::Invite)), keepers)
        };
        assert_eq!(plan_after(&mut cx, 0, &[2, 3]), (false, None));
        assert_eq!(plan_after(&mut cx, REPLACE_AFTER_MS, &[2, 3]), (false, None));
        assert_eq!(plan_after(&mut cx, 1, &[2, 3]), (true, None));
        assert_eq!(plan_after(&mut cx, 1, &[2, 3, 4]), (true, None));
        assert_eq!(plan_after(&mut cx, 1, &[2, 3, 4]), (false, Some([1, 2, 4].map(PeerId).into())));
    }
}
