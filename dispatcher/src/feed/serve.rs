//! The calls that read committed records.
//!
//! Any keeper answers what it can from its own log. Only the writer speaks for the feed's present end, and
//! only there does a reader wait for more.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use dunlin_cluster::log::{Body, Record, ResultMark, State};
use dunlin_cluster::wire::{Answer, Call, Denial, Entry, EntryKind, FeedInfo, Frame, Interest, Saved};
use dunlin_protocol::{Offset, Page, ReadFrom, StreamName, Timestamp, UnitId};

use super::{Caller, Feed, Halt, View};
use crate::route;

const SCAN_BYTES: usize = 1 << 20;
const STATES_BYTES: usize = 8 << 20;
const MAX_PARKED: usize = 4_096;
const MAX_WAIT_MS: u32 = 5_000;

pub(super) type Parked = BTreeMap<Caller, Reader>;

pub(super) struct Reader {
    wants: Wants,
    /// Nothing before this was for it.
    next: Offset,
    /// The offset and stamp of the record before that.
    last: Option<(Offset, Timestamp)>,
    until_ms: u64,
}

enum Wants {
    Frame { from: Offset, covers: Arc<Interest> },
    Page(StreamName),
}

impl Feed {
    pub(super) fn serve(&mut self, caller: Caller, call: Call, view: View<'_>) -> Result<(), Halt> {
        let (readable, now_ms) = (self.readable(), self.now.ms);
        let reader = |wants, next, wait_ms: u32| Reader {
            wants,
            next,
            last: None,
            until_ms: now_ms + u64::from(wait_ms.min(MAX_WAIT_MS)),
        };
        let answer = match call {
            Call::Pull { from, interest, wait_ms } => {
                let registry = self.replica.ledger.registry();
                let covers = interest
                    .unwrap_or_else(|| self.router.interest(caller.peer, view.placement, registry, now_ms));
                return self.read(caller, reader(Wants::Frame { from, covers }, from, wait_ms));
            }
            Call::Read { stream, from, wait_ms } => {
                let from = match from {
                    ReadFrom::Start => readable.start,
                    ReadFrom::At(offset) => offset,
                    ReadFrom::End => readable.end,
                };
                return self.read(caller, reader(Wants::Page(stream), from, wait_ms));
            }
            Call::States(units) => self.states(&units)?,
            Call::StatePart(offset) => match &self.record_at(offset)?.body {
                Body::StatePart(part) => Answer::StatePart(part.clone()),
                _ => return Err(Denial::Malformed.into()),
            },
            Call::Records(from) => Answer::Records(self.scan(from)?),
            Call::Inspect => Answer::Inspected(self.info()?),
            Call::Sizes => {
                self.info()?;
                let standings = self.replica.ledger.standings();
                Answer::Sizes(
                    standings.filter_map(|(unit, it)| Some((unit, it.state?.memory_bytes))).collect(),
                )
            }
            Call::Ledger => {
                let info = self.info()?;
                let ledger = postcard::to_stdvec(&self.replica.ledger).map_err(io::Error::other)?;
                Answer::Ledger { info, ledger: ledger.into() }
            }
            Call::Append { .. }
            | Call::Report(_)
            | Call::Settle
            | Call::Forget(_)
            | Call::Pause { .. }
            | Call::Open(_)
            | Call::Relay(_) => {
                return Err(Denial::Malformed.into());
            }
        };
        self.answer(caller, Ok(answer));
        Ok(())
    }

    fn info(&self) -> Result<FeedInfo, Denial> {
        let (ledger, start) = (&self.replica.ledger, self.start());
        let info = || FeedInfo {
            start,
            commit: ledger.end(),
            revision: ledger.registry().revision(),
            pinned_by: self.upkeep.pinned_by,
        };
        self.is_fresh().then(info).ok_or(Denial::Retry)
    }

    /// Committed records from the one that holds `from`. They are none only at the end of a writer's log.
    pub(super) fn scan(&mut self, from: Offset) -> Result<Vec<Arc<Record>>, Halt> {
        let readable = self.readable();
        let records = self.replica.log.read(from..readable.end, SCAN_BYTES)?;
        match self.is_writer() {
            true if from < readable.start => Err(Denial::Trimmed { start: readable.start }.into()),
            true if from >= readable.end && self.may_append() => Ok(records),
            _ if records.is_empty() => Err(Denial::Retry.into()),
            _ => Ok(records),
        }
    }

