use std::fmt::Write;

use fastrand::Rng;

use super::*;
use crate::crdt::{Edit, Version};
use crate::log::*;
use dunlin_protocol::*;

const CLUSTER: ClusterId = ClusterId(9);
const PEER: PeerId = PeerId(1);
const UNIT: UnitId = UnitId(2);

fn schema() -> Arc<Schema> {
    use Type::*;
    let attributes =
        [("b", Bool), ("i", Int), ("l", Long), ("f", Float), ("d", Double), ("s", String), ("o", Object)];
    let home = Home { feed: "f".into(), spread: Some(Spread { key_column: 1, feeds: 2 }) };
    Arc::new(Schema { home: Some(Arc::new(home)), ..Schema::new(StreamName::of_app("a", "S"), &attributes) })
}

fn events() -> Events {
    let set = Value::Set([Scalar::Null, Scalar::Int(1), Scalar::String("m".into())].into());
    let row = [
        Value::Bool(true),
        Value::Int(-1),
        Value::Long(2),
        Value::Float(0.5),
        Value::Double(1.5),
        "é".into(),
        set,
    ];
    let mut builder = EventsBuilder::default();
    builder.push(&schema(), 7, &row.map(Cell::from)).unwrap();
    builder.push(&schema(), 8, &[const { Cell::Value(Value::Null) }; 7]).unwrap();
    builder.finish()
}

fn spec() -> Arc<UnitSpec> {
    Arc::new(UnitSpec {
        queries: vec!["q".into()],
        body: "from S".into(),
        fingerprint: 3,
        reads: vec![StreamUse {
            stream: "S".into(),
            columns: ColumnSet::NONE.with(1),
            clock_only: false,
            key_column: Some(1),
        }],
        writes: vec!["T".into()],
        needs_ticks: true,
        cost: 2.5,
        query_type: QueryType { complexity: 1, width: 2 },
        feed: FeedId::MAIN,
        shard: Some(Shard { index: 1, count: 3 }),
        copy: Some(1),
        part: Some(Box::new(Part { number: 0, count: 2, places: vec![4] })),
    })
}

