//! Requests to a feed, and their answers. Every call is safe to repeat.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{Bookmark, Frame, Interest, SnapshotPage, Subscription};
use crate::crdt::{Decision, Edit};
use crate::log::{
    Checkpoint, InputBatch, LoadId, Opening, Producer, Record, Relayed, ResultMark, Results, State,
};
use dunlin_protocol::{
    FeedId, Offset, Page, PeerId, RangeSet, ReadFrom, Schema, StreamName, TableRows, UnitId,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Call {
    /// What was `spooled` has been promised a place, and is taken even if its stream has changed since.
    Append {
        input: InputBatch,
        spooled: bool,
    },
    /// A node's earlier reports have all been answered. `semantics` are those of its release.
    Report {
        semantics: u32,
        reports: Vec<Report>,
    },
    /// The next frame for a node. Without an `interest`, the placement table decides what it covers. If
    /// there is nothing for it, the answer waits up to `wait_ms`.
    Pull {
        from: Offset,
        interest: Option<Arc<Interest>>,
        wait_ms: u32,
    },
    Read {
        stream: StreamName,
        from: ReadFrom,
        wait_ms: u32,
    },
    /// The latest checkpoints of these units. The answer may cover only some.
    States(Vec<UnitId>),
    StatePart(Offset),
    /// Answers once these units, or else all, have read what the feed holds now.
    Settle(Option<RangeSet>),
    Inspect,
    /// Committed records as they are, for an export or a backup.
    Records(Offset),
    /// The summary of the log that a backup needs besides its records.
    Ledger,
    Forget(PeerId),
    /// A unit that was paused or resumed since `revision` stays as it is, so that a late repeat undoes nothing.
    Pause {
        units: Vec<UnitId>,
        paused: bool,
        revision: u64,
    },
    /// How much memory each unit's state took at its last checkpoint.
    Sizes,
    /// Asks `main` to open a further feed, unless it has.
    Open(Opening),
    /// From another feed's writer, in the order of that feed.
    Relay(Vec<Arc<Relayed>>),
    /// Goes on from [`Call::Ledger`].
    LedgerPage(Bookmark),
    /// In place of [`Call::Sizes`]: the [`Figures`] of these units.
    FiguresOf(RangeSet),
    /// Reports that the writer takes only once it has taken the sender's call with the id `after`.
    NextReport {
        after: u64,
        semantics: u32,
        reports: Vec<Report>,
    },
    /// The oldest batches of a spool, in their order.
    AppendSpooled(Vec<InputBatch>),
    Subscription(Subscription),
    /// Asks `main` to decide on an edit that has a [`Proposal`](crate::crdt::Proposal).
    Propose {
        app: Arc<str>,
        edit: Arc<Edit>,
    },
    /// Asks `main` to replace the rows of a shared table, which were checked against the listed `definition`.
    Load {
        definition: Arc<Schema>,
        rows: TableRows,
        producer: Producer,
    },
    /// The rows that a shared table has for a unit that has read everything before `through`.
    Table {
        name: Arc<str>,
        through: Offset,
    },
    /// As [`Call::States`], for stopped units whose last state the log holds. The answer waits until some have one.
    LastStates(Vec<UnitId>),
    /// As [`Call::States`], from a node that knows the units' donors. Only this is told that an heir has no state yet.
    HeirStates(Vec<UnitId>),
    DetailsOf(UnitId),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Report {
    Results(Arc<Results>),
    Checkpoint(Arc<Checkpoint>),
    StatePart(Arc<ByteBuf>),
    Progress {
        through: Offset,
        units: RangeSet,
    },
    /// Units that have reached their stop record, with their last marks.
    Finished(Vec<(UnitId, ResultMark)>),
    /// It counts only if the unit has not been resumed since this copy began.
    Failed {
        unit: UnitId,
        resumptions: u32,
        reason: String,
    },
    /// Asks that these units pass to the sender's semantics. They are then out of step, and must be loaded again.
    Switch(RangeSet),
    /// These stopped units have given their last result, and leave this state to their heirs.
    LastState(Arc<Checkpoint>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    /// Committed at this offset, or at an earlier one that is no longer known.
    Appended(Option<Offset>),
    Reported(Receipt),
    Frame(Frame),
    Page(Page),
    /// `ended` are the units that will never run again.
    States {
        saved: Vec<Saved>,
        ended: Vec<UnitId>,
    },
    StatePart(Arc<ByteBuf>),
    Settled(Offset),
    Inspected(FeedInfo),
    Records(Vec<Arc<Record>>),
    /// It sums up the records before `info.commit`.
    Ledger {
        info: FeedInfo,
        ledger: ByteBuf,
    },
    Done,
    Sizes(Vec<(UnitId, u64)>),
    /// In place of [`Answer::Ledger`], if that takes several pages. The `info` of the first is the one that goes with it.
    LedgerPage {
        info: FeedInfo,
        page: SnapshotPage<ByteBuf>,
    },
    /// A page of a subscription. `from` shows whether the one before it has been lost.
    NextPage {
        from: Offset,
        page: Page,
    },
    Decided(Decision),
    /// The table's latest load is committed. It is the one that was asked for, unless the call was a repeat.
    Loaded(LoadId),
    Table(TableVersion),
    Figures(Vec<(UnitId, Figures)>),
    Details(Details),
}

/// What the log says of a unit, wherever that runs and whether or not it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Figures {
    /// Of its state, at its last checkpoint.
    pub memory_bytes: u64,
    /// Those that are committed.
    pub results: u64,
    /// The offsets after its last checkpoint, which it would read if it were loaded now.
    pub unsaved_offsets: u64,
}

/// What the log says of one unit besides its [`Figures`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Details {
    /// How many events the feed has of each stream that it reads, from its start on. Empty if that is not known.
    pub events: Vec<(Arc<str>, u64)>,
    /// Its results lie within these offsets, as far as the log retains them.
    pub results: Range<Offset>,
}

/// A shared table between two loads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableVersion {
    /// It is the answer for each of these values of `through`.
    pub throughs: RangeInclusive<Offset>,
    pub rows: VersionRows,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum VersionRows {
    /// It had not been loaded yet.
    None,
    Rows(TableRows),
    /// The digest of the table's present rows. The asking peer fills them in from its own registry.
    Present(u128),
}

impl TableVersion {
    pub fn rows(&self) -> Option<&TableRows> {
        if let VersionRows::Rows(rows) = &self.rows { Some(rows) } else { None }
    }
}

/// The reports are committed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    /// Where each state part went.
    pub parts: Vec<Offset>,
    /// Units whose next checkpoint must hold their state, changed or not.
    pub stale: Vec<UnitId>,
    /// Units whose results would have left a gap, or are of other semantics than the log's. They must begin again from their checkpoints.
    pub out_of_step: Vec<UnitId>,
}

/// Where a unit resumes. It has no state if it has not changed since its start.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Saved {
    pub unit: UnitId,
    pub through: Offset,
    pub mark: ResultMark,
    pub state: Option<State>,
    /// About how much memory the state takes in an engine.
    pub memory_bytes: u64,
    /// Those that the log takes its results from. Its results before `switched_at` are of earlier ones.
    pub semantics: u32,
    pub switched_at: Offset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FeedInfo {
    pub start: Offset,
    pub commit: Offset,
    pub revision: u64,
    pub pinned_by: Option<Pin>,
}

/// What needs the oldest record of a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pin {
    Checkpoint(UnitId),
    /// Results that this other feed has yet to take.
    Relay(FeedId),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Denial {
    /// Not here or not now: the peer is not the writer, is busy, or cannot read that part of the log.
    Retry,
    Trimmed {
        start: Offset,
    },
    Full,
    /// The stream is not defined with the attributes that the events have.
    Schema(StreamName),
    /// The producer has left so many gaps that this sequence number may or may not have been seen.
    OutsideWindow,
    Malformed,
}
