//! Tells from a scan group's backlog whether the node falls behind, and by how much.
//!
//! A node that is never idle gets through all that it can, so the events that arrive for each that it runs are its
//! demand. The backlog must have grown in two spans in a row, since one large batch is no overload.

use std::collections::VecDeque;

use dunlin_protocol::Offset;

/// A span lasts from one arrival of events to another that is at least this much later.
const SPAN_MS: u64 = 150;
const SPANS: usize = 2;
/// Frames grow with the backlog, so the next may take this many times as long to come as the last.
const PATIENCE: f32 = 2.0;
const FASTEST_PACE: f32 = 20.0;

/// How far a scan group has come.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Progress {
    /// Events since some beginning: those that it has been sent, and those that it has run.
    pub received: u64,
    pub run: u64,
    pub received_end: Offset,
    pub commit: Offset,
    pub units: usize,
}

impl Progress {
    /// The events that were committed since then. Offsets that have not been sent yet count like those that have.
    fn arrivals_since(&self, earlier: &Self) -> f32 {
        let sent_offsets = self.received_end.saturating_sub(earlier.received_end).max(1);
        let events = self.received.saturating_sub(earlier.received);
        events as f32 * self.commit.saturating_sub(earlier.commit) as f32 / sent_offsets as f32
    }

    fn run_since(&self, earlier: &Self) -> f32 {
        self.run.saturating_sub(earlier.run).max(1) as f32
    }
}

#[derive(Default)]
pub(super) struct PaceMeter {
    /// The ends of the latest spans since the group was last idle, the newest first.
    marks: VecDeque<(u64, Progress)>,
    seen_end: Offset,
}

impl PaceMeter {
    pub fn note_idle(&mut self) {
        self.marks.clear();
    }

    /// Call this before each step that has work. `progress` is called only a few times a second.
    pub fn note_busy(&mut self, now_ms: u64, received_end: Offset, progress: impl FnOnce() -> Progress) {
        let has_frame = std::mem::replace(&mut self.seen_end, received_end) != received_end;
        if !has_frame || self.marks.front().is_some_and(|(at_ms, _)| now_ms < at_ms + SPAN_MS) {
            return;
        }
        let progress = progress();
        // With other units it is sent other events, and they cost something else.
        self.marks.retain(|(_, mark)| mark.units == progress.units);
        if self.marks.front().is_none_or(|(_, last)| progress.received > last.received) {
            self.marks.truncate(SPANS);
            self.marks.push_front((now_ms, progress));
        }
    }

    /// The events that arrive for each that is run, or 1 if nothing shows otherwise.
    pub fn pace(&self, now: Progress) -> f32 {
        let marks: Vec<_> =
            self.marks.iter().map(|(_, mark)| mark).filter(|it| it.units == now.units).collect();
        let [last, before, ..] = marks[..] else { return 1.0 };
        let spans =
            marks.array_windows().map(|[end, start]| end.arrivals_since(start) / end.run_since(start));
        // Events that have stopped coming begin no further span.
        let since_last = PATIENCE * last.arrivals_since(before) / now.run_since(last);
        spans.fold(since_last, f32::min).min(if marks.len() > SPANS { FASTEST_PACE } else { 1.0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEP_MS: u64 = 10;

    /// The pace after each step of a node that runs one event a millisecond, and is sent no more than `window` ahead.
    fn paces(duration_ms: u64, window: u64, arrivals: impl Fn(u64) -> u64) -> Vec<f32> {
        let (mut meter, mut progress) = (PaceMeter::default(), Progress::default());
        let step = |now_ms| {
            progress.commit += arrivals(now_ms);
            progress.received = progress.commit.min(progress.run + window);
            progress.received_end = progress.received;
            match progress.received > progress.run {
                true => meter.note_busy(now_ms, progress.received_end, || progress),
                false => meter.note_idle(),
            }
            progress.run = progress.received.min(progress.run + STEP_MS);
            meter.pace(progress)
        };
        (0..duration_ms).step_by(STEP_MS as usize).map(step).collect()
    }

    fn batches(every_ms: u64, events: u64) -> impl Fn(u64) -> u64 {
        move |now_ms| if now_ms % every_ms == 0 { events } else { 0 }
    }

    #[test]
    fn an_overload_shows_in_full_after_two_spans_however_the_events_come() {
        for (every_ms, window, times) in
            [(10, 9_999, 1.5), (100, 9_999, 1.5), (1_000, 9_999, 1.5), (50, 100, 8.0)]
        {
            let paces = paces(5_000, window, batches(every_ms, (times * every_ms as f32) as u64));
            let known = &paces[(2 * every_ms.max(200) / STEP_MS) as usize..];
            assert!(known.iter().all(|pace| (pace - times).abs() < 0.01), "{every_ms} ms: {paces:?}");
        }
    }

    #[test]
    fn large_batches_and_the_backlog_of_a_stall_are_no_overload() {
        let after_a_stall = |now_ms| if now_ms == 30 { 2_000 } else { 6 };
        for paces in [paces(9_000, 9_999, batches(2_000, 1_800)), paces(9_000, 9_999, after_a_stall)] {
            assert!(paces.iter().all(|&pace| pace <= 1.0), "{paces:?}");
        }
    }

    #[test]
    fn a_node_that_only_works_off_its_backlog_shows_what_still_comes() {
        for (events, most) in [(0, 0.5), (3, 0.31)] {
            let paces = paces(4_000, 99_999, |now_ms| if now_ms < 1_000 { 50 } else { events });
            assert!(paces[90] > 4.9 && paces[399] < most + 0.1, "{paces:?}");
        }
    }
}
