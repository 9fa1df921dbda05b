//! What a Kafka connector says.

use std::time::Duration;

use super::{Address, Template, is_plain_name};

#[derive(Clone, Debug)]
pub struct Kafka {
    pub servers: Vec<Address>,
    pub is_tls: bool,
    pub mechanism: Mechanism,
    /// The name by which brokers log the client, and apply quotas to it.
    pub client_id: String,
    /// How long a list of partitions is trusted.
    pub metadata_age: Duration,
    pub role: KafkaRole,
}

#[derive(Clone, Debug)]
pub enum KafkaRole {
    Source(KafkaSource),
    Sink(KafkaSink),
}

#[derive(Clone, Debug)]
pub struct KafkaSource {
    pub topics: Vec<String>,
    /// Empty means all.
    pub partitions: Vec<i32>,
    pub from_start: bool,
    /// Topics, and the offset at which each of their partitions is first read.
    pub first_offsets: Vec<(String, i64)>,
    /// The consumer group under which the position is published, for others' monitoring.
    pub group: Option<String>,
    pub tombstones: Tombstones,
}

/// What becomes of a message whose value is null.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tombstones {
    Skip,
    /// It is an event that has only its `trp:` attributes.
    Keep,
    Fault,
}

#[derive(Clone, Debug)]
pub struct KafkaSink {
    pub topic: Template,
    pub key: Option<Template>,
    pub partitioner: Partitioner,
    pub compression: Compression,
}

#[derive(Clone, Debug)]
pub enum Partitioner {
    Fixed(i32),
    Template(Template),
    /// By the key's hash, as Kafka's own producer chooses.
    Murmur2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

#[derive(Clone, Copy, Debug)]
pub enum Mechanism {
    Plain,
    ScramSha256,
    ScramSha512,
}

impl Kafka {
    /// The topics as the app names them.
    pub fn topics(&self) -> String {
        match &self.role {
            KafkaRole::Source(source) => source.topics.join(", "),
            KafkaRole::Sink(sink) => sink.topic.to_string(),
        }
    }
}

pub fn is_topic_name(name: &str) -> bool {
    is_plain_name(name) && !matches!(name, "." | "..")
}
