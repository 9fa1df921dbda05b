//! Protobuf, by schemas that are compiled from their `.proto` text when they are needed.

use std::borrow::Cow;
use std::cell::Cell;

use anyhow::{Context, ensure};
use base64::Engine;
use dunlin_query::connector::Selector;
use prost_reflect::prost::Message;
use prost_reflect::{
    DynamicMessage, FieldDescriptor, FileDescriptor, Kind, MapKey, MessageDescriptor, ReflectMessage,
    SerializeOptions, Value,
};
use protox::file::{File, FileResolver, GoogleFileResolver};
use serde_json::Value as Json;

use super::rows::Rows;
use super::streams::same_name;
use super::values::{Found, push_found};
use super::{bytes_of_legible, legible, quote, time_text};

const MAIN: &str = "schema.proto";
const MAX_FILES: usize = 128;
const MAX_OPTION_PARTS: usize = 100;
const TIMESTAMP: &str = "google.protobuf.Timestamp";
const WRAPPERS: &str = "google/protobuf/wrappers.proto";

pub struct ProtobufSchema(FileDescriptor);

/// One of a schema's messages.
#[derive(Clone)]
pub struct ProtobufType(MessageDescriptor);

struct Files<F> {
    main: String,
    import: F,
    opened: Cell<usize>,
}

impl<F: Fn(&str) -> Option<String>> FileResolver for Files<F> {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        if self.opened.replace(self.opened.get() + 1) == MAX_FILES {
            return Err(protox::Error::new(format!("it imports more than {MAX_FILES} files")));
        }
        GoogleFileResolver::new().open_file(name).or_else(|not_found| match name {
            MAIN => parse_file(name, &self.main),
            _ => parse_file(name, &(self.import)(name).ok_or(not_found)?),
        })
    }
}

/// The compiler builds an option's value by recursion, so one that nests without end would overflow the stack.
fn parse_file(name: &str, text: &str) -> Result<File, protox::Error> {
    fn has_deep_option(message: &DynamicMessage) -> bool {
        let is_option = message.descriptor().name() == "UninterpretedOption";
        message.fields().any(|(_, value)| match value {
            Value::String(text) => is_option && text.matches(['{', '<']).count() > MAX_OPTION_PARTS,
            Value::List(parts) if is_option => parts.len() > MAX_OPTION_PARTS,
            Value::List(items) => items.iter().filter_map(Value::as_message).any(has_deep_option),
            other => other.as_message().is_some_and(has_deep_option),
        })
    }
    let file = File::from_source(name, text)?;
    let mut tree = DynamicMessage::new(file.file_descriptor_proto().descriptor());
    tree.transcode_from(file.file_descriptor_proto()).map_err(protox::Error::new)?;
    match has_deep_option(&tree) {
        true => {
            Err(protox::Error::new(format!("an option in {name} has more than {MAX_OPTION_PARTS} parts")))
        }
        false => Ok(file),
    }
}

impl ProtobufSchema {
    /// `import` gives the text of another file. Google's well-known types are built in.
    pub fn parse(text: &str, import: impl Fn(&str) -> Option<String> + 'static) -> anyhow::Result<Self> {
        let mut compiler =
            protox::Compiler::with_file_resolver(Files { main: text.into(), import, opened: Cell::new(0) });
        // This form of the error has its line.
        compiler.open_file(MAIN).map_err(|error| anyhow::anyhow!("{error:?}"))?;
        compiler.descriptor_pool().get_file_by_name(MAIN).map(Self).context("it is empty")
    }

    /// The message of that name, with or without its package, or else the first.
    pub fn message(&self, name: Option<&str>) -> anyhow::Result<ProtobufType> {
        let Some(name) = name else { return self.message_at(&[0]).context("the schema has no message") };
        let in_package = format!("{}.{name}", self.0.package_name());
        let found =
            [name, &in_package].into_iter().find_map(|name| self.0.parent_pool().get_message_by_name(name));
        let own = found.filter(|message| message.parent_file() == self.0);
        own.map(ProtobufType).with_context(|| format!("the schema has no message {}", quote(name)))
    }

