//! Decides when to call the [vote](crate::seal), and carries its messages.
//!
//! A promise fences a keeper for the rest of the segment, so a keeper first polls the others, as in Raft's pre-vote.
//! One that merely cannot hear the writer finds nobody willing, and disturbs no one.

use std::collections::BTreeSet;
use std::io;

use dunlin_cluster::log::Segment;
use dunlin_cluster::wire::{Ballot, Keeper, Seal};
use dunlin_protocol::{Offset, PeerId};

use super::View;
use super::context::Context;
use crate::invariant::invariant;
use crate::seal::{Progress, Proposer};

/// How long the writer may be silent if its link or gossip has it dead too, and how long otherwise.
const DEAD_SILENCE_MS: u64 = 600;
const SILENCE_MS: u64 = 2_500;
const MOST_DOUBLINGS: u32 = 4;
/// The timeout stays doubled for this long.
const DOUBLED_MS: u64 = 90_000;
const RESEND_MS: u64 = 100;
/// A ballot is given up after this time: the keeper with the longest log may have died in the middle of it.
const BALLOT_MS: u64 = 3_000;
/// Rival proposers wait between this and twice this, so that one gets through.
const BACKOFF_MS: u64 = 300;

/// How this peer stands to the present segment's writer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Contact {
    IsWriter,
    /// The segment names this peer, which has restarted or stepped down since. Nobody will write in it again.
    WasWriter,
    /// It has not been heard for so many milliseconds.
    SilentFor(u64),
}

/// What the rest of the feed must do about a message of the vote.
#[derive(Debug, PartialEq)]
pub(super) enum Outcome {
    /// Copy the log up to this offset, or the proposal cannot be accepted.
    MustHold(Offset),
    Decided(Segment),
}

#[derive(Default)]
pub(super) struct Election {
    campaign: Option<Campaign>,
    /// None until there is a reason to vote.
    campaign_at_ms: Option<u64>,
    /// The highest round that has outbid this peer.
    highest_round: u64,
    /// As gossip and the link to it have it.
    is_writer_alive: bool,
    /// A living writer that falls silent may only be slow, as over a huge record, and so would its successor be.
    /// Each such change of writer doubles the timeout for a while, until one of them gets through.
    doublings: u32,
    doubled_until_ms: u64,
}

struct Campaign {
    stage: Stage,
    resend_at_ms: u64,
    give_up_at_ms: u64,
}

enum Stage {
    /// With the keepers that are willing so far.
    Polling(BTreeSet<PeerId>),
    Proposing(Proposer),
}

fn can_vote(cx: &Context) -> bool {
    cx.is_keeper() && cx.replica.can_vote()
}

/// Whether this peer needs a vote to go on at all, however well the others hear the writer.
fn insists(cx: &Context, contact: Contact) -> bool {
    cx.replica.chain().is_fenced() || contact == Contact::WasWriter
}

impl Election {
    fn wants_vote(&self, cx: &Context, contact: Contact) -> bool {
        let timeout_ms = if self.is_writer_alive { SILENCE_MS << self.doublings } else { DEAD_SILENCE_MS };
        insists(cx, contact) || matches!(contact, Contact::SilentFor(ms) if ms > timeout_ms)
    }

    /// Call this before the present segment is replaced.
    pub fn note_change_of_writer(&mut self, cx: &Context, contact: Contact) {
        let was_slow = self.is_writer_alive && matches!(contact, Contact::SilentFor(ms) if ms > SILENCE_MS);
        if was_slow && cx.is_keeper() && cx.writer() != Some(cx.me) {
            self.doublings = (self.doublings + 1).min(MOST_DOUBLINGS);
            self.doubled_until_ms = cx.now.ms + DOUBLED_MS;
        }
    }

    pub fn begin_segment(&mut self) {
        *self =
            Self { doublings: self.doublings, doubled_until_ms: self.doubled_until_ms, ..Self::default() };
    }

