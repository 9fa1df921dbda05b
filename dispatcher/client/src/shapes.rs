//! The JSON of answers, shared by the server and the client.

use serde::{Deserialize, Serialize};

pub const BINARY_MEDIA_TYPE: &str = "application/vnd.dunlin.events";
/// The first byte of such a body. The events follow in postcard.
pub const BINARY_VERSION: u8 = 1;
/// The first offset that an answer with events covers, from which a reader that saw no row resumes.
pub const FROM_HEADER: &str = "dunlin-from";
/// With `true`, a reader of JSON Lines also gets lines that say how far it has got. It is a header because earlier
/// releases ignore those, and refuse a parameter that they do not know.
pub const PROGRESS_HEADER: &str = "dunlin-progress";
/// How such a line starts. The offset to resume from follows, and then `}`.
pub const PROGRESS_PREFIX: &str = r#"{"next":"#;
pub const PRODUCER_HEADER: &str = "dunlin-producer";
pub const SEQUENCE_HEADER: &str = "dunlin-sequence";

/// An error as RFC 9457 describes it, with its cause and its remedy also given separately.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = Problem))]
#[serde(default)]
pub struct ProblemDetails {
    /// The name of the HTTP status.
    pub title: String,
    /// The HTTP status.
    pub status: u16,
    /// `cause` and `remedy` in one sentence.
    pub detail: String,
    /// What went wrong.
    pub cause: String,
    /// What to do about it.
    pub remedy: String,
    /// The first rows that could not be read, if events were refused.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rows: Vec<BadRow>,
    /// The errors in the text, if an app was refused.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub diagnostics: Vec<Finding>,
}

/// A row of input that could not be read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct BadRow {
    /// The line that it starts on, from 1.
    pub line: u64,
    /// What is wrong with it.
    pub cause: String,
}

/// An error or a warning about an app's text.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Finding {
    /// From 1.
    pub line: usize,
    /// From 1, in characters.
    pub column: usize,
    /// How many characters of the line it is about.
    pub length: usize,
    /// What is wrong.
    pub message: String,
    /// How to correct it.
    pub help: Option<String>,
}

/// Whether an edit has taken effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
pub enum EditState {
    /// Later events see it.
    Applied,
    /// It is stored on a peer that is cut off, and takes effect when that peer reaches the others.
    Pending,
    /// The app could run. It was a dry run, so nothing has changed.
    Checked,
}

/// What became of an edit. The figures count queries.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct EditReceipt {
    /// The app's name.
    pub app: String,
    /// Whether the edit has taken effect.
    pub state: EditState,
    /// The queries that start without state.
    pub started: usize,
    /// The queries that keep their state.
    pub kept: usize,
    /// The queries that have stopped.
    pub stopped: usize,
    /// The names of the first thousand that started.
    pub started_queries: Vec<String>,
    /// The names of the first thousand that were kept.
    pub kept_queries: Vec<String>,
    /// The compiler's warnings about the text.
    pub warnings: Vec<Finding>,
}

/// Where sent events are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
pub enum SendState {
    /// In the log, on a majority of its keepers.
    Committed,
    /// On the disk of a peer that is cut off. They join the log when it reaches the others.
    Spooled,
}

/// What became of a request with events.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct SendReceipt {
    /// Where the events are.
    pub state: SendState,
    /// How many were taken.
    pub events: usize,
    /// The offset of the first event. Absent if they were spooled, or if the request was a repeat.
    pub offset: Option<u64>,
    /// How many rows were left out.
    pub rejected: u64,
    /// The first of the rows that were left out.
    pub rows: Vec<BadRow>,
    /// What was read, but perhaps not as it was meant.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = Stream))]
pub struct StreamInfo {
    pub name: String,
    /// The app that implies the stream, unless it is cluster-wide.
    pub app: Option<String>,
    pub attributes: Vec<AttributeInfo>,
    /// The feeds that hold it.
    #[serde(default)]
    pub feeds: Vec<String>,
    /// Its app has been removed. Its rows can be read for as long as the log retains them.
    #[serde(default)]
    pub removed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = Attribute))]
pub struct AttributeInfo {
    pub name: String,
    #[serde(rename = "type")]
    pub ty: String,
}

/// All that a peer answers to an edit. [`EditReceipt`] is released, and so cannot grow.
#[doc(hidden)]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct EditAnswer {
    /// The figures.
    #[serde(flatten)]
    pub receipt: EditReceipt,
    /// The names of the first thousand queries that have stopped, and whose state was dropped.
    #[serde(default)]
    pub stopped_queries: Vec<String>,
    /// The names of all queries that go on, and lose state.
    #[serde(default)]
    pub reset_queries: Vec<String>,
    /// The first thousand of the kept queries that have been started anew, and have taken their state along.
    #[serde(default)]
    pub changed_queries: Vec<String>,
    /// Those of them whose next results may not be what the new text would always have given: for one period of an output
    /// rate, or for the batch that is open.
    #[serde(default)]
    pub adjusted_queries: Vec<String>,
    /// Only if the edit was asked to warm its queries.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warm: Option<Warming>,
    /// The number of the version that the edit has made, once it is applied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<u64>,
}

/// Whether the retained log is enough to fill the state of new and reset queries.
#[doc(hidden)]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Warming {
    /// Whether it goes back far enough for all of them.
    pub complete: bool,
    /// When its oldest record arrived. Absent if nothing has been trimmed.
    pub since: Option<String>,
    /// The first thousand for which it may be too short.
    pub short_queries: Vec<String>,
}
