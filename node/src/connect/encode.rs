//! Turns the rows of a sink's stream into messages.

use std::sync::Arc;

use anyhow::Context as _;
use dunlin_protocol::{Offset, Page};
use dunlin_query::connector::{Endpoint, SinkMap};

use super::Context;
use super::message::Message;
use crate::format::{PIECE_BYTES, Place, RowWriter, csv_of, slices_from};
use dunlin_client::escape;

pub(super) struct Encoder {
    id_prefix: String,
    is_csv: bool,
    /// The endpoint has no header to carry the id, so CSV has columns for the time and the id.
    has_id_column: bool,
    /// The line that goes above a file's, a request's or a message's rows, or nothing.
    pub heading: String,
}

impl Encoder {
    pub fn new(Context { assignment, connector, .. }: &Context, map: &SinkMap) -> Self {
        let has_id_column = match &connector.endpoint {
            Endpoint::Kafka(_) | Endpoint::Nats(_) => false,
            Endpoint::Http(http) => http.batch_size > 1,
            Endpoint::Mqtt(_) | Endpoint::File(_) | Endpoint::Log { .. } => true,
        };
        let mut names: Vec<_> =
            connector.stream.attributes.iter().map(|attribute| &*attribute.name).collect();
        names.extend(if has_id_column { &["_ts", "_id"][..] } else { &[] });
        let legible = |name| escape(name).replace("%2E", ".").replace("%2D", "-").replace("%5F", "_");
        Self {
            id_prefix: format!("{}/{}/", legible(&assignment.start.app), legible(&connector.name)),
            is_csv: map.is_csv,
            has_id_column,
            heading: if map.has_header { names.join(",") + "\n" } else { String::new() },
        }
    }

    /// The messages for the page's rows from offset `from` on, until they exceed [`PIECE_BYTES`].
    pub fn encode(&self, page: &Page, from: Offset) -> anyhow::Result<Vec<Message>> {
        let (mut messages, mut bytes) = (Vec::new(), 0);
        for (slice, first) in slices_from(page, from) {
            let (writer, batch) = (RowWriter::new(&slice.batch), Arc::new(slice.batch.clone()));
            for (row, &offset) in slice.offsets.iter().enumerate().skip(first) {
                if bytes > PIECE_BYTES {
                    return Ok(messages);
                }
                let (id, mut line) = (format!("{}{offset}", self.id_prefix), Vec::new());
                writer.write_placed(&mut line, row, Place::Log(offset), slice.source(row));
                let line = String::from_utf8(line)?;
                bytes += line.len() + id.len();
                let body = match self.is_csv {
                    true => csv_of(&line, self.has_id_column.then_some(&id)),
                    false => line.strip_suffix("}\n").map(|open| format!("{open},\"id\":\"{id}\"}}")),
                };
                let body = body.context("an event is not JSON")?.into();
                messages.push(Message { offset, id, body, headers: Vec::new(), batch: batch.clone(), row });
            }
        }
        Ok(messages)
    }
}

/// The messages as lines under a heading.
pub(super) fn lines(heading: &str, messages: &[Message]) -> Vec<u8> {
    let lines = messages.iter().flat_map(|message| [&message.body, &b"\n"[..]]);
    [heading.as_bytes()].into_iter().chain(lines).collect::<Vec<_>>().concat()
}
