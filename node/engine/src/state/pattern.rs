//! What patterns remember.

use dunlin_plan::Datum;
use dunlin_plan::nested::Tree;
use dunlin_protocol::Timestamp;
use serde::{Deserialize, Serialize};

use crate::rows::Row;

/// The state of a SiddhiQL pattern or sequence.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Matches {
    /// How many have no event yet.
    pub starters: u32,
    /// In the order in which they reached their steps.
    pub partials: Vec<PartialMatch>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PartialMatch {
    /// The values that it has bound, and the times at which its absences began.
    pub registers: Box<[Datum]>,
    /// When it took its first event, or `NEVER`.
    pub started: Timestamp,
    pub step: u8,
    /// The counts from this step up to the one that it waits at have enough events, and still take more.
    pub open: u8,
    /// The parts of its step that are satisfied, and those that no longer can be.
    pub done: u16,
    pub failed: u16,
}

/// The state of a nested pattern. All partial matches follow from its events.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Events {
    /// The number of the first. The others follow on.
    pub first: u64,
    pub events: Vec<LoggedEvent>,
    /// By variable: how many events it has had before those.
    pub forgotten: Vec<u64>,
    /// Matches that an event up to the end of their window could still undo, with the time after that.
    pub waiting: Vec<(Timestamp, Binding)>,
    /// By operand that another query finds: the ordinals of each match's events, end to end.
    pub operands: Vec<Vec<u64>>,
    pub planning: Planning,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct LoggedEvent {
    /// On the unit's clock.
    pub time: Timestamp,
    /// The variables that it can stand for.
    pub variables: u32,
    pub row: Box<Row>,
}

/// The events of a match, whole or in the making. Matches sort by their events, once those are in order.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Binding {
    pub events: Vec<Bound>,
    /// The number of each round's closure, and the round that it lies in.
    pub rounds: Vec<(u32, Round)>,
}

/// One pass through a closure, by its place in [`Binding::rounds`] plus one.
pub(crate) type Round = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Bound {
    pub number: u64,
    pub variable: usize,
    /// The round of the innermost closure around the variable.
    pub round: Round,
}

/// No result depends on this. It is kept so that a pattern which moves does the same work, and meets a limit on work
/// at the same event.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Planning {
    /// By branch.
    pub plans: Vec<(Tree, Vec<Invariant>)>,
    pub statistics: Statistics,
    /// The statistics when the plans were last made.
    pub planned_for: Option<Statistics>,
    pub replans: u64,
}

/// The nodes that set the chosen tree apart from a rival, and those that set the rival apart.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Invariant {
    pub chosen: Vec<u32>,
    pub rival: Vec<u32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Statistics {
    /// By variable: the events in a window that pass its filter.
    pub rates: Vec<f64>,
    /// Some variables, and the share of their combinations that fit. By condition.
    pub selectivities: Vec<(u32, f64)>,
    /// By variable: those that must come before it.
    pub after: Vec<u32>,
    pub epoch_start: Option<Timestamp>,
    pub epochs: u64,
    pub events: u32,
    pub counts: Vec<u32>,
    /// By condition: how often it held, and how often it was tried.
    pub trials: Vec<[f64; 2]>,
}
