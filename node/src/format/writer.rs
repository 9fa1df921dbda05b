//! Writes events as JSON Lines, straight from their columns.

use dunlin_protocol::collection::{CollectionKind, MAX_DEPTH, Token, Tokens};
use dunlin_protocol::{Batch, Column, Events, NO_TIME, Offset, Page, Schema, Slice, Source, Value, Values};

/// How much text is rendered at a time. A column stores a string once, so a small batch can be gigabytes of text.
pub const PIECE_BYTES: usize = 1 << 20;

/// Appends a line for each event of the streams that are `wanted`, in order. For events from outside, use
/// [`write_in_pieces`].
pub fn write_events(out: &mut Vec<u8>, events: &Events, wanted: impl Fn(&Schema) -> bool) {
    let writers = writers_for(events, wanted);
    for (batch, row) in events.rows() {
        if let Some(writer) = &writers[batch] {
            writer.write_placed(out, row, Place::Nowhere, None);
        }
    }
}

/// Like [`write_events`], but passes the lines to `flush` whenever they exceed [`PIECE_BYTES`], and at the end.
/// `source` names the query of an event, by its position among all the events.
pub fn write_in_pieces<'a, E>(
    events: &Events,
    wanted: impl Fn(&Schema) -> bool,
    source: impl Fn(usize) -> Option<&'a Source>,
    mut flush: impl FnMut(&[u8]) -> Result<(), E>,
) -> Result<(), E> {
    let (writers, mut lines) = (writers_for(events, wanted), Vec::new());
    for (event, (batch, row)) in events.rows().enumerate() {
        if let Some(writer) = &writers[batch] {
            writer.write_placed(&mut lines, row, Place::Nowhere, source(event));
        }
        if lines.len() > PIECE_BYTES {
            flush(&lines)?;
            lines.clear();
        }
    }
    if lines.is_empty() { Ok(()) } else { flush(&lines) }
}

fn writers_for(events: &Events, wanted: impl Fn(&Schema) -> bool) -> Vec<Option<RowWriter<'_>>> {
    let batches = events.batches().iter();
    batches
        .map(|batch| (!batch.is_empty() && wanted(batch.schema())).then(|| RowWriter::new(batch)))
        .collect()
}

/// The slices of a page that have rows from offset `from` on, each with the first such row.
pub fn slices_from(page: &Page, from: Offset) -> impl Iterator<Item = (&Slice, usize)> {
    let done = page.slices.partition_point(|slice| slice.offsets.last().is_none_or(|&last| last < from));
    page.slices[done..]
        .iter()
        .map(move |slice| (slice, slice.offsets.partition_point(|&offset| offset < from)))
}

/// Where a row comes from, which decides whether its line has `offset`, `tentative` or neither.
#[derive(Clone, Copy)]
pub enum Place {
    Log(Offset),
    Tentative,
    /// It does not come from a log.
    Nowhere,
}

/// Writes the rows of one batch. What they all have in common is escaped once.
pub struct RowWriter<'a> {
    batch: &'a Batch,
    opening: Vec<u8>,
    keys: Vec<Vec<u8>>,
}

impl<'a> RowWriter<'a> {
    pub fn new(batch: &'a Batch) -> Self {
        let piece = |before: &str, name: &str, after: &str| {
            let mut piece = before.as_bytes().to_vec();
            write_text(&mut piece, name);
            piece.extend_from_slice(after.as_bytes());
            piece
        };
        let attributes = batch.schema().attributes.iter().enumerate();
        let keys = attributes.map(|(at, a)| piece(if at == 0 { "" } else { "," }, &a.name, ":")).collect();
        Self { batch, opening: piece("{\"stream\":", &batch.schema().stream.name, ""), keys }
    }

    /// A line as a cluster returns it, with the query that made it if it is a result.
    pub fn write_placed(&self, out: &mut Vec<u8>, row: usize, place: Place, source: Option<&Source>) {
        self.write_event(out, row);
        match place {
            Place::Log(offset) => {
                out.extend_from_slice(b",\"offset\":");
                write_integer(out, offset);
            }
            Place::Tentative => out.extend_from_slice(b",\"tentative\":true"),
            Place::Nowhere => {}
        }
        if let Some(source) = source {
            out.extend_from_slice(b",\"app\":");
            write_text(out, &source.app);
            out.extend_from_slice(b",\"query\":");
            write_text(out, &source.query);
        }
        out.extend_from_slice(b"}\n");
    }

