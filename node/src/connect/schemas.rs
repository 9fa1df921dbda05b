//! Finds the schemas of an Avro or Protobuf mapping: in the app, in a file or in a registry. All of it may block.
//!
//! With a registry, a message begins with a zero and its schema's id in four bytes. For Protobuf, the position of its
//! type in that schema follows.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, ensure};
use dunlin_protocol::Schema;
use dunlin_query::connector::{OwnSchema, SchemaFormat, SchemaLanguage};

use super::Permits;
use super::registry::{Registered, RegistryClient, language_name};
use crate::format::{AvroSchema, Datum, ProtobufSchema, ProtobufType};

const MAX_SCHEMA_BYTES: u64 = 1 << 20;
const MAX_KNOWN_SCHEMAS: usize = 256;
/// How long it is believed that a schema cannot be had, so that a run of bad messages does not flood the registry.
const ABSENCE_TRUST: Duration = Duration::from_secs(1);
const MAX_INDEXES: usize = 32;
const UNFRAMED: &str =
    "it does not begin with a schema's id; if no message does, give a schema.id and framing='none'";

enum Parsed {
    Avro(Box<AvroSchema>),
    Protobuf(ProtobufSchema),
}

/// The type of a whole message.
enum Type {
    Avro(Box<AvroSchema>),
    Protobuf(ProtobufType),
}

impl Parsed {
    fn new(
        language: SchemaLanguage,
        text: &str,
        references: &[(String, String)],
        import: impl Fn(&str) -> Option<String> + 'static,
    ) -> anyhow::Result<Self> {
        Ok(match language {
            SchemaLanguage::Avro => {
                Self::Avro(AvroSchema::parse(text, references.iter().map(|(_, text)| &**text))?.into())
            }
            SchemaLanguage::Protobuf => Self::Protobuf(ProtobufSchema::parse(text, import)?),
        })
    }

    fn registered(format: &SchemaFormat, id: u32, found: Option<Registered>) -> anyhow::Result<Self> {
        let Registered { language, text, references } =
            found.with_context(|| format!("the registry has no schema {id}"))?;
        ensure!(
            language == language_name(format.language),
            "schema {id} is not {}, but {language}",
            format.name()
        );
        let files = BTreeMap::from_iter(references.clone());
        let parsed = Self::new(format.language, &text, &references, move |name| files.get(name).cloned());
        parsed.with_context(|| format!("schema {id} cannot be used"))
    }

    fn into_type(self, format: &SchemaFormat) -> anyhow::Result<Type> {
        match self {
            Self::Avro(schema) => Ok(Type::Avro(schema)),
            Self::Protobuf(schema) => schema.message(format.message.as_deref()).map(Type::Protobuf),
        }
    }
}

/// The part of a mapping that can be checked without a file or a registry.
pub(super) fn check(format: &SchemaFormat) -> anyhow::Result<()> {
    let Some(OwnSchema::Text(text)) = &format.own else { return Ok(()) };
    let parsed = Parsed::new(format.language, text, &[], |_| None).and_then(|it| it.into_type(format));
    parsed.map(drop).map_err(|error| anyhow::anyhow!("schema.def cannot be used: {error:#}"))
}

fn read_file(permits: &Permits, path: &Path) -> anyhow::Result<String> {
    let mut text = String::new();
    permits.open(path, false)?.take(MAX_SCHEMA_BYTES + 1).read_to_string(&mut text)?;
    ensure!(text.len() as u64 <= MAX_SCHEMA_BYTES, "it is larger than {MAX_SCHEMA_BYTES} bytes");
    Ok(text)
}

/// The schema in the app or in its file, with its text. A file's imports are looked for in its folder, and in those above.
fn own_type(
    permits: &Arc<Permits>,
    format: &SchemaFormat,
    own: &OwnSchema,
) -> anyhow::Result<(Type, String)> {
    let (name, path) = match own {
        OwnSchema::Text(_) => ("schema.def", None),
        OwnSchema::File(path) => (&**path, Some(Path::new(path).to_owned())),
    };
    let load = || {
        let text = match own {
            OwnSchema::Text(text) => text.clone(),
            OwnSchema::File(path) => read_file(permits, Path::new(path))?,
        };
        let permits = permits.clone();
        let import = move |name: &str| {
            path.as_ref()?.ancestors().skip(1).find_map(|folder| read_file(&permits, &folder.join(name)).ok())
        };
        anyhow::Ok((Parsed::new(format.language, &text, &[], import)?.into_type(format)?, text))
    };
    load().with_context(|| format!("cannot use {name}"))
}

