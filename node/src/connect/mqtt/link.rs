//! One connection to a broker, in either version of the protocol. The library has separate types for each.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, bail};
use dunlin_query::connector::{Mqtt, MqttVersion};
use rumqttc::v5::mqttbytes::{QoS as QoS5, v5 as packets};
use rumqttc::{NetworkOptions, Packet, QoS, TlsConfiguration, Transport, v5};
use tokio::sync::mpsc;

use crate::connect::permits::Credential;
use crate::connect::source::Receipt;
use crate::connect::{Context, Task};

const KEEP_ALIVE: Duration = Duration::from_secs(15);
/// The protocol's own limit. With a lower one, a larger message would end every connection, for ever.
const MAX_PACKET_BYTES: u32 = (256 << 20) - 1;
/// One for every packet id, so there is always room for an acknowledgement.
const QUEUED_REQUESTS: usize = 1 << 16;
/// How many messages a broker may send before the first has committed. Version 3.1.1 leaves that to the broker, which
/// mostly allows 20.
const RECEIVE_MAXIMUM: u16 = 60_000;
pub(super) const QUEUED_NEWS: usize = 256;

pub(super) struct Publication {
    pub topic: String,
    pub payload: Vec<u8>,
    pub headers: Vec<(String, String)>,
    /// With version 3.1.1, it comes because of a subscription. With version 5, it may also have just been published so.
    pub is_retained: bool,
    pub acknowledge: Receipt,
}

pub(super) enum News {
    Published(Publication),
    /// Whether the broker will deliver at least once, or else why it refuses.
    Subscribed(Result<bool, String>),
    /// The broker's answer to the oldest message that had none.
    Answered(packets::PubAckReason),
}

/// What the broker said as it took the connection.
#[derive(Default)]
pub(super) struct Greeting {
    pub has_session: bool,
    /// The seconds after which it forgets the session, if that is sooner than never.
    pub session_expiry: Option<u32>,
    pub lacks_qos_1: bool,
    pub lacks_retain: bool,
    pub max_packet_bytes: Option<u32>,
}

enum Client {
    Three(rumqttc::AsyncClient),
    Five(v5::AsyncClient),
}

pub(super) struct Link {
    client: Client,
    pub greeting: Greeting,
    /// It ends with an error.
    pub news: mpsc::Receiver<anyhow::Result<News>>,
    _task: Task,
}

struct Login {
    client_id: String,
    is_clean: bool,
    transport: Transport,
    credentials: Option<(String, String)>,
}

impl Link {
    /// With `is_clean` the broker drops the client's session, and keeps none afterwards.
    pub async fn open(
        context: &Context,
        mqtt: &Mqtt,
        client_id: &str,
        is_clean: bool,
    ) -> anyhow::Result<Self> {
        let servers = std::slice::from_ref(&mqtt.server);
        let transport = match mqtt.is_tls {
            true => Transport::Tls(TlsConfiguration::Rustls(Arc::new(context.permits.tls(servers)?))),
            false => Transport::Tcp,
        };
        let credentials = match context.permits.login(&context.connector, servers)? {
            Some(Credential::Login { user, password }) => Some((user, password)),
            Some(Credential::Token(token)) => Some((token, String::new())),
            Some(Credential::NatsUser(_)) => bail!("its --credential is one for NATS"),
            None => None,
        };
        let login = Login { client_id: client_id.into(), is_clean, transport, credentials };
        let opened = match mqtt.version {
            Some(MqttVersion::Three) => Self::open_three(mqtt, &login).await,
            version => match Self::open_five(mqtt, &login).await {
                Err(error) if version.is_none() && may_be_for_its_version(&error) => {
                    Self::open_three(mqtt, &login).await
                }
                opened => opened.map_err(Into::into),
            },
        };
        opened.with_context(|| format!("cannot connect to {}", mqtt.server))
    }

    pub fn version(&self) -> MqttVersion {
        if matches!(self.client, Client::Five(_)) { MqttVersion::Five } else { MqttVersion::Three }
    }

