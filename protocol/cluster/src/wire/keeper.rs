//! What the keepers of a feed say to each other.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{Bookmark, SnapshotPage};
use crate::log::{Record, Segment};
use dunlin_protocol::{Offset, PeerId};

/// But for the first two, these count only between peers that know the same segments.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Keeper {
    /// Asks for the segments that the sender does not know.
    WantSegments,
    /// The last ones that the sender knows.
    Segments(Vec<Segment>),
    /// Asks for records. With `acknowledge` it is protocol 2's [`Acknowledgement`], and gives credit for one answer.
    Fetch {
        from: Offset,
        acknowledge: bool,
    },
    Fetched(Fetched),
    /// What was asked for is trimmed: begin again at `start`, with this summary of the log.
    Reset {
        start: Offset,
        ledger: ByteBuf,
    },
    /// The writer asks a peer to copy the log, so that it can become a keeper.
    Invite,
    /// Asks whether a vote is welcome, before anyone is fenced by one. It is, if the sender `insists`.
    Poll {
        insists: bool,
    },
    Willing,
    Seal(Seal),
    /// In place of [`Keeper::Reset`], if the summary takes several pages.
    LedgerPage {
        start: Offset,
        page: SnapshotPage<ByteBuf>,
    },
    WantLedgerPage(Bookmark),
    Acknowledge(Acknowledgement),
    Pushed(Pushed),
}

/// From a follower to the writer, which pushes records to it for as long as these keep coming.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Acknowledgement {
    /// All before this counts toward a commit.
    pub synced: Offset,
    /// The end of the sender's log.
    pub received: Offset,
    /// A push of this round has been lost, so the writer must go back to `received`.
    pub missed_in: Option<u32>,
}

/// The next records from the writer. Without any, it is a heartbeat or news of a commit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pushed {
    /// Where the last push ended.
    pub from: Offset,
    /// Each is an encoded [`Record`], as it lies on the writer's disk.
    pub records: Vec<Arc<ByteBuf>>,
    /// How often the writer has gone back for this follower.
    pub round: u32,
    pub commit: Offset,
    /// How far the writer itself has synced.
    pub synced: Offset,
    /// The writer has heard from a majority lately.
    pub fresh: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fetched {
    pub from: Offset,
    pub records: Vec<Arc<Record>>,
    pub commit: Offset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Ballot {
    pub round: u64,
    pub peer: PeerId,
}

/// Single-decree Paxos on the segment that follows the present one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Seal {
    Prepare(Ballot),
    Promise {
        ballot: Ballot,
        log_end: Offset,
        accepted: Option<(Ballot, Segment)>,
    },
    Accept(Ballot, Segment),
    Accepted(Ballot),
    /// The sender has promised this higher ballot.
    Outbid(Ballot),
}
