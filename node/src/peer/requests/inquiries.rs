//! Takes a client's question to the node that runs the unit, and the finding back.

use dunlin_cluster::wire::{Finding, Inquiry, Message, Topic};
use dunlin_protocol::{PeerId, UnitId};

use super::{Awaited, Outcome, Wait};
use crate::peer::request::{Refusal, RefusalKind, Reply};
use crate::peer::{Peer, Ticket};
use crate::runner::Command;

const PATIENCE_MS: u64 = 15_000;
/// A query on demand may be costly, so it is not repeated lightly.
const ASK_AGAIN_MS: u64 = 2_000;

pub(super) struct Question {
    /// Drawn at random, so that no finding for an earlier process matches.
    id: u64,
    unit: UnitId,
    topic: Topic,
    /// Who was asked last, and when.
    asked: Option<(PeerId, u64)>,
}

impl Peer {
    pub(super) fn begin_inquiry(&mut self, app: &str, query: &str, topic: Topic) -> Result<Outcome, Refusal> {
        let unit = self.unit_named(app, query)?;
        Ok(Outcome::Waits(
            Awaited::Finding(Question { id: self.rng.u64(..), unit, topic, asked: None }),
            PATIENCE_MS,
        ))
    }

    pub(super) fn pursue_inquiry(&mut self, question: &mut Question, is_late: bool) -> Option<Refusal> {
        let Question { id, unit, .. } = *question;
        if self.registries.active_unit(unit).is_none() {
            return Some(
                RefusalKind::Conflict
                    .because("the query is paused, has failed, or was removed", "see `dunlin queries`"),
            );
        }
        let is_due = |owner: &PeerId| {
            question.asked.is_none_or(|(asked, at_ms)| asked != *owner || self.now.ms >= at_ms + ASK_AGAIN_MS)
        };
        if let Some(owner) = self.claim_of(unit).map(|claim| claim.owner).filter(is_due) {
            question.asked = Some((owner, self.now.ms));
            self.send(owner, Message::Inquiry(Inquiry::Question { id, unit, topic: question.topic.clone() }));
        }
        is_late.then(|| {
            RefusalKind::Unavailable.because("the node that runs the query did not answer", "try again")
        })
    }

    pub(in crate::peer) fn on_inquiry(&mut self, from: PeerId, inquiry: Inquiry) {
        match inquiry {
            Inquiry::Question { id, unit, topic }
                if self.ownership.owned.contains_key(&unit) && !self.record.stuck =>
            {
                self.command(Command::Inquire { asker: from, id, unit, topic });
            }
            Inquiry::Question { .. } => {}
            Inquiry::Answer { id, finding } => {
                let is_asker = |_: &Ticket, wait: &mut Wait| matches!(&wait.awaited, Awaited::Finding(asked) if asked.id == id);
                let Some((ticket, _)) = self.waits.extract_if(.., is_asker).next() else { return };
                let reply = match finding {
                    Finding::Text(text) => Ok(Reply::Explanation(text)),
                    Finding::Rows(rows) => Ok(Reply::Rows(rows)),
                    Finding::Refused(cause) => {
                        Err(RefusalKind::Invalid.because(cause, "correct the query, or narrow it"))
                    }
                };
                self.reply(ticket, reply);
            }
        }
    }
}
