//! The matches of sub-patterns that other queries find. Each comes just before the event that completes it.

use std::collections::VecDeque;

use dunlin_plan::nested::{Nested, members};

use super::Log;
use super::joins::Found;
use crate::rows::Row;

/// By operand, the ordinals of each match's events, end to end.
#[derive(Debug)]
pub(super) struct Operands(pub Box<[VecDeque<u64>]>);

impl Operands {
    pub fn new(plan: &Nested) -> Self {
        Self(plan.operands.iter().map(|_| VecDeque::new()).collect())
    }

    /// Returns false unless the row is a match of an operand.
    pub fn receive(&mut self, plan: &Nested, input: u16, row: &Row) -> bool {
        let Some(at) = plan.operands.iter().position(|operand| operand.input == input) else { return false };
        self.0[at].extend(row[..row.len() - 1].iter().map(|ordinal| ordinal.as_i64().unwrap_or(0) as u64));
        true
    }

    /// How many ordinals at the front are of matches whose events have all come.
    fn complete(&self, at: usize, variables: u32, log: &Log) -> usize {
        let mut ordinals = self.0[at].iter().zip(members(variables).cycle());
        let come = ordinals.position(|(&ordinal, variable)| ordinal >= log.count_of(variable));
        come.map_or(self.0[at].len(), |come| come - come % variables.count_ones() as usize)
    }

    /// The matches of an operand that have the log's last event as `variable`.
    pub fn completed_by(&self, (at, variables): (usize, u32), variable: usize, log: &Log) -> Found {
        let (width, mut found) = (variables.count_ones() as usize, Found::new());
        let own = (variables & ((1 << variable) - 1)).count_ones() as usize;
        for start in (0..self.complete(at, variables, log)).step_by(width) {
            let numbers = self.0[at]
                .range(start..)
                .zip(members(variables))
                .map(|(&ordinal, of)| log.number_of(of, ordinal));
            let numbers = numbers.collect::<Option<Found>>().filter(|numbers| numbers[own] + 1 == log.end());
            found.extend(numbers.into_iter().flatten());
        }
        found
    }

    /// Follows each event.
    #[inline]
    pub fn forget_completed(&mut self, plan: &Nested, log: &Log) {
        for (at, operand) in plan.operands.iter().enumerate() {
            let complete = self.complete(at, operand.variables, log);
            self.0[at].drain(..complete);
            self.0[at].shrink_to(1024);
        }
    }

    pub fn size_bytes(&self) -> usize {
        self.0.iter().map(|ordinals| 8 * ordinals.len()).sum()
    }
}
