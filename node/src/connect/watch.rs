//! Watches a feed for all of a node's idle sinks at once.
//!
//! A sink that has found nothing to deliver *parks* here. One pull, for their streams without any columns, then stands in
//! for a read by each. It moves them on past the records of other streams, and wakes those for which something has come.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use dunlin_cluster::wire::{Answer, Call, EntryKind, Frame, Interest};
use dunlin_protocol::{ColumnSet, Offset, Schema, StreamName, UnitId};
use tokio::sync::{Notify, oneshot};

use super::stats::lock;
use crate::peer::request::{Reply, Request};
use crate::shell::handle::PeerHandle;

const WAIT_MS: u32 = 2_000;
/// Sinks that park within this time share the next pull.
const GATHER: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct FeedWatch {
    /// As the last [`Duty`](crate::peer::request::Duty) had them.
    pub commit: AtomicU64,
    pub crowd: AtomicU64,
    parked: Mutex<BTreeMap<UnitId, Sleeper>>,
    has_newcomer: Notify,
}

struct Sleeper {
    stream: Arc<Schema>,
    through: Arc<AtomicU64>,
    /// Dropping it wakes the sink.
    alarm: oneshot::Sender<()>,
}

pub(super) struct Parked {
    through: Arc<AtomicU64>,
    pub woken: oneshot::Receiver<()>,
}

impl Parked {
    /// The start of a record, before which nothing more is for this sink.
    pub fn through(&self) -> Offset {
        self.through.load(Ordering::Relaxed)
    }
}

impl FeedWatch {
    /// `stream` must be cluster-wide, and `from` the start of a record.
    pub fn park(&self, unit: UnitId, stream: Arc<Schema>, from: Offset) -> Parked {
        let (through, (alarm, woken)) = (Arc::new(AtomicU64::new(from)), oneshot::channel());
        lock(&self.parked).insert(unit, Sleeper { stream, through: through.clone(), alarm });
        self.has_newcomer.notify_one();
        Parked { through, woken }
    }

    pub async fn run(self: Arc<Self>, peer: PeerHandle) {
        let mut is_catching_up = false;
        loop {
            let pull = async {
                match self.next_pull(if is_catching_up { 0 } else { WAIT_MS }) {
                    Some(request) => Some(peer.ask(request).await),
                    None if is_catching_up => None,
                    None => std::future::pending().await,
                }
            };
            // A pull that does not wait is not interrupted, or a stream of newcomers would hold up all.
            is_catching_up = tokio::select! {
                reply = pull => {
                    match reply {
                        Some(Ok(Reply::Answer(Ok(Answer::Frame(frame))))) => self.follow(&frame),
                        // Each sink meets the trouble itself, and reports it.
                        Some(_) => lock(&self.parked).clear(),
                        None => {}
                    }
                    false
                }
                () = self.has_newcomer.notified(), if !is_catching_up => true,
            };
            if is_catching_up {
                tokio::time::sleep(GATHER).await;
            }
        }
    }

    fn next_pull(&self, wait_ms: u32) -> Option<Request> {
        let (mut parked, mut interest) = (lock(&self.parked), Interest::default());
        parked.retain(|_, sleeper| !sleeper.alarm.is_closed());
        parked.values().for_each(|it| interest.add_read(&it.stream.stream.name, ColumnSet::NONE, None));
        let (from, &unit) =
            parked.iter().map(|(unit, it)| (it.through.load(Ordering::Relaxed), unit)).min()?;
        Some(Request::Call { unit, call: Call::Pull { from, interest: Some(interest.into()), wait_ms } })
    }

    fn follow(&self, frame: &Frame) {
        let mut arrivals = BTreeMap::<&StreamName, Vec<Offset>>::new();
        for entry in &frame.entries {
            if let EntryKind::Events { events, .. } = &entry.kind {
                events
                    .batches()
                    .iter()
                    .for_each(|it| arrivals.entry(&it.schema().stream).or_default().push(entry.offset));
            }
        }
        lock(&self.parked).retain(|_, Sleeper { stream, through, .. }| {
            let from = through.load(Ordering::Relaxed);
            if !(frame.from..frame.to).contains(&from) || frame.covers.of(stream).is_none() {
                return true;
            }
            let first = arrivals.get(&stream.stream).into_iter().flatten().find(|&&offset| offset >= from);
            through.store(first.copied().unwrap_or(frame.to), Ordering::Relaxed);
            first.is_none()
        });
    }
}

#[cfg(test)]
mod tests {
    use dunlin_cluster::wire::Entry;
    use dunlin_protocol::EventsBuilder;
    use tokio::sync::oneshot::error::TryRecvError;

    use super::*;

    #[test]
    fn one_pull_moves_all_sinks_on_and_wakes_only_those_that_have_something_to_deliver() {
        let (watch, schema) =
            (FeedWatch::default(), |name| Arc::new(Schema::new(StreamName::shared(name), &[])));
        let park = |unit, stream, from| watch.park(UnitId(unit), schema(stream), from);
        let mut sinks = vec![park(0, "Quiet", 10), park(1, "Busy", 12), park(2, "Busy", 16)];
        let Some(Request::Call { call: Call::Pull { from, interest: Some(covers), .. }, .. }) =
            watch.next_pull(0)
        else {
            panic!("no pull")
        };
        sinks.extend([park(3, "Late", 10), park(4, "Quiet", 5)]);

        let mut events = EventsBuilder::default();
        events.push(&schema("Busy"), 0, &[]).unwrap();
        let kind = EntryKind::Events { events: events.finish(), origins: Vec::new() };
        let entries = vec![Entry { offset: 15, stamp: 0, kind }];
        watch.follow(&Frame { from, to: 20, covers, entries, commit: 20, fresh: true });
        let seen =
            sinks.iter_mut().map(|it| (it.through(), it.woken.try_recv() == Err(TryRecvError::Closed)));
        assert_eq!(Vec::from_iter(seen), [(20, false), (15, true), (20, false), (10, false), (5, false)]);
    }
}
