//! Reads an input chunk by chunk, in constant memory.

use std::io::Read;

use super::message::line_step;
use super::preamble::{self, Syntax};
use super::rows::{Rows, Step};
use super::source::Source;
use super::{BadRow, Chunk, Destination, MAX_ROW_BYTES, ReadError, ReadOptions, quote};

/// Small enough that a chunk's columns, and what queries make of them, stay in the CPU's cache.
const MAX_CHUNK_ROWS: usize = 4_096;
const MAX_LISTED_BAD_ROWS: usize = 100;

pub struct Reader<'a> {
    pub(super) source: Source<'a>,
    pub(super) syntax: Syntax,
    pub(super) rows: Rows,
    /// The rest of the present line belongs to a bad row.
    skipping_line: bool,
    finished: bool,
    keeps_bad_rows: bool,
    /// A request or a message may well lack what others have, and a file may not.
    is_piece: bool,
}

impl<'a> Reader<'a> {
    /// Reads as far as the first row, to learn the format.
    pub fn open(
        input: impl Read + Send + 'a,
        destination: Destination,
        options: ReadOptions,
    ) -> Result<Self, ReadError> {
        Self::on(Source::open(input, options.encoding)?, destination, options)
    }

    fn on(mut source: Source<'a>, destination: Destination, options: ReadOptions) -> Result<Self, ReadError> {
        if let Some(stray) =
            options.columns.iter().find(|rename| !destination.streams.has_attribute(&rename.attribute))
        {
            return Err(ReadError::Unusable(format!(
                "no stream has the attribute {} for --column",
                quote(&stray.attribute)
            )));
        }
        let mut rows = Rows::new(destination, options);
        let syntax = preamble::detect(&mut source, &mut rows)?;
        Ok(Self::at_start(source, syntax, rows))
    }

    fn at_start(source: Source<'a>, syntax: Syntax, rows: Rows) -> Self {
        Self {
            source,
            syntax,
            rows,
            skipping_line: false,
            finished: false,
            keeps_bad_rows: false,
            is_piece: false,
        }
    }

    /// One whose source is loaded with one message after the other.
    pub(super) fn without_input(destination: Destination, options: ReadOptions) -> Self {
        let (source, rows) = (Source::on(Box::new(std::io::empty())), Rows::new(destination, options));
        Self { is_piece: true, ..Self::at_start(source, Syntax::Json(Default::default()), rows) }
    }

    /// Adds the rows of the loaded message to the builder. It stops at the first that is bad.
    pub(super) fn read_loaded(&mut self) -> Result<(), String> {
        (self.skipping_line, self.finished) = (false, false);
        while !self.finished && self.rows.chunk.bad_rows.is_empty() {
            self.parse_window(self.rows.builder.len() + MAX_CHUNK_ROWS, true);
            if let Err(cause) = self.rows.check_growth() {
                self.rows.chunk.bad_rows.push(BadRow { line: 1, cause });
            }
        }
        match self.rows.chunk.bad_rows.drain(..).next() {
            Some(BadRow { line, cause }) if line > 1 => Err(format!("line {line}: {cause}")),
            Some(row) => Err(row.cause),
            None => Ok(()),
        }
    }

    pub fn keeping_bad_rows(self) -> Self {
        Self { keeps_bad_rows: true, ..self }
    }

    /// Whether the row that it waits for the end of has gone on past a line break.
    pub fn has_open_row(&self) -> bool {
        self.source.window().trim_ascii().contains(&b'\n')
    }

    /// The header and the titles that it has passed over.
    pub fn rows_above(&self) -> u64 {
        self.rows.above
    }

    /// The rows that have arrived, or None at the end. It waits only while it has nothing to return, so rows
    /// from a slow pipe are not held back.
    pub fn next_chunk(&mut self) -> Result<Option<Chunk>, ReadError> {
        self.next_rows(u64::MAX)
    }

    /// Like [`Reader::next_chunk`], with at most `most` rows. Bad rows count if they are kept.
    pub fn next_rows(&mut self, most: u64) -> Result<Option<Chunk>, ReadError> {
        loop {
            self.parse_window(most.clamp(1, MAX_CHUNK_ROWS as u64) as usize, false);
            let Rows { builder, chunk, .. } = &self.rows;
            if !builder.is_empty()
                || chunk.clock.is_some()
                || chunk.bad_row_count > 0
                || !chunk.warnings.is_empty()
            {
                return Ok(Some(self.take_chunk()));
            }
            if self.finished {
                return Ok(None);
            }
            self.source.read_more()?;
        }
    }

