//! The brokers of one Kafka cluster: a connection to each that is needed, and what they say of their partitions.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail, ensure};
use dunlin_query::connector::{Address, Kafka, KafkaSource};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{BrokerId, ListOffsetsRequest, MetadataRequest, TopicName};
use tokio::time::{Instant, timeout};
use tokio_rustls::rustls::ClientConfig;

use super::connection::{Call, Connection, throttle};
use super::offsets::Offsets;
use super::{Partition, by_topic, checked, sasl, text};
use crate::connect::permits::Credential;
use crate::connect::stats::lock;
use crate::connect::{Context, Permits};

const CONNECT_LIMIT: Duration = Duration::from_secs(10);
/// Shorter than a sink's own timeout, so that the error names the broker.
const ANSWER_LIMIT: Duration = Duration::from_secs(25);

pub(super) struct Cluster {
    permits: Arc<Permits>,
    kafka: Kafka,
    tls: Option<Arc<ClientConfig>>,
    login: Option<Credential>,
    /// In the order in which to ask them for metadata. Only allowed servers are here, which bounds it.
    brokers: Mutex<Vec<(Address, Arc<tokio::sync::Mutex<Broker>>)>>,
}

#[derive(Default)]
struct Broker {
    connection: Option<Connection>,
    throttled_until: Option<Instant>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Leader {
    pub server: Address,
    pub epoch: i32,
}

/// For each of a topic's partitions, by its number, the leader if it has one.
pub(super) type Leaders = Vec<Option<Leader>>;

#[derive(Clone, Copy)]
pub(super) enum Edge {
    Start,
    /// Where the oldest open transaction begins, or else the end.
    StableEnd,
    End,
}

impl Cluster {
    pub fn new(Context { permits, connector, .. }: &Context, kafka: &Kafka) -> anyhow::Result<Self> {
        let login = permits.login(connector, &kafka.servers)?;
        let tls = kafka.is_tls.then(|| permits.tls(&kafka.servers).map(Arc::new)).transpose()?;
        let cluster =
            Self { permits: permits.clone(), kafka: kafka.clone(), tls, login, brokers: Mutex::default() };
        kafka.servers.iter().try_for_each(|server| cluster.broker(server).map(drop))?;
        Ok(cluster)
    }

    /// The only way to a connection.
    fn broker(&self, server: &Address) -> anyhow::Result<Arc<tokio::sync::Mutex<Broker>>> {
        self.permits.admit_host(server).context("a broker has named an address")?;
        let mut brokers = lock(&self.brokers);
        if let Some((_, broker)) = brokers.iter().find(|(known, _)| known == server) {
            return Ok(broker.clone());
        }
        let broker = Arc::<tokio::sync::Mutex<Broker>>::default();
        brokers.push((server.clone(), broker.clone()));
        Ok(broker)
    }

    async fn connect(&self, server: &Address) -> anyhow::Result<Connection> {
        let mut connection = Connection::open(server, self.tls.as_ref(), text(&self.kafka.client_id)).await?;
        match &self.login {
            Some(Credential::Login { user, password }) => {
                sasl::log_in(&mut connection, self.kafka.mechanism, user, password).await?;
            }
            Some(_) => bail!("Kafka's --credential must be USER:PASSWORD"),
            None => {}
        }
        Ok(connection)
    }

    /// It is safe to drop the future, which closes the connection.
    pub async fn call<R: Call>(&self, server: &Address, request: &R) -> anyhow::Result<R::Response> {
        let broker = self.broker(server)?;
        let mut broker = broker.lock().await;
        if let Some(end) = broker.throttled_until {
            tokio::time::sleep_until(end).await;
        }
        let exchange = async {
            let mut connection = match broker.connection.take().filter(Connection::is_fresh) {
                Some(connection) => connection,
                None => within(CONNECT_LIMIT, self.connect(server)).await?,
            };
            let answer = within(ANSWER_LIMIT, connection.call(request)).await?;
            let pause = throttle::<R>(&answer);
            broker.throttled_until = (!pause.is_zero()).then(|| Instant::now() + pause);
            broker.connection = Some(connection);
            anyhow::Ok(answer)
        };
        exchange.await.map_err(|error| {
            // The broker that has failed is asked last from now on.
            lock(&self.brokers).sort_by_key(|(known, _)| known == server);
            error.context(format!("broker {server}"))
        })
    }

    /// The longest time for which a broker still wants no request.
    pub fn throttle(&self) -> Duration {
        let brokers = lock(&self.brokers);
        let ends = brokers.iter().filter_map(|(_, broker)| broker.try_lock().ok()?.throttled_until);
        ends.max().map_or(Duration::ZERO, |end| end.saturating_duration_since(Instant::now()))
    }

