//! `inMemory` sources and sinks, which pass events between apps.
//!
//! A topic is a cluster-wide stream, and each source or sink is a query that reads or writes it. So they are as exact as
//! any query, and need no connector. The statements are written out here, and checked as if they ended the app's text.

use dunlin_protocol::Schema;

use super::elements::Elements;
use super::only_nested;
use super::settings::has_names;
use crate::diagnostics::{Problem, Result};
use crate::outline::naming;
use crate::syntax::ast::Annotation;

const AS_THEY_ARE: &str = "events pass through a topic as they are; shape them with a query";

pub(super) fn statements(
    annotation: &Annotation<'_>,
    elements: &mut Elements<'_>,
    stream: &Schema,
    name: &str,
) -> Result<String> {
    let topic = elements.require("topic")?;
    topic.expect(!topic.value.contains("{{") && !has_names(topic.value), "a fixed topic")?;
    let legible = |byte: u8| match byte.is_ascii_alphanumeric() || byte == b'_' {
        true => char::from(byte).to_string(),
        false => format!("_{byte:02x}"),
    };
    // The log knows topics by this ending, when it looks for cycles.
    let topic = format!("`{}_inMemory`", topic.value.bytes().map(legible).collect::<String>());

    let is_by_name = only_nested(annotation, "map")?.map_or(Ok(false), is_by_name)?;
    let (own, is_source) = (&stream.stream.name, annotation.is("source"));
    let (mut defined, mut selected) = (vec!["_stream string".to_owned()], Vec::new());
    for (number, attribute) in (1..).zip(&stream.attributes) {
        let there = if is_by_name { attribute.name.to_string() } else { format!("_{number}") };
        defined.push(format!("`{there}` {}", attribute.ty));
        let (from, to) = if is_source { (&*there, &*attribute.name) } else { (&*attribute.name, &*there) };
        selected.push(format!("`{from}` as `{to}`"));
    }
    let (defined, selected, info) = (defined.join(", "), selected.join(", "), naming(name));
    // Streams of one name are one stream, so what was published from it is there already.
    let query = match is_source {
        true => format!("from {topic}[_stream != '{own}'] select {selected} insert into `{own}`"),
        false => format!("from `{own}` select '{own}' as _stream, {selected} insert into {topic}"),
    };
    Ok(format!("\ndefine stream {topic} ({defined});\n{info}{query};"))
}

/// Whether a message in this format would name its attributes. Otherwise they go by their order.
fn is_by_name(map: &Annotation<'_>) -> Result<bool> {
    if let Some(inner) = map.nested.first() {
        let what = format_args!("`@{}` with `inMemory`", inner.name.text);
        return Err(Problem::unsupported(inner.name.span, what).help(AS_THEY_ARE));
    }
    let mut elements = Elements::of(map);
    let formats = [
        ("passThrough", false),
        ("csv", false),
        ("json", true),
        ("xml", true),
        ("text", true),
        ("keyvalue", true),
    ];
    let is_by_name = elements.require("type")?.choice(&formats)?;
    elements.take_any(&[
        "fail.on.missing.attribute",
        "validate.json",
        "validate.xml",
        "event.grouping.enabled",
    ]);
    elements.finish()?;
    Ok(is_by_name)
}