    /// By its position in the file, and then in each message around it.
    pub fn message_at(&self, indexes: &[usize]) -> Option<ProtobufType> {
        let (first, rest) = indexes.split_first()?;
        let inner = |outer: MessageDescriptor, &index| {
            outer.child_messages().filter(|it| !it.is_map_entry()).nth(index)
        };
        rest.iter().try_fold(self.0.messages().nth(*first)?, inner).map(ProtobufType)
    }
}

impl ProtobufType {
    pub fn name(&self) -> &str {
        self.0.name()
    }

    /// See [`ProtobufSchema::message_at`].
    pub fn indexes(&self) -> Vec<usize> {
        let position = |message: MessageDescriptor| match message.parent_message() {
            Some(outer) => {
                outer.child_messages().filter(|it| !it.is_map_entry()).position(|it| it == message)
            }
            None => message.parent_file().messages().position(|it| it == message),
        };
        let outwards = std::iter::successors(Some(self.0.clone()), MessageDescriptor::parent_message);
        let mut indexes: Vec<_> = outwards.filter_map(position).collect();
        indexes.reverse();
        indexes
    }

    pub fn check_fields(&self, names: &[&str]) -> anyhow::Result<()> {
        for name in names {
            ensure!(
                field_named(&self.0, name).is_some(),
                "{} has no field for the attribute {name}",
                self.name()
            );
        }
        Ok(())
    }

    pub(super) fn read(&self, message: &[u8], rows: &mut Rows) -> Result<(), String> {
        let decoded = DynamicMessage::decode(self.0.clone(), message).map_err(|error| error.to_string())?;
        // Other bytes can pass for fields of a later schema, which would give an event of zeros.
        if decoded.fields().next().is_none() && decoded.unknown_fields().next().is_some() {
            return Err(format!("it has only fields that {} does not have", self.name()));
        }
        let root = Value::Message(decoded);
        push_found(rows, |selector| match selector {
            Selector::Path(path) => find(&root, &Kind::Message(self.0.clone()), &path.steps),
            _ => Ok(None),
        })
    }

    /// Takes Protobuf's own form of JSON, and at the top also the forms in which attributes have their values.
    pub fn write(&self, event: &Json, out: &mut Vec<u8>) -> Result<(), String> {
        let member = |(key, json): (&String, &Json)| {
            let field = field_named(&self.0, key)
                .ok_or_else(|| format!("{} has no field {}", self.name(), quote(key)))?;
            Ok::<_, String>((
                field.name().to_owned(),
                canonical(json, &field).unwrap_or_else(|| json.clone()),
            ))
        };
        let members: Json =
            event.as_object().ok_or("it is not an object")?.iter().map(member).collect::<Result<_, _>>()?;
        let message = DynamicMessage::deserialize(self.0.clone(), members);
        let message = message.map_err(|error| format!("it does not fit {}: {error}", self.name()))?;
        message.encode(out).map_err(|error| error.to_string())
    }
}

fn field_named(message: &MessageDescriptor, name: &str) -> Option<FieldDescriptor> {
    let exact = message.get_field_by_name(name).or_else(|| message.get_field_by_json_name(name));
    exact.or_else(|| message.fields().find(|field| same_name(field.name(), name)))
}

fn canonical(json: &Json, field: &FieldDescriptor) -> Option<Json> {
    let nested =
        |text: &str| serde_json::from_str(text).ok().filter(|it: &Json| it.is_object() || it.is_array());
    match (json, field.kind()) {
        (Json::String(text), _) if field.is_list() => nested(text),
        (Json::Number(millis), Kind::Message(it)) if it.full_name() == TIMESTAMP => {
            Some(time_text(millis.as_i64()?).into())
        }
        (Json::String(text), Kind::Message(it)) if it.parent_file().name() != WRAPPERS => nested(text),
        (Json::String(text), Kind::Bytes) => {
            Some(base64::engine::general_purpose::STANDARD.encode(bytes_of_legible(text)?).into())
        }
        _ => None,
    }
}

