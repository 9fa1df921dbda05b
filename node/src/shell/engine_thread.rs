//! Drives the runner of one lane, and holds it to its share of a core.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use tokio::sync::mpsc::Sender;

use super::Threads;
use super::clock::{Clock, thread_cpu};
use super::inbox::Arrival;
use super::runner_queue::Timed;
use super::stages::{LaneTimer, Stages};
use crate::load::MemoryMeter;
use crate::peer::Input;
use crate::runner::{IDLE_MS, Lane, Runner};

/// A throttled engine may save up this much idle time for a burst.
const SAVINGS: Duration = Duration::from_millis(50);
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
const NAP: Duration = Duration::from_millis(50);
/// A state grows by some tens of megabytes at most in this time.
const MEMORY_INTERVAL: Duration = Duration::from_millis(10);
/// Where the lanes compete for a core, the main one gets this many times the time of a slow one.
const MAIN_WEIGHT: u32 = 9;

/// The CPU time of each lane so far, in nanoseconds.
pub(super) struct EngineTime(Vec<AtomicU64>);

impl EngineTime {
    pub fn new(lanes: usize) -> Self {
        Self((0..lanes).map(|_| AtomicU64::new(0)).collect())
    }

    pub fn total(&self) -> Duration {
        Duration::from_nanos(self.0.iter().map(|lane| lane.load(Ordering::Relaxed)).sum())
    }

    fn raise(&self, lane: Lane, used: Duration) {
        self.0[lane.0].fetch_max(used.as_nanos() as u64, Ordering::Relaxed);
    }
}

#[derive(Clone)]
pub(super) struct EngineThread {
    pub events: Sender<Arrival>,
    pub clock: Clock,
    pub threads: Arc<Threads>,
    /// In cores, for all lanes together.
    pub cpu_limit: Option<f32>,
    pub time: Arc<EngineTime>,
    pub stages: Stages,
}

impl EngineThread {
    /// Ends when the peer's thread does.
    pub fn run(&self, lane: Lane, mut runner: Runner, commands: &Receiver<Timed>) {
        if lane != Lane::MAIN {
            lower_priority();
        }
        let (mut memory, mut used, mut paid_until) =
            (MemoryMeter::new(), self.cpu_time(lane), Instant::now());
        let (mut is_busy, mut measured_at, mut total) = (true, None, self.time.total());
        let mut timer = LaneTimer::new(self.stages.clone());
        loop {
            let first = match commands.recv_timeout(Duration::from_millis(if is_busy { 0 } else { IDLE_MS }))
            {
                Err(RecvTimeoutError::Disconnected) => return,
                first => first.ok(),
            };
            // Memory is worth reading again after some work, or after a while.
            if (is_busy || first.is_some())
                && measured_at
                    .is_none_or(|(cpu, ms)| used >= cpu + MEMORY_INTERVAL || self.clock.ms() >= ms + IDLE_MS)
            {
                measured_at = Some((used, self.clock.ms()));
                runner.set_memory(memory.read());
            }
            for (command, began) in first.into_iter().chain(commands.try_iter()) {
                timer.on_command(&command, began);
                runner.handle(command, self.clock.ms());
            }
            is_busy = runner.step(self.clock.ms());
            let events = runner.take_events();
            timer.on_step(&events, is_busy);
            for event in events {
                if self.events.blocking_send(Arrival::Input(Input::Runner(lane, event))).is_err() {
                    return;
                }
            }

            let before = std::mem::replace(&mut used, self.cpu_time(lane));
            if let Some(limit) = self.cpu_limit.filter(|limit| *limit > f32::EPSILON) {
                // A slow lane gets what the others have left of the limit, and some of it in any case.
                let (own, others) = (used.saturating_sub(before), self.time.total().saturating_sub(total));
                let spent = if lane == Lane::MAIN { own } else { own + others.min(MAIN_WEIGHT * own) };
                total += own + others;
                let now = Instant::now();
                paid_until =
                    paid_until.max(now.checked_sub(SAVINGS + own).unwrap_or(now)) + spent.div_f32(limit);
                // Time counts as it is paid for. All at once, it would make a full node's load swing between 70 and 140%.
                let wake_at = paid_until.min(now + LONGEST_SLEEP);
                while let Some(left) = wake_at.checked_duration_since(Instant::now()) {
                    self.time.raise(lane, used.saturating_sub(left.mul_f32(limit)));
                    std::thread::sleep(left.min(NAP));
                }
            }
            self.time.raise(lane, used);
        }
    }

    /// A limit is on all threads together. Without one, the main lane is full when its busiest thread is.
    fn cpu_time(&self, lane: Lane) -> Duration {
        match self.cpu_limit {
            _ if lane != Lane::MAIN => thread_cpu(),
            Some(_) => thread_cpu() + self.threads.helped(),
            None => thread_cpu() + self.threads.awaited(),
        }
    }
}

/// Only on Linux is this a property of the thread, and not of the whole process.
fn lower_priority() {
    if cfg!(target_os = "linux") {
        // A niceness of 10 is about a ninth of the usual weight. Without it the lanes still take turns.
        _ = rustix::process::nice(10);
    }
}
