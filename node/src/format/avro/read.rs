//! Finds a mapping's values in an Avro message.

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value;
use apache_avro::{BigDecimal, Schema};
use dunlin_query::connector::Selector;
use serde_json::Value as Json;

use super::{AvroSchema, field_named};
use crate::format::legible;
use crate::format::rows::Rows;
use crate::format::values::{Found, push_found};

/// Printing a decimal takes time that grows with the square of its length.
const MAX_DECIMAL_BITS: u64 = 4_096;
const DAY_MS: i64 = 86_400_000;

impl AvroSchema {
    /// Appends the event of a message that was written with this schema.
    pub(in crate::format) fn read(
        &self,
        mut message: &[u8],
        expected: Option<&Self>,
        rows: &mut Rows,
    ) -> Result<(), String> {
        let reader =
            GenericDatumReader::builder(&self.root).writer_schemata(self.all()).and_then(|it| it.build());
        let value = reader.and_then(|reader| reader.read_value(&mut message));
        let value = value.map_err(|error| format!("it does not fit its Avro schema: {error}"))?;
        if !message.is_empty() {
            return Err(format!("it does not fit its Avro schema: {} bytes are left over", message.len()));
        }
        push_found(rows, |selector| match selector {
            Selector::Path(path) => self.find(&value, expected, &path.steps),
            _ => Ok(None),
        })
    }

    fn find<'a>(
        &self,
        root: &'a Value,
        expected: Option<&Self>,
        steps: &[String],
    ) -> Result<Option<Found<'a>>, String> {
        let (mut value, mut schema) = self.unwrap(root, &self.root);
        let mut expectation = expected.map(|expected| &expected.root);
        for (at, step) in steps.iter().enumerate() {
            let wanted =
                expected.zip(expectation).and_then(|(expected, schema)| expected.branch(schema, value));
            let inner = match (value, schema, wanted) {
                (Value::Null, ..) => break,
                (Value::Record(values), Schema::Record(record), _) => {
                    let wanted = match wanted {
                        Some(Schema::Record(it)) => field_named(&it.fields, step).map(|at| &it.fields[at]),
                        _ => None,
                    };
                    let names =
                        wanted.into_iter().flat_map(|field| [&field.name].into_iter().chain(&field.aliases));
                    let found = names.chain([step]).find_map(|name| field_named(&record.fields, name));
                    if found.is_none() {
                        return Ok(wanted
                            .and_then(|it| it.default.as_ref())
                            .and_then(|it| default_at(it, &steps[at + 1..])));
                    }
                    expectation = wanted.map(|field| &field.schema);
                    found.and_then(|at| Some((&values.get(at)?.1, &record.fields[at].schema)))
                }
                (Value::Array(items), Schema::Array(array), wanted) => {
                    expectation = if let Some(Schema::Array(it)) = wanted { Some(&it.items) } else { None };
                    step.parse().ok().and_then(|at: usize| items.get(at)).map(|item| (item, &*array.items))
                }
                (Value::Map(entries), Schema::Map(map), wanted) => {
                    expectation = if let Some(Schema::Map(it)) = wanted { Some(&it.types) } else { None };
                    entries.get(step).map(|entry| (entry, &*map.types))
                }
                _ => None,
            };
            let Some(inner) = inner else { return Ok(None) };
            (value, schema) = self.unwrap(inner.0, inner.1);
        }
        match value {
            Value::Record(_) | Value::Array(_) | Value::Map(_) => {
                Ok(Some(Found::text(self.json(value, schema)?.to_string())))
            }
            _ => scalar(value, schema).map(Some),
        }
    }

    /// A union's value is that of its branch.
    fn unwrap<'v, 's>(&'s self, value: &'v Value, schema: &'s Schema) -> (&'v Value, &'s Schema) {
        match (value, schema) {
            (Value::Union(branch, inner), Schema::Union(union)) => {
                (inner, self.named(union.variants().get(*branch as usize).unwrap_or(schema)))
            }
            _ => (value, self.named(schema)),
        }
    }

    /// The schema, or the first branch of it, that is nested as the value is.
    fn branch<'s>(&'s self, schema: &'s Schema, value: &Value) -> Option<&'s Schema> {
        let branches =
            if let Schema::Union(union) = schema { union.variants() } else { std::slice::from_ref(schema) };
        branches.iter().map(|branch| self.named(branch)).find(|branch| {
            matches!(
                (value, branch),
                (Value::Record(_), Schema::Record(_))
                    | (Value::Array(_), Schema::Array(_))
                    | (Value::Map(_), Schema::Map(_))
            )
        })
    }

    /// The decoder has bounded the depth.
    fn json(&self, value: &Value, schema: &Schema) -> Result<Json, String> {
        match self.unwrap(value, schema) {
            (Value::Record(values), Schema::Record(record)) => {
                let fields = values.iter().zip(&record.fields);
                fields.map(|((name, value), field)| Ok((name, self.json(value, &field.schema)?))).collect()
            }
            (Value::Array(items), Schema::Array(array)) => {
                items.iter().map(|it| self.json(it, &array.items)).collect()
            }
            (Value::Map(entries), Schema::Map(map)) => {
                entries.iter().map(|(key, value)| Ok((key, self.json(value, &map.types)?))).collect()
            }
            (value, schema) => scalar(value, schema).map(Found::into_json),
        }
    }
}