    fn record_at(&mut self, offset: Offset) -> Result<Arc<Record>, Halt> {
        let readable = self.readable();
        match self.replica.log.read(offset..readable.end.min(offset.saturating_add(1)), 1)?.pop() {
            Some(record) => Ok(record),
            None if offset < readable.start => Err(Denial::Trimmed { start: readable.start }.into()),
            None => Err(Denial::Retry.into()),
        }
    }

    /// Answers the reader, or parks it if there is nothing for it yet.
    fn read(&mut self, caller: Caller, mut reader: Reader) -> Result<(), Halt> {
        let records = self.scan(reader.next)?;
        let from = reader.next;
        reader.next = records.last().map_or(from, |record| record.end());
        reader.last = records.last().map(|record| (record.offset, record.stamp)).or(reader.last);
        let commit = self.replica.commit;
        let may_wait = self.is_writer()
            && reader.next >= self.replica.readable().end
            && self.now.ms < reader.until_ms
            && self.parked.len() < MAX_PARKED;
        let answer = match &reader.wants {
            Wants::Frame { from, covers } => {
                let mut entries: Vec<_> =
                    records.iter().filter_map(|record| route::entry(record, covers)).collect();
                let is_awaited = !entries.is_empty() || !may_wait;
                // Time moves with every record, sent or not.
                if let Some((offset, stamp)) = reader.last
                    && entries.last().is_none_or(|entry| entry.stamp < stamp)
                {
                    entries.push(Entry { offset, stamp, kind: EntryKind::Tick });
                }
                let (from, to, covers, fresh) = (*from, reader.next, covers.clone(), self.is_fresh());
                is_awaited.then_some(Answer::Frame(Frame { from, to, covers, entries, commit, fresh }))
            }
            Wants::Page(stream) => {
                let slices: Vec<_> =
                    records.iter().flat_map(|record| route::slices(record, stream, from)).collect();
                (!slices.is_empty() || !may_wait).then_some(Answer::Page(Page { slices, next: reader.next }))
            }
        };
        match answer {
            Some(answer) => self.answer(caller, Ok(answer)),
            None => _ = self.parked.insert(caller, reader),
        }
        Ok(())
    }

    pub(super) fn wake_parked(&mut self) -> io::Result<()> {
        let (end, now_ms, is_writer) = (self.replica.readable().end, self.now.ms, self.is_writer());
        let is_due = |reader: &Reader| reader.next < end || now_ms >= reader.until_ms || !is_writer;
        for (caller, reader) in self.parked.extract_if(.., |_, reader| is_due(reader)).collect::<Vec<_>>() {
            match self.read(caller, reader) {
                Ok(()) => {}
                Err(Halt::Denied(denial)) => self.answer(caller, Err(denial)),
                Err(Halt::Disk(error)) => return Err(error),
            }
        }
        Ok(())
    }

    pub(super) fn turn_away(&mut self, callers: Vec<Caller>) {
        callers.into_iter().for_each(|caller| self.answer(caller, Err(Denial::Retry)));
    }

    fn states(&mut self, units: &[UnitId]) -> Result<Answer, Halt> {
        let (mut saved, mut ended) = (Vec::new(), Vec::new());
        let mut by_record = BTreeMap::<_, BTreeMap<_, _>>::new();
        for &unit in units {
            match self.replica.ledger.standing(unit).map(|standing| (standing.through, standing.state)) {
                Some((through, None)) => {
                    saved.push(Saved { unit, through, mark: ResultMark::default(), state: None })
                }
                Some((through, Some(state))) => {
                    _ = by_record.entry(state.checkpoint).or_default().insert(unit, through)
                }
                None if self.registry().has_ended(unit) => ended.push(unit),
                None => {}
            }
        }
        let mut total_bytes = 0;
        for (offset, throughs) in by_record {
            let record = self.record_at(offset)?;
            let Body::Checkpoint(checkpoint) = &record.body else { continue };
            for stored in &checkpoint.changed {
                // The whole record had to be read, wanted or not.
                total_bytes += size_of::<Saved>()
                    + if let State::Whole(bytes) = &stored.state { bytes.len() } else { 0 };
                let Some(&through) = throughs.get(&stored.unit) else { continue };
                saved.push(Saved {
                    unit: stored.unit,
                    through,
                    mark: stored.mark,
                    state: Some(stored.state.clone()),
                });
            }
            if total_bytes > STATES_BYTES {
                break;
            }
        }
        if saved.is_empty() && ended.is_empty() {
            return Err(Denial::Retry.into());
        }
        Ok(Answer::States { saved, ended })
    }
}
