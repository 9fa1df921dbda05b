//! What windows remember.

use dunlin_plan::Datum;
use dunlin_protocol::Timestamp;
use serde::{Deserialize, Serialize};

use super::Total;
use crate::rows::{Key, Row};

/// Rows of one width, end to end, each with its time last.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Rows {
    pub width: usize,
    pub cells: Vec<Datum>,
}

impl Rows {
    pub fn iter(&self) -> std::slice::ChunksExact<'_, Datum> {
        self.cells.chunks_exact(self.width.max(1))
    }
}

impl<'a> FromIterator<&'a Row> for Rows {
    fn from_iter<I: IntoIterator<Item = &'a Row>>(rows: I) -> Self {
        let mut all = Self::default();
        for row in rows {
            all.width = row.len();
            all.cells.extend_from_slice(row);
        }
        all
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Window {
    /// Oldest first, each with the time at which it entered.
    Sliding(Rows),
    Batch(Box<Batch>),
    ExternalBatch {
        batch: Box<Batch>,
        /// In the rows' time: the end of this batch, and the latest time seen.
        end: Option<Timestamp>,
        latest: Timestamp,
        timeout_at: Timestamp,
        /// The rows of this batch that a timeout has released.
        early: Rows,
    },
    Expression {
        /// The sliding form has its rows as `released`.
        batch: Box<Batch>,
        first: Option<Box<Row>>,
        totals: Vec<Total>,
    },
    /// In order, each with the values that it is sorted by.
    Sort(Vec<(Box<[Datum]>, Box<Row>)>),
    /// In the order in which they were opened.
    Sessions(Vec<Session>),
    Frequent {
        counters: Vec<(Key, Counter)>,
        total: u64,
    },
    Hopping {
        batch: Box<Batch>,
        /// Those that a batch is still to have, and when each entered.
        rows: Rows,
        entered: Vec<Timestamp>,
        next_hop: Timestamp,
    },
    /// Oldest first.
    Unique(Vec<(Key, Box<Row>)>),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Batch {
    /// The rows of this batch, unless they have been passed on, or have gone into the query's totals and selection.
    pub held: Rows,
    /// The rows that have been passed on, if anyone will look at them again.
    pub released: Rows,
    pub count: usize,
    pub end: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Session {
    pub key: Datum,
    pub expiry: Timestamp,
    /// Whether no later session of its key has begun.
    pub is_newest: bool,
    pub rows: Rows,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Counter {
    pub row: Box<Row>,
    pub count: u64,
    /// How often the key may have come before it was counted.
    pub missed: u64,
}

/// The latest rows of a stream, by column. All columns end with the same row, and some may start later than others.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Columns {
    /// When each row entered, or 0 where windows only count rows.
    pub times: Vec<Timestamp>,
    pub values: Vec<Vec<Datum>>,
}

/// A sliding window as the last rows of some [`Columns`], with only what its query needs of them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Suffix {
    pub rows: usize,
    /// The column of each part of the key that the rows are grouped or looked up by.
    pub keys: Vec<usize>,
    /// The column of each aggregate's argument, leaving out those that only count. In a join, that of each attribute.
    pub values: Vec<usize>,
}
