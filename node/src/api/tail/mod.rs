//! Streams the events of one stream to a client, as JSON Lines or as server-sent events.
//!
//! This file reads the request and opens the readers. [`reader`] pages through the log, and [`condition`] picks rows.

mod condition;
mod reader;

use std::str::FromStr;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::IntoResponse;
use dunlin_protocol::{Offset, ReadFrom, Schema};
use futures::StreamExt;

use super::grant::Grant;
use super::openapi::Event;
use super::params::{Named, Params, header, names_type};
use super::problem::Problem;
use super::seek::{Position, Stretch};
use super::shapes::{FROM_HEADER, PROGRESS_HEADER};
use super::{Answer, Shared, streams};
use reader::{Framing, Origin, Reader, Target};

const EVENT_STREAM: &str = "text/event-stream";
const NEXT_HEADER: &str = "dunlin-next";

/// Where a reader starts.
#[derive(Clone, Copy, Debug)]
pub struct Start(pub ReadFrom);

impl FromStr for Start {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(Self(match text {
            "start" => ReadFrom::Start,
            "end" => ReadFrom::End,
            offset => ReadFrom::At(offset.parse().map_err(|_| "expected `start`, `end` or an offset")?),
        }))
    }
}

/// Read a stream
#[utoipa::path(
    get, path = "/v1/streams/{stream}/events", operation_id = "readStream",
    params(
        ("stream" = String, Path, description = "The stream's name"),
        ("app" = Option<String>, Query, description = "The app that implies the stream"),
        ("from" = Option<String>, Query, description = "start, end, an offset, a time in ISO 8601, or a duration back from now; by default end if following, else start"),
        ("where" = Option<String>, Query, description = "Only the rows for which this SiddhiQL condition holds"),
        ("follow" = Option<bool>, Query, description = "Go on for ever; the default only for server-sent events"),
        ("tentative" = Option<String>, Query, description = "With true, also the results that a cut-off peer works out. With only, those alone: then `from` counts among them, and the header Dunlin-Next says where to go on"),
        ("feed" = Option<String>, Query, description = "Which feed to read, of a stream that is spread over several"),
        ("Last-Event-ID" = Option<u64>, Header, description = "Resume after this offset"),
        ("Dunlin-Progress" = Option<bool>, Header, description = "Add lines that say how far a quiet stream is read"),
    ),
    responses(
        (status = 200, description = "Its events, in the order of the log",
            content((Event = "application/x-ndjson"), (String = "text/event-stream"))),
    ),
)]
pub(super) async fn get(
    State(api): Shared,
    Named(name): Named<String>,
    grant: Grant,
    mut params: Params,
    headers: HeaderMap,
) -> Answer {
    let as_events = names_type(&headers, "accept", EVENT_STREAM);
    let app: Option<String> = params.take("app")?;
    let follow = params.flag("follow")?.unwrap_or(as_events);
    let is_only_tentative = params.take_if("tentative", "only");
    let wants_tentative = params.flag("tentative")?.unwrap_or(false);
    let asked = params.take("from")?;
    let condition: Option<String> = params.take("where")?;
    let feed: Option<String> = params.take("feed")?;
    params.finish()?;
    let resumed = header(&headers, "last-event-id")?.map(|last: Offset| ReadFrom::At(last.saturating_add(1)));

    let framing = match header(&headers, PROGRESS_HEADER)? {
        _ if as_events => Framing::Events,
        Some(true) => Framing::LinesWithProgress,
        _ => Framing::Lines,
    };

    let schema = streams::find(&api, app.as_deref(), &name, grant).await?;
    let feed = feed_of(&schema, feed.as_deref())?;
    let condition = condition::compile(condition, &schema).await?;
    let from = match resumed.map(Position::InLog).or(asked) {
        Some(Position::InLog(from)) => from,
        Some(_) if is_only_tentative => {
            return Err(Problem::invalid(
                "tentative results cannot be read from a time",
                "give `start`, `end` or a number",
            ));
        }
        Some(time) => ReadFrom::At(Stretch::from(&api, &feed, &time).await?.whole()?.start),
        None if follow => ReadFrom::End,
        None => ReadFrom::Start,
    };
    let target = Target { api, schema, feed, condition, framing, response: Arc::default() };
    let media_type = if as_events { EVENT_STREAM } else { "application/x-ndjson" };
    // nginx holds an answer back until its buffer is full, unless it is told not to.
    let headers = [("content-type", media_type), ("cache-control", "no-store"), ("x-accel-buffering", "no")];
    if is_only_tentative {
        let mut reader = Reader::new(target, Origin::Tentative, from);
        reader.open(follow).await?;
        let next = reader.end().map(|end| [(NEXT_HEADER, end)]);
        return Ok((headers, next, Body::from_stream(reader.pieces())).into_response());
    }
    let mut tentative = None;
    if wants_tentative {
        // Tentative results have offsets of their own, so an offset in the log says nothing about them.
        let from = if from == ReadFrom::End { from } else { ReadFrom::Start };
        tentative.insert(Reader::new(target.clone(), Origin::Tentative, from)).open(follow).await?;
    }
    let mut log =
        Reader::new(target, if wants_tentative { Origin::LogBesideTentative } else { Origin::Log }, from);
    let first_offset = match log.open(follow).await {
        // This peer is cut off. If it asked for the end after the heal, it would miss the results of its spool.
        Err(problem) if wants_tentative && problem.is_transient() && follow && from == ReadFrom::End => {
            Some(log.start_at_known_end().await?)
        }
        Err(problem) if wants_tentative && problem.is_transient() => None,
        opened => Some(opened?),
    };
    let log =
        futures::stream::iter((follow || first_offset.is_some()).then_some(log)).flat_map(Reader::pieces);
    let tentative = futures::stream::iter(tentative).flat_map(Reader::pieces);
    let body = match follow {
        true => Body::from_stream(futures::stream::select(log, tentative)),
        false => Body::from_stream(log.chain(tentative)),
    };
    Ok((headers, first_offset.map(|offset| [(FROM_HEADER, offset)]), body).into_response())
}

/// Offsets count within a feed, so a stream that is spread over several is read from one at a time.
fn feed_of(schema: &Schema, named: Option<&str>) -> Result<Arc<str>, Problem> {
    let feeds = schema.feeds();
    let is_meant = |feed: &&Arc<str>| named.map_or(feeds.len() == 1, |named| ***feed == *named);
    feeds.iter().find(is_meant).cloned().ok_or_else(|| {
        let cause = format!("stream {} is on these feeds: {}", schema.stream, feeds.join(", "));
        Problem::invalid(cause, "name one, with ?feed= or --feed")
    })
}
