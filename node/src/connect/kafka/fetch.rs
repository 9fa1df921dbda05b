//! One fetch from one broker, and the committed messages in its answer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Context as _, ensure};
use dunlin_protocol::Timestamp;
use dunlin_query::connector::{Address, Tombstones};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};

use super::batch::{Batch, Record};
use super::cluster::Cluster;
use super::merge::Entry;
use super::{Partition, by_topic, checked};
use crate::connect::decode::Decoder;
use crate::connect::message::Properties;
use crate::connect::source::Item;
use crate::connect::stats::lock;

const ANSWER_BYTES: i32 = 16 << 20;
const READ_COMMITTED: i8 = 1;

pub(super) struct Wanted {
    /// By which the consumer knows the partition.
    pub index: usize,
    pub partition: Partition,
    pub leader_epoch: i32,
    pub offset: i64,
    pub max_bytes: usize,
}

pub(super) struct Fetched {
    pub entries: Vec<Entry<Item>>,
    /// The offset to fetch next.
    pub next: i64,
    pub is_at_end: bool,
    /// Set if more was sent than there was room for: how many of the bytes were used.
    pub used_bytes: Option<usize>,
}

pub(super) struct Answer {
    pub came_at: Instant,
    /// A broker that throttles the client leaves partitions out.
    pub partitions: Vec<(usize, anyhow::Result<Fetched>)>,
}

/// Turns fetched bytes into a source's items.
pub(super) struct Unpacker {
    /// It finds the messages' own times. A source of one partition needs none.
    pub decoder: Option<Decoder>,
    pub tombstones: Tombstones,
    pub keeps_key: bool,
    pub keeps_headers: bool,
    /// Once a partition's entries take so much memory, no further batch is opened.
    pub enough_bytes: usize,
    /// At so much, even the rest of the open batch is dropped, to be fetched again.
    pub most_bytes: usize,
    /// Entries are gathered here, so that those that wait have an allocation of just their size.
    pub spare: Vec<Entry<Item>>,
}

pub(super) async fn fetch(
    cluster: &Cluster,
    server: &Address,
    wanted: Vec<Wanted>,
    wait_ms: i32,
    unpacker: Arc<Mutex<Unpacker>>,
) -> anyhow::Result<Answer> {
    let entry = |wanted: &Wanted| {
        FetchPartition::default()
            .with_partition(wanted.partition.number)
            .with_current_leader_epoch(wanted.leader_epoch)
            .with_fetch_offset(wanted.offset)
            .with_partition_max_bytes(wanted.max_bytes as i32)
    };
    let topics = by_topic(wanted.iter().map(|it| (&it.partition, entry(it))));
    let topic = |(name, entries)| FetchTopic::default().with_topic(name).with_partitions(entries);
    let request = FetchRequest::default()
        .with_max_wait_ms(wait_ms)
        .with_min_bytes(1)
        .with_max_bytes(ANSWER_BYTES)
        .with_isolation_level(READ_COMMITTED)
        .with_topics(topics.into_iter().map(topic).collect());
    let (answer, came_at) = (cluster.call(server, &request).await?, Instant::now());
    checked(answer.error_code).with_context(|| format!("broker {server}"))?;
    let has_records = answer.responses.iter().flat_map(|it| &it.partitions).any(has_records);
    let unpack = move || lock(&unpacker).unpack(&wanted, &answer.responses, has_records);
    let partitions = tokio::task::spawn_blocking(unpack).await?;
    Ok(Answer { came_at, partitions })
}

fn has_records(data: &PartitionData) -> bool {
    data.records.as_ref().is_some_and(|bytes| !bytes.is_empty())
}

impl Unpacker {
    fn unpack(
        &mut self,
        wanted: &[Wanted],
        topics: &[FetchableTopicResponse],
        has_records: bool,
    ) -> Vec<(usize, anyhow::Result<Fetched>)> {
        let mut wanted: BTreeMap<_, _> =
            wanted.iter().map(|it| ((&*it.partition.topic, it.partition.number), it)).collect();
        let mut partitions = Vec::new();
        for (topic, data) in topics.iter().flat_map(|it| it.partitions.iter().map(move |data| (it, data))) {
            let Some(wanted) = wanted.remove(&(topic.topic.as_str(), data.partition_index)) else { continue };
            let fetched = self.partition(wanted, data).map(|fetched| {
                // A broker sends at least one batch if it has any. So if it sent none, what lies before the end is a gap.
                Fetched { is_at_end: fetched.is_at_end || !has_records, ..fetched }
            });
            let cause = || format!("cannot read {}", wanted.partition);
            partitions.push((wanted.index, fetched.with_context(cause)));
        }
        partitions
    }

