//! Converts a sink's messages from JSON to Avro or Protobuf, on their way to its connection. A dead letter thus keeps its JSON.

use std::sync::Arc;

use async_trait::async_trait;
use dunlin_query::connector::SinkSchema;

use super::SinkConnection;
use crate::connect::Context;
use crate::connect::message::Message;
use crate::connect::schemas::SchemaWriter;

pub(super) struct WithSchema {
    writer: SchemaWriter,
    connection: Box<dyn SinkConnection>,
}

impl WithSchema {
    pub async fn open(
        context: &Context,
        schema: &SinkSchema,
        connection: Box<dyn SinkConnection>,
    ) -> anyhow::Result<Self> {
        let (permits, stream, schema) =
            (context.permits.clone(), Arc::clone(&context.connector.stream), schema.clone());
        let open = move || SchemaWriter::open(&permits, &schema.format, &stream, !schema.has_payload);
        Ok(Self { writer: tokio::task::spawn_blocking(open).await??, connection })
    }
}

#[async_trait]
impl SinkConnection for WithSchema {
    fn batch_size(&self) -> usize {
        self.connection.batch_size()
    }

    fn batch_bytes(&self) -> usize {
        self.connection.batch_bytes()
    }

    fn belonging_together(&self, messages: &[Message]) -> usize {
        self.connection.belonging_together(messages)
    }

    async fn deliver(&mut self, heading: &str, messages: &[Message]) -> anyhow::Result<()> {
        let mut converted = Vec::with_capacity(messages.len());
        let outcome = messages.iter().try_for_each(|message| {
            let body = self.writer.encode(&message.body).map_err(|cause| message.undeliverable(cause))?;
            let Message { id, headers, batch, .. } = message;
            converted.push(Message {
                body,
                id: id.clone(),
                headers: headers.clone(),
                batch: batch.clone(),
                ..*message
            });
            Ok(())
        });
        if !converted.is_empty() {
            self.connection.deliver(heading, &converted).await?;
        }
        outcome
    }
}
