//! The engines' threads, in virtual time, and the checks that no query takes a node down.
//!
//! A step of a runner lasts as long as the effort that it reports, and a process uses as much memory as its states.

use anyhow::ensure;
use dunlin::peer::Input;
use dunlin::runner::{Command, IDLE_MS, Lane, Memory, Runner};
use dunlin_cluster::gossip::Load;

use super::host::{self, Process};
use super::world::{Event, World};

/// However costly a query is, the others wait no longer than this for one step of the main lane.
const LONGEST_STEP_MS: u64 = 250;
/// A node has this long to notice that its states have outgrown its memory.
const OVERDRAFT_MS: u64 = 1_500;
/// A node whose engine hung may go on saying so for this long.
const RECOVERY_MS: u64 = 2_000;

pub(super) struct SimulatedLane {
    pub runner: Runner,
    pub commands: Vec<Command>,
    due_at_ms: Option<u64>,
    busy_until_ms: u64,
}

impl SimulatedLane {
    pub fn new(runner: Runner) -> Self {
        Self { runner, commands: Vec::new(), due_at_ms: None, busy_until_ms: 0 }
    }
}

impl World {
    pub fn wake_lane(&mut self, host: usize, lane: Lane, delay_ms: u64) {
        let Some(own) = self.hosts[host].process.as_mut().map(|process| &mut process.lanes[lane.0]) else {
            return;
        };
        let at_ms = own.busy_until_ms.max(self.now_ms + delay_ms);
        if own.due_at_ms.is_none_or(|due_at_ms| at_ms < due_at_ms) {
            own.due_at_ms = Some(at_ms);
            self.schedule(at_ms - self.now_ms, host, Event::RunLane(lane));
        }
    }

    pub fn run_lane(&mut self, host: usize, lane: Lane, own_ms: u64) -> anyhow::Result<()> {
        let now_ms = self.now_ms;
        let Some(Process { lanes, runner_hangs_until_ms, .. }) = &mut self.hosts[host].process else {
            return Ok(());
        };
        let SimulatedLane { runner, commands, due_at_ms, busy_until_ms } = &mut lanes[lane.0];
        if due_at_ms.take_if(|due_at_ms| *due_at_ms <= now_ms).is_none() {
            return Ok(());
        }
        let mut is_busy = false;
        if now_ms >= *runner_hangs_until_ms {
            commands.drain(..).for_each(|command| runner.handle(command, own_ms));
            is_busy = runner.step(own_ms);
            let step_ms = runner.take_effort() / 1_000_000;
            ensure!(
                lane != Lane::MAIN || step_ms <= LONGEST_STEP_MS,
                "a step of {} took {step_ms} ms",
                host::name(host)
            );
            *busy_until_ms = now_ms + step_ms;
            runner.take_events().into_iter().for_each(|event| self.give(host, Input::Runner(lane, event)));
        }
        let delay_ms = if is_busy { self.rng.u64(..=1) } else { IDLE_MS };
        self.wake_lane(host, lane, delay_ms);
        Ok(())
    }

    /// Tells each process its use of memory, and fails the run if a query has brought one to its knees.
    pub fn watch_hosts(&mut self) -> anyhow::Result<()> {
        let now_ms = self.now_ms;
        for (number, host) in self.hosts.iter_mut().enumerate() {
            let Some(process) = &mut host.process else { continue };
            if self.checks_invariants {
                process.peer.assert_invariants();
            }
            if process.is_frozen || now_ms < process.runner_hangs_until_ms {
                (process.hindered_at_ms, process.fitted_at_ms) = (Some(now_ms), now_ms);
            }
            let is_excused = process.hindered_at_ms.is_some_and(|at_ms| now_ms < at_ms + RECOVERY_MS);
            ensure!(
                is_excused || !process.peer.record().stuck,
                "the engine of {} is stuck",
                host::name(number)
            );

            let Some(limit_bytes) = host.memory_bytes else { continue };
            let used_bytes = process.lanes.iter().map(|lane| lane.runner.state_bytes()).sum();
            process
                .lanes
                .iter_mut()
                .for_each(|lane| lane.runner.set_memory(Memory { used_bytes, limit_bytes }));
            let memory = used_bytes as f32 / limit_bytes as f32;
            process.inputs.push(Input::Load(Load { memory, ..process.peer.record().load }));
            if used_bytes <= limit_bytes {
                process.fitted_at_ms = now_ms;
            }
            let name = host::name(number);
            ensure!(
                now_ms < process.fitted_at_ms + OVERDRAFT_MS,
                "{name} uses {used_bytes} of {limit_bytes} bytes"
            );
        }
        Ok(())
    }
}
