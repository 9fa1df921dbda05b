//! Tells how far a source is behind: to the operator, and to a consumer group if the app asks for that.
//!
//! It goes by the committed position and has connections of its own, so it goes on while the source is stuck.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Context as _;
use dunlin_query::connector::{Kafka, KafkaRole, KafkaSource};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{FindCoordinatorRequest, GroupId, OffsetCommitRequest};
use tokio::sync::watch;
use tokio::time::Instant;

use super::cluster::{Cluster, Edge, address, by_server};
use super::offsets::{Offsets, parse};
use super::{by_topic, checked, text};
use crate::connect::Context;

const INTERVAL: Duration = Duration::from_secs(1);
/// A login that is refused should not be tried every second.
const FAILURE_PAUSE: Duration = Duration::from_secs(10);
/// Brokers forget the offsets of a group without members after some days, so even unchanged ones are committed again.
const RECOMMIT_INTERVAL: Duration = Duration::from_secs(60);

pub(in crate::connect) async fn report_lag(
    context: &Context,
    kafka: &Kafka,
    committed: watch::Receiver<String>,
) -> Infallible {
    // The source itself reports what keeps it from connecting.
    let cluster = context.permits.admit(&context.connector).and_then(|()| Cluster::new(context, kafka));
    let (Ok(cluster), KafkaRole::Source(source)) = (cluster, &kafka.role) else {
        return std::future::pending().await;
    };
    let (mut ends, mut published, mut warning) = (Offsets::new(), None::<(Offsets, Instant)>, String::new());
    loop {
        tokio::time::sleep(INTERVAL).await;
        let Some(mut position) = parse(&committed.borrow()).filter(|it| !it.is_empty()) else { continue };
        if find_ends(&cluster, source, &mut ends).await.is_err() {
            tokio::time::sleep(FAILURE_PAUSE).await;
        }
        let unread = |(partition, end): (_, &i64)| {
            end.saturating_sub(position.get(partition).copied().unwrap_or(0)).max(0) as u64
        };
        context.monitor.note_unread(ends.iter().map(unread).fold(0, u64::saturating_add).min(u64::MAX / 2));

        let Some(group) = &source.group else { continue };
        position.retain(|partition, _| ends.contains_key(partition));
        if published.as_ref().is_some_and(|(last, at)| *last == position && at.elapsed() < RECOMMIT_INTERVAL)
        {
            continue;
        }
        match commit(&cluster, group, &position).await {
            Ok(()) => published = Some((position, Instant::now())),
            Err(error) if error.downcast_ref().is_some_and(ResponseError::is_retriable) => {}
            Err(error) => {
                let cause =
                    format!("cannot commit offsets for group {group}, which must have no members: {error:#}");
                if std::mem::replace(&mut warning, cause) != warning {
                    context.monitor.warn(&warning);
                }
            }
        }
    }
}

/// A partition whose leader does not answer keeps the end that it had.
async fn find_ends(cluster: &Cluster, source: &KafkaSource, ends: &mut Offsets) -> anyhow::Result<()> {
    let listing = cluster.partitions(source).await?;
    ends.retain(|partition, _| listing.contains_key(partition));
    let led = listing.iter().filter_map(|(partition, leader)| Some((&leader.as_ref()?.server, partition)));
    for (server, partitions) in by_server(led) {
        ends.extend(cluster.edges(&server, &partitions, Edge::End).await.unwrap_or_default());
    }
    Ok(())
}

async fn commit(cluster: &Cluster, group: &str, position: &Offsets) -> anyhow::Result<()> {
    let found = cluster.call_any(&FindCoordinatorRequest::default().with_key(text(group))).await?;
    checked(found.error_code)?;
    let entries = position.iter().map(|(partition, &offset)| {
        let entry = OffsetCommitRequestPartition::default().with_partition_index(partition.number);
        (partition, entry.with_committed_offset(offset))
    });
    let topic =
        |(name, entries)| OffsetCommitRequestTopic::default().with_name(name).with_partitions(entries);
    let topics = by_topic(entries).into_iter().map(topic).collect();
    let request = OffsetCommitRequest::default().with_group_id(GroupId(text(group))).with_topics(topics);
    let answer = cluster.call(&address(&found.host, found.port)?, &request).await?;
    let mut partitions = answer.topics.iter().flat_map(|topic| &topic.partitions);
    partitions.try_for_each(|partition| checked(partition.error_code)).context("the coordinator refuses them")
}
