//! Calls to a feed, repeated until they are answered, wherever its writer has gone.

use std::collections::BTreeMap;
use std::io;

use dunlin_cluster::wire::{Answer, Call, Denial, Message};
use dunlin_protocol::{FeedId, Offset, PeerId};

use super::feeds::ByFeed;
use super::{Peer, Ticket};
use crate::runner::{Command, Token};

/// Longer than a failover takes. A peer that has not reached the writer in this time is cut off.
pub(super) const CUT_OFF_MS: u64 = 3_000;
const SILENCE_MS: u64 = 500;
const LONGEST_SILENCE_MS: u64 = 2_000;
const DENIED_PAUSE_MS: u64 = 20;
const LONGEST_PAUSE_MS: u64 = 200;
const PROBE_INTERVAL_MS: u64 = 1_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Purpose {
    Runner(Token),
    Request(Ticket),
    Send(Ticket),
    /// The spool up to this position.
    Drain(Offset),
    Tentative,
    /// Finds out whether the writer can be reached.
    Probe,
    Open(FeedId),
    /// Results from this feed.
    Relay(FeedId),
}

pub(super) struct Calls {
    open: BTreeMap<u64, Open>,
    ids: BTreeMap<(FeedId, Purpose), u64>,
    next_id: u64,
    contacts: ByFeed<Contact>,
}

/// How this peer stands with one feed's writer.
struct Contact {
    contact_at_ms: u64,
    has_tried_writer: bool,
    /// Since when the present probe has gone unanswered.
    probed_at_ms: Option<u64>,
    is_cut_off: bool,
    /// The end of the log, as last heard.
    commit: Offset,
}

struct Open {
    feed: FeedId,
    call: Call,
    purpose: Purpose,
    /// It reads old records, of which the writer may be spared.
    is_behind: bool,
    attempts: u32,
    again_at_ms: u64,
    /// Every wait is longer by this, so that repeats of a large call cannot choke the link.
    transit_ms: u64,
}

impl Calls {
    pub fn new(generation: u64) -> Self {
        // An answer to an earlier process of this peer must match no call of this one.
        Self {
            open: BTreeMap::new(),
            ids: BTreeMap::new(),
            next_id: generation << 40,
            contacts: ByFeed::default(),
        }
    }

    pub fn add_feed(&mut self, feed: FeedId, now_ms: u64) {
        let contact = Contact {
            contact_at_ms: now_ms,
            has_tried_writer: false,
            probed_at_ms: None,
            is_cut_off: false,
            commit: 0,
        };
        self.contacts.0.insert(feed, contact);
    }

    pub fn is_cut_off(&self, feed: FeedId) -> bool {
        self.contacts.0.get(&feed).is_some_and(|contact| contact.is_cut_off)
    }

    pub fn has_tried_writer(&self, feed: FeedId) -> bool {
        self.contacts[feed].has_tried_writer
    }

    pub fn excuse_silence(&mut self, now_ms: u64) {
        self.contacts.0.values_mut().for_each(|it| it.probed_at_ms = it.probed_at_ms.map(|_| now_ms));
    }

    pub fn is_open(&self, feed: FeedId, purpose: Purpose) -> bool {
        self.ids.contains_key(&(feed, purpose))
    }

    pub fn cancel(&mut self, feed: FeedId, purpose: Purpose) {
        self.ids.remove(&(feed, purpose)).and_then(|id| self.open.remove(&id));
    }

    /// A recovery may have cut the log, so the runner's calls and the end that was heard of are void.
    pub fn begin_era(&mut self, feed: FeedId) {
        self.contacts[feed].commit = 0;
        self.open.retain(|_, open| open.feed != feed || !matches!(open.purpose, Purpose::Runner(_)));
        self.ids.retain(|_, id| self.open.contains_key(id));
    }
}

impl Peer {
    /// Replaces any open call to that feed with the same purpose.
    pub(super) fn call(&mut self, feed: FeedId, purpose: Purpose, call: Call, is_behind: bool) {
        self.calls.cancel(feed, purpose);
        let id = self.calls.next_id;
        self.calls.next_id += 1;
        self.calls.ids.insert((feed, purpose), id);
        self.calls
            .open
            .insert(id, Open { feed, call, purpose, is_behind, attempts: 0, again_at_ms: 0, transit_ms: 0 });
        self.attempt(id);
    }

    fn attempt(&mut self, id: u64) {
        let Some(target) = self.calls.open.get(&id).and_then(|open| self.target(open)) else { return };
        let Some(open) = self.calls.open.get_mut(&id) else { return };
        let wait_ms = match open.call {
            Call::Pull { wait_ms, .. } | Call::Read { wait_ms, .. } => wait_ms.into(),
            _ => 0,
        };
        open.again_at_ms =
            self.now.ms + wait_ms + (SILENCE_MS << open.attempts.min(8)).min(LONGEST_SILENCE_MS);
        open.attempts = open.attempts.saturating_add(1);
        let (feed, call) = (open.feed, open.call.clone());
        let transit_ms = dunlin_dispatcher::transit_ms(
            self.send_sized(target, Message::Call { feed, era: self.feeds[feed].era(), id, call }),
        );
        self.calls.open.entry(id).and_modify(|open| {
            (open.again_at_ms, open.transit_ms) = (open.again_at_ms + transit_ms, transit_ms)
        });
    }

