//! Reads a stream from the log and hands it to an endpoint, in order and at least once.
//!
//! It holds one page, and the text of a part of it. While the other end is down the log is its buffer: the unit's
//! checkpoint keeps the undelivered part from being trimmed. While nothing comes, it [parks](super::watch).

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::bail;
use async_trait::async_trait;
use dunlin_cluster::wire::{Answer, Call, Denial, Report};
use dunlin_protocol::{Offset, Page, ReadFrom};
use dunlin_query::connector::{Endpoint, SinkMap};
use tokio::time::Instant;

use super::encode::Encoder;
use super::message::Message;
use super::position::{FeedAccess, PositionLog, UPKEEP_INTERVAL, report, unexpected};
use super::stats::Backoff;
use super::{Context, file, http, in_time, kafka, mqtt, nats};
use crate::format::printable;

/// What was delivered in this time is delivered again after a crash or a move.
const SAVE_INTERVAL_MS: u32 = 100;
const IDLE_WAIT_MS: u32 = 1_000;
const PARK_AFTER: Duration = Duration::from_millis(900);
/// Well below what brokers take in one request unless told otherwise.
const BATCH_BYTES: usize = 256 << 10;

/// A connection to the other end. It is dropped after an error.
#[async_trait]
pub(super) trait SinkConnection: Send {
    fn batch_size(&self) -> usize;
    /// Returns once the other end has confirmed them all.
    async fn deliver(&mut self, heading: &str, messages: &[Message]) -> anyhow::Result<()>;
}

/// The `tracing` target of the log sink. Its lines are the sink's output, so no log level may filter them out.
pub const LOG_SINK_TARGET: &str = "dunlin::log_sink";

struct Log(String);

#[async_trait]
impl SinkConnection for Log {
    fn batch_size(&self) -> usize {
        256
    }

    async fn deliver(&mut self, _: &str, messages: &[Message]) -> anyhow::Result<()> {
        messages
            .iter()
            .for_each(|message| tracing::info!(target: LOG_SINK_TARGET, "{}: {}", printable(&self.0), printable(&String::from_utf8_lossy(&message.body))));
        Ok(())
    }
}

async fn connect(context: &Arc<Context>, map: &SinkMap) -> anyhow::Result<Box<dyn SinkConnection>> {
    context.permits.admit(&context.connector)?;
    Ok(match &context.connector.endpoint {
        Endpoint::Kafka(kafka) => Box::new(kafka::Producer::connect(context, kafka).await?),
        Endpoint::Nats(nats) => Box::new(nats::Publisher::connect(context, nats).await?),
        Endpoint::Mqtt(mqtt) => Box::new(mqtt::Publisher::connect(context, mqtt).await?),
        Endpoint::Http(http) => Box::new(http::Webhook::new(context, http, map)?),
        Endpoint::File(file) => Box::new(file::Appender::open(context, file).await?),
        Endpoint::Log { prefix } => Box::new(Log(prefix.clone())),
    })
}

struct Sink<'a> {
    context: &'a Arc<Context>,
    map: &'a SinkMap,
    positions: PositionLog<Context>,
    encoder: Encoder,
    connection: Option<Box<dyn SinkConnection>>,
    backoff: Backoff,
    retry_at: Instant,
    /// Everything before this offset has been delivered.
    next: &'a AtomicU64,
    /// The highest value of `next` that is known to be the start of a record. The log can be released only at those.
    boundary: Offset,
    /// What `boundary` was when the position was last saved.
    saved_boundary: Offset,
    has_unsaved: bool,
}

pub(super) async fn run(context: &Arc<Context>, map: &SinkMap) -> anyhow::Result<Infallible> {
    let origin = format!("offsets of {}", context.connector.stream.stream.name);
    let positions = context.open_positions(origin, context.assignment.start.from.to_string()).await?;
    let next = &context.monitor.next;
    next.store(positions.position().parse()?, Ordering::Relaxed);
    let (encoder, backoff) = (Encoder::new(context, map), Backoff::default());
    let sink = Sink {
        context,
        map,
        positions,
        encoder,
        connection: None,
        backoff,
        retry_at: Instant::now(),
        next,
        boundary: 0,
        saved_boundary: 0,
        has_unsaved: false,
    };
    sink.run().await
}

