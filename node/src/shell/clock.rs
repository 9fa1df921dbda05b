//! The only clocks that a peer reads.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use dunlin_dispatcher::Now;
use rustix::time::{ClockId, clock_gettime};

/// It must count the time that the machine sleeps, or stamps would fall behind by that much.
#[cfg(target_os = "linux")]
const STEADY: ClockId = ClockId::Boottime;
#[cfg(not(target_os = "linux"))]
const STEADY: ClockId = ClockId::Monotonic;

fn read(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().unwrap_or_default()
}

pub(super) fn steady_ns() -> u64 {
    read(STEADY).as_nanos() as u64
}

/// Epoch milliseconds.
pub fn wall_time() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
}

pub(super) fn thread_cpu() -> Duration {
    read(ClockId::ThreadCPUTime)
}

#[derive(Clone, Copy)]
pub(super) struct Clock(Duration);

impl Clock {
    pub fn start() -> Self {
        Self(read(STEADY))
    }

    pub fn ms(self) -> u64 {
        read(STEADY).saturating_sub(self.0).as_millis() as u64
    }

    pub fn now(self) -> Now {
        Now { ms: self.ms(), wall: wall_time() }
    }
}
