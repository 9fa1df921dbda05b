//! Requests that feeds answer, one or several.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use dunlin_cluster::wire::{Answer, Call, Denial, FeedInfo};
use dunlin_protocol::{FeedId, Page, UnitId};

use super::{
    Awaited, CALL_PATIENCE_MS, LONG_PATIENCE_MS, Outcome, READ_WAIT_MS, REPORT_PATIENCE_MS, refusal_for,
};
use crate::peer::calls::Purpose;
use crate::peer::request::{Backup, Refusal, RefusalKind, Reply, Request};
use crate::peer::{Peer, Ticket};

/// One call to each of some feeds.
pub(super) struct Canvass {
    pub open: BTreeSet<FeedId>,
    answers: BTreeMap<FeedId, Result<Answer, Denial>>,
    since_ms: u64,
}

impl Canvass {
    pub fn infos(&self) -> BTreeMap<FeedId, FeedInfo> {
        let info = |answer: &_| if let Ok(Answer::Inspected(info)) = answer { Some(*info) } else { None };
        self.answers.iter().filter_map(|(&feed, answer)| Some((feed, info(answer)?))).collect()
    }

    pub fn sizes(&self) -> BTreeMap<FeedId, BTreeMap<UnitId, u64>> {
        let sizes = |(&feed, answer): (&FeedId, &Result<Answer, Denial>)| match answer {
            Ok(Answer::Sizes(sizes)) => Some((feed, sizes.iter().copied().collect())),
            _ => None,
        };
        self.answers.iter().filter_map(sizes).collect()
    }

    pub fn take_answer(&mut self) -> Option<Result<Answer, Denial>> {
        self.answers.pop_first().map(|(_, answer)| answer)
    }

    fn refusal(&self) -> Option<Refusal> {
        self.answers.values().find_map(|answer| Some(refusal_for(Some(answer.as_ref().err()?.clone()))))
    }
}

fn slow_feed() -> Refusal {
    RefusalKind::Unavailable
        .because("the feed did not answer in time", "see `dunlin status` and `dunlin queries`, and try again")
}

impl Peer {
    pub(super) fn canvass(&mut self, ticket: Ticket, calls: impl Iterator<Item = (FeedId, Call)>) -> Canvass {
        let mut open = BTreeSet::new();
        for (feed, call) in calls {
            open.insert(feed);
            self.call(feed, Purpose::Request(ticket), call, false);
        }
        Canvass { open, answers: BTreeMap::new(), since_ms: self.now.ms }
    }

    pub(super) fn end_canvass(&mut self, ticket: Ticket) {
        self.feeds.0.keys().for_each(|&feed| self.calls.cancel(feed, Purpose::Request(ticket)));
    }

    pub(super) fn ask_feed(&mut self, ticket: Ticket, feed: FeedId, call: Call) -> Outcome {
        Outcome::Waits(Awaited::Answer(self.canvass(ticket, [(feed, call)].into_iter())), CALL_PATIENCE_MS)
    }

    /// See [`Request::On`].
    pub(super) fn ask_of(
        &mut self,
        ticket: Ticket,
        name: Option<&str>,
        request: Request,
    ) -> Result<Outcome, Refusal> {
        let feed = match (name, &request) {
            (Some(name), _) => FeedId::of(name),
            (None, Request::Read { stream, .. }) => {
                self.registries.main().streams().get(stream).map_or(FeedId::MAIN, |schema| schema.feed())
            }
            (None, _) => FeedId::MAIN,
        };
        if self.feed(feed).is_none() {
            return Err(RefusalKind::Unavailable.because("that feed is not open yet", "try again"));
        }
        let call = match request {
            Request::Read { stream, from, wait } => {
                Call::Read { stream, from, wait_ms: if wait { READ_WAIT_MS } else { 0 } }
            }
            Request::KnownEnd => {
                let page = Page { slices: Vec::new(), next: self.known_end(feed) };
                return Ok(Outcome::Done(Reply::Page(page)));
            }
            Request::Records(from) => Call::Records(from),
            Request::Backup => Call::Ledger,
            Request::Settle => {
                let rounds_left = if self.feeds.0.len() > 1 { self.registries.main().depth() } else { 0 };
                let canvass = self.settle_all(ticket, feed);
                return Ok(Outcome::Waits(
                    Awaited::Settling { feed, rounds_left, canvass },
                    LONG_PATIENCE_MS,
                ));
            }
            _ => return Err(refusal_for(Some(Denial::Malformed))),
        };
        Ok(self.ask_feed(ticket, feed, call))
    }

