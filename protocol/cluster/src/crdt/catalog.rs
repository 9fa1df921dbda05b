//! The apps that should exist, each with the streams that it defines.
//!
//! An entry is a multi-value register: it keeps every edit that no other edit has seen. The one with the
//! highest version wins, and the rest are conflicts until the next edit.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{EditOptions, Key, Merge, Table};
use dunlin_protocol::{AppDefinition, PeerId, hash};

pub type Catalog = Table<Arc<str>, AppEntry>;

/// Names one edit of an app. An edit's counter is above that of every edit that it has seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Version {
    pub counter: u64,
    pub peer: PeerId,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Edit {
    pub version: Version,
    /// None removes the app, and stays as its tombstone.
    #[serde(deserialize_with = "crate::collections::specs::definition")]
    pub definition: Option<Arc<AppDefinition>>,
    pub options: EditOptions,
}

impl Edit {
    /// About as many as it takes to send. The units' bodies repeat the text.
    pub fn size_bytes(&self) -> usize {
        let of = |it: &Arc<AppDefinition>| {
            2 * it.text.len() + it.prelude.len() + 64 * (it.units.len() + it.streams.len())
        };
        48 + self.definition.as_ref().map_or(0, of)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AppEntry {
    /// Ascending by version.
    edits: Vec<Edit>,
    /// Each peer's latest edit that this entry holds or has replaced.
    seen: BTreeMap<PeerId, u64>,
}

impl AppEntry {
    pub fn winner(&self) -> Option<&Edit> {
        self.edits.last()
    }

    pub fn losers(&self) -> &[Edit] {
        self.edits.split_last().map_or(&[], |(_, losers)| losers)
    }

    /// The entry after an edit at `peer`. `applied` is the version that the log is known to have reached,
    /// which this copy of the catalog may not have heard of yet.
    pub fn edited(
        &self,
        peer: PeerId,
        applied: Option<Version>,
        definition: Option<Arc<AppDefinition>>,
        options: EditOptions,
    ) -> Self {
        let mut seen = self.seen.clone();
        if let Some(applied) = applied {
            raise(&mut seen, applied.peer, applied.counter);
        }
        let counter = seen.values().max().map_or(1, |highest| highest.saturating_add(1));
        seen.insert(peer, counter);
        Self { edits: vec![Edit { version: Version { counter, peer }, definition, options }], seen }
    }

    /// The entry once the log has a later text, which has not come through the catalog. It keeps only what it has seen.
    pub fn superseded(&self) -> Self {
        Self { edits: Vec::new(), seen: self.seen.clone() }
    }

    fn holds(&self, version: Version) -> bool {
        self.edits.iter().any(|edit| edit.version == version)
    }

    fn has_seen(&self, version: Version) -> bool {
        self.seen.get(&version.peer).is_some_and(|&counter| counter >= version.counter)
    }
}

fn raise(seen: &mut BTreeMap<PeerId, u64>, peer: PeerId, counter: u64) {
    let highest = seen.entry(peer).or_default();
    *highest = counter.max(*highest);
}

impl Merge for AppEntry {
    fn merge(&mut self, other: &Self) -> bool {
        let before = self.stable_hash();
        let news: Vec<_> = other.edits.iter().filter(|edit| !self.has_seen(edit.version)).cloned().collect();
        self.edits.retain(|edit| other.holds(edit.version) || !other.has_seen(edit.version));
        self.edits.extend(news);
        self.edits.sort_by_key(|edit| edit.version);
        for (&peer, &counter) in &other.seen {
            raise(&mut self.seen, peer, counter);
        }
        self.stable_hash() != before
    }

    /// A version names its text, so the text need not be hashed.
    fn stable_hash(&self) -> u64 {
        let edits = self.edits.iter().map(|edit| (edit.version.peer, edit.version.counter));
        let seen = self.seen.iter().map(|(&peer, &counter)| (peer, counter));
        edits
            .chain(seen)
            .fold(self.edits.len() as u64, |sum, (peer, counter)| hash::mix(hash::mix(sum, peer.0), counter))
    }

    fn size_bytes(&self) -> usize {
        self.edits.iter().map(Edit::size_bytes).sum()
    }

    fn is_tombstone(&self) -> bool {
        matches!(self.edits[..], [] | [Edit { definition: None, .. }])
    }
}

impl Key for Arc<str> {
    fn stable_hash(&self) -> u64 {
        hash::bytes(self.as_bytes())
    }
}
