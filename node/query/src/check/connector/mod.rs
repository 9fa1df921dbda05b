//! `@source` and `@sink`.

mod elements;
mod endpoint;
mod file;
mod http;
mod kafka;
mod mqtt;
mod nats;
mod sink_map;
mod source_map;
mod template;

use std::sync::Arc;

use dunlin_protocol::{Schema, Type};
use xxhash_rust::xxh3::xxh3_128;

use self::elements::Elements;
use super::Checker;
use super::annotation::checked_name;
use crate::connector::{Connector, Endpoint, Mapping};
use crate::diagnostics::{Problem, Result};
use crate::syntax::ast::Annotation;

/// Bounded because each connector has a task and connections of its own.
const MAX_CONNECTORS: usize = 1_000;
const POSITION: [(&str, Type); 5] = [
    ("origin", Type::String),
    ("position", Type::String),
    ("producer", Type::String),
    ("sequence", Type::Long),
    ("session", Type::Long),
];

impl Checker<'_> {
    /// The stream, and its fault stream if this is a source, have been defined.
    pub(super) fn connector(&mut self, annotation: &Annotation<'_>, stream: &Arc<Schema>) -> Result<()> {
        let (span, is_source) = (annotation.name.span, annotation.is("source"));
        if self.connectors.len() == MAX_CONNECTORS {
            return Err(Problem::at(span, format!("an app has at most {MAX_CONNECTORS} sources and sinks")));
        }
        let mut elements = Elements::of(annotation);
        let given = elements.take("name");
        let endpoint = endpoint::endpoint(&mut elements, stream, is_source)?;
        let mapping = match (only_nested(annotation, "map")?, is_source) {
            (Some(map), true) => Mapping::Source(self.source_map(map, stream, endpoint.as_ref())?),
            (Some(map), false) => Mapping::Sink(self.sink_map(map, endpoint.as_ref())?),
            (None, true) => Mapping::Source(Default::default()),
            (None, false) => Mapping::Sink(Default::default()),
        };
        elements.finish()?.into_iter().for_each(|warning| self.warn(warning));
        let Some(endpoint) = endpoint else {
            let route = format!("every peer takes POST /v1/streams/{}/events", stream.stream.name);
            let is_mapped = |map: &Annotation<'_>| map.elements.len() > 1 || !map.nested.is_empty();
            if let Some(map) = annotation.nested.iter().find(|map| is_mapped(map)) {
                let problem = Problem::at(map.name.span, "the `@map` of an HTTP source has only a type");
                return Err(problem.help(format!("{route}, with parameters such as ?column=")));
            }
            self.warn(*Problem::at(span, "an HTTP source opens no port of its own").help(route));
            return Ok(());
        };

        if stream.spread().is_some() {
            let problem = Problem::at(
                span,
                "a connector's stream must be on one feed, and this one is spread over several",
            );
            return Err(problem.help("put the connector on another stream, and join the two with a query"));
        }
        let usual = format!("{}.{}", stream.stream.name, if is_source { "source" } else { "sink" });
        let name = given.map_or(Ok(usual.into()), checked_name)?;
        if !self.query_names.insert(name.clone()) {
            let problem = Problem::at(span, format!("another query or connector is named `{name}`"));
            return Err(problem.help("tell them apart with name='…'"));
        }
        let faults = self.symbols.get(&format!("!{}", stream.stream.name)).filter(|_| is_source);
        let positions = Schema::new(self.app_stream(&format!("{name}.position")), &POSITION);
        let connector = Connector {
            positions: Arc::new(Schema { home: stream.home.clone(), ..positions }),
            faults: faults.map(|faults| faults.schema.clone()),
            stream: stream.clone(),
            name,
            endpoint,
            mapping,
        };
        let mut meaning = format!("{is_source} {}", stream.definition());
        spell(annotation, &mut meaning);
        self.connectors.push((connector, xxh3_128(meaning.as_bytes())));
        Ok(())
    }
}

fn only_nested<'a>(outer: &'a Annotation<'a>, name: &str) -> Result<Option<&'a Annotation<'a>>> {
    match outer.nested.iter().enumerate().find(|(at, inner)| *at > 0 || !inner.is(name)) {
        Some((_, odd)) => Err(Problem::at(
            odd.name.span,
            format!("`@{}` may hold one `@{name}`, and no more", outer.name.text),
        )),
        None => Ok(outer.nested.first()),
    }
}

/// What an annotation says, however it is laid out.
fn spell(annotation: &Annotation<'_>, out: &mut String) {
    for element in &annotation.elements {
        out.extend([&element.key, "\0", element.value, "\0"]);
    }
    annotation.nested.iter().for_each(|inner| spell(inner, out));
}