    /// Whoever calls the vote proposes itself. So a keeper that is not `eager` to write lets the others go first.
    pub fn tick(&mut self, cx: &mut Context, contact: Contact, is_eager: bool, view: View<'_>) {
        let now_ms = cx.now.ms;
        self.is_writer_alive = cx
            .writer()
            .and_then(|writer| view.members.get(&writer))
            .is_some_and(|it| it.alive && !it.is_link_silent);
        if now_ms >= self.doubled_until_ms {
            self.doublings = 0;
        }
        if !can_vote(cx) || !self.wants_vote(cx, contact) {
            (self.campaign, self.campaign_at_ms) = (None, None);
            return;
        }
        if self.campaign.as_ref().is_some_and(|campaign| now_ms >= campaign.give_up_at_ms) {
            self.back_off(cx);
        }
        let delay_ms = match cx.keepers() {
            [_] => 0,
            _ => cx.rng.u64(..RESEND_MS) + if is_eager { 0 } else { BACKOFF_MS },
        };
        if self.campaign.is_none() && now_ms >= *self.campaign_at_ms.get_or_insert(now_ms + delay_ms) {
            self.begin(Stage::Polling(BTreeSet::new()), now_ms);
        }
        self.send_requests(cx, insists(cx, contact));
    }

    fn begin(&mut self, stage: Stage, now_ms: u64) {
        self.campaign = Some(Campaign { stage, resend_at_ms: 0, give_up_at_ms: now_ms + BALLOT_MS });
    }

    fn back_off(&mut self, cx: &mut Context) {
        self.campaign = None;
        self.campaign_at_ms = Some(cx.now.ms + cx.rng.u64(BACKOFF_MS..2 * BACKOFF_MS));
    }

    /// To all keepers, this one included.
    fn send_requests(&mut self, cx: &mut Context, insists: bool) {
        let Some(campaign) = self.campaign.as_mut().filter(|it| cx.now.ms >= it.resend_at_ms) else { return };
        campaign.resend_at_ms = cx.now.ms + RESEND_MS;
        let request = match &campaign.stage {
            Stage::Polling(_) => Keeper::Poll { insists },
            Stage::Proposing(proposer) => Keeper::Seal(proposer.request()),
        };
        let keepers = cx.keepers().to_vec();
        keepers.into_iter().for_each(|keeper| cx.tell(keeper, request.clone()));
    }

    /// Starts a ballot for the next segment, which fences this keeper.
    pub fn propose(&mut self, cx: &mut Context, writer: PeerId, keepers: Vec<PeerId>) -> io::Result<()> {
        let Some(present) = cx.segment().cloned() else { return Ok(()) };
        invariant!(cx.is_keeper(), "a peer that is no keeper calls a vote");
        let round = self.highest_round.max(cx.replica.chain().highest_round());
        let ballot = Ballot { round: round.saturating_add(1), peer: cx.me };
        // Its own promise is what keeps this peer from using the ballot again after a restart.
        cx.replica.vote(&Seal::Prepare(ballot))?;
        self.begin(Stage::Proposing(Proposer::new(ballot, present, writer, keepers)), cx.now.ms);
        self.send_requests(cx, true);
        Ok(())
    }

    pub fn on_poll(&self, cx: &mut Context, peer: PeerId, insists: bool, contact: Contact) {
        if can_vote(cx) && (insists || self.wants_vote(cx, contact)) {
            cx.tell(peer, Keeper::Willing);
        }
    }

    pub fn on_willing(&mut self, cx: &mut Context, peer: PeerId) -> io::Result<()> {
        if let Some(Campaign { stage: Stage::Polling(willing), .. }) = &mut self.campaign
            && cx.keepers().contains(&peer)
            && willing.insert(peer)
            && cx.is_majority(|keeper| willing.contains(&keeper))
        {
            self.propose(cx, cx.me, cx.keepers().to_vec())?;
        }
        Ok(())
    }

    pub fn on_seal(&mut self, cx: &mut Context, peer: PeerId, seal: Seal) -> io::Result<Option<Outcome>> {
        match seal {
            Seal::Prepare(_) | Seal::Accept(..) if can_vote(cx) => self.on_request(cx, peer, &seal),
            Seal::Prepare(_) | Seal::Accept(..) => Ok(None),
            answer => Ok(self.on_answer(cx, peer, answer).map(Outcome::Decided)),
        }
    }

    fn on_request(&mut self, cx: &mut Context, peer: PeerId, request: &Seal) -> io::Result<Option<Outcome>> {
        let answer = cx.replica.vote(request)?;
        if peer != cx.me && !matches!(answer, Some(Seal::Outbid(_))) {
            self.back_off(cx);
        }
        match (answer, request) {
            (Some(answer), _) => cx.tell(peer, Keeper::Seal(answer)),
            (None, Seal::Accept(_, next)) => return Ok(Some(Outcome::MustHold(next.start))),
            (None, _) => {}
        }
        Ok(None)
    }

