//! Hands each message, call and tick to the part that it is for, and changes the role.

use std::collections::BTreeSet;
use std::io;

use dunlin_cluster::log::Segment;
use dunlin_cluster::wire::{Call, Denial, Keeper};
use dunlin_protocol::PeerId;

use super::context::{CallError, Caller, Context};
use super::election::Outcome;
use super::follower::Follower;
use super::writer::{Proposal, Receipt, Writer};
use super::{Feed, Role, View, ledger_pages};
use crate::{DiskJob, Now, Safeguard, unless_full};

/// A longer wait between two steps means that this peer stalled, and not that the writer fell silent.
const STALL_MS: u64 = 700;

impl Feed {
    /// Call this before any other step, whenever time has passed.
    pub fn set_time(&mut self, now: Now) {
        if let Role::Follower(follower) = &mut self.role
            && now.ms > self.cx.now.ms + STALL_MS
        {
            follower.restart_silence(now.ms);
        }
        self.cx.now = now;
    }

    /// Takes a message from another peer's share in this feed. `segments` is how many the sender knows.
    pub fn hear(&mut self, from: PeerId, segments: u64, message: Keeper) -> io::Result<()> {
        let known = self.segments().len() as u64;
        match message {
            Keeper::Segments(last) => match segments.checked_sub(last.len() as u64) {
                Some(first) if first <= known => {
                    unless_full(self.learn(last.into_iter().skip((known - first) as usize).collect()))?;
                }
                _ => self.cx.tell(from, Keeper::WantSegments),
            },
            _ if segments < known => {
                self.cx.tell(from, Keeper::Segments(self.segments()[segments as usize..].to_vec()));
            }
            _ if segments > known => self.cx.tell(from, Keeper::WantSegments),
            message => _ = unless_full(self.hear_in_segment(from, message))?,
        }
        Ok(())
    }

    fn hear_in_segment(&mut self, peer: PeerId, message: Keeper) -> io::Result<()> {
        let (contact, cx) = (self.role.contact(&self.cx), &mut self.cx);
        match (message, &mut self.role) {
            (Keeper::Fetch { from, acknowledge: true }, Role::Writer(writer)) => {
                writer.on_receipt(cx, peer, Receipt::Fetch(from));
            }
            (Keeper::Acknowledge(acknowledgement), Role::Writer(writer)) => {
                writer.on_receipt(cx, peer, Receipt::Acknowledgement(acknowledgement));
            }
            (Keeper::Pushed(pushed), Role::Follower(follower)) => follower.on_pushed(cx, peer, pushed)?,
            (Keeper::Fetch { from, acknowledge: false }, _) => {
                if let Some((answer, _)) = cx.replica.answer_fetch(from)? {
                    cx.tell(peer, answer);
                }
            }
            (Keeper::Fetched(fetched), _) if cx.replica.log.gaps().any(|gap| gap.start == fetched.from) => {
                self.repair.on_fetched(cx, &fetched)?;
            }
            (Keeper::Fetched(fetched), Role::Follower(follower)) => follower.on_fetched(cx, peer, fetched)?,
            (
                message @ (Keeper::Reset { .. } | Keeper::LedgerPage { .. } | Keeper::WantLedgerPage(_)),
                role,
            ) => {
                if ledger_pages::hear(cx, peer, message, role.writer().is_none())?
                    && let Role::Follower(follower) = role
                {
                    follower.on_reset();
                }
            }
            (Keeper::Invite, Role::Follower(follower)) => follower.on_invite(cx, peer),
            (Keeper::Poll { insists }, _) => self.election.on_poll(cx, peer, insists, contact),
            (Keeper::Willing, _) => {
                let outcome = self.election.on_willing(cx, peer);
                self.step_down_if_fenced();
                outcome?;
            }
            (Keeper::Seal(seal), _) => {
                let outcome = self.election.on_seal(cx, peer, seal);
                self.step_down_if_fenced();
                match (outcome?, &mut self.role) {
                    (Some(Outcome::Decided(next)), _) => self.announce(next)?,
                    (Some(Outcome::MustHold(end)), Role::Follower(follower)) => follower.catch_up_to(end),
                    (Some(Outcome::MustHold(_)) | None, _) => {}
                }
            }
            (Keeper::Fetch { .. } | Keeper::Acknowledge(_), Role::Follower(_))
            | (Keeper::Fetched(_) | Keeper::Pushed(_) | Keeper::Invite, Role::Writer(_))
            | (Keeper::Segments(_) | Keeper::WantSegments, _) => {}
        }
        Ok(())
    }

