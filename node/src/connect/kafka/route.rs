//! Finds the topic, the partition and the key of each message of a sink.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use dunlin_query::connector::{KafkaSink, Partitioner, TemplatePart, is_topic_name};
use kafka_protocol::ResponseError;

use super::Partition;
use super::cluster::{Cluster, Leaders, topic_trouble};
use crate::connect::message::Message;
use crate::format::quote;

const MAX_KNOWN_TOPICS: usize = 4_096;

pub(super) struct Router {
    sink: KafkaSink,
    max_age: Duration,
    /// Each with the time at which it was looked up.
    topics: BTreeMap<Arc<str>, (Leaders, Instant)>,
}

pub(super) struct Route {
    pub partition: Partition,
    pub key: Option<String>,
}

impl Router {
    pub fn new(sink: &KafkaSink, max_age: Duration) -> Self {
        Self { sink: sink.clone(), max_age, topics: BTreeMap::new() }
    }

    /// Whether the topic depends on the event.
    pub fn varies(&self) -> bool {
        self.sink.topic.fixed().is_none()
    }

    pub fn forget(&mut self, topic: &str) {
        self.topics.remove(topic);
    }

    pub fn forget_the_old(&mut self) {
        self.topics.retain(|_, (_, at)| at.elapsed() < self.max_age);
    }

    /// A topic that cannot be had is an error whose source is the broker's [`ResponseError`].
    pub async fn topic(&mut self, cluster: &Cluster, name: &str) -> anyhow::Result<(&Arc<str>, &Leaders)> {
        if !self.topics.contains_key(name) {
            let found = cluster.leaders(&[name]).await?.remove(0);
            let leaders = found.map_err(|error| anyhow!(error).context(topic_trouble(name, error)))?;
            if self.topics.len() == MAX_KNOWN_TOPICS {
                self.topics.clear();
            }
            self.topics.insert(name.into(), (leaders, Instant::now()));
        }
        let (name, (leaders, _)) =
            self.topics.get_key_value(name).ok_or(ResponseError::UnknownTopicOrPartition)?;
        Ok((name, leaders))
    }

    /// Fails unless the topic and the partition exist, as far as they are the same for all messages.
    pub async fn check(&mut self, cluster: &Cluster) -> anyhow::Result<()> {
        let Some(name) = self.sink.topic.fixed().map(String::from) else {
            return cluster.leaders(&[]).await.map(drop);
        };
        self.forget(&name);
        let count = self.topic(cluster, &name).await?.1.len();
        match self.sink.partitioner {
            Partitioner::Fixed(number) if number as usize >= count => {
                Err(anyhow!("topic {name} has no partition {number}"))
            }
            _ => Ok(()),
        }
    }

    /// The error is an `Undeliverable` if the message's own values lead nowhere.
    pub async fn route(&mut self, cluster: &Cluster, message: &Message) -> anyhow::Result<Route> {
        let known = |value: Option<String>| value.ok_or("it is null");
        let key = self.sink.key.as_ref().and_then(|key| match &key.parts[..] {
            [TemplatePart::Attribute(name)] => message.text_of(name),
            _ => message.fill(key, known).ok(),
        });
        let number = match &self.sink.partitioner {
            Partitioner::Fixed(number) => Some(*number),
            Partitioner::Murmur2 => None,
            Partitioner::Template(template) => {
                let text = message.fill(template, known)?;
                let number = text.parse().ok().filter(|&number| number >= 0);
                Some(
                    number
                        .ok_or_else(|| message.undeliverable(format!("{} is no partition", quote(&text))))?,
                )
            }
        };
        let (topic, count) = match self.sink.topic.fixed().map(|name| (name, self.topics.get_key_value(name)))
        {
            Some((_, Some((topic, (leaders, _))))) => (topic.clone(), leaders.len()),
            _ => self.topic_of(cluster, message).await?,
        };
        let hashed = || {
            key.as_ref().map_or(0, |key| ((murmur2(key.as_bytes()) & 0x7fff_ffff) as usize % count) as i32)
        };
        let number = number.unwrap_or_else(hashed);
        if number as usize >= count {
            // The partition may be newer than what is known of the topic.
            self.forget(&topic);
            if number as usize >= self.topic_of(cluster, message).await?.1 {
                let reason = format!("topic {topic} has no partition {number}");
                let is_fixed = !self.varies() && matches!(self.sink.partitioner, Partitioner::Fixed(_));
                return Err(if is_fixed { anyhow!(reason) } else { message.undeliverable(reason).into() });
            }
        }
        Ok(Route { partition: Partition { topic, number }, key })
    }

    /// The message's topic, and how many partitions it has.
    async fn topic_of(&mut self, cluster: &Cluster, message: &Message) -> anyhow::Result<(Arc<str>, usize)> {
        let name = message.fill(&self.sink.topic, |value| value.ok_or("it is null"))?;
        let varies = self.varies();
        // Kafka's own topics begin with two underscores.
        if varies && (!is_topic_name(&name) || name.starts_with("__")) {
            return Err(message.undeliverable(format!("{} is not a topic's name", quote(&name))).into());
        }
        let found = self.topic(cluster, &name).await.map(|(topic, leaders)| (topic.clone(), leaders.len()));
        found.map_err(|error| match varies && is_lack_of_topic(&error) {
            true => message.undeliverable(error.to_string()).into(),
            false => error,
        })
    }
}

pub(super) fn is_lack_of_topic(error: &anyhow::Error) -> bool {
    use ResponseError::*;
    matches!(
        error.downcast_ref(),
        Some(UnknownTopicOrPartition | TopicAuthorizationFailed | InvalidTopicException)
    )
}

/// The 32-bit MurmurHash2, with the seed that Kafka's clients use.
fn murmur2(bytes: &[u8]) -> u32 {
    const SEED: u32 = 0x9747_b28c;
    let mix = |number: u32| number.wrapping_mul(0x5bd1_e995);
    let (words, tail) = bytes.as_chunks();
    let mut hash = words.iter().fold(SEED ^ bytes.len() as u32, |hash, &word| {
        let word = mix(u32::from_le_bytes(word));
        mix(hash) ^ mix(word ^ (word >> 24))
    });
    if !tail.is_empty() {
        hash = mix(hash ^ tail.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte)));
    }
    hash = mix(hash ^ (hash >> 13));
    hash ^ (hash >> 15)
}
