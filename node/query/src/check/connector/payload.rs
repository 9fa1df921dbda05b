//! `@payload`: finds out where in the JSON or XML each value stands, and so how it must be escaped.

use dunlin_protocol::Schema;

use crate::connector::{Body, Escape, Syntax, Template, TemplatePart};
use crate::diagnostics::{Problem, Result};
use crate::syntax::ast::Element;

/// With `is_one_line`, no value and no layout of JSON may break the line.
pub(super) fn payload(
    given: &Element<'_>,
    syntax: Syntax,
    stream: &Schema,
    is_one_line: bool,
) -> Result<Body> {
    // In text, Siddhi takes three braces for a value that is not escaped, which is how two are taken here.
    let text = match syntax {
        Syntax::Text => without_third_braces(given.value, stream),
        _ => given.value.trim().to_owned(),
    };
    let mut template = given.template(&text, stream)?;
    let escapes = match syntax {
        Syntax::Json => in_json(&template),
        Syntax::Xml => in_xml(&template),
        Syntax::Text => {
            Ok(vec![if is_one_line { Escape::InLine } else { Escape::Nothing }; places(&template)])
        }
    };
    if is_one_line && syntax == Syntax::Json {
        template = template.map_text(|text| text.replace(['\r', '\n'], " "));
    }
    Ok(Body::Payload { syntax, template, escapes: escapes.map_err(|cause| Problem::at(given.span, cause))? })
}

fn without_third_braces(text: &str, stream: &Schema) -> String {
    let places = stream.attributes.iter().map(|attribute| ["{{", &attribute.name, "}}"].concat());
    places.fold(text.to_owned(), |text, place| text.replace(&["{", &place, "}"].concat(), &place))
}

fn places(template: &Template) -> usize {
    template.parts.iter().filter(|part| matches!(part, TemplatePart::Attribute(_))).count()
}

fn in_json(template: &Template) -> std::result::Result<Vec<Escape>, String> {
    let (mut escapes, mut example, mut is_in_string, mut is_escaped) =
        (Vec::new(), String::new(), false, false);
    for part in &template.parts {
        let TemplatePart::Text(text) = part else {
            escapes.push(if is_in_string { Escape::InJsonString } else { Escape::JsonValue });
            example.push_str(if is_in_string { "x" } else { "null" });
            continue;
        };
        for character in text.chars() {
            is_in_string ^= character == '"' && !is_escaped;
            is_escaped = character == '\\' && !is_escaped;
        }
        example.push_str(text);
    }
    match serde_json::from_str::<serde::de::IgnoredAny>(&example) {
        Ok(_) => Ok(escapes),
        Err(error) => Err(format!("this `@payload` is not JSON: {error}; for other text, say type='text'")),
    }
}

/// A value may stand between tags, or in the quotes of an attribute.
fn in_xml(template: &Template) -> std::result::Result<Vec<Escape>, String> {
    const MARKUP: [(&str, &str); 4] = [("<!--", "-->"), ("<![CDATA[", "]]>"), ("<?", "?>"), ("<", ">")];
    // What ends the present piece of markup, and the quote that is open in it.
    let (mut closing, mut quote) = (None, None);
    for part in &template.parts {
        let mut rest = match part {
            TemplatePart::Text(text) => &text[..],
            TemplatePart::Attribute(_) if closing.is_none() || quote.is_some() => continue,
            TemplatePart::Attribute(name) => {
                return Err(format!("`{name}` must stand between tags, or in the quotes of an attribute"));
            }
        };
        while let Some(next) = rest.chars().next() {
            let mut length = next.len_utf8();
            match (closing, quote) {
                (None, _) => {
                    closing = MARKUP.iter().find(|(opening, _)| rest.starts_with(opening)).map(|it| it.1)
                }
                (_, Some(open)) => quote = quote.filter(|_| next != open),
                (Some(end), None) if rest.starts_with(end) => (closing, length) = (None, end.len()),
                (Some(end), None) => quote = Some(next).filter(|_| end == ">" && matches!(next, '"' | '\'')),
            }
            rest = &rest[length..];
        }
    }
    match closing {
        Some(end) => Err(format!("this `@payload` is not XML: a `{end}` is missing")),
        None => Ok(vec![Escape::Xml; places(template)]),
    }
}

/// What Siddhi's mappers write without a `@payload`.
pub(super) fn usual(syntax: Syntax, stream: &Schema, is_one_line: bool) -> Body {
    let joints = match syntax {
        Syntax::Json => ("{\"event\":{", ",", "}}"),
        Syntax::Xml => ("<event>", "", "</event>"),
        Syntax::Text => ("", if is_one_line { "," } else { ",\n" }, ""),
    };
    all_attributes(syntax, stream, joints)
}

/// JSON with a key for each attribute, and nothing around it.
pub(super) fn flat_object(stream: &Schema) -> Body {
    all_attributes(Syntax::Json, stream, ("{", ",", "}"))
}

fn all_attributes(syntax: Syntax, stream: &Schema, (opening, between, closing): (&str, &str, &str)) -> Body {
    let mut parts = Vec::new();
    for attribute in &stream.attributes {
        let label = match syntax {
            Syntax::Json => format!("\"{}\":", attribute.name),
            Syntax::Xml => String::new(),
            Syntax::Text => format!("{}:", attribute.name),
        };
        parts.push(TemplatePart::Text([if parts.is_empty() { opening } else { between }, &label].concat()));
        parts.push(TemplatePart::Attribute(attribute.name.clone()));
    }
    parts.push(TemplatePart::Text(closing.to_owned()));
    let escape = if syntax == Syntax::Xml { Escape::XmlElement } else { Escape::JsonValue };
    Body::Payload { syntax, template: Template { parts }, escapes: vec![escape; stream.attributes.len()] }
}

/// Puts a payload between two texts.
pub(super) fn enclose(body: &mut Body, opening: String, closing: String) {
    if let Body::Payload { template, .. } = body {
        template.parts.insert(0, TemplatePart::Text(opening));
        template.parts.push(TemplatePart::Text(closing));
    }
}
