//! Finds, for all tasks at once, the state that waits for an event's key.
//!
//! Watches with the same stream, filter and key form a group, which has one listener and one table. So an event costs one
//! lookup for each group whose filter it passes, however many rules wait there.

use std::ops::{IndexMut, Range};

use dunlin_plan::{Datum, Expr};

use super::task::Target;
use crate::index::{Index, View};
use crate::interner::Interner;
use crate::packed::{Packed, Scatter, Tag};
use crate::shared::term::Term;
use crate::watch::WaitTable;

/// So many rows are searched without being sorted.
const FEW_ROWS: usize = 16;

/// The stream, the filter and the key.
type GroupKey = (u32, Option<Expr>, Option<Expr>);

#[derive(Default)]
pub(super) struct Watches {
    groups: Interner<GroupKey, Group>,
    /// The groups that have rows, or have had waits added, in this step.
    pub active: Vec<u32>,
}

#[derive(Default)]
pub(super) struct Group {
    pub stream: u32,
    listener: u32,
    key: Option<Term>,
    /// Its watchers are listeners of the stream.
    pub table: WaitTable,
    is_active: bool,
    /// The rows of this step that pass its filter. Once they are `Keyed`, each has the word of its key.
    pub rows: Vec<u16>,
    pub words: Vec<u64>,
    progress: Progress,
    /// Once they are `Sorted`: where the rows of each hash begin. Those of one hash are in order.
    starts: Vec<u16>,
    scatter: Scatter,
}

#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
enum Progress {
    #[default]
    Listed,
    Keyed,
    Sorted,
}

impl Watches {
    pub fn acquire(&mut self, key: GroupKey, index: &mut Index<Target>) -> u32 {
        let blank = || Group { stream: key.0, key: key.2.clone().map(Term::new), ..Group::default() };
        let group = self.groups.acquire(&key, blank);
        if self.groups.users(group) == 1 {
            self.groups[group].listener = index.insert(key.1.as_ref(), (Target::Group(group), None), false);
        }
        group
    }

    /// The entries of the watch stay in the table until it is swept.
    pub fn release(&mut self, group: u32, index: &mut Index<Target>) {
        if self.groups.users(group) == 1 {
            index.remove(self.groups[group].listener);
        }
        self.groups.release(group);
    }

    #[inline]
    pub fn activate(&mut self, id: u32) -> &mut Group {
        let group = &mut self.groups[id];
        if !std::mem::replace(&mut group.is_active, true) {
            self.active.push(id);
        }
        group
    }
}

impl std::ops::Index<u32> for Watches {
    type Output = Group;

    #[inline]
    fn index(&self, group: u32) -> &Group {
        &self.groups[group]
    }
}

impl IndexMut<u32> for Watches {
    #[inline]
    fn index_mut(&mut self, group: u32) -> &mut Group {
        &mut self.groups[group]
    }
}

impl Group {
    pub fn end_step(&mut self) {
        self.rows.clear();
        self.words.clear();
        (self.is_active, self.progress) = (false, Progress::Listed);
    }

    /// Works out the keys, and leaves out the rows without one.
    fn find_keys(&mut self, view: &View<'_>) {
        if std::mem::replace(&mut self.progress, Progress::Keyed) != Progress::Listed {
            return;
        }
        let Self { key, rows, words, .. } = self;
        let Some(term) = key else { return words.resize(rows.len(), Packed::of(&Datum::Null).word) };
        let mut keep = |Packed { tag, word }| (tag != Tag::Null).then(|| words.push(word)).is_some();
        match term.column() {
            // Packing a whole column pays only if many rows of it are needed.
            Some(column) if 8 * rows.len() >= view.part.len() => {
                let packed = view.packed(column);
                rows.retain(|&row| keep(packed[usize::from(row)]));
            }
            Some(column) => rows.retain(|&row| keep(view.part.packed_at(column, row.into()))),
            None => {
                let mut keys = Vec::new();
                term.gather(view, rows, &mut keys);
                let mut keys = keys.iter().map(Packed::of);
                rows.retain(|_| keep(keys.next().unwrap_or_default()));
            }
        }
    }

    /// Visits, once each, the watchers of the keys that its rows may have.
    pub fn find_watchers(&mut self, view: &View<'_>, round: u64, mut visit: impl FnMut(&Datum, u32)) {
        if self.table.is_empty() {
            return;
        }
        self.find_keys(view);
        let distinct = if self.key.is_some() { self.words.len() } else { self.words.len().min(1) };
        self.words[..distinct].iter().for_each(|&word| self.table.find_once(word, round, &mut visit));
    }

    /// The places among its rows and words of at least those from row `first` on whose key has this word, in order.
    #[inline]
    pub fn places(&mut self, view: &View<'_>, word: u64, first: usize) -> Range<usize> {
        if self.progress != Progress::Sorted {
            self.sort(view);
        }
        let bucket = self.scatter.hash(word) as usize & (self.starts.len() - 2);
        let (start, end) = (usize::from(self.starts[bucket]), usize::from(self.starts[bucket + 1]));
        start + self.rows[start..end].partition_point(|&row| usize::from(row) < first)..end
    }

    fn sort(&mut self, view: &View<'_>) {
        self.find_keys(view);
        self.progress = Progress::Sorted;
        let Self { key, rows, words, starts, scatter, .. } = self;
        starts.clear();
        if key.is_none() || rows.len() <= FEW_ROWS {
            return starts.extend([0, rows.len() as u16]);
        }
        let last = rows.len().next_power_of_two() - 1;
        let buckets: Vec<_> = words.iter().map(|&word| (scatter.hash(word) as usize & last) as u16).collect();
        starts.resize(last + 2, 0);
        buckets.iter().for_each(|&bucket| starts[usize::from(bucket)] += 1);
        starts.iter_mut().fold(0, |before, count| {
            *count += before;
            *count
        });
        let (unsorted_rows, unsorted_words) = (rows.clone(), words.clone());
        for ((&bucket, row), word) in buckets.iter().zip(unsorted_rows).zip(unsorted_words).rev() {
            let place = &mut starts[usize::from(bucket)];
            *place -= 1;
            (rows[usize::from(*place)], words[usize::from(*place)]) = (row, word);
        }
    }
}
