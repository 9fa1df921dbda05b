//! Makes an Avro message of JSON: exactly, or not at all.

use apache_avro::schema::{DecimalSchema, RecordField};
use apache_avro::types::Value;
use apache_avro::writer::datum::GenericDatumWriter;
use apache_avro::{BigDecimal, Decimal, Schema};
use serde_json::{Map, Value as Json};

use super::{AvroSchema, field_named};
use crate::format::{bytes_of_legible, quote};

const MAX_DEPTH: usize = 32;
/// Each branch of a union is tried in turn, and unions may nest.
const MAX_STEPS: usize = 4 << 20;
const MAX_DECIMAL_DIGITS: usize = 1_000;

impl AvroSchema {
    pub fn write(&self, event: &Json, out: &mut Vec<u8>) -> Result<(), String> {
        let value = Conversion { of: self, steps: 0 }.value(event, &self.root, 0)?;
        let writer = GenericDatumWriter::builder(&self.root).schemata(self.all()).and_then(|it| it.build());
        writer
            .and_then(|writer| writer.write_value_ref(out, &value))
            .map(drop)
            .map_err(|error| error.to_string())
    }
}

struct Conversion<'a> {
    of: &'a AvroSchema,
    steps: usize,
}

impl Conversion<'_> {
    fn value(&mut self, json: &Json, schema: &Schema, depth: usize) -> Result<Value, String> {
        self.steps += 1;
        if depth > MAX_DEPTH || self.steps > MAX_STEPS {
            return Err("it nests too deeply".into());
        }
        let misfit = || format!("{} does not fit its Avro type", quote(&json.to_string()));
        match (json, self.of.named(schema)) {
            (_, Schema::Union(union)) => {
                let mut outcome = Err(misfit());
                for (at, branch) in
                    (0..).zip(union.variants()).filter(|(_, it)| json.is_null() == matches!(it, Schema::Null))
                {
                    outcome =
                        self.value(json, branch, depth + 1).map(|value| Value::Union(at, Box::new(value)));
                    if outcome.is_ok() {
                        break;
                    }
                }
                outcome
            }
            (Json::Object(members), Schema::Record(record)) => {
                self.record(members, &record.fields, depth + 1)
            }
            (Json::Object(members), Schema::Map(map)) => {
                let entry = |(key, member): (&String, _)| {
                    Ok((key.clone(), self.value(member, &map.types, depth + 1)?))
                };
                members.iter().map(entry).collect::<Result<_, _>>().map(Value::Map)
            }
            (Json::Array(items), Schema::Array(array)) => items
                .iter()
                .map(|it| self.value(it, &array.items, depth + 1))
                .collect::<Result<_, _>>()
                .map(Value::Array),
            // An attribute holds what is nested as text.
            (Json::String(text), nested @ (Schema::Record(_) | Schema::Map(_) | Schema::Array(_))) => {
                self.value(&serde_json::from_str(text).map_err(|_| misfit())?, nested, depth + 1)
            }
            (_, schema) => scalar(json, schema).ok_or_else(misfit),
        }
    }

    fn record(
        &mut self,
        members: &Map<String, Json>,
        fields: &[RecordField],
        depth: usize,
    ) -> Result<Value, String> {
        let mut given = vec![None; fields.len()];
        for (key, member) in members {
            let at =
                field_named(fields, key).ok_or_else(|| format!("the schema has no field {}", quote(key)))?;
            if given[at].replace(member).is_some() {
                return Err(format!("it gives {} twice", fields[at].name));
            }
        }
        let field = |(field, given): (&RecordField, Option<&Json>)| {
            let value =
                self.value(given.or(field.default.as_ref()).unwrap_or(&Json::Null), &field.schema, depth);
            Ok((field.name.clone(), value.map_err(|cause| format!("{}: {cause}", field.name))?))
        };
        fields.iter().zip(given).map(field).collect::<Result<_, _>>().map(Value::Record)
    }
}

fn scalar(json: &Json, schema: &Schema) -> Option<Value> {
    let long = || {
        json.as_i64()
            .or_else(|| json.as_f64().filter(|it| it.fract() == 0.0 && it.abs() < 9e15).map(|it| it as i64))
    };
    let int = || i32::try_from(long()?).ok();
    // JSON has what is not finite in quotes.
    let real = || json.as_f64().or_else(|| json.as_str()?.parse().ok().filter(|it: &f64| !it.is_finite()));
    let text = || json.as_str().map(String::from).or_else(|| (!json.is_null()).then(|| json.to_string()));
    let bytes = || bytes_of_legible(json.as_str()?);
    let number = || {
        let number: BigDecimal = text().filter(|text| text.len() <= MAX_DECIMAL_DIGITS)?.parse().ok()?;
        (number.fractional_digit_count().unsigned_abs() <= MAX_DECIMAL_DIGITS as u64).then_some(number)
    };
    Some(match schema {
        Schema::Null => json.as_null().map(|()| Value::Null)?,
        Schema::Boolean => Value::Boolean(json.as_bool()?),
        Schema::Int => Value::Int(int()?),
        Schema::Long => Value::Long(long()?),
        Schema::Float => Value::Float(real().filter(|&it| it.is_finite() == (it as f32).is_finite())? as f32),
        Schema::Double => Value::Double(real()?),
        Schema::String => Value::String(text()?),
        Schema::Bytes => Value::Bytes(bytes()?),
        Schema::Fixed(fixed) => Value::Fixed(fixed.size, bytes().filter(|bytes| bytes.len() == fixed.size)?),
        Schema::Enum(it) => Value::Enum(it.symbols.iter().position(|symbol| json == symbol)? as u32, text()?),
        Schema::Uuid(_) => Value::Uuid(json.as_str()?.parse().ok()?),
        Schema::Date => Value::Date(int()?),
        Schema::TimeMillis => Value::TimeMillis(int()?),
        Schema::TimeMicros => Value::TimeMicros(long()?),
        Schema::TimestampMillis => Value::TimestampMillis(long()?),
        Schema::TimestampMicros => Value::TimestampMicros(long()?),
        Schema::TimestampNanos => Value::TimestampNanos(long()?),
        Schema::LocalTimestampMillis => Value::LocalTimestampMillis(long()?),
        Schema::LocalTimestampMicros => Value::LocalTimestampMicros(long()?),
        Schema::LocalTimestampNanos => Value::LocalTimestampNanos(long()?),
        Schema::BigDecimal => Value::BigDecimal(number()?),
        Schema::Decimal(DecimalSchema { precision, scale, .. }) if *scale <= MAX_DECIMAL_DIGITS => {
            let number = number()?;
            let scaled = Some(number.with_scale(*scale as i64))
                .filter(|it| *it == number && it.digits() <= precision.get() as u64)?;
            Value::Decimal(Decimal::new(scaled.into_bigint_and_exponent().0.to_signed_bytes_be()).ok()?)
        }
        _ => return None,
    })
}
