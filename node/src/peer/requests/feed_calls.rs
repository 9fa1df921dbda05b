//! Requests that feeds answer, one or several.

use std::collections::{BTreeMap, BTreeSet};

use dunlin_cluster::wire::{Answer, Call, Denial, FeedInfo};
use dunlin_protocol::{FeedId, Page};

use super::queries::FeedFigures;
use super::{
    Awaited, CALL_PATIENCE_MS, Outcome, Parts, Progress, Proposing, READ_WAIT_MS, Requests, Settling,
};
use crate::peer::Ticket;
use crate::peer::calls::Purpose;
use crate::peer::effects::Effects;
use crate::peer::request::{Backup, Refusal, RefusalKind, Reply, Request};
use crate::peer::view::ClusterView;

/// One call to each of some feeds.
pub(in crate::peer) struct FeedCalls {
    open: BTreeSet<FeedId>,
    answers: BTreeMap<FeedId, Result<Answer, Denial>>,
}

impl FeedCalls {
    pub fn new(
        ticket: Ticket,
        calls: impl IntoIterator<Item = (FeedId, Call)>,
        effects: &mut Effects,
    ) -> Self {
        let mut open = BTreeSet::new();
        for (feed, call) in calls {
            open.insert(feed);
            effects.call(feed, Purpose::Request(ticket), call);
        }
        Self { open, answers: BTreeMap::new() }
    }

    pub fn are_answered(&self) -> bool {
        self.open.is_empty()
    }

    pub fn infos(&self) -> BTreeMap<FeedId, FeedInfo> {
        let info = |answer: &_| if let Ok(Answer::Inspected(info)) = answer { Some(*info) } else { None };
        self.answers.iter().filter_map(|(&feed, answer)| Some((feed, info(answer)?))).collect()
    }

    /// Whether the registries have come as far as the writers that can be reached.
    pub fn show_fresh(&self, view: &ClusterView) -> bool {
        self.open.iter().all(|&feed| view.calls.is_cut_off(feed))
            && self.infos().iter().all(|(&feed, info)| info.revision <= view.feeds.revision(feed))
    }

    pub(super) fn figures(&self) -> BTreeMap<FeedId, FeedFigures> {
        let figures = |(&feed, answer): (&FeedId, &Result<Answer, Denial>)| match answer {
            Ok(Answer::Sizes(sizes)) => Some((feed, FeedFigures::Sizes(sizes.iter().copied().collect()))),
            Ok(Answer::Figures(all)) => Some((feed, FeedFigures::All(all.iter().copied().collect()))),
            _ => None,
        };
        self.answers.iter().filter_map(figures).collect()
    }

    pub fn answer_of(&self, feed: FeedId) -> Option<&Result<Answer, Denial>> {
        self.answers.get(&feed)
    }

    pub fn take_answer(&mut self) -> Option<Result<Answer, Denial>> {
        self.answers.pop_first().map(|(_, answer)| answer)
    }

    pub fn refusal(&self) -> Option<Refusal> {
        self.answers.values().find_map(|answer| Some(Refusal::of(Some(answer.as_ref().err()?.clone()))))
    }

    pub fn is_cut_off(&self, view: &ClusterView) -> bool {
        self.open.iter().any(|&feed| view.calls.is_cut_off(feed))
    }

