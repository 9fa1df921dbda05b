//! Times of arrival: they never decrease, follow the monotonic clock, and slew toward the wall clock.

use dunlin_protocol::Timestamp;

use crate::Now;

/// The stamps gain or lose at most one millisecond in this many.
const SLEW_PERIOD_MS: u64 = 20;

pub(super) struct Stamps {
    /// What is added to the monotonic time to make a stamp.
    lead_ms: i64,
    slewed_at_ms: u64,
}

impl Stamps {
    /// `last` is the newest stamp in the log.
    pub fn new(last: Timestamp, now: Now) -> Self {
        Self { lead_ms: last.max(now.wall).saturating_sub(now.ms as i64), slewed_at_ms: now.ms }
    }

    pub fn at(&mut self, now: Now) -> Timestamp {
        let steps = now.ms.saturating_sub(self.slewed_at_ms) / SLEW_PERIOD_MS;
        let error_ms = now.wall.saturating_sub(self.lead_ms.saturating_add(now.ms as i64));
        self.lead_ms += error_ms.clamp(-(steps as i64), steps as i64);
        self.slewed_at_ms += steps * SLEW_PERIOD_MS;
        self.lead_ms.saturating_add(now.ms as i64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stamps_never_fall_and_meet_a_wall_clock_that_jumped() {
        for jump_ms in [-400, 400] {
            let mut rng = fastrand::Rng::with_seed(7);
            let mut stamps = Stamps::new(0, Now { ms: 0, wall: 1_000 });
            let (mut ms, mut last) = (0, 1_000);
            while ms < 9_000 {
                let elapsed = rng.u64(..30);
                ms += elapsed;
                let stamp = stamps.at(Now { ms, wall: 1_000 + jump_ms + ms as i64 });
                assert!(
                    (last..=last + elapsed as i64 + 2).contains(&stamp),
                    "{last} to {stamp} in {elapsed}"
                );
                last = stamp;
            }
            assert_eq!(last, 1_000 + jump_ms + ms as i64);
        }
    }

    #[test]
    fn a_writer_whose_clock_is_behind_goes_on_from_the_last_stamp() {
        let now = Now { ms: 5, wall: 1_000 };
        assert_eq!(Stamps::new(9_000, now).at(now), 9_000);
    }
}