impl Sink<'_> {
    async fn run(mut self) -> anyhow::Result<Infallible> {
        let mut busy_at = Instant::now();
        loop {
            let (mut page, view) = (self.read().await?, &self.context.connector.stream);
            // The other end gets the attributes that this app defines, whatever other apps add to the stream.
            for slice in
                page.slices.iter_mut().filter(|it| it.batch.schema() != view && view.stream.app.is_none())
            {
                if view.agrees_with(slice.batch.schema()) {
                    slice.batch = slice.batch.by_name(view);
                }
            }
            loop {
                let messages = self.encoder.encode(&page, self.next.load(Ordering::Relaxed))?;
                self.deliver(&messages).await?;
                if messages.is_empty() {
                    break;
                }
            }
            self.next.store(page.next, Ordering::Relaxed);
            self.boundary = page.next;
            self.save_if_due().await?;
            if !page.slices.is_empty() {
                busy_at = Instant::now();
            } else if busy_at.elapsed() >= PARK_AFTER && !self.has_unsaved && self.connection.is_some() {
                self.park().await?;
                busy_at = Instant::now();
            }
        }
    }

    /// Returns when there may be something to deliver.
    async fn park(&mut self) -> anyhow::Result<()> {
        let Context { feed, assignment, connector, .. } = &**self.context;
        if connector.stream.stream.app.is_some() {
            return Ok(());
        }
        let mut parked = feed.park(assignment.id, connector.stream.clone(), self.boundary);
        loop {
            self.next.store(Offset::MAX, Ordering::Relaxed);
            let is_woken =
                tokio::time::timeout(self.positions.upkeep_interval(), &mut parked.woken).await.is_ok();
            self.boundary = parked.through();
            self.next.store(self.boundary, Ordering::Relaxed);
            if is_woken {
                return Ok(());
            }
            self.save_if_due().await?;
        }
    }

    async fn read(&mut self) -> anyhow::Result<Page> {
        let (stream, next) =
            (self.context.connector.stream.stream.clone(), self.next.load(Ordering::Relaxed));
        let wait_ms = if self.has_unsaved { SAVE_INTERVAL_MS } else { IDLE_WAIT_MS };
        match self.context.call(Call::Read { stream, from: ReadFrom::At(next), wait_ms }).await? {
            Ok(Answer::Page(page)) => Ok(page),
            // The checkpoint keeps this unit's positions from being trimmed, so an earlier unit of its name saved this one.
            Err(Denial::Trimmed { start }) => {
                let reason = format!(
                    "offsets {next} to {start} were trimmed before it could deliver them; submit it again to go on"
                );
                let failure = Report::Failed {
                    unit: self.context.assignment.id,
                    resumptions: self.context.assignment.resumptions,
                    reason: reason.clone(),
                };
                self.positions.save(self.context.assignment.start.from.max(start).to_string()).await?;
                while self.context.call(report(failure.clone())).await.is_err() {
                    tokio::time::sleep(UPKEEP_INTERVAL).await;
                }
                bail!(reason)
            }
            other => Err(unexpected(other)),
        }
    }

    /// Tries until all are delivered. Fails only if the position cannot be saved.
    async fn deliver(&mut self, mut messages: &[Message]) -> anyhow::Result<()> {
        // Without messages, reconnect only if the back-off has passed. Waiting it out would hold up the log's trimming.
        while !messages.is_empty() || self.connection.is_none() && Instant::now() >= self.retry_at {
            if self.connection.is_none() {
                tokio::time::sleep_until(self.retry_at).await;
            }
            match in_time(self.attempt(messages)).await {
                Ok(count) => {
                    self.context.monitor.succeeded();
                    self.backoff.reset();
                    if let Some(last) = messages.split_off(..count).and_then(|done| done.last()) {
                        self.context.monitor.delivered(count as u64);
                        self.next.store(last.offset + 1, Ordering::Relaxed);
                        self.has_unsaved = true;
                    }
                }
                Err(error) => {
                    self.connection = None;
                    self.retry_at = Instant::now() + self.backoff.after(&error, &self.context.monitor);
                }
            }
            self.save_if_due().await?;
        }
        Ok(())
    }

    /// Returns how many it has delivered.
    async fn attempt(&mut self, messages: &[Message]) -> anyhow::Result<usize> {
        let connection = match &mut self.connection {
            Some(connection) => connection,
            none => none.insert(connect(self.context, self.map).await?),
        };
        let mut bytes = 0;
        let fitting = messages.iter().take(connection.batch_size()).take_while(|message| {
            bytes += message.body.len() + message.id.len();
            bytes <= BATCH_BYTES
        });
        let count = fitting.count().max(1).min(messages.len());
        if count > 0 {
            connection.deliver(&self.encoder.heading, &messages[..count]).await?;
        }
        Ok(count)
    }

    async fn save_if_due(&mut self) -> anyhow::Result<()> {
        let (next, saved) = (self.next.load(Ordering::Relaxed), self.positions.position().parse()?);
        let is_time = self.positions.age() >= Duration::from_millis(SAVE_INTERVAL_MS.into());
        if self.has_unsaved && is_time || self.positions.is_stale(next.saturating_sub(saved)) {
            self.positions.save(next.to_string()).await?;
            (self.has_unsaved, self.saved_boundary) = (false, self.boundary);
        }
        self.positions.release_before(self.saved_boundary).await
    }
}
