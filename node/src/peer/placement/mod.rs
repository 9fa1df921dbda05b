//! Who runs each unit, and this node's share in deciding that.
//!
//! The placement table holds one claim for each unit, and the highest wins. A node only ever claims for itself, once it
//! has run the unit as a [candidate](ownership) beside the owner. It becomes one by taking an [offer](offers), which
//! [balancing] decides on, or by [adopting](adoption) a unit that nobody runs. What it cannot run it [declines], and
//! gives up its claim. What it holds goes to the runners' [lanes].
//!
//! None of this needs agreement: any number of nodes may run a unit at once, and the feed's writer keeps each result once.

mod adoption;
mod balancing;
mod declines;
mod lanes;
mod offers;
mod ownership;
#[cfg(test)]
mod tests;

use std::io;
use std::sync::Arc;

use adoption::Adoption;
use balancing::Balancing;
use declines::Declines;
use dunlin_cluster::crdt::{self, Claim, Sync};
use dunlin_cluster::gossip::PeerRecord;
use dunlin_cluster::wire::{Message, MoveNote, Reason};
use dunlin_dispatcher::{Disk, Router};
use dunlin_protocol::{FeedId, PeerId, UnitId, UnitSpec};
use lanes::Lanes;
use offers::Offers;
use ownership::{Candidacy, NOBODY, Ownership};

use super::effects::{Effect, Effects};
use super::table::StoredTable;
use super::view::ClusterView;
use crate::runner::{Activity, Decline, Lane};
use crate::sharing::Sharing;

pub(super) struct Placement {
    claims: StoredTable<UnitId, Claim>,
    router: Router,
    ownership: Ownership,
    lanes: Lanes,
    declines: Declines,
    adoption: Adoption,
    offers: Offers,
    balancing: Balancing,
    /// Units that this node has a claim to, and has declined.
    to_disown: Vec<UnitId>,
}

impl Placement {
    pub fn open(disk: &Arc<dyn Disk>, view: &ClusterView, mut rng: fastrand::Rng) -> io::Result<Self> {
        Ok(Self {
            claims: StoredTable::open(disk, "placement", rng.fork())?,
            router: Router::default(),
            ownership: Ownership::default(),
            lanes: Lanes::new(view.config.slow_lanes.get(), view.now.ms),
            declines: Declines::default(),
            adoption: Adoption::new(view.now.ms),
            offers: Offers::new(view.record().generation),
            balancing: Balancing::new(view, rng.u64(..)),
            to_disown: Vec::new(),
        })
    }

    pub fn table(&self) -> &crdt::Placement {
        &self.claims.table
    }

    pub fn router(&self) -> &Router {
        &self.router
    }

    fn claim_of(&self, unit: UnitId) -> Option<Claim> {
        self.table().get(&unit).copied()
    }

    pub fn owner_of(&self, unit: UnitId) -> Option<PeerId> {
        self.claim_of(unit).map(|claim| claim.owner).filter(|&owner| owner != NOBODY)
    }

    pub fn owns(&self, unit: UnitId) -> bool {
        self.ownership.owned.contains_key(&unit)
    }

    pub fn owned(&self) -> impl Iterator<Item = (UnitId, &Arc<UnitSpec>)> {
        self.ownership.owned.iter().map(|(&unit, spec)| (unit, spec))
    }

    /// The sources and sinks that it owns.
    pub fn connectors(&self) -> impl Iterator<Item = UnitId> {
        self.ownership.connectors.iter().copied()
    }

    /// The units that it runs, as their owner or in order to become that.
    pub fn held(&self) -> impl Iterator<Item = UnitId> {
        self.ownership.held()
    }

    /// None unless it runs the unit.
    pub fn lane_of(&self, unit: UnitId) -> Option<Lane> {
        self.lanes.of(unit)
    }

    /// The latest of the whole cluster, oldest first.
    pub fn moves(&self) -> impl Iterator<Item = &MoveNote> {
        self.offers.moves.iter()
    }

