//! Reads a source's messages, one after the other, into the same columns. Each is taken whole or not at all.
//!
//! What one message has taught is kept for the next: the templates of JSON rows, and the layout of a table.

use dunlin_protocol::{EventsBuilder, NO_TIME, Timestamp};
use dunlin_query::connector::SourceFormat;
use memchr::{memchr, memchr2};

use super::preamble::{self, DELIMITERS, Syntax};
use super::reader::Reader;
use super::rows::{Rows, Step, as_text};
use super::source::unpacked;
use super::{AvroSchema, Destination, Kind, MAX_ROW_BYTES, ProtobufType, ReadOptions, text, xml};

/// Reads a format that needs all of a message at once. In a file, each line is one.
pub(super) type LineReader = fn(&str, &mut Rows) -> Result<(), String>;

pub(super) fn line_reader(format: &SourceFormat) -> Option<LineReader> {
    match format {
        SourceFormat::Text { .. } => Some(text::read),
        SourceFormat::Xml { .. } => Some(xml::read),
        _ => None,
    }
}

pub(super) fn line_step(read: LineReader, window: &[u8], rows: &mut Rows) -> Step {
    let Some(end) = memchr2(b'\n', b'\r', window) else { return Step::Incomplete };
    let line = &window[..end];
    if line.trim_ascii().is_empty() {
        return Step::Taken(end + 1);
    }
    rows.growth_bytes = 0;
    match rows.all_or_none(|rows| read(as_text(line)?, rows)) {
        Ok(()) => Step::Taken(end + 1),
        Err(cause) => Step::BadRow(end + 1, cause),
    }
}

/// A message, with what it takes to read it.
pub enum Datum<'a> {
    /// In one of the formats that need no schema.
    Text(&'a [u8]),
    Avro {
        bytes: &'a [u8],
        written_with: &'a AvroSchema,
        expected: Option<&'a AvroSchema>,
    },
    Protobuf {
        bytes: &'a [u8],
        ty: ProtobufType,
    },
}

pub struct MessageReader {
    reader: Reader<'static>,
    /// What the layout of the last table was worked out from. A message that has the same has the same layout.
    layout: Option<Vec<u8>>,
}

impl MessageReader {
    pub fn new(destination: Destination, options: ReadOptions) -> Self {
        Self { reader: Reader::without_input(destination, options), layout: None }
    }

    /// The rows so far. The caller may add others between them.
    pub fn builder(&mut self) -> &mut EventsBuilder {
        &mut self.reader.rows.builder
    }

    /// Each is given once.
    pub fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.reader.rows.chunk.warnings)
    }

    /// Roughly the memory that the last message has added, even if it could not be read.
    pub fn growth_bytes(&self) -> usize {
        self.reader.rows.growth_bytes
    }

    /// Adds the message's events. `time`, if given, is that of all of them.
    pub fn read(&mut self, message: Datum<'_>, time: Option<Timestamp>) -> Result<(), String> {
        let rows = &mut self.reader.rows;
        (rows.given_time, rows.growth_bytes) = (time, 0);
        let before = rows.builder.len();
        let outcome = self.parse(message);
        let rows = &mut self.reader.rows;
        match outcome {
            // A list of events may well be empty.
            Ok(()) if rows.builder.len() == before && !rows.format().is_some_and(has_enclosing_element) => {
                Err("it holds no event".into())
            }
            outcome => outcome.inspect_err(|_| rows.builder.truncate(before)),
        }
    }

    /// The time of the message's first event, which may be `NO_TIME`, or none if it has none that can be read. It adds no rows.
    pub fn first_time(&mut self, message: Datum<'_>) -> Option<Timestamp> {
        (self.reader.rows.first_time, self.reader.rows.given_time) = (Some(None), None);
        self.reader.rows.growth_bytes = 0;
        let outcome = self.parse(message);
        self.reader.rows.first_time.take().flatten().filter(|&ts| outcome.is_ok() || ts != NO_TIME)
    }

    fn parse(&mut self, message: Datum<'_>) -> Result<(), String> {
        match message {
            Datum::Text(bytes) => self.parse_text(bytes),
            // It is one event, and takes many times its size while it is decoded.
            Datum::Avro { bytes, .. } | Datum::Protobuf { bytes, .. } if bytes.len() > MAX_ROW_BYTES => {
                Err(format!("it has more than {MAX_ROW_BYTES} bytes"))
            }
            Datum::Avro { bytes, written_with, expected } => {
                written_with.read(bytes, expected, &mut self.reader.rows)
            }
            Datum::Protobuf { bytes, ty } => ty.read(bytes, &mut self.reader.rows),
        }
    }

    fn parse_text(&mut self, message: &[u8]) -> Result<(), String> {
        let Reader { source, syntax, rows, .. } = &mut self.reader;
        let message = unpacked(message, rows.options.encoding).map_err(|error| error.to_string())?;
        if let Some(read) = rows.format().and_then(line_reader) {
            return read(as_text(&message)?, rows);
        }
        rows.growth_bytes += message.len();
        source.load(&message);
        if let (Some(Kind::Json), Syntax::Json(json)) = (rows.options.kind, &mut *syntax) {
            json.restart();
            return self.reader.read_loaded();
        }
        let first_line = &message[..memchr2(b'\n', b'\r', &message).unwrap_or(message.len())];
        let layout = layout(first_line, rows);
        if layout.is_some() && layout == self.layout.as_deref() {
            source.consume(if rows.options.no_header { 0 } else { first_line.len() });
        } else {
            self.layout = None;
            *syntax = preamble::detect(source, rows).map_err(|error| error.to_string())?;
            let is_on_first_line = matches!(syntax, Syntax::Table(_)) && rows.above <= 1;
            self.layout = layout.filter(|_| is_on_first_line).map(Vec::from);
        }
        self.reader.read_loaded()
    }
}

fn has_enclosing_element(format: &SourceFormat) -> bool {
    matches!(format, SourceFormat::Json { enclosing: Some(_) } | SourceFormat::Xml { .. })
}

/// All that decides a table's layout: its header, or else the only delimiter that it can have.
fn layout<'a>(first_line: &'a [u8], rows: &Rows) -> Option<&'a [u8]> {
    let ReadOptions { no_header, delimiter, mapping, .. } = &rows.options;
    if first_line.trim_ascii().is_empty() {
        return None;
    } else if !no_header {
        return Some(first_line);
    } else if delimiter.is_some() || mapping.as_ref().is_some_and(|map| map.numbers_columns()) {
        return Some(&[]);
    }
    let mut present = DELIMITERS.iter().filter_map(|&delimiter| memchr(delimiter, first_line));
    let has_columns = rows.destination.named.as_ref().is_some_and(|schema| schema.attributes.len() > 1);
    match (present.next(), present.next()) {
        (None, _) => Some(&[]),
        (Some(at), None) if has_columns && memchr(b'"', &first_line[..at]).is_none() => {
            Some(&first_line[at..=at])
        }
        _ => None,
    }
}
