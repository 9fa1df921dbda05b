//! A map of mergeable values, with a tree of digests over it.
//!
//! Keys hash into 64 groups of 64 leaves. A peer whose digest differs from another's sends its group
//! digests, gets the leaf digests of the groups that differ, lists what it holds in the leaves that differ,
//! and gets the entries that it lacks. So repair costs what differs, not what the table holds.
//!
//! No step is larger than a page, unless one entry is. A repair that has been cut short is simply begun again.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::collections::Packed;
use dunlin_protocol::hash;

const FAN_OUT: usize = 64;
const LEAVES: usize = FAN_OUT * FAN_OUT;

pub trait Key: Clone + Ord + Serialize + DeserializeOwned {
    fn stable_hash(&self) -> u64;
}

/// A join-semilattice.
pub trait Merge: Clone + Serialize + DeserializeOwned {
    /// Returns whether `self` changed.
    fn merge(&mut self, other: &Self) -> bool;

    /// Equal for equal values, on every peer.
    fn stable_hash(&self) -> u64;

    /// About as many as it takes to send, with its key.
    fn size_bytes(&self) -> usize;

    /// Whether it only stands for something that is gone. Such values are packed.
    fn is_tombstone(&self) -> bool {
        false
    }
}

/// What two copies of a table say to each other. Each step of a repair answers the one above it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Sync<K, V> {
    Groups(Vec<u64>),
    Leaves(Vec<(u16, u64)>),
    Holdings(Vec<(u16, Vec<u64>)>),
    Delta(Vec<(K, V)>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Table<K, V> {
    leaves: Vec<BTreeMap<K, V>>,
    /// By leaf.
    tombstones: BTreeMap<u16, Packed<K, V>>,
    leaf_digests: Vec<u64>,
    digest: u64,
    size_bytes: usize,
}

impl<K: Key, V: Merge> Default for Table<K, V> {
    fn default() -> Self {
        let (leaves, tombstones) = (vec![BTreeMap::new(); LEAVES], BTreeMap::new());
        Self { leaves, tombstones, leaf_digests: vec![0; LEAVES], digest: 0, size_bytes: 0 }
    }
}

fn leaf_of(key: &impl Key) -> usize {
    key.stable_hash() as usize % LEAVES
}

fn entry_hash(key: &impl Key, value: &impl Merge) -> u64 {
    hash::mix(key.stable_hash(), value.stable_hash())
}

impl<K: Key, V: Merge> Table<K, V> {
    /// None for a tombstone.
    pub fn get(&self, key: &K) -> Option<&V> {
        self.leaves[leaf_of(key)].get(key)
    }

    /// A tombstone too.
    pub fn entry(&self, key: &K) -> Option<Cow<'_, V>> {
        let tombstone = || self.tombstones.get(&(leaf_of(key) as u16))?.get(key).map(Cow::Owned);
        self.get(key).map(Cow::Borrowed).or_else(tombstone)
    }

    /// All but the tombstones, in an order that is the same on every peer, but not that of the keys.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.leaves.iter().flatten()
    }

    /// The same entries, in a fixed number of parts.
    pub fn leaves(&self) -> &[BTreeMap<K, V>] {
        &self.leaves
    }

    /// Copies of all entries, tombstones too.
    pub fn entries(&self) -> impl Iterator<Item = (K, V)> {
        (0..LEAVES as u16).flat_map(|leaf| self.entries_of(leaf))
    }

    fn entries_of(&self, leaf: u16) -> impl Iterator<Item = (K, V)> {
        let present = self.leaves.get(usize::from(leaf)).into_iter().flatten();
        let tombstones = self.tombstones.get(&leaf).into_iter().flat_map(Packed::iter);
        present.map(|(key, value)| (key.clone(), value.clone())).chain(tombstones)
    }

    /// About as many as it would take to send.
    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    pub fn digest(&self) -> u64 {
        self.digest
    }

    /// Returns whether the table changed.
    pub fn merge(&mut self, key: &K, value: &V) -> bool {
        let merged = match self.entry(key).map(Cow::into_owned) {
            Some(mut held) => {
                if !held.merge(value) {
                    return false;
                }
                self.forget(key);
                held
            }
            None => value.clone(),
        };
        let leaf = leaf_of(key);
        self.size_bytes += merged.size_bytes();
        self.toggle(leaf, entry_hash(key, &merged));
        if merged.is_tombstone() {
            self.tombstones.entry(leaf as u16).or_default().set(key, Some(&merged));
        } else {
            self.leaves[leaf].insert(key.clone(), merged);
        }
        true
    }

    /// Only for a key that every peer will drop for good, and refuse in later deltas.
    pub fn forget(&mut self, key: &K) {
        let leaf = leaf_of(key);
        let Some(value) = self.leaves[leaf].remove(key).or_else(|| self.take_tombstone(key)) else { return };
        if self.leaves[leaf].is_empty() {
            // An emptied map keeps its last node.
            self.leaves[leaf] = BTreeMap::new();
        }
        self.size_bytes -= value.size_bytes();
        self.toggle(leaf, entry_hash(key, &value));
    }

    fn take_tombstone(&mut self, key: &K) -> Option<V> {
        let leaf = leaf_of(key) as u16;
        let packed = self.tombstones.get_mut(&leaf)?;
        let value = packed.get(key)?;
        packed.set(key, None);
        if packed.is_empty() {
            self.tombstones.remove(&leaf);
        }
        Some(value)
    }

    fn toggle(&mut self, leaf: usize, change: u64) {
        self.leaf_digests[leaf] ^= change;
        self.digest ^= change;
    }

    fn group_digests(&self) -> impl Iterator<Item = u64> {
        self.leaf_digests.chunks(FAN_OUT).map(|group| group.iter().fold(0, |digest, leaf| digest ^ leaf))
    }

    /// The first step of fetching what another copy holds and this one lacks.
    pub fn start_repair(&self) -> Sync<K, V> {
        Sync::Groups(self.group_digests().collect())
    }

    /// The next step of a repair, if one is needed. A delta is for the caller to merge.
    ///
    /// `seed` picks where a page of holdings begins. Were that always the same, leaves in which only the other copy lacks
    /// something could fill every page.
    pub fn answer(&self, step: &Sync<K, V>, page_bytes: usize, seed: usize) -> Option<Sync<K, V>> {
        match step {
            Sync::Groups(theirs) => {
                let differing = self.group_digests().zip(theirs).enumerate().filter(|(_, (a, b))| a != *b);
                let leaves: Vec<_> = differing
                    .flat_map(|(group, _)| group * FAN_OUT..(group + 1) * FAN_OUT)
                    .filter(|&leaf| self.leaf_digests[leaf] != 0)
                    .map(|leaf| (leaf as u16, self.leaf_digests[leaf]))
                    .collect();
                (!leaves.is_empty()).then_some(Sync::Leaves(leaves))
            }
            Sync::Leaves(theirs) => {
                let (later, sooner) = theirs.split_at(seed.checked_rem(theirs.len())?);
                let differs = |(leaf, digest): &&(u16, u64)| {
                    self.leaf_digests.get(usize::from(*leaf)).is_some_and(|own| own != digest)
                };
                let hashes = |leaf| Vec::from_iter(self.entries_of(leaf).map(|(k, v)| entry_hash(&k, &v)));
                let holdings =
                    sooner.iter().chain(later).filter(differs).map(|&(leaf, _)| (leaf, hashes(leaf)));
                page(holdings, page_bytes, |(_, hashes)| 4 + 10 * hashes.len()).map(Sync::Holdings)
            }
            Sync::Holdings(theirs) => {
                let lacking = theirs.iter().flat_map(|(leaf, held)| {
                    let held: BTreeSet<_> = held.iter().collect();
                    self.entries_of(*leaf).filter(move |(key, value)| !held.contains(&entry_hash(key, value)))
                });
                page(lacking, page_bytes, |(_, value)| value.size_bytes()).map(Sync::Delta)
            }
            Sync::Delta(_) => None,
        }
    }
}

/// As many items as fit, and at least one.
fn page<T>(items: impl Iterator<Item = T>, page_bytes: usize, size: impl Fn(&T) -> usize) -> Option<Vec<T>> {
    let (mut page, mut bytes) = (Vec::new(), 0);
    for item in items {
        bytes += size(&item);
        if bytes > page_bytes && !page.is_empty() {
            break;
        }
        page.push(item);
    }
    (!page.is_empty()).then_some(page)
}
