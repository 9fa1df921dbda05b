//! Assigns keys to shards. It is in this crate because routing and the engine must agree on it.

use serde::{Deserialize, Serialize};

use crate::{Column, Value, Values, hash};

/// One of `count` shares of all keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Shard {
    /// Which share it is, from 0.
    pub index: u16,
    /// How many shares there are.
    pub count: u16,
}

impl Shard {
    pub(crate) fn index_of(key_hash: u64, count: u16) -> u16 {
        (key_hash % u64::from(count.max(1))) as u16
    }

    /// Whether the key with this [hash](Value::key_hash) is in this share.
    #[inline]
    pub fn owns(self, key_hash: u64) -> bool {
        Self::index_of(key_hash, self.count) == self.index
    }
}

fn of_integer(value: i64) -> u64 {
    hash::mix(0, value as u64)
}

impl Value {
    /// Equal for equal keys. A null is no key.
    pub fn key_hash(&self) -> Option<u64> {
        let of_float = |value: f64| hash::mix(0, if value.is_nan() { 1 } else { (value + 0.0).to_bits() });
        Some(match self {
            Value::Null => return None,
            Value::Bool(value) => of_integer((*value).into()),
            Value::Int(value) => of_integer((*value).into()),
            Value::Long(value) => of_integer(*value),
            Value::Float(value) => of_float((*value).into()),
            Value::Double(value) => of_float(*value),
            Value::String(text) => hash::bytes(text.as_bytes()),
            Value::Set(members) => of_integer(members.len() as i64),
        })
    }
}

impl Column {
    /// [`Value::key_hash`] of one row.
    #[inline]
    pub fn key_hash(&self, row: usize) -> Option<u64> {
        match &self.values {
            Values::String { codes, dictionary } if !self.is_null(row) => {
                Some(hash::bytes(dictionary.get(codes[row]).as_bytes()))
            }
            _ => self.value(row).key_hash(),
        }
    }
}