    async fn open_three(mqtt: &Mqtt, login: &Login) -> anyhow::Result<Self> {
        let mut options = rumqttc::MqttOptions::new(&login.client_id, &mqtt.server.host, mqtt.server.port);
        options
            .set_keep_alive(KEEP_ALIVE)
            .set_max_packet_size(MAX_PACKET_BYTES as usize, MAX_PACKET_BYTES as usize);
        options
            .set_clean_session(login.is_clean)
            .set_manual_acks(true)
            .set_transport(login.transport.clone());
        login.credentials.iter().for_each(|(user, password)| _ = options.set_credentials(user, password));
        let (client, mut events) = rumqttc::AsyncClient::new(options, QUEUED_REQUESTS);
        events.network_options.set_tcp_nodelay(true);
        let has_session = matches!(events.poll().await?, rumqttc::Event::Incoming(Packet::ConnAck(ack)) if ack.session_present);
        let (own, (sender, news)) = (client.clone(), mpsc::channel(QUEUED_NEWS));
        let drive = async move {
            while pass_on(&sender, events.poll().await.map(|event| news_in_three(event, &own))).await {}
        };
        let greeting = Greeting { has_session, ..Greeting::default() };
        Ok(Self { client: Client::Three(client), greeting, news, _task: Task::spawn(drive) })
    }

    async fn open_five(mqtt: &Mqtt, login: &Login) -> Result<Self, v5::ConnectionError> {
        let (mut options, mut network) = (
            v5::MqttOptions::new(&login.client_id, &mqtt.server.host, mqtt.server.port),
            NetworkOptions::new(),
        );
        network.set_tcp_nodelay(true);
        options
            .set_keep_alive(KEEP_ALIVE)
            .set_max_packet_size(Some(MAX_PACKET_BYTES))
            .set_network_options(network);
        options.set_clean_start(login.is_clean).set_manual_acks(true).set_transport(login.transport.clone());
        options
            .set_session_expiry_interval((!login.is_clean).then_some(u32::MAX))
            .set_receive_maximum(Some(RECEIVE_MAXIMUM));
        login.credentials.iter().for_each(|(user, password)| _ = options.set_credentials(user, password));
        let (client, mut events) = v5::AsyncClient::new(options, QUEUED_REQUESTS);
        let mut greeting = Greeting::default();
        if let v5::Event::Incoming(packets::Packet::ConnAck(ack)) = events.poll().await? {
            greeting.has_session = ack.session_present;
            if let Some(said) = ack.properties {
                greeting.session_expiry = said.session_expiry_interval.filter(|&seconds| seconds < u32::MAX);
                (greeting.lacks_qos_1, greeting.lacks_retain) =
                    (said.max_qos == Some(0), said.retain_available == Some(0));
                greeting.max_packet_bytes = said.max_packet_size;
            }
        }
        let (own, (sender, news)) = (client.clone(), mpsc::channel(QUEUED_NEWS));
        let drive = async move {
            while pass_on(&sender, events.poll().await.map(|event| news_in_five(event, &own))).await {}
        };
        Ok(Self { client: Client::Five(client), greeting, news, _task: Task::spawn(drive) })
    }

    pub async fn next(&mut self) -> anyhow::Result<News> {
        self.news.recv().await.context("the connection was lost")?
    }

    pub fn subscribe(&self, filter: &str) -> anyhow::Result<()> {
        queued(match &self.client {
            Client::Three(client) => client.try_subscribe(filter, QoS::AtLeastOnce).is_ok(),
            Client::Five(client) => {
                let filter = packets::Filter {
                    preserve_retain: true,
                    ..packets::Filter::new(filter, QoS5::AtLeastOnce)
                };
                client.try_subscribe_many([filter]).is_ok()
            }
        })
    }

