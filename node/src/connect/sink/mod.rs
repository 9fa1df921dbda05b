//! Reads a stream from the log and hands it to an endpoint, in order and at least once.
//!
//! It holds one page, and the text of a part of it. While the other end is down the log is its buffer: the unit's
//! checkpoint keeps the undelivered part from being trimmed. While nothing comes, it [parks](super::watch).

mod connection;
mod progress;
mod with_schema;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::bail;
pub use connection::LOG_SINK_TARGET;
pub(super) use connection::{BatchRefused, SinkConnection};
use dunlin_cluster::wire::{Answer, Call, Denial, Report};
use dunlin_protocol::{Offset, Page, ReadFrom};
use dunlin_query::connector::{Endpoint, Http, OnError, SinkMap};
use progress::Progress;
use tokio::time::Instant;

use super::encode::Encoder;
use super::faults::Fault;
use super::message::{Message, Undeliverable};
use super::position::{FeedAccess, PositionLog, UPKEEP_INTERVAL, report, unexpected};
use super::stats::Backoff;
use super::{Context, in_time};

/// What was delivered in this time is delivered again after a crash or a move.
const SAVE_INTERVAL_MS: u32 = 100;
const IDLE_WAIT_MS: u32 = 1_000;
const PARK_AFTER: Duration = Duration::from_millis(900);

struct Sink<'a> {
    context: &'a Arc<Context>,
    map: &'a SinkMap,
    positions: PositionLog<Context>,
    /// What `positions` holds.
    saved: Progress,
    encoder: Encoder<'a>,
    connection: Option<Box<dyn SinkConnection>>,
    backoff: Backoff,
    retry_at: Instant,
    /// Everything before this offset has been delivered.
    next: &'a AtomicU64,
    /// Up to here messages go one by one, since one of them has been refused.
    singly_before: Offset,
    /// The highest value of `next` that is known to be the start of a record. The log can be released only at those.
    boundary: Offset,
    /// What `boundary` was when the position was last saved.
    saved_boundary: Offset,
    has_unsaved: bool,
}

pub(super) async fn run(context: &Arc<Context>, map: &SinkMap) -> anyhow::Result<Infallible> {
    let origin = format!("offsets of {}", context.connector.stream.stream.name);
    let first = Progress { next: context.assignment.start.from, batch_end: None, names_cluster: true };
    let positions = context.open_positions(origin, first.to_string()).await?;
    let (saved, mut encoder): (Progress, _) = (positions.position().parse()?, Encoder::new(context, map));
    context.monitor.next.store(saved.next, Ordering::Relaxed);
    if saved.names_cluster {
        encoder.name_cluster(context.cluster);
    }
    let sink = Sink {
        context,
        map,
        positions,
        saved,
        encoder,
        connection: None,
        backoff: Backoff::default(),
        retry_at: Instant::now(),
        next: &context.monitor.next,
        singly_before: 0,
        boundary: 0,
        saved_boundary: 0,
        has_unsaved: false,
    };
    sink.run().await
}

