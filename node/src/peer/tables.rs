//! This peer's copies of the catalog and the placement table: on its disk, pushed to all at once, and
//! repaired whenever gossip shows that another copy differs.

use std::io;
use std::sync::Arc;

use dunlin_cluster::crdt::{AppEntry, Claim, Key, Merge, Sync, Table};
use dunlin_cluster::gossip::PeerRecord;
use dunlin_cluster::wire::Message;
use dunlin_dispatcher::store::Journal;
use dunlin_dispatcher::{Disk, unless_full};
use dunlin_protocol::{FeedId, PeerId, UnitId};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Peer;

const CATALOG_FILE: &str = "catalog";
const REPAIR_INTERVAL_MS: u64 = 250;
/// While deltas flow, digests differ for no lack. A repair waits for a lull, but no longer than this.
const LONGEST_REPAIR_DELAY_MS: u64 = 1_000;

pub(super) struct Tables {
    pub catalog: Stored<Arc<str>, AppEntry>,
    pub placement: Stored<UnitId, Claim>,
}

pub(super) struct Stored<K, V> {
    pub table: Table<K, V>,
    journal: Journal<Vec<(K, V)>>,
    changed_at_ms: u64,
    repaired_at_ms: u64,
}

impl Tables {
    pub fn open(disk: &Arc<dyn Disk>) -> io::Result<Self> {
        Ok(Self { catalog: Stored::open(disk, CATALOG_FILE)?, placement: Stored::open(disk, "placement")? })
    }
}

/// Puts a backup's catalog into a data directory.
pub fn store_catalog(disk: &Arc<dyn Disk>, entries: Vec<(Arc<str>, AppEntry)>) -> io::Result<()> {
    Stored::open(disk, CATALOG_FILE)?.merge_durably(entries, 0).map(drop)
}

impl<K: Key + Serialize + DeserializeOwned, V: Merge + Serialize + DeserializeOwned> Stored<K, V> {
    fn open(disk: &Arc<dyn Disk>, name: &'static str) -> io::Result<Self> {
        let mut table = Table::default();
        let replay = |delta: Vec<(K, V)>| delta.iter().for_each(|(key, value)| _ = table.merge(key, value));
        let journal = Journal::open(disk.clone(), name, replay)?;
        Ok(Self { table, journal, changed_at_ms: 0, repaired_at_ms: 0 })
    }

    /// Returns the entries that were news. They are stored if there is room, since others can repair them.
    fn merge(&mut self, mut delta: Vec<(K, V)>, now_ms: u64) -> io::Result<Vec<(K, V)>> {
        delta.retain(|(key, value)| self.table.merge(key, value));
        if !delta.is_empty() {
            self.changed_at_ms = now_ms;
            unless_full(self.journal.append(&delta))?;
            self.compact()?;
        }
        Ok(delta)
    }

    /// For what no other peer has yet. Nothing changes unless it is on disk.
    fn merge_durably(&mut self, delta: Vec<(K, V)>, now_ms: u64) -> io::Result<Vec<(K, V)>> {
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

    fn is_repair_due(&mut self, now_ms: u64) -> bool {
        let lull_at_ms = self.changed_at_ms.max(self.repaired_at_ms) + REPAIR_INTERVAL_MS;
        let is_due = now_ms >= lull_at_ms.min(self.repaired_at_ms + LONGEST_REPAIR_DELAY_MS);
        if is_due {
            self.repaired_at_ms = now_ms;
        }
        is_due
    }
}

impl Peer {
    /// Any one living peer that passes the test.
    pub(super) fn any_peer(&mut self, test: impl Fn(&PeerRecord) -> bool) -> Option<PeerId> {
        let passing = self.membership.living().filter(|peer| peer.id != self.me && test(peer));
        self.rng.choice(passing.map(|peer| peer.id).collect::<Vec<_>>())
    }

    pub(super) fn repair_tables(&mut self) {
        let (catalog, placement) = (self.tables.catalog.table.digest(), self.tables.placement.table.digest());
        if self.tables.catalog.is_repair_due(self.now.ms)
            && let Some(other) = self.any_peer(|peer| peer.digests.catalog != catalog)
        {
            self.send(other, Message::Catalog(self.tables.catalog.table.start_repair()));
        }
        if self.tables.placement.is_repair_due(self.now.ms)
            && let Some(other) = self.any_peer(|peer| peer.digests.placement != placement)
        {
            self.send(other, Message::Placement(self.tables.placement.table.start_repair()));
        }
    }

    pub(super) fn on_catalog(&mut self, from: PeerId, sync: Sync<Arc<str>, AppEntry>) -> io::Result<()> {
        if let Sync::Delta(delta) = sync {
            let news = self.tables.catalog.merge(delta, self.now.ms)?;
            self.registries[FeedId::MAIN].unreconciled.extend(news.into_iter().map(|(app, _)| app));
            self.reconcile()?;
        } else if let Some(step) = self.tables.catalog.table.answer(&sync) {
            self.send(from, Message::Catalog(step));
        }
        Ok(())
    }

    /// The entry is synced first: a version that others had seen must never be given to another text.
    pub(super) fn edit_catalog(&mut self, app: Arc<str>, entry: AppEntry) -> io::Result<()> {
        let delta = self.tables.catalog.merge_durably(vec![(app.clone(), entry)], self.now.ms)?;
        self.broadcast(&Message::Catalog(Sync::Delta(delta)));
        self.registries[FeedId::MAIN].unreconciled.insert(app);
        self.reconcile()
    }

    pub(super) fn on_placement(&mut self, from: PeerId, sync: Sync<UnitId, Claim>) -> io::Result<()> {
        if let Sync::Delta(delta) = sync {
            self.merge_claims(delta)?;
        } else if let Some(step) = self.tables.placement.table.answer(&sync) {
            self.send(from, Message::Placement(step));
        }
        Ok(())
    }

    pub(super) fn merge_claims(&mut self, mut claims: Vec<(UnitId, Claim)>) -> io::Result<()> {
        claims.retain(|&(unit, _)| !self.registries.has_ended(unit));
        let news = self.tables.placement.merge(claims, self.now.ms)?;
        self.review(news.into_iter().map(|(unit, _)| unit));
        Ok(())
    }
}
