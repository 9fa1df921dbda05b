//! What is on its way to one follower.
//!
//! The writer pushes records without waiting, until too many bytes are unacknowledged. A follower that finds a push
//! missing says so, and the writer goes back. Each push names its *round*, so the pushes that were under way behind a lost
//! one make it go back only once. A follower of protocol 2 has credit for one message with each fetch.

use std::collections::VecDeque;
use std::io;

use dunlin_cluster::wire::{Acknowledgement, Fetched, Keeper, Pushed};
use dunlin_protocol::Offset;

use crate::feed::context::Context;

/// A follower is sent a message after this time even if there is no news, to show that the writer lives.
pub(in crate::feed) const HEARTBEAT_MS: u64 = 250;
const WINDOW_BYTES: usize = 8 << 20;
const PUSH_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
pub(in crate::feed) enum Receipt {
    Acknowledgement(Acknowledgement),
    Fetch(Offset),
}

impl Receipt {
    pub fn synced(self) -> Offset {
        let (Self::Acknowledgement(Acknowledgement { synced, .. }) | Self::Fetch(synced)) = self;
        synced
    }

    pub fn received(self) -> Offset {
        let (Self::Acknowledgement(Acknowledgement { received, .. }) | Self::Fetch(received)) = self;
        received
    }
}

#[derive(Default)]
pub(super) struct Window {
    credit: Credit,
    /// The offset of the next record to send.
    next: Offset,
    round: u32,
    /// The end and the size of each push that has not been acknowledged.
    in_flight: VecDeque<(Offset, usize)>,
    in_flight_bytes: usize,
    /// How far the follower can tell that the log is committed, once it has synced what it was sent.
    told: Offset,
    heartbeat_at_ms: u64,
    /// A fetch's answer from this offset is on its way, and is not sent again before this time.
    answered: Option<(Offset, u64)>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Credit {
    #[default]
    None,
    OneAnswer,
    Pushes,
}

impl Window {
    pub fn on_receipt(&mut self, receipt: Receipt) {
        let (credit, goes_back) = match receipt {
            Receipt::Fetch(_) => (Credit::OneAnswer, true),
            Receipt::Acknowledgement(it) => (Credit::Pushes, it.missed_in == Some(self.round)),
        };
        self.next = if goes_back { receipt.received() } else { self.next.max(receipt.received()) };
        (self.credit, self.round) = (credit, self.round.wrapping_add(goes_back.into()));
        while let Some((_, bytes)) =
            self.in_flight.pop_front_if(|(end, _)| goes_back || *end <= receipt.synced())
        {
            self.in_flight_bytes -= bytes;
        }
    }

    /// The next message, if one is due. Pushes hold only records before `until`.
    pub fn next(&mut self, cx: &mut Context, until: Offset, is_fresh: bool) -> io::Result<Option<Keeper>> {
        let message = match self.credit {
            Credit::None => None,
            Credit::OneAnswer => self.answer(cx, until)?.inspect(|_| self.credit = Credit::None),
            Credit::Pushes if self.next < cx.replica.start() => match self.answer_fetch(cx)? {
                None => self.push(cx, self.next, is_fresh)?,
                reset => reset,
            },
            Credit::Pushes => self.push(cx, until, is_fresh)?,
        };
        Ok(message.inspect(|_| self.heartbeat_at_ms = cx.now.ms + HEARTBEAT_MS))
    }

    fn push(&mut self, cx: &mut Context, until: Offset, fresh: bool) -> io::Result<Option<Keeper>> {
        let (from, commit, synced) = (self.next, cx.replica.commit(), cx.replica.durable_end());
        let until = if self.in_flight_bytes < WINDOW_BYTES { until } else { from };
        let encoded = cx.replica.log.read_encoded(from..until, PUSH_BYTES)?;
        let news = commit.max(synced).min(encoded.end);
        if !encoded.records.is_empty() {
            self.in_flight.push_back((encoded.end, encoded.bytes));
            self.in_flight_bytes += encoded.bytes;
        } else if news <= self.told && cx.now.ms < self.heartbeat_at_ms {
            return Ok(None);
        }
        (self.next, self.told) = (encoded.end, news);
        let (records, round) = (encoded.records, self.round);
        Ok(Some(Keeper::Pushed(Pushed { from, records, round, commit, synced, fresh })))
    }

