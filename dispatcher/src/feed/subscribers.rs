//! The readers that are sent one answer after another, and the credit that each has left.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use dunlin_cluster::wire::{Answer, Denial, Reading, SUBSCRIPTION_BYTES, Subscription};
use dunlin_protocol::Offset;

use super::context::Caller;

const MAX_SUBSCRIBERS: usize = 4_096;
/// A subscriber that lives gives credit well within this time after an answer.
const LEASE_MS: u64 = 3_000;
const WAIT_MS: std::ops::RangeInclusive<u32> = 1..=5_000;

#[derive(Default)]
pub(super) struct Subscribers(BTreeMap<Caller, Subscriber>);

struct Subscriber {
    reading: Reading,
    next: Offset,
    wait_ms: u32,
    /// The end and the size of each answer that has not been consumed.
    in_flight: VecDeque<(Offset, usize)>,
    in_flight_bytes: usize,
    heard_at_ms: u64,
}

impl Subscribers {
    pub fn hear(&mut self, caller: Caller, subscription: Subscription, now_ms: u64) -> Result<(), Denial> {
        let has_room = self.0.len() < MAX_SUBSCRIBERS;
        match (subscription, self.0.get_mut(&caller)) {
            (Subscription::Begin { wait_ms, .. }, _) if !WAIT_MS.contains(&wait_ms) => {
                return Err(Denial::Retry);
            }
            (Subscription::Begin { reading, from: next, wait_ms }, None) if has_room => {
                let (in_flight, in_flight_bytes) = Default::default();
                let subscriber =
                    Subscriber { reading, next, wait_ms, in_flight, in_flight_bytes, heard_at_ms: now_ms };
                self.0.insert(caller, subscriber);
            }
            (Subscription::Credit(consumed), Some(subscriber)) => {
                subscriber.heard_at_ms = now_ms;
                while let Some((_, bytes)) = subscriber.in_flight.pop_front_if(|(end, _)| *end <= consumed) {
                    subscriber.in_flight_bytes -= bytes;
                }
            }
            (_, Some(_)) => {}
            (_, None) => return Err(Denial::Retry),
        }
        Ok(())
    }

    pub fn end(&mut self, caller: Caller) {
        self.0.remove(&caller);
    }

    /// Ends the subscriptions that have given no credit for too long.
    pub fn expire(&mut self, now_ms: u64) -> impl Iterator<Item = Caller> {
        let has_lapsed = move |it: &Subscriber| now_ms >= it.heard_at_ms + u64::from(it.wait_ms) + LEASE_MS;
        self.0.extract_if(.., move |_, it| has_lapsed(it)).map(|(caller, _)| caller)
    }

    /// What the caller is to be sent next, if it has subscribed and has credit left.
    pub fn next(&self, caller: Caller) -> Option<(Reading, Offset, u32)> {
        let subscriber = self.0.get(&caller).filter(|it| it.in_flight_bytes < SUBSCRIPTION_BYTES)?;
        Some((subscriber.reading.clone(), subscriber.next, subscriber.wait_ms))
    }

    /// Charges an answer to the caller's credit, if it has subscribed, and returns it as it is to be sent.
    pub fn note_answer(&mut self, caller: Caller, answer: Answer, covered: Range<Offset>) -> Answer {
        let Some(subscriber) = self.0.get_mut(&caller) else { return answer };
        let answer = match answer {
            Answer::Page(page) => Answer::NextPage { from: covered.start, page },
            other => other,
        };
        let bytes = answer.credit_bytes();
        subscriber.in_flight.push_back((covered.end, bytes));
        (subscriber.next, subscriber.in_flight_bytes) = (covered.end, subscriber.in_flight_bytes + bytes);
        answer
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::feed::testing::caller;

    #[test]
    fn a_subscriber_is_sent_no_more_than_its_credit_and_is_dropped_if_it_gives_none() {
        let mut subscribers = Subscribers::default();
        let begin = Subscription::Begin { reading: Reading::Frames(None), from: 0, wait_ms: 500 };
        subscribers.hear(caller(1), begin, 0).unwrap();
        let exhaust = |subscribers: &mut Subscribers| {
            let mut answers = 0;
            while let Some((_, from, _)) = subscribers.next(caller(1)) {
                subscribers.note_answer(caller(1), Answer::Done, from..from + 1);
                answers += 1;
            }
            answers
        };
        assert_eq!(exhaust(&mut subscribers), SUBSCRIPTION_BYTES / Answer::Done.credit_bytes());
        subscribers.hear(caller(1), Subscription::Credit(3), 100).unwrap();
        assert_eq!((exhaust(&mut subscribers), subscribers.expire(500 + LEASE_MS).count()), (3, 0));
        assert_eq!(subscribers.expire(600 + LEASE_MS).count(), 1);
        assert_eq!(subscribers.hear(caller(1), Subscription::Credit(4), 0), Err(Denial::Retry));
    }
}
