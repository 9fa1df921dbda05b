//! Finds where the keys and values of one JSON object lie, without copying or converting any.
//!
//! A general parser would convert numbers before their attribute's type is known, and could not resume in the
//! middle of a file. Only the object itself and its `event` are taken apart; whatever else nests is stepped
//! over. Literals are checked later, by whoever reads them.

use std::ops::Range;

use super::cell::{Field, Spelling};

/// Bounds how far one unclosed row can make the scanner look ahead, time and again.
const MAX_DEPTH: usize = 64;

/// A lookup table, because this is tested for every byte of a number.
const ENDS_LITERAL: [bool; 256] = {
    let (mut ends, mut byte) = ([false; 256], 0);
    while byte < ends.len() {
        ends[byte] = matches!(byte as u8, 0..=b' ' | b',' | b'}' | b']' | b'"');
        byte += 1;
    }
    ends
};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Token {
    pub range: Range<usize>,
    pub spelling: Spelling,
}

impl Token {
    /// `row` is the text that was scanned.
    #[inline]
    pub fn field<'a>(&self, row: &'a str) -> Field<'a> {
        Field { text: &row[self.range.clone()], spelling: self.spelling }
    }
}

pub(super) struct Member {
    pub key: Token,
    pub value: Token,
}

pub(super) enum Stop {
    /// The bytes ended first.
    Incomplete,
    Malformed(&'static str),
}

/// The members of a row, and those of its `event` if that is an object.
#[derive(Default)]
pub(super) struct Scanned {
    pub outer: Vec<Member>,
    pub event: Vec<Member>,
    /// The object `event` itself, which is not among `outer`.
    pub event_value: Option<Token>,
}

/// The keys that Dunlin writes beside `event`.
const ENVELOPE: [&str; 7] = ["stream", "ts", "offset", "app", "query", "tentative", "id"];

impl Scanned {
    /// Whether it has an object `event`, and nothing of its own beside that.
    pub fn is_envelope(&self, row: &str) -> bool {
        self.event_value.is_some()
            && self.outer.iter().all(|member| ENVELOPE.contains(&member.key.field(row).text))
    }

    /// The key and the objects of a row that holds nothing but an array of objects.
    pub fn sole_array<'a>(&self, row: &'a str) -> Option<(&'a str, Vec<Token>)> {
        let ([Member { key, value }], None) = (&self.outer[..], &self.event_value) else { return None };
        let items = items_of(row, value)
            .filter(|items| items.iter().all(|item| row[item.range.clone()].starts_with('{')));
        Some((key.field(row).text, items?))
    }

    /// Scans the object that `bytes` start with, and returns its length.
    pub fn scan(&mut self, bytes: &[u8]) -> Result<usize, Stop> {
        self.outer.clear();
        self.event.clear();
        self.event_value = None;
        let mut scanner = Scanner { bytes, at: 0 };
        scanner.object(|scanner, key| {
            if &bytes[key.range.clone()] == b"event" && scanner.peek()? == b'{' {
                let start = scanner.at;
                scanner.object(|scanner, key| {
                    scanner.value().map(|value| self.event.push(Member { key, value }))
                })?;
                self.event_value = Some(Token { range: start..scanner.at, spelling: Spelling::Nested });
                return Ok(());
            }
            scanner.value().map(|value| self.outer.push(Member { key, value }))
        })?;
        Ok(scanner.at)
    }
}

/// The length of the value that `bytes` start with, going by its brackets and quotes alone.
pub(super) fn value_length(bytes: &[u8]) -> Result<usize, Stop> {
    let mut scanner = Scanner { bytes, at: 0 };
    scanner.value().map(|_| scanner.at)
}

/// For bytes that start like `{"Records":[`: the key, and the length up to and with the bracket.
pub(super) fn array_opening(bytes: &[u8]) -> Option<(Token, usize)> {
    let mut scanner = Scanner { bytes, at: 0 };
    (scanner.take(b'{').ok()? && scanner.peek().ok()? == b'"').then_some(())?;
    let key = scanner.string().ok()?;
    (scanner.take(b':').ok()? && scanner.take(b'[').ok()?).then_some((key, scanner.at))
}

/// The string or literal that starts right at `at`, and where it ends.
#[inline]
pub(super) fn scalar_at(bytes: &[u8], at: usize) -> Option<(Token, usize)> {
    let mut scanner = Scanner { bytes, at };
    let token = match bytes.get(at)? {
        b'"' => scanner.string(),
        b'{' | b'[' => return None,
        _ => scanner.literal(),
    };
    token.ok().map(|token| (token, scanner.at))
}