    fn on_answer(&mut self, cx: &mut Context, peer: PeerId, answer: Seal) -> Option<Segment> {
        let Some(Campaign { stage: Stage::Proposing(proposer), resend_at_ms, .. }) = &mut self.campaign
        else {
            return None;
        };
        match proposer.hear(peer, answer) {
            Progress::Waiting => {}
            Progress::NextPhase => {
                *resend_at_ms = 0;
                self.send_requests(cx, true);
            }
            Progress::Outbid(higher) => {
                self.highest_round = self.highest_round.max(higher.round);
                self.back_off(cx);
            }
            Progress::Decided(next) => return Some(next),
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::feed::testing::{Gossip, context, segment, told};

    /// Whether the keeper polls the others within the longest delay.
    fn polls(election: &mut Election, cx: &mut Context, silence_ms: u64, gossip: &Gossip) -> bool {
        for _ in 0..2 {
            cx.now.ms += RESEND_MS;
            election.tick(cx, Contact::SilentFor(silence_ms), true, gossip.view());
        }
        told(cx).contains(&(3, Keeper::Poll { insists: false }))
    }

    #[test]
    fn a_writer_that_gossip_has_dead_is_missed_sooner() {
        let (mut cx, mut election, mut gossip) = (context(2), Election::default(), Gossip::of(3));
        assert!(!polls(&mut election, &mut cx, SILENCE_MS, &gossip));
        gossip.member(1).alive = false;
        assert!(!polls(&mut election, &mut cx, DEAD_SILENCE_MS, &gossip));
        assert!(polls(&mut election, &mut cx, DEAD_SILENCE_MS + 1, &gossip));
    }

    #[test]
    fn a_writer_whose_link_is_silent_is_missed_before_gossip_has_it_dead() {
        let (mut cx, mut election, mut gossip) = (context(2), Election::default(), Gossip::of(3));
        gossip.member(1).is_link_silent = true;
        assert!(!polls(&mut election, &mut cx, DEAD_SILENCE_MS, &gossip));
        assert!(polls(&mut election, &mut cx, DEAD_SILENCE_MS + 1, &gossip));
    }

    #[test]
    fn nobody_is_fenced_until_a_majority_is_willing() {
        let (mut cx, mut election) = (context(2), Election::default());
        assert!(polls(&mut election, &mut cx, SILENCE_MS + 1, &Gossip::of(3)));
        [2, 2, 9].into_iter().for_each(|peer| election.on_willing(&mut cx, PeerId(peer)).unwrap());
        assert!(!cx.replica.chain().is_fenced());
        election.on_willing(&mut cx, PeerId(3)).unwrap();
        assert!(cx.replica.chain().is_fenced());
    }

    #[test]
    fn a_keeper_that_hears_the_writer_is_willing_only_if_the_other_insists() {
        let (mut cx, election) = (context(2), Election::default());
        election.on_poll(&mut cx, PeerId(3), false, Contact::SilentFor(10));
        election.on_poll(&mut cx, PeerId(1), true, Contact::SilentFor(10));
        assert_eq!(told(&mut cx), [(1, Keeper::Willing)]);
    }

    #[test]
    fn replacing_a_living_writer_doubles_the_timeout_for_a_while() {
        let (mut cx, mut election, gossip) = (context(2), Election::default(), Gossip::of(3));
        assert!(polls(&mut election, &mut cx, SILENCE_MS + 1, &gossip));
        election.note_change_of_writer(&cx, Contact::SilentFor(SILENCE_MS + 1));
        election.begin_segment();
        assert!(!polls(&mut election, &mut cx, 2 * SILENCE_MS, &gossip));
        cx.now.ms += DOUBLED_MS;
        assert!(polls(&mut election, &mut cx, 2 * SILENCE_MS, &gossip));
    }

    #[test]
    fn a_keeper_must_hold_the_log_before_it_accepts_its_end() {
        let (mut cx, mut election) = (context(2), Election::default());
        let accept = Seal::Accept(Ballot { round: 1, peer: PeerId(3) }, segment(7, 3));
        assert_eq!(election.on_seal(&mut cx, PeerId(3), accept).unwrap(), Some(Outcome::MustHold(7)));
        assert_eq!(told(&mut cx), []);
    }
}