impl Sink<'_> {
    async fn run(mut self) -> anyhow::Result<Infallible> {
        // No node that served it before has seen an event after this.
        let (opened_at, mut busy_at) = (self.positions.offset(), Instant::now());
        self.repeat_last_batch().await?;
        loop {
            let page = self.read(self.next()).await?;
            loop {
                if !self.saved.names_cluster && self.next() >= opened_at {
                    self.save(Progress { names_cluster: true, ..self.progress() }).await?;
                    self.encoder.name_cluster(self.context.cluster);
                }
                let messages = self.encoder.encode(&page, self.next());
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

    fn next(&self) -> Offset {
        self.next.load(Ordering::Relaxed)
    }

    fn progress(&self) -> Progress {
        Progress { next: self.next(), ..self.saved }
    }

    async fn repeat_last_batch(&mut self) -> anyhow::Result<()> {
        let (Some(end), mut from, mut batch) = (self.saved.batch_end, self.next(), Vec::new()) else {
            return Ok(());
        };
        while from < end {
            let page = self.read(from).await?;
            let messages = self.encoder.encode(&page, from);
            from = messages.last().map_or(page.next, |last| last.offset + 1);
            batch.extend(messages.into_iter().filter(|message| message.offset < end));
        }
        self.deliver(&batch).await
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

    async fn read(&mut self, from: Offset) -> anyhow::Result<Page> {
        let (context, view) = (self.context, &self.context.connector.stream);
        let wait_ms = if self.has_unsaved { SAVE_INTERVAL_MS } else { IDLE_WAIT_MS };
        match context
            .call(Call::Read { stream: view.stream.clone(), from: ReadFrom::At(from), wait_ms })
            .await?
        {
            Ok(Answer::Page(mut page)) => {
                // The other end gets the attributes that this app defines, whatever other apps add to the stream.
                for slice in
                    page.slices.iter_mut().filter(|it| it.batch.schema() != view && view.stream.app.is_none())
                {
                    if view.agrees_with(slice.batch.schema()) {
                        slice.batch = slice.batch.by_name(view);
                    }
                }
                Ok(page)
            }
            // The checkpoint keeps this unit's positions from being trimmed, so an earlier unit of its name saved this one.
            Err(Denial::Trimmed { start }) => {
                let reason = format!(
                    "offsets {from} to {start} were trimmed before it could deliver them; submit it again to go on"
                );
                let failure = Report::Failed {
                    unit: context.assignment.id,
                    resumptions: context.assignment.resumptions,
                    reason: reason.clone(),
                };
                let next = context.assignment.start.from.max(start);
                self.save(Progress { next, batch_end: None, ..self.saved }).await?;
                while context.call(report(failure.clone())).await.is_err() {
                    tokio::time::sleep(UPKEEP_INTERVAL).await;
                }
                bail!(reason)
            }
            other => Err(unexpected(other)),
        }
    }

    /// Tries until all are delivered or given up. Fails only if the position cannot be saved.
    async fn deliver(&mut self, mut messages: &[Message]) -> anyhow::Result<()> {
        // Without messages, reconnect only if the back-off has passed. Waiting it out would hold up the log's trimming.
        while !messages.is_empty() || self.connection.is_none() && Instant::now() >= self.retry_at {
            match self.connection.take() {
                Some(connection) => self.attempt(connection, messages).await?,
                None => {
                    tokio::time::sleep_until(self.retry_at).await;
                    match in_time(connection::connect(self.context, self.map)).await {
                        Ok(connection) => self.connection = Some(connection),
                        Err(error) => self.back_off(&error),
                    }
                    if self.connection.is_some() && messages.is_empty() {
                        self.context.monitor.succeeded();
                    }
                }
            }
            messages = &messages[messages.partition_point(|message| message.offset < self.next())..];
            self.save_if_due().await?;
        }
        Ok(())
    }

    fn back_off(&mut self, error: &anyhow::Error) {
        self.retry_at = Instant::now() + self.backoff.after(error, &self.context.monitor);
    }

    /// Sends one batch from the start of `messages`, and keeps the connection if that went well.
    async fn attempt(
        &mut self,
        mut connection: Box<dyn SinkConnection>,
        messages: &[Message],
    ) -> anyhow::Result<()> {
        let (most, mut bytes) =
            (if self.next() < self.singly_before { 1 } else { connection.batch_size() }, 0);
        let fitting = messages.iter().take(most).take_while(|message| {
            bytes += message.size_bytes();
            bytes <= connection.batch_bytes()
        });
        let batch = &messages[..connection.belonging_together(&messages[..fitting.count()]).max(1)];
        let end = batch[batch.len() - 1].offset + 1;
        let has_key = matches!(self.context.connector.endpoint, Endpoint::Http(Http { batch_size: 2.., .. }));
        if has_key && self.saved.batch_end != Some(end) {
            self.save(Progress { batch_end: Some(end), ..self.progress() }).await?;
        }
        let Err(error) = in_time(connection.deliver(&self.encoder.heading, batch)).await else {
            self.connection = Some(connection);
            self.note_delivered(batch);
            self.note_success();
            return Ok(());
        };
        let refusal = error.downcast_ref::<Undeliverable>();
        let Some((at, refusal)) =
            refusal.and_then(|it| Some((batch.iter().position(|m| m.offset == it.offset)?, it)))
        else {
            match error.is::<BatchRefused>() {
                true => self.singly_before = end,
                false => self.back_off(&error),
            }
            return Ok(());
        };
        self.note_delivered(&batch[..at]);
        self.singly_before = self.singly_before.max(refusal.offset + 1);
        match self.context.connector.on_error {
            OnError::Wait => {
                self.back_off(&anyhow::anyhow!("{refusal}; to go on past such events, say on.error='stream'"))
            }
            OnError::Log | OnError::Stream => self.give_up(&batch[at], refusal).await?,
        }
        Ok(())
    }

    fn note_delivered(&mut self, messages: &[Message]) {
        if let Some(last) = messages.last() {
            self.context.monitor.delivered(messages.len() as u64);
            self.next.store(last.offset + 1, Ordering::Relaxed);
            self.has_unsaved = true;
        }
    }

    fn note_success(&mut self) {
        self.context.monitor.succeeded();
        self.backoff.reset();
    }

    /// The dead letter and the position after it are one record, so the fault stream gets it once.
    async fn give_up(&mut self, message: &Message, refusal: &Undeliverable) -> anyhow::Result<()> {
        let progress = Progress { next: message.offset + 1, ..self.saved };
        let (mut record, place) =
            (self.positions.begin(&progress.to_string())?, format!("offset {}", message.offset));
        let event = Some((message.ts(), message.batch.row(message.row)));
        Fault { event, place: &place, reason: &refusal.reason, bytes: &message.body }
            .add_to(&mut record, &self.context.connector)?;
        self.positions.commit(progress.to_string(), record.finish()).await?;
        self.saved = progress;
        self.next.store(progress.next, Ordering::Relaxed);
        self.context.monitor.took(0, 1);
        self.note_success();
        if self.context.connector.on_error == OnError::Log {
            self.context.monitor.warn(&format!("{refusal}; it is skipped"));
        }
        Ok(())
    }

    async fn save(&mut self, progress: Progress) -> anyhow::Result<()> {
        self.positions.save(progress.to_string()).await?;
        (self.saved, self.has_unsaved, self.saved_boundary) = (progress, false, self.boundary);
        Ok(())
    }

    async fn save_if_due(&mut self) -> anyhow::Result<()> {
        let is_time = self.positions.age() >= Duration::from_millis(SAVE_INTERVAL_MS.into());
        if self.has_unsaved && is_time || self.positions.is_stale(self.next().saturating_sub(self.saved.next))
        {
            self.save(self.progress()).await?;
        }
        self.positions.release_before(self.saved_boundary).await
    }
}
