//! The step that JSON and tables share: converts the fields of one row to cells, and appends them to the columns.

use std::sync::Arc;

use dunlin_protocol::{Cell, EventsBuilder, NO_TIME, PlainField, Schema, Timestamp, Type, Value};
use dunlin_query::connector::{Path, Selector, SourceFormat};
use foldhash::HashSet;

use super::cell::{Field, decoded};
use super::plain::Plain;
use super::{Chunk, Destination, MAX_EVENTS_BYTES, ReadOptions, time};

const MAX_WARNINGS: usize = 32;

pub(super) const NAME_THE_STREAM: &str = "name it as STREAM=FILE, or in the URL";

/// What became of the bytes at the start of the window. Each number is how many of them were used.
pub(super) enum Step {
    Taken(usize),
    Clock(usize, Timestamp),
    BadRow(usize, String),
    /// Where this row ends is unknown, so reading goes on at the next line.
    BadLine(String),
    Incomplete,
}

pub(super) struct Rows {
    pub destination: Destination,
    pub options: ReadOptions,
    pub builder: EventsBuilder,
    pub chunk: Chunk,
    /// The stream that the bad row at hand was meant for.
    pub bad_row_stream: Option<Arc<Schema>>,
    /// The number of lines before the first row: a table's header, and the titles above it.
    pub above: u64,
    /// Where JSON has the time that the options name.
    pub time_path: Option<Path>,
    /// The time of the rows at hand, if it comes from outside them.
    pub given_time: Option<Timestamp>,
    /// If this is set, rows are not kept. It only notes the time of the first.
    pub first_time: Option<Option<Timestamp>>,
    /// Roughly the memory that has been added to the builder for the message or the line at hand.
    pub growth_bytes: usize,
    requires_all: bool,
    /// Empty between rows, and kept for its allocation.
    cells: Vec<Cell<'static>>,
    warned: HashSet<String>,
    doubts_unit: bool,
}

impl Rows {
    pub fn new(destination: Destination, options: ReadOptions) -> Self {
        let (builder, chunk, warned) = Default::default();
        let doubts_unit = options.time_format.is_none();
        let (bad_row_stream, above, cells) = Default::default();
        let time_path = match options.mapping.as_ref().and_then(|map| map.time.as_ref()) {
            Some(Selector::Path(path)) => Some(path.clone()),
            _ => options.time.as_deref().map(Path::dotted),
        };
        let requires_all = options.mapping.as_ref().is_some_and(|map| map.fails_on_missing == Some(true));
        Self {
            destination,
            options,
            builder,
            chunk,
            bad_row_stream,
            above,
            time_path,
            given_time: None,
            first_time: None,
            growth_bytes: 0,
            requires_all,
            cells,
            warned,
            doubts_unit,
        }
    }

    /// That of a source.
    pub fn format(&self) -> Option<&SourceFormat> {
        self.options.mapping.as_ref().map(|map| &map.format)
    }

    /// Takes back the rows that `read` has added, if it fails.
    pub fn all_or_none<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T, String>) -> Result<T, String> {
        let before = self.builder.len();
        read(self).inspect_err(|_| self.builder.truncate(before))
    }

    /// Rows that leave out most attributes, or that share a long value, take far more memory than their text.
    pub fn check_growth(&self) -> Result<(), String> {
        match self.growth_bytes > 8 * MAX_EVENTS_BYTES {
            true => Err(format!("its events take more than {} bytes", 8 * MAX_EVENTS_BYTES)),
            false => Ok(()),
        }
    }

    pub fn warn(&mut self, warning: String) {
        if self.warned.len() < MAX_WARNINGS && self.warned.insert(warning.clone()) {
            self.chunk.warnings.push(warning);
        }
    }

    /// The time that a field gives, if it gives one.
    #[inline]
    pub fn time(&mut self, field: Option<Field<'_>>) -> Result<Timestamp, String> {
        let millis = field.filter(|_| self.options.time_format.is_none());
        match millis.and_then(|field| Plain { field, decimal_comma: false }.whole()) {
            Some(ts) if time::PLAUSIBLE_MS.contains(&ts) && !self.doubts(ts) => Ok(ts),
            _ => self.any_time(field),
        }
    }

    #[inline]
    fn doubts(&self, ts: Timestamp) -> bool {
        let doubtful =
            if self.options.time.is_some() { time::LIKELY_NOT_MILLIS } else { time::LIKELY_SECONDS };
        self.doubts_unit && doubtful.contains(&ts)
    }

    fn any_time(&mut self, field: Option<Field<'_>>) -> Result<Timestamp, String> {
        let Some(field) = field.filter(|field| !field.is_null() && !field.text.is_empty()) else {
            return match &self.options.time {
                Some(column) => Err(format!("it has no time in {column:?}")),
                None => Ok(NO_TIME),
            };
        };
        let text = decoded(field)?;
        let ts = time::parse(text.trim(), self.options.time_format.as_ref())?;
        if self.doubts(ts) && text.trim().parse::<f64>().is_ok() {
            self.doubts_unit = false;
            self.warn(format!(
                "the time {ts} is read as milliseconds, which puts it in 1970; \
                 give --time-format seconds, a pattern, or millis if that is right"
            ));
        }
        Ok(ts)
    }

    /// Appends a row from one field for each attribute. `time_attribute` is the one that `ts` came from.
    pub fn push<'a>(
        &mut self,
        schema: &Arc<Schema>,
        ts: Timestamp,
        time_attribute: Option<usize>,
        fields: impl Iterator<Item = Option<Field<'a>>> + Clone,
    ) -> Result<(), String> {
        let (ts, decimal_comma) = (self.given_time.unwrap_or(ts), self.options.decimal_comma);
        if self.requires_all
            && let Some(missing) = fields.clone().position(|field| field.is_none())
        {
            return Err(format!("it has no value for {}", schema.attributes[missing].name));
        }
        if let Some(first) = &mut self.first_time {
            first.get_or_insert(ts);
            return Ok(());
        }
        self.growth_bytes += 8 * (1 + schema.attributes.len());
        let plain = |field: Option<Field<'a>>| field.map(|field| Plain { field, decimal_comma });
        if self.builder.push_plain(schema, ts, fields.clone().map(plain)) {
            return Ok(());
        }
        let mut cells: Vec<Cell<'a>> = std::mem::take(&mut self.cells);
        for (attribute, field) in schema.attributes.iter().zip(fields) {
            let cell = field.map(|field| field.to_cell(attribute.ty, decimal_comma));
            cells.push(match cell {
                None => Value::Null.into(),
                Some(Ok(cell)) => cell,
                Some(Err(_))
                    if attribute.ty == Type::Long && time_attribute == Some(cells.len()) && ts != NO_TIME =>
                {
                    Value::Long(ts).into()
                }
                Some(Err(cause)) => return Err(format!("{}: {cause}", attribute.name)),
            });
        }
        let outcome = self.builder.push(schema, ts, &cells).map_err(|error| error.to_string());
        // Collecting in place ends the borrow and keeps the allocation.
        cells.clear();
        self.cells = cells.into_iter().map(|_| Value::Null.into()).collect();
        outcome
    }
}

pub(super) fn as_text(bytes: &[u8]) -> Result<&str, String> {
    str::from_utf8(bytes)
        .map_err(|_| "it is not UTF-8; name its encoding, as in --encoding windows-1252".into())
}
