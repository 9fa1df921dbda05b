//! `@source` and `@sink`.

mod elements;
mod endpoint;
mod file;
mod headers;
mod http;
mod in_memory;
mod kafka;
mod kafka_properties;
mod mqtt;
mod nats;
mod payload;
mod schema;
mod selector;
mod settings;
mod sink_map;
mod source_map;
mod syslog;
mod template;

use std::sync::Arc;

use dunlin_protocol::{Schema, Type};
use xxhash_rust::xxh3::xxh3_128;

use self::elements::Elements;
use self::settings::Expansion;
use super::Checker;
use super::annotation::checked_name;
use crate::connector::{Connector, Endpoint, Login, Mapping, OnError};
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

/// What depends on the peer's settings.
struct Resolved {
    endpoint: Endpoint,
    mapping: Mapping,
    login: Option<Login>,
}

/// Whether it puts events into its stream's fault stream.
pub(super) fn has_faults(annotation: &Annotation<'_>) -> bool {
    match annotation.is("source") {
        true => !annotation.has_type("inMemory"),
        false => annotation.says("on.error", "stream") && !annotation.has_type("inMemory"),
    }
}

impl Checker<'_> {
    /// The stream has been defined, and so has its fault stream if the connector [has faults](has_faults).
    pub(super) fn connector(&mut self, annotation: &Annotation<'_>, stream: &Arc<Schema>) -> Result<()> {
        let (span, is_source) = (annotation.name.span, annotation.is("source"));
        if self.connector_names.len() == MAX_CONNECTORS {
            return Err(Problem::at(span, format!("an app has at most {MAX_CONNECTORS} sources and sinks")));
        } else if is_source && annotation.has_type("http") {
            return self.http_source(annotation, stream);
        }
        let mut elements = Elements::of(annotation);
        let name = self.connector_name(annotation, &mut elements, stream)?;
        let policies = [("wait", OnError::Wait), ("log", OnError::Log), ("stream", OnError::Stream)];
        let on_error = elements.take("on.error").map_or(Ok(OnError::Wait), |it| it.choice(&policies))?;
        if annotation.has_type("inMemory") {
            elements.take("type");
            self.topic_links.push((span, in_memory::statements(annotation, &mut elements, stream, &name)?));
            return elements.finish().map(drop);
        }
        let Resolved { endpoint, mapping, login } = self.resolve(annotation, stream)?;
        if stream.spread().is_some() {
            let problem = Problem::at(
                span,
                "a connector's stream must be on one feed, and this one is spread over several",
            );
            return Err(problem.help("put the connector on another stream, and join the two with a query"));
        }
        self.query_names.insert(name.clone());
        let faults = self.symbols.get(&format!("!{}", stream.stream.name)).filter(|_| has_faults(annotation));
        let positions = Schema::new(self.app_stream(&format!("{name}.position")), &POSITION);
        let connector = Connector {
            positions: Arc::new(Schema { home: stream.home.clone(), ..positions }),
            faults: faults.map(|faults| faults.schema.clone()),
            stream: stream.clone(),
            name,
            endpoint,
            mapping,
            login,
            on_error,
        };
        let mut meaning = format!("{is_source} {}", stream.definition());
        spell(annotation, &mut meaning);
        self.connectors.push((connector, xxh3_128(meaning.as_bytes())));
        Ok(())
    }

    fn connector_name(
        &mut self,
        annotation: &Annotation<'_>,
        elements: &mut Elements<'_>,
        stream: &Schema,
    ) -> Result<Arc<str>> {
        let (span, role) = (annotation.name.span, if annotation.is("source") { "source" } else { "sink" });
        let (given, usual) = (elements.take("name"), format!("{}.{role}", stream.stream.name));
        given.map(|it| it.expect(!it.value.contains('/'), "a name without `/`")).transpose()?;
        let mut name = given.map_or(Ok(usual.as_str().into()), checked_name)?;
        if given.is_none() && self.connector_names.contains(&name) {
            let mut numbered = (2..).map(|number| Arc::from(format!("{usual}{number}")));
            name = numbered.find(|name| !self.connector_names.contains(name)).unwrap_or(name);
            let help = format!(
                "a position goes with the name, so give each name='…' before you remove or reorder {role}s"
            );
            self.warn(*Problem::at(span, format!("this {role} is named `{name}`, by its place")).help(help));
        }
        if self.query_names.contains(&name) || !self.connector_names.insert(name.clone()) {
            let problem = Problem::at(span, format!("another query or connector is named `{name}`"));
            return Err(problem.help("tell them apart with name='…'"));
        }
        Ok(name)
    }

    /// An element that names an unknown setting cannot be judged. Neither may a peer's settings make it refuse an app that
    /// the cluster has taken. In both cases the endpoint is left unresolved.
    fn resolve(&mut self, annotation: &Annotation<'_>, stream: &Schema) -> Result<Resolved> {
        let mut expansion = Expansion::of(annotation, &self.setup.settings, annotation.has_type("http"))?;
        let outcome = match expansion.misplaced.take() {
            Some(problem) => Err(problem),
            None => self.resolve_elements(&expansion.applied_to(annotation), stream),
        };
        let is_excused = |problem: &Problem| {
            self.is_admitted && expansion.has_names
                || expansion.unknown.iter().any(|(at, _)| *at == problem.span)
        };
        let cause = match (outcome, expansion.unknown.first()) {
            (Err(problem), _) if !is_excused(&problem) => return Err(problem),
            (_, Some((_, name))) => {
                format!("peers need --setting {name}=VALUE, or --secret HOST:PORT/{name}=SECRET")
            }
            (Err(problem), None) => format!("with this peer's settings: {}", problem.message),
            (resolved, None) => return resolved,
        };
        let mapping = self.mapping(None, annotation.is("source"), stream, None)?;
        Ok(Resolved { endpoint: Endpoint::Unresolved { cause }, mapping, login: None })
    }

    fn resolve_elements(&mut self, annotation: &Annotation<'_>, stream: &Schema) -> Result<Resolved> {
        let (mut elements, is_source) = (Elements::of(annotation), annotation.is("source"));
        elements.take_any(if is_source { &["name"] } else { &["name", "on.error"] });
        let endpoint = endpoint::endpoint(&mut elements, stream, is_source)?;
        let has_server = matches!(
            endpoint,
            Endpoint::Kafka(_) | Endpoint::Nats(_) | Endpoint::Mqtt(_) | Endpoint::Http(_)
        );
        let login = if has_server { settings::login(&mut elements)? } else { None };
        let mut mapping =
            self.mapping(only_nested(annotation, "map")?, is_source, stream, Some(&endpoint))?;
        if let (Mapping::Sink(map), true) = (&mut mapping, has_server)
            && let Some(given) = elements.take("headers")
        {
            headers::add(map, given, stream)?;
        }
        elements.finish()?.into_iter().for_each(|warning| self.warn(warning));
        Ok(Resolved { endpoint, mapping, login })
    }

    fn mapping(
        &mut self,
        map: Option<&Annotation<'_>>,
        is_source: bool,
        stream: &Schema,
        endpoint: Option<&Endpoint>,
    ) -> Result<Mapping> {
        Ok(match (map, is_source) {
            (Some(map), true) => Mapping::Source(self.source_map(map, stream, endpoint)?),
            (Some(map), false) => Mapping::Sink(self.sink_map(map, stream, endpoint)?),
            (None, true) => Mapping::Source(Default::default()),
            (None, false) => Mapping::Sink(Default::default()),
        })
    }
}

fn only_nested<'a>(outer: &'a Annotation<'a>, name: &str) -> Result<Option<&'a Annotation<'a>>> {
    match outer.nested.iter().enumerate().find(|(at, inner)| *at > 0 || !inner.is(name)) {
        Some((_, odd)) if odd.is("distribution") => {
            Err(Problem::unsupported(odd.name.span, "`@distribution`")
                .help("let the address depend on the event, as in topic='alerts.{{region}}'"))
        }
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
