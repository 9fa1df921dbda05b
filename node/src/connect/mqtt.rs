//! MQTT 3.1.1, at least once. It has no positions: a source keeps a session at the broker, and acknowledges a
//! message when that has committed.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, ensure};
use async_trait::async_trait;
use dunlin_protocol::hash;
use dunlin_query::connector::Mqtt;
use rumqttc::{
    AsyncClient, Event, EventLoop, MqttOptions, Packet, QoS, SubscribeReasonCode, TlsConfiguration, Transport,
};
use tokio::sync::mpsc;

use super::message::{Message, Properties};
use super::permits::Credential;
use super::sink::SinkConnection;
use super::source::{Item, SourceQueue};
use super::{Context, Task};

const KEEP_ALIVE: Duration = Duration::from_secs(15);
/// The protocol's own limit. With a lower one, a larger message would end every connection, for ever.
const MAX_PACKET_BYTES: usize = 256 << 20;
/// One for every packet id, so there is always room for an acknowledgement.
const QUEUED_REQUESTS: usize = 1 << 16;
const BATCH_SIZE: usize = 100;

/// Also returns whether the broker has kept the session.
async fn connect(context: &Context, mqtt: &Mqtt) -> anyhow::Result<(AsyncClient, EventLoop, bool)> {
    let own_id =
        || format!("dunlin{:016x}", hash::bytes(format!("{} {}", context.name(), mqtt.topic).as_bytes()));
    let mut options =
        MqttOptions::new(mqtt.client_id.clone().unwrap_or_else(own_id), &mqtt.server.host, mqtt.server.port);
    options.set_keep_alive(KEEP_ALIVE).set_max_packet_size(MAX_PACKET_BYTES, MAX_PACKET_BYTES);
    options.set_clean_session(!context.connector.is_source()).set_manual_acks(true);
    if mqtt.is_tls {
        options.set_transport(Transport::Tls(TlsConfiguration::Rustls(Arc::new(context.permits.tls()?))));
    }
    match context.permits.credential(std::slice::from_ref(&mqtt.server))? {
        Some(Credential::Login { user, password }) => _ = options.set_credentials(user, password),
        Some(Credential::Token(token)) => _ = options.set_credentials(token, ""),
        None => {}
    }
    let (client, mut events) = AsyncClient::new(options, QUEUED_REQUESTS);
    events.network_options.set_tcp_nodelay(true);
    let greeting = events.poll().await.with_context(|| format!("cannot connect to {}", mqtt.server))?;
    Ok((client, events, matches!(greeting, Event::Incoming(Packet::ConnAck(ack)) if ack.session_present)))
}

pub(super) async fn read(context: &Context, mqtt: &Mqtt, queue: &mut SourceQueue) -> anyhow::Result<()> {
    const SUBSCRIBED: &str = "subscribed";
    let (client, mut events, is_resumed) = connect(context, mqtt).await?;
    if !is_resumed && queue.position == SUBSCRIBED {
        let reason = "the broker has lost the session, and with it whatever was published meanwhile".into();
        queue
            .deliver(
                vec![Item::Fault { place: mqtt.topic.clone(), reason, bytes: Vec::new() }],
                String::new(),
                None,
            )
            .await?;
    }
    client.subscribe(&mqtt.topic, QoS::AtLeastOnce).await?;
    loop {
        match events.poll().await.context("the connection was lost")? {
            Event::Incoming(Packet::SubAck(ack)) => {
                ensure!(
                    !ack.return_codes.contains(&SubscribeReasonCode::Failure),
                    "the broker refuses the subscription"
                );
                queue.deliver(Vec::new(), SUBSCRIBED.into(), None).await?;
                context.monitor.succeeded();
            }
            Event::Incoming(Packet::Publish(mut publish)) => {
                let bytes = std::mem::take(&mut publish.payload).into();
                // Each new subscription brings the retained messages again.
                let is_repeat = publish.retain && is_resumed && !publish.dup;
                let items = (!is_repeat).then(|| Item::Message {
                    place: publish.topic.clone(),
                    bytes,
                    properties: Properties::default(),
                });
                let client = client.clone();
                let acknowledge = Box::new(move || _ = client.try_ack(&publish));
                queue.deliver(items.into_iter().collect(), queue.position.clone(), Some(acknowledge)).await?;
            }
            _ => {}
        }
    }
}

pub(super) struct Publisher {
    client: AsyncClient,
    topic: String,
    /// One for each acknowledgement, and an error at the end.
    outcomes: mpsc::Receiver<anyhow::Result<()>>,
    _task: Task,
}

impl Publisher {
    pub async fn connect(context: &Context, mqtt: &Mqtt) -> anyhow::Result<Self> {
        let (client, mut events, _) = connect(context, mqtt).await?;
        let (report, outcomes) = mpsc::channel(BATCH_SIZE);
        let drive = async move {
            loop {
                match events.poll().await {
                    Ok(Event::Incoming(Packet::PubAck(_))) => _ = report.send(Ok(())).await,
                    Ok(_) => {}
                    Err(error) => return drop(report.send(Err(error.into())).await),
                }
            }
        };
        Ok(Self { client, topic: mqtt.topic.clone(), outcomes, _task: Task::spawn(drive) })
    }
}

#[async_trait]
impl SinkConnection for Publisher {
    fn batch_size(&self) -> usize {
        BATCH_SIZE
    }

    async fn deliver(&mut self, heading: &str, messages: &[Message]) -> anyhow::Result<()> {
        for message in messages {
            let queued = self.client.try_publish(
                &self.topic,
                QoS::AtLeastOnce,
                false,
                [heading.as_bytes(), &message.body].concat(),
            );
            queued.ok().context("the connection was lost")?;
        }
        for _ in messages {
            self.outcomes.recv().await.context("the connection was lost")??;
        }
        Ok(())
    }
}
