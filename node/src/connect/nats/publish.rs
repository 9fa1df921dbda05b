//! A sink that publishes to NATS.

use std::error::Error;

use async_nats::client::PublishErrorKind as ClientErrorKind;
use async_nats::jetstream::context::{PublishError, PublishErrorKind};
use async_nats::jetstream::{self, ErrorCode};
use async_nats::{HeaderMap, header};
use async_trait::async_trait;
use dunlin_query::connector::{Nats, Template, is_nats_subject};

use super::{connect, stream_of, streams_of};
use crate::connect::Context;
use crate::connect::message::Message;
use crate::connect::sink::SinkConnection;
use crate::format::quote;

pub(in crate::connect) struct Publisher {
    jetstream: jetstream::Context,
    subject: Template,
    uses_jetstream: bool,
}

impl Publisher {
    pub async fn connect(context: &Context, nats: &Nats) -> anyhow::Result<Self> {
        let jetstream = connect(context, nats).await?.jetstream;
        if let Some(subject) = nats.subject.fixed().filter(|_| nats.uses_jetstream) {
            stream_of(&jetstream, subject).await?;
        }
        Ok(Self { jetstream, subject: nats.subject.clone(), uses_jetstream: nats.uses_jetstream })
    }

    async fn publish(&self, heading: &str, message: &Message) -> anyhow::Result<()> {
        let subject = message.fill_address(&self.subject, |it| it.is_whitespace() || ".*>$".contains(it))?;
        if !is_nats_subject(&subject, false) {
            return Err(message.undeliverable(format!("{} cannot be a subject", quote(&subject))).into());
        }
        let mut headers = HeaderMap::new();
        message.headers.iter().for_each(|(name, value)| headers.append(&**name, &**value));
        headers.insert(header::NATS_MESSAGE_ID, &*message.id);
        let body = [heading.as_bytes(), &message.body].concat();
        if !self.uses_jetstream {
            return match self.jetstream.client().publish_with_headers(subject, headers, body.into()).await {
                Err(error) if error.kind() == ClientErrorKind::MaxPayloadExceeded => {
                    Err(message.undeliverable(error.to_string()).into())
                }
                published => Ok(published?),
            };
        }
        let stored =
            async { self.jetstream.publish_with_headers(subject.clone(), headers, body.into()).await?.await };
        let Err(error) = stored.await else { return Ok(()) };
        // Nobody answers either while a stream changes its leader.
        let is_unanswered =
            error.kind() == PublishErrorKind::StreamNotFound && self.subject.fixed().is_none();
        Err(match is_too_large(&error) {
            true => message.undeliverable(error.to_string()).into(),
            false if is_unanswered && streams_of(&self.jetstream, &subject).await?.is_empty() => {
                message.undeliverable(format!("no stream stores {}", quote(&subject))).into()
            }
            false => error.into(),
        })
    }
}

fn is_too_large(error: &PublishError) -> bool {
    let code =
        error.source().and_then(|it| it.downcast_ref::<jetstream::Error>()).map(jetstream::Error::error_code);
    error.kind() == PublishErrorKind::MaxPayloadExceeded
        || matches!(
            code,
            Some(ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM | ErrorCode::STREAM_HEADER_EXCEEDS_MAXIMUM)
        )
}

#[async_trait]
impl SinkConnection for Publisher {
    fn batch_size(&self) -> usize {
        64
    }

    /// One at a time, since the server might refuse one message and store the next.
    async fn deliver(&mut self, heading: &str, messages: &[Message]) -> anyhow::Result<()> {
        for message in messages {
            self.publish(heading, message).await?;
        }
        // Without JetStream, all that can be known is that the messages have left.
        if !self.uses_jetstream {
            self.jetstream.client().flush().await?;
        }
        Ok(())
    }
}
