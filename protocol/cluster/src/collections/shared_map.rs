//! A sorted map whose clones share their memory.
//!
//! Entries lie in sorted chunks. A clone takes constant time, and a change to a shared map copies one chunk and the list
//! of chunks. Keys that come in ascending order, as units' ids do, fill their chunks completely.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeInclusive;
use std::sync::Arc;

use dunlin_protocol::UnitId;
use serde::de::{MapAccess, Visitor};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const CHUNK_ENTRIES: usize = if cfg!(test) { 8 } else { 128 };

#[derive(Clone)]
pub struct SharedMap<K, V> {
    chunks: Arc<Vec<Chunk<K, V>>>,
    len: usize,
}

#[derive(Clone)]
struct Chunk<K, V> {
    /// No key of this chunk is lower, and all keys of earlier chunks are.
    least: K,
    /// Never empty.
    entries: Arc<Vec<(K, V)>>,
}

impl<K, V> Default for SharedMap<K, V> {
    fn default() -> Self {
        Self { chunks: Arc::default(), len: 0 }
    }
}

impl<K, V> SharedMap<K, V> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&K, &V)> + Clone {
        self.iter_at((0, 0))
    }

    pub fn keys(&self) -> impl DoubleEndedIterator<Item = &K> + Clone {
        self.iter().map(|(key, _)| key)
    }

    pub fn values(&self) -> impl DoubleEndedIterator<Item = &V> + Clone {
        self.iter().map(|(_, value)| value)
    }

    /// The entries from the first key on that is not before the wanted ones.
    pub fn iter_from<F: Fn(&K) -> bool>(
        &self,
        is_before: F,
    ) -> impl DoubleEndedIterator<Item = (&K, &V)> + Clone + use<'_, K, V, F> {
        let (Ok(place) | Err(place)) =
            self.search(|key| if is_before(key) { Ordering::Less } else { Ordering::Greater });
        self.iter_at(place)
    }

    /// The entries after the first `count`.
    pub fn skipping(&self, mut count: usize) -> impl Iterator<Item = (&K, &V)> {
        let is_skipped =
            |chunk: &&Chunk<K, V>| count.checked_sub(chunk.entries.len()).map(|rest| count = rest).is_some();
        let chunks = self.chunks.iter().take_while(is_skipped).count();
        self.iter_at((chunks, count))
    }

    fn iter_at(&self, (chunk, entry): (usize, usize)) -> impl DoubleEndedIterator<Item = (&K, &V)> + Clone {
        let first = self.chunks.get(chunk).map_or(&[][..], |chunk| &chunk.entries[entry..]);
        let rest = self.chunks.get(chunk + 1..).unwrap_or_default().iter().flat_map(|chunk| &*chunk.entries);
        first.iter().chain(rest).map(|(key, value)| (key, value))
    }

    /// The chunk and the position in it where the key is, or else where it belongs.
    fn search(&self, compare: impl Fn(&K) -> Ordering) -> Result<(usize, usize), (usize, usize)> {
        let chunk = self.chunks.partition_point(|chunk| compare(&chunk.least).is_le()).saturating_sub(1);
        let Some(Chunk { entries, .. }) = self.chunks.get(chunk) else { return Err((0, 0)) };
        entries.binary_search_by(|(key, _)| compare(key)).map(|at| (chunk, at)).map_err(|at| (chunk, at))
    }

    /// `compare` tells how a key stands to the wanted one.
    pub fn find(&self, compare: impl Fn(&K) -> Ordering) -> Option<&V> {
        self.search(compare).ok().map(|(chunk, at)| &self.chunks[chunk].entries[at].1)
    }

    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.find(|held| held.borrow().cmp(key))
    }
}

/// Every result looks its unit up. Ids mostly have no gaps, so an id tells its position, and the search is spared.
impl<V: Clone> SharedMap<UnitId, V> {
    fn place_of(&self, id: UnitId) -> Option<(usize, usize)> {
        let chunk = self.chunks.partition_point(|chunk| chunk.least <= id).checked_sub(1)?;
        let Chunk { least, entries } = &self.chunks[chunk];
        let guess =
            usize::try_from(id.0 - least.0).ok().filter(|&at| entries.get(at).is_some_and(|it| it.0 == id));
        Some((chunk, guess.or_else(|| entries.binary_search_by_key(&id, |it| it.0).ok())?))
    }

