//! Proposes stream definitions, and the flags to go with them, from the start of an input.

mod advice;
mod column;

use std::collections::HashMap;
use std::io::Read;

use column::Column;

use super::cell::{Field, Spelling, decoded};
use super::preamble::{DELIMITERS, MAX_PREAMBLE_LINES, opens_json};
use super::rows::as_text;
use super::scan::{Member, Scanned, array_opening, members_of};
use super::source::Source;
use super::table::Splitter;
use super::zeek::Zeek;
use super::{Encoding, ReadError};

const SAMPLE_BYTES: usize = 8 << 20;
/// The records that decide on a table's delimiter and its header.
const LAYOUT_RECORDS: usize = 50;
const MAX_COLUMNS: usize = 1_000;
const MAX_STREAMS: usize = 100;
const MAX_PATH_BYTES: usize = 200;

#[derive(Default)]
struct Found {
    stream: String,
    columns: Vec<Column>,
    rows: usize,
    lacks_header: bool,
}

/// `stream` names the rows that do not name their own.
pub fn infer(input: impl Read + Send, stream: &str, encoding: Option<Encoding>) -> Result<String, ReadError> {
    let mut source = Source::open(input, encoding)?;
    while !source.has_ended() && source.window().len() < SAMPLE_BYTES {
        source.read_more()?;
    }
    // The sample may end in the middle of a character.
    let whole = source.window().iter().rposition(u8::is_ascii).map_or(0, |last| last + 1);
    let sample = as_text(&source.window()[..whole]).map_err(ReadError::Unusable)?.trim_start();
    let mut opening = sample.split(['\n', '\r']).take(MAX_PREAMBLE_LINES);
    let mut found = match opening.any(|line| opens_json(line.trim().as_bytes(), true)) {
        true => json_columns(sample, stream),
        false => vec![table_columns(sample.as_bytes(), stream)],
    };
    found.retain(|found| !found.columns.is_empty());
    if found.is_empty() {
        return Err(ReadError::Unusable("it has no rows".into()));
    }
    // The end of a sample that is not the whole input would be a bad row.
    let sample = Some(&source.window()[..whole]).filter(|_| source.has_ended() && found.len() == 1);
    if found.iter().flat_map(|it| &it.columns).next().is_some_and(|first| is_log_line(&first.name)) {
        let advice = "it looks like the lines of a log, which have no names; read it with --lines or --regex";
        return Err(ReadError::Unusable(advice.into()));
    }
    let definitions = found.iter().map(advice::definition);
    Ok(definitions
        .map(|(definition, flags)| advice::comments(&definition, &flags, sample) + &definition)
        .collect())
}

/// Whether what stands in a header's place has several words, among them a time of day.
fn is_log_line(text: &str) -> bool {
    let is_time =
        |word: &[u8]| matches!(word, [b':', b'0'..=b'5', b'0'..=b'9', b':', b'0'..=b'5', b'0'..=b'9']);
    text.split_whitespace().count() > 4 && text.as_bytes().windows(6).any(is_time)
}

fn json_columns(mut rest: &str, stream: &str) -> Vec<Found> {
    let (mut found, mut scanned) = (Vec::<Found>::new(), Scanned::default());
    while let Some(start) = rest.find('{') {
        let row = &rest[start..];
        let length = scanned.scan(row.as_bytes()).ok();
        let holds_rows = length.is_none() || scanned.sole_array(row).is_some();
        let opening = array_opening(row.as_bytes()).filter(|_| holds_rows).map(|(_, length)| &row[length..]);
        let (Some(length), None) = (length, opening) else {
            rest = opening.unwrap_or_else(|| row.split_once(['\n', '\r']).map_or("", |(_, rest)| rest));
            continue;
        };
        let is_envelope = scanned.is_envelope(row);
        let own = scanned.outer.iter().find(|member| is_envelope && member.key.field(row).text == "stream");
        let name = own.map_or(stream, |member| member.value.field(row).text);
        if found.len() < MAX_STREAMS && found.iter().all(|known| known.stream != name) {
            found.push(Found { stream: name.into(), ..Found::default() });
        }
        let moves_clock = scanned.event_value.is_none()
            && matches!(&scanned.outer[..], [only] if only.key.field(row).text == "ts");
        if let Some(Found { columns, rows, .. }) =
            found.iter_mut().find(|known| known.stream == name && !moves_clock)
        {
            see_members(columns, "", if is_envelope { &[] } else { &scanned.outer }, row);
            see_members(columns, if is_envelope { "" } else { "event." }, &scanned.event, row);
            *rows += 1;
        }
        rest = &row[length..];
    }
    // A key that is null in one row and an object in another has its values under longer paths.
    for Found { columns, .. } in &mut found {
        let names: Vec<_> = columns.iter().map(|column| column.name.clone()).collect();
        columns.retain(|it| {
            !names.iter().any(|name| name.strip_prefix(&it.name).is_some_and(|rest| rest.starts_with('.')))
                || it.values > 0
        });
    }
    found
}

