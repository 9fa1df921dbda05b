//! Answers the calls of a reader that follows a distant feed, without a round trip for each.
//!
//! The first such call subscribes to what it reads. The writer then sends one answer after another, and they gather here
//! until the reader asks for the next. So a reader needs to know nothing of subscriptions.

use std::collections::{BTreeMap, VecDeque};

use dunlin_cluster::wire::{Answer, Call, Denial, Message, Reading, SUBSCRIPTION_BYTES, Subscription};
use dunlin_protocol::{FeedId, Offset, PeerId};

/// Further readers make one call for each answer.
const MAX_SUBSCRIPTIONS: usize = 32;
/// A subscription ends if its reader has not asked again for this long.
const IDLE_MS: u64 = 1_000;
const CREDIT_INTERVAL_MS: u64 = 500;
/// After this, a frame no longer shows that the writer can be reached.
const FRESH_MS: u64 = 500;

#[derive(Default)]
pub(super) struct ReadAhead {
    /// By the id of their call to the writer.
    subscriptions: BTreeMap<u64, Buffer>,
    for_writers: Vec<(PeerId, Message)>,
}

/// What is read, and where.
#[derive(PartialEq)]
pub(super) struct Source {
    pub feed: FeedId,
    pub era: u64,
    pub writer: PeerId,
    pub reading: Reading,
    pub wait_ms: u32,
}

struct Buffer {
    source: Source,
    /// The answers that have come cover these offsets.
    consumed: Offset,
    received: Offset,
    /// Each with its end and its size.
    answers: VecDeque<(Answer, Offset, usize)>,
    received_at_ms: u64,
    /// The id of the reader's open call.
    waiter: Option<u64>,
    served_at_ms: u64,
    credited_at_ms: u64,
    uncredited_bytes: usize,
}

/// A subscription has ended, and this call was waiting for it.
pub(super) struct Orphan {
    pub call: u64,
    /// None if an answer was lost.
    pub denial: Option<Denial>,
}

impl Source {
    fn message(&self, id: u64, subscription: Subscription) -> (PeerId, Message) {
        (
            self.writer,
            Message::Call { feed: self.feed, era: self.era, id, call: Call::Subscription(subscription) },
        )
    }
}

impl ReadAhead {
    /// Takes a call on, if there is room. `new_id` is used if it needs a new subscription.
    pub fn take(&mut self, call: u64, source: Source, from: Offset, new_id: u64, now_ms: u64) -> bool {
        let continues = |it: &&mut Buffer| it.waiter.is_none() && it.consumed == from && it.source == source;
        if let Some(buffer) = self.subscriptions.values_mut().find(continues) {
            buffer.waiter = Some(call);
            return true;
        }
        let has_room = self.subscriptions.len() < MAX_SUBSCRIPTIONS;
        if has_room {
            let begin =
                Subscription::Begin { reading: source.reading.clone(), from, wait_ms: source.wait_ms };
            self.for_writers.push(source.message(new_id, begin));
            let buffer = Buffer {
                source,
                consumed: from,
                received: from,
                answers: VecDeque::new(),
                received_at_ms: now_ms,
                waiter: Some(call),
                served_at_ms: now_ms,
                credited_at_ms: now_ms,
                uncredited_bytes: 0,
            };
            self.subscriptions.insert(new_id, buffer);
        }
        has_room
    }

    pub fn has(&self, id: u64) -> bool {
        self.subscriptions.contains_key(&id)
    }

    /// Takes the writer's next answer to a subscription.
    pub fn receive(&mut self, id: u64, answer: Result<Answer, Denial>, now_ms: u64) -> Option<Orphan> {
        let buffer = self.subscriptions.get_mut(&id)?;
        let denial = match answer.map(|answer| buffer.push(answer, now_ms)) {
            Ok(true) => return None,
            outcome => outcome.err(),
        };
        let orphan = buffer.waiter.map(|call| Orphan { call, denial });
        self.end(|&other, _| other == id);
        orphan
    }

    /// The call has been cancelled, or will go elsewhere.
    pub fn give_up(&mut self, call: u64) {
        self.end(|_, buffer| buffer.waiter == Some(call));
    }

    pub fn end_all(&mut self, feed: FeedId) {
        self.end(|_, buffer| buffer.source.feed == feed);
    }

    pub fn end_idle(&mut self, now_ms: u64) {
        self.end(|_, buffer| buffer.waiter.is_none() && now_ms >= buffer.served_at_ms + IDLE_MS);
    }

    fn end(&mut self, test: impl FnMut(&u64, &mut Buffer) -> bool) {
        let ended = self.subscriptions.extract_if(.., test);
        self.for_writers.extend(ended.map(|(id, buffer)| buffer.source.message(id, Subscription::End)));
    }

    /// What is to be sent: answers to this peer's own calls, and news for the writers.
    pub fn take_messages(&mut self, me: PeerId, now_ms: u64) -> Vec<(PeerId, Message)> {
        let mut messages = std::mem::take(&mut self.for_writers);
        for (&id, buffer) in &mut self.subscriptions {
            let Some((call, answer)) = buffer.serve(now_ms) else { continue };
            messages.push((me, Message::Answer { id: call, answer: Ok(answer) }));
            if buffer.uncredited_bytes >= SUBSCRIPTION_BYTES / 4
                || now_ms >= buffer.credited_at_ms + CREDIT_INTERVAL_MS
            {
                (buffer.uncredited_bytes, buffer.credited_at_ms) = (0, now_ms);
                messages.push(buffer.source.message(id, Subscription::Credit(buffer.consumed)));
            }
        }
        messages
    }
}

