//! SiddhiQL's patterns and sequences, as a chain of steps.
//!
//! A partial match is one row of *registers*, which hold just the values that some expression names.
//! Conditions see the registers in slot 0 and the arriving row in slot 1; `select` sees only slot 0.

use super::Expr;
use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
pub struct Pattern {
    pub steps: Box<[Step]>,
    pub is_sequence: bool,
    pub within: Option<i64>,
    pub registers: usize,
    /// By input.
    pub entrances: Box<[Entrance]>,
    /// Whether a match has nothing to do until its first event comes.
    pub starts_lazily: bool,
    /// Whether every match that has an event is filed under one and the same register.
    pub has_one_key: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skip: Option<Skip>,
}

/// `after match skip past last row`: a match ends all others of its key.
#[derive(Clone, Debug, Serialize)]
pub struct Skip {
    /// Over the registers.
    pub key: Box<[Expr]>,
    /// Whether each match that is filed lies under the first part of this key.
    pub is_filed_by_key: bool,
}

impl Pattern {
    /// Whether a sequence has a new try at each event. As in Siddhi, one that goes on with an absence needs no `every`.
    pub fn tries_each_event(&self) -> bool {
        let has_absence = |step: &Step| step.parts.iter().any(|part| part.role != Role::Present);
        self.starts_lazily
            && (self.steps[0].repeats_from.is_some()
                || self.is_sequence && self.steps.get(1).is_some_and(has_absence))
    }
}

/// What an event of one input can do.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Entrance {
    pub can_start: bool,
    /// The columns that partial matches with a key wait on.
    pub key_columns: Vec<u16>,
    /// Whether it can also touch a partial match that has no key.
    pub reaches_unkeyed: bool,
    /// The columns whose values can become keys that no match had before.
    pub key_sources: Vec<u16>,
}

impl Entrance {
    /// Whether an event can matter only if it has a key that events of other inputs have brought.
    pub fn is_passive(&self) -> bool {
        !self.can_start && !self.reaches_unkeyed && self.key_sources.is_empty()
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Step {
    pub parts: Vec<StepPart>,
    /// Whether it needs all its parts, and not just one.
    pub needs_all: bool,
    pub count: Option<Count>,
    /// The steps at which `every` begins again once this one is done.
    pub restarts: Vec<u16>,
    /// Where the innermost `every` around it begins.
    pub repeats_from: Option<u16>,
    /// Whether a match that times out here lets the pattern start again.
    pub restarts_on_timeout: bool,
    /// The register that every event which can matter here must equal in some column.
    pub key: Option<u16>,
    /// The register with the time at which the step began, if it waits for a time.
    pub began: Option<u16>,
    /// Its registers and those of later steps start here.
    pub first_register: usize,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Count {
    pub least: u32,
    pub most: u32,
    pub register: u16,
}

#[derive(Clone, Debug, Serialize)]
pub struct StepPart {
    pub input: u16,
    pub condition: Option<Expr>,
    pub role: Role,
    pub captures: Vec<Capture>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Role {
    Present,
    Absent,
    AbsentFor(i64),
}

/// Copies a cell of an event into a register.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Capture {
    /// One past the last attribute for the event's time.
    pub column: u16,
    pub register: u16,
    pub which: Which,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Which {
    Nth(u32),
    /// So many of the latest events, in as many registers, the latest first.
    Latest(u16),
    /// All of them, as a list.
    All,
}

impl Step {
    pub fn is_optional(&self) -> bool {
        self.count.is_some_and(|count| count.least == 0)
    }
}
