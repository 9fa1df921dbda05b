//! Drives the peer. Each step takes all that has arrived, so one sync serves many writes.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, TrySendError};

use anyhow::{Context, bail};
use tokio::sync::{mpsc, oneshot, watch};

use super::clock::Clock;
use super::engine_thread::EngineTime;
use super::handle::{Ask, Summary};
use crate::load::LoadMeter;
use crate::net::Network;
use crate::peer::request::{Refusal, Reply};
use crate::peer::{Input, Output, Peer, Ticket};
use crate::runner::Command;

const ARRIVALS_PER_STEP: usize = 256;
const LOAD_INTERVAL_MS: u64 = 250;
/// Time for the last frames to leave, once all is handed over.
const LINGER_MS: u64 = 100;
const FAULT: &str = "the peer stops, because it cannot trust its disk or its log";

pub(super) enum Arrival {
    Input(Input),
    Ask(Ask),
    Fault(&'static str),
    Halt,
}

pub(super) struct PeerThread {
    peer: Peer,
    network: Network,
    /// By lane, each with what its queue had no room for. The threads would deadlock if both could block. That backlog
    /// stays short: a runner is answered only what it has asked, and is given no units while it is stuck.
    runners: Vec<(SyncSender<Command>, VecDeque<Command>)>,
    askers: BTreeMap<Ticket, oneshot::Sender<Result<Reply, Refusal>>>,
    last_ticket: Ticket,
    summary: watch::Sender<Summary>,
    meter: LoadMeter,
    engine_time: Arc<EngineTime>,
}

impl PeerThread {
    pub fn new(
        peer: Peer,
        network: Network,
        runners: Vec<SyncSender<Command>>,
        summary: watch::Sender<Summary>,
        meter: LoadMeter,
        engine_time: Arc<EngineTime>,
    ) -> Self {
        Self {
            peer,
            network,
            runners: runners.into_iter().map(|runner| (runner, VecDeque::new())).collect(),
            askers: BTreeMap::new(),
            last_ticket: 0,
            summary,
            meter,
            engine_time,
        }
    }

    pub fn run(mut self, mut arrivals: mpsc::Receiver<Arrival>, clock: Clock) -> anyhow::Result<()> {
        let (mut batch, mut sample_at_ms, mut left_at_ms) = (Vec::new(), 0, None);
        loop {
            if self.peer.is_unsynced() {
                batch.extend(std::iter::from_fn(|| arrivals.try_recv().ok()).take(ARRIVALS_PER_STEP));
            } else if arrivals.blocking_recv_many(&mut batch, ARRIVALS_PER_STEP) == 0 {
                return Ok(());
            }
            let now = clock.now();
            if now.ms >= sample_at_ms {
                sample_at_ms = now.ms + LOAD_INTERVAL_MS;
                batch.push(Arrival::Input(Input::Load(self.meter.sample(self.engine_time.total()))));
                let gone = self.askers.extract_if(.., |_, asker| asker.is_closed());
                batch.extend(gone.map(|(ticket, _)| Arrival::Input(Input::Cancel(ticket))));
            }
            self.peer.set_time(now);
            for arrival in batch.drain(..) {
                let input = match arrival {
                    Arrival::Input(input) => input,
                    Arrival::Ask((request, asker)) => {
                        self.last_ticket += 1;
                        self.askers.insert(self.last_ticket, asker);
                        Input::Request(self.last_ticket, request)
                    }
                    Arrival::Fault(cause) => bail!(cause),
                    Arrival::Halt => return Ok(()),
                };
                self.peer.handle(input).context(FAULT)?;
            }
            self.peer.flush().context(FAULT)?;
            self.carry_out()?;
            self.peer.sync().context(FAULT)?;
            self.carry_out()?;

            if self.peer.has_left() && now.ms >= *left_at_ms.get_or_insert(now.ms) + LINGER_MS {
                return Ok(());
            }
        }
    }

    fn carry_out(&mut self) -> anyhow::Result<()> {
        let summary = Summary {
            is_ready: self.peer.is_ready(),
            is_unreachable: self.network.is_unreachable(),
            streams_digest: self.peer.streams_digest(),
        };
        self.summary.send_if_modified(|shown| std::mem::replace(shown, summary) != summary);
        for output in self.peer.take_outputs() {
            match output {
                Output::Send { to, frame } => self.network.send(to, frame),
                Output::Reply(ticket, reply) => {
                    _ = self.askers.remove(&ticket).map(|asker| asker.send(reply))
                }
                Output::Runner(lane, command) => self.runners[lane.0].1.push_back(command),
                Output::Publish(record) => self.network.publish(record),
            }
        }
        for (runner, backlog) in &mut self.runners {
            while let Some(command) = backlog.pop_front() {
                match runner.try_send(command) {
                    Ok(()) => {}
                    Err(TrySendError::Full(command)) => {
                        backlog.push_front(command);
                        break;
                    }
                    Err(TrySendError::Disconnected(_)) => bail!("the engine's thread has ended"),
                }
            }
        }
        Ok(())
    }
}
