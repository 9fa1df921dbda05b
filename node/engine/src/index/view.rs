//! One stream's rows in a slice, with what all filters and tumbling aggregates share about them. Each term is worked
//! out at most once, and only if someone asks.

use std::borrow::Cow;
use std::cell::{Cell, OnceCell, RefCell};

use dunlin_plan::{Datum, Expr, MAX_EXACT};
use dunlin_protocol::{Type, Values};

use super::kernel;
use super::ranking::Ranking;
use super::test::{Range, Subject, Terms, Test, number};
use super::text::{Hits, Texts};
use crate::eval::{Env, Meter, reals};
use crate::packed::Packed;
use crate::slice::StreamRows;

/// A computed term is evaluated for all rows at once when it has this many users.
const POPULAR: usize = 8;

/// A ranking costs about as much as so many scans.
const SCANS_PER_RANKING: usize = 256;
/// With fewer rows, a scan is as quick as a search.
const LEAST_RANKED_ROWS: usize = 128;

/// A term's value in each row, with NaN for null.
pub(crate) struct Numbers<'a> {
    pub values: Cow<'a, [f64]>,
    /// The scans that a ranking would have saved, or is likely to.
    demand: Cell<usize>,
    ranking: OnceCell<Box<Ranking>>,
}

impl<'a> Numbers<'a> {
    fn new(values: Cow<'a, [f64]>, demand: usize) -> Self {
        Self { values, demand: Cell::new(demand), ranking: OnceCell::new() }
    }

    /// `None` until it is likely to pay. To the caller it is worth so many `scans`.
    #[inline]
    pub fn ranking(&self, scans: usize) -> Option<&Ranking> {
        self.demand.set(self.demand.get().saturating_add(scans));
        let pays = self.demand.get() > SCANS_PER_RANKING && self.values.len() >= LEAST_RANKED_ROWS;
        pays.then(|| &**self.ranking.get_or_init(|| Box::new(Ranking::new(&self.values))))
    }
}

/// The searches of texts so far.
#[derive(Default)]
struct Searches {
    hits: Hits,
    /// By searcher, and then by row or by the code of a string: its part of the hits, once it is searched.
    spans: Vec<Vec<Option<(u32, u32)>>>,
}

pub(crate) struct View<'a> {
    pub part: &'a StreamRows<'a>,
    terms: &'a Terms,
    texts: &'a Texts,
    searches: RefCell<Searches>,
    /// How many listeners are scanned.
    scanners: usize,
    by_term: Vec<OnceCell<Numbers<'a>>>,
    by_column: Vec<OnceCell<Numbers<'a>>>,
    keys: Vec<OnceCell<Vec<Packed>>>,
    /// Has no limits, since expressions here are pure, but may have a budget.
    pub meter: &'a Meter,
    cells: RefCell<Vec<Datum>>,
}

impl<'a> View<'a> {
    pub(super) fn new(
        part: &'a StreamRows<'a>,
        terms: &'a Terms,
        texts: &'a Texts,
        scanners: usize,
        meter: &'a Meter,
    ) -> Self {
        let blanks = |count| (0..count).map(|_| OnceCell::new()).collect();
        let (by_term, by_column) = (blanks(terms.id_bound()), blanks(part.batch.columns().len()));
        let keys = part.batch.columns().iter().map(|_| Default::default()).collect();
        Self {
            part,
            terms,
            texts,
            searches: RefCell::default(),
            scanners,
            by_term,
            by_column,
            keys,
            meter,
            cells: RefCell::default(),
        }
    }

