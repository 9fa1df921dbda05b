//! A sink's idempotent producer.
//!
//! Each partition has at most one batch under way, which keeps its order. A batch whose fate is unknown is sent again
//! byte for byte, and the broker recognises it by its sequence number. What is known of such batches, and of messages that
//! were stored before another one failed, outlives the sink's connection. So only a crash or a move stores a message twice.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, anyhow, bail};
use async_trait::async_trait;
use bytes::Bytes;
use dunlin_protocol::Offset;
use dunlin_query::connector::{Compression, Kafka, KafkaRole};
use foldhash::HashSet;
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest};

use super::batch::{BatchWriter, ProducerId};
use super::cluster::{Cluster, by_server, topic_trouble};
use super::connection::Unspoken;
use super::route::{Router, is_lack_of_topic};
use super::{ELECTION_PATIENCE, Partition, RETRY_PAUSE, by_topic, checked};
use crate::connect::Context;
use crate::connect::message::{Message, Undeliverable};
use crate::connect::sink::SinkConnection;
use crate::connect::stats::RetryAfter;

/// Below what brokers take unless told otherwise.
const BATCH_BYTES: usize = 1_000_000;
/// Brokers hang up on a request of 100 MB, without saying why.
const MAX_MESSAGE_BYTES: usize = 64 << 20;
/// A longer throttle is shown as trouble, and waited out by the sink.
const QUIET_THROTTLE: Duration = Duration::from_secs(15);
const REPLICATION_LIMIT_MS: i32 = 20_000;
const ALL_REPLICAS: i16 = -1;
const MAX_KNOWN_PARTITIONS: usize = 65_536;

/// What a sink's producer keeps from one connection to the next.
#[derive(Default)]
pub(in crate::connect) struct ProducerState(tokio::sync::Mutex<Option<Session>>);

pub(in crate::connect) struct Producer(Arc<Context>);

struct Session {
    cluster: Cluster,
    router: Router,
    compression: Compression,
    /// The inner none means that the broker gives no id to this client.
    id: Option<Option<ProducerId>>,
    /// The next of each partition, under `id`.
    sequences: BTreeMap<Partition, i32>,
    /// For partitions that have refused a batch as too large.
    max_bytes: BTreeMap<Partition, usize>,
    /// Those that the broker may or may not have stored.
    unanswered: BTreeMap<Partition, Sealed>,
    /// The messages that are stored, but that the sink has yet to hear of.
    stored: HashSet<Offset>,
}

struct Sealed {
    bytes: Bytes,
    unpacked_bytes: usize,
    offsets: Vec<Offset>,
    id: Option<ProducerId>,
    attempts: u32,
}

/// What is left of one call of `deliver`.
#[derive(Default)]
struct Pending<'a> {
    /// Each with its key.
    messages: BTreeMap<Partition, Vec<(&'a Message, Option<String>)>>,
    /// Halved after each refused batch, until the message that causes it is alone.
    max_counts: BTreeMap<Partition, usize>,
    /// The first message that cannot be stored. Nothing after it is sent any more.
    refusal: Option<Undeliverable>,
}

impl Pending<'_> {
    fn refuse(&mut self, refusal: Undeliverable) {
        self.messages.values_mut().for_each(|all| all.retain(|(it, _)| it.offset < refusal.offset));
        self.refusal = self.refusal.take().into_iter().chain([refusal]).min_by_key(|it| it.offset);
    }
}

impl Producer {
    pub async fn connect(context: &Arc<Context>, kafka: &Kafka) -> anyhow::Result<Self> {
        let KafkaRole::Sink(sink) = &kafka.role else { bail!("it is not a sink") };
        let session = &mut *context.producer.0.lock().await;
        let session = match session {
            Some(session) => session,
            None => session.insert(Session {
                cluster: Cluster::new(context, kafka)?,
                router: Router::new(sink, kafka.metadata_age),
                compression: sink.compression,
                id: None,
                sequences: BTreeMap::new(),
                max_bytes: BTreeMap::new(),
                unanswered: BTreeMap::new(),
                stored: HashSet::default(),
            }),
        };
        // It may have been given the permission for an id since.
        session.id.take_if(|id| id.is_none());
        session.heed_throttle()?;
        session.router.check(&session.cluster).await?;
        Ok(Self(context.clone()))
    }
}

#[async_trait]
impl SinkConnection for Producer {
    fn batch_size(&self) -> usize {
        50_000
    }

    /// It splits them itself, and each round trip to the brokers holds the sink up.
    fn batch_bytes(&self) -> usize {
        4 << 20
    }

    async fn deliver(&mut self, heading: &str, messages: &[Message]) -> anyhow::Result<()> {
        let mut session = self.0.producer.0.lock().await;
        session.as_mut().context("it is not connected")?.deliver(heading, messages).await
    }
}

