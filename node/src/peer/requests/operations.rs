//! What operators do to a cluster: move, drain, forget, recover and stop.

use std::io;

use dunlin_cluster::gossip::{Member, PeerRecord};
use dunlin_cluster::wire::{Handover, Message};
use dunlin_dispatcher::unless_full;
use dunlin_protocol::{FeedId, PeerId, UnitId, UnitSpec};

use super::{Awaited, LONG_PATIENCE_MS, Outcome, refusal_for};
use crate::peer::Peer;
use crate::peer::request::{Recovery, Refusal, RefusalKind, Reply};

const MOVE_PATIENCE_MS: u64 = 70_000;
const ASK_AGAIN_MS: u64 = 300;
const SEE_STATUS: &str = "see `dunlin status`";

impl Peer {
    /// The one living or dead peer of this name or address.
    fn named(&self, name: &str, alive: bool) -> Result<&PeerRecord, Refusal> {
        let is_named = |member: &&Member| {
            let record = &member.record;
            record.name == name || record.address.to_string() == name || format!("{:?}", record.id) == name
        };
        let named: Vec<_> = self.membership.members.values().filter(is_named).collect();
        match named.iter().filter(|member| member.alive == alive).collect::<Vec<_>>()[..] {
            [member] => Ok(&member.record),
            [] if named.is_empty() => {
                Err(RefusalKind::NotFound.because(format!("there is no peer '{name}'"), SEE_STATUS))
            }
            [] if alive => {
                Err(RefusalKind::Conflict.because(format!("peer '{name}' is not alive"), SEE_STATUS))
            }
            [] => Err(RefusalKind::Conflict
                .because(format!("peer '{name}' is alive"), "drain it and stop it first")),
            ref several => {
                let ids: Vec<_> = several.iter().map(|member| format!("{:?}", member.record.id)).collect();
                let remedy = format!("name one by its identity: {}", ids.join(", "));
                Err(RefusalKind::Conflict.because(format!("several peers are called '{name}'"), remedy))
            }
        }
    }

    pub(super) fn dead_peer(&self, name: &str) -> Result<PeerId, Refusal> {
        self.named(name, false).map(|peer| peer.id)
    }

    /// The units of a query, or all of an app's. There is at least one.
    pub(super) fn units_named(&self, app: &str, query: Option<&str>) -> Result<Vec<UnitId>, Refusal> {
        let is_named = |spec: &UnitSpec| {
            query.is_none_or(|query| {
                spec.queries.iter().cloned().chain(spec.labels()).any(|name| *name == *query)
            })
        };
        let named = self.registries.units_of(app).filter(|(_, unit)| is_named(&unit.spec));
        let units: Vec<_> = named.map(|(id, _)| id).collect();
        let name = query.map_or_else(|| format!("in app '{app}'"), |query| format!("'{app}/{query}'"));
        let missing =
            RefusalKind::NotFound.because(format!("there is no query {name}"), "see `dunlin queries`");
        if units.is_empty() { Err(missing) } else { Ok(units) }
    }

    pub(super) fn unit_named(&self, app: &str, query: &str) -> Result<UnitId, Refusal> {
        match self.units_named(app, Some(query))?[..] {
            [only] => Ok(only),
            ref shards => Err(RefusalKind::Invalid.because(
                format!("query '{app}/{query}' runs as {} shards", shards.len()),
                format!("name one, from '{query}#0' to '{query}#{}'", shards.len() - 1),
            )),
        }
    }

    pub(super) fn begin_move(&self, app: &str, query: &str, node: &str) -> Result<Outcome, Refusal> {
        let unit = self.unit_named(app, query)?;
        Ok(Outcome::Waits(
            Awaited::Move { unit, to: self.named(node, true)?.id, ask_at_ms: 0 },
            MOVE_PATIENCE_MS,
        ))
    }

    pub(super) fn pursue_move(
        &mut self,
        unit: UnitId,
        to: PeerId,
        ask_at_ms: &mut u64,
        is_late: bool,
    ) -> Option<Result<Reply, Refusal>> {
        let (owner, name) = (self.claim_of(unit).map(|claim| claim.owner), self.membership.name_of(to));
        let refusal = if owner == Some(to) {
            return Some(Ok(Reply::Done));
        } else if self.registries.active_unit(unit).is_none() {
            RefusalKind::Conflict
                .because("the query is paused, has failed, or was removed", "see `dunlin queries`")
        } else if self.membership.willing().all(|node| node.id != to) {
            RefusalKind::Conflict
                .because(format!("peer '{name}' takes no queries"), "name a node that is not being drained")
        } else if self.membership.alive(to).is_some_and(|node| node.is_outdated) {
            RefusalKind::Conflict
                .because(format!("peer '{name}' runs an earlier release"), "upgrade it first")
        } else if self.calls.is_cut_off(unit.feed()) {
            refusal_for(None)
        } else if is_late {
            RefusalKind::Unavailable
                .because(format!("peer '{name}' did not catch up with the query in time"), SEE_STATUS)
        } else {
            if let Some(owner) = owner.filter(|_| self.now.ms >= *ask_at_ms) {
                *ask_at_ms = self.now.ms + ASK_AGAIN_MS;
                self.send(owner, Message::Handover(Handover::Move { unit, to }));
            }
            return None;
        };
        Some(Err(refusal))
    }

    pub(super) fn begin_drain(&self, name: &str) -> Result<Outcome, Refusal> {
        let node = self.named(name, true)?;
        self.check_successor(node)?;
        Ok(Outcome::Waits(Awaited::Drain { node: node.id, ask_at_ms: 0 }, LONG_PATIENCE_MS))
    }

