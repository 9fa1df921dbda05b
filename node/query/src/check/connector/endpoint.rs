//! The types of connector. Where Siddhi's extensions have a name for an element, each type uses that.

use dunlin_protocol::Schema;

use super::elements::Elements;
use super::{file::file, http::http, kafka::kafka, mqtt::mqtt, nats::nats};
use crate::connector::Endpoint;
use crate::diagnostics::{Problem, Result};

#[derive(Clone)]
enum Kind {
    Kafka,
    Nats,
    Mqtt,
    Http,
    File,
    Log,
}

/// None for an HTTP source, since every stream has that.
pub(super) fn endpoint(
    elements: &mut Elements<'_>,
    stream: &Schema,
    is_source: bool,
) -> Result<Option<Endpoint>> {
    let named = elements.require("type")?;
    let kinds = [
        ("kafka", Kind::Kafka),
        ("nats", Kind::Nats),
        ("mqtt", Kind::Mqtt),
        ("http", Kind::Http),
        ("file", Kind::File),
        ("log", Kind::Log),
    ];
    Ok(Some(match named.choice(&kinds)? {
        Kind::Kafka => Endpoint::Kafka(kafka(elements, stream, is_source)?),
        Kind::Nats => Endpoint::Nats(nats(elements, is_source)?),
        Kind::Mqtt => Endpoint::Mqtt(mqtt(elements, is_source)?),
        Kind::Http if is_source => {
            elements.take("receiver.url");
            return Ok(None);
        }
        Kind::Http => Endpoint::Http(http(elements)?),
        Kind::File => Endpoint::File(file(elements, is_source)?),
        Kind::Log if is_source => return Err(Problem::at(named.span, "the log can only be a sink")),
        Kind::Log => {
            elements.ignore(&["priority"], "events are logged at the level `info`");
            Endpoint::Log {
                prefix: elements.take("prefix").map_or(&*stream.stream.name, |it| it.value).into(),
            }
        }
    }))
}

pub(super) fn from_start(elements: &mut Elements<'_>, is_source: bool) -> Result<bool> {
    let start = if is_source { elements.take("start") } else { None };
    start.map_or(Ok(true), |start| start.choice(&[("earliest", true), ("latest", false)]))
}
