//! The clock of a simulation, and all that happens by it.

use std::collections::BTreeMap;
use std::io;

use anyhow::{anyhow, bail};
use dunlin::peer::config::PeerConfig;
use dunlin::peer::{Input, LogId, Output, Peer, TICK_MS};
use dunlin::runner::{Isolation, Lane};
use dunlin_cluster::gossip::Load;
use dunlin_dispatcher::{DiskJob, MemoryDisk, unless_full};
use dunlin_protocol::PeerId;
use fastrand::Rng;

use super::apps::Traffic;
use super::clients::Clients;
use super::host::{self, Host, Tuning};
use super::network::Network;
use super::sources::Sources;
use crate::checker::Checker;
use crate::rehearsal::Rehearsal;

pub(super) const IDLE_LOAD: Load = Load { cpu: 0.1, memory: 0.1, cores: 1.0 };
const POLL_MS: u64 = 50;

pub(super) enum Event {
    Tick,
    Gossip,
    Frame(PeerId, Vec<u8>),
    Step,
    Sync(LogId, DiskJob),
    Chore(DiskJob),
    RunLane(Lane),
}

pub(super) struct World {
    pub now_ms: u64,
    pub rng: Rng,
    pub hosts: Vec<Host>,
    pub network: Network,
    pub clients: Clients,
    pub sources: Sources,
    pub checker: Checker,
    /// Its apps and events take the place of those of the clients.
    pub rehearsal: Option<Rehearsal>,
    pub timeline: Vec<String>,
    /// What a new host is configured like.
    pub template: PeerConfig,
    pub tuning: Tuning,
    pub longest_sync_ms: u64,
    /// Whether the peers check their invariants, which takes a look at every unit.
    pub checks_invariants: bool,
    pub places: BTreeMap<PeerId, usize>,
    /// The peers that will never be back.
    pub wiped: Vec<PeerId>,
    /// By time and then by order of scheduling, each for one life of one host.
    events: BTreeMap<(u64, u64), (usize, u32, Event)>,
    scheduled: u64,
}

impl World {
    pub fn new(rng: Rng, nodes: usize, mut template: PeerConfig, traffic: Traffic) -> Self {
        template.seeds = (0..nodes.min(2)).map(host::address).collect();
        let mut world = Self {
            now_ms: 0,
            rng,
            hosts: Vec::new(),
            network: Network::default(),
            clients: Clients::new(traffic),
            sources: Sources::default(),
            checker: Checker::with_history(),
            rehearsal: None,
            timeline: Vec::new(),
            template,
            tuning: Tuning { part_bytes: 1 << 20, isolation: Isolation::default() },
            longest_sync_ms: 2,
            checks_invariants: false,
            places: BTreeMap::new(),
            wiped: Vec::new(),
            events: BTreeMap::new(),
            scheduled: 0,
        };
        (0..nodes).for_each(|_| _ = world.add_host());
        world
    }

    pub fn add_host(&mut self) -> usize {
        let host = self.hosts.len();
        let config = PeerConfig {
            name: Some(host::name(host)),
            address: host::address(host),
            ..self.template.clone()
        };
        self.hosts.push(Host::new(config));
        host
    }

    pub fn note(&mut self, text: impl std::fmt::Display) {
        tracing::info!("---- {} {text}", self.now_ms);
        self.timeline.push(format!("{:>7.3} s  {text}", self.now_ms as f64 / 1000.0));
    }

    pub fn schedule(&mut self, delay_ms: u64, host: usize, event: Event) {
        self.scheduled += 1;
        self.events.insert((self.now_ms + delay_ms, self.scheduled), (host, self.hosts[host].life, event));
    }

    /// A peer whose disk is full may be unable to start.
    pub fn start(&mut self, host: usize) -> anyhow::Result<()> {
        if self.hosts[host].process.is_none() {
            let booted = unless_full(self.hosts[host].boot(self.now_ms, self.tuning, &mut self.rng));
            self.survive(host, booted.map(drop))?;
            if let Some(process) = &self.hosts[host].process {
                self.places.insert(process.peer.record().id, host);
                self.give(host, Input::Load(IDLE_LOAD));
                let phase_ms = self.rng.u64(..TICK_MS);
                [Event::Tick, Event::Gossip]
                    .into_iter()
                    .for_each(|event| self.schedule(phase_ms, host, event));
            }
        }
        Ok(())
    }

    /// As by a power cut: what was not synced may be lost.
    pub fn kill(&mut self, host: usize) {
        self.hosts[host].process = None;
        self.hosts[host].disk.crash(&mut self.rng);
        self.hang_up_on(host);
    }

    /// The only error that a peer may stop for is the power cut that it was dealt, or a release that is too old.
    fn survive(&mut self, host: usize, outcome: io::Result<()>) -> anyhow::Result<()> {
        match outcome {
            Err(error) if error.to_string() == MemoryDisk::POWER_CUT => {
                self.note(format!("{} loses power in the middle of a write", host::name(host)));
                self.kill(host);
                Ok(())
            }
            // A late joiner may get the record that leaves its release behind.
            Err(error) if error.to_string().contains("has moved on to protocol") => {
                self.note(format!("{} does not start: {error}", host::name(host)));
                Ok(())
            }
            other => other.map_err(|error| anyhow!("{} stopped: {error}", host::name(host))),
        }
    }

