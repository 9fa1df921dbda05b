//! Edits that the writer of `main` decides on: those with a condition, and those of one query.

use std::sync::Arc;

use dunlin_cluster::crdt::{Decision, Edit, Version};
use dunlin_cluster::release::EDITING;
use dunlin_cluster::wire::{Answer, Call};
use dunlin_protocol::FeedId;

use super::edits::{NewEdit, PATIENCE_MS, PendingEdit};
use super::{Awaited, FeedCalls, Outcome, Parts, Progress, apps};
use crate::peer::Ticket;
use crate::peer::effects::Effects;
use crate::peer::request::{Edited, Refusal, RefusalKind, Reply, cannot_run};
use crate::peer::source::{Basis, Obstacle};
use crate::peer::view::ClusterView;

pub(in crate::peer) struct Proposing {
    pub(super) calls: FeedCalls,
    edit: PendingEdit,
}

/// `is_fresh` says whether the writer has just been heard.
pub(super) fn basis(app: Arc<str>, is_fresh: bool, Parts { view, catalog, .. }: Parts<'_>) -> Basis {
    let (main, entry) = (view.feeds.main(), catalog.table().get(&app));
    let (winner, state) = (entry.and_then(|entry| entry.winner()), main.last_state(&app));
    let is_applied =
        |edit: &&Edit| state.as_ref().is_some_and(|it| it.version == edit.version && it.refusal.is_none());
    let is_recorded = main.history().latest(&app).is_some();
    let is_unrecorded = !is_recorded && !main.history().was_removed_by_proposal(&app);
    let submitted =
        winner.filter(is_applied).filter(|_| is_unrecorded).and_then(|edit| edit.definition.clone());
    let obstacle = if !is_fresh {
        Some(Obstacle::Lasting(RefusalKind::Unavailable.because(
            "this peer cannot reach the feed's writer, which decides on a conditional edit, on one that must keep state, and on an edit of one query",
            "try again, or ask another peer",
        )))
    } else if main.protocol() < EDITING && view.membership.common_protocol().is_none_or(|it| it < EDITING) {
        Some(Obstacle::Lasting(RefusalKind::Conflict.because(
            "conditional edits, `keep-state` and edits of one query need protocol 3, which not every peer speaks",
            "upgrade all peers, and `dunlin forget` those that will not be back",
        )))
    } else {
        (main.protocol() < EDITING || catalog.is_pending_on_main(&app)).then_some(Obstacle::Passing)
    };
    let feeds = main.app(&app).into_iter().flat_map(|it| &it.other_feeds).flat_map(|it| it.feeds.keys());
    let further = feeds.filter_map(|&feed| view.feeds.registry(feed).cloned()).collect();
    Basis {
        exists: is_recorded || submitted.is_some() || state.is_some_and(|state| !state.streams.is_empty()),
        source: apps::source(&app, submitted, main),
        main: main.clone(),
        further,
        era: view.feeds[FeedId::MAIN].era(),
        streams: catalog.streams(&view.feeds),
        obstacle,
    }
}

impl Proposing {
    /// `nonce` lets the writer know a repeat of the call.
    pub(super) fn begin(
        ticket: Ticket,
        new: NewEdit,
        nonce: u64,
        view: &ClusterView,
        effects: &mut Effects,
    ) -> Outcome {
        let version = Version { counter: nonce, peer: view.me };
        let edit = PendingEdit::new(&new, version, view);
        let NewEdit { app, definition, options, .. } = new;
        let call = Call::Propose { app, edit: Arc::new(Edit { version, definition, options }) };
        let calls = FeedCalls::new(ticket, [(FeedId::MAIN, call)], effects);
        Outcome::Waits(Awaited::Proposal(Self { calls, edit }), PATIENCE_MS)
    }

    pub(super) fn pursue(&self, is_late: bool, view: &ClusterView) -> Progress {
        match self.calls.answer_of(FeedId::MAIN) {
            Some(Ok(Answer::Decided(Decision::Applied(number)))) => self.edit.outcome(*number, is_late, view),
            Some(Ok(Answer::Decided(Decision::Overtaken))) => Some(Ok(Reply::Edited(Edited::Overtaken))),
            Some(Ok(Answer::Decided(Decision::Refused(reason)))) => Some(Err(cannot_run(reason))),
            Some(other) => Some(Err(Refusal::of(other.clone().err()))),
            None => (is_late || self.calls.is_cut_off(view)).then(|| {
                Err(RefusalKind::Unavailable.because(
                    "the feed's writer has not answered, so the edit may or may not have been made",
                    "look at the app, or try again",
                ))
            }),
        }
    }
}
