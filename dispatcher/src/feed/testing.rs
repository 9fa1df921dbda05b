//! What the tests of a feed's parts share. Peers 1, 2 and 3 are the keepers, and 1 writes.

use std::sync::Arc;

use dunlin_cluster::crdt::{Edit, Version};
use dunlin_cluster::gossip::{Member, Members, PeerRecord};
use dunlin_cluster::log::{Body, InputBatch, Producer, Record, Registry, Segment};
use dunlin_cluster::wire::{Acknowledgement, Answer, Denial, Keeper, Message};
use dunlin_protocol::{AppDefinition, FeedId, Offset, PeerId, RangeSet, UnitSpec};

use super::View;
use super::context::{Caller, Context};
use super::replica::Replica;
use super::writer::Receipt;
use crate::ledger::Ledger;
use crate::{MemoryDisk, Now};

/// About ten records.
pub(super) const FILE_BYTES: u64 = 10_000;

pub(super) fn segment(start: Offset, writer: u64) -> Segment {
    Segment::new(start, PeerId(writer), [1, 2, 3].map(PeerId).into())
}

pub(super) fn context_on(me: u64, disk: &Arc<MemoryDisk>) -> Context {
    let mut replica = Replica::open(disk.clone(), FILE_BYTES).unwrap();
    replica.extend_chain(PeerId(me), vec![segment(0, 1)]).unwrap();
    Context::new(FeedId::MAIN, PeerId(me), replica, Now::default(), me)
}

pub(super) fn context(me: u64) -> Context {
    context_on(me, &Arc::default())
}

pub(super) fn caller(id: u64) -> Caller {
    Caller { peer: PeerId(9), id }
}

/// It takes one offset, and about 1,000 bytes.
pub(super) fn record(offset: Offset) -> Arc<Record> {
    Arc::new(Record { offset, stamp: 0, body: Body::StatePart(Arc::new(vec![0; 970].into())) })
}

/// That of a follower which has synced all that it has.
pub(super) fn receipt(synced: Offset) -> Receipt {
    Receipt::Acknowledgement(Acknowledgement { synced, received: synced, missed_in: None })
}

pub(super) fn input(sequence: u64) -> InputBatch {
    InputBatch { producer: Producer { name: "p".into(), sequence }, events: Default::default() }
}

/// Appends and syncs so many records.
pub(super) fn fill(cx: &mut Context, records: u64) {
    (0..records).for_each(|_| _ = cx.replica.append(record(cx.replica.log.end())).unwrap());
    cx.replica.log.sync().unwrap();
}

pub(super) fn append(cx: &mut Context, body: Body) {
    cx.replica.append(Arc::new(Record { offset: cx.replica.log.end(), stamp: 0, body })).unwrap();
}

pub(super) fn run_jobs(cx: &mut Context) {
    cx.replica.jobs.drain(..).for_each(|job| job.run().unwrap());
}

pub(super) fn commit_all(cx: &mut Context) {
    cx.replica.advance_commit(cx.replica.log.end());
    cx.replica.apply_committed().unwrap();
}

/// Returns the record's offset.
pub(super) fn apply(ledger: &mut Ledger, body: Body) -> Offset {
    let offset = ledger.end();
    ledger.apply(&Record { offset, stamp: 0, body });
    offset
}

/// The record that starts unit 0.
pub(super) fn start_of_a_unit(ledger: &Ledger) -> Body {
    let unit = UnitSpec { queries: vec!["q".into()], body: "from S".into(), ..UnitSpec::default() };
    let definition = AppDefinition {
        text: String::new(),
        prelude: "".into(),
        streams: Vec::new(),
        unspooled: Vec::new(),
        units: vec![Arc::new(unit)],
    };
    let version = Version { counter: 1, peer: PeerId(1) };
    let edit = Edit { version, definition: Some(Arc::new(definition)), options: Default::default() };
    Body::Control(Arc::new(ledger.registry().reconcile(&"a".into(), &edit, FeedId::MAIN).unwrap()))
}

pub(super) fn ledger_with_a_unit() -> Ledger {
    let mut ledger = Ledger::default();
    let start = start_of_a_unit(&ledger);
    apply(&mut ledger, start);
    ledger
}

/// The record which says that unit 0 has read everything before `through`.
pub(super) fn progress(through: Offset) -> Body {
    let mut units = RangeSet::default();
    units.insert(0);
    Body::Progress { through, units }
}

/// The messages to other keepers since the last call, each with its receiver.
pub(super) fn told(cx: &mut Context) -> Vec<(u64, Keeper)> {
    let of_keeper = |(to, message): (PeerId, _)| match message {
        Message::Keeper { message, .. } => (to.0, message),
        other => panic!("{other:?}"),
    };
    cx.take_messages().into_iter().map(of_keeper).collect()
}

/// The answers since the last call, each with the id of its call.
pub(super) fn answers(cx: &mut Context) -> Vec<(u64, Result<Answer, Denial>)> {
    let answer = |(_, message)| match message {
        Message::Answer { id, answer } => (id, answer),
        other => panic!("{other:?}"),
    };
    cx.take_messages().into_iter().map(answer).collect()
}

/// What a [`View`] borrows.
pub(super) struct Gossip {
    members: Members,
    router: crate::Router,
    main: Registry,
}

impl Gossip {
    /// So many living peers, numbered from 1.
    pub fn of(peers: u64) -> Self {
        let member = |id| {
            let record = PeerRecord::new(PeerId(id), format!("n{id}"), ([127, 0, 0, 1], 0).into());
            let record = PeerRecord { cluster_protocol: record.release.newest, ..record };
            (PeerId(id), Member::new(record, true))
        };
        Self {
            members: (1..=peers).map(member).collect(),
            router: crate::Router::default(),
            main: Registry::default(),
        }
    }

    pub fn member(&mut self, id: u64) -> &mut Member {
        self.members.get_mut(&PeerId(id)).unwrap()
    }

    pub fn view(&self) -> View<'_> {
        View { members: &self.members, router: &self.router, page_bytes: None, main: &self.main }
    }
}
