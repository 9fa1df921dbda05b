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
    /// The text of a [`Description`], which is all that protocol 2 can ask for.
    Explain,
    /// A query on demand, on a table, window or aggregation of the unit.
    Lookup(String),
    /// The [`Description`] of the query of this name.
    Describe(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Finding {
    Text(String),
    Rows(Batch),
    Refused(String),
    Description(Description),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Description {
    /// How the query's unit runs, for people to read.
    pub text: String,
    pub funnel: Option<Funnel>,
}

/// How far a query's rows have got since its unit started.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Funnel {
    pub received: Option<u64>,
    /// By step of a pattern: how many matches have got past it, and how many wait there now.
    pub steps: Vec<(u64, u64)>,
    pub selected: u64,
    pub results: u64,
}
