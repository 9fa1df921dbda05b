//! Works out from the first lines what an input is. File names play no part, since pipes and requests have
//! none.
//!
//! The first line that opens a JSON object or array, or that names an attribute of the stream, decides.
//! Exports often put a title or some notes above that.

use std::sync::Arc;

use dunlin_protocol::Schema;
use memchr::memchr2;

use super::json::JsonRows;
use super::message::{LineReader, line_reader};
use super::rows::{NAME_THE_STREAM, Rows};
use super::source::Source;
use super::streams::attribute_of_column;
use super::table::{Splitter, TableRows};
use super::zeek::Zeek;
use super::{BadRow, Kind, MAX_ROW_BYTES, ReadError, ReadOptions, lines, quote};

pub(super) const MAX_PREAMBLE_LINES: usize = 20;
/// The delimiters that are tried. Of two that fit equally well, the later one wins.
pub(super) const DELIMITERS: [u8; 4] = [b'|', b';', b'\t', b','];

#[derive(Clone, Copy, Debug)]
pub struct Delimiter(u8);

impl std::str::FromStr for Delimiter {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.as_bytes() {
            b"tab" | b"\\t" | b"\t" => Ok(Self(b'\t')),
            &[mark] if mark.is_ascii_punctuation() && mark != b'"' => Ok(Self(mark)),
            _ => Err("expected `tab`, or one punctuation mark other than a quote"),
        }
    }
}

pub(super) enum Syntax {
    Json(JsonRows),
    Table(TableRows),
    /// Each line is an event, or a message of a source's format.
    Lines(LineReader),
}

/// Consumes what precedes the first row.
pub(super) fn detect(source: &mut Source<'_>, rows: &mut Rows) -> Result<Syntax, ReadError> {
    if let Some(read) = rows.format().and_then(line_reader) {
        return Ok(Syntax::Lines(read));
    }
    if rows.options.lines || rows.options.regex.is_some() {
        return lines::check(rows).map(|()| Syntax::Lines(lines::read));
    }
    if rows.options.kind == Some(Kind::Json) {
        return Ok(Syntax::Json(JsonRows::default()));
    }
    let (mut skipped, mut zeek) = (Vec::<(u64, String)>::new(), None);
    while skipped.len() < MAX_PREAMBLE_LINES {
        let window = source.window();
        let line_end = memchr2(b'\n', b'\r', window);
        let line = window[..line_end.unwrap_or(window.len())].trim_ascii();
        if rows.options.kind.is_none() && opens_json(line, line_end.is_some()) {
            let not_json = |(line, text)| BadRow { line, cause: format!("expected JSON, found {text}") };
            rows.chunk.bad_row_count += skipped.len() as u64;
            rows.chunk.bad_rows.extend(skipped.into_iter().map(not_json));
            return Ok(Syntax::Json(JsonRows::default()));
        }
        let Some(line_end) = line_end else {
            if source.has_ended() {
                break;
            }
            if window.len() > MAX_ROW_BYTES {
                return Err(ReadError::Unusable(format!("a line is longer than {MAX_ROW_BYTES} bytes")));
            }
            source.read_more()?;
            continue;
        };
        zeek = zeek.or_else(|| Zeek::opened_by(line));
        if let Some((zeek, schema)) =
            zeek.as_mut().zip(rows.destination.named.clone()).filter(|_| Zeek::is_comment(line))
        {
            zeek.note(line);
            if !zeek.fields.is_empty() {
                return TableRows::new(Splitter::of_zeek(zeek.clone()), &zeek.fields, schema, rows)
                    .map(Syntax::Table);
            }
        } else if !line.is_empty() {
            let schema = rows.destination.named.clone();
            if let Some(table) =
                schema.map(|schema| table(&window[..=line_end], schema, rows)).transpose()?.flatten()
            {
                if !skipped.is_empty() {
                    rows.warn(format!(
                        "the header is on line {}; what is above it is skipped",
                        source.line()
                    ));
                }
                rows.above = skipped.len() as u64 + u64::from(!rows.options.no_header);
                source.consume(if rows.options.no_header { 0 } else { line_end });
                return Ok(Syntax::Table(table));
            }
            let text = quote(&String::from_utf8_lossy(line));
            skipped.push((source.line(), text));
        }
        source.consume(line_end + 1);
    }
    let Some((_, first)) = skipped.first() else { return Ok(Syntax::Json(JsonRows::default())) };
    Err(ReadError::Unusable(match &rows.destination.named {
        Some(schema) => format!(
            "no column is an attribute of {schema}: the first line is {first}; \
             match the columns with --column ATTRIBUTE=NAME, give --no-header if there is no header, \
             or give --lines or --regex"
        ),
        None => {
            format!("this is not JSON: it starts with {first}; a table needs a stream, so {NAME_THE_STREAM}")
        }
    }))
}

pub(super) fn opens_json(line: &[u8], is_whole: bool) -> bool {
    match line {
        [b'{', ..] => true,
        [b'[', rest @ ..] => rest.trim_ascii_start().first().map_or(is_whole, |next| b"{]".contains(next)),
        _ => false,
    }
}

/// The table that `line` starts, split by whichever delimiter makes the most sense of it.
fn table(line: &[u8], schema: Arc<Schema>, rows: &mut Rows) -> Result<Option<TableRows>, ReadError> {
    let ReadOptions { no_header, decimal_comma, delimiter, .. } = rows.options;
    if rows.options.mapping.as_ref().is_some_and(|map| map.numbers_columns()) {
        let mut splitter = Splitter::new(delimiter.map_or(b',', |given| given.0));
        let header = if !no_header && splitter.split(line).is_ok() { splitter.names() } else { Vec::new() };
        return Ok(Some(TableRows::numbered(splitter, &header, schema, rows)));
    }
    let readings =
        delimiter.map_or(DELIMITERS.to_vec(), |given| vec![given.0]).into_iter().map(|delimiter| {
            let mut splitter = Splitter::new(delimiter);
            let split = splitter.split(line).is_ok();
            let (header, fit) = if no_header {
                let header: Vec<_> =
                    schema.attributes.iter().map(|attribute| attribute.name.to_string()).collect();
                (header, 1 + usize::from(splitter.len() == schema.attributes.len()))
            } else {
                let header = if split { splitter.names() } else { Vec::new() };
                let fit = header
                    .iter()
                    .filter(|name| attribute_of_column(&schema, &rows.options.columns, name).is_some())
                    .count();
                (header, fit)
            };
            let rank = (fit, splitter.len(), !(no_header && decimal_comma && delimiter == b','));
            (rank, delimiter, splitter, header)
        });
    let mut readings: Vec<_> = readings.filter(|((fit, ..), ..)| *fit > 0).collect();
    readings.sort_by_key(|(rank, ..)| *rank);
    if let [.., (rank @ (2, 2.., _), one, ..), (best, other, ..)] = readings[..]
        && no_header
        && rank == best
    {
        return Err(ReadError::Unusable(format!(
            "the first row has all its columns both between {:?} and between {:?}; choose with --delimiter",
            char::from(one),
            char::from(other)
        )));
    }
    readings.pop().map(|(.., splitter, header)| TableRows::new(splitter, &header, schema, rows)).transpose()
}
