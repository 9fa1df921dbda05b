//! The elements of a Kafka connector.

use dunlin_protocol::Schema;

use super::elements::Elements;
use super::endpoint::from_start;
use crate::connector::{Kafka, Mechanism, is_plain_name};
use crate::diagnostics::Result;

const OWN_POSITION: &str = "the position is kept in the cluster's log";

pub(super) fn kafka(elements: &mut Elements<'_>, stream: &Schema, is_source: bool) -> Result<Kafka> {
    let (servers, _) = elements.require("bootstrap.servers")?.servers(&[("plaintext", 9092, false)])?;
    let named = elements.require_any(if is_source { &["topic.list", "topic"] } else { &["topic"] })?;
    let topics: Vec<_> = named.list().map(String::from).collect();
    let is_sound = topics.iter().all(|topic| is_plain_name(topic)) && (is_source || topics.len() == 1);
    named.expect(is_sound, "a topic's name, of letters, digits, `.`, `-` and `_`")?;
    let mut partitions = Vec::new();
    if let Some(listed) = elements.take(if is_source { "partition.no.list" } else { "partition.no" }) {
        let numbers = if is_source { listed.list().collect() } else { vec![listed.value] };
        partitions = numbers.iter().map(|text| listed.number(text, 0..=i32::MAX)).collect::<Result<_>>()?;
    }
    if is_source {
        elements.ignore(&["group.id", "threading.option"], OWN_POSITION);
    }
    let key = if is_source { None } else { elements.take("key") };
    let protocols = [("plaintext", false), ("sasl_plaintext", false), ("ssl", true), ("sasl_ssl", true)];
    let mechanisms = [
        ("plain", Mechanism::Plain),
        ("scram-sha-256", Mechanism::ScramSha256),
        ("scram-sha-512", Mechanism::ScramSha512),
    ];
    Ok(Kafka {
        servers,
        topics,
        partitions,
        from_start: from_start(elements, is_source)?,
        key: key.map(|key| key.template(key.value, stream)).transpose()?,
        is_tls: elements.take("security.protocol").map_or(Ok(false), |it| it.choice(&protocols))?,
        mechanism: elements
            .take("sasl.mechanism")
            .map_or(Ok(Mechanism::Plain), |it| it.choice(&mechanisms))?,
    })
}
