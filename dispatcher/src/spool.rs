//! Where a peer that cannot reach the writer keeps the events that it accepts.
//!
//! How far it has drained is stored only now and then. After a restart some batches are offered again, few
//! enough that the writer still knows them by their producers' numbers.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use dunlin_cluster::log::{Body, InputBatch, Record};
use dunlin_protocol::{Offset, Timestamp};

use crate::store::{Log, value};
use crate::{Disk, DiskJob, unless_full};

const FILE_BYTES: u64 = 4 << 20;
const DRAINED_FILE: &str = "drained";
const BATCHES_PER_SAVE: usize = 256;
/// With [`BATCHES_PER_SAVE`], no more than the gaps that the writer remembers in a producer's numbers.
const GAPS_PER_CALL: usize = 768;
/// The writer appends them in one step.
const BATCHES_PER_CALL: usize = 4_096;
const DRAIN_BYTES: usize = 4 << 20;
const READ_BYTES: usize = 1 << 20;

pub struct Spool {
    log: Log,
    disk: Arc<dyn Disk>,
    drained: Offset,
    unsaved_batches: usize,
}

impl Spool {
    pub fn open(disk: Arc<dyn Disk>) -> io::Result<Self> {
        let log = Log::open(disk.clone(), "spool", FILE_BYTES)?;
        let drained = value::load(&*disk, DRAINED_FILE)?.unwrap_or(0).clamp(log.start(), log.end());
        Ok(Self { log, disk, drained, unsaved_batches: 0 })
    }

    /// The positions of the events that have yet to join the feed.
    pub fn waiting(&self) -> std::ops::Range<Offset> {
        self.drained..self.log.end()
    }

    pub fn is_empty(&self) -> bool {
        self.waiting().is_empty()
    }

    pub fn size_bytes(&self) -> u64 {
        self.log.size_bytes()
    }

    /// Durable once [`Spool::synced_end`] has passed it.
    pub fn push(&mut self, mut input: InputBatch, arrival: Timestamp) -> io::Result<()> {
        input.events.fill_times(arrival);
        self.log.append(Arc::new(Record {
            offset: self.log.end(),
            stamp: arrival,
            body: Body::Input(input),
        }))?;
        Ok(())
    }

    /// See [`Log::begin_sync`].
    pub fn begin_sync(&mut self) -> io::Result<Option<DiskJob>> {
        self.log.begin_sync()
    }

    pub fn finish_sync(&mut self) -> io::Result<()> {
        self.log.finish_sync()
    }

    pub fn synced_end(&self) -> Offset {
        self.log.synced_end()
    }

    /// The next synced records from position `from` on. Damaged ones have no other copy, and are skipped.
    pub fn read(&mut self, from: Offset) -> io::Result<Vec<Arc<Record>>> {
        let mut from = from.max(self.log.start());
        loop {
            let records = self.log.read(from..self.log.synced_end(), READ_BYTES)?;
            match self.log.gaps().find(|gap| records.is_empty() && gap.contains(&from)) {
                Some(gap) => from = gap.end,
                None => return Ok(records),
            }
        }
    }

    /// The oldest records that have yet to join the feed: as many as may be on their way at once.
    pub fn oldest(&mut self, most: usize) -> io::Result<Vec<Arc<Record>>> {
        let max_bytes = if most > 1 { DRAIN_BYTES } else { 1 };
        while self.drained < self.log.synced_end() {
            let mut records = self.log.read(self.drained..self.log.synced_end(), max_bytes)?;
            records.truncate(most.min(BATCHES_PER_CALL).min(count_within_gaps(&records)));
            if !records.is_empty() {
                return Ok(records);
            }
            let Some(gap) = self.log.gaps().find(|gap| gap.contains(&self.drained)) else { break };
            tracing::error!("{} spooled events are lost to damage on this disk", gap.end - self.drained);
            self.drain(gap.end, 1)?;
        }
        Ok(Vec::new())
    }

    /// Everything before position `end` is committed to the feed, which is so many `batches` more.
    pub fn drain(&mut self, end: Offset, batches: usize) -> io::Result<()> {
        (self.drained, self.unsaved_batches) = (self.drained.max(end), self.unsaved_batches + batches);
        if self.unsaved_batches >= BATCHES_PER_SAVE
            && unless_full(value::save(&*self.disk, DRAINED_FILE, &self.drained))?.is_some()
        {
            self.unsaved_batches = 0;
        }
        if self.is_empty() { unless_full(self.log.reset(self.drained)).map(drop) } else { self.log.trim(end) }
    }
}

/// How many of the first batches leave few enough gaps in their producers' numbers. A producer's first counts as one.
fn count_within_gaps(records: &[Arc<Record>]) -> usize {
    let (mut last_numbers, mut gaps) = (BTreeMap::new(), 0);
    let fits = |record: &&Arc<Record>| {
        if let Body::Input(InputBatch { producer, .. }) = &record.body {
            let last = last_numbers.insert(producer.name.clone(), producer.sequence);
            gaps += usize::from(last.is_none() || last != producer.sequence.checked_sub(1));
        }
        gaps <= GAPS_PER_CALL
    };
    records.iter().take_while(fits).count()
}

#[cfg(test)]
mod tests {
    use dunlin_cluster::log::Producer;

    use super::*;
    use crate::MemoryDisk;

    #[test]
    fn one_call_takes_many_batches_unless_the_writer_could_forget_their_numbers() {
        for (step, expected) in [(1, BATCHES_PER_CALL), (2, GAPS_PER_CALL)] {
            let mut spool = Spool::open(Arc::new(MemoryDisk::default())).unwrap();
            for sequence in (1..).step_by(step).take(5_000) {
                let producer = Producer { name: "p".into(), sequence };
                spool.push(InputBatch { producer, events: Default::default() }, 0).unwrap();
            }
            spool.log.sync().unwrap();
            assert_eq!([usize::MAX, 1].map(|most| spool.oldest(most).unwrap().len()), [expected, 1]);
        }
    }

    #[test]
    fn a_restart_offers_few_drained_batches_again() {
        let disk = Arc::new(MemoryDisk::default());
        let mut spool = Spool::open(disk.clone()).unwrap();
        for sequence in 0..2_000 {
            spool
                .push(
                    InputBatch {
                        producer: Producer { name: "p".into(), sequence },
                        events: Default::default(),
                    },
                    0,
                )
                .unwrap();
        }
        spool.log.sync().unwrap();
        (1..=1_500).for_each(|end| spool.drain(end, 1).unwrap());
        assert_eq!(Spool::open(disk).unwrap().waiting(), 1_280..2_000);
    }
}
