//! The types that format 1 is the postcard form of. A map is a list of pairs there, and a set or a queue is a list.
//!
//! Those that it takes from [`crate::state`] must be copied here before they change.

use dunlin_plan::Datum;
use dunlin_plan::nested::Tree;
use dunlin_protocol::Timestamp;
use serde::Deserialize;

use crate::rows::{Key, Row};
use crate::state::{Backlog, Binding, Counter, Invariant, LoggedEvent, Rate, Reading, Statistics};

pub(super) type Body = (Option<Reading>, State, Option<Backlog>);

/// A unit ran by one of five physical plans, each with a state of its own.
#[derive(Deserialize)]
pub(super) enum State {
    Projection,
    Tumbling(Tumbling),
    Graph(Graph),
    Aggregation(Aggregation),
    KeyedPattern(KeyedPattern),
}

#[derive(Deserialize)]
pub(super) struct Tumbling {
    pub extent: Extent,
    pub count: usize,
    /// The time of the latest row.
    pub ts: Timestamp,
    pub outputs: Vec<Output>,
}

#[derive(Deserialize)]
pub(super) enum Extent {
    Length { _length: usize },
    Time { _period: i64, end: Option<Timestamp> },
}

#[derive(Deserialize)]
pub(super) enum Output {
    Constant(Datum),
    Column { _column: u16, latest: Datum },
    Total { _aggregator: u8, _column: u16, total: Accumulator },
}

#[derive(Deserialize)]
pub(super) struct Aggregation {
    /// Each key, whether its group is in use, and in a batch the place of its result plus one, or 0.
    pub groups: Vec<(Key, bool, u32)>,
    /// By aggregate, and then by group.
    pub totals: Vec<Vec<Accumulator>>,
    _unused_groups: Vec<u32>,
    /// By row of a sliding window.
    pub entered: Vec<Timestamp>,
    pub row_groups: Vec<u32>,
    /// The distinct arguments, each with the first aggregate that has it.
    pub arguments: Vec<(usize, Vec<Datum>)>,
    /// By aggregate: its argument, unless it only counts.
    pub places: Vec<Option<usize>>,
    _deadline: Timestamp,
    pub batch_count: usize,
    pub batch_end: Option<Timestamp>,
    pub batch_results: Vec<Datum>,
    _credit_bytes: i64,
}

#[derive(Deserialize)]
pub(super) struct KeyedPattern {
    pub words_per_match: u16,
    pub key_register: u16,
    pub words: Vec<u64>,
    /// The values that do not fit a word.
    pub large: Vec<Datum>,
    _within: Option<i64>,
    _sweep_at: Timestamp,
    _credit_bytes: i64,
}

#[derive(Deserialize)]
pub(super) struct Graph {
    /// Empty until it has started. Those of a partition have their states there.
    pub queries: Vec<Option<Query>>,
    _is_swept: Vec<bool>,
    /// Each key with the states of the partition's queries, and the time of its last event.
    pub partitions: Vec<Vec<(Datum, Vec<Query>, Timestamp)>>,
    pub stores: Vec<Store>,
    pub timers: Vec<(Timestamp, Due)>,
    pub timers_set: u64,
    pub draws: u64,
    pub credit_bytes: i64,
}

#[derive(Deserialize)]
pub(super) enum Due {
    Start,
    Window(u32),
    Query { query: u32, number: u64, key: Datum },
    Sweep(u32),
    Purge(u32),
    Trigger(u32),
    Event { number: u64, channel: u32, reader: u32, is_filtered: bool, row: Box<Row> },
}

#[derive(Deserialize)]
pub(super) struct Query {
    pub source: Source,
    pub groups: Groups,
    pub rate: Option<Box<Rate>>,
    /// The deadline of the timer that it waits for.
    pub armed: Timestamp,
}

#[derive(Deserialize)]
pub(super) enum Source {
    Window(Window),
    Join(Box<[Window; 2]>),
    Pattern(Pattern),
    Nested(Box<Nested>),
}

#[derive(Deserialize)]
pub(super) enum Groups {
    None,
    One(Vec<Accumulator>),
    Many(Vec<(Key, Vec<Accumulator>)>),
}

