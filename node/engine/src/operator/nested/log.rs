//! The events that a nested pattern keeps.

use std::collections::VecDeque;

use dunlin_plan::nested::members;
use dunlin_protocol::Timestamp;

use crate::state::LoggedEvent;

/// The events that can still matter, numbered in order of arrival.
#[derive(Debug, Default)]
pub(super) struct Log {
    pub first: u64,
    pub events: VecDeque<LoggedEvent>,
    /// The numbers of each variable's events.
    pub by_variable: Vec<VecDeque<u64>>,
    /// How many each variable has had before those.
    pub forgotten: Vec<u64>,
}

impl Log {
    pub fn new(variables: usize) -> Self {
        Self {
            by_variable: vec![VecDeque::new(); variables],
            forgotten: vec![0; variables],
            ..Self::default()
        }
    }

    pub fn push(&mut self, event: LoggedEvent) {
        let number = self.end();
        members(event.variables).for_each(|variable| self.by_variable[variable].push_back(number));
        self.events.push_back(event);
    }

    /// How many events a variable has ever had.
    pub fn count_of(&self, variable: usize) -> u64 {
        self.forgotten[variable] + self.by_variable[variable].len() as u64
    }

    /// How many events a variable has had before this one.
    pub fn ordinal_of(&self, variable: usize, number: u64) -> u64 {
        self.forgotten[variable] + self.by_variable[variable].partition_point(|&other| other < number) as u64
    }

    pub fn number_of(&self, variable: usize, ordinal: u64) -> Option<u64> {
        self.by_variable[variable].get(ordinal.checked_sub(self.forgotten[variable])? as usize).copied()
    }

    #[inline]
    pub fn get(&self, number: u64) -> &LoggedEvent {
        &self.events[(number - self.first) as usize]
    }

    pub fn end(&self) -> u64 {
        self.first + self.events.len() as u64
    }

    /// The number of the first event at or after `time`.
    pub fn first_since(&self, time: Timestamp) -> u64 {
        self.first + self.events.partition_point(|event| event.time < time) as u64
    }

    pub fn of_variable(
        &self,
        variable: usize,
        numbers: std::ops::Range<u64>,
    ) -> impl DoubleEndedIterator<Item = u64> + ExactSizeIterator {
        let all = &self.by_variable[variable];
        let from = all.partition_point(|&number| number < numbers.start);
        all.range(from..all.partition_point(|&number| number < numbers.end).max(from)).copied()
    }

    pub fn forget_before(&mut self, time: Timestamp) {
        while let Some(old) = self.events.pop_front_if(|event| event.time < time) {
            for variable in members(old.variables) {
                self.by_variable[variable].pop_front();
                self.forgotten[variable] += 1;
            }
            self.first += 1;
        }
    }
}
