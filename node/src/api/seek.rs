//! Finds where in a feed a reader starts, by offset or by time.
//!
//! Stamps never decrease along a feed, so a time is found by bisection, with one page of records read at each step.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::str::FromStr;
use std::sync::Arc;

use axum::http::StatusCode;
use dunlin_cluster::log::Record;
use dunlin_protocol::{FeedId, Offset, ReadFrom, Timestamp};

use super::problem::Problem;
use super::{Api, Start, ask, patiently};
use crate::editing::Retained;
use crate::format::{moment, quote, time_text};
use crate::peer::request::{RefusalKind, Request};

/// The value of `--from` and `?from=`.
#[derive(Clone, Debug)]
pub enum Position {
    InLog(ReadFrom),
    /// A time of arrival. It keeps its text, so that a duration counts back from the peer's clock and not the client's.
    Time(Timestamp, String),
}

impl FromStr for Position {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let time = || Some(Self::Time(moment(text, jiff::Timestamp::now().as_millisecond())?, text.into()));
        text.parse().ok().map(|Start(from)| Self::InLog(from)).or_else(time).ok_or(
            "expected `start`, `end`, an offset, a time such as 2026-03-04T10:00:00Z, or a duration such as 2h",
        )
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::InLog(ReadFrom::Start) => f.write_str("start"),
            Self::InLog(ReadFrom::End) => f.write_str("end"),
            Self::InLog(ReadFrom::At(offset)) => write!(f, "{offset}"),
            Self::Time(_, text) => f.write_str(text),
        }
    }
}

/// The committed offsets from a position on.
pub(super) struct Stretch {
    pub offsets: Range<Offset>,
    /// Set if the log no longer reaches back to the position. It says so, and the offsets are all that are retained.
    pub shortfall: Option<String>,
}

impl Stretch {
    pub async fn from(api: &Api, feed: &Arc<str>, position: &Position) -> Result<Self, Problem> {
        let Range { start, end } = retained(api, feed).await?;
        let short = |place| Self {
            offsets: start..end,
            shortfall: Some(format!("the log no longer goes back before {place}")),
        };
        let first = match *position {
            Position::InLog(ReadFrom::Start) => start,
            Position::InLog(ReadFrom::End) => end,
            Position::InLog(ReadFrom::At(offset)) if offset < start => {
                return Ok(short(format!("offset {start}")));
            }
            Position::InLog(ReadFrom::At(offset)) => offset,
            Position::Time(time, _) => match first_at(api, feed, start..end, time).await? {
                // Records of that time or a later one may have been trimmed.
                (first, Some(oldest)) if first == start && start > 0 && oldest > time => {
                    return Ok(short(time_text(oldest)));
                }
                (first, _) => first,
            },
        };
        Ok(Self { offsets: first..end, shortfall: None })
    }

    /// Refuses a reader that may have missed rows.
    pub fn whole(self) -> Result<Range<Offset>, Problem> {
        let gone = |cause| RefusalKind::Gone.because(cause, "read from there, or from the start").into();
        self.shortfall.map_or(Ok(self.offsets), |cause| Err(gone(cause)))
    }
}

/// How far back each feed goes. Of one whose writer is silent, nothing is known to be left.
pub(super) async fn retention(api: &Api) -> Retained {
    let now = jiff::Timestamp::now().as_millisecond();
    let feeds =
        async { ask!(api, Request::Cluster, Cluster) }.await.map(|cluster| cluster.feeds).unwrap_or_default();
    let mut since = BTreeMap::from_iter(feeds.is_empty().then_some((FeedId::MAIN, now)));
    for feed in feeds.iter().filter(|feed| feed.start != Some(0)) {
        let oldest = match feed.start {
            Some(start) => records(api, &feed.name.as_str().into(), start).await.ok(),
            None => None,
        };
        since.insert(FeedId::of(&feed.name), oldest.and_then(|it| Some(it.first()?.stamp)).unwrap_or(now));
    }
    Retained { since, now }
}

async fn retained(api: &Api, name: &str) -> Result<Range<Offset>, Problem> {
    let feeds = ask!(api, Request::Cluster, Cluster)?.feeds;
    let feed = feeds.iter().find(|feed| feed.name == name);
    if feed.is_none() && !feeds.is_empty() {
        let cause = format!("there is no feed {}", quote(name));
        return Err(Problem::new(StatusCode::NOT_FOUND, cause, "see `dunlin status`"));
    }
    let offsets = feed.and_then(|feed| Some(feed.start?..feed.end?));
    offsets.ok_or_else(|| RefusalKind::Unavailable.because("the feed's writer is silent", "try again").into())
}

/// The offset and stamp of the first record that arrived at `time` or later, or else the end.
async fn first_at(
    api: &Api,
    feed: &Arc<str>,
    Range { mut start, mut end }: Range<Offset>,
    time: Timestamp,
) -> Result<(Offset, Option<Timestamp>), Problem> {
    let mut stamp = None;
    // All records before `start` are earlier, and none from `end` on.
    while start < end {
        let page = records(api, feed, start + (end - start) / 2).await?;
        let (earlier, later) = page.split_at(page.partition_point(|record| record.stamp < time));
        if let Some(last) = earlier.last() {
            start = last.end();
        }
        if let Some(first) = later.first().filter(|first| first.offset < end) {
            (end, stamp) = (first.offset, Some(first.stamp));
        }
    }
    Ok((end, stamp))
}

/// A page of records, from the one that holds `from`, which must be committed.
pub(super) async fn records(api: &Api, feed: &Arc<str>, from: Offset) -> Result<Vec<Arc<Record>>, Problem> {
    let fetch = async || {
        let request = Request::On(feed.clone(), Box::new(Request::Records(from)));
        // An empty answer means that the keeper who gave it is behind.
        let records = Some(ask!(api, request, Records)?).filter(|records| !records.is_empty());
        records.ok_or_else(|| RefusalKind::Unavailable.because("the log ends early", "try again").into())
    };
    patiently(|| api.pages.throttle(fetch())).await
}
