//! Carrying out clients' requests. One that cannot be answered at once waits here, and never for ever.

mod answers;
mod edits;
mod inquiries;
mod operations;
mod reports;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use dunlin_cluster::crdt::Version;
use dunlin_cluster::wire::{Call, Denial, FeedInfo};
use dunlin_protocol::{FeedId, Offset, PeerId, StreamName, UnitId};

use self::answers::Canvass;
use super::calls::CUT_OFF_MS;
use super::request::{Refusal, RefusalKind, Reply, Request};
use super::{Peer, Ticket};

const MAX_WAITS: usize = 8_192;
/// A report goes ahead with what this peer knows, rather than sit out a failover.
const REPORT_PATIENCE_MS: u64 = 500;
const READ_WAIT_MS: u32 = 1_000;
const CALL_PATIENCE_MS: u64 = 6_000;
const LONG_PATIENCE_MS: u64 = 300_000;

pub(super) type Waits = BTreeMap<Ticket, Wait>;

pub(super) struct Wait {
    awaited: Awaited,
    until_ms: u64,
}

enum Awaited {
    /// This peer's registries are to catch up with the writers' first.
    Freshness(Request, Canvass),
    Answer(Canvass),
    Sizes(Canvass),
    /// Each round takes results one feed further. The reply has the end of `feed`.
    Settling {
        feed: FeedId,
        rounds_left: usize,
        canvass: Canvass,
    },
    /// A connector's answer is passed on as it is.
    RawAnswer(Canvass),
    Finding(inquiries::Question),
    Edit {
        app: Arc<str>,
        version: Version,
    },
    Move {
        unit: UnitId,
        to: PeerId,
        ask_at_ms: u64,
    },
    Drain {
        node: PeerId,
        ask_at_ms: u64,
    },
    Tentative {
        stream: StreamName,
        from: Offset,
    },
}

/// The reply, or what it has to wait for and for how many milliseconds.
enum Outcome {
    Done(Reply),
    Waits(Awaited, u64),
}

pub(super) fn refusal_for(denial: Option<Denial>) -> Refusal {
    match denial {
        Some(Denial::Trimmed { start }) => RefusalKind::Gone
            .because(format!("the log no longer goes back before offset {start}"), "read from there, or from the start"),
        Some(Denial::Full) => RefusalKind::Full.because(
            "the feed's log has no room for more events",
            "send them again when the queries have caught up; if this lasts, free disk space on its keepers, raise its \
             limit, or remove the query that `dunlin status` says pins it",
        ),
        Some(Denial::Schema(stream)) => RefusalKind::Conflict
            .because(format!("stream {stream} was defined anew while the events were on their way"), "send them again"),
        Some(Denial::OutsideWindow) => RefusalKind::Conflict.because(
            "the producer has skipped so many numbers since this one that it may or may not have arrived",
            "go on under a new producer name",
        ),
        Some(Denial::Retry) | None => RefusalKind::Unavailable
            .because("this peer cannot reach the feed's writer", "try again, or ask another peer"),
        Some(Denial::Malformed) => RefusalKind::Invalid.because("the feed's writer found the request malformed", "report this as a fault"),
    }
}

