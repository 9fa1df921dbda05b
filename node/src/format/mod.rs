//! Events as text: the readers behind `run`, `send` and the HTTP API, and the writer of results.
//!
//! A [`Reader`] holds a window of its input ([`source`]), works out from the first lines whether that is
//! JSON or a table ([`preamble`]), and cuts it into rows ([`json`], [`table`]). Fields become cells ([`cell`],
//! [`time`]) and go straight into columns, with no allocation per row. A row that cannot be read exactly is
//! reported with its line, and costs no other row.
//!
//! A source's [`MessageReader`] keeps one reader for all its messages. It also reads the formats that only sources have
//! ([`text`], [`xml`], [`avro`], [`protobuf`]), whose [`values`] go through the same conversion.

mod avro;
mod binary;
mod calendar;
mod cell;
mod infer;
mod json;
mod lines;
mod message;
mod number;
mod plain;
mod preamble;
mod present;
mod protobuf;
mod reader;
mod rows;
mod scan;
mod source;
mod streams;
mod table;
mod table_file;
mod template;
mod text;
mod time;
mod values;
mod writer;
mod xml;
mod zeek;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use dunlin_protocol::{Events, Schema, Timestamp};
use dunlin_query::connector::SourceMap;

pub use avro::AvroSchema;
pub use binary::{decode_events, expanded_text_bytes};
pub use cell::cell_of_text;
pub use dunlin_client::BadRow;
pub use infer::infer;
pub use message::{Datum, MessageReader};
pub use preamble::Delimiter;
pub use present::{OutputFormat, Presenter, csv_text};
pub use protobuf::{ProtobufSchema, ProtobufType};
pub use reader::Reader;
pub use source::{Encoding, is_packed};
pub use streams::{Rename, Streams, near_miss};
pub use table_file::{TableError, read_table, table_rows};
pub use time::{PLAUSIBLE_MS, TimeFormat, Zone, moment, time_text};
pub use writer::{
    PIECE_BYTES, Place, RowWriter, slices_from, write_cell, write_events, write_in_pieces, write_text,
};

/// The most that a request or a message with events may hold, both as sent and once unpacked.
pub const MAX_EVENTS_BYTES: usize = 32 << 20;
pub const MAX_ROW_BYTES: usize = 4 << 20;

/// What the input cannot say about itself.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Reading input")]
pub struct ReadOptions {
    /// Take each event's time from this column, key or path, or from several as in Date,Time
    #[arg(long, value_name = "COLUMN")]
    pub time: Option<String>,
    /// How times are written: `seconds`, `millis`, `micros`, `nanos`, or a pattern such as '%d/%m/%Y %H:%M'
    /// [default: epoch milliseconds or ISO 8601]
    #[arg(long, value_name = "FORMAT")]
    pub time_format: Option<TimeFormat>,
    /// The zone of the times that name none, such as Europe/Oslo or +01:00 [default: UTC]
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
    pub zone: Option<Zone>,
    /// The year of the first time that has none. It goes up when the times pass New Year
    #[arg(long, value_name = "YYYY", value_parser = clap::value_parser!(i16).range(1_000..9_999))]
    pub year: Option<i16>,
    /// Fill an attribute from a column or key of another name, or from a path such as quote.bid
    #[arg(long = "column", value_name = "ATTRIBUTE=NAME")]
    pub columns: Vec<Rename>,
    /// Numbers in tables and in quotes are written as 1.250,5 [default: as the first with decimals shows]
    #[arg(long)]
    pub decimal_comma: bool,
    /// They are written as 1,250.5
    #[arg(long, conflicts_with = "decimal_comma")]
    pub decimal_point: bool,
    /// What stands for null in a table, also among strings; repeat it for more
    #[arg(long = "null", value_name = "TEXT", allow_hyphen_values = true)]
    pub nulls: Vec<String>,
    /// Each item of the array at this path of a JSON object is an event. It can use the object's other keys too
    #[arg(long, value_name = "PATH")]
    pub rows: Option<String>,
    /// Each line is an event, whose first string attribute gets the line as it is
    #[arg(long)]
    pub lines: bool,
    /// Each line is an event, whose attributes and time are named groups of this expression, as in `(?<user>\w+)`
    #[arg(long, value_name = "EXPRESSION", conflicts_with = "lines")]
    pub regex: Option<regex_lite::Regex>,
    /// Tables have no header: their columns are the stream's attributes, in order
    #[arg(long)]
    pub no_header: bool,
    /// What separates a table's columns: one character, or `tab` [default: whichever fits]
    #[arg(long, value_name = "CHARACTER")]
    pub delimiter: Option<Delimiter>,
    /// The encoding of input that has no byte-order mark, such as windows-1252 [default: utf-8]
    #[arg(long, value_name = "NAME")]
    pub encoding: Option<Encoding>,
    /// What the input must be. Without this, its first lines decide.
    #[arg(skip)]
    pub kind: Option<Kind>,
    /// A source's `@map`, for what no flag can say.
    #[arg(skip)]
    pub mapping: Option<Arc<SourceMap>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Json,
    Table,
}

