//! The consumer through which a source reads a stream.
//!
//! The source's position is in the log, so each connection makes a consumer of its own that starts there. Where a stream
//! keeps its messages by limits, that is a throwaway one. Other streams delete what has been acknowledged, so there the
//! consumer is durable, and acknowledges only what has committed. It is still replaced, since the old one would bring
//! back what it had passed out only later, and out of order.

use std::time::Duration;

use anyhow::ensure;
use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, PullConsumer, pull};
use async_nats::jetstream::stream::{RetentionPolicy, Stream};
use dunlin_protocol::hash;
use dunlin_query::connector::Nats;
use futures::TryStreamExt;

use crate::connect::Context;

/// The server removes a throwaway consumer that has not been pulled from for so long.
const CONSUMER_LIFE: Duration = Duration::from_secs(60);
/// Longer than any commit should take, since a message that comes again is of no use.
const ACK_WAIT: Duration = Duration::from_secs(3_600);
const MAX_UNACKNOWLEDGED: i64 = 16_384;

pub(super) async fn create(
    context: &Context,
    nats: &Nats,
    stream: &Stream,
    start_sequence: u64,
) -> anyhow::Result<PullConsumer> {
    let retention = stream.cached_info().config.retention;
    let common = pull::Config {
        deliver_policy: DeliverPolicy::ByStartSequence { start_sequence },
        filter_subject: nats.subject.to_string(),
        ..Default::default()
    };
    if retention == RetentionPolicy::Limits {
        let config = pull::Config {
            ack_policy: AckPolicy::None,
            inactive_threshold: CONSUMER_LIFE,
            memory_storage: true,
            ..common
        };
        return Ok(stream.create_consumer(config).await?);
    }
    let prefix =
        format!("dunlin-{:016x}-", hash::mix(context.cluster.0, hash::bytes(context.name().as_bytes())));
    let names: Vec<String> = stream.consumer_names().try_collect().await?;
    let earlier: Vec<u64> =
        names.iter().filter_map(|name| name.strip_prefix(&prefix)?.parse().ok()).collect();
    // A node deletes only lower numbers than its own, so two that race cannot leave the stream without any.
    let number = earlier.iter().max().map_or(1, |last| last.saturating_add(1));
    let mut config = pull::Config {
        durable_name: Some(format!("{prefix}{number}")),
        description: Some(format!("Dunlin's source {}", context.name())),
        ack_policy: AckPolicy::Explicit,
        ack_wait: ACK_WAIT,
        max_ack_pending: MAX_UNACKNOWLEDGED,
        ..common
    };
    let delete_earlier = async || {
        for number in &earlier {
            stream.delete_consumer(&format!("{prefix}{number}")).await?;
        }
        anyhow::Ok(())
    };
    // A work queue allows one consumer for a subject, which gets all. Under `interest`, messages last only while one wants them.
    if retention == RetentionPolicy::WorkQueue {
        ensure!(
            nats.from_start,
            "a work queue cannot be read with start='latest', which would throw its backlog away"
        );
        delete_earlier().await?;
        config.deliver_policy = DeliverPolicy::All;
        return Ok(stream.create_consumer(config).await?);
    }
    let consumer = stream.create_consumer(config).await?;
    delete_earlier().await?;
    Ok(consumer)
}
