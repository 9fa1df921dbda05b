//! Cuts text into tokens, on demand. What cannot be read becomes a token too, for the parser to report.

use super::Span;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Word,
    /// A name in backticks, which is never a keyword.
    QuotedWord,
    Number,
    String,
    Symbol,
    /// The body of a script function, in braces.
    Script,
    Invalid(&'static str),
    End,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Token<'a> {
    pub kind: Kind,
    /// Without its quotes.
    pub text: &'a str,
    pub span: Span,
}

impl Token<'_> {
    /// Whether this is the given symbol, or the given keyword in any case.
    #[inline]
    pub fn is(&self, expected: &str) -> bool {
        matches!(self.kind, Kind::Word | Kind::Symbol) && self.text.eq_ignore_ascii_case(expected)
    }

    pub fn is_name(&self) -> bool {
        matches!(self.kind, Kind::Word | Kind::QuotedWord)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Lexer<'a> {
    text: &'a str,
    position: usize,
    /// Where `text` starts in the text that spans refer to.
    origin: u32,
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str, origin: u32) -> Self {
        Self { text, position: if text.starts_with('\u{feff}') { 3 } else { 0 }, origin }
    }

    pub fn next(&mut self) -> Token<'a> {
        self.skip_layout();
        let rest = &self.text[self.position..];
        let (kind, length, quote) = match rest.as_bytes() {
            [] => (Kind::End, 0, 0),
            [b'a'..=b'z' | b'A'..=b'Z' | b'_', ..] => (Kind::Word, word_length(rest.as_bytes()), 0),
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => (Kind::Number, number_length(rest.as_bytes()), 0),
            [b'"', b'"', b'"', ..] => match rest[3..].find("\"\"\"") {
                Some(inner) => (Kind::String, inner + 6, 3),
                None => (Kind::Invalid("this string is never closed"), rest.len(), 0),
            },
            [quote @ (b'\'' | b'"' | b'`'), ..] => quoted(rest.as_bytes(), *quote),
            [b'{', ..] => (Kind::Script, script_length(rest.as_bytes()), 0),
            [b'/', b'*', ..] => (Kind::Invalid("this comment is never closed"), rest.len(), 0),
            [b'-', b'>', ..] | [b'<' | b'>' | b'=' | b'!', b'=', ..] => (Kind::Symbol, 2, 0),
            [b'.', b'.', b'.', ..] => (Kind::Symbol, 3, 0),
            [byte, ..] if byte.is_ascii_punctuation() => (Kind::Symbol, 1, 0),
            _ => {
                let cause = match rest.chars().next() {
                    Some('‘' | '’' | '“' | '”' | '„') => {
                        "this is a typographic quote; write ' or \""
                    }
                    Some('−' | '–' | '—' | '‐' | '‑') => {
                        "this is a typographic dash; write -, or -- for a comment"
                    }
                    Some('≤' | '≥' | '≠' | '→') => "write <=, >=, != and -> with two characters",
                    _ => "this character can only stand in a string",
                };
                (Kind::Invalid(cause), rest.ceil_char_boundary(1), 0)
            }
        };
        let start = self.origin + self.position as u32;
        self.position += length;
        Token { kind, text: &rest[quote..length - quote], span: Span { start, end: start + length as u32 } }
    }

    fn skip_layout(&mut self) {
        loop {
            let rest = || &self.text[self.position..];
            self.position += match self.text.as_bytes()[self.position..] {
                [b' ' | b'\t' | b'\r' | b'\n' | 0x0b | 0x0c, ..] => 1,
                [b'-', b'-', ..] => rest().find(['\n', '\r']).unwrap_or(rest().len()),
                [b'/', b'*', ..] => match rest()[2..].find("*/") {
                    Some(inner) => inner + 4,
                    None => return,
                },
                // Text from a web page or a document has other kinds of space.
                [0x80..=0xff, ..] => match rest().chars().next() {
                    Some(space)
                        if space.is_whitespace() || matches!(space, '\u{200b}' | '\u{2060}' | '\u{feff}') =>
                    {
                        space.len_utf8()
                    }
                    _ => return,
                },
                _ => return,
            };
        }
    }
}

fn word_length(bytes: &[u8]) -> usize {
    bytes.iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_').count()
}

/// Digits, fraction, exponent and type suffix. A longer word after them is a unit of time, as in `5sec`.
fn number_length(bytes: &[u8]) -> usize {
    let digits_end = |from: usize| from + bytes[from..].iter().take_while(|b| b.is_ascii_digit()).count();
    let mut end = digits_end(0);
    if bytes.get(end) == Some(&b'.') {
        end = digits_end(end + 1);
    }
    end = match bytes[end..] {
        [b'e' | b'E', b'0'..=b'9', ..] => digits_end(end + 1),
        [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => digits_end(end + 2),
        _ => end,
    };
    end + usize::from(word_length(&bytes[end..]) == 1 && b"lLfFdD".contains(&bytes[end]))
}

fn quoted(bytes: &[u8], quote: u8) -> (Kind, usize, usize) {
    let inner = bytes[1..].iter().take_while(|&&byte| byte != quote && byte != b'\n').count();
    match (bytes.get(1 + inner) == Some(&quote), quote) {
        (false, _) => (Kind::Invalid("this quote is not closed on its line"), 1, 0),
        (true, b'`') if inner == 0 || word_length(&bytes[1..]) != inner => {
            (Kind::Invalid("a name holds only letters, digits and `_`"), inner + 2, 0)
        }
        (true, b'`') => (Kind::QuotedWord, inner + 2, 1),
        (true, _) => (Kind::String, inner + 2, 1),
    }
}

fn script_length(bytes: &[u8]) -> usize {
    let mut depth = 0;
    let closes = |byte: &u8| {
        depth += i64::from(*byte == b'{') - i64::from(*byte == b'}');
        depth == 0
    };
    bytes.iter().position(closes).map_or(bytes.len(), |last| last + 1)
}
