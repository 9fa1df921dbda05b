//! A source's loop: it keeps a fetch under way for each broker, and hands what they bring to the log in the order of time.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Context as _, anyhow, bail, ensure};
use dunlin_protocol::Timestamp;
use dunlin_query::connector::{Address, Kafka, KafkaRole, KafkaSource, Mapping, Property};
use kafka_protocol::ResponseError;
use tokio::task::JoinSet;

use super::cluster::{Cluster, Edge, Leader, by_server};
use super::fetch::{Answer, Fetched, Unpacker, Wanted, fetch};
use super::merge::{Entry, Merge};
use super::offsets::{BEYOND_THE_END, Offsets, parse, spell};
use super::{ELECTION_PATIENCE, Partition, RETRY_PAUSE};
use crate::connect::Context;
use crate::connect::decode::Decoder;
use crate::connect::source::{Item, SourceQueue};

/// The memory for messages that wait to be merged. Each partition has an equal share of it.
const WAITING_BYTES: usize = 64 << 20;
const LEAST_BYTES: usize = 8 << 10;
const FETCH_BYTES: usize = 1 << 20;
const DELIVERY_BYTES: usize = 2 << 20;
const IDLE_WAIT_MS: i32 = 500;
/// For a fetch that leaves out partitions for want of room. They will need the connection soon.
const BUSY_WAIT_MS: i32 = 5;

type Listing = BTreeMap<Partition, Option<Leader>>;

/// How one partition is being fetched.
struct Cursor {
    partition: Partition,
    leader: Option<Leader>,
    offset: i64,
    /// It follows what there was room for, which depends on how well the messages are compressed.
    fetch_bytes: usize,
    is_fetching: bool,
    /// When it last got messages.
    served_at: Instant,
    /// Since when it has had no good answer. It is none while all is well.
    failing_since: Option<Instant>,
}

enum Event {
    /// With the indexes of the partitions that were asked for.
    Fetched(Address, Vec<usize>, anyhow::Result<Answer>),
    Listed(anyhow::Result<Listing>),
}

struct Consumer {
    cluster: Arc<Cluster>,
    source: Arc<KafkaSource>,
    cursors: Vec<Cursor>,
    merge: Merge<Item>,
    unpacker: Arc<Mutex<Unpacker>>,
    /// A partition with so much waiting is not fetched.
    enough_bytes: usize,
    tasks: JoinSet<Event>,
    busy_servers: Vec<Address>,
    /// When to ask for the leaders again. It is none while that is under way.
    listing_due: Option<Instant>,
    /// Those of the last delivery, with those of partitions that the app no longer names.
    delivered: Arc<Offsets>,
}

/// Returns when there are new partitions, or one is too short.
pub(in crate::connect) async fn read(
    context: &Arc<Context>,
    kafka: &Kafka,
    queue: &mut SourceQueue,
) -> anyhow::Result<()> {
    let position = &queue.position;
    ensure!(!position.starts_with(BEYOND_THE_END), "{position}; to start over, give the source a new name");
    let (KafkaRole::Source(source), Mapping::Source(map)) = (&kafka.role, &context.connector.mapping) else {
        bail!("it is not a source")
    };
    let cluster = Arc::new(Cluster::new(context, kafka)?);
    let listing = cluster.partitions(source).await?;
    let stored = parse(position).context("its position cannot be read")?;
    let offsets = first_offsets(&cluster, source, &listing, &stored).await?;
    if offsets != stored {
        queue.deliver(Vec::new(), spell(&offsets), None).await?;
    }

    let most_bytes = (WAITING_BYTES / 2 / listing.len()).max(LEAST_BYTES);
    let enough_bytes = most_bytes.min(2 * FETCH_BYTES);
    let unpacker = Unpacker {
        decoder: (listing.len() > 1).then(|| Decoder::new(context)).transpose()?,
        tombstones: source.tombstones,
        keeps_key: map.properties().any(|it| matches!(it, Property::Key)),
        keeps_headers: map.properties().any(|it| matches!(it, Property::Header(_))),
        enough_bytes,
        most_bytes,
        spare: Vec::new(),
    };
    let cursor = |(partition, leader)| Cursor {
        offset: offsets[&partition],
        partition,
        leader,
        fetch_bytes: enough_bytes / 2,
        is_fetching: false,
        served_at: Instant::now(),
        failing_since: None,
    };
    let cursors: Vec<_> = listing.into_iter().map(cursor).collect();
    let consumer = Consumer {
        cluster,
        source: Arc::new(source.clone()),
        merge: Merge::new(cursors.iter().map(|cursor| cursor.offset).collect()),
        cursors,
        unpacker: Arc::new(Mutex::new(unpacker)),
        enough_bytes,
        tasks: JoinSet::new(),
        busy_servers: Vec::new(),
        listing_due: Some(Instant::now() + kafka.metadata_age),
        delivered: Arc::new(offsets),
    };
    consumer.run(context, kafka, queue).await
}