    /// The answer is among the messages, now or later. A call that is repeated is answered at least once.
    pub fn call(&mut self, peer: PeerId, id: u64, call: Call, view: View<'_>) -> io::Result<()> {
        let caller = Caller { peer, id };
        let outcome = match call {
            // A repeat would only add its checkpoints a second time, or get a second answer.
            Call::Report { .. } | Call::NextReport { .. } | Call::Propose { .. } if self.held.has(caller) => {
                Ok(())
            }
            Call::Append { .. }
            | Call::AppendSpooled(_)
            | Call::Report { .. }
            | Call::NextReport { .. }
            | Call::Forget(_)
            | Call::Pause { .. }
            | Call::Propose { .. }
            | Call::Open(_)
            | Call::Load { .. }
            | Call::Relay(_) => self.write(caller, call, view),
            Call::Settle(units) => match self.role.writer_mut() {
                Some(writer) => writer.await_settling(&mut self.cx, caller, units),
                None => Err(Denial::Retry.into()),
            },
            _ => {
                let (authority, pinned_by) = (self.role.authority(&self.cx), self.retention.pins().holder);
                self.readers.serve(&mut self.cx, caller, call, authority, pinned_by, view.router)
            }
        };
        match outcome {
            Ok(()) => {}
            Err(CallError::Denied(denial)) => self.cx.answer(caller, Err(denial)),
            Err(CallError::Disk(error)) => {
                unless_full::<()>(Err(error))?;
                self.cx.answer(caller, Err(Denial::Full));
            }
        }
        Ok(())
    }

    fn write(&mut self, caller: Caller, call: Call, view: View<'_>) -> Result<(), CallError> {
        if self.retention.has_just_run_out(&self.cx.replica) {
            unless_full(self.retention.trim(&mut self.cx, self.role.writer().map(Writer::tip)))?;
        }
        let (space, bytes_before) =
            (self.retention.space(&self.cx.replica), self.cx.replica.appended_bytes());
        let (writer, cx) = self.open_writer()?;
        let answer = writer.write(cx, caller, call, space, view)?;
        self.held.hold(caller, answer, self.cx.replica.log.end(), bytes_before);
        Ok(())
    }

    /// The writer, if this peer is that and can take another call now.
    pub(super) fn open_writer(&mut self) -> Result<(&mut Writer, &mut Context), Denial> {
        let is_open = self.role.authority(&self.cx).may_append()
            && self.held.has_room(self.cx.replica.appended_bytes());
        Ok((self.role.writer_mut().filter(|_| is_open).ok_or(Denial::Retry)?, &mut self.cx))
    }

    /// Timeouts and chores. Call it every few tens of milliseconds.
    pub fn tick(&mut self, view: View<'_>) -> io::Result<()> {
        if self.segments().is_empty() {
            return Ok(());
        }
        let is_leaving = view.alive(self.cx.me).is_none_or(|me| me.is_leaving());
        let (contact, is_eager) = (self.role.contact(&self.cx), self.is_filled() && !is_leaving);
        self.election.tick(&mut self.cx, contact, is_eager, view);

        unless_full(self.retention.tick(&mut self.cx, self.role.writer().map(Writer::tip)))?;
        let (space, pins) = (self.retention.space(&self.cx.replica), self.retention.pins());
        match &mut self.role {
            Role::Writer(writer) => {
                if let Some(Some(proposal)) = unless_full(writer.tick(&mut self.cx, space, pins, view))? {
                    self.hand_over(proposal)?;
                }
            }
            Role::Follower(follower) => _ = unless_full(follower.discard_if_replaced(&mut self.cx, view))?,
        }
        self.repair.tick(&mut self.cx, view)?;
        self.cx.replica.snapshots.tick(self.cx.now.ms, view.page_bytes);
        ledger_pages::ask(&mut self.cx);
        self.wake_readers(view)
    }

