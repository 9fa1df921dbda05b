//! Drives the peer. Each step takes all that has arrived, so one sync serves many writes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, bail};
use tokio::sync::{oneshot, watch};

use super::clock::Clock;
use super::disk_thread::DiskThread;
use super::engine_thread::EngineTime;
use super::handle::Summary;
use super::inbox::{Arrival, Inbox};
use super::reactor::Reactor;
use super::runner_queue::RunnerQueue;
use crate::load::LoadMeter;
use crate::net::Network;
use crate::peer::request::{Refusal, Reply};
use crate::peer::{Input, Output, Peer, Ticket};

const LOAD_INTERVAL_MS: u64 = 250;
/// Time for the last frames to leave, once all is handed over.
const LINGER_MS: u64 = 100;
const FAULT: &str = "the peer stops, because it cannot trust its disk or its log";

pub(super) struct PeerThread {
    pub peer: Peer,
    pub network: Network,
    /// By lane.
    pub runners: Vec<RunnerQueue>,
    pub syncs: DiskThread,
    pub chores: DiskThread,
    pub askers: BTreeMap<Ticket, oneshot::Sender<Result<Reply, Refusal>>>,
    pub summary: watch::Sender<Summary>,
    pub meter: LoadMeter,
    pub engine_time: Arc<EngineTime>,
}

impl PeerThread {
    pub fn run(mut self, reactor: &Reactor, mut inbox: Inbox, clock: Clock) -> anyhow::Result<()> {
        let (mut batch, mut sample_at_ms, mut left_at_ms, mut last_ticket) = (Vec::new(), 0, None, 0);
        loop {
            reactor.wait_for(inbox.receive(&mut batch));
            let (now, began) = (clock.now(), Instant::now());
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
                        last_ticket += 1;
                        self.askers.insert(last_ticket, asker);
                        Input::Request(last_ticket, request)
                    }
                    Arrival::DiskFault(error) => return Err(error).context(FAULT),
                    Arrival::Fault(cause) => bail!(cause),
                    Arrival::Halt => return Ok(()),
                };
                self.peer.handle(input).context(FAULT)?;
            }
            self.peer.flush().context(FAULT)?;
            self.carry_out(began)?;

            if self.peer.has_left() && now.ms >= *left_at_ms.get_or_insert(now.ms) + LINGER_MS {
                return Ok(());
            }
        }
    }

    fn carry_out(&mut self, began: Instant) -> anyhow::Result<()> {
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
                Output::Runner(lane, command) => self.runners[lane.0].push(command, began),
                Output::Publish(record) => self.network.publish(record),
                Output::Sync(log, job) => self.syncs.run(job, Some(Input::Synced(log)))?,
                Output::Chore(job) => self.chores.run(job, None)?,
            }
        }
        self.runners.iter_mut().try_for_each(RunnerQueue::flush)
    }
}
