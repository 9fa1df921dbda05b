//! Kafka. A source reads all its partitions itself, in no consumer group, and its position is their offsets.

mod proxy;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, bail, ensure};
use async_trait::async_trait;
use dunlin_query::connector::{Kafka, Mechanism, Template};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use proxy::Proxy;
use rskafka::BackoffConfig;
use rskafka::client::error::{Error, ProtocolError};
use rskafka::client::partition::{Compression, OffsetAt, PartitionClient, UnknownTopicHandling};
use rskafka::client::{Client, ClientBuilder, Credentials, SaslConfig};
use rskafka::record::{Record, RecordAndOffset};

use super::message::{Message, Properties};
use super::permits::Credential;
use super::sink::SinkConnection;
use super::source::{Item, SourceQueue};
use super::{Context, in_time};

const FETCH_BYTES: i32 = 1 << 20;
/// A fetch that holds only markers, or what was compacted away, must grow until it reaches a message.
const MAX_FETCH_BYTES: i32 = 64 << 20;
const FETCH_WAIT_MS: i32 = 500;
/// A fetch that finds only a transaction's marker returns at once, and with nothing.
const LEAST_EMPTY_FETCH: Duration = Duration::from_millis(100);
const LISTING_INTERVAL: Duration = Duration::from_secs(30);
/// Limits the client's own retries, which would otherwise go on for ever without reporting an error.
const CLIENT_RETRIES: Duration = Duration::from_secs(1);

/// How a position begins once its partition has been found too short. A new topic would soon grow past it, and
/// its first messages would be skipped.
const BEYOND_THE_END: &str = "the partition ends before";

type Offsets = BTreeMap<(String, i32), i64>;

fn builder(context: &Context, kafka: &Kafka, proxy: &Proxy) -> anyhow::Result<ClientBuilder> {
    let backoff = BackoffConfig { deadline: Some(CLIENT_RETRIES), ..BackoffConfig::default() };
    let servers = kafka.servers.iter().map(ToString::to_string).collect();
    let mut builder = ClientBuilder::new(servers).client_id("dunlin").backoff_config(backoff);
    if kafka.is_tls {
        builder = builder.tls_config(Arc::new(context.permits.tls(&kafka.servers)?));
    }
    match context.permits.credential(&kafka.servers)? {
        Some(Credential::Login { user, password }) => {
            let mechanism = match kafka.mechanism {
                Mechanism::Plain => SaslConfig::Plain,
                Mechanism::ScramSha256 => SaslConfig::ScramSha256,
                Mechanism::ScramSha512 => SaslConfig::ScramSha512,
            };
            builder = builder.sasl_config(mechanism(Credentials::new(user.clone(), password.clone())));
        }
        Some(_) => bail!("Kafka's --credential must be USER:PASSWORD"),
        None => {}
    }
    Ok(builder.socks5_proxy(proxy.address.to_string()))
}

/// Looks the topic up in the list of all topics, since asking for it by name might create it.
async fn list_partitions(client: &Client, kafka: &Kafka) -> anyhow::Result<Vec<(String, i32)>> {
    let (known, mut partitions) = (in_time(client.list_topics()).await?, Vec::new());
    for name in &kafka.topics {
        let topic = known.iter().find(|topic| topic.name == *name);
        let numbers = &topic.with_context(|| format!("there is no topic {name}"))?.partitions;
        if let Some(missing) = kafka.partitions.iter().find(|wanted| !numbers.contains(wanted)) {
            bail!("topic {name} has no partition {missing}");
        }
        let wanted =
            numbers.iter().filter(|number| kafka.partitions.is_empty() || kafka.partitions.contains(number));
        partitions.extend(wanted.map(|&number| (name.clone(), number)));
    }
    partitions.sort();
    partitions.dedup();
    Ok(partitions)
}

fn parse(position: &str) -> Option<Offsets> {
    let entry = |text: &str| {
        let (topic, (partition, offset)) =
            text.split_once('/').and_then(|(t, rest)| Some((t, rest.split_once('@')?)))?;
        Some(((topic.to_owned(), partition.parse().ok()?), offset.parse().ok()?))
    };
    position.split_whitespace().map(entry).collect()
}

fn spell(offsets: &Offsets) -> String {
    offsets
        .iter()
        .map(|((topic, partition), offset)| format!("{topic}/{partition}@{offset}"))
        .collect::<Vec<_>>()
        .join(" ")
}

pub(super) async fn read(context: &Context, kafka: &Kafka, queue: &mut SourceQueue) -> anyhow::Result<()> {
    let position = &queue.position;
    ensure!(!position.starts_with(BEYOND_THE_END), "{position}; to start over, give the source a new name");
    let proxy = Proxy::open(context.permits.clone()).await?;
    consume(context, kafka, &proxy, queue).await.map_err(|error| proxy.explain(error))
}

