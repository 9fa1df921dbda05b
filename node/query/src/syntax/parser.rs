//! The cursor over tokens, the loop over statements, and recovery from errors.

use xxhash_rust::xxh3::xxh3_128;

use super::Span;
use super::ast::{Name, Statement, StatementKind};
use super::lexer::{Kind, Lexer, Token};
use crate::diagnostics::{Problem, Result, near_miss};

/// How deep brackets, calls and prefixes may nest.
const MAX_NESTING: u32 = 64;
const MAX_NAME_BYTES: usize = 255;

pub(crate) struct Parser<'a> {
    pub(super) text: &'a str,
    lexer: Lexer<'a>,
    pub(super) token: Token<'a>,
    /// The token after the current one. The lexer has read up to its end.
    next: Token<'a>,
    /// The span of the previous token.
    pub(super) last: Span,
    nesting: u32,
    pub(super) in_partition: bool,
    /// The statement's tokens so far, without layout and with keywords in lower case.
    canonical: Vec<u8>,
    /// The keywords that were looked for at this token, of which it may be a misspelling.
    tried: Vec<&'static str>,
}

impl<'a> Parser<'a> {
    /// `origin` is where `text` starts in the text that problems are located in.
    pub fn new(text: &'a str, origin: u32) -> Self {
        let mut lexer = Lexer::new(text, origin);
        let (token, next) = (lexer.next(), lexer.next());
        let (canonical, tried) = (Vec::new(), Vec::new());
        Self { text, lexer, token, next, last: token.span, nesting: 0, in_partition: false, canonical, tried }
    }