    pub fn unsubscribe(&self, filter: &str) -> anyhow::Result<()> {
        queued(match &self.client {
            Client::Three(client) => client.try_unsubscribe(filter).is_ok(),
            Client::Five(client) => client.try_unsubscribe(filter).is_ok(),
        })
    }

    /// Version 3.1.1 has no headers.
    pub fn publish(
        &self,
        topic: String,
        retains: bool,
        payload: Vec<u8>,
        headers: Vec<(String, String)>,
    ) -> anyhow::Result<()> {
        let properties = packets::PublishProperties { user_properties: headers, ..Default::default() };
        queued(match &self.client {
            Client::Three(client) => client.try_publish(topic, QoS::AtLeastOnce, retains, payload).is_ok(),
            Client::Five(client) => client
                .try_publish_with_properties(topic, QoS5::AtLeastOnce, retains, payload, properties)
                .is_ok(),
        })
    }
}

/// Returns whether the connection lasts.
async fn pass_on(
    sender: &mpsc::Sender<anyhow::Result<News>>,
    polled: Result<Option<News>, impl std::error::Error + Send + Sync + 'static>,
) -> bool {
    let lasts = polled.is_ok();
    if let Some(news) = polled.context("the connection was lost").transpose() {
        _ = sender.send(news).await;
    }
    lasts
}

fn queued(is_queued: bool) -> anyhow::Result<()> {
    is_queued.then_some(()).context("the connection was lost")
}

/// A broker of version 3.1.1 answers in a way that version 5 cannot read, or hangs up.
fn may_be_for_its_version(error: &v5::ConnectionError) -> bool {
    match error {
        v5::ConnectionError::ConnectionRefused(code) => {
            *code == packets::ConnectReturnCode::UnsupportedProtocolVersion
        }
        v5::ConnectionError::Io(error) => error.kind() != ErrorKind::ConnectionRefused,
        other => matches!(other, v5::ConnectionError::MqttState(_)),
    }
}

fn news_in_three(event: rumqttc::Event, client: &rumqttc::AsyncClient) -> Option<News> {
    let rumqttc::Event::Incoming(packet) = event else { return None };
    Some(match packet {
        Packet::PubAck(_) => News::Answered(packets::PubAckReason::Success),
        Packet::SubAck(ack) => News::Subscribed(match ack.return_codes.first() {
            Some(rumqttc::SubscribeReasonCode::Success(qos)) => Ok(*qos != QoS::AtMostOnce),
            _ => Err("it gives no reason".into()),
        }),
        Packet::Publish(mut publish) => {
            let (topic, payload, client) =
                (std::mem::take(&mut publish.topic), std::mem::take(&mut publish.payload), client.clone());
            let is_retained = publish.retain;
            let acknowledge = Box::new(move || _ = client.try_ack(&publish));
            News::Published(Publication {
                topic,
                payload: payload.to_vec(),
                headers: Vec::new(),
                is_retained,
                acknowledge,
            })
        }
        _ => return None,
    })
}

fn news_in_five(event: v5::Event, client: &v5::AsyncClient) -> Option<News> {
    let v5::Event::Incoming(packet) = event else { return None };
    Some(match packet {
        packets::Packet::PubAck(ack) => News::Answered(ack.reason),
        packets::Packet::SubAck(ack) => News::Subscribed(match ack.return_codes.first()? {
            packets::SubscribeReasonCode::Success(qos) => Ok(*qos != QoS5::AtMostOnce),
            refusal => Err(format!("{refusal:?}")),
        }),
        packets::Packet::Publish(mut publish) => {
            let topic = String::from_utf8_lossy(&std::mem::take(&mut publish.topic)).into_owned();
            let (payload, client) = (std::mem::take(&mut publish.payload).to_vec(), client.clone());
            let (headers, is_retained) =
                (publish.properties.take().unwrap_or_default().user_properties, publish.retain);
            let acknowledge = Box::new(move || _ = client.try_ack(&publish));
            News::Published(Publication { topic, payload, headers, is_retained, acknowledge })
        }
        _ => return None,
    })
}
