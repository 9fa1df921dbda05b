//! The elements of a Kafka connector.

use std::time::Duration;

use dunlin_protocol::Schema;

use super::elements::Elements;
use super::kafka_properties::ClientProperties;
use crate::connector::{
    Compression, Kafka, KafkaRole, KafkaSink, KafkaSource, Mechanism, Partitioner, Tombstones, is_plain_name,
    is_topic_name,
};
use crate::diagnostics::{Problem, Result};
use crate::syntax::ast::Element;

const OWN_POSITION: &str = "the position is kept in the cluster's log";
const TOPIC: &str = "a topic's name, of letters, digits, `.`, `-` and `_`";
const NO_SEQUENCES: &str =
    "a source takes each message once, and a sink's have an id in the header `dunlin-id`";
const PROTOCOLS: [(&str, bool); 4] =
    [("plaintext", false), ("sasl_plaintext", false), ("ssl", true), ("sasl_ssl", true)];
const MECHANISMS: [(&str, Mechanism); 3] = [
    ("plain", Mechanism::Plain),
    ("scram-sha-256", Mechanism::ScramSha256),
    ("scram-sha-512", Mechanism::ScramSha512),
];
const COMPRESSIONS: [(&str, Compression); 5] = [
    ("none", Compression::None),
    ("gzip", Compression::Gzip),
    ("snappy", Compression::Snappy),
    ("lz4", Compression::Lz4),
    ("zstd", Compression::Zstd),
];

pub(super) fn kafka(elements: &mut Elements<'_>, stream: &Schema, is_source: bool) -> Result<Kafka> {
    let (servers, _) = elements.require("bootstrap.servers")?.servers(&[("plaintext", 9092, false)])?;
    let mut properties = ClientProperties::of(elements.take("optional.configuration"))?;
    // The mapping decides what a message's bytes mean.
    elements.take("is.binary.message").map(Element::flag).transpose()?;
    let role = match is_source {
        true => KafkaRole::Source(source(elements, &mut properties)?),
        false => KafkaRole::Sink(sink(elements, &mut properties, stream)?),
    };
    let mut take = |key| properties.or_element(key, elements.take(key));
    let kafka = Kafka {
        servers,
        role,
        is_tls: take("security.protocol")?.map_or(Ok(false), |it| it.choice(&PROTOCOLS))?,
        mechanism: take("sasl.mechanism")?.map_or(Ok(Mechanism::Plain), |it| it.choice(&MECHANISMS))?,
        client_id: take("client.id")?
            .map_or(Ok("dunlin".into()), |it| it.expect(is_plain_name(it.value), "letters and digits"))?,
        metadata_age: Duration::from_millis(
            take("metadata.max.age.ms")?.map_or(Ok(30_000), |it| it.number(it.value, 100..=86_400_000))?,
        ),
    };
    properties.finish().map(|()| kafka)
}

fn source<'a>(elements: &mut Elements<'a>, properties: &mut ClientProperties<'a>) -> Result<KafkaSource> {
    let named = elements.require_any(&["topic.list", "topic"])?;
    let topics: Vec<_> = items(named).map(String::from).collect();
    named.expect(!topics.is_empty() && topics.iter().all(|topic| is_topic_name(topic)), TOPIC)?;
    let mut partitions = Vec::new();
    if let Some(listed) = elements.take("partition.no.list") {
        partitions = items(listed).map(|text| listed.number(text, 0..=i32::MAX)).collect::<Result<_>>()?;
        listed.expect(!partitions.is_empty(), "the numbers of partitions")?;
    }
    let mut first_offsets = Vec::new();
    if let Some(map) = elements.take("topic.offsets.map") {
        for item in items(map) {
            let (topic, offset) = item.split_once('=').unwrap_or_default();
            let is_read = topics.iter().any(|known| known == topic.trim());
            map.expect(is_read, "TOPIC=OFFSET, for topics of `topic.list`")?;
            first_offsets.push((topic.trim().to_owned(), map.number(offset, 0..=i64::MAX)?));
        }
    }
    if let Some(sequences) = elements.take("seq.enabled")
        && sequences.flag()?
    {
        return Err(Problem::unsupported(sequences.span, "`seq.enabled`").help(NO_SEQUENCES));
    }
    let group = match elements.take("enable.offsets.commit").map_or(Ok(false), Element::flag)? {
        true => {
            let group = elements.require("group.id")?;
            Some(group.expect(group.value.len() <= 255, "a name of at most 255 bytes")?)
        }
        false => {
            elements.ignore(&["group.id"], OWN_POSITION);
            None
        }
    };
    elements.ignore(&["threading.option"], "all partitions are read together, and merged by time");
    elements.take("enable.async.commit").map(Element::flag).transpose()?;
    if let Some(level) = properties.take("isolation.level")
        && !level.value.eq_ignore_ascii_case("read_committed")
    {
        let problem = Problem::unsupported(level.span, "this `isolation.level`");
        return Err(problem.help("only committed transactions are read"));
    }
    let start = properties.or_element("auto.offset.reset", elements.take("start"))?;
    let tombstones = [("skip", Tombstones::Skip), ("keep", Tombstones::Keep), ("fault", Tombstones::Fault)];
    Ok(KafkaSource {
        topics,
        partitions,
        from_start: start.map_or(Ok(true), |it| it.choice(&[("earliest", true), ("latest", false)]))?,
        first_offsets,
        group,
        tombstones: elements.take("tombstones").map_or(Ok(Tombstones::Skip), |it| it.choice(&tombstones))?,
    })
}

fn sink<'a>(
    elements: &mut Elements<'a>,
    properties: &mut ClientProperties<'a>,
    stream: &Schema,
) -> Result<KafkaSink> {
    let named = elements.require("topic")?;
    let topic = named.template(named.value.trim(), stream)?;
    named.expect(is_topic_name(&topic.example()), TOPIC)?;
    let key = elements.take("key").map(|key| key.template(key.value, stream)).transpose()?;
    let partitioner = match (elements.take("partition.no"), elements.take("partitioner")) {
        (None, None) => Partitioner::Fixed(0),
        (Some(number), None) => match number.template(number.value.trim(), stream)? {
            fixed if fixed.fixed().is_some() => {
                Partitioner::Fixed(number.number(number.value, 0..=i32::MAX)?)
            }
            varying => Partitioner::Template(varying),
        },
        (None, Some(chosen)) if key.is_some() => chosen.choice(&[("murmur2", Partitioner::Murmur2)])?,
        (_, Some(chosen)) => {
            return Err(Problem::at(chosen.span, "`partitioner` needs a `key`, and no `partition.no`"));
        }
    };
    if let Some(id) = elements.take("sequence.id") {
        return Err(Problem::unsupported(id.span, "`sequence.id`").help(NO_SEQUENCES));
    }
    // A sink always waits until the broker has stored a batch, and no query waits for a sink.
    elements.take("is.synchronous").map(Element::flag).transpose()?;
    let compression = properties.or_element("compression.type", elements.take("compression.type"))?;
    let compression = compression.map_or(Ok(Compression::None), |it| it.choice(&COMPRESSIONS))?;
    Ok(KafkaSink { topic, key, partitioner, compression })
}

/// Siddhi's lists may end in a comma.
fn items<'a>(element: &'a Element<'_>) -> impl Iterator<Item = &'a str> {
    element.list().filter(|item| !item.is_empty())
}