    pub fn of_unit(&self, id: UnitId) -> Option<&V> {
        self.place_of(id).map(|(chunk, at)| &self.chunks[chunk].entries[at].1)
    }

    pub fn of_unit_mut(&mut self, id: UnitId) -> Option<&mut V> {
        self.place_of(id).map(|(chunk, at)| &mut self.entries_mut(chunk)[at].1)
    }
}

impl<K: Clone + Ord, V: Clone> SharedMap<K, V> {
    /// Its entries, less some that `other` is known to hold too because one map is a changed clone of the other.
    pub fn iter_unshared<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (&'a K, &'a V)> {
        let is_shared = |chunk: &Chunk<K, V>| {
            let twin = other.chunks.binary_search_by(|theirs| theirs.least.cmp(&chunk.least));
            twin.is_ok_and(|twin| Arc::ptr_eq(&other.chunks[twin].entries, &chunk.entries))
        };
        let chunks = if Arc::ptr_eq(&self.chunks, &other.chunks) { &[][..] } else { &self.chunks };
        chunks.iter().filter(move |it| !is_shared(it)).flat_map(|it| &*it.entries).map(|(k, v)| (k, v))
    }

    fn entries_mut(&mut self, chunk: usize) -> &mut Vec<(K, V)> {
        Arc::make_mut(&mut Arc::make_mut(&mut self.chunks)[chunk].entries)
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        let (chunk, at) = self.search(|held| held.cmp(key)).ok()?;
        Some(&mut self.entries_mut(chunk)[at].1)
    }

    pub fn for_each_mut(&mut self, keys: RangeInclusive<K>, mut change: impl FnMut(&K, &mut V)) {
        let (Ok((mut chunk, mut at)) | Err((mut chunk, mut at))) = self.search(|key| key.cmp(keys.start()));
        while self.chunks.get(chunk).is_some_and(|chunk| chunk.least <= *keys.end()) {
            let entries = self.entries_mut(chunk)[at..].iter_mut();
            entries.take_while(|(key, _)| key <= keys.end()).for_each(|(key, value)| change(key, value));
            (chunk, at) = (chunk + 1, 0);
        }
    }

    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        let (chunk, at) = match self.search(|held| held.cmp(&key)) {
            Ok((chunk, at)) => return Some(std::mem::replace(&mut self.entries_mut(chunk)[at].1, value)),
            Err(place) => place,
        };
        self.len += 1;
        let chunks = Arc::make_mut(&mut self.chunks);
        if chunks.is_empty() || (at == CHUNK_ENTRIES && chunk + 1 == chunks.len()) {
            chunks.push(Chunk { least: key.clone(), entries: Arc::new(vec![(key, value)]) });
            return None;
        }
        if key < chunks[chunk].least {
            chunks[chunk].least = key.clone();
        }
        let entries = Arc::make_mut(&mut chunks[chunk].entries);
        if entries.len() == entries.capacity() {
            entries.reserve_exact(entries.len().min(CHUNK_ENTRIES - entries.len()).max(1));
        }
        entries.insert(at, (key, value));
        if entries.len() > CHUNK_ENTRIES {
            let upper = entries.split_off(CHUNK_ENTRIES / 2);
            entries.shrink_to_fit();
            chunks.insert(chunk + 1, Chunk { least: upper[0].0.clone(), entries: Arc::new(upper) });
        }
        None
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        let (chunk, at) = self.search(|held| held.cmp(key)).ok()?;
        let (_, value) = self.entries_mut(chunk).remove(at);
        self.len -= 1;
        let chunks = Arc::make_mut(&mut self.chunks);
        let left = chunks[chunk].entries.len();
        if left == 0 {
            chunks.remove(chunk);
        } else if chunk > 0 && chunks[chunk - 1].entries.len() + left <= CHUNK_ENTRIES / 2 {
            let entries = Arc::unwrap_or_clone(chunks.remove(chunk).entries);
            self.entries_mut(chunk - 1).extend(entries);
        }
        Some(value)
    }
}

/// As a multiset, which holds no key with a count of zero.
impl<K: Clone + Ord> SharedMap<K, u32> {
    /// Returns the new count.
    pub fn count(&mut self, key: &K, change: i32) -> u32 {
        let count = self.get(key).copied().unwrap_or(0).saturating_add_signed(change);
        _ = if count == 0 { self.remove(key) } else { self.insert(key.clone(), count) };
        count
    }
}

