//! The records of a feed.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_bytes::ByteBuf;

use super::{Load, NewVersion, Opening, OtherFeeds, Relayed, ResultMark, Results, Succession, Terms};
use crate::crdt::Version;
use dunlin_protocol::{Events, FeedId, Offset, PeerId, RangeSet, Schema, Timestamp, UnitId, UnitSpec};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub offset: Offset,
    /// The time of arrival. It never decreases along the feed.
    pub stamp: Timestamp,
    pub body: Body,
}

impl Record {
    /// The offset of the next record: each event takes one offset, and so does a record without events.
    pub fn end(&self) -> Offset {
        self.offset.saturating_add(self.events().map_or(1, |events| events.len().max(1)) as u64)
    }

    /// Whether it holds together, beyond what decoding has checked.
    pub fn is_sound(&self) -> bool {
        self.results().is_none_or(Results::is_sound)
    }

    pub fn events(&self) -> Option<&Events> {
        match &self.body {
            Body::Input(input) => Some(&input.events),
            _ => Some(&self.results()?.events),
        }
    }

    pub fn load(&self) -> Option<&Load> {
        let Body::Control(control) = &self.body else { return None };
        if let Control::Load(load) = &**control { Some(load) } else { None }
    }

    /// Those of this feed's units, or of another's.
    pub fn results(&self) -> Option<&Results> {
        match &self.body {
            Body::Results(results) => Some(results),
            Body::Relayed(relayed) => Some(&relayed.results),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Body {
    /// Moves the time of arrival.
    Tick,
    Input(InputBatch),
    Results(Arc<Results>),
    Control(Arc<Control>),
    Checkpoint(Arc<Checkpoint>),
    /// A piece of a state that is too large for a checkpoint record.
    StatePart(Arc<ByteBuf>),
    /// Asks every unit to say when it has come this far.
    Barrier,
    /// These units have read everything before `through`, and their results precede this record.
    Progress {
        through: Offset,
        units: RangeSet,
    },
    Relayed(Arc<Relayed>),
    /// The feed `to` holds all results for its streams from the records before `through`.
    Delivered {
        to: FeedId,
        through: Offset,
    },
    /// From here on, only copies with these semantics give these units' results.
    Semantics {
        units: RangeSet,
        semantics: u32,
    },
}

/// Names a batch, so that its second arrival is known for one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Producer {
    pub name: Arc<str>,
    pub sequence: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InputBatch {
    pub producer: Producer,
    pub events: Events,
}

/// A change to what runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Control {
    Change(AppChange),
    /// This version of the app cannot run, and the one before it goes on.
    Refused {
        app: Arc<str>,
        version: Version,
        reason: String,
    },
    /// The log no longer keeps what this unit needs, so it never runs again. In format 1, every failure was this.
    GaveUp {
        unit: UnitId,
        reason: String,
    },
    /// These stopped units have committed their last result.
    Finished(Vec<UnitId>),
    /// An operator says that this peer will not come back.
    Forgot(PeerId),
    /// Nobody runs a paused unit. Its checkpoint keeps the log, so it misses nothing. Resuming also ends a failure.
    Pause {
        units: Vec<UnitId>,
        paused: bool,
    },
    /// Only the first for a feed counts.
    Opened(Opening),
    /// The unit is paused, and keeps its checkpoint.
    Failed {
        unit: UnitId,
        cause: String,
    },
    Terms(Terms),
    /// Every member speaks this version of the protocol, and uses it from now on. Only `main` has these.
    Protocol(u8),
    /// Replaces the rows of a shared table.
    Load(Box<Load>),
    /// These heirs have checkpoints of their own, and no longer need those of their predecessors.
    Inherited(Vec<UnitId>),
}

/// Stops and starts an app's units, all at one offset.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub struct AppChange {
    pub app: Arc<str>,
    /// The app's in the catalog. A proposal leaves it as it was.
    pub version: Version,
    /// The peer that took the app, and that finds the new units their first owners.
    pub receiver: PeerId,
    pub prelude: Arc<str>,
    pub streams: Vec<Arc<Schema>>,
    pub stops: Vec<UnitId>,
    /// The lowest unused id. The units that start take it and those that follow, in their order.
    pub first_unit: UnitId,
    #[serde(deserialize_with = "crate::collections::specs::list")]
    pub starts: Vec<Arc<UnitSpec>>,
    /// The offset and stamp of an earlier record, if the units that start are to read from there.
    pub backdated: Option<(Offset, Timestamp)>,
    #[serde(skip)]
    pub other_feeds: Option<Arc<OtherFeeds>>,
    #[serde(skip)]
    pub additions: Box<ChangeAdditions>,
}

/// What format 3 has added to a change. While all of it is empty, the change is stored and sent as format 2.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ChangeAdditions {
    /// Only on `main`.
    pub version: Option<NewVersion>,
    pub succession: Option<Succession>,
}

/// Up to format 2 a change ended with the option `other_feeds`, whose two values are the first two variants.
#[derive(Serialize, Deserialize)]
enum Ending<Additions> {
    OnMain,
    OtherFeeds(Arc<OtherFeeds>),
    Added(Option<Arc<OtherFeeds>>, Additions),
}

impl Serialize for AppChange {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Fields<'a>(#[serde(with = "AppChange")] &'a AppChange);
        let ending = match (self.other_feeds.clone(), *self.additions == ChangeAdditions::default()) {
            (None, true) => Ending::OnMain,
            (Some(other_feeds), true) => Ending::OtherFeeds(other_feeds),
            (other_feeds, false) => Ending::Added(other_feeds, &self.additions),
        };
        (Fields(self), ending).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for AppChange {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Fields(#[serde(with = "AppChange")] AppChange);
        let (Fields(change), ending) = Deserialize::deserialize(deserializer)?;
        Ok(match ending {
            Ending::OnMain => change,
            Ending::OtherFeeds(other_feeds) => Self { other_feeds: Some(other_feeds), ..change },
            Ending::Added(other_feeds, additions) => Self { other_feeds, additions, ..change },
        })
    }
}

impl AppChange {
    /// The units that it starts, each with whether it is a warmer.
    pub fn started(&self) -> impl Iterator<Item = (UnitId, &Arc<UnitSpec>, bool)> {
        let warmers = self.additions.succession.as_ref().map_or(0, |it| it.warmers);
        let first_warmer = self.starts.len().saturating_sub(warmers);
        let started =
            move |(at, spec)| (UnitId(self.first_unit.0.saturating_add(at as u64)), spec, at >= first_warmer);
        self.starts.iter().enumerate().map(started)
    }

    pub fn is_proposed(&self) -> bool {
        self.additions.version.as_ref().is_some_and(|new| new.version.is_proposed)
    }
}

/// Units' states after reading everything before `through`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub through: Offset,
    pub changed: Vec<UnitState>,
    /// Units that have not changed since the given offset, for which an earlier state still holds.
    pub idle: Vec<(Offset, RangeSet)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UnitState {
    pub unit: UnitId,
    pub mark: ResultMark,
    pub state: State,
    /// About how much memory the state takes in an engine.
    pub memory_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum State {
    Whole(ByteBuf),
    /// The offsets of the records that hold its pieces, in order.
    Parts(Vec<Offset>),
}