    /// The writer, except that what any keeper can answer goes to the other keepers by turns.
    fn target(&self, open: &Open) -> Option<PeerId> {
        let segment = self.feed(open.feed)?.segments().last()?;
        let suits_any_keeper = matches!(
            open.call,
            Call::Pull { .. } | Call::Read { .. } | Call::States(_) | Call::StatePart(_) | Call::Records(_)
        );
        let turn = open.attempts as usize + usize::from(open.is_behind || self.calls.is_cut_off(open.feed));
        if !suits_any_keeper || turn.is_multiple_of(2) {
            return Some(segment.writer);
        }
        let mut others = segment.keepers.clone();
        others.retain(|&keeper| keeper != segment.writer && self.membership.alive(keeper).is_some());
        others.sort_by_key(|&keeper| (keeper != self.me, keeper.0 ^ self.me.0));
        let is_writer_nearest = segment.writer == self.me && self.feeds[open.feed].is_fresh();
        let other =
            (turn / 2).checked_rem(others.len()).filter(|_| !is_writer_nearest).map(|turn| others[turn]);
        Some(other.unwrap_or(segment.writer))
    }

    pub(super) fn probe(&mut self, feed: FeedId) {
        let (now_ms, contact) = (self.now.ms, &mut self.calls.contacts[feed]);
        if contact.probed_at_ms.is_some_and(|probed_at_ms| now_ms >= probed_at_ms + CUT_OFF_MS)
            && !contact.is_cut_off
        {
            let name = &self.feed_names[feed];
            tracing::warn!(
                "this peer cannot reach the writer of feed '{name}', and will spool what it accepts"
            );
            (contact.is_cut_off, contact.has_tried_writer) = (true, true);
        }
        let is_doubtful = !contact.has_tried_writer || now_ms >= contact.contact_at_ms + PROBE_INTERVAL_MS;
        if is_doubtful && contact.probed_at_ms.is_none() {
            contact.probed_at_ms = Some(now_ms);
            self.call(feed, Purpose::Probe, Call::Inspect, false);
        }
    }

    pub(super) fn retry_calls(&mut self) {
        let due = self.calls.open.iter().filter(|(_, open)| self.now.ms >= open.again_at_ms);
        due.map(|(&id, _)| id).collect::<Vec<_>>().into_iter().for_each(|id| self.attempt(id));
    }

    /// There is a new writer, or the old one is back, so no call should sit out its wait.
    pub(super) fn redirect_calls(&mut self, feed: FeedId) {
        let mut due = Vec::new();
        for (&id, open) in self.calls.open.iter_mut().filter(|(_, open)| open.feed == feed) {
            open.attempts = 0;
            due.push(id);
        }
        due.into_iter().for_each(|id| self.attempt(id));
    }

    pub(super) fn on_answer(
        &mut self,
        from: PeerId,
        id: u64,
        answer: Result<Answer, Denial>,
    ) -> io::Result<()> {
        let Some(open) = self.calls.open.get_mut(&id) else { return Ok(()) };
        let (feed, purpose) = (open.feed, open.purpose);
        let must_repeat = match answer {
            Err(Denial::Retry) => true,
            Err(Denial::Full) => {
                matches!(purpose, Purpose::Runner(_) | Purpose::Drain(_) | Purpose::Relay(_))
            }
            _ => false,
        };
        if must_repeat {
            let pause_ms =
                (DENIED_PAUSE_MS * u64::from(open.attempts)).min(LONGEST_PAUSE_MS) + open.transit_ms;
            open.again_at_ms = open.again_at_ms.min(self.now.ms + pause_ms);
            return Ok(());
        }
        self.calls.cancel(feed, purpose);
        match &answer {
            Ok(Answer::Inspected(info)) => {
                self.note_contact(feed, info.commit);
                if info.revision > self.registries.revision(feed) {
                    self.want_registry(from, feed);
                }
            }
            Ok(Answer::Appended(offset)) => self.note_contact(feed, offset.unwrap_or(0)),
            Ok(Answer::Reported(_)) => self.note_contact(feed, 0),
            Ok(Answer::Frame(frame)) if frame.fresh => self.note_contact(feed, frame.commit),
            _ => {}
        }
        match purpose {
            Purpose::Runner(token) => self.command(Command::Answer(token, answer)),
            Purpose::Request(ticket) => self.on_request_answered(feed, ticket, answer)?,
            Purpose::Send(ticket) => self.on_send_answered(feed, ticket, answer),
            Purpose::Drain(end) => self.on_drain_answered(feed, end, &answer)?,
            Purpose::Tentative => self.on_tentative_states(feed, answer),
            Purpose::Relay(source) => self.on_relay_answered((source, feed), &answer)?,
            Purpose::Probe | Purpose::Open(_) => {}
        }
        Ok(())
    }

    /// The log has been committed at least this far.
    pub(super) fn known_end(&self, feed: FeedId) -> Offset {
        let sealed = self.segment(feed).map_or(0, |segment| segment.start);
        self.calls.contacts[feed].commit.max(self.feeds[feed].readable().end).max(sealed)
    }

    fn note_contact(&mut self, feed: FeedId, commit: Offset) {
        self.calls.cancel(feed, Purpose::Probe);
        let contact = &mut self.calls.contacts[feed];
        contact.commit = contact.commit.max(commit);
        (contact.contact_at_ms, contact.has_tried_writer, contact.probed_at_ms) = (self.now.ms, true, None);
        if std::mem::take(&mut contact.is_cut_off) {
            tracing::info!("this peer reaches the writer of feed '{}' again", self.feed_names[feed]);
            self.redirect_calls(feed);
        }
    }
}
