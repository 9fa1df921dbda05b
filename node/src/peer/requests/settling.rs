//! Waiting until queries have read what the feeds hold.

use std::collections::BTreeSet;

use dunlin_cluster::wire::{Answer, Call};
use dunlin_protocol::{FeedId, RangeSet, StreamName, UnitId, UnitSpec};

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
    let mut found: Vec<_> = stream.app.iter().flat_map(|app| feeds.units_of(app)).map(|(id, _)| id).collect();
    // Those that an edit has stopped may have results yet to give.
    found.extend(
        feeds.registries().flat_map(|registry| registry.stopped_units()).filter(|&id| {
            feeds.assignment(id).is_some_and(|unit| stream.app.as_ref() == Some(&unit.start.app))
        }),
    );
    let (mut seen, mut units) = (BTreeSet::new(), BTreeSet::<UnitId>::new());
    let mut streams = BTreeSet::from_iter(stream.app.is_none().then_some(&stream.name));
    while !found.is_empty() || !streams.is_empty() {
        while let Some(id) = found.pop() {
            if let Some(spec) = feeds.active_spec(id).filter(|_| units.insert(id)) {
                streams.extend(spec.reads.iter().filter(|read| !read.clock_only).map(|read| &read.stream));
                found.extend(spec.kin(id).filter(|&part| part != id));
            }
        }
        streams.retain(|&stream| seen.insert(stream));
        let writes = |spec: &UnitSpec| spec.writes.iter().any(|written| streams.contains(written));
        for registry in feeds.registries() {
            if streams.iter().any(|stream| registry.is_written(stream)) {
                found.extend(registry.live_units().filter(|(_, unit)| writes(&unit.spec)).map(|(id, _)| id));
            } else {
                found.extend(
                    registry.stopped_units().filter(|&id| feeds.active_spec(id).is_some_and(|it| writes(it))),
                );
            }
        }
        streams.clear();
    }
    units.into_iter().filter(|&id| !queries::needs_operator(id, context)).map(|id| id.0).collect()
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
