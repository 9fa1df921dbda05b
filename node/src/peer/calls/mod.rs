//! Calls to a feed, repeated until they are answered, wherever its writer has gone.

mod read_ahead;

use std::collections::{BTreeMap, VecDeque};

use dunlin_cluster::release::PIPELINED;
use dunlin_cluster::wire::{Answer, Call, Denial, Message, Reading};
use dunlin_protocol::{FeedId, Offset, PeerId};
use read_ahead::{Orphan, ReadAhead, Source};

use super::Ticket;
use super::feeds::Feeds;
use super::membership::Membership;
use crate::runner::Token;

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
    /// The calls that are to be sent now.
    due: VecDeque<u64>,
    contacts: BTreeMap<FeedId, Contact>,
    read_ahead: ReadAhead,
}

/// How this peer stands with one feed's writer.
#[derive(Default)]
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
    /// The call with the reports that the writer must take first.
    after: Option<u64>,
    attempts: u32,
    again_at_ms: u64,
    /// Every wait is longer by this, so that repeats of a large call cannot choke the link.
    transit_ms: u64,
}

impl Calls {
    pub fn new(generation: u64) -> Self {
        // An answer to an earlier process of this peer must match no call of this one.
        let (open, ids, due, contacts, read_ahead) = Default::default();
        Self { open, ids, next_id: generation << 40, due, contacts, read_ahead }
    }

    pub fn is_cut_off(&self, feed: FeedId) -> bool {
        self.contacts.get(&feed).is_some_and(|contact| contact.is_cut_off)
    }

    pub fn has_tried_writer(&self, feed: FeedId) -> bool {
        self.contacts.get(&feed).is_some_and(|contact| contact.has_tried_writer)
    }

    /// The log has been committed at least this far.
    pub fn known_commit(&self, feed: FeedId) -> Offset {
        self.contacts.get(&feed).map_or(0, |contact| contact.commit)
    }

    /// This peer has stalled, so the silence until now says nothing about the writers.
    pub fn excuse_silence(&mut self, now_ms: u64) {
        self.contacts.values_mut().for_each(|it| it.probed_at_ms = it.probed_at_ms.map(|_| now_ms));
    }

    pub fn is_open(&self, feed: FeedId, purpose: Purpose) -> bool {
        self.ids.contains_key(&(feed, purpose))
    }

    /// Replaces any open call to that feed with the same purpose.
    pub fn open(&mut self, feed: FeedId, purpose: Purpose, call: Call, is_behind: bool) {
        self.cancel(feed, purpose);
        let id = self.next_id;
        self.next_id += 1;
        self.ids.insert((feed, purpose), id);
        self.open.insert(
            id,
            Open { feed, call, purpose, is_behind, after: None, attempts: 0, again_at_ms: 0, transit_ms: 0 },
        );
        self.due.push_back(id);
    }

    /// Has the writer take the reports of one open call only after those of another.
    pub fn order(&mut self, feed: FeedId, earlier: Purpose, later: Purpose) {
        if let Some(open) = self.ids.get(&(feed, later)).and_then(|id| self.open.get_mut(id)) {
            open.after = self.ids.get(&(feed, earlier)).copied();
        }
    }

    pub fn cancel(&mut self, feed: FeedId, purpose: Purpose) {
        if let Some(id) = self.ids.remove(&(feed, purpose)) {
            self.open.remove(&id);
            self.read_ahead.give_up(id);
        }
    }

    /// A recovery may have cut the log, so the runners' calls and the end that was heard of are void.
    pub fn begin_era(&mut self, feed: FeedId) {
        self.contacts.entry(feed).or_default().commit = 0;
        self.read_ahead.end_all(feed);
        self.open.retain(|_, open| open.feed != feed || !matches!(open.purpose, Purpose::Runner(_)));
        self.ids.retain(|_, id| self.open.contains_key(id));
    }

    /// Sends the calls that are due. `send` returns the bytes that went over a link.
    pub fn attempt_due(
        &mut self,
        now_ms: u64,
        membership: &Membership,
        feeds: &Feeds,
        mut send: impl FnMut(PeerId, Message) -> usize,
    ) {
        while let Some(id) = self.due.pop_front() {
            let Some(open) = self.open.get(&id) else { continue };
            let Some(target) = self.target(open, membership, feeds) else { continue };
            let (feed, era, reading) = (open.feed, feeds[open.feed].era(), open.call.reading());
            let wait_ms = match open.call {
                Call::Pull { wait_ms, .. } | Call::Read { wait_ms, .. } => wait_ms,
                _ => 0,
            };
            let follows_writer = open.attempts == 0
                && wait_ms > 0
                && target != membership.own.id
                && feeds.writer(feed) == Some(target)
                && membership.own.protocol() >= PIPELINED;
            self.read_ahead.give_up(id);
            let is_subscribed = reading.filter(|_| follows_writer).is_some_and(|(reading, from, wait_ms)| {
                self.next_id += 1;
                let source = Source { feed, era, writer: target, reading, wait_ms };
                self.read_ahead.take(id, source, from, self.next_id - 1, now_ms)
            });
            let call = match (open.call.clone(), open.after.filter(|after| self.open.contains_key(after))) {
                (Call::Report { semantics, reports }, Some(after)) => {
                    Call::NextReport { after, semantics, reports }
                }
                (call, _) => call,
            };
            let bytes = if is_subscribed { 0 } else { send(target, Message::Call { feed, era, id, call }) };
            let Some(open) = self.open.get_mut(&id) else { continue };
            let silence_ms = (SILENCE_MS << open.attempts.min(8)).min(LONGEST_SILENCE_MS);
            open.transit_ms = dunlin_dispatcher::transit_ms(bytes);
            (open.again_at_ms, open.attempts) =
                (now_ms + u64::from(wait_ms) + silence_ms + open.transit_ms, open.attempts.saturating_add(1));
        }
        for (to, message) in self.read_ahead.take_messages(membership.own.id, now_ms) {
            send(to, message);
        }
    }

