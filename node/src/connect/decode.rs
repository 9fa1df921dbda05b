//! Turns a source's messages into events, and those that cannot be read into rows of the fault stream.

use std::sync::Arc;

use anyhow::bail;
use dunlin_protocol::{Cell, Column, Events, NO_TIME, Schema, Timestamp, Value, Values};
use dunlin_query::connector::{Connector, Mapping, Selector, SourceFormat, SourceMap};
use memchr::memmem::Finder;

use super::Context;
use super::faults::Fault;
use super::message::Properties;
use super::properties::{PropertyColumns, body_schema};
use super::schemas::{self, SchemaReader};
use super::source::Item;
use crate::format::{
    Datum, Destination, Kind, MessageReader, PLAUSIBLE_MS, ReadOptions, Rename, Streams, is_packed, quote,
};

/// The readers' messages name the command line's flags. Longer ones come first.
const ELEMENTS: [(&str, &str); 13] = [
    (
        "say what comes before decimals, with --decimal-comma or --decimal-point",
        "for a decimal comma, say decimal.comma='true'",
    ),
    ("; give --year", ""),
    ("--rows", "@map's enclosing.element"),
    (", or give --lines or --regex", ""),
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
    connector.schema_format().map(schemas::check).transpose()?;
    let Mapping::Source(mapping) = &connector.mapping else { return Ok(ReadOptions::default()) };
    let renames = mapping.attributes.iter().filter_map(|(attribute, selector)| match selector {
        Selector::Path(path) => Some(Rename::new(attribute, path.clone())),
        _ => None,
    });
    let is_csv = matches!(mapping.format, SourceFormat::Csv { .. });
    Ok(ReadOptions {
        time: mapping.time.as_ref().and_then(|selector| match selector {
            Selector::Path(path) => Some(path.key.clone()),
            Selector::Property(_) => None,
            _ => Some("@map's time".into()),
        }),
        time_format: mapping.time_format.as_ref().map(|text| parse("time.format", text)).transpose()?,
        zone: mapping.zone.as_ref().map(|text| parse("zone", text)).transpose()?,
        year: mapping
            .year
            .as_ref()
            .map(|text| parse::<i16>("year", text).map(|year| year.clamp(1, 9_998)))
            .transpose()?,
        columns: renames.collect(),
        decimal_comma: mapping.decimal_comma,
        no_header: matches!(mapping.format, SourceFormat::Csv { has_header: false }),
        delimiter: mapping.delimiter.as_ref().map(|text| parse("delimiter", text)).transpose()?,
        encoding: mapping.encoding.as_ref().map(|text| parse("encoding", text)).transpose()?,
        kind: Some(if is_csv { Kind::Table } else { Kind::Json }),
        mapping: Some(Arc::new(mapping.clone())),
        ..ReadOptions::default()
    })
}

/// Its stream lacks the `trp:` attributes, which the [`Decoder`] adds.
pub(super) fn destination(Connector { stream, mapping, .. }: &Connector) -> Destination {
    let body = if let Mapping::Source(map) = mapping { body_schema(stream, map) } else { stream.clone() };
    Destination { streams: Arc::new(Streams::new([&body])), named: Some(body) }
}

/// What has been added since the last record.
#[derive(Default)]
pub(super) struct Decoded {
    pub bytes: usize,
    pub events: u64,
    pub faults: u64,
    pub last_cause: Option<String>,
}

pub(super) struct Decoder {
    context: Arc<Context>,
    map: SourceMap,
    body: Arc<Schema>,
    reader: MessageReader,
    /// For Avro and Protobuf. They are loaded when they are first needed, since that may block.
    schemas: Option<SchemaReader>,
    properties: PropertyColumns,
    pub decoded: Decoded,
    /// For the key that gives JSON a time, unless the mapping names another.
    ts_key: Finder<'static>,
    /// Whether the last message that could be read had a time of its own.
    had_time: bool,
}

impl Decoder {
    pub fn new(context: &Arc<Context>) -> anyhow::Result<Self> {
        let (connector, destination) = (&context.connector, destination(&context.connector));
        let (Mapping::Source(map), Some(body)) = (&connector.mapping, destination.named.clone()) else {
            bail!("it is not a source")
        };
        Ok(Self {
            context: context.clone(),
            map: map.clone(),
            body,
            reader: MessageReader::new(destination, read_options(connector)?),
            schemas: None,
            properties: PropertyColumns::new(&connector.stream, map),
            decoded: Decoded::default(),
            ts_key: Finder::new(b"\"ts\""),
            had_time: true,
        })
    }

    /// Adds the rows of an item, or its row of the fault stream. After an error it has added nothing, and may be tried again.
    pub fn decode(&mut self, item: &Item) -> anyhow::Result<()> {
        let before = self.reader.builder().len();
        let (place, bytes, properties, read) = match item {
            Item::Fault { place, reason, bytes } => return self.fault(place, reason, bytes),
            Item::Events(events, properties) => ("", &[][..], properties, self.copy(events)),
            Item::Tombstone(properties) => ("", &[][..], properties, self.push_nulls(properties)),
            Item::Message { place, bytes, properties } => {
                (&**place, &**bytes, properties, self.read(bytes, properties)?)
            }
        };
        let events = self.reader.builder().len() - before;
        match read.and_then(|()| self.properties.push(properties, events)) {
            Ok(bytes) => {
                self.decoded.bytes += bytes;
                self.decoded.events += events as u64;
                Ok(())
            }
            Err(reason) => {
                self.reader.builder().truncate(before);
                match (place, properties) {
                    ("", Properties { origin, partition: Some(partition), offset: Some(offset), .. }) => {
                        self.fault(&format!("{origin}/{partition}@{offset}"), &reason, bytes)
                    }
                    ("", Properties { origin, .. }) => self.fault(origin, &reason, bytes),
                    _ => self.fault(place, &reason, bytes),
                }
            }
        }
    }