fn registered_type(client: &RegistryClient, format: &SchemaFormat, id: u32) -> anyhow::Result<Type> {
    Parsed::registered(format, id, client.schema(id)?)?.into_type(format)
}

/// A source's schemas.
pub(super) struct SchemaReader {
    format: SchemaFormat,
    /// Only if messages name their schemas.
    client: Option<RegistryClient>,
    /// The one that the mapping names.
    expected: Option<Type>,
    /// By their ids, with why one cannot be had, and since when.
    known: BTreeMap<u32, Result<Parsed, (String, Instant)>>,
}

impl SchemaReader {
    /// `body` has the attributes that messages give.
    pub fn open(permits: &Arc<Permits>, format: &SchemaFormat, body: &Schema) -> anyhow::Result<Self> {
        permits.admit_schemas(format)?;
        let client = format.registry.as_ref().map(|it| RegistryClient::new(permits, it)).transpose()?;
        let expected = match (&format.own, &client, format.registry.as_ref().and_then(|it| it.id)) {
            (Some(own), ..) => Some(own_type(permits, format, own)?.0),
            (None, Some(client), Some(id)) => Some(registered_type(client, format, id)?),
            (None, Some(_), None) => None,
            (None, None, _) => {
                Some(Type::Avro(AvroSchema::parse(&AvroSchema::text_for(body, false), [])?.into()))
            }
        };
        let client = client.filter(|_| format.registry.as_ref().is_some_and(|it| it.is_framed));
        Ok(Self { format: format.clone(), client, expected, known: BTreeMap::new() })
    }

    /// The outer error is the registry's, and says nothing of the message. The inner one is the message's own.
    pub fn datum<'a>(&'a mut self, message: &'a [u8]) -> anyhow::Result<Result<Datum<'a>, String>> {
        let Some(client) = &self.client else {
            return Ok(Ok(match self.expected.as_ref().context("it has no schema")? {
                Type::Avro(schema) => Datum::Avro { bytes: message, written_with: schema, expected: None },
                Type::Protobuf(ty) => Datum::Protobuf { bytes: message, ty: ty.clone() },
            }));
        };
        let Some((&[0, a, b, c, d], mut bytes)) = message.split_first_chunk() else {
            return Ok(Err(UNFRAMED.into()));
        };
        let id = u32::from_be_bytes([a, b, c, d]);
        if id > i32::MAX as u32 {
            return Ok(Err(UNFRAMED.into()));
        }
        if self
            .known
            .get(&id)
            .is_none_or(|known| known.as_ref().is_err_and(|(_, at)| at.elapsed() > ABSENCE_TRUST))
        {
            let parsed = Parsed::registered(&self.format, id, client.schema(id)?);
            if self.known.len() == MAX_KNOWN_SCHEMAS {
                self.known.clear();
            }
            self.known.insert(id, parsed.map_err(|error| (format!("{error:#}"), Instant::now())));
        }
        Ok(match (&self.known[&id], &self.expected) {
            (Err((cause, _)), _) => Err(cause.clone()),
            (Ok(Parsed::Avro(written_with)), expected) => {
                let expected = if let Some(Type::Avro(schema)) = expected { Some(&**schema) } else { None };
                Ok(Datum::Avro { bytes, written_with, expected })
            }
            (Ok(Parsed::Protobuf(schema)), expected) => {
                let written = take_indexes(&mut bytes).and_then(|indexes| schema.message_at(&indexes));
                let own = if let Some(Type::Protobuf(ty)) = expected { Some(ty) } else { None };
                let wanted = own.map(ProtobufType::name).or(self
                    .format
                    .message
                    .as_ref()
                    .and_then(|it| it.rsplit('.').next()));
                match (written, wanted) {
                    (None, _) => Err(format!("it names no message of schema {id}")),
                    (Some(ty), Some(wanted)) if ty.name() != wanted => {
                        Err(format!("it is a {}, and no {wanted}", ty.name()))
                    }
                    // Fields go by their numbers, so the mapping's own schema reads all versions.
                    (Some(ty), _) => Ok(Datum::Protobuf { bytes, ty: own.cloned().unwrap_or(ty) }),
                }
            }
        })
    }
}

