//! Filters, in the form that the index and the scans share.
//!
//! This is a [`Predicate`] whose terms and literals have numbers, which all the filters of a stream share.
//! A comparison of a number with a constant is a closed range of doubles. A flag, or its negation, is a term
//! that must be 1.

use dunlin_plan::{Datum, Expr, Predicate};

use super::text::Texts;
use crate::interner::Interner;

/// The terms of a stream's filters, each with the columns that it reads.
pub(crate) type Terms = Interner<Expr, Vec<u16>>;

/// Packed, so that a [`Test`] takes three words.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C, packed(4))]
pub(crate) struct Range {
    pub term: u32,
    pub low: f64,
    pub high: f64,
}

impl Range {
    #[inline]
    pub fn contains(&self, value: f64) -> bool {
        (self.low <= value) & (value <= self.high)
    }

    pub fn is_two_sided(&self) -> bool {
        self.low.is_finite() && self.high.is_finite()
    }
}

/// One equality and up to two ranges, which is what most filters are, in a single small allocation.
#[derive(Debug)]
pub(crate) struct Keyed {
    pub term: u32,
    pub value: [Datum; 1],
    ranges: [Range; 2],
    range_count: u8,
}

impl Keyed {
    pub fn ranges(&self) -> &[Range] {
        &self.ranges[..self.range_count.into()]
    }
}

#[derive(Debug)]
pub(crate) enum Test {
    Range(Range),
    /// A term equals one of these sorted values, none of them null or a float.
    OneOf(u32, Box<[Datum]>),
    /// A searcher finds one of these literals, whose numbers are sorted.
    Text(u32, Box<[u32]>),
    Keyed(Box<Keyed>),
    All(Box<[Test]>),
    Any(Box<[Test]>),
    Not(Box<Test>),
    /// Anything else, with the columns that it reads.
    Other(Box<(Expr, Vec<u16>)>),
}

const _: () = assert!(size_of::<Test>() == 24 && size_of::<Keyed>() == 64);

/// One row, as tests see it.
pub(super) trait Subject {
    /// NaN for null.
    fn number(&self, term: u32) -> f64;
    fn value(&self, term: u32) -> Datum;
    /// Lends the sorted numbers of the literals that a searcher finds.
    fn with_literals<R>(&self, searcher: u32, read: impl FnOnce(&[u32]) -> R) -> R;
    fn holds(&self, condition: &Expr, columns: &[u16]) -> bool;
}

/// A flag is 1 where it holds.
#[inline]
pub(super) fn number(value: &Datum) -> f64 {
    value.as_f64().or(value.as_bool().map(|flag| u8::from(flag).into())).unwrap_or(f64::NAN)
}

fn acquire(term: &Expr, terms: &mut Terms) -> u32 {
    terms.acquire(term, || term.columns())
}

impl Test {
    pub(super) fn new(filter: Option<&Expr>, terms: &mut Terms, texts: &mut Texts) -> Self {
        filter.map_or(Test::All(Box::default()), |filter| Self::of(Predicate::of(filter), terms, texts))
    }

    fn of(predicate: Predicate<'_>, terms: &mut Terms, texts: &mut Texts) -> Self {
        match predicate {
            Predicate::All(parts) => Self::all(parts, terms, texts),
            Predicate::Any(parts) => Self::any(parts, terms, texts),
            Predicate::Not(part) => Test::Not(Box::new(Self::of(*part, terms, texts))),
            Predicate::Range(term, low, high) => Test::Range(Range { term: acquire(term, terms), low, high }),
            Predicate::Flag(column, is_true) => {
                let term = if is_true { column.clone() } else { Expr::Not(Box::new(column.clone())) };
                Test::Range(Range { term: acquire(&term, terms), low: 1.0, high: f64::INFINITY })
            }
            Predicate::Equals(term, value) => Test::OneOf(acquire(term, terms), Box::new([value])),
            Predicate::Text(term, fold, literal) => {
                let (searcher, literal) = texts.acquire(term, fold, &literal);
                Test::Text(searcher, Box::new([literal]))
            }
            Predicate::Other(condition) => Test::Other(Box::new((condition.clone(), condition.columns()))),
        }
    }

    fn all(parts: Vec<Predicate<'_>>, terms: &mut Terms, texts: &mut Texts) -> Self {
        let (mut tests, mut excluded) = (Vec::with_capacity(parts.len()), Vec::new());
        for part in parts {
            let test = match part {
                Predicate::Not(part) if matches!(*part, Predicate::Equals(..) | Predicate::Text(..)) => {
                    excluded.push(*part);
                    continue;
                }
                part => Self::of(part, terms, texts),
            };
            // Looking at only so many keeps a long filter linear.
            let twin = tests.iter_mut().take(16).find_map(|known| match (known, &test) {
                (Test::Range(known), Test::Range(range)) if known.term == range.term => Some((known, *range)),
                _ => None,
            });
            match twin {
                Some((known, range)) => {
                    (known.low, known.high) = (known.low.max(range.low), known.high.min(range.high));
                    terms.release(range.term);
                }
                None => tests.push(test),
            }
        }
        if !excluded.is_empty() {
            tests.push(Test::Not(Box::new(Self::any(excluded, terms, texts))));
        }
        Self::joined(tests, Test::All)
    }

