//! What an Avro or Protobuf mapping says: where its schemas come from.

use super::Address;

#[derive(Clone, Debug)]
pub struct SchemaFormat {
    pub language: SchemaLanguage,
    /// Avro that has neither this nor a registry has one field for each attribute.
    pub own: Option<OwnSchema>,
    pub registry: Option<Registry>,
    /// The name of a Protobuf message. Without it, the schema's first is meant.
    pub message: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SchemaLanguage {
    Avro,
    Protobuf,
}

#[derive(Clone, Debug)]
pub enum OwnSchema {
    Text(String),
    File(String),
}

/// One that has the API of Confluent's Schema Registry.
#[derive(Clone, Debug)]
pub struct Registry {
    pub server: Address,
    pub is_tls: bool,
    /// Rebuilt from `server` and the path, and without a slash at its end.
    pub url: String,
    /// The schema that a sink writes, or that a source expects.
    pub id: Option<u32>,
    /// Where a sink without an `id` finds its schema, or registers its own.
    pub subject: Option<String>,
    /// Each message begins with its schema's id.
    pub is_framed: bool,
}

impl SchemaFormat {
    pub fn name(&self) -> &'static str {
        match self.language {
            SchemaLanguage::Avro => "Avro",
            SchemaLanguage::Protobuf => "Protobuf",
        }
    }
}
