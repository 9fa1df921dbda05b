//! Avro's binary encoding, one record to a message.
//!
//! A message is always decoded by the schema that it was written with. The schema that a source expects only adds the
//! aliases and defaults of its fields, since each value is converted to its attribute's type in any case.

mod read;
mod write;

use anyhow::ensure;
use apache_avro::Schema;
use apache_avro::schema::{Names, RecordField, ResolvedSchema};
use dunlin_protocol::Type;
use serde_json::json;

use super::streams::same_name;

/// What one message may unpack to. An array of nulls takes a few bytes, however long it is.
const MAX_DECODED_BYTES: usize = 64 << 20;

pub struct AvroSchema {
    root: Schema,
    /// Those that it refers to, each after those that it needs.
    references: Vec<Schema>,
    names: Names,
}

impl AvroSchema {
    pub fn parse<'a>(text: &str, references: impl IntoIterator<Item = &'a str>) -> anyhow::Result<Self> {
        apache_avro::util::max_allocation_bytes(MAX_DECODED_BYTES);
        let (root, references) = Schema::parse_str_with_list(text, references)?;
        let resolved = ResolvedSchema::new_with_schemata(references.iter().chain([&root]).collect())?;
        let names =
            resolved.get_names().iter().map(|(name, &schema)| (name.clone(), schema.clone())).collect();
        Ok(Self { root, references, names })
    }

    /// A record with a field for each attribute. Those that allow null have it as their default, so that more can be added.
    pub fn text_for(stream: &dunlin_protocol::Schema, allows_null: bool) -> String {
        let field = |attribute: &dunlin_protocol::Attribute| {
            let ty = match attribute.ty {
                Type::Bool => "boolean",
                Type::Int => "int",
                Type::Long => "long",
                Type::Float => "float",
                Type::Double => "double",
                Type::String | Type::Object => "string",
            };
            match allows_null {
                true => json!({"name": attribute.name, "type": ["null", ty], "default": null}),
                false => json!({"name": attribute.name, "type": ty}),
            }
        };
        let fields: Vec<_> = stream.attributes.iter().map(field).collect();
        json!({"type": "record", "name": stream.stream.name, "fields": fields}).to_string()
    }

    /// Fails unless each of the names has a field, and each field that needs a value has a name.
    pub fn check_fields(&self, names: &[&str]) -> anyhow::Result<()> {
        let Schema::Record(record) = self.named(&self.root) else {
            anyhow::bail!("the schema is not a record")
        };
        let filled: Vec<_> = names.iter().map(|name| field_named(&record.fields, name)).collect();
        for (name, field) in names.iter().zip(&filled) {
            ensure!(field.is_some(), "the schema has no field for the attribute {name}");
        }
        for (at, field) in record.fields.iter().enumerate() {
            let is_fine = filled.contains(&Some(at)) || field.default.is_some() || field.is_nullable();
            ensure!(is_fine, "no attribute gives the schema's field {}, which has no default", field.name);
        }
        Ok(())
    }

    fn all(&self) -> Vec<&Schema> {
        self.references.iter().chain([&self.root]).collect()
    }

    fn named<'a>(&'a self, schema: &'a Schema) -> &'a Schema {
        match schema {
            Schema::Ref { name } => self.names.get(name).unwrap_or(schema),
            _ => schema,
        }
    }
}

fn field_named(fields: &[RecordField], name: &str) -> Option<usize> {
    let exact = fields.iter().position(|field| field.name == name);
    let aliased = || fields.iter().position(|field| field.aliases.iter().any(|alias| alias == name));
    exact.or_else(aliased).or_else(|| fields.iter().position(|field| same_name(&field.name, name)))
}
