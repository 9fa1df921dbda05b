//! The modules `crdt` and `log` of `dunlin-protocol`, which are deprecated.

use dunlin_protocol::crdt::{self, AppEntry, Catalog, Claim, Edit, Key, Merge, Placement, Table, Version};
use dunlin_protocol::log::*;
use serde_bytes::ByteBuf;

use super::*;

structs! {
    Version { counter: u64, peer: PeerId };
    Edit { version: Version, definition: Option<Arc<AppDefinition>>, from_start: bool };
    Claim { epoch: u64, owner: PeerId };
    Opening { name: Arc<str>, cluster: ClusterId, first: Segment };
    Abroad { revision: u64, feeds: BTreeMap<FeedId, Arc<str>>, edit: Edit };
    Relayed { from: FeedId, place: (Timestamp, Offset), results: Results };
    Record { offset: Offset, stamp: Timestamp, body: Body };
    Producer { name: Arc<str>, sequence: u64 };
    Input { producer: Producer, events: Events };
    AppChange { app: Arc<str>, version: Version, receiver: PeerId, prelude: Arc<str>,
        streams: Vec<Arc<Schema>>, stops: Vec<UnitId>, first_unit: UnitId, starts: Vec<Arc<UnitSpec>>,
        backdated: Option<(Offset, Timestamp)>, abroad: Option<Arc<Abroad>> };
    Checkpoint { through: Offset, changed: Vec<UnitState>, idle: Vec<(Offset, RangeSet)> };
    UnitState { unit: UnitId, mark: Mark, state: State, memory_bytes: u64 };
    AppState { version: Version, refusal: Option<String>, streams: Vec<Arc<Schema>>, units: Vec<UnitId>,
        started: usize, stopped: usize, abroad: Option<Arc<Abroad>> };
    Start { app: Arc<str>, prelude: Arc<str>, receiver: PeerId, from: Offset, stamp: Timestamp };
    Unit { spec: Arc<UnitSpec>, first_offset: Offset, stopped: bool, paused: bool, pause_revision: u64,
        failure: Option<Box<str>> };
    Mark { count: u64, hash: u64 };
    Run { unit: UnitId, from: Mark, to: Mark };
    Results { events: Events, sources: Vec<Source>, event_sources: Vec<u32>, runs: Vec<Run> };
    Segment { start: Offset, writer: PeerId, keepers: Vec<PeerId>, lost: Option<Vec<PeerId>> };
}

enums! {
    crdt::Sync<UnitId, Claim> => Groups { 0: Vec<u64> }, Leaves { 0: Vec<(u16, u64)> },
        Holdings { 0: Vec<(u16, Vec<u64>)> }, Delta { 0: Vec<(UnitId, Claim)> };
    Body => Tick, Input { 0: Input }, Results { 0: Arc<Results> }, Control { 0: Arc<Control> },
        Checkpoint { 0: Arc<Checkpoint> }, StatePart { 0: Arc<ByteBuf> }, Barrier,
        Progress { through: Offset, units: RangeSet }, Relayed { 0: Arc<Relayed> },
        Delivered { to: FeedId, through: Offset };
    Control => Change { 0: AppChange }, Refused { app: Arc<str>, version: Version, reason: String },
        Failed { unit: UnitId, reason: String }, Finished { 0: Vec<UnitId> }, Forgot { 0: PeerId },
        Pause { units: Vec<UnitId>, paused: bool }, Opened { 0: Opening };
    State => Whole { 0: ByteBuf }, Parts { 0: Vec<Offset> };
}

