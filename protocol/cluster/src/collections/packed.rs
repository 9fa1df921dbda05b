//! A small map in one run of encoded bytes, for entries that must be kept and are seldom read.

use std::marker::PhantomData;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_bytes::Bytes;

/// An entry takes its encoded size and two lengths. Entries are sorted by their keys' bytes, so equal maps have equal bytes.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(bound = "")]
pub struct Packed<K, V>(Arc<[u8]>, PhantomData<(K, V)>);

impl<K, V> Default for Packed<K, V> {
    fn default() -> Self {
        Self(Arc::default(), PhantomData)
    }
}

fn encode(value: &(impl Serialize + ?Sized)) -> Vec<u8> {
    postcard::to_stdvec(value).expect("encoding into memory does not fail")
}

impl<K: Serialize + DeserializeOwned, V: Serialize + DeserializeOwned> Packed<K, V> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each entry's key and value, and where it ends.
    fn raw(&self) -> impl Iterator<Item = (&[u8], &[u8], usize)> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            let ((key, value), after) = postcard::take_from_bytes(rest).ok()?;
            rest = after;
            Some((key, value, self.0.len() - rest.len()))
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = (K, V)> {
        self.raw().filter_map(|(key, value, _)| {
            postcard::from_bytes(key).ok().zip(postcard::from_bytes(value).ok())
        })
    }

    /// `key` must have the encoding of a `K`.
    pub fn get(&self, key: &(impl Serialize + ?Sized)) -> Option<V> {
        let key = (!self.is_empty()).then(|| encode(key))?;
        postcard::from_bytes(self.raw().find(|(held, ..)| *held == key)?.1).ok()
    }

    /// None removes the entry.
    pub fn set(&mut self, key: &K, value: Option<&V>) {
        let key = encode(key);
        let end_of = |is_passed: &dyn Fn(&[u8]) -> bool| {
            self.raw().take_while(|(held, ..)| is_passed(held)).last().map_or(0, |(.., end)| end)
        };
        let (start, end) = (end_of(&|held| held < &key[..]), end_of(&|held| held <= &key[..]));
        let entry = value.map(|value| encode(&(Bytes::new(&key), Bytes::new(&encode(value)))));
        self.0 = [&self.0[..start], &entry.unwrap_or_default(), &self.0[end..]].concat().into();
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_holds_what_a_plain_map_holds_in_little_more_than_their_bytes() {
        let (mut rng, mut packed, mut plain) =
            (fastrand::Rng::with_seed(1), Packed::default(), BTreeMap::new());
        for _ in 0..1_000 {
            let (key, value) = (rng.u8(..20), rng.bool().then(|| "x".repeat(rng.usize(..9))));
            packed.set(&key, value.as_ref());
            _ = if let Some(value) = value.clone() { plain.insert(key, value) } else { plain.remove(&key) };
            assert_eq!(packed.get(&key), value);
            assert!(packed.iter().eq(plain.clone()));
            assert_eq!(packed.0.len(), encode(&plain).len() - 1 + 2 * plain.len());
        }
    }
}
