//! Reads a stream from the log and hands it to an endpoint, in order and at least once.
//!
//! It holds one page. While the other end is down the log is its buffer, which the unit's checkpoint keeps.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::bail;
use async_trait::async_trait;
use dunlin_cluster::wire::{Answer, Call, Denial, Report};
use dunlin_protocol::{Offset, Page, ReadFrom};
use dunlin_query::connector::Endpoint;
use tokio::time::Instant;

use super::board::Backoff;
use super::encode::{Encoder, Message};
use super::journal::{Journal, UPKEEP_INTERVAL, unexpected};
use super::{Context, file, http, in_time, kafka, mqtt, nats};
use crate::format::printable;

/// What was delivered in this time is delivered again after a crash or a move.
const NOTE_INTERVAL_MS: u32 = 100;
const IDLE_WAIT_MS: u32 = 1_000;
/// Well below what brokers take in one request unless told otherwise.
const BATCH_BYTES: usize = 256 << 10;

/// A connection to the other end. It is dropped after an error.
#[async_trait]
pub(super) trait Outlet: Send {
    fn batch_size(&self) -> usize;
    /// Returns once the other end has confirmed them all.
    async fn deliver(&mut self, heading: &str, messages: &[Message]) -> anyhow::Result<()>;
}

/// What it logs is delivery, so no log level may filter it out.
pub const LOG_SINK_TARGET: &str = "dunlin::log_sink";

struct Log(String);

#[async_trait]
impl Outlet for Log {
    fn batch_size(&self) -> usize {
        256
    }

    async fn deliver(&mut self, _: &str, messages: &[Message]) -> anyhow::Result<()> {
        messages
            .iter()
            .for_each(|message| tracing::info!(target: LOG_SINK_TARGET, "{}: {}", printable(&self.0), printable(&message.body)));
        Ok(())
    }
}

async fn connect(context: &Arc<Context>) -> anyhow::Result<Box<dyn Outlet>> {
    context.permits.admit(&context.connector)?;
    Ok(match &context.connector.endpoint {
        Endpoint::Kafka(kafka) => Box::new(kafka::Producer::connect(context, kafka).await?),
        Endpoint::Nats(nats) => Box::new(nats::Publisher::connect(context, nats).await?),
        Endpoint::Mqtt(mqtt) => Box::new(mqtt::Publisher::connect(context, mqtt).await?),
        Endpoint::Http(http) => Box::new(http::Webhook::new(context, http)?),
        Endpoint::File(file) => Box::new(file::Appender::open(context, file).await?),
        Endpoint::Log { prefix } => Box::new(Log(prefix.clone())),
    })
}

struct Sink<'a> {
    context: &'a Arc<Context>,
    journal: Journal,
    encoder: Encoder,
    outlet: Option<Box<dyn Outlet>>,
    backoff: Backoff,
    retry_at: Instant,
    /// Everything before this offset has been delivered.
    next: &'a AtomicU64,
    /// The last such offset that is known to be the start of a record.
    boundary: Offset,
    /// What that was at the last note.
    noted_boundary: Offset,
    has_unnoted: bool,
}

pub(super) async fn run(context: &Arc<Context>) -> anyhow::Result<Infallible> {
    let origin = format!("offsets of {}", context.connector.stream.stream.name);
    let journal = Journal::open(context, origin, context.assignment.start.from.to_string()).await?;
    let next = &AtomicU64::new(journal.position().parse()?);
    let (encoder, backoff) = (Encoder::new(context), Backoff::default());
    let sink = Sink {
        context,
        journal,
        encoder,
        outlet: None,
        backoff,
        retry_at: Instant::now(),
        next,
        boundary: 0,
        noted_boundary: 0,
        has_unnoted: false,
    };
    let watch_lag = async {
        loop {
            if let Ok(info) = context.inspect().await {
                context.gauge.set_lag(info.commit.saturating_sub(next.load(Ordering::Relaxed)));
            }
            tokio::time::sleep(UPKEEP_INTERVAL).await;
        }
    };
    tokio::select! {
        failure = sink.run() => failure,
        never = watch_lag => never,
    }
}

