//! The calls that read committed records.
//!
//! Any keeper answers what it can from its own log. A reader can wait for more at the writer, and at a keeper that is in
//! step with it. Only the writer speaks for the feed's present start and end.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use dunlin_cluster::log::Record;
use dunlin_cluster::wire::{
    Answer, Call, Denial, Entry, EntryKind, FeedInfo, Frame, Interest, Pin, Reading, Subscription,
};
use dunlin_protocol::{Offset, Page, ReadFrom, StreamName, Timestamp};

use super::context::{CallError, Caller, Context};
use super::replica::Replica;
use super::subscribers::Subscribers;
use super::{ledger_pages, states, tables};
use crate::route;
use crate::router::Router;

const SCAN_BYTES: usize = 1 << 20;
const MAX_WAITING: usize = 4_096;
const MAX_WAIT_MS: u32 = 5_000;

/// How far this peer can speak for the end of the feed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Authority {
    Follower,
    /// A keeper that a confirmed writer has lately told of every commit.
    InStep,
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

    fn is_writer(self) -> bool {
        !matches!(self, Authority::Follower | Authority::InStep)
    }

    fn is_fresh(self) -> bool {
        matches!(self, Authority::InStep | Authority::Confirmed)
    }
}

#[derive(Default)]
pub(super) struct Readers {
    /// Those for whom the log has nothing yet.
    waiting: BTreeMap<Caller, Reader>,
    subscribers: Subscribers,
}

struct Reader {
    wants: Wants,
    from: Offset,
    /// Nothing before this offset was for it.
    next: Offset,
    /// The offset and stamp of the last record that was scanned for it.
    last: Option<(Offset, Timestamp)>,
    until_ms: u64,
}

enum Wants {
    Frame(Arc<Interest>),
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
    if authority.is_writer() && from < readable.start {
        Err(Denial::Trimmed { start: readable.start }.into())
    } else if !records.is_empty()
        || ((authority.may_append() || authority.is_fresh()) && from >= readable.end)
    {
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
        let replica = &mut cx.replica;
        let answer = match call {
            Call::Pull { from, interest, wait_ms } => {
                let reader = self.reader(cx, caller, Reading::Frames(interest), from, wait_ms, router);
                return self.read(cx, caller, reader, authority, router);
            }
            Call::Read { stream, from, wait_ms } => {
                let from = match from {
                    ReadFrom::Start => replica.start(),
                    ReadFrom::At(offset) => offset,
                    ReadFrom::End => replica.readable_end(),
                };
                let reader = self.reader(cx, caller, Reading::Pages(stream), from, wait_ms, router);
                return self.read(cx, caller, reader, authority, router);
            }
            Call::Subscription(Subscription::End) => {
                self.waiting.remove(&caller);
                self.subscribers.end(caller);
                return Ok(());
            }
            Call::Subscription(subscription) => {
                self.subscribers.hear(caller, subscription, cx.now.ms)?;
                let Some(reader) = self.next_reader(cx, caller, router) else { return Ok(()) };
                return self.read(cx, caller, reader, authority, router);
            }
            Call::States(units) => states::own(replica, units)?,
            Call::HeirStates(units) => states::latest(replica, &units)?,
            Call::LastStates(units) => states::last(replica, units)?,
            Call::StatePart(offset) => states::part(replica, offset)?,
            Call::Table { name, through } => tables::version(replica, &name, through)?,
            Call::Records(from) => Answer::Records(scan(replica, from, authority)?),
            Call::Inspect => Answer::Inspected(info(replica, authority, pinned_by)?),
            Call::Sizes => info(replica, authority, pinned_by).map(|_| states::sizes(replica))?,
            Call::FiguresOf(units) => {
                info(replica, authority, pinned_by).map(|_| states::figures(replica, &units))?
            }
            Call::DetailsOf(unit) => {
                let start = info(replica, authority, pinned_by)?.start;
                Answer::Details(replica.ledger().details(unit, start).unwrap_or_default())
            }
            Call::Ledger => ledger_pages::for_backup(replica, None, info(replica, authority, pinned_by)?)?,
            Call::LedgerPage(at) => {
                ledger_pages::for_backup(replica, Some(at), info(replica, authority, pinned_by)?)?
            }
            Call::Append { .. }
            | Call::AppendSpooled(_)
            | Call::Report { .. }
            | Call::NextReport { .. }
            | Call::Settle(_)
            | Call::Forget(_)
            | Call::Pause { .. }
            | Call::Propose { .. }
            | Call::Open(_)
            | Call::Load { .. }
            | Call::Relay(_) => return Err(Denial::Malformed.into()),
        };
        cx.answer(caller, Ok(answer));
        Ok(())
    }

