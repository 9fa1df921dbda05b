//! Takes events. One request becomes one record of each feed that it is for: all of that is there, or none.

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use dunlin_protocol::{Batch, Events, NO_TIME};

use super::body::{Held, too_large};
use super::grant::Grant;
use super::openapi::{Event, InputParams, ProducerHeaders, SendParams};
use super::params::{Named, Params, header, names_type};
use super::problem::Problem;
use super::shapes::{BINARY_MEDIA_TYPE, PRODUCER_HEADER, SEQUENCE_HEADER, SendReceipt, SendState};
use super::teams::Right;
use super::{Answer, Api, MAX_EVENTS_BYTES, Shared, ask, json, off_thread};
use crate::format::{
    Chunk, Destination, ReadError, ReadOptions, Reader, Streams, decode_events, expanded_text_bytes,
    is_packed, quote,
};
use crate::peer::request::{Request, Sent};
use crate::peer::streams::KnownStreams;
use crate::shell::Stage;

const MAX_PRODUCER_BYTES: usize = 128;
/// A binary request holds each string once, however many rows have it. This bounds the strings of all its rows.
const MAX_EXPANDED_BYTES: u64 = 1 << 30;
/// Smaller bodies are parsed on the connection's own task, which is quicker than waking another thread.
const SMALL_TEXT_BYTES: usize = 16 << 10;
const SMALL_BINARY_BYTES: usize = 256 << 10;

/// A request's events, not yet read.
struct Upload {
    body: Held,
    is_binary: bool,
    stream: Option<String>,
    options: ReadOptions,
    grant: Grant,
}

/// Send events that name their streams
#[utoipa::path(
    post, path = "/v1/events", operation_id = "sendEvents",
    params(ProducerHeaders, SendParams, InputParams),
    request_body(description = "One event a line", content = Event, content_type = "application/x-ndjson"),
    responses(
        (status = 200, description = "Committed", body = SendReceipt),
        (status = 202, description = "Spooled on this peer, which is cut off", body = SendReceipt),
    ),
)]
pub(super) async fn post(
    State(api): Shared,
    grant: Grant,
    params: Params,
    headers: HeaderMap,
    body: Body,
) -> Answer {
    take(&api, grant, None, params, &headers, body).await
}

/// Send events of one stream
#[utoipa::path(
    post, path = "/v1/streams/{stream}/events", operation_id = "sendToStream",
    params(("stream" = String, Path, description = "The stream's name"), ProducerHeaders, SendParams, InputParams),
    request_body(
        description = "JSON Lines, a JSON array or a table, told apart by content",
        content((Object = "application/x-ndjson"), ([Object] = "application/json"), (String = "text/csv")),
    ),
    responses(
        (status = 200, description = "Committed", body = SendReceipt),
        (status = 202, description = "Spooled on this peer, which is cut off", body = SendReceipt),
    ),
)]
pub(super) async fn post_to_stream(
    State(api): Shared,
    Named(stream): Named<String>,
    grant: Grant,
    params: Params,
    headers: HeaderMap,
    body: Body,
) -> Answer {
    take(&api, grant, Some(stream), params, &headers, body).await
}

async fn take(
    api: &Api,
    grant: Grant,
    stream: Option<String>,
    mut params: Params,
    headers: &HeaderMap,
    body: Body,
) -> Answer {
    // The body comes first: an answer that overtakes it would reach many clients as a broken connection.
    let mut body = api.bodies.read(body, MAX_EVENTS_BYTES).await?;
    let received_at = Instant::now();
    if is_packed(&body.bytes) {
        api.bodies.charge(&mut body, MAX_EVENTS_BYTES)?;
    }
    let options = read_options(&mut params)?;
    let may_spool = params.flag("spool")?.unwrap_or(true);
    let partial = params.flag("partial")?.unwrap_or(false);
    params.finish()?;
    if grant.team().is_some_and(|team| !team.may.contains(&Right::Send)) {
        return Err(grant.refusal("send events"));
    }
    let producer = producer(headers, &grant)?;
    let is_binary = names_type(headers, "content-type", BINARY_MEDIA_TYPE);
    let upload = Arc::new(Upload { body, is_binary, stream, options, grant });

    // On an error, read again with fresh schemas: another peer may have changed the streams a moment ago.
    let terms = Terms { producer, may_spool, partial, received_at };
    match read(api, &upload, false).await {
        Ok(chunk) if chunk.bad_row_count == 0 => match send(api, chunk, &terms).await {
            Err(problem) if problem.status == StatusCode::CONFLICT => {}
            answer => return answer,
        },
        Err(problem) if [StatusCode::PAYLOAD_TOO_LARGE, StatusCode::FORBIDDEN].contains(&problem.status) => {
            return Err(problem);
        }
        _ => {}
    }
    send(api, read(api, &upload, true).await?, &terms).await
}