/// Returns when there are new partitions, or one is too short.
async fn consume(
    context: &Context,
    kafka: &Kafka,
    proxy: &Proxy,
    queue: &mut SourceQueue,
) -> anyhow::Result<()> {
    let client = in_time(builder(context, kafka, proxy)?.build()).await?;
    let partitions = list_partitions(&client, kafka).await?;
    let before = parse(&queue.position).context("its position cannot be read")?;
    let (mut offsets, mut fetches) = (before.clone(), FuturesUnordered::new());
    for key @ (topic, number) in &partitions {
        let partition = in_time(client.partition_client(topic, *number, UnknownTopicHandling::Error)).await?;
        if !offsets.contains_key(key) {
            // A partition that was added to a known topic holds nothing old.
            let is_known = before.keys().any(|(known, _)| known == topic);
            let at = if kafka.from_start || is_known { OffsetAt::Earliest } else { OffsetAt::Latest };
            offsets.insert(key.clone(), in_time(partition.get_offset(at)).await?);
        }
        fetches.push(fetch(partition, offsets[key], FETCH_BYTES));
    }
    if offsets != before {
        queue.deliver(Vec::new(), spell(&offsets), None).await?;
    }
    let mut listed_at = Instant::now();
    while let Some(fetched) = fetches.next().await {
        let (partition, items, bytes) = match fetched? {
            Fetched::Items { partition, items, next_bytes } => (partition, items, next_bytes),
            Fetched::BeyondTheEnd { place } => {
                let position = format!("{BEYOND_THE_END} {place}");
                let reason = format!("{position}, so the topic is a new one or has lost messages");
                return queue
                    .deliver(vec![Item::Fault { place, reason, bytes: Vec::new() }], position, None)
                    .await;
            }
        };
        context.monitor.succeeded();
        let key = (partition.topic().to_owned(), partition.partition());
        if let Some(&(_, next)) = items.last() {
            offsets.insert(key.clone(), next);
            let (offsets, key) = (offsets.clone(), key.clone());
            let spell_with =
                move |next| spell(&offsets.clone().into_iter().chain([(key.clone(), next)]).collect());
            queue.deliver_each(items, spell_with).await?;
        }
        fetches.push(fetch(partition, offsets[&key], bytes));
        if listed_at.elapsed() > LISTING_INTERVAL {
            listed_at = Instant::now();
            if list_partitions(&client, kafka).await? != partitions {
                break;
            }
        }
    }
    Ok(())
}

enum Fetched {
    /// Each with the offset that follows it.
    Items {
        partition: PartitionClient,
        items: Vec<(Item, i64)>,
        next_bytes: i32,
    },
    BeyondTheEnd {
        place: String,
    },
}

async fn fetch(partition: PartitionClient, offset: i64, bytes: i32) -> anyhow::Result<Fetched> {
    let place = |offset| format!("{}/{}@{offset}", partition.topic(), partition.partition());
    let (began, mut next_bytes) = (tokio::time::Instant::now(), FETCH_BYTES);
    let fetched =
        in_time(async { anyhow::Ok(partition.fetch_records(offset, 1..bytes, FETCH_WAIT_MS).await) });
    let items: Vec<_> = match fetched.await? {
        Ok((records, end)) => {
            if records.is_empty() && end > offset {
                next_bytes = (2 * bytes).min(MAX_FETCH_BYTES);
            }
            let message = |RecordAndOffset { record, offset }| {
                let bytes = record.value.unwrap_or_default();
                (
                    Item::Message { place: place(offset), bytes, properties: Properties::default() },
                    offset.saturating_add(1),
                )
            };
            records.into_iter().map(message).collect()
        }
        Err(error @ Error::ServerError { protocol_error: ProtocolError::OffsetOutOfRange, .. }) => {
            let earliest = in_time(partition.get_offset(OffsetAt::Earliest)).await?;
            if earliest <= offset {
                ensure!(in_time(partition.get_offset(OffsetAt::Latest)).await? < offset, error);
                return Ok(Fetched::BeyondTheEnd { place: place(offset) });
            }
            let reason =
                format!("the broker deleted the messages before offset {earliest} while they were unread");
            vec![(Item::Fault { place: place(offset), reason, bytes: Vec::new() }, earliest)]
        }
        Err(error) => return Err(error.into()),
    };
    if items.is_empty() {
        tokio::time::sleep_until(began + LEAST_EMPTY_FETCH).await;
    }
    Ok(Fetched::Items { partition, items, next_bytes })
}

/// Writes to one partition, which is what keeps the order.
pub(super) struct Producer {
    partition: PartitionClient,
    key: Option<Template>,
    proxy: Proxy,
}

impl Producer {
    pub async fn connect(context: &Context, kafka: &Kafka) -> anyhow::Result<Self> {
        let proxy = Proxy::open(context.permits.clone()).await?;
        let partition = async {
            let client = builder(context, kafka, &proxy)?.build().await?;
            let (topic, number) =
                list_partitions(&client, kafka).await?.into_iter().next().context("it has no partition")?;
            anyhow::Ok(client.partition_client(topic, number, UnknownTopicHandling::Error).await?)
        };
        let partition = partition.await.map_err(|error| proxy.explain(error))?;
        Ok(Self { partition, key: kafka.key.clone(), proxy })
    }
}

#[async_trait]
impl SinkConnection for Producer {
    fn batch_size(&self) -> usize {
        1_000
    }

    async fn deliver(&mut self, heading: &str, messages: &[Message]) -> anyhow::Result<()> {
        let timestamp = chrono::DateTime::from_timestamp_millis(jiff::Timestamp::now().as_millisecond());
        let record = |message: &Message| Record {
            key: self
                .key
                .as_ref()
                .and_then(|key| message.fill(key, |it| it.ok_or("it is null")).ok())
                .map(Vec::from),
            value: Some([heading.as_bytes(), &message.body].concat()),
            headers: [("dunlin-id".to_owned(), message.id.clone().into())].into(),
            timestamp: timestamp.unwrap_or_default(),
        };
        let produced =
            self.partition.produce(messages.iter().map(record).collect(), Compression::NoCompression);
        produced.await.map(drop).map_err(|error| self.proxy.explain(error.into()))
    }
}