    fn reader(
        &self,
        cx: &Context,
        caller: Caller,
        reading: Reading,
        from: Offset,
        wait_ms: u32,
        router: &Router,
    ) -> Reader {
        let now_ms = cx.now.ms;
        let wants = match reading {
            Reading::Frames(Some(interest)) => Wants::Frame(interest),
            Reading::Frames(None) => Wants::Frame(router.interest(caller.peer, cx.feed)),
            Reading::Pages(stream) => Wants::Page(stream),
        };
        Reader { wants, from, next: from, last: None, until_ms: now_ms + u64::from(wait_ms.min(MAX_WAIT_MS)) }
    }

    /// The one for a subscriber's next answer, if it has credit for that and none is waiting yet.
    fn next_reader(&self, cx: &Context, caller: Caller, router: &Router) -> Option<Reader> {
        let (reading, from, wait_ms) =
            self.subscribers.next(caller).filter(|_| !self.waiting.contains_key(&caller))?;
        Some(self.reader(cx, caller, reading, from, wait_ms, router))
    }

    /// Answers the reader, or lets it wait if there is nothing for it yet. A subscriber is answered again and again.
    fn read(
        &mut self,
        cx: &mut Context,
        caller: Caller,
        mut reader: Reader,
        authority: Authority,
        router: &Router,
    ) -> Result<(), CallError> {
        loop {
            let may_wait = self.waiting.len() < MAX_WAITING;
            let outcome =
                reader.advance(cx, authority, may_wait).inspect_err(|_| self.subscribers.end(caller));
            let Some(answer) = outcome? else {
                self.waiting.insert(caller, reader);
                return Ok(());
            };
            let answer = self.subscribers.note_answer(caller, answer, reader.from..reader.next);
            cx.answer(caller, Ok(answer));
            let is_dry = reader.next == reader.from && !may_wait;
            match self.next_reader(cx, caller, router).filter(|_| !is_dry) {
                Some(next) => reader = next,
                None => return Ok(()),
            }
        }
    }

    /// Looks again at the readers for whom there are new records, or whose wait is over.
    pub fn wake(&mut self, cx: &mut Context, authority: Authority, router: &Router) -> io::Result<()> {
        let (end, now_ms) = (cx.replica.readable_end(), cx.now.ms);
        self.subscribers.expire(now_ms).for_each(|caller| _ = self.waiting.remove(&caller));
        let is_due = |reader: &Reader| {
            reader.next < end || now_ms >= reader.until_ms || authority == Authority::Follower
        };
        for (caller, reader) in self.waiting.extract_if(.., |_, reader| is_due(reader)).collect::<Vec<_>>() {
            match self.read(cx, caller, reader, authority, router) {
                Ok(()) => {}
                Err(CallError::Denied(denial)) => cx.answer(caller, Err(denial)),
                Err(CallError::Disk(error)) => return Err(error),
            }
        }
        Ok(())
    }
}

