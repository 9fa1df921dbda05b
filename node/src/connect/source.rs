//! Takes what an endpoint reads into the log, each batch in one record with the position that follows it.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Context as _, bail, ensure};
use dunlin_protocol::Events;
use dunlin_query::connector::Endpoint;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch};

use super::decode::{Decoded, Decoder};
use super::message::Properties;
use super::position::PositionLog;
use super::stats::Backoff;
use super::{Context, file, kafka, mqtt, nats, syslog};

const WAITING_DELIVERIES: usize = 4_096;
const WAITING_BYTES: usize = 16 << 20;
/// A record ends at the first place where it can, once its rows are past this size. Rows count, and not messages, since a
/// small message may unpack to many.
const RECORD_BYTES: usize = 4 << 20;

pub(super) enum Item {
    /// `place` says where it was found. If it is empty, the properties do.
    Message {
        place: String,
        bytes: Vec<u8>,
        properties: Properties,
    },
    /// A Kafka message without a value, which is to be an event all the same.
    Tombstone(Properties),
    /// Rows that have been read for the source's [`destination`](super::decode::destination).
    Events(Events, Properties),
    Fault {
        place: String,
        reason: String,
        bytes: Vec<u8>,
    },
}

impl Item {
    /// Roughly the memory that it takes.
    pub fn size_bytes(&self) -> usize {
        let of_properties = |Properties { key, headers, .. }: &Properties| {
            let of_header = |(name, value): &(String, Option<Vec<u8>>)| {
                48 + name.len() + value.as_ref().map_or(0, Vec::len)
            };
            key.as_ref().map_or(0, Vec::len) + headers.iter().map(of_header).sum::<usize>()
        };
        size_of::<Self>()
            + match self {
                Self::Message { place, bytes, properties } => {
                    place.len() + bytes.len() + of_properties(properties)
                }
                Self::Tombstone(properties) => of_properties(properties),
                Self::Events(events, _) => events.size_bytes(),
                Self::Fault { place, reason, bytes } => place.len() + reason.len() + bytes.len(),
            }
    }
}

pub(super) type Receipt = Box<dyn FnOnce() + Send + Sync>;
/// Formats the position after so many of a delivery's items. It is called only where a record ends among them.
type PositionAfter = Box<dyn Fn(usize) -> String + Send>;

struct Delivery {
    items: Vec<Item>,
    /// How many of the items have been decoded.
    done: usize,
    /// The position after all of them.
    position: String,
    /// Without this, they all go into one record.
    position_after: Option<PositionAfter>,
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
        self.send(items, position, None, receipt).await
    }

    /// Lets a record end after any of the items. `format` makes a position of the number that comes with each.
    pub async fn deliver_each<N: Copy + Send + 'static>(
        &mut self,
        items: Vec<(Item, N)>,
        format: impl Fn(N) -> String + Send + Sync + 'static,
    ) -> anyhow::Result<()> {
        let (items, numbers): (Vec<_>, Vec<_>) = items.into_iter().unzip();
        let Some(&last) = numbers.last() else { return Ok(()) };
        self.deliver_run(items, format(last), move |count| format(numbers[count - 1])).await
    }

    /// Lets a record end after any of the items. `position_after` is given how many, and never none or all.
    pub async fn deliver_run(
        &mut self,
        items: Vec<Item>,
        position: String,
        position_after: impl Fn(usize) -> String + Send + 'static,
    ) -> anyhow::Result<()> {
        self.send(items, position, Some(Box::new(position_after)), None).await
    }

    async fn send(
        &mut self,
        items: Vec<Item>,
        position: String,
        position_after: Option<PositionAfter>,
        receipt: Option<Receipt>,
    ) -> anyhow::Result<()> {
        // Each of the positions is about as large as this one, and `position_after` may hold another.
        let bytes = items.iter().map(Item::size_bytes).sum::<usize>() + 4 * position.len();
        let _room = self.room.clone().acquire_many_owned(bytes.min(WAITING_BYTES) as u32).await?;
        let slot = self.deliveries.reserve().await.ok().context("the source has stopped")?;
        self.position.clone_from(&position);
        slot.send(Delivery { items, done: 0, position, position_after, receipt, _room });
        Ok(())
    }
}

pub(super) async fn run(context: &Arc<Context>) -> anyhow::Result<Infallible> {
    let (committed, progress) = watch::channel(String::new());
    // The lag goes on growing while the log takes nothing.
    let report_lag = async {
        match &context.connector.endpoint {
            Endpoint::Kafka(kafka) => kafka::report_lag(context, kafka, progress).await,
            Endpoint::Nats(nats) if nats.uses_jetstream => nats::report_lag(context, nats, progress).await,
            Endpoint::File(file) => file::report_lag(context, file, progress).await,
            _ => std::future::pending().await,
        }
    };
    let keep_serving = async {
        let mut backoff = Backoff::default();
        loop {
            let Err(error) = serve(context, &committed).await;
            tokio::time::sleep(backoff.after(&error, &context.monitor)).await;
        }
    };
    tokio::select! {
        never = keep_serving => Ok(never),
        never = report_lag => Ok(never),
    }
}

