//! The filter index of one stream, which all units share and which is updated in place.
//!
//! A *listener* is one reader's filter on the stream. It is filed under conditions of which one must hold for a row to
//! pass: values of a term, literals in a text, or ranges. Under a value or a literal it is filed further by its
//! ranges. Listeners without such conditions are scanned with vector instructions.

mod automaton;
mod bucket;
mod filing;
pub(crate) mod kernel;
mod probe;
mod ranking;
mod test;
#[cfg(test)]
mod tests;
mod text;
mod view;

use std::cell::Cell;

use dunlin_plan::{Datum, Expr};
use dunlin_protocol::Schema;
use hashbrown::{HashMap, HashSet};
use slab::Slab;

use self::bucket::Bucket;
use self::filing::{Filing, Lookup, Mentions, filings};
use self::probe::Scratch;
use self::test::{Terms, Test};
use self::text::Texts;
pub(crate) use self::view::View;
use crate::eval::Meter;
use crate::eval::{folded, indexable};
use crate::slice::StreamRows;

/// Up to this many listeners are scanned whatever their filters, which is quicker than probing row by row.
const FEW_LISTENERS: usize = 4;

pub(crate) struct Listener<T> {
    pub target: T,
    pub test: Test,
    /// Its place in the list of scanned listeners, or `None` if it is filed or unlisted.
    pub scanned_at: Option<u32>,
}

pub(crate) struct Index<T> {
    pub listeners: Slab<Listener<T>>,
    /// The scanned listeners, each with the unit that scans it, unless the stream does.
    pub scanned: Vec<(u32, Option<u32>)>,
    /// The stream's rows so far.
    pub rows: u64,
    unlisted: HashSet<u32>,
    terms: Terms,
    texts: Texts,
    mentions: Mentions,
    /// Sorted by what is looked up.
    keyed: Vec<(Lookup, HashMap<Datum, Bucket>)>,
    unkeyed: Bucket,
    /// The keys whose buckets have had insertions since they were sorted.
    unsorted: Vec<(Lookup, Datum)>,
    /// How many entries belong to listeners that one row may find more than once.
    repeating: usize,
    scratch: Cell<Option<Box<Scratch>>>,
}

impl<T> Default for Index<T> {
    fn default() -> Self {
        let (listeners, scanned, rows, unlisted, terms, texts) = Default::default();
        let (mentions, keyed, unkeyed, unsorted, repeating, scratch) = Default::default();
        Self {
            listeners,
            scanned,
            rows,
            unlisted,
            terms,
            texts,
            mentions,
            keyed,
            unkeyed,
            unsorted,
            repeating,
            scratch,
        }
    }
}

impl<T> Index<T> {
    /// `wants_mask` says that the target would only turn its rows back into a mask.
    pub fn insert(
        &mut self,
        filter: Option<&Expr>,
        (target, unit): (T, Option<u32>),
        wants_mask: bool,
    ) -> u32 {
        let listed = self.listeners.len() + 1 - self.unlisted.len();
        let filter = filter.map(if listed > FEW_LISTENERS && !wants_mask { indexable } else { folded });
        let test = Test::new(filter.as_deref(), &mut self.terms, &mut self.texts);
        let listener = self.listeners.insert(Listener { target, test, scanned_at: None }) as u32;
        if listed == FEW_LISTENERS + 1 {
            self.file_the_first();
        }
        if listed <= FEW_LISTENERS || !self.file(listener, wants_mask) {
            self.list_as_scanned(listener, unit);
        }
        listener
    }

    /// Adds a listener that no probe visits. Its test is evaluated only on request, through a [`View`].
    pub fn insert_unlisted(&mut self, filter: Option<&Expr>, target: T) -> u32 {
        let test = Test::new(filter.map(folded).as_deref(), &mut self.terms, &mut self.texts);
        let listener = self.listeners.insert(Listener { target, test, scanned_at: None }) as u32;
        self.unlisted.insert(listener);
        listener
    }

    fn list_as_scanned(&mut self, listener: u32, unit: Option<u32>) {
        self.listeners[listener as usize].scanned_at = Some(self.scanned.len() as u32);
        self.scanned.push((listener, unit));
    }

    /// Returns false if an index would not help.
    fn file(&mut self, listener: u32, wants_mask: bool) -> bool {
        let Listener { test, scanned_at, .. } = &mut self.listeners[listener as usize];
        if !self
            .mentions
            .arrange(test, &self.terms, &self.texts)
            .is_some_and(|estimate| estimate.has_key || !wants_mask)
        {
            return false;
        }
        *scanned_at = None;
        *test = std::mem::replace(test, Test::All(Box::default())).compacted();
        self.mentions.count(test, 1);
        for Filing { key, entry } in filings(test, listener) {
            self.repeating += usize::from(entry.may_repeat);
            let Some((lookup, value)) = key else {
                self.unkeyed.insert(entry);
                continue;
            };
            let at = self.place_of(lookup).unwrap_or_else(|at| {
                self.keyed.insert(at, (lookup, HashMap::new()));
                at
            });
            if self.keyed[at].1.entry(value.clone()).or_default().insert(entry) {
                self.unsorted.push((lookup, value));
            }
        }
        true
    }

