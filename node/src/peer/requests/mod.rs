//! Clients' requests. One that cannot be answered at once waits here, and never for ever.
//!
//! Most first wait until this peer's registries are as fresh as the writers'. They are then [`Ready`]. The peer carries
//! out those that change another part, and this part answers the rest from what it can read.

mod apps;
mod edits;
mod feed_calls;
mod inquiries;
mod loads;
mod operations;
mod proposals;
mod queries;
mod recovery;
mod reports;
mod settling;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};

use dunlin_cluster::log::Producer;
use dunlin_cluster::wire::{Call, FeedInfo};
use dunlin_protocol::{FeedId, Offset, StreamName};
pub(super) use edits::{NewEdit, store_edits};
use feed_calls::FeedCalls;
use proposals::Proposing;
pub(super) use recovery::recover;
use settling::Settling;

use super::Ticket;
use super::calls::{CUT_OFF_MS, Purpose};
use super::catalog::Catalog;
use super::connector_reports::ConnectorReports;
use super::effects::{Effect, Effects};
use super::intake::Intake;
use super::placement::Placement;
use super::request::{Refusal, RefusalKind, Reply, Request};
use super::tentative::Tentative;
use super::view::ClusterView;

const MAX_WAITS: usize = 8_192;
/// A report goes ahead with what this peer knows, rather than sit out a failover.
const REPORT_PATIENCE_MS: u64 = 500;
const READ_WAIT_MS: u32 = 1_000;
const CALL_PATIENCE_MS: u64 = 6_000;
const LONG_PATIENCE_MS: u64 = 300_000;

/// The other parts, as far as this one reads them.
#[derive(Clone, Copy)]
pub(super) struct Parts<'a> {
    pub view: &'a ClusterView,
    pub catalog: &'a Catalog,
    pub placement: &'a Placement,
    pub intake: &'a Intake,
    pub tentative: &'a Tentative,
    pub connectors: &'a ConnectorReports,
}

pub(super) struct Requests {
    waits: BTreeMap<Ticket, Wait>,
    ready: VecDeque<Ready>,
    rng: fastrand::Rng,
}

pub(super) struct Ready {
    pub ticket: Ticket,
    pub request: Request,
    /// The words of the writers that it waited for, and that answered.
    pub infos: BTreeMap<FeedId, FeedInfo>,
}

struct Wait {
    awaited: Awaited,
    until_ms: u64,
}

pub(super) enum Awaited {
    Freshness(Request, FeedCalls),
    Answer(FeedCalls),
    /// A connector's answer is passed on as it is.
    RawAnswer(FeedCalls),
    Figures(FeedCalls, queries::QueryPage),
    Settling(Settling),
    Finding(inquiries::Question),
    Edit(edits::PendingEdit),
    Proposal(Proposing),
    Load(loads::Loading),
    Move(operations::Move),
    Drain(operations::Drain),
    Tentative {
        stream: StreamName,
        from: Offset,
    },
}

/// The reply, or what it has to wait for and for how many milliseconds.
pub(super) enum Outcome {
    Done(Reply),
    Waits(Awaited, u64),
}

/// None while the request has to wait.
type Progress = Option<Result<Reply, Refusal>>;

impl Requests {
    pub fn new(rng: fastrand::Rng) -> Self {
        Self { waits: BTreeMap::new(), ready: VecDeque::new(), rng }
    }