    /// Fills in what this node says of its units.
    pub fn describe(&mut self, record: &mut PeerRecord, now_ms: u64) {
        record.digests.placement = self.table().digest();
        record.no_move_reason = self.balancing.balancer.no_move_reason();
        self.lanes.describe(record, now_ms);
        self.ownership.describe(record);
        self.declines.describe(record);
    }

    /// This peer has stalled, so the silence until now says nothing about others.
    pub fn excuse_silence(&mut self, now_ms: u64) {
        self.adoption.doubt_gossip(now_ms);
        self.lanes.hear(Lane::MAIN, now_ms);
    }

    /// The runners drop all units of this feed.
    pub fn begin_era(&mut self, feed: FeedId, era: u64, effects: &mut Effects) {
        self.ownership.forget_feed(feed);
        self.lanes.reset(feed, era, effects);
    }

    pub fn review_feed(&mut self, feed: FeedId, view: &ClusterView, effects: &mut Effects) {
        let placed = self.table().iter().map(|(&unit, _)| unit);
        let known = self.held().chain(self.adoption.orphans()).chain(self.declines.units());
        let units = placed.chain(known).chain(view.feeds.live_units()).filter(|unit| unit.feed() == feed);
        let mut units: Vec<_> = units.collect();
        units.sort_unstable();
        units.dedup();
        self.review(units, view, effects);
    }

    /// Brings what this node runs in line with the registry and the placement table, for these units.
    pub fn review(
        &mut self,
        units: impl IntoIterator<Item = UnitId>,
        view: &ClusterView,
        effects: &mut Effects,
    ) {
        for id in units {
            if view.feeds.has_ended(id) {
                self.claims.table.forget(&id);
            }
            let (claim, assignment) = (self.claim_of(id), view.feeds.assignment(id));
            let owner = claim.map(|claim| claim.owner).filter(|&owner| owner != NOBODY);
            self.router.set(id, owner.zip(view.feeds.active_spec(id)));
            self.declines.review(id, assignment.as_ref());
            let is_declined = self.declines.has(id);
            let runnable = assignment.filter(|_| view.is_node() && !is_declined);
            self.ownership.review(id, runnable.as_ref().map(|it| &it.spec), claim, view.me);
            self.lanes.set(id, runnable.filter(|_| self.ownership.holds(id)));
            self.to_disown.extend((is_declined && owner == Some(view.me)).then_some(id));
            self.review_orphan(id, view);
        }
        self.lanes.flush(effects);
    }

    /// If those who can run or take units have changed, looks at the orphans and at the units of the nodes that have gone.
    pub fn on_members_changed(&mut self, view: &ClusterView, effects: &mut Effects) {
        if let Some(gone) = self.adoption.note_members(view) {
            let left = gone.into_iter().flat_map(|node| self.router.units_of(node));
            let units: Vec<_> = self.adoption.orphans().chain(left).collect();
            units.into_iter().for_each(|id| self.review_orphan(id, view));
            self.withdraw_from_adoptions(view, effects);
        }
        self.balancing.note_nodes(view);
    }

    fn review_orphan(&mut self, id: UnitId, view: &ClusterView) {
        let claim = self.claim_of(id);
        let is_run = self.owns(id) || claim.is_some_and(|claim| self.adoption.is_worker(claim.owner));
        self.adoption.review(id, !is_run && view.feeds.active_spec(id).is_some(), claim, view);
    }

    pub fn on_sync(
        &mut self,
        from: PeerId,
        sync: Sync<UnitId, Claim>,
        view: &ClusterView,
        effects: &mut Effects,
    ) -> io::Result<()> {
        let step = if let Sync::Delta(claims) = sync {
            let news = self.merge(claims, view, effects)?;
            self.claims.next_page(from, &news, view)
        } else {
            self.claims.answer(from, &sync, view)
        };
        step.into_iter().for_each(|step| effects.send(from, Message::Placement(step)));
        Ok(())
    }