    fn answer(&mut self, cx: &mut Context, until: Offset) -> io::Result<Option<Keeper>> {
        let records = if self.next < until { self.answer_fetch(cx)? } else { None };
        let heartbeat = Fetched { from: self.next, records: Vec::new(), commit: cx.replica.commit() };
        Ok(records.or((cx.now.ms >= self.heartbeat_at_ms).then_some(Keeper::Fetched(heartbeat))))
    }

    fn answer_fetch(&mut self, cx: &mut Context) -> io::Result<Option<Keeper>> {
        if self.answered.is_some_and(|(from, until_ms)| from == self.next && cx.now.ms < until_ms) {
            return Ok(None);
        }
        let Some((answer, bytes)) = cx.replica.answer_fetch(self.next)? else { return Ok(None) };
        self.answered = Some((self.next, cx.now.ms + HEARTBEAT_MS + crate::transit_ms(bytes)));
        Ok(Some(answer))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::feed::testing::{context, fill, receipt};

    /// The offsets in each message that is due.
    fn sent(window: &mut Window, cx: &mut Context) -> Vec<(Offset, Offset)> {
        let offsets = |message| match message {
            Keeper::Pushed(it) => (it.from, it.from + it.records.len() as u64),
            Keeper::Fetched(it) => (it.from, it.from + it.records.len() as u64),
            other => panic!("{other:?}"),
        };
        std::iter::from_fn(|| window.next(cx, Offset::MAX, true).unwrap()).map(offsets).collect()
    }

    #[test]
    fn records_are_pushed_unasked_until_the_credit_is_used_up() {
        let (mut cx, mut window) = (context(1), Window::default());
        window.on_receipt(receipt(0));
        fill(&mut cx, 2);
        assert_eq!(sent(&mut window, &mut cx), [(0, 2)]);
        fill(&mut cx, 10_000);
        let &(_, end) = sent(&mut window, &mut cx).last().unwrap();
        assert!((6_000..8_000).contains(&end) && sent(&mut window, &mut cx).is_empty());
        window.on_receipt(receipt(end));
        assert_eq!(sent(&mut window, &mut cx).last().unwrap().1, 10_002);
    }

    #[test]
    fn the_writer_goes_back_once_for_a_lost_push() {
        let (mut cx, mut window) = (context(1), Window::default());
        window.on_receipt(receipt(0));
        fill(&mut cx, 5);
        sent(&mut window, &mut cx);
        for expected in [vec![(2, 5)], vec![]] {
            window.on_receipt(Receipt::Acknowledgement(Acknowledgement {
                synced: 1,
                received: 2,
                missed_in: Some(0),
            }));
            assert_eq!(sent(&mut window, &mut cx), expected);
        }
    }

    #[test]
    fn a_fetch_gets_one_answer_and_waits_for_records_or_for_the_heartbeat() {
        let (mut cx, mut window) = (context(1), Window::default());
        window.on_receipt(Receipt::Fetch(0));
        assert_eq!(sent(&mut window, &mut cx), [(0, 0)]);
        window.on_receipt(Receipt::Fetch(0));
        assert_eq!(sent(&mut window, &mut cx), []);
        cx.now.ms += HEARTBEAT_MS;
        assert_eq!(sent(&mut window, &mut cx), [(0, 0)]);
        fill(&mut cx, 2);
        assert_eq!(sent(&mut window, &mut cx), []);
        window.on_receipt(Receipt::Fetch(0));
        assert_eq!(sent(&mut window, &mut cx), [(0, 2)]);
    }
}
