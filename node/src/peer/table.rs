//! This peer's copy of a replicated table: on its disk, and repaired whenever gossip shows that another copy differs.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use dunlin_cluster::crdt::{Key, Merge, Sync, Table};
use dunlin_dispatcher::store::Journal;
use dunlin_dispatcher::{Disk, DiskJob, unless_full};
use dunlin_protocol::PeerId;

use super::view::ClusterView;

const REPAIR_INTERVAL_MS: u64 = 250;
/// While deltas flow, digests differ although nothing is missing. A repair waits for a lull, but no longer than this.
const LONGEST_REPAIR_DELAY_MS: u64 = 1_000;
const QUIET_MS: u64 = 500;

pub(super) struct StoredTable<K, V> {
    pub table: Table<K, V>,
    journal: Journal<Vec<(K, V)>>,
    is_unsynced: bool,
    changed_at_ms: u64,
    repaired_at_ms: u64,
    /// The peer whose next delta is taken for a page of a repair.
    asked: Option<PeerId>,
    /// Entries that are larger than a page, and until when they may still be on their way to others.
    in_transit_until_ms: BTreeMap<K, u64>,
    rng: fastrand::Rng,
}

impl<K: Key, V: Merge> StoredTable<K, V> {
    pub fn open(disk: &Arc<dyn Disk>, name: &'static str, rng: fastrand::Rng) -> io::Result<Self> {
        let mut table = Table::default();
        let replay = |delta: Vec<(K, V)>| delta.iter().for_each(|(key, value)| _ = table.merge(key, value));
        let journal = Journal::open(disk.clone(), name, replay)?;
        let (asked, in_transit_until_ms) = Default::default();
        Ok(Self {
            table,
            journal,
            is_unsynced: false,
            changed_at_ms: 0,
            repaired_at_ms: 0,
            asked,
            in_transit_until_ms,
            rng,
        })
    }

    /// Returns the entries that were news. They are stored if there is room, since others can repair them.
    pub fn merge(&mut self, mut delta: Vec<(K, V)>, view: &ClusterView) -> io::Result<Vec<(K, V)>> {
        delta.retain(|(key, value)| self.table.merge(key, value));
        if !delta.is_empty() {
            unless_full(self.journal.append(&delta))?;
            self.is_unsynced = true;
            self.note_change(&delta, view)?;
        }
        Ok(delta)
    }

    /// For what no other peer has yet. Nothing changes unless it is on disk.
    pub fn merge_durably(&mut self, delta: Vec<(K, V)>, view: &ClusterView) -> io::Result<Vec<(K, V)>> {
        self.store(&delta)?;
        self.note_change(&delta, view).map(|()| delta)
    }

    pub fn store(&mut self, delta: &Vec<(K, V)>) -> io::Result<()> {
        self.journal.append(delta)?;
        self.journal.sync()?;
        delta.iter().for_each(|(key, value)| _ = self.table.merge(key, value));
        Ok(())
    }

    fn note_change(&mut self, delta: &[(K, V)], view: &ClusterView) -> io::Result<()> {
        self.changed_at_ms = view.now.ms;
        self.note_transit(delta, view);
        let whole = || self.table.entries().collect();
        unless_full(self.journal.compact(self.table.size_bytes() as u64, whole)).map(drop)
    }

    fn note_transit(&mut self, delta: &[(K, V)], view: &ClusterView) {
        let large = delta.iter().filter(|(_, value)| value.size_bytes() > view.config.page_bytes);
        let until_ms = |value: &V| view.now.ms + dunlin_dispatcher::transit_ms(value.size_bytes());
        self.in_transit_until_ms.extend(large.map(|(key, value)| (key.clone(), until_ms(value))));
    }

    /// A sync, after a lull. Nothing waits for it, but a power cut of all peers then loses little.
    pub fn sync_if_quiet(&mut self, now_ms: u64) -> io::Result<Option<DiskJob>> {
        let is_due = now_ms >= self.changed_at_ms + QUIET_MS && std::mem::take(&mut self.is_unsynced);
        is_due.then(|| self.journal.begin_sync()).transpose()
    }

    /// The next step of a repair, for a step other than a delta.
    pub fn answer(&mut self, from: PeerId, step: &Sync<K, V>, view: &ClusterView) -> Option<Sync<K, V>> {
        let mut answer = self.table.answer(step, view.config.page_bytes, self.rng.usize(..))?;
        match &mut answer {
            Sync::Holdings(_) => self.asked = Some(from),
            Sync::Delta(delta) => {
                self.in_transit_until_ms.retain(|_, until_ms| view.now.ms < *until_ms);
                delta.retain(|(key, _)| !self.in_transit_until_ms.contains_key(key));
                delta.first()?;
                self.note_transit(delta, view);
            }
            Sync::Groups(_) | Sync::Leaves(_) => {}
        }
        Some(answer)
    }

    /// Goes on at once with a repair whose page has brought much news, since more is then likely to be missing.
    pub fn next_page(&mut self, from: PeerId, news: &[(K, V)], view: &ClusterView) -> Option<Sync<K, V>> {
        let bytes: usize = news.iter().map(|(_, value)| value.size_bytes()).sum();
        self.asked.take_if(|asked| *asked == from && bytes >= view.config.page_bytes / 64)?;
        self.repaired_at_ms = view.now.ms;
        Some(self.table.start_repair())
    }

    /// The first step of a repair and whom it is for, if one is due. `digest_of` is what a peer gossips of this table.
    pub fn begin_repair(
        &mut self,
        view: &ClusterView,
        digest_of: impl Fn(&dunlin_cluster::gossip::Digests) -> u64,
    ) -> Option<(PeerId, Sync<K, V>)> {
        let lull_at_ms = self.changed_at_ms.max(self.repaired_at_ms) + REPAIR_INTERVAL_MS;
        if view.now.ms < lull_at_ms.min(self.repaired_at_ms + LONGEST_REPAIR_DELAY_MS) {
            return None;
        }
        (self.repaired_at_ms, self.asked) = (view.now.ms, None);
        let digest = self.table.digest();
        let other = view.membership.any_other(&mut self.rng, |peer| digest_of(&peer.digests) != digest)?;
        Some((other, self.table.start_repair()))
    }
}
