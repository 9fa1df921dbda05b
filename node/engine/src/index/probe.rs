//! Finds the listeners that pass, for the rows of a slice or for a single row.

use std::cell::RefCell;

use dunlin_plan::{Datum, Expr};
use dunlin_protocol::Values;
use hashbrown::HashMap;

use super::bucket::{Bucket, Found, Lanes};
use super::filing::Lookup;
use super::test::{Subject, number};
use super::text::Hits;
use super::{Index, View, kernel};
use crate::eval::{Env, Meter};

/// So many listeners stay in the cache.
const CACHED_LISTENERS: usize = 4096;

/// What probes of single rows reuse, so that they allocate nothing.
#[derive(Default)]
pub(super) struct Scratch {
    found: Vec<Found>,
    searches: RefCell<Searches>,
}

#[derive(Default)]
struct Searches {
    hits: Hits,
    /// The searchers that have searched the row, each with its part of the hits.
    done: Vec<(u32, std::ops::Range<usize>)>,
}

struct Cells<'a, T> {
    index: &'a Index<T>,
    row: &'a [Datum],
    searches: &'a RefCell<Searches>,
}

impl<T> Cells<'_, T> {
    #[inline]
    fn with<R>(&self, expr: &Expr, read: impl FnOnce(&Datum) -> R) -> R {
        match expr {
            Expr::Field(field) if let Some(cell) = self.row.get(usize::from(field.column)) => read(cell),
            _ => read(&Env::bare(0, &Meter::default()).value(expr, self.row)),
        }
    }
}

impl<T> Subject for Cells<'_, T> {
    #[inline]
    fn number(&self, term: u32) -> f64 {
        self.with(self.index.terms.key(term), number)
    }

    fn value(&self, term: u32) -> Datum {
        self.with(self.index.terms.key(term), Datum::clone)
    }

    fn with_literals<R>(&self, searcher: u32, read: impl FnOnce(&[u32]) -> R) -> R {
        let (Searches { hits, done }, texts) = (&mut *self.searches.borrow_mut(), &self.index.texts);
        let known = done.iter().find(|(known, _)| *known == searcher).map(|(_, span)| span.clone());
        let span = known.unwrap_or_else(|| {
            let span = self.with(texts.term(searcher).0, |text| texts.search(searcher, text.as_str(), hits));
            done.push((searcher, span.clone()));
            span
        });
        read(&hits.literals[span])
    }

    fn holds(&self, condition: &Expr, _: &[u16]) -> bool {
        self.with(condition, Datum::is_true)
    }
}

/// Visits the buckets that a row's keys lead to.
#[inline(always)]
fn look_up(
    lookup: Lookup,
    buckets: &HashMap<Datum, Bucket>,
    row: &impl Subject,
    mut visit: impl FnMut(&Bucket),
) {
    let mut visit = |key: Datum| buckets.get(&key).into_iter().for_each(&mut visit);
    match lookup {
        Lookup::Value(term) => visit(row.value(term)),
        Lookup::Literals(searcher) => {
            row.with_literals(searcher, |found| {
                found.iter().for_each(|&literal| visit(Datum::Long(literal.into())))
            });
        }
        Lookup::Missing(term) if row.number(term).is_nan() => visit(Datum::Null),
        Lookup::Missing(_) => {}
    }
}

/// Leaves the listeners that are filed under alternatives with each row once, and their rows in order.
fn merge_repeats(found: &mut Vec<Found>) {
    let mut repeats: Vec<_> = found.extract_if(.., |found| found.may_repeat).collect();
    keep_distinct(&mut repeats);
    found.append(&mut repeats);
}

/// Removes duplicates. Among equal entries it keeps one that needs no further test.
fn keep_distinct(found: &mut Vec<Found>) {
    found.sort_unstable_by_key(|found| (found.row, found.listener, found.has_more));
    found.dedup_by_key(|found| (found.row, found.listener));
}