/// One of every variant of every message and record.
#[rustfmt::skip]
fn samples() -> Vec<Message> {
    let (mark, units) = (ResultMark { count: 1, hash: 5 }, RangeSet::from_iter([2, 3]));
    let (version, claim) = (Version { counter: 1, peer: PEER }, Claim { epoch: 4, owner: PEER });
    let input = InputBatch { producer: Producer { name: "p".into(), sequence: 1 }, events: events() };
    let source = Source { unit: UNIT, app: "a".into(), query: "q".into() };
    let runs = vec![Run { unit: UNIT, from: ResultMark::default(), to: mark }];
    let results = Arc::new(Results { events: events(), sources: vec![source.clone()], event_sources: vec![0, 0], runs });
    let changed = [State::Whole(vec![1].into()), State::Parts(vec![6])].map(|state| UnitState { unit: UNIT, mark, state, memory_bytes: 9 });
    let checkpoint = Arc::new(Checkpoint { through: 6, changed: changed.into(), idle: vec![(4, units.clone())] });
    let part = Arc::new(serde_bytes::ByteBuf::from([1, 2]));
    let feed = FeedId::of("f");
    let other_feeds = OtherFeeds { revision: 2, feeds: [(feed, "f".into())].into(), edit: Edit { version, definition: None, options: Default::default() } };
    let opening = Opening { name: "f".into(), cluster: CLUSTER, first: Segment::new(0, PEER, vec![PEER]) };
    let relayed = Arc::new(Relayed { from: feed, place: (7, 3), results: Results::default() });
    let change = AppChange {
        app: "a".into(), version, receiver: PEER, prelude: "define".into(), streams: vec![schema()],
        stops: vec![UNIT], first_unit: UnitId(0), starts: vec![spec()], backdated: Some((1, 6)), other_feeds: Some(Arc::new(other_feeds)), additions: Box::default(),
    };
    let controls = [
        Control::Change(change), Control::Refused { app: "b".into(), version, reason: "no".into() },
        Control::GaveUp { unit: UnitId(0), reason: "big".into() }, Control::Finished(vec![UNIT]), Control::Forgot(PEER),
        Control::Pause { units: vec![UNIT], paused: true }, Control::Opened(opening.clone()),
        Control::Failed { unit: UNIT, cause: "big".into() }, Control::Protocol(2),
        Control::Terms(Terms { limits: QueryLimits { state_bytes: 1, work_per_event: 2, results_per_event: 3 }, semantics: 2 }),
    ];
    let bodies = [
        Body::Tick, Body::Input(input.clone()), Body::Results(results.clone()), Body::Checkpoint(checkpoint.clone()),
        Body::StatePart(part.clone()), Body::Barrier, Body::Progress { through: 6, units: units.clone() },
        Body::Relayed(relayed.clone()), Body::Delivered { to: feed, through: 3 }, Body::Semantics { units: units.clone(), semantics: 2 },
    ];
    let bodies = bodies.into_iter().chain(controls.map(|control| Body::Control(Arc::new(control))));
    let records: Vec<_> = bodies.map(|body| Arc::new(Record { offset: 3, stamp: 7, body })).collect();
    let mut registry = Registry::default();
    records.iter().for_each(|record| _ = registry.apply(record));
    let mut interest = Interest::default();
    interest.add(&spec());
    let (interest, stream) = (Arc::new(interest), StreamName::shared("S"));
    let definition = AppDefinition {
        text: "t".into(), prelude: "p".into(), streams: vec![schema()], unspooled: vec!["S".into()], units: vec![spec()],
    };
    let (ballot, segment) = (Ballot { round: 2, peer: PEER }, Segment { lost: Some(vec![PeerId(8)]), ..Segment::new(3, PEER, vec![PEER]) });
    let kinds = [EntryKind::Tick, EntryKind::Events { events: events(), origins: vec![UNIT] }, EntryKind::Stop(vec![UNIT]), EntryKind::Barrier];
    let entries = kinds.map(|kind| Entry { offset: 3, stamp: 7, kind }).into();
    let batch = events().batches()[0].project(ColumnSet::NONE);
    let slice = Slice { batch, offsets: vec![3, 4], sources: vec![source], row_sources: vec![0, 0] };
    let info = FeedInfo { start: 1, commit: 2, revision: 3, pinned_by: Some(Pin::Checkpoint(UNIT)) };

    let keepers = [
        Keeper::WantSegments, Keeper::Segments(vec![segment.clone()]), Keeper::Fetch { from: 3, acknowledge: true },
        Keeper::Fetched(Fetched { from: 3, records: records.clone(), commit: 4 }), Keeper::Reset { start: 3, ledger: vec![1].into() },
        Keeper::Invite, Keeper::Poll { insists: true }, Keeper::Willing, Keeper::Seal(Seal::Prepare(ballot)),
        Keeper::Seal(Seal::Promise { ballot, log_end: 3, accepted: Some((ballot, segment.clone())) }),
        Keeper::Seal(Seal::Accept(ballot, segment)), Keeper::Seal(Seal::Accepted(ballot)), Keeper::Seal(Seal::Outbid(ballot)),
    ];
    let reports = vec![
        Report::Results(results), Report::Checkpoint(checkpoint), Report::StatePart(part.clone()), Report::Progress { through: 6, units: units.clone() },
        Report::Finished(vec![(UNIT, mark)]), Report::Failed { unit: UNIT, resumptions: 1, reason: "big".into() }, Report::Switch(units),
    ];
    let reads = [ReadFrom::Start, ReadFrom::At(3), ReadFrom::End].map(|from| Call::Read { stream: stream.clone(), from, wait_ms: 9 });
    let calls = [
        Call::Append { input, spooled: true }, Call::Report { semantics: 2, reports }, Call::Pull { from: 3, interest: Some(interest.clone()), wait_ms: 9 },
        Call::States(vec![UNIT]), Call::StatePart(6), Call::Settle(None), Call::Inspect, Call::Records(3), Call::Ledger, Call::Forget(PEER),
        Call::Pause { units: vec![UNIT], paused: true, revision: 1 }, Call::Sizes, Call::Open(opening), Call::Relay(vec![relayed]),
    ];
    let answers = [
        Answer::Appended(Some(3)), Answer::Reported(Receipt { parts: vec![6], stale: vec![UNIT], out_of_step: vec![] }),
        Answer::Frame(Frame { from: 3, to: 4, covers: interest, entries, commit: 5, fresh: true }),
        Answer::Page(Page { slices: vec![slice], next: 5 }),
        Answer::States { saved: vec![Saved { unit: UNIT, through: 6, mark, state: None, memory_bytes: 9, semantics: 2, switched_at: 4 }], ended: vec![UNIT] },
        Answer::StatePart(part), Answer::Settled(3), Answer::Inspected(info), Answer::Records(records[..1].into()),
        Answer::Ledger { info: FeedInfo { pinned_by: Some(Pin::Relay(feed)), ..info }, ledger: vec![1].into() }, Answer::Done, Answer::Sizes(vec![(UNIT, 9)]),
    ];
    let denials = [Denial::Retry, Denial::Trimmed { start: 3 }, Denial::Full, Denial::Schema(stream), Denial::OutsideWindow, Denial::Malformed];
    let reasons = [Reason::NewQueries, Reason::Join, Reason::Cpu(0.5), Reason::Memory(0.5), Reason::Operator, Reason::Drain, Reason::Adoption, Reason::Imbalance(0.5), Reason::Packing];
    let moves = reasons.map(|reason| Handover::Moved(MoveNote { ts: 7, from: None, to: PEER, queries: 2, reason }));
    let handovers = [
        Handover::Offer(Offer { id: 1, units: vec![(UNIT, Some(claim))], revisions: vec![(feed, 2)], reason: Reason::Join, cores: 0.5 }),
        Handover::Decline { offer: 1 }, Handover::Move { unit: UNIT, to: PEER }, Handover::Drain,
    ];
    let syncs = [
        RegistrySync::Want { after_revision: 1 }, RegistrySync::Records { after_revision: 1, records: records[..1].into() },
        RegistrySync::Whole(Box::new(registry)),
    ];
    let placements = [Sync::Groups(vec![1]), Sync::Leaves(vec![(1, 2)]), Sync::Holdings(vec![(1, vec![2])]), Sync::Delta(vec![(UNIT, claim)])];

    let mut samples = vec![Message::Catalog(Sync::Delta(vec![("a".into(), AppEntry::default().edited(PEER, None, Some(Arc::new(definition)), crate::crdt::EditOptions::only_from_start(true)))]))];
    samples.extend(placements.map(Message::Placement));
    samples.extend(syncs.map(|sync| Message::Registry { feed, era: 1, sync }));
    samples.extend(keepers.map(|message| Message::Keeper { feed, segments: 2, message }));
    samples.extend(calls.into_iter().chain(reads).map(|call| Message::Call { feed, era: 1, id: 2, call }));
    samples.extend(answers.map(Ok).into_iter().chain(denials.map(Err)).map(|answer| Message::Answer { id: 2, answer }));
    samples.extend(handovers.into_iter().chain(moves).map(Message::Handover));
    let questions = [Topic::Explain, Topic::Lookup("from T".into())].map(|topic| Inquiry::Question { id: 1, unit: UNIT, topic });
    let findings = [Finding::Text("t".into()), Finding::Rows(events().batches()[0].clone()), Finding::Refused("no".into())];
    samples.extend(questions.into_iter().chain(findings.map(|finding| Inquiry::Answer { id: 1, finding })).map(Message::Inquiry));
    let traffic = Traffic { description: "d".into(), has_connected: true, trouble: Some("t".into()), events: 1, events_per_second: 2, faults: 3, lag: 4 };
    samples.push(Message::ConnectorReport(ConnectorReport { connectors: vec![(UNIT, traffic)], rejections: vec![("S".into(), Rejections { rows: 5, last_cause: "c".into() })] }));

    let at = Bookmark { version: 3, position: 4 };
    let page = SnapshotPage { at, next: Some(5), content: vec![1].into() };
    let syncs = [RegistrySync::Page(SnapshotPage { at, next: None, content: Registry::default() }.into()), RegistrySync::WantPage(at)];
    samples.extend(syncs.map(|sync| Message::Registry { feed, era: 1, sync }));
    let keepers = [Keeper::LedgerPage { start: 3, page: page.clone() }, Keeper::WantLedgerPage(at)];
    samples.extend(keepers.map(|message| Message::Keeper { feed, segments: 2, message }));
    samples.extend([Call::LedgerPage(at), Call::FiguresOf([7].into_iter().collect())].map(|call| Message::Call { feed, era: 1, id: 2, call }));
    samples.push(Message::Answer { id: 2, answer: Ok(Answer::LedgerPage { info, page }) });
    let pushed = Pushed { from: 3, records: vec![Arc::new(vec![1].into())], round: 1, commit: 4, synced: 5, fresh: true };
    let keepers = [Keeper::Acknowledge(Acknowledgement { synced: 3, received: 4, missed_in: Some(1) }), Keeper::Pushed(pushed)];
    samples.extend(keepers.map(|message| Message::Keeper { feed, segments: 2, message }));
    let beginnings = [Reading::Frames(None), Reading::Pages(StreamName::shared("S"))].map(|reading| Subscription::Begin { reading, from: 3, wait_ms: 9 });
    let subscriptions = beginnings.into_iter().chain([Subscription::Credit(4), Subscription::End]).map(Call::Subscription);
    let spooled = InputBatch { producer: Producer { name: "p".into(), sequence: 1 }, events: Events::default() };
    let calls = [Call::NextReport { after: 1, semantics: 2, reports: Vec::new() }, Call::AppendSpooled(vec![spooled])];
    samples.extend(calls.into_iter().chain(subscriptions).map(|call| Message::Call { feed, era: 1, id: 2, call }));
    samples.push(Message::Answer { id: 2, answer: Ok(Answer::NextPage { from: 3, page: Page::default() }) });
    let (rows, producer) = (dunlin_protocol::TableRows::new(events().batches()[0].clone()), Producer { name: "p".into(), sequence: 1 });
    let calls = [Call::Load { definition: rows.batch().schema().clone(), rows: rows.clone(), producer: producer.clone() }, Call::Table { name: "T".into(), through: 3 }];
    samples.extend(calls.map(|call| Message::Call { feed, era: 1, id: 2, call }));
    let replaced = Some(crate::log::Loaded { rows: rows.clone(), id: (7, 2), offset: 2, earlier: vec![1] });
    let loads = [crate::log::LoadCause::Request(producer), crate::log::LoadCause::Main((7, 3))].map(|cause| crate::log::Load { rows: rows.clone(), cause, replaced: replaced.clone() });
    let loads = loads.map(|load| Arc::new(Record { offset: 3, stamp: 7, body: Body::Control(Arc::new(Control::Load(load.into()))) }));
    let entries = vec![Entry { offset: 3, stamp: 7, kind: EntryKind::Load(rows.clone()) }];
    let answers = [Answer::Loaded((7, 3)), Answer::Records(loads.into()), Answer::Frame(Frame { from: 3, to: 4, covers: Arc::default(), entries, commit: 5, fresh: true })];
    let versions = [VersionRows::None, VersionRows::Rows(rows), VersionRows::Present(9)].map(|rows| Answer::Table(TableVersion { throughs: 3..=4, rows }));
    samples.extend(answers.into_iter().chain(versions).map(|answer| Message::Answer { id: 2, answer: Ok(answer) }));

    let handover = EntryKind::Handover { stops: vec![UNIT], donors: vec![UNIT], released: vec![(UNIT, "q".into())] };
    let frame = Frame { from: 3, to: 4, covers: Arc::default(), entries: vec![Entry { offset: 3, stamp: 7, kind: handover }], commit: 5, fresh: true };
    let inherited = Record { offset: 3, stamp: 7, body: Body::Control(Arc::new(Control::Inherited(vec![UNIT]))) };
    samples.extend([Answer::Frame(frame), Answer::Records(vec![Arc::new(inherited)])].map(|answer| Message::Answer { id: 2, answer: Ok(answer) }));
    let calls = [Call::LastStates(vec![UNIT]), Call::Report { semantics: 2, reports: vec![Report::LastState(Arc::default())] }, Call::HeirStates(vec![UNIT])];
    samples.extend(calls.map(|call| Message::Call { feed, era: 1, id: 2, call }));
    let figures = super::Figures { memory_bytes: 3, results: 4, unsaved_offsets: 5 };
    samples.push(Message::Answer { id: 2, answer: Ok(Answer::Figures(vec![(UNIT, figures)])) });
    let details = super::Details { events: vec![("S".into(), 3)], results: 4..5 };
    samples.extend([Message::Call { feed, era: 1, id: 2, call: Call::DetailsOf(UNIT) }, Message::Answer { id: 2, answer: Ok(Answer::Details(details)) }]);
    let funnel = Some(super::Funnel { received: Some(9), steps: vec![(8, 1)], selected: 7, results: 6 });
    let finding = Finding::Description(super::Description { text: "t".into(), funnel });
    samples.extend([Inquiry::Question { id: 1, unit: UNIT, topic: Topic::Describe("q".into()) }, Inquiry::Answer { id: 1, finding }].map(Message::Inquiry));
    samples
}

