//! A map of mergeable values, with a tree of digests over it.
//!
//! Keys hash into 64 groups of 64 leaves. A peer whose digest differs from another's sends its group
//! digests, gets the leaf digests of the groups that differ, lists what it holds in the leaves that differ,
//! and gets the entries that it lacks. So repair costs what differs, not what the table holds.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use dunlin_protocol::hash;

const FAN_OUT: usize = 64;
const LEAVES: usize = FAN_OUT * FAN_OUT;

pub trait Key: Clone + Ord {
    fn stable_hash(&self) -> u64;
}

/// A join-semilattice.
pub trait Merge: Clone {
    /// Returns whether `self` changed.
    fn merge(&mut self, other: &Self) -> bool;

    /// Equal for equal values, on every peer.
    fn stable_hash(&self) -> u64;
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
    leaf_digests: Vec<u64>,
    digest: u64,
    len: usize,
}

impl<K: Key, V: Merge> Default for Table<K, V> {
    fn default() -> Self {
        Self { leaves: vec![BTreeMap::new(); LEAVES], leaf_digests: vec![0; LEAVES], digest: 0, len: 0 }
    }
}

fn leaf_of(key: &impl Key) -> usize {
    key.stable_hash() as usize % LEAVES
}

fn entry_hash(key: &impl Key, value: &impl Merge) -> u64 {
    hash::mix(key.stable_hash(), value.stable_hash())
}

impl<K: Key, V: Merge> Table<K, V> {
    pub fn get(&self, key: &K) -> Option<&V> {
        self.leaves[leaf_of(key)].get(key)
    }

    /// In an order that is the same on every peer, but not that of the keys.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.leaves.iter().flatten()
    }

    /// Each leaf's digest and entries, for a reader that wants to find what has changed.
    pub fn leaves(&self) -> impl ExactSizeIterator<Item = (u64, &BTreeMap<K, V>)> {
        self.leaf_digests.iter().copied().zip(&self.leaves)
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn digest(&self) -> u64 {
        self.digest
    }

    /// Returns whether the table changed.
    pub fn merge(&mut self, key: &K, value: &V) -> bool {
        let leaf = leaf_of(key);
        let change = if let Some(held) = self.leaves[leaf].get_mut(key) {
            let before = entry_hash(key, held);
            if !held.merge(value) {
                return false;
            }
            before ^ entry_hash(key, held)
        } else {
            self.leaves[leaf].insert(key.clone(), value.clone());
            self.len += 1;
            entry_hash(key, value)
        };
        self.toggle(leaf, change);
        true
    }

    /// Only for a key that every peer will drop for good, and refuse in later deltas.
    pub fn forget(&mut self, key: &K) {
        let leaf = leaf_of(key);
        if let Some(value) = self.leaves[leaf].remove(key) {
            self.len -= 1;
            self.toggle(leaf, entry_hash(key, &value));
        }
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
    pub fn answer(&self, step: &Sync<K, V>) -> Option<Sync<K, V>> {
        match step {
            Sync::Groups(theirs) => {
                let differing = self.group_digests().zip(theirs).enumerate().filter(|(_, (a, b))| a != *b);
                let leaves: Vec<_> = differing
                    .flat_map(|(group, _)| group * FAN_OUT..(group + 1) * FAN_OUT)
                    .filter(|&leaf| !self.leaves[leaf].is_empty())
                    .map(|leaf| (leaf as u16, self.leaf_digests[leaf]))
                    .collect();
                (!leaves.is_empty()).then_some(Sync::Leaves(leaves))
            }
            Sync::Leaves(theirs) => {
                let holdings: Vec<_> = theirs
                    .iter()
                    .filter(|(leaf, digest)| {
                        self.leaf_digests.get(*leaf as usize).is_some_and(|d| d != digest)
                    })
                    .map(|&(leaf, _)| {
                        (leaf, self.leaves[leaf as usize].iter().map(|(k, v)| entry_hash(k, v)).collect())
                    })
                    .collect();
                (!holdings.is_empty()).then_some(Sync::Holdings(holdings))
            }
            Sync::Holdings(theirs) => {
                let mut delta = Vec::new();
                for (leaf, held) in theirs {
                    let held: BTreeSet<_> = held.iter().collect();
                    let entries = self.leaves.get(*leaf as usize).into_iter().flatten();
                    let lacking = entries.filter(|(key, value)| !held.contains(&entry_hash(*key, *value)));
                    delta.extend(lacking.map(|(key, value)| (key.clone(), value.clone())));
                }
                (!delta.is_empty()).then_some(Sync::Delta(delta))
            }
            Sync::Delta(_) => None,
        }
    }
}
