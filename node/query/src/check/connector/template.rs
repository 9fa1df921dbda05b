//! `{{attribute}}` in an element's value.

use dunlin_protocol::Schema;

use crate::connector::{Template, TemplatePart};
use crate::diagnostics::{Problem, Result};
use crate::syntax::ast::Element;

impl Element<'_> {
    /// Where a sink sends to may depend on the event. What a source reads cannot.
    pub(super) fn address(&self, text: &str, stream: &Schema, is_source: bool) -> Result<Template> {
        match is_source {
            true if text.contains("{{") => {
                Err(Problem::at(self.span, "only a sink's address can be a template"))
            }
            true => Ok(Template::of_text(text)),
            false => self.template(text, stream),
        }
    }

    /// Takes `text`, the value or a part of it, apart. Of a run of opening braces, the last two begin the place.
    pub(super) fn template(&self, mut text: &str, stream: &Schema) -> Result<Template> {
        let (names, mut parts) = (|| stream.attributes.iter().map(|attribute| &attribute.name), Vec::new());
        while let Some(start) = text.find("{{") {
            let inside = text[start..].trim_start_matches('{');
            let before = &text[..text.len() - inside.len() - 2];
            let (name, after) =
                inside.split_once("}}").ok_or_else(|| Problem::at(self.span, "a `{{` has no `}}`"))?;
            let Some(attribute) = names().find(|known| ***known == *name.trim()) else {
                let message = format!("stream {} has no attribute `{}`", stream.stream.name, name.trim());
                return Err(Problem::at(self.span, message).suggest(name.trim(), names().map(|name| &**name)));
            };
            parts.extend((!before.is_empty()).then(|| TemplatePart::Text(before.to_owned())));
            parts.push(TemplatePart::Attribute(attribute.clone()));
            text = after;
        }
        parts.extend((!text.is_empty()).then(|| TemplatePart::Text(text.to_owned())));
        Ok(Template { parts })
    }
}
