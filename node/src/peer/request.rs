//! What a client can ask of a peer, and what it gets back.

use std::sync::Arc;

use dunlin_cluster::collections::specs;
use dunlin_cluster::crdt::{AppEntry, EditOptions};
use dunlin_cluster::log::{Loaded, Record, Text};
use dunlin_cluster::wire::{
    Answer, Bookmark, Call, ConnectorReport, Denial, Description, Details, FeedInfo, Rejections, Topic,
};
use dunlin_protocol::{
    AppDefinition, Batch, ClusterId, Events, Offset, Page, ReadFrom, StreamName, TableDefinition, TableRows,
    Timestamp, UnitId,
};
use serde::{Deserialize, Serialize};

use super::source::Basis;
use super::status::{AppStatus, ClusterStatus, QueryStatus};
use super::streams::KnownStreams;
use super::submission::Hints;
use crate::runner::Assignment;

#[derive(Debug)]
pub enum Request {
    /// The streams that this peer knows. With `fresh`, it first catches up with the writer, if it can.
    Streams {
        fresh: bool,
    },
    /// What an edit of this app is worked out from. The peer first catches up with the writer, if it can.
    Basis(Arc<str>),
    /// Creates or updates an app, or removes it if there is no definition.
    Edit {
        app: Arc<str>,
        definition: Option<Arc<AppDefinition>>,
        options: EditOptions,
        hints: Hints,
    },
    /// One page of all apps. The first is at 0.
    Apps {
        from: u64,
    },
    App(Arc<str>),
    /// Appends events as one record. A producer's name and sequence number make a retry safe.
    Send {
        events: Events,
        producer: Option<(Arc<str>, u64)>,
        may_spool: bool,
    },
    /// One page of a stream. With `wait`, an empty page comes only after a moment without rows.
    Read {
        stream: StreamName,
        from: ReadFrom,
        wait: bool,
    },
    /// Waits until all queries have read what the feed holds now, and their results are committed.
    Settle,
    /// The same for only those that can lead to this stream. Any query of an app may write to the app's own streams.
    SettleFor(StreamName),
    /// An empty page at the furthest offset that this peer knows to be committed, without asking the writer.
    KnownEnd,
    Cluster,
    /// One page of the queries of an app, or of all. The first is at 0.
    Queries {
        app: Option<String>,
        from: u64,
    },
    Move {
        app: String,
        query: String,
        node: String,
    },
    /// Waits until the named peer has handed over all that it can.
    Drain {
        node: String,
    },
    /// One page of the results that this peer has worked out from its spool. Its offsets count only here.
    Tentative {
        stream: StreamName,
        from: ReadFrom,
        wait: bool,
    },
    /// Says that a dead peer will not come back.
    Forget {
        peer: String,
    },
    /// Describes how this keeper would go on alone after the others are lost, and with `confirm` does so.
    Recover {
        confirm: bool,
    },
    /// Committed records from the one at this offset. There are none only at the feed's end.
    Records(Offset),
    /// All that a backup needs besides the records in `info.start..info.commit`, with only the first page of the ledger.
    /// With a bookmark, only that page of the ledger counts.
    Backup(Option<Bookmark>),
    /// Asks the node that runs the query. The reply is a description, or rows.
    Inquire {
        app: String,
        query: String,
        topic: Topic,
    },
    /// Pauses or resumes a query with those that share its state, or without a name all of an app.
    Pause {
        app: String,
        query: Option<String>,
        paused: bool,
    },
    /// A [`Request::Read`], [`Request::Settle`], [`Request::SettleFor`], [`Request::KnownEnd`], [`Request::Records`] or [`Request::Backup`]
    /// of the named feed. Without this, the first reads the stream's own feed, and the others are about `main`.
    On(Arc<str>, Box<Request>),
    /// Tells all peers what this one sees beside the log. The reply is the connectors that it is to serve.
    Post(ConnectorReport),
    /// A connector's call to the feed that its unit reads.
    Call {
        unit: UnitId,
        call: Call,
    },
    /// What this peer knows of the unit that runs a query.
    Unit {
        app: String,
        query: String,
    },
    /// With [`Request::On`], what the unit's feed says of it.
    Details(UnitId),
    /// At most so many of this node's own units, by name, each with the share of a core that it takes. Most first.
    Busiest(usize),
    /// All shared tables, once this peer has caught up with the writer, if it can.
    Tables,
    /// Replaces the rows of a shared table, and waits until every feed has them. A producer makes a retry safe.
    Load {
        /// The rows have been checked against it.
        table: TableDefinition,
        rows: TableRows,
        producer: Option<(Arc<str>, u64)>,
    },
    /// With [`Request::On`], the rows that a shared table had after everything before `through` in that feed.
    Table {
        name: Arc<str>,
        through: Offset,
    },
}

/// The refusal of an app that clashes with the others.
pub fn cannot_run(reason: impl Into<String>) -> Refusal {
    RefusalKind::Conflict.because(reason, "change this app, or update or remove the other one first")
}

impl Request {
    pub fn submit(app: &dunlin_query::App, options: EditOptions) -> Self {
        let mut definition = app.definition();
        definition.units = definition.units.into_iter().map(specs::intern).collect();
        let options = EditOptions { text: Some(Text::pack(&definition.text)), ..options };
        let definition = Arc::new(definition);
        let hints = Hints::of(app, &definition);
        Self::Edit { app: app.name().into(), definition: Some(definition), options, hints }
    }