    fn check_successor(&self, node: &PeerRecord) -> Result<(), Refusal> {
        let lacks_node =
            node.inventory.queries() > 0 && self.membership.willing().all(|other| other.id == node.id);
        if lacks_node || self.membership.living().all(|other| other.id == node.id || other.is_leaving()) {
            let cause = format!("no other peer could take over from '{}'", node.name);
            return Err(RefusalKind::Conflict.because(cause, "start another node first"));
        }
        if self.calls.is_cut_off(FeedId::MAIN) { Err(refusal_for(None)) } else { Ok(()) }
    }

    pub(super) fn pursue_drain(
        &mut self,
        id: PeerId,
        ask_at_ms: &mut u64,
        is_late: bool,
    ) -> Option<Result<Reply, Refusal>> {
        let name = self.membership.name_of(id);
        let Some(node) = self.membership.alive(id) else {
            return Some(Err(
                RefusalKind::Unavailable.because(format!("peer '{name}' has gone silent"), SEE_STATUS)
            ));
        };
        let is_relieved = self.feeds.0.keys().filter_map(|&feed| self.segment(feed)).all(|segment| {
            let has_spare = self
                .membership
                .living()
                .any(|peer| !peer.is_leaving() && !segment.keepers.contains(&peer.id));
            let must_stay_keeper = segment.keepers.len() > 2 && !has_spare;
            segment.writer != id && (must_stay_keeper || !segment.keepers.contains(&id))
        });
        if node.draining && node.inventory.queries() == 0 && node.spooled == 0 && is_relieved {
            return Some(Ok(Reply::Done));
        }
        if let Err(refusal) = self.check_successor(node) {
            return Some(Err(refusal));
        }
        if !node.draining && self.now.ms >= *ask_at_ms {
            *ask_at_ms = self.now.ms + ASK_AGAIN_MS;
            self.send(id, Message::Handover(Handover::Drain));
        }
        is_late.then(|| {
            Err(RefusalKind::Unavailable
                .because(format!("peer '{name}' is still draining"), "ask again to wait longer"))
        })
    }

    /// Whether a peer that was told to stop has handed over all that anyone can take.
    pub fn has_left(&self) -> bool {
        let has_work = |&feed: &FeedId| {
            let keepers = self.segment(feed).map_or(&[][..], |segment| &segment.keepers);
            let has_heir =
                self.membership.living().any(|peer| !peer.is_leaving() && keepers.contains(&peer.id));
            let owns_units =
                self.ownership.owned.range(feed.first_unit()..).next().is_some_and(|it| it.0.feed() == feed);
            let has_work = (self.writer(feed) == Some(self.me) && has_heir)
                || (owns_units && self.membership.willing().next().is_some())
                || !self.intakes[feed].spool.is_empty();
            !self.intakes[feed].is_idle() || has_work && !self.calls.is_cut_off(feed)
        };
        self.record.stopping && !self.feeds.0.keys().any(has_work)
    }

    /// Recovers every feed that this peer can. The end and the time that it tells are those of the first.
    pub(super) fn recover(&mut self, confirm: bool) -> io::Result<Result<Outcome, Refusal>> {
        let mut feeds = self.feed_ids();
        feeds.sort_by_key(|&feed| !self.calls.is_cut_off(feed));
        let plans = feeds.iter().filter_map(|&feed| Some((feed, self.plan_recovery(feed).ok()?)));
        let plans: Vec<_> = plans.collect();
        let mut recovery = match self.plan_recovery(plans.first().map_or(feeds[0], |&(feed, _)| feed)) {
            Ok(recovery) => Recovery { done: confirm, ..recovery },
            Err(refusal) => return Ok(Err(refusal)),
        };
        for (feed, mut plan) in plans {
            plan.lost.retain(|keeper| !recovery.lost.contains(keeper));
            recovery.lost.extend(plan.lost);
            if confirm && unless_full(self.feeds[feed].recover())?.is_none() {
                return Ok(Err(RefusalKind::Full.because("this peer's disk is full", "free some space")));
            }
        }
        Ok(Ok(Outcome::Done(Reply::Recovery(recovery))))
    }

    fn plan_recovery(&self, feed: FeedId) -> Result<Recovery, Refusal> {
        let conflict = |cause: &str, remedy: &str| RefusalKind::Conflict.because(cause, remedy);
        let end = self.feeds[feed].recoverable_end().map_err(|cause| {
            conflict(cause, "ask a keeper that `dunlin status` lists, or restore a backup")
        })?;
        let keepers = self.feeds[feed].segments().last().map_or(&[][..], |segment| &segment.keepers);
        let others = || keepers.iter().copied().filter(|&keeper| keeper != self.me);
        let segments = self.feeds[feed].segments().len() as u64;
        if !self.calls.is_cut_off(feed)
            || self.membership.living().any(|peer| peer.replica_status(feed).segments > segments)
        {
            return Err(conflict(
                "the feed has a writer, or is about to",
                "there is nothing to recover from",
            ));
        }
        if others().any(|keeper| self.membership.alive(keeper).is_some()) {
            return Err(conflict(
                "another keeper is alive, so the feed should resume by itself",
                "if it does not, stop that keeper first",
            ));
        }
        let lost = others().map(|keeper| self.membership.name_of(keeper)).collect();
        Ok(Recovery { lost, end, safe_until: self.feeds[feed].last_stamp(), done: false })
    }
}
