//! One open file, whose rows are read as far as they have been written.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};

use super::listing::Stamp;
use super::mark::{Mark, begins_with};
use crate::connect::Context;
use crate::connect::decode::{destination, in_terms_of_map, read_options};
use crate::connect::message::Properties;
use crate::connect::source::Item;
use crate::connect::stats::lock;
use crate::format::{Kind, ReadError, Reader, is_packed};

/// So much is compared at each end of what has been read, to see whether the file has been written anew.
const END_BYTES: usize = 4_096;
/// Up to this size all of it is compared, whenever the file changes.
const SMALL_FILE_BYTES: u64 = 1 << 20;
const MAX_HEADING_BYTES: usize = 8 << 10;

/// What has been read of a file, from its start.
#[derive(Default)]
struct Seen {
    bytes: u64,
    checksum: crc32fast::Hasher,
    first: Vec<u8>,
    last: Vec<u8>,
    /// Reading waits here, so that a file that keeps growing leaves others their turn.
    limit: u64,
    /// Nothing more will be written, so the last row needs no line break.
    may_end: bool,
    is_rewritten: bool,
}

/// Says `WouldBlock` at the end of what has been written.
struct Growing(Arc<File>, Arc<Mutex<Seen>>);

impl Read for Growing {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let seen = &mut *lock(&self.1);
        let wanted =
            buffer.len().min(usize::try_from(seen.limit.saturating_sub(seen.bytes)).unwrap_or(usize::MAX));
        let length = self.0.read_at(&mut buffer[..wanted], seen.bytes)?;
        // Comparing after the read shows that the new bytes belong to the old ones.
        seen.is_rewritten |= !holds(&self.0, seen.bytes - seen.last.len() as u64, &seen.last)?;
        if seen.is_rewritten || length == 0 && !seen.may_end && !buffer.is_empty() {
            return Err(ErrorKind::WouldBlock.into());
        }
        let new = &buffer[..length];
        seen.bytes += length as u64;
        seen.checksum.update(new);
        seen.first.extend(new.iter().take(END_BYTES - seen.first.len()));
        seen.last.extend(&new[length.saturating_sub(END_BYTES)..]);
        seen.last.drain(..seen.last.len().saturating_sub(END_BYTES));
        Ok(length)
    }
}

fn holds(file: &File, at: u64, bytes: &[u8]) -> io::Result<bool> {
    let mut found = vec![0; bytes.len()];
    match file.read_exact_at(&mut found, at) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(false),
        outcome => outcome.map(|()| found == bytes),
    }
}

fn is_waiting(error: &ReadError) -> bool {
    matches!(error, ReadError::Io(error) if error.kind() == ErrorKind::WouldBlock)
}

pub(super) struct Tail {
    file: Arc<File>,
    seen: Arc<Mutex<Seen>>,
    /// None until the file has enough lines to show its format.
    reader: Option<Reader<'static>>,
    rows: u64,
}

impl Tail {
    pub fn new(file: File) -> Self {
        Self { file: Arc::new(file), seen: Arc::default(), reader: None, rows: 0 }
    }

    pub fn stamp(&self) -> io::Result<Stamp> {
        self.file.metadata().map(|metadata| Stamp::of(&metadata))
    }

    /// Whether the file, which has changed, no longer begins with what has been read. Of a large file that has grown, only
    /// the two ends of that are compared.
    pub fn was_rewritten(&self) -> io::Result<bool> {
        let (seen, mut file) = (lock(&self.seen), &*self.file);
        if seen.is_rewritten
            || !holds(file, 0, &seen.first)?
            || !holds(file, seen.bytes - seen.last.len() as u64, &seen.last)?
        {
            return Ok(true);
        }
        file.rewind()?;
        let compares_all = seen.bytes <= SMALL_FILE_BYTES || file.metadata()?.len() == seen.bytes;
        Ok(compares_all && !begins_with(file, seen.bytes, seen.checksum.clone().finalize())?)
    }

    pub fn ends_a_line(&self) -> bool {
        lock(&self.seen).last.last().is_none_or(|byte| b"\n\r".contains(byte))
    }

    /// Says what keeps whole lines from being read, in a file that is no longer being written.
    pub fn examine(&self, context: &Context, mark: &Mark) -> anyhow::Result<()> {
        if self.reader.as_ref().is_some_and(Reader::has_open_row) {
            let (path, row) = (&mark.path, self.rows + 1);
            context.monitor.note_shortfall(&format!(
                "a quote or a bracket in row {row} of {path} is not closed, and holds up the rest"
            ));
        } else if self.reader.is_none() && self.ends_a_line() {
            let start = io::Cursor::new(lock(&self.seen).first.clone());
            Reader::open(start, destination(&context.connector), read_options(&context.connector)?)?;
        }
        Ok(())
    }