    pub fn give(&mut self, host: usize, input: Input) {
        if let Some(process) = &mut self.hosts[host].process {
            process.inputs.push(input);
            if !std::mem::replace(&mut process.is_peer_due, true) {
                self.schedule(0, host, Event::Step);
            }
        }
    }

    pub fn peer(&self, host: usize) -> Option<&Peer> {
        self.hosts[host].process.as_ref().map(|process| &process.peer)
    }

    pub fn active_hosts(&self) -> Vec<usize> {
        (0..self.hosts.len()).filter(|&host| self.hosts[host].active().is_some()).collect()
    }

    pub fn wait(&mut self, duration_ms: u64) -> anyhow::Result<()> {
        let until_ms = self.now_ms + duration_ms;
        while self.now_ms < until_ms {
            let next_ms = until_ms.min(self.now_ms + POLL_MS);
            while let Some(entry) = self.events.first_entry().filter(|entry| entry.key().0 <= next_ms) {
                let ((at_ms, _), (host, life, event)) = entry.remove_entry();
                self.now_ms = at_ms;
                if self.hosts[host].life == life {
                    let _span = tracing::info_span!("", at_ms, peer = host + 1).entered();
                    self.happen(host, event)?;
                }
            }
            self.now_ms = next_ms;
            self.drive_clients();
            self.drive_sources();
            self.watch_hosts()?;
            self.look_at_peers();
            if self.checker.has_failed() {
                self.checker.verdict()?;
            }
        }
        Ok(())
    }

    /// `lack` says what is not yet as it should be.
    pub fn wait_until(
        &mut self,
        limit_ms: u64,
        mut lack: impl FnMut(&mut Self) -> Option<String>,
    ) -> anyhow::Result<()> {
        let until_ms = self.now_ms + limit_ms;
        while let Some(lack) = lack(self) {
            if self.now_ms >= until_ms {
                bail!("after {} s, {lack}", limit_ms / 1000);
            }
            self.wait(POLL_MS)?;
        }
        Ok(())
    }

    fn happen(&mut self, host: usize, event: Event) -> anyhow::Result<()> {
        if matches!(event, Event::Step) && self.hosts[host].active().is_some() {
            self.audit_before_tick(host);
        }
        let now = self.hosts[host].now(self.now_ms);
        let Some(process) = &mut self.hosts[host].process else { return Ok(()) };
        match event {
            Event::Frame(from, frame) => self.give(host, Input::Frame { from, frame }),
            _ if process.is_frozen => self.schedule(TICK_MS, host, event),
            Event::Tick => {
                self.give(host, Input::Tick);
                self.schedule(TICK_MS, host, Event::Tick);
            }
            Event::Gossip => self.gossip(host),
            Event::Step => {
                process.peer.set_time(now);
                let handled = process.inputs.drain(..).try_for_each(|input| process.peer.handle(input));
                let flushed = handled.and_then(|()| process.peer.flush());
                process.is_peer_due = false;
                let has_left = process.peer.has_left();
                self.survive(host, flushed)?;
                self.carry_out(host)?;
                if has_left {
                    self.kill(host);
                }
            }
            Event::Sync(log, job) => {
                self.survive(host, job.run())?;
                self.give(host, Input::Synced(log));
            }
            Event::Chore(job) => self.survive(host, job.run())?,
            Event::RunLane(lane) => self.run_lane(host, lane, now.ms)?,
        }
        Ok(())
    }

    fn carry_out(&mut self, host: usize) -> anyhow::Result<()> {
        let Some(process) = &mut self.hosts[host].process else { return Ok(()) };
        let from = process.peer.record().id;
        for output in process.peer.take_outputs() {
            match (output, &mut self.hosts[host].process) {
                (Output::Send { to, mut frame }, _) => {
                    self.network.sent_bytes += frame.len();
                    self.network.garble(&mut frame, &mut self.rng);
                    let Some(&other) = self.places.get(&to) else { continue };
                    if self.peer(other).is_some_and(|peer| peer.record().id == to) {
                        for delay_ms in self.network.delays_ms(host, other, &mut self.rng) {
                            self.schedule(delay_ms, other, Event::Frame(from, frame.clone()));
                        }
                    }
                }
                (Output::Reply(ticket, reply), _) => self.on_reply(ticket, Some(reply))?,
                (Output::Runner(lane, command), Some(process)) => {
                    process.lanes[lane.0].commands.push(command);
                    let delay_ms = self.rng.u64(..=2);
                    self.wake_lane(host, lane, delay_ms);
                }
                (Output::Sync(log, job), _) => {
                    let delay_ms = self.rng.u64(..=self.longest_sync_ms);
                    self.schedule(delay_ms, host, Event::Sync(log, job));
                }
                (Output::Chore(job), _) => {
                    let delay_ms = self.rng.u64(..=10 * self.longest_sync_ms);
                    self.schedule(delay_ms, host, Event::Chore(job));
                }
                (Output::Publish(record), Some(process)) => process.hearsay.publish(record),
                (Output::Runner(..) | Output::Publish(_), None) => {}
            }
        }
        Ok(())
    }
}
