//! The `@map` of a sink.

use std::collections::BTreeMap;

use dunlin_protocol::Schema;

use super::elements::Elements;
use super::only_nested;
use super::payload::{enclose, flat_object, payload, usual};
use super::schema::schema_format;
use crate::check::Checker;
use crate::connector::{Body, Endpoint, SchemaLanguage, SinkMap, SinkSchema, Syntax, is_plain_name};
use crate::diagnostics::{Problem, Result};
use crate::syntax::ast::{Annotation, Element};

const FORMATS: [&str; 7] = ["json", "csv", "text", "xml", "avro", "protobuf", "passThrough"];

/// What the `@map` of one format is checked with.
struct Map<'a> {
    elements: Elements<'a>,
    payload: Option<&'a Annotation<'a>>,
    stream: &'a Schema,
    endpoint: Option<&'a Endpoint>,
}

impl Checker<'_> {
    pub(super) fn sink_map(
        &mut self,
        map: &Annotation<'_>,
        stream: &Schema,
        endpoint: Option<&Endpoint>,
    ) -> Result<SinkMap> {
        let mut map =
            Map { elements: Elements::of(map), payload: only_nested(map, "payload")?, stream, endpoint };
        let mut schema = None;
        let body = match map.elements.require("type")?.choice(&FORMATS.map(|name| (name, name)))? {
            "csv" => map.csv()?,
            "xml" => map.xml()?,
            "text" => map.text()?,
            "avro" => map.with_schema(SchemaLanguage::Avro, &mut schema)?,
            "protobuf" => map.with_schema(SchemaLanguage::Protobuf, &mut schema)?,
            "passThrough" if map.payload.is_some() => map.text()?,
            _ => map.json()?,
        };
        map.elements.allow_only(
            "event.grouping.enabled",
            &["false"],
            "each event is a message, or a line of one",
        )?;
        map.elements.finish()?.into_iter().for_each(|warning| self.warn(warning));
        Ok(SinkMap { body, headers: Vec::new(), schema })
    }
}

impl Map<'_> {
    fn body(&self, syntax: Syntax) -> Result<Body> {
        let is_one_line = self.endpoint.is_some_and(Endpoint::joins_lines);
        match self.payload.map(|it| (it.name.span, &it.elements[..], it.nested.len())) {
            None => Ok(usual(syntax, self.stream, is_one_line)),
            Some((_, [only], 0)) => payload(only, syntax, self.stream, is_one_line),
            Some((span, ..)) => {
                Err(Problem::at(span, "expected one template, as in @payload('{{symbol}} is dear')"))
            }
        }
    }

    fn json(&mut self) -> Result<Body> {
        // Whatever the values are, the message is JSON.
        self.elements.take("validate.json");
        let enclosing = self.elements.take("enclosing.element").filter(|it| it.value.trim() != "$");
        if enclosing.is_none() && self.payload.is_none() {
            return Ok(Body::Json);
        }
        let mut body = self.body(Syntax::Json)?;
        if let Some(enclosing) = enclosing {
            let keys: Vec<_> = enclosing.value.trim().trim_start_matches("$.").split('.').collect();
            enclosing
                .expect(keys.iter().all(|key| is_plain_name(key)), "a path of keys, such as '$.portfolio'")?;
            enclose(
                &mut body,
                keys.iter().map(|key| format!("{{\"{key}\":")).collect(),
                "}".repeat(keys.len()),
            );
        }
        Ok(body)
    }

    fn with_schema(&mut self, language: SchemaLanguage, schema: &mut Option<SinkSchema>) -> Result<Body> {
        let format = schema_format(&mut self.elements, language, self.endpoint, false)?;
        *schema = Some(SinkSchema { format, has_payload: self.payload.is_some() });
        if self.payload.is_some() { self.body(Syntax::Json) } else { Ok(flat_object(self.stream)) }
    }

    fn xml(&mut self) -> Result<Body> {
        self.elements.take("validate.xml");
        let (mut body, enclosing) = (self.body(Syntax::Xml)?, self.elements.take("enclosing.element"));
        let name = enclosing.map(|it| it.value.trim().trim_start_matches('<').trim_end_matches('>'));
        enclosing
            .map(|it| it.expect(name.is_some_and(is_plain_name), "one element, such as '<portfolio>'"))
            .transpose()?;
        if let Some(name) = name.or(self.payload.is_none().then_some("events")) {
            enclose(&mut body, format!("<{name}>"), format!("</{name}>"));
        }
        Ok(body)
    }

    fn text(&mut self) -> Result<Body> {
        self.elements.ignore(&["delimiter"], "events are not grouped");
        self.elements.allow_only("new.line.character", &["\\n"], "write the text with `@payload`")?;
        self.elements.allow_only(
            "mustache.enabled",
            &["false"],
            "for values that are escaped, say type='xml'",
        )?;
        self.body(Syntax::Text)
    }

    fn csv(&mut self) -> Result<Body> {
        let header = self.elements.take_any(&["header", "header.present"]);
        let has_header =
            header.map_or(Ok(matches!(self.endpoint, Some(Endpoint::File(_)))), |it| it.flag())?;
        let delimiter = self.elements.take("delimiter").map_or(Ok(','), delimiter)?;
        let names = || self.stream.attributes.iter().map(|attribute| &attribute.name);
        let Some(payload) = self.payload else {
            return Ok(Body::Csv { has_header, delimiter, columns: names().cloned().collect() });
        };
        let mut columns = BTreeMap::new();
        for element in &payload.elements {
            let name = names().find(|name| name.to_lowercase() == element.key);
            let name = name.ok_or_else(|| {
                Problem::at(element.span, "expected an attribute and its column, as in price='0'")
            })?;
            let taken =
                columns.insert(element.number(element.value, 0..=payload.elements.len() - 1)?, name.clone());
            element.expect(taken.is_none(), "a column that no other attribute has")?;
        }
        Ok(Body::Csv { has_header, delimiter, columns: columns.into_values().collect() })
    }
}

fn delimiter(given: &Element<'_>) -> Result<char> {
    let character = if matches!(given.value, "tab" | "\\t") { Some('\t') } else { given.value.parse().ok() };
    // A number is never put in quotes.
    let is_sound = |it: &char| !it.is_alphanumeric() && !"\"'.-+\r\n".contains(*it);
    character
        .filter(is_sound)
        .ok_or_else(|| Problem::at(given.span, "expected one character such as ';', or 'tab'"))
}
