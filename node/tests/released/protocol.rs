//! The top level of `dunlin-protocol`.

use super::*;

structs! {
    AppDefinition { text: String, prelude: Arc<str>, streams: Vec<Arc<Schema>>, unspooled: Vec<Arc<str>>,
        units: Vec<Arc<UnitSpec>> };
    UnitSpec { queries: Vec<Arc<str>>, body: String, fingerprint: u128, reads: Vec<StreamUse>,
        writes: Vec<Arc<str>>, needs_ticks: bool, cost: f64, query_type: QueryType, feed: FeedId,
        shard: Option<Shard>, copy: Option<u16>, part: Option<Box<Part>> };
    Part { number: u16, count: u16, places: Vec<u32> };
    StreamUse { stream: Arc<str>, columns: ColumnSet, clock_only: bool, key_column: Option<u16> };
    QueryType { complexity: u8, width: u8 };
    Column { values: Values, nulls: Vec<bool> };
    Home { feed: Arc<str>, spread: Option<Spread> };
    Spread { key_column: u16, feeds: u8 };
    PeerId { 0: u64 };
    ClusterId { 0: u64 };
    UnitId { 0: u64 };
    Source { unit: UnitId, app: Arc<str>, query: Arc<str> };
    Slice { batch: Batch, offsets: Vec<Offset>, sources: Vec<Source>, row_sources: Vec<u32> };
    Page { slices: Vec<Slice>, next: Offset };
    Attribute { name: Arc<str>, ty: Type };
    StreamName { app: Option<Arc<str>>, name: Arc<str> };
    Schema { stream: StreamName, attributes: Vec<Attribute>, home: Option<Arc<Home>> };
    Shard { index: u16, count: u16 };
}

enums! {
    Cell<'static> => Text { 0: &'static str }, Value { 0: Value };
    Values => Absent, Bool { 0: Vec<bool> }, Int { 0: Vec<i32> }, Long { 0: Vec<i64> }, Float { 0: Vec<f32> },
        Double { 0: Vec<f64> }, String { codes: Vec<u32>, dictionary: Arc<Dictionary> },
        Object { 0: Vec<Value> };
    ReadFrom => Start, At { 0: Offset }, End;
    Type => Bool, Int, Long, Float, Double, String, Object;
    Value => Null, Bool { 0: bool }, Int { 0: i32 }, Long { 0: i64 }, Float { 0: f32 }, Double { 0: f64 },
        String { 0: Arc<str> }, Set { 0: Arc<[Scalar]> };
    Scalar => Null, Bool { 0: bool }, Int { 0: i32 }, Long { 0: i64 }, Float { 0: f32 }, Double { 0: f64 },
        String { 0: Arc<str> };
}

