//! NATS JetStream. A source's position is a sequence number of the stream, so its consumer is a throwaway one.

use std::time::Duration;

use anyhow::{Context as _, bail, ensure};
use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, pull};
use async_nats::jetstream::stream::Info;
use async_nats::{ConnectOptions, Event, HeaderMap, ServerAddr, jetstream};
use async_trait::async_trait;
use dunlin_query::connector::Nats;
use futures::StreamExt;
use tokio::sync::mpsc;

use super::message::{Message, Properties};
use super::permits::Credential;
use super::sink::SinkConnection;
use super::source::{Item, SourceQueue};
use super::{Context, in_time};

const PULL_MESSAGES: usize = 256;
const HEARTBEAT: Duration = Duration::from_secs(5);
/// The server removes a consumer that has not been pulled from for so long.
const CONSUMER_LIFE: Duration = Duration::from_secs(60);

struct Connection {
    jetstream: jetstream::Context,
    /// The stream that stores the subject.
    stream: String,
    losses: mpsc::Receiver<()>,
}

async fn connect(context: &Context, nats: &Nats) -> anyhow::Result<Connection> {
    let (lost, losses) = mpsc::channel(1);
    let on_event = move |event| {
        if matches!(event, Event::Disconnected | Event::Closed) {
            _ = lost.try_send(());
        }
        async {}
    };
    // A server advertises the other servers of its cluster, which the operator may not have allowed.
    let options = ConnectOptions::new().name("dunlin").ignore_discovered_servers().max_reconnects(1);
    let options = options.event_callback(on_event).tls_client_config(context.permits.tls()?);
    // The client takes a TLS configuration for a demand, unless it is told to leave the choice to the server.
    let options = if nats.is_tls { options.require_tls(true) } else { options.tls_optional() };
    let options = match context.permits.credential(&nats.servers)? {
        Some(Credential::Login { user, password }) => {
            options.user_and_password(user.clone(), password.clone())
        }
        Some(Credential::Token(token)) => options.token(token.clone()),
        None => options,
    };
    let servers = nats.servers.iter().map(|server| format!("nats://{server}").parse());
    let servers = servers.collect::<Result<Vec<ServerAddr>, _>>()?;
    let jetstream = jetstream::new(options.connect(servers).await.context("cannot connect")?);
    let stream = stream_of(&jetstream, &nats.subject).await?;
    Ok(Connection { jetstream, stream, losses })
}

/// Finds the one stream that stores the subject. The library's own search would silently take the first of several.
async fn stream_of(jetstream: &jetstream::Context, subject: &str) -> anyhow::Result<String> {
    #[derive(serde::Deserialize)]
    struct Names {
        streams: Option<Vec<String>>,
    }
    let missing = || format!("cannot find the JetStream stream that stores {subject}");
    let question = serde_json::json!({ "subject": subject });
    let names: Names = jetstream.request("STREAM.NAMES", &question).await.with_context(missing)?;
    let mut names = names.streams.unwrap_or_default();
    ensure!(
        names.len() < 2,
        "{subject} spans the streams {}; give each a source of its own",
        names.join(", ")
    );
    names.pop().with_context(missing)
}

/// `STREAM@NEXT of CREATED`. The time of creation tells a stream from an earlier one of its name.
fn parse(position: &str) -> Option<(&str, u64, i128)> {
    let (place, created) = position.rsplit_once(" of ")?;
    let (stream, next) = place.rsplit_once('@')?;
    Some((stream, next.parse().ok()?, created.parse().ok()?))
}

