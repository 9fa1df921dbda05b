//! Numbers for the keys of a buffer's rows, so that a key is looked up once for all windows, and once for a row
//! that comes and goes.

use dunlin_plan::{Datum, Expr};
use hashbrown::HashTable;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::ring::Ring;
use super::term::Term;
use crate::index::View;
use crate::packed::{Packed, Scatter, Tag};
use crate::rows::Key;

pub(super) struct Groups {
    terms: Box<[Term]>,
    /// The group of each row.
    pub numbers: Ring<u32>,
    /// For a join: how many rows before each row the last one of its group stands, or 0.
    pub links: Option<Ring<u32>>,
    pub groups: Vec<Group>,
    unused: Vec<u32>,
    filed: HashTable<Filed>,
    scatter: Scatter,
}

pub(super) struct Group {
    pub key: Key,
    /// Its rows, and the windows that keep totals of it for ever.
    pub users: u64,
    /// Its last row, if there are links.
    pub last: u64,
}

struct Filed {
    word: u64,
    tag: Tag,
    number: u32,
}

/// A key of several parts counts as large.
fn pack(key: &Key) -> Packed {
    match key {
        Key::One(only) => Packed::of(only),
        Key::Many(parts) => {
            let word = parts
                .iter()
                .fold(0, |all, part| xxh3_64_with_seed(&Packed::of(part).word.to_le_bytes(), all));
            Packed { tag: Tag::Large, word }
        }
    }
}

/// The key of one row, given each part's values in all rows.
pub(super) fn key_at(parts: &[&[Datum]], row: usize) -> Key {
    Key::of(parts.iter().map(|part| part[row].clone()))
}

impl Groups {
    pub fn new(keys: &[Expr], has_links: bool, end: u64) -> Self {
        let (groups, unused, filed, scatter) = Default::default();
        let (terms, links) =
            (keys.iter().cloned().map(Term::new).collect(), has_links.then(|| Ring::starting_at(end)));
        Self { terms, numbers: Ring::starting_at(end), links, groups, unused, filed, scatter }
    }

    pub fn find(&self, key: &Key) -> Option<u32> {
        let word = pack(key).word;
        let is_it = |filed: &Filed| filed.word == word && self.groups[filed.number as usize].key == *key;
        self.filed.find(self.scatter.hash(word), is_it).map(|filed| filed.number)
    }

    /// The key's group, which has one more user now.
    #[inline(never)]
    pub fn acquire(&mut self, key: Key) -> u32 {
        let number = self.find(&key).unwrap_or_else(|| {
            let (Packed { tag, word }, scatter, group) =
                (pack(&key), self.scatter, Group { key, users: 0, last: 0 });
            let number = self.unused.pop().unwrap_or(self.groups.len() as u32);
            match self.groups.get_mut(number as usize) {
                Some(unused) => *unused = group,
                None => self.groups.push(group),
            }
            self.filed
                .insert_unique(scatter.hash(word), Filed { word, tag, number }, |it| scatter.hash(it.word));
            number
        });
        self.groups[number as usize].users += 1;
        number
    }

    #[inline]
    pub fn release(&mut self, number: u32) {
        let group = &mut self.groups[number as usize];
        group.users -= 1;
        if group.users == 0 {
            let word = pack(&std::mem::replace(&mut group.key, Key::NONE)).word;
            self.filed
                .find_entry(self.scatter.hash(word), |filed| filed.number == number)
                .map(|entry| entry.remove())
                .ok();
            self.unused.push(number);
        }
    }

    pub fn append(&mut self, view: &View<'_>, rows: &[u16]) {
        let (first, mut numbers) = (self.numbers.end(), std::mem::take(self.numbers.tail()));
        self.number(view, rows, &mut numbers);
        *self.numbers.tail() = numbers;
        self.link_from(first);
    }