/// The members of an object that is nested in `row`. Anything else has none.
pub(super) fn members_of(row: &str, object: &Token) -> Vec<Member> {
    let mut scanner = Scanner { bytes: &row.as_bytes()[..object.range.end], at: object.range.start };
    let mut members = Vec::new();
    let scanned = (object.spelling == Spelling::Nested).then(|| {
        scanner.object(|scanner, key| scanner.value().map(|value| members.push(Member { key, value })))
    });
    if matches!(scanned, Some(Ok(()))) { members } else { Vec::new() }
}

/// The item at `position` of an array that is nested in `row`.
pub(super) fn item_of(row: &str, array: &Token, position: usize) -> Option<Token> {
    let mut scanner = Scanner { bytes: &row.as_bytes()[..array.range.end], at: array.range.start };
    (array.spelling == Spelling::Nested && scanner.take(b'[').ok()?).then_some(())?;
    for _ in 0..position {
        scanner.value().ok()?;
        scanner.take(b',').ok()?.then_some(())?;
    }
    scanner.value().ok()
}

/// All items of an array that is nested in `row`, unless it is malformed or no array.
pub(super) fn items_of(row: &str, array: &Token) -> Option<Vec<Token>> {
    let mut scanner = Scanner { bytes: &row.as_bytes()[..array.range.end], at: array.range.start };
    (array.spelling == Spelling::Nested && scanner.take(b'[').ok()?).then_some(())?;
    let mut items = Vec::new();
    while !scanner.take(b']').ok()? {
        (items.is_empty() || scanner.take(b',').ok()?).then_some(())?;
        items.push(scanner.value().ok()?);
    }
    Some(items)
}

struct Scanner<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl Scanner<'_> {
    /// Moves to the next byte that is not white space.
    #[inline]
    fn peek(&mut self) -> Result<u8, Stop> {
        loop {
            match *self.bytes.get(self.at).ok_or(Stop::Incomplete)? {
                b' ' | b'\t' | b'\n' | b'\r' => self.at += 1,
                byte => return Ok(byte),
            }
        }
    }

    #[inline]
    fn take(&mut self, wanted: u8) -> Result<bool, Stop> {
        let found = self.peek()? == wanted;
        self.at += usize::from(found);
        Ok(found)
    }

    /// Calls `member` with each key, to scan that key's value.
    #[inline]
    fn object(&mut self, mut member: impl FnMut(&mut Self, Token) -> Result<(), Stop>) -> Result<(), Stop> {
        if !self.take(b'{')? {
            return Err(Stop::Malformed("a row must be an object"));
        }
        while !self.take(b'}')? {
            if self.peek()? != b'"' {
                return Err(Stop::Malformed("expected a key in double quotes"));
            }
            let key = self.string()?;
            if !self.take(b':')? {
                return Err(Stop::Malformed("expected `:` after a key"));
            }
            member(self, key)?;
            if !self.take(b',')? && self.peek()? != b'}' {
                return Err(Stop::Malformed("expected `,` or `}` after a value"));
            }
        }
        Ok(())
    }

    #[inline]
    fn value(&mut self) -> Result<Token, Stop> {
        match self.peek()? {
            b'"' => self.string(),
            b'{' | b'[' => self.nested(),
            _ => self.literal(),
        }
    }

    #[inline]
    fn string(&mut self) -> Result<Token, Stop> {
        let start = self.at + 1;
        let (mut end, mut spelling) = (start, Spelling::Quoted);
        loop {
            match *self.bytes.get(end).ok_or(Stop::Incomplete)? {
                b'"' => break,
                b'\n' | b'\r' => return Err(Stop::Malformed("a string is not closed on its line")),
                b'\\' => (end, spelling) = (end + 2, Spelling::Escaped),
                _ => end += 1,
            }
        }
        self.at = end + 1;
        Ok(Token { range: start..end, spelling })
    }

    #[inline]
    fn literal(&mut self) -> Result<Token, Stop> {
        let is_end = |&byte: &u8| ENDS_LITERAL[usize::from(byte)];
        let start = self.at;
        self.at += self.bytes[start..].iter().position(is_end).ok_or(Stop::Incomplete)?;
        if self.at == start {
            return Err(Stop::Malformed("expected a value"));
        }
        Ok(Token { range: start..self.at, spelling: Spelling::Literal })
    }

    fn nested(&mut self) -> Result<Token, Stop> {
        let (start, mut depth) = (self.at, 0);
        loop {
            match self.peek()? {
                b'"' => {
                    self.string()?;
                    continue;
                }
                b'{' | b'[' if depth == MAX_DEPTH => return Err(Stop::Malformed("it nests too deeply")),
                b'{' | b'[' => depth += 1,
                b'}' | b']' => depth -= 1,
                _ => {}
            }
            self.at += 1;
            if depth == 0 {
                return Ok(Token { range: start..self.at, spelling: Spelling::Nested });
            }
        }
    }
}
