//! Takes what an endpoint reads into the log, each batch in one record with the position that follows it.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Context as _, bail, ensure};
use dunlin_protocol::Events;
use dunlin_query::connector::Endpoint;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::decode::{Decoded, Decoder};
use super::message::Properties;
use super::position::PositionLog;
use super::stats::Backoff;
use super::{Context, file, kafka, mqtt, nats, syslog};

const WAITING_DELIVERIES: usize = 4_096;
const WAITING_BYTES: usize = 8 << 20;
/// A record ends with the delivery that takes its rows past this size. Rows count, and not messages, since a small
/// message may unpack to many.
const RECORD_BYTES: usize = 4 << 20;

pub(super) enum Item {
    /// `place` says where it was found.
    Message {
        place: String,
        bytes: Vec<u8>,
        properties: Properties,
    },
    Events(Events),
    Fault {
        place: String,
        reason: String,
        bytes: Vec<u8>,
    },
}

pub(super) type Receipt = Box<dyn FnOnce() + Send + Sync>;

struct Delivery {
    items: Vec<Item>,
    /// Formats the position after this delivery. It is called only for the last delivery of a record.
    position: Box<dyn FnOnce() -> String + Send>,
    /// Called once the items have committed.
    receipt: Option<Receipt>,
    _room: OwnedSemaphorePermit,
}

/// Where an endpoint leaves what it has read. It waits while the log is behind.
pub(super) struct SourceQueue {
    /// The position after the last delivery. It is empty for a source that has never read.
    pub position: String,
    deliveries: mpsc::Sender<Delivery>,
    room: Arc<Semaphore>,
}

impl SourceQueue {
    pub async fn deliver(
        &mut self,
        items: Vec<Item>,
        position: String,
        receipt: Option<Receipt>,
    ) -> anyhow::Result<()> {
        self.position.clone_from(&position);
        self.send(items, Box::new(move || position), receipt).await
    }

    /// Lets a record end after any of the items. `format` makes a position of the number that comes with each.
    pub async fn deliver_each<N: Copy + Send + 'static>(
        &mut self,
        items: Vec<(Item, N)>,
        format: impl Fn(N) -> String + Send + Sync + 'static,
    ) -> anyhow::Result<()> {
        if let Some(&(_, last)) = items.last() {
            self.position = format(last);
        }
        let format = Arc::new(format);
        for (item, next) in items {
            let format = format.clone();
            self.send(vec![item], Box::new(move || format(next)), None).await?;
        }
        Ok(())
    }

    async fn send(
        &mut self,
        items: Vec<Item>,
        position: Box<dyn FnOnce() -> String + Send>,
        receipt: Option<Receipt>,
    ) -> anyhow::Result<()> {
        let size = |item: &Item| match item {
            Item::Message { place, bytes, .. } | Item::Fault { place, bytes, .. } => {
                place.len() + bytes.len()
            }
            Item::Events(events) => events.size_bytes(),
        };
        let bytes = items.iter().map(size).sum::<usize>().min(WAITING_BYTES);
        let _room = self.room.clone().acquire_many_owned(bytes as u32).await?;
        let sent = self.deliveries.send(Delivery { items, position, receipt, _room }).await;
        sent.ok().context("the source has stopped")
    }
}

pub(super) async fn run(context: &Arc<Context>) -> anyhow::Result<Infallible> {
    let decoder = Decoder::new(context)?;
    let origin = format!("{} from {}", context.connector.stream.stream.name, context.connector.endpoint);
    let positions = context.open_positions(origin, String::new()).await?;
    let (sender, deliveries) = mpsc::channel(WAITING_DELIVERIES);
    let room = Arc::new(Semaphore::new(WAITING_BYTES));
    let queue = SourceQueue { position: positions.position().to_owned(), deliveries: sender, room };
    tokio::select! {
        never = keep_reading(context, queue) => Ok(never),
        failure = keep_committing(context, positions, decoder, deliveries) => failure,
    }
}

async fn keep_reading(context: &Arc<Context>, mut queue: SourceQueue) -> Infallible {
    let mut backoff = Backoff::default();
    loop {
        if let Err(error) = read(context, &mut queue).await {
            tokio::time::sleep(backoff.after(&error, &context.monitor)).await;
        }
    }
}

/// Returns when the endpoint is to be opened anew.
async fn read(context: &Arc<Context>, queue: &mut SourceQueue) -> anyhow::Result<()> {
    context.permits.admit(&context.connector)?;
    match &context.connector.endpoint {
        Endpoint::Kafka(kafka) => kafka::read(context, kafka, queue).await,
        Endpoint::Nats(nats) => nats::read(context, nats, queue).await,
        Endpoint::Mqtt(mqtt) => mqtt::read(context, mqtt, queue).await,
        Endpoint::File(file) => file::read(context, file, queue).await,
        Endpoint::Syslog(syslog) => syslog::read(context, syslog, queue).await,
        other => bail!("{other} cannot be read"),
    }
}

async fn keep_committing(
    context: &Context,
    mut positions: PositionLog<Context>,
    mut decoder: Decoder,
    mut deliveries: mpsc::Receiver<Delivery>,
) -> anyhow::Result<Infallible> {
    let mut waiting = VecDeque::new();
    loop {
        positions.release_before(positions.offset()).await?;
        if waiting.is_empty() {
            let mut arrived = Vec::new();
            let arrival = deliveries.recv_many(&mut arrived, WAITING_DELIVERIES);
            let Ok(count) = tokio::time::timeout(positions.upkeep_interval(), arrival).await else {
                if positions
                    .is_stale(context.feed.commit.load(Ordering::Relaxed).saturating_sub(positions.offset()))
                {
                    positions.save(positions.position().to_owned()).await?;
                }
                continue;
            };
            ensure!(count > 0, "the source has stopped");
            waiting = arrived.into();
        }
        let work = move || (next_record(&mut waiting, &mut decoder, &positions), waiting, decoder, positions);
        let record;
        (record, waiting, decoder, positions) = tokio::task::spawn_blocking(work).await?;
        let Record { position, events, receipts, decoded } = record?;
        positions.commit(position, events).await?;
        receipts.into_iter().for_each(|receipt| receipt());
        context.monitor.took(decoded.events, decoded.faults);
        if let Some(cause) = decoded.last_cause {
            context.monitor.stats.reject(&context.connector.stream.stream.name, decoded.faults, &cause);
        }
    }
}

struct Record {
    position: String,
    events: Events,
    receipts: Vec<Receipt>,
    decoded: Decoded,
}

fn next_record(
    waiting: &mut VecDeque<Delivery>,
    decoder: &mut Decoder,
    positions: &PositionLog<Context>,
) -> anyhow::Result<Record> {
    let (mut decoded, mut receipts, mut last) = (Decoded::default(), Vec::new(), None);
    while let Some(delivery) = waiting.pop_front_if(|_| decoded.bytes < RECORD_BYTES) {
        delivery.items.into_iter().try_for_each(|item| decoder.decode(item, &mut decoded))?;
        receipts.extend(delivery.receipt);
        last = Some(delivery.position);
    }
    let position = last.map_or_else(|| positions.position().to_owned(), |format| format());
    let events = decoded.append_to(positions.begin(&position)?)?;
    Ok(Record { position, events, receipts, decoded })
}
