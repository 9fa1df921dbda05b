//! When to call the [vote](crate::seal), and carrying its messages.
//!
//! A promise fences a keeper for good, so a keeper first polls the others. One that merely cannot hear the
//! writer finds nobody willing, and disturbs no one.

use std::collections::BTreeSet;
use std::io;

use dunlin_cluster::log::Segment;
use dunlin_cluster::wire::{Ballot, Keeper, Seal};
use dunlin_protocol::{Offset, PeerId, Timestamp};

use super::{Feed, View};
use crate::seal::{Progress, Proposer};

/// How long the writer may be silent if gossip too has it dead, and how long otherwise.
const DEAD_SILENCE_MS: u64 = 600;
const SILENCE_MS: u64 = 2_500;
const MOST_DOUBLINGS: u32 = 4;
const UNREST_MS: u64 = 90_000;
const RESEND_MS: u64 = 100;
/// The keeper with the longest log may die in the middle, and then only a new ballot gets on.
const BALLOT_MS: u64 = 3_000;
/// Rivals wait between this and twice this, so that one gets through.
const BACKOFF_MS: u64 = 300;

/// A living writer that falls silent may only be slow, as over a huge record, and so would its successor be.
/// Each such change of writer doubles the patience for a while, until one gets through.
#[derive(Default)]
pub(super) struct Unrest {
    level: u32,
    until_ms: u64,
}

#[derive(Default)]
pub(super) struct Election {
    campaign: Option<Campaign>,
    /// None until there is a reason to vote.
    campaign_at_ms: Option<u64>,
    highest_round: u64,
    is_writer_alive: bool,
}

struct Campaign {
    stage: Stage,
    resend_at_ms: u64,
    give_up_at_ms: u64,
}

enum Stage {
    Polling(BTreeSet<PeerId>),
    Proposing(Proposer),
}

impl Feed {
    /// The segment cannot go on, whatever the others hear.
    fn insists(&self) -> bool {
        let was_writer = self.segments().last().is_some_and(|segment| segment.writer == self.me);
        self.replica.acceptor().is_fenced() || (was_writer && !self.segment_is_new)
    }

    fn misses_writer(&self) -> bool {
        let limit_ms =
            if self.election.is_writer_alive { SILENCE_MS << self.unrest.level } else { DEAD_SILENCE_MS };
        !self.is_writer() && self.follower.silence_ms(self.now.ms) > limit_ms
    }

    /// The present segment is about to be replaced.
    pub(super) fn note_unrest(&mut self) {
        let was_slow = self.election.is_writer_alive && self.follower.silence_ms(self.now.ms) > SILENCE_MS;
        if was_slow
            && self.is_keeper()
            && self.segments().last().is_some_and(|segment| segment.writer != self.me)
        {
            self.unrest = Unrest {
                level: (self.unrest.level + 1).min(MOST_DOUBLINGS),
                until_ms: self.now.ms + UNREST_MS,
            };
        }
    }

    fn can_vote(&self) -> bool {
        self.is_keeper() && self.replica.can_vote()
    }

    pub(super) fn campaign(&mut self, view: View<'_>) -> io::Result<()> {
        let Some(segment) = self.segments().last() else { return Ok(()) };
        let (writer, is_alone) = (segment.writer, segment.keepers.len() == 1);
        self.election.is_writer_alive = view.is_alive(writer);
        if self.now.ms >= self.unrest.until_ms {
            self.unrest.level = 0;
        }
        if !self.can_vote() || !(self.insists() || self.misses_writer()) {
            (self.election.campaign, self.election.campaign_at_ms) = (None, None);
            return Ok(());
        }
        let now_ms = self.now.ms;
        if self.election.campaign.take_if(|campaign| now_ms >= campaign.give_up_at_ms).is_some() {
            self.back_off();
        }
        // Whoever calls the vote proposes itself, so one that would be slow to start lets others go first.
        let is_ready =
            self.is_filled() && view.members.get(&self.me).is_some_and(|me| !me.record.is_leaving());
        let delay_ms =
            if is_alone { 0 } else { self.rng.u64(..RESEND_MS) + u64::from(!is_ready) * BACKOFF_MS };
        if self.election.campaign.is_none()
            && now_ms >= *self.election.campaign_at_ms.get_or_insert(now_ms + delay_ms)
        {
            self.begin(Stage::Polling(BTreeSet::new()));
        }
        self.canvass()
    }

    fn begin(&mut self, stage: Stage) {
        self.election.campaign =
            Some(Campaign { stage, resend_at_ms: 0, give_up_at_ms: self.now.ms + BALLOT_MS });
    }

    fn back_off(&mut self) {
        self.election.campaign = None;
        self.election.campaign_at_ms = Some(self.now.ms + self.rng.u64(BACKOFF_MS..2 * BACKOFF_MS));
    }

    fn canvass(&mut self) -> io::Result<()> {
        let (insists, now_ms) = (self.insists(), self.now.ms);
        let Some(campaign) = self.election.campaign.as_mut().filter(|c| now_ms >= c.resend_at_ms) else {
            return Ok(());
        };
        campaign.resend_at_ms = now_ms + RESEND_MS;
        let request = match &campaign.stage {
            Stage::Polling(_) => Keeper::Poll { insists },
            Stage::Proposing(proposer) => Keeper::Seal(proposer.request()),
        };
        let keepers = self.segments().last().map_or_else(Vec::new, |segment| segment.keepers.clone());
        keepers.into_iter().try_for_each(|keeper| self.tell(keeper, request.clone()))
    }

