//! A source on a subject that nothing stores. It gets what is published while it is connected, and keeps up.

use anyhow::{Context as _, bail};
use futures::StreamExt;
use tokio::sync::mpsc;

use super::read::properties_of;
use crate::connect::source::{Item, SourceQueue};
use crate::connect::{Context, in_time};

const CHUNK_MESSAGES: usize = 1_024;

pub(super) async fn read(
    context: &Context,
    (client, mut losses): (async_nats::Client, mpsc::Receiver<()>),
    subject: String,
    queue: &mut SourceQueue,
) -> anyhow::Result<()> {
    let mut chunks = in_time(client.subscribe(subject)).await?.ready_chunks(CHUNK_MESSAGES);
    in_time(client.flush()).await?;
    context.monitor.succeeded();
    loop {
        let chunk = tokio::select! {
            chunk = chunks.next() => chunk.context("the server has ended the subscription")?,
            _ = losses.recv() => bail!("the connection was lost"),
        };
        let item = |message: async_nats::Message| {
            let (place, properties) = (message.subject.to_string(), properties_of(&message));
            Item::Message { place, bytes: message.payload.into(), properties }
        };
        queue.deliver(chunk.into_iter().map(item).collect(), queue.position.clone(), None).await?;
    }
}
