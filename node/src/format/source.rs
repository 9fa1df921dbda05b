//! A window onto an input's bytes, unpacked and transcoded to UTF-8, that knows which line it is at.

use std::borrow::Cow;
use std::io::{self, Cursor, ErrorKind, Read};
use std::str::FromStr;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use memchr::{memchr2, memchr2_iter};

use super::{MAX_EVENTS_BYTES, ReadError};

const READ_BYTES: usize = 256 << 10;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

#[derive(Clone, Copy, Debug)]
pub struct Encoding(&'static encoding_rs::Encoding);

impl FromStr for Encoding {
    type Err = &'static str;

    fn from_str(label: &str) -> Result<Self, Self::Err> {
        let encoding = encoding_rs::Encoding::for_label_no_replacement(label.as_bytes());
        encoding.map(Self).ok_or("no such encoding; examples are windows-1252, utf-16le and shift_jis")
    }
}

pub fn is_packed(input: &[u8]) -> bool {
    input.starts_with(&GZIP_MAGIC)
}

/// A message as UTF-8. Most are that already, and are not copied.
pub(super) fn unpacked(message: &[u8], encoding: Option<Encoding>) -> Result<Cow<'_, [u8]>, ReadError> {
    let is_utf8 = encoding.is_none_or(|encoding| encoding.0 == encoding_rs::UTF_8);
    let mut bytes = Cow::Borrowed(message);
    if !is_utf8 || is_packed(message) || encoding_rs::Encoding::for_bom(message).is_some() {
        let mut plain = Vec::new();
        Source::open(message, encoding)?.input.take(MAX_EVENTS_BYTES as u64 + 1).read_to_end(&mut plain)?;
        bytes = plain.into();
    }
    if bytes.len() > MAX_EVENTS_BYTES { Err(ReadError::TooLarge(MAX_EVENTS_BYTES as u64)) } else { Ok(bytes) }
}

pub(super) struct Source<'a> {
    input: Box<dyn Read + Send + 'a>,
    buffer: Vec<u8>,
    /// The window is `buffer[start..end]`.
    start: usize,
    end: usize,
    ended: bool,
    total_bytes: u64,
    max_bytes: u64,
    /// Lines are counted only when asked for: `line` is that of `buffer[counted]`.
    line: u64,
    counted: usize,
    after_carriage_return: bool,
}

impl<'a> Source<'a> {
    /// Waits for the first bytes.
    pub fn open(mut input: impl Read + Send + 'a, encoding: Option<Encoding>) -> io::Result<Self> {
        let mut magic = Vec::new();
        input.by_ref().take(GZIP_MAGIC.len() as u64).read_to_end(&mut magic)?;
        let packed = is_packed(&magic);
        let input = Cursor::new(magic).chain(input);
        let unpacked: Box<dyn Read + Send> =
            if packed { Box::new(MultiGzDecoder::new(input)) } else { Box::new(input) };
        // UTF-8 passes untouched, so that a broken character is reported and not replaced.
        let transcoded = DecodeReaderBytesBuilder::new()
            .encoding(encoding.map(|encoding| encoding.0).filter(|&encoding| encoding != encoding_rs::UTF_8))
            .bom_override(true)
            .utf8_passthru(true)
            .strip_bom(true)
            .build(unpacked);
        Ok(Self::on(Box::new(transcoded)))
    }

    pub fn on(input: Box<dyn Read + Send + 'a>) -> Self {
        Self {
            input,
            buffer: Vec::new(),
            start: 0,
            end: 0,
            ended: false,
            total_bytes: 0,
            max_bytes: u64::MAX,
            line: 1,
            counted: 0,
            after_carriage_return: false,
        }
    }

    /// Starts over, with the whole of another input in the window.
    pub fn load(&mut self, text: &[u8]) {
        self.buffer.clear();
        self.buffer.shrink_to(READ_BYTES.max(text.len() + 1));
        self.buffer.extend_from_slice(text);
        self.buffer.push(b'\n');
        (self.start, self.end, self.ended) = (0, self.buffer.len(), true);
        (self.line, self.counted, self.after_carriage_return) = (1, 0, false);
    }

    /// Makes [`Source::read_more`] fail once the input has unpacked to more than this.
    pub fn limited_to(self, max_bytes: u64) -> Self {
        Self { max_bytes, ..self }
    }

    pub fn window(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    pub fn consume(&mut self, bytes: usize) {
        self.start += bytes;
    }

    /// Consumes the window up to its first line break, and returns whether there was one.
    pub fn consume_line(&mut self) -> bool {
        let line_end = memchr2(b'\n', b'\r', self.window());
        self.consume(line_end.map_or(self.window().len(), |end| end + 1));
        line_end.is_some()
    }

    /// Whether the window holds all that is left. If so, it ends in a line break.
    pub fn has_ended(&self) -> bool {
        self.ended
    }

    /// The line on which the window starts. Lines end in LF, CR or both.
    pub fn line(&mut self) -> u64 {
        let passed = &self.buffer[self.counted..self.start];
        let after_return =
            |at: usize| if at == 0 { self.after_carriage_return } else { passed[at - 1] == b'\r' };
        let breaks =
            memchr2_iter(b'\n', b'\r', passed).filter(|&at| passed[at] == b'\r' || !after_return(at));
        self.line += breaks.count() as u64;
        self.after_carriage_return = after_return(passed.len());
        self.counted = self.start;
        self.line
    }

    /// Widens the window by one read, which waits only if the input has nothing at all.
    pub fn read_more(&mut self) -> Result<(), ReadError> {
        if self.start > 0 {
            self.line();
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end, self.counted) = (0, self.end - self.start, 0);
        }
        // A small request should not pay for clearing a large buffer.
        let room = READ_BYTES.min(4_096 + 4 * self.total_bytes.min(READ_BYTES as u64) as usize);
        self.buffer.resize(self.buffer.len().max(self.end + room), 0);
        match self.input.read(&mut self.buffer[self.end..self.end + room]) {
            Ok(0) => {
                self.buffer[self.end] = b'\n';
                self.end += 1;
                self.ended = true;
            }
            Ok(bytes) => {
                self.end += bytes;
                self.total_bytes += bytes as u64;
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error.into()),
        }
        if self.total_bytes > self.max_bytes {
            return Err(ReadError::TooLarge(self.max_bytes));
        }
        Ok(())
    }
}