functions! {
    AppDefinition::further_feeds(&AppDefinition) -> BTreeSet<Arc<str>>;
    UnitSpec::is_connector(&UnitSpec) -> bool;
    UnitSpec::query_at(&UnitSpec, u32) -> Option<&Arc<str>>;
    UnitSpec::is_piece(&UnitSpec) -> bool;
    Batch::new(Arc<Schema>, Vec<Timestamp>, Vec<Column>) -> Result<Batch, MalformedBatch>;
    Batch::schema(&Batch) -> &Arc<Schema>;
    Batch::with_schema(&Batch, Arc<Schema>) -> Result<Batch, MalformedBatch>;
    Batch::ts(&Batch) -> &[Timestamp];
    Batch::columns(&Batch) -> &[Arc<Column>];
    Batch::len(&Batch) -> usize;
    Batch::is_empty(&Batch) -> bool;
    Batch::row(&Batch, usize) -> Vec<Value>;
    Batch::take(&Batch, &[u32]) -> Batch;
    Batch::project(&Batch, ColumnSet) -> Batch;
    Batch::size_bytes(&Batch) -> usize;
    Events::new(Vec<Batch>, Vec<u32>) -> Result<Events, MalformedBatch>;
    Events::batches(&Events) -> &[Batch];
    Events::order(&Events) -> &[u32];
    Events::len(&Events) -> usize;
    Events::is_empty(&Events) -> bool;
    Events::size_bytes(&Events) -> usize;
    Events::filter(&Events, fn(usize) -> bool) -> Events;
    Events::project(&Events, fn(&Schema) -> Option<ColumnSet>) -> Events;
    Events::pick_batches(&Events, fn(&Batch) -> Option<Batch>) -> Events;
    Events::fill_times(&mut Events, Timestamp) -> ();
    EventsBuilder::push(&mut EventsBuilder, &Arc<Schema>, Timestamp, &[Cell<'_>]) -> Result<(),
        MalformedBatch>;
    EventsBuilder::len(&EventsBuilder) -> usize;
    EventsBuilder::is_empty(&EventsBuilder) -> bool;
    EventsBuilder::finish(&mut EventsBuilder) -> Events;
    Events::pieces(&Events, usize, usize) -> Vec<Events>;
    Events::chunks(&Events, usize) -> Vec<Events>;
    Dictionary::push(&mut Dictionary, &str) -> u32;
    Dictionary::get(&Dictionary, u32) -> &str;
    Dictionary::len(&Dictionary) -> usize;
    Dictionary::is_empty(&Dictionary) -> bool;
    Dictionary::text_bytes(&Dictionary) -> usize;
    Column::is_null(&Column, usize) -> bool;
    Column::value(&Column, usize) -> Value;
    Column::take(&Column, &[u32]) -> Column;
    Column::size_bytes(&Column) -> usize;
    FeedId::of(&str) -> FeedId;
    FeedId::is_name(&str) -> bool;
    FeedId::first_unit(FeedId) -> UnitId;
    UnitId::feed(UnitId) -> FeedId;
    Schema::spread(&Schema) -> Option<Spread>;
    Schema::feeds(&Schema) -> Vec<Arc<str>>;
    Schema::feed(&Schema) -> FeedId;
    Events::by_feed(Events) -> BTreeMap<Arc<str>, Events>;
    Slice::source(&Slice, usize) -> Option<&Source>;
    RangeSet::contains(&RangeSet, u64) -> bool;
    RangeSet::insert(&mut RangeSet, u64) -> ();
    RangeSet::ranges(&RangeSet) -> &[(u64, u64)];
    RangeSet::pop_lowest(&mut RangeSet) -> Option<u64>;
    StreamName::shared(&str) -> StreamName;
    StreamName::of_app(&str, &str) -> StreamName;
    Schema::new(StreamName, &[(&str, Type)]) -> Schema;
    Schema::of(StreamName, Vec<Attribute>) -> Schema;
    Schema::definition(&Schema) -> String;
    Schema::position(&Schema, &str) -> Option<usize>;
    ColumnSet::with(ColumnSet, usize) -> ColumnSet;
    ColumnSet::contains(ColumnSet, usize) -> bool;
    ColumnSet::union(ColumnSet, ColumnSet) -> ColumnSet;
    ColumnSet::covers(ColumnSet, ColumnSet) -> bool;
    Shard::owns(Shard, u64) -> bool;
    Value::key_hash(&Value) -> Option<u64>;
    Column::key_hash(&Column, usize) -> Option<u64>;
}

iterators! {
    UnitSpec::labels(&UnitSpec) -> Iterator<Arc<str>>;
    UnitSpec::kin(&UnitSpec, UnitId) -> Iterator<UnitId>;
    Events::rows(&Events) -> Iterator<(usize, usize)>;
}

traits! {
    AppDefinition, Part, Batch, Values, Column, Slice, Scalar => [Clone + Debug + PartialEq + Serialize +
        DeserializeOwned];
    UnitSpec, StreamUse, Events, Dictionary, Page, Value => [Clone + Debug + Default + PartialEq + Serialize +
        DeserializeOwned];
    QueryType, FeedId, ColumnSet => [Copy + Debug + Default + Ord + Hash + Serialize + DeserializeOwned];
    MalformedBatch => [Clone + Eq + Error];
    Cell<'static> => [Clone + Debug + PartialEq];
    EventsBuilder => [Default];
    Home, Attribute => [Clone + Debug + Eq + Hash + Serialize + DeserializeOwned];
    Spread => [Copy + Debug + Eq + Hash + Serialize + DeserializeOwned];
    PeerId => [Copy + Ord + Hash + Serialize + DeserializeOwned + Debug];
    ClusterId => [Copy + Eq + Serialize + DeserializeOwned + Debug];
    UnitId, Shard => [Copy + Debug + Ord + Hash + Serialize + DeserializeOwned];
    Source => [Clone + Debug + Eq + Serialize + DeserializeOwned];
    ReadFrom => [Copy + Debug + Eq + Serialize + DeserializeOwned];
    RangeSet => [Clone + Debug + Default + Eq + Serialize + DeserializeOwned];
    Type => [Copy + Debug + Ord + Hash + Serialize + DeserializeOwned + Display];
    StreamName => [Clone + Debug + Ord + Hash + Serialize + DeserializeOwned + Display];
    Schema => [Clone + Debug + Eq + Hash + Serialize + DeserializeOwned + Display];
}

functions! {
    hash::bytes(&[u8]) -> u64;
    hash::mix(u64, u64) -> u64;
}

traits! {
    Batch => [TryFrom<(Arc<Schema>, Arc<Vec<Timestamp>>, Vec<Arc<Column>>), Error = MalformedBatch>];
    Events => [From<Batch> + TryFrom<(Vec<Batch>, Vec<u32>), Error = MalformedBatch>];
    Home => [TryFrom<(Arc<str>, Option<Spread>), Error = &'static str>];
    Cell<'static> => [From<Value>];
    Value => [From<Scalar> + From<&'static str>];
    RangeSet => [FromIterator<u64>];
}

const _: (Offset, Timestamp, usize) = (0u64, 0i64, MAX_FEEDS);
const _: (Timestamp, FeedId, &str) = (NO_TIME, FeedId::MAIN, FeedId::MAIN_NAME);
const _: (Column, [ColumnSet; 2]) = (Column::ABSENT, [ColumnSet::NONE, ColumnSet::ALL]);
