//! Rows of CSV, TSV and the like, whose columns are matched to attributes by the header.

use std::ops::Range;
use std::sync::Arc;

use csv_core::{ReadFieldResult, ReaderBuilder};
use dunlin_protocol::Schema;
use dunlin_query::connector::Selector;

use super::cell::{Field, Spelling};
use super::rows::{Rows, Step, as_text};
use super::streams::{attribute_of_column, near_miss, same_name};
use super::zeek::Zeek;
use super::{ReadError, TimeFormat, quote};

/// Cuts one record at a time into fields.
pub(super) struct Splitter {
    parser: Box<csv_core::Reader>,
    delimiter: u8,
    /// Set if the table is one of its logs.
    zeek: Option<Zeek>,
    text: Vec<u8>,
    fields: Vec<(Range<usize>, Spelling)>,
}

impl Splitter {
    pub fn new(delimiter: u8) -> Self {
        let parser = Box::new(ReaderBuilder::new().delimiter(delimiter).build());
        Self { parser, delimiter, zeek: None, text: Vec::new(), fields: Vec::new() }
    }

    pub fn of_zeek(zeek: Zeek) -> Self {
        Self { zeek: Some(zeek), ..Self::new(b'\t') }
    }

    /// Splits the record that `window` starts with, and returns its length.
    pub fn split(&mut self, window: &[u8]) -> Result<usize, Step> {
        self.fields.clear();
        self.text.resize(self.text.len().max(window.len()), 0);
        if self.zeek.is_some() {
            return self.split_zeek(window);
        }
        match memchr::memchr3(b'\n', b'\r', b'"', window) {
            None => Err(Step::Incomplete),
            Some(quote) if window[quote] == b'"' => self.split_quoted(window),
            Some(end) => {
                self.split_plain(&window[..end]);
                Ok(end + 1)
            }
        }
    }

    /// A line with `#` is a record without fields.
    fn split_zeek(&mut self, window: &[u8]) -> Result<usize, Step> {
        let line = &window[..memchr::memchr2(b'\n', b'\r', window).ok_or(Step::Incomplete)?];
        let Some(zeek) = self.zeek.as_mut() else { return Err(Step::Incomplete) };
        if Zeek::is_comment(line) {
            zeek.note(line);
            return Ok(line.len() + 1);
        }
        self.text[..line.len()].copy_from_slice(line);
        let mut start = 0;
        for field in line.split(|&byte| byte == b'\t') {
            let (is_unset, is_empty) = (field == zeek.unset.as_bytes(), field == zeek.empty.as_bytes());
            let end = if is_unset || is_empty { start } else { start + field.len() };
            self.fields.push((start..end, if is_unset { Spelling::Bare } else { Spelling::Quoted }));
            start += field.len() + 1;
        }
        Ok(line.len() + 1)
    }

    /// Empties the fields that hold one of these texts without quotes, which makes them null.
    fn blank_out(&mut self, nulls: &[String]) {
        if nulls.is_empty() {
            return;
        }
        for (range, _) in self.fields.iter_mut().filter(|(_, spelling)| *spelling == Spelling::Bare) {
            if nulls.iter().any(|null| self.text[range.clone()] == *null.as_bytes()) {
                range.end = range.start;
            }
        }
    }

    fn split_plain(&mut self, line: &[u8]) {
        self.text[..line.len()].copy_from_slice(line);
        let mut start = 0;
        for field in line.split(|&byte| byte == self.delimiter) {
            let text = field.trim_ascii_end();
            let indent = text.iter().take_while(|&&byte| byte == b' ').count();
            self.fields.push((start + indent..start + text.len(), Spelling::Bare));
            start += field.len() + 1;
        }
    }

    fn split_quoted(&mut self, window: &[u8]) -> Result<usize, Step> {
        self.parser.reset();
        let (mut read, mut written) = (0, 0);
        loop {
            // The parser would take a quote after a space for a part of the text.
            read += window[read..].iter().take_while(|&&byte| byte == b' ').count();
            let quoted = match window.get(read) {
                None => return Err(Step::Incomplete),
                Some(&first) => first == b'"',
            };
            let (result, used, length) = self.parser.read_field(&window[read..], &mut self.text[written..]);
            let ReadFieldResult::Field { record_end } = result else { return Err(Step::Incomplete) };
            let raw = &window[read..read + used - 1];
            let padding = raw.len() - raw.trim_ascii_end().len();
            if quoted && !is_well_quoted(raw.trim_ascii_end()) {
                return Err(Step::BadLine(
                    "a quote does not end its field; inside quotes, write \"\" for \"".into(),
                ));
            }
            let spelling = if quoted { Spelling::Quoted } else { Spelling::Bare };
            self.fields.push((written..written + length.saturating_sub(padding), spelling));
            (read, written) = (read + used, written + length);
            if record_end {
                return Ok(read);
            }
        }
    }