    /// A feed that is not open yet owes nothing.
    fn settle_all(&mut self, ticket: Ticket, named: FeedId) -> Canvass {
        let mut feeds = self.feed_ids();
        feeds.retain(|&feed| {
            feed == named || feed == FeedId::MAIN || self.registries.main().feeds().contains_key(&feed)
        });
        for &feed in &feeds {
            if self.calls.is_cut_off(feed) {
                // The partition may have ended since the last probe.
                self.redirect_calls(feed);
            }
        }
        self.canvass(ticket, feeds.into_iter().map(|feed| (feed, Call::Settle)))
    }

    pub(in crate::peer) fn on_request_answered(
        &mut self,
        feed: FeedId,
        ticket: Ticket,
        answer: Result<Answer, Denial>,
    ) -> io::Result<()> {
        if let Some(
            Awaited::Freshness(_, canvass)
            | Awaited::Answer(canvass)
            | Awaited::RawAnswer(canvass)
            | Awaited::Sizes(canvass)
            | Awaited::Settling { canvass, .. },
        ) = self.waits.get_mut(&ticket).map(|wait| &mut wait.awaited)
        {
            canvass.open.remove(&feed);
            canvass.answers.insert(feed, answer);
        }
        self.advance_wait(ticket)
    }

    fn is_cut_off_from(&self, canvass: &Canvass) -> bool {
        canvass.open.iter().any(|&feed| self.calls.is_cut_off(feed))
    }

    pub(super) fn pursue_answer(
        &self,
        canvass: &mut Canvass,
        is_late: bool,
    ) -> Option<Result<Reply, Refusal>> {
        if let Some(refusal) = canvass.refusal() {
            return Some(Err(refusal));
        }
        if !canvass.open.is_empty() {
            return is_late
                .then(|| Err(if self.is_cut_off_from(canvass) { refusal_for(None) } else { slow_feed() }));
        }
        Some(match canvass.answers.pop_first() {
            Some((_, Ok(Answer::Page(page)))) => Ok(Reply::Page(page)),
            Some((_, Ok(Answer::Records(records)))) => Ok(Reply::Records(records)),
            Some((_, Ok(Answer::Done))) => Ok(Reply::Done),
            Some((feed, Ok(Answer::Ledger { info, ledger }))) => {
                let catalog = self.tables.catalog.table.iter().filter(|_| feed == FeedId::MAIN);
                let catalog = catalog.map(|(app, entry)| (app.clone(), entry.clone())).collect();
                let (feed, ledger) = (self.feed_names[feed].clone(), ledger.into_vec());
                Ok(Reply::Backup(Box::new(Backup { feed, info, ledger, catalog })))
            }
            _ => Err(refusal_for(None)),
        })
    }

    pub(super) fn pursue_settling(
        &mut self,
        ticket: Ticket,
        feed: FeedId,
        rounds_left: &mut usize,
        canvass: &mut Canvass,
        is_late: bool,
    ) -> Option<Result<Reply, Refusal>> {
        let is_hopeless =
            self.is_cut_off_from(canvass) && self.now.ms >= canvass.since_ms + REPORT_PATIENCE_MS;
        let refusal = canvass.refusal().or_else(|| is_hopeless.then(|| refusal_for(None)));
        match (refusal, canvass.answers.get(&feed).filter(|_| canvass.open.is_empty())) {
            (Some(refusal), _) => Some(Err(refusal)),
            (None, Some(&Ok(Answer::Settled(end)))) if *rounds_left == 0 => Some(Ok(Reply::Settled(end))),
            (None, Some(_)) if *rounds_left > 0 => {
                (*rounds_left, *canvass) = (*rounds_left - 1, self.settle_all(ticket, feed));
                None
            }
            (None, _) => is_late.then(|| Err(slow_feed())),
        }
    }
}