    pub fn remove(app: &str) -> Self {
        Self::Edit {
            app: app.into(),
            definition: None,
            options: EditOptions::default(),
            hints: Hints::default(),
        }
    }
}

#[derive(Debug)]
pub enum Reply {
    Streams(KnownStreams),
    Basis(Box<Basis>),
    Edited(Edited),
    Apps(Listing<AppStatus>),
    /// The app, or else some names that may have been meant.
    App(Result<AppStatus, Vec<Arc<str>>>),
    Sent(Sent),
    Page(Page),
    /// Every result that is pending lies before this offset.
    Settled(Offset),
    Cluster(ClusterStatus),
    Queries(Listing<QueryStatus>),
    Done,
    Description(Description),
    Rows(Batch),
    Recovery(Recovery),
    Records(Vec<Arc<Record>>),
    /// With the ledger's next page, if it has more.
    Backup((Box<Backup>, Option<Bookmark>)),
    Duties(Vec<Duty>),
    Answer(Result<Answer, Denial>),
    Unit(Box<UnitFacts>),
    Details(Details),
    Busiest(Vec<(String, f32)>),
    Tables(Vec<(TableDefinition, Option<Loaded>)>),
    /// The offset of the table's latest load in `main`.
    Loaded(Offset),
    /// None before its first load.
    Table(Option<TableRows>),
}

/// A page of a list that is too long for one step of the peer.
#[derive(Debug)]
pub struct Listing<T> {
    pub items: Vec<T>,
    /// Where the next page is, unless this is the last.
    pub next: Option<u64>,
}

/// The unit that runs a query, as any peer knows it.
#[derive(Debug)]
pub struct UnitFacts {
    pub assignment: Assignment,
    /// The name of the feed that it reads.
    pub feed: Arc<str>,
    /// Whether this peer is cut off from that.
    pub is_cut_off: bool,
    /// The rows that the peers could not read, of the streams that it reads.
    pub rejections: Vec<(Arc<str>, Rejections)>,
}

/// A connector that this node owns.
#[derive(Clone, Debug)]
pub struct Duty {
    pub cluster: ClusterId,
    pub assignment: Assignment,
    /// What it has learnt of the log in another era does not count.
    pub era: u64,
    /// The feed has been committed at least this far.
    pub commit: Offset,
    /// How many connectors the feed has, or 0 while a keeper is short of room. The more, the less often an idle one saves.
    pub crowd: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Recovery {
    /// The keepers that are given up, and may never come back with their data.
    pub lost: Vec<String>,
    /// What was committed from this offset on is lost, if there is any.
    #[schema(value_type = u64)]
    pub end: Offset,
    /// What was committed up to this time is safe.
    #[schema(value_type = i64)]
    pub safe_until: Timestamp,
    pub done: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Backup {
    pub feed: Arc<str>,
    pub info: FeedInfo,
    pub ledger: Vec<u8>,
    /// Only with `main`.
    pub catalog: Vec<(Arc<str>, AppEntry)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Edited {
    /// Later events are seen. These are the queries of the units that it has started, left alone and stopped.
    Applied { version: u64, started: Vec<Arc<str>>, kept: Vec<Arc<str>>, stopped: Vec<Arc<str>> },
    /// Stored in this peer's catalog, to take effect once it reaches the feed's writer.
    Pending,
    /// A proposal no longer holds, and has to be worked out again.
    Overtaken,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sent {
    /// `offset` is that of the first event, or none if this was a retry of what had already arrived.
    Committed { offset: Option<Offset> },
    /// On this peer's disk, to join the log once it reaches the feed's writer.
    Spooled,
}

/// Why a request was not carried out, sorted by what the caller must do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}; {remedy}")]
pub struct Refusal {
    pub kind: RefusalKind,
    pub cause: String,
    pub remedy: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusalKind {
    Invalid,
    NotFound,
    /// It clashes with what the cluster holds.
    Conflict,
    /// The app is not as the request's condition has it.
    Precondition,
    /// The log no longer goes back that far.
    Gone,
    /// There is no room on disk.
    Full,
    /// The same request may succeed later.
    Unavailable,
}

impl RefusalKind {
    pub fn because(self, cause: impl Into<String>, remedy: impl Into<String>) -> Refusal {
        Refusal { kind: self, cause: cause.into(), remedy: remedy.into() }
    }
}

impl Refusal {
    /// What a feed's denial means for a client. None stands for no answer at all.
    pub(super) fn of(denial: Option<Denial>) -> Self {
        match denial {
        Some(Denial::Trimmed { start }) => RefusalKind::Gone
            .because(format!("the log no longer goes back before offset {start}"), "read from there, or from the start"),
        Some(Denial::Full) => RefusalKind::Full.because(
            "the feed's log has no room for more events",
            "send them again when the queries have caught up; if this lasts, free disk space on its keepers, raise its \
                 limit, or remove the query that `dunlin status` says pins it",
        ),
        Some(Denial::Schema(stream)) => RefusalKind::Conflict
            .because(format!("stream {stream} was defined anew while the events were on their way"), "send them again"),
        Some(Denial::OutsideWindow) => RefusalKind::Conflict.because(
            "the producer has skipped so many numbers since this one that it may or may not have arrived",
            "go on under a new producer name",
        ),
        Some(Denial::Retry) | None => RefusalKind::Unavailable
            .because("this peer cannot reach the feed's writer", "try again, or ask another peer"),
        Some(Denial::Malformed) => RefusalKind::Invalid.because("the feed's writer found the request malformed", "report this as a fault"),
    }
    }
}
