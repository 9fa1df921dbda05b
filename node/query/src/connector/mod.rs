//! What `@source` and `@sink` say. A connector is a unit without queries, which a node serves beside its engine.

mod file;
mod http;
mod kafka;
mod mqtt;
mod nats;
mod path;
mod schema;
mod settings;
mod sink_map;
mod source_map;
mod syslog;
mod template;
mod xpath;

use std::fmt;
use std::sync::Arc;

use dunlin_protocol::{Schema, StreamUse, UnitSpec};

pub use self::file::*;
pub use self::http::*;
pub use self::kafka::*;
pub use self::mqtt::*;
pub use self::nats::*;
pub use self::path::*;
pub use self::schema::*;
pub use self::settings::*;
pub use self::sink_map::*;
pub use self::source_map::*;
pub use self::syslog::*;
pub use self::template::*;
pub use self::xpath::*;

#[derive(Clone, Debug)]
pub struct Connector {
    pub name: Arc<str>,
    pub stream: Arc<Schema>,
    /// The stream's fault stream, for a source, and for a sink with [`OnError::Stream`].
    pub faults: Option<Arc<Schema>>,
    /// The hidden stream of the app in which the connector records its position.
    pub positions: Arc<Schema>,
    pub endpoint: Endpoint,
    pub mapping: Mapping,
    /// Takes the place of the peer's credential for the server.
    pub login: Option<Login>,
    pub on_error: OnError,
}

#[derive(Clone, Debug)]
pub struct Login {
    pub user: String,
    /// The name of the peer's secret that is the password.
    pub secret: String,
}

/// What a sink does with a message that no retry will deliver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnError {
    /// Tries it again all the same, and delivers nothing after it.
    Wait,
    /// Logs it, and goes on.
    Log,
    /// Passes it to the fault stream, and goes on.
    Stream,
}

#[derive(Clone, Debug)]
pub enum Mapping {
    Source(SourceMap),
    Sink(SinkMap),
}

#[derive(Clone, Debug)]
pub enum Endpoint {
    Kafka(Kafka),
    Nats(Nats),
    Mqtt(Mqtt),
    Http(Http),
    File(File),
    Syslog(Syslog),
    Log {
        prefix: String,
    },
    /// It needs a setting that is not known here, or is not sound.
    Unresolved {
        cause: String,
    },
}

/// A host in lower case, with brackets if it is an IPv6 address, and a port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    /// Takes `HOST:PORT`, or `HOST` alone if there is a usual port.
    pub fn parse(text: &str, usual_port: Option<u16>) -> Option<Self> {
        let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((host, port)) => (host, port.parse().ok()?),
            None => (text, usual_port?),
        };
        let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(inside) => format!("[{}]", inside.parse::<std::net::Ipv6Addr>().ok()?),
            None if is_plain_name(host) => host.to_ascii_lowercase(),
            None => return None,
        };
        Some(Self { host, port })
    }

    pub fn is_loopback(&self) -> bool {
        let address = self.host.trim_matches(['[', ']']).parse::<std::net::IpAddr>();
        self.host == "localhost" || address.is_ok_and(|address| address.is_loopback())
    }
}

pub(crate) fn is_plain_name(name: &str) -> bool {
    (1..=249).contains(&name.len()) && name.bytes().all(|b| b.is_ascii_alphanumeric() || b".-_".contains(&b))
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

impl Endpoint {
    pub fn is_tls(&self) -> bool {
        match self {
            Self::Kafka(Kafka { is_tls, .. })
            | Self::Nats(Nats { is_tls, .. })
            | Self::Mqtt(Mqtt { is_tls, .. })
            | Self::Http(Http { is_tls, .. }) => *is_tls,
            _ => false,
        }
    }

    /// Those that it connects to, as far as the text says.
    pub fn servers(&self) -> &[Address] {
        match self {
            Self::Kafka(Kafka { servers, .. }) | Self::Nats(Nats { servers, .. }) => servers,
            Self::Mqtt(mqtt) => std::slice::from_ref(&mqtt.server),
            Self::Http(http) => http.server.as_slice(),
            _ => &[],
        }
    }

    /// Whether several events may stand in one text, each on a line.
    pub fn joins_lines(&self) -> bool {
        matches!(self, Self::File(_) | Self::Http(Http { batch_size: 2.., .. }))
    }
}

/// What is read or written, without the servers: a position holds for as long as this stays the same.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kafka(_) => write!(f, "Kafka"),
            Self::Nats(nats) => write!(f, "NATS subject {}", nats.subject),
            Self::Mqtt(_) => write!(f, "MQTT"),
            Self::Http(_) => write!(f, "HTTP"),
            Self::File(file) => write!(f, "file {}", file.path),
            Self::Syslog(_) => write!(f, "syslog"),
            Self::Log { .. } => write!(f, "the log"),
            Self::Unresolved { .. } => write!(f, "where the peers' settings say"),
        }
    }
}

impl Connector {
    /// For Avro and Protobuf.
    pub fn schema_format(&self) -> Option<&SchemaFormat> {
        match &self.mapping {
            Mapping::Source(SourceMap { format: SourceFormat::Schema(format), .. }) => Some(format),
            Mapping::Source(_) => None,
            Mapping::Sink(map) => map.schema.as_ref().map(|schema| &schema.format),
        }
    }

    pub fn is_source(&self) -> bool {
        matches!(self.mapping, Mapping::Source(_))
    }

    pub(crate) fn spec(&self, fingerprint: u128) -> UnitSpec {
        let stream = self.stream.stream.name.clone();
        UnitSpec {
            queries: vec![self.name.clone()],
            fingerprint,
            reads: vec![StreamUse { stream, clock_only: true, ..StreamUse::default() }],
            cost: 1.0,
            feed: self.stream.feed(),
            ..UnitSpec::default()
        }
    }
}