#[test]
fn every_message_keeps_its_bytes() {
    let mut lines = String::new();
    for message in samples() {
        let frame = message.encode(CLUSTER, 2).unwrap();
        assert_eq!(Message::decode(&frame, CLUSTER, Release::THIS), Ok(message));
        frame.iter().for_each(|byte| write!(lines, "{byte:02x}").unwrap());
        lines.push('\n');
    }
    // A new variant adds a line. A line that changes needs a new version of the protocol.
    assert!(lines == include_str!("golden.hex"), "the messages now read:\n{lines}");
}

#[test]
fn a_stranger_is_refused_with_the_cause() {
    let mut frame = Message::Handover(Handover::Drain).encode(CLUSTER, 2).unwrap();
    assert_eq!(Message::decode(&frame, ClusterId(1), Release::THIS), Err(WireError::OtherCluster(CLUSTER)));
    frame[0] = 1;
    assert_eq!(Message::decode(&frame, CLUSTER, Release::THIS), Err(WireError::Version(1, Release::THIS)));
}

#[test]
fn a_mangled_frame_is_refused_or_has_rows_that_can_be_read() {
    let frames: Vec<_> = samples()
        .iter()
        .map(|message| message.encode(CLUSTER, 2).unwrap())
        .filter(|frame| frame.len() > 40)
        .collect();
    let (mut rng, mut rows_read) = (Rng::with_seed(1), 0);
    for _ in 0..100_000 {
        let mut frame = rng.choice(&frames).unwrap().clone();
        for _ in 0..rng.u8(1..4) {
            let at = rng.usize(..frame.len());
            match rng.u8(..4) {
                0 => frame[at] = rng.u8(..),
                1 => frame[at] = rng.u8(..4),
                2 => _ = frame.remove(at),
                _ => _ = frame.splice(at..at, [0xff; 8]),
            }
        }
        let Ok(Message::Keeper { message: Keeper::Fetched(fetched), .. }) =
            Message::decode(&frame, CLUSTER, Release::THIS)
        else {
            continue;
        };
        for events in fetched.records.iter().filter_map(|record| record.events()) {
            assert_eq!(row_hashes(events).len(), events.len());
            rows_read +=
                events.rows().filter(|&(batch, row)| !events.batches()[batch].row(row).is_empty()).count();
        }
    }
    assert!(rows_read > 1_000);
}
