//! How a sink's events become messages.

use std::sync::Arc;

use super::{SchemaFormat, Template};

#[derive(Clone, Debug, Default)]
pub struct SinkMap {
    pub body: Body,
    /// The values of a webhook's may name secrets.
    pub headers: Vec<(Arc<str>, Template)>,
    /// For Avro and Protobuf. The body is then JSON, which is converted on its way out.
    pub schema: Option<SinkSchema>,
}

#[derive(Clone, Debug)]
pub struct SinkSchema {
    pub format: SchemaFormat,
    /// Without one, each attribute fills the field of its name.
    pub has_payload: bool,
}

#[derive(Clone, Debug, Default)]
pub enum Body {
    /// A line of `dunlin tail`, with the id.
    #[default]
    Json,
    Csv {
        has_header: bool,
        delimiter: char,
        /// The attributes, in the order of their columns.
        columns: Vec<Arc<str>>,
    },
    /// Each attribute of the template comes with the way that it is written.
    Payload { syntax: Syntax, template: Template, escapes: Vec<Escape> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    Json,
    Xml,
    Text,
}

/// How a value is written, so that it stays a value where it stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Escape {
    JsonValue,
    InJsonString,
    Xml,
    /// An element with the attribute's name, which says `xsi:nil` for null.
    XmlElement,
    /// In a form, as browsers send them.
    Percent,
    /// Line breaks and other control characters are spelled out.
    InLine,
    Nothing,
}

impl SinkMap {
    pub fn format_name(&self) -> &'static str {
        match self.body {
            _ if let Some(schema) = &self.schema => schema.format.name(),
            Body::Json | Body::Payload { syntax: Syntax::Json, .. } => "JSON",
            Body::Csv { .. } => "CSV",
            Body::Payload { syntax: Syntax::Xml, .. } => "XML",
            Body::Payload { syntax: Syntax::Text, .. } => "text",
        }
    }

    pub fn header(&self, name: &str) -> Option<&Template> {
        self.headers.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }
}
