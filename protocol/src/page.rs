//! Rows of one stream as a subscriber reads them from a feed.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Batch, Offset, UnitId};

/// The query that produced a result. The names travel with the rows, and so outlive the unit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    /// The unit that runs the query.
    pub unit: UnitId,
    /// The app's name.
    pub app: Arc<str>,
    /// The query's name.
    pub query: Arc<str>,
}

/// The rows of one stream in one record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Slice {
    /// The rows.
    pub batch: Batch,
    /// Each row's offset in the feed.
    pub offsets: Vec<Offset>,
    /// The queries that produced the rows.
    pub sources: Vec<Source>,
    /// For each row its position in `sources`, or empty if the rows are inputs.
    pub row_sources: Vec<u32>,
}

impl Slice {
    /// The query that produced a row, or `None` for an input.
    pub fn source(&self, row: usize) -> Option<&Source> {
        self.sources.get(*self.row_sources.get(row)? as usize)
    }
}

/// The rows of one stream in a range of a feed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Page {
    /// In the order of the log.
    pub slices: Vec<Slice>,
    /// Where the next page starts.
    pub next: Offset,
}

/// Where a reader starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReadFrom {
    /// The oldest record that is retained.
    Start,
    /// This offset.
    At(Offset),
    /// The feed's present end.
    End,
}