impl<K: Clone + Ord, V: Clone> Extend<(K, V)> for SharedMap<K, V> {
    fn extend<I: IntoIterator<Item = (K, V)>>(&mut self, entries: I) {
        entries.into_iter().for_each(|(key, value)| _ = self.insert(key, value));
    }
}

impl<'a, K: Clone + Ord, V: Clone> Extend<(&'a K, &'a V)> for SharedMap<K, V> {
    fn extend<I: IntoIterator<Item = (&'a K, &'a V)>>(&mut self, entries: I) {
        self.extend(entries.into_iter().map(|(key, value)| (key.clone(), value.clone())));
    }
}

impl<K: Clone + Ord, V: Clone> FromIterator<(K, V)> for SharedMap<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let mut map = Self::default();
        map.extend(entries);
        map
    }
}

impl<K: PartialEq, V: PartialEq> PartialEq for SharedMap<K, V> {
    fn eq(&self, other: &Self) -> bool {
        self.len == other.len && (Arc::ptr_eq(&self.chunks, &other.chunks) || self.iter().eq(other.iter()))
    }
}

impl<K: Eq, V: Eq> Eq for SharedMap<K, V> {}

impl<K: fmt::Debug, V: fmt::Debug> fmt::Debug for SharedMap<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

/// The bytes are those of a `BTreeMap`.
impl<K: Serialize, V: Serialize> Serialize for SharedMap<K, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(self.len))?;
        self.iter().try_for_each(|(key, value)| map.serialize_entry(key, value))?;
        map.end()
    }
}

impl<'de, K: Clone + Ord + Deserialize<'de>, V: Clone + Deserialize<'de>> Deserialize<'de>
    for SharedMap<K, V>
{
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Reader(PhantomData))
    }
}

struct Reader<K, V>(PhantomData<(K, V)>);

impl<'de, K: Clone + Ord + Deserialize<'de>, V: Clone + Deserialize<'de>> Visitor<'de> for Reader<K, V> {
    type Value = SharedMap<K, V>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose()).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_and_its_clones_hold_what_plain_maps_hold() {
        for seed in 0..50 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut maps = vec![(SharedMap::<u8, u32>::default(), BTreeMap::new())];
            for step in 0..1_000 {
                let (which, key, other) = (rng.usize(..maps.len()), rng.u8(..100), rng.u8(..100));
                let (map, plain) = &mut maps[which];
                match rng.u8(..20) {
                    0 => maps = vec![maps[which].clone(), maps[which].clone()],
                    1 => {
                        map.for_each_mut(key..=other, |_, value| *value += 1);
                        plain
                            .iter_mut()
                            .filter(|(it, _)| (key..=other).contains(*it))
                            .for_each(|it| *it.1 += 1);
                    }
                    kind if kind < 5 + (step / 250 % 2) as u8 * 12 => {
                        assert_eq!(map.remove(&key), plain.remove(&key))
                    }
                    _ => assert_eq!(map.insert(key, step), plain.insert(key, step)),
                }
                for (map, plain) in &maps {
                    assert_eq!(postcard::to_stdvec(map), postcard::to_stdvec(plain), "seed {seed}");
                    assert_eq!(map.get(&other), plain.get(&other));
                    assert!(map.iter_from(|it| *it < other).eq(plain.range(other..)));
                    assert!(map.skipping(other.into()).eq(plain.iter().skip(other.into())));
                    let unshared: BTreeMap<_, _> = map.iter_unshared(&maps[0].0).collect();
                    assert!(
                        plain.iter().all(|(k, v)| unshared.contains_key(k) || maps[0].1.get(k) == Some(v))
                    );
                }
            }
        }
    }

    #[test]
    fn a_change_to_a_clone_copies_one_chunk() {
        let map: SharedMap<u32, u32> = (0..10_000).map(|key| (key, 0)).collect();
        let mut clone = map.clone();
        clone.insert(77, 1);
        assert_eq!(clone.iter_unshared(&map).count(), CHUNK_ENTRIES);
        assert_eq!(map.chunks.len(), 10_000 / CHUNK_ENTRIES);
    }

    #[test]
    fn a_unit_is_found_whatever_gaps_the_ids_have() {
        let mut map = SharedMap::default();
        (3..100).for_each(|id| _ = map.insert(UnitId(id), id));
        (0..100).step_by(11).for_each(|id| _ = map.remove(&UnitId(id)));
        assert!((0..110).map(UnitId).all(|id| map.of_unit(id) == map.get(&id)));
    }
}