    /// The writer, except that a keeper first reads its own log, and that what any keeper can answer goes to the other
    /// keepers by turns.
    fn target(&self, open: &Open, membership: &Membership, feeds: &Feeds) -> Option<PeerId> {
        let (me, segment) = (membership.own.id, feeds.segment(open.feed)?);
        let log = &feeds[open.feed];
        // A page that does not wait is asked for to learn whether there is more, which only the writer can say.
        let is_local = |(reading, from, wait_ms)| {
            from >= log.readable().start && (wait_ms > 0 || matches!(reading, Reading::Frames(_)))
        };
        if open.attempts == 0 && log.is_in_step() && open.call.reading().is_some_and(is_local) {
            return Some(me);
        }
        let suits_any_keeper = matches!(
            open.call,
            Call::Pull { .. }
                | Call::Read { .. }
                | Call::States(_)
                | Call::LastStates(_)
                | Call::HeirStates(_)
                | Call::StatePart(_)
                | Call::Records(_)
                | Call::Table { .. }
        );
        let turn = open.attempts as usize + usize::from(open.is_behind || self.is_cut_off(open.feed));
        if !suits_any_keeper || turn.is_multiple_of(2) {
            return Some(segment.writer);
        }
        let mut others = segment.keepers.clone();
        others.retain(|&keeper| keeper != segment.writer && membership.alive(keeper).is_some());
        others.sort_by_key(|&keeper| (keeper != me, keeper.0 ^ me.0));
        let is_writer_nearest = segment.writer == me && log.is_fresh();
        let other =
            (turn / 2).checked_rem(others.len()).filter(|_| !is_writer_nearest).map(|turn| others[turn]);
        Some(other.unwrap_or(segment.writer))
    }

    /// Probes the writers that have been silent, and makes due the calls that have waited long enough.
    pub fn tick(&mut self, now_ms: u64, feeds: &Feeds) {
        let waited = self.open.iter().filter(|(_, open)| now_ms >= open.again_at_ms);
        self.due = waited.map(|(&id, _)| id).collect();
        self.read_ahead.end_idle(now_ms);
        for (&feed, name) in &feeds.names {
            let contact = self.contacts.entry(feed).or_default();
            if contact.probed_at_ms.is_some_and(|at_ms| now_ms >= at_ms + CUT_OFF_MS) && !contact.is_cut_off {
                tracing::warn!(
                    "this peer cannot reach the writer of feed '{name}', and will spool what it accepts"
                );
                (contact.is_cut_off, contact.has_tried_writer) = (true, true);
            }
            let is_doubtful =
                !contact.has_tried_writer || now_ms >= contact.contact_at_ms + PROBE_INTERVAL_MS;
            if is_doubtful && contact.probed_at_ms.is_none() {
                contact.probed_at_ms = Some(now_ms);
                self.open(feed, Purpose::Probe, Call::Inspect, false);
            }
        }
    }

    /// There is a new writer, or the old one is back, so no call should sit out its wait.
    pub fn redirect(&mut self, feed: FeedId) {
        self.read_ahead.end_all(feed);
        self.due.retain(|id| self.open.get(id).is_some_and(|open| open.feed != feed));
        for (&id, open) in self.open.iter_mut().filter(|(_, open)| open.feed == feed) {
            open.attempts = 0;
            self.due.push_back(id);
        }
    }

    /// Keeps the answers to subscriptions, which come back later as answers to calls. Returns any other, with its call's id.
    pub fn sort(
        &mut self,
        id: u64,
        answer: Result<Answer, Denial>,
        now_ms: u64,
    ) -> Option<(u64, Result<Answer, Denial>)> {
        if !self.read_ahead.has(id) {
            return Some((id, answer));
        }
        let Orphan { call, denial } = self.read_ahead.receive(id, answer, now_ms)?;
        if denial.is_none() {
            self.open.get_mut(&call)?.attempts = 0;
            self.due.push_back(call);
        }
        Some((call, Err(denial?)))
    }