    pub fn pursue(&mut self, is_late: bool, Parts { view, catalog, .. }: Parts<'_>) -> Progress {
        if let Some(refusal) = self.refusal() {
            return Some(Err(refusal));
        }
        if !self.are_answered() {
            return is_late.then(|| Err(if self.is_cut_off(view) { Refusal::of(None) } else { slow_feed() }));
        }
        let backup = |feed, info, ledger, is_first, next| {
            let has_catalog = feed == FeedId::MAIN && is_first;
            let catalog = if has_catalog { catalog.table().entries().collect() } else { Vec::new() };
            let feed = view.feeds.names[&feed].clone();
            Ok(Reply::Backup((Box::new(Backup { feed, info, ledger, catalog }), next)))
        };
        Some(match self.answers.pop_first() {
            Some((_, Ok(Answer::Page(page)))) => Ok(Reply::Page(page)),
            Some((_, Ok(Answer::Records(records)))) => Ok(Reply::Records(records)),
            Some((_, Ok(Answer::Table(version)))) => Ok(Reply::Table(version.rows().cloned())),
            Some((_, Ok(Answer::Details(details)))) => Ok(Reply::Details(details)),
            Some((_, Ok(Answer::Done))) => Ok(Reply::Done),
            Some((feed, Ok(Answer::Ledger { info, ledger }))) => {
                backup(feed, info, ledger.into_vec(), true, None)
            }
            Some((feed, Ok(Answer::LedgerPage { info, page }))) => {
                let (is_first, next) = (page.at.position == 0, page.following());
                backup(feed, info, page.content.into_vec(), is_first, next)
            }
            _ => Err(Refusal::of(None)),
        })
    }
}

pub(super) fn slow_feed() -> Refusal {
    RefusalKind::Unavailable
        .because("the feed did not answer in time", "see `dunlin status` and `dunlin queries`, and try again")
}

pub(super) fn ask(ticket: Ticket, feed: FeedId, call: Call, effects: &mut Effects) -> Outcome {
    Outcome::Waits(Awaited::Answer(FeedCalls::new(ticket, [(feed, call)], effects)), CALL_PATIENCE_MS)
}

/// See [`Request::On`].
pub(super) fn begin(
    ticket: Ticket,
    name: Option<&str>,
    request: Request,
    context: Parts<'_>,
    effects: &mut Effects,
) -> Result<Outcome, Refusal> {
    let (view, main) = (context.view, context.view.feeds.main());
    let feed = match (name, &request) {
        (Some(name), _) => FeedId::of(name),
        (None, Request::Read { stream, .. }) => main.stream(stream).map_or(FeedId::MAIN, |it| it.feed()),
        (None, _) => FeedId::MAIN,
    };
    let not_open = || RefusalKind::Unavailable.because("that feed is not open yet", "try again");
    let log = view.feeds.get(feed).ok_or_else(not_open)?;
    let call = match request {
        Request::Read { stream, from, wait } => {
            Call::Read { stream, from, wait_ms: if wait { READ_WAIT_MS } else { 0 } }
        }
        Request::KnownEnd => {
            let sealed = log.segments().last().map_or(0, |segment| segment.start);
            let next = view.calls.known_commit(feed).max(log.readable().end).max(sealed);
            return Ok(Outcome::Done(Reply::Page(Page { slices: Vec::new(), next })));
        }
        Request::Table { name, through } => Call::Table { name, through },
        Request::Details(unit) => Call::DetailsOf(unit),
        Request::Records(from) => Call::Records(from),
        Request::Backup(at) => at.map_or(Call::Ledger, Call::LedgerPage),
        Request::Settle => return Ok(Settling::begin(ticket, feed, None, context, effects)),
        Request::SettleFor(stream) => {
            return Ok(Settling::begin(ticket, feed, Some(&stream), context, effects));
        }
        _ => return Err(Refusal::of(Some(Denial::Malformed))),
    };
    Ok(ask(ticket, feed, call, effects))
}

impl Requests {
    pub fn on_answer(
        &mut self,
        (feed, ticket): (FeedId, Ticket),
        answer: Result<Answer, Denial>,
        context: Parts<'_>,
        effects: &mut Effects,
    ) {
        if let Some(
            Awaited::Freshness(_, calls)
            | Awaited::Answer(calls)
            | Awaited::RawAnswer(calls)
            | Awaited::Figures(calls, _)
            | Awaited::Proposal(Proposing { calls, .. })
            | Awaited::Load(super::loads::Loading { calls, .. })
            | Awaited::Settling(Settling { calls, .. }),
        ) = self.waits.get_mut(&ticket).map(|wait| &mut wait.awaited)
        {
            calls.open.remove(&feed);
            calls.answers.insert(feed, answer);
        }
        self.advance(ticket, context, effects);
    }
}
