//! Where a filter is filed: under conditions of which at least one holds for every row that passes it.
//!
//! [`Mentions::arrange`] chooses, by moving the most telling part of each conjunction to its front. From then on
//! [`filings`] follows from the test alone, so a listener need not remember its places in order to leave them.

use dunlin_plan::{Anchor, Datum, Expr};

use super::bucket::Entry;
use super::test::{Range, Terms, Test};
use super::text::Texts;
use crate::packed::Packed;

/// What is looked up for each row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lookup {
    /// The value of a term.
    Value(u32),
    /// The literals that a searcher finds, by their numbers.
    Literals(u32),
    /// Null, if a term is null or NaN, and so outside every range.
    Missing(u32),
}

pub(super) struct Filing {
    /// `None` if it is filed by a range alone.
    pub key: Option<(Lookup, Datum)>,
    pub entry: Entry,
}

/// The places of a test that was arranged.
pub(super) fn filings(test: &Test, listener: u32) -> Vec<Filing> {
    let mut filings = Vec::new();
    collect(
        test,
        Entry { listener, has_more: false, may_repeat: false, first: None, second: None },
        &mut filings,
    );
    filings
}

fn collect(test: &Test, entry: Entry, filings: &mut Vec<Filing>) {
    let keyed = |lookup, value, entry| Filing { key: Some((lookup, value)), entry };
    match test {
        Test::Range(range) => filings.push(Filing { key: None, entry: entry.with(*range) }),
        Test::OneOf(term, values) => {
            filings.extend(values.iter().map(|value| keyed(Lookup::Value(*term), value.clone(), entry)));
        }
        Test::Text(searcher, literals) => {
            let entry = Entry { may_repeat: entry.may_repeat || literals.len() > 1, ..entry };
            filings.extend(
                literals.iter().map(|&id| keyed(Lookup::Literals(*searcher), Datum::Long(id.into()), entry)),
            );
        }
        Test::Keyed(test) => {
            let entry = test.ranges().iter().copied().fold(entry, Entry::with);
            filings.push(keyed(Lookup::Value(test.term), test.value[0].clone(), entry));
        }
        Test::Any(tests) => {
            tests.iter().for_each(|test| collect(test, Entry { may_repeat: true, ..entry }, filings))
        }
        Test::All(tests) => {
            let start = filings.len();
            tests.iter().take(1).for_each(|first| collect(first, entry, filings));
            for Filing { entry, .. } in &mut filings[start..] {
                // An entry has room for two ranges, so a third test settles that it has more.
                for test in tests.iter().skip(1).take(3) {
                    *entry = if let Test::Range(range) = test {
                        entry.with(*range)
                    } else {
                        Entry { has_more: true, ..*entry }
                    };
                }
            }
        }
        Test::Not(test) if let Test::Range(range) = **test => {
            let entry = Entry { may_repeat: true, ..entry };
            let below = Range { low: f64::NEG_INFINITY, high: range.low.next_down(), ..range };
            let above = Range { low: range.high.next_up(), high: f64::INFINITY, ..range };
            for (side, _) in
                [(below, range.low), (above, range.high)].into_iter().filter(|(_, bound)| bound.is_finite())
            {
                filings.push(Filing { key: None, entry: entry.with(side) });
            }
            filings.push(keyed(Lookup::Missing(range.term), Datum::Null, entry));
        }
        Test::Not(_) | Test::Other(_) => {}
    }
}

/// What filing under a test is expected to cost.
#[derive(Clone, Copy)]
pub(super) struct Estimate {
    /// In proportion to the rows that would have to be looked at.
    cost: f64,
    /// Whether every alternative has a value or a literal to be looked up by.
    pub has_key: bool,
}

/// About how many filed listeners mention each constant. One that many have in common tells them apart badly, and is
/// probably common in the rows as well.
#[derive(Default)]
pub(super) struct Mentions {
    /// By hash. Empty until a listener is filed.
    counts: Vec<u32>,
    total: u32,
}

const COUNTER_BITS: u32 = 12;

fn counter(owner: u32, word: u64) -> usize {
    let mix = |word: u64| (word ^ word >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mix(mix(word) ^ u64::from(owner)) >> (64 - COUNTER_BITS)) as usize
}

fn of_range(range: &Range) -> usize {
    counter(range.term, range.low.to_bits() ^ range.high.to_bits().rotate_left(17))
}

fn of_value(term: u32, value: &Datum) -> usize {
    counter(term, Packed::of(value).word)
}

fn of_literal(searcher: u32, literal: u32) -> usize {
    counter(!searcher, literal.into())
}

