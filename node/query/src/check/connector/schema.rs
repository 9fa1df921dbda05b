//! The elements of an Avro or Protobuf mapping, for sources and sinks alike.

use super::elements::{Elements, Scheme};
use crate::connector::{Endpoint, KafkaRole, OwnSchema, Registry, SchemaFormat, SchemaLanguage};
use crate::diagnostics::{Problem, Result};
use crate::syntax::ast::Element;

const HTTP: [Scheme; 2] = [("http", 80, false), ("https", 443, true)];

pub(super) fn schema_format(
    elements: &mut Elements<'_>,
    language: SchemaLanguage,
    endpoint: Option<&Endpoint>,
    is_source: bool,
) -> Result<SchemaFormat> {
    let named = elements.require("type")?;
    let has_messages = match endpoint {
        Some(Endpoint::Kafka(_) | Endpoint::Nats(_) | Endpoint::Mqtt(_)) => true,
        Some(Endpoint::Http(http)) => http.batch_size == 1,
        _ => false,
    };
    if !has_messages {
        let problem = Problem::at(named.span, format!("'{}' needs a message for each event", named.value));
        return Err(problem.help("Kafka, NATS and MQTT have that, and so has an HTTP sink without batches"));
    }
    let (text, file) = (elements.take("schema.def"), elements.take("schema.file"));
    let registry = elements.take("schema.registry").map(|url| registry(elements, url, endpoint, is_source));
    let registry = registry.transpose()?;
    let ids = registry.as_ref().and_then(|_| elements.take("schema.id"));
    if let Some(second) = [text, file, ids].into_iter().flatten().nth(1) {
        return Err(Problem::at(second.span, "expected only one of schema.def, schema.file and schema.id"));
    }
    let path = |file: &Element<'_>| {
        let is_sound = file.value.starts_with('/') && !file.value.split('/').any(|step| step == "..");
        file.expect(
            is_sound && !file.value.contains(char::is_control),
            "a file's path from `/`, without `..`",
        )
    };
    let own = text
        .map(|text| OwnSchema::Text(text.value.into()))
        .or(file.map(path).transpose()?.map(OwnSchema::File));
    let is_protobuf = language == SchemaLanguage::Protobuf;
    if is_protobuf && own.is_none() && registry.is_none() {
        return Err(Problem::at(
            named.span,
            "Protobuf needs a schema.file, a schema.def or a schema.registry",
        ));
    }
    let message = if is_protobuf { elements.take("schema.message") } else { None };
    Ok(SchemaFormat { language, own, registry, message: message.map(|name| name.value.trim().into()) })
}

fn registry(
    elements: &mut Elements<'_>,
    url: &Element<'_>,
    endpoint: Option<&Endpoint>,
    is_source: bool,
) -> Result<Registry> {
    let (server, is_tls, path) = url.url(url.value, &HTTP)?;
    let is_plain = path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/-_.~%".contains(&byte));
    url.expect(is_plain, "one URL, without a query")?;
    let id = elements.take("schema.id").map(|id| id.number(id.value, 0..=i32::MAX as u32)).transpose()?;
    let framing = elements.take("framing");
    let is_framed = framing.map_or(Ok(true), |it| it.choice(&[("confluent", true), ("none", false)]))?;
    if let Some(framing) = framing.filter(|_| !is_framed && id.is_none()) {
        return Err(Problem::at(framing.span, "messages without their schema's id need a schema.id"));
    }
    let subject = match endpoint {
        _ if is_source || id.is_some() => None,
        Some(Endpoint::Kafka(kafka))
            if let (KafkaRole::Sink(sink), None) = (&kafka.role, elements.take("schema.subject"))
                && let Some(topic) = sink.topic.fixed() =>
        {
            Some(format!("{topic}-value"))
        }
        _ => Some(elements.require("schema.subject")?.value.trim().to_owned()),
    };
    let url = format!("{}://{server}{}", HTTP[usize::from(is_tls)].0, path.trim_end_matches('/'));
    Ok(Registry { server, is_tls, url, id, subject, is_framed })
}