fn default_at(default: &Json, steps: &[String]) -> Option<Found<'static>> {
    let inner = steps.iter().try_fold(default, |outer, step| match outer {
        Json::Null => Some(outer),
        _ => outer.get(step).or_else(|| outer.get(step.parse::<usize>().ok()?)),
    });
    inner.map(|json| match json {
        Json::String(text) => Found::text(text.clone()),
        Json::Array(_) | Json::Object(_) => Found::text(json.to_string()),
        _ => Found::literal(json),
    })
}

/// A time keeps its own unit, unless it is the event's.
fn scalar<'a>(value: &'a Value, schema: &Schema) -> Result<Found<'a>, String> {
    let time = |number: i64, millis: i64| Found { millis: Some(millis), ..Found::literal(number) };
    let decimal = |number: &BigDecimal| match number.as_bigint_and_scale().0.bits() <= MAX_DECIMAL_BITS {
        true => Ok(Found::literal(number)),
        false => Err(format!("a decimal has more than {MAX_DECIMAL_BITS} bits")),
    };
    Ok(match (value, schema) {
        (Value::Null, _) => Found::NULL,
        (Value::Boolean(truth), _) => Found::literal(truth),
        (Value::Int(number) | Value::TimeMillis(number), _) => Found::literal(number),
        (Value::Long(number) | Value::TimeMicros(number), _) => Found::literal(number),
        (Value::Float(number), _) => Found::literal(format_args!("{number:?}")),
        (Value::Double(number), _) => Found::literal(format_args!("{number:?}")),
        (Value::String(text) | Value::Enum(_, text), _) => Found::text(text),
        (Value::Bytes(bytes) | Value::Fixed(_, bytes), _) => Found::text(legible(bytes)),
        (Value::Uuid(uuid), _) => Found::text(uuid.to_string()),
        (&Value::Date(days), _) => time(days.into(), i64::from(days) * DAY_MS),
        (&(Value::TimestampMillis(at) | Value::LocalTimestampMillis(at)), _) => time(at, at),
        (&(Value::TimestampMicros(at) | Value::LocalTimestampMicros(at)), _) => {
            time(at, at.div_euclid(1_000))
        }
        (&(Value::TimestampNanos(at) | Value::LocalTimestampNanos(at)), _) => {
            time(at, at.div_euclid(1_000_000))
        }
        (Value::BigDecimal(number), _) => decimal(number)?,
        (Value::Decimal(digits), Schema::Decimal(schema)) => {
            decimal(&BigDecimal::new(digits.clone().into(), schema.scale as i64))?
        }
        _ => return Err("an Avro duration cannot be read".into()),
    })
}
