//! Holds units back until they have the rows that their shared tables had at their checkpoints.
//!
//! From there on they meet each load in their frames, like an event.

use std::sync::Arc;

use dunlin_cluster::wire::{Answer, Call, Denial};
use dunlin_protocol::{Offset, UnitId};
use hashbrown::HashSet;

use super::Assignment;
use super::channel::{Channel, Token};
use super::loader::Joiner;

#[derive(Default)]
pub(super) struct TableFetch {
    /// Each with the tables that it still lacks.
    waiting: Vec<(Joiner, Vec<Arc<str>>)>,
    /// One answer serves all units that stand between the same two loads.
    call: Option<(Token, Arc<str>, Offset)>,
}

impl TableFetch {
    /// Takes the joiners that read a shared table, and gives back those that have their rows by now.
    pub fn pass(&mut self, joiners: &mut Vec<Joiner>) {
        for joiner in joiners.extract_if(.., |it| it.plan.shared_tables().next().is_some()) {
            let lacking = joiner.plan.shared_tables().cloned().collect();
            self.waiting.push((joiner, lacking));
        }
        joiners
            .extend(self.waiting.extract_if(.., |(_, lacking)| lacking.is_empty()).map(|(joiner, _)| joiner));
    }

    pub fn forget(&mut self, units: &[UnitId]) {
        let units: HashSet<_> = units.iter().take_while(|_| !self.waiting.is_empty()).collect();
        self.waiting.retain(|(joiner, _)| !units.contains(&joiner.assignment.id));
    }

    pub fn awaits(&self, token: Token) -> bool {
        self.call.as_ref().is_some_and(|(asked, ..)| *asked == token)
    }

    pub fn ask(&mut self, channel: &mut Channel) {
        if self.call.is_none()
            && let Some((name, through)) = self
                .waiting
                .iter()
                .find_map(|(joiner, lacking)| Some((lacking.first()?.clone(), joiner.through)))
        {
            self.call =
                Some((channel.call(Call::Table { name: name.clone(), through }, false), name, through));
        }
    }

    /// Returns the units that must be loaded again, because newer checkpoints have let the log be trimmed.
    pub fn receive(&mut self, answer: Result<Answer, Denial>) -> Vec<Assignment> {
        let Some((_, name, through)) = self.call.take() else { return Vec::new() };
        let Ok(Answer::Table(version)) = answer else {
            let outdated = self.waiting.extract_if(.., |(joiner, _)| joiner.through == through);
            return outdated.map(|(joiner, _)| joiner.assignment).collect();
        };
        for (joiner, lacking) in &mut self.waiting {
            if version.throughs.contains(&joiner.through) && lacking.contains(&name) {
                lacking.retain(|table| *table != name);
                joiner.tables.extend(version.rows().cloned());
            }
        }
        Vec::new()
    }
}
