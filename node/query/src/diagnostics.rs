//! What is wrong with a text, and where.
//!
//! The parser and the checker raise [`Problem`]s at byte offsets. Lines and columns are worked out once, at
//! the end, so a text without problems pays nothing for them.

use std::fmt;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use crate::syntax::Span;

/// The most errors, and the most warnings, that one run reports.
pub(crate) const MAX_DIAGNOSTICS: usize = 20;
/// A longer line of source is clipped around the cause.
const TERMINAL_WIDTH: usize = 140;
const MAX_MESSAGE_CHARS: usize = 400;

pub(crate) type Result<T> = std::result::Result<T, Box<Problem>>;

#[derive(Clone, Debug)]
pub(crate) struct Problem {
    pub span: Span,
    pub message: String,
    pub help: Option<String>,
    /// It only follows from an earlier problem, and is not worth showing.
    pub is_echo: bool,
}

impl Problem {
    pub fn at(span: Span, message: impl Into<String>) -> Box<Self> {
        Box::new(Self { span, message: message.into(), help: None, is_echo: false })
    }

    pub fn unsupported(span: Span, what: impl fmt::Display) -> Box<Self> {
        Self::at(span, format!("{what} is not supported"))
    }

    pub fn help(mut self: Box<Self>, help: impl Into<String>) -> Box<Self> {
        self.help = Some(help.into());
        self
    }

    /// Suggests the candidate nearest to `word`, or else lists them if they are few.
    pub fn suggest<'a>(self: Box<Self>, word: &str, known: impl IntoIterator<Item = &'a str>) -> Box<Self> {
        let known: Vec<_> = known.into_iter().collect();
        match near_miss(word, known.iter().copied()) {
            Some(nearest) => self.help(format!("did you mean `{nearest}`?")),
            None if (1..=20).contains(&known.len()) => self.help(format!("known here: {}", known.join(", "))),
            None => self,
        }
    }
}

/// The candidate that `word` is most likely a misspelling of.
pub(crate) fn near_miss<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let allowed = (word.len() / 3).clamp(1, 3);
    candidates
        .into_iter()
        .filter(|candidate| word.len() <= 64 && candidate.len().abs_diff(word.len()) <= allowed)
        .map(|candidate| (strsim::osa_distance(&word, &candidate.to_lowercase()), candidate))
        .filter(|&(distance, _)| distance <= allowed && distance < word.len())
        .min()
        .map(|(_, candidate)| candidate)
}

/// One error or warning.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Diagnostic {
    /// From 1.
    pub line: usize,
    /// From 1, in characters.
    pub column: usize,
    /// How many characters of the line it is about.
    pub length: usize,
    /// What is wrong.
    pub message: String,
    /// How to correct it.
    pub help: Option<String>,
    /// Whether the text was accepted all the same.
    pub is_warning: bool,
}

impl Diagnostic {
    fn render(&self, file_name: &str, text: &str) -> String {
        let mut rest = text.lines().nth(self.line.saturating_sub(1)).unwrap_or("").chars();
        let mut take = |count| escaped(rest.by_ref().take(count));
        let (before, cause, after) =
            (take(self.column.saturating_sub(1)), take(self.length), take(usize::MAX));
        let mark = AnnotationKind::Primary.span(before.len()..before.len() + cause.len());
        let snippet = Snippet::source(before + &cause + &after).line_start(self.line).path(file_name);
        let level = if self.is_warning { Level::WARNING } else { Level::ERROR };
        let report = level.primary_title(&self.message).element(snippet.annotation(mark));
        let report = report.elements(self.help.iter().map(|help| Level::HELP.message(help)));
        Renderer::plain().term_width(TERMINAL_WIDTH).render(&[report])
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}, column {}: {}", self.line, self.column, self.message)?;
        self.help.iter().try_for_each(|help| write!(f, " ({help})"))
    }
}

/// The errors that made a text be refused, or the warnings about one that was taken, in the text's order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Diagnostics(pub(crate) Vec<Diagnostic>);

impl Diagnostics {
    pub(crate) fn locate(text: &str, mut problems: Vec<Problem>, is_warning: bool) -> Self {
        problems.sort_by_key(|problem| problem.span.start);
        problems.truncate(MAX_DIAGNOSTICS);
        let locate = |problem: Problem| {
            let before = without_bom(&text[..problem.span.start as usize]);
            let line_start = before.rfind('\n').map_or(0, |newline| newline + 1);
            Diagnostic {
                line: 1 + before.bytes().filter(|&byte| byte == b'\n').count(),
                column: 1 + before[line_start..].chars().count(),
                length: problem.span.of(text).lines().next().map_or(0, |line| line.chars().count()),
                message: printable(&problem.message),
                help: problem.help.as_deref().map(printable),
                is_warning,
            }
        };
        Self(problems.into_iter().map(locate).collect())
    }

    /// In the order of the text.
    pub fn iter(&self) -> std::slice::Iter<'_, Diagnostic> {
        self.0.iter()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// For a terminal: each diagnostic with its line of `text`, and a caret under the cause.
    pub fn render(&self, file_name: &str, text: &str) -> String {
        self.0.iter().map(|diagnostic| diagnostic.render(file_name, without_bom(text)) + "\n").collect()
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Diagnostic::to_string).collect::<Vec<_>>().join("\n"))
    }
}

impl std::error::Error for Diagnostics {}

fn without_bom(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

/// Messages quote the text, which may be long and may hold anything.
fn printable(message: &str) -> String {
    let clipped = message.chars().nth(MAX_MESSAGE_CHARS).map(|_| '…');
    escaped(message.chars().take(MAX_MESSAGE_CHARS).chain(clipped))
}

fn escaped(characters: impl Iterator<Item = char>) -> String {
    let mut out = String::new();
    for character in characters {
        match character {
            '\t' => out.push(' '),
            // The Unicode controls among these reverse the direction of the text that follows them.
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => out.extend(character.escape_unicode()),
            _ if character.is_control() => out.extend(character.escape_default()),
            _ => out.push(character),
        }
    }
    out
}