    /// Gathers the values of each term, and the literals of each searcher, so that a long list costs one look-up.
    fn any(parts: Vec<Predicate<'_>>, terms: &mut Terms, texts: &mut Texts) -> Self {
        let (mut tests, mut values, mut literals) = (Vec::new(), Vec::new(), Vec::new());
        for part in parts {
            match part {
                Predicate::Equals(term, value) => values.push((acquire(term, terms), value)),
                Predicate::Text(term, fold, literal) => literals.push(texts.acquire(term, fold, &literal)),
                part => tests.push(Self::of(part, terms, texts)),
            }
        }
        values.sort();
        for group in values.chunk_by(|one, other| one.0 == other.0) {
            let mut distinct: Vec<_> = group.iter().map(|(_, value)| value.clone()).collect();
            distinct.dedup();
            group[1..].iter().for_each(|&(term, _)| terms.release(term));
            tests.push(Test::OneOf(group[0].0, distinct.into()));
        }
        literals.sort_unstable();
        for group in literals.chunk_by(|one, other| one.0 == other.0) {
            tests.push(Test::Text(group[0].0, group.iter().map(|&(_, literal)| literal).collect()));
        }
        Self::joined(tests, Test::Any)
    }

    /// Puts the cheap tests first.
    fn joined(mut tests: Vec<Test>, join: fn(Box<[Test]>) -> Test) -> Self {
        tests.sort_by_key(Test::weight);
        if tests.len() == 1 { tests.remove(0) } else { join(tests.into()) }
    }

    /// The same test in less memory, if it has the form for that.
    pub(super) fn compacted(self) -> Self {
        let [Test::OneOf(term, values), rest @ ..] = self.conjuncts() else { return self };
        let ([value], 1..=2) = (&**values, rest.len()) else { return self };
        let mut ranges = [Range::default(); 2];
        for (place, test) in ranges.iter_mut().zip(rest) {
            let Test::Range(range) = test else { return self };
            *place = *range;
        }
        Test::Keyed(Box::new(Keyed {
            term: *term,
            value: [value.clone()],
            ranges,
            range_count: rest.len() as u8,
        }))
    }

    /// The tests that must all pass.
    pub fn conjuncts(&self) -> &[Test] {
        if let Test::All(tests) = self { tests } else { std::slice::from_ref(self) }
    }

    /// What scanning a row costs, in ranges.
    pub fn weight(&self) -> u64 {
        match self {
            Test::Range(_) => 1,
            Test::All(tests) | Test::Any(tests) => tests.iter().map(Test::weight).sum(),
            Test::Not(test) => test.weight(),
            Test::OneOf(..) => 8,
            Test::Keyed(keyed) => 8 + u64::from(keyed.range_count),
            Test::Text(..) => 50,
            Test::Other(_) => 200,
        }
    }

    pub(super) fn passes(&self, row: &impl Subject) -> bool {
        let within = |range: &Range| range.contains(row.number(range.term));
        match self {
            Test::Range(range) => within(range),
            Test::OneOf(term, values) => values.binary_search(&row.value(*term)).is_ok(),
            Test::Text(searcher, wanted) => row.with_literals(*searcher, |found| {
                let (few, many) =
                    if found.len() < wanted.len() { (found, &**wanted) } else { (&**wanted, found) };
                few.iter().any(|literal| many.binary_search(literal).is_ok())
            }),
            Test::Keyed(keyed) => {
                keyed.ranges().iter().all(within) && row.value(keyed.term) == keyed.value[0]
            }
            Test::All(tests) => tests.iter().all(|test| test.passes(row)),
            Test::Any(tests) => tests.iter().any(|test| test.passes(row)),
            Test::Not(test) => !test.passes(row),
            Test::Other(other) => row.holds(&other.0, &other.1),
        }
    }

    pub(super) fn release(&self, terms: &mut Terms, texts: &mut Texts) {
        match self {
            Test::Range(range) => terms.release(range.term),
            Test::OneOf(term, _) => terms.release(*term),
            Test::Text(searcher, literals) => {
                literals.iter().for_each(|&literal| texts.release(*searcher, literal))
            }
            Test::Keyed(keyed) => {
                terms.release(keyed.term);
                keyed.ranges().iter().for_each(|range| terms.release(range.term));
            }
            Test::All(tests) | Test::Any(tests) => tests.iter().for_each(|test| test.release(terms, texts)),
            Test::Not(test) => test.release(terms, texts),
            Test::Other(_) => {}
        }
    }
}
