//! Where the matches of all keyed patterns wait: lists by the hash of a keyed input and a key.
//!
//! Nearly every access misses the cache. So a list lies at a place that follows from the hash alone, which lets the
//! processor fetch it ahead, and new entries wait until theirs has come. Keys that hash alike share their entries, which
//! does no harm, since a match tests each event that it is offered.

use smallvec::SmallVec;

use crate::index::kernel::prefetch;
use crate::packed::Scatter;

/// It is not swept while it has fewer entries.
const LEAST_SWEPT: usize = 1024;
const MAX_PENDING: usize = 8;

#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub hash: u32,
    pub pattern: u32,
    pub place: u32,
    /// The low half of its match's.
    pub number: u32,
}

pub(super) struct Filing {
    /// A power of two.
    lists: Vec<SmallVec<[Entry; 3]>>,
    pending: Vec<Entry>,
    scatter: Scatter,
    entries: usize,
    sweep_at: usize,
}

impl Default for Filing {
    fn default() -> Self {
        Self {
            lists: vec![SmallVec::new()],
            pending: Vec::new(),
            scatter: Scatter::default(),
            entries: 0,
            sweep_at: 0,
        }
    }
}

impl Filing {
    #[inline]
    pub fn hash(&self, keyed_input: u32, word: u64) -> u32 {
        self.scatter.hash(word ^ u64::from(keyed_input).wrapping_mul(0x9e37_79b9_7f4a_7c15)) as u32
    }

    #[inline]
    fn place(&self, hash: u32) -> usize {
        hash as usize & (self.lists.len() - 1)
    }

    #[inline]
    pub fn prefetch(&self, hash: u32) {
        prefetch(&self.lists[self.place(hash)]);
    }

    /// Most of the entries that have this hash, among others.
    #[inline]
    pub fn peek(&self, hash: u32) -> &[Entry] {
        &self.lists[self.place(hash)]
    }

    #[inline]
    pub fn may_have(&self, hash: u32) -> bool {
        self.peek(hash).iter().chain(&self.pending).any(|entry| entry.hash == hash)
    }

    #[inline]
    pub fn add(&mut self, entry: Entry) {
        if self.pending.len() >= MAX_PENDING {
            self.settle();
        }
        self.prefetch(entry.hash);
        self.pending.push(entry);
        self.entries += 1;
    }

    fn settle(&mut self) {
        let last = self.lists.len() - 1;
        self.pending.drain(..).for_each(|entry| self.lists[entry.hash as usize & last].push(entry));
    }

    /// Visits the entries that have this hash, and keeps those for which `keep` says so.
    #[inline]
    pub fn retain(&mut self, hash: u32, mut keep: impl FnMut(Entry) -> bool) {
        if self.pending.iter().any(|entry| entry.hash == hash) {
            self.settle();
        }
        let place = self.place(hash);
        let (list, mut kept) = (&mut self.lists[place][..], 0);
        for at in 0..list.len() {
            let entry = list[at];
            list[kept] = entry;
            kept += usize::from(entry.hash != hash || keep(entry));
        }
        self.entries -= list.len() - kept;
        self.lists[place].truncate(kept);
    }

    #[inline]
    pub fn is_sweep_due(&self) -> bool {
        self.entries >= self.sweep_at
    }

    /// Drops the entries whose matches have gone, and makes room for as many again as are left.
    pub fn sweep(&mut self, is_there: impl Fn(&Entry) -> bool) {
        self.settle();
        let mut all = Vec::with_capacity(self.entries);
        self.lists.iter().for_each(|list| all.extend_from_slice(list));
        all.retain(is_there);
        (self.entries, self.sweep_at) = (all.len(), 2 * all.len() + LEAST_SWEPT);
        self.lists = vec![SmallVec::new(); (self.sweep_at / 4).next_power_of_two()];
        self.pending = all;
        self.settle();
        self.pending.shrink_to(MAX_PENDING);
    }
}
