//! A source that reads a JetStream stream. Its position is a sequence number of that stream.

use std::time::Duration;

use anyhow::{Context as _, bail, ensure};
use async_nats::jetstream;
use async_nats::jetstream::consumer::PullConsumer;
use async_nats::jetstream::message::Acker;
use async_nats::jetstream::stream::{Info, RetentionPolicy};
use dunlin_query::connector::Nats;
use futures::StreamExt;
use tokio::sync::mpsc;

use super::gaps::Gaps;
use super::{Connection, connect, consumer, stream_of};
use crate::connect::message::Properties;
use crate::connect::source::{Item, SourceQueue};
use crate::connect::{Context, in_time};

const PULL_MESSAGES: usize = 256;
const HEARTBEAT: Duration = Duration::from_secs(5);
/// No more chunks than this can be unacknowledged, even of one message each.
const WAITING_ACKNOWLEDGEMENTS: usize = 16_384;

/// `STREAM@NEXT of CREATED`. The time of creation tells a stream from an earlier one of its name.
pub(super) fn parse(position: &str) -> Option<(&str, u64, i128)> {
    let (place, created) = position.rsplit_once(" of ")?;
    let (stream, next) = place.rsplit_once('@')?;
    Some((stream, next.parse().ok()?, created.parse().ok()?))
}

fn spelling(info: &Info) -> impl Fn(u64) -> String + Clone + Send + Sync + use<> {
    let (name, created) = (info.config.name.clone(), info.created.unix_timestamp_nanos());
    move |next| format!("{name}@{next} of {created}")
}

fn fault(stream: &str, sequence: u64, reason: String) -> Item {
    Item::Fault { place: format!("{stream}@{sequence}"), reason, bytes: Vec::new() }
}

/// Where to go on in the stream, and the news of what was lost before that.
fn resume(
    Info { config, created, state, .. }: &Info,
    position: &str,
    from_start: bool,
) -> anyhow::Result<(u64, Option<Item>)> {
    let (name, first, end) = (&config.name, state.first_sequence.max(1), state.last_sequence + 1);
    // A server may give the same stream a new time of creation. Its first message is then older than that time.
    let (is_all_newer, created) = (state.first_timestamp >= *created, created.unix_timestamp_nanos());
    Ok(match parse(position) {
        Some((known, next, since)) if known != name || since != created && (is_all_newer || next > end) => {
            let reason = format!("a new stream {name} has taken its place, and some may have been unread");
            (first, Some(fault(known, next, reason)))
        }
        Some((_, next, _)) if next > end => {
            bail!("the stream ends before {name}@{next}; to start over, give the source a new name")
        }
        Some((_, next, _)) if next < first && config.retention == RetentionPolicy::Limits => {
            let reason =
                format!("the server deleted the messages before {first}, and some may have been unread");
            (first, Some(fault(name, next, reason)))
        }
        Some((_, next, _)) => (next, None),
        None => (if from_start { first } else { end }, None),
    })
}

pub(in crate::connect) async fn read(
    context: &Context,
    nats: &Nats,
    queue: &mut SourceQueue,
) -> anyhow::Result<()> {
    let (Connection { jetstream, mut losses }, subject) =
        (in_time(connect(context, nats)).await?, nats.subject.to_string());
    if !nats.uses_jetstream {
        return super::subscribe::read(context, (jetstream.client(), losses), subject, queue).await;
    }
    let stream = in_time(jetstream.get_stream(in_time(stream_of(&jetstream, &subject)).await?)).await?;
    let (info, spell) = (stream.cached_info(), spelling(stream.cached_info()));
    // A new consumer will not get again what the last one has passed out, so that must be safe in the log.
    if info.config.retention != RetentionPolicy::Limits && !queue.position.is_empty() {
        let (committed, commit) = tokio::sync::oneshot::channel();
        queue
            .deliver(Vec::new(), queue.position.clone(), Some(Box::new(move || _ = committed.send(()))))
            .await?;
        commit.await.context("the source has stopped")?;
    }
    let (next, news) = resume(info, &queue.position, nats.from_start)?;
    let consumer = in_time(consumer::create(context, nats, &stream, next)).await?;
    if queue.position != spell(next) {
        queue.deliver(news.into_iter().collect(), spell(next), None).await?;
    }
    let (committed, mut to_acknowledge) = mpsc::channel::<Vec<Acker>>(WAITING_ACKNOWLEDGEMENTS);
    let acknowledge = async {
        while let Some(ackers) = to_acknowledge.recv().await {
            for acker in ackers {
                acker.ack().await.map_err(anyhow::Error::from_boxed)?;
            }
        }
        Ok(())
    };
    let committed = (info.config.retention != RetentionPolicy::Limits).then_some(&committed);
    let reading = Reading { info, gaps: Gaps::new(&jetstream, info, &subject), next, received: 0, committed };
    tokio::select! {
        failure = reading.run(context, &consumer, queue) => failure,
        failure = acknowledge => failure,
        _ = losses.recv() => bail!("the connection was lost"),
    }
}