impl Mentions {
    /// `change` is 1 for a listener that is filed, and -1 for one that leaves.
    pub fn count(&mut self, test: &Test, change: i32) {
        self.counts.resize(1 << COUNTER_BITS, 0);
        let mut add = |counter: usize| {
            self.counts[counter] = self.counts[counter].wrapping_add_signed(change);
            self.total = self.total.wrapping_add_signed(change);
        };
        match test {
            Test::Range(range) => add(of_range(range)),
            Test::OneOf(term, values) => values.iter().for_each(|value| add(of_value(*term, value))),
            Test::Text(searcher, literals) => literals.iter().for_each(|&id| add(of_literal(*searcher, id))),
            Test::Keyed(keyed) => {
                add(of_value(keyed.term, &keyed.value[0]));
                keyed.ranges().iter().for_each(|range| add(of_range(range)));
            }
            Test::All(tests) | Test::Any(tests) => tests.iter().for_each(|test| self.count(test, change)),
            Test::Not(_) | Test::Other(_) => {}
        }
    }

    /// At least 1. What collisions alone would explain is left out.
    fn popularity(&self, counter: usize) -> f64 {
        let noise = (self.total >> (COUNTER_BITS - 1)) + self.total.min(1 << COUNTER_BITS) / 1024;
        1.0 + f64::from(self.counts.get(counter).map_or(0, |count| count.saturating_sub(noise)))
    }

    /// Returns `None` if the test cannot be filed.
    pub fn arrange(&self, test: &mut Test, terms: &Terms, texts: &Texts) -> Option<Estimate> {
        let keyed = |cost| Some(Estimate { cost, has_key: true });
        match test {
            Test::Range(range) => {
                let is_flag = range.low == 1.0 && range.high == f64::INFINITY;
                let share = if range.is_two_sided() {
                    0.05
                } else if is_flag {
                    0.5
                } else {
                    0.3
                };
                Some(Estimate { cost: share * self.popularity(of_range(range)), has_key: false })
            }
            Test::OneOf(term, values) => {
                let share = |value: &Datum| if let Datum::Bool(_) = value { 0.5 } else { 0.001 };
                // A term that no other filter shares would be worked out in every row for this one alone.
                let is_private = terms.users(*term) == 1 && !matches!(terms.key(*term), Expr::Field(_));
                let cost = |value| share(value) * self.popularity(of_value(*term, value));
                keyed(values.iter().map(cost).sum::<f64>() + if is_private { 1.0 } else { 0.0 })
            }
            Test::Text(searcher, literals) => {
                let cost = |&id: &u32| {
                    let literal = texts.literal(*searcher, id);
                    let len = literal.text.len() + if literal.anchor == Anchor::Anywhere { 0 } else { 1 };
                    let share =
                        [1.0, 1.0, 0.5, 0.1, 0.02, 0.005].get(len).copied().unwrap_or(0.008 / len as f64);
                    share * self.popularity(of_literal(*searcher, id))
                };
                keyed(literals.iter().map(cost).sum())
            }
            Test::Keyed(test) => keyed(0.001 * self.popularity(of_value(test.term, &test.value[0]))),
            Test::Any(tests) => {
                tests.iter_mut().try_fold(Estimate { cost: 0.0, has_key: true }, |all, test| {
                    let one = self.arrange(test, terms, texts)?;
                    Some(Estimate { cost: all.cost + one.cost, has_key: all.has_key && one.has_key })
                })
            }
            Test::All(tests) => self.arrange_conjuncts(tests, terms, texts),
            Test::Not(test) if matches!(**test, Test::Range(range) if range.low.is_infinite() && range.high.is_infinite()) => {
                keyed(0.01)
            }
            Test::Not(test) => matches!(**test, Test::Range(range) if range.low < range.high)
                .then_some(Estimate { cost: 0.6, has_key: false }),
            Test::Other(_) => None,
        }
    }

    /// Leaves the test to file under first, and then the ranges, the most telling first.
    fn arrange_conjuncts(&self, tests: &mut Box<[Test]>, terms: &Terms, texts: &Texts) -> Option<Estimate> {
        let mut rated: Vec<_> = std::mem::take(tests)
            .into_iter()
            .map(|mut test| (self.arrange(&mut test, terms, texts), test))
            .collect();
        let range_cost = |(estimate, test): &(Option<Estimate>, Test)| match (estimate, test) {
            (Some(estimate), Test::Range(_)) => estimate.cost,
            _ => f64::INFINITY,
        };
        rated.sort_by(|one, other| range_cost(one).total_cmp(&range_cost(other)));
        // Ranges go into the entry under any key, so a key is never worse than they are alone.
        let has_key = rated.iter().any(|(estimate, _)| estimate.is_some_and(|estimate| estimate.has_key));
        let choices = rated.iter().enumerate().filter_map(|(at, (estimate, test))| {
            Some((at, estimate.filter(|_| !has_key || !matches!(test, Test::Range(_)))?))
        });
        let best = choices.min_by(|one, other| one.1.cost.total_cmp(&other.1.cost));
        best.iter().for_each(|&(at, _)| rated[..=at].rotate_right(1));
        *tests = rated.into_iter().map(|(_, test)| test).collect();
        best.map(|(_, estimate)| estimate)
    }
}