/// What a request says about its events.
struct Terms {
    producer: Option<(Arc<str>, u64)>,
    may_spool: bool,
    partial: bool,
    received_at: Instant,
}

async fn send(api: &Api, chunk: Chunk, terms: &Terms) -> Answer {
    let Terms { ref producer, may_spool, partial, received_at } = *terms;
    let Chunk { events, clock, bad_rows, bad_row_count, rejected, mut warnings, .. } = chunk;
    rejected.iter().for_each(|(stream, (rows, cause))| api.stats.reject(stream, *rows, cause));
    api.counters.rejected_rows.fetch_add(bad_row_count, Ordering::Relaxed);
    if let Some(first) = bad_rows.first().filter(|_| !partial) {
        let remedy = "no event was taken: correct the rows, or add ?partial=true to take the good ones";
        return Err(
            Problem::invalid(format!("line {}: {}", first.line, first.cause), remedy).with_rows(bad_rows)
        );
    }
    warnings
        .extend(clock.map(|_| "a line with a time alone moves no clock on a cluster, and is skipped".into()));

    api.peer.stages.note(Stage::Intake, received_at);
    let (count, read_at) = (events.len(), Instant::now());
    let sent = match producer.clone() {
        None if events.is_empty() => Sent::Committed { offset: None },
        producer => ask!(api, Request::Send { events, producer, may_spool }, Sent)?,
    };
    let (status, state, offset, counter) = match sent {
        Sent::Committed { offset } => {
            (StatusCode::OK, SendState::Committed, offset, &api.counters.committed_events)
        }
        Sent::Spooled => (StatusCode::ACCEPTED, SendState::Spooled, None, &api.counters.spooled_events),
    };
    if matches!(sent, Sent::Committed { offset: Some(_) }) {
        api.peer.stages.note(Stage::Commit, read_at);
    }
    if sent != (Sent::Committed { offset: None }) {
        counter.fetch_add(count as u64, Ordering::Relaxed);
    }
    json(
        status,
        &SendReceipt { state, events: count, offset, rejected: bad_row_count, rows: bad_rows, warnings },
    )
}

pub(super) fn read_options(params: &mut Params) -> Result<ReadOptions, Problem> {
    Ok(ReadOptions {
        time: params.take("time")?,
        time_format: params.take("time-format")?,
        columns: params.take_all("column")?,
        decimal_comma: params.flag("decimal-comma")?.unwrap_or(false),
        decimal_point: params.flag("decimal-point")?.unwrap_or(false),
        zone: params.take("zone")?,
        year: params.take::<i16>("year")?.map(|year| year.clamp(1, 9_998)),
        nulls: params.take_all("null")?,
        rows: params.take("rows")?,
        lines: params.flag("lines")?.unwrap_or(false),
        regex: params.take("regex")?,
        no_header: params.flag("no-header")?.unwrap_or(false),
        delimiter: params.take("delimiter")?,
        encoding: params.take("encoding")?,
        ..ReadOptions::default()
    })
}

/// A team's producers are its own, or it could have another's batches dropped as repeats.
pub(super) fn producer(headers: &HeaderMap, grant: &Grant) -> Result<Option<(Arc<str>, u64)>, Problem> {
    match (header::<String>(headers, PRODUCER_HEADER)?, header(headers, SEQUENCE_HEADER)?) {
        (None, None) => Ok(None),
        (Some(name), Some(sequence @ 1..)) if (1..=MAX_PRODUCER_BYTES).contains(&name.len()) => {
            // No header holds a line break.
            let name = grant.team().map_or_else(|| name.clone(), |team| format!("{}\n{name}", team.name));
            Ok(Some((name.into(), sequence)))
        }
        _ => Err(Problem::invalid(
            "Dunlin-Producer and Dunlin-Sequence do not name a request",
            format!("give both: a name of up to {MAX_PRODUCER_BYTES} bytes, and a number from 1"),
        )),
    }
}