    /// Lets the file be read up to this length, and with `may_end` takes that for its end.
    pub fn allow(&self, limit: u64, may_end: bool) {
        let seen = &mut *lock(&self.seen);
        (seen.limit, seen.may_end) = (limit, may_end);
    }

    /// The next rows after the mark, which it moves past them. None if no more are to be had now.
    pub fn next(&mut self, context: &Context, mark: &mut Mark) -> anyhow::Result<Option<Vec<Item>>> {
        if self.reader.is_none() {
            self.reader = self.open(context, mark)?;
        }
        let Some(reader) = &mut self.reader else { return Ok(None) };
        loop {
            let is_old = self.rows < mark.rows;
            let chunk = match reader.next_rows(if is_old { mark.rows - self.rows } else { u64::MAX }) {
                Ok(Some(chunk)) => chunk,
                Err(error) if !is_waiting(&error) => return Err(error.into()),
                Ok(None) | Err(_) => return Ok(None),
            };
            chunk.warnings.iter().for_each(|warning| context.monitor.warn(&in_terms_of_map(warning)));
            self.rows += (chunk.events.len() + chunk.bad_rows.len()) as u64;
            let name = if super::listing::is_pattern(&context.connector.endpoint.to_string()) {
                format!("{}, ", mark.path)
            } else {
                String::new()
            };
            let faults = chunk.bad_rows.into_iter().zip(chunk.bad_bytes).map(|(row, bytes)| Item::Fault {
                place: format!(
                    "{name}line {}",
                    row.line - if mark.is_headless { line_count(&mark.heading).min(row.line) } else { 0 }
                ),
                reason: row.cause,
                bytes,
            });
            let properties = Properties { origin: mark.path.as_str().into(), ..Properties::default() };
            let events = (!chunk.events.is_empty()).then_some(Item::Events(chunk.events, properties));
            let items: Vec<_> = events.into_iter().chain(faults).collect();
            if !is_old && !items.is_empty() {
                let seen = lock(&self.seen);
                (mark.rows, mark.bytes, mark.checksum) =
                    (self.rows, seen.bytes, seen.checksum.clone().finalize());
                return Ok(Some(items));
            }
        }
    }

    /// A mark without rows may bring the heading that the file had before it was cut short.
    fn open(&mut self, context: &Context, mark: &mut Mark) -> anyhow::Result<Option<Reader<'static>>> {
        let (options, mut start) = (read_options(&context.connector)?, vec![0; MAX_HEADING_BYTES]);
        let length = self.file.read_at(&mut start, 0)?;
        let lines = &start[..memchr::memrchr(b'\n', &start[..length]).map_or(0, |last| last + 1)];
        let open = |input: Box<dyn Read + Send>| {
            Reader::open(input, destination(&context.connector), options.clone())
        };
        if mark.rows == 0 && !mark.heading.is_empty() && !lines.starts_with(&mark.heading) {
            let read =
                |text: Vec<u8>| open(Box::new(io::Cursor::new(text))).and_then(|mut it| it.next_rows(1));
            // Numbered columns make any line pass for a header.
            let is_numbered = options.mapping.as_ref().is_some_and(|map| map.numbers_columns());
            let first_line = lines.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default();
            let fits = read([&mark.heading, first_line].concat())
                .is_ok_and(|it| it.is_some_and(|it| it.bad_row_count == 0));
            mark.is_headless = fits && (is_numbered || read(lines.to_vec()).is_err());
        }
        let Seen { limit, may_end, .. } = *lock(&self.seen);
        // The search for a byte-order mark cannot be interrupted.
        if limit < 3 && !may_end {
            return Ok(None);
        }
        self.seen = Arc::new(Mutex::new(Seen { limit, may_end, ..Seen::default() }));
        let heading = if mark.is_headless { mark.heading.clone() } else { Vec::new() };
        let reader = match open(Box::new(
            io::Cursor::new(heading).chain(Growing(self.file.clone(), self.seen.clone())),
        )) {
            Err(error) if is_waiting(&error) => return Ok(None),
            reader => reader?.keeping_bad_rows(),
        };
        self.rows = reader.rows_above();
        if !mark.is_headless {
            let is_plain = options.kind == Some(Kind::Table) && !is_packed(lines) && !lines.contains(&0);
            mark.heading = heading_of(if is_plain { lines } else { &[] }, self.rows);
        }
        Ok(Some(reader))
    }
}

fn line_count(text: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', text).count() as u64
}

/// The start of the text, up to the end of so many lines that are not blank. Nothing if it has fewer.
fn heading_of(text: &[u8], mut count: u64) -> Vec<u8> {
    let mut heading = Vec::new();
    for line in text.split_inclusive(|&byte| byte == b'\n') {
        if count == 0 {
            break;
        }
        count -= u64::from(!line.trim_ascii().is_empty());
        heading.extend(line);
    }
    if count == 0 { heading } else { Vec::new() }
}
