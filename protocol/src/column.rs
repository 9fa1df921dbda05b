//! One attribute of many rows.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Scalar, Type, Value};

/// The strings of a column, end to end in one allocation. Entries need not be distinct.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Dictionary {
    text: String,
    #[serde(with = "crate::packed")]
    ends: Vec<u32>,
}

impl Dictionary {
    /// Adds an entry and returns its code. Callers bound a batch far below 4 GiB of text.
    pub fn push(&mut self, entry: &str) -> u32 {
        self.text.push_str(entry);
        self.ends.push(self.text.len() as u32);
        self.ends.len() as u32 - 1
    }

    /// The entry with this code. Panics if there is none.
    #[inline]
    pub fn get(&self, code: u32) -> &str {
        let code = code as usize;
        let start = if code == 0 { 0 } else { self.ends[code - 1] };
        &self.text[start as usize..self.ends[code] as usize]
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// The length of all entries together.
    pub fn text_bytes(&self) -> usize {
        self.text.len()
    }

    fn is_sound(&self) -> bool {
        self.ends.is_sorted() && self.ends.iter().all(|&end| self.text.is_char_boundary(end as usize))
    }
}

/// A column's values. A null row holds a placeholder (for strings, any valid code).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Values {
    /// Left out by routing, because the receiver does not use it.
    Absent,
    /// Of a `bool` attribute.
    Bool(Vec<bool>),
    /// Of an `int` attribute.
    Int(#[serde(with = "crate::packed")] Vec<i32>),
    /// Of a `long` attribute.
    Long(#[serde(with = "crate::packed")] Vec<i64>),
    /// Of a `float` attribute.
    Float(#[serde(with = "crate::packed")] Vec<f32>),
    /// Of a `double` attribute.
    Double(#[serde(with = "crate::packed")] Vec<f64>),
    /// Of a `string` attribute.
    String {
        /// For each row, its entry in `dictionary`.
        #[serde(with = "crate::packed")]
        codes: Vec<u32>,
        /// The strings that the codes stand for.
        dictionary: Arc<Dictionary>,
    },
    /// Of an `object` attribute, whose rows may differ in type.
    Object(Vec<Value>),
}

/// One attribute of all rows of a batch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    /// One a row.
    pub values: Values,
    /// One flag a row, or empty when no row is null.
    pub nulls: Vec<bool>,
}

impl Column {
    /// A column that was left out. It fits any type and any number of rows.
    pub const ABSENT: Self = Self { values: Values::Absent, nulls: Vec::new() };

    /// Whether the row is flagged as null.
    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.get(row).is_some_and(|&null| null)
    }

    /// The value of one row. An absent column reads as null.
    pub fn value(&self, row: usize) -> Value {
        if self.is_null(row) {
            return Value::Null;
        }
        match &self.values {
            Values::Absent => Value::Null,
            Values::Bool(values) => Value::Bool(values[row]),
            Values::Int(values) => Value::Int(values[row]),
            Values::Long(values) => Value::Long(values[row]),
            Values::Float(values) => Value::Float(values[row]),
            Values::Double(values) => Value::Double(values[row]),
            Values::String { codes, dictionary } => dictionary.get(codes[row]).into(),
            Values::Object(values) => values[row].clone(),
        }
    }

    /// The given rows, with only the strings that they use.
    pub fn take(&self, rows: &[u32]) -> Self {
        fn pick<T: Clone>(values: &[T], rows: &[u32]) -> Vec<T> {
            rows.iter().map(|&row| values[row as usize].clone()).collect()
        }
        let values = match &self.values {
            Values::Absent => Values::Absent,
            Values::Bool(values) => Values::Bool(pick(values, rows)),
            Values::Int(values) => Values::Int(pick(values, rows)),
            Values::Long(values) => Values::Long(pick(values, rows)),
            Values::Float(values) => Values::Float(pick(values, rows)),
            Values::Double(values) => Values::Double(pick(values, rows)),
            Values::Object(values) => Values::Object(pick(values, rows)),
            Values::String { codes, dictionary } => {
                let mut used = Dictionary::default();
                let mut recoded = vec![None; dictionary.len()];
                let mut codes = pick(codes, rows);
                for code in &mut codes {
                    *code = *recoded[*code as usize].get_or_insert_with(|| used.push(dictionary.get(*code)));
                }
                Values::String { codes, dictionary: Arc::new(used) }
            }
        };
        Self { values, nulls: if self.nulls.is_empty() { Vec::new() } else { pick(&self.nulls, rows) } }
    }

    /// Roughly the memory that the column holds, for bounding queues.
    pub fn size_bytes(&self) -> usize {
        let object_bytes = |value: &Value| match value {
            Value::String(text) => 24 + text.len(),
            Value::Set(members) => {
                let text = |member: &Scalar| if let Scalar::String(text) = member { text.len() } else { 0 };
                24 + members.iter().map(|member| 32 + text(member)).sum::<usize>()
            }
            _ => 24,
        };
        self.nulls.len()
            + match &self.values {
                Values::Absent => 0,
                Values::Bool(values) => values.len(),
                Values::Int(values) => 4 * values.len(),
                Values::Float(values) => 4 * values.len(),
                Values::Long(values) => 8 * values.len(),
                Values::Double(values) => 8 * values.len(),
                Values::String { codes, dictionary } => {
                    4 * (codes.len() + dictionary.len()) + dictionary.text_bytes()
                }
                Values::Object(values) => values.iter().map(object_bytes).sum(),
            }
    }

    pub(crate) fn holds(&self, ty: Type, rows: usize) -> bool {
        let length = match (&self.values, ty) {
            (Values::Absent, _) => rows,
            (Values::Bool(values), Type::Bool) => values.len(),
            (Values::Int(values), Type::Int) => values.len(),
            (Values::Long(values), Type::Long) => values.len(),
            (Values::Float(values), Type::Float) => values.len(),
            (Values::Double(values), Type::Double) => values.len(),
            (Values::Object(values), Type::Object) => values.len(),
            (Values::String { codes, dictionary }, Type::String)
                if dictionary.is_sound() && codes.iter().all(|&code| (code as usize) < dictionary.len()) =>
            {
                codes.len()
            }
            _ => return false,
        };
        length == rows && (self.nulls.is_empty() || self.nulls.len() == rows)
    }
}