#[derive(Clone, Deserialize)]
pub(super) enum Accumulator {
    Count(i64),
    Whole {
        count: i64,
        sum: i64,
    },
    /// The infinities are the negative and the positive ones, and NaN counts as both.
    Real {
        count: i64,
        sum: f64,
        lost: f64,
        infinities: [i32; 2],
    },
    Deviation {
        count: i64,
        mean: f64,
        squares: f64,
    },
    Best(Datum),
    Contenders(Vec<Datum>),
    Bag(Vec<(Datum, u64)>),
    Truth {
        trues: i64,
        falses: i64,
    },
    Distinct(Vec<(Datum, u64)>),
}

#[derive(Deserialize)]
pub(super) enum Window {
    None,
    Sliding(Queue),
    Batch(Box<Batch>),
    ExternalBatch {
        batch: Box<Batch>,
        end: Option<Timestamp>,
        latest: Timestamp,
        timeout_at: Timestamp,
        early: Queue,
    },
    Expression {
        batch: Box<Batch>,
        first: Option<Box<Row>>,
        totals: Vec<Accumulator>,
    },
    Sort {
        rows: Vec<SortedRow>,
        _arrivals: u64,
    },
    Session {
        sessions: Vec<(SessionPlace, Datum, Queue)>,
        newest: Vec<(Datum, SessionPlace)>,
        _opened: u64,
    },
    Frequent {
        counters: Vec<(Key, Counter)>,
        total: u64,
    },
}

/// The values that it is sorted by, each with its direction, then its number, and its cells.
pub(super) type SortedRow = (Vec<(Datum, bool)>, u64, Box<Row>);

/// When a session expires, and its number.
pub(super) type SessionPlace = (Timestamp, u64);

#[derive(Deserialize)]
pub(super) struct Queue {
    pub width: u32,
    /// The cells before this one have left.
    pub head: usize,
    pub cells: Vec<Datum>,
    _index: Option<Box<(u16, u64, u64, Filed)>>,
}

/// Numbers by a value.
type Filed = Vec<(Datum, Vec<u64>)>;

#[derive(Deserialize)]
pub(super) struct Batch {
    pub held: Queue,
    pub released: Queue,
    _keeps_released: bool,
    _expires: bool,
    pub count: usize,
    pub end: Option<Timestamp>,
}

#[derive(Deserialize)]
pub(super) struct Pattern {
    pub unkeyed: Vec<Partial>,
    pub filed: Option<Box<FiledPartials>>,
    _numbered: u64,
    pub starters: u32,
}

#[derive(Deserialize)]
pub(super) struct FiledPartials {
    pub keyed: Vec<(Datum, Vec<Partial>)>,
    _alarms: Vec<(Timestamp, u64, Option<Datum>)>,
}

#[derive(Deserialize)]
pub(super) struct Partial {
    pub registers: Box<[Datum]>,
    pub started: Timestamp,
    pub number: u64,
    pub step: u8,
    pub open: u8,
    pub done: u16,
    pub failed: u16,
}

#[derive(Deserialize)]
pub(super) struct Nested {
    pub first: u64,
    pub events: Vec<LoggedEvent>,
    _by_variable: Vec<Vec<u64>>,
    pub forgotten: Vec<u64>,
    pub operands: Vec<Vec<u64>>,
    pub plans: Vec<(Tree, Vec<JoinNode>, Vec<Invariant>)>,
    pub waiting: Vec<(Timestamp, Binding)>,
    pub statistics: Statistics,
    pub planned_for: Option<Statistics>,
    pub replans: u64,
}

/// All of it follows from the pattern's events.
#[derive(Deserialize)]
pub(super) struct JoinNode {
    _variables: u32,
    _above: Option<(usize, usize)>,
    _key: Option<(usize, u16)>,
    _is_kept: bool,
    _kept: Filed,
    _conditions: Vec<usize>,
    _orders: Vec<(usize, usize)>,
    _rivals: Vec<(usize, usize)>,
}

#[derive(Deserialize)]
pub(super) enum Store {
    None,
    Table {
        rows: Vec<(u64, Box<Row>)>,
        _inserted: u64,
        _indexes: Vec<TableIndex>,
        _has_primary_key: bool,
    },
    /// With the deadline of the timer that it waits for.
    Window(Window, Timestamp),
    /// For each length of period, the groups by the start of theirs.
    Aggregation {
        periods: Vec<Vec<(Timestamp, Vec<RollupGroup>)>>,
        purged_at: Option<Timestamp>,
    },
}

type TableIndex = (Vec<u16>, Vec<(Key, u64)>);

/// Its key, its totals, and the row with the latest time.
pub(super) type RollupGroup = (Key, Vec<Accumulator>, (Timestamp, Box<Row>));
