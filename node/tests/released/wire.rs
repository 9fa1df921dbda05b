//! The modules `gossip` and `wire` of `dunlin-protocol`, which are deprecated.

use dunlin_protocol::crdt::{self, AppEntry, Claim};
use dunlin_protocol::gossip::*;
use dunlin_protocol::log::*;
use dunlin_protocol::wire::*;
use serde_bytes::ByteBuf;

use super::*;

structs! {
    Load { cpu: f32, memory: f32, cores: f32 };
    Tally { queries: u32, cost: f64 };
    Inventory { 0: BTreeMap<QueryType, Tally> };
    Digests { catalog: u64, placement: u64 };
    Seat { segments: u64, revision: u64, writes: bool, keeps: bool, filled: bool, full: bool };
    PeerRecord { id: PeerId, generation: u64, name: String, role: Role, address: SocketAddr,
        cluster: Option<ClusterId>, load: Load, demand: f32, events_per_second: f32,
        stillness: Option<Stillness>, inventory: Inventory, digests: Digests, spooled: u64, lag: u64,
        draining: bool, stopping: bool, stuck: bool, seats: BTreeMap<FeedId, Seat> };
    Member { record: PeerRecord, alive: bool };
    Bulletin { connectors: Vec<(UnitId, Traffic)>, rejections: Vec<(Arc<str>, Rejections)> };
    Traffic { description: String, has_connected: bool, trouble: Option<String>, events: u64,
        events_per_second: u64, faults: u64, lag: u64 };
    Rejections { rows: u64, last_cause: String };
    Receipt { parts: Vec<Offset>, stale: Vec<UnitId>, astray: Vec<UnitId> };
    Saved { unit: UnitId, through: Offset, mark: Mark, state: Option<State> };
    FeedInfo { start: Offset, commit: Offset, revision: u64, pinned_by: Option<Pin> };
    Offer { id: u64, units: Vec<(UnitId, Option<Claim>)>, revisions: Vec<(FeedId, u64)>, reason: Reason,
        cores: f32 };
    MoveNote { ts: Timestamp, from: Option<PeerId>, to: PeerId, queries: u32, reason: Reason };
    Fetched { from: Offset, records: Vec<Arc<Record>>, commit: Offset };
    Ballot { round: u64, peer: PeerId };
    Wanted { columns: ColumnSet, shards: Option<BTreeSet<(u16, Shard)>> };
    Frame { from: Offset, to: Offset, covers: Arc<Interest>, entries: Vec<Entry>, commit: Offset,
        fresh: bool };
    Entry { offset: Offset, stamp: Timestamp, kind: EntryKind };
}

enums! {
    Role => Node, Dispatcher;
    Stillness => AllBusy, Indivisible;
    Call => Append { input: Input, spooled: bool }, Report { 0: Vec<Report> },
        Pull { from: Offset, interest: Option<Arc<Interest>>, wait_ms: u32 },
        Read { stream: StreamName, from: ReadFrom, wait_ms: u32 }, States { 0: Vec<UnitId> },
        StatePart { 0: Offset }, Settle, Inspect, Records { 0: Offset }, Ledger, Forget { 0: PeerId },
        Pause { units: Vec<UnitId>, paused: bool, revision: u64 }, Sizes, Open { 0: Opening },
        Relay { 0: Vec<Arc<Relayed>> };
    Report => Results { 0: Arc<Results> }, Checkpoint { 0: Arc<Checkpoint> }, StatePart { 0: Arc<ByteBuf> },
        Progress { through: Offset, units: RangeSet }, Finished { 0: Vec<(UnitId, Mark)> },
        Failed { unit: UnitId, reason: String };
    Answer => Appended { 0: Option<Offset> }, Reported { 0: Receipt }, Frame { 0: Frame }, Page { 0: Page },
        States { saved: Vec<Saved>, ended: Vec<UnitId> }, StatePart { 0: Arc<ByteBuf> },
        Settled { 0: Offset }, Inspected { 0: FeedInfo }, Records { 0: Vec<Arc<Record>> },
        Ledger { info: FeedInfo, ledger: ByteBuf }, Done, Sizes { 0: Vec<(UnitId, u64)> };
    Pin => Checkpoint { 0: UnitId }, Owed { 0: FeedId };
    Denial => Retry, Trimmed { start: Offset }, Full, Schema { 0: StreamName }, OutsideWindow, Malformed;
    Handover => Offer { 0: Offer }, Decline { offer: u64 }, Moved { 0: MoveNote },
        Move { unit: UnitId, to: PeerId }, Drain;
    Reason => NewQueries, Join, Cpu { 0: f32 }, Memory { 0: f32 }, Operator, Drain, Adoption,
        Imbalance { 0: f32 }, Packing;
    Inquiry => Question { id: u64, unit: UnitId, topic: Topic }, Answer { id: u64, finding: Finding };
    Topic => Explain, Lookup { 0: String };
    Finding => Text { 0: String }, Rows { 0: Batch }, Refused { 0: String };
    Keeper => WantSegments, Segments { 0: Vec<Segment> }, Fetch { from: Offset, vouch: bool },
        Fetched { 0: Fetched }, Reset { start: Offset, ledger: ByteBuf }, Invite, Poll { insists: bool },
        Willing, Seal { 0: Seal };
    Seal => Prepare { 0: Ballot },
        Promise { ballot: Ballot, log_end: Offset, accepted: Option<(Ballot, Segment)> },
        Accept { 0: Ballot, 1: Segment }, Accepted { 0: Ballot }, Outbid { 0: Ballot };
    Message => Catalog { 0: crdt::Sync<Arc<str>, AppEntry> }, Placement { 0: crdt::Sync<UnitId, Claim> },
        Registry { feed: FeedId, era: u64, sync: RegistrySync },
        Keeper { feed: FeedId, segments: u64, message: Keeper },
        Call { feed: FeedId, era: u64, id: u64, call: Call },
        Answer { id: u64, answer: Result<Answer, Denial> }, Handover { 0: Handover }, Inquiry { 0: Inquiry },
        Bulletin { 0: Bulletin };
    RegistrySync => Want { after_revision: u64 }, Records { after_revision: u64, records: Vec<Arc<Record>> },
        Whole { 0: Box<Registry> };
    WireError => Version { 0: u8 }, OtherCluster { 0: ClusterId }, Malformed { 0: postcard::Error };
    EntryKind => Tick, Events { events: Events, origins: Vec<UnitId> }, Stop { 0: Vec<UnitId> }, Barrier;
}

