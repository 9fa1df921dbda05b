//! Probes of single rows, against plain evaluation.

use dunlin_plan::{Arithmetic, Comparison, Datum, Expr, Field, Function, Pick, is_indexed, library};
use fastrand::Rng;

use super::filing::filings;
use super::{FEW_LISTENERS, Index};
use crate::eval::{Env, Meter};

const TEXT: u16 = 0;
const WHOLE: u16 = 1;
const REAL: u16 = 2;
const FLAG: u16 = 3;

fn field(column: u16) -> Expr {
    Expr::Field(Field { slot: 0, column, pick: Pick::Present })
}

fn compare(term: Expr, comparison: Comparison, value: Datum) -> Expr {
    Expr::Compare(comparison, Box::new([term, Expr::Constant(value)]))
}

fn call<const N: usize>(name: &str, arguments: [Expr; N]) -> Expr {
    let place = (0..=u8::MAX).find(|&place| library::get(place).is_some_and(|entry| entry.name == name));
    Expr::Call(Function::Library(place.unwrap()), arguments.into())
}

fn word(random: &mut Rng, most: usize) -> Datum {
    (0..random.usize(..=most))
        .map(|_| ['a', 'b', 'A', 'É'][random.usize(..4)])
        .collect::<String>()
        .as_str()
        .into()
}

fn filter(random: &mut Rng, depth: u8) -> Expr {
    use Comparison::*;
    let comparison = [Equal, NotEqual, Less, LessOrEqual, Greater, GreaterOrEqual][random.usize(..6)];
    let text = if random.bool() { field(TEXT) } else { call("str:lower", [field(TEXT)]) };
    let remainder =
        Expr::Arithmetic(Arithmetic::Remainder, Box::new([field(WHOLE), Expr::Constant(Datum::int(3))]));
    match random.u8(..if depth == 0 { 7 } else { 18 }) {
        0 => compare(field(WHOLE), comparison, Datum::int(random.i32(0..6))),
        1 => compare(field(REAL), comparison, Datum::double(random.u8(..6).into())),
        2 => compare(remainder, comparison, Datum::int(random.i32(0..3))),
        3 => compare(text, Equal, word(random, 2)),
        4 => call("str:contains", [text, Expr::Constant(word(random, 3))]),
        5 => call("str:endsWith", [text, Expr::Constant(word(random, 3))]),
        6 => field(FLAG),
        7..=9 => Expr::Not(Box::new(filter(random, depth - 1))),
        10..=12 => Expr::Or((0..random.u8(2..4)).map(|_| filter(random, depth - 1)).collect()),
        _ => Expr::And((0..random.u8(2..6)).map(|_| filter(random, depth - 1)).collect()),
    }
}

fn row(random: &mut Rng) -> Vec<Datum> {
    let real = Datum::double(if random.u8(..8) == 0 { f64::NAN } else { random.u8(..6).into() });
    let mut row = vec![word(random, 10), Datum::int(random.i32(0..6)), real, Datum::bool(random.bool())];
    row.get_mut(random.usize(..10)).into_iter().for_each(|cell| *cell = Datum::Null);
    row.push(Datum::Long(0));
    row
}

#[test]
fn a_row_visits_each_listed_listener_that_it_passes_once() {
    let (meter, mut visits) = (Meter::default(), 0);
    for seed in 0..10 {
        let (mut random, mut index, mut live) = (Rng::with_seed(seed), Index::default(), Vec::new());
        for target in 0..500 {
            let (filter, is_listed) = (filter(&mut random, target as u8 % 4), random.u8(..8) > 0);
            let listener = match is_listed {
                true => index.insert(Some(&filter), (target, None), false),
                false => index.insert_unlisted(Some(&filter), target),
            };
            if is_listed && index.listeners.len() - index.unlisted.len() > FEW_LISTENERS {
                assert_eq!(
                    index.listeners[listener as usize].scanned_at.is_none(),
                    is_indexed(&filter),
                    "{filter:?}"
                );
            }
            live.push((target, listener, filter, is_listed));
            if random.u8(..3) == 0 {
                let (target, listener, ..) = live.remove(random.usize(..live.len()));
                assert_eq!(index.remove(listener), target);
            }
            index.settle();
            let (row, mut got) = (row(&mut random), Vec::new());
            index.probe_row(&row, |&target| got.push(target));
            got.sort_unstable();
            let passing = live
                .iter()
                .filter(|listener| listener.3 && Env::bare(0, &meter).passes(Some(&listener.2), &row));
            assert_eq!(got, passing.map(|listener| listener.0).collect::<Vec<_>>(), "seed {seed}: {row:?}");
            visits += got.len();
        }
        live.iter().for_each(|&(target, listener, ..)| assert_eq!(index.remove(listener), target));
        assert!(index.keyed.is_empty() && index.unkeyed.is_empty() && index.repeating == 0);
    }
    assert!(visits > 50_000);
}

#[test]
fn a_range_that_all_listeners_have_in_common_is_not_the_one_that_they_are_sorted_by() {
    let mut index = Index::default();
    let bound =
        |column, comparison, value: i32| compare(field(column), comparison, Datum::double(value.into()));
    for k in 0..100 {
        let common = [bound(WHOLE, Comparison::Greater, 0), bound(WHOLE, Comparison::Less, 100)];
        let filter = Expr::all_of(common.into_iter().chain([bound(REAL, Comparison::Greater, 4000 + k)]));
        let listener = index.insert(filter.as_ref(), ((), None), false);
        if k >= 10 {
            let first = filings(&index.listeners[listener as usize].test, listener)[0].entry.first.unwrap();
            assert_eq!(*index.terms.key(first.term), field(REAL));
        }
    }
}
