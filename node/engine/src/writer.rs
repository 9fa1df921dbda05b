//! Builds one column of results.

use std::sync::Arc;

use dunlin_plan::Datum;
use dunlin_protocol::{Column, Dictionary, Type, Values};
use hashbrown::HashMap;
use xxhash_rust::xxh3::xxh3_128;

use crate::eval::LONG_TEXT_BYTES;
use crate::slice::StreamRows;

pub(crate) struct ColumnWriter {
    column: Column,
    len: usize,
    /// The dictionary of a column of strings, unless that of the input serves. It is not yet behind an `Arc`, which
    /// would cost an atomic operation for each string.
    texts: Option<Texts>,
}

/// Holds each long text once, since one event may put the same into very many results.
struct Texts {
    dictionary: Dictionary,
    codes_by_hash: HashMap<u128, u32>,
}

impl Texts {
    fn after(dictionary: &Dictionary) -> Self {
        Self { dictionary: dictionary.clone(), codes_by_hash: HashMap::new() }
    }

    #[inline]
    fn push(&mut self, text: &str) -> u32 {
        if text.len() < LONG_TEXT_BYTES {
            return self.dictionary.push(text);
        }
        let code = self.codes_by_hash.entry(xxh3_128(text.as_bytes()));
        *code.or_insert_with(|| self.dictionary.push(text))
    }
}

impl ColumnWriter {
    pub fn new(ty: Type, capacity: usize) -> Self {
        let values = match ty {
            Type::Bool => Values::Bool(Vec::with_capacity(capacity)),
            Type::Int => Values::Int(Vec::with_capacity(capacity)),
            Type::Long => Values::Long(Vec::with_capacity(capacity)),
            Type::Float => Values::Float(Vec::with_capacity(capacity)),
            Type::Double => Values::Double(Vec::with_capacity(capacity)),
            Type::String => {
                Values::String { codes: Vec::with_capacity(capacity), dictionary: Arc::default() }
            }
            Type::Object => Values::Object(Vec::new()),
        };
        Self { column: Column { values, nulls: Vec::new() }, len: 0, texts: None }
    }

    #[inline(always)]
    pub fn push(&mut self, datum: &Datum) {
        match (&mut self.column.values, datum) {
            (Values::Double(values), &Datum::Double(value)) => values.push(value.get()),
            (Values::Int(values), &Datum::Int(value)) => values.push(value.get()),
            (Values::Long(values), &Datum::Long(value)) => values.push(value),
            _ => self.push_other(datum),
        }
        self.len += 1;
    }

    fn push_other(&mut self, datum: &Datum) {
        if let (Values::String { codes, .. }, Some(texts), Some(text)) =
            (&mut self.column.values, &mut self.texts, datum.as_str())
        {
            return codes.push(texts.push(text));
        }
        let is_fit = match &self.column.values {
            Values::Bool(_) => datum.ty() == Some(Type::Bool),
            Values::Float(_) => datum.ty() == Some(Type::Float),
            Values::String { .. } => datum.ty() == Some(Type::String),
            Values::Object(_) => !datum.is_null(),
            _ => false,
        };
        if !is_fit {
            self.column.nulls.resize(self.len, false);
            self.column.nulls.push(true);
        }
        match &mut self.column.values {
            Values::Absent => {}
            Values::Bool(values) => values.push(datum.is_true()),
            Values::Int(values) => values.push(0),
            Values::Long(values) => values.push(0),
            Values::Float(values) => {
                values.push(if let Datum::Float(value) = datum { value.get() } else { 0.0 })
            }
            Values::Double(values) => values.push(0.0),
            Values::String { codes, dictionary } => {
                let texts = self.texts.get_or_insert_with(|| Texts::after(dictionary));
                codes.push(texts.push(datum.as_str().unwrap_or_default()));
            }
            Values::Object(values) => values.push(datum.into()),
        }
    }

    /// Appends some rows of an input column of the same type.
    pub fn gather(&mut self, part: &StreamRows<'_>, column: u16, rows: &[u16]) {
        let source = part.column(column);
        let first = part.first;
        match (&mut self.column.values, &source.values) {
            (Values::Bool(to), Values::Bool(from)) => gather(to, &from[first..], rows),
            (Values::Int(to), Values::Int(from)) => gather(to, &from[first..], rows),
            (Values::Long(to), Values::Long(from)) => gather(to, &from[first..], rows),
            (Values::Float(to), Values::Float(from)) => gather(to, &from[first..], rows),
            (Values::Double(to), Values::Double(from)) => gather(to, &from[first..], rows),
            (Values::String { codes, dictionary }, Values::String { codes: from, dictionary: theirs }) => {
                // The input's dictionary serves as it is, unless most of it would be dead weight.
                if codes.is_empty() && theirs.len() <= rows.len() {
                    *dictionary = theirs.clone();
                }
                if Arc::ptr_eq(dictionary, theirs) {
                    gather(codes, &from[first..], rows);
                } else {
                    let ours = self.texts.get_or_insert_with(|| Texts::after(dictionary));
                    codes.extend(
                        rows.iter().map(|&row| ours.push(theirs.get(from[first + usize::from(row)]))),
                    );
                }
            }
            _ => return rows.iter().for_each(|&row| self.push(&part.datum(column, row.into()))),
        }
        if !source.nulls.is_empty() {
            self.column.nulls.resize(self.len, false);
            gather(&mut self.column.nulls, &source.nulls[first..], rows);
        }
        self.len += rows.len();
    }

    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn text_bytes(&self) -> usize {
        self.texts.as_ref().map_or(0, |texts| texts.dictionary.text_bytes())
    }

    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
        self.column.nulls.truncate(len);
        match &mut self.column.values {
            Values::Absent => {}
            Values::Bool(values) => values.truncate(len),
            Values::Int(values) => values.truncate(len),
            Values::Long(values) => values.truncate(len),
            Values::Float(values) => values.truncate(len),
            Values::Double(values) => values.truncate(len),
            Values::String { codes, .. } => codes.truncate(len),
            Values::Object(values) => values.truncate(len),
        }
    }

    pub fn finish(mut self) -> Column {
        if !self.column.nulls.is_empty() {
            self.column.nulls.resize(self.len, false);
        }
        if let (Values::String { dictionary, .. }, Some(texts)) = (&mut self.column.values, self.texts) {
            *dictionary = Arc::new(texts.dictionary);
        }
        self.column
    }
}

pub(crate) fn gather<T: Copy>(to: &mut Vec<T>, from: &[T], rows: &[u16]) {
    to.extend(rows.iter().map(|&row| from[usize::from(row)]));
}
