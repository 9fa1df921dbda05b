//! What passes between an endpoint and the rest of a connector.

use std::sync::Arc;

use dunlin_protocol::{Batch, Offset, Timestamp, Value};
use dunlin_query::connector::{Template, TemplatePart};

use crate::format::write_cell;

/// A message that a sink is to deliver.
pub(super) struct Message {
    pub offset: Offset,
    /// Identifies the event, and is the same on every redelivery by any node. It is valid in a header.
    pub id: String,
    /// Without a line break at its end.
    pub body: Vec<u8>,
    /// Those that the app asks for. Neither names nor values hold a control character.
    pub headers: Vec<(Arc<str>, String)>,
    /// The event is this row of this batch.
    pub batch: Arc<Batch>,
    pub row: usize,
}

impl Message {
    pub fn ts(&self) -> Timestamp {
        self.batch.ts()[self.row]
    }

    /// The attribute's value as text, or none for null.
    pub fn text_of(&self, attribute: &str) -> Option<String> {
        let at = self.batch.schema().attributes.iter().position(|it| *it.name == *attribute)?;
        let column = &self.batch.columns()[at];
        match column.value(self.row) {
            Value::Null => None,
            Value::String(text) => Some(text.to_string()),
            Value::Set(_) => Some(json_of(column, self.row)),
            // JSON has infinite numbers in quotes.
            _ => Some(json_of(column, self.row).replace('"', "")),
        }
    }

    /// Fills in the event's values, each as `escape` returns it. That gets none for null, and may say why a value cannot
    /// stand there.
    pub fn fill(
        &self,
        template: &Template,
        escape: impl Fn(Option<String>) -> Result<String, &'static str>,
    ) -> Result<String, Undeliverable> {
        let parts = template.parts.iter().map(|part| match part {
            TemplatePart::Text(text) => Ok(text.clone()),
            TemplatePart::Attribute(name) => escape(self.text_of(name)).map_err(|cause| {
                self.undeliverable(format!("its `{name}` cannot stand in {template}: {cause}"))
            }),
        });
        parts.collect()
    }

    pub fn undeliverable(&self, reason: impl Into<String>) -> Undeliverable {
        Undeliverable { offset: self.offset, reason: reason.into() }
    }
}

fn json_of(column: &dunlin_protocol::Column, row: usize) -> String {
    let mut json = Vec::new();
    write_cell(&mut json, column, row);
    String::from_utf8_lossy(&json).into_owned()
}

/// The error for a message that no retry will deliver. Those before it in its batch have been delivered, and those
/// after it may have been.
#[derive(Debug, thiserror::Error)]
#[error("the event at offset {offset} is refused: {reason}")]
pub(super) struct Undeliverable {
    pub offset: Offset,
    pub reason: String,
}

/// What comes with a message that a source has read, for `trp:` attributes.
#[derive(Clone, Default)]
pub(super) struct Properties {
    /// Kafka's or MQTT's topic, the NATS subject, the file's path, or the address of a syslog sender.
    pub origin: Arc<str>,
    pub partition: Option<i32>,
    /// Kafka's offset, or the sequence number of NATS.
    pub offset: Option<i64>,
    /// The time that the broker has for it.
    pub ts: Option<Timestamp>,
    pub key: Option<Vec<u8>>,
    /// A value may be null.
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}
