//! Takes a client's question to the node that runs the unit, and the finding back.

use dunlin_cluster::gossip::Member;
use dunlin_cluster::release::COUNTING;
use dunlin_cluster::wire::{Description, Finding, Inquiry, Message, Topic};
use dunlin_protocol::{PeerId, UnitId};

use super::operations::not_running;
use super::{Awaited, Outcome, Parts, Requests, Wait};
use crate::peer::effects::Effects;
use crate::peer::request::{Refusal, RefusalKind, Reply};
use crate::peer::view::ClusterView;

const PATIENCE_MS: u64 = 15_000;
/// A query on demand may be costly, so it is not repeated lightly.
const ASK_AGAIN_MS: u64 = 2_000;

pub(in crate::peer) struct Question {
    /// Drawn at random, so that no finding for an earlier process matches.
    id: u64,
    unit: UnitId,
    topic: Topic,
    /// Who was asked last, and when.
    asked: Option<(PeerId, u64)>,
}

impl Question {
    pub fn begin(id: u64, unit: UnitId, topic: Topic, view: &ClusterView) -> Outcome {
        let is_too_new = matches!(topic, Topic::Describe(_)) && view.record().protocol() < COUNTING;
        let topic = if is_too_new { Topic::Explain } else { topic };
        Outcome::Waits(Awaited::Finding(Self { id, unit, topic, asked: None }), PATIENCE_MS)
    }

    pub fn pursue(
        &mut self,
        is_late: bool,
        Parts { view, placement, .. }: Parts<'_>,
        effects: &mut Effects,
    ) -> Option<Refusal> {
        let (id, unit, asked, now_ms) = (self.id, self.unit, self.asked, view.now.ms);
        if view.feeds.active_spec(unit).is_none() {
            return Some(not_running());
        }
        let is_due = |owner: &PeerId| {
            asked.is_none_or(|(asked, at_ms)| asked != *owner || now_ms >= at_ms + ASK_AGAIN_MS)
        };
        if let Some(owner) = placement.owner_of(unit).filter(is_due) {
            let is_apart = |it: &Member| it.is_link_silent || it.out_of_reach.contains(&view.me);
            if asked.is_some_and(|(asked, _)| asked == owner)
                && view.membership.members.get(&owner).is_some_and(is_apart)
            {
                let cause = format!(
                    "this peer has no link to {}, which runs the query",
                    view.membership.name_of(owner)
                );
                return Some(RefusalKind::Unavailable.because(cause, "ask another peer"));
            }
            self.asked = Some((owner, now_ms));
            effects.send(owner, Message::Inquiry(Inquiry::Question { id, unit, topic: self.topic.clone() }));
        }
        is_late.then(|| {
            RefusalKind::Unavailable.because("the node that runs the query did not answer", "try again")
        })
    }
}

impl Requests {
    pub fn on_finding(&mut self, id: u64, finding: Finding, effects: &mut Effects) {
        let is_asker = |wait: &Wait| matches!(&wait.awaited, Awaited::Finding(asked) if asked.id == id);
        let Some((ticket, _)) = self.waits.extract_if(.., |_, wait| is_asker(wait)).next() else { return };
        let reply = match finding {
            Finding::Text(text) => Ok(Reply::Description(Description { text, funnel: None })),
            Finding::Description(description) => Ok(Reply::Description(description)),
            Finding::Rows(rows) => Ok(Reply::Rows(rows)),
            Finding::Refused(cause) => {
                Err(RefusalKind::Invalid.because(cause, "correct the query, or narrow it"))
            }
        };
        effects.reply(ticket, reply);
    }
}
