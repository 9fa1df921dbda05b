//! Who waits for which key.
//!
//! An entry is added as soon as some state begins to wait, and nobody says when that ends. It is dropped when a row
//! finds it and it is no longer wanted, or by a sweep once the table has doubled.

use dunlin_plan::Datum;
use hashbrown::HashTable;
use smallvec::SmallVec;

use crate::packed::{Packed, Scatter};

/// No table is swept while it has fewer watchers.
const LEAST_SWEPT: usize = 256;

/// Its owner knows what the number stands for.
pub(crate) type Watcher = u32;

#[derive(Default)]
pub(crate) struct WaitTable {
    entries: HashTable<Entry>,
    scatter: Scatter,
    watchers: usize,
    /// How many watchers the last sweep has left.
    kept: usize,
}

struct Entry {
    word: u64,
    key: Datum,
    watchers: SmallVec<[Watcher; 4]>,
    /// The last round in which a row has found it.
    found_in: u64,
}

impl WaitTable {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.watchers == 0
    }

    /// Returns false if it was there already.
    #[inline]
    pub fn add(&mut self, key: &Datum, watcher: Watcher) -> bool {
        let (word, scatter) = (Packed::of(key).word, self.scatter);
        let entry = self.entries.entry(
            scatter.hash(word),
            |it| it.word == word && it.key == *key,
            |it| scatter.hash(it.word),
        );
        let blank = || Entry { word, key: key.clone(), watchers: SmallVec::new(), found_in: 0 };
        let watchers = &mut entry.or_insert_with(blank).into_mut().watchers;
        let is_new = !watchers.contains(&watcher);
        if is_new {
            watchers.push(watcher);
            self.watchers += 1;
        }
        is_new
    }

    /// Visits those who wait for a key with this word, unless an earlier row of this round has found them.
    #[inline]
    pub fn find_once(&mut self, word: u64, round: u64, mut visit: impl FnMut(&Datum, Watcher)) {
        for entry in self.entries.iter_hash_mut(self.scatter.hash(word)).filter(|entry| entry.word == word) {
            if std::mem::replace(&mut entry.found_in, round) != round {
                entry.watchers.iter().for_each(|&watcher| visit(&entry.key, watcher));
            }
        }
    }

    #[inline]
    pub fn retain_under(&mut self, key: &Datum, mut keep: impl FnMut(Watcher) -> bool) {
        let word = Packed::of(key).word;
        let Ok(mut entry) =
            self.entries.find_entry(self.scatter.hash(word), |it| it.word == word && it.key == *key)
        else {
            return;
        };
        let watchers = &mut entry.get_mut().watchers;
        self.watchers -= watchers.len();
        watchers.retain(|watcher| keep(*watcher));
        self.watchers += watchers.len();
        if watchers.is_empty() {
            entry.remove();
        }
    }

    #[inline]
    pub fn is_sweep_due(&self) -> bool {
        self.watchers > 2 * self.kept + LEAST_SWEPT
    }

    pub fn sweep_if_due(&mut self, is_wanted: impl Fn(&Datum, Watcher) -> bool) {
        if !self.is_sweep_due() {
            return;
        }
        self.watchers = 0;
        self.entries.retain(|Entry { key, watchers, .. }| {
            watchers.retain(|watcher| is_wanted(key, *watcher));
            self.watchers += watchers.len();
            !watchers.is_empty()
        });
        let scatter = self.scatter;
        self.entries.shrink_to(4 * self.entries.len() + 4 * LEAST_SWEPT, |it| scatter.hash(it.word));
        self.kept = self.watchers;
    }
}
