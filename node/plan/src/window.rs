//! Windows and their parameters. Times are in milliseconds.

use dunlin_protocol::Timestamp;
use serde::Serialize;

use super::{Aggregate, Expr, Retraction, Schedule, Zone};

/// A `streaming` batch window passes rows on as they come, and only lets them expire in batches.
#[derive(Clone, Debug, Serialize)]
pub enum Window {
    Length(usize),
    Time(i64),
    TimeLength {
        span: i64,
        length: usize,
    },
    ExternalTime {
        time: Expr,
        span: i64,
    },
    Delay(i64),
    Expression(Condition),
    LengthBatch {
        length: usize,
        streaming: bool,
    },
    TimeBatch {
        period: i64,
        start: Option<i64>,
        streaming: bool,
        /// With one, batches line up with its clocks, and `start` shifts them.
        #[serde(skip_serializing_if = "Option::is_none")]
        zone: Option<Zone>,
    },
    ExternalTimeBatch {
        time: Expr,
        period: i64,
        start: Option<Expr>,
        timeout: Option<i64>,
        stamps_end: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        zone: Option<Zone>,
    },
    /// Each chunk is a batch, cut into pieces of a length if one is given.
    Batch(Option<usize>),
    Cron(Schedule),
    ExpressionBatch {
        condition: Condition,
        includes_trigger: bool,
        streaming: bool,
    },
    /// The keys say whether they are descending.
    Sort {
        length: usize,
        keys: Vec<(Expr, bool)>,
    },
    Session {
        gap: i64,
        key: Option<Expr>,
        latency: i64,
    },
    Frequent {
        count: usize,
        key: Vec<Expr>,
    },
    LossyFrequent {
        support: f64,
        error: f64,
        key: Vec<Expr>,
    },
    /// At each multiple of `hop`, the rows of the last `span` are a batch.
    Hopping {
        span: i64,
        hop: i64,
        zone: Option<Zone>,
    },
    Unique(Box<Unique>),
}

/// A window that holds one row for each key.
#[derive(Clone, Debug, Serialize)]
pub struct Unique {
    pub key: Vec<Expr>,
    /// Whether a row whose key is there is dropped. Otherwise it takes the place of the earlier one.
    pub keeps_first: bool,
    /// When rows leave besides: by `length` or `time`, or in batches.
    pub limit: Option<Window>,
    /// Whether those who read it are told of rows that leave.
    pub expires: bool,
}

/// How long the rows of a sliding window stay, and how many of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Extent {
    pub span: Option<i64>,
    pub length: Option<usize>,
}

impl Extent {
    /// The first time at which a row that has entered at this time is gone.
    #[inline(always)]
    pub fn expiry(self, entered: Timestamp) -> Timestamp {
        self.span.map_or(Timestamp::MAX, |span| entered.saturating_add(span))
    }

    /// Whether the oldest of `held` rows must leave before another enters at the time `now`.
    #[inline(always)]
    pub fn pushes_out(self, entered: Timestamp, held: usize, now: Timestamp) -> bool {
        self.length.is_some_and(|length| held >= length) || self.span.is_some() && self.expiry(entered) <= now
    }
}

/// What an expression window must satisfy. It may pick the window's first and last rows.
#[derive(Clone, Debug, Serialize)]
pub struct Condition {
    pub test: Expr,
    pub aggregates: Box<[Aggregate]>,
}

impl Window {
    /// `Some` if rows leave it one by one, oldest first.
    #[inline]
    pub fn extent(&self) -> Option<Extent> {
        let (span, length) = match *self {
            Window::Length(length) => (None, Some(length)),
            Window::Time(span) | Window::Delay(span) | Window::ExternalTime { span, .. } => {
                (Some(span), None)
            }
            Window::TimeLength { span, length } => (Some(span), Some(length)),
            _ => return None,
        };
        Some(Extent { span, length })
    }

    /// The window that says when rows leave: that inside a unique one, or else itself.
    #[inline]
    pub fn timing(&self) -> &Window {
        match self {
            Window::Unique(unique) => unique.limit.as_ref().unwrap_or(self),
            _ => self,
        }
    }

    pub fn has_timers(&self) -> bool {
        matches!(
            self.timing(),
            Window::Time(_)
                | Window::TimeLength { .. }
                | Window::Delay(_)
                | Window::TimeBatch { .. }
                | Window::ExternalTimeBatch { timeout: Some(_), .. }
                | Window::Cron(_)
                | Window::Session { .. }
                | Window::Hopping { .. }
        )
    }

    /// Whether aggregates start afresh with each batch.
    pub fn is_batch(&self) -> bool {
        matches!(
            self.timing(),
            Window::LengthBatch { .. }
                | Window::Hopping { .. }
                | Window::TimeBatch { .. }
                | Window::ExternalTimeBatch { .. }
                | Window::Batch(_)
                | Window::Cron(_)
                | Window::ExpressionBatch { .. }
        )
    }

    /// How rows leave. A batch window lets them expire only if `expiry_is_used`.
    pub fn retraction(&self, expiry_is_used: bool) -> Retraction {
        match self {
            Window::Delay(_) => Retraction::Never,
            Window::Unique(unique) if !unique.expires => Retraction::Never,
            _ if self.is_batch() && !expiry_is_used => Retraction::Never,
            Window::Length(_)
            | Window::Time(_)
            | Window::TimeLength { .. }
            | Window::ExternalTime { .. }
            | Window::Expression(_) => Retraction::InOrder,
            _ => Retraction::AnyOrder,
        }
    }

    pub fn expressions_mut(&mut self) -> Vec<&mut Expr> {
        match self {
            Window::ExternalTime { time, .. } => vec![time],
            Window::ExternalTimeBatch { time, start, .. } => [time].into_iter().chain(start).collect(),
            Window::Expression(condition) | Window::ExpressionBatch { condition, .. } => {
                let arguments = condition.aggregates.iter_mut().map(|aggregate| &mut aggregate.argument);
                arguments.chain([&mut condition.test]).collect()
            }
            Window::Sort { keys, .. } => keys.iter_mut().map(|(key, _)| key).collect(),
            Window::Session { key, .. } => key.iter_mut().collect(),
            Window::Frequent { key, .. } | Window::LossyFrequent { key, .. } => key.iter_mut().collect(),
            Window::Unique(unique) => unique
                .key
                .iter_mut()
                .chain(unique.limit.iter_mut().flat_map(Window::expressions_mut))
                .collect(),
            _ => Vec::new(),
        }
    }
}