    /// Files the listeners that the stream has scanned only because they were few.
    fn file_the_first(&mut self) {
        for (listener, unit) in std::mem::take(&mut self.scanned) {
            if unit.is_some() || !self.file(listener, false) {
                self.list_as_scanned(listener, unit);
            }
        }
    }

    fn place_of(&self, lookup: Lookup) -> Result<usize, usize> {
        self.keyed.binary_search_by_key(&lookup, |(known, _)| *known)
    }

    pub fn remove(&mut self, listener: u32) -> T {
        let Listener { target, test, scanned_at } = self.listeners.remove(listener as usize);
        if let Some(at) = scanned_at {
            self.scanned.swap_remove(at as usize);
            if let Some(&(moved, _)) = self.scanned.get(at as usize) {
                self.listeners[moved as usize].scanned_at = Some(at);
            }
        } else if !self.unlisted.remove(&listener) {
            self.mentions.count(&test, -1);
            filings(&test, listener).into_iter().for_each(|filing| self.unfile(filing));
        }
        test.release(&mut self.terms, &mut self.texts);
        target
    }

    fn unfile(&mut self, Filing { key, entry }: Filing) {
        self.repeating -= usize::from(entry.may_repeat);
        let Some((lookup, value)) = key else { return self.unkeyed.remove(&entry) };
        let Ok(at) = self.place_of(lookup) else { return };
        let buckets = &mut self.keyed[at].1;
        if let Some(bucket) = buckets.get_mut(&value) {
            bucket.remove(&entry);
            if bucket.is_empty() {
                buckets.remove(&value);
            }
        }
        if buckets.is_empty() {
            self.keyed.remove(at);
        }
    }

    /// Sorts what was inserted, and builds automata for new literals. Must come before a probe.
    pub fn settle(&mut self) {
        self.texts.settle();
        self.unkeyed.sort();
        for (lookup, value) in std::mem::take(&mut self.unsorted) {
            if let Some(bucket) = self.place_of(lookup).ok().and_then(|at| self.keyed[at].1.get_mut(&value)) {
                bucket.sort();
            }
        }
    }

    pub fn describe(&self, listener: u32, schema: &Schema) -> String {
        let Listener { test, scanned_at, .. } = &self.listeners[listener as usize];
        match scanned_at {
            _ if test.conjuncts().is_empty() => return "every row".to_owned(),
            Some(_) => return "scanned with vector instructions".to_owned(),
            None if self.unlisted.contains(&listener) => return "tested on request".to_owned(),
            None => {}
        }
        let name = |term: &Expr| match term {
            Expr::Field(field) if let Some(column) = schema.attributes.get(usize::from(field.column)) => {
                format!("`{}`", column.name)
            }
            _ => "a computed value".to_owned(),
        };
        let way = |filing: Filing| match filing.key {
            Some((Lookup::Value(term), _)) => name(self.terms.key(term)),
            Some((Lookup::Literals(searcher), _)) => format!("text in {}", name(self.texts.term(searcher).0)),
            Some((Lookup::Missing(_), _)) | None => "a range".to_owned(),
        };
        let mut ways: Vec<_> = filings(test, listener).into_iter().map(way).collect();
        ways.sort();
        ways.dedup();
        if ways.is_empty() {
            "no row can pass".to_owned()
        } else {
            format!("indexed by {}", ways.join(" or "))
        }
    }

    /// Has the processor fetch a listener that is scanned.
    #[inline]
    pub fn prefetch(&self, listener: u32) {
        if let Some(&(first, _)) = self.scanned.first() {
            kernel::prefetch_entry((first, &self.listeners[first as usize]), listener);
        }
    }

    pub fn view<'a>(&'a self, part: &'a StreamRows<'a>, meter: &'a Meter) -> View<'a> {
        View::new(part, &self.terms, &self.texts, self.scanned.len(), meter)
    }

    /// Makes `mask` name the rows that pass `listener`, and returns true, if the listener is in the list of scanned ones.
    pub fn scan(&self, listener: u32, view: &View<'_>, mask: &mut Vec<u64>) -> bool {
        let listener = &self.listeners[listener as usize];
        listener.scanned_at.inspect(|_| view.scan(&listener.test, mask)).is_some()
    }
}
