//! The rows that pass the filter of a tumbling aggregate: counting them, and finding their extremes.

use std::ops::Range;

use dunlin_plan::Aggregator;

use crate::index::View;
use crate::index::kernel::{self, for_each_bit};
use crate::operator::aggregate::Accumulator;

/// So many ranks are tried at a time, without a branch.
const RANKS_AT_A_TIME: usize = 8;

/// Without a mask, all rows pass.
#[derive(Clone, Copy)]
pub(crate) struct Passing<'a>(pub Option<&'a [u64]>);

impl Passing<'_> {
    /// The words of the mask within `rows`, each with its first row.
    #[inline(always)]
    pub(super) fn words(self, rows: Range<usize>) -> impl DoubleEndedIterator<Item = (usize, u64)> {
        let (first, end) = (rows.start / 64, rows.end.div_ceil(64));
        let (head, tail) = (u64::MAX << (rows.start % 64), u64::MAX >> (rows.end.wrapping_neg() % 64));
        (first..end).map(move |index| {
            let word =
                self.0.map_or(u64::MAX, |mask| mask[index]) & if index == first { head } else { u64::MAX };
            (64 * index, if index + 1 == end { word & tail } else { word })
        })
    }

    #[inline(always)]
    pub(super) fn has(self, row: usize) -> bool {
        self.0.is_none_or(|mask| mask[row / 64] >> (row % 64) & 1 != 0)
    }

    pub(super) fn first(self, rows: Range<usize>) -> Option<usize> {
        self.words(rows)
            .find(|&(_, word)| word != 0)
            .map(|(base, word)| base + word.trailing_zeros() as usize)
    }

    pub(super) fn last(self, rows: Range<usize>) -> Option<usize> {
        self.words(rows).rfind(|&(_, word)| word != 0).map(|(base, word)| base + word.ilog2() as usize)
    }

    pub(super) fn count(self, rows: Range<usize>) -> usize {
        self.0.map_or(rows.len(), |mask| kernel::count_within(mask, rows))
    }

    /// How many of the next `wanted` rows there are, and the row after the last of them.
    pub(super) fn take(self, rows: Range<usize>, wanted: usize) -> (usize, usize) {
        if self.0.is_none() {
            return (wanted.min(rows.len()), rows.start + wanted.min(rows.len()));
        }
        let mut found = 0;
        for (base, mut word) in self.words(rows.clone()) {
            let here = word.count_ones() as usize;
            if found + here >= wanted {
                (1..wanted - found).for_each(|_| word &= word - 1);
                return (wanted, base + word.trailing_zeros() as usize + 1);
            }
            found += here;
        }
        (found, rows.end)
    }
}

/// Takes in the best of the `count` rows that pass within `rows`. Distinct longs, and the two zeros, can be equal as
/// doubles, so each row with the best double is compared.
pub(super) fn add_extreme(
    (aggregator, total): (Aggregator, &mut Accumulator),
    (view, column): (&View<'_>, u16),
    passing: Passing<'_>,
    rows: Range<usize>,
    count: usize,
) {
    let (numbers, is_max) = (view.column(column), aggregator == Aggregator::Max);
    let (values, sign) = (&*numbers.values, if is_max { 1.0 } else { -1.0 });
    let mut best = total.value(aggregator).as_f64().map_or(f64::NEG_INFINITY, |best| sign * best);
    let mut offer = |row: usize, best: &mut f64| {
        if sign * values[row] >= *best {
            *best = sign * values[row];
            total.change(aggregator, &view.part.datum(column, row), 1);
        }
    };
    // One row in so many passes, so about that many ranks come before the first that does.
    let is_dense = count * count > values.len() / 2;
    let Some(ranking) = is_dense.then(|| numbers.ranking(16 * count / values.len())).flatten() else {
        let mut leader = (f64::NEG_INFINITY, 0);
        let mut has_tie = false;
        for (base, word) in passing.words(rows.clone()) {
            for_each_bit(word, base, |row| {
                let value = sign * values[row];
                has_tie |= value == leader.0;
                leader = std::hint::select_unpredictable(value > leader.0, (value, row), leader);
            });
        }
        if has_tie {
            passing
                .words(rows)
                .for_each(|(base, word)| for_each_bit(word, base, |row| offer(row, &mut best)));
        } else if leader.0 > f64::NEG_INFINITY {
            offer(leader.1, &mut best);
        }
        return;
    };
    let (ranked, length) = (&ranking.rows[..], rows.len());
    for done in (0..ranked.len()).step_by(RANKS_AT_A_TIME) {
        let size = RANKS_AT_A_TIME.min(ranked.len() - done);
        let start = if is_max { ranked.len() - done - size } else { done };
        if sign * ranking.values[if is_max { start + size - 1 } else { start }] < best {
            return;
        }
        let some = &ranked[start..start + size];
        let is_own = |row: usize| (row.wrapping_sub(rows.start) < length) & passing.has(row);
        let mut own = some.iter().rev().fold(0u32, |all, &row| all << 1 | u32::from(is_own(row.into())));
        while own != 0 {
            let at = if is_max { own.ilog2() } else { own.trailing_zeros() };
            let row = usize::from(some[at as usize]);
            if sign * values[row] < best {
                return;
            }
            offer(row, &mut best);
            own ^= 1 << at;
        }
    }
}
