//! What a source remembers of its session at the broker. MQTT has no positions, so this is saved in place of one.

use std::collections::VecDeque;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD as BASE64;
use dunlin_protocol::hash;
use dunlin_query::connector::MqttVersion;
use serde::{Deserialize, Serialize};

/// The retained message of a topic beyond these comes again with each connection.
const MAX_TOPICS: usize = 1_024;

#[derive(Default)]
pub(super) struct Session {
    pub server: String,
    pub client_id: String,
    /// Those that the broker may hold for it.
    pub filters: Vec<String>,
    /// The hashes of the latest topics, each with that of its last payload.
    last_values: VecDeque<(u32, u32)>,
    /// The topics whose retained message the present connection has yet to bring again.
    awaited: Vec<u32>,
}

#[derive(Serialize, Deserialize)]
struct Saved {
    server: String,
    client: String,
    filters: Vec<String>,
    seen: String,
}

impl Session {
    pub fn parse(position: &str) -> Option<Self> {
        let Saved { server, client, filters, seen } = serde_json::from_str(position).ok()?;
        let halves =
            |&bytes: &[u8; 8]| ((u64::from_be_bytes(bytes) >> 32) as u32, u64::from_be_bytes(bytes) as u32);
        let last_values: VecDeque<_> = BASE64.decode(seen).ok()?.as_chunks().0.iter().map(halves).collect();
        let awaited = last_values.iter().map(|&(topic, _)| topic).collect();
        Some(Self { server, client_id: client, filters, last_values, awaited })
    }

    pub fn spell(&self) -> String {
        let seen =
            self.last_values.iter().flat_map(|(topic, value)| [topic.to_be_bytes(), value.to_be_bytes()]);
        let seen = BASE64.encode(seen.collect::<Vec<_>>().concat());
        let saved = Saved {
            server: self.server.clone(),
            client: self.client_id.clone(),
            filters: self.filters.clone(),
            seen,
        };
        serde_json::to_string(&saved).unwrap_or_default()
    }

    /// Whether a message is a retained one that has come before, and comes again because each connection subscribes anew.
    pub fn is_replay(
        &mut self,
        version: MqttVersion,
        (topic, payload): (&str, &[u8]),
        is_retained: bool,
    ) -> bool {
        // Version 3.1.1 does not say which of the other messages the broker retains, so any may be.
        if version == MqttVersion::Three {
            return self.repeats(topic, payload) && is_retained;
        }
        let is_repeat = is_retained && self.repeats(topic, payload);
        let awaited =
            self.awaited.iter().position(|&it| is_repeat && it == hash::bytes(topic.as_bytes()) as u32);
        awaited.map(|at| self.awaited.swap_remove(at)).is_some()
    }

    /// From now on a retained message that repeats the last is a new one.
    pub fn end_replay(&mut self) {
        self.awaited.clear();
    }

    /// Notes a topic's latest payload, and returns whether the one before was the same.
    fn repeats(&mut self, topic: &str, payload: &[u8]) -> bool {
        let (topic, value) = (hash::bytes(topic.as_bytes()) as u32, hash::bytes(payload) as u32);
        if let Some((_, last)) = self.last_values.iter_mut().find(|(known, _)| *known == topic) {
            return std::mem::replace(last, value) == value;
        }
        self.last_values.truncate(MAX_TOPICS - 1);
        self.last_values.push_front((topic, value));
        false
    }
}
