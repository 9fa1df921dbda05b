//! Waiting until queries have read what the feeds hold.

use std::collections::BTreeSet;

use dunlin_cluster::wire::{Answer, Call};
use dunlin_protocol::{FeedId, RangeSet, StreamName, UnitId};

use super::feed_calls::{FeedCalls, slow_feed};
use super::{Awaited, LONG_PATIENCE_MS, Outcome, Parts, Progress, REPORT_PATIENCE_MS, queries};
use crate::peer::Ticket;
use crate::peer::effects::{Effect, Effects};
use crate::peer::request::{Refusal, Reply};
use crate::peer::view::ClusterView;

/// Each round takes results one feed further. The reply has the end of `feed`.
pub(in crate::peer) struct Settling {
    feed: FeedId,
    /// None stands for all.
    units: Option<RangeSet>,
    rounds_left: usize,
    pub(super) calls: FeedCalls,
    since_ms: u64,
}

/// The units whose results can reach a stream, directly or through others. A suspended one gives none, like a paused one.
fn upstream_of(stream: &StreamName, context: Parts<'_>) -> RangeSet {
    let feeds = &context.view.feeds;
    let mut others: Vec<_> = feeds.live_units().filter_map(|id| feeds.assignment(id)).collect();
    let (mut streams, mut units) = (BTreeSet::new(), BTreeSet::<UnitId>::new());
    streams.extend(stream.app.is_none().then(|| stream.name.clone()));
    loop {
        let found = others.extract_if(.., |unit| {
            stream.app.as_ref() == Some(&unit.start.app)
                || units.contains(&unit.id)
                || unit.spec.writes.iter().any(|written| streams.contains(written))
        });
        let found: Vec<_> = found.collect();
        if found.is_empty() {
            return units
                .into_iter()
                .filter(|&id| !queries::needs_operator(id, context))
                .map(|id| id.0)
                .collect();
        }
        for unit in found {
            streams.extend(
                unit.spec.reads.iter().filter(|read| !read.clock_only).map(|read| read.stream.clone()),
            );
            units.extend(unit.spec.kin(unit.id));
        }
    }
}

impl Settling {
    pub(super) fn begin(
        ticket: Ticket,
        feed: FeedId,
        stream: Option<&StreamName>,
        context: Parts<'_>,
        effects: &mut Effects,
    ) -> Outcome {
        let (view, units) = (context.view, stream.map(|stream| upstream_of(stream, context)));
        let rounds_left = if view.feeds.names.len() > 1 { view.feeds.main().depth() } else { 0 };
        let calls = call_all(ticket, feed, &units, view, effects);
        Outcome::Waits(
            Awaited::Settling(Self { feed, units, rounds_left, calls, since_ms: view.now.ms }),
            LONG_PATIENCE_MS,
        )
    }

    pub fn pursue(
        &mut self,
        ticket: Ticket,
        is_late: bool,
        view: &ClusterView,
        effects: &mut Effects,
    ) -> Progress {
        let is_hopeless = self.calls.is_cut_off(view) && view.now.ms >= self.since_ms + REPORT_PATIENCE_MS;
        let refusal = self.calls.refusal().or_else(|| is_hopeless.then(|| Refusal::of(None)));
        match (refusal, self.calls.answer_of(self.feed).filter(|_| self.calls.are_answered())) {
            (Some(refusal), _) => Some(Err(refusal)),
            (None, Some(&Ok(Answer::Settled(end)))) if self.rounds_left == 0 => Some(Ok(Reply::Settled(end))),
            (None, Some(_)) if self.rounds_left > 0 => {
                self.calls = call_all(ticket, self.feed, &self.units, view, effects);
                (self.rounds_left, self.since_ms) = (self.rounds_left - 1, view.now.ms);
                None
            }
            (None, _) => is_late.then(|| Err(slow_feed())),
        }
    }
}

fn call_all(
    ticket: Ticket,
    named: FeedId,
    units: &Option<RangeSet>,
    view: &ClusterView,
    effects: &mut Effects,
) -> FeedCalls {
    // A feed that is not open yet has nothing to wait for.
    let mut feeds = view.feeds.ids();
    feeds.retain(|&it| it == named || it == FeedId::MAIN || view.feeds.main().feeds().contains_key(&it));
    // A partition may have ended since the last probe.
    feeds.iter().filter(|&&it| view.calls.is_cut_off(it)).for_each(|&it| effects.push(Effect::Redirect(it)));
    FeedCalls::new(ticket, feeds.into_iter().map(|feed| (feed, Call::Settle(units.clone()))), effects)
}
