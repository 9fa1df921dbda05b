//! The types of connector. Where Siddhi's extensions have a name for an element, each type uses that.

use dunlin_protocol::Schema;

use super::elements::Elements;
use super::{file::file, http::http, kafka::kafka, mqtt::mqtt, nats::nats, syslog::syslog};
use crate::connector::Endpoint;
use crate::diagnostics::{Problem, Result};

const TYPES: [&str; 8] = ["kafka", "nats", "mqtt", "http", "file", "syslog", "log", "inMemory"];

pub(super) fn endpoint(elements: &mut Elements<'_>, stream: &Schema, is_source: bool) -> Result<Endpoint> {
    elements
        .refuse(&["ref"], "write its elements here; their values may come from settings, as in '${name}'")?;
    let named = elements.require("type")?;
    Ok(match (named.choice(&TYPES.map(|name| (name, name)))?, is_source) {
        ("kafka", _) => Endpoint::Kafka(kafka(elements, stream, is_source)?),
        ("nats", _) => Endpoint::Nats(nats(elements, stream, is_source)?),
        ("mqtt", _) => Endpoint::Mqtt(mqtt(elements, stream, is_source)?),
        ("file", _) => Endpoint::File(file(elements, stream, is_source)?),
        ("http", false) => Endpoint::Http(http(elements, stream)?),
        ("syslog", true) => Endpoint::Syslog(syslog(elements)?),
        ("log", false) => {
            elements.ignore(&["priority"], "events are logged at the level `info`");
            Endpoint::Log {
                prefix: elements.take("prefix").map_or(&*stream.stream.name, |it| it.value).into(),
            }
        }
        (name, _) => {
            let role = if is_source { "sink" } else { "source" };
            return Err(Problem::at(named.span, format!("`{name}` can only be a {role}")));
        }
    })
}

pub(super) fn from_start(elements: &mut Elements<'_>, is_source: bool) -> Result<bool> {
    let start = if is_source { elements.take("start") } else { None };
    start.map_or(Ok(true), |start| start.choice(&[("earliest", true), ("latest", false)]))
}
