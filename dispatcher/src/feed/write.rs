//! The writer's office: feeding the keepers, counting their acknowledges, and moving time.

use std::collections::BTreeMap;
use std::io;

use dunlin_cluster::log::Body;
use dunlin_cluster::wire::{Fetched, Keeper};
use dunlin_protocol::{Offset, PeerId};

use super::settle::Settling;
use super::staffing::Staffing;
use super::stamps::Stamps;
use super::{Feed, View};
use crate::ledger::Ledger;

const HEARTBEAT_MS: u64 = 250;
/// A majority that has acknowledged within this time shows that the writer is not cut off.
const FRESH_MS: u64 = 1_000;
/// How late a timer may fire.
const TICK_MS: u64 = 100;
/// A commit needs only the keeper that is furthest ahead. The other is fed no more often than this, which spares
/// it most of its syncs, and it soon is ahead itself if the first one stalls.
const SPARE_INTERVAL_MS: u64 = 10;
/// One that was sent so much has a backlog, and gets no rest.
const SPARE_BYTES: usize = 1 << 20;

pub(super) struct Writer {
    /// The ledger as it will be once all that is appended has committed.
    pub tip: Ledger,
    pub stamps: Stamps,
    pub followers: BTreeMap<PeerId, Progress>,
    pub settling: Settling,
    pub staffing: Staffing,
    pub appended_bytes: usize,
    pub since_ms: u64,
    tick_at_ms: u64,
    call_at_ms: u64,
    has_announced: bool,
}

/// What the writer knows of a keeper or a learner.
#[derive(Default)]
pub(super) struct Progress {
    synced: Offset,
    pub heard_at_ms: u64,
    fed_at_ms: Option<u64>,
    /// Its last fetch has not been answered.
    is_waiting: bool,
    /// The commit that its last answer named.
    told_commit: Option<Offset>,
    /// Records from this offset are on their way, and are not sent again before this time.
    sending: Option<(Offset, u64)>,
    /// It keeps up: it had synced all that it was told is committed.
    pub is_current: bool,
}

impl Feed {
    pub(super) fn take_office(&mut self) {
        let Some(segment) = self.segments().last() else { return };
        let is_mine = segment.writer == self.me && self.segment_is_new && !self.replica.is_fenced();
        let is_ready = self.replica.log.end() == segment.start && self.replica.ledger.end() == segment.start;
        if self.writer.is_none() && is_mine && is_ready {
            tracing::info!("this peer writes the feed from offset {}", segment.start);
            self.writer = Some(Writer {
                tip: self.replica.ledger.clone(),
                stamps: Stamps::new(self.replica.ledger.stamp(), self.now),
                followers: BTreeMap::new(),
                settling: Settling::default(),
                staffing: Staffing::default(),
                appended_bytes: 0,
                since_ms: self.now.ms,
                tick_at_ms: 0,
                call_at_ms: 0,
                has_announced: false,
            });
        }
    }

    pub(super) fn leave_office(&mut self) {
        if let Some(writer) = self.writer.take() {
            self.segment_is_new = false;
            self.turn_away(writer.settling.callers());
        }
    }

    /// Whether this peer is the writer, and a majority lately stood behind it.
    pub fn is_fresh(&self) -> bool {
        let (Some(writer), Some(segment)) = (&self.writer, self.segments().last()) else { return false };
        let is_heard = |keeper: &&PeerId| {
            writer.followers.get(keeper).is_some_and(|follower| self.now.ms < follower.heard_at_ms + FRESH_MS)
        };
        1 + segment.keepers.iter().filter(is_heard).count() >= segment.majority()
    }

    /// A writer that is cut off would only pile up records that the next vote discards.
    pub(super) fn may_append(&self) -> bool {
        self.is_fresh() || self.writer.as_ref().is_some_and(|writer| self.now.ms < writer.since_ms + FRESH_MS)
    }

    pub(super) fn on_acknowledgement(&mut self, peer: PeerId, synced: Offset) {
        let Some(writer) = self.writer.as_mut().filter(|_| synced <= self.replica.log.end()) else { return };
        let follower = writer.followers.entry(peer).or_default();
        follower.is_current = follower.told_commit.is_some_and(|commit| synced >= commit);
        (follower.synced, follower.heard_at_ms, follower.is_waiting) = (synced, self.now.ms, true);
    }