    /// Starts a ballot for the next segment.
    pub(super) fn propose(&mut self, writer: PeerId, keepers: Vec<PeerId>) -> io::Result<()> {
        let Some(present) = self.segments().last().cloned() else { return Ok(()) };
        let round = self.election.highest_round.max(self.replica.acceptor().highest_round());
        let ballot = Ballot { round: round.saturating_add(1), peer: self.me };
        // Its own promise is what keeps this peer from using the ballot again after a restart.
        self.vote(&Seal::Prepare(ballot))?;
        self.begin(Stage::Proposing(Proposer::new(ballot, present, writer, keepers)));
        self.canvass()
    }

    fn vote(&mut self, request: &Seal) -> io::Result<Option<Seal>> {
        let answer = self.replica.vote(request)?;
        if self.replica.is_fenced() {
            self.leave_office();
        }
        Ok(answer)
    }

    pub(super) fn on_poll(&mut self, peer: PeerId, insists: bool) -> io::Result<()> {
        let is_willing = self.can_vote() && (insists || self.insists() || self.misses_writer());
        if is_willing { self.tell(peer, Keeper::Willing) } else { Ok(()) }
    }

    pub(super) fn on_willing(&mut self, peer: PeerId) -> io::Result<()> {
        let Some(segment) = self.segments().last().cloned() else { return Ok(()) };
        if let Some(Campaign { stage: Stage::Polling(willing), .. }) = &mut self.election.campaign
            && segment.keepers.contains(&peer)
            && willing.insert(peer)
            && willing.len() >= segment.majority()
        {
            self.propose(self.me, segment.keepers)?;
        }
        Ok(())
    }

    pub(super) fn on_seal(&mut self, peer: PeerId, seal: Seal) -> io::Result<()> {
        match seal {
            Seal::Prepare(_) | Seal::Accept(..) => self.on_request(peer, &seal),
            answer => self.on_answer(peer, answer),
        }
    }

    fn on_request(&mut self, peer: PeerId, request: &Seal) -> io::Result<()> {
        if !self.can_vote() {
            return Ok(());
        }
        let answer = self.vote(request)?;
        if peer != self.me && !matches!(answer, Some(Seal::Outbid(_))) {
            self.back_off();
        }
        if let (None, Seal::Accept(_, next)) = (&answer, request)
            && std::mem::replace(&mut self.follower.proposed_end, next.start) != next.start
        {
            self.follower.ask_afresh();
        }
        answer.map_or(Ok(()), |answer| self.tell(peer, Keeper::Seal(answer)))
    }

    fn on_answer(&mut self, peer: PeerId, answer: Seal) -> io::Result<()> {
        let Some(Campaign { stage: Stage::Proposing(proposer), resend_at_ms, .. }) =
            &mut self.election.campaign
        else {
            return Ok(());
        };
        match proposer.hear(peer, answer) {
            Progress::Waiting => Ok(()),
            Progress::NextPhase => {
                *resend_at_ms = 0;
                self.canvass()
            }
            Progress::Outbid(higher) => {
                self.election.highest_round = self.election.highest_round.max(higher.round);
                self.back_off();
                Ok(())
            }
            Progress::Decided(next) => self.proclaim(next),
        }
    }

    /// Tells the old keepers and the new. The next writer tells everyone else.
    fn proclaim(&mut self, next: Segment) -> io::Result<()> {
        let present = self.segments().last().into_iter().flat_map(|segment| &segment.keepers);
        let keepers: BTreeSet<_> = present.chain(&next.keepers).copied().filter(|&k| k != self.me).collect();
        self.learn(vec![next.clone()])?;
        keepers.into_iter().try_for_each(|keeper| self.tell(keeper, Keeper::Segments(vec![next.clone()])))
    }

    /// Where [`Feed::recover`] would end the log, or why it cannot be done at this peer.
    pub fn recoverable_end(&self) -> Result<Offset, &'static str> {
        let (log, ledger) = (&self.replica.log, &self.replica.ledger);
        let end = log.gaps().find(|gap| gap.end > self.upkeep.pin).map_or(log.end(), |gap| gap.start);
        match () {
            () if !self.is_keeper() => Err("this peer is not a keeper of the feed"),
            () if end < ledger.end() => Err("this keeper's own copy of the log is incomplete"),
            () => Ok(end),
        }
    }

    /// The time of the last record that this peer knows to be committed.
    pub fn last_stamp(&self) -> Timestamp {
        self.replica.ledger.stamp()
    }

    /// Goes on alone from this keeper's own log, without a vote, and gives the other keepers up for good.
    pub fn recover(&mut self) -> io::Result<()> {
        let (Ok(end), Some(present)) = (self.recoverable_end(), self.segments().last()) else {
            return Ok(());
        };
        let lost = Some(present.keepers.iter().copied().filter(|&keeper| keeper != self.me).collect());
        self.replica.log.sync()?;
        self.learn(vec![Segment { lost, ..Segment::new(end, self.me, vec![self.me]) }])?;
        self.replica.commit = end;
        Ok(())
    }
}
