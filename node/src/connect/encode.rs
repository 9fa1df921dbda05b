//! Turns the rows of a sink's stream into messages.

use std::sync::Arc;

use dunlin_plan::library::in_xml;
use dunlin_protocol::{ClusterId, NO_TIME, Offset, Page, Slice, Type};
use dunlin_query::connector::{Body, Endpoint, Escape, SinkMap, Template, TemplatePart};

use super::Context;
use super::message::{Message, is_reserved_in_url, percent_encoded};
use crate::format::{
    PIECE_BYTES, Place, RowWriter, csv_text, printable, slices_from, write_cell, write_text,
};

const XML_SCHEMA: &str = "http://www.w3.org/2001/XMLSchema-instance";

pub(super) struct Encoder<'a> {
    map: &'a SinkMap,
    id_prefix: String,
    /// The endpoint has no header to carry the id, so CSV has columns for the time and the id.
    has_id_column: bool,
    /// The line that goes above a file's, a request's or a message's rows, or nothing.
    pub heading: String,
}

impl<'a> Encoder<'a> {
    pub fn new(Context { assignment, connector, .. }: &Context, map: &'a SinkMap) -> Self {
        let has_id_column = match &connector.endpoint {
            Endpoint::Kafka(_) | Endpoint::Nats(_) => false,
            Endpoint::Http(http) => http.batch_size > 1,
            _ => true,
        };
        let mut heading = String::new();
        if let Body::Csv { has_header: true, delimiter, columns } = &map.body {
            let mut names: Vec<_> = columns.iter().map(|name| &**name).collect();
            names.extend(if has_id_column { &["_ts", "_id"][..] } else { &[] });
            heading = names.join(&delimiter.to_string()) + "\n";
        }
        let legible = |name| percent_encoded(name, |it| it == '~' || is_reserved_in_url(it));
        let id_prefix = format!("{}/{}/", legible(&assignment.start.app), legible(&connector.name));
        Self { map, id_prefix, has_id_column, heading }
    }

    /// From now on ids differ from those that another cluster gives with the same app.
    pub fn name_cluster(&mut self, cluster: ClusterId) {
        self.id_prefix += &format!("{:016x}/", cluster.0);
    }

    /// The messages for the page's rows from offset `from` on, until they exceed [`PIECE_BYTES`].
    pub fn encode(&self, page: &Page, from: Offset) -> Vec<Message> {
        let (mut messages, mut bytes, mut body) = (Vec::new(), 0, Vec::new());
        for (slice, first) in slices_from(page, from) {
            let (writer, batch) = (RowWriter::new(&slice.batch), Arc::new(slice.batch.clone()));
            for (row, &offset) in slice.offsets.iter().enumerate().skip(first) {
                if bytes > PIECE_BYTES {
                    return messages;
                }
                let id = [&self.id_prefix, itoa::Buffer::new().format(offset)].concat();
                let mut message =
                    Message { offset, id, body: Vec::new(), headers: Vec::new(), batch: batch.clone(), row };
                body.clear();
                self.write_body(&message, (slice, &writer), &mut body);
                (message.body, message.headers) = (body.clone(), self.headers(&message));
                bytes += message.size_bytes();
                messages.push(message);
            }
        }
        messages
    }

    fn write_body(&self, message: &Message, (slice, writer): (&Slice, &RowWriter<'_>), out: &mut Vec<u8>) {
        match &self.map.body {
            Body::Json => {
                writer.write_placed(out, message.row, Place::Log(message.offset), slice.source(message.row));
                out.truncate(out.len() - "}\n".len());
                [",\"id\":\"", &message.id, "\"}"].iter().for_each(|piece| out.extend(piece.as_bytes()));
            }
            Body::Csv { delimiter, columns, .. } => {
                out.extend(self.csv(message, *delimiter, columns).as_bytes())
            }
            Body::Payload { template, escapes, .. } => {
                let mut escapes = escapes.iter();
                for part in &template.parts {
                    match part {
                        TemplatePart::Text(text) => out.extend(text.as_bytes()),
                        TemplatePart::Attribute(name) => {
                            write_value(message, name, escapes.next().copied().unwrap_or(Escape::InLine), out)
                        }
                    }
                }
            }
        }
    }

    fn csv(&self, message: &Message, delimiter: char, columns: &[Arc<str>]) -> String {
        let (schema, mut line) = (message.batch.schema(), String::new());
        for (at, name) in columns.iter().enumerate() {
            line.extend((at > 0).then_some(delimiter));
            let ty = schema.position(name).map(|at| schema.attributes[at].ty);
            match message.text_of(name) {
                Some(text) if matches!(ty, Some(Type::String | Type::Object)) => {
                    csv_text(&text, delimiter, &mut line)
                }
                number => line.extend(number),
            }
        }
        if self.has_id_column {
            line.push(delimiter);
            line.extend((message.ts() != NO_TIME).then(|| message.ts().to_string()));
            line.push(delimiter);
            csv_text(&message.id, delimiter, &mut line);
        }
        line
    }

    /// A header that would hold a null is left out. No value can end its header.
    fn headers(&self, message: &Message) -> Vec<(Arc<str>, String)> {
        let fill = |value: &Template| {
            message.fill(value, |it| Ok(percent_encoded(&it.ok_or("it is null")?, char::is_control))).ok()
        };
        self.map.headers.iter().filter_map(|(name, value)| Some((name.clone(), fill(value)?))).collect()
    }
}

fn write_value(message: &Message, name: &str, escape: Escape, out: &mut Vec<u8>) {
    let text = || message.text_of(name).unwrap_or_else(|| "null".into());
    match escape {
        Escape::JsonValue => match message.column(name) {
            Some(column) => write_cell(out, column, message.row),
            None => out.extend(b"null"),
        },
        Escape::InJsonString => {
            let mut quoted = Vec::new();
            write_text(&mut quoted, &text());
            out.extend(&quoted[1..quoted.len() - 1]);
        }
        Escape::Xml => out.extend(in_xml(&message.text_of(name).unwrap_or_default()).as_bytes()),
        Escape::XmlElement => {
            let element = message.text_of(name).map(|text| format!("<{name}>{}</{name}>", in_xml(&text)));
            let nil = || format!(r#"<{name} xmlns:xsi="{XML_SCHEMA}" xsi:nil="true"/>"#);
            out.extend(element.unwrap_or_else(nil).as_bytes());
        }
        Escape::Percent => out.extend(
            percent_encoded(&message.text_of(name).unwrap_or_default(), is_reserved_in_url).as_bytes(),
        ),
        Escape::InLine => out.extend(printable(&text()).as_bytes()),
        Escape::Nothing => out.extend(text().as_bytes()),
    }
}

/// The messages as lines under a heading.
pub(super) fn lines<'a>(heading: &str, messages: impl IntoIterator<Item = &'a Message>) -> Vec<u8> {
    let lines = messages.into_iter().flat_map(|message| [&message.body, &b"\n"[..]]);
    [heading.as_bytes()].into_iter().chain(lines).collect::<Vec<_>>().concat()
}