impl Sink<'_> {
    async fn run(mut self) -> anyhow::Result<Infallible> {
        loop {
            let page = self.read().await?;
            self.deliver(&self.encoder.encode(&page)?).await?;
            self.next.store(page.next, Ordering::Relaxed);
            self.boundary = page.next;
            self.note_if_due().await?;
        }
    }

    async fn read(&mut self) -> anyhow::Result<Page> {
        let (stream, next) =
            (self.context.connector.stream.stream.clone(), self.next.load(Ordering::Relaxed));
        let wait_ms = if self.has_unnoted { NOTE_INTERVAL_MS } else { IDLE_WAIT_MS };
        match self.context.call(Call::Read { stream, from: ReadFrom::At(next), wait_ms }).await? {
            Ok(Answer::Page(page)) => Ok(page),
            // Only a position that an earlier unit has left is not kept by this one's checkpoint.
            Err(Denial::Trimmed { start }) => {
                let reason = format!(
                    "offsets {next} to {start} were trimmed before it could deliver them; submit it again to go on"
                );
                let failure = Report::Failed { unit: self.context.assignment.id, reason: reason.clone() };
                self.journal.note(self.context.assignment.start.from.max(start).to_string()).await?;
                while self.context.call(Call::Report(vec![failure.clone()])).await.is_err() {
                    tokio::time::sleep(UPKEEP_INTERVAL).await;
                }
                bail!(reason)
            }
            other => Err(unexpected(other)),
        }
    }

    /// Tries until all are delivered. An error is one of the journal.
    async fn deliver(&mut self, mut messages: &[Message]) -> anyhow::Result<()> {
        // With nothing to deliver it does not sit out a pause, and so keeps no more of the log than it needs.
        while !messages.is_empty() || self.outlet.is_none() && Instant::now() >= self.retry_at {
            if self.outlet.is_none() {
                tokio::time::sleep_until(self.retry_at).await;
            }
            match in_time(self.attempt(messages)).await {
                Ok(count) => {
                    self.context.gauge.is_well();
                    self.backoff.reset();
                    if let Some(last) = messages.split_off(..count).and_then(|done| done.last()) {
                        self.context.gauge.delivered(count as u64);
                        self.next.store(last.offset + 1, Ordering::Relaxed);
                        self.has_unnoted = true;
                    }
                }
                Err(error) => {
                    self.outlet = None;
                    self.retry_at = Instant::now() + self.backoff.after(&error, &self.context.gauge);
                }
            }
            self.note_if_due().await?;
        }
        Ok(())
    }

    /// Returns how many it has delivered.
    async fn attempt(&mut self, messages: &[Message]) -> anyhow::Result<usize> {
        let outlet = match &mut self.outlet {
            Some(outlet) => outlet,
            none => none.insert(connect(self.context).await?),
        };
        let mut bytes = 0;
        let fitting = messages.iter().take(outlet.batch_size()).take_while(|message| {
            bytes += message.body.len() + message.id.len();
            bytes <= BATCH_BYTES
        });
        let count = fitting.count().max(1).min(messages.len());
        if count > 0 {
            outlet.deliver(&self.encoder.heading, &messages[..count]).await?;
        }
        Ok(count)
    }

    async fn note_if_due(&mut self) -> anyhow::Result<()> {
        let (next, noted) = (self.next.load(Ordering::Relaxed), self.journal.position().parse()?);
        let is_time = self.journal.age() >= Duration::from_millis(NOTE_INTERVAL_MS.into());
        if self.has_unnoted && is_time || self.journal.is_stale(next.saturating_sub(noted)) {
            self.journal.note(next.to_string()).await?;
            (self.has_unnoted, self.noted_boundary) = (false, self.boundary);
        }
        self.journal.release_before(self.noted_boundary).await
    }
}
