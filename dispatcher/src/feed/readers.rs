//! The calls that read committed records.
//!
//! Any keeper answers what it can from its own log. Only the writer speaks for the feed's present end, and
//! only there does a reader wait for more.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use dunlin_cluster::log::Record;
use dunlin_cluster::wire::{Answer, Call, Denial, Entry, EntryKind, FeedInfo, Frame, Interest, Pin};
use dunlin_protocol::{Offset, Page, ReadFrom, StreamName, Timestamp};

use super::context::{CallError, Caller, Context};
use super::replica::Replica;
use super::{ledger_pages, states};
use crate::route;
use crate::router::Router;

const SCAN_BYTES: usize = 1 << 20;
const MAX_WAITING: usize = 4_096;
const MAX_WAIT_MS: u32 = 5_000;

/// How far this peer can speak for the end of the feed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Authority {
    Follower,
    /// A writer that has not heard from a majority lately. There may be a newer one.
    CutOff,
    /// A writer that has only just begun, and has yet to hear from a majority.
    New,
    /// A writer that has heard from a majority lately.
    Confirmed,
}

impl Authority {
    /// A writer that is cut off would only pile up records that the next vote discards.
    pub fn may_append(self) -> bool {
        matches!(self, Authority::New | Authority::Confirmed)
    }
}

#[derive(Default)]
pub(super) struct Readers {
    /// Those for whom the log has nothing yet.
    waiting: BTreeMap<Caller, Reader>,
}

struct Reader {
    wants: Wants,
    /// Nothing before this offset was for it.
    next: Offset,
    /// The offset and stamp of the last record that was scanned for it.
    last: Option<(Offset, Timestamp)>,
    until_ms: u64,
}

enum Wants {
    Frame { from: Offset, covers: Arc<Interest> },
    Page(StreamName),
}

/// Committed records from the one that holds `from`. There are none only at the end of a writer's log.
pub(super) fn scan(
    replica: &mut Replica,
    from: Offset,
    authority: Authority,
) -> Result<Vec<Arc<Record>>, CallError> {
    let readable = replica.readable();
    let records = replica.log.read(from..readable.end, SCAN_BYTES)?;
    if authority != Authority::Follower && from < readable.start {
        Err(Denial::Trimmed { start: readable.start }.into())
    } else if !records.is_empty() || (authority.may_append() && from >= readable.end) {
        Ok(records)
    } else {
        Err(Denial::Retry.into())
    }
}

fn info(replica: &Replica, authority: Authority, pinned_by: Option<Pin>) -> Result<FeedInfo, Denial> {
    let (commit, revision) = (replica.ledger().end(), replica.ledger().registry().revision());
    let info = FeedInfo { start: replica.start(), commit, revision, pinned_by };
    (authority == Authority::Confirmed).then_some(info).ok_or(Denial::Retry)
}

impl Readers {
    pub fn serve(
        &mut self,
        cx: &mut Context,
        caller: Caller,
        call: Call,
        authority: Authority,
        pinned_by: Option<Pin>,
        router: &Router,
    ) -> Result<(), CallError> {
        let (replica, now_ms) = (&mut cx.replica, cx.now.ms);
        let reader = |wants, next, wait_ms: u32| Reader {
            wants,
            next,
            last: None,
            until_ms: now_ms + u64::from(wait_ms.min(MAX_WAIT_MS)),
        };
        let answer = match call {
            Call::Pull { from, interest, wait_ms } => {
                let covers = interest.unwrap_or_else(|| router.interest(caller.peer, cx.feed));
                return self.read(
                    cx,
                    caller,
                    reader(Wants::Frame { from, covers }, from, wait_ms),
                    authority,
                );
            }
            Call::Read { stream, from, wait_ms } => {
                let from = match from {
                    ReadFrom::Start => replica.start(),
                    ReadFrom::At(offset) => offset,
                    ReadFrom::End => replica.readable_end(),
                };
                return self.read(cx, caller, reader(Wants::Page(stream), from, wait_ms), authority);
            }
            Call::States(units) => states::latest(replica, &units)?,
            Call::StatePart(offset) => states::part(replica, offset)?,
            Call::Records(from) => Answer::Records(scan(replica, from, authority)?),
            Call::Inspect => Answer::Inspected(info(replica, authority, pinned_by)?),
            Call::Sizes => info(replica, authority, pinned_by).map(|_| states::sizes(replica, None))?,
            Call::SizesOf(units) => {
                info(replica, authority, pinned_by).map(|_| states::sizes(replica, Some(&units)))?
            }
            Call::Ledger => ledger_pages::for_backup(replica, None, info(replica, authority, pinned_by)?)?,
            Call::LedgerPage(at) => {
                ledger_pages::for_backup(replica, Some(at), info(replica, authority, pinned_by)?)?
            }
            Call::Append { .. }
            | Call::Report { .. }
            | Call::Settle(_)
            | Call::Forget(_)
            | Call::Pause { .. }
            | Call::Open(_)
            | Call::Relay(_) => return Err(Denial::Malformed.into()),
        };
        cx.answer(caller, Ok(answer));
        Ok(())
    }