    #[inline]
    pub fn column(&self, column: u16) -> &Numbers<'a> {
        self.by_column[usize::from(column)].get_or_init(|| Numbers::new(self.read(column), self.scanners / 2))
    }

    #[inline]
    pub fn packed(&self, column: u16) -> &[Packed] {
        self.keys[usize::from(column)].get_or_init(|| self.part.pack(column))
    }

    #[inline]
    fn term(&self, term: u32) -> &Numbers<'a> {
        match self.terms.key(term) {
            Expr::Field(field) => self.column(field.column),
            expr => self.by_term[term as usize].get_or_init(|| Numbers::new(self.compute(expr), 0)),
        }
    }

    /// A term's value in each row, if that is worth working out for all.
    pub fn lane(&self, term: u32) -> Option<&[f64]> {
        let is_worth = self.terms.users(term) >= POPULAR
            || matches!(self.terms.key(term), Expr::Field(_) | Expr::Not(_));
        is_worth.then(|| &*self.term(term).values)
    }

    /// The value of a term in one row.
    pub fn number(&self, term: u32, row: usize) -> f64 {
        let expr = self.terms.key(term);
        self.lane(term).map_or_else(|| number(&self.evaluate(expr, &self.terms[term], row)), |lane| lane[row])
    }

    fn read(&self, column: u16) -> Cow<'a, [f64]> {
        let part = self.part;
        let (column, rows) = (part.column(column), part.first..part.first + part.len());
        let mut values: Cow<'a, [f64]> = match &column.values {
            Values::Double(values) => values[rows.clone()].into(),
            Values::Float(values) => values[rows.clone()].iter().map(|&value| value.into()).collect(),
            Values::Int(values) => values[rows.clone()].iter().map(|&value| value.into()).collect(),
            Values::Long(values) => values[rows.clone()].iter().map(|&value| value as f64).collect(),
            Values::Bool(values) => {
                values[rows.clone()].iter().map(|&value| u8::from(value).into()).collect()
            }
            _ => vec![f64::NAN; part.len()].into(),
        };
        if let Some(nulls) = column.nulls.get(rows) {
            let marked = values.to_mut().iter_mut().zip(nulls);
            marked.filter(|(_, is_null)| **is_null).for_each(|(value, _)| *value = f64::NAN);
        }
        values
    }

    fn compute(&self, expr: &Expr) -> Cow<'a, [f64]> {
        match expr {
            Expr::Field(field) => self.read(field.column),
            Expr::Constant(value) => vec![value.as_f64().unwrap_or(f64::NAN); self.part.len()].into(),
            Expr::Widen(Type::Double, narrow) => self.compute(narrow),
            Expr::Arithmetic(operator, operands) if self.is_double(expr) => {
                reals(*operator, &self.compute(&operands[0]), &self.compute(&operands[1])).into()
            }
            Expr::Not(flag) if let Expr::Field(field) = **flag => {
                self.read(field.column).iter().map(|&flag| u8::from(flag != 1.0).into()).collect()
            }
            _ => {
                let columns = expr.columns();
                let value = |row| number(&self.evaluate(expr, &columns, row));
                (0..self.part.len()).map(value).collect()
            }
        }
    }

    fn is_double(&self, expr: &Expr) -> bool {
        match expr {
            Expr::Field(field) => matches!(self.part.column(field.column).values, Values::Double(_)),
            Expr::Arithmetic(_, operands) => self.is_double(&operands[0]),
            _ => matches!(expr, Expr::Constant(Datum::Double(_)) | Expr::Widen(Type::Double, _)),
        }
    }

    fn evaluate(&self, expr: &Expr, columns: &[u16], row: usize) -> Datum {
        let mut cells = self.cells.borrow_mut();
        self.part.load(row, columns, &mut cells);
        Env::bare(0, self.meter).value(expr, &cells)
    }

    #[inline]
    pub(super) fn row(&self, row: usize) -> impl Subject {
        ViewRow { view: self, row }
    }

    pub fn passes(&self, test: &Test, row: usize) -> bool {
        test.passes(&self.row(row))
    }

    /// Makes `mask` name the rows that pass.
    pub fn scan(&self, test: &Test, mask: &mut Vec<u64>) {
        kernel::fill(mask, self.part.len());
        self.narrow(test, mask);
    }

    fn narrow(&self, test: &Test, mask: &mut [u64]) {
        let without =
            |mask: &mut [u64], other: &[u64]| mask.iter_mut().zip(other).for_each(|(a, b)| *a &= !b);
        match test {
            Test::Range(range) => self.narrow_to_range(range, mask),
            Test::Keyed(keyed) => {
                keyed.ranges().iter().for_each(|range| self.narrow_to_range(range, mask));
                self.narrow_to_values(keyed.term, &keyed.value, mask);
            }
            Test::All(tests) => tests.iter().for_each(|test| self.narrow(test, mask)),
            Test::Any(tests) => {
                let mut failing = mask.to_vec();
                for test in tests {
                    let mut passing = failing.clone();
                    self.narrow(test, &mut passing);
                    without(&mut failing, &passing);
                }
                without(mask, &failing);
            }
            Test::Not(test) => {
                let mut passing = mask.to_vec();
                self.narrow(test, &mut passing);
                without(mask, &passing);
            }
            Test::OneOf(term, values) => self.narrow_to_values(*term, values, mask),
            Test::Other(other)
                if let Expr::IsNull(operand) = &other.0
                    && let Expr::Field(field) = **operand =>
            {
                let (column, first) = (self.part.column(field.column), self.part.first);
                match column.values {
                    Values::Absent | Values::Object(_) => kernel::retain(mask, |row| self.passes(test, row)),
                    _ if column.nulls.is_empty() => mask.fill(0),
                    _ => {
                        for (word, nulls) in
                            mask.iter_mut().zip(column.nulls[first..][..self.part.len()].chunks(64))
                        {
                            *word &=
                                nulls.iter().rev().fold(0, |bits, &is_null| bits << 1 | u64::from(is_null));
                        }
                    }
                }
            }
            Test::Text(..) | Test::Other(_) => kernel::retain(mask, |row| self.passes(test, row)),
        }
    }

    #[inline]
    fn narrow_to_range(&self, range: &Range, mask: &mut [u64]) {
        match self.term(range.term).ranking(1) {
            Some(ranking) => ranking.keep_within(range.low, range.high, mask),
            None => kernel::keep_within(&self.term(range.term).values, range.low, range.high, mask),
        }
    }

    fn narrow_to_values(&self, term: u32, values: &[Datum], mask: &mut [u64]) {
        match (self.terms.key(term), values) {
            (Expr::Field(field), _) if self.narrow_by_codes(field.column, values, mask) => {}
            (Expr::Field(field), [only]) if only.word().is_some() => {
                let only = Packed::of(only);
                for (word, keys) in mask.iter_mut().zip(self.packed(field.column).chunks(64)) {
                    *word &= keys.iter().rev().fold(0, |bits, &key| bits << 1 | u64::from(key == only));
                }
            }
            // As a number, the term is worked out once for all the filters that use it.
            (Expr::Arithmetic(..), [only])
                if let Some(whole) = only.as_i64().filter(|whole| whole.unsigned_abs() <= MAX_EXACT) =>
            {
                self.narrow_to_range(&Range { term, low: whole as f64, high: whole as f64 }, mask);
            }
            _ => kernel::retain(mask, |row| values.binary_search(&self.row(row).value(term)).is_ok()),
        }
    }

    /// Tests each string of the dictionary once, if those are few.
    fn narrow_by_codes(&self, column: u16, values: &[Datum], mask: &mut [u64]) -> bool {
        let (part, column) = (self.part, self.part.column(column));
        let Values::String { codes, dictionary } = &column.values else { return false };
        if dictionary.len() > part.len() / if values.len() == 1 { 16 } else { 1 } {
            return false;
        }
        let is_wanted =
            |text: &str| values.binary_search_by(|v| v.as_bytes().cmp(&Some(text.as_bytes()))).is_ok();
        let wanted: Vec<_> =
            (0..dictionary.len() as u32).map(|code| is_wanted(dictionary.get(code))).collect();
        for (word, codes) in mask.iter_mut().zip(codes[part.first..][..part.len()].chunks(64)) {
            *word &= codes.iter().rev().fold(0, |bits, &code| bits << 1 | u64::from(wanted[code as usize]));
        }
        if !column.nulls.is_empty() {
            kernel::retain(mask, |row| !column.is_null(part.first + row));
        }
        true
    }
}

