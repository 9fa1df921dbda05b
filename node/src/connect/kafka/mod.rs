//! Kafka, spoken directly: `kafka-protocol` lays out the requests, and the rest of the client is here.
//!
//! A source reads all its partitions itself, in no consumer group, and its position is their [`offsets`]. The
//! [`consumer`] keeps one [`fetch`] under way for each broker, and [`merge`]s what they bring by event time. Beside it,
//! [`lag`] compares the committed position with the brokers' ends. A sink's [`producer`] is idempotent: it numbers its
//! batches, so that one that is sent again is stored once.
//!
//! Every connection is opened by [`cluster`], which holds it to the allow-list.

mod batch;
mod cluster;
mod compression;
mod connection;
mod consumer;
mod fetch;
mod lag;
mod merge;
mod offsets;
mod producer;
mod route;
mod sasl;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub(super) use consumer::read;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::TopicName;
use kafka_protocol::protocol::StrBytes;
pub(super) use lag::report_lag;
pub(super) use producer::{Producer, ProducerState};

/// An election, or a broker that moves its partitions away, is waited out for so long before it counts as trouble.
const ELECTION_PATIENCE: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Partition {
    topic: Arc<str>,
    number: i32,
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.topic, self.number)
    }
}

fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

/// Requests list partitions under their topics. This keeps their order, so a topic may be listed more than once.
fn by_topic<'a, T>(entries: impl IntoIterator<Item = (&'a Partition, T)>) -> Vec<(TopicName, Vec<T>)> {
    let mut topics = Vec::<(TopicName, Vec<T>)>::new();
    for (partition, entry) in entries {
        match topics.last_mut() {
            Some((name, entries)) if name.as_str() == &*partition.topic => entries.push(entry),
            _ => topics.push((TopicName(text(&partition.topic)), vec![entry])),
        }
    }
    topics
}

fn checked(error_code: i16) -> Result<(), ResponseError> {
    ResponseError::try_from_code(error_code).map_or(Ok(()), Err)
}
