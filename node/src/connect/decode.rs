//! Turns a source's messages into events, and those that cannot be read into rows of the fault stream.

use std::collections::BTreeSet;
use std::sync::Arc;

use base64::Engine;
use dunlin_protocol::{Cell, Events, EventsBuilder, NO_TIME, Value};
use dunlin_query::connector::{Connector, Mapping};

use super::Context;
use super::source::Item;
use crate::format::{Destination, Kind, MAX_EVENTS_BYTES, ReadOptions, Reader, Streams, quote};

const MAX_KEPT_BYTES: usize = 1 << 20;
const MAX_WARNINGS: usize = 32;
/// The readers' messages name the command line's flags. Longer ones come first.
const ELEMENTS: [(&str, &str); 9] = [
    ("--delimiter", "@map's delimiter"),
    ("--column ATTRIBUTE=NAME", "@attributes"),
    ("--column", "@attributes"),
    ("--decimal-comma", "@map's decimal.comma='true'"),
    ("--no-header", "@map's header='false'"),
    ("--encoding windows-1252", "@map's encoding='windows-1252'"),
    ("--time-format", "@map's time.format"),
    ("--time", "@map's time"),
    ("; name it as STREAM=FILE, or in the URL", ""),
];

pub(super) fn in_terms_of_map(message: &str) -> String {
    ELEMENTS.iter().fold(message.to_owned(), |message, (flag, element)| message.replace(flag, element))
}

/// How a source reads. This is the part of `@map` that only the readers can check.
pub fn read_options(connector: &Connector) -> anyhow::Result<ReadOptions> {
    fn parse<T: std::str::FromStr<Err: std::fmt::Display>>(key: &str, text: &str) -> anyhow::Result<T> {
        text.parse().map_err(|cause| anyhow::anyhow!("{key} cannot be {}: {cause}", quote(text)))
    }
    let Mapping::Source(mapping) = &connector.mapping else { return Ok(ReadOptions::default()) };
    let renames = mapping
        .attributes
        .iter()
        .map(|(attribute, name)| parse("@attributes", &format!("{attribute}={name}")));
    Ok(ReadOptions {
        time: mapping.time.clone(),
        time_format: mapping.time_format.as_ref().map(|text| parse("time.format", text)).transpose()?,
        columns: renames.collect::<anyhow::Result<_>>()?,
        decimal_comma: mapping.decimal_comma,
        no_header: mapping.is_csv && !mapping.has_header,
        delimiter: mapping.delimiter.as_ref().map(|text| parse("delimiter", text)).transpose()?,
        encoding: mapping.encoding.as_ref().map(|text| parse("encoding", text)).transpose()?,
        kind: Some(if mapping.is_csv { Kind::Table } else { Kind::Json }),
    })
}

pub(super) fn destination(Connector { stream, .. }: &Connector) -> Destination {
    Destination { streams: Arc::new(Streams::new([stream])), named: Some(stream.clone()) }
}

#[derive(Default)]
pub(super) struct Decoded {
    pieces: Vec<Events>,
    pub bytes: usize,
    pub events: u64,
    pub faults: u64,
    pub last_cause: Option<String>,
}

impl Decoded {
    pub fn append_to(&mut self, mut record: EventsBuilder) -> anyhow::Result<Events> {
        for events in self.pieces.drain(..) {
            for (batch, row) in events.rows().map(|(batch, row)| (&events.batches()[batch], row)) {
                let cells: Vec<_> = batch.row(row).into_iter().map(Cell::from).collect();
                record.push(batch.schema(), batch.ts()[row], &cells)?;
            }
        }
        Ok(record.finish())
    }
}

pub(super) struct Decoder {
    context: Arc<Context>,
    destination: Destination,
    options: ReadOptions,
    warned: BTreeSet<String>,
}

impl Decoder {
    pub fn new(context: &Arc<Context>) -> anyhow::Result<Self> {
        let (destination, options) = (destination(&context.connector), read_options(&context.connector)?);
        Ok(Self { context: context.clone(), destination, options, warned: BTreeSet::new() })
    }

    /// Adds the rows of an item, or its row of the fault stream.
    pub fn decode(&mut self, item: Item, decoded: &mut Decoded) -> anyhow::Result<()> {
        let read = match item {
            Item::Events(events) => Ok(events),
            Item::Message { place, bytes, .. } => self.read(&bytes).map_err(|reason| (place, reason, bytes)),
            Item::Fault { place, reason, bytes } => Err((place, reason, bytes)),
        };
        let rows = match read {
            Ok(events) => {
                decoded.events += events.len() as u64;
                events
            }
            Err((place, reason, bytes)) => {
                let (reason, mut row) = (in_terms_of_map(&reason), EventsBuilder::default());
                self.fault(&mut row, &place, &reason, &bytes)?;
                (decoded.faults, decoded.last_cause) =
                    (decoded.faults + 1, Some(format!("{place}: {reason}")));
                row.finish()
            }
        };
        decoded.bytes += rows.size_bytes();
        decoded.pieces.push(rows);
        Ok(())
    }

    /// A message may hold several events, and is taken whole or not at all.
    fn read(&mut self, message: &[u8]) -> Result<Events, String> {
        let (destination, options) = (self.destination.clone(), self.options.clone());
        let chunk = Reader::read_all(message, destination, options, MAX_EVENTS_BYTES as u64)
            .map_err(|e| e.to_string())?;
        for warning in chunk.warnings {
            if self.warned.len() < MAX_WARNINGS && self.warned.insert(warning.clone()) {
                self.context.monitor.warn(&in_terms_of_map(&warning));
            }
        }
        match chunk.bad_rows.into_iter().next() {
            Some(row) if row.line > 1 => Err(format!("line {}: {}", row.line, row.cause)),
            Some(row) => Err(row.cause),
            None if chunk.events.is_empty() => Err("it holds no event".into()),
            None => Ok(chunk.events),
        }
    }

    fn fault(
        &self,
        record: &mut EventsBuilder,
        place: &str,
        reason: &str,
        bytes: &[u8],
    ) -> anyhow::Result<()> {
        let Connector { name, stream, faults: Some(faults), .. } = &self.context.connector else {
            return Ok(());
        };
        let (kept, place) = (&bytes[..bytes.len().min(MAX_KEPT_BYTES)], format!("{name}: {place}"));
        let text = match str::from_utf8(kept) {
            Ok(text) if !text.starts_with("base64:") => text.to_owned(),
            _ => format!("base64:{}", base64::engine::general_purpose::STANDARD.encode(kept)),
        };
        let reason = match kept.len() < bytes.len() {
            true => format!("{reason} (only {MAX_KEPT_BYTES} of its {} bytes are kept)", bytes.len()),
            false => reason.to_owned(),
        };
        let nulls = stream.attributes.iter().map(|_| Value::Null.into());
        let cells: Vec<_> = nulls.chain([&*reason, &place, &text].map(Cell::Text)).collect();
        Ok(record.push(faults, NO_TIME, &cells)?)
    }
}