    /// Returns whom the answer is for, unless the call is unknown or will be repeated.
    pub fn on_answer(
        &mut self,
        id: u64,
        answer: &Result<Answer, Denial>,
        now_ms: u64,
        feeds: &Feeds,
    ) -> Option<(FeedId, Purpose)> {
        let open = self.open.get_mut(&id)?;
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
            open.again_at_ms = open.again_at_ms.min(now_ms + pause_ms);
            return None;
        }
        self.cancel(feed, purpose);
        // Only these show that the writer was reached, and that a majority stands behind it.
        let commit = match answer {
            Ok(Answer::Inspected(info)) => Some(info.commit),
            Ok(Answer::Appended(offset)) => Some(offset.unwrap_or(0)),
            Ok(Answer::Reported(_)) => Some(0),
            Ok(Answer::Frame(frame)) if frame.fresh => Some(frame.commit),
            _ => None,
        };
        if let Some(commit) = commit {
            self.cancel(feed, Purpose::Probe);
            let contact = self.contacts.entry(feed).or_default();
            contact.commit = contact.commit.max(commit);
            (contact.contact_at_ms, contact.has_tried_writer, contact.probed_at_ms) = (now_ms, true, None);
            if std::mem::take(&mut contact.is_cut_off) {
                tracing::info!("this peer reaches the writer of feed '{}' again", feeds.names[&feed]);
                self.redirect(feed);
            }
        }
        Some((feed, purpose))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::peer::fixture::{self, node};
    use crate::peer::view::ClusterView;

    const MAIN: FeedId = FeedId::MAIN;

    /// Lets a moment pass, and returns the calls other than probes that are sent then.
    fn sent(view: &mut ClusterView, now_ms: u64) -> Vec<(u64, u64)> {
        let mut sent = Vec::new();
        view.calls.tick(now_ms, &view.feeds);
        view.calls.attempt_due(now_ms, &view.membership, &view.feeds, |to, message| {
            let Message::Call { id, call, .. } = message else { panic!("{message:?}") };
            sent.extend((call != Call::Inspect).then_some((to.0, id)));
            0
        });
        sent
    }

    fn targets(call: Call) -> [u64; 4] {
        let mut view = fixture::view(&[node(1), node(2), node(3)]);
        view.calls.open(MAIN, Purpose::Tentative, call, false);
        [0, 500, 1_500, 2_900].map(|now_ms| sent(&mut view, now_ms).first().map_or(0, |&(to, _)| to))
    }

    #[test]
    fn a_call_is_repeated_ever_more_slowly_and_a_read_tries_other_keepers_too() {
        assert_eq!(targets(Call::Settle(None)), [1, 1, 1, 0]);
        assert!(matches!(targets(Call::Records(0)), [1, 2 | 3, 1, 0]));
    }

    #[test]
    fn a_report_names_the_one_before_it_until_that_is_answered() {
        let mut view = fixture::view(&[node(1)]);
        let report = Call::Report { semantics: 2, reports: Vec::new() };
        [1, 2].into_iter().for_each(|n| view.calls.open(MAIN, Purpose::Send(n), report.clone(), false));
        view.calls.order(MAIN, Purpose::Send(1), Purpose::Send(2));
        let attempts = |view: &mut ClusterView| {
            let mut sent = Vec::new();
            view.calls.attempt_due(0, &view.membership, &view.feeds, |_, message| {
                sent.extend(if let Message::Call { id, call, .. } = message {
                    Some((id, call))
                } else {
                    None
                });
                0
            });
            sent
        };
        let [(first, _), (second, Call::NextReport { after, .. })] = attempts(&mut view)[..] else {
            panic!()
        };
        assert_eq!(after, first);
        view.calls.on_answer(first, &Ok(Answer::Reported(Default::default())), 0, &view.feeds);
        view.calls.redirect(MAIN);
        assert_eq!(attempts(&mut view), [(second, report)]);
    }

    #[test]
    fn a_full_log_refuses_a_client_and_only_delays_a_spool() {
        for (purpose, is_final) in [(Purpose::Send(1), true), (Purpose::Drain(1), false)] {
            let mut view = fixture::view(&[node(1)]);
            view.calls.open(MAIN, purpose, Call::Settle(None), false);
            let (_, id) = sent(&mut view, 0)[0];
            assert_eq!(view.calls.on_answer(id, &Err(Denial::Full), 1, &view.feeds).is_some(), is_final);
            assert_eq!(sent(&mut view, 50).is_empty(), is_final);
        }
    }

    #[test]
    fn a_peer_is_cut_off_after_a_silence_that_was_not_its_own_and_until_the_writer_answers() {
        let mut view = fixture::view(&[node(1)]);
        sent(&mut view, 0);
        view.calls.excuse_silence(CUT_OFF_MS);
        sent(&mut view, CUT_OFF_MS);
        assert!(!view.calls.is_cut_off(MAIN));
        view.calls.open(MAIN, Purpose::Send(1), Call::Settle(None), false);
        let (_, id) = sent(&mut view, 2 * CUT_OFF_MS)[0];
        assert!(view.calls.is_cut_off(MAIN));
        view.calls.on_answer(id, &Ok(Answer::Appended(Some(7))), 2 * CUT_OFF_MS, &view.feeds);
        assert_eq!((view.calls.is_cut_off(MAIN), view.calls.known_commit(MAIN)), (false, 7));
    }
}