/// `kind` is that of the value, or of its items. The depth is bounded by the app's path, and by that of the message.
fn find(value: &Value, kind: &Kind, steps: &[String]) -> Result<Option<Found<'static>>, String> {
    let Some((step, rest)) = steps.split_first() else { return leaf(value, kind).map(Some) };
    let inner = match (value, kind) {
        (Value::Message(message), _) => match field_named(&message.descriptor(), step) {
            Some(field)
                if field.supports_presence() && !message.has_field(&field) && !has_default(&field) =>
            {
                return Ok(Some(Found::NULL));
            }
            field => field.map(|field| (message.get_field(&field), field.kind())),
        },
        (Value::List(items), _) => {
            step.parse().ok().and_then(|at: usize| items.get(at)).map(|it| (Cow::Borrowed(it), kind.clone()))
        }
        (Value::Map(entries), Kind::Message(entry)) => {
            let found = entries.iter().find(|(key, _)| key_text(key) == *step);
            found.map(|(_, value)| (Cow::Borrowed(value), entry.map_entry_value_field().kind()))
        }
        _ => None,
    };
    inner.map_or(Ok(None), |(value, kind)| find(&value, &kind, rest))
}

fn has_default(field: &FieldDescriptor) -> bool {
    field.field_descriptor_proto().default_value.is_some()
}

fn key_text(key: &MapKey) -> String {
    leaf(&key.clone().into(), &Kind::String).map_or(String::new(), |found| found.text.into())
}

fn leaf(value: &Value, kind: &Kind) -> Result<Found<'static>, String> {
    let number = |message: &DynamicMessage, field| message.get_field_by_number(field).map(Cow::into_owned);
    Ok(match value {
        Value::Bool(truth) => Found::literal(truth),
        Value::I32(number) => Found::literal(number),
        Value::I64(number) => Found::literal(number),
        Value::U32(number) => Found::literal(number),
        Value::U64(number) => Found::literal(number),
        Value::F32(number) => Found::literal(format_args!("{number:?}")),
        Value::F64(number) => Found::literal(format_args!("{number:?}")),
        Value::String(text) => Found::text(text.clone()),
        Value::Bytes(bytes) => Found::text(legible(bytes).into_owned()),
        Value::EnumNumber(number) => match kind.as_enum().and_then(|it| it.get_value(*number)) {
            Some(known) => Found::text(known.name().to_owned()),
            None => Found::literal(number),
        },
        Value::Message(message) => match (message.descriptor(), number(message, 1), number(message, 2)) {
            (it, Some(Value::I64(seconds)), Some(Value::I32(nanos))) if it.full_name() == TIMESTAMP => {
                let millis = seconds.saturating_mul(1_000).saturating_add((nanos / 1_000_000).into());
                Found { millis: Some(millis), ..Found::literal(millis) }
            }
            (it, Some(wrapped), _) if it.parent_file().name() == WRAPPERS => leaf(&wrapped, kind)?,
            _ => Found::text(json(value, kind)?.to_string()),
        },
        Value::List(_) | Value::Map(_) => Found::text(json(value, kind)?.to_string()),
    })
}

fn json(value: &Value, kind: &Kind) -> Result<Json, String> {
    match (value, kind) {
        (Value::Message(message), _) => {
            let options = SerializeOptions::new().use_proto_field_name(true).stringify_64_bit_integers(false);
            message
                .serialize_with_options(serde_json::value::Serializer, &options)
                .map_err(|error| error.to_string())
        }
        (Value::List(items), _) => items.iter().map(|item| json(item, kind)).collect(),
        (Value::Map(entries), Kind::Message(entry)) => {
            let kind = entry.map_entry_value_field().kind();
            entries.iter().map(|(key, value)| Ok((key_text(key), json(value, &kind)?))).collect()
        }
        _ => leaf(value, kind).map(Found::into_json),
    }
}