impl Reader {
    /// Scans on, and returns the answer unless the reader should wait.
    fn advance(
        &mut self,
        cx: &mut Context,
        authority: Authority,
        may_wait: bool,
    ) -> Result<Option<Answer>, CallError> {
        let from = self.next;
        let records = scan(&mut cx.replica, from, authority)?;
        self.next = records.last().map_or(from, |record| record.end());
        self.last = records.last().map(|record| (record.offset, record.stamp)).or(self.last);
        let may_wait = may_wait
            && authority != Authority::Follower
            && self.next >= cx.replica.readable_end()
            && cx.now.ms < self.until_ms;
        Ok(match &self.wants {
            Wants::Frame(covers) => {
                let mut entries: Vec<_> = records
                    .iter()
                    .filter_map(|record| route::entry(record, covers, cx.replica.ledger().registry()))
                    .collect();
                let is_due = !entries.is_empty() || !may_wait;
                // Time moves with every record, sent or not.
                if let Some((offset, stamp)) = self.last
                    && entries.last().is_none_or(|entry| entry.stamp < stamp)
                {
                    entries.push(Entry { offset, stamp, kind: EntryKind::Tick });
                }
                let (from, to, covers) = (self.from, self.next, covers.clone());
                let (commit, fresh) = (cx.replica.commit(), authority.is_fresh());
                is_due.then_some(Answer::Frame(Frame { from, to, covers, entries, commit, fresh }))
            }
            Wants::Page(stream) => {
                let slices: Vec<_> =
                    records.iter().flat_map(|record| route::slices(record, stream, from)).collect();
                (!slices.is_empty() || !may_wait).then_some(Answer::Page(Page { slices, next: self.next }))
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use dunlin_cluster::log::Body;

    use super::*;
    use crate::feed::testing::{answers, append, caller, commit_all, context, fill};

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
        readers.wake(&mut cx, Authority::Confirmed, &Router::default()).unwrap();
        assert_eq!(answers(&mut cx), []);
        cx.now.ms += 1_000;
        readers.wake(&mut cx, Authority::Confirmed, &Router::default()).unwrap();
        assert_eq!(answers(&mut cx), [(1, Ok(Answer::Page(Page { slices: Vec::new(), next: 3 })))]);
    }

    #[test]
    fn only_a_writer_with_a_majority_says_that_there_is_no_more() {
        let (mut cx, mut readers) = (context(1), Readers::default());
        for authority in [Authority::Follower, Authority::CutOff] {
            assert_eq!(read(&mut readers, &mut cx, 0, authority), Some(Denial::Retry));
        }
        assert_eq!(read(&mut readers, &mut cx, 0, Authority::Confirmed), None);
        readers.wake(&mut cx, Authority::Follower, &Router::default()).unwrap();
        assert_eq!(answers(&mut cx), [(1, Err(Denial::Retry))]);
    }

    #[test]
    fn a_subscriber_is_answered_unasked_until_it_ends() {
        let (mut cx, mut readers, table) = (context(1), Readers::default(), Router::default());
        let begin = Subscription::Begin { reading: Reading::Frames(None), from: 0, wait_ms: 500 };
        for (call, expected) in [(begin, vec![(0, 1), (1, 2)]), (Subscription::End, vec![])] {
            readers
                .serve(&mut cx, caller(1), Call::Subscription(call), Authority::Confirmed, None, &table)
                .unwrap();
            for _ in 0..2 {
                append(&mut cx, Body::Barrier);
                commit_all(&mut cx);
                readers.wake(&mut cx, Authority::Confirmed, &table).unwrap();
            }
            let range =
                |(_, answer)| if let Ok(Answer::Frame(it)) = answer { (it.from, it.to) } else { panic!() };
            assert_eq!(answers(&mut cx).into_iter().map(range).collect::<Vec<_>>(), expected);
        }
    }

    #[test]
    fn only_the_writer_says_that_records_are_trimmed() {
        let (mut cx, mut readers) = (context(1), Readers::default());
        fill(&mut cx, 30);
        commit_all(&mut cx);
        cx.replica.trim(30, 0).unwrap();
        let start = cx.replica.start();
        assert_eq!(read(&mut readers, &mut cx, 0, Authority::Follower), Some(Denial::Retry));
        assert_eq!(read(&mut readers, &mut cx, 0, Authority::InStep), Some(Denial::Retry));
        assert_eq!(read(&mut readers, &mut cx, 0, Authority::Confirmed), Some(Denial::Trimmed { start }));
    }
}
