//! Waiting until all units have read what the feed holds.
//!
//! The writer appends a barrier, and each node reports when its units have passed it. Their results may be
//! other units' inputs, so it takes as many barriers as the longest chain of units has links.

use std::collections::{BTreeMap, VecDeque};
use std::io;

use dunlin_cluster::log::Body;
use dunlin_cluster::wire::{Answer, Denial};
use dunlin_protocol::Offset;

use super::{Caller, Feed, Halt};
use crate::ledger::Standing;

const MAX_WAITING: usize = 1_024;
/// A caller repeats its call well within this time, for as long as it still waits.
const ABANDONED_MS: u64 = 30_000;

#[derive(Default)]
pub(super) struct Settling {
    waiting: BTreeMap<Caller, Wait>,
    /// The latest answers. A repeat that crosses its answer must not start further barriers.
    answered: VecDeque<(Caller, Offset)>,
    barrier: Option<Offset>,
    /// Once all units have passed the barrier: what is for other feeds before this must reach them too.
    results_end: Option<Offset>,
    /// How far the ledger was when it was last found wanting.
    checked_through: Offset,
}

struct Wait {
    /// Not counting one that was appended before the call came.
    barriers_left: usize,
    heard_at_ms: u64,
}

impl Settling {
    pub fn callers(&self) -> Vec<Caller> {
        self.waiting.keys().copied().collect()
    }
}

impl Feed {
    pub(super) fn await_settling(&mut self, caller: Caller) -> Result<(), Halt> {
        let writer = self.writer.as_mut().filter(|writer| writer.settling.waiting.len() < MAX_WAITING);
        let writer = writer.ok_or(Denial::Retry)?;
        if let Some(&(_, end)) = writer.settling.answered.iter().find(|(answered, _)| *answered == caller) {
            self.answer(caller, Ok(Answer::Settled(end)));
            return Ok(());
        }
        let new = || Wait { barriers_left: writer.tip.registry().depth().max(1), heard_at_ms: 0 };
        writer.settling.waiting.entry(caller).or_insert_with(new).heard_at_ms = self.now.ms;
        Ok(())
    }

    pub(super) fn settle(&mut self) -> io::Result<()> {
        let Some(settling) = self.writer.as_mut().map(|writer| &mut writer.settling) else { return Ok(()) };
        let (ledger, now_ms) = (&self.replica.ledger, self.now.ms);
        let end = ledger.end();
        if let Some(barrier) = settling.barrier {
            let is_news = std::mem::replace(&mut settling.checked_through, end) < end;
            let is_short = |(id, unit): (_, &Standing)| {
                unit.settled <= barrier && ledger.registry().active_unit(id).is_some()
            };
            if !is_news || end <= barrier || ledger.standings().any(is_short) {
                return Ok(());
            }
            let results_end = *settling.results_end.get_or_insert(end);
            if ledger.relays.pin().is_some_and(|pending| pending < results_end) {
                return Ok(());
            }
            (settling.barrier, settling.results_end) = (None, None);
        }
        settling.waiting.retain(|_, wait| now_ms < wait.heard_at_ms + ABANDONED_MS);
        let done: Vec<_> = settling.waiting.extract_if(.., |_, wait| wait.barriers_left == 0).collect();
        done.iter().for_each(|&(caller, _)| settling.answered.push_front((caller, end)));
        settling.answered.truncate(MAX_WAITING);
        let is_wanted = !settling.waiting.is_empty();
        for (caller, _) in done {
            self.answer(caller, Ok(Answer::Settled(end)));
        }
        if is_wanted && let (barrier, Some(writer)) = (self.append(Body::Barrier)?, &mut self.writer) {
            writer.settling.barrier = barrier;
            writer.settling.waiting.values_mut().for_each(|wait| wait.barriers_left -= 1);
        }
        Ok(())
    }
}
