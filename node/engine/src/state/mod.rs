//! State in logical terms: what each operator remembers, and nothing of how a physical plan lays that out.
//!
//! Snapshots are made of these types, so a change to one needs a new format. Equal states are equal values here,
//! which is how the engine tells that two operators can become one.

mod backlog;
mod pattern;
mod tally;
mod window;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use dunlin_plan::{Datum, Operator};
use dunlin_protocol::Timestamp;
use serde::{Deserialize, Serialize};

pub(crate) use self::backlog::{Backlog, Chunk, OrderingKey, Watermark};
pub(crate) use self::pattern::{
    Binding, Bound, Events, Invariant, LoggedEvent, Matches, PartialMatch, Planning, Round, Statistics,
};
pub(crate) use self::tally::Tally;
pub(crate) use self::window::{Batch, Columns, Counter, Rows, Session, Suffix, Window};
use crate::exact::{StoredMoments, StoredSum};
use crate::rows::{Key, Row};

/// All that a unit remembers.
#[derive(Debug, Default)]
pub(crate) struct UnitState {
    pub head: Head,
    /// One that is missing is as good as new. Units that share an operator share its state here too.
    pub operators: BTreeMap<Operator, Arc<OperatorState>>,
    /// By query. Those that are missing have counted nothing.
    pub tallies: Vec<Tally>,
}

/// What belongs to no one operator.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Head {
    pub clock: Option<Reading>,
    /// False until its clock has shown a time.
    pub has_started: bool,
    /// How many random values it has drawn, and how many timers it has set.
    pub draws: u64,
    pub timers_set: u64,
    /// The bytes that it may store before its state is measured again.
    pub credit_bytes: i64,
    pub held: Vec<HeldEvent>,
    /// Only a part of a cut unit has one.
    pub backlog: Option<Backlog>,
}

/// All that a clock remembers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Reading {
    /// `NO_TIME` until it has started.
    pub now: Timestamp,
    /// For `idle.time`: the time of arrival up to which silence has been counted.
    pub counted: Timestamp,
}

/// An event that waits for the clock, because the app allows lateness.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct HeldEvent {
    pub until: Timestamp,
    pub number: u64,
    pub channel: u32,
    /// Its place among the channel's readers.
    pub reader: u32,
    /// It has passed the reader's filter, and may lack the columns that only the filter reads. Format 1 has such events.
    pub is_filtered: bool,
    pub row: Box<Row>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct OperatorState {
    /// By the key of the partition, in ascending order. Outside a partition there is one, under null. A partition's
    /// own keys are in the order in which they came.
    pub instances: Vec<(Datum, State)>,
    /// A query's timers are stored with its first source.
    pub timers: Vec<Timer>,
    /// Set on a query's first source if its size is measured separately from its unit's: see [`Head::credit_bytes`].
    pub credit_bytes: Option<i64>,
    /// The attributes that the rows of a window consist of, before their time.
    pub layout: Box<[u16]>,
    /// What a [`Suffix`] is the end of. A snapshot stores it once, however many windows lie in it.
    #[serde(skip)]
    pub columns: Option<Arc<Columns>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Timer {
    pub deadline: Timestamp,
    /// Orders a query's timers of one deadline.
    pub number: u64,
    pub key: Datum,
    pub kind: TimerKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum TimerKind {
    /// Its operator waits for it.
    Armed,
    /// Its operator has set another since, or has been forgotten.
    Superseded,
    /// It frees the memory of old matches.
    Sweep,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum State {
    Window(Window),
    Suffix(Suffix),
    Matches(Matches),
    Events(Box<Events>),
    /// By group, in ascending order. Those over a [`Suffix`] follow from its rows, and only those that outlast the rows
    /// count here.
    Totals(Vec<(Key, Vec<Total>)>),
    /// Each group's result so far, in the order in which they will be given.
    Selection(Vec<(Key, Box<Row>)>),
    Rate(Box<Rate>),
    /// A key of a partition, with the time of its last event.
    Key(Timestamp),
    /// In the order of insertion.
    Table(Rows),
    Rollup(Rollup),
    /// With `after match skip`, a nested pattern also knows the last event of each key's latest match, by its number.
    EventsAndEnds(Box<Events>, Vec<(Key, u64)>),
}

/// What one aggregate knows of one group.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Total {
    Count(i64),
    Whole {
        count: i64,
        sum: i64,
    },
    Real(StoredSum),
    Moments(StoredMoments),
    Best(Datum),
    /// The values that may yet become the best, oldest and best first.
    Contenders(Vec<Datum>),
    /// Values in ascending order, each with how often it is there.
    Bag(Vec<(Datum, u64)>),
    Truth {
        trues: i64,
        falses: i64,
    },
    /// Oldest first: those that can still matter.
    Values(Vec<Datum>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Rate {
    /// The results since the last were released.
    pub count: u32,
    /// For `first`, by group: how many rows have come, or when one was last let through.
    pub marks: Vec<(Key, i64)>,
    pub rows: Vec<(Key, Box<Row>)>,
    pub latest: Vec<(Key, Box<Row>)>,
    /// The end of some period. The others line up with it.
    pub boundary: Timestamp,
    pub is_waiting: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Rollup {
    pub groups: Vec<RollupGroup>,
    pub purged_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RollupGroup {
    /// The place of its period among those of the aggregation.
    pub period: usize,
    pub start: Timestamp,
    pub key: Key,
    pub totals: Vec<Total>,
    /// The row with the latest time.
    pub latest: (Timestamp, Box<Row>),
}

/// A state does not fit the operator that it was stored for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct StateMismatch;

impl StateMismatch {
    /// A state can be wrong in more ways than are worth a check each, so a panic in `load` counts as a mismatch too, as
    /// one in a running unit counts as its failure. `load` must change nothing that outlives it.
    pub fn on_panic<T>(load: impl FnOnce() -> Result<T, StateMismatch>) -> Result<T, StateMismatch> {
        catch_unwind(AssertUnwindSafe(load)).unwrap_or(Err(StateMismatch))
    }
}

impl OperatorState {
    /// The state of an operator outside any partition.
    pub fn of(state: State) -> Self {
        Self { instances: vec![(Datum::Null, state)], ..Self::default() }
    }
}

impl UnitState {
    /// The state of an operator outside any partition, unless it is as good as new.
    pub fn only(&self, operator: Operator) -> Option<&State> {
        self.operators.get(&operator)?.instances.first().map(|(_, state)| state)
    }

    pub fn instances(&self, operator: Operator) -> &[(Datum, State)] {
        self.operators.get(&operator).map_or(&[], |state| &state.instances)
    }

    pub fn put(&mut self, operator: Operator, state: OperatorState) {
        if !state.instances.is_empty() || !state.timers.is_empty() || state.credit_bytes.is_some() {
            self.operators.insert(operator, Arc::new(state));
        }
    }
}