async fn read(api: &Api, upload: &Arc<Upload>, fresh: bool) -> Result<Chunk, Problem> {
    let (targets, own) = (known_streams(api, fresh, &upload.grant).await?, upload.clone());
    let streams = targets.streams.clone();
    let most = if upload.is_binary { SMALL_BINARY_BYTES } else { SMALL_TEXT_BYTES };
    let mut chunk = match upload.body.bytes.len() <= most && !is_packed(&upload.body.bytes) {
        true => upload.read(streams, &upload.body.bytes[..]),
        false => {
            off_thread(move |caller| own.read(streams, caller.while_waiting(&own.body.bytes[..]))).await?
        }
    }?;
    let taken = chunk.events.batches().iter().map(|batch| &batch.schema().stream.name);
    taken.chain(chunk.rejected.keys()).try_for_each(|name| upload.grant.require_stream(Right::Send, name))?;
    chunk.warnings.extend(chunk.events.batches().iter().find_map(|batch| targets.leap_of_clock(batch)));
    Ok(chunk)
}

/// The streams that take events.
pub(super) struct Targets {
    streams: Arc<Streams>,
    /// Those of apps with `@app:playback`.
    in_playback: foldhash::HashSet<Arc<str>>,
}

impl Targets {
    fn of(known: KnownStreams) -> Arc<Self> {
        let in_playback = known.in_playback.values().flat_map(|streams| streams.iter().cloned()).collect();
        Arc::new(Self { streams: Arc::new(Streams::from(known.present)), in_playback })
    }

    fn leap_of_clock(&self, batch: &Batch) -> Option<String> {
        let stream = &batch.schema().stream.name;
        (self.in_playback.contains(stream) && batch.ts().contains(&NO_TIME)).then(|| {
            format!(
                "rows of {} have no time, so they got that of their arrival. An app with `@app:playback` reads them: its clock \
                 leaps to the present, and earlier events are late from now on. Give each row its time, or the app `max.ahead`",
                quote(stream)
            )
        })
    }
}

/// Waking the peer's thread is costly, so it is asked only when the streams may have changed.
async fn known_streams(api: &Api, fresh: bool, grant: &Grant) -> Result<Arc<Targets>, Problem> {
    // Errors are reported only from a fresh reading, and must not tell a team of other streams.
    if fresh && grant.team().is_some() {
        let (streams, grant) = (ask!(api, Request::Streams { fresh }, Streams)?, grant.clone());
        return off_thread(move |_| Targets::of(grant.narrow(streams))).await;
    }
    let digest = api.peer.streams_digest();
    if let Some((_, streams)) = api.streams.borrow().as_ref().filter(|(known, _)| *known == digest && !fresh)
    {
        return Ok(streams.clone());
    }
    let streams = Targets::of(ask!(api, Request::Streams { fresh }, Streams)?);
    api.streams.send_replace(Some((digest, streams.clone())));
    Ok(streams)
}

impl Upload {
    /// `text` reads the body.
    fn read(&self, streams: Arc<Streams>, text: impl Read + Send) -> Result<Chunk, Problem> {
        let find = |name: &str| {
            let remedy = "events go to streams that an app has defined";
            let unknown = || Problem::new(StatusCode::NOT_FOUND, streams.unknown(name), remedy);
            streams.get(name).cloned().ok_or_else(unknown)
        };
        let named = self.stream.as_deref().map(find).transpose()?;
        if self.is_binary {
            let events = decode(&self.body.bytes)?;
            // A client need not know which feed a stream is on, or that it has gained attributes.
            let bind = |batch: &Batch| {
                let schema = batch.schema();
                let wanted = named.clone().map_or_else(|| find(&schema.stream.name), Ok)?;
                let fits = wanted.stream == schema.stream && wanted.extends(schema);
                fits.then(|| batch.by_name(&wanted)).ok_or_else(|| {
                    let cause = format!("the events for {} do not fit {wanted}", quote(&schema.stream.name));
                    Problem::new(StatusCode::CONFLICT, cause, "read them again under that definition")
                })
            };
            let batches = events.batches().iter().map(bind).collect::<Result<_, _>>()?;
            let events = Events::new(batches, events.order().into()).map_err(Problem::internal)?;
            return Ok(Chunk { events, ..Default::default() });
        }
        let destination = Destination { streams, named };
        Reader::read_all(text, destination, self.options.clone(), MAX_EVENTS_BYTES as u64).map_err(|error| {
            match error {
                ReadError::TooLarge(_) => too_large(MAX_EVENTS_BYTES),
                error => Problem::invalid(error.to_string(), "no event was taken"),
            }
        })
    }
}

/// A body of columns.
pub(super) fn decode(bytes: &[u8]) -> Result<Events, Problem> {
    let events = decode_events(bytes)
        .map_err(|cause| Problem::invalid(cause, "use a client of this version, or send JSON"))?;
    if expanded_text_bytes(&events) > MAX_EXPANDED_BYTES {
        let cause = format!("the strings of its rows add up to more than {} MiB", MAX_EXPANDED_BYTES >> 20);
        return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, cause, "split it over several requests"));
    }
    Ok(events)
}