/// The stored offsets, and one for each partition that has none.
async fn first_offsets(
    cluster: &Cluster,
    source: &KafkaSource,
    listing: &Listing,
    stored: &Offsets,
) -> anyhow::Result<Offsets> {
    let (mut offsets, mut from_start, mut from_end) = (stored.clone(), Vec::new(), Vec::new());
    for (partition, leader) in listing.iter().filter(|(partition, _)| !stored.contains_key(partition)) {
        let server = &leader.as_ref().with_context(|| format!("{partition} has no leader"))?.server;
        // A partition that was added to a known topic holds nothing old.
        let is_added = stored.keys().any(|known| known.topic == partition.topic);
        let given = source.first_offsets.iter().find(|(topic, _)| **topic == *partition.topic && !is_added);
        offsets.insert(partition.clone(), given.map_or(0, |(_, offset)| *offset));
        let takes_old = source.from_start || is_added || given.is_some();
        if takes_old { &mut from_start } else { &mut from_end }.push((server, partition));
    }
    for (edge, partitions) in [(Edge::Start, from_start), (Edge::StableEnd, from_end)] {
        for (server, partitions) in by_server(partitions) {
            for (partition, found) in cluster.edges(&server, &partitions, edge).await? {
                offsets.entry(partition).and_modify(|offset| *offset = found.max(*offset));
            }
        }
    }
    Ok(offsets)
}

impl Consumer {
    async fn run(mut self, context: &Context, kafka: &Kafka, queue: &mut SourceQueue) -> anyhow::Result<()> {
        let mut unheard = self.cursors.len();
        let mut is_heard = vec![false; unheard];
        loop {
            self.start_fetches();
            while self.deliver(queue).await? {
                self.start_fetches();
            }
            if self.listing_due.take_if(|due| *due <= Instant::now()).is_some() {
                let (cluster, source) = (self.cluster.clone(), self.source.clone());
                self.tasks.spawn(async move { Event::Listed(cluster.partitions(&source).await) });
            }
            let due = self.listing_due.unwrap_or_else(|| Instant::now() + kafka.metadata_age);
            let event = tokio::select! {
                Some(event) = self.tasks.join_next() => event?,
                () = tokio::time::sleep_until(due.into()) => continue,
            };
            match event {
                Event::Listed(listing) => {
                    let listing = listing?;
                    if !listing.keys().eq(self.cursors.iter().map(|cursor| &cursor.partition)) {
                        return Ok(());
                    }
                    self.cursors.iter_mut().zip(listing.into_values()).for_each(|(it, new)| it.leader = new);
                    self.listing_due = Some(Instant::now() + kafka.metadata_age);
                }
                Event::Fetched(server, indexes, answer) => {
                    self.busy_servers.retain(|busy| *busy != server);
                    indexes.iter().for_each(|&index| self.cursors[index].is_fetching = false);
                    let Answer { came_at, partitions } = match answer {
                        Ok(answer) => answer,
                        Err(error) if indexes.iter().all(|&index| self.bears_failure(index)) => {
                            tracing::debug!("connector {}: {error:#}", context.name());
                            continue;
                        }
                        Err(error) => return Err(error),
                    };
                    for (index, fetched) in partitions {
                        unheard -=
                            usize::from(fetched.is_ok() && !std::mem::replace(&mut is_heard[index], true));
                        match fetched {
                            Ok(fetched) => self.take(index, fetched, came_at),
                            Err(error) => match error.downcast_ref::<ResponseError>() {
                                Some(ResponseError::OffsetOutOfRange) => {
                                    if self.is_too_short(&server, index).await? {
                                        return self.stop_at(index, queue).await;
                                    }
                                }
                                Some(refusal) if refusal.is_retriable() && self.bears_failure(index) => {}
                                _ => return Err(error),
                            },
                        }
                    }
                    if unheard == 0 && self.cursors.iter().all(|cursor| cursor.failing_since.is_none()) {
                        context.monitor.succeeded();
                    }
                }
            }
            for index in 0..self.cursors.len() {
                if self.cursors[index].leader.is_none() && !self.bears_failure(index) {
                    bail!("{} has no leader", self.cursors[index].partition);
                }
            }
        }
    }

    /// Has the partition's leader looked up anew, and returns whether it is too early to report trouble.
    fn bears_failure(&mut self, index: usize) -> bool {
        let (cursor, now) = (&mut self.cursors[index], Instant::now());
        cursor.leader = None;
        self.listing_due = self.listing_due.map(|due| due.min(now + RETRY_PAUSE));
        now < *cursor.failing_since.get_or_insert(now) + ELECTION_PATIENCE
    }