    /// Returns the claims that were news.
    fn merge(
        &mut self,
        mut claims: Vec<(UnitId, Claim)>,
        view: &ClusterView,
        effects: &mut Effects,
    ) -> io::Result<Vec<(UnitId, Claim)>> {
        claims.retain(|&(unit, _)| !view.feeds.has_ended(unit));
        let news = self.claims.merge(claims, view)?;
        self.review(news.iter().map(|&(unit, _)| unit), view, effects);
        Ok(news)
    }

    fn publish(
        &mut self,
        claims: Vec<(UnitId, Claim)>,
        view: &ClusterView,
        effects: &mut Effects,
    ) -> io::Result<()> {
        for page in claims.chunks(view.config.page_bytes.div_ceil(size_of::<Claim>())) {
            effects.push(Effect::Broadcast(Message::Placement(Sync::Delta(page.into()))));
        }
        self.merge(claims, view, effects).map(drop)
    }

    pub fn tick(&mut self, view: &ClusterView, effects: &mut Effects) -> io::Result<()> {
        if let Some((other, step)) = self.claims.begin_repair(view, |digests| digests.placement) {
            effects.send(other, Message::Placement(step));
        }
        self.claims.sync_if_quiet(view.now.ms)?.into_iter().for_each(|job| effects.push(Effect::Chore(job)));
        let lapsed = self.declines.take_lapsed(view.now.ms, view.record().load.memory);
        self.review(lapsed, view, effects);
        self.disown(view, effects)?;
        self.adopt(view, effects)?;
        self.follow_offers(view, effects);
        self.balance(view, effects);
        Ok(())
    }

    /// Begins to run units beside their owners, in order to claim them. Each comes with the claim to take over from.
    fn stand_for(
        &mut self,
        units: Vec<(UnitId, Option<Claim>)>,
        reason: Reason,
        cores: f32,
        view: &ClusterView,
        effects: &mut Effects,
    ) {
        let mut standing = Vec::new();
        for (id, outranks) in units {
            if !self.ownership.holds(id) && self.claim_of(id) <= outranks {
                self.ownership
                    .candidates
                    .insert(id, Candidacy { outranks, reason, cores, since_ms: view.now.ms });
                standing.push(id);
            }
        }
        self.review(standing, view, effects);
    }

    /// Ends the candidacies that pass the test.
    fn withdraw(
        &mut self,
        test: impl Fn(&Self, UnitId, &Candidacy) -> bool,
        view: &ClusterView,
        effects: &mut Effects,
    ) {
        let ended = self.ownership.candidates.iter().filter(|(id, candidacy)| test(self, **id, candidacy));
        let ended: Vec<_> = ended.map(|(&id, _)| id).collect();
        ended.iter().for_each(|id| _ = self.ownership.candidates.remove(id));
        self.review(ended, view, effects);
    }

    /// Claims those of these units that this node is a candidate for. Returns whether there were any.
    pub fn claim(&mut self, units: &[UnitId], view: &ClusterView, effects: &mut Effects) -> io::Result<bool> {
        let (mut claims, mut notes) = (Vec::new(), Vec::<MoveNote>::new());
        for &id in units {
            let Some((candidacy, spec)) = self.ownership.candidates.get(&id).zip(view.feeds.active_spec(id))
            else {
                continue;
            };
            let Candidacy { outranks, reason, .. } = *candidacy;
            self.balancing.note_arrival(id, reason, view.now.ms);
            claims.push((id, Claim::after(outranks.as_ref(), view.me)));
            let from = outranks.map(|claim| claim.owner).filter(|&owner| owner != NOBODY);
            let queries = spec.queries.len() as u32;
            match notes.iter_mut().find(|note| (note.from, note.reason) == (from, reason)) {
                Some(note) => note.queries += queries,
                None => notes.push(MoveNote { ts: view.now.wall, from, to: view.me, queries, reason }),
            }
        }
        let has_any = !claims.is_empty();
        self.publish(claims, view, effects)?;
        notes.into_iter().for_each(|note| self.offers.announce(note, view, effects));
        Ok(has_any)
    }