impl Buffer {
    /// Returns false if the subscription cannot go on. Answers are joined, so a slow reader gets fewer and larger ones.
    fn push(&mut self, answer: Answer, now_ms: u64) -> bool {
        let bytes = answer.credit_bytes();
        let (from, to, answer) = match answer {
            Answer::Frame(frame) => (frame.from, frame.to, Answer::Frame(frame)),
            Answer::NextPage { from, page } => (from, page.next, Answer::Page(page)),
            _ => return false,
        };
        let held_bytes: usize = self.answers.iter().map(|(.., bytes)| bytes).sum();
        if from != self.received || to < from || held_bytes >= 2 * SUBSCRIPTION_BYTES {
            return false;
        }
        (self.received, self.received_at_ms) = (to, now_ms);
        match (self.answers.back_mut().filter(|(.., held)| *held < SUBSCRIPTION_BYTES / 4), answer) {
            (Some((Answer::Frame(last), end, held)), Answer::Frame(frame)) if last.covers == frame.covers => {
                last.entries.extend(frame.entries);
                (last.to, last.commit, last.fresh) = (to, frame.commit, frame.fresh);
                (*end, *held) = (to, *held + bytes);
            }
            (Some((Answer::Page(last), end, held)), Answer::Page(page)) => {
                last.slices.extend(page.slices);
                (last.next, *end, *held) = (to, to, *held + bytes);
            }
            (_, answer) => self.answers.push_back((answer, to, bytes)),
        }
        true
    }

    fn serve(&mut self, now_ms: u64) -> Option<(u64, Answer)> {
        let call = self.waiter.take_if(|_| !self.answers.is_empty())?;
        let (mut answer, end, bytes) = self.answers.pop_front()?;
        if let Answer::Frame(frame) = &mut answer {
            // A node that is behind must see all of its lag.
            if let Some((Answer::Frame(newest), ..)) = self.answers.back() {
                (frame.commit, frame.fresh) = (newest.commit, newest.fresh);
            }
            frame.fresh &= now_ms < self.received_at_ms + FRESH_MS;
        }
        (self.consumed, self.served_at_ms) = (end, now_ms);
        self.uncredited_bytes += bytes;
        Some((call, answer))
    }
}

#[cfg(test)]
mod tests {
    use dunlin_protocol::{Page, StreamName};

    use super::*;

    const SUBSCRIPTION: u64 = 100;

    fn ask(ahead: &mut ReadAhead, call: u64, from: Offset) {
        let reading = Reading::Pages(StreamName::shared("S"));
        let source = Source { feed: FeedId::MAIN, era: 0, writer: PeerId(1), reading, wait_ms: 9 };
        assert!(ahead.take(call, source, from, SUBSCRIPTION, 0));
    }

    fn page(from: Offset, next: Offset) -> Result<Answer, Denial> {
        Ok(Answer::NextPage { from, page: Page { slices: Vec::new(), next } })
    }

    fn said(ahead: &mut ReadAhead, now_ms: u64) -> Vec<String> {
        let describe = |(_, message)| match message {
            Message::Answer { id, answer: Ok(Answer::Page(page)) } => format!("{id} reaches {}", page.next),
            Message::Call { call: Call::Subscription(Subscription::Begin { from, .. }), .. } => {
                format!("Begin({from})")
            }
            Message::Call { call: Call::Subscription(other), .. } => format!("{other:?}"),
            other => panic!("{other:?}"),
        };
        ahead.take_messages(PeerId(0), now_ms).into_iter().map(describe).collect()
    }

    #[test]
    fn what_comes_between_two_calls_answers_the_second_at_once() {
        let mut ahead = ReadAhead::default();
        ask(&mut ahead, 1, 5);
        ahead.receive(SUBSCRIPTION, page(5, 6), 0);
        assert_eq!(said(&mut ahead, 0), ["Begin(5)", "1 reaches 6"]);
        ahead.receive(SUBSCRIPTION, page(6, 8), 0);
        ahead.receive(SUBSCRIPTION, page(8, 9), 0);
        assert!(said(&mut ahead, 0).is_empty());
        ask(&mut ahead, 2, 6);
        assert_eq!(said(&mut ahead, CREDIT_INTERVAL_MS), ["2 reaches 9", "Credit(9)"]);
        ahead.end_idle(CREDIT_INTERVAL_MS + IDLE_MS);
        assert_eq!(said(&mut ahead, 0), ["End"]);
    }

    #[test]
    fn a_lost_answer_ends_the_subscription_and_hands_the_call_back() {
        let mut ahead = ReadAhead::default();
        ask(&mut ahead, 1, 5);
        assert!(matches!(ahead.receive(SUBSCRIPTION, page(6, 8), 0), Some(Orphan { call: 1, denial: None })));
        assert_eq!(said(&mut ahead, 0), ["Begin(5)", "End"]);
    }
}