impl<T> Index<T> {
    /// Visits each filed listener with each row that passes it. A listener's rows come in order.
    pub fn probe<'a>(&'a self, view: &View<'_>, mut visit: impl FnMut(&'a T, usize)) {
        let (mut found, lanes) = (Vec::new(), Lanes::new(view, self.terms.id_bound()));
        let mut mask = Vec::new();
        self.unkeyed.probe_slice(&lanes, view.part.len(), &mut found, |listener, may_repeat, found| {
            view.scan(&self.listeners[listener as usize].test, &mut mask);
            kernel::for_each_row(&mask, |row| {
                found.push(Found { listener, row: row as u16, has_more: false, may_repeat })
            });
        });
        for (lookup, buckets) in &self.keyed {
            self.probe_keys(*lookup, buckets, view, |bucket, row| {
                bucket.probe(|term| lanes.number(term, row), row, &mut found);
            });
        }
        if self.repeating > 0 {
            merge_repeats(&mut found);
        }
        let ahead = if self.listeners.len() > CACHED_LISTENERS { 16 } else { found.len() };
        // Listeners lie all over memory, so they are fetched some way ahead.
        for (at, &Found { listener, row, has_more, .. }) in found.iter().enumerate() {
            let (key, listener) = (listener, &self.listeners[listener as usize]);
            found
                .get(at + ahead)
                .into_iter()
                .for_each(|later| kernel::prefetch_entry((key, listener), later.listener));
            if !has_more || view.passes(&listener.test, row.into()) {
                visit(&listener.target, row.into());
            }
        }
    }

    /// Visits each row with the buckets of its keys. A dictionary's strings are looked up once each.
    #[inline(always)]
    fn probe_keys(
        &self,
        lookup: Lookup,
        buckets: &HashMap<Datum, Bucket>,
        view: &View<'_>,
        mut visit: impl FnMut(&Bucket, usize),
    ) {
        let part = view.part;
        if let Lookup::Value(term) = lookup
            && let Expr::Field(field) = self.terms.key(term)
            && let cells = part.column(field.column)
            && let Values::String { codes, dictionary } = &cells.values
            && dictionary.len() <= 2 * part.len()
        {
            let bucket_of = |code| buckets.get(&Datum::from(dictionary.get(code)));
            let by_code: Vec<_> = (0..dictionary.len() as u32).map(bucket_of).collect();
            by_code.iter().flatten().for_each(|bucket| bucket.prefetch());
            for (row, &code) in codes[part.first..][..part.len()].iter().enumerate() {
                if let Some(bucket) = by_code[code as usize].filter(|_| !cells.is_null(part.first + row)) {
                    visit(bucket, row);
                }
            }
        } else {
            (0..part.len())
                .for_each(|row| look_up(lookup, buckets, &view.row(row), |bucket| visit(bucket, row)));
        }
    }

    /// Visits each listed listener that a row of cells passes, filed or scanned, once and in no particular order.
    /// The row's last cell is its time.
    pub fn probe_row<'a>(&'a self, row: &[Datum], mut visit: impl FnMut(&'a T)) {
        // Taken out, so that `visit` may probe this index again.
        let mut scratch = self.scratch.take().unwrap_or_default();
        let Scratch { found, searches } = &mut *scratch;
        found.clear();
        searches.get_mut().done.clear();
        searches.get_mut().hits.literals.clear();
        let cells = Cells { index: self, row, searches };
        let mut probe = |bucket: &Bucket| bucket.probe(|term| cells.number(term), 0, found);
        probe(&self.unkeyed);
        self.keyed.iter().for_each(|(lookup, buckets)| look_up(*lookup, buckets, &cells, &mut probe));
        if self.repeating > 0 {
            keep_distinct(found);
        }
        let filed = found.iter().map(|found| (found.listener, found.has_more));
        for (listener, has_more) in filed.chain(self.scanned.iter().map(|&(listener, _)| (listener, true))) {
            let listener = &self.listeners[listener as usize];
            if !has_more || listener.test.passes(&cells) {
                visit(&listener.target);
            }
        }
        self.scratch.set(Some(scratch));
    }
}