pub(super) async fn read(context: &Context, nats: &Nats, queue: &mut SourceQueue) -> anyhow::Result<()> {
    let Connection { jetstream, stream: name, mut losses } = in_time(connect(context, nats)).await?;
    let stream = in_time(jetstream.get_stream(&name)).await?;
    let Info { created, state, .. } = stream.cached_info();
    let (first, end) = (state.first_sequence.max(1), state.last_sequence + 1);
    // A server may give the same stream a new time of creation. Its first message is then older than that time.
    let (is_all_newer, created) = (state.first_timestamp >= *created, created.unix_timestamp_nanos());
    let place = |sequence: u64| format!("{name}@{sequence}");
    let spell = {
        let name = name.clone();
        move |next: u64| format!("{name}@{next} of {created}")
    };
    let (gap, start_sequence) = match parse(&queue.position) {
        Some((known, next, since)) if known != name || since != created && (is_all_newer || next > end) => {
            let reason = format!("a new stream {name} has taken its place, and some may have been unread");
            (Some(Item::Fault { place: format!("{known}@{next}"), reason, bytes: Vec::new() }), first)
        }
        Some((_, next, _)) if next > end => {
            bail!("the stream ends before {}; to start over, give the source a new name", place(next))
        }
        Some((_, next, _)) => ((next < first).then(|| deleted(place(next), first)), next.max(first)),
        None => (None, if nats.from_start { first } else { end }),
    };
    if queue.position != spell(start_sequence) {
        queue.deliver(gap.into_iter().collect(), spell(start_sequence), None).await?;
    }

    let config = pull::Config {
        deliver_policy: DeliverPolicy::ByStartSequence { start_sequence },
        ack_policy: AckPolicy::None,
        filter_subject: nats.subject.clone(),
        inactive_threshold: CONSUMER_LIFE,
        memory_storage: true,
        ..Default::default()
    };
    let consumer = in_time(stream.create_consumer(config)).await?;
    let pulls = consumer.stream().max_messages_per_batch(PULL_MESSAGES).heartbeat(HEARTBEAT);
    let mut chunks = in_time(pulls.messages()).await?.ready_chunks(PULL_MESSAGES);
    context.monitor.succeeded();
    let (mut received, mut next) = (0, start_sequence);
    loop {
        let chunk = tokio::select! {
            chunk = chunks.next() => chunk.context("the server has ended the consumer")?,
            _ = losses.recv() => bail!("the connection was lost"),
        };
        let (mut items, mut has_asked) = (Vec::new(), false);
        for message in chunk {
            let message = message?;
            let info = message.info().map_err(anyhow::Error::from_boxed)?;
            received += 1;
            ensure!(info.consumer_sequence == received, "a message went astray, and will be read again");
            // Other subjects leave gaps too, so only the stream can say whether this one was deleted.
            if info.stream_sequence > next && !has_asked {
                has_asked = true;
                let first = in_time(stream.get_info()).await?.state.first_sequence;
                items.extend(
                    (first >= info.stream_sequence)
                        .then(|| (deleted(place(next), first), info.stream_sequence)),
                );
            }
            next = info.stream_sequence.saturating_add(1);
            items.push((
                Item::Message {
                    place: place(info.stream_sequence),
                    bytes: message.payload.to_vec(),
                    properties: Properties::default(),
                },
                next,
            ));
        }
        queue.deliver_each(items, spell.clone()).await?;
    }
}

fn deleted(place: String, first: u64) -> Item {
    let reason = format!("the server deleted the messages before {first}, and some may have been unread");
    Item::Fault { place, reason, bytes: Vec::new() }
}

pub(super) struct Publisher {
    jetstream: jetstream::Context,
    subject: String,
}

impl Publisher {
    pub async fn connect(context: &Context, nats: &Nats) -> anyhow::Result<Self> {
        Ok(Self { jetstream: connect(context, nats).await?.jetstream, subject: nats.subject.clone() })
    }
}

#[async_trait]
impl SinkConnection for Publisher {
    fn batch_size(&self) -> usize {
        64
    }

    /// One at a time, since the server might refuse one message and store the next.
    async fn deliver(&mut self, heading: &str, messages: &[Message]) -> anyhow::Result<()> {
        for message in messages {
            let mut headers = HeaderMap::new();
            headers.insert(async_nats::header::NATS_MESSAGE_ID, &*message.id);
            let body = [heading.as_bytes(), &message.body].concat();
            self.jetstream.publish_with_headers(self.subject.clone(), headers, body.into()).await?.await?;
        }
        Ok(())
    }
}