    pub async fn call_any<R: Call>(&self, request: &R) -> anyhow::Result<R::Response> {
        let servers: Vec<_> = lock(&self.brokers).iter().map(|(server, _)| server.clone()).collect();
        let mut outcome = Err(anyhow!("it has no server"));
        // The first is tried once more at the end, since its connection may merely have been closed.
        for server in servers.iter().chain(servers.first()) {
            outcome = self.call(server, request).await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    /// The partitions of each topic, in the order of `topics`. Asking creates none of them.
    pub async fn leaders(&self, topics: &[&str]) -> anyhow::Result<Vec<Result<Leaders, ResponseError>>> {
        let named = |topic: &&str| MetadataRequestTopic::default().with_name(Some(TopicName(text(topic))));
        let request = MetadataRequest::default()
            .with_topics(Some(topics.iter().map(named).collect()))
            .with_allow_auto_topic_creation(false);
        let answer = self.call_any(&request).await.map_err(|error| {
            let is_closed = format!("{error:#}").contains("closed the connection");
            match is_closed && self.login.is_none() {
                true => anyhow!("{error:#}; if it wants a login, peers need a --credential for it"),
                false => error,
            }
        })?;
        let mut servers = BTreeMap::new();
        for broker in &answer.brokers {
            let server = address(&broker.host, broker.port)?;
            // Any allowed broker can answer for the cluster once the first ones are down. The others matter only if they lead.
            self.broker(&server).ok();
            servers.insert(broker.node_id, server);
        }
        let leaders_of = |name: &&str| {
            let is_it = |named: &Option<TopicName>| named.as_ref().is_some_and(|it| it.as_str() == *name);
            let topic = answer.topics.iter().find(|topic| is_it(&topic.name));
            let topic = topic.ok_or(ResponseError::UnknownTopicOrPartition)?;
            checked(topic.error_code)?;
            let mut leaders = vec![None; topic.partitions.len()];
            for partition in &topic.partitions {
                let slot = leaders.get_mut(partition.partition_index as usize);
                *slot.ok_or(ResponseError::LeaderNotAvailable)? = servers
                    .get(&partition.leader_id)
                    .map(|server| Leader { server: server.clone(), epoch: partition.leader_epoch });
            }
            if leaders.is_empty() { Err(ResponseError::LeaderNotAvailable) } else { Ok(leaders) }
        };
        Ok(topics.iter().map(leaders_of).collect())
    }

    /// The partitions that a source reads.
    pub async fn partitions(
        &self,
        source: &KafkaSource,
    ) -> anyhow::Result<BTreeMap<Partition, Option<Leader>>> {
        let topics: Vec<_> = source.topics.iter().map(String::as_str).collect();
        let mut partitions = BTreeMap::new();
        for (&topic, leaders) in topics.iter().zip(self.leaders(&topics).await?) {
            let leaders = leaders.map_err(|error| anyhow!(topic_trouble(topic, error)))?;
            if let Some(missing) = source.partitions.iter().find(|&&wanted| wanted as usize >= leaders.len())
            {
                bail!("topic {topic} has no partition {missing}");
            }
            let topic = Arc::<str>::from(topic);
            for (number, leader) in (0..).zip(leaders) {
                if source.partitions.is_empty() || source.partitions.contains(&number) {
                    partitions.insert(Partition { topic: topic.clone(), number }, leader);
                }
            }
        }
        Ok(partitions)
    }

    /// An offset for each of the partitions that the server leads.
    pub async fn edges(
        &self,
        server: &Address,
        partitions: &[&Partition],
        edge: Edge,
    ) -> anyhow::Result<Offsets> {
        let (timestamp, isolation_level) = match edge {
            Edge::Start => (-2, 0),
            Edge::StableEnd => (-1, 1),
            Edge::End => (-1, 0),
        };
        let entry = ListOffsetsPartition::default().with_timestamp(timestamp);
        let topics =
            by_topic(partitions.iter().map(|&it| (it, entry.clone().with_partition_index(it.number))));
        let topic = |(name, entries)| ListOffsetsTopic::default().with_name(name).with_partitions(entries);
        let request = ListOffsetsRequest::default()
            .with_replica_id(BrokerId(-1))
            .with_isolation_level(isolation_level)
            .with_topics(topics.into_iter().map(topic).collect());
        let mut offsets = Offsets::new();
        for topic in self.call(server, &request).await?.topics {
            let name = Arc::<str>::from(topic.name.as_str());
            for found in topic.partitions {
                let partition = Partition { topic: name.clone(), number: found.partition_index };
                checked(found.error_code)
                    .with_context(|| format!("cannot find the offsets of {partition}"))?;
                offsets.extend((found.offset >= 0).then_some((partition, found.offset)));
            }
        }
        let is_whole =
            offsets.len() == partitions.len() && partitions.iter().all(|it| offsets.contains_key(it));
        ensure!(is_whole, "broker {server} has not told the offsets that were asked for");
        Ok(offsets)
    }
}

/// Sorts things by the server that they go to, and keeps their order.
pub(super) fn by_server<'a, T>(
    entries: impl IntoIterator<Item = (&'a Address, T)>,
) -> Vec<(Address, Vec<T>)> {
    let mut groups = Vec::<(Address, Vec<T>)>::new();
    for (server, entry) in entries {
        match groups.iter_mut().find(|(known, _)| known == server) {
            Some((_, entries)) => entries.push(entry),
            None => groups.push((server.clone(), vec![entry])),
        }
    }
    groups
}

pub(super) fn topic_trouble(topic: &str, error: ResponseError) -> String {
    match error {
        ResponseError::UnknownTopicOrPartition => format!("there is no topic {topic}"),
        ResponseError::TopicAuthorizationFailed => format!("the broker denies access to topic {topic}"),
        other => format!("the broker says of topic {topic}: {other}"),
    }
}

/// Brokers write an IPv6 address without brackets.
pub(super) fn address(host: &str, port: i32) -> anyhow::Result<Address> {
    let host = if host.contains(':') && !host.starts_with('[') { &format!("[{host}]") } else { host };
    let address = u16::try_from(port).ok().and_then(|port| Address::parse(host, Some(port)));
    address.with_context(|| format!("a broker has named the malformed address {host}:{port}"))
}

async fn within<T>(limit: Duration, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    timeout(limit, work).await.ok().with_context(|| format!("no answer came in {limit:?}"))?
}
