//! The rows of one load of a shared table, and their indexes. A process holds each of them once.
//!
//! Rows reach a peer in the log, in a pushed record, in frames and in snapshots, and each is decoded on its own. They
//! never change, so sharing equal ones changes nothing but memory.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use xxhash_rust::xxh3::xxh3_128;

use crate::{Batch, hash};

static HELD: Mutex<BTreeMap<u128, Weak<Held>>> = Mutex::new(BTreeMap::new());

/// Clones share the rows. Their schema names the table.
#[derive(Clone)]
pub struct TableRows(Arc<Held>);

struct Held {
    batch: Batch,
    digest: u128,
    /// By their columns. One lasts as long as some unit uses it.
    indexes: Mutex<BTreeMap<Vec<u16>, Weak<TableIndex>>>,
}

impl TableRows {
    /// The copy of these rows that the process holds already, or else this one.
    pub fn new(batch: Batch) -> Self {
        Self::of(xxh3_128(&encode(&batch)), batch)
    }

    fn held(digest: u128) -> Option<Self> {
        HELD.lock().unwrap_or_else(PoisonError::into_inner).get(&digest)?.upgrade().map(Self)
    }

    fn of(digest: u128, batch: Batch) -> Self {
        let mut all = HELD.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(equal) = all.get(&digest).and_then(Weak::upgrade) {
            return Self(equal);
        }
        let held = Arc::new(Held { batch, digest, indexes: Mutex::default() });
        all.retain(|_, other| other.strong_count() > 0);
        all.insert(digest, Arc::downgrade(&held));
        Self(held)
    }

    pub fn table(&self) -> &Arc<str> {
        &self.0.batch.schema().stream.name
    }

    pub fn batch(&self) -> &Batch {
        &self.0.batch
    }

    /// Equal only for equal rows of one table.
    pub fn digest(&self) -> u128 {
        self.0.digest
    }

    /// Panics if there is no such column.
    pub fn index(&self, columns: &[u16]) -> Arc<TableIndex> {
        let mut indexes = self.0.indexes.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(index) = indexes.get(columns).and_then(Weak::upgrade) {
            return index;
        }
        let index = Arc::new(TableIndex::of(self.batch(), columns));
        indexes.retain(|_, other| other.strong_count() > 0);
        indexes.insert(columns.into(), Arc::downgrade(&index));
        index
    }
}

impl PartialEq for TableRows {
    fn eq(&self, other: &Self) -> bool {
        self.digest() == other.digest()
    }
}

impl fmt::Debug for TableRows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} rows of {} ({:x})", self.batch().len(), self.table(), self.digest())
    }
}

fn encode(batch: &Batch) -> Vec<u8> {
    postcard::to_extend(batch, Vec::with_capacity(batch.size_bytes())).expect("a batch can be encoded")
}

/// As one string of bytes, so that a peer need not decode rows that it has.
impl Serialize for TableRows {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&encode(self.batch()))
    }
}

impl<'de> Deserialize<'de> for TableRows {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes: Cow<'de, [u8]> = serde_bytes::deserialize(deserializer)?;
        let digest = xxh3_128(&bytes);
        let decode =
            || postcard::from_bytes(&bytes).map(|batch| Self::of(digest, batch)).map_err(D::Error::custom);
        Self::held(digest).map_or_else(decode, Ok)
    }
}

/// The numbers of the rows, sorted by the hash of their key. A row with a null in its key equals nothing, and is left out.
#[derive(Debug)]
pub struct TableIndex(Box<[(u64, u32)]>);

fn hash_of(mut parts: impl Iterator<Item = Option<u64>>) -> Option<u64> {
    parts.try_fold(0, |all, part| Some(hash::mix(all, part?)))
}

impl TableIndex {
    fn of(batch: &Batch, columns: &[u16]) -> Self {
        let key =
            |row| hash_of(columns.iter().map(|&column| batch.columns()[usize::from(column)].key_hash(row)));
        let mut entries: Vec<_> = (0..batch.len()).filter_map(|row| Some((key(row)?, row as u32))).collect();
        entries.sort_unstable();
        Self(entries.into())
    }

    /// At least the rows whose key has these [hashes](crate::Value::key_hash), in their order.
    pub fn rows(&self, key: impl Iterator<Item = Option<u64>>) -> impl Iterator<Item = usize> {
        let key = hash_of(key);
        let first = key.map_or(self.0.len(), |key| self.0.partition_point(|&(other, _)| other < key));
        self.0[first..].iter().take_while(move |(other, _)| Some(*other) == key).map(|&(_, row)| row as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Column, Schema, StreamName, Type, Value, Values};

    #[test]
    fn rows_that_are_decoded_again_and_their_indexes_are_held_once() {
        let schema = Arc::new(Schema::new(StreamName::shared("Once"), &[("n", Type::Int)]));
        let column = Column { values: Values::Int(vec![7, 8, 7, 7]), nulls: vec![false, false, true, false] };
        let rows = TableRows::new(Batch::new(schema, vec![0; 4], vec![column]).unwrap());
        let (bytes, batch, digest) =
            (postcard::to_stdvec(&rows).unwrap(), rows.batch().clone(), rows.digest());
        drop(rows);
        let [rows, again] = [(); 2].map(|()| postcard::from_bytes::<TableRows>(&bytes).unwrap());
        assert_eq!((rows.batch(), rows.digest()), (&batch, digest));
        let index = rows.index(&[0]);
        assert!(Arc::ptr_eq(&rows.0, &again.0) && Arc::ptr_eq(&index, &again.index(&[0])));
        let found = |key: Value| Vec::from_iter(index.rows([key.key_hash()].into_iter()));
        assert_eq!([Value::Long(7), Value::Int(9), Value::Null].map(found), [vec![0, 3], vec![], vec![]]);
    }
}