functions! {
    AppEntry::winner(&AppEntry) -> Option<&Edit>;
    AppEntry::losers(&AppEntry) -> &[Edit];
    AppEntry::edited(&AppEntry, PeerId, Option<Version>, Option<Arc<AppDefinition>>, bool) -> AppEntry;
    Claim::after(Option<&Claim>, PeerId) -> Claim;
    Table::get(&Table<UnitId, Claim>, &UnitId) -> Option<&Claim>;
    Table::len(&Table<UnitId, Claim>) -> usize;
    Table::is_empty(&Table<UnitId, Claim>) -> bool;
    Table::digest(&Table<UnitId, Claim>) -> u64;
    Table::merge(&mut Table<UnitId, Claim>, &UnitId, &Claim) -> bool;
    Table::forget(&mut Table<UnitId, Claim>, &UnitId) -> ();
    Table::start_repair(&Table<UnitId, Claim>) -> crdt::Sync<UnitId, Claim>;
    Table::answer(&Table<UnitId, Claim>, &crdt::Sync<UnitId, Claim>) -> Option<crdt::Sync<UnitId, Claim>>;
    Record::end(&Record) -> Offset;
    Record::is_sound(&Record) -> bool;
    Record::events(&Record) -> Option<&Events>;
    Record::results(&Record) -> Option<&Results>;
    Start::of(&Record, &AppChange) -> Start;
    Registry::revision(&Registry) -> u64;
    Registry::app(&Registry, &str) -> Option<&AppState>;
    Registry::unit(&Registry, UnitId) -> Option<&Unit>;
    Registry::live_unit(&Registry, UnitId) -> Option<&Unit>;
    Registry::active_unit(&Registry, UnitId) -> Option<&Unit>;
    Registry::has_ended(&Registry, UnitId) -> bool;
    Registry::start_of(&Registry, &Unit) -> Option<&Arc<Start>>;
    Registry::streams(&Registry) -> &BTreeMap<StreamName, Arc<Schema>>;
    Registry::has_forgotten(&Registry, PeerId) -> bool;
    Registry::needs_ticks(&Registry) -> bool;
    Registry::feeds(&Registry) -> &BTreeMap<FeedId, Opening>;
    Registry::is_pending(&Registry, &str, Version) -> bool;
    Registry::apply(&mut Registry, &Record) -> Vec<UnitId>;
    Registry::depth(&Registry) -> usize;
    Registry::vet(&Registry, &str, &AppDefinition) -> Result<(), String>;
    Registry::further_feeds(&Registry) -> BTreeSet<Arc<str>>;
    Registry::reconcile(&Registry, &Arc<str>, &Edit, FeedId) -> Option<Control>;
    Mark::after(Mark, u64) -> Mark;
    Results::is_sound(&Results) -> bool;
    Results::for_feed(&Results, FeedId) -> Results;
    Segment::new(Offset, PeerId, Vec<PeerId>) -> Segment;
    Segment::majority(&Segment) -> usize;
}

iterators! {
    Table::iter(&Table<UnitId, Claim>) -> Iterator<(&UnitId, &Claim)>;
    Table::leaves(&Table<UnitId, Claim>) -> ExactSizeIterator<(u64, &BTreeMap<UnitId, Claim>)>;
    Abroad::units(&Abroad) -> Iterator<&UnitSpec>;
    Registry::apps(&Registry) -> Iterator<(&Arc<str>, &AppState)>;
    Registry::live_units(&Registry) -> Iterator<(UnitId, &Unit)>;
    Results::units(&Results) -> Iterator<UnitId>;
}

traits! {
    Version, Claim => [Copy + Debug + Ord + Serialize + DeserializeOwned];
    Edit, crdt::Sync<UnitId, Claim>, Opening, Abroad, Relayed, Record, Body, Input, Control, AppChange,
        UnitState, State, AppState, Unit => [Clone + Debug + PartialEq + Serialize + DeserializeOwned];
    AppEntry, Checkpoint, Registry, Results => [Clone + Debug + Default + PartialEq + Serialize +
        DeserializeOwned];
    Table<UnitId, Claim> => [Clone + Debug + PartialEq + Default];
    Producer => [Clone + Debug + Ord + Serialize + DeserializeOwned];
    Start => [Debug + PartialEq + Serialize + DeserializeOwned];
    Mark => [Copy + Debug + Default + Eq + Serialize + DeserializeOwned];
    Run => [Copy + Debug + Eq + Serialize + DeserializeOwned];
    Segment => [Clone + Debug + Ord + Hash + Serialize + DeserializeOwned];
}

functions! {
    row_hashes(&Events) -> Vec<u64>;
    identity(Catalog) -> Table<Arc<str>, AppEntry>;
    identity(Placement) -> Table<UnitId, Claim>;
}

traits! {
    Arc<str>, UnitId => [Key];
    AppEntry, Claim => [Merge];
}

/// A user's own entry, which a new required method would break.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Greatest(u64);

impl Key for Greatest {
    fn stable_hash(&self) -> u64 {
        self.0
    }
}

impl Merge for Greatest {
    fn merge(&mut self, other: &Self) -> bool {
        let before = self.0;
        self.0 = before.max(other.0);
        self.0 != before
    }

    fn stable_hash(&self) -> u64 {
        self.0
    }
}

#[test]
fn a_table_merges_entries_of_a_users_own_type() {
    let mut table = Table::default();
    assert_eq!([2, 1, 3].map(|value| table.merge(&Greatest(0), &Greatest(value))), [true, false, true]);
    assert_eq!(table.get(&Greatest(0)).map(|value| value.0), Some(3));
}
