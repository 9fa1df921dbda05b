//! Gathers all that arrives for the peer.

use std::io;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::sync::mpsc::Receiver;
use tokio::time::{Interval, MissedTickBehavior};

use super::handle::Ask;
use crate::net::NetEvent;
use crate::peer::{Input, TICK_MS};

/// From each queue, so that none holds up the others for long.
const ARRIVALS_PER_STEP: usize = 128;

pub(super) enum Arrival {
    Input(Input),
    Ask(Ask),
    DiskFault(io::Error),
    Fault(&'static str),
    Halt,
}

pub(super) struct Inbox {
    /// From the process's other threads.
    own: Receiver<Arrival>,
    network: Receiver<NetEvent>,
    asks: Receiver<Ask>,
    ticks: Interval,
}

fn drain<T>(queue: &mut Receiver<T>, cx: &mut Context<'_>) -> impl Iterator<Item = T> {
    let next = move || if let Poll::Ready(item) = queue.poll_recv(cx) { item } else { None };
    std::iter::from_fn(next).take(ARRIVALS_PER_STEP)
}

impl Inbox {
    /// Must be called within a tokio runtime.
    pub fn new(own: Receiver<Arrival>, network: Receiver<NetEvent>, asks: Receiver<Ask>) -> Self {
        let mut ticks = tokio::time::interval(Duration::from_millis(TICK_MS));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self { own, network, asks, ticks }
    }

    /// Waits until something has arrived.
    pub async fn receive(&mut self, batch: &mut Vec<Arrival>) {
        // The links run only while this waits, and the last step has given them frames to send.
        if !(self.own.is_empty() && self.network.is_empty() && self.asks.is_empty()) {
            tokio::task::yield_now().await;
        }
        tokio::task::coop::unconstrained(std::future::poll_fn(|cx| self.poll(cx, batch))).await;
    }

    fn poll(&mut self, cx: &mut Context<'_>, batch: &mut Vec<Arrival>) -> Poll<()> {
        batch.extend(drain(&mut self.own, cx));
        batch.extend(drain(&mut self.network, cx).map(|event| {
            Arrival::Input(match event {
                NetEvent::Members(members) => Input::Members(members),
                NetEvent::Address(address) => Input::Address(address),
                NetEvent::Frame { from, frame } => Input::Frame { from, frame },
            })
        }));
        batch.extend(drain(&mut self.asks, cx).map(Arrival::Ask));
        batch.extend(self.ticks.poll_tick(cx).is_ready().then_some(Arrival::Input(Input::Tick)));
        batch.extend(self.network.is_closed().then_some(Arrival::Fault("the network has stopped")));
        if batch.is_empty() { Poll::Pending } else { Poll::Ready(()) }
    }
}