    pub fn admit(&mut self, ticket: Ticket, request: Request, view: &ClusterView, effects: &mut Effects) {
        let is_report = matches!(
            request,
            Request::Cluster | Request::Queries { .. } | Request::Apps { .. } | Request::App(_)
        );
        let has_joined = view.feeds.writer(FeedId::MAIN).is_some();
        if !has_joined && !is_report {
            let remedy = "check its seeds, and try again";
            return effects.reply(
                ticket,
                Err(RefusalKind::Unavailable.because("this peer has not joined a cluster yet", remedy)),
            );
        }
        if self.waits.len() >= MAX_WAITS {
            let busy =
                RefusalKind::Unavailable.because("too many requests are waiting at this peer", "try again");
            return effects.reply(ticket, Err(busy));
        }
        let mut feeds = match request {
            // Its basis was fresh, and the writer judges it anyway.
            Request::Edit { ref options, .. } if options.proposal.is_some() => Vec::new(),
            Request::Streams { fresh: true } | Request::Basis(_) | Request::Tables | Request::Edit { .. } => {
                vec![FeedId::MAIN]
            }
            Request::Move { .. } | Request::Pause { .. } | Request::Inquire { .. } => view.feeds.ids(),
            Request::SettleFor(_) => view.feeds.ids(),
            Request::On(_, ref inner) if matches!(**inner, Request::SettleFor(_)) => view.feeds.ids(),
            _ if is_report && has_joined => view.feeds.ids(),
            _ => Vec::new(),
        };
        feeds.retain(|&feed| !view.calls.is_cut_off(feed));
        if feeds.is_empty() {
            return self.ready.push_back(Ready { ticket, request, infos: BTreeMap::new() });
        }
        let calls = FeedCalls::new(ticket, feeds.into_iter().map(|feed| (feed, Call::Inspect)), effects);
        let until_ms = view.now.ms + if is_report { REPORT_PATIENCE_MS } else { CUT_OFF_MS };
        self.waits.insert(ticket, Wait { awaited: Awaited::Freshness(request, calls), until_ms });
    }

    pub fn take_ready(&mut self) -> Option<Ready> {
        self.ready.pop_front()
    }

    /// Begins a request that changes no other part of this peer.
    pub fn begin(
        &mut self,
        ready: Ready,
        context: Parts<'_>,
        effects: &mut Effects,
    ) -> Result<Outcome, Refusal> {
        let (Ready { ticket, request, infos }, view) = (ready, context.view);
        Ok(match request {
            Request::Streams { .. } => Outcome::Done(Reply::Streams(context.catalog.streams(&view.feeds))),
            Request::Basis(app) => {
                Outcome::Done(Reply::Basis(Box::new(proposals::basis(app, !infos.is_empty(), context))))
            }
            Request::Apps { from } => Outcome::Done(Reply::Apps(apps::page(from, context))),
            Request::App(name) => Outcome::Done(Reply::App(apps::find(&name, context))),
            Request::Cluster => Outcome::Done(Reply::Cluster(reports::cluster_status(&infos, context))),
            Request::Queries { app, from } => {
                let page = queries::QueryPage::select(app.as_deref(), from, view);
                let calls = FeedCalls::new(ticket, page.calls(infos.keys().copied(), view), effects);
                Outcome::Waits(Awaited::Figures(calls, page), REPORT_PATIENCE_MS)
            }
            Request::Pause { app, query, paused } => {
                let calls = operations::pause_calls(&app, query.as_deref(), paused, &infos, view)?;
                Outcome::Waits(Awaited::Answer(FeedCalls::new(ticket, calls, effects)), CALL_PATIENCE_MS)
            }
            Request::Tentative { stream, from, wait } => {
                let awaited = Awaited::Tentative { stream, from: context.tentative.position(from) };
                Outcome::Waits(awaited, if wait { READ_WAIT_MS.into() } else { 0 })
            }
            Request::Move { app, query, node } => operations::Move::begin(&app, &query, &node, view)?,
            Request::Drain { node } => operations::Drain::begin(&node, context)?,
            Request::Inquire { app, query, topic } => inquiries::Question::begin(
                self.rng.u64(..),
                operations::unit_named(&app, &query, view)?,
                topic,
                view,
            ),
            Request::Forget { peer } => {
                let forget = Call::Forget(operations::peer_named(&peer, false, view)?.id);
                feed_calls::ask(ticket, FeedId::MAIN, forget, effects)
            }
            Request::Call { unit, call } if context.placement.owns(unit) => Outcome::Waits(
                Awaited::RawAnswer(FeedCalls::new(ticket, [(unit.feed(), call)], effects)),
                CALL_PATIENCE_MS,
            ),
            Request::Call { .. } => {
                return Err(RefusalKind::Conflict.because("the connector has left this node", "stop it"));
            }
            Request::Unit { app, query } => {
                Outcome::Done(Reply::Unit(Box::new(queries::unit(&app, &query, context)?)))
            }
            Request::Busiest(count) => Outcome::Done(Reply::Busiest(queries::busiest(count, context))),
            Request::Tables => Outcome::Done(loads::tables(context)),
            Request::Load { table, rows, producer } => {
                let (name, sequence) =
                    producer.unwrap_or_else(|| (format!("{:032x}", self.rng.u128(..)).into(), 1));
                loads::Loading::begin(ticket, (table, rows), Producer { name, sequence }, view, effects)?
            }
            Request::On(feed, request) => feed_calls::begin(ticket, Some(&feed), *request, context, effects)?,
            request => feed_calls::begin(ticket, None, request, context, effects)?,
        })
    }