    /// A whole input as one chunk, whose `clock` is that of the last line that had only a time. `max_bytes` bounds
    /// all that the input unpacks to, blank lines before the first row included.
    pub fn read_all(
        input: impl Read + Send + 'a,
        destination: Destination,
        options: ReadOptions,
        max_bytes: u64,
    ) -> Result<Chunk, ReadError> {
        let source = Source::open(input, options.encoding)?.limited_to(max_bytes);
        Self { is_piece: true, ..Self::on(source, destination, options)? }.read_to_end(max_bytes)
    }

    fn read_to_end(mut self, max_values: u64) -> Result<Chunk, ReadError> {
        while !self.finished {
            let needs_more = self.parse_window(self.rows.builder.len() + MAX_CHUNK_ROWS, false);
            self.rows.chunk.bad_rows.truncate(MAX_LISTED_BAD_ROWS);
            if needs_more {
                self.source.read_more()?;
            }
            // Rows that leave out most attributes take far more memory than text.
            if self.rows.builder.cells() as u64 > max_values {
                let cause = format!("it has more than {max_values} values, nulls and times included");
                return Err(ReadError::Unusable(cause));
            }
        }
        Ok(self.take_chunk())
    }

    fn take_chunk(&mut self) -> Chunk {
        self.rows.growth_bytes = 0;
        Chunk { events: self.rows.builder.finish(), ..std::mem::take(&mut self.rows.chunk) }
    }

    /// Parses up to a move of the clock, or `max_rows`. Returns whether it ran out of bytes first.
    fn parse_window(&mut self, max_rows: usize, stops_at_bad_row: bool) -> bool {
        while !self.finished && self.rows.builder.len() + self.rows.chunk.bad_bytes.len() < max_rows {
            if stops_at_bad_row && !self.rows.chunk.bad_rows.is_empty() {
                break;
            }
            if self.skipping_line {
                self.skipping_line = !self.source.consume_line() && !self.source.has_ended();
            }
            let step = match &mut self.syntax {
                Syntax::Json(json) => json.step(self.source.window(), &mut self.rows),
                Syntax::Table(table) => table.step(self.source.window(), &mut self.rows),
                Syntax::Lines(read) => line_step(*read, self.source.window(), &mut self.rows),
            };
            match step {
                Step::Taken(length) => self.source.consume(length),
                Step::Clock(length, ts) => {
                    self.source.consume(length);
                    self.rows.chunk.clock = Some(ts);
                    break;
                }
                Step::BadRow(length, cause) => {
                    self.report(cause, length);
                    self.source.consume(length);
                }
                Step::BadLine(cause) => self.skip_line(cause),
                Step::Incomplete if self.source.window().len() > MAX_ROW_BYTES => self.skip_line(format!(
                    "the row is not closed within {MAX_ROW_BYTES} bytes; the rest of this line is skipped"
                )),
                Step::Incomplete if !self.source.has_ended() => return true,
                Step::Incomplete if self.source.window().is_empty() => self.finish(),
                Step::Incomplete => self.skip_line("a quote or a bracket is never closed".into()),
            }
        }
        false
    }

    fn finish(&mut self) {
        self.finished = true;
        if let Syntax::Json(json) = &self.syntax {
            json.warn_of_absent(&mut self.rows, self.is_piece);
        }
        if matches!(&self.syntax, Syntax::Json(json) if json.is_in_array()) {
            let cause = "the array is never closed; was the input cut off?".into();
            // The source ends every input with a line break of its own.
            let line = self.source.line() - 1;
            self.rows.chunk.bad_rows.push(BadRow { line, cause });
            self.rows.chunk.bad_bytes.extend(self.keeps_bad_rows.then(Vec::new));
            self.rows.chunk.bad_row_count += 1;
        }
    }

    fn skip_line(&mut self, cause: String) {
        let window = self.source.window();
        self.report(cause, memchr::memchr2(b'\n', b'\r', window).unwrap_or(window.len()));
        self.skipping_line = true;
    }

    fn report(&mut self, cause: String, length: usize) {
        if self.keeps_bad_rows {
            self.rows.chunk.bad_bytes.push(self.source.window()[..length].trim_ascii_end().to_vec());
        }
        if let Some(stream) = self.rows.bad_row_stream.take().or_else(|| self.rows.destination.named.clone())
        {
            let (count, last_cause) = self.rows.chunk.rejected.entry(stream.stream.name.clone()).or_default();
            *count += 1;
            last_cause.clone_from(&cause);
        }
        self.rows.chunk.bad_rows.push(BadRow { line: self.source.line(), cause });
        self.rows.chunk.bad_row_count += 1;
    }
}
