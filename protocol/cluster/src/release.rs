//! What one release of Dunlin can say to another, and whether their results may differ.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The default stands for a release that is not known, and speaks no protocol.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Release {
    /// The range of protocol versions that it speaks.
    pub oldest: u8,
    pub newest: u8,
    /// Goes up when a release corrects a result, or writes snapshots that earlier ones cannot read.
    pub semantics: u32,
}

/// From this version of the protocol on, records, frames, pages, reports and spools no longer go one call at a time.
pub const PIPELINED: u8 = 3;

/// From this version on, edits have options and keep state, streams evolve, and there are shared tables.
pub const EDITING: u8 = 3;

/// From this version on, the log and the nodes can be asked for a query's counts.
pub const COUNTING: u8 = 3;

impl Release {
    pub const FIRST: Self = Self { oldest: 1, newest: 1, semantics: 1 };
    pub const THIS: Self = Self { oldest: 2, newest: 3, semantics: 3 };

    pub fn speaks(self, version: u8) -> bool {
        version > 0 && (self.oldest..=self.newest).contains(&version)
    }

    pub fn is_known(self) -> bool {
        self.newest > 0
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.oldest == self.newest {
            true => write!(f, "protocol {}", self.newest),
            false => write!(f, "protocols {} to {}", self.oldest, self.newest),
        }
    }
}
