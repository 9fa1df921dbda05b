//! Counts what this peer's connectors do, and the rows that it rejects. The counts go to `/metrics`, and to the other
//! peers in a [`ConnectorReport`].

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use dunlin_cluster::wire::{ConnectorReport, Rejections, Traffic};
use dunlin_protocol::UnitId;

use crate::format::printable;
use crate::runner::Assignment;

const MAX_STREAMS: usize = 256;
const MAX_CAUSE_CHARS: usize = 400;
const RATE_INTERVAL: Duration = Duration::from_secs(1);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// After so long without a failure, the next one counts as the first.
const BACKOFF_RESET: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct ConnectorStats {
    monitors: Mutex<BTreeMap<UnitId, Arc<Monitor>>>,
    rejections: Mutex<BTreeMap<Arc<str>, Rejections>>,
    pub totals: Arc<Totals>,
}

/// Sums over all connectors that this process has served.
#[derive(Default)]
pub struct Totals {
    pub taken: AtomicU64,
    pub delivered: AtomicU64,
    pub faults: AtomicU64,
    pub failures: AtomicU64,
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn brief(text: &str) -> String {
    printable(text).chars().take(MAX_CAUSE_CHARS).collect()
}

impl ConnectorStats {
    /// Counts rows that were meant for the stream, and could not be read.
    pub fn reject(&self, stream: &Arc<str>, rows: u64, cause: &str) {
        let mut rejections = lock(&self.rejections);
        if rejections.len() < MAX_STREAMS || rejections.contains_key(stream) {
            let seen = rejections.entry(stream.clone()).or_default();
            (seen.rows, seen.last_cause) = (seen.rows + rows, brief(cause));
        }
    }

    /// How many connectors this node serves, and how many of them are retrying.
    pub fn connector_counts(&self) -> (usize, usize) {
        let monitors = lock(&self.monitors);
        (
            monitors.len(),
            monitors.values().filter(|monitor| lock(&monitor.counts).traffic.trouble.is_some()).count(),
        )
    }

    pub(super) fn monitor(self: &Arc<Self>, assignment: &Assignment) -> Arc<Monitor> {
        let new = || {
            let name = format!("{}/{}", assignment.start.app, assignment.spec.queries.concat());
            let counts = Counts {
                traffic: Traffic::default(),
                unread: 0,
                uncommitted: 0,
                sampled: (Instant::now(), 0),
            };
            let next = AtomicU64::new(u64::MAX);
            let is_held_up = AtomicBool::new(false);
            Arc::new(Monitor { name, stats: self.clone(), next, is_held_up, counts: Mutex::new(counts) })
        };
        lock(&self.monitors).entry(assignment.id).or_insert_with(new).clone()
    }

    pub(super) fn keep_monitors(&self, is_kept: impl Fn(UnitId) -> bool) {
        lock(&self.monitors).retain(|&unit, _| is_kept(unit));
    }

    pub(super) fn connector_report(&self) -> ConnectorReport {
        ConnectorReport {
            connectors: lock(&self.monitors)
                .iter()
                .map(|(&unit, monitor)| (unit, monitor.sample()))
                .collect(),
            rejections: lock(&self.rejections).clone().into_iter().collect(),
        }
    }
}

/// Records one connector's traffic and errors.
pub(super) struct Monitor {
    name: String,
    pub stats: Arc<ConnectorStats>,
    /// A sink has delivered everything before this. It is the highest offset for a source, and for a sink that is parked.
    pub next: AtomicU64,
    /// A source cannot get its messages into the log, so that it is in trouble however well it reads them.
    pub is_held_up: AtomicBool,
    counts: Mutex<Counts>,
}

struct Counts {
    traffic: Traffic,
    unread: u64,
    uncommitted: u64,
    /// When the rate was worked out last, and from how many events.
    sampled: (Instant, u64),
}

impl Monitor {
    fn sample(&self) -> Traffic {
        let Counts { traffic, sampled, .. } = &mut *lock(&self.counts);
        if sampled.0.elapsed() >= RATE_INTERVAL {
            let (then, events) = std::mem::replace(sampled, (Instant::now(), traffic.events));
            traffic.events_per_second =
                ((traffic.events - events) as f64 / then.elapsed().as_secs_f64()).round() as u64;
        }
        traffic.clone()
    }

    pub fn describe(&self, description: String) {
        lock(&self.counts).traffic.description = brief(&description);
    }

