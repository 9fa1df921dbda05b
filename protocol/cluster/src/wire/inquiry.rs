//! Questions that only the engine that runs a unit can answer.

use serde::{Deserialize, Serialize};

use dunlin_protocol::{Batch, UnitId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Inquiry {
    /// Repeated until there is a finding. A node that does not run the unit says nothing.
    Question {
        id: u64,
        unit: UnitId,
        topic: Topic,
    },
    Answer {
        id: u64,
        finding: Finding,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Topic {
    /// How the unit runs, and what has become of its events.
    Explain,
    /// A query on demand, on a table, window or aggregation of the unit.
    Lookup(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Finding {
    Text(String),
    Rows(Batch),
    Refused(String),
}