    /// Appends the group of each row, which it is then a user of.
    pub fn number(&mut self, view: &View<'_>, rows: &[u16], numbers: &mut Vec<u32>) {
        if let [term] = &*self.terms
            && let Some(column) = term.column()
        {
            // Packing a whole column pays only if many rows of it are needed.
            let packed = (8 * rows.len() >= view.part.len()).then(|| view.packed(column));
            numbers.extend(rows.iter().map(|&row| usize::from(row)).map(|row| {
                let Packed { tag, word } =
                    packed.map_or_else(|| view.part.packed_at(column, row), |packed| packed[row]);
                let is_same =
                    |number: u32| view.part.has(column, row, &self.groups[number as usize].key.parts()[0]);
                let is_it = |it: &Filed| {
                    (it.word == word) & (it.tag == tag) && (tag != Tag::Large || is_same(it.number))
                };
                let found = self.filed.find(self.scatter.hash(word), is_it).map(|filed| filed.number);
                let found = found.inspect(|&number| self.groups[number as usize].users += 1);
                found.unwrap_or_else(|| self.acquire(Key::One(view.part.datum(column, row))))
            }));
        } else if self.terms.is_empty() {
            let number = self.acquire(Key::NONE);
            self.groups[number as usize].users += rows.len() as u64 - 1;
            numbers.resize(numbers.len() + rows.len(), number);
        } else {
            let mut values = Vec::new();
            self.terms.iter().for_each(|term| term.gather(view, rows, &mut values));
            let parts: Vec<_> = values.chunks(rows.len()).collect();
            numbers.extend((0..rows.len()).map(|row| self.acquire(key_at(&parts, row))));
        }
    }

    fn link_from(&mut self, first: u64) {
        let Some(links) = &mut self.links else { return };
        for (row, &number) in (first..).zip(self.numbers.from(first)) {
            let last = std::mem::replace(&mut self.groups[number as usize].last, row);
            links.tail().push((row - last).try_into().unwrap_or(0));
        }
    }

    /// Whether its rows and `count` others, with these parts of their keys, end alike as far back as both reach.
    pub fn ends_like(&self, parts: &[&[Datum]], count: usize) -> bool {
        let mut pairs = self.numbers.all().iter().rev().zip((0..count).rev());
        pairs.all(|(&number, row)| self.groups[number as usize].key == key_at(parts, row))
    }

    pub fn reach_back(&mut self, parts: &[&[Datum]], count: usize) {
        let earlier = count.saturating_sub(self.numbers.all().len());
        let numbers: Vec<_> = (0..earlier).map(|row| self.acquire(key_at(parts, row))).collect();
        self.numbers.prepend(numbers.into_iter());
        if let Some(links) = self.links.as_mut().filter(|_| earlier > 0) {
            *links = Ring::starting_at(self.numbers.first());
            self.groups.iter_mut().for_each(|group| group.last = 0);
            self.link_from(self.numbers.first());
        }
    }

    pub fn forget_before(&mut self, row: u64) {
        let numbers = std::mem::replace(&mut self.numbers, Ring::starting_at(0));
        numbers.all()[..row.saturating_sub(numbers.first()) as usize]
            .iter()
            .for_each(|&number| self.release(number));
        self.numbers = numbers;
        self.numbers.forget_before(row);
        self.links.iter_mut().for_each(|links| links.forget_before(row));
    }

    /// If most numbers are unused, gives up their memory, and returns for each former one whether it is still there.
    pub fn compact(&mut self) -> Option<Vec<bool>> {
        if self.unused.len() < 64 + self.numbers.all().len() + 3 * self.filed.len() {
            return None;
        }
        let (is_used, mut next): (Vec<_>, _) = (self.groups.iter().map(|group| group.users > 0).collect(), 0);
        let renumbered: Vec<u32> =
            is_used.iter().map(|&is_used| (next, next += u32::from(is_used)).0).collect();
        self.numbers.all_mut().iter_mut().for_each(|number| *number = renumbered[*number as usize]);
        self.filed.iter_mut().for_each(|filed| filed.number = renumbered[filed.number as usize]);
        let scatter = self.scatter;
        self.filed.shrink_to_fit(|filed| scatter.hash(filed.word));
        self.groups.retain(|group| group.users > 0);
        self.groups.shrink_to_fit();
        self.unused = Vec::new();
        Some(is_used)
    }
}
