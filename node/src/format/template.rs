//! The fast path for JSON Lines. Rows from one source nearly always differ only in their values, so each fully parsed
//! row yields a template: the bytes between its values, and the attribute that each value fills. A row that matches
//! a template is read without looking up its keys. Any other row, and any with an error, is fully parsed.

use std::sync::Arc;

use dunlin_protocol::Schema;

use super::cell::Spelling;
use super::rows::Rows;
use super::scan::{Token, scalar_at};

/// Enough for one a stream, and few enough to try them all.
const MAX_TEMPLATES: usize = 64;
/// Bounds the search for the end of a line, since an array may be all on one.
const MAX_LINE_BYTES: usize = 4_096;

#[derive(PartialEq)]
struct RowTemplate {
    schema: Arc<Schema>,
    /// What comes before each value, and then what comes after the last.
    gaps: Vec<Gap>,
    /// For each attribute, the position of its value in the row.
    attributes: Vec<Option<usize>>,
    /// The position of the value that gives the event's time.
    time: Option<usize>,
}

#[derive(PartialEq)]
struct Gap {
    bytes: Box<[u8]>,
    /// The bytes as one number, and the bits that they take, if they are few enough.
    word: Option<(u128, u128)>,
}

impl Gap {
    fn new(bytes: &[u8]) -> Self {
        let word_of = |bytes: &[u8]| bytes.iter().rfold(0, |word, &byte| word << 8 | u128::from(byte));
        let word =
            (bytes.len() <= size_of::<u128>()).then(|| (word_of(bytes), word_of(&vec![0xff; bytes.len()])));
        Self { bytes: bytes.into(), word }
    }

    /// Where it ends, if it is found at `at`.
    #[inline(always)]
    fn end_at(&self, window: &[u8], at: usize) -> Option<usize> {
        let is_there = match (self.word, window[at..].first_chunk()) {
            (Some((word, bits)), Some(&next)) => u128::from_le_bytes(next) & bits == word,
            _ => window[at..].starts_with(&self.bytes),
        };
        is_there.then_some(at + self.bytes.len())
    }
}

#[derive(Default)]
pub(super) struct RowTemplates {
    templates: Vec<RowTemplate>,
    values: Vec<Token>,
    /// Bounded, so that input that keeps changing its shape stops paying for new templates.
    learning_attempts: usize,
}

impl RowTemplates {
    pub fn wants_to_learn(&self, row: &str) -> bool {
        self.templates.len() < MAX_TEMPLATES
            && self.learning_attempts < 16 * MAX_TEMPLATES
            && row.len() < MAX_LINE_BYTES
    }

    /// Makes a template of a row. `values` are the parts that may differ between rows, and include `attribute_values`
    /// and `time`.
    pub fn learn(
        &mut self,
        row: &str,
        mut values: Vec<&Token>,
        schema: &Arc<Schema>,
        attribute_values: &[Option<Token>],
        time: Option<&Token>,
    ) {
        self.learning_attempts += 1;
        if row.contains(['\n', '\r']) || values.iter().any(|value| value.spelling == Spelling::Nested) {
            return;
        }
        // An attribute that takes the whole row is not one of its values.
        if !attribute_values.iter().flatten().all(|value| values.contains(&value)) {
            return;
        }
        values.sort_by_key(|value| value.range.start);
        let (mut gaps, mut start) = (Vec::new(), 0);
        for value in &values {
            let quote = usize::from(value.spelling != Spelling::Literal);
            gaps.push(Gap::new(&row.as_bytes()[start..value.range.start - quote]));
            start = value.range.end + quote;
        }
        gaps.push(Gap::new(&row.as_bytes()[start..]));
        let position = |token: Option<&Token>| values.iter().position(|&value| Some(value) == token);
        let attributes = attribute_values.iter().map(|value| position(value.as_ref())).collect();
        let template = RowTemplate { schema: schema.clone(), gaps, attributes, time: position(time) };
        if !self.templates.contains(&template) {
            self.templates.push(template);
        }
    }

    /// Takes the row that `window` starts with if it fits a template, and returns its length.
    pub fn take(&mut self, window: &[u8], rows: &mut Rows) -> Option<usize> {
        if self.templates.is_empty() {
            return None;
        }
        let line =
            str::from_utf8(&window[..memchr::memchr(b'\n', &window[..window.len().min(MAX_LINE_BYTES)])?])
                .ok()?;
        let values = &mut self.values;
        let (template, length) = self
            .templates
            .iter()
            .find_map(|template| Some((template, template.fit(window, line.as_bytes(), values)?)))?;
        let field = |at: Option<usize>| at.map(|at| values[at].field(line));
        let ts = rows.time(field(template.time)).ok()?;
        rows.push(&template.schema, ts, None, template.attributes.iter().map(|&at| field(at))).ok()?;
        Some(length)
    }
}

impl RowTemplate {
    /// The window starts with the line. No gap holds a line break, so none is found beyond it.
    fn fit(&self, window: &[u8], line: &[u8], values: &mut Vec<Token>) -> Option<usize> {
        values.clear();
        let mut at = self.gaps[0].end_at(window, 0)?;
        for gap in &self.gaps[1..] {
            let (value, end) = scalar_at(line, at)?;
            values.push(value);
            at = gap.end_at(window, end)?;
        }
        Some(at)
    }
}
