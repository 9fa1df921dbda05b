//! Text with places for an event's values, such as `alerts.{{symbol}}`.

use std::fmt;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template {
    pub parts: Vec<TemplatePart>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TemplatePart {
    Text(String),
    /// An attribute of the connector's stream.
    Attribute(Arc<str>),
}

impl Template {
    pub fn of_text(text: &str) -> Self {
        Self { parts: vec![TemplatePart::Text(text.to_owned())] }
    }

    /// Whether it is one attribute and nothing else. That then holds a whole address, and not a part of one.
    pub fn is_one_attribute(&self) -> bool {
        matches!(self.parts[..], [TemplatePart::Attribute(_)])
    }

    /// The same with other text between the attributes.
    pub fn map_text(&self, mut change: impl FnMut(&str) -> String) -> Self {
        let parts = self.parts.iter().map(|part| match part {
            TemplatePart::Text(text) => TemplatePart::Text(change(text)),
            attribute => attribute.clone(),
        });
        Self { parts: parts.collect() }
    }

    /// The text, if it is the same for every event.
    pub fn fixed(&self) -> Option<&str> {
        match &self.parts[..] {
            [] => Some(""),
            [TemplatePart::Text(text)] => Some(text),
            _ => None,
        }
    }

    /// The text with `x` in place of each value, which shows whether the rest of it is sound.
    pub fn example(&self) -> String {
        self.filled_with("x")
    }

    pub fn filled_with(&self, value: &str) -> String {
        let parts = self.parts.iter().map(|part| match part {
            TemplatePart::Text(text) => text,
            TemplatePart::Attribute(_) => value,
        });
        parts.collect()
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.parts.iter().try_for_each(|part| match part {
            TemplatePart::Text(text) => f.write_str(text),
            TemplatePart::Attribute(name) => write!(f, "{{{{{name}}}}}"),
        })
    }
}
