//! The engine's own thread and its helpers, with an account of the time that they take.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::clock::thread_cpu;
use crate::runner::{Job, ThreadPool};

pub struct Threads {
    /// None if the engine's thread works alone.
    helpers: Option<rayon_core::ThreadPool>,
    helped_ns: AtomicU64,
    awaited_ns: AtomicU64,
}

impl Threads {
    pub fn new(count: usize) -> anyhow::Result<Self> {
        let pool =
            rayon_core::ThreadPoolBuilder::new().thread_name(|number| format!("engine-{}", number + 2));
        let helpers = (count > 1).then(|| pool.num_threads(count - 1).build()).transpose()?;
        Ok(Self { helpers, helped_ns: AtomicU64::new(0), awaited_ns: AtomicU64::new(0) })
    }

    /// The CPU time of all helpers together.
    pub(super) fn helped(&self) -> Duration {
        Duration::from_nanos(self.helped_ns.load(Ordering::Relaxed))
    }

    /// The CPU time by which the slowest helper outlasted the engine's thread, summed over all rounds. With that
    /// thread's own, it is how long the work would have taken on idle cores.
    pub(super) fn awaited(&self) -> Duration {
        Duration::from_nanos(self.awaited_ns.load(Ordering::Relaxed))
    }
}

fn timed_ns(job: Job<'_>) -> u64 {
    let before = thread_cpu();
    job();
    thread_cpu().saturating_sub(before).as_nanos() as u64
}

impl ThreadPool for Threads {
    fn size(&self) -> usize {
        1 + self.helpers.as_ref().map_or(0, rayon_core::ThreadPool::current_num_threads)
    }

    fn run(&self, mut jobs: Vec<Job<'_>>) {
        let Some((helpers, own)) = self.helpers.as_ref().and_then(|helpers| Some((helpers, jobs.pop()?)))
        else {
            return jobs.into_iter().for_each(|job| job());
        };
        let slowest_ns = AtomicU64::new(0);
        let own_ns = helpers.in_place_scope(|scope| {
            for job in jobs {
                scope.spawn(|_| {
                    let spent_ns = timed_ns(job);
                    self.helped_ns.fetch_add(spent_ns, Ordering::Relaxed);
                    slowest_ns.fetch_max(spent_ns, Ordering::Relaxed);
                });
            }
            timed_ns(own)
        });
        self.awaited_ns.fetch_add(slowest_ns.into_inner().saturating_sub(own_ns), Ordering::Relaxed);
    }
}
