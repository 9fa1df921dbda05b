//! A sink that publishes to an MQTT broker.

use anyhow::{bail, ensure};
use async_trait::async_trait;
use dunlin_query::connector::{Mqtt, MqttVersion, is_mqtt_topic};
use rumqttc::v5::mqttbytes::v5::PubAckReason;

use super::link::{Link, News};
use super::usual_client_id;
use crate::connect::Context;
use crate::connect::message::{Message, Undeliverable};
use crate::connect::sink::SinkConnection;
use crate::format::quote;

/// What a packet takes besides its topic, its payload and its headers, and what each header does besides its text.
const PACKET_OVERHEAD: (usize, usize) = (13, 5);

pub(in crate::connect) struct Publisher {
    link: Link,
    mqtt: Mqtt,
}

impl Publisher {
    pub async fn connect(context: &Context, mqtt: &Mqtt) -> anyhow::Result<Self> {
        let client_id = mqtt.client_id.clone().unwrap_or_else(|| usual_client_id(context, mqtt));
        let link = Link::open(context, mqtt, &client_id, true).await?;
        ensure!(!link.greeting.lacks_qos_1, "the broker takes only QoS 0, and so would confirm no message");
        ensure!(!(mqtt.retains && link.greeting.lacks_retain), "the broker retains no messages");
        if link.version() == MqttVersion::Three {
            context.monitor.note_shortfall(
                "MQTT 3.1.1 has no headers, and lets a broker confirm a message that it denies",
            );
        }
        Ok(Self { link, mqtt: mqtt.clone() })
    }

    /// Returns its topic.
    fn publish(&self, heading: &str, message: &Message) -> anyhow::Result<String> {
        let topic = message.fill_address(&self.mqtt.topic, |it| "/+#$".contains(it))?;
        let payload = [heading.as_bytes(), &message.body].concat();
        let headers = message.headers.iter().map(|(name, value)| (name.to_string(), value.clone()));
        let headers: Vec<_> = headers.chain([("dunlin-id".to_owned(), message.id.clone())]).collect();
        let of_headers = headers.iter().map(|(name, value)| PACKET_OVERHEAD.1 + name.len() + value.len());
        let bytes = PACKET_OVERHEAD.0 + topic.len() + payload.len() + of_headers.sum::<usize>();
        let refuse = |reason: String| Err(message.undeliverable(reason).into());
        match self.link.greeting.max_packet_bytes {
            _ if !is_mqtt_topic(&topic, false) => refuse(format!("{} cannot be a topic", quote(&topic))),
            _ if headers.iter().any(|(_, value)| value.len() > u16::MAX.into()) => {
                refuse("a header is too long".into())
            }
            Some(most) if bytes > most as usize => {
                refuse(format!("it has {bytes} bytes, and the broker takes {most}"))
            }
            _ => self.link.publish(topic.clone(), self.mqtt.retains, payload, headers).map(|()| topic),
        }
    }
}

#[async_trait]
impl SinkConnection for Publisher {
    fn batch_size(&self) -> usize {
        100
    }

    async fn deliver(&mut self, heading: &str, messages: &[Message]) -> anyhow::Result<()> {
        let (mut topics, mut outcome) = (Vec::new(), Ok(()));
        for message in messages {
            match self.publish(heading, message) {
                Ok(topic) => topics.push(topic),
                // It counts only once those before it are confirmed.
                Err(error) if error.is::<Undeliverable>() => {
                    outcome = Err(error);
                    break;
                }
                Err(error) => return Err(error),
            }
        }
        for (message, topic) in messages.iter().zip(topics) {
            let News::Answered(reason) = self.link.next().await? else {
                bail!("the broker sends what was not asked for")
            };
            let cause = || format!("the broker answers {reason:?} for the topic {}", quote(&topic));
            match reason {
                PubAckReason::Success | PubAckReason::NoMatchingSubscribers => {}
                PubAckReason::NotAuthorized
                | PubAckReason::TopicNameInvalid
                | PubAckReason::PayloadFormatInvalid => {
                    return Err(message.undeliverable(cause()).into());
                }
                _ => bail!(cause()),
            }
        }
        outcome
    }
}