    /// A claim by nobody makes a unit an orphan, which another node may then adopt.
    fn disown(&mut self, view: &ClusterView, effects: &mut Effects) -> io::Result<()> {
        let mut units = std::mem::take(&mut self.to_disown);
        units.retain(|&id| self.declines.has(id) && self.owner_of(id) == Some(view.me));
        let claims = units.into_iter().map(|id| (id, Claim::after(self.table().get(&id), NOBODY))).collect();
        self.publish(claims, view, effects)
    }

    pub fn hear_runner(&mut self, lane: Lane, now_ms: u64) {
        self.lanes.hear(lane, now_ms);
    }

    /// Roughly the nanoseconds that each of this node's own units takes of a second.
    pub fn work(&self) -> impl Iterator<Item = (UnitId, f32)> {
        self.lanes.work().filter(|&(unit, _)| self.owns(unit))
    }

    pub fn on_status(&mut self, lane: Lane, activity: Activity) {
        self.lanes.note_activity(lane, activity);
    }

    pub fn on_sharing(&mut self, units: Vec<(UnitId, Arc<Sharing>)>) {
        self.lanes.note_sharing(units);
    }

    pub fn on_declined(
        &mut self,
        lane: Lane,
        decline: Decline,
        view: &ClusterView,
        effects: &mut Effects,
    ) -> io::Result<()> {
        let Decline { mut units, cause, memory } = decline;
        units.retain(|&unit| self.lanes.of(unit) == Some(lane));
        let Some(name) = units.first().and_then(|&first| view.feeds.unit_name(first)) else { return Ok(()) };
        let more = if units.len() > 1 { format!(" and {} more", units.len() - 1) } else { String::new() };
        tracing::warn!("this node declines {}{more}: {}", name.escape_debug(), cause.escape_debug());
        let (cause, assignments) =
            (cause.into(), units.iter().filter_map(|&unit| view.feeds.assignment(unit)));
        assignments.for_each(|assignment| self.declines.add(&assignment, &cause, memory, view.now.ms));
        self.review(units, view, effects);
        self.disown(view, effects)
    }

    pub fn on_wrong_lane(
        &mut self,
        lane: Lane,
        mut units: Vec<UnitId>,
        view: &ClusterView,
        effects: &mut Effects,
    ) -> io::Result<()> {
        units.retain(|&unit| self.lanes.of(unit) == Some(lane));
        let assignments = units.iter().filter_map(|&unit| view.feeds.assignment(unit));
        assignments.for_each(|assignment| self.lanes.switch(assignment));
        self.lanes.flush(effects);
        // A costly unit may never catch up, here or with its owner, so that is not waited for.
        self.claim(&units, view, effects).map(drop)
    }

    /// What must hold between any two steps. It looks at every unit.
    pub fn assert_invariants(&self, view: &ClusterView) {
        for id in self.held() {
            assert!(view.feeds.active_spec(id).is_some(), "{id:?} is run, and should not be running");
            assert!(self.lanes.of(id).is_some(), "{id:?} is held, and no runner has it");
            assert!(!self.declines.has(id), "{id:?} is run, and has been declined");
            assert!(
                self.owns(id) != self.ownership.candidates.contains_key(&id),
                "{id:?} is owned and stood for"
            );
        }
        assert_eq!(self.held().count(), self.lanes.count(), "a runner has a unit that is not held");
        for id in view.feeds.live_units().filter(|&id| view.feeds.active_spec(id).is_some()) {
            let owner = self.owner_of(id);
            assert!(!self.owns(id) || owner == Some(view.me), "{id:?} is owned without a claim");
            let is_dropped = view.is_node() && !self.ownership.holds(id) && !self.declines.has(id);
            assert!(!(owner == Some(view.me) && is_dropped), "{id:?} is claimed, and not run");
            let is_cared_for = self.owns(id) || owner.is_some_and(|owner| self.adoption.is_worker(owner));
            assert!(
                is_cared_for || self.adoption.is_orphan(id),
                "{id:?} has no owner, and is not known as an orphan"
            );
        }
    }
}