    pub fn note_commit(&self, commit: u64) {
        let Counts { traffic, unread, uncommitted, .. } = &mut *lock(&self.counts);
        traffic.lag = commit.saturating_sub(self.next.load(Ordering::Relaxed)) + *unread.max(uncommitted);
    }

    /// How much a source has yet to read: messages, or the bytes of files.
    pub fn note_unread(&self, unread: u64) {
        lock(&self.counts).unread = unread;
    }

    /// What a source is trying to commit. That is all it knows of its lag where the other end cannot tell.
    pub fn note_uncommitted(&self, events: u64) {
        lock(&self.counts).uncommitted = events;
    }

    pub fn took(&self, events: u64, faults: u64) {
        let traffic = &mut lock(&self.counts).traffic;
        (traffic.events, traffic.faults) = (traffic.events + events, traffic.faults + faults);
        self.stats.totals.taken.fetch_add(events, Ordering::Relaxed);
        self.stats.totals.faults.fetch_add(faults, Ordering::Relaxed);
    }

    pub fn delivered(&self, events: u64) {
        lock(&self.counts).traffic.events += events;
        self.stats.totals.delivered.fetch_add(events, Ordering::Relaxed);
    }

    pub fn succeeded(&self) {
        let traffic = &mut lock(&self.counts).traffic;
        traffic.has_connected = true;
        if !self.is_held_up.load(Ordering::Relaxed) && traffic.trouble.take().is_some() {
            tracing::info!("connector {} works again", printable(&self.name));
        }
    }

    pub fn warn(&self, warning: &str) {
        tracing::warn!("connector {}: {}", printable(&self.name), brief(warning));
    }

    /// For what the other end does not promise, though the connector works. It stays in the description.
    pub fn note_shortfall(&self, shortfall: &str) {
        let description = &mut lock(&self.counts).traffic.description;
        if !description.contains(shortfall) && description.len() < 2 * MAX_CAUSE_CHARS {
            *description += &format!("; {}", brief(shortfall));
            self.warn(shortfall);
        }
    }

    fn failed(&self, error: &anyhow::Error) {
        self.stats.totals.failures.fetch_add(1, Ordering::Relaxed);
        // Many libraries repeat an error's cause in its own message.
        let mut cause = error.to_string();
        for deeper in error.chain().map(ToString::to_string) {
            if !cause.contains(&deeper) {
                cause = format!("{cause}: {deeper}");
            }
        }
        let cause = brief(&cause);
        if lock(&self.counts).traffic.trouble.replace(cause.clone()).as_ref() != Some(&cause) {
            self.warn(&format!("{cause}; it will try again"));
        }
    }
}

/// An error's context, where the other end has said how long to stay away.
#[derive(Debug, thiserror::Error)]
#[error("it asks for a pause of {0:?}")]
pub(super) struct RetryAfter(pub Duration);

/// Pauses that double from failure to failure.
#[derive(Default)]
pub(super) struct Backoff(Option<(Duration, Instant)>);

impl Backoff {
    pub fn reset(&mut self) {
        self.0 = None;
    }

    /// Records the error, and returns how long to wait before the next attempt.
    pub fn after(&mut self, error: &anyhow::Error, monitor: &Monitor) -> Duration {
        monitor.failed(error);
        self.next_pause(error)
    }

    fn next_pause(&mut self, error: &anyhow::Error) -> Duration {
        let last = self.0.filter(|(_, at)| at.elapsed() < BACKOFF_RESET);
        let pause = last.map_or(FIRST_PAUSE, |(pause, _)| (2 * pause).min(LONGEST_PAUSE));
        self.0 = Some((pause, Instant::now()));
        let jitter = 0.5 + f64::from(getrandom::u32().unwrap_or(0)) / f64::from(u32::MAX) / 2.0;
        let asked = error.downcast_ref::<RetryAfter>().map_or(Duration::ZERO, |asked| asked.0);
        pause.mul_f64(jitter).max(asked)
    }
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    #[test]
    fn pauses_double_up_to_a_limit_unless_the_other_end_asks_for_more() {
        let mut backoff = Backoff::default();
        for failures in 0..12 {
            let full = (FIRST_PAUSE * (1 << failures)).min(LONGEST_PAUSE);
            assert!((full / 2..=full).contains(&backoff.next_pause(&anyhow!("down"))));
        }
        let asked = 3 * LONGEST_PAUSE;
        assert_eq!(backoff.next_pause(&anyhow!(RetryAfter(asked)).context("busy")), asked);
    }
}
