//! The names and shapes of streams.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Home;

/// The type of an attribute, as SiddhiQL spells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Type {
    /// `bool`
    Bool,
    /// `int`, of 32 bits.
    Int,
    /// `long`, of 64 bits.
    Long,
    /// `float`, of 32 bits.
    Float,
    /// `double`, of 64 bits.
    Double,
    /// `string`
    String,
    /// `object`, which holds any value.
    Object,
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Type::Bool => "bool",
            Type::Int => "int",
            Type::Long => "long",
            Type::Float => "float",
            Type::Double => "double",
            Type::String => "string",
            Type::Object => "object",
        })
    }
}

/// One named and typed column of a stream.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Attribute {
    /// As the definition spells it.
    pub name: Arc<str>,
    /// The type of its values.
    pub ty: Type,
}

/// A defined stream is cluster-wide. One that is only implied by `insert into` belongs to its app.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StreamName {
    /// The app that it belongs to, or `None` if it is cluster-wide.
    pub app: Option<Arc<str>>,
    /// Its name, without the app's.
    pub name: Arc<str>,
}

impl StreamName {
    /// The name of a cluster-wide stream.
    pub fn shared(name: &str) -> Self {
        Self { app: None, name: name.into() }
    }

    /// The name of a stream that belongs to an app.
    pub fn of_app(app: &str, name: &str) -> Self {
        Self { app: Some(app.into()), name: name.into() }
    }
}

impl fmt::Display for StreamName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.app {
            Some(app) => write!(f, "{app}/{}", self.name),
            None => f.write_str(&self.name),
        }
    }
}

/// A stream with its attributes. Every batch carries one, so no row is read under another.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Schema {
    /// The stream's name.
    pub stream: StreamName,
    /// In the order of the definition.
    pub attributes: Vec<Attribute>,
    /// None is the feed `main`.
    pub home: Option<Arc<Home>>,
}

impl Schema {
    /// A stream on the feed `main`, from the names and types of its attributes.
    pub fn new(stream: StreamName, attributes: &[(&str, Type)]) -> Self {
        let attributes = attributes.iter().map(|&(name, ty)| Attribute { name: name.into(), ty }).collect();
        Self::of(stream, attributes)
    }

    /// A stream on the feed `main`.
    pub fn of(stream: StreamName, attributes: Vec<Attribute>) -> Self {
        Self { stream, attributes, home: None }
    }

    /// The statement that defines it.
    pub fn definition(&self) -> String {
        let Some(home) = &self.home else { return format!("define stream {self}") };
        let spread = home.spread.and_then(|spread| {
            let key = &self.attributes.get(usize::from(spread.key_column))?.name;
            Some(format!(", key='{key}', shards='{}'", spread.feeds))
        });
        format!("@feed('{}'{}) define stream {self}", home.feed, spread.unwrap_or_default())
    }

    /// The column of the attribute with this name.
    pub fn position(&self, attribute: &str) -> Option<usize> {
        self.attributes.iter().position(|candidate| &*candidate.name == attribute)
    }
}

impl fmt::Display for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let attributes: Vec<_> = self.attributes.iter().map(|a| format!("{} {}", a.name, a.ty)).collect();
        write!(f, "{} ({})", self.stream, attributes.join(", "))
    }
}

/// Some columns of a stream. The 64th and all later ones share a bit, which errs on the side of more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ColumnSet(u64);

impl ColumnSet {
    /// No column.
    pub const NONE: Self = Self(0);
    /// Every column.
    pub const ALL: Self = Self(u64::MAX);

    /// This set and one more column.
    pub fn with(self, column: usize) -> Self {
        Self(self.0 | 1 << column.min(63))
    }

    /// Whether the column is in the set.
    pub fn contains(self, column: usize) -> bool {
        self.with(column) == self
    }

    /// The columns that are in either set.
    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// Whether every column of `other` is in this set.
    pub fn covers(self, other: Self) -> bool {
        self.union(other) == self
    }
}