impl Session {
    /// It is safe to drop the future: a batch counts as unanswered before it is sent.
    async fn deliver(&mut self, heading: &str, messages: &[Message]) -> anyhow::Result<()> {
        self.heed_throttle()?;
        self.router.forget_the_old();
        // Unanswered batches go first, since their messages might now be routed elsewhere.
        self.send_all(heading, &mut Pending::default()).await?;
        let mut pending = Pending::default();
        for message in messages.iter().filter(|message| !self.stored.contains(&message.offset)) {
            match self.router.route(&self.cluster, message).await {
                Ok(route) => pending.messages.entry(route.partition).or_default().push((message, route.key)),
                Err(error) => {
                    pending.refuse(error.downcast()?);
                    break;
                }
            }
        }
        self.send_all(heading, &mut pending).await?;
        // After a refusal the sink may offer the messages before it again.
        let (first, last) =
            messages.first().zip(messages.last()).map_or((0, 0), |it| (it.0.offset, it.1.offset));
        self.stored.retain(|&offset| if pending.refusal.is_some() { offset >= first } else { offset > last });
        pending.refusal.map_or(Ok(()), |refusal| Err(refusal.into()))
    }

    async fn send_all(&mut self, heading: &str, pending: &mut Pending<'_>) -> anyhow::Result<()> {
        let mut failing_since = None;
        while !self.unanswered.is_empty() || pending.messages.values().any(|left| !left.is_empty()) {
            self.heed_throttle()?;
            let outcome = match self.seal(heading, pending).await {
                Ok(()) => self.send(pending).await,
                failure => failure,
            };
            pending
                .messages
                .values_mut()
                .for_each(|all| all.retain(|(it, _)| !self.stored.contains(&it.offset)));
            let Err(error) = outcome else {
                failing_since = None;
                continue;
            };
            let is_final = error.downcast_ref::<ResponseError>().is_some_and(|it| !it.is_retriable());
            if is_final || failing_since.get_or_insert_with(Instant::now).elapsed() > ELECTION_PATIENCE {
                return Err(error);
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
        Ok(())
    }

    fn heed_throttle(&self) -> anyhow::Result<()> {
        match self.cluster.throttle() {
            pause if pause > QUIET_THROTTLE => {
                Err(anyhow!(RetryAfter(pause)).context("it has passed its quota at the broker"))
            }
            _ => Ok(()),
        }
    }

    async fn id(&mut self) -> anyhow::Result<Option<ProducerId>> {
        if self.unanswered.is_empty() && self.sequences.len().max(self.max_bytes.len()) > MAX_KNOWN_PARTITIONS
        {
            self.id = None;
            self.max_bytes.clear();
        }
        if let Some(id) = self.id {
            return Ok(id);
        }
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let answer = match self.cluster.call_any(&request).await {
            // Some servers that speak Kafka's protocol have no idempotence.
            Err(error) if error.is::<Unspoken>() => return Ok(*self.id.insert(None)),
            answer => answer?,
        };
        let id = match checked(answer.error_code) {
            Ok(()) => Some(ProducerId { id: answer.producer_id.0, epoch: answer.producer_epoch }),
            // Before Kafka 2.8 an id takes a permission of its own.
            Err(ClusterAuthorizationFailed) => None,
            Err(error) => return Err(anyhow!(error).context("cannot get a producer id")),
        };
        self.sequences.clear();
        Ok(*self.id.insert(id))
    }

    /// Makes the next batch of each partition that has none under way.
    async fn seal(&mut self, heading: &str, pending: &mut Pending<'_>) -> anyhow::Result<()> {
        let (id, now) = (self.id().await?, jiff::Timestamp::now().as_millisecond());
        let mut too_large = Vec::new();
        for (partition, messages) in &pending.messages {
            if messages.is_empty() || self.unanswered.contains_key(partition) {
                continue;
            }
            let max_bytes = self.max_bytes.get(partition).copied().unwrap_or(BATCH_BYTES);
            let max_count = pending.max_counts.get(partition).copied().unwrap_or(usize::MAX);
            let mut writer = BatchWriter::default();
            let fitting = messages.iter().take(max_count).take_while(|(message, key)| {
                let asked = message.headers.iter().map(|(name, value)| (&**name, &**value));
                let headers = [("dunlin-id", &*message.id)].into_iter().chain(asked);
                let key = key.as_ref().map(String::as_bytes);
                writer.push(key, [heading.as_bytes(), &message.body], headers, max_bytes)
            });
            let (offsets, unpacked_bytes) = (fitting.map(|(it, _)| it.offset).collect(), writer.len());
            if unpacked_bytes > MAX_MESSAGE_BYTES {
                too_large.push(messages[0].0.undeliverable(format!("it takes {unpacked_bytes} bytes")));
                continue;
            }
            let sequence = id.map(|id| (id, self.sequences.get(partition).copied().unwrap_or(0)));
            let bytes = writer.finish(now, self.compression, sequence)?.into();
            self.unanswered
                .insert(partition.clone(), Sealed { bytes, unpacked_bytes, offsets, id, attempts: 0 });
        }
        too_large.into_iter().for_each(|refusal| pending.refuse(refusal));
        Ok(())
    }

    /// Sends all unanswered batches, in one request for each broker. One that fails does not hold up the others.
    async fn send(&mut self, pending: &mut Pending<'_>) -> anyhow::Result<()> {
        let (mut led, mut outcome) = (Vec::new(), Ok(()));
        for (partition, sealed) in &mut self.unanswered {
            let leaders = match self.router.topic(&self.cluster, &partition.topic).await {
                Ok((_, leaders)) => leaders,
                Err(error) => {
                    // A topic that is gone must not hold up the messages for others for ever.
                    if is_lack_of_topic(&error) {
                        let topic = partition.topic.clone();
                        self.unanswered.retain(|partition, _| partition.topic != topic);
                        self.id = None;
                    }
                    return Err(error);
                }
            };
            sealed.attempts = sealed.attempts.saturating_add(1);
            match leaders.get(partition.number as usize).cloned().flatten() {
                Some(leader) => led.push((leader.server, partition.clone(), sealed.bytes.clone())),
                None => {
                    self.router.forget(&partition.topic);
                    outcome = Err(anyhow!("{partition} has no leader"));
                }
            }
        }
        let groups = by_server(led.iter().map(|(server, partition, bytes)| (server, (partition, bytes))));
        let calls = groups.iter().map(|(server, batches)| async {
            let entries = batches.iter().map(|&(partition, bytes)| {
                let entry = PartitionProduceData::default().with_index(partition.number);
                (partition, entry.with_records(Some(bytes.clone())))
            });
            let topic =
                |(name, entries)| TopicProduceData::default().with_name(name).with_partition_data(entries);
            let request = ProduceRequest::default()
                .with_acks(ALL_REPLICAS)
                .with_timeout_ms(REPLICATION_LIMIT_MS)
                .with_topic_data(by_topic(entries).into_iter().map(topic).collect());
            self.cluster.call(server, &request).await
        });
        let answers = futures::future::join_all(calls).await;
        for ((server, batches), answer) in groups.iter().zip(answers) {
            let topics = answer.iter().flat_map(|answer| &answer.responses);
            let verdicts: BTreeMap<_, _> = topics
                .flat_map(|it| {
                    it.partition_responses.iter().map(|verdict| ((it.name.as_str(), verdict.index), verdict))
                })
                .collect();
            for &(partition, _) in batches {
                let settled = match verdicts.get(&(&*partition.topic, partition.number)) {
                    Some(verdict) => self.settle(partition, verdict, pending),
                    None => Err(anyhow!("broker {server} has not answered for {partition}")),
                };
                if settled.is_err() {
                    self.router.forget(&partition.topic);
                    outcome = settled;
                }
            }
            outcome = answer.map(drop).and(outcome);
        }
        outcome
    }

    /// A batch that the broker has refused uses up no sequence numbers, so its messages can go in other batches.
    fn settle(
        &mut self,
        partition: &Partition,
        verdict: &PartitionProduceResponse,
        pending: &mut Pending<'_>,
    ) -> anyhow::Result<()> {
        let Some(sealed) = self.unanswered.remove(partition) else { return Ok(()) };
        let (count, is_current) = (sealed.offsets.len(), self.id == Some(sealed.id));
        let error = match checked(verdict.error_code) {
            Ok(()) | Err(DuplicateSequenceNumber) => {
                if is_current {
                    let sequence = self.sequences.entry(partition.clone()).or_default();
                    *sequence = sequence.wrapping_add(count as i32) & i32::MAX;
                }
                self.stored.extend(sealed.offsets);
                return Ok(());
            }
            Err(error) => error,
        };
        let details = verdict.record_errors.first().and_then(|it| it.batch_index_error_message.as_ref());
        let details =
            details.or(verdict.error_message.as_ref()).map_or(error.to_string(), |it| it.to_string());
        let is_too_large = matches!(error, MessageTooLarge | RecordListTooLarge);
        match error {
            _ if is_too_large && count > 1 => {
                _ = self.max_bytes.insert(partition.clone(), sealed.unpacked_bytes / 2)
            }
            InvalidRecord if count > 1 => _ = pending.max_counts.insert(partition.clone(), count / 2),
            _ if is_too_large || error == InvalidRecord => {
                let reason = match is_too_large {
                    true => {
                        format!("its {} bytes are too many for topic {}", sealed.bytes.len(), partition.topic)
                    }
                    false => format!("topic {} does not take it: {details}", partition.topic),
                };
                pending.refuse(Undeliverable { offset: sealed.offsets[0], reason });
            }
            // The broker has forgotten this producer, or has lost its last batches.
            OutOfOrderSequenceNumber | UnknownProducerId | InvalidProducerEpoch => {
                self.id = self.id.filter(|_| !is_current);
                bail!("cannot write to {partition}: {details}");
            }
            TopicAuthorizationFailed if self.router.varies() => {
                let reason = topic_trouble(&partition.topic, error);
                pending.refuse(Undeliverable { offset: sealed.offsets[0], reason });
            }
            _ => {
                self.unanswered.insert(partition.clone(), sealed);
                return Err(anyhow!(error).context(format!("cannot write to {partition}")));
            }
        }
        // An earlier attempt may have been stored. Other messages under its numbers would then be dropped as repeats.
        if sealed.attempts > 1 {
            self.id = None;
        }
        Ok(())
    }
}
