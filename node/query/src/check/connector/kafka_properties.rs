//! `optional.configuration`: the properties of Kafka's Java client, as `KEY:VALUE,KEY:VALUE`.

use crate::diagnostics::{Problem, Result};
use crate::syntax::ast::Element;

/// These tune a client's buffers, timers and retries, or its part in a consumer group. None changes what is read or stored.
const WITHOUT_EFFECT: [&str; 37] = [
    "acks",
    "auto.commit.interval.ms",
    "batch.size",
    "buffer.memory",
    "check.crcs",
    "client.dns.lookup",
    "client.rack",
    "connections.max.idle.ms",
    "default.api.timeout.ms",
    "delivery.timeout.ms",
    "enable.auto.commit",
    "enable.idempotence",
    "fetch.max.bytes",
    "fetch.max.wait.ms",
    "fetch.min.bytes",
    "group.instance.id",
    "heartbeat.interval.ms",
    "linger.ms",
    "max.block.ms",
    "max.in.flight.requests.per.connection",
    "max.partition.fetch.bytes",
    "max.poll.interval.ms",
    "max.poll.records",
    "max.request.size",
    "metadata.max.idle.ms",
    "partition.assignment.strategy",
    "producer.type",
    "receive.buffer.bytes",
    "reconnect.backoff.max.ms",
    "reconnect.backoff.ms",
    "request.required.acks",
    "request.timeout.ms",
    "retries",
    "retry.backoff.max.ms",
    "retry.backoff.ms",
    "send.buffer.bytes",
    "session.timeout.ms",
];
const SECRETS: [&str; 7] = ["password", "username", "token", "secret", "jaas", "user.info", "keystore.key"];

/// Those that have yet to be taken. Each has the span of the whole element.
pub(super) struct ClientProperties<'a>(Vec<Element<'a>>);

impl<'a> ClientProperties<'a> {
    pub fn of(element: Option<&'a Element<'a>>) -> Result<Self> {
        let Some(element) = element else { return Ok(Self(Vec::new())) };
        let (span, mut properties) = (element.span, Vec::<Element<'a>>::new());
        for item in element.list().filter(|item| !item.is_empty()) {
            let Some((key, value)) = item.split_once(':') else {
                return Err(Problem::at(span, "expected KEY:VALUE, with commas between"));
            };
            let key = key.trim().to_lowercase();
            if SECRETS.iter().any(|secret| key.contains(secret)) {
                return Err(Problem::unsupported(span, format_args!("`{key}`"))
                    .help("an app's text is open to all readers; the peer has `--credential` for that"));
            } else if properties.iter().any(|earlier| earlier.key == key) {
                return Err(Problem::at(span, format!("`{key}` is given twice")));
            }
            properties.push(Element { key, value: value.trim(), span });
        }
        Ok(Self(properties))
    }

    pub fn take(&mut self, key: &str) -> Option<Element<'a>> {
        self.0.iter().position(|property| property.key == key).map(|at| self.0.remove(at))
    }

    /// The property, or the connector's own element that means the same.
    pub fn or_element(&mut self, key: &str, own: Option<&Element<'a>>) -> Result<Option<Element<'a>>> {
        match (self.take(key), own) {
            (Some(property), Some(own)) if !property.value.eq_ignore_ascii_case(own.value) => {
                Err(Problem::at(property.span, format!("its `{key}` contradicts the element `{}`", own.key)))
            }
            (None, Some(own)) => Ok(Some(Element { key: own.key.clone(), value: own.value, span: own.span })),
            (property, _) => Ok(property),
        }
    }

    pub fn finish(self) -> Result<()> {
        let Some(Element { key, span, .. }) = self.0.iter().find(|property| !changes_nothing(property))
        else {
            return Ok(());
        };
        let problem = Problem::unsupported(*span, format_args!("`{key}` in `optional.configuration`"));
        Err(match key.as_str() {
            "partitioner.class" => problem.help("partitioner='murmur2' chooses as Kafka's own producer does"),
            tls if tls.starts_with("ssl.") => {
                problem.help("certificates are given to the peer, by its flags")
            }
            _ if key.ends_with("serializer") => problem.help("`@map` says what a message's bytes mean"),
            _ => problem.suggest(key, WITHOUT_EFFECT),
        })
    }
}

fn changes_nothing(Element { key, value, .. }: &Element<'_>) -> bool {
    match key.as_str() {
        "key.serializer" | "key.deserializer" | "value.serializer" | "value.deserializer" => {
            let class = value.strip_prefix("org.apache.kafka.common.serialization.").unwrap_or_default();
            class.starts_with("String") || class.starts_with("Byte")
        }
        "allow.auto.create.topics" => value.eq_ignore_ascii_case("false"),
        "ssl.endpoint.identification.algorithm" => value.eq_ignore_ascii_case("https"),
        other => WITHOUT_EFFECT.contains(&other),
    }
}