    /// Writes `stream`, `ts` and `event`, without the closing brace, so that more keys can follow.
    fn write_event(&self, out: &mut Vec<u8>, row: usize) {
        out.extend_from_slice(&self.opening);
        let ts = self.batch.ts()[row];
        if ts != NO_TIME {
            out.extend_from_slice(b",\"ts\":");
            write_integer(out, ts);
        }
        out.extend_from_slice(b",\"event\":{");
        for (key, column) in self.keys.iter().zip(self.batch.columns()) {
            out.extend_from_slice(key);
            write_cell(out, column, row);
        }
        out.push(b'}');
    }
}

pub fn write_cell(out: &mut Vec<u8>, column: &Column, row: usize) {
    match &column.values {
        // As a `Value`, a string would be copied.
        Values::String { codes, dictionary } if !column.is_null(row) => {
            write_text(out, dictionary.get(codes[row]))
        }
        _ => write_value(out, &column.value(row)),
    }
}

fn write_value(out: &mut Vec<u8>, value: &Value) {
    match value {
        Value::Null => out.extend_from_slice(b"null"),
        Value::Bool(value) => out.extend_from_slice(if *value { b"true" } else { b"false" }),
        Value::Int(value) => write_integer(out, *value),
        Value::Long(value) => write_integer(out, *value),
        Value::Float(value) => write_float(out, *value),
        Value::Double(value) => write_float(out, *value),
        Value::String(text) => write_text(out, text),
        Value::Set(members) => match value.tokens() {
            Some(mut tokens) => write_spelled(out, &mut tokens, MAX_DEPTH + 1),
            None => {
                out.push(b'[');
                for (at, member) in members.iter().enumerate() {
                    out.extend((at > 0).then_some(b','));
                    write_value(out, &member.clone().into());
                }
                out.push(b']');
            }
        },
    }
}

/// Writes the next value of a list or a map. What lies deeper than `room` is null.
fn write_spelled(out: &mut Vec<u8>, tokens: &mut Tokens<'_>, room: usize) {
    let (is_map, items) = match tokens.next() {
        Some(Token::Scalar(scalar)) => return write_value(out, &scalar.clone().into()),
        Some(Token::Open(kind, items)) if room > 0 => {
            (kind == CollectionKind::Map, items.min(tokens.size_hint().1.unwrap_or(0)))
        }
        _ => return out.extend_from_slice(b"null"),
    };
    out.push(if is_map { b'{' } else { b'[' });
    for at in 0..items {
        let (is_key, is_value) = (is_map && at % 2 == 0, is_map && at % 2 == 1);
        out.extend((at > 0).then_some(if is_value { b':' } else { b',' }));
        let start = out.len();
        write_spelled(out, tokens, room - 1);
        // JSON's keys are strings.
        if is_key && out[start] != b'"' {
            let key = out.split_off(start);
            write_text(out, &String::from_utf8_lossy(&key));
        }
    }
    out.push(if is_map { b'}' } else { b']' });
}

fn write_integer(out: &mut Vec<u8>, value: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

/// With the fewest digits that give back the same number of its own precision.
fn write_float(out: &mut Vec<u8>, value: impl zmij::Float + Into<f64> + Copy) {
    let mut digits = zmij::Buffer::new();
    let text = match value.into() {
        f64::INFINITY => "\"Infinity\"",
        f64::NEG_INFINITY => "\"-Infinity\"",
        wide if wide.is_nan() => "\"NaN\"",
        _ => digits.format_finite(value),
    };
    out.extend_from_slice(text.as_bytes());
}

/// Escapes every control character, also those that JSON would let through, since terminals obey some.
pub fn write_text(out: &mut Vec<u8>, text: &str) {
    out.push(b'"');
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~') && byte != b'"' && byte != b'\\') {
        out.extend_from_slice(text.as_bytes());
    } else {
        for character in text.chars() {
            match character {
                '"' | '\\' | '\n' | '\r' | '\t' => out.extend(character.escape_default().map(|c| c as u8)),
                control if control.is_control() => out.extend(format!("\\u{:04x}", control as u32).bytes()),
                plain => out.extend_from_slice(plain.encode_utf8(&mut [0; 4]).as_bytes()),
            }
        }
    }
    out.push(b'"');
}