    /// The next statement. After an error, parsing goes on with the one that follows.
    pub fn next_statement(&mut self) -> Option<Result<Statement<'a>>> {
        while self.token.is(";") {
            self.bump();
        }
        if self.token.kind == Kind::End {
            return None;
        }
        self.canonical.clear();
        let statement = self.statement();
        if statement.is_err() {
            self.recover();
        }
        Some(statement)
    }

    fn statement(&mut self) -> Result<Statement<'a>> {
        let start = self.token.span;
        let kind = if self.token.is("@") && self.peek(1).is("app") && self.peek(2).is(":") {
            StatementKind::AppAnnotation(self.annotation()?)
        } else {
            let annotations = self.annotations()?;
            let kind = if self.eat("define") {
                self.definition(annotations)?
            } else if self.eat("partition") {
                StatementKind::Partition(self.partition(annotations)?)
            } else if self.at("from") || self.at_nested() {
                StatementKind::Query(Box::new(self.query(annotations)?))
            } else {
                return Err(self.expected("`define`, `from` or `partition`"));
            };
            if !self.token.is(";") && self.token.kind != Kind::End {
                return Err(self.expected("`;`"));
            }
            kind
        };
        Ok(Statement { kind, span: start.to(self.last), digest: xxh3_128(&self.canonical) })
    }

    pub fn is_at_end(&self) -> bool {
        self.token.kind == Kind::End
    }

    fn recover(&mut self) {
        self.nesting = 0;
        while self.token.kind != Kind::End && (self.in_partition || !self.token.is(";")) {
            self.in_partition &= !(self.token.is("end") && self.peek(1).is(";"));
            self.bump();
        }
    }

    pub(super) fn bump(&mut self) -> Token<'a> {
        let token = self.token;
        self.canonical.push(if token.kind == Kind::String { 0xfe } else { 0xff });
        self.canonical.extend_from_slice(token.text.as_bytes());
        self.tried.clear();
        self.last = token.span;
        self.token = std::mem::replace(&mut self.next, self.lexer.next());
        token
    }

    pub(super) fn bump_keyword(&mut self) {
        let length = self.bump().text.len();
        let start = self.canonical.len() - length;
        self.canonical[start..].make_ascii_lowercase();
    }

    /// Skips a semicolon that is optional, and so no part of the statement's digest.
    pub(super) fn skip_semicolon(&mut self) -> bool {
        let length = self.canonical.len();
        let found = self.eat(";");
        self.canonical.truncate(length);
        found
    }

    /// `ahead` is at least 1.
    #[inline]
    pub(super) fn peek(&self, ahead: usize) -> Token<'a> {
        let mut lexer = self.lexer;
        (1..ahead).fold(self.next, |_, _| lexer.next())
    }

    #[inline]
    pub(super) fn at(&mut self, expected: &'static str) -> bool {
        if self.token.kind == Kind::Word {
            self.tried.push(expected);
        }
        self.token.is(expected)
    }

    #[inline]
    pub(super) fn eat(&mut self, expected: &'static str) -> bool {
        let found = self.at(expected);
        if found {
            self.bump_keyword();
        }
        found
    }

    /// Eats the first of `choices` that is there, and returns what goes with it.
    pub(super) fn eat_one_of<T: Copy>(&mut self, choices: &[(&'static str, T)]) -> Option<T> {
        choices.iter().find(|(word, _)| self.eat(word)).map(|&(_, meaning)| meaning)
    }

    pub(super) fn expect(&mut self, expected: &'static str) -> Result<()> {
        if self.eat(expected) { Ok(()) } else { Err(self.expected(&format!("`{expected}`"))) }
    }

    pub(super) fn name(&mut self, what: &str) -> Result<Name<'a>> {
        if !self.token.is_name() {
            return Err(self.expected(what));
        }
        let Token { text, span, .. } = self.bump();
        if text.len() > MAX_NAME_BYTES {
            return Err(Problem::at(span, format!("a name has at most {MAX_NAME_BYTES} characters")));
        }
        Ok(Name { text, span })
    }

    pub(super) fn string(&mut self, what: &str) -> Result<Name<'a>> {
        if self.token.kind != Kind::String {
            return Err(self.expected(what));
        }
        let Token { text, span, .. } = self.bump();
        Ok(Name { text, span })
    }

    pub(super) fn count(&mut self) -> Result<u32> {
        match self.token.text.trim_end_matches(['l', 'L']).parse::<i32>() {
            Ok(count) if self.token.kind == Kind::Number => {
                self.bump();
                Ok(count.unsigned_abs())
            }
            _ => Err(self.expected("a whole number up to 2147483647")),
        }
    }

    /// One item or more, with `separator` between them.
    pub(super) fn list<T>(
        &mut self,
        separator: &'static str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::with_capacity(4);
        items.push(item(self)?);
        while self.eat(separator) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// What `parse` reads, if `keyword` announces it.
    pub(super) fn after<T>(
        &mut self,
        keyword: &'static str,
        parse: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Option<T>> {
        self.eat(keyword).then(|| parse(self)).transpose()
    }

    /// Every recursion of the grammar passes through here.
    pub(super) fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.nesting == MAX_NESTING {
            return Err(Problem::at(self.token.span, format!("this is nested more than {MAX_NESTING} deep")));
        }
        self.nesting += 1;
        let parsed = parse(self);
        self.nesting -= 1;
        parsed
    }

    pub(super) fn expected(&self, what: &str) -> Box<Problem> {
        let Token { kind, text, span } = self.token;
        let problem = match kind {
            Kind::Invalid(reason) => return Problem::at(span, reason),
            Kind::End => Problem::at(self.last, format!("expected {what} after this, but the text ends")),
            Kind::String => Problem::at(span, format!("expected {what}, found a string")),
            _ => Problem::at(span, format!("expected {what}, found `{text}`")),
        };
        let meant = match text {
            "=" => Some("=="),
            "&" => Some("and"),
            "|" => Some("or"),
            "!" => Some("not"),
            _ if self.token.is("where") => return problem.help("a filter goes in brackets: `from S[a > 1]`"),
            _ => near_miss(text, self.tried.iter().copied().filter(|word| word.len() > 2)),
        };
        match meant {
            Some(meant) => problem.help(format!("did you mean `{meant}`?")),
            None => problem,
        }
    }
}
