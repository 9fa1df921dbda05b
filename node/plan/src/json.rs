//! Values to and from JSON. An object keeps the order of its keys, and a whole number is a long.

use std::fmt;

use dunlin_protocol::collection::{CollectionKind, MAX_DEPTH};
use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Serialize, Serializer};

use crate::Datum;
use crate::collection::MAX_COLLECTION_BYTES;

impl Datum {
    pub fn from_json(text: &str) -> Result<Datum, serde_json::Error> {
        serde_json::from_str(text).map(|Parsed(datum)| datum)
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(&Written(self)).expect("every key is written as a string")
    }
}

struct Parsed(Datum);

impl<'de> Deserialize<'de> for Parsed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue).map(Parsed)
    }
}

struct AnyValue;

fn too_large<E: de::Error>() -> E {
    E::custom(format!(
        "it is more than {MAX_DEPTH} deep, or takes more than {} MiB",
        MAX_COLLECTION_BYTES >> 20
    ))
}

impl<'de> Visitor<'de> for AnyValue {
    type Value = Datum;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Datum, E> {
        Ok(Datum::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Datum, E> {
        Ok(Datum::bool(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Datum, E> {
        Ok(Datum::Long(value))
    }

    /// One that no long holds is most likely an identifier, whose digits a double would lose.
    fn visit_u64<E>(self, value: u64) -> Result<Datum, E> {
        Ok(i64::try_from(value).map_or_else(|_| value.to_string().as_str().into(), Datum::Long))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Datum, E> {
        Ok(Datum::double(value))
    }

    fn visit_str<E>(self, value: &str) -> Result<Datum, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Datum, A::Error> {
        let mut items = Vec::new();
        while let Some(Parsed(item)) = access.next_element()? {
            items.push(item);
        }
        Datum::list_of(items).ok_or_else(too_large)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Datum, A::Error> {
        let mut entries = Vec::new();
        while let Some((Parsed(key), Parsed(value))) = access.next_entry()? {
            entries.push((key, value));
        }
        Datum::map_of(entries).ok_or_else(too_large)
    }
}

struct Written<'a>(&'a Datum);

impl Serialize for Written<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Datum::Null => serializer.serialize_unit(),
            Datum::Bool(value) => serializer.serialize_bool(value.get()),
            Datum::Int(value) => serializer.serialize_i32(value.get()),
            Datum::Long(value) => serializer.serialize_i64(*value),
            Datum::Float(value) if value.get().is_finite() => serializer.serialize_f32(value.get()),
            Datum::Double(value) if value.get().is_finite() => serializer.serialize_f64(value.get()),
            Datum::Collection(map) if map.kind() == CollectionKind::Map => {
                serializer.collect_map(map.entries().map(|(key, value)| (key.to_text(), Written(value))))
            }
            Datum::Collection(list) => serializer.collect_seq(list.items().iter().map(Written)),
            other => serializer.serialize_str(&other.to_text()),
        }
    }
}
