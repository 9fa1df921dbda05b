//! Small numbers for things that many units share, each kept only while it has a user.

use std::hash::Hash;
use std::ops::{Index, IndexMut};
use std::sync::{Arc, Weak};

use dunlin_plan::Fingerprint;
use hashbrown::HashMap;
use serde::Serialize;
use slab::Slab;

pub(crate) struct Interner<K, V> {
    ids: HashMap<K, u32>,
    entries: Slab<Entry<K, V>>,
}

struct Entry<K, V> {
    key: K,
    value: V,
    users: usize,
}

impl<K, V> Default for Interner<K, V> {
    fn default() -> Self {
        Self { ids: HashMap::new(), entries: Slab::new() }
    }
}

impl<K: Clone + Eq + Hash, V> Interner<K, V> {
    pub fn acquire(&mut self, key: &K, make: impl FnOnce() -> V) -> u32 {
        let id = self.find(key).unwrap_or_else(|| {
            let id = self.entries.insert(Entry { key: key.clone(), value: make(), users: 0 }) as u32;
            self.ids.insert(key.clone(), id);
            id
        });
        self.retain(id);
        id
    }

    pub fn retain(&mut self, id: u32) {
        self.entries[id as usize].users += 1;
    }

    pub fn release(&mut self, id: u32) {
        self.entries[id as usize].users -= 1;
        if self.users(id) == 0 {
            self.ids.remove(&self.entries.remove(id as usize).key);
        }
    }

    pub fn find(&self, key: &K) -> Option<u32> {
        self.ids.get(key).copied()
    }

    pub fn key(&self, id: u32) -> &K {
        &self.entries[id as usize].key
    }

    pub fn users(&self, id: u32) -> usize {
        self.entries[id as usize].users
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &K, &V)> {
        self.entries.iter().map(|(id, entry)| (id as u32, &entry.key, &entry.value))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (u32, &K, &mut V)> {
        self.entries.iter_mut().map(|(id, entry)| (id as u32, &entry.key, &mut entry.value))
    }

    /// Every id is below this.
    pub fn id_bound(&self) -> usize {
        self.entries.capacity()
    }
}

impl<K, V> Index<u32> for Interner<K, V> {
    type Output = V;

    fn index(&self, id: u32) -> &V {
        &self.entries[id as usize].value
    }
}

impl<K, V> IndexMut<u32> for Interner<K, V> {
    fn index_mut(&mut self, id: u32) -> &mut V {
        &mut self.entries[id as usize].value
    }
}

/// One copy of each value that is in use, so that thousands of users find it in the cache.
pub(crate) struct Pool<T> {
    known: HashMap<Fingerprint, Weak<T>>,
    /// The number of entries at which those that nobody uses are dropped next.
    sweep_at: usize,
}

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self { known: HashMap::new(), sweep_at: 0 }
    }
}

impl<T: Serialize> Pool<T> {
    pub fn intern(&mut self, value: &Arc<T>) -> Arc<T> {
        if self.known.len() >= self.sweep_at {
            self.known.retain(|_, known| known.strong_count() > 0);
            self.sweep_at = 2 * self.known.len() + 64;
        }
        let known = self.known.entry(Fingerprint::of(value)).or_default();
        known.upgrade().unwrap_or_else(|| {
            *known = Arc::downgrade(value);
            value.clone()
        })
    }
}