    /// Returns the rows so far, and starts afresh.
    pub fn finish(&mut self) -> anyhow::Result<(Events, Decoded)> {
        for warning in self.reader.take_warnings() {
            self.context.monitor.warn(&in_terms_of_map(&warning));
        }
        let events = self.properties.join(self.reader.builder().finish())?;
        Ok((events, std::mem::take(&mut self.decoded)))
    }

    /// The time by which an item is merged with those of other partitions: its own, or else the broker's. One that should
    /// have its own and has none must not hold up its partition, so it is the earliest of all.
    pub fn merge_time(&mut self, item: &Item) -> anyhow::Result<Timestamp> {
        let Item::Message { bytes, properties, .. } = item else {
            let ts = if let Item::Tombstone(properties) = item { properties.ts } else { None };
            return Ok(ts.filter(|_| !self.had_time).unwrap_or(Timestamp::MIN));
        };
        let may_have_time = match (&self.map.time, &self.map.format) {
            (Some(selector), _) => selector.property().is_none(),
            (None, SourceFormat::Csv { has_header }) => *has_header,
            // Searching is much quicker than parsing. Other encodings have a byte-order mark, or are named.
            (None, SourceFormat::Json { .. }) => {
                let is_plain = bytes.first().is_some_and(u8::is_ascii)
                    && !is_packed(bytes)
                    && self.map.encoding.is_none();
                self.had_time || !is_plain || self.ts_key.find(bytes).is_some()
            }
            (None, _) => false,
        };
        let own = match may_have_time {
            true => self.with_datum(bytes, |reader, datum| Ok(reader.first_time(datum)))?.ok().flatten(),
            false => Some(NO_TIME),
        };
        let Some(own) = own else { return Ok(Timestamp::MIN) };
        self.had_time = own != NO_TIME;
        Ok(if self.had_time { own } else { properties.ts.unwrap_or(Timestamp::MIN) })
    }

    /// The outer error is no fault of the message.
    fn read(&mut self, message: &[u8], properties: &Properties) -> anyhow::Result<Result<(), String>> {
        if self.body.attributes.is_empty() {
            return Ok(self.push_nulls(properties));
        }
        let takes_brokers_time = self.map.time.as_ref().is_some_and(|time| time.property().is_some());
        let mut growth_bytes = 0;
        let outcome = self.with_datum(message, |reader, datum| {
            let outcome =
                reader.read(datum, takes_brokers_time.then(|| brokers_time(properties)).transpose()?);
            growth_bytes = reader.growth_bytes();
            outcome
        });
        self.decoded.bytes += growth_bytes;
        outcome
    }

    fn with_datum<T>(
        &mut self,
        message: &[u8],
        read: impl FnOnce(&mut MessageReader, Datum<'_>) -> Result<T, String>,
    ) -> anyhow::Result<Result<T, String>> {
        self.load_schemas()?;
        let datum = self.schemas.as_mut().map_or(Ok(Ok(Datum::Text(message))), |it| it.datum(message))?;
        Ok(datum.and_then(|datum| read(&mut self.reader, datum)))
    }

    pub fn load_schemas(&mut self) -> anyhow::Result<()> {
        if let (None, SourceFormat::Schema(format)) = (&self.schemas, &self.map.format) {
            self.schemas = Some(SchemaReader::open(&self.context.permits, format, &self.body)?);
        }
        Ok(())
    }

    /// An event that has only its `trp:` attributes.
    fn push_nulls(&mut self, properties: &Properties) -> Result<(), String> {
        let ts = if self.map.time.is_some() { brokers_time(properties)? } else { NO_TIME };
        let nulls = vec![Cell::from(Value::Null); self.body.attributes.len()];
        self.decoded.bytes += 8 * (1 + nulls.len());
        self.reader.builder().push(&self.body, ts, &nulls).map_err(|error| error.to_string())
    }

    fn copy(&mut self, events: &Events) -> Result<(), String> {
        let (builder, mut cells) = (self.reader.builder(), Vec::new());
        for (batch, row) in events.rows().map(|(batch, row)| (&events.batches()[batch], row)) {
            cells.clear();
            cells.extend(batch.columns().iter().map(|column| cell(column, row)));
            builder.push(&self.body, batch.ts()[row], &cells).map_err(|error| error.to_string())?;
        }
        self.decoded.bytes += events.size_bytes();
        Ok(())
    }

    fn fault(&mut self, place: &str, reason: &str, bytes: &[u8]) -> anyhow::Result<()> {
        let reason = &in_terms_of_map(reason);
        self.decoded.faults += 1;
        self.decoded.last_cause = Some(format!("{place}: {reason}"));
        self.decoded.bytes += 8 * self.body.attributes.len() + reason.len() + place.len() + bytes.len();
        Fault { event: None, place, reason, bytes }.add_to(self.reader.builder(), &self.context.connector)
    }
}

fn brokers_time(properties: &Properties) -> Result<Timestamp, String> {
    let ts = properties.ts.filter(|ts| PLAUSIBLE_MS.contains(ts));
    ts.ok_or_else(|| "the broker has no time for it within the years 1 to 9999".into())
}

fn cell(column: &Column, row: usize) -> Cell<'_> {
    match &column.values {
        Values::String { codes, dictionary } if !column.is_null(row) => {
            Cell::Text(dictionary.get(codes[row]))
        }
        _ => column.value(row).into(),
    }
}