    pub fn propose(
        &mut self,
        ticket: Ticket,
        edit: NewEdit,
        view: &ClusterView,
        effects: &mut Effects,
    ) -> Outcome {
        Proposing::begin(ticket, edit, self.rng.u64(..), view, effects)
    }

    /// Replies, or lets the request wait.
    pub fn conclude(
        &mut self,
        ticket: Ticket,
        outcome: Result<Outcome, Refusal>,
        context: Parts<'_>,
        effects: &mut Effects,
    ) {
        match outcome {
            Ok(Outcome::Waits(awaited, patience_ms)) => {
                self.waits.insert(ticket, Wait { awaited, until_ms: context.view.now.ms + patience_ms });
                self.advance(ticket, context, effects);
            }
            Ok(Outcome::Done(reply)) => effects.reply(ticket, Ok(reply)),
            Err(refusal) => effects.reply(ticket, Err(refusal)),
        }
    }

    /// The client has gone, and gets no reply. What has been stored or sent on its behalf stays so.
    pub fn cancel(&mut self, ticket: Ticket, view: &ClusterView, effects: &mut Effects) {
        if self.waits.remove(&ticket).is_some() {
            cancel_calls(ticket, view, effects);
        }
    }

    pub fn advance_all(&mut self, context: Parts<'_>, effects: &mut Effects) {
        for ticket in Vec::from_iter(self.waits.keys().copied()) {
            self.advance(ticket, context, effects);
        }
    }

    fn advance(&mut self, ticket: Ticket, context: Parts<'_>, effects: &mut Effects) {
        let Some(Wait { mut awaited, until_ms }) = self.waits.remove(&ticket) else { return };
        let (view, is_late) = (context.view, context.view.now.ms >= until_ms);
        let progress = match &mut awaited {
            Awaited::Freshness(_, calls) if is_late || calls.show_fresh(view) => {
                let infos = calls.infos();
                if let Awaited::Freshness(request, _) = awaited {
                    self.ready.push_back(Ready { ticket, request, infos });
                }
                return cancel_calls(ticket, view, effects);
            }
            Awaited::Freshness(..) => None,
            Awaited::RawAnswer(calls) => calls
                .take_answer()
                .map(|answer| Ok(Reply::Answer(answer)))
                .or_else(|| calls.pursue(is_late, context)),
            Awaited::Answer(calls) => calls.pursue(is_late, context),
            Awaited::Figures(calls, page) => (is_late || calls.are_answered())
                .then(|| Ok(Reply::Queries(page.statuses(&calls.figures(), context)))),
            Awaited::Settling(settling) => settling.pursue(ticket, is_late, view, effects),
            Awaited::Finding(question) => question.pursue(is_late, context, effects).map(Err),
            Awaited::Edit(edit) => edit.pursue(is_late, view),
            Awaited::Proposal(proposing) => proposing.pursue(is_late, view),
            Awaited::Load(loading) => loading.pursue(is_late, view),
            Awaited::Move(moving) => moving.pursue(is_late, context, effects),
            Awaited::Drain(drain) => drain.pursue(is_late, context, effects),
            Awaited::Tentative { stream, from } => {
                let page = context.tentative.page(stream, *from);
                *from = page.next;
                (is_late || !page.slices.is_empty()).then_some(Ok(Reply::Page(page)))
            }
        };
        match progress {
            Some(reply) => {
                cancel_calls(ticket, view, effects);
                effects.reply(ticket, reply);
            }
            None => _ = self.waits.insert(ticket, Wait { awaited, until_ms }),
        }
    }
}

fn cancel_calls(ticket: Ticket, view: &ClusterView, effects: &mut Effects) {
    view.feeds.names.keys().for_each(|&feed| effects.push(Effect::Cancel(feed, Purpose::Request(ticket))));
}