impl Peer {
    pub(super) fn on_request(&mut self, ticket: Ticket, request: Request) -> io::Result<()> {
        let is_report = matches!(request, Request::Cluster | Request::Queries | Request::Apps);
        let has_joined = self.writer(FeedId::MAIN).is_some();
        let refusal = if !has_joined && !is_report {
            RefusalKind::Unavailable
                .because("this peer has not joined a cluster yet", "check its seeds, and try again")
        } else if self.waits.len() >= MAX_WAITS {
            RefusalKind::Unavailable.because("too many requests are waiting at this peer", "try again")
        } else {
            let mut feeds = match request {
                Request::Streams { fresh: true } | Request::Edit { .. } => vec![FeedId::MAIN],
                Request::Move { .. } | Request::Pause { .. } | Request::Inquire { .. } => self.feed_ids(),
                _ if is_report && has_joined => self.feed_ids(),
                _ => Vec::new(),
            };
            feeds.retain(|&feed| !self.calls.is_cut_off(feed));
            if feeds.is_empty() {
                return self.carry_out(ticket, request, &BTreeMap::new());
            }
            let canvass = self.canvass(ticket, feeds.into_iter().map(|feed| (feed, Call::Inspect)));
            let patience_ms = if is_report { REPORT_PATIENCE_MS } else { CUT_OFF_MS };
            self.conclude(ticket, Ok(Outcome::Waits(Awaited::Freshness(request, canvass), patience_ms)));
            return Ok(());
        };
        self.reply(ticket, Err(refusal));
        Ok(())
    }

    /// `infos` are the words of the writers that the request waited for, and that answered.
    fn carry_out(
        &mut self,
        ticket: Ticket,
        request: Request,
        infos: &BTreeMap<FeedId, FeedInfo>,
    ) -> io::Result<()> {
        let outcome = match request {
            Request::Send { events, producer, may_spool } => {
                return self.on_send(ticket, events, producer, may_spool);
            }
            Request::Streams { .. } => Ok(Outcome::Done(Reply::Streams(self.streams()))),
            Request::Edit { app, mut definition, from_start, hints } => {
                definition.iter_mut().for_each(|it| hints.keep_whole(it, &app, self.registries.main()));
                self.placing.expect(hints, self.now.ms);
                self.edit(app, definition, from_start, !infos.is_empty())?
            }
            Request::Apps => Ok(Outcome::Done(Reply::Apps(self.app_statuses()))),
            Request::Cluster => Ok(Outcome::Done(Reply::Cluster(self.cluster_status(infos)))),
            Request::Queries => {
                let canvass = self.canvass(ticket, infos.keys().map(|&feed| (feed, Call::Sizes)));
                Ok(Outcome::Waits(Awaited::Sizes(canvass), REPORT_PATIENCE_MS))
            }
            Request::Pause { app, query, paused } => self.units_named(&app, query.as_deref()).map(|named| {
                let mut by_feed = BTreeMap::<_, Vec<_>>::new();
                let kin =
                    named.iter().filter_map(|&id| Some(self.registries.unit(id)?.spec.kin(id))).flatten();
                kin.collect::<BTreeSet<_>>()
                    .into_iter()
                    .for_each(|id| by_feed.entry(id.feed()).or_default().push(id));
                let call = |(feed, units)| {
                    let revision =
                        infos.get(&feed).map_or(0, |info| info.revision).max(self.registries.revision(feed));
                    (feed, Call::Pause { units, paused, revision })
                };
                let calls = by_feed.into_iter().map(call).collect::<Vec<_>>().into_iter();
                Outcome::Waits(Awaited::Answer(self.canvass(ticket, calls)), CALL_PATIENCE_MS)
            }),
            Request::Tentative { stream, from, wait } => {
                let wait_ms = if wait { READ_WAIT_MS.into() } else { 0 };
                Ok(Outcome::Waits(
                    Awaited::Tentative { stream, from: self.tentative.position(from) },
                    wait_ms,
                ))
            }
            Request::Move { app, query, node } => self.begin_move(&app, &query, &node),
            Request::Inquire { app, query, topic } => self.begin_inquiry(&app, &query, topic),
            Request::Drain { node } => self.begin_drain(&node),
            Request::Forget { peer } => {
                self.dead_peer(&peer).map(|id| self.ask_feed(ticket, FeedId::MAIN, Call::Forget(id)))
            }
            Request::Recover { confirm } => self.recover(confirm)?,
            Request::Post(connector_report) => {
                Ok(Outcome::Done(Reply::Duties(self.post_connector_report(connector_report))))
            }
            Request::Call { unit, call } if self.ownership.owned.contains_key(&unit) => {
                let canvass = self.canvass(ticket, [(unit.feed(), call)].into_iter());
                Ok(Outcome::Waits(Awaited::RawAnswer(canvass), CALL_PATIENCE_MS))
            }
            Request::Call { .. } => {
                Err(RefusalKind::Conflict.because("the connector has left this node", "stop it"))
            }
            Request::Rejections { app, query } => self
                .units_named(&app, Some(&query))
                .map(|units| Outcome::Done(Reply::Rejections(self.rejections_for(units[0])))),
            Request::On(feed, request) => self.ask_of(ticket, Some(&feed), *request),
            request @ (Request::Read { .. }
            | Request::Settle
            | Request::KnownEnd
            | Request::Records(_)
            | Request::Backup) => self.ask_of(ticket, None, request),
        };
        self.conclude(ticket, outcome);
        self.advance_wait(ticket)
    }