/// Goes on from the position in the log, until that may have been taken over.
async fn serve(context: &Arc<Context>, committed: &watch::Sender<String>) -> anyhow::Result<Infallible> {
    context.monitor.is_held_up.store(false, Ordering::Relaxed);
    let mut decoder = Decoder::new(context)?;
    let origin = format!("{} from {}", context.connector.stream.stream.name, context.connector.endpoint);
    let positions = context.open_positions(origin, String::new()).await?;
    let (sender, deliveries) = mpsc::channel(WAITING_DELIVERIES);
    let room = Arc::new(Semaphore::new(WAITING_BYTES));
    let queue = SourceQueue { position: positions.position().to_owned(), deliveries: sender, room };
    committed.send_replace(queue.position.clone());
    // A schema that cannot be had shows at once, and not only when a message comes.
    let decoder = tokio::task::spawn_blocking(move || decoder.load_schemas().map(|()| decoder)).await??;
    // One record is decoded while the one before it commits.
    let (decoded, records) = mpsc::channel(1);
    tokio::select! {
        never = keep_reading(context, queue) => Ok(never),
        failure = keep_decoding(context, decoder, deliveries, decoded) => failure,
        failure = keep_committing(context, positions, records, committed) => failure,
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

struct Record {
    position: String,
    events: Events,
    receipts: Vec<Receipt>,
    decoded: Decoded,
}

async fn keep_decoding(
    context: &Context,
    decoder: Decoder,
    mut deliveries: mpsc::Receiver<Delivery>,
    records: mpsc::Sender<Record>,
) -> anyhow::Result<Infallible> {
    let mut assembly =
        Assembly { decoder, waiting: VecDeque::new(), receipts: Vec::new(), position: String::new() };
    loop {
        // Waiting for the slot first lets deliveries gather, so that a slow log gets large records.
        let slot = records.reserve().await.ok().context("the source has stopped")?;
        if assembly.waiting.is_empty() {
            let mut arrived = Vec::new();
            ensure!(
                deliveries.recv_many(&mut arrived, WAITING_DELIVERIES).await > 0,
                "the source has stopped"
            );
            assembly.waiting = arrived.into();
        }
        let mut backoff = Backoff::default();
        loop {
            let record;
            (record, assembly) =
                tokio::task::spawn_blocking(move || (assembly.next_record(), assembly)).await?;
            let was_held_up = context.monitor.is_held_up.swap(record.is_err(), Ordering::Relaxed);
            match record {
                Ok(record) => {
                    if was_held_up {
                        context.monitor.succeeded();
                    }
                    break slot.send(record);
                }
                Err(error) => tokio::time::sleep(backoff.after(&error, &context.monitor)).await,
            }
        }
    }
}

/// The next record, as far as it has come.
struct Assembly {
    decoder: Decoder,
    waiting: VecDeque<Delivery>,
    receipts: Vec<Receipt>,
    /// After the last delivery that has been decoded whole.
    position: String,
}

impl Assembly {
    /// After an error, such as that of a schema registry that is down, the next call goes on with the same item.
    fn next_record(&mut self) -> anyhow::Result<Record> {
        let mut inner_position = None;
        while let Some(delivery) = self.waiting.front_mut() {
            let Some(item) = delivery.items.get(delivery.done) else {
                self.position = std::mem::take(&mut delivery.position);
                self.receipts.extend(self.waiting.pop_front().and_then(|done| done.receipt));
                continue;
            };
            if self.decoder.decoded.bytes >= RECORD_BYTES
                && (delivery.done == 0 || delivery.position_after.is_some())
            {
                inner_position = delivery
                    .position_after
                    .as_ref()
                    .filter(|_| delivery.done > 0)
                    .map(|it| it(delivery.done));
                break;
            }
            self.decoder.decode(item)?;
            delivery.done += 1;
        }
        let (events, decoded) = self.decoder.finish()?;
        let position = inner_position.unwrap_or_else(|| self.position.clone());
        Ok(Record { position, events, receipts: std::mem::take(&mut self.receipts), decoded })
    }
}

async fn keep_committing(
    context: &Context,
    mut positions: PositionLog<Context>,
    mut records: mpsc::Receiver<Record>,
    committed: &watch::Sender<String>,
) -> anyhow::Result<Infallible> {
    loop {
        positions.release_before(positions.offset()).await?;
        let Ok(record) = tokio::time::timeout(positions.upkeep_interval(), records.recv()).await else {
            let commit = context.feed.commit.load(Ordering::Relaxed);
            if positions.is_stale(commit.saturating_sub(positions.offset())) {
                positions.save(positions.position().to_owned()).await?;
            }
            continue;
        };
        let Record { position, events, receipts, decoded } = record.context("the source has stopped")?;
        let events = after(&positions.begin(&position)?.finish(), &events)?;
        context.monitor.note_uncommitted(decoded.events + decoded.faults);
        positions.commit(position.clone(), events).await?;
        context.monitor.note_uncommitted(0);
        committed.send_replace(position);
        receipts.into_iter().for_each(|receipt| receipt());
        context.monitor.took(decoded.events, decoded.faults);
        if let Some(cause) = decoded.last_cause {
            context.monitor.stats.reject(&context.connector.stream.stream.name, decoded.faults, &cause);
        }
    }
}

/// The position's row, and then the events, whose columns are not copied.
fn after(position: &Events, events: &Events) -> anyhow::Result<Events> {
    let batches = [position.batches(), events.batches()].concat();
    let order =
        events.order().first().map(|_| 0).into_iter().chain(events.order().iter().map(|batch| batch + 1));
    Ok(Events::new(batches, order.collect())?)
}
