//! Reads a stored struct whose fields have changed since format 1.
//!
//! Postcard's bytes do not say what they are. But such a struct began with a counter, which never reaches its highest
//! value. So that value now comes first, then the number of the format, and then the fields. Format 3 has further ones
//! after those. A struct that has no use for them is written as format 2, which peers of protocol 2 can read.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const MARKER: u64 = u64::MAX;

pub enum Stored<Rest, Fields, Added> {
    /// The counter, and the fields that followed it.
    Format1(u64, Rest),
    Current(Fields, Added),
}

pub fn serialize<S: Serializer>(
    fields: impl Serialize,
    added: Option<impl Serialize>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    match added {
        None => (MARKER, 2_u16, fields).serialize(serializer),
        Some(added) => (MARKER, 3_u16, (fields, added)).serialize(serializer),
    }
}

impl<'de, Rest: Deserialize<'de>, Fields: Deserialize<'de>, Added: Deserialize<'de> + Default>
    Deserialize<'de> for Stored<Rest, Fields, Added>
{
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_tuple(3, Reader(PhantomData))
    }
}

struct Reader<T>(PhantomData<T>);

impl<'de, Rest: Deserialize<'de>, Fields: Deserialize<'de>, Added: Deserialize<'de> + Default> Visitor<'de>
    for Reader<Stored<Rest, Fields, Added>>
{
    type Value = Stored<Rest, Fields, Added>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a struct of format 1 to 3")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let stored = match items.next_element()? {
            Some(MARKER) => match items.next_element::<u16>()? {
                Some(2) => items.next_element()?.map(|fields| Stored::Current(fields, Added::default())),
                Some(3) => items.next_element()?.map(|(fields, added)| Stored::Current(fields, added)),
                _ => None,
            },
            Some(counter) => items.next_element()?.map(|rest| Stored::Format1(counter, rest)),
            None => None,
        };
        stored.ok_or_else(|| A::Error::custom("its format is unknown"))
    }
}