fn see_members(columns: &mut Vec<Column>, prefix: &str, members: &[Member], row: &str) {
    for Member { key, value } in members {
        let path = format!("{prefix}{}", decoded(key.field(row)).unwrap_or_default());
        if value.spelling == Spelling::Nested && value.field(row).text.starts_with('{') {
            if path.len() < MAX_PATH_BYTES {
                see_members(columns, &format!("{path}."), &members_of(row, value), row);
            }
        } else if let Some(column) = columns.iter_mut().find(|column| column.name == path) {
            column.see(value.field(row));
        } else if columns.len() < MAX_COLUMNS {
            columns.push_mut(Column::new(&path)).see(value.field(row));
        }
    }
}

/// Calls `visit` with each record that has anything in it, for as long as that returns true.
fn each_record(mut rest: &[u8], mut splitter: Splitter, mut visit: impl FnMut(&Splitter) -> bool) {
    while let Ok(length) = splitter.split(rest) {
        if splitter.filled_len() > 0 && !visit(&splitter) {
            break;
        }
        rest = &rest[length..];
    }
}

/// The header is the first record that is as wide as most are.
fn table_columns(sample: &[u8], stream: &str) -> Found {
    let layout = |delimiter| {
        let (mut records_by_width, mut seen) = (HashMap::<_, usize>::new(), 0);
        each_record(sample, Splitter::new(delimiter), |record| {
            *records_by_width.entry(record.filled_len()).or_default() += 1;
            seen += 1;
            seen < LAYOUT_RECORDS
        });
        let usual =
            records_by_width.into_iter().map(|(width, records)| (records, width)).max().unwrap_or_default();
        (usual.1 > 1, usual, delimiter)
    };
    let (_, (_, width), delimiter) = DELIMITERS.map(layout).into_iter().max().unwrap_or_default();
    let mut found = Found { stream: stream.into(), ..Found::default() };
    let named =
        |names: &[String]| Vec::from_iter(names.iter().take(MAX_COLUMNS).map(|name| Column::new(name)));
    let zeek = Zeek::opened_by(sample).map(|mut zeek| {
        sample.split(|&byte| byte == b'\n').take(MAX_PREAMBLE_LINES).for_each(|line| zeek.note(line));
        found.columns = named(&zeek.fields);
        zeek
    });
    each_record(sample, zeek.map_or_else(|| Splitter::new(delimiter), Splitter::of_zeek), |record| {
        if found.columns.is_empty() && record.filled_len() >= width {
            found.columns = named(&record.names());
        } else if !found.columns.is_empty() {
            for (at, column) in found.columns.iter_mut().enumerate().take(record.len()) {
                record.field(at).into_iter().for_each(|field| column.see(field));
            }
            found.rows += 1;
        }
        true
    });
    // Years are the one kind of number that often names columns.
    let verdicts =
        found.columns.iter().filter_map(|it| Some((it.is_named_like_a_value()?, it.name.parse::<u16>())));
    let (like_values, years): (Vec<_>, Vec<_>) =
        verdicts.map(|(is, name)| (is, name.is_ok_and(|it| (1_900..2_100).contains(&it)))).unzip();
    found.lacks_header = !like_values.contains(&false) && years.contains(&false);
    for (number, column) in (1..).zip(&mut found.columns).filter(|_| found.lacks_header) {
        let first = std::mem::replace(&mut column.name, format!("c{number}"));
        column.see(Field { text: &first, spelling: Spelling::Bare });
    }
    found.rows += usize::from(found.lacks_header);
    found.columns.retain(|column| !column.name.is_empty());
    found
}
