//! Reads a stored struct whose fields have changed since format 1.
//!
//! Postcard's bytes do not say what they are. But such a struct began with a counter, which never reaches its highest
//! value. So that value now comes first, then the number of the format, and then the fields.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const MARKER: u64 = u64::MAX;
const FORMAT: u16 = 2;

pub enum Stored<Rest, Fields> {
    /// The counter, and the fields that followed it.
    Format1(u64, Rest),
    Current(Fields),
}

pub fn serialize<S: Serializer>(fields: impl Serialize, serializer: S) -> Result<S::Ok, S::Error> {
    (MARKER, FORMAT, fields).serialize(serializer)
}

impl<'de, Rest: Deserialize<'de>, Fields: Deserialize<'de>> Deserialize<'de> for Stored<Rest, Fields> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_tuple(3, Reader(PhantomData))
    }
}

struct Reader<T>(PhantomData<T>);

impl<'de, Rest: Deserialize<'de>, Fields: Deserialize<'de>> Visitor<'de> for Reader<Stored<Rest, Fields>> {
    type Value = Stored<Rest, Fields>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a struct of format 1 to {FORMAT}")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let stored = match items.next_element()? {
            Some(MARKER) if items.next_element()? == Some(FORMAT) => {
                items.next_element()?.map(Stored::Current)
            }
            Some(MARKER) | None => None,
            Some(counter) => items.next_element()?.map(|rest| Stored::Format1(counter, rest)),
        };
        stored.ok_or_else(|| A::Error::custom("its format is unknown"))
    }
}
