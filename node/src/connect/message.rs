//! What passes between an endpoint and the rest of a connector.

use std::sync::Arc;

use dunlin_protocol::{Batch, Column, Offset, Timestamp, Value};
use dunlin_query::connector::{Template, TemplatePart};
use percent_encoding::percent_encode_byte;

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

    pub fn size_bytes(&self) -> usize {
        let headers = self.headers.iter().map(|(name, value)| name.len() + value.len());
        self.body.len() + self.id.len() + headers.sum::<usize>()
    }

    pub fn column(&self, attribute: &str) -> Option<&Column> {
        Some(&self.batch.columns()[self.batch.schema().position(attribute)?])
    }

    /// The attribute's value as text, or none for null.
    pub fn text_of(&self, attribute: &str) -> Option<String> {
        let column = self.column(attribute)?;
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

    /// Fills in a topic, a subject or a path. A value stays one part of it, so what `is_reserved` there is written as
    /// `%2F` and the like. Only a template of one attribute takes a whole address from the event.
    pub fn fill_address(
        &self,
        template: &Template,
        is_reserved: fn(char) -> bool,
    ) -> Result<String, Undeliverable> {
        self.fill(template, |value| match value.ok_or("it is null")? {
            value if value.is_empty() => Err("it is empty"),
            whole if template.is_one_attribute() => Ok(whole),
            value if value == "." || value == ".." => Ok(percent_encoded(&value, |_| true)),
            value => Ok(percent_encoded(&value, |it| it == '%' || it.is_control() || is_reserved(it))),
        })
    }

    pub fn undeliverable(&self, reason: impl Into<String>) -> Undeliverable {
        Undeliverable { offset: self.offset, reason: reason.into() }
    }
}

pub(super) fn percent_encoded(text: &str, is_reserved: impl Fn(char) -> bool) -> String {
    let mut out = String::with_capacity(text.len());
    for character in text.chars() {
        match is_reserved(character) {
            true => out.extend(character.encode_utf8(&mut [0; 4]).bytes().map(percent_encode_byte)),
            false => out.push(character),
        }
    }
    out
}

/// Whether the character must be encoded to stay text anywhere in a URL.
pub(super) fn is_reserved_in_url(character: char) -> bool {
    !character.is_ascii_alphanumeric() && !"-._~".contains(character)
}

fn json_of(column: &Column, row: usize) -> String {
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
