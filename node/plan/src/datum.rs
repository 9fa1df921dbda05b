//! The value that plans and the engine's state hold.
//!
//! Every variant holds one whole word, so that the compiler keeps a datum in two registers. Copying fields of
//! mixed sizes through memory stalls the processor. Short strings lie in the word, so they need no allocation
//! and no table of interned strings, which could only grow.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use dunlin_protocol::collection::{MAX_DEPTH, Spelling};
use dunlin_protocol::{Scalar, Type, Value};
use serde::{Deserialize, Serialize};

use super::Collection;
use super::word::{self, Word};

/// As a key, a float equals only a float of the same bits, as in Siddhi's groups and partitions.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Value", into = "Value")]
pub enum Datum {
    #[default]
    Null,
    Bool(Word<bool>),
    Int(Word<i32>),
    Long(i64),
    Float(Word<f32>),
    Double(Word<f64>),
    /// Every string that fits.
    Short(u64),
    Text(Arc<Box<str>>),
    Collection(Arc<Collection>),
}

impl Datum {
    pub const TRUE: Self = Self::bool(true);

    #[inline]
    pub const fn bool(value: bool) -> Self {
        Self::Bool(Word::of_bits(value as u64))
    }

    #[inline]
    pub const fn int(value: i32) -> Self {
        Self::Int(Word::of_bits(value as u64))
    }

    #[inline]
    pub const fn float(value: f32) -> Self {
        Self::Float(Word::of_bits(value.to_bits() as u64))
    }

    #[inline]
    pub const fn double(value: f64) -> Self {
        Self::Double(Word::of_bits(value.to_bits()))
    }

    /// `text`, if it needs no allocation.
    #[inline]
    pub fn short(text: &str) -> Option<Self> {
        word::pack(text.as_bytes()).map(Self::Short)
    }

    /// What it holds, unless that lies on the heap. Equal data have equal words.
    #[inline]
    pub fn word(&self) -> Option<u64> {
        Some(match *self {
            Datum::Null => 0,
            Datum::Bool(word) => word.bits(),
            Datum::Int(word) => word.bits(),
            Datum::Long(value) => value as u64,
            Datum::Float(word) => word.bits(),
            Datum::Double(word) => word.bits(),
            Datum::Short(word) => word,
            Datum::Text(_) | Datum::Collection(_) => return None,
        })
    }

    #[inline]
    pub fn is_null(&self) -> bool {
        matches!(self, Datum::Null)
    }

    #[inline]
    pub fn as_bool(&self) -> Option<bool> {
        if let Datum::Bool(flag) = self { Some(flag.get()) } else { None }
    }

    #[inline]
    pub fn is_true(&self) -> bool {
        self.as_bool() == Some(true)
    }

    #[inline]
    pub fn as_bytes(&self) -> Option<&[u8]> {
        match self {
            Datum::Short(packed) => Some(word::unpack(packed)),
            Datum::Text(text) => Some(text.as_bytes()),
            _ => None,
        }
    }

    #[inline]
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Datum::Text(text) => Some(text),
            _ => str::from_utf8(self.as_bytes()?).ok(),
        }
    }

    #[inline]
    pub fn as_i64(&self) -> Option<i64> {
        match *self {
            Datum::Int(value) => Some(value.get().into()),
            Datum::Long(value) => Some(value),
            _ => None,
        }
    }

    #[inline]
    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Datum::Double(value) => Some(value.get()),
            _ => self.as_widened(),
        }
    }

    #[inline]
    fn as_widened(&self) -> Option<f64> {
        if let Datum::Float(value) = self {
            Some(value.get().into())
        } else {
            self.as_i64().map(|whole| whole as f64)
        }
    }

    /// A number as another numeric type, by Java's rules. Anything else gives null.
    #[inline]
    pub fn to_number(&self, ty: Type) -> Datum {
        let converted = match (ty, self.as_i64()) {
            (Type::Int, Some(whole)) => Some(Datum::int(whole as i32)),
            (Type::Long, Some(whole)) => Some(Datum::Long(whole)),
            (Type::Float, Some(whole)) => Some(Datum::float(whole as f32)),
            (Type::Int, None) => self.as_f64().map(|value| Datum::int(value as i32)),
            (Type::Long, None) => self.as_f64().map(|value| Datum::Long(value as i64)),
            (Type::Float, None) => self.as_f64().map(|value| Datum::float(value as f32)),
            _ => self.as_f64().map(Datum::double),
        };
        converted.unwrap_or_default()
    }

    /// `None` for null.
    pub fn ty(&self) -> Option<Type> {
        Some(match self {
            Datum::Null => return None,
            Datum::Bool(_) => Type::Bool,
            Datum::Int(_) => Type::Int,
            Datum::Long(_) => Type::Long,
            Datum::Float(_) => Type::Float,
            Datum::Double(_) => Type::Double,
            Datum::Short(_) | Datum::Text(_) => Type::String,
            Datum::Collection(_) => Type::Object,
        })
    }

    /// The memory that it holds, itself included.
    #[inline]
    pub fn size_bytes(&self) -> usize {
        match self {
            Datum::Text(text) => 48 + text.len(),
            Datum::Collection(collection) => collection.size_bytes(),
            _ => 16,
        }
    }

    /// The text that Java's `toString` gives, but a list or a map gives its JSON.
    pub fn to_text(&self) -> Cow<'_, str> {
        Cow::Owned(match self {
            Datum::Short(_) | Datum::Text(_) => return self.as_str().unwrap_or_default().into(),
            Datum::Null => return "null".into(),
            Datum::Bool(value) => value.get().to_string(),
            Datum::Int(value) => value.get().to_string(),
            Datum::Long(value) => value.to_string(),
            Datum::Float(value) => float_text(value.get()),
            Datum::Double(value) => float_text(value.get()),
            Datum::Collection(_) => match self.as_set() {
                Some(set) => format!("[{}]", set.iter().map(Datum::to_text).collect::<Vec<_>>().join(", ")),
                None => self.to_json(),
            },
        })
    }
}

