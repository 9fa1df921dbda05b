//! What a sink needs of the other end, and which type of connector provides it.

use std::sync::Arc;

use anyhow::bail;
use async_trait::async_trait;
use dunlin_query::connector::{Endpoint, SinkMap};

use super::with_schema::WithSchema;
use crate::connect::message::Message;
use crate::connect::{Context, file, http, kafka, mqtt, nats};
use crate::format::printable;

/// A connection to the other end. It is dropped after an error.
#[async_trait]
pub(in crate::connect) trait SinkConnection: Send {
    fn batch_size(&self) -> usize;
    /// By default well below what servers take in one request unless told otherwise.
    fn batch_bytes(&self) -> usize {
        256 << 10
    }
    /// How many of these, from the first on, can go in one batch.
    fn belonging_together(&self, messages: &[Message]) -> usize {
        messages.len()
    }
    /// Returns once the other end has confirmed them all. It fails with
    /// [`Undeliverable`](crate::connect::message::Undeliverable) or [`BatchRefused`] where no retry will help.
    async fn deliver(&mut self, heading: &str, messages: &[Message]) -> anyhow::Result<()>;
}

/// The other end will never take this batch, and has not said which message is the cause.
#[derive(Debug, thiserror::Error)]
#[error("a batch is refused")]
pub(in crate::connect) struct BatchRefused;

/// The `tracing` target of the log sink. Its lines are the sink's output, so no log level may filter them out.
pub const LOG_SINK_TARGET: &str = "dunlin::log_sink";

struct Log(String);

#[async_trait]
impl SinkConnection for Log {
    fn batch_size(&self) -> usize {
        256
    }

    async fn deliver(&mut self, _: &str, messages: &[Message]) -> anyhow::Result<()> {
        messages
            .iter()
            .for_each(|message| tracing::info!(target: LOG_SINK_TARGET, "{}: {}", printable(&self.0), printable(&String::from_utf8_lossy(&message.body))));
        Ok(())
    }
}

pub(super) async fn connect(
    context: &Arc<Context>,
    map: &SinkMap,
) -> anyhow::Result<Box<dyn SinkConnection>> {
    context.permits.admit(&context.connector)?;
    let connection: Box<dyn SinkConnection> = match &context.connector.endpoint {
        Endpoint::Kafka(kafka) => Box::new(kafka::Producer::connect(context, kafka).await?),
        Endpoint::Nats(nats) => Box::new(nats::Publisher::connect(context, nats).await?),
        Endpoint::Mqtt(mqtt) => Box::new(mqtt::Publisher::connect(context, mqtt).await?),
        Endpoint::Http(http) => Box::new(http::Webhook::new(context, http, map)),
        Endpoint::File(file) => Box::new(file::Appender::open(context, file).await?),
        Endpoint::Log { prefix } => Box::new(Log(prefix.clone())),
        other => bail!("nothing can be sent to {other}"),
    };
    match &map.schema {
        Some(schema) => Ok(Box::new(WithSchema::open(context, schema, connection).await?)),
        None => Ok(connection),
    }
}
