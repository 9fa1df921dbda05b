//! A blocking client for Dunlin: it sends events as columns, and subscribes to streams.
//!
//! Every request is safe to repeat, so the client repeats whatever went unanswered, at the next peer that it
//! knows, until its patience runs out. No event arrives twice, and a subscription resumes where it was.
//!
//! ```
#![doc = include_str!("example.rs")]
//! ```
#![warn(missing_docs, unreachable_pub)]

mod connection;
mod producer;
#[doc(hidden)]
pub mod shapes;
mod subscription;

use std::sync::Arc;

use dunlin_protocol::{Attribute, Schema, StreamName, Type};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::http::Method;

#[doc(hidden)]
pub use connection::{Call, tls_provider};
pub use connection::{Client, ClientError, ClientOptions};
pub use producer::Producer;
#[doc(hidden)]
pub use shapes::EditAnswer;
use shapes::StreamInfo;
pub use shapes::{BadRow, EditReceipt, EditState, Finding, ProblemDetails, SendReceipt, SendState};
pub use subscription::{Reading, Row, Subscription};

const TYPES: [Type; 7] =
    [Type::Bool, Type::Int, Type::Long, Type::Float, Type::Double, Type::String, Type::Object];

impl Client {
    /// The streams that take events.
    pub fn streams(&self) -> Result<Vec<Arc<Schema>>, ClientError> {
        let schema = |stream: StreamInfo| {
            let attributes = stream.attributes.into_iter().map(|attribute| {
                let ty = TYPES.into_iter().find(|ty| ty.to_string() == attribute.ty)?;
                Some(Attribute { name: attribute.name.into(), ty })
            });
            let attributes = attributes.collect::<Option<_>>()?;
            Some(Arc::new(Schema::of(StreamName::shared(&stream.name), attributes)))
        };
        let streams: Vec<StreamInfo> = self.json(&Call::new(Method::GET, "/v1/streams"))?;
        Ok(streams.into_iter().filter(|stream| stream.app.is_none()).filter_map(schema).collect())
    }

    /// The stream with this name that takes events.
    pub fn stream(&self, name: &str) -> Result<Arc<Schema>, ClientError> {
        let found = self.streams()?.into_iter().find(|schema| *schema.stream.name == *name);
        found.ok_or_else(|| ClientError::Unusable(format!("no stream {name:?} is defined")))
    }

    /// Creates or updates an app, and returns once later events will be seen.
    pub fn submit(&self, app: &str, text: &str) -> Result<EditReceipt, ClientError> {
        self.edit(app, Some(text), false).map(|answer| answer.receipt)
    }

    /// Like [`Client::submit`], but the queries that it starts first read all that the log retains.
    pub fn submit_from_start(&self, app: &str, text: &str) -> Result<EditReceipt, ClientError> {
        self.edit(app, Some(text), true).map(|answer| answer.receipt)
    }

    /// Stops an app's queries, and drops their state.
    pub fn remove(&self, app: &str) -> Result<EditReceipt, ClientError> {
        self.edit(app, None, false).map(|answer| answer.receipt)
    }

    /// Submits an app, or removes it if there is no text.
    #[doc(hidden)]
    pub fn edit(&self, app: &str, text: Option<&str>, from_start: bool) -> Result<EditAnswer, ClientError> {
        let path = format!("/v1/apps/{}{}", escape(app), if from_start { "?from=start" } else { "" });
        let method = if text.is_some() { Method::PUT } else { Method::DELETE };
        self.json(&Call { body: text.unwrap_or_default().as_bytes(), ..Call::slow(method, &path) })
    }
}

/// A name as one piece of a URL.
#[doc(hidden)]
pub fn escape(name: &str) -> String {
    utf8_percent_encode(name, NON_ALPHANUMERIC).to_string()
}