fn float_text<F: Copy + Into<f64> + std::fmt::Display + std::fmt::UpperExp>(value: F) -> String {
    let with_point =
        |digits: &str| if digits.contains('.') { digits.to_owned() } else { format!("{digits}.0") };
    let magnitude = value.into().abs();
    if !magnitude.is_finite() {
        value.to_string().replace("inf", "Infinity")
    } else if magnitude == 0.0 || (1e-3..1e7).contains(&magnitude) {
        with_point(&value.to_string())
    } else {
        let scientific = format!("{value:E}");
        let (digits, exponent) = scientific.split_once('E').unwrap_or((&scientific, "0"));
        format!("{}E{exponent}", with_point(digits))
    }
}

impl PartialEq for Datum {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        match (self.word(), other.word()) {
            (None, None) => self.cmp(other).is_eq(),
            (left, right) => left == right && std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }
}

impl Eq for Datum {}

/// A total order: by type, with null first, then by value.
impl Ord for Datum {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Datum::Bool(left), Datum::Bool(right)) => left.get().cmp(&right.get()),
            (Datum::Int(left), Datum::Int(right)) => left.get().cmp(&right.get()),
            (Datum::Long(left), Datum::Long(right)) => left.cmp(right),
            (Datum::Float(left), Datum::Float(right)) => left.get().total_cmp(&right.get()),
            (Datum::Double(left), Datum::Double(right)) => left.get().total_cmp(&right.get()),
            (Datum::Collection(left), Datum::Collection(right)) => left.content().cmp(&right.content()),
            _ => (self.ty(), self.as_bytes()).cmp(&(other.ty(), other.as_bytes())),
        }
    }
}

impl PartialOrd for Datum {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for Datum {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Datum::Text(text) => text.hash(state),
            Datum::Collection(collection) => collection.content().hash(state),
            _ => state.write_u64(self.word().unwrap_or(0)),
        }
    }
}

impl From<&str> for Datum {
    #[inline]
    fn from(text: &str) -> Self {
        Datum::short(text).unwrap_or_else(|| Datum::Text(Arc::new(text.into())))
    }
}

impl From<Value> for Datum {
    fn from(value: Value) -> Self {
        match value {
            Value::Null => Datum::Null,
            Value::Bool(value) => Datum::bool(value),
            Value::Int(value) => Datum::int(value),
            Value::Long(value) => Datum::Long(value),
            Value::Float(value) => Datum::float(value),
            Value::Double(value) => Datum::double(value),
            Value::String(text) => Datum::from(&*text),
            Value::Set(ref members) => match value.tokens() {
                // A set adds a level to a list that is as deep as can be.
                Some(mut tokens) => Datum::read(&mut tokens, MAX_DEPTH + 1).unwrap_or_default(),
                None => Datum::set_of(members.iter().map(|member| Value::from(member.clone()).into())),
            },
        }
    }
}

impl From<Datum> for Value {
    fn from(datum: Datum) -> Self {
        (&datum).into()
    }
}

impl From<&Datum> for Value {
    fn from(datum: &Datum) -> Self {
        let scalar = |datum: &Datum| match *datum {
            Datum::Bool(value) => Scalar::Bool(value.get()),
            Datum::Int(value) => Scalar::Int(value.get()),
            Datum::Long(value) => Scalar::Long(value),
            Datum::Float(value) => Scalar::Float(value.get()),
            Datum::Double(value) => Scalar::Double(value.get()),
            _ => datum.as_str().map_or(Scalar::Null, |text| Scalar::String(text.into())),
        };
        match (datum.as_collection(), datum.as_set()) {
            (_, Some(set)) if set.iter().all(|it| it.as_collection().is_none()) => {
                Value::Set(set.iter().map(scalar).collect())
            }
            (Some(collection), _) => {
                let mut spelling = Spelling::default();
                collection.spell(&mut spelling);
                spelling.finish()
            }
            (None, _) => scalar(datum).into(),
        }
    }
}

const _: () = assert!(size_of::<Datum>() == 16);