    fn hand_over(&mut self, Proposal { writer, keepers }: Proposal) -> io::Result<()> {
        let has_voted = unless_full(self.election.propose(&mut self.cx, writer, keepers))?.is_some();
        let can_others_vote =
            self.cx.segment().is_some_and(|present| present.keepers.len() > present.majority());
        // A writer whose disk cannot even take its vote falls silent, which makes the others call one.
        if has_voted || (writer != self.cx.me && can_others_vote) {
            self.step_down();
        }
        Ok(())
    }

    /// Begins a sync if one is due, and sends new records to the followers, so that they sync while this peer does.
    pub fn flush(&mut self, view: View<'_>) -> io::Result<Option<DiskJob>> {
        let is_due = match &mut self.role {
            Role::Writer(_) => true,
            Role::Follower(follower) => follower.wants_sync(&self.cx, view),
        };
        let job = if is_due && Safeguard::Syncing.is_on() { self.cx.replica.log.begin_sync()? } else { None };
        self.role.writer_mut().map_or(Ok(()), |writer| writer.replicate(&mut self.cx))?;
        Ok(job)
    }

    /// The job that [`Feed::flush`] returned has succeeded.
    pub fn on_synced(&mut self) -> io::Result<()> {
        self.cx.replica.log.finish_sync()
    }

    /// Commits, answers and acknowledges what has been synced.
    pub fn advance(&mut self, view: View<'_>) -> io::Result<()> {
        match &self.role {
            Role::Writer(writer) => writer.commit(&mut self.cx)?,
            Role::Follower(follower) => follower.commit(&mut self.cx),
        }
        let applied = self.cx.replica.ledger().end();
        self.cx.replica.apply_committed()?;
        if matches!(&self.role, Role::Follower(follower) if follower.can_start_writing(&self.cx)) {
            self.role = Role::Writer(Box::new(Writer::new(&self.cx)));
        }
        let end = self.cx.replica.ledger().end();
        if end > applied {
            self.wake_readers(view)?;
        }
        self.held.release(&mut self.cx, end);
        match &mut self.role {
            Role::Writer(writer) => unless_full(writer.settle(&mut self.cx)).map(drop),
            Role::Follower(follower) => follower.fetch(&mut self.cx, view),
        }
    }

    fn wake_readers(&mut self, view: View<'_>) -> io::Result<()> {
        let authority = self.role.authority(&self.cx);
        self.readers.wake(&mut self.cx, authority, view.router)
    }

    fn step_down_if_fenced(&mut self) {
        if self.cx.replica.chain().is_fenced() {
            self.step_down();
        }
    }

    fn step_down(&mut self) {
        if let Some(writer) = self.role.writer() {
            writer.settling_callers().for_each(|caller| self.cx.answer(caller, Err(Denial::Retry)));
            self.role = Role::Follower(Follower::new(self.cx.now.ms));
        }
    }

    /// Tells the old keepers and the new what the vote has decided. The next writer tells everyone else.
    fn announce(&mut self, next: Segment) -> io::Result<()> {
        let mut keepers: BTreeSet<_> = self.cx.other_keepers().collect();
        keepers.extend(next.keepers.iter().filter(|&&keeper| keeper != self.cx.me));
        self.learn(vec![next.clone()])?;
        keepers.into_iter().for_each(|keeper| self.cx.tell(keeper, Keeper::Segments(vec![next.clone()])));
        Ok(())
    }

    /// Takes the segments that follow those known.
    pub(super) fn learn(&mut self, segments: Vec<Segment>) -> io::Result<()> {
        let Some(next) = segments.first() else { return Ok(()) };
        let kept_end = if next.lost.is_none() { next.start } else { 0 };
        self.election.note_change_of_writer(&self.cx, self.role.contact(&self.cx));
        self.step_down();
        self.cx.replica.extend_chain(self.cx.me, segments)?;
        self.held.release(&mut self.cx, kept_end);
        self.held.deny_all(&mut self.cx);
        self.election.begin_segment();
        self.role = Role::Follower(Follower::at_start_of_segment(self.cx.now.ms));
        Ok(())
    }
}