    /// Answers the reader, or lets it wait if there is nothing for it yet.
    fn read(
        &mut self,
        cx: &mut Context,
        caller: Caller,
        mut reader: Reader,
        authority: Authority,
    ) -> Result<(), CallError> {
        let from = reader.next;
        let records = scan(&mut cx.replica, from, authority)?;
        reader.next = records.last().map_or(from, |record| record.end());
        reader.last = records.last().map(|record| (record.offset, record.stamp)).or(reader.last);
        let may_wait = authority != Authority::Follower
            && reader.next >= cx.replica.readable_end()
            && cx.now.ms < reader.until_ms
            && self.waiting.len() < MAX_WAITING;
        let answer = match &reader.wants {
            Wants::Frame { from, covers } => {
                let mut entries: Vec<_> =
                    records.iter().filter_map(|record| route::entry(record, covers)).collect();
                let is_due = !entries.is_empty() || !may_wait;
                // Time moves with every record, sent or not.
                if let Some((offset, stamp)) = reader.last
                    && entries.last().is_none_or(|entry| entry.stamp < stamp)
                {
                    entries.push(Entry { offset, stamp, kind: EntryKind::Tick });
                }
                let (from, to, covers) = (*from, reader.next, covers.clone());
                let (commit, fresh) = (cx.replica.commit(), authority == Authority::Confirmed);
                is_due.then_some(Answer::Frame(Frame { from, to, covers, entries, commit, fresh }))
            }
            Wants::Page(stream) => {
                let slices: Vec<_> =
                    records.iter().flat_map(|record| route::slices(record, stream, from)).collect();
                (!slices.is_empty() || !may_wait).then_some(Answer::Page(Page { slices, next: reader.next }))
            }
        };
        match answer {
            Some(answer) => cx.answer(caller, Ok(answer)),
            None => _ = self.waiting.insert(caller, reader),
        }
        Ok(())
    }

    /// Looks again at the readers for whom there are new records, or whose wait is over.
    pub fn wake(&mut self, cx: &mut Context, authority: Authority) -> io::Result<()> {
        let (end, now_ms) = (cx.replica.readable_end(), cx.now.ms);
        let is_due = |reader: &Reader| {
            reader.next < end || now_ms >= reader.until_ms || authority == Authority::Follower
        };
        for (caller, reader) in self.waiting.extract_if(.., |_, reader| is_due(reader)).collect::<Vec<_>>() {
            match self.read(cx, caller, reader, authority) {
                Ok(()) => {}
                Err(CallError::Denied(denial)) => cx.answer(caller, Err(denial)),
                Err(CallError::Disk(error)) => return Err(error),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::feed::testing::{answers, caller, commit_all, context, fill};

    fn read(readers: &mut Readers, cx: &mut Context, from: Offset, authority: Authority) -> Option<Denial> {
        let call = Call::Read { stream: StreamName::shared("S"), from: ReadFrom::At(from), wait_ms: 1_000 };
        match readers.serve(cx, caller(1), call, authority, None, &Router::default()) {
            Ok(()) => None,
            Err(CallError::Denied(denial)) => Some(denial),
            Err(CallError::Disk(error)) => panic!("{error}"),
        }
    }

    #[test]
    fn a_reader_of_a_quiet_stream_waits_and_is_then_told_how_far_it_has_got() {
        let (mut cx, mut readers) = (context(1), Readers::default());
        assert_eq!(read(&mut readers, &mut cx, 0, Authority::Confirmed), None);
        fill(&mut cx, 3);
        commit_all(&mut cx);
        fill(&mut cx, 2);
        readers.wake(&mut cx, Authority::Confirmed).unwrap();
        assert_eq!(answers(&mut cx), []);
        cx.now.ms += 1_000;
        readers.wake(&mut cx, Authority::Confirmed).unwrap();
        assert_eq!(answers(&mut cx), [(1, Ok(Answer::Page(Page { slices: Vec::new(), next: 3 })))]);
    }

    #[test]
    fn only_a_writer_with_a_majority_says_that_there_is_no_more() {
        let (mut cx, mut readers) = (context(1), Readers::default());
        for authority in [Authority::Follower, Authority::CutOff] {
            assert_eq!(read(&mut readers, &mut cx, 0, authority), Some(Denial::Retry));
        }
        assert_eq!(read(&mut readers, &mut cx, 0, Authority::Confirmed), None);
        readers.wake(&mut cx, Authority::Follower).unwrap();
        assert_eq!(answers(&mut cx), [(1, Err(Denial::Retry))]);
    }

    #[test]
    fn only_the_writer_says_that_records_are_trimmed() {
        let (mut cx, mut readers) = (context(1), Readers::default());
        fill(&mut cx, 30);
        commit_all(&mut cx);
        cx.replica.trim(30, 0).unwrap();
        let start = cx.replica.start();
        assert_eq!(read(&mut readers, &mut cx, 0, Authority::Follower), Some(Denial::Retry));
        assert_eq!(read(&mut readers, &mut cx, 0, Authority::Confirmed), Some(Denial::Trimmed { start }));
    }
}