struct Reading<'a> {
    info: &'a Info,
    gaps: Gaps<'a>,
    next: u64,
    received: u64,
    /// Where the messages go once they are in the log, if the stream wants them acknowledged.
    committed: Option<&'a mpsc::Sender<Vec<Acker>>>,
}

impl Reading<'_> {
    async fn run(
        mut self,
        context: &Context,
        consumer: &PullConsumer,
        queue: &mut SourceQueue,
    ) -> anyhow::Result<()> {
        let pulls = consumer.stream().max_messages_per_batch(PULL_MESSAGES).heartbeat(HEARTBEAT);
        let mut chunks = in_time(pulls.messages()).await?.ready_chunks(PULL_MESSAGES);
        context.monitor.succeeded();
        loop {
            let chunk = chunks.next().await.context("the server has ended the consumer")?;
            self.pass_on(chunk.into_iter().collect::<Result<_, _>>()?, queue).await?;
        }
    }

    async fn pass_on(
        &mut self,
        chunk: Vec<jetstream::Message>,
        queue: &mut SourceQueue,
    ) -> anyhow::Result<()> {
        let (name, mut items, mut gaps, mut ackers) =
            (&self.info.config.name, Vec::new(), Vec::new(), Vec::new());
        for message in chunk {
            let info = message.info().map_err(anyhow::Error::from_boxed)?;
            let (sequence, ts) =
                (info.stream_sequence, (info.published.unix_timestamp_nanos() / 1_000_000) as i64);
            self.received += 1;
            ensure!(info.consumer_sequence == self.received, "a message went astray, and will be read again");
            let (message, acker) = message.split();
            ackers.push(acker);
            // A work queue brings again what had committed, but was not acknowledged.
            if sequence >= self.next {
                gaps.extend((sequence > self.next).then_some(self.next..sequence));
                self.next = sequence.saturating_add(1);
                items.push((item(name, (sequence, ts), message), self.next));
            }
        }
        for (gap, reason) in gaps.iter().zip(in_time(self.gaps.explain(&gaps)).await?) {
            if let Some(reason) = reason {
                let at = items.partition_point(|&(_, next)| next <= gap.end);
                items.insert(at, (fault(name, gap.start, reason), gap.end));
            }
        }
        queue.deliver_each(items, spelling(self.info)).await?;
        let Some(committed) = self.committed.cloned() else { return Ok(()) };
        queue
            .deliver(
                Vec::new(),
                queue.position.clone(),
                Some(Box::new(move || _ = committed.try_send(ackers))),
            )
            .await
    }
}

fn item(stream: &str, (sequence, ts): (u64, i64), message: async_nats::Message) -> Item {
    let properties = Properties { offset: Some(sequence as i64), ts: Some(ts), ..properties_of(&message) };
    Item::Message { place: format!("{stream}@{sequence}"), bytes: message.payload.into(), properties }
}

pub(super) fn properties_of(message: &async_nats::Message) -> Properties {
    let headers = message.headers.iter().flat_map(|headers| headers.iter());
    let headers = headers.flat_map(|(name, values)| {
        values.iter().map(move |value| (name.to_string(), Some(value.as_str().into())))
    });
    Properties {
        origin: message.subject.as_str().into(),
        headers: headers.collect(),
        ..Properties::default()
    }
}
