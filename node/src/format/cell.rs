//! Turns one field into a value of its attribute's type: exactly, or not at all.

use std::borrow::Cow;
use std::str::FromStr;

use dunlin_plan::Datum;
use dunlin_protocol::{Cell, Type, Value};

use super::number::{DecimalMark, normalized};
use super::quote;

/// Up to here, a double holds every whole number.
const MAX_EXACT_WHOLE: f64 = (1u64 << 53) as f64;

/// What stands for a missing number or truth value. In a string, it is text.
const MISSING: [&str; 10] = ["", "null", "na", "n/a", "#n/a", "<na>", "\\n", "-", "none", "nil"];

/// How a field was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Spelling {
    /// A JSON number, `true`, `false` or `null`.
    Literal,
    /// A table's field without quotes.
    Bare,
    /// The inside of quotes.
    Quoted,
    /// The inside of a JSON string that has escapes.
    Escaped,
    /// A JSON object or array.
    Nested,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Field<'a> {
    pub text: &'a str,
    pub spelling: Spelling,
}

impl<'a> Field<'a> {
    pub fn is_null(self) -> bool {
        match self.spelling {
            Spelling::Literal => self.text == "null",
            Spelling::Bare => self.text.is_empty(),
            _ => false,
        }
    }

    pub fn to_cell(self, ty: Type, mark: DecimalMark) -> Result<Cell<'a>, String> {
        if self.is_null() {
            return Ok(Value::Null.into());
        }
        match (ty, self.spelling) {
            (Type::String | Type::Object, Spelling::Escaped) => {
                Ok(Value::from(&*unescape(self.text)?).into())
            }
            (Type::String, Spelling::Literal) => literal(self.text).map(|_| Cell::Text(self.text)),
            (Type::Object, Spelling::Literal) => literal(self.text).map(Cell::from),
            (Type::Object, Spelling::Nested) => match Datum::from_json(self.text) {
                Ok(nested) => Ok(Value::from(nested).into()),
                Err(cause) => Err(format!("{} cannot be read: {cause}", quote(self.text))),
            },
            (Type::Object, _) | (Type::String, Spelling::Bare | Spelling::Quoted | Spelling::Nested) => {
                Ok(Cell::Text(self.text))
            }
            (_, Spelling::Nested) => {
                Err(format!("expected {ty}, found {}; --column takes a path into it", quote(self.text)))
            }
            (_, Spelling::Literal) => plain(self.text, ty).map(Cell::from),
            (_, Spelling::Escaped) => typed(unescape(self.text)?.trim(), ty, mark).map(Cell::from),
            (_, _) => typed(self.text.trim(), ty, mark).map(Cell::from),
        }
    }
}

/// Converts text that is not part of a row, as it would be converted in quotes.
pub fn cell_of_text(text: &str, ty: Type) -> Result<Cell<'_>, String> {
    Field { text, spelling: Spelling::Quoted }.to_cell(ty, DecimalMark::Assumed)
}

pub(super) fn decoded(field: Field<'_>) -> Result<Cow<'_, str>, String> {
    if field.spelling == Spelling::Escaped {
        unescape(field.text).map(Cow::Owned)
    } else {
        Ok(field.text.into())
    }
}

fn unescape(text: &str) -> Result<String, String> {
    serde_json::from_str(&format!("\"{text}\"")).map_err(|_| format!("{} has a broken escape", quote(text)))
}

fn literal(text: &str) -> Result<Value, String> {
    let value = text.parse().map(Value::Long).or_else(|_| text.parse().map(Value::Bool));
    value.or_else(|_| plain(text, Type::Double)).map_err(|_| format!("{} needs quotes", quote(text)))
}

/// A number or a truth value as people and their tools write it.
fn typed(text: &str, ty: Type, mark: DecimalMark) -> Result<Value, String> {
    let is_any = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    let is_whole = matches!(ty, Type::Int | Type::Long);
    match ty {
        _ if is_any(&MISSING) || is_whole && is_any(&["nan"]) => Ok(Value::Null),
        Type::Bool if is_any(&["yes", "y", "t", "on"]) => Ok(Value::Bool(true)),
        Type::Bool if is_any(&["no", "n", "f", "off"]) => Ok(Value::Bool(false)),
        Type::Bool => plain(text, ty),
        _ => plain(&normalized(text, mark, is_whole)?, ty),
    }
}

fn plain(text: &str, ty: Type) -> Result<Value, String> {
    let value = match ty {
        Type::Int => whole(text).and_then(|n| i32::try_from(n).map_err(|_| Fault::Range)).map(Value::Int),
        Type::Long => whole(text).map(Value::Long),
        Type::Float => real(text).map(Value::Float),
        Type::Double => real(text).map(Value::Double),
        Type::Bool if text == "1" || text.eq_ignore_ascii_case("true") => Ok(Value::Bool(true)),
        Type::Bool if text == "0" || text.eq_ignore_ascii_case("false") => Ok(Value::Bool(false)),
        _ => Err(Fault::Syntax),
    };
    value.map_err(|fault| match fault {
        Fault::Syntax => format!("expected {ty}, found {}", quote(text)),
        Fault::Fraction => format!("expected {ty}, found {}, which is not a whole number", quote(text)),
        Fault::Range => format!("{} is out of range for {ty}", quote(text)),
    })
}

enum Fault {
    Syntax,
    Fraction,
    Range,
}

/// Also takes `12.0` and `1e3`, as tools without integers write them.
fn whole(text: &str) -> Result<i64, Fault> {
    text.parse().or_else(|_| match real::<f64>(text)? {
        number if number.abs() >= MAX_EXACT_WHOLE => Err(Fault::Range),
        number if number.fract() != 0.0 => Err(Fault::Fraction),
        number => Ok(number as i64),
    })
}

fn real<T: FromStr + Into<f64> + Copy>(text: &str) -> Result<T, Fault> {
    let number: T = text.parse().map_err(|_| Fault::Syntax)?;
    let overflowed = number.into().is_infinite() && text.ends_with(|c: char| c.is_ascii_digit() || c == '.');
    if overflowed { Err(Fault::Range) } else { Ok(number) }
}
