//! The role of the one peer that appends to the present segment.
//!
//! All of its state is in memory, and is dropped when it steps down. What a successor must know is in the log.

mod append;
mod backlog;
mod hard_limit;
mod reconfiguration;
mod relay;
mod replication;
mod settle;
mod stamps;
mod taken;
mod window;

use std::io;
use std::sync::Arc;

use backlog::Backlog;
use dunlin_cluster::log::{Body, Control, Record};
use dunlin_cluster::wire::{Answer, Denial, Keeper};
use dunlin_protocol::{Offset, PeerId, RangeSet};
use hard_limit::HardLimit;
pub(super) use reconfiguration::Proposal;
use reconfiguration::Reconfiguration;
use replication::{CONFIRMED_MS, Replication};
use settle::Settling;
use stamps::Stamps;
use taken::Taken;
pub(super) use window::{HEARTBEAT_MS, Receipt};

use super::View;
use super::context::{CallError, Caller, Context};
use super::readers::Authority;
use super::retention::Pins;
use super::space::Space;
use crate::invariant::invariant;
use crate::ledger::Ledger;

/// How late a timer may fire.
const TICK_MS: u64 = 100;

pub(super) struct Writer {
    /// The ledger as it will be once all that is appended has committed.
    tip: Ledger,
    stamps: Stamps,
    replication: Replication,
    reconfiguration: Reconfiguration,
    settling: Settling,
    reports: Taken,
    backlog: Backlog,
    hard_limit: HardLimit,
    since_ms: u64,
    tick_at_ms: u64,
    chores_at_ms: u64,
    has_announced: bool,
}

impl Writer {
    pub fn new(cx: &Context) -> Self {
        let tip = cx.replica.ledger().clone();
        tracing::info!("this peer writes the feed from offset {}", tip.end());
        let unread_bytes = backlog::slowest(&tip).map_or(0, |offset| cx.replica.log.bytes_after(offset));
        Self {
            stamps: Stamps::new(tip.stamp(), cx.now),
            replication: Replication::default(),
            reconfiguration: Reconfiguration::new(cx.now.ms),
            settling: Settling::default(),
            reports: Taken::default(),
            backlog: Backlog::new(unread_bytes),
            hard_limit: HardLimit::default(),
            since_ms: cx.now.ms,
            tick_at_ms: 0,
            chores_at_ms: 0,
            has_announced: false,
            tip,
        }
    }

    pub fn tip(&self) -> &Ledger {
        &self.tip
    }

    pub fn authority(&self, cx: &Context) -> Authority {
        if self.replication.has_majority(cx) {
            Authority::Confirmed
        } else if cx.now.ms < self.since_ms + CONFIRMED_MS {
            Authority::New
        } else {
            Authority::CutOff
        }
    }

    /// Stamps a record and adds it to the log. Returns its offset.
    pub fn append(&mut self, cx: &mut Context, mut body: Body) -> io::Result<Offset> {
        let (offset, stamp) = (self.tip.end(), self.stamps.at(cx.now));
        invariant!(cx.writer() == Some(cx.me), "a peer appends at {offset} to another's segment");
        invariant!(!cx.replica.chain().is_fenced(), "a fenced writer appends at {offset}");
        invariant!(
            offset == cx.replica.log.end(),
            "the writer's ledger ends at {offset}, and its log does not"
        );
        invariant!(stamp >= self.tip.stamp(), "time runs backwards at {offset}");
        if let Body::Input(input) = &mut body {
            input.events.fill_times(stamp);
        }
        let record = Arc::new(Record { offset, stamp, body });
        let bytes = cx.replica.append(record.clone())?;
        self.backlog.note(&record, bytes, &self.tip);
        self.tip.apply(&record);
        Ok(offset)
    }

    pub fn append_control(&mut self, cx: &mut Context, control: Control) -> io::Result<Offset> {
        self.append(cx, Body::Control(Arc::new(control)))
    }

    pub fn on_receipt(&mut self, cx: &Context, peer: PeerId, receipt: Receipt) {
        self.replication.on_receipt(cx, peer, receipt);
    }

    pub fn replicate(&mut self, cx: &mut Context) -> io::Result<()> {
        self.replication.send(cx)
    }

    /// Commits what a majority has synced.
    pub fn commit(&self, cx: &mut Context) -> io::Result<()> {
        cx.replica.advance_commit(self.replication.synced_by_majority(cx));
        let (commit, end) = (cx.replica.commit(), cx.replica.log.end());
        invariant!(commit <= end, "the commit at {commit} is beyond the writer's log, which ends at {end}");
        Ok(())
    }

    pub fn await_settling(
        &mut self,
        cx: &mut Context,
        caller: Caller,
        units: Option<RangeSet>,
    ) -> Result<(), CallError> {
        if let Some(end) = self.settling.answer_for(caller) {
            cx.answer(caller, Ok(Answer::Settled(end)));
        } else if !self.settling.wait(caller, units, cx.now.ms, || self.tip.registry().depth()) {
            return Err(Denial::Retry.into());
        }
        Ok(())
    }

    pub fn settling_callers(&self) -> impl Iterator<Item = Caller> {
        self.settling.callers()
    }

    /// Answers those who wait for the units to catch up, or appends the next barrier for them.
    pub fn settle(&mut self, cx: &mut Context) -> io::Result<()> {
        let end = cx.replica.ledger().end();
        for caller in self.settling.advance(cx.replica.ledger(), cx.now.ms) {
            cx.answer(caller, Ok(Answer::Settled(end)));
        }
        if self.settling.wants_barrier() {
            let barrier = self.append(cx, Body::Barrier)?;
            self.settling.note_barrier(barrier);
        }
        Ok(())
    }

    /// Returns the segment that should follow, once its peers are ready for it.
    pub fn tick(
        &mut self,
        cx: &mut Context,
        space: Space,
        pins: Pins,
        view: View<'_>,
    ) -> io::Result<Option<Proposal>> {
        let (now_ms, is_confirmed) = (cx.now.ms, self.replication.has_majority(cx));
        if !std::mem::replace(&mut self.has_announced, true) {
            announce(cx, view);
        }
        if now_ms >= self.chores_at_ms {
            self.chores_at_ms = now_ms + HEARTBEAT_MS;
            self.replication.invite_unheard(cx);
            self.backlog.retire(&self.tip);
            self.tip.share_registry(cx.replica.ledger());
            if let Some(proposal) = self.reconfiguration.plan(cx, &self.replication, view) {
                return Ok(Some(proposal));
            }
            if is_confirmed {
                for (unit, reason) in self.hard_limit.units_to_give_up(cx, &self.tip, space, pins) {
                    let name = self.tip.registry().unit_name(unit).unwrap_or_default();
                    tracing::error!("query {} is given up: {reason}", name.escape_debug());
                    self.append_control(cx, Control::GaveUp { unit, reason: reason.into() })?;
                }
            }
        }
        if is_confirmed && self.tip.registry().needs_ticks() && now_ms >= self.tick_at_ms {
            self.tick_at_ms = now_ms + TICK_MS;
            self.append(cx, Body::Tick)?;
        }
        Ok(None)
    }
}

/// Tells all living peers of the present segment, so that their calls need not wait for gossip.
fn announce(cx: &mut Context, view: View<'_>) {
    let (segment, me) = (Vec::from_iter(cx.segment().cloned()), cx.me);
    for (&peer, _) in view.members.iter().filter(|&(&peer, member)| peer != me && member.alive) {
        cx.tell(peer, Keeper::Segments(segment.clone()));
    }
}