    fn partition(&mut self, wanted: &Wanted, data: &PartitionData) -> anyhow::Result<Fetched> {
        checked(data.error_code)?;
        let aborted = data.aborted_transactions.iter().flatten();
        let mut unbegun: BTreeSet<_> = aborted.map(|it| (it.first_offset, it.producer_id.0)).collect();
        let mut aborting = BTreeSet::new();
        let entries = std::mem::take(&mut self.spare);
        let mut fetched = Fetched { entries, next: wanted.offset, is_at_end: false, used_bytes: None };
        let sent = data.records.as_deref().unwrap_or_default();
        let (mut rest, mut bytes) = (sent, 0);
        while let Some(batch) = Batch::take(&mut rest)? {
            if bytes >= self.enough_bytes {
                fetched.used_bytes = Some(sent.len() - rest.len() - batch.bytes.len());
                break;
            }
            while unbegun.first().is_some_and(|&(first, _)| first < batch.end_offset) {
                aborting.extend(unbegun.pop_first().map(|(_, producer)| producer));
            }
            let is_aborted = batch.is_transactional() && aborting.contains(&batch.producer_id);
            if batch.is_control() && is_aborted && batch.is_abort_marker()? {
                aborting.remove(&batch.producer_id);
            }
            if !batch.is_control() && !is_aborted && !self.batch(wanted, &batch, &mut fetched, &mut bytes)? {
                fetched.used_bytes = Some(sent.len() - rest.len());
                break;
            }
            fetched.next = fetched.next.max(batch.end_offset);
        }
        let end = if data.last_stable_offset >= 0 { data.last_stable_offset } else { data.high_watermark };
        ensure!(end >= 0, ResponseError::OffsetNotAvailable);
        let mut entries = Vec::with_capacity(fetched.entries.len());
        entries.append(&mut fetched.entries);
        self.spare = fetched.entries;
        Ok(Fetched { entries, is_at_end: fetched.next >= end, ..fetched })
    }

    /// Adds the batch's messages, and returns whether there was room for all.
    fn batch(
        &mut self,
        Wanted { partition, .. }: &Wanted,
        batch: &Batch<'_>,
        fetched: &mut Fetched,
        bytes: &mut usize,
    ) -> anyhow::Result<bool> {
        // The batch matches its checksum, so no retry would mend it.
        let give_up = |fetched: &mut Fetched, error: anyhow::Error| {
            let (first, next) = (fetched.next.max(batch.base_offset), batch.end_offset.max(fetched.next));
            let reason = format!("the batch that ends before offset {next} cannot be read: {error:#}");
            let item =
                Item::Fault { place: format!("{partition}@{first}"), reason, bytes: batch.bytes.into() };
            fetched.entries.push(Entry { time: Timestamp::MIN, next, bytes: item.size_bytes(), item });
            Ok(true)
        };
        let body = match batch.unpack() {
            Ok(body) => body,
            Err(error) => return give_up(fetched, error),
        };
        for record in batch.records(&body) {
            // A fetch begins with the whole batch that holds its offset.
            if record.as_ref().is_ok_and(|record| record.offset < fetched.next) {
                continue;
            } else if *bytes >= self.most_bytes {
                return Ok(false);
            }
            let (item, record) = match record.and_then(|it| Ok((self.item(partition, &it)?, it))) {
                Ok(read) => read,
                Err(error) => return give_up(fetched, error),
            };
            fetched.next = record.offset + 1;
            if let Some(item) = item {
                let time = self.decoder.as_mut().map_or(Ok(record.ts), |it| it.merge_time(&item))?;
                let entry = Entry { time, next: fetched.next, bytes: item.size_bytes(), item };
                *bytes += entry.bytes;
                fetched.entries.push(entry);
            }
        }
        Ok(true)
    }

    fn item(&self, partition: &Partition, record: &Record<'_>) -> anyhow::Result<Option<Item>> {
        let headers = if self.keeps_headers { record.headers()? } else { Vec::new() };
        let header =
            |(name, value): (_, Option<&[u8]>)| (String::from_utf8_lossy(name).into(), value.map(Vec::from));
        let properties = Properties {
            origin: partition.topic.clone(),
            partition: Some(partition.number),
            offset: Some(record.offset),
            ts: (record.ts >= 0).then_some(record.ts),
            key: record.key.filter(|_| self.keeps_key).map(Vec::from),
            headers: headers.into_iter().map(header).collect(),
        };
        Ok(match (record.value, self.tombstones) {
            (Some(value), _) => Some(Item::Message { place: String::new(), bytes: value.into(), properties }),
            (None, Tombstones::Skip) => None,
            (None, Tombstones::Keep) => Some(Item::Tombstone(properties)),
            (None, Tombstones::Fault) => Some(Item::Fault {
                place: format!("{partition}@{}", record.offset),
                reason: "it is a tombstone".into(),
                bytes: record.key.unwrap_or_default().into(),
            }),
        })
    }
}