    pub fn len(&self) -> usize {
        self.fields.len()
    }

    /// A field of the last record. Only the fields that are used need be text.
    pub fn field(&self, at: usize) -> Result<Field<'_>, String> {
        let (range, spelling) = self.fields[at].clone();
        Ok(Field { text: as_text(&self.text[range])?, spelling })
    }

    /// The last record's fields as text, if all of them are.
    fn all_text(&self) -> Option<&str> {
        let text = str::from_utf8(&self.text[..self.fields.last()?.0.end]).ok()?;
        self.fields.iter().all(|(range, _)| text.get(range.clone()).is_some()).then_some(text)
    }

    /// How many fields the last record has, without empty ones at its end.
    pub fn filled_len(&self) -> usize {
        self.fields.iter().rposition(|(range, _)| !range.is_empty()).map_or(0, |last| last + 1)
    }

    pub fn names(&self) -> Vec<String> {
        let name =
            |(range, _): &(Range<usize>, _)| String::from_utf8_lossy(&self.text[range.clone()]).into_owned();
        self.fields[..self.filled_len()].iter().map(name).collect()
    }
}

/// The parser is lenient, and would read `"5" tall` as `5 tall`.
fn is_well_quoted(raw: &[u8]) -> bool {
    let [b'"', inside @ .., b'"'] = raw else { return false };
    let mut bytes = inside.iter();
    while let Some(&byte) = bytes.next() {
        if byte == b'"' && bytes.next() != Some(&b'"') {
            return false;
        }
    }
    true
}

pub(super) struct TableRows {
    splitter: Splitter,
    schema: Arc<Schema>,
    width: usize,
    /// Whether a row may have fewer fields than `width`, and whether more.
    takes_fewer: bool,
    takes_more: bool,
    /// For each attribute, its column.
    columns: Vec<Option<usize>>,
    time_column: Option<usize>,
    /// In place of that, the columns that together give the time.
    time_parts: Vec<usize>,
    /// Kept for a Zeek log, which may name other columns further down.
    header: Vec<String>,
}

impl TableRows {
    pub fn new(
        splitter: Splitter,
        header: &[String],
        schema: Arc<Schema>,
        rows: &mut Rows,
    ) -> Result<Self, ReadError> {
        let mut columns = vec![None; schema.attributes.len()];
        let mut strays = Vec::new();
        for (column, name) in header.iter().enumerate() {
            match attribute_of_column(&schema, &rows.options.columns, name) {
                Some(attribute) if columns[attribute].replace(column).is_some() => {
                    let attribute = &schema.attributes[attribute].name;
                    return Err(ReadError::Unusable(format!("two columns are called {attribute}")));
                }
                Some(_) => {}
                None => strays.push(name.as_str()),
            }
        }
        for (attribute, _) in schema.attributes.iter().zip(&columns).filter(|(_, column)| column.is_none()) {
            let hint = did_you_mean(&attribute.name, strays.iter().copied());
            rows.warn(format!("no column gives {}, so it is null in every row{hint}", attribute.name));
        }

        let find = |wanted: &str| {
            let exact = header.iter().position(|name| name == wanted);
            exact.or_else(|| header.iter().position(|name| same_name(name, wanted)))
        };
        let own_time = find("ts").filter(|&column| !columns.contains(&Some(column)));
        let require = |wanted: &str| {
            find(wanted).ok_or_else(|| {
                let hint = did_you_mean(wanted, header.iter().map(String::as_str));
                ReadError::Unusable(format!("there is no column {} for --time{hint}", quote(wanted)))
            })
        };
        let (time_column, time_parts) = match &rows.options.time {
            None => (own_time, Vec::new()),
            Some(wanted) if wanted.contains(',') && find(wanted).is_none() => {
                (None, wanted.split(',').map(require).collect::<Result<_, _>>()?)
            }
            Some(wanted) => (Some(require(wanted).or_else(|error| own_time.ok_or(error))?), Vec::new()),
        };
        // Zeek's times are in seconds, and `ts` is the time even where it is an attribute too.
        let time_column =
            time_column.or(find("ts").filter(|_| splitter.zeek.is_some() && time_parts.is_empty()));
        if splitter.zeek.is_some() && rows.options.time_format.is_none() {
            rows.set_time_format(TimeFormat::Epoch(3));
        }
        let (width, takes_fewer) = (header.len(), takes_fewer(rows));
        Ok(Self {
            splitter,
            schema,
            width,
            takes_fewer,
            takes_more: false,
            columns,
            time_column,
            time_parts,
            header: header.to_vec(),
        })
    }

