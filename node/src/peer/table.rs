//! This peer's copy of a replicated table: on its disk, and repaired whenever gossip shows that another copy differs.

use std::io;
use std::sync::Arc;

use dunlin_cluster::crdt::{Key, Merge, Table};
use dunlin_dispatcher::store::Journal;
use dunlin_dispatcher::{Disk, unless_full};
use serde::Serialize;
use serde::de::DeserializeOwned;

const REPAIR_INTERVAL_MS: u64 = 250;
/// While deltas flow, digests differ although nothing is missing. A repair waits for a lull, but no longer than this.
const LONGEST_REPAIR_DELAY_MS: u64 = 1_000;

pub(super) struct StoredTable<K, V> {
    pub table: Table<K, V>,
    journal: Journal<Vec<(K, V)>>,
    changed_at_ms: u64,
    repaired_at_ms: u64,
}

impl<K: Key + Serialize + DeserializeOwned, V: Merge + Serialize + DeserializeOwned> StoredTable<K, V> {
    pub fn open(disk: &Arc<dyn Disk>, name: &'static str) -> io::Result<Self> {
        let mut table = Table::default();
        let replay = |delta: Vec<(K, V)>| delta.iter().for_each(|(key, value)| _ = table.merge(key, value));
        let journal = Journal::open(disk.clone(), name, replay)?;
        Ok(Self { table, journal, changed_at_ms: 0, repaired_at_ms: 0 })
    }

    /// Returns the entries that were news. They are stored if there is room, since others can repair them.
    pub fn merge(&mut self, mut delta: Vec<(K, V)>, now_ms: u64) -> io::Result<Vec<(K, V)>> {
        delta.retain(|(key, value)| self.table.merge(key, value));
        if !delta.is_empty() {
            self.changed_at_ms = now_ms;
            unless_full(self.journal.append(&delta))?;
            self.compact()?;
        }
        Ok(delta)
    }

    /// For what no other peer has yet. Nothing changes unless it is on disk.
    pub fn merge_durably(&mut self, delta: Vec<(K, V)>, now_ms: u64) -> io::Result<Vec<(K, V)>> {
        self.journal.append(&delta)?;
        self.journal.sync()?;
        delta.iter().for_each(|(key, value)| _ = self.table.merge(key, value));
        self.changed_at_ms = now_ms;
        self.compact().map(|()| delta)
    }

    fn compact(&mut self) -> io::Result<()> {
        let whole = || self.table.iter().map(|(key, value)| (key.clone(), value.clone())).collect();
        unless_full(self.journal.compact(whole)).map(drop)
    }

    pub fn is_repair_due(&mut self, now_ms: u64) -> bool {
        let lull_at_ms = self.changed_at_ms.max(self.repaired_at_ms) + REPAIR_INTERVAL_MS;
        let is_due = now_ms >= lull_at_ms.min(self.repaired_at_ms + LONGEST_REPAIR_DELAY_MS);
        if is_due {
            self.repaired_at_ms = now_ms;
        }
        is_due
    }
}