/// Their count and then each of them, as zigzag varints. A count of zero stands for the first message.
fn take_indexes(bytes: &mut &[u8]) -> Option<Vec<usize>> {
    let mut take = || {
        let zigzag =
            prost_reflect::prost::encoding::decode_varint(bytes).ok().filter(|zigzag| zigzag % 2 == 0)?;
        usize::try_from(zigzag / 2).ok()
    };
    match take()? {
        0 => Some(vec![0]),
        count => (count <= MAX_INDEXES).then(|| (0..count).map(|_| take()).collect())?,
    }
}

fn put_indexes(indexes: &[usize], out: &mut Vec<u8>) {
    let numbers = if indexes == [0] { vec![0] } else { [&[indexes.len()], indexes].concat() };
    numbers.iter().for_each(|&number| prost_reflect::prost::encoding::encode_varint(2 * number as u64, out));
}

/// A sink's schema.
pub(super) struct SchemaWriter {
    ty: Type,
    /// What each message begins with.
    frame: Vec<u8>,
}

impl SchemaWriter {
    /// `is_flat` says that messages are made of the stream's attributes, and not of a payload.
    pub fn open(
        permits: &Arc<Permits>,
        format: &SchemaFormat,
        stream: &Schema,
        is_flat: bool,
    ) -> anyhow::Result<Self> {
        permits.admit_schemas(format)?;
        let registry = format.registry.as_ref();
        let client = registry.map(|it| RegistryClient::new(permits, it)).transpose()?;
        let subject = registry.and_then(|it| it.subject.as_deref()).unwrap_or_default();
        let mut id = registry.and_then(|it| it.id);
        if let (None, None, Some(client)) = (id, &format.own, &client) {
            id = client.latest(subject)?;
        }
        let (ty, text) = match (&format.own, client.as_ref().zip(id)) {
            (Some(own), _) => own_type(permits, format, own)?,
            (None, Some((client, id))) => (registered_type(client, format, id)?, String::new()),
            (None, None) => {
                ensure!(format.language == SchemaLanguage::Avro, "the registry has no subject {subject}");
                let text = AvroSchema::text_for(stream, client.is_some());
                (Type::Avro(AvroSchema::parse(&text, [])?.into()), text)
            }
        };
        let names: Vec<_> = stream.attributes.iter().map(|attribute| &*attribute.name).collect();
        match &ty {
            _ if !is_flat => {}
            Type::Avro(schema) => schema.check_fields(&names)?,
            Type::Protobuf(ty) => ty.check_fields(&names)?,
        }
        let mut frame = Vec::new();
        if let Some(client) = client.filter(|_| registry.is_some_and(|it| it.is_framed)) {
            frame.push(0);
            frame.extend(
                id.map_or_else(|| client.register(subject, format.language, &text), Ok)?.to_be_bytes(),
            );
            if let Type::Protobuf(ty) = &ty {
                put_indexes(&ty.indexes(), &mut frame);
            }
        }
        Ok(Self { ty, frame })
    }

    /// Makes a message of an event's JSON, or says why the schema cannot hold it.
    pub fn encode(&self, json: &[u8]) -> Result<Vec<u8>, String> {
        let event = serde_json::from_slice(json).map_err(|error| format!("it is not JSON: {error}"))?;
        let mut message = self.frame.clone();
        match &self.ty {
            Type::Avro(schema) => schema.write(&event, &mut message)?,
            Type::Protobuf(ty) => ty.write(&event, &mut message)?,
        }
        Ok(message)
    }
}