    fn conclude(&mut self, ticket: Ticket, outcome: Result<Outcome, Refusal>) {
        match outcome {
            Ok(Outcome::Waits(awaited, patience_ms)) => {
                self.waits.insert(ticket, Wait { awaited, until_ms: self.now.ms + patience_ms });
            }
            Ok(Outcome::Done(reply)) => self.reply(ticket, Ok(reply)),
            Err(refusal) => self.reply(ticket, Err(refusal)),
        }
    }

    pub(super) fn advance_waits(&mut self) -> io::Result<()> {
        self.waits
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .try_for_each(|ticket| self.advance_wait(ticket))
    }

    fn advance_wait(&mut self, ticket: Ticket) -> io::Result<()> {
        let Some(Wait { mut awaited, until_ms }) = self.waits.remove(&ticket) else { return Ok(()) };
        let is_late = self.now.ms >= until_ms;
        let reply = match &mut awaited {
            Awaited::Freshness(_, canvass) => {
                let infos = canvass.infos();
                let is_fresh = canvass.open.iter().all(|&feed| self.calls.is_cut_off(feed))
                    && infos.iter().all(|(&feed, info)| info.revision <= self.registries.revision(feed));
                if is_fresh || is_late {
                    self.end_canvass(ticket);
                    let Awaited::Freshness(request, _) = awaited else { return Ok(()) };
                    return self.carry_out(ticket, request, &infos);
                }
                None
            }
            Awaited::RawAnswer(canvass) => match canvass.take_answer() {
                Some(answer) => Some(Ok(Reply::Answer(answer))),
                None => self.pursue_answer(canvass, is_late),
            },
            Awaited::Answer(canvass) => self.pursue_answer(canvass, is_late),
            Awaited::Settling { feed, rounds_left, canvass } => {
                self.pursue_settling(ticket, *feed, rounds_left, canvass, is_late)
            }
            Awaited::Finding(question) => self.pursue_inquiry(question, is_late).map(Err),
            Awaited::Sizes(canvass) => (is_late || canvass.open.is_empty())
                .then(|| Ok(Reply::Queries(self.query_statuses(&canvass.sizes())))),
            Awaited::Edit { app, version } => {
                self.edit_outcome(app, *version, is_late || self.calls.is_cut_off(FeedId::MAIN))
            }
            Awaited::Move { unit, to, ask_at_ms } => self.pursue_move(*unit, *to, ask_at_ms, is_late),
            Awaited::Drain { node, ask_at_ms } => self.pursue_drain(*node, ask_at_ms, is_late),
            Awaited::Tentative { stream, from } => {
                let page = self.tentative.page(stream, *from);
                *from = page.next;
                (is_late || !page.slices.is_empty()).then_some(Ok(Reply::Page(page)))
            }
        };
        match reply {
            Some(reply) => {
                self.end_canvass(ticket);
                self.reply(ticket, reply);
            }
            None => _ = self.waits.insert(ticket, Wait { awaited, until_ms }),
        }
        Ok(())
    }
}
