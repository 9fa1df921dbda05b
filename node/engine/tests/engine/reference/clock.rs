//! What a unit's clock shows as events come and time passes.

use dunlin_plan::Clock;
use dunlin_protocol::{Schema, Timestamp};

/// The time that an event moves a clock to, if it moves it at all. `now` is what that shows so far.
pub fn at_event(
    clock: &Clock,
    now: Option<Timestamp>,
    (stream, ts): (&Schema, Timestamp),
    arrival: Timestamp,
) -> Option<Timestamp> {
    let Clock::Playback(playback) = clock else { return Some(arrival) };
    let shown = ts - playback.lateness.unwrap_or(0);
    let is_too_far_ahead = now.zip(playback.max_ahead).is_some_and(|(now, most)| shown - now > most);
    (playback.streams.iter().any(|own| **own == *stream) && !is_too_far_ahead).then_some(shown)
}

/// Whether an event waits until the clock reaches it. One that is too late or too early is taken as of now.
pub fn holds_back(clock: &Clock, now: Timestamp, ts: Timestamp) -> bool {
    clock.lateness().is_some_and(|lateness| (now..=now + lateness).contains(&ts))
}
