//! What peers send each other.
//!
//! Any message may be lost, repeated or delayed. The encoding is postcard, which does not describe itself:
//! a struct here never changes within a version of the protocol, and an enum only grows at its end. Every frame begins
//! with its version.

mod call;
mod connector_report;
mod handover;
mod inquiry;
mod keeper;
mod route;
mod snapshot;
mod subscription;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use call::{
    Answer, Call, Denial, Details, FeedInfo, Figures, Pin, Receipt, Report, Saved, TableVersion, VersionRows,
};
pub use connector_report::{ConnectorReport, Rejections, Traffic};
pub use handover::{Handover, MoveNote, Offer, Reason};
pub use inquiry::{Description, Finding, Funnel, Inquiry, Topic};
pub use keeper::{Acknowledgement, Ballot, Fetched, Keeper, Pushed, Seal};
pub use route::{Entry, EntryKind, Frame, Interest, Wanted};
use serde::{Deserialize, Serialize};
pub use snapshot::{Bookmark, SnapshotPage};
pub use subscription::{Reading, SUBSCRIPTION_BYTES, Subscription};

use crate::crdt::{AppEntry, Claim, Sync};
use crate::log::{Record, Registry};
use crate::release::Release;
use dunlin_protocol::{ClusterId, FeedId, UnitId};

const USUAL_FRAME_BYTES: usize = 64;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Message {
    Catalog(Sync<Arc<str>, AppEntry>),
    Placement(Sync<UnitId, Claim>),
    /// `era` is how often an operator has given up keepers, as far as the sender knows. What was learnt of
    /// the log in another era does not count.
    Registry {
        feed: FeedId,
        era: u64,
        sync: RegistrySync,
    },
    /// `segments` is how many segments of the feed the sender knows.
    Keeper {
        feed: FeedId,
        segments: u64,
        message: Keeper,
    },
    Call {
        feed: FeedId,
        era: u64,
        id: u64,
        call: Call,
    },
    Answer {
        id: u64,
        answer: Result<Answer, Denial>,
    },
    Handover(Handover),
    Inquiry(Inquiry),
    ConnectorReport(ConnectorReport),
}

/// Spreads committed control records to all peers, keepers or not.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RegistrySync {
    Want {
        after_revision: u64,
    },
    Records {
        after_revision: u64,
        records: Vec<Arc<Record>>,
    },
    /// The only page of a snapshot.
    Whole(Box<Registry>),
    Page(Box<SnapshotPage<Registry>>),
    WantPage(Bookmark),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum WireError {
    #[error("it sends protocol {0}, and this release speaks {1}")]
    Version(u8, Release),
    #[error("it belongs to another cluster ({0:?})")]
    OtherCluster(ClusterId),
    #[error("its frame is malformed ({0})")]
    Malformed(#[from] postcard::Error),
}

impl Message {
    pub fn encode(&self, cluster: ClusterId, protocol: u8) -> Result<Vec<u8>, WireError> {
        let frame = (protocol, cluster, self);
        // These can be huge, and measuring them costs less than growing their buffer.
        let bytes = match self {
            Self::Catalog(_) | Self::Registry { .. } | Self::Keeper { message: Keeper::Pushed(_), .. } => {
                postcard::experimental::serialized_size(&frame)?
            }
            _ => USUAL_FRAME_BYTES,
        };
        Ok(postcard::to_extend(&frame, Vec::with_capacity(bytes))?)
    }

    pub fn decode(frame: &[u8], cluster: ClusterId, release: Release) -> Result<Self, WireError> {
        let (version, rest) = postcard::take_from_bytes::<u8>(frame)?;
        if !release.speaks(version) {
            return Err(WireError::Version(version, release));
        }
        let (theirs, rest) = postcard::take_from_bytes::<ClusterId>(rest)?;
        if theirs != cluster {
            return Err(WireError::OtherCluster(theirs));
        }
        Ok(postcard::from_bytes(rest)?)
    }
}
