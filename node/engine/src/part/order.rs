//! The order in which the uncut unit would do things, as keys that any part can compare.

use std::fmt::Write;

use dunlin_protocol::Timestamp;

use crate::state::{OrderingKey, Watermark};

/// The first step of an event's path. Timers, which go first, have lower ones.
const EVENT: u64 = 15;

impl OrderingKey {
    pub const FIRST: Self = Self::before(Timestamp::MIN, 0);

    /// Before everything with this time and event.
    pub const fn before(time: Timestamp, event: u64) -> Self {
        Self { time, event, path: String::new() }
    }

    pub fn of_event(time: Timestamp, event: u64, reader: u32) -> Self {
        Self::before(time, event).then(&[EVENT, reader.into()])
    }

    /// The key of a timer, given that `self` is the last key taken. A timer that is overdue fires once that event is
    /// over.
    pub fn of_timer(&self, deadline: Timestamp, steps: &[u64]) -> Self {
        if deadline > self.time {
            return Self::before(deadline, 0).then(steps);
        }
        let is_event = self.path >= Self::FIRST.then(&[EVENT]).path;
        let key = Self::before(self.time, self.event + u64::from(is_event)).then(steps);
        if key > *self { key } else { self.clone().then(&[u64::MAX]) }
    }

    pub fn then(mut self, steps: &[u64]) -> Self {
        for step in steps {
            let digits = (u64::BITS - step.leading_zeros()).div_ceil(4).max(1);
            _ = write!(self.path, "{}{step:x}", char::from(b'`' + digits as u8));
        }
        self
    }
}

impl Watermark {
    pub const NONE: Self = Self { events: 0, deadline: Timestamp::MIN };
    pub const LAST: Self = Self { events: u64::MAX, deadline: Timestamp::MAX };

    pub fn and(self, other: Self) -> Self {
        Self { events: self.events.min(other.events), deadline: self.deadline.min(other.deadline) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_sort_as_their_numbers_do() {
        let paths: [&[u64]; 7] = [&[], &[0], &[0, u64::MAX], &[9], &[15, 0], &[16], &[1 << 40]];
        assert!(paths.map(|steps| OrderingKey::FIRST.then(steps)).is_sorted_by(|one, next| one < next));
    }
}