struct ViewRow<'a, 'v> {
    view: &'a View<'v>,
    row: usize,
}

impl Subject for ViewRow<'_, '_> {
    #[inline]
    fn number(&self, term: u32) -> f64 {
        self.view.number(term, self.row)
    }

    #[inline]
    fn value(&self, term: u32) -> Datum {
        match self.view.terms.key(term) {
            Expr::Field(field) => self.view.part.datum(field.column, self.row),
            expr => self.view.evaluate(expr, &self.view.terms[term], self.row),
        }
    }

    fn with_literals<R>(&self, searcher: u32, read: impl FnOnce(&[u32]) -> R) -> R {
        let (View { part, texts, .. }, (term, columns)) = (self.view, self.view.texts.term(searcher));
        // A column's string is searched where it lies, and once for all the rows that have its code.
        let (mut slot, mut stored) = (self.row, None);
        if let Expr::Field(field) = term
            && let column = part.column(field.column)
            && let Values::String { codes, dictionary } = &column.values
        {
            if column.is_null(part.first + self.row) {
                return read(&[]);
            }
            let code = codes[part.first + self.row];
            stored = Some((dictionary, code));
            if dictionary.len() <= part.len() {
                slot = code as usize;
            }
        }
        let Searches { hits, spans } = &mut *self.view.searches.borrow_mut();
        spans.resize_with(texts.id_bound(), Vec::new);
        let spans = &mut spans[searcher as usize];
        spans.resize(part.len(), None);
        let (start, end) = *spans[slot].get_or_insert_with(|| {
            let span = match stored {
                Some((dictionary, code)) => texts.search(searcher, Some(dictionary.get(code)), hits),
                None => texts.search(searcher, self.view.evaluate(term, columns, self.row).as_str(), hits),
            };
            (span.start as u32, span.end as u32)
        });
        read(&hits.literals[start as usize..end as usize])
    }

    fn holds(&self, condition: &Expr, columns: &[u16]) -> bool {
        self.view.evaluate(condition, columns, self.row).is_true()
    }
}
