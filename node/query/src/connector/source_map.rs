//! What the `@map` of a source says: how messages become events.

use std::sync::Arc;

use dunlin_plan::library::Groups;

use super::{Path, SchemaFormat, XPath};

#[derive(Clone, Debug, Default)]
pub struct SourceMap {
    pub format: SourceFormat,
    pub time: Option<Selector>,
    pub time_format: Option<String>,
    pub zone: Option<String>,
    pub year: Option<String>,
    pub encoding: Option<String>,
    pub delimiter: Option<String>,
    pub decimal_comma: bool,
    /// Whether a message that lacks an attribute is a fault. If this is none, JSON may lack keys, and CSV no field.
    pub fails_on_missing: Option<bool>,
    /// Attributes, and what gives them. Only JSON and CSV leave some out here, which they find by name.
    pub attributes: Vec<(Arc<str>, Selector)>,
}

#[derive(Clone, Debug)]
pub enum SourceFormat {
    Json {
        /// Where the events are, if they are not at the top.
        enclosing: Option<Path>,
    },
    Csv {
        has_header: bool,
    },
    Text {
        regexes: Vec<Groups>,
        /// The line between the events of one message.
        separator: Option<String>,
    },
    Xml {
        /// The elements whose children are events.
        enclosing: Option<XPath>,
        /// No path is given, so the children of a root `<events>` are events.
        is_default: bool,
    },
    Schema(SchemaFormat),
}

/// Where a value is found.
#[derive(Clone, Debug, PartialEq)]
pub enum Selector {
    /// A key, a column's name, or a way through nested values.
    Path(Path),
    /// Counted from 0.
    Column(usize),
    /// `regex` is a position in the format's list.
    Group {
        regex: usize,
        group: usize,
    },
    XPath(XPath),
    /// Not in the message, but with it: `trp:`.
    Property(Property),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Property {
    /// The topic, the subject, the file's path, or the sender.
    Origin,
    /// The last step of the file's path.
    FileName,
    Partition,
    Offset,
    /// The time that the broker has for the message.
    Time,
    /// The time at which the source read it.
    ReadTime,
    Key,
    Header(String),
}

impl Default for SourceFormat {
    fn default() -> Self {
        Self::Json { enclosing: None }
    }
}

impl SourceFormat {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Json { .. } => "JSON",
            Self::Csv { .. } => "CSV",
            Self::Text { .. } => "text",
            Self::Xml { .. } => "XML",
            Self::Schema(format) => format.name(),
        }
    }
}

impl SourceMap {
    pub fn selector(&self, attribute: &str) -> Option<&Selector> {
        self.attributes.iter().find(|(name, _)| **name == *attribute).map(|(_, selector)| selector)
    }

    /// The property that gives the attribute, if the message itself does not.
    pub fn property(&self, attribute: &str) -> Option<&Property> {
        self.selector(attribute).and_then(Selector::property)
    }

    pub fn properties(&self) -> impl Iterator<Item = &Property> {
        self.attributes.iter().filter_map(|(_, selector)| selector.property())
    }

    pub fn numbers_columns(&self) -> bool {
        self.attributes.iter().any(|(_, selector)| matches!(selector, Selector::Column(_)))
    }
}

impl Selector {
    pub fn property(&self) -> Option<&Property> {
        if let Self::Property(property) = self { Some(property) } else { None }
    }
}