    fn start_fetches(&mut self) {
        let free = self.cursors.iter().enumerate().filter_map(|(index, cursor)| {
            let server = &cursor.leader.as_ref()?.server;
            (!cursor.is_fetching && !self.busy_servers.contains(server)).then_some((server, index))
        });
        for (server, mut indexes) in by_server(free) {
            let led = indexes.len();
            indexes.retain(|&index| self.merge.waiting_bytes(index) < self.enough_bytes);
            if indexes.is_empty() {
                continue;
            }
            // Only the first partition that has messages is sure to get a batch, however large, so they take turns.
            indexes.sort_by_key(|&index| {
                (Reverse(self.merge.waiting_bytes(index) == 0), self.cursors[index].served_at)
            });
            let want = |&index: &usize| {
                let Cursor { partition, leader, offset, fetch_bytes, is_fetching, .. } =
                    &mut self.cursors[index];
                *is_fetching = true;
                let leader_epoch = leader.as_ref().map_or(-1, |leader| leader.epoch);
                Wanted {
                    index,
                    partition: partition.clone(),
                    leader_epoch,
                    offset: *offset,
                    max_bytes: *fetch_bytes,
                }
            };
            let wanted = indexes.iter().map(want).collect();
            let wait_ms = if indexes.len() == led { IDLE_WAIT_MS } else { BUSY_WAIT_MS };
            let (cluster, unpacker) = (self.cluster.clone(), self.unpacker.clone());
            self.busy_servers.push(server.clone());
            self.tasks.spawn(async move {
                let answer = fetch(&cluster, &server, wanted, wait_ms, unpacker).await;
                Event::Fetched(server, indexes, answer)
            });
        }
    }

    fn take(&mut self, index: usize, Fetched { entries, next, is_at_end, used_bytes }: Fetched, at: Instant) {
        let cursor = &mut self.cursors[index];
        let fetch_bytes = used_bytes.unwrap_or(cursor.fetch_bytes + cursor.fetch_bytes / 4);
        cursor.fetch_bytes = fetch_bytes.clamp(LEAST_BYTES / 2, FETCH_BYTES);
        if next > cursor.offset {
            cursor.served_at = at;
        }
        (cursor.offset, cursor.failing_since) = (next, None);
        self.merge.add(index, entries, next, is_at_end, at);
    }

    /// For an offset that is out of the partition's range. If it lies before the start, this reports the gap and goes on.
    async fn is_too_short(&mut self, server: &Address, index: usize) -> anyhow::Result<bool> {
        let (partition, offset) = (self.cursors[index].partition.clone(), self.cursors[index].offset);
        let next = self.cluster.edges(server, &[&partition], Edge::Start).await?[&partition];
        if next <= offset {
            let end = self.cluster.edges(server, &[&partition], Edge::End).await?[&partition];
            return if end < offset {
                Ok(true)
            } else {
                Err(anyhow!("the broker has no {partition}@{offset}"))
            };
        }
        let reason = format!("the broker deleted the messages before offset {next} while they were unread");
        let item = Item::Fault { place: format!("{partition}@{offset}"), reason, bytes: Vec::new() };
        let entries = vec![Entry { time: Timestamp::MIN, next, bytes: item.size_bytes(), item }];
        self.take(index, Fetched { entries, next, is_at_end: false, used_bytes: None }, Instant::now());
        Ok(false)
    }

    async fn stop_at(&self, index: usize, queue: &mut SourceQueue) -> anyhow::Result<()> {
        let place = format!("{}@{}", self.cursors[index].partition, self.cursors[index].offset);
        let position = format!("{BEYOND_THE_END} {place}");
        let reason = format!("{position}, so the topic is a new one or has lost messages");
        queue.deliver(vec![Item::Fault { place, reason, bytes: Vec::new() }], position, None).await
    }

    /// Hands on some of what may go, or a position that has only moved past markers. Returns whether there was any.
    async fn deliver(&mut self, queue: &mut SourceQueue) -> anyhow::Result<bool> {
        let most = self.merge.waiting_count().min(DELIVERY_BYTES / size_of::<Item>() + 1);
        let (mut items, mut moves) = (Vec::with_capacity(most), Vec::with_capacity(most));
        self.merge.drain(DELIVERY_BYTES, |index, entry| {
            items.push(entry.item);
            moves.push((index, entry.next));
        });
        let reached = || self.cursors.iter().map(|cursor| &cursor.partition).zip(&self.merge.positions);
        if reached().all(|(partition, offset)| self.delivered[partition] == *offset) && items.is_empty() {
            return Ok(false);
        }
        // The queue counts items, and not the room for them.
        if items.len() < most / 2 {
            items.shrink_to_fit();
            moves.shrink_to_fit();
        }
        let mut after = Offsets::clone(&self.delivered);
        after.extend(reached().map(|(partition, &offset)| (partition.clone(), offset)));
        let before = std::mem::replace(&mut self.delivered, Arc::new(after));
        let partitions: Vec<_> = self.cursors.iter().map(|cursor| cursor.partition.clone()).collect();
        let position_after = move |count: usize| {
            let mut offsets = Offsets::clone(&before);
            offsets.extend(moves[..count].iter().map(|&(index, next)| (partitions[index].clone(), next)));
            spell(&offsets)
        };
        queue.deliver_run(items, spell(&*self.delivered), position_after).await.map(|()| true)
    }
}