    /// For a source that gives each attribute a column's number. If the header has them all as names, they are names.
    pub fn numbered(splitter: Splitter, header: &[String], schema: Arc<Schema>, rows: &Rows) -> Self {
        let number = |selector: Option<&Selector>| match selector {
            Some(&Selector::Column(number)) => Some(number),
            _ => None,
        };
        let map = rows.options.mapping.as_deref();
        let mut columns: Vec<_> =
            schema.attributes.iter().map(|it| number(map?.selector(&it.name))).collect();
        columns.push(map.and_then(|map| number(map.time.as_ref())));
        let named = |number: usize| header.iter().position(|name| *name == number.to_string());
        if columns.iter().flatten().all(|&number| named(number).is_some()) {
            columns.iter_mut().for_each(|column| *column = column.and_then(named));
        }
        let width = columns.iter().flatten().max().map_or(0, |last| last + 1);
        let (time_column, takes_fewer) = (columns.pop().flatten(), takes_fewer(rows));
        Self {
            splitter,
            schema,
            width,
            takes_fewer,
            takes_more: true,
            columns,
            time_column,
            time_parts: Vec::new(),
            header: Vec::new(),
        }
    }

    pub fn step(&mut self, window: &[u8], rows: &mut Rows) -> Step {
        match self.splitter.split(window) {
            Ok(length) => {
                if let Some(zeek) = self.splitter.zeek.as_ref().filter(|zeek| zeek.fields != self.header) {
                    match Self::new(Splitter::of_zeek(zeek.clone()), &zeek.fields, self.schema.clone(), rows)
                    {
                        Ok(table) => *self = table,
                        Err(error) => return Step::BadRow(length, error.to_string()),
                    }
                }
                self.splitter.blank_out(&rows.options.nulls);
                self.row(rows).map_or_else(|cause| Step::BadRow(length, cause), |()| Step::Taken(length))
            }
            Err(step) => step,
        }
    }

    fn row(&self, rows: &mut Rows) -> Result<(), String> {
        let (record, width) = (&self.splitter, self.width);
        match record.filled_len() {
            0 => return Ok(()),
            filled if filled > width && !self.takes_more || record.len() < width && !self.takes_fewer => {
                return Err(format!("it has {} fields, and the table has {width} columns", record.len()));
            }
            _ => {}
        }
        let all_text = record.all_text();
        if all_text.is_none() {
            let mut present = self.columns.iter().flatten().filter(|&&column| column < record.len());
            present.try_for_each(|&column| record.field(column).map(drop))?;
        }
        let field = |column: usize| match (all_text, record.fields.get(column)?) {
            (Some(text), (range, spelling)) => {
                Some(Field { text: &text[range.clone()], spelling: *spelling })
            }
            (None, _) => record.field(column).ok(),
        };
        let time_column = self.time_column.filter(|&column| column < record.len());
        let ts = match self.time_parts.is_empty() {
            true => rows.time(time_column.map(|column| record.field(column)).transpose()?)?,
            false => rows.joined_time(self.time_parts.iter().map(|&column| field(column)))?,
        };
        let time_attribute =
            self.time_column.and_then(|time| self.columns.iter().position(|&c| c == Some(time)));
        let fields = self.columns.iter().map(|&column| field(column?));
        rows.push(&self.schema, ts, time_attribute, fields)
    }
}

fn takes_fewer(rows: &Rows) -> bool {
    rows.options.mapping.as_ref().is_some_and(|map| map.fails_on_missing == Some(false))
}

fn did_you_mean<'a>(wanted: &str, names: impl Iterator<Item = &'a str>) -> String {
    near_miss(wanted, names).map(|name| format!("; is it the column {}?", quote(name))).unwrap_or_default()
}
