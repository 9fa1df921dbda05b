//! The step that JSON and tables share: converts the fields of one row to cells, and appends them to the columns.

use std::sync::Arc;

use dunlin_protocol::{Cell, EventsBuilder, NO_TIME, PlainField, Schema, Timestamp, Type, Value};
use dunlin_query::connector::{Path, Selector, SourceFormat};
use foldhash::HashSet;

use super::calendar::Calendar;
use super::cell::{Field, Spelling, decoded};
use super::number::DecimalMark;
use super::plain::Plain;
use super::{Chunk, Destination, MAX_EVENTS_BYTES, ReadOptions, TimeFormat, time};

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
    /// Where JSON has the time that the options name: in one value, or else in several that are joined.
    pub time_path: Option<Path>,
    pub time_parts: Vec<Path>,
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
    calendar: Calendar,
    decimal_mark: DecimalMark,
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
        let time_parts = options.time.iter().filter(|it| it.contains(',')).flat_map(|it| it.split(','));
        Self {
            time_parts: time_parts.map(|part| Path::dotted(part.trim())).collect(),
            calendar: Calendar::new(options.zone.clone().map(|zone| zone.0), options.year),
            decimal_mark: match (options.decimal_comma, options.decimal_point) {
                (true, _) => DecimalMark::Comma,
                (_, true) => DecimalMark::Point,
                // A source starts afresh at any message, and must read the rest alike wherever that is.
                _ if options.mapping.is_some() => DecimalMark::Assumed,
                _ => DecimalMark::Unknown,
            },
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

    pub fn set_time_format(&mut self, format: TimeFormat) {
        (self.options.time_format, self.doubts_unit) = (Some(format), false);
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

    pub fn has_warned(&self, words: &str) -> bool {
        self.warned.iter().any(|warning| warning.contains(words))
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

    /// A time that stands in several fields, such as a date and a time of day.
    pub fn joined_time<'a>(
        &mut self,
        fields: impl Iterator<Item = Option<Field<'a>>>,
    ) -> Result<Timestamp, String> {
        let present =
            fields.map(|field| field.filter(|it| !it.is_null() && !it.text.is_empty()).map(decoded));
        let text = present.collect::<Option<Result<Vec<_>, _>>>().transpose()?.map(|parts| parts.join(" "));
        self.any_time(text.as_deref().map(|text| Field { text, spelling: Spelling::Quoted }))
    }

    #[inline]
    fn doubts(&self, ts: Timestamp) -> bool {
        self.doubts_unit && ts >= *time::LIKELY_DAYS.start() && !time::LIKELY_MS.contains(&ts)
    }

    fn any_time(&mut self, field: Option<Field<'_>>) -> Result<Timestamp, String> {
        let Some(field) = field.filter(|field| !field.is_null() && !field.text.is_empty()) else {
            return match &self.options.time {
                Some(column) => Err(format!("it has no time in {column:?}")),
                None => Ok(NO_TIME),
            };
        };
        let text = decoded(field)?;
        let (text, ts) =
            (text.trim(), time::parse(text.trim(), self.options.time_format.as_ref(), &mut self.calendar)?);
        if self.doubts(ts) && text.parse::<f64>().is_ok() {
            // Small numbers are at home in `ts`, as in tests, but a named column is more likely to hold dates.
            let is_named = self.options.time.is_some();
            let format = time::likely_format(text).filter(|_| is_named || ts >= 1_000_000_000);
            if let Some(format) =
                format.or((is_named && ts < *time::LIKELY_MS.start()).then_some("seconds or a pattern"))
            {
                self.doubts_unit = false;
                self.warn(format!(
                    "the time {ts} is read as milliseconds, which puts it in {:.4}; give --time-format {format}, or millis if that is right",
                    time::time_text(ts)
                ));
            }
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
        if self.decimal_mark == DecimalMark::Unknown {
            self.decimal_mark = decimal_mark_of(schema, fields.clone());
        }
        let (ts, mark) = (self.given_time.unwrap_or(ts), self.decimal_mark);
        let decimal_comma = mark == DecimalMark::Comma;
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
            let cell = field.map(|field| field.to_cell(attribute.ty, mark));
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

/// What the first row with decimals shows holds for all of an input, so that no two of its numbers are read differently.
fn decimal_mark_of<'a>(schema: &Schema, fields: impl Iterator<Item = Option<Field<'a>>>) -> DecimalMark {
    let reals =
        schema.attributes.iter().zip(fields).filter(|(it, _)| matches!(it.ty, Type::Float | Type::Double));
    let shown = reals.map(|(_, field)| match field {
        Some(Field { spelling: Spelling::Literal, .. }) => DecimalMark::Assumed,
        field => field.map_or(DecimalMark::Unknown, |it| DecimalMark::shown_by(it.text.trim())),
    });
    // Without such attributes there is nothing to wait for.
    shown.max_by_key(|&mark| (mark as u8).min(DecimalMark::Point as u8)).unwrap_or(DecimalMark::Assumed)
}

pub(super) fn as_text(bytes: &[u8]) -> Result<&str, String> {
    str::from_utf8(bytes)
        .map_err(|_| "it is not UTF-8; name its encoding, as in --encoding windows-1252".into())
}
