//! Tells the writer how far a follower has come, which is also what keeps the writer sending.

use std::io;

use dunlin_cluster::wire::{Acknowledgement, Keeper};
use dunlin_protocol::{Offset, PeerId};

use super::context::Context;
use super::writer::HEARTBEAT_MS;
use crate::Safeguard;
use crate::invariant::invariant;

/// A fetch is answered sooner than this, and so is a request to go back.
pub(super) const WRITER_TIMEOUT_MS: u64 = 700;

#[derive(Default)]
pub(super) struct Acknowledger {
    /// What was last acknowledged, and when that is repeated.
    last: Option<(Offset, u64)>,
    /// The round in which a push is missing.
    missed_in: Option<u32>,
    /// Where the writer was last asked to go back to, and when it may be asked for the same again. A follower with a
    /// full disk misses every push.
    went_back: Option<(Offset, u64)>,
}

impl Acknowledger {
    pub fn note_missing(&mut self, round: Option<u32>) {
        self.missed_in = round;
    }

    /// In protocol 2, the fetch from this offset has been answered, so the next is due.
    pub fn note_answer(&mut self, from: Offset) {
        self.last.take_if(|(asked, _)| *asked == from);
    }

    pub fn repeat_now(&mut self) {
        self.last = None;
    }

    pub fn send_if_due(&mut self, cx: &mut Context, writer: PeerId, is_pipelined: bool) -> io::Result<()> {
        let (log, now_ms) = (&cx.replica.log, cx.now.ms);
        let (synced, received) = (cx.replica.durable_end(), log.end());
        invariant!(
            synced <= log.synced_end() || !Safeguard::Syncing.is_on(),
            "a keeper acknowledges {synced}, and has synced only {}",
            log.synced_end()
        );
        let is_new = |last: Option<(Offset, u64)>, offset| {
            last.is_none_or(|(it, at_ms)| it != offset || now_ms >= at_ms)
        };
        if !is_pipelined {
            // Otherwise the answer would repeat the records that are being synced.
            if is_new(self.last, synced) && synced == received {
                self.last = Some((synced, now_ms + WRITER_TIMEOUT_MS));
                cx.tell(writer, Keeper::Fetch { from: synced, acknowledge: true });
            }
            return Ok(());
        }
        let missed_in = self.missed_in.take_if(|_| is_new(self.went_back, received));
        if missed_in.is_some() {
            self.went_back = Some((received, now_ms + WRITER_TIMEOUT_MS));
        }
        if missed_in.is_some() || is_new(self.last, synced) {
            self.last = Some((synced, now_ms + HEARTBEAT_MS));
            cx.tell(writer, Keeper::Acknowledge(Acknowledgement { synced, received, missed_in }));
        }
        Ok(())
    }
}