/// Where rows go.
#[derive(Clone)]
pub struct Destination {
    pub streams: Arc<Streams>,
    /// The stream of all rows, if it was named outside the data.
    pub named: Option<Arc<Schema>>,
}

/// What one stretch of input held.
#[derive(Debug, Default)]
pub struct Chunk {
    pub events: Events,
    /// From a line that has only a time, and that follows the events.
    pub clock: Option<Timestamp>,
    /// [`Reader::read_all`] lists only the first few.
    pub bad_rows: Vec<BadRow>,
    pub bad_row_count: u64,
    /// Each of the `bad_rows` as it was written, after [`Reader::keeping_bad_rows`].
    pub bad_bytes: Vec<Vec<u8>>,
    /// For each stream that bad rows are known to have been meant for: how many, and the last cause.
    pub rejected: BTreeMap<Arc<str>, (u64, String)>,
    /// What was read, but perhaps not as it was meant. A reader gives each warning once.
    pub warnings: Vec<String>,
}

/// Why the rest of an input cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("{0}")]
    Io(#[from] std::io::Error),
    #[error("{0}")]
    Unusable(String),
    #[error("it holds more than {0} bytes once unpacked")]
    TooLarge(u64),
}

/// The text of an app: UTF-8, unless a byte-order mark says otherwise.
pub fn decode_text(bytes: &[u8]) -> Result<Cow<'_, str>, String> {
    let (encoding, mark) = encoding_rs::Encoding::for_bom(bytes).unwrap_or((encoding_rs::UTF_8, 0));
    encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..]).ok_or_else(|| {
        let valid = &bytes[..encoding_rs::Encoding::utf8_valid_up_to(bytes)];
        format!("line {} is not {}", 1 + memchr::memchr_iter(b'\n', valid).count(), encoding.name())
    })
}

/// Escapes untrusted text for a terminal, so that it cannot move the cursor or reverse the direction of writing.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_risky = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_risky) {
        return text.into();
    }
    text.chars().map(|c| if is_risky(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// The bytes as they are if they are text, and otherwise after `base64:`.
pub fn legible(bytes: &[u8]) -> Cow<'_, str> {
    match str::from_utf8(bytes) {
        Ok(text) if !text.starts_with("base64:") => text.into(),
        _ => format!("base64:{}", BASE64.encode(bytes)).into(),
    }
}

/// The reverse of [`legible`].
fn bytes_of_legible(text: &str) -> Option<Vec<u8>> {
    text.strip_prefix("base64:").map_or(Some(text.into()), |encoded| BASE64.decode(encoded).ok())
}

/// Untrusted text for an error message: clipped, in quotes, and with no control characters.
pub fn quote(text: &str) -> String {
    const MAX_CHARS: usize = 60;
    match text.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}
