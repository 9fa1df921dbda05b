//! Measures how much of what it may use this peer is using.
//!
//! Several peers may share a host, so each judges its own process, and never the host. The engine has one
//! thread: a peer is full when that thread is, however many cores lie idle beside it.

use std::path::Path;
use std::time::{Duration, Instant};

use dunlin_cluster::gossip::Load;
use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System};

use crate::runner::Memory;

/// After this long, a step in the load shows with 63% of its height.
pub const TIME_CONSTANT: Duration = Duration::from_secs(1);
/// Figures are rounded to this many steps, so that an idle peer has no news to gossip.
const STEPS: f64 = 200.0;

pub struct LoadMeter {
    /// None where the platform tells nothing, which leaves the engine's own clock.
    system: Option<System>,
    pid: Pid,
    cpu_limit: Option<f64>,
    usable_cores: f64,
    usable_memory_bytes: u64,
    last_sample: Instant,
    engine: Rate,
    process: Rate,
}

impl LoadMeter {
    /// `cpu_limit` is the number of cores that the engine is throttled to.
    pub fn new(cpu_limit: Option<f32>) -> Self {
        let MemoryMeter { system, pid, limit_bytes } = MemoryMeter::new();
        let host_cores = std::thread::available_parallelism().map_or(1.0, |cores| cores.get() as f64);
        Self {
            pid,
            cpu_limit: cpu_limit.map(f64::from),
            usable_cores: cgroup_quota_cores().map_or(host_cores, |quota| quota.min(host_cores)),
            usable_memory_bytes: limit_bytes,
            system,
            last_sample: Instant::now(),
            engine: Rate::default(),
            process: Rate::default(),
        }
    }

    /// Takes the CPU time that the engine's thread has used so far. Call it a few times a second.
    pub fn sample(&mut self, engine_cpu: Duration) -> Load {
        let elapsed = std::mem::replace(&mut self.last_sample, Instant::now()).elapsed();
        let (process_cpu_ms, memory_bytes) = refresh(&mut self.system, self.pid)
            .map_or((0, 0), |process| (process.accumulated_cpu_time(), process.memory()));
        let engine_cores = self.engine.update(engine_cpu, elapsed);
        let process_cores = self.process.update(Duration::from_millis(process_cpu_ms), elapsed);
        let (cpu, cores) = match self.cpu_limit {
            Some(limit) => (engine_cores / limit, limit),
            None => (engine_cores.max(process_cores / self.usable_cores), self.usable_cores.min(1.0)),
        };
        let memory = memory_bytes as f64 / self.usable_memory_bytes.max(1) as f64;
        let round = |share: f64| ((share * STEPS).round() / STEPS) as f32;
        Load { cpu: round(cpu), memory: round(memory), cores: cores as f32 }
    }
}

/// The memory of this process, against its cgroup's limit or else the host's memory.
pub(crate) struct MemoryMeter {
    system: Option<System>,
    pid: Pid,
    limit_bytes: u64,
}

impl MemoryMeter {
    pub fn new() -> Self {
        let (mut system, pid) = (System::new().ok(), Pid::from_u32(std::process::id()));
        system.iter_mut().for_each(System::refresh_memory);
        let cgroup =
            refresh(&mut system, pid).and_then(Process::cgroup_limits).map(|limits| limits.total_memory);
        let limits = system.iter().map(System::total_memory).chain(cgroup);
        Self { limit_bytes: limits.filter(|&bytes| bytes > 0).min().unwrap_or(u64::MAX), system, pid }
    }

    pub fn read(&mut self) -> Memory {
        Memory {
            used_bytes: refresh(&mut self.system, self.pid).map_or(0, Process::memory),
            limit_bytes: self.limit_bytes,
        }
    }
}

fn refresh(system: &mut Option<System>, pid: Pid) -> Option<&Process> {
    let system = system.as_mut()?;
    let wanted = ProcessRefreshKind::nothing().without_tasks().with_cpu().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, wanted);
    system.process(pid)
}

/// The smoothed growth of a CPU clock, in cores.
#[derive(Default)]
struct Rate {
    last_total: Option<Duration>,
    cores: f64,
}

impl Rate {
    fn update(&mut self, total: Duration, elapsed: Duration) -> f64 {
        if let Some(last) = self.last_total.replace(total).filter(|_| !elapsed.is_zero()) {
            let weight = 1.0 - (-elapsed.div_duration_f64(TIME_CONSTANT)).exp();
            self.cores += weight * (total.saturating_sub(last).div_duration_f64(elapsed) - self.cores);
        }
        self.cores
    }
}

/// The tightest CPU quota on this process. sysinfo reads none, and the standard library rounds to whole cores.
fn cgroup_quota_cores() -> Option<f64> {
    let read = |path: &Path| std::fs::read_to_string(path).ok();
    let root = Path::new("/sys/fs/cgroup");
    let groups = read(Path::new("/proc/self/cgroup"))?;
    let own = root.join(groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default());
    let version_2 = own.ancestors().filter_map(|group| read(&group.join("cpu.max")));
    let version_1 = read(&root.join("cpu/cpu.cfs_quota_us")).zip(read(&root.join("cpu/cpu.cfs_period_us")));
    let quotas = version_2.chain(version_1.map(|(quota, period)| format!("{quota} {period}")));
    quotas.filter_map(|text| parse_quota(&text)).min_by(f64::total_cmp)
}

/// Reads "quota period". No limit is spelled `max` or `-1`.
fn parse_quota(text: &str) -> Option<f64> {
    let mut numbers = text.split_whitespace().map(|word| word.parse::<u64>().ok().filter(|&n| n > 0));
    Some(numbers.next()?? as f64 / numbers.next()?? as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_shows_by_the_time_constant_however_often_it_is_sampled() {
        for samples in [1, 5, 50] {
            let (mut rate, step) = (Rate::default(), TIME_CONSTANT / samples);
            let cores = (0..=samples).map(|i| rate.update(step * i / 2, step)).collect::<Vec<_>>();
            assert!((cores[samples as usize] - 0.5 * 0.632).abs() < 0.001, "{cores:?}");
        }
    }

    #[test]
    fn quotas_of_both_cgroup_versions_are_read() {
        assert_eq!(parse_quota("50000 100000\n"), Some(0.5));
        assert_eq!(parse_quota("max 100000\n"), None);
        assert_eq!(parse_quota("-1\n 100000\n"), None);
    }

    #[test]
    fn with_a_limit_only_the_engine_counts() {
        let mut meter = LoadMeter::new(Some(0.25));
        meter.sample(Duration::ZERO);
        let load = meter.sample(Duration::ZERO);
        assert_eq!((load.cpu, load.cores), (0.0, 0.25));
        assert!(meter.sample(Duration::from_secs(1)).cpu > 0.0);
    }
}