    pub(super) fn count_acknowledgements(&mut self) {
        let (Some(writer), Some(segment)) = (&self.writer, self.segments().last()) else { return };
        let synced = |keeper: &PeerId| match writer.followers.get(keeper) {
            _ if *keeper == self.me => self.replica.durable_end(),
            follower => follower.map_or(0, |follower| follower.synced),
        };
        let mut ends: Vec<_> = segment.keepers.iter().map(synced).collect();
        ends.sort_unstable_by(|a, b| b.cmp(a));
        self.replica.commit = self.replica.commit.max(ends.get(segment.majority() - 1).copied().unwrap_or(0));
    }

    pub(super) fn feed_followers(&mut self) -> io::Result<()> {
        let Some(mut followers) = self.writer.as_mut().map(|writer| std::mem::take(&mut writer.followers))
        else {
            return Ok(());
        };
        let keepers = self.segments().last().map_or(&[][..], |segment| &segment.keepers);
        let ahead = keepers.iter().filter_map(|&keeper| Some((followers.get(&keeper)?.synced, keeper))).max();
        let now_ms = self.now.ms;
        let mut waiting = followers.iter_mut().filter(|(peer, follower)| {
            let is_rested = follower.fed_at_ms.is_none_or(|at_ms| now_ms >= at_ms + SPARE_INTERVAL_MS);
            follower.is_waiting && (is_rested || ahead.is_some_and(|(_, keeper)| keeper == **peer))
        });
        let outcome = waiting.try_for_each(|(&peer, follower)| self.feed_follower(peer, follower));
        if let Some(writer) = &mut self.writer {
            writer.followers = followers;
        }
        outcome
    }

    fn feed_follower(&mut self, peer: PeerId, follower: &mut Progress) -> io::Result<()> {
        let (from, commit, now_ms) = (follower.synced, self.replica.commit, self.now.ms);
        let is_under_way =
            follower.sending.is_some_and(|(sent_from, until_ms)| sent_from == from && now_ms < until_ms);
        let answer = match if is_under_way { None } else { self.records_from(from)? } {
            Some((answer, bytes)) => {
                follower.sending = Some((from, now_ms + crate::transit_ms(bytes)));
                follower.fed_at_ms = (bytes < SPARE_BYTES).then_some(now_ms);
                answer
            }
            None if follower.told_commit.is_some() && now_ms < follower.heard_at_ms + HEARTBEAT_MS => {
                return Ok(());
            }
            None => Keeper::Fetched(Fetched { from, records: Vec::new(), commit }),
        };
        (follower.is_waiting, follower.told_commit) = (false, Some(commit));
        self.tell(peer, answer)
    }

    /// The writer's chores.
    pub(super) fn lead(&mut self, view: View<'_>) -> io::Result<()> {
        let (now_ms, is_fresh) = (self.now.ms, self.is_fresh());
        let (Some(writer), Some(segment)) = (&mut self.writer, self.replica.segments().last().cloned())
        else {
            return Ok(());
        };
        let is_news = !std::mem::replace(&mut writer.has_announced, true);
        let must_tick = is_fresh && writer.tip.registry().needs_ticks() && now_ms >= writer.tick_at_ms;
        let must_call = now_ms >= writer.call_at_ms;
        if must_tick {
            writer.tick_at_ms = now_ms + TICK_MS;
        }
        if must_call {
            writer.call_at_ms = now_ms + HEARTBEAT_MS;
        }
        let unheard: Vec<_> = segment
            .keepers
            .iter()
            .copied()
            .filter(|k| *k != self.me && !writer.followers.contains_key(k))
            .collect();
        if is_news {
            for &peer in view
                .members
                .keys()
                .filter(|&&peer| peer != self.me && view.is_alive(peer))
                .collect::<Vec<_>>()
            {
                self.tell(peer, Keeper::Segments(vec![segment.clone()]))?;
            }
        }
        if must_call {
            unheard.into_iter().try_for_each(|keeper| self.tell(keeper, Keeper::Invite))?;
            self.staff(view, &segment)?;
        }
        if must_tick {
            self.append(Body::Tick)?;
        }
        Ok(())
    }
}
