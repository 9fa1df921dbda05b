//! The passing of time during one step, as the tasks of one clock see it.

use dunlin_protocol::{NO_TIME, Timestamp};

use crate::output::Cause;
use crate::rows::NEVER;

#[derive(Clone, Copy)]
pub(crate) struct Timeline<'a> {
    /// By position in the slice. Empty for a task without a clock.
    pub times: &'a [Timestamp],
    /// How far the time of arrival has moved the clock. Only the input's own times move it further.
    pub arrived: Timestamp,
    /// The number of the event at position 0.
    pub first_event: u64,
    pub is_flush: bool,
}

impl Timeline<'_> {
    /// Outside any step.
    pub fn at_rest(first_event: u64) -> Self {
        Self { times: &[], arrived: NEVER, first_event, is_flush: false }
    }

    #[inline]
    pub fn at(&self, position: usize) -> Timestamp {
        self.times.get(position).copied().unwrap_or(NO_TIME)
    }

    /// Timers up to this time are due by the end of the step.
    #[inline]
    pub fn end(&self) -> Timestamp {
        if self.is_flush { NEVER - 1 } else { self.times.last().copied().unwrap_or(NO_TIME) }
    }

    /// The first position at which the clock has reached `deadline`.
    #[inline]
    pub fn position_of(&self, deadline: Timestamp) -> usize {
        self.times.partition_point(|&time| time < deadline)
    }

    #[inline]
    pub fn cause(&self, position: usize, deadline: Timestamp, rank: u32) -> Cause {
        Cause { event: self.first_event + position as u64, deadline, rank }
    }
}
