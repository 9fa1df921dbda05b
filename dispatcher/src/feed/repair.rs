//! Finds damage in the log before a reader does, and fetches the damaged records from other keepers.

use std::io;

use dunlin_cluster::wire::{Fetched, Keeper};
use dunlin_protocol::Offset;

use super::View;
use super::context::Context;
use crate::disk::Chore;

const FETCH_INTERVAL_MS: u64 = 200;
/// One file is checked in each such time, and the whole log again after the pause.
const SCRUB_FILE_MS: u64 = 5_000;
const SCRUB_PAUSE_MS: u64 = 3_600_000;

#[derive(Default)]
pub(super) struct Repair {
    fetch_at_ms: u64,
    scrub_from: Offset,
    scrub_at_ms: Option<u64>,
    /// Gives an offset in the file that it has read, if that seems damaged.
    check: Chore<Option<Offset>>,
}

impl Repair {
    pub fn tick(&mut self, cx: &mut Context, view: View<'_>) -> io::Result<()> {
        self.scrub(cx)?;
        if cx.now.ms >= self.fetch_at_ms {
            self.fetch_at_ms = cx.now.ms + FETCH_INTERVAL_MS;
            fetch_a_gap(cx, view);
        }
        Ok(())
    }

    /// Takes records that start at a gap.
    pub fn on_fetched(&mut self, cx: &mut Context, fetched: &Fetched) -> io::Result<()> {
        self.fetch_at_ms = 0;
        cx.replica.log.repair(&fetched.records)
    }

    fn scrub(&mut self, cx: &mut Context) -> io::Result<()> {
        // A file that was trimmed meanwhile cannot be read either.
        if let Some(Some(offset)) = self.check.try_finish()?
            && offset >= cx.replica.log.start()
        {
            cx.replica.log.verify(offset)?;
        }
        if cx.now.ms >= *self.scrub_at_ms.get_or_insert(cx.now.ms + SCRUB_FILE_MS)
            && !self.check.is_under_way()
        {
            let offset = self.scrub_from.max(cx.replica.log.start());
            let (end, is_intact) = cx.replica.log.check(offset);
            cx.replica.jobs.push(self.check.begin(move || Ok((!is_intact()).then_some(offset))));
            let is_done = end >= cx.replica.log.end();
            self.scrub_from = if is_done { 0 } else { end };
            self.scrub_at_ms = Some(cx.now.ms + if is_done { SCRUB_PAUSE_MS } else { SCRUB_FILE_MS });
        }
        Ok(())
    }
}

/// The gap and the peer are picked at random, so that a gap that nobody can fill holds up no other.
fn fetch_a_gap(cx: &mut Context, view: View<'_>) {
    let Some(gap) = cx.rng.choice(cx.replica.log.gaps().collect::<Vec<_>>()) else { return };
    let attempt = cx.rng.usize(..);
    if let Some(source) = cx.source_for(attempt, view).filter(|&peer| cx.replica.start_at(peer) <= gap.start)
    {
        cx.tell(source, Keeper::Fetch { from: gap.start, acknowledge: false });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::MemoryDisk;
    use crate::feed::testing::{Gossip, context_on, fill, record, run_jobs, told};

    #[test]
    fn damage_is_found_unasked_and_mended_with_the_records_of_another_keeper() {
        let disk = Arc::new(MemoryDisk::default());
        let (mut cx, mut repair, gossip) = (context_on(2, &disk), Repair::default(), Gossip::of(2));
        fill(&mut cx, 3);
        disk.damage("log-00000000000000000000", 1_500);
        repair.tick(&mut cx, gossip.view()).unwrap();
        cx.now.ms += SCRUB_FILE_MS;
        repair.tick(&mut cx, gossip.view()).unwrap();
        run_jobs(&mut cx);
        cx.now.ms += FETCH_INTERVAL_MS;
        repair.tick(&mut cx, gossip.view()).unwrap();
        assert_eq!(told(&mut cx), [(1, Keeper::Fetch { from: 1, acknowledge: false })]);

        repair.on_fetched(&mut cx, &Fetched { from: 1, records: vec![record(1)], commit: 0 }).unwrap();
        assert_eq!(cx.replica.log.gaps().count(), 0);
    }
}