functions! {
    Inventory::add(&mut Inventory, QueryType, u32, f64) -> ();
    Inventory::queries(&Inventory) -> u32;
    Inventory::cost(&Inventory) -> f64;
    Inventory::queries_of(&Inventory, QueryType) -> u32;
    PeerRecord::new(PeerId, String, SocketAddr) -> PeerRecord;
    PeerRecord::seat(&PeerRecord, FeedId) -> Seat;
    PeerRecord::count_seats(&PeerRecord, fn(&Seat) -> bool) -> usize;
    PeerRecord::is_leaving(&PeerRecord) -> bool;
    Message::encode(&Message, ClusterId) -> Result<Vec<u8>, WireError>;
    Message::decode(&[u8], ClusterId) -> Result<Message, WireError>;
    Interest::add(&mut Interest, &UnitSpec) -> ();
    Interest::merge(&mut Interest, &Interest) -> ();
    Interest::covers(&Interest, &Interest) -> bool;
    Interest::of(&Interest, &Schema) -> Option<&Wanted>;
}

traits! {
    Role, Stillness, FeedInfo, Pin => [Copy + Debug + Eq + Serialize + DeserializeOwned];
    Load, Tally => [Copy + Debug + Default + PartialEq + Serialize + DeserializeOwned];
    Inventory, Bulletin, Traffic, Receipt => [Clone + Debug + Default + PartialEq + Serialize +
        DeserializeOwned];
    Digests, Seat => [Copy + Debug + Default + Eq + Serialize + DeserializeOwned];
    PeerRecord, Call, Report, Answer, Saved, Handover, Offer, MoveNote, Inquiry, Topic, Finding, Keeper,
        Fetched, Message, RegistrySync, Frame, Entry, EntryKind => [Clone + Debug + PartialEq + Serialize +
        DeserializeOwned];
    Member => [Clone + Debug + PartialEq];
    Rejections => [Clone + Debug + Default + Eq + Serialize + DeserializeOwned];
    Denial => [Clone + Debug + Eq + Serialize + DeserializeOwned];
    Reason => [Copy + Debug + PartialEq + Serialize + DeserializeOwned + Display];
    Ballot => [Copy + Debug + Ord + Hash + Serialize + DeserializeOwned];
    Seal => [Clone + Debug + Ord + Hash + Serialize + DeserializeOwned];
    WireError => [Eq + Error];
    Interest => [Clone + Debug + Default + Ord + Serialize + DeserializeOwned];
    Wanted => [Clone + Debug + Ord + Serialize + DeserializeOwned];
}

functions! {
    identity(Members) -> BTreeMap<PeerId, Member>;
}

traits! {
    WireError => [From<postcard::Error>];
}

#[test]
fn a_message_is_encoded_as_it_was() {
    let (message, cluster) = (Message::Handover(Handover::Drain), ClusterId(7));
    let frame = message.encode(cluster).unwrap();
    assert_eq!(frame, [WIRE_VERSION, 7, 6, 4]);
    assert_eq!(Message::decode(&frame, cluster), Ok(message));
}
