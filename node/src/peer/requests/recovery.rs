//! Going on from the last keeper of a feed, after the others are lost for good.

use std::io;

use dunlin_dispatcher::unless_full;
use dunlin_protocol::FeedId;

use super::Outcome;
use crate::peer::request::{Recovery, Refusal, RefusalKind, Reply};
use crate::peer::view::ClusterView;

/// Recovers every feed that this peer can. The end and the time that it tells are those of the first.
pub(in crate::peer) fn recover(
    confirm: bool,
    view: &mut ClusterView,
) -> io::Result<Result<Outcome, Refusal>> {
    let mut feeds = view.feeds.ids();
    feeds.sort_by_key(|&feed| !view.calls.is_cut_off(feed));
    let plans = feeds.iter().filter_map(|&feed| Some((feed, plan_recovery(feed, view).ok()?)));
    let plans: Vec<_> = plans.collect();
    let mut recovery = match plan_recovery(plans.first().map_or(feeds[0], |&(feed, _)| feed), view) {
        Ok(recovery) => Recovery { done: confirm, ..recovery },
        Err(refusal) => return Ok(Err(refusal)),
    };
    for (feed, mut plan) in plans {
        plan.lost.retain(|keeper| !recovery.lost.contains(keeper));
        recovery.lost.extend(plan.lost);
        if confirm && unless_full(view.feeds[feed].recover())?.is_none() {
            return Ok(Err(RefusalKind::Full.because("this peer's disk is full", "free some space")));
        }
    }
    Ok(Ok(Outcome::Done(Reply::Recovery(recovery))))
}

fn plan_recovery(feed: FeedId, view: &ClusterView) -> Result<Recovery, Refusal> {
    let conflict = |cause: &str, remedy: &str| RefusalKind::Conflict.because(cause, remedy);
    let end = view.feeds[feed]
        .recoverable_end()
        .map_err(|cause| conflict(cause, "ask a keeper that `dunlin status` lists, or restore a backup"))?;
    let keepers = view.feeds[feed].segments().last().map_or(&[][..], |segment| &segment.keepers);
    let others = || keepers.iter().copied().filter(|&keeper| keeper != view.me);
    let segments = view.feeds[feed].segments().len() as u64;
    if !view.calls.is_cut_off(feed)
        || view.membership.living().any(|peer| peer.replica_status(feed).segments > segments)
    {
        return Err(conflict("the feed has a writer, or is about to", "there is nothing to recover from"));
    }
    if others().any(|keeper| view.membership.alive(keeper).is_some()) {
        return Err(conflict(
            "another keeper is alive, so the feed should resume by itself",
            "if it does not, stop that keeper first",
        ));
    }
    let lost = others().map(|keeper| view.membership.name_of(keeper)).collect();
    Ok(Recovery { lost, end, safe_until: view.feeds[feed].last_stamp(), done: false })
}
